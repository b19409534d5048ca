"""The checker must itself be able to fail."""

import numpy as np
import pytest
from random_models import random_model

import catenary as ct
from catenary.graph import derivative_rules, ops

WRONG = ct.pointwise(np.sin, derivative=lambda x: 1.0005 * np.cos(x))


@pytest.mark.parametrize("seed", range(8))
def test_random_models_pass(seed):
    assert ct.check_gradient(random_model(seed), ct.huber(0.5), seed, engine="numpy") < 1e-8


@pytest.mark.parametrize(
    ("model", "stage"),
    [
        (WRONG, "pointwise"),
        (ct.mlp(2, [3], 1, WRONG), "stage 1, pointwise"),
        (ct.mlp(200, [100], 10, WRONG), "stage 1, pointwise"),
        (ct.tanh(299) | WRONG(1), "stage 1, pointwise"),
        (ct.with_derivative(ct.affine(2, 2) >> WRONG), "stage 1, pointwise"),
    ],
    ids=repr,
)
def test_a_given_derivative_that_is_slightly_wrong(model, stage):
    with pytest.raises(ct.GradientError, match=rf"In {stage}.*output \d+ in input \d+ is"):
        ct.check_gradient(model)


@pytest.mark.parametrize("width", [3, 150])
def test_one_slightly_wrong_entry_among_thousands_is_named(width):
    def skewed(x, W):
        corner = ops.entrywise("custom", W[1, 2], W[1, 2], 1.0005) - W[1, 2]
        return W @ x + corner * x[2] * (np.arange(width) == 1)

    model = ct.formula(skewed, {"W": np.ones((width, width))}, inputs=width)
    with pytest.raises(ct.GradientError, match=r"parameter W\[1, 2\]"):
        ct.check_gradient(model)


def test_a_slightly_wrong_rule_in_a_cost(monkeypatch):
    monkeypatch.setitem(derivative_rules.RULES, "cosh", [lambda g, y, x: g * 1.0005 * np.sinh(x)])
    with pytest.raises(ct.GradientError, match=r"derivative of cost\(<lambda>\) in parameter 0"):
        ct.check_gradient(ct.affine(2, 1), ct.cost(lambda f, y: np.cosh(f - y)))


def test_a_cost_with_fewer_targets_than_outputs():
    assert ct.check_gradient(ct.affine(2, 3), ct.cost(lambda f, y: (f[:2] - y) ** 2 * f[2])) < 1e-8


def test_a_nan_never_passes():
    with pytest.raises(ct.GradientError, match="is nan"):
        ct.check_gradient(ct.pointwise(np.sin, derivative=lambda x: np.sqrt(-1 - x * x)))


def test_formulas_are_checked_where_they_are_defined():
    power = ct.formula(lambda x, a: np.log(x - 20) ** a, {"a": ct.Param(1.5, low=1)})
    assert ct.check_gradient(power, ct.squared_error) < 1e-8
    with pytest.raises(ct.GradientError, match="cannot be checked"):
        ct.check_gradient(ct.pointwise(lambda x: np.sqrt(-1 - x * x)))
