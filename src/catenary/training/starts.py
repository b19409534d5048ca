"""Where training begins."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from catenary.data.samples import row_weights, sample_of
from catenary.engines.inputs import FLOAT64, as_params
from catenary.engines.kernel import read_rows
from catenary.graph.primitives import Array
from catenary.models.activations import Activation
from catenary.models.combinators import Chain
from catenary.models.costs import TracedCost
from catenary.models.layers import Affine
from catenary.models.model import Model
from catenary.models.stages import arrays_of, stages_of
from catenary.models.structure import is_of_residuals, structure_of
from catenary.training.objective import Objective

_OVERLAP = 1.4  # the width of a unit's slice, measured along its own input
_SQUASHING = {"tanh": 1.0, "logistic": 2.0}  # the factor on the input that gives tanh's shape


def given_start(model: Model, start: Any, seed: int) -> Array:
    """The user's start, checked. Names that are left out start where they would anyway."""
    if hasattr(start, "resume"):
        raise TypeError("start takes parameters, not a fit. Give fit.params, or call fit.resume.")
    if isinstance(start, Mapping):
        start = model.pack({**model.unpack(model.init(seed)), **start})
    params = as_params(start, model.param_size.dim).astype(FLOAT64)
    if (limits := model.param_layout.limits) is not None:
        outside = (params < limits.low) | (params > limits.high)
        if names := model.param_layout.names_where(outside):
            raise ValueError(f"start puts {names} out of bounds. Start within them.")
    return params


def gentle(objective: Objective, params: Array) -> Array:
    """A user's cost may be defined only near its best constant, so the outputs begin near that."""
    if isinstance(objective.cost, TracedCost) and not is_of_residuals(objective.cost):
        for number, _, outputs in objective.units.stages:
            stage, offset = stages_of(objective.model)[number]
            params[offset : offset + stage.param_size.dim] *= 1 if outputs is None else 0.1
    return params


def for_second_order(objective: Objective, seed: int) -> Array:
    """Zero for one affine stage. Otherwise random, with squashing units spread over the data."""
    model = objective.model
    if structure_of(model).affine:
        return np.zeros(model.param_size.dim)
    if not isinstance(model, Chain) or len(model.parts) < 3:
        return model.init(seed)
    rng = np.random.default_rng(seed)
    params, (stage, offset), after = model.init(rng), model.placed_children[0], model.parts[1]
    squashes = isinstance(after, Activation) and _SQUASHING.get(after.name)
    if isinstance(stage, Affine) and stage.bias and squashes:
        weight, bias = arrays_of(stage, params[offset:])
        _spread_units(objective, weight, bias, squashes, rng)
    return params


def _spread_units(
    objective: Objective, weight: Array, bias: Array, gain: float, rng: np.random.Generator
) -> None:
    """Give each unit its own slice of the data to bend in, after Nguyen and Widrow (1990)."""
    sample, (units, inputs) = sample_of(objective.examples, 1000), weight.shape
    x, counts = read_rows(sample.X, slice(None), FLOAT64), row_weights(sample)
    for number, scaling, _ in objective.units.stages:
        x = x if number or scaling is None else (x - scaling.centre) * scaling.factor
    weight[:] = weight if inputs > 1 else 1
    along, shares = x @ weight.T, (np.arange(units) + rng.uniform(0.25, 0.75, units)) / units
    pairs = zip(along.T, shares, strict=True)
    centres = np.array([np.quantile(*x, weights=counts, method="inverted_cdf") for x in pairs])
    variances = np.average((along - np.average(along, 0, counts)) ** 2, 0, counts)
    spans = np.sqrt(12 * variances)  # the range, if the rows are spread evenly
    steepness = gain * _OVERLAP * units ** (1 / inputs) / np.where(spans > 0, spans, 1)
    weight *= steepness[:, None]
    bias[:] = -steepness * centres
