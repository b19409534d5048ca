"""Finds coordinates in which the data's units do not matter to training."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catenary.algebra.examples import Examples
from catenary.algebra.inputs import FLOAT64, blocks
from catenary.algebra.objective import Objective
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

    def scale(self, centred: bool) -> Array:
        return self.deviation if centred else np.hypot(self.mean, self.deviation)


def spread_of(data: Rows, examples: Examples, has_gaps: bool = False) -> Spread:
    """Weighted moments of the rows that count, in one pass."""
    weights = (
        np.ones(len(examples.Y)) if examples.weights is None else examples.weights.mean(axis=1)
    )
    if examples.rows is not None:
        weights = weights * np.bincount(examples.rows, minlength=len(weights))
    # Measuring from a typical value keeps the digits of a column that lies far from 0.
    sample = np.sort(read_rows(data, examples.evenly(_SAMPLE_ROWS), FLOAT64), axis=0)
    present = np.count_nonzero(sample == sample, axis=0)
    median = np.nan_to_num(sample[present // 2, np.arange(sample.shape[1])])
    sums = np.zeros((4, data.shape[1]))
    for start, block in blocks(data, FLOAT64):
        w, offsets = weights[start : start + len(block)], block - median
        sums[0] += w @ (offsets == offsets) if has_gaps else w.sum()
        offsets = np.nan_to_num(offsets) if has_gaps else offsets
        for total, terms in zip(sums[1:], (offsets, offsets * offsets, offsets != 0), strict=True):
            total += w @ terms
    shift, square, unusual = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
    mean, deviation = median + shift, np.sqrt(np.maximum(square - shift * shift, 0))
    return Spread(mean, np.where(deviation > 1e-15 * abs(mean), deviation, 0), unusual)


def _input_scaling(objective: Objective) -> Scaling | None:
    stages = objective.model._affines("first")
    if not stages:
        return None
    centred = all(stage.bias for stage, _ in stages)
    spread = spread_of(objective.examples.X, objective.examples)
    scale = spread.scale(centred)
    # A column that seldom leaves its usual value is scaled by how far it goes when it does.
    rarity = np.sqrt(np.minimum(1, 2 * spread.unusual))
    rarity = rarity if centred else np.where(abs(spread.mean) > spread.deviation, 1, rarity)
    factor = np.divide(rarity, scale, out=np.zeros_like(scale), where=scale > 0)
    return Scaling(spread.mean * centred, factor)


def target_weights(examples: Examples) -> Array:
    """Weights that measure each target in its own standard deviations."""
    deviation = spread_of(examples.Y, examples, has_gaps=True).deviation
    return np.asarray(1 / np.where(deviation > 0, deviation, 1) ** 2)


def _output_units(objective: Objective, units: Units) -> Units:
    examples, outputs = objective.examples, objective.model.output_size.dim
    stages, targets = objective.model._affines("last"), examples.Y.shape[1]
    if (
        not stages
        or objective.cost.link
        or (targets != outputs and not objective.cost.of_residuals)
    ):
        return units
    centred, spread = stages[0][0].bias, spread_of(examples.Y, examples, has_gaps=True)
    scale = spread.scale(centred)
    scale = np.where(scale > 0, scale, 1e-6 * np.maximum(abs(spread.mean), 1e-6))
    sizes = np.array([objective.cost._unit(x) for x in scale.tolist()])
    unit = np.mean(sizes if objective.target_weights is None else sizes * objective.target_weights)
    scaling = Scaling(*(np.repeat(x, outputs // targets) for x in (spread.mean * centred, scale)))
    return Units(units.inputs, scaling, float(unit))


def standardized(objective: Objective, keep_dtype: bool, seed: int) -> Objective:
    """The same objective, in standardized coordinates, and in float64 if they need it."""
    with np.errstate(over="ignore", under="ignore"):
        plain = Units(_input_scaling(objective))
        units = _output_units(objective, plain)
    if units.outputs is not None and not objective.cost.of_residuals:
        # A user's cost may not want outputs near the targets. Keep the better start of the two.
        trial = replace(
            objective, examples=objective.examples.subset(objective.examples.evenly(256))
        )
        start = objective.model.init(seed)
        scaled, unscaled = (
            replace(trial, units=x, dtype=FLOAT64, engine="numpy").value(start)
            for x in (units, plain)
        )
        units = units if scaled <= unscaled or np.isnan(unscaled) else plain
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
