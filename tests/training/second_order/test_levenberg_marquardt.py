import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from sklearn.datasets import load_breast_cancer
from threadpoolctl import threadpool_info, threadpool_limits

import catenary as ct

LM = ct.LevenbergMarquardt()
ENGINES = pytest.mark.parametrize("engine", ["numpy", "native"])
TIMES = np.linspace(0, 5, 60)
COUNTS = 3 * np.exp(-0.7 * TIMES) + 0.5 + np.random.default_rng(0).normal(0, 0.05, 60)
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "jac": "3-point"}


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def decay_model(**params):
    return ct.formula(decay, {"a": 1.0, "k": 0.1, "c": 0.0, **params})


def table(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(rows, 3))
    return Z * [1, 100, 0.01] + [0, 500, 1], Z @ [0.8, -0.5, 0.3], rng


@ENGINES
def test_a_curve_agrees_with_scipy(engine):
    fit = ct.fit(decay_model(), TIMES, COUNTS, engine=engine)
    peer = least_squares(lambda p: decay(TIMES, *p) - COUNTS, [1, 0.1, 0], **TIGHT)
    assert (fit.trainer, fit.status) == (LM, "converged")
    assert_allclose(fit.params, peer.x, rtol=1e-7)
    assert fit.history["cost"][-1] == pytest.approx(peer.cost / 60)


# The forms, sizes and far starts of NIST's hard problems, on data made here.
HARD = {
    "MGH10": (
        lambda x, b: b[0] * np.exp(b[1] / (x + b[2])),
        (50, 125),
        [5.6e-3, 6181, 345],
        [2, 4e5, 2.5e4],
    ),
    "BoxBOD": (lambda x, b: b[0] * (1 - np.exp(-b[1] * x)), (1, 10), [213.8, 0.547], [1, 1]),
    "Eckerle4": (
        lambda x, b: b[0] / b[1] * np.exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
        (430, 500),
        [1.55, 4.09, 451.5],
        [1, 10, 500],
    ),
    "Rat43": (
        lambda x, b: b[0] / (1 + np.exp(b[1] - b[2] * x)) ** (1 / b[3]),
        (1, 15),
        [699.6, 5.28, 0.76, 1.28],
        [100, 10, 1, 1],
    ),
    "Bennett5": (
        lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
        (7.4, 12.3),
        [-2523.5, 46.7, 0.932],
        [-2000, 50, 0.8],
    ),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_problems_from_far_starts(name):
    function, ends, truth, start = HARD[name]
    x = np.linspace(*ends, 30)
    fit = ct.fit(ct.formula(function, {"b": start}), x, function(x, truth))
    assert_allclose(fit.params, truth, rtol=1e-7)


@pytest.mark.parametrize("rows", [80, 4000])
def test_an_ill_conditioned_polynomial_keeps_its_digits(rows):
    """Like Filip's. The answer comes from a fit in a well-conditioned basis."""
    x = np.resize(np.arange(-36, -11) / 4, rows)  # whose powers are exact
    y = np.tanh(x + 5) + np.random.default_rng(1).normal(0, 0.003, rows)
    exact = np.polynomial.Chebyshev.fit(x, y, 10).convert(kind=np.polynomial.Polynomial).coef
    model = ct.formula(lambda x, b: sum(b[k] * x**k for k in range(11)), {"b": np.zeros(11)})
    formula, affine = ct.fit(model, x, y), ct.fit(ct.dense(1), x[:, None] ** np.arange(1, 11), y)
    assert_allclose(formula.params, exact, rtol=1e-6)
    assert_allclose(np.roll(affine.params, 1), exact, rtol=1e-6)
    assert np.isfinite(formula.standard_errors).all()
    assert_allclose(np.roll(affine.standard_errors, 1), formula.standard_errors, rtol=1e-5)


@ENGINES
@pytest.mark.parametrize("link", ["logistic", "exp"])
def test_generalized_linear_models_equal_statsmodels(link, engine):
    X, z, rng = table()
    y = rng.poisson(np.exp(z + 2)) if link == "exp" else 1.0 * (rng.logistic(size=300) < z)
    peer = (sm.Poisson if link == "exp" else sm.Logit)(y, sm.add_constant(X, prepend=False))
    peer = peer.fit(disp=0, tol=1e-12, maxiter=200)
    fit = ct.fit(ct.dense(1) >> getattr(ct, link), X, y, engine=engine)
    assert len(fit.history["cost"]) < 10
    assert_allclose(fit.params, peer.params, rtol=1e-7)
    assert_allclose(fit.covariance, peer.cov_params(), rtol=1e-6)


@ENGINES
def test_softmax_regression_equals_statsmodels(engine):
    X, z, rng = table()
    y = (np.outer(z, [1, 0, -1, 0.5]) + rng.gumbel(size=(300, 4))).argmax(axis=1)
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, tol=1e-12)
    fit = ct.fit(ct.dense(4) >> ct.softmax, X, y, engine=engine)
    assert fit.status == "converged" and len(fit.history["cost"]) < 10
    assert_allclose(fit.predict(X), peer.predict(), atol=1e-8)
    low, high = fit.interval(X, kind="mean")
    assert (low > 0).all() and (low < fit.predict(X)).all() and (high < 1).all()


