"""Finds coordinates in which the data's units do not matter to training."""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catenary.algebra.examples import Examples
from catenary.algebra.inputs import FLOAT64, blocks
from catenary.algebra.model import Model, Side
from catenary.algebra.objective import Objective
from catenary.algebra.parts import over_parts, over_targets
from catenary.algebra.units import Scaling, Units
from catenary.engines.kernel import Rows, read_rows
from catenary.graph.primitives import Array

_SAMPLE_ROWS = 101
_FLOAT32_OFFSET = 256  # deviations from 0, past which a folded bias cancels too many digits


class Spread(NamedTuple):
    """Of each column: the mean, the deviation, and the share of rows off the median."""

    mean: Array
    deviation: Array
    unusual: Array

    def scale(self, centred: Array) -> Array:
        return np.where(centred, self.deviation, np.hypot(self.mean, self.deviation))


def _row_weights(examples: Examples) -> Array:
    """0 for the rows that do not count."""
    count = len(examples.Y)
    weights = np.ones(count) if examples.weights is None else examples.weights.mean(axis=1)
    return (
        weights if examples.rows is None else weights * np.bincount(examples.rows, minlength=count)
    )


def _typical_rows(examples: Examples, count: int) -> Array:
    """Rows at even steps of the running weight, so that a weight acts as repetition does."""
    totals = over_targets(examples, lambda part, at: {at: _row_weights(part).sum()}, operator.or_)
    *before, whole = itertools.accumulate(totals.values(), initial=0.0)
    earlier, marks = (
        dict(zip(totals, before, strict=True)),
        (np.arange(count) + 0.5) / count * whole,
    )

    def rows_short_of_each_mark(part: Examples, at: int) -> Array:
        return np.searchsorted(earlier[at] + np.cumsum(_row_weights(part)), marks)

    return over_targets(examples, rows_short_of_each_mark, np.add)


def _moments(median: Array, has_gaps: bool, examples: Examples, _: int) -> Array:
    weights, sums = _row_weights(examples), np.zeros((4, len(median)))
    for start, block in blocks(examples.X, FLOAT64):
        w, offsets = weights[start : start + len(block)], block - median
        sums[0] += w @ (offsets == offsets) if has_gaps else w.sum()
        offsets = np.nan_to_num(offsets) if has_gaps else offsets
        for total, terms in zip(sums[1:], (offsets, offsets * offsets, offsets != 0), strict=True):
            total += w @ terms
    return sums


