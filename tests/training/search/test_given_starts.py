"""A given start is tried first, and a search follows only if that fit is in doubt."""

import numpy as np
import pytest
from curves import DECAY, T, drawn, quietly
from numpy.testing import assert_allclose

import catenary as ct
from catenary.training.search import evolution

X = np.linspace(0, 100, 300)
NOISE = np.random.default_rng(0).normal(0, 0.01, 300)


def peak(x, a, m, w, c):
    return a * np.exp(-0.5 * ((x - m) / w) ** 2) + c


def wave(x, w):
    return np.sin(w * x)


def test_an_isotherm_does_not_end_as_a_flat_line():
    model = ct.formula(lambda x, q, b: q * b * x / (1 + b * x), {"q": 1, "b": 0.5})
    fit = ct.fit(model, [10, 30, 50, 70, 100, 125], [155, 250, 270, 330, 320, 323])
    assert_allclose(fit.params, [366.278, 0.072102], 1e-5)


def test_a_saturation_does_not_end_across_its_pole():
    s, model = (
        np.linspace(0.1, 10, 30),
        ct.formula(lambda s, v, K: v * s / (K + s), {"v": 1, "K": 1}),
    )
    assert_allclose(ct.fit(model, s, 1000 * s / (2 + s)).params, [1000, 2], 1e-8)


def test_a_wrong_frequency_is_replaced_and_the_summary_says_so():
    fit = ct.fit(ct.formula(wave, {"w": 1.5}), X, np.sin(1.759 * X))
    assert_allclose(fit.params, [1.759], 1e-8)
    assert "search" in " ".join(str(fit.summary()).split())


def test_start_in_fit_means_exactly_there():
    with pytest.warns(ct.ConvergenceWarning):
        fit = ct.fit(ct.formula(wave), X, np.sin(1.759 * X), start={"w": 1.5})
    assert_allclose(fit.params, [1.4915], 1e-4)


def test_an_edge_without_a_derivative_moves():
    def step(x, edge, left, right):
        return np.where(x < edge, left, right)

    x, model = np.arange(1000.0), ct.formula(step, {"edge": 500, "left": 0, "right": 1})
    edge, *levels = ct.fit(model, x, step(x, 250, 2, 7)).params
    assert 249 < edge <= 250
    assert_allclose(levels, [2, 7])


def test_a_peak_that_starts_far_from_the_data():
    model = ct.formula(peak, {"a": 1, "m": -4000, "w": 2, "c": 0})
    assert_allclose(ct.fit(model, X, peak(X, 3, 61, 4, 1) + NOISE).params, [3, 61, 4, 1], 5e-3)


def test_a_start_where_the_formula_is_undefined():
    model = ct.formula(lambda x, a, b: a * np.log(x - b), {"a": 1, "b": 50})
    assert_allclose(ct.fit(model, X, 2 * np.log(X + 7)).params, [2, -7], 1e-7)


def test_a_start_on_the_smaller_of_two_peaks_stays_and_hears_of_the_larger():
    y = peak(X, 2, 20, 3, 0) + peak(X, 5, 70, 3, 0) + NOISE
    with pytest.warns(ct.ConvergenceWarning, match=r"lower one at a = .*, m = (70|69\.9)"):
        fit = ct.fit(
            ct.formula(peak, {"a": 2, "m": 21, "w": 3, "c": ct.Param(0, fixed=True)}), X, y
        )
    assert_allclose(fit.params[:3], [2, 20, 3], 5e-3)


def test_a_sound_fit_is_not_searched(monkeypatch):
    monkeypatch.delattr(evolution, "lowest_minima")
    assert ct.fit(DECAY, T, drawn()[1], engine="numpy").status == "converged"


def test_of_equivalent_answers_the_nearest_to_the_start():
    fit = quietly(ct.fit, ct.formula(lambda x, w: np.cos(w * x), {"w": -1.5}), X, np.cos(1.759 * X))
    assert_allclose(fit.params, [-1.759], 1e-8)
