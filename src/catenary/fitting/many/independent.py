"""Takes a block of series from their starts to their records, each as `fit` would take it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from catenary.engines.inputs import FLOAT64
from catenary.fitting.many.job import Job
from catenary.fitting.reweighting import ROUNDS, reweighted
from catenary.graph.primitives import Array
from catenary.models.linearity import linear_positions
from catenary.models.structure import structure_of
from catenary.training import symptoms
from catenary.training.lanes import solving, verdicts
from catenary.training.lanes.batch import Batch
from catenary.training.lanes.iteration import UNFINISHED
from catenary.training.objective import Recipe
from catenary.training.scaling.standardizing import inverse_variances
from catenary.training.search import equivalents, evolution, policy
from catenary.uncertainty.series import Minima


def solved(job: Job, batch: Batch, start: Array, out: Array | None = None) -> tuple[Array, Array]:
    """The records, perhaps in `out`, and which series need the careful solver.

    See `located` for `start`. Where it can, the kernel completes the records of the plain fits.
    """
    if not job.closing.wanted:
        return _judged(job, batch, start)
    found = solving.Round(batch, closing=job.closing)(start, batch.arguments.values(), out)
    if not len(others := found["verdict"].nonzero()[0]):
        return found, others
    found[others], careful = _judged(job, batch.take(others), start[others])
    return found, others[careful]


def _judged(job: Job, batch: Batch, start: Array) -> tuple[Array, Array]:
    if job.relative:
        batch = batch.given(target_weights=inverse_variances(job.model, *target_moments(batch)))
    found, start = located(job, batch, start)
    if job.relative and structure_of(job.model).has_formula:
        batch = _weighted_by_noise(job, batch, found)
    verdicts.judge(batch, found)
    pull = batch.arguments.get("penalty")
    penalty = 0.0 if pull is None else (pull * found["params"] ** 2).sum(axis=1) / 2
    minima(batch, found).assess(
        job.known_noise, batch.arguments.get("target_weights", 1.0), penalty
    )
    return found, verdicts.needs_care(batch, found, start)


def located(job: Job, batch: Batch, start: Array) -> tuple[Array, Array]:
    """The records of the minima, and the start that each series took.

    `start` has a row for each series, or for each series several to choose among.
    """
    if start.ndim == 3:
        first = evolution.tried(batch, start, 0)
        picks = evolution.costs_of(first).argmin(axis=1)
        start = start[np.arange(len(start)), picks]
        found = solving.minimized(batch, first["params"][np.arange(len(start)), picks], job.scanned)
    else:
        found = solving.minimized(batch, start, job.scanned)
    verdicts.confirm_faint(batch, found, job.scanned)
    if job.searches:
        _search_where_doubtful(job, batch, found, start)
    return found, start


def _search_where_doubtful(job: Job, batch: Batch, found: Array, start: Array) -> None:
    turned = symptoms.has_turned(start, found["params"], linear_positions(job.model))
    doubtful = verdicts.is_doubtful(found, job.is_naive, turned) | job.scans
    if not (doubtful.any() or job.lacks_starts):
        return
    series = np.flatnonzero(doubtful & ~verdicts.is_too_short(batch, found))
    series = series[~verdicts.is_constant(batch.take(series))] if len(series) else series
    changed = np.zeros(len(found), bool)
    if len(series):
        some, ours = batch.take(series), found[series]
        other = evolution.lowest_minima(some, start[series], evolution.BRISK, job.seed)[:, 0]
        if len(left := np.flatnonzero(other["ending"] == UNFINISHED)):
            other[left] = solving.minimized(some.take(left), other["params"][left], job.scanned)
        verdicts.confirm_faint(some, other, job.scanned)
        wanted = np.ones(len(series), bool)
        if not job.lacks_starts:
            errors = (evolution.residuals(some, x["params"]) for x in (ours, other))
            wanted = ~policy.is_another_feature(some.arguments["y"], *errors)
            wanted |= ~solving.is_sound(ours)
        solving.keep_better(found, series[wanted], other[wanted])
        changed[series] = found["cost"][series] != ours["cost"]
    if job.lacks_starts:  # a learned start is natural, but the steps may lead to its mirror image
        changed |= turned
    if len(series := np.flatnonzero(changed & solving.is_sound(found))):
        some, known = batch.take(series), ~job.model.param_layout.unknown
        plain = equivalents.natural(some, found["params"][series], start[series], known)
        found[series] = solving.minimized(some, plain, job.scanned)
        verdicts.confirm_faint(batch, found, job.scanned)


def minima(batch: Batch, found: Array) -> Minima:
    def run(recipe: Recipe, series: Any, extras: dict[str, Array]) -> list[Array]:
        return batch.given(**extras).take(series).run(recipe, found["params"][series])

    return Minima(found, batch.cost, batch.model.is_complex, "weights" in batch.arguments, run)


@np.errstate(all="ignore")
def target_moments(batch: Batch) -> list[Array]:
    """The mean and the variance of each series' targets, for each output."""
    Y = batch.arguments["y"].astype(FLOAT64)
    weights, Y = (Y == Y) * batch.arguments.get("weights", 1.0), np.nan_to_num(Y)
    mean = (weights * Y).sum(axis=1) / weights.sum(axis=1)
    return [mean, (weights * (Y - mean[:, None]) ** 2).sum(axis=1) / weights.sum(axis=1)]


@np.errstate(all="ignore")
def _weighted_by_noise(job: Job, batch: Batch, found: Array) -> Batch:
    """As `reweighting.by_noise`. Each series drops out once its weights have settled."""
    weights, variances = batch.arguments["target_weights"].copy(), target_moments(batch)[1]
    batch = replace(batch.given(target_weights=weights), dtype=FLOAT64)
    left = np.flatnonzero(
        solving.is_sound(found) & (found["counts"].sum(axis=1) - found["used"] >= 1)
    )
    for _ in range(ROUNDS if len(left) else 0):
        whitened = minima(batch.take(left), found[left]).output_noise()[0].diagonal(0, 1, 2)
        new, moving = reweighted(weights[left], whitened / weights[left], variances[left])
        if not len(left := left[moving]):
            break
        weights[left] = new[moving]
        found[left] = solving.minimized(batch.take(left), found["params"][left], job.scanned)
    verdicts.confirm_faint(batch, found, job.scanned)
    return batch
