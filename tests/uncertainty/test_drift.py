"""Limits and bands cover when neighbouring rows share their noise."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import toeplitz

import catenary as ct

SIMULATIONS = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "coverage.py")
drifting = SIMULATIONS["drifting"]
LINE = ct.formula(lambda x, a, b: a + b * x, {"a": 1.0, "b": 2.0})
X = np.linspace(0, 1, 400)
Y = 1 + 2 * X + 0.1 * drifting(np.random.default_rng(0), 400, 0.8)


def robust(fit):
    return np.array(list(fit.robust_errors.values()))


@pytest.mark.parametrize(("curve", "correlation"), [("line", 0.5), ("decay", 0.8), ("peak", 0.95)])
def test_limits_and_bands_cover_where_the_textbooks_do_not(curve, correlation):
    limits, band, textbook, _ = SIMULATIONS["drift_coverage"](curve, 200, correlation, 60)
    assert limits > 0.9 and band > 0.9 and textbook < 0.8


def test_independent_noise_seldom_passes_for_drift():
    assert SIMULATIONS["drift_coverage"]("line", 100, 0, 200)[-1] <= 0.02


@pytest.mark.parametrize("rows", [3000, 40_000])  # of which the second is only sampled at first
def test_the_errors_are_those_of_the_true_noise(rows):
    x = np.linspace(0, 1, rows)
    y = 1 + 2 * x + 0.1 * drifting(np.random.default_rng(1), rows, 0.7)
    plain = sm.OLS(y, np.c_[x**0, x]).fit().bse
    fit = ct.fit(LINE, x, y)
    assert_allclose(fit.standard_errors, plain, 1e-7)
    assert_allclose(robust(fit), plain * np.sqrt(1.7 / 0.3), 0.15)


def test_with_sigma_they_are_those_of_the_noises_covariance():
    design = np.linalg.pinv(np.c_[X**0, X])
    exact = np.diag(design @ toeplitz(0.01 * 0.8 ** np.arange(400)) @ design.T) ** 0.5
    assert_allclose(robust(ct.fit(LINE, X, Y, sigma=0.1)), exact, 0.3)


def test_units_and_the_rows_order_do_not_matter():
    order = np.random.default_rng(2).permutation(400)
    moved = ct.fit(LINE, -1e-6 * X[order], 1e9 * Y[order])
    assert_allclose(robust(moved), robust(ct.fit(LINE, X, Y)) * [1e9, 1e15], 1e-5)


def test_every_kind_of_limit_widens_alike_and_is_saved(tmp_path):
    fit = ct.fit(LINE, X, Y)
    assert "drift" in str(fit.summary())
    derived = fit.derive(lambda b: b)
    width = derived.high - derived.low
    assert width > 2 * 2 * 1.96 * fit.errors["b"]
    assert_allclose(np.diff(fit.profile(X, Y)["b"]), width, 0.02)
    assert_allclose(np.diff(fit.bootstrap(X, Y).interval()["b"]), width, 0.15)
    fit.save(tmp_path / "fit")
    loaded = ct.load(tmp_path / "fit")
    assert_array_equal(loaded.interval(X, kind="mean"), fit.interval(X, kind="mean"))


def widening(fit):
    return robust(fit)[-1] / fit.standard_errors[-1]


def test_long_series_with_a_gap_or_a_faint_drift():
    rng, x = np.random.default_rng(3), np.linspace(0, 1, 200_000)
    y = np.where(abs(x - 0.35) < 0.05, np.nan, x + drifting(rng, len(x), 0.9))
    assert widening(ct.fit(LINE, x, y)) == pytest.approx(19**0.5, 0.2)
    y = x + 0.1 * drifting(rng, len(x), 0.999) + rng.normal(size=len(x))
    assert widening(ct.fit(LINE, x, y)) == pytest.approx(21**0.5, 0.3)


def test_rows_at_one_input_may_share_their_noise():
    rng, x = np.random.default_rng(4), np.arange(60.0).repeat(10)
    noise = rng.normal(size=600)
    assert widening(ct.fit(LINE, x, x + noise)) == 1
    y = x + noise + rng.normal(size=60).repeat(10)
    of_means = sm.OLS(y.reshape(60, 10).mean(axis=1), np.c_[x**0, x][::10]).fit().bse
    assert_allclose(robust(ct.fit(LINE, x, y)), of_means, 1e-6)


def test_many_outputs():
    lines = ct.formula(lambda x, a, b: a + b * x * np.arange(1, 21), {"a": 1.0, "b": 1.0})
    noise = drifting(np.random.default_rng(5), (20, 400), 0.8).T
    assert widening(ct.fit(lines, X, X[:, None] * np.arange(1, 21) + noise)) == pytest.approx(
        3, 0.2
    )


@pytest.mark.parametrize(("correlation", "sigma"), [(0.9, None), (0.9, 1.0), (0, 0.3)])
def test_a_comparison_does_not_take_noise_for_a_term(correlation, sigma):
    rng, curves = np.random.default_rng(6), [ct.shapes.polynomial(k) for k in (1, 2)]

    def chance(y):
        fits = (ct.fit(x, X, y, sigma=sigma, start=np.ones(x.param_size.dim)) for x in curves)
        return ct.compare(*fits).p_value[1]

    noises = drifting(rng, (60, 400), correlation)
    assert np.mean([chance(30 * X + x) < 0.05 for x in noises]) <= 0.1
    assert chance(30 * X + 40 * X**2 + noises[0]) < 0.01


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_the_bootstrap_of_one_record(correlation):
    cell = ct.formula(lambda x, k, g: x[0] * (1 - k) + g * x[1], {"k": 0.1, "g": 1.0}, inputs=2)
    rng, model = np.random.default_rng(7), ct.scan(cell, 1, sequence=True)(ct.Size(120) * 1)
    record = rng.integers(2, size=12).repeat(10).reshape(1, -1, 1)
    y = model.predict([0.2, 1], record)
    y += 0.1 * drifting(rng, 120, correlation).reshape(y.shape)
    fit = ct.fit(model, record, y)
    limits = fit.derive(lambda k: k)
    found = fit.bootstrap(record, y, count=300).interval()["k"]
    assert_allclose(np.diff(found), limits.high - limits.low, 0.2)
