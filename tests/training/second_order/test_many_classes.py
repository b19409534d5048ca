"""Softmax regression with many classes, against Newton's method on the whole curvature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import catenary as ct

CLASSES = 20
MODEL = ct.dense(CLASSES) >> ct.softmax


def drawn(rows=1500):
    """Inputs that are strongly correlated, in raw units."""
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(rows, 4))
    logits = hidden @ rng.normal(size=(4, CLASSES)) / 2 + np.linspace(0, 2, CLASSES)
    X = hidden @ (rng.normal(size=(4, 4)) * [[1], [0.1], [0.01], [0.001]])
    return X * [1, 1e3, 1e-3, 1] + 50, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def with_shares(X, y):
    Y = 0.9 * np.eye(CLASSES)[y] + 0.1 / CLASSES
    Y[::7] = np.nan
    return X, Y, {}


CASES = {
    "plain": lambda X, y: (X, y, {}),
    "weighted": lambda X, y: (X, y, {"weights": np.arange(len(y)) % 5}),
    "penalized": lambda X, y: (X, y, {"cost": ct.regularize(ct.cross_entropy, 1e-3)}),
    "collinear": lambda X, y: (np.column_stack([X, X[:, 0], np.ones(len(X))]), y, {}),
    "shares": with_shares,
}


@pytest.mark.parametrize("case", CASES)
def test_it_reaches_newtons_minimum_in_few_iterations(case):
    X, y, options = CASES[case](*drawn())
    fit = ct.fit(MODEL, X, y, **options)
    exact = ct.fit(MODEL, X, y, trainer=ct.LevenbergMarquardt(), **options)
    assert (fit.trainer, fit.status) == (ct.LBFGS(), "converged")
    assert len(fit.history["cost"]) < 80
    assert_allclose(fit.predict(X), exact.predict(X), atol=1e-5)


def test_many_correlated_inputs_take_few_iterations_too():
    (X, y), rng = drawn(), np.random.default_rng(1)
    X = np.column_stack([X, X[:, :1] + rng.normal(size=(len(X), 32)) * np.logspace(0, -4, 32)])
    fit = ct.fit(MODEL, X, y)
    assert fit.status == "converged" and len(fit.history["cost"]) < 200
    exact = fit.resume(X, y, trainer=ct.LevenbergMarquardt())
    assert_allclose(fit.predict(X), exact.predict(X), atol=1e-5)


def test_a_class_that_can_be_separated_is_reported():
    X, y = drawn()
    X[y == 3, 0] += 100
    with pytest.warns(ct.ConvergenceWarning, match="no minimum"):
        assert ct.fit(MODEL, X, y).status == "limit"


def test_a_loose_tolerance_is_reported():
    with pytest.warns(ct.ConvergenceWarning, match="not a minimum"):
        ct.fit(MODEL, *drawn(), trainer=ct.LBFGS(tolerance=0.1))
