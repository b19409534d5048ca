"""A start near the minimum for logistic, softmax and Poisson regression on many rows.

A pass that sums the curvature costs the square of the parameter count for each row. A sample has
nearly the same curvature, so the early steps need only the gradient of all the rows. The cost is
convex, so the start decides how long the search takes, and not the predictions that it ends with.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from catenary.data.blocks import SplitExamples
from catenary.engines.inputs import FLOAT64
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.models.structure import as_affine
from catenary.training.objective import Objective
from catenary.training.second_order.search import Search
from catenary.training.second_order.solver import Solver
from catenary.training.trainer import State

# The sample's rows for each parameter. Its curvature is off by about the root of the reciprocal.
_FEWEST_ROWS, _MOST_ROWS = 300, 800
_LEAST_SPACING = 8  # between the sample's rows
_FEWEST_PARAMETERS = 16  # with fewer, the curvature costs little more than the gradient
_FEWEST_ENTRIES = 2**22  # rows times parameters
_SAMPLE_ITERATIONS = 12
_NEAR = 1e-7  # a decrement, as a share of the cost, that this step and one of Newton's will settle


def is_worthwhile(objective: Objective) -> bool:
    (body, link), count = objective.model.split_link(), objective.model.param_size.dim
    rows = len(objective.examples)
    return (
        _FEWEST_PARAMETERS <= count <= rows / _LEAST_SPACING / _FEWEST_ROWS
        and rows * count >= _FEWEST_ENTRIES
        and as_affine(body) is not None
        and link is not None
        and link == objective.cost.link
        and not isinstance(objective.examples, SplitExamples)
    )


@np.errstate(all="ignore")
def improved(objective: Objective, start: Array) -> Array:
    """Parameters near the minimum, or `start` if a sample says too little about all the rows."""
    sample = _fit_to_a_sample(objective, start)
    if sample is None:
        return start
    whole, region = replace(objective, dtype=FLOAT64, calls=10), sample.region
    directions, curvatures, _, resolved = region.spectrum
    root = directions[resolved] / region.scale / np.sqrt(curvatures[resolved, None])
    best, lowest, params, earlier = start, sample.first.cost, region.params, np.inf
    while True:
        cost, gradient = whole.value_and_gradient(params)
        if not cost < lowest:
            return best
        derivatives = root @ gradient
        decrement = float(derivatives @ derivatives) / 2
        if not decrement < earlier / 10:
            return params
        best, lowest, params, earlier = params, cost, params - derivatives @ root, decrement
        if decrement <= _NEAR * abs(cost):
            return params


def _fit_to_a_sample(objective: Objective, start: Array) -> Search | None:
    """None unless it has a minimum that pins every parameter, so that no class is separable."""
    count = min(_MOST_ROWS * len(start), len(objective.examples) // _LEAST_SPACING)
    examples = objective.examples.subset(objective.examples.evenly(count))
    if examples.weights is not None and not examples.counted(examples.weights).any():
        return None
    # All the rows are worth compiling for, and the sample runs the same code.
    engine = "native" if objective.engine == "auto" else objective.engine
    try:
        solver = Solver(replace(objective, examples=examples, engine=engine), State(start, 0))
    except DataError:  # the search on all the rows will say so
        return None
    search = solver.search
    # Adding one vector to the weights of every class changes nothing.
    idle = len(start) // objective.model.output_size.dim if objective.cost.link == "softmax" else 0
    for _ in range(_SAMPLE_ITERATIONS if search.first.is_finite else 0):
        report = solver.iterate()
        if report.converged or report.obstacle:
            pinned = search.region.spectrum.resolved.sum() >= len(start) - idle
            return search if report.converged and pinned else None
    return None
