"""Profile-likelihood limits: how far each parameter can go while the others make up for it.

The signed root of the cost's rise is nearly straight in the parameter (Bates and Watts, 1988), so
a few secant steps find where it meets the critical value. All limits are sought side by side.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from catenary.data.noises import Noises
from catenary.errors import ConvergenceWarning
from catenary.fitting.refitting import held_in, problem_of, record_at
from catenary.fitting.restated.problem import Problem
from catenary.graph.primitives import Array
from catenary.models.linearity import free_positions, stepped_positions
from catenary.record import FitRecord
from catenary.training import curvature
from catenary.uncertainty.intervals import covariance_of, critical_value
from catenary.uncertainty.record import UNIDENTIFIED

_ROUNDS = 80
_GROWTH = 3  # of the distance in one round, so that the other parameters can follow the valley
_ENDLESS = 1e7  # times the first distance
_CLOSE = 1e-4  # a relative miss after which one more secant step needs no check


@np.errstate(all="ignore")
def profile(
    fit: FitRecord, X: Any, y: Any, level: float, names: Sequence[str] | None, noises: Noises
) -> dict[str, tuple[Any, Any]]:
    layout, covariance = fit.model.param_layout, covariance_of(fit)
    names = list(layout.arrays) if names is None else [names] if isinstance(names, str) else names
    if unknown := [name for name in names if name not in layout.arrays]:
        raise ValueError(f"The model has no {unknown}. Use its names: {list(layout.arrays)}.")
    reach = float(critical_value(level, (fit.uncertainty.covering or covariance).freedom))
    problem, params = problem_of(fit, X, y, noises)
    best = record_at(problem, params)
    count, sought = layout.count, np.zeros(layout.count, bool)
    for name in names:
        sought[layout.arrays[name].positions] = True
    ends = np.tile(fit.params.astype(float), (2, 1))
    bounds = _bounds(problem)[:, :count]
    unseen = (covariance.standing == UNIDENTIFIED) & ~stepped_positions(fit.model)
    unscaled = _scales_the_density(fit, problem, best)
    positions = np.flatnonzero(sought & free_positions(fit.model) & ~unseen & ~unscaled)
    if len(positions) and (variance := _variances(fit, best)).max() > 0:
        rises = reach**2 * variance[positions] / (2 * best["weight"])
        moves = reach * _first_moves(fit, problem, best, variance)[positions]
        ends[:, positions] = _limits(problem, best, positions, moves, rises)
    low, high = map(layout.unpack, np.where(unscaled, np.nan, np.where(unseen, bounds, ends)))
    return {name: (low[name], high[name]) for name in names}


def _bounds(problem: Problem) -> Array:
    limits, count = problem.objective.limits, problem.objective.model.param_size.dim
    return np.array(limits[:2]) if limits else np.outer([-np.inf, np.inf], np.ones(count))


def _scales_the_density(fit: FitRecord, problem: Problem, best: Array) -> Array:
    """Heights whose scale is set only by the density's integral being 1 have no profile."""
    if fit.method != "density" or problem.extra:
        return np.zeros(len(fit.params), bool)
    objective, params = problem.objective, best["params"]
    values = objective.model.real_outputs(params, objective.examples.X)
    jacobian = objective.model.jacobian(params, objective.examples.X, "params")[:, 0]
    jacobian = np.where(free_positions(fit.model), np.nan_to_num(jacobian), 0)
    lengths = np.maximum(np.linalg.norm(jacobian, axis=0), 1e-300)
    shares = np.linalg.lstsq(jacobian / lengths, values[:, 0] / np.linalg.norm(values))[0]
    return np.asarray(abs(shares) > 1e-5)


def _variances(fit: FitRecord, best: Array) -> Array:
    """For each parameter, what the total cost is divided by to give a log-likelihood."""
    found, ones = fit.uncertainty, np.ones(len(fit.params))
    is_plain = not (found.variances or found.drift_freedom)
    if fit.is_density or (found.noise is not None and found.known_noise and is_plain):
        return ones * found.excess**2
    if found.noise and found.robust is None and len(found.noise[0]) == 1 + fit.model.is_complex:
        return np.asarray(found.noise.variance[0] * ones)
    # Otherwise it is what makes the profile agree with the summary's limits near the minimum.
    ratios = ((found.covering or covariance_of(fit)).errors() / best["errors"]) ** 2
    known = np.isfinite(ratios)
    return np.where(known, ratios, np.median(ratios[known]) if known.any() else 1)


