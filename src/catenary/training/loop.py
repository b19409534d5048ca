"""The one loop round every trainer: history, validation, patience, callbacks and endings."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from catenary.errors import DataError, DivergenceError, IntegrationError
from catenary.graph.primitives import Array
from catenary.training.objective import Objective, row_costs
from catenary.training.progress import ProgressBar
from catenary.training.quadratic import Quadratic
from catenary.training.trainer import Report, State, Trainer

Status: TypeAlias = Literal["converged", "limit", "patience", "stopped", "degenerate"]
History: TypeAlias = dict[str, list[float]]
Callback: TypeAlias = Callable[[int, Array, History], object]

_RUNAWAY = 100  # times the cost at the start and that of predicting 0


class Outcome(NamedTuple):
    """`params` are `picked` by validation or else the last, in the objective's coordinates.

    `cost` is the one reported for their epoch. `obstacle` and `quadratic` are as in a `Report`.
    """

    params: Array
    status: Status
    epochs: int
    picked: bool
    cost: float
    obstacle: str
    quadratic: Quadratic | None


@dataclass
class Monitor:
    """Validation, early stopping, the callback and the progress bar.

    `validation` is in the model's own coordinates.
    """

    validation: Objective | None = None
    patience: int | None = None
    callback: Callback | None = None
    progress: bool | None = None

    @property
    def is_watching(self) -> bool:
        """Whether it must hear of every epoch."""
        return bool(self.validation or self.patience or self.callback)


def own_params(objective: Objective, params: Array) -> Array:
    """The model's own parameters, from those in the objective's coordinates."""
    units = objective.units
    if not units.stages and params.dtype == objective.dtype:
        return params.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        own = units.folded(objective.model, params) if units.stages else params
        return own.astype(objective.dtype)


def train(
    objective: Objective,
    trainer: Trainer,
    state: State,
    epochs: int,
    history: History,
    monitor: Monitor,
) -> Outcome:
    """Advance `state` and add to `history`."""
    recorder = _Recorder(objective, state, history, monitor, ProgressBar(epochs, monitor.progress))
    try:
        trainer.drive(objective, state, epochs, monitor.is_watching, recorder.listen)
    finally:
        recorder.bar.close(recorder.epochs, history)
    params = state.params if recorder.best_params is None else recorder.best_params
    if trainer.takes_float32 and _ran_away(objective, recorder.start, params):
        raise _failure(objective, recorder.start, state.epoch)
    if monitor.validation and recorder.best_params is None:
        raise _never_validated(monitor.validation, own_params(objective, params))
    last = recorder.last
    back = recorder.waited if monitor.validation else 0
    cost, quadratic = (
        history["cost"][-1 - back] / objective.units.cost,
        None if back else last.quadratic,
    )
    return Outcome(
        params, recorder.status, recorder.epochs, back > 0, cost, last.obstacle, quadratic
    )


class _Recorder:
    """Records a trainer's reports, and says when to stop."""

    def __init__(
        self,
        objective: Objective,
        state: State,
        history: History,
        monitor: Monitor,
        bar: ProgressBar,
    ) -> None:
        self.objective, self.state, self.history = objective, state, history
        self.monitor, self.bar, self.start = monitor, bar, state.params.copy()
        self.epochs, self.waited, self.best, self.last = 0, 0, math.inf, Report([])
        self.best_params: Array | None = None  # on the validation rows
        self.status: Status = "limit"

    def listen(self, report: Report) -> bool:
        objective, history, monitor = self.objective, self.history, self.monitor
        self.last, params = report, self.state.params
        self.epochs += len(report.costs)
        history["cost"] += [cost * objective.units.cost for cost in report.costs]
        finite = np.count_nonzero(np.isfinite(params))
        if finite < len(params) or not math.isfinite(sum(report.costs)):
            raise _failure(objective, self.start, self.state.epoch)
        own = own_params(objective, params) if monitor.validation or monitor.callback else params
        if monitor.validation:
            history["validation"].append(monitor.validation.value(own))
        score = history["validation" if monitor.validation else "cost"][-1]
        self.waited = 0 if score < self.best else self.waited + 1
        if score < self.best:
            self.best, self.best_params = score, params.copy() if monitor.validation else None
        self.bar.show(self.epochs, history)
        stopped = monitor.callback and monitor.callback(len(history["cost"]), own, history)
        if report.converged or stopped or self.waited == monitor.patience:
            self.status = "converged" if report.converged else "stopped" if stopped else "patience"
        return self.status != "limit" or bool(report.obstacle)


def _on_few_rows(objective: Objective) -> Objective:
    rows = objective.examples.evenly(8)
    return replace(
        objective, examples=replace(objective.examples.subset(rows), weights=None), engine="numpy"
    )


def _ran_away(objective: Objective, start: Array, end: Array) -> bool:
    """Whether the cost, though finite, has grown far past where it began."""
    if (size := abs(end).max()) <= 10 or size <= 10 * abs(start).max():
        return False

    def has_grown(rows: Objective) -> bool:
        first, last, trivial = (rows.value(params) for params in (start, end, np.zeros_like(start)))
        return not last - first <= _RUNAWAY * (abs(first) + abs(np.nan_to_num(trivial, posinf=0)))

    # A few rows clear most fits cheaply, but only all of them can condemn one.
    return has_grown(_on_few_rows(objective)) and has_grown(objective)


def _first_fault(objective: Objective, params: Array) -> tuple[int, float] | None:
    """The first row whose cost is not finite, and that cost."""

    def in_block(block: Objective, first_row: int) -> tuple[int, float] | None:
        (costs,) = replace(block, engine="numpy").run(row_costs, params)
        rows = block.examples.counted(first_row + np.arange(len(block.examples.Y)))
        wrong = ~np.isfinite(costs)
        return (rows[wrong][0], costs[wrong][0]) if wrong.any() else None

    return objective.over_workers(in_block, lambda a, b: a or b)


def _never_validated(validation: Objective, params: Array) -> DataError:
    fault = _first_fault(validation, params)
    blame = f" That of row {fault[0]} is {fault[1]}." if fault else ""
    return DataError(
        f"The validation cost was not finite in any epoch, so none could be chosen.{blame} "
        "Validate on rows at which the model and the cost are defined."
    )


def _failure(objective: Objective, start: Array, epochs: int) -> Exception:
    if fault := _first_fault(objective, start):
        if objective.structure.tolerance:
            try:
                objective.model.predict(
                    own_params(objective, start), _on_few_rows(objective).examples.X
                )
            except IntegrationError as error:
                return DataError(f"The start gives no solution. {error}")
        return DataError(
            f"The cost of row {fault[0]} is {fault[1]} before any training. Start "
            "from parameters at which the model and the cost are defined, or leave that row out."
        )
    return DivergenceError(
        f"Training diverged by epoch {epochs}: the steps made the cost grow without bound, or left "
        "the model's domain. Use a smaller rate, or bound the parameters."
    )