def test_poisson_without_a_link_is_fisher_scoring():
    x = np.linspace(0, 1, 200)
    y = np.random.default_rng(0).poisson(1 + 5 * x)
    line = ct.formula(lambda x, a, b: a + b * x, {"a": 2.0, "b": 1.0})
    fit = ct.fit(line, x, y, cost=ct.poisson)
    with pytest.warns(Warning, match="Identity"):
        peer = sm.GLM(y, sm.add_constant(x), sm.families.Poisson(sm.families.links.Identity()))
    peer = peer.fit(tol=1e-14)
    assert_allclose([fit.params, fit.standard_errors], [peer.params, peer.bse], rtol=1e-6)


@pytest.mark.parametrize("cost", [ct.huber(0.02), ct.cost(lambda f, y: np.log(np.cosh(f - y)))])
def test_other_costs_with_curvature_agree_with_lbfgs(cost):
    fits = [ct.fit(decay_model(), TIMES, COUNTS, cost=cost, trainer=x) for x in (LM, ct.LBFGS())]
    assert_allclose(fits[0].params, fits[1].params, rtol=1e-5)


@pytest.mark.parametrize(
    "cost", [ct.absolute_error, ct.quantile(0.3), ct.cost(lambda f, y: abs(f - y))]
)
def test_a_cost_without_curvature_is_refused(cost):
    with pytest.raises(ValueError, match="LBFGS"):
        ct.fit(decay_model(), TIMES, COUNTS, cost=cost, trainer=LM)


def test_a_large_model_is_refused_with_its_memory():
    with pytest.raises(ct.SizeError, match=r"102,001, and would need about [\d,.]+ GB"):
        ct.fit(ct.mlp(100, 1000, 1), np.eye(100), np.arange(100), trainer=LM)


def test_separable_classes_are_explained():
    X, y = load_breast_cancer(return_X_y=True)
    partly = np.array([[0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 1, 1]])
    for inputs, labels in ((X, y), partly):
        with pytest.warns(ct.ConvergenceWarning, match="separate the classes.*regularize"):
            fit = ct.fit(ct.dense(1) >> ct.logistic, inputs, labels)
        assert fit.status == "limit" and np.isnan(fit.standard_errors).all()
    cost = ct.regularize(ct.logistic_error, 1e-3)
    fit = ct.fit(ct.dense(1) >> ct.logistic, X, y, cost=cost)
    assert fit.status == "converged"
    assert abs(cost.gradient(fit.model, fit.params, X, y)).max() < 1e-6


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
@pytest.mark.parametrize(("factor", "shift"), [(1e-4, 0), (1e3, 0), (1, 1e6)])
def test_units_do_not_matter(trainer, factor, shift):
    X, z, rng = table()
    y = z + rng.normal(size=300)
    moved = X + np.array([shift, 0, 0])
    fit = ct.fit(ct.dense(1), moved, factor * y, trainer=trainer)
    assert_allclose(
        fit.predict(moved) / factor, sm.OLS(y, sm.add_constant(X)).fit().predict(), atol=1e-6
    )


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
def test_a_weight_of_two_is_a_repeated_row(trainer):
    weights = np.arange(60) % 3
    weighted = ct.fit(decay_model(), TIMES, COUNTS, weights=weights, trainer=trainer)
    repeated = ct.fit(decay_model(), TIMES.repeat(weights), COUNTS.repeat(weights))
    assert_allclose(weighted.params, repeated.params, rtol=1e-6)


