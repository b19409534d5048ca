"""What to say of each series, by the symptoms that `diagnosis` judges one fit by."""

from __future__ import annotations

import enum
from dataclasses import replace
from typing import Any

import numpy as np

from catenary.engines.inputs import FLOAT64
from catenary.graph.primitives import Array
from catenary.models.linearity import free_positions
from catenary.models.structure import structure_of
from catenary.training import curvature, symptoms
from catenary.training.lanes import iteration, solving
from catenary.training.lanes.batch import Batch
from catenary.training.second_order.rules import DOUBLE


class Verdict(enum.IntEnum):
    """The numbers are part of the file format. From `EMPTY` on, a series has no values."""

    CONVERGED, PATTERN, LIMIT, UNDETERMINED, USELESS = range(5)
    EMPTY, TOO_FEW, CONSTANT, INVALID, UNDEFINED = range(5, 10)


# Each verdict's status, and what it says of a series.
MEANINGS = {
    Verdict.CONVERGED: ("converged", ""),
    Verdict.PATTERN: ("converged", "left much of the signal as a pattern in the residuals"),
    Verdict.LIMIT: ("limit", "stopped short of a minimum"),
    Verdict.UNDETERMINED: ("degenerate", "did not determine every parameter"),
    Verdict.USELESS: ("degenerate", "explained no more than a constant does"),
    Verdict.EMPTY: ("empty", "had no points"),
    Verdict.TOO_FEW: ("too few points", "had fewer points than parameters"),
    Verdict.CONSTANT: ("constant", "had one value throughout"),
    Verdict.INVALID: ("invalid", "had an infinite number, or a target or weight out of range"),
    Verdict.UNDEFINED: ("undefined", "had no finite cost or gradient at the start"),
}
_DIGITS_MATTER = 1 - 1e-8  # an R² from which a direction that loses digits may still be determined


def is_too_short(batch: Batch, found: Array, held: Array | None = None) -> Array:
    free = free_positions(batch.model) & (True if held is None else ~held)
    is_exact = "penalty" not in batch.arguments and not structure_of(batch.model).is_network
    return np.asarray(found["counts"].sum(axis=1) < max(free.sum() * is_exact, 1))


@np.errstate(all="ignore")
def confirm_faint(batch: Batch, found: Array, held: Array) -> None:
    """Keep the mark only where a parameter could go much further to no effect."""
    if not len(series := np.flatnonzero(found["faint"])):
        return
    if not structure_of(batch.model).is_curve(batch.cost):
        found["faint"] *= bool(batch.cost.link)  # the classes may be separable
        return
    some, ours = replace(batch.take(series), dtype=FLOAT64), found[series]
    params, roots = ours["params"], np.sqrt(ours["weight"])

    def length(rows: Array) -> Array:
        return np.asarray(np.sqrt((rows * rows).sum(axis=(1, 2))))

    outputs, norms = some.run(_outputs_and_sensitivities, params, once=True)
    size, norms = length(outputs), np.sqrt(norms)
    if batch.predicts_targets:
        weights, errors = some.run(curvature.residuals, params, once=True)
        size = np.maximum(length(np.where(weights > 0, errors * np.sqrt(weights), 0)), 1e-9 * size)
    free = free_positions(batch.model) & ~held
    if (limits := batch.model.param_layout.limits) is not None:
        free = free & (limits.low < params) & (params < limits.high)
    lost = (free & (norms == 0)).any(axis=1) | ~(roots > 0)
    seeming = free & symptoms.seems_faint(params, norms, size[:, None])
    for k in np.flatnonzero(seeming.any(axis=0)):
        for sign in (1, -1):
            moved = params + np.outer(sign * size / norms[:, k], np.arange(params.shape[1]) == k)
            change = length(some.run(_outputs_and_sensitivities, moved, once=True)[0] - outputs)
            lost |= seeming[:, k] & symptoms.is_unmoved(change, size)
    found["faint"][series] = lost


