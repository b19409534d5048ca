"""Fits without starting values, in awkward units."""

import numpy as np
import pytest
from curves import T, decay, drawn, quietly
from numpy.testing import assert_allclose, assert_array_equal

import catenary as ct
from catenary import shapes

RNG = np.random.default_rng(1)
X = np.linspace(0, 10, 200)
NOISE = RNG.normal(0, 0.01, 200)
UNKNOWN = ct.formula(decay)


@pytest.mark.parametrize(("t_unit", "y_unit"), [(1, 1), (1e-9, 1e12), (1e7, -1e-8)])
def test_units_do_not_matter(t_unit, y_unit):
    y = drawn()[1]
    known = ct.fit(UNKNOWN, T, y, start={"a": 5, "k": 1, "c": 1})
    fit = ct.fit(UNKNOWN, T * t_unit, y * y_unit)
    assert_allclose(fit.params / [y_unit, 1 / t_unit, y_unit], known.params, 1e-6)


def test_the_seed_decides_the_answer():
    first, second = (ct.fit(UNKNOWN, T, drawn()[1], seed=3).params for _ in range(2))
    assert_array_equal(first, second)


def test_bounds_and_fixed_values_hold():
    model = UNKNOWN.with_params(k=ct.Param(low=2, high=3), c=ct.Param(1, fixed=True))
    assert_allclose(quietly(ct.fit, model, T, decay(T, 5, 1, 1)).params[1:], [2, 1])


def test_a_known_start_picks_the_peak_and_the_rest_are_found():
    y = shapes.gaussian.predict([2, 3, 0.3], X) + shapes.gaussian.predict([5, 7, 0.3], X)
    fit = quietly(ct.fit, shapes.gaussian.with_params(center=3.1), X, y)
    assert_allclose(fit.params, [2, 3, 0.3], 1e-4)


@pytest.mark.parametrize("cost", [ct.poisson, ct.huber(1.0), ct.absolute_error])
def test_other_costs(cost):
    y = np.random.default_rng(0).poisson(decay(X, 5000, 0.7, 300))
    assert_allclose(ct.fit(UNKNOWN, X * 1e-6, y, cost=cost).params, [5000, 0.7e6, 300], 0.03)


def test_a_width_comes_out_positive_and_terms_in_order():
    def peaks(x, a, m, w, b, n, v):
        return a * np.exp(-(((x - m) / w) ** 2)) + b * np.exp(-(((x - n) / v) ** 2))

    truth = [1, 3, 0.5, 4, 7, 0.8]
    for seed in range(3):
        fit = ct.fit(ct.formula(peaks), X, peaks(X, *truth) + NOISE, seed=seed)
        assert_allclose(fit.params, truth, 0.02)


def test_a_fast_wave_on_many_points_is_not_aliased():
    def wave(x, a, f, p, o):
        return a * np.sin(2 * np.pi * f * x + p) + o

    x = np.arange(10_000) / 1000
    y = wave(x, 2, 24.5, 0.4, 1) + np.random.default_rng(0).normal(0, 0.2, len(x))
    assert_allclose(ct.fit(ct.formula(wave), x, y).params, [2, 24.5, 0.4, 1], 0, 0.01)


def test_a_different_minimum_that_fits_as_well_is_named():
    y = shapes.gaussian.predict([2, 3, 0.3], X) + shapes.gaussian.predict([2, 7, 0.3], X)
    with pytest.warns(ct.ConvergenceWarning, match="fits as well|pattern"):
        fit = ct.fit(shapes.gaussian, X, y.ravel() + NOISE)
    assert min(abs(fit.values["center"] - np.array([3, 7]))) < 0.01


def test_the_search_works_on_a_sample_of_many_rows():
    t = np.linspace(0, 5e3, 200_000)
    y = decay(t, 5, 1e-3, 1) + np.random.default_rng(0).normal(0, 0.05, len(t))
    assert_allclose(ct.fit(UNKNOWN, t, y).params, [5, 1e-3, 1], 2e-3)


def test_an_untraced_function():
    def python(t, a, k):
        return np.array([a * np.exp(-k * float(x)) for x in t])

    fit = ct.fit(ct.untraced(python), T * 1e4, decay(T, 5e-6, 1, 0))
    assert_allclose(fit.params, [5e-6, 1e-4], 1e-6)


def test_a_few_counts_far_apart():
    x, counts = np.arange(41.0), np.bincount([10, 15, 16, 20], minlength=41)
    fit = ct.fit(shapes.gaussian, x, counts, cost=ct.poisson)
    assert_allclose(fit.params[1:], [15.25, np.std([10, 15, 16, 20])], 1e-3)


def test_fringes_in_the_reciprocal_of_the_input():
    def airy(x, a, f, d):
        return a / (1 + f * np.sin(2 * np.pi * d / x) ** 2)

    x = np.linspace(600e-9, 700e-9, 200)
    fit = ct.fit(ct.formula(airy), x, airy(x, 0.9, 12, 2.1e-5) + NOISE)
    assert_allclose(fit.params / [0.9, 12, 2.1e-5], 1, 0.02)


def test_many_weak_waves_of_any_frequency():
    rng = np.random.default_rng(0)
    frequencies = rng.uniform(0.5, 8, (100, 1))
    Y = np.sin(2 * np.pi * frequencies * X + rng.uniform(0, 7, (100, 1)))
    fits = ct.fit_each(shapes.sine, X, Y + rng.normal(size=Y.shape))
    assert_allclose(fits.values["frequency"], frequencies[:, 0], 0, 0.03)


def test_many_series_whose_peaks_lie_anywhere():
    truth = np.random.default_rng(0).uniform([1e6, 1, 0.1], [9e6, 9, 0.5], (300, 3))
    Y = np.array([shapes.gaussian.predict(x, X).ravel() for x in truth])
    Y += np.random.default_rng(1).normal(0, 1e4, Y.shape)
    assert_allclose(ct.fit_each(shapes.gaussian, X, Y).params, truth, 0.03)
