"""The one loop round every trainer: history, validation, patience, callbacks and endings."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from catenary.algebra.objective import Objective, row_costs
from catenary.errors import DataError, DivergenceError
from catenary.graph.primitives import Array
from catenary.training.progress import ProgressBar
from catenary.training.trainer import State, Trainer

Status: TypeAlias = Literal["converged", "limit", "patience", "stopped"]
History: TypeAlias = dict[str, list[float]]
Callback: TypeAlias = Callable[[int, Array, History], object]

_RUNAWAY = 100  # times the cost at the start and that of predicting 0


class Outcome(NamedTuple):
    """`params` are the best seen or else the last, in the objective's coordinates."""

    params: Array
    status: Status


@dataclass
class Watch:
    """What looks on between epochs. `validation` is in the model's own coordinates."""

    validation: Objective | None = None
    patience: int | None = None
    callback: Callback | None = None
    progress: bool | None = None


def own_params(objective: Objective, params: Array) -> Array:
    """The model's own parameters, from those in the objective's coordinates."""
    with np.errstate(over="ignore", invalid="ignore"):
        return objective.units.folded(objective.model, params).astype(objective.dtype)


def train(
    objective: Objective,
    trainer: Trainer,
    state: State,
    epochs: int,
    history: History,
    watch: Watch,
) -> Outcome:
    """Advance `state` and add to `history`."""
    start, before = state.params.copy(), len(history["cost"])
    watched = bool(watch.validation or watch.patience or watch.callback)
    best, best_params, waited = math.inf, state.params, 0
    status: Status = "limit"
    bar = ProgressBar(epochs, watch.progress)
    try:
        for costs, converged in trainer._run(objective, state, epochs, watched):
            history["cost"] += [cost * objective.units.cost for cost in costs]
            if not (math.isfinite(sum(costs)) and np.isfinite(state.params).all()):
                raise _failure(objective, start, len(history["cost"]))
            params = (
                own_params(objective, state.params) if watch.validation or watch.callback else start
            )
            if watch.validation:
                history["validation"].append(watch.validation.value(params))
            score = history["validation" if watch.validation else "cost"][-1]
            waited = 0 if score < best else waited + 1
            if score < best:
                best, best_params = score, state.params.copy() if watch.validation else state.params
            bar.show(len(history["cost"]) - before, history)
            stopped = watch.callback and watch.callback(len(history["cost"]), params, history)
            if converged or stopped or waited == watch.patience:
                status = "converged" if converged else "stopped" if stopped else "patience"
                break
    finally:
        bar.close(len(history["cost"]) - before, history)
    if trainer.takes_float32 and _ran_away(objective, start, best_params):
        raise _failure(objective, start, len(history["cost"]))
    return Outcome(best_params if watch.validation and best < math.inf else state.params, status)


def _on_few_rows(objective: Objective) -> Objective:
    rows = objective.examples.evenly(8)
    return replace(
        objective, examples=replace(objective.examples.subset(rows), weights=None), engine="numpy"
    )


def _ran_away(objective: Objective, start: Array, end: Array) -> bool:
    """Whether the cost, though finite, has grown far past where it began."""
    if np.abs(end).max() <= 10 * max(np.abs(start).max(), 1):
        return False
    few = _on_few_rows(objective)
    first, last, trivial = (few.value(params) for params in (start, end, np.zeros_like(start)))
    return not last - first <= _RUNAWAY * (abs(first) + abs(np.nan_to_num(trivial, posinf=0)))


def _failure(objective: Objective, start: Array, epochs: int) -> Exception:
    (costs,) = replace(objective, engine="numpy").run(row_costs, start)
    if not np.isfinite(costs).all():
        row = objective.examples.counted(np.arange(len(objective.examples.Y)))[
            np.argmin(np.isfinite(costs))
        ]
        return DataError(
            f"The cost of row {row} is {costs[~np.isfinite(costs)][0]} before any training. Start "
            "from parameters at which the model and the cost are defined, or leave that row out."
        )
    return DivergenceError(
        f"Training diverged by epoch {epochs}: the steps made the cost grow without bound, or left "
        "the model's domain. Use a smaller rate, or bound the parameters."
    )
