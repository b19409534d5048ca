"""Finds coordinates in which the data's units do not matter to training."""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from catenary.algebra.examples import Examples
from catenary.algebra.inputs import FLOAT64, blocks
from catenary.algebra.model import Model, Side
from catenary.algebra.objective import Objective
from catenary.algebra.parts import over_parts, over_targets
from catenary.algebra.units import Scaling, Units, affine_ends
from catenary.algebra.wrappers import WithDerivative
from catenary.engines.choice import Engine, prepare
from catenary.engines.kernel import Rows, is_ready, read_rows
from catenary.engines.sparse import is_sparse
from catenary.errors import DataError
from catenary.graph import ops
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import per_example, shared, trace

_SAMPLE_ROWS = 101
_SPARSE_ENTRIES = 2**19  # in a block
_COMPILED_ENTRIES = 2**23  # on which NumPy takes about as long as compiling does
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
    shares = (np.arange(count) + 0.5) / count
    if examples.weights is None and examples.rows is None:
        return np.asarray(np.ceil(shares * len(examples)) - 1, int)
    totals = over_targets(examples, lambda part, at: {at: _row_weights(part).sum()}, operator.or_)
    *before, whole = itertools.accumulate(totals.values(), initial=0.0)
    earlier, marks = dict(zip(totals, before, strict=True)), shares * whole

    def rows_short_of_each_mark(part: Examples, at: int) -> Array:
        return np.searchsorted(earlier[at] + np.cumsum(_row_weights(part)), marks)

    return over_targets(examples, rows_short_of_each_mark, np.add)


def _weighted_sum(weights: Array, rows: Array) -> Array:
    """Not by `@`, after which BLAS's threads would spin on the cores that training needs."""
    return np.asarray(np.einsum("i,ij->j", weights, rows))


def _powers(offsets: Any) -> tuple[Any, ...]:
    return offsets, offsets * offsets, offsets != 0


def _moments(median: Array, has_gaps: bool, examples: Examples, _: int) -> Array:
    """For each column, the sums of the weights and of the weighted `_powers`."""
    weights, sums = _row_weights(examples), np.zeros((4, len(median)))
    for start, block in blocks(examples.X, FLOAT64):
        w, offsets = weights[start : start + len(block)], block - median
        sums[0] += _weighted_sum(w, offsets == offsets) if has_gaps else w.sum()
        offsets = np.where(offsets == offsets, offsets, 0) if has_gaps else offsets
        for total, terms in zip(sums[1:], _powers(offsets), strict=True):
            total += _weighted_sum(w, terms)
    return sums


