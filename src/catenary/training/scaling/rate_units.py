"""Sizes the layers among a differential equation's rates, so that the data's units do not matter.

Their inputs and outputs are no columns of the data, so they are not standardized as others are.
Each weight gets a size instead, in which it starts and takes its steps.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from catenary.data.samples import sample_of
from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import read_rows
from catenary.graph.primitives import Array
from catenary.models.layers import Affine
from catenary.models.model import Model
from catenary.models.stages import arrays_of, stages_of
from catenary.training.objective import Objective
from catenary.training.scaling.skeleton import skeleton_of

_CHANGES = 5  # how often a state may change by its own size within the data


def _networks(model: Model) -> list[tuple[Any, Model, int]]:
    """Each `ode` that has layers, with those and the offset of its parameters."""
    return [
        (x, layers, at) for x, at in stages_of(model) if (layers := getattr(x, "network", None))
    ]


@np.errstate(all="ignore")
def with_rate_units(objective: Objective) -> Objective:
    if not (networks := _networks(model := objective.model)):
        return objective
    sample, start = sample_of(objective.examples, 1024), model.init()
    times, heights = read_rows(sample.X, slice(None), FLOAT64), np.fmax.reduce(abs(sample.Y))
    heights, sizes = np.nan_to_num(heights), np.where(start, abs(start), 1)
    for ode, network, at in networks:
        own = start[at : at + ode.param_size.dim]
        states = abs(evaluate(ode.initial, [own], Context(np, FLOAT64, 1))[0])
        is_seen = ode.function.outputs == (1,) and ode is model and len(heights) == len(states)
        states = np.maximum(states, heights if is_seen else states.max())
        states = np.where(states > 0, states, states.max() or heights.max() or 1)
        span = times.max() - ode.t0 if times.max() > ode.t0 else 1
        _size_layers(network, states, states * _CHANGES / span, sizes[at:])
    unit = float(heights.max()) ** 2 if objective.target_weights is None else 1
    is_in_range = objective.cost.of_residuals and 1e-200 < unit < 1e200
    sizes = np.where((sizes > 0) & (sizes < np.inf), sizes, 1)
    units = replace(objective.units, sizes=sizes, cost=unit if is_in_range else 1.0)
    return replace(objective, units=units)


def _size_layers(network: Model, states: Array, rates: Array, sizes: Array) -> None:
    """Fill `sizes`, such that layers take inputs near 1 from such states, and give such rates."""
    skeleton = skeleton_of(network)
    at_rest, *arrivals = skeleton.run(np.zeros(skeleton.count), states[None])
    changes = [skeleton.run(x, states[None])[0] - at_rest for x in np.eye(skeleton.count)]
    influences = np.array([(abs(x) / rates).max() for x in changes])
    for site, arrival in zip(skeleton.sites, arrivals, strict=True):
        own = sizes[stages_of(network)[site.number][1] :][: site.stage.param_size.dim]
        own[:] = 1
        if isinstance(site.stage, Affine):
            inputs = abs(arrival).reshape(-1, len(site.varies)).max(axis=0)
            outputs = np.where(influences > 0, influences, 1)[site.positions]
            weight, *bias = arrays_of(site.stage, own)
            weight /= np.outer(outputs, np.where(site.varies & (inputs > 0), inputs, 1))
            for array in bias:
                array /= outputs


def sized_start(objective: Objective, params: Array) -> Array:
    """`params`, with the random weights of those layers in their sizes."""
    if (sizes := objective.units.sizes) is None:
        return params
    for ode, network, at in _networks(objective.model):
        for name, (array, places) in network.param_layout.arrays.items():
            if not array.start and not ode.param_layout.arrays[name].array.fixed:
                params[at:][places] *= sizes[at:][places]
    return params
