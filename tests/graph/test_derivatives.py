"""Forward mode, totals and Hessian-vector products, against differences and reverse mode."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_graphs import random_case

from catenary.engines.choice import prepare
from catenary.graph.derivatives import pull_back, push_forward
from catenary.graph.tracing import call, inputs_of, shared, trace


def run(function, graph, arguments, engine):
    """`function(params, x, direction)`, in a direction that is drawn, and that direction."""
    direction = np.random.default_rng(0).normal(size=len(arguments[0]))
    traced = trace(function, *inputs_of(graph), shared(len(direction)))
    kernel = prepare(traced, np.dtype(float), len(arguments[1]), engine=engine)
    return kernel([*arguments, direction]), direction


def outputs(graph, params, rows):
    return prepare(graph, np.dtype(float), len(rows), engine="numpy")([params, rows])


@pytest.mark.parametrize("seed", range(30))
def test_forward_mode_matches_central_differences(seed):
    graph, (params, rows) = random_case(seed)
    tangents, direction = run(
        lambda p, x, v: tuple(push_forward(graph, [p, x], [v, None])),
        *(graph, [params, rows], "native" if seed < 4 else "numpy"),
    )
    above, below = (outputs(graph, params + h * direction, rows) for h in (1e-7, -1e-7))
    for tangent, a, b in zip(tangents, above, below, strict=True):
        assert_allclose(np.broadcast_to(tangent, a.shape), (a - b) / 2e-7, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("seed", range(30))
def test_reverse_mode_through_totals_and_hessian_vector_products(seed):
    graph, arguments = random_case(seed)

    def two_ways(params, x, direction):
        _, cost, gradient = call(graph, params, x)
        return (
            gradient,
            pull_back(cost, x.builder.lift(1), [params], summed=True)[0],
            pull_back(gradient, direction, [params], summed=True)[0],
            push_forward(graph, [params, x], [direction, None])[2],
        )

    (gradient, again, *products), _ = run(two_ways, graph, arguments, "numpy")
    assert_allclose(again, gradient, atol=1e-12)
    assert_allclose(*products, rtol=1e-9, atol=1e-9)
