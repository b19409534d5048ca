"""A prediction interval's width follows the noise, so that it covers all along the curve."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

import catenary as ct

SIMULATIONS = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "unequal_noise.py")
CASES, DECAY, END, LINE = (SIMULATIONS[x] for x in ("CASES", "DECAY", "END", "LINE"))
RELATIVE = CASES["a decay over two decades, 10% noise"]
X = np.linspace(0, END, 400)
CURVE = 100 * np.exp(-X)


def assert_covers(ends, curve, deviations, low=0.9, high=0.985):
    """In each fifth of the rows, by the chance that normal noise stays within the ends."""
    below, within = ndtr((np.array(ends) - curve) / deviations)
    shares = (within - below).reshape(5, -1).mean(axis=1)
    assert low < shares.min() and shares.max() < high, shares


@pytest.mark.parametrize("name", [x for x in CASES if "jumps" not in x])
def test_each_fifth_is_covered(name):
    shares = CASES[name].coverage(200, 25, seed=0)
    assert shares.min() > 0.92 and shares.max() < 0.975


def test_counts_by_least_squares_and_by_calibration():
    rng, shares = np.random.default_rng(0), []
    for _ in range(10):
        y, held, *new = rng.poisson(10 * CURVE, (22, 400))
        fits = ct.fit(DECAY, X, y), ct.fit(DECAY, X, y, cost=ct.poisson).calibrate(X, held)
        ends = [fit.interval(X) for fit in fits]
        shares.append([((low <= new) & (new <= high)).reshape(20, 5, -1) for low, high in ends])
    assert_allclose(np.mean(shares, axis=(0, 2, 4)), 0.95, atol=0.02)


def test_equal_noise_keeps_the_textbook_interval():
    rng, x, same = np.random.default_rng(0), X[::10], 0
    for y in rng.normal(2 * x + 1, 1, (200, 40)):
        peer = sm.OLS(y, np.c_[x, x**0]).fit().get_prediction().conf_int(obs=True)
        same += np.allclose(ct.fit(ct.dense(1), x, y).interval(x), peer.T, rtol=1e-9)
    assert same >= 196


def test_the_input_that_matters_is_found_and_named():
    rng = np.random.default_rng(0)
    rows = rng.uniform(size=(1000, 6))
    rows[:, 4].sort()
    curve, deviations = rows @ [1, 2, 3, 4, 0, 5], 0.02 + rows[:, 4]
    fit = ct.fit(ct.dense(1), rows, rng.normal(curve, deviations))
    assert_covers(fit.interval(rows), curve, deviations)
    assert "The noise changes with input 4" in fit.summary()


def test_a_network_follows_the_noise_too():
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 2000)
    curve, deviations = np.sin(3 * x), 0.3 + 0.25 * x
    fit = ct.fit(ct.mlp(1, 8, 1, ct.tanh), x, rng.normal(curve, deviations))
    assert_covers(fit.interval(x), curve, deviations)


def test_each_output_has_its_own_noise_and_may_have_gaps():
    rng = np.random.default_rng(0)
    model = ct.formula(lambda x, a, k: [a * np.exp(-k * x), k * x], {"a": 100.0, "k": 1.0})
    curves, deviations = np.c_[CURVE, X], np.c_[CURVE / 10, 0.3 + 0 * X]
    Y = np.where(rng.random((400, 2)) < 0.1, np.nan, rng.normal(curves, deviations))
    ends = np.array(ct.fit(model, X, Y).interval(X))
    for k in range(2):
        assert_covers(ends[..., k], curves[:, k], deviations[:, k])


def test_complex_noise_goes_with_the_modulus():
    rng, curve = np.random.default_rng(0), CURVE * np.exp(5j * X)
    model = ct.formula(lambda x, a, k, w: a * np.exp((1j * w - k) * x), {"a": 90, "k": 1, "w": 5})
    ends = np.array(
        ct.fit(model, X, curve + CURVE / 20 * ([1, 1j] @ rng.normal(size=(2, 400)))).interval(X)
    )
    for part in (np.real, np.imag):
        assert_covers(part(ends), part(curve), CURVE / 20, high=0.995)


def test_a_sigma_of_the_wrong_shape_is_widened_and_never_narrowed():
    y = np.random.default_rng(0).normal(CURVE, CURVE / 10)
    fit = ct.fit(DECAY, X, y, sigma=1.0)
    low, high = fit.interval(X, sigma=1.0)
    assert_covers((low[:160], high[:160]), CURVE[:160], CURVE[:160] / 10)
    assert (high - low > 2 * 1.96).all() and high[-1] - low[-1] < 2 * 2.1
    assert fit.robust_errors["a"] > 5 * fit.errors["a"]


@pytest.mark.parametrize("are_precisions", [True, False])
def test_a_row_without_a_weight_has_the_noise_of_the_rest(are_precisions):
    rng = np.random.default_rng(0)
    weights = rng.choice([1.0, 30.0], 400)
    y, *new = rng.normal(X, weights**-0.5 if are_precisions else 1, (11, 400))
    low, high = ct.fit(LINE, X, y, weights=weights).interval(X)
    assert 0.89 < np.mean((low < new) & (new < high)) < 0.97


def test_an_unknown_has_the_error_of_its_own_level():
    fit, levels = RELATIVE.fit(2000, np.random.default_rng(0)), np.array([80, 20, 5])
    assert_allclose(fit.invert(levels, kind="prediction").error, 0.1, rtol=0.1)


def test_beyond_the_data_the_noise_grows_with_the_curve_and_never_falls():
    fit = RELATIVE.fit(2000, np.random.default_rng(0))
    low, high = fit.interval([-1.0, 0.0, END, 20.0])
    widths = high - low
    assert widths[0] / widths[1] == pytest.approx(np.e, rel=0.1)
    assert widths[3] / widths[2] > 0.7


@pytest.mark.parametrize(("unit", "x_unit"), [(1e-30, 1e9), (-1e30, 1e-9)])
def test_units_and_order_do_not_matter(unit, x_unit):
    rng = np.random.default_rng(0)
    y, order = rng.normal(CURVE, CURVE / 10), rng.permutation(400)
    other = ct.fit(DECAY, X[order] * x_unit, y[order] * unit, start=[100 * unit, 1 / x_unit])
    ends = np.sort(np.array(other.interval(X * x_unit)) / unit, axis=0)
    assert_allclose(ends, ct.fit(DECAY, X, y).interval(X), rtol=1e-5)


@pytest.mark.parametrize("weights", [None, 1 / CURVE])
def test_the_widths_are_saved(weights, tmp_path):
    fit = ct.fit(DECAY, X, np.random.default_rng(0).normal(CURVE, CURVE / 10), weights=weights)
    fit.save(tmp_path / "fit")
    for options in ({}, {"kind": "mean"}, {"weights": 2}):
        assert_array_equal(
            ct.load(tmp_path / "fit").interval(X, **options), fit.interval(X, **options)
        )


@pytest.mark.parametrize("change", [{"column": 1}, {"width": 0.0}, {"power": np.nan}])
def test_a_file_cannot_hold_a_function_that_is_out_of_range(change, tmp_path):
    fit = RELATIVE.fit(100, np.random.default_rng(0))
    found = fit.uncertainty._replace(variances=(fit.uncertainty.variances[0]._replace(**change),))
    with pytest.raises(ct.ModelFileError, match="variance function"):
        replace(fit, uncertainty=found).save(tmp_path / "fit")


@pytest.mark.parametrize("sigma", [None, 1.0])
def test_profiles_and_the_bootstrap_allow_for_unequal_noise(sigma):
    y = np.random.default_rng(0).normal(CURVE, CURVE / 10)
    fit = ct.fit(DECAY, X, y, sigma=sigma)
    jacobian = np.c_[CURVE / 100, -X * CURVE]
    truth = np.linalg.norm(np.linalg.pinv(jacobian)[0] * CURVE / 10)
    for limits in (fit.profile(X, y, sigma=sigma), fit.bootstrap(X, y, sigma=sigma).interval()):
        assert np.ptp(limits["a"]) == pytest.approx(2 * 1.96 * truth, rel=0.25)


def test_a_long_design_that_repeats_is_sampled_all_along():
    x, curve = np.tile(X[::50], 4096), np.tile(CURVE[::50], 4096)
    fit = ct.fit(DECAY, x, np.random.default_rng(0).poisson(curve))
    low, high = fit.interval(X[::50])
    assert_allclose(high - low, 2 * 1.96 * CURVE[::50] ** 0.5, rtol=0.1)


def test_outliers_do_not_hide_the_noise_from_a_robust_cost():
    rng = np.random.default_rng(0)
    y = rng.normal(CURVE, CURVE / 10) + 30 * (rng.random(400) < 0.02)
    fit = ct.fit(DECAY, X, y, cost=ct.absolute_error)
    assert_covers(fit.interval(X, 0.9), CURVE, CURVE / 10, 0.85, 0.97)
