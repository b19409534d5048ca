"""The loop that all trainers by small steps share: batches, rates, the penalty and bounds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from catenary.engines.choice import prepare
from catenary.engines.kernel import NoiseKey, Steps
from catenary.engines.shuffling import Shuffles
from catenary.engines.work import work_of
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import per_example, shared, trace
from catenary.training.objective import Objective, graph_of, training_step
from catenary.training.trainer import Report, State, Trainer

_REPORT_SECONDS = 0.1
_REPORT_ROWS = 2**19  # bounds the memory of the orders that NumPy lists
_REPORT_STEPS = 2**15


class Stepper(Trainer):
    """A trainer that is an entry-wise update. Both engines run that inside their own loop."""

    takes_float32: ClassVar[bool] = True

    def batch_rows(self, objective: Objective) -> int:
        raise NotImplementedError

    def moment_names(self) -> tuple[str, ...]:
        """The names of the arrays, shaped as the parameters and at first 0, that it keeps."""
        return ()

    def per_parameter(self, objective: Objective) -> dict[str, Array]:
        return {}

    def settings(
        self, objective: Objective, state: State, steps: Array, total: int
    ) -> dict[str, Any]:
        """Numbers for the next `steps` of a run of `total`. They are not compiled in.

        A lone step is a scalar, whose arithmetic is several times as quick as an array's.
        """
        raise NotImplementedError

    @staticmethod
    def update(values: dict[str, Any]) -> dict[str, Any]:
        """The new "params" and moments of one parameter, from those, "gradient" and the above."""
        raise NotImplementedError

    def orders(
        self, objective: Objective, state: State, epochs: int
    ) -> tuple[Array | None, Shuffles | None]:
        """The rows, if they need listing, and their shuffles for the next `epochs`."""
        rows, count = objective.examples.rows, len(objective.examples)
        if self.batch_rows(objective) >= count:
            return rows, None
        return rows, Shuffles.of(count, state.seed, range(state.epoch, state.epoch + epochs))

    def can_resume(self, state: State) -> bool:
        wanted = state.params.dtype, state.params.shape  # native code updates them side by side
        return all((x.dtype, x.shape) == wanted for x in state.memory.values())

    def has_converged(self, change: Array, steps: Array, total: int) -> bool:
        """Whether to stop, after the `steps` of one epoch have made this `change`."""
        return False

    def holds_blas(self, objective: Objective, monitored: bool) -> bool:
        return monitored and objective.engine != "numpy"  # validation uses it between epochs

    def run(
        self, objective: Objective, state: State, epochs: int, monitored: bool
    ) -> Iterator[Report]:
        rows, dtype = len(objective.examples), objective.dtype
        batch = min(self.batch_rows(objective), rows)
        each = -(-rows // batch)  # steps in an epoch
        total = epochs * each
        fixed = {**self.per_parameter(objective), **_constraints(objective, state.params)}
        fixed = {name: array.astype(dtype) for name, array in fixed.items()}
        moments, graph = self.moment_names(), graph_of(objective.form, training_step)
        state.memory |= {x: np.zeros_like(state.params) for x in moments if x not in state.memory}
        calls = max(total + state.step, objective.calls)  # a loop round `resume` adds up
        arrays = [state.params, *(state.memory[name] for name in moments)]
        train: Callable[[Steps], Array] | None = None
        by_time = int(_REPORT_SECONDS / (rows * work_of(graph).native_seconds))
        span = max(1, min(by_time, _REPORT_ROWS // rows, _REPORT_STEPS // each))
        seeks_tolerance = self.seeks_tolerance
        span = 1 if monitored or seeks_tolerance or objective.penalty is not None else span
        for done in range(0, epochs, span):
            now = min(span, epochs - done)
            numbers = np.arange(done * each, (done + now) * each).squeeze()[()]
            order, shuffles = self.orders(objective, state, now)
            settings = self.settings(objective, state, numbers, total)
            train = train or prepare(
                graph,
                dtype,
                batch,
                calls=calls,
                engine=objective.engine,
                threads=objective.threads,
                inputs=objective.examples.X,
                update=_update_graph(self.update, moments, tuple(fixed), tuple(settings)),
            ).training(list(objective.arguments.values()), arrays, list(fixed.values()))
            starts, counts = _batches(rows, batch, now, shuffles is not None)
            table = np.empty((len(counts), len(settings) + 1), dtype)
            for k, column in enumerate((1 / counts, *settings.values())):
                table[:, k] = column
            steps = Steps(order, starts, counts, table, NoiseKey(state.seed, state.step), shuffles)
            before = state.params.copy() if seeks_tolerance else state.params
            penalty = objective.penalty_at(state.params)
            sums = train(steps)
            state.epoch, state.step = state.epoch + now, state.step + len(counts)
            costs = [sum(x) / rows + penalty for x in sums.reshape(now, -1).tolist()]
            if converged := seeks_tolerance:
                with np.errstate(over="ignore", invalid="ignore"):
                    change = (state.params - before) / fixed.get("size", 1)
                    converged = self.has_converged(change, numbers, total)
            yield Report(costs, converged)


@functools.lru_cache(maxsize=4)
def _batches(rows: int, batch: int, epochs: int, shuffled: bool) -> tuple[Array, Array]:
    """The `starts` and `counts` of `Steps`."""
    starts, offsets = np.arange(0, rows, batch), np.arange(epochs) * (rows * shuffled)
    return (offsets[:, None] + starts).ravel(), np.tile(np.minimum(batch, rows - starts), epochs)


def _constraints(objective: Objective, params: Array) -> dict[str, Array]:
    arrays = {} if objective.penalty is None else {"penalty": objective.penalty}
    if objective.units.sizes is not None:
        arrays["size"] = objective.units.sizes
    if (limits := objective.limits) is not None:
        for name, bound, inward in (("low", limits.low, np.inf), ("high", limits.high, -np.inf)):
            rounded = bound.astype(params.dtype)
            outside = rounded < bound if name == "low" else rounded > bound
            rounded = np.where(outside, np.nextafter(rounded, inward), rounded)
            arrays[name] = np.where(limits.fixed, params, rounded)
    return arrays


@functools.lru_cache(maxsize=64)
def _update_graph(
    rule: Callable[[dict[str, Any]], dict[str, Any]],
    moments: tuple[str, ...],
    fixed: tuple[str, ...],
    settings: tuple[str, ...],
) -> Graph:
    own, common = ("gradient", "params", *moments, *fixed), ("per_row", *settings)

    def update(*arguments: Any) -> tuple[Any, ...]:
        values = dict(zip((*own, *common), arguments, strict=True))
        values["gradient"] = values["gradient"] * values["per_row"]
        if "penalty" in values:
            values["gradient"] = values["gradient"] + values["penalty"] * values["params"]
        if "low" in values:  # a fixed parameter's derivative may be NaN, as an exponent's often is
            values["gradient"] = np.where(values["low"] == values["high"], 0, values["gradient"])
        if "size" in values:  # the rule works on each parameter in its own unit
            before = values["params"] / values["size"]
            new = rule(values | {"gradient": values["gradient"] * values["size"], "params": before})
            new["params"] = values["params"] + (new["params"] - before) * values["size"]
        else:
            new = rule(values)
        if "low" in values:
            new["params"] = np.clip(new["params"], values["low"], values["high"])
        return tuple(new[name] for name in ("params", *moments))

    return trace(update, *[per_example()] * len(own), *[shared()] * len(common))
