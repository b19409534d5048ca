"""`fit`'s search for starts: up front if there are none, and otherwise if the fit is in doubt."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catenary.data.blocks import SplitExamples
from catenary.data.samples import sample_of
from catenary.data.series import Block, in_order
from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import read_rows
from catenary.errors import DataError
from catenary.fitting.run import Attempt
from catenary.graph.primitives import Array
from catenary.models.costs import Quantile, huber
from catenary.models.linearity import stepped_positions
from catenary.models.structure import is_of_residuals
from catenary.training import curvature
from catenary.training.lanes import solving
from catenary.training.lanes.batch import Batch, arguments_of
from catenary.training.objective import Objective
from catenary.training.search import equivalents, evolution, policy, untraced
from catenary.training.search.candidates import Scales
from catenary.training.units import Units

_MOST_ROWS = 2**16  # that the search looks at
_AS_GOOD = 1.0  # a rise in chi-square that the data cannot tell from none


class _Found(NamedTuple):
    """The best parameters, and those of a really different minimum that fits as well."""

    params: Array
    rival: Array | None = None


def attempted(
    objective: Objective,
    start: Array,
    attempt: Callable[[Objective, Array], Attempt],
    seed: int,
    reconsiders: bool,
) -> Attempt:
    """`attempt` trains from a start in the objective's coordinates. A search has the model's own.

    Unless it `reconsiders`, starts that were given are final.
    """
    unknown = objective.model.param_layout.unknown
    plain, own = replace(objective, units=Units()), objective.units.folded(objective.model, start)
    if unknown.any():
        kept = ~unknown if _has_starts(objective) else None
        found = _searched(plain, own, seed, kept)
        first = _with_rival(attempt(plain, found.params), found)
        if kept is None or not (reconsiders and first.diagnosis.doubtful):
            return first
    else:
        try:
            first = attempt(objective, start)
        except DataError as error:  # the model may be undefined at the start, and not elsewhere
            if not reconsiders or "start" not in str(error).lower():
                raise
            found = _searched(plain, own, seed)
            return _noted(_with_rival(attempt(plain, found.params), found), "is not finite")
        if not (reconsiders and first.diagnosis.doubtful):
            return first
    return _reconsidered(plain, first, _searched(plain, own, seed), attempt)


def _has_starts(objective: Objective) -> bool:
    arrays = [array for array, _ in objective.model.param_layout.arrays.values()]
    return any(x.start and not x.unknown and not x.fixed for x in arrays)


@np.errstate(all="ignore")
def _reconsidered(
    plain: Objective, first: Attempt, found: _Found, attempt: Callable[[Objective, Array], Attempt]
) -> Attempt:
    exact = replace(plain, dtype=FLOAT64)
    ours, lowest = exact.value(first.params), exact.value(found.params)
    margin = 1e-6 * abs(ours) * (1 if first.outcome.status == "converged" else -1)
    if not lowest < ours - margin:
        return first
    second = _with_rival(attempt(plain, found.params), found)
    if not exact.value(second.params) < ours - 1e-6 * abs(ours) and second.message:
        return first
    is_minimum = first.outcome.quadratic is not None and first.diagnosis.is_minimum
    stays = is_minimum and _is_another_feature(exact, first.params, second.params)
    failed = first.outcome.status != "converged" or stepped_positions(plain.model).any()
    if not stays and (failed or not second.diagnosis.cause):
        return _noted(second, "is poor")
    message = (
        f"This is the minimum near the given start, but there is a lower one at "
        f"{_described(plain, second.params)}. Start there, or leave out the starts, to get it."
    )
    outcome = first.outcome._replace(status="converged", obstacle="")
    return first._replace(outcome=outcome, message=message)


def _is_another_feature(objective: Objective, *minima: Array) -> bool:
    sample = replace(objective, examples=sample_of(objective.examples, _MOST_ROWS))
    if sample.examples.Y.shape[1] != objective.model.output_size.dim:
        return False
    errors = (sample.run(curvature.residuals, x)[1][None] for x in minima)
    return bool(policy.is_another_feature(sample.examples.Y[None], *errors)[0])


def _noted(attempt: Attempt, fault: str) -> Attempt:
    note = f"The fit from the given start {fault}, so this one comes from a search for others."
    return attempt._replace(notes=(*attempt.notes, note))


def _with_rival(attempt: Attempt, found: _Found) -> Attempt:
    if found.rival is None or attempt.message:
        return attempt
    there = _described(attempt.objective, found.rival)
    remedy = "Give starts or bounds to choose between them."
    return attempt._replace(message=f"A different minimum fits as well, at {there}. {remedy}")


def _described(objective: Objective, params: Array) -> str:
    label = objective.model.param_layout.label
    listed = [f"{label(k)} = {x:.6g}" for k, x in enumerate(params[:12])]
    return ", ".join(listed + ["..."] * (len(params) > 12))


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
def _searched(objective: Objective, start: Array, seed: int, kept: Array | None = None) -> _Found:
    batch, known = _batch(objective, seed), ~objective.model.param_layout.unknown
    if objective.structure.is_untraced:
        exact, kept = replace(objective, dtype=FLOAT64), known & (kept is not None)
        return _Found(untraced.lowest_minimum(exact, Scales(batch), start, seed, kept))
    (minima,) = evolution.lowest_minima(batch, start[None], evolution.THOROUGH, seed, kept)
    if not len(minima := minima[np.isfinite(evolution.costs_of(minima))]):
        return _Found(start)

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
        return _Found(best)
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
            return _Found(best, rival)
    return _Found(best)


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
