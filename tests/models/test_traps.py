"""Mistakes that are easy to make in this algebra, and that ordinary tests miss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import catenary as ct

M = ct.affine(1, 1) >> ct.logistic
engines = pytest.mark.parametrize("engine", ["numpy", "native"])


def penalty_of(model, params):
    X, Y = np.ones((1, model.input_size.dim)), np.ones((1, model.output_size.dim))
    costs = ct.regularize(ct.squared_error, 1), ct.squared_error
    values = [cost.value(model, params, X, Y) for cost in costs]
    gradients = [cost.gradient(model, params, X, Y) for cost in costs]
    return values[0] - values[1], gradients[0] - gradients[1]


@pytest.mark.parametrize(
    ("model", "params", "value", "gradient"),
    [
        (ct.affine(2, 1) >> ct.logistic, [1, 2, 3], 2.5, [1, 2, 0]),
        (ct.affine(1, 2) >> ct.affine(2, 1), range(1, 8), 11.5, [0.5, 1, 0, 2, 2.5, 0, 0]),
        (ct.layer_norm(2), [1, 2, 3, 4], 0, [0, 0, 0, 0]),
        (ct.logistic(2), [], 0, []),
    ],
)
def test_the_penalty_is_the_mean_square_of_the_weights(model, params, value, gradient):
    found, slopes = penalty_of(model, list(params))
    assert found == pytest.approx(value, abs=1e-12)
    assert_allclose(slopes, gradient, atol=1e-12)


@engines
@pytest.mark.parametrize(
    ("params", "y", "value", "slope"),
    [
        ([1, 1], 0, 2.1269280110429727, 0.8807970779778823),
        ([37, 0], 0, 37, 1),
        ([37, 0], 1, 8.533047625744066e-17, -8.533047625744066e-17),
        ([-800, 0], 1, 800, -1),
        ([-50, 0], 1, 50, -1),
        ([50, 0], 0, 50, 1),
    ],
)
def test_logistic_error_works_from_the_logit(params, y, value, slope, engine):
    assert_allclose(ct.logistic_error.value(M, params, [1], [y], engine=engine), value, 1e-14)
    gradient = ct.logistic_error.gradient(M, params, [1], [y], engine=engine)
    assert_allclose(gradient, [slope, slope], 1e-14)


@pytest.mark.parametrize(
    "model",
    [
        ct.affine(1, 2) >> ct.logistic,
        ct.affine(1, 2) >> ct.logistic >> ct.identity,
        (ct.affine(1, 2) >> ct.logistic).named("head"),
        ct.affine(1, 2) >> (ct.logistic(1) | ct.logistic(1)),
        ct.affine(1, 2) >> ct.each(2, ct.logistic),
    ],
    ids=repr,
)
def test_both_outputs_count_however_the_logistic_is_written(model):
    arguments = model, [800, -40, 0, 0], [1], [[0, 1]]
    assert ct.logistic_error.value(*arguments) == 840
    assert_allclose(ct.logistic_error.gradient(*arguments), [1, -1, 1, -1])


def test_regularized_logistic_error():
    cost, arguments = ct.regularize(ct.logistic_error, 0.5), (M, [1, 1], [1], [0])
    assert_allclose(cost.value(*arguments), 2.6269280110429727)
    assert_allclose(cost.gradient(*arguments), [1.8807970779778823, 0.8807970779778823])


def test_distances():
    assert ct.distance([np.nan], [5]) == np.inf
    assert ct.distance([9, 0, 1], [1, 0, 1], relative=True) == 8 / 9
    assert ct.distance([-1], [-100], relative=True) == 0.99


def line_gradient(x, y):
    return lambda params: ct.squared_error.gradient(ct.affine(1, 1), params, x, y, engine="numpy")


@pytest.mark.parametrize("limits", [{}, {"steps": 100}, {"tolerance": 1e-9}])
def test_descent_says_that_it_diverged(limits):
    with pytest.raises(ct.DivergenceError, match="diverged"):
        ct.descend(line_gradient([1, 2], [1, 2]), [0, 0], 1, **limits)


def test_a_cycle_stops_at_the_limit_and_says_so():
    with pytest.warns(ct.ConvergenceWarning, match="limit of 50 steps"):
        result = ct.descend(line_gradient([0], [1]), [0, 0], 2, steps=50, tolerance=1e-9)
    assert (result.status, result.steps) == ("limit", 50)


def test_a_hundred_steps_are_a_hundred_updates():
    result = ct.descend(lambda v: [-1], [0], 1, steps=100)
    assert (result.params[0], result.steps) == (100, 100)


def test_dual_derivatives():
    assert (ct.Dual(0, [1]) ** 2).gradient == [0]
    assert_allclose(np.log2(ct.Dual(8, [1])).gradient, [0.18033688011112042])
    assert ct.dual_jacobian(ct.logistic(1), [], -800) == [[0]]


@engines
def test_an_infinite_slope_stays_on_the_diagonal(engine):
    root, expected = ct.pointwise(np.sqrt)(2), [[np.inf, 0], [0, 0.25]]
    assert_array_equal(root.jacobian([], [0, 4], engine=engine), expected)
    assert_array_equal(ct.dual_jacobian(root, [], [0, 4]), expected)


def test_a_cost_cannot_be_checked_without_parameters():
    with pytest.raises(ValueError, match="no parameters"):
        ct.check_gradient(ct.logistic(2), ct.squared_error)


@engines
@pytest.mark.parametrize(
    ("stage", "x", "expected"),
    [(ct.tanh, [50], [1]), (ct.gelu, [22], [22]), (ct.softmax, [-250, 378, -420], [0, 1, 0])],
)
def test_saturation_in_float32_is_the_same_in_every_row(stage, x, expected, engine):
    model, X = stage(len(x)), np.tile(np.float32(x), (37, 1))
    values = model.predict([], X, engine=engine)
    assert_array_equal(values, np.tile(np.float32(expected), (37, 1)), strict=True)
    slopes = model.jacobian([], X, engine=engine)
    assert np.isfinite(slopes).all() and (slopes == slopes[0]).all()
