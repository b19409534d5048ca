"""Properties of random compositions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_models import random_inputs, random_model, random_params

import catenary as ct


def behaviour(model, params, X):
    return np.dstack(
        [model.predict(params, X, engine="numpy"), model.jacobian(params, X, "all", engine="numpy")]
    )


def at_random(model, seed, rows=2):
    rng = np.random.default_rng(seed)
    return random_params(model, rng), random_inputs(model, rng, rows)


def composable(seed, count):
    models = [random_model(seed)]
    for k in range(1, count):
        models.append(random_model([seed, k], inputs=models[-1].output_size.dim))
    return models


@pytest.mark.parametrize("seed", range(10))
def test_composition_is_associative(seed):
    f, g, h = composable(seed, 3)
    # A name keeps the brackets, which `>>` itself drops.
    left, right = (f >> g).named("a") >> h, f >> (g >> h).named("b")
    assert (f >> g) >> h == f >> (g >> h)
    assert left.penalized == right.penalized
    params, X = at_random(left, seed)
    assert_allclose(behaviour(left, params, X), behaviour(right, params, X), 1e-12, 1e-13)


@pytest.mark.parametrize("seed", range(5))
def test_identity_is_the_unit(seed):
    f = random_model(seed)
    params, X = at_random(f, seed)
    for same in (ct.identity >> f, ct.identity(f.input_size) >> f, f >> ct.identity):
        assert same.penalized == f.penalized
        assert_array_equal(behaviour(same, params, X), behaviour(f, params, X))


@pytest.mark.parametrize("seed", range(10))
def test_a_composition_has_the_later_parameters_first_and_three_blocks(seed):
    f, g = composable(seed, 2)
    (theta, X), (phi, _) = at_random(f, seed), at_random(g, seed)
    first = behaviour(f, theta, X)
    second = behaviour(g, phi, first[..., 0])
    own, through = np.split(second, [1 + len(phi)], axis=2)
    expected = np.dstack([own, through @ first[..., 1:]])
    assert_allclose(behaviour(f >> g, np.r_[phi, theta], X), expected, 1e-10, 1e-12)
    assert (f >> g).penalized == g.penalized + [len(phi) + k for k in f.penalized]


@pytest.mark.parametrize("seed", range(60))
def test_the_derived_jacobian_is_the_dual_one(seed):
    model = random_model(seed)
    params, X = at_random(model, seed, rows=1)
    derived = model.jacobian(params, X, "all", engine="numpy")
    assert_allclose(derived, ct.dual_jacobian(model, params, X, "all"), 1e-10, 1e-12)
    apart = [model.jacobian(params, X, wrt, engine="numpy") for wrt in ("params", "input")]
    assert_allclose(np.dstack(apart), derived, 1e-12, 1e-13)


@pytest.mark.parametrize("seed", range(20))
def test_the_gradient_over_rows_follows_from_the_jacobian(seed):
    model = random_model(seed)
    params, X = at_random(model, seed, rows=5)
    f = behaviour(model, params, X)
    expected = np.einsum("nb,nbp->p", f[..., 0] - 1, f[..., 1 : 1 + len(params)]) / 5
    gradient = ct.squared_error.gradient(model, params, X, np.ones(f.shape[:2]), engine="numpy")
    assert_allclose(gradient, expected, 1e-10, 1e-12)


def test_repr_rebuilds_a_model_and_pack_undoes_unpack():
    for seed in range(150):
        model = random_model(seed)
        assert eval(repr(model), vars(ct)) == model
        params = np.arange(float(model.param_size.dim))
        assert_array_equal(model.pack(model.unpack(params)), params)