def _outputs_and_sensitivities(*arguments: Any) -> tuple[Any, Any]:
    return curvature.weighted_outputs(*arguments), curvature.squared_derivatives(*arguments)


@np.errstate(all="ignore")
def is_doubtful(found: Array, naive: bool, turned: Array) -> Array:
    explained, counts = found["explained"], found["counts"].sum(axis=1)
    local = symptoms.is_doubtful(explained, found["pattern"], counts, naive, turned)
    return np.asarray(~solving.is_sound(found) | local | (explained < symptoms.WORSE))


def is_constant(batch: Batch) -> Array:
    Y = batch.arguments["y"]
    if batch.model.output_shape and Y.shape[2] == batch.model.output_size.dim:
        Y = Y.reshape(len(Y), -1, batch.model.output_shape[-1])
    return np.asarray(~(np.fmin.reduce(Y, axis=1) < np.fmax.reduce(Y, axis=1)).any(axis=1))


@np.errstate(all="ignore")
def judge(batch: Batch, found: Array, held: Array | None = None) -> None:
    """Fill in the verdicts."""
    structure, explained = structure_of(batch.model), found["explained"]
    is_curve, short = structure.is_curve(batch.cost), is_too_short(batch, found, held)
    odd = ~solving.is_sound(found) | short | ~(explained > 1 - symptoms.MUCH_SIGNAL)
    if not len(series := np.flatnonzero(odd)):
        return
    ours, explained = found[series], explained[series]
    left = symptoms.signal_left(ours["pattern"], explained) * is_curve
    loose = is_curve & ((ours["faint"] > 0) | ~(ours["condition"] < DOUBLE.condition))
    reached = ours["ending"] == iteration.AT_MINIMUM
    if structure.is_network:
        reached |= ours["ending"] == iteration.HALTED
    worse = (explained < symptoms.WORSE) & (is_curve or structure.is_network)
    causes = {
        Verdict.EMPTY: ours["counts"].sum(axis=1) == 0,
        Verdict.TOO_FEW: short[series],
        Verdict.CONSTANT: (loose | ~reached) & is_constant(batch.take(series)),
        Verdict.UNDEFINED: ours["ending"] == iteration.UNDEFINED,
        Verdict.USELESS: worse | ((left > 0) & symptoms.is_useless(explained, left)),
        Verdict.UNDETERMINED: loose,
        Verdict.LIMIT: ~reached,
        Verdict.PATTERN: left > 0,
    }
    found["verdict"][series] = np.select(list(causes.values()), list(causes))


@np.errstate(all="ignore")
def needs_care(batch: Batch, found: Array, start: Array) -> Array:
    """The series that the solver of `fit` may take further, with its QR factors and restarts.

    It is a thousand times slower, so it does not get those that have only noise left to fit.
    """
    unsound = ~solving.is_sound(found) & (found["verdict"] < Verdict.EMPTY)
    if structure_of(batch.model).is_network or not len(series := np.flatnonzero(unsound)):
        return np.empty(0, int)
    if not structure_of(batch.model).is_curve(batch.cost):
        return series
    ours = found[series]
    blurred = ~(ours["condition"] < DOUBLE.condition)
    needed = (ours["pattern"] > 0) | (ours["explained"] > _DIGITS_MATTER)
    needed |= (ours["ending"] == iteration.HALTED) & ~blurred & (ours["faint"] == 0)
    if len(unsure := np.flatnonzero(blurred & ~needed)):
        # A formula may lose digits wherever its parameters are, as `a * b * x` does.
        nearby = start[series[unsure]] * (1 + np.cos(np.arange(start.shape[1]) + 1) / 4)
        there = solving.iterated(replace(batch.take(series[unsure]), dtype=FLOAT64), nearby, 0)
        needed[unsure] = there["condition"] > DOUBLE.condition
    return np.asarray(series[needed])
