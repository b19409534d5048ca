"""Residuals in their order: that of a curve's one input, or of a signal's steps."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from catenary.data.blocks import SplitExamples, over_slices
from catenary.data.examples import Examples
from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import read_rows
from catenary.graph.primitives import Array
from catenary.models.model import Model
from catenary.training.curvature import residuals
from catenary.training.objective import Objective
from catenary.uncertainty.covariance import Minimum
from catenary.uncertainty.residuals import MOST_ENTRIES, Residuals, whitened

Runs = list[Array]  # each has axes for the records, their steps, and the directions and residual
_LOOKED_AT, _STRETCHES = 2**17, 16  # rows, and the runs that they come in
_MOST_PRODUCTS = 2**17  # in each band of frequency: the outputs times the parameters squared


def in_order(model: Model, rows: Residuals) -> list[Runs]:
    """Each channel's targets that count. Those at one input become one, so ties need no order."""
    assert rows.directions is not None and rows.whitened is not None
    both, found = np.concatenate([rows.directions, rows.whitened[..., None]], axis=2), []
    if model.output_shape:
        for k in range(channels := model.output_shape[-1]):
            own, kept = both[:, k::channels], rows.weights[:, k::channels] > 0
            lengths = kept.sum(axis=1, keepdims=True)
            each = np.unique(lengths[lengths > 0])
            found.append([own[kept & (lengths == n)].reshape(-1, n, own.shape[2]) for n in each])
        return found
    order = np.argsort(rows.X[:, 0])
    for k in range(both.shape[1]):
        kept = order[rows.weights[order, k] > 0]
        own, firsts = both[kept, k], np.flatnonzero(np.diff(rows.X[kept, 0], prepend=-np.inf))
        if len(firsts) < len(kept):
            weights = rows.weights[kept, k, None]
            own = np.add.reduceat(own * weights**0.5, firsts)
            own /= np.add.reduceat(weights, firsts) ** 0.5
        found.append([own[None]] if len(own) else [])
    return found


def may_drift(minimum: Minimum, sample: Residuals) -> bool:
    """A quick look, whose cost does not grow with the rows."""
    objective, model, size = minimum.objective, minimum.objective.model, minimum.inverse.shape[1]
    channels = (model.output_shape or sample.errors.shape)[-1]
    if not (model.output_shape or sample.X.shape[1] == 1) or channels * size**2 > _MOST_PRODUCTS:
        return False
    errors, values = (abs(x[sample.weights > 0]) for x in (sample.errors, sample.predictions))
    if not errors.max(initial=0) > 10 * objective.structure.tolerance * values.max(initial=0):
        return False  # they are the solver's
    is_whole = len(sample.X) == len(objective.examples)
    X, errors, weights = sample.X, sample.errors, sample.weights
    if not (is_whole or model.output_shape):  # rows far apart would show only a slow drift
        stretches = objective.changed(examples=_stretches(objective.examples), engine="numpy")
        X, (weights, errors) = stretches.examples.X, stretches.run(residuals, minimum.params)
    order = (
        slice(None) if model.output_shape else np.argsort(read_rows(X, slice(None), FLOAT64)[:, 0])
    )
    errors, weights = (x[order].reshape(-1, channels).T for x in (errors, weights))
    deviations = (2 if is_whole else 3) + math.log10(channels)
    series = (x[w > 0] * np.sqrt(w[w > 0]) for x, w in zip(errors, weights, strict=True))
    return any(_are_alike(x, size, deviations) for x in series)


def _are_alike(errors: Array, taken: int, deviations: float) -> bool:
    """Whether neighbours are, or else sums of 4, 16, ... The fit has `taken` some slow waves."""
    while (count := len(errors)) > max(taken, 8):
        correlation = errors[1:] @ errors[:-1] / (errors @ errors) + taken / count
        if correlation * math.sqrt(count) > deviations:
            return True
        errors = np.add.reduceat(errors, np.arange(0, count, 4))
    return False


def _stretches(examples: Examples) -> Examples:
    """Some runs of consecutive rows, from all over the data."""
    is_split = isinstance(examples, SplitExamples)
    if len(examples) <= (most := _LOOKED_AT // 16 if is_split else _LOOKED_AT):
        picks = np.arange(len(examples))
    else:
        firsts = np.linspace(0, len(examples) - most // _STRETCHES, _STRETCHES, dtype=int)
        picks = np.add.outer(firsts, np.arange(most // _STRETCHES)).ravel()
    rows = picks if examples.rows is None else examples.rows[picks]
    return examples.subset(rows) if is_split else examples.take(rows)


def summed_in_order(
    minimum: Minimum, sample: Residuals, summarize: Callable[[list[Runs]], Array]
) -> Array:
    """Sum `summarize(in_order(...))` over all the rows, in long stretches."""
    model, params, inverse = minimum.objective.model, minimum.params, minimum.inverse
    if len(sample.X) == len(minimum.objective.examples):
        return summarize(in_order(model, sample))
    size = max(MOST_ENTRIES // (model.output_size.dim * (len(params) + 3)), 1)

    def of_block(objective: Objective, _: int) -> Array:
        examples = objective.examples
        rows = examples.counted(np.arange(len(examples.Y)))
        if not model.output_shape:
            rows = rows[np.argsort(np.asarray(read_rows(examples.X, rows, FLOAT64))[:, 0])]

        def of_stretch(these: slice) -> Array:
            part = whitened(objective, examples.take(rows[these]), params, inverse)
            return summarize(in_order(model, part))

        return over_slices(len(rows), of_stretch, operator.add, size)

    return minimum.objective.over_workers(of_block, operator.add)
