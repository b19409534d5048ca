"""Where training begins."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from catenary.algebra.activations import Activation
from catenary.algebra.combinators import Chain
from catenary.algebra.examples import Examples
from catenary.algebra.inputs import FLOAT64, as_params
from catenary.algebra.layers import Affine
from catenary.algebra.model import Model
from catenary.algebra.objective import Objective
from catenary.algebra.parts import over_targets
from catenary.algebra.units import affine_arrays
from catenary.engines.kernel import read_rows
from catenary.graph.primitives import Array
from catenary.training.structure import as_affine

_OVERLAP = 1.4  # the width of a unit's slice, measured along its own input
_SQUASHING = {"tanh": 1.0, "logistic": 2.0}  # the factor on the input that gives tanh's shape


def given_start(model: Model, start: Any, seed: int) -> Array:
    """The user's start, checked. Names that are left out start where they would anyway."""
    if hasattr(start, "resume"):
        raise TypeError("start takes parameters, not a fit. Give fit.params, or call fit.resume.")
    if isinstance(start, Mapping):
        start = model.pack({**model.unpack(model.init(seed)), **start})
    params = as_params(start, model.param_size.dim).astype(FLOAT64)
    if (limits := model._limits) is not None:
        outside = (params < limits.low) | (params > limits.high)
        if names := [name for name, slot in model._slots.items() if outside[slot.positions].any()]:
            raise ValueError(f"start puts {names} out of bounds. Start within them.")
    return params


def near_the_mean_rate(objective: Objective, params: Array) -> Array:
    """Start a model that ends in `affine >> exp` at the size of its targets."""
    body, link = objective.model._split_link()
    if link == "exp" and body is not None and objective.examples.Y.shape[1] == body.output_size.dim:
        sums, counts = over_targets(objective.examples, _sums_and_counts, lambda a, b: a + b)
        means = sums / np.maximum(counts, 1)
        for stage, offset in body._affines("last"):
            bias = affine_arrays(stage, params[offset:])[1]
            bias[:] = np.log(np.where(means > 0, means, 1))[: len(bias)]
    return params


def _sums_and_counts(examples: Examples, _: int) -> Array:
    Y = examples.counted(examples.Y)
    return np.array([np.nansum(Y, axis=0), np.count_nonzero(Y == Y, axis=0)])


def for_second_order(objective: Objective, seed: int) -> Array:
    """Zero for one affine stage. Otherwise random, with squashing units spread over the data."""
    model = objective.model
    if as_affine(model._split_link()[0]):
        return np.zeros(model.param_size.dim)
    if not isinstance(model, Chain) or len(model.parts) < 3:
        return model.init(seed)
    rng = np.random.default_rng(seed)
    params, (stage, offset), after = model.init(rng), model._placed[0], model.parts[1]
    squashes = isinstance(after, Activation) and _SQUASHING.get(after.name)
    if isinstance(stage, Affine) and stage.bias and squashes:
        _spread_units(objective, *affine_arrays(stage, params[offset:]), squashes, rng)
    return params


def _spread_units(
    objective: Objective, weight: Array, bias: Array, gain: float, rng: np.random.Generator
) -> None:
    """Give each unit its own slice of the data to bend in, after Nguyen and Widrow (1990)."""
    examples, (units, inputs) = objective.examples, weight.shape
    x = read_rows(examples.X, examples.evenly(1000), FLOAT64)
    if objective.units.inputs is not None:
        x = (x - objective.units.inputs.centre) * objective.units.inputs.factor
    weight[:] = weight if inputs > 1 else 1
    along = np.sort(x @ weight.T, axis=0)
    shares = (np.arange(units) + rng.uniform(0.25, 0.75, units)) / units
    centres = along[(shares * len(x)).astype(int), np.arange(units)]
    spans = np.sqrt(12) * along.std(axis=0)  # the range, if the rows are spread evenly
    steepness = gain * _OVERLAP * units ** (1 / inputs) / np.where(spans > 0, spans, 1)
    weight *= steepness[:, None]
    bias[:] = -steepness * centres
