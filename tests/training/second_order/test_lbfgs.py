import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import catenary as ct


def test_it_is_the_default_without_curvature_and_finds_a_quantile():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = X @ [1, -2] + rng.exponential(size=400)
    fit = ct.fit(ct.dense(1), X, y, cost=ct.quantile(0.8))
    peer = sm.QuantReg(y, sm.add_constant(X, prepend=False)).fit(0.8)
    assert (fit.trainer, fit.status) == (ct.LBFGS(), "converged")
    # The minimum lies on kinks, so it is approached and not reached.
    ours, theirs = (fit.cost.value(fit.model, x.params, X, y) for x in (fit, peer))
    assert ours < theirs * (1 + 1e-4)


def test_it_is_the_default_for_many_parameters():
    X = np.random.default_rng(0).normal(size=(30, 1200))
    fit = ct.fit(ct.dense(1), X, X[:, 0])
    assert (fit.trainer, fit.status) == (ct.LBFGS(), "converged")
    assert_allclose(fit.predict(X), X[:, 0], atol=1e-8)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_formulas_units_do_not_matter(unit):
    t = np.linspace(0, 5e4, 50)
    model = ct.formula(lambda t, a, k: a * np.exp(-k * t), {"a": unit, "k": 1e-5})
    fit = ct.fit(model, t, 3 * unit * np.exp(-7e-5 * t), trainer=ct.LBFGS())
    assert_allclose(fit.params, [3 * unit, 7e-5], rtol=1e-8)


def test_logistic_regression_has_the_errors_of_statsmodels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = X[:, 0] > rng.logistic(size=300)
    fit = ct.fit(ct.dense(1) >> ct.logistic, X, y, trainer=ct.LBFGS())
    peer = sm.Logit(y, sm.add_constant(X, prepend=False)).fit(disp=0)
    assert_allclose([fit.params, fit.standard_errors], [peer.params, peer.bse], atol=1e-6)


def test_separable_classes_are_explained():
    with pytest.warns(ct.ConvergenceWarning, match="separate the classes"):
        fit = ct.fit(ct.dense(1) >> ct.logistic, [0, 1, 2, 3], [0, 0, 1, 1], trainer=ct.LBFGS())
    assert fit.classify([0, 3]).tolist() == [0, 1] and np.isnan(fit.standard_errors).all()


def test_a_tolerance_bounds_the_gradient():
    x = np.linspace(-1, 1, 50)
    model, y = ct.mlp(1, 5, 1, ct.tanh), np.sin(3 * x)
    fits = [
        ct.fit(model, x, y, trainer=ct.LBFGS(tolerance=t), start=model.init(0))
        for t in (1e-2, 1e-4)
    ]
    slopes = [abs(ct.squared_error.gradient(model, fit.params, x, y)).max() for fit in fits]
    assert slopes[1] <= 1e-4 < slopes[0] <= 1e-2


@pytest.mark.parametrize("kind", [ct.LBFGS, ct.LevenbergMarquardt])
@pytest.mark.parametrize("iterations", [0, 2.5, "9"])
def test_bad_limits_are_refused(kind, iterations):
    with pytest.raises(ValueError, match="iterations"):
        kind(iterations)


def test_a_tolerance_out_of_reach_warns_and_does_not_spoil_the_fit():
    t = np.linspace(1e7, 5e7, 40)
    model = ct.formula(lambda t, a, k: a * np.exp(-k * t), {"a": 1e6, "k": 1e-7})
    y = 3e6 * np.exp(-7e-8 * t) + np.cos(t)
    with pytest.warns(ct.ConvergenceWarning, match="past the tolerance"):
        fit = ct.fit(model, t, y, trainer=ct.LBFGS(tolerance=1e-6))
    assert fit.status == "limit"
    assert_allclose(fit.params, [3e6, 7e-8], rtol=1e-5)


def test_a_slope_against_a_bound_is_within_any_tolerance():
    model = ct.formula(lambda x, a, b: a * x + b, {"a": ct.Param(1.0, low=0), "b": 0.0})
    fit = ct.fit(model, [0, 1, 2], [2, 1, 0], trainer=ct.LBFGS(tolerance=1e-6))
    assert fit.status == "converged"
    assert_allclose(fit.params, [0, 1], atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [lambda x, a, b: np.sqrt(a) * x + b, lambda x, a, b: a * np.exp(-((x - b - 100) ** 2))],
    ids=["edge of the domain", "misplaced peak"],
)
def test_being_stuck_is_not_called_converged(function):
    x = np.linspace(1, 5, 40)
    with pytest.warns(ct.ConvergenceWarning, match="not a minimum"):
        fit = ct.fit(ct.formula(function, {"a": 1.0, "b": 0.0}), x, -3 * x - 1, trainer=ct.LBFGS())
    assert fit.status == "limit"