def _first_moves(fit: FitRecord, problem: Problem, best: Array, variances: Array) -> Array:
    """A row for each parameter: its standard error, and how the others go with it."""
    covariance, count = covariance_of(fit), len(fit.params)
    errors = covariance.errors()
    moves = np.nan_to_num(covariance.matrix() / errors[:, None])
    if len(lost := np.flatnonzero(~(errors > 0) & free_positions(fit.model))):
        sensitivities = curvature.sensitivities(problem.objective, best["params"])[:count]
        sizes = np.sqrt(variances / best["weight"]) / sensitivities
        guesses = 1e-3 * np.where(fit.params, abs(fit.params), 1)
        moves[lost, lost] = np.where((sizes > 0) & (sizes < np.inf), sizes, guesses)[lost]
    return np.pad(moves, [(0, 0), (0, len(problem.extra))])


def _limits(problem: Problem, best: Array, positions: Array, moves: Array, rises: Array) -> Array:
    """The lower and the upper limits, at which the mean cost has risen by `rises`.

    Distances count in `moves`, and heights in the root of the rise, so both are near 1 at a limit.
    """
    own, moves, rises = np.tile(positions, 2), np.r_[-moves, moves], np.tile(rises, 2)
    lanes, bounds, centre = np.arange(len(own)), _bounds(problem), best["params"]
    steps, edges = moves[lanes, own], bounds[lanes // len(positions), own]
    room = (edges - centre[own]) / steps
    held = held_in(problem, len(own)) | (own[:, None] == np.arange(len(centre)))
    # The farthest point within the limit, the nearest beyond it, and the one that was tried last.
    inside, near, beyond = np.tile(centre, (len(own), 1)), 0.0 * lanes, np.full(len(own), np.inf)
    last, last_height = 0.0 * lanes, 0.0 * lanes
    distance, active, lowest = np.minimum(1, room), room > 0, 0.0
    for attempt in range(_ROUNDS):
        if not len(k := np.flatnonzero(active)):
            break
        # One start goes on as the valley went. The other stays, in case that leaves the domain.
        starts = np.r_[inside[k] + (distance - near)[k, None] * moves[k], inside[k]]
        starts[np.arange(len(starts)), np.tile(own[k], 2)] = np.tile(
            (centre[own] + distance * steps)[k], 2
        )
        found = problem.minima(np.clip(starts, *bounds), np.tile(held[k], (2, 1))).reshape(2, -1)
        costs = np.where(np.isfinite(found["cost"]), found["cost"], np.inf)
        params = found["params"][costs.argmin(axis=0), np.arange(len(k))]
        shares = (costs.min(axis=0) - best["cost"]) / rises[k]
        height, here, lowest = (
            np.sqrt(np.maximum(shares, 0)),
            distance[k],
            min(lowest, shares.min()),
        )

        within = height < 1
        moved = k[within]
        moves[moved] = (params[within] - inside[moved]) / (here - near[k])[within, None]
        inside[moved], near[moved], beyond[k[~within]] = params[within], here[within], here[~within]
        secant = here + (1 - height) * (here - last[k]) / (height - last_height[k])
        trusted = (near[k] < secant) & (secant < beyond[k])
        if attempt > 8 and attempt % 2:  # secants may crawl, as at a jump
            trusted &= np.isinf(beyond[k])
        following = np.where(trusted, secant, (near[k] + beyond[k]) / 2)
        following = np.minimum(following, np.minimum(_GROWTH * here, room[k]))
        close = abs(height - 1) < _CLOSE
        endless = within & ~close & ((here >= room[k]) | (here > _ENDLESS))
        last[k], last_height[k] = here, height
        distance[k] = np.select([endless, close & ~trusted], [room[k], here], following)
        active[k] = ~(close | endless | (beyond[k] - near[k] < 1e-7 * np.maximum(here, 1e-3)))
    if lowest < -0.01 and (abs(steps) > 1e-10 * abs(centre[own])).all():  # or it is rounding
        message = "The profile passes a lower minimum than the fit's. Fit again without starts."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    limits = np.where(distance >= room, edges, centre[own] + distance * steps)
    return np.where(active, math.nan, limits).reshape(2, -1)