@pytest.mark.parametrize("rows", [20, 6000])
def test_the_penalty_gives_ridge_regression(rows):
    X, z, _ = table(rows)
    fit = ct.fit(ct.dense(1), X, z, cost=ct.regularize(ct.squared_error, 0.3))
    A = np.column_stack([X, np.ones(rows)])
    exact = np.linalg.solve(A.T @ A / rows + np.diag([0.2, 0.2, 0.2, 0]), A.T @ z / rows)
    assert_allclose(fit.params, exact, rtol=1e-7)


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
@pytest.mark.parametrize("seed", range(8))
def test_bounds_agree_with_scipy(trainer, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 6)) + 2 * rng.normal(size=(30, 1))
    y = X @ rng.normal(size=6)
    model = ct.formula(lambda x, b: b @ x, {"b": ct.Param(np.zeros(6), 0, 0.8)}, inputs=6)
    peer = least_squares(lambda b: X @ b - y, np.full(6, 0.4), bounds=(0, 0.8), **TIGHT)
    assert_allclose(ct.fit(model, X, y, trainer=trainer).params, peer.x, atol=1e-6)


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
def test_a_fixed_parameter_stays_even_where_its_slope_is_infinite(trainer):
    params = {"a": 1.0, "z": ct.Param(0.0, fixed=True)}
    model = ct.formula(lambda x, a, z: a * x + np.sqrt(z), params)
    assert_allclose(ct.fit(model, [1, 2], [3, 6], trainer=trainer).params, [3, 0], rtol=1e-7)


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
def test_a_step_out_of_the_domain_is_rejected(trainer):
    x = np.linspace(1, 3, 20)
    model = ct.formula(lambda x, a, b: a * np.log(x - b), {"a": 1.0, "b": -5.0})
    fit = ct.fit(model, x, 2 * np.log(x - 0.99), trainer=trainer)
    assert_allclose(fit.params, [2, 0.99], rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_last_step_stays_in_the_domain(seed):
    t, noise = np.arange(10.0), np.random.default_rng(seed).normal(1, 0.05, 10)
    model = ct.formula(lambda t, a, t0: a * np.sqrt(t - t0))
    with pytest.warns(ct.ConvergenceWarning, match="t0.* edge"):
        assert np.isfinite(ct.fit(model, t, 2 * t**0.5 * noise).predict(t)).all()
    bounded = ct.fit(model.with_params(t0=ct.Param(high=0)), t, 2 * t**0.5 * noise)
    assert (bounded.status, bounded.values["t0"]) == ("converged", 0)


def test_a_minimum_outside_the_domain_is_not_called_converged():
    model = ct.formula(lambda x, a: np.sqrt(a) * x, {"a": 1.0})
    with pytest.warns(ct.ConvergenceWarning, match="Bound the parameters"):
        assert ct.fit(model, [1, 2, 3], [-1, -2, -3]).status == "limit"


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
def test_a_start_out_of_the_domain_names_the_row(trainer):
    model = ct.formula(lambda x, b: np.log(x - b), {"b": 1.5})
    with pytest.raises(ct.DataError, match="row 2"):
        ct.fit(model, [3, 2, 1], [0, 0, 0], trainer=trainer, start=[1.5])


def test_a_start_without_a_slope_names_the_parameter():
    model = ct.formula(lambda x, a, b: a * x + np.sqrt(b), {"a": 1.0, "b": 0.0})
    with pytest.raises(ct.DataError, match=r"\['b'\]"):
        ct.fit(model, [1, 2, 3], [2, 3, 4], start=model.init())


def test_an_underdetermined_problem_is_interpolated():
    X = np.random.default_rng(0).normal(size=(4, 9))
    fit = ct.fit(ct.dense(1), X, [1, 2, 3, 5])
    assert_allclose(fit.predict(X), [1, 2, 3, 5])
    assert np.isnan(fit.standard_errors).all()


@pytest.mark.parametrize("kind", [ct.LevenbergMarquardt, ct.LBFGS])
def test_the_limit_warns_and_resuming_goes_on(kind):
    with pytest.warns(ct.ConvergenceWarning, match="limit of 2"):
        short = ct.fit(decay_model(), TIMES, COUNTS, trainer=kind(2))
    assert (short.status, len(short.history["cost"])) == ("limit", 2)
    with pytest.raises(ct.UncertaintyError, match="away from the minimum"):
        _ = short.standard_errors
    whole = ct.fit(decay_model(), TIMES, COUNTS)
    assert_allclose(short.resume(TIMES, COUNTS, 500).params, whole.params, rtol=1e-6)


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
def test_validation_returns_the_best_and_a_callback_stops(trainer):
    model, held = ct.mlp(1, 12, 1, ct.tanh), (TIMES[1::2], COUNTS[1::2])
    fit = ct.fit(model, TIMES[::2], COUNTS[::2], trainer=trainer, validation=held, patience=5)
    assert fit.status == "patience"
    best = ct.squared_error.value(model, fit.params, *held)
    assert best == pytest.approx(min(fit.history["validation"]), rel=1e-12)
    stopped = ct.fit(model, TIMES, COUNTS, trainer=trainer, callback=lambda k, *_: k == 3)
    assert (stopped.status, len(stopped.history["cost"])) == ("stopped", 3)


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
def test_float32_when_asked_for(trainer):
    fit = ct.fit(decay_model(), TIMES, COUNTS, dtype="float32", trainer=trainer)
    exact = ct.fit(decay_model(), TIMES, COUNTS)
    assert fit.params.dtype == np.float32
    assert_allclose(fit.params, exact.params, rtol=1e-5)
    assert_allclose(fit.standard_errors, exact.standard_errors, rtol=1e-4)


def test_a_network_fits_the_sinc_function():
    x = np.linspace(-1, 1, 20_000)
    fit = ct.fit(ct.mlp(1, 20, 1, ct.tanh), x, np.sinc(10 * x), trainer=LM)
    assert fit.status == "converged" and len(fit.history["cost"]) < 150
    assert np.mean((fit.predict(x) - np.sinc(10 * x)) ** 2) < 1e-6


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
def test_a_network_classifies(trainer):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = np.where(X[:, 0] * X[:, 1] > 0, "same", np.where(X[:, 0] > 0, "right", "left"))
    fit = ct.fit(ct.mlp(2, 8, 3, ct.tanh) >> ct.softmax, X, y, trainer=trainer)
    assert (fit.classify(X) == y).all()


@pytest.mark.parametrize("collinear", [False, True])
def test_the_jacobian_is_never_stored(collinear):
    X = np.random.default_rng(0).normal(size=(100_000, 40))
    X[:, 1] = X[:, 0] if collinear else X[:, 1]
    y = X.sum(axis=1)
    ct.fit(ct.dense(1), X[:100], y[:100], engine="native")
    tracemalloc.start()
    fit = ct.fit(ct.dense(1), X, y, engine="native")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert_allclose(fit.params[:40], 1)


def test_a_small_fit_needs_neither_scipy_nor_llvm():
    program = """
import sys, numpy as np, catenary as ct
t = np.linspace(0, 1, 100)
ct.fit(ct.formula(lambda t, a, k: a * np.exp(-k * t), {"a": 1.0, "k": 0.5}), t, 2 - t).errors
assert not {"scipy", "llvmlite"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS()])
def test_blas_has_one_thread_during_a_fit_and_gets_its_own_back(trainer):
    def counts():
        return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

    def interrupt(*_):
        seen.append(counts())
        raise KeyboardInterrupt

    with threadpool_limits(2):
        seen = [counts()]
        with pytest.raises(KeyboardInterrupt):
            ct.fit(ct.mlp(1, 8, 1), TIMES, COUNTS, trainer=trainer, callback=interrupt)
        assert seen == [counts(), {1}]


@pytest.mark.parametrize("size", [1, -0.05, 100])
def test_logistic_regression_from_a_saturated_start(size):
    X, y = load_breast_cancer(return_X_y=True)
    model, X = ct.dense(1) >> ct.logistic, X[:, :10]
    fit = ct.fit(model, X, y, start=np.full(11, size))
    assert_allclose(fit.params, ct.fit(model, X, y).params, rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_huber_from_a_start_where_no_row_has_curvature(seed):
    X, z, rng = table(seed=seed)
    y = 1e4 * (z + rng.standard_cauchy(300))
    fit = ct.fit(ct.dense(1), X, y, cost=ct.huber(1.0), trainer=LM)
    median = sm.QuantReg(y, sm.add_constant(X, prepend=False)).fit(0.5).params
    assert fit.history["cost"][-1] <= fit.cost.value(fit.model, median, X, y)


def test_a_peak_that_starts_far_from_the_data_is_not_called_converged():
    peak = ct.formula(lambda t, a, m: a * np.exp(-((t - m) ** 2)), {"a": 1.0, "m": 20.0})
    with pytest.warns(ct.ConvergenceWarning, match="flat.*better start"):
        ct.fit(peak, TIMES, np.exp(-9 * (TIMES - 1) ** 2), start=peak.init())
