"""Functions that NumPy and SciPy do not dispatch, reached in the ways that users reach them."""

import functools

import numpy as np
import pytest
from numpy import array
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import catenary as ct
from catenary.graph.interpolation import knots_of

T = np.linspace(0.1, 2, 9)


def helper(t, a, depth=2):
    return helper(t, a, depth - 1) if depth else logsumexp(array([a * t, t * t]), axis=0)


class Instrument:
    def response(self, t, a):
        t = np.asarray(t, dtype=float)
        return np.array([helper(t, k * a) for k in (1, 2)]).sum(axis=0)


def closure(inner):
    return lambda t, a: inner(t, a)


@pytest.mark.parametrize(
    "function", [helper, Instrument().response, closure(helper), functools.partial(helper, depth=1)]
)
def test_through_helpers_methods_and_closures(function):
    model = ct.formula(function)
    assert_allclose(model.predict([0.7], T)[:, 0], function(T, 0.7), 1e-14)
    assert helper.__globals__["np"] is np


def test_a_parameter_for_each_group():
    X = np.stack([np.tile(T, 3), np.repeat([0, 1, 2], len(T))], axis=1)
    model = ct.formula(
        lambda t, well, tops, k: tops[well] * np.exp(-k * t), {"tops": np.ones(3)}, ["t", "well"]
    )
    fit = ct.fit(model, X, np.array([2, 3, 5])[X[:, 1].astype(int)] * np.exp(-0.4 * X[:, 0]))
    assert_allclose(fit.params, [2, 3, 5, 0.4])
    with pytest.raises(ct.DataError, match="from 0 to 2"):
        fit.predict([1.0, 3])


def test_many_knots_take_few_nodes_and_can_be_found():
    knots = np.sort(np.random.default_rng(0).uniform(0, 2, 5000))
    model = ct.formula(lambda t, a: a * np.interp(t, knots, np.sin(knots)))
    x = np.concatenate([knots[::50], T, [-1]])
    for engine in ("numpy", "native"):
        found = model.predict([1.0], x, engine=engine)[:, 0]
        assert_allclose(found, np.interp(x, knots, np.sin(knots)), 1e-14)
    ((_, table),) = knots_of(model.graph)
    assert len(model.graph.nodes) < 120 and (model.graph.nodes[table].array == knots).all()
