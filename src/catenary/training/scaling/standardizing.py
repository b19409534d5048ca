"""Finds coordinates in which the data's units do not matter to training.

A layer's inputs are scaled by what arrives at it in the data's units. Its outputs start at the
constant that suits the cost best, and are scaled by how far the cost lets them move.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from catenary.data.examples import Examples
from catenary.data.moments import spread_of
from catenary.engines.inputs import FLOAT64
from catenary.graph.primitives import Array
from catenary.models.custom import Formula
from catenary.models.model import Model
from catenary.models.plain import Dropout
from catenary.models.stages import stages_of, with_stages
from catenary.models.structure import structure_of
from catenary.models.wrappers import frozen
from catenary.training.objective import Objective
from catenary.training.scaling import natural_scales
from catenary.training.scaling.input_units import input_scalings
from catenary.training.scaling.output_units import output_scalings
from catenary.training.scaling.rate_units import with_rate_units
from catenary.training.scaling.skeleton import Survey
from catenary.training.units import Scaling, StageUnits, Units

_FLOAT32_OFFSET = 256  # deviations from 0, past which a folded bias cancels too many digits


def standardized(objective: Objective, keep_dtype: bool) -> Objective:
    """The same objective, in standardized coordinates, and in float64 if they need it."""
    if objective.structure.is_formula:
        return with_rate_units(objective)
    with np.errstate(all="ignore"):
        units = _units(Survey(objective))
    keep_dtype = keep_dtype or objective.dtype == FLOAT64 or _fits_float32(objective.model, units)
    return objective.changed(units=units, dtype=objective.dtype if keep_dtype else FLOAT64)


@np.errstate(all="ignore")
def with_step_sizes(objective: Objective, start: Array) -> Objective:
    """For trainers that take steps of one length: each formula's parameters in their own units."""
    model, units = objective.model, objective.units
    places = [range(at, at + x.param_size.dim) for x, at in stages_of(model) if _is_plain(x)]
    positions = np.sort([k for place in places for k in place]).astype(int)
    if not 0 < len(positions) <= natural_scales.ONE_BY_ONE:
        return objective
    own = units.folded(model, start)

    def held(number: int, stage: Model) -> Model:
        at, count = stages_of(model)[number][1], stage.param_size.dim
        return frozen(stage, own[at : at + count]) if count and not _is_plain(stage) else stage

    trial = natural_scales.on_a_sample(objective, with_stages(model, held))
    found, costs = natural_scales.scales(trial, own[positions], np.arange(len(positions))[:, None])
    sizes = np.ones(len(start)) if units.sizes is None else units.sizes.copy()
    sizes[positions] = np.where(found > 0, found, np.where(own[positions], abs(own[positions]), 1))
    unit = costs.max() if structure_of(model).is_formula and costs.any() else units.cost
    return replace(objective, units=replace(units, sizes=sizes, cost=float(unit)))


def _is_plain(stage: Model) -> bool:
    return isinstance(stage, Formula) and not stage.has_layers


def target_weights(model: Model, examples: Examples) -> Array:
    """Weights that measure each target, or each complex pair, in its own standard deviations."""
    spread = spread_of(examples.Y, examples, has_gaps=True).pooled(model.output_shape)
    return inverse_variances(model, spread.mean, spread.deviation**2)


def inverse_variances(model: Model, mean: Array, variance: Array) -> Array:
    """Those weights, from the targets' moments along the last axis. A constant goes by its size."""
    sizes = np.where(variance > (1e-15 * mean) ** 2, variance, mean * mean)
    sizes = (sizes[..., ::2] + sizes[..., 1::2]).repeat(2, axis=-1) if model.is_complex else sizes
    return np.asarray(1 / np.where(sizes > 0, sizes, 1))


def _units(survey: Survey) -> Units:
    skeleton, (centres, factors, unit) = survey.skeleton, output_scalings(survey)
    inputs, stages = input_scalings(survey, centres, factors), []
    if skeleton.mixes:  # a layer whose output is added to the data takes on their units
        influences = skeleton.influences(centres, np.nan_to_num(survey.sample.X[:256]), inputs)
        factors = np.where((factors == 0) & (influences > 0), 1 / influences, factors)
    for site, scaling in zip(skeleton.sites, inputs, strict=True):
        centre, factor = centres[site.positions], factors[site.positions]
        outputs = scaling if isinstance(site.stage, Dropout) else None
        if site.stage.scales_outputs and (centre.any() or factor.any()):
            outputs = Scaling(centre, np.where(factor > 0, factor, 1))
        if scaling or outputs:
            stages.append(StageUnits(site.number, scaling, outputs))
    return Units(tuple(stages), unit if 0 < unit < math.inf else 1.0)


def _fits_float32(model: Model, units: Units) -> bool:
    offsets, factors = [np.zeros(1)], [np.ones(1)]
    for number, *scalings in units.stages:
        for scaling, power in zip(scalings, (1, -1), strict=True):
            if scaling is not None and stages_of(model)[number][0].param_size.dim:
                offsets.append(abs(scaling.centre) * scaling.factor**power)
                factors.append(scaling.factor[scaling.factor > 0])
    near = np.concatenate(offsets).max() <= _FLOAT32_OFFSET
    return bool(near and abs(np.log10(np.concatenate(factors))).max() < 12)
