"""Finds the lowest minimum of one objective, by the search that `training/search/` has for many."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catenary.data.blocks import SplitExamples
from catenary.data.samples import sample_of
from catenary.data.series import Block, in_order
from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import read_rows
from catenary.graph.primitives import Array
from catenary.models.costs import Quantile, huber
from catenary.models.linearity import stepped_positions
from catenary.models.structure import is_of_residuals
from catenary.training.lanes import solving
from catenary.training.lanes.batch import Batch, arguments_of
from catenary.training.objective import Objective
from catenary.training.search import equivalents, evolution, untraced
from catenary.training.search.candidates import Scales

_MOST_ROWS = 2**16  # that the search looks at
_AS_GOOD = 1.0  # a rise in chi-square that the data cannot tell from none


class Found(NamedTuple):
    """The best parameters, and those of a really different minimum that fits as well."""

    params: Array
    rival: Array | None = None


def _batch(objective: Objective, seed: int) -> Batch:
    """The objective's rows as one series: of very many, some at random and those that stand out."""
    examples = objective.examples
    if len(examples) > _MOST_ROWS and not isinstance(examples, SplitExamples):
        rows = np.unique(np.random.default_rng(seed).integers(len(examples), size=_MOST_ROWS))
        examples = examples.subset(rows if examples.rows is None else examples.rows[rows])
    sample = sample_of(examples, _MOST_ROWS)
    X, Y = (read_rows(x, slice(None), FLOAT64) for x in (sample.X, sample.Y))
    _, X, Y, weights, _ = in_order(Block(slice(1), X, Y[None], sample.weights))
    arguments = arguments_of(objective, X, Y, weights)
    cost = objective.cost
    if is_of_residuals(cost) and not (cost.curved or cost.partly_curved):
        # The steps need some curvature. A power of two seldom means compiling again.
        noise = np.nanmedian(abs(np.diff(Y, axis=1))) if len(X) > 1 else 1.0
        several = isinstance(cost, Quantile) and len(cost.levels) > 1
        if several:
            arguments["y"] = Y.repeat(objective.model.output_size.dim // Y.shape[2], axis=2)
        cost = huber(2.0 ** round(math.log2(noise)) if 0 < noise < math.inf else 1.0)
    options = FLOAT64, objective.engine, objective.threads
    return Batch(objective.model, cost, arguments, bool(np.isnan(Y).any()), *options)


@np.errstate(all="ignore")
def searched(objective: Objective, start: Array, seed: int, kept: Array | None = None) -> Found:
    batch, known = _batch(objective, seed), ~objective.model.param_layout.unknown
    if objective.structure.is_untraced:
        exact, kept = replace(objective, dtype=FLOAT64), known & (kept is not None)
        return Found(untraced.lowest_minimum(exact, Scales(batch), start, seed, kept))
    (minima,) = evolution.lowest_minima(batch, start[None], evolution.THOROUGH, seed, kept)
    if not len(minima := minima[np.isfinite(evolution.costs_of(minima))]):
        return Found(start)

    def natural(record: Array) -> Array:
        return np.asarray(equivalents.natural(batch, record["params"][None], start[None], known)[0])

    exact = replace(objective, dtype=FLOAT64)
    if not (
        is_whole := len(objective.examples) <= evolution.MOST_POINTS and batch.cost == exact.cost
    ):
        costs = np.array([exact.value(x) for x in minima["params"][:4]])
        minima = minima[np.argsort(np.where(costs == costs, costs, np.inf), kind="stable")]
    best = _scanned(exact, batch, natural(minima[0]))
    if not is_whole or not solving.is_sound(minima[:1]):
        return Found(best)
    top, count = minima[0], minima["counts"][0].sum()
    # With a likelihood the cost is on its own scale. Otherwise the residuals give one.
    unit = 0.5 / count if exact.cost.link else top["cost"] / max(count - top["used"], 1)
    rises = (minima["cost"] - top["cost"]) / unit
    for other in minima[(rises > 1e-5) & (rises < _AS_GOOD) & solving.is_sound(minima)][:2]:
        (there,) = solving.iterated(batch, best[None], 0, stepped_positions(batch.model))
        errors = there["errors"] * np.sqrt(2 * unit * there["weight"])
        if (top["explained"] < 1 - 1e-12) & (abs((rival := natural(other)) - best) > 3 * errors)[
            errors > 0
        ].any():
            return Found(best, rival)
    return Found(best)


def _scanned(objective: Objective, batch: Batch, params: Array) -> Array:
    """Move each parameter that has no derivative by ever finer steps, on all the rows."""
    for k in np.flatnonzero(stepped_positions(objective.model)):
        size, limits = np.exp(Scales(batch).by_span[0, 0, k]), objective.model.param_layout.limits
        for level in range(4, 4 + math.ceil(math.log2(len(objective.examples)))):
            moves = (
                np.outer([0, 1, -1, 2, -2, 3, -3], np.arange(len(params)) == k) * size / 2**level
            )
            tried = params + moves if limits is None else np.clip(params + moves, *limits[:2])
            params = tried[np.argmin(np.nan_to_num([*map(objective.value, tried)], nan=np.inf))]
    return params
