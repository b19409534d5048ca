"""Sets a fit's problem up again, and checks that these are the data that it was fitted to."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from catenary.data.events import read_events
from catenary.data.noises import Noises
from catenary.engines.inputs import FLOAT64
from catenary.errors import DataError, UncertaintyError
from catenary.fitting.restated import events
from catenary.fitting.restated.noise import read_data
from catenary.fitting.restated.problem import Problem
from catenary.graph.primitives import Array
from catenary.models.linearity import stepped_positions
from catenary.models.structure import structure_of
from catenary.record import FitRecord
from catenary.training.objective import Objective
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
from catenary.uncertainty.intervals import covariance_of

_FARTHEST = 0.6  # in standard errors; a first-order trainer may end half of one from the minimum


def problem_of(fit: FitRecord, X: Any, y: Any, noises: Noises) -> tuple[Problem, Array]:
    """Second come the parameters at its minimum."""
    model, found = fit.model, fit.uncertainty
    if structure_of(model).is_network or fit.cost.unpenalized.link == "softmax":
        raise UncertaintyError(
            "Single parameters of this model mean nothing, so they have no limits. Use interval."
        )
    errors, lines = covariance_of(fit).errors(), dict(found.goodness)
    if not covariance_of(fit).root.size or "degrees of freedom" not in lines:
        reason = found.reason or "It shares parameters with other series."
        raise UncertaintyError(f"This fit cannot be repeated for limits. {reason}")
    candidates, count = _candidates(fit, X, y, noises)
    for problem in candidates if count == lines["targets"] else ():
        params = np.concatenate([fit.params, problem.extra])
        if not _ended_on(fit, problem.objective):
            params = record_at(problem, params)["params"]
        moves = abs(params[: len(errors)] - fit.params)
        if not (moves > _FARTHEST * errors + 1e-6 * abs(fit.params)).any():
            return problem, params
    raise DataError(
        "The fit is not at the minimum for these data. Give the very rows that it was trained on, "
        "with the same weights or errors, and without any that were held out."
    )


def _ended_on(fit: FitRecord, objective: Objective) -> bool:
    """Whether the fit is at this objective's minimum, as its last cost shows without a refit."""
    if fit.method != "rows" or (fit.status, fit.trainer) != ("converged", LevenbergMarquardt()):
        return False
    return math.isclose(objective.value(fit.params), fit.history["cost"][-1], rel_tol=1e-12)


def record_at(problem: Problem, start: Array) -> Array:
    """Of the minimum near `start`."""
    record: Array = problem.minima(start[None], held_in(problem, 1))[0]
    return record


def held_in(problem: Problem, count: int) -> Array:
    """For each of `count` fits, the parameters that no step could move."""
    return np.tile(stepped_positions(problem.objective.model), (count, 1))


def _candidates(fit: FitRecord, X: Any, y: Any, noises: Noises) -> tuple[list[Problem], int]:
    """What the problem may have been, and its count of targets."""
    if fit.is_density:
        if y is not None or any(x is not None for x in noises):
            raise ValueError("This is a fit of a density. Give only its events.")
        x, _ = read_events(X, fit.headers, fit.span)
        return [events.problem(fit.model, fit.params, x, fit.span, fit.method == "extended")], len(
            x
        )
    _require_same_noise(fit, y, noises)
    cost, strength = fit.cost.split_penalty()
    data = read_data(fit.model, cost, fit.classes, fit.headers, X, y, noises)
    examples, noise = data.examples, fit.uncertainty.noise
    weights = 1 if examples.weights is None else examples.weights
    count = int(np.count_nonzero((examples.Y == examples.Y) * weights))
    if fit.method != "rows":
        return [data.restated(fit.model, strength)], count
    objective = Objective(
        fit.model, cost, strength, examples, FLOAT64, target_weights=fit.target_weights
    )
    found = [objective]
    # One of many fits does not say whether its outputs were weighted by their noise.
    if (
        noise is not None
        and fit.target_weights is None
        and noise.variance.min() < noise.variance.max()
    ):
        found.insert(0, replace(objective, target_weights=1 / noise.variance))
    return list(map(Problem, found)), count


def _require_same_noise(fit: FitRecord, y: Any, noises: Noises) -> None:
    if y is None:
        raise TypeError("A fit keeps no data. Give both X and y again.")
    found, usual = fit.uncertainty, fit.uncertainty.usual_weight
    wanted = {"x_sigma": ["sigma", "x_sigma"], "noise_covariance": ["noise_covariance"]}
    weighted = usual is not None and not np.allclose(usual[usual == usual], 1)
    plain = (
        ["sigma"] if found.known_noise else ["weights"] * (weighted or noises.weights is not None)
    )
    given = [name for name, x in noises._asdict().items() if x is not None]
    if (needed := wanted.get(fit.method, plain)) != given:
        listed = " and ".join(f"{name}=" for name in needed) or "no errors or weights"
        raise ValueError(f"This fit was given {listed}, and keeps no data. Pass the same again.")
