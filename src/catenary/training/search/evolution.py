"""Finds the lowest minima: many candidates, a few steps for the best, and changes term by term."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import row_slices
from catenary.graph.primitives import Array
from catenary.models.costs import SquaredError, squared_error
from catenary.models.linearity import linear_positions, stepped_positions, terms_of
from catenary.models.stages import with_stages
from catenary.models.structure import is_of_residuals
from catenary.training import curvature
from catenary.training.lanes import solving
from catenary.training.lanes.batch import Batch
from catenary.training.lanes.iteration import UNDEFINED
from catenary.training.search.candidates import Scales

_TRIALS = 25  # that tell whether a candidate is promising
MOST_POINTS = 1024
_ENTRIES = 2**22  # of the candidates' data and records, at one time


class Effort(NamedTuple):
    """For each series: how many candidates are drawn, iterated and finished.

    Each later round has a quarter as many. The search goes on for `patience` rounds without a gain,
    and for `stubbornness` more while the best fit is unsound or leaves a pattern.
    """

    drawn: int
    iterated: int
    finished: int
    patience: int
    stubbornness: int


THOROUGH, BRISK = Effort(2048, 192, 16, 2, 4), Effort(128, 16, 4, 0, 2)


def lowest_minima(
    batch: Batch, start: Array, effort: Effort, seed: int, kept: Array | None = None
) -> Array:
    """Records for each series, the lowest first.

    The start's `kept` entries are held until the others are found, and should then move little.
    """
    batch = replace(batch, model=with_stages(batch.model, lambda _, stage: stage.roughly()))
    batch = replace(batch, dtype=FLOAT64, suspicious=True)
    each = effort.drawn * (min(batch.points, MOST_POINTS) + start.shape[1] ** 2 + 20)
    parts = row_slices(len(batch), max(1, _ENTRIES // (each + 64 * batch.points)))
    return np.concatenate([_searched(batch.take(x), start[x], effort, seed, kept) for x in parts])


@np.errstate(all="ignore")
def _searched(whole: Batch, start: Array, effort: Effort, seed: int, kept: Array | None) -> Array:
    batch, rng = sampled(whole, MOST_POINTS, seed), np.random.default_rng([seed, 0])
    # Least squares has the surest way downhill, and solves exactly for the linear parameters.
    if is_of_residuals(whole.cost) and not isinstance(whole.cost, SquaredError):
        whole = whole.given(y=_without_outliers(whole.arguments["y"]))
    plain = sampled(replace(whole, cost=squared_error), MOST_POINTS, seed)
    plain = plain if whole.predicts_targets else batch
    Y = np.fmax.reduce(whole.arguments["y"], axis=2)
    scales = Scales(whole)
    drawn = scales.drawn(rng, effort.drawn, start, np.nan_to_num(Y - _median(Y, 1)))
    drawn = drawn if kept is None else np.where(kept, start[:, None], drawn)
    drawn[:, 0] = start
    held = None if kept is None else kept & ~linear_positions(batch.model)
    first = _promising(plain, scales, drawn, effort.iterated, start, held)
    elite = _distinct(first, effort.finished)

    terms, waited = terms_of(batch.model), np.zeros(len(batch))
    patience = effort.patience + 3 * stepped_positions(batch.model).any()
    for number in range(1, 4 * len(terms) + 16 if terms and kept is None else 0):
        best = elite[:, 0]
        is_poor = (best["pattern"] > 0) | (~solving.is_sound(best) & bool(effort.patience))
        if not len(left := np.flatnonzero(waited < patience + effort.stubbornness * is_poor)):
            break
        rng, count = np.random.default_rng([seed, number]), effort.drawn // 4
        some, parents = whole.take(left), (effort.finished * rng.random(count) ** 4).astype(int)
        scales, errors = Scales(some), residuals(some, best["params"][left])[..., 0]
        fresh = scales.drawn(rng, count, start[left], errors)
        children = scales.varied(rng, elite["params"][left][:, parents], fresh)
        later = _promising(plain.take(left), scales, children, effort.iterated // 3, start[left])
        before = best["cost"][left]
        elite[left] = _distinct(np.concatenate([elite[left], later], axis=1), effort.finished)
        waited[left] = (waited[left] + 1) * ~(elite["cost"][left, 0] < before * (1 - 1e-4))

    if batch.cost.link and plain.cost != batch.cost:
        # Least squares may leave a count no chance at all, where the likelihood is infinite.
        scaled = tried(plain, drawn[:, : effort.drawn // 4], 0, held)["params"]
        likely = _promising(batch, Scales(whole), scaled, effort.iterated // 4, start, held)
        elite = np.concatenate([elite, _distinct(likely, 2)], axis=1)
    stepped = stepped_positions(batch.model)
    finished = solving.minimized(*_flat(batch, elite["params"]), stepped, brief=True)
    finished = finished.reshape(len(batch), -1)
    if held is not None and held.any():
        finished["cost"][_strayed(finished, start, held)] = np.inf
    return _distinct(finished, effort.finished)


def _strayed(found: Array, start: Array, held: Array) -> Array:
    """The minima that took the given starts much further than another sound one did."""
    sound = solving.is_sound(found)
    moves = np.where(sound[..., None], abs(found["params"] - start[:, None])[..., held], np.nan)
    distances = np.fmax.reduce(moves / np.fmax.reduce(moves, axis=1, keepdims=True), axis=2)
    return np.asarray(distances > np.maximum(5 * np.fmin.reduce(distances, axis=1), 0.5)[:, None])


def _without_outliers(Y: Array) -> Array:
    """With the median of its neighbours in place of each target that lies far from that."""
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(Y, [(0, 0), (2, 2), (0, 0)], "reflect"), 5, 1
    )
    gaps = abs(Y - (medians := _median(windows, 3)[..., 0]))
    return np.where(gaps > 10 * _median(np.where(gaps > 0, gaps, np.nan), 1), medians, Y)


def _median(x: Array, axis: int) -> Array:
    """Of the entries that are not NaN. The axis stays."""
    return np.take_along_axis(np.sort(x, axis), (x == x).sum(axis, keepdims=True) // 2, axis)


def sampled(batch: Batch, count: int, seed: int) -> Batch:
    """With one point from each of `count` runs, at random, so that no wave is aliased."""
    if batch.points <= count:
        return batch
    shifts = np.random.default_rng(seed).random(count)
    return batch.at_points(((np.arange(count) + shifts) * batch.points / count).astype(int))


def residuals(batch: Batch, params: Array) -> Array:
    """The predictions less the targets, with 0 where those are missing or do not count."""
    if not batch.predicts_targets:
        return np.zeros(batch.arguments["y"].shape)
    weights, errors = replace(batch, engine="numpy").run(curvature.residuals, params)
    return np.where((weights > 0) & np.isfinite(errors), errors, 0)


def tried(batch: Batch, candidates: Array, trials: int, held: Array | None = None) -> Array:
    """A record for each series and candidate, after the linear parameters and then these trials."""
    eager, stepped = isinstance(batch.cost, SquaredError), stepped_positions(batch.model)
    held = stepped if held is None else stepped | held
    found = solving.iterated(*_flat(batch, candidates), 1 + trials, held, eager)
    return found.reshape(candidates.shape[:2])


def _flat(batch: Batch, candidates: Array) -> tuple[Batch, Array]:
    series = np.arange(len(batch)).repeat(candidates.shape[1])
    return batch.take(series), candidates.reshape(len(series), -1)


def costs_of(found: Array) -> Array:
    return np.where(
        (found["ending"] != UNDEFINED) & np.isfinite(found["cost"]), found["cost"], np.inf
    )


def _promising(
    batch: Batch,
    scales: Scales,
    candidates: Array,
    count: int,
    start: Array,
    held: Array | None = None,
) -> Array:
    """Iterates those that begin lowest, and as many others, since a good start may begin high."""
    first = tried(batch, candidates, 0, held)
    ranks = np.argsort(costs_of(first), axis=1, kind="stable")
    others = np.geomspace(count // 2, candidates.shape[1] * 0.6, count - count // 2).astype(int)
    chosen = ranks[:, np.r_[: count // 2, np.maximum(others, np.arange(count // 2, count))]]
    starts = np.take_along_axis(first["params"], chosen[..., None], axis=1)
    found = tried(batch, starts, _TRIALS, held)
    aliased = scales.is_aliased(found["params"], start)
    found["cost"][aliased], found["params"][aliased] = np.inf, np.nan
    return found


def _distinct(found: Array, count: int) -> Array:
    """The lowest records, with repeats of one minimum last. A sound one wins a tie."""
    costs = costs_of(found)
    costs = costs - 1e-7 * solving.is_sound(found) * abs(np.nan_to_num(costs, posinf=0))
    order = np.argsort(costs, axis=1, kind="stable")
    costs = np.take_along_axis(costs, order, axis=1)
    repeats = np.diff(costs, axis=1, prepend=-np.inf) <= 1e-7 * abs(costs)
    order = np.take_along_axis(order, np.argsort(repeats, axis=1, kind="stable"), axis=1)
    return np.take_along_axis(found, order[:, :count], axis=1)