def _sparse_moments(median: Array, examples: Examples, _: int) -> Array:
    """The same from the stored entries. All the others of a column are one term."""
    weights, X, sums = _row_weights(examples), examples.X, np.zeros((5, len(median)))
    rows = max(1, _SPARSE_ENTRIES * len(weights) // max(X.nnz, 1))
    for start in range(0, len(weights), rows):
        block = X[start : start + rows].astype(FLOAT64)
        block.sum_duplicates()
        w = np.repeat(weights[start : start + rows], np.diff(block.indptr))
        offsets = block.data - median[block.indices]
        for total, terms in zip(sums, (w > 0, w, *(w * x for x in _powers(offsets))), strict=True):
            total += np.bincount(block.indices, terms, len(median))
    counts, stored, *powers = sums
    # For a full column the difference is rounding noise, which a large median would magnify.
    absent = np.where(counts < np.count_nonzero(weights), np.maximum(weights.sum() - stored, 0), 0)
    moments = [total + absent * zero for total, zero in zip(powers, _powers(-median), strict=True)]
    return np.array([stored + absent, *moments])


def _compiled_moments(median: Array, threads: int | None, examples: Examples, _: int) -> Array:
    """The same without gaps, in one sweep of memory where NumPy makes six."""
    weights, graph = _row_weights(examples), _moments_graph(len(median))
    kernel = prepare(graph, FLOAT64, len(weights), engine="native", threads=threads)
    return np.array([np.full(len(median), weights.sum()), *kernel([median, examples.X, weights])])


@functools.lru_cache(maxsize=16)
def _moments_graph(width: int) -> Graph:
    return trace(
        lambda median, x, weight: tuple(ops.total(weight * term) for term in _powers(x - median)),
        *(shared(width), per_example(width), per_example()),
    )


def spread_of(
    data: Rows,
    examples: Examples,
    has_gaps: bool = False,
    engine: Engine = "numpy",
    threads: int | None = None,
) -> Spread:
    """Weighted moments of the rows that count, in one pass."""
    # Measuring from a typical value keeps the digits of a column that lies far from 0.
    sample = np.sort(read_rows(data, _typical_rows(examples, _SAMPLE_ROWS), FLOAT64), axis=0)
    present = (sample == sample).sum(axis=0)
    median = np.where(present, sample[present // 2, np.arange(sample.shape[1])], 0)
    moments = functools.partial(_moments, median, has_gaps)
    if is_sparse(data):
        moments = functools.partial(_sparse_moments, median)
    elif engine != "numpy" and is_ready(data, FLOAT64) and data.size >= _COMPILED_ENTRIES:
        moments = functools.partial(_compiled_moments, median, threads)
    sums = over_parts(replace(examples, X=data), moments, lambda a, b: a + b)
    shift, square, unusual = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
    # An input too small to square is as good as constant, but such a target cannot be fitted.
    too_small = has_gaps & (unusual > 0) & (square < 1e-290)
    if (wrong := ~np.isfinite(square) | too_small).any():
        column = np.argmax(wrong)
        raise DataError(
            f"Column {column} is too {'small' if too_small[column] else 'large'} in "
            f"{'y' if has_gaps else 'X'}: float64 cannot hold its variance. Change its units."
        )
    mean, deviation = median + shift, np.sqrt(np.maximum(square - shift * shift, 0))
    return Spread(mean, np.where(deviation > 1e-15 * abs(mean), deviation, 0), unusual)


def _freedom(model: Model, side: Side) -> tuple[Array, Array]:
    """Which columns the affine stages on that side can rescale, and which they can shift too."""
    scaled, centred = np.zeros(model._width(side), bool), np.ones(model._width(side), bool)
    for end in affine_ends(model, side):
        scaled[end.columns(side)] = True
        centred[end.columns(side)] &= end.stage.bias or (side == "last" and not end.share)
    return scaled, scaled & centred


def _input_scaling(objective: Objective) -> Scaling | None:
    examples, (scaled, centred) = objective.examples, _freedom(objective.model, "first")
    if not scaled.any():
        return None
    spread = spread_of(examples.X, examples, False, objective.engine, objective.threads)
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


def _has_a_target_for_each_output(objective: Objective) -> bool:
    outputs, targets = objective.model.output_size.dim, objective.examples.Y.shape[1]
    return outputs == targets and not objective.cost.link


def _nonzero(scale: Array, mean: Array) -> Array:
    """A constant target needs next to nothing beside its centre."""
    return np.where(scale > 0, scale, 1e-6 * np.maximum(abs(mean), 1e-6))


def _cost_unit(objective: Objective, scale: Array) -> float:
    sizes = np.array([objective.cost._unit(x) for x in scale.tolist()])
    weights = 1 if objective.target_weights is None else objective.target_weights
    return float(np.mean(sizes * weights))


def _output_units(objective: Objective, inputs: Scaling | None) -> Units:
    examples, (scaled, centred) = objective.examples, _freedom(objective.model, "last")
    comparable = objective.cost.of_residuals or _has_a_target_for_each_output(objective)
    if not scaled.any() or not comparable:
        return Units(inputs)
    # Outputs that stand for one target, as quantiles do, share its coordinates.
    repeats = len(scaled) // examples.Y.shape[1]
    scaled, centred = (np.asarray(x.reshape(-1, repeats).all(axis=1)) for x in (scaled, centred))
    spread = spread_of(examples.Y, examples, has_gaps=True)
    scale = _nonzero(spread.scale(centred), spread.mean)
    scaling = (spread.mean * centred, np.where(scaled, scale, 1))
    outputs = Scaling(*(x.repeat(repeats) for x in scaling))
    return Units(inputs, outputs, _cost_unit(objective, scale))


def _units_with_slopes(objective: Objective, inputs: Scaling | None, values: int) -> Units:
    """After the first `values` outputs come slopes, in their value's unit over their input's."""
    examples, (scaled, centred) = objective.examples, _freedom(objective.model, "last")
    if not scaled.any() or not _has_a_target_for_each_output(objective):
        return Units()
    per_input = np.ones(objective.model.input_size.dim)
    if inputs is not None:  # a constant column keeps its weights, which its slopes determine
        per_input = np.where(inputs.factor > 0, inputs.factor, 1)
        inputs = inputs._replace(factor=per_input)
    spread = spread_of(examples.Y, examples, has_gaps=True)
    sizes = spread.scale(centred)
    own, slopes = np.split(sizes, [values])
    implied = np.sqrt(np.mean((slopes.reshape(values, -1) / per_input) ** 2, axis=1))
    scale = np.where(scaled[:values], _nonzero(np.maximum(own, implied), spread.mean[:values]), 1)
    factor = np.concatenate([scale, np.outer(scale, per_input).ravel()])
    unit = _cost_unit(objective, _nonzero(sizes, spread.mean))
    return Units(inputs, Scaling(spread.mean * centred, factor), unit)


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
    model = objective.model
    if not affine_ends(model, "first") and not affine_ends(model, "last"):
        return objective
    with np.errstate(over="ignore", under="ignore"):
        inputs = _input_scaling(objective)
        if isinstance(model, WithDerivative):
            units = _units_with_slopes(objective, inputs, model.inner.output_size.dim)
            plain = Units()
        else:
            units, plain = _output_units(objective, inputs), Units(inputs)
        if units.outputs is not None and not objective.cost.of_residuals:
            units = _for_a_users_cost(objective, units, plain, seed)
    keep_dtype = keep_dtype or objective.dtype == FLOAT64 or _fits_float32(units)
    return replace(objective, units=units, dtype=objective.dtype if keep_dtype else FLOAT64)


def _fits_float32(units: Units) -> bool:
    offsets, factors = [np.zeros(1)], [np.ones(1)]
    for scaling, power in ((units.inputs, 1), (units.outputs, -1)):
        if scaling is not None:
            offsets.append(abs(scaling.centre) * scaling.factor**power)
            factors.append(scaling.factor[scaling.factor > 0])
    near = np.concatenate(offsets).max() <= _FLOAT32_OFFSET
    return bool(near and abs(np.log10(np.concatenate(factors))).max() < 12)
