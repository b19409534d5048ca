"""Of the parameters that give one curve, chooses the natural ones, or those nearest to a start.

Signs are changed, phases and frequencies folded, and terms swapped. A change counts if the curve
stays the same, so nothing need be known of the formula's symmetries.
"""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from catenary.engines.inputs import FLOAT64
from catenary.graph.primitives import Array
from catenary.models.costs import squared_error
from catenary.models.linearity import linear_positions, terms_of
from catenary.training.lanes.batch import Batch
from catenary.training.search.candidates import Scales
from catenary.training.search.evolution import residuals, sampled, tried

_ROUNDS = 60


@np.errstate(all="ignore")
def natural(batch: Batch, params: Array, start: Array, known: Array) -> Array:
    """For each series. Only the `known` entries of the start say what is near."""
    if not batch.predicts_targets or not terms_of(batch.model):
        return params
    whole, batch = batch, sampled(replace(batch, cost=squared_error, dtype=FLOAT64), 1024, 0)
    batch = batch.given(y=batch.arguments["y"] + residuals(batch, params))
    if "penalty" in batch.arguments:
        batch = batch.given(penalty=0 * batch.arguments["penalty"])
    params, left = params.copy(), np.arange(len(batch))
    for _ in range(_ROUNDS):
        scales, now = Scales(whole.take(left)), params[left][:, None]
        found = tried(batch.take(left), _variants(scales, now[:, 0]), 8)
        oddness = _oddness(
            scales, np.concatenate([now, found["params"]], axis=1), start[left], known
        )
        gains = np.where(found["explained"] > 1 - 1e-13, oddness[:, :1] - oddness[:, 1:], 0)
        better, best = gains.max(axis=1) > 1e-4, gains.argmax(axis=1)
        params[left[better]] = found["params"][better, best[better]]
        if not len(left := left[better]):
            break
    return params


def _alike_terms(scales: Scales) -> list[tuple[Array, Array]]:
    """The positions of each two terms that might be swapped, with any place first."""
    placed = scales.dimensions.placed
    terms = [(x[np.argsort(~placed[x], kind="stable")], y) for x, y in terms_of(scales.model)]
    pairs = itertools.combinations(terms, 2)
    return [(np.r_[a], np.r_[b]) for a, b in pairs if [*map(len, a)] == [*map(len, b)]]


def _variants(scales: Scales, params: Array) -> Array:
    dimensions, variants = scales.dimensions, []

    def changed(positions: Array | list[int], values: Array) -> None:
        variants.append(params.copy())
        variants[-1][:, positions] = values

    for own, _ in terms_of(scales.model):
        pairs = itertools.combinations(own, 2) if len(own) <= 5 else ()
        for some in map(list, (*own[:, None], *pairs)):
            changed(some, -params[:, some])
    for k in np.flatnonzero(dimensions.phases).tolist():
        half = np.pi * np.exp(scales.by_span[:, :1, k])
        for phase in (params[:, [k]], params[:, [k]] + half):
            changed([k], phase - 2 * half * np.round(phase / half / 2))
    for k in np.flatnonzero(dimensions.frequencies).tolist():
        steps, cycles = scales.steps(scales.axis(k)), scales.cycles(k, params[:, [k]])
        folded = cycles - steps * np.round(cycles / steps)
        changed([k], np.sign(folded * params[:, [k]]) * scales.size_for(k, abs(folded)))
    for first, second in _alike_terms(scales):
        changed(np.r_[first, second], params[:, np.r_[second, first]])
    found, limits = np.stack(variants, axis=1), scales.model.param_layout.limits
    return found if limits is None else np.clip(found, limits.low, limits.high)


def _oddness(scales: Scales, params: Array, start: Array, known: Array) -> Array:
    """For each series and variant. Being near the start matters most, and order least."""
    dimensions, start, sizes = scales.dimensions, start[:, None], np.exp(scales.by_span[:, :1])
    signed = ~dimensions.placed & ~dimensions.phases
    odd = (params < 0) * signed * np.where(linear_positions(scales.model), 1, 3)
    cycles = (abs(params) / sizes) ** -np.sign(dimensions.degrees)
    odd = odd + np.where(dimensions.frequencies, 10 * np.log1p(cycles), 0)
    odd = odd + np.where(dimensions.phases, 0.1 * np.log1p(abs(params) / sizes), 0)
    apart = abs(params - start) / np.where(signed, abs(params) + abs(start), 2 * sizes)
    odd = np.where(known, 1000 * np.nan_to_num(apart) + odd / 100, odd).sum(axis=2)
    disorder = sum(params[..., a[0]] > params[..., b[0]] for a, b in _alike_terms(scales))
    return np.asarray(odd + 0.001 * disorder)
