"""The scaling of the last layers' outputs: the cost's best constant, and how far it may move."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.moments import Spread, spread_of
from catenary.data.samples import representative
from catenary.graph.primitives import Array
from catenary.models.costs import TracedCost, squared_error
from catenary.models.structure import is_of_residuals
from catenary.training.objective import Objective, row_gradients
from catenary.training.scaling import natural_scales
from catenary.training.scaling.skeleton import Survey, skeleton_of


class Outputs(NamedTuple):
    """For each of the skeleton's constants, a centre and a factor or 0, and the cost's unit."""

    centres: Array
    factors: Array
    cost: float


def output_scalings(survey: Survey) -> Outputs:
    objective, skeleton = survey.objective, survey.skeleton
    cost, examples = objective.cost, objective.examples
    centres, factors = np.zeros((2, skeleton.count))
    if cost.link in ("logistic", "softmax") and not skeleton.output_varies:
        return Outputs(centres, factors, 1.0)  # classes have no units
    outputs, targets = objective.model.output_size.dim, examples.Y.shape[1]
    wants_the_mean = is_of_residuals(cost) or (cost.link == "exp" and outputs == targets)
    if not wants_the_mean or (survey.has_derivatives and outputs != targets):
        return _searched(survey, _on_constants(objective))
    spread = spread_of(examples.Y, examples, has_gaps=True).pooled(survey.model.output_shape)
    mean, deviation = _wanted(survey, spread, outputs // targets)
    body, link = survey.model.split_link()
    logarithmic = link == cost.link == "exp"
    sources = skeleton_of(body).sources if body and logarithmic else skeleton.sources
    channels = survey.model.output_shape[-1] if survey.model.output_shape else len(sources)
    repeated = (sources.reshape(-1, max(channels, 1)) == sources[:channels]).all()
    direct = len(set(sources.tolist()) - {-1}) == channels and repeated
    direct = direct and survey.shifts[sources].all()
    if direct and logarithmic and mean.all():
        centres[sources], factors[sources] = np.log(mean), np.minimum(deviation / mean, 1)
    elif direct and not logarithmic:
        centres[sources], factors[sources] = mean, deviation
    else:
        centres, factors, _ = _matched(survey, mean, deviation)
    return Outputs(centres, factors, _cost_unit(survey, spread, centres, factors))


def _on_constants(objective: Objective) -> Objective:
    return natural_scales.on_a_sample(objective, skeleton_of(objective.model).model)


def _nonzero(scale: Array, mean: Array) -> Array:
    """A constant target needs next to nothing beside its centre."""
    return np.where(scale > 0, scale, 1e-6 * np.maximum(abs(mean), 1e-6))


def _wanted(survey: Survey, spread: Spread, repeats: int) -> tuple[Array, Array]:
    """The mean and the deviation that each output should have. Quantiles share their target's."""
    mean, deviation = spread.mean.repeat(repeats), spread.deviation.repeat(repeats)
    if survey.has_derivatives:
        values, size = survey.model.output_size.dim, np.hypot(mean, deviation)
        changes = size[values:].reshape(values, -1) * survey.columns.deviation
        mean = mean[:values]
        deviation = np.maximum(deviation[:values], np.sqrt(np.mean(changes**2, axis=1)))
    return mean, _nonzero(deviation, mean)


def _matched(survey: Survey, mean: Array, deviation: Array) -> Outputs:
    """By least squares, on a sample whose targets are moved to have just these moments."""
    sample = representative(survey.objective.examples)
    Y = sample.Y[:, : len(mean)].repeat(max(len(mean) // sample.Y.shape[1], 1), axis=1)
    Y = np.where(Y.std(axis=0) > 1e-12 * abs(Y.mean(axis=0)), Y, np.arange(len(Y))[:, None] % 2)
    moved = Examples(sample.X, mean + deviation * (Y - Y.mean(axis=0)) / Y.std(axis=0))
    squares = replace(survey.objective, cost=squared_error, target_weights=deviation**-2)
    return _searched(survey, natural_scales.on_a_sample(squares, survey.skeleton.model, moved))


def _searched(survey: Survey, trial: Objective) -> Outputs:
    size = math.sqrt(np.nanmean(trial.examples.Y**2)) or 1.0
    centres = natural_scales.minimized(trial, survey.shifts, (0.0, math.log(size), 1.0, size))
    active = np.flatnonzero(trial.run(row_gradients, centres)[0].any(axis=0))
    layers = [np.arange(len(centres))[site.positions] for site in survey.skeleton.sites]
    apart = len(active) <= natural_scales.ONE_BY_ONE
    factors, costs = natural_scales.scales(trial, centres, active[:, None] if apart else layers)
    # What the cost does not depend on was idle all along, unless it has gone to a far limit.
    rested, value = np.where(factors > 0, centres, 0), trial.value(centres)
    centres = rested if trial.value(rested) <= value + 1e-9 * abs(value) else centres
    return Outputs(centres, factors, float(costs[costs > 0].mean()) if costs.any() else 1.0)


def _cost_unit(survey: Survey, spread: Spread, centres: Array, factors: Array) -> float:
    """About the cost that there is to gain."""
    objective, cost = survey.objective, survey.objective.cost
    if isinstance(cost, TracedCost):
        (gradients,) = _on_constants(objective).run(row_gradients, centres)
        costs = factors * np.sqrt(np.mean(gradients**2, axis=0))
        return float(costs[factors > 0].mean()) if factors.any() else 1.0
    scale = _nonzero(spread.scale(bool(survey.shifts.any())), spread.mean)
    sizes = np.array([cost.unit(x) for x in scale.tolist()])
    if cost.link == "exp":
        sizes = np.minimum(scale, spread.mean) ** 2 / np.maximum(spread.mean, 1e-300)
    weights = 1 if objective.target_weights is None else objective.target_weights
    return float((sizes * weights).sum()) / len(sizes)
