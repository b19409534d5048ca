"""Error bars cover when the noise is not the textbook's, and when rows are few."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import catenary as ct

COUNTS, SHARES = ct.affine(1, 1) >> ct.exp, ct.affine(1, 1) >> ct.logistic


def limits(fit, name):
    """As the summary prints them."""
    (line,) = [x for x in fit.summary().splitlines() if x.startswith(f"{name} ")]
    return [float(x) for x in line.split()[-2:]]


def coverage(draw, name, truth, repeats=300):
    rng = np.random.default_rng(0)
    ends = np.array([limits(draw(rng), name) for _ in range(repeats)])
    return np.mean((ends[:, 0] < truth) & (truth < ends[:, 1]))


def test_overdispersed_counts():
    def draw(rng):
        x = rng.uniform(-1, 1, 100)
        return ct.fit(COUNTS, x, rng.negative_binomial(2, 2 / (2 + np.exp(3 + x))))

    assert 0.93 <= coverage(draw, "0.weight[0, 0]", 1, 600) <= 0.97


def test_a_class_of_one_row_borrows_the_dispersion_of_the_rest():
    y = np.random.default_rng(0).negative_binomial(2, 0.01, 200)
    fit = ct.fit(COUNTS, np.arange(200) == 0, np.r_[200, y[1:]])
    assert fit.standard_errors[0] == pytest.approx(y.std() / y.mean(), rel=0.15)


def test_the_errors_of_a_positive_quantity_have_no_unit():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 100)
    kilograms = np.exp(x) * rng.gamma(20, 0.05, 100)
    for known in (False, True):
        fits = [
            ct.fit(COUNTS, x, kilograms * unit, sigma=0.4 * unit if known else None)
            for unit in (1, 1e3, 1e6, 1e-12)
        ]
        assert {fit.cost for fit in fits} == {ct.squared_error if known else ct.poisson}
        assert_allclose([fit.standard_errors for fit in fits], [fits[0].standard_errors] * 4, 1e-6)
    peer = curve_fit(lambda x, a, b: np.exp(a * x + b), x, kilograms, None, [0.4] * 100, True)[1]
    assert_allclose(fits[0].covariance, peer, rtol=1e-4)
    with pytest.raises(ValueError, match="noise of its own"):
        ct.fit(COUNTS, x, kilograms, cost=ct.poisson, sigma=0.4)


def test_shares_and_rates_have_the_errors_of_their_trials():
    rng, x = np.random.default_rng(0), np.linspace(-2, 2, 6)
    hits = rng.binomial(200, 1 / (1 + np.exp(-x)))
    rows = ct.fit(SHARES, x.repeat(200), (np.arange(200) < hits[:, None]).ravel())
    assert_allclose(
        ct.fit(SHARES, x, hits / 200, weights=200).standard_errors, rows.standard_errors, 1e-6
    )

    years = rng.uniform(10, 90, 6)
    events = rng.poisson(years * np.exp(x / 2))
    peer = sm.GLM(events, np.c_[x, np.ones(6)], sm.families.Poisson(), exposure=years).fit()
    assert_allclose(
        ct.fit(COUNTS, x, events / years, weights=years).standard_errors, peer.bse, 1e-5
    )


def test_overdispersed_shares():
    def draw(rng):
        x = np.linspace(-2, 2, 30)
        p = 1 / (1 + np.exp(-x))
        return ct.fit(
            SHARES, x, rng.binomial(200, rng.beta(20 * p, 20 - 20 * p)) / 200, weights=200
        )

    assert 0.92 <= coverage(draw, "0.weight[0, 0]", 1) <= 0.98


def test_noise_that_grows_with_the_signal():
    def draw(rng):
        x = rng.lognormal(size=100)
        y = (1 + 2 * x) * rng.normal(1, 0.2, 100)
        fit = ct.fit(ct.dense(1), x, y)
        assert_allclose(fit.standard_errors, sm.OLS(y, np.c_[x, np.ones(100)]).fit().bse, 1e-8)
        return fit

    assert coverage(draw, "0.weight[0, 0]", 2) > 0.9
    fit = draw(np.random.default_rng(1))
    assert "robust error" in fit.summary()
    assert fit.robust_errors["0.weight"] > 2 * fit.errors["0.weight"]


def test_equal_noise_seldom_gets_robust_errors():
    rng = np.random.default_rng(0)
    fits = [ct.fit(ct.dense(1), *rng.normal(size=(2, 50))) for _ in range(200)]
    assert sum("robust" in fit.summary() for fit in fits) <= 2


@pytest.mark.parametrize(
    ("outer", "cost"),
    [
        (np.exp, lambda p, y: -np.log(p)),
        (lambda z: np.exp(z / 2), lambda p, y: -2 * np.log(p)),
        (lambda z: z, lambda p, y: -p),
    ],
)
def test_a_likelihood_has_the_same_errors_however_it_is_split(outer, cost):
    x = np.random.default_rng(0).normal(5, 2, 2000)
    model = ct.formula(
        lambda x, m, s: outer(-np.log(s) - 0.5 * ((x - m) / s) ** 2), {"m": 4.0, "s": 3.0}
    )
    fit = ct.fit(model, x, np.zeros(2000), cost=ct.cost(cost))
    assert_allclose(fit.params, [x.mean(), x.std()], rtol=1e-5)
    assert fit.errors["m"] == pytest.approx(x.std() / np.sqrt(2000), rel=1e-3)


def test_a_formulas_outputs_are_weighted_by_their_noise():
    t, heights = np.linspace(0, 5, 60), np.array([10, 5, 1, 0.1])
    model = ct.formula(lambda t, a, k: a * np.exp(-k * t), {"a": np.ones(4), "k": 1.0})
    Y = heights * np.exp(-t / 2)[:, None] + np.random.default_rng(0).normal(0, 0.1, (60, 60, 4))
    fits, known = ([ct.fit(model, t, y, sigma=sigma) for y in Y] for sigma in (None, 0.1))
    scatter = np.std([fit.values["k"] for fit in known])
    assert np.std([fit.values["k"] for fit in fits]) < 1.1 * scatter
    assert np.mean([fit.errors["k"] for fit in fits]) == pytest.approx(known[0].errors["k"], 0.05)
    assert "weighted by its own noise" in fits[0].summary()
    given = ct.fit(model, t, Y[0], weights=np.ones((60, 4)))
    assert_allclose(given.params, known[0].params, rtol=1e-7)
    assert_allclose(fits[0].resume(t, Y[0]).params, fits[0].params, rtol=1e-6)


def test_a_formula_of_many_parameters_has_the_textbook_errors():
    def peaks(x, *p):
        return p[30] + sum(p[k] / (1 + ((x - p[10 + k]) / p[20 + k]) ** 2) for k in range(10))

    x, truth = np.linspace(0, 100, 250), np.r_[np.full(10, 5), 5:100:10, np.full(10, 1.5), 1]
    y = peaks(x, *truth) + np.random.default_rng(0).normal(0, 0.1, 250)
    fit = ct.fit(ct.formula(lambda x, p: peaks(x, *p), {"p": truth}), x, y)
    assert_allclose(fit.standard_errors**2, curve_fit(peaks, x, y, fit.params)[1].diagonal(), 1e-3)
    assert np.isfinite(fit.interval(x, kind="mean")).all() and "network" not in fit.summary()


@pytest.mark.parametrize("tails", [3, 100])
def test_hubers_cost_on_a_dozen_points(tails):
    def draw(rng):
        x = np.linspace(0, 1, 12)
        return ct.fit(ct.dense(1), x, 2 * x + rng.standard_t(tails, 12) / 10, cost=ct.huber(0.2))

    assert 0.92 <= coverage(draw, "0.weight[0, 0]", 2) <= 0.99


def test_digits_follow_the_error_and_limits_respect_bounds():
    u = np.linspace(0, 600, 60)
    y = np.exp(-(((u - 301.4) / 50) ** 2)) + np.random.default_rng(0).normal(0.005, 0.02, 60)
    start = {"t0": 1.7e9 + 290, "c": ct.Param(0.1, low=0)}
    fit = ct.fit(
        ct.formula(lambda t, t0, c: np.exp(-(((t - t0) / 50) ** 2)) + c, start), u + 1.7e9, y
    )
    assert re.search(r"t0 +170000030\d\.\d\d ", fit.summary())
    low, high = limits(fit, "t0")
    assert high - low == pytest.approx(4 * fit.errors["t0"], rel=0.02)
    near = ct.fit(fit.model, u + 1.7e9, y - fit.values["c"] + 1e-4)
    assert limits(near, "c")[0] == 0 < near.values["c"]


def test_names_label_the_covariance():
    first = ct.formula(lambda x, k: np.exp(-k * x), {"k": 1.0})
    x, rng = np.linspace(0, 5, 50), np.random.default_rng(0)
    fit = ct.fit(first >> ct.dense(1), x, rng.normal(3 * np.exp(-x), 0.1))
    assert fit.names == ["1.weight[0, 0]", "1.bias[0]", "k"]
    assert fit.covariance[2, 2] == pytest.approx(fit.errors["k"] ** 2)