def spread_of(data: Rows, examples: Examples, has_gaps: bool = False) -> Spread:
    """Weighted moments of the rows that count, in one pass."""
    # Measuring from a typical value keeps the digits of a column that lies far from 0.
    sample = np.sort(read_rows(data, _typical_rows(examples, _SAMPLE_ROWS), FLOAT64), axis=0)
    present = np.count_nonzero(sample == sample, axis=0)
    median = np.nan_to_num(sample[present // 2, np.arange(sample.shape[1])])
    moments = functools.partial(_moments, median, has_gaps)
    sums = over_parts(replace(examples, X=data), moments, np.add)
    shift, square, unusual = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
    mean, deviation = median + shift, np.sqrt(np.maximum(square - shift * shift, 0))
    return Spread(mean, np.where(deviation > 1e-15 * abs(mean), deviation, 0), unusual)


def _freedom(model: Model, side: Side) -> tuple[Array, Array]:
    """Which columns the affine stages on that side can rescale, and which they can shift too."""
    scaled, centred = np.zeros(model._width(side), bool), np.ones(model._width(side), bool)
    for end in model._ends(side):
        scaled[end.columns(side)] = True
        centred[end.columns(side)] &= end.stage.bias or (side == "last" and not end.share)
    return scaled, scaled & centred


def _input_scaling(objective: Objective) -> Scaling | None:
    scaled, centred = _freedom(objective.model, "first")
    if not scaled.any():
        return None
    spread = spread_of(objective.examples.X, objective.examples)
    scale = spread.scale(centred)
    # A column that seldom leaves its usual value is scaled by how far it goes when it does.
    rarity = np.sqrt(np.minimum(1, 2 * spread.unusual))
    rarity = np.where(~centred & (abs(spread.mean) > spread.deviation), 1, rarity)
    factor = np.divide(rarity, scale, out=np.zeros_like(scale), where=scale > 0)
    return Scaling(spread.mean * centred, np.where(scaled, factor, 1))


def target_weights(examples: Examples) -> Array:
    """Weights that measure each target in its own standard deviations."""
    spread = spread_of(examples.Y, examples, has_gaps=True)
    sizes = np.where(spread.deviation > 0, spread.deviation, abs(spread.mean))
    return np.asarray(np.where(sizes > 0, sizes, 1) ** -2.0)


def _output_units(objective: Objective, units: Units) -> Units:
    examples, cost = objective.examples, objective.cost
    scaled, centred = _freedom(objective.model, "last")
    repeats = len(scaled) // max(examples.Y.shape[1], 1)
    if (
        not scaled.any()
        or cost.link
        or (len(scaled) != examples.Y.shape[1] and not cost.of_residuals)
    ):
        return units
    # Outputs that stand for one target, as quantiles do, share its coordinates.
    scaled, centred = (x.reshape(-1, repeats).all(axis=1) for x in (scaled, centred))
    spread = spread_of(examples.Y, examples, has_gaps=True)
    scale = spread.scale(centred)
    scale = np.where(scale > 0, scale, 1e-6 * np.maximum(abs(spread.mean), 1e-6))
    sizes = np.array([cost._unit(x) for x in scale.tolist()])
    unit = np.mean(sizes if objective.target_weights is None else sizes * objective.target_weights)
    scaling = (spread.mean * centred, np.where(scaled, scale, 1))
    return Units(units.inputs, Scaling(*(x.repeat(repeats) for x in scaling)), float(unit))


def _for_a_users_cost(objective: Objective, scaled: Units, plain: Units, seed: int) -> Units:
    """It may not want outputs near the targets, so keep the better start of the two.

    Its size is not known either, and is measured by its gradient there.
    """
    examples, start = objective.examples, objective.model.init(seed)
    sample = replace(examples.subset(_typical_rows(examples, 256)), weights=None)
    trial = replace(objective, examples=sample, strength=0.0, dtype=FLOAT64, engine="numpy")
    value, gradient = replace(trial, units=scaled).value_and_gradient(start)
    if not value <= np.nan_to_num(replace(trial, units=plain).value(start), nan=np.inf):
        return plain
    size = float(np.linalg.norm(gradient))
    return replace(scaled, cost=size) if 0 < size < np.inf else scaled


def standardized(objective: Objective, keep_dtype: bool, seed: int) -> Objective:
    """The same objective, in standardized coordinates, and in float64 if they need it."""
    with np.errstate(over="ignore", under="ignore"):
        plain = Units(_input_scaling(objective))
        units = _output_units(objective, plain)
        if units.outputs is not None and not objective.cost.of_residuals:
            units = _for_a_users_cost(objective, units, plain, seed)
    dtype = objective.dtype if keep_dtype or _fits_float32(units) else FLOAT64
    return replace(objective, units=units, dtype=dtype)


def _fits_float32(units: Units) -> bool:
    offsets, factors = [np.zeros(1)], [np.ones(1)]
    for scaling, power in ((units.inputs, 1), (units.outputs, -1)):
        if scaling is not None:
            offsets.append(abs(scaling.centre) * scaling.factor**power)
            factors.append(scaling.factor[scaling.factor > 0])
    near = np.concatenate(offsets).max() <= _FLOAT32_OFFSET
    return bool(near and abs(np.log10(np.concatenate(factors))).max() < 12)
