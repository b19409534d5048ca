"""Errors in the inputs, against odrpack, and correlated errors, against SciPy and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from odrpack import odr_fit
from scipy.optimize import curve_fit

import catenary as ct

LINE = ct.formula(lambda x, a, b: a + b * x)
# Pearson's points (1901) with York's weights (1966).
X = np.array([0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4])
Y = np.array([5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5])
YORK = {
    "x_sigma": np.array([1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1]) ** -0.5,
    "sigma": np.array([1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]) ** -0.5,
}
TIGHT = {"sstol": 1e-15, "partol": 1e-15, "maxit": 500, "diff_scheme": "central"}


def peak(x, height, center, width):
    return height * np.exp(-0.5 * ((x - center) / width) ** 2)


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def test_yorks_line(tmp_path):
    ct.fit(LINE, X, Y, **YORK).save(tmp_path / "york")
    fit = ct.load(tmp_path / "york")
    assert_allclose(fit.params, [5.4799, -0.48053], 1e-5)
    assert_allclose(fit.standard_errors, [0.29497, 0.057985], 1e-4)
    assert dict(fit.uncertainty.goodness)["chi-square"] == pytest.approx(11.866, abs=1e-3)
    assert_allclose(fit.predict(X), fit.params @ [X**0, X])

    def chi_square(b):  # the effective variance is exact for a line
        weights = 1 / (YORK["sigma"] ** 2 + (b * YORK["x_sigma"]) ** 2)
        return weights @ (Y - b * X - np.average(Y - b * X, weights=weights)) ** 2

    ends = fit.profile(X, Y, **YORK)["b"]
    assert_allclose([chi_square(b) - chi_square(fit.params[1]) for b in ends], 3.84146, 1e-5)
    assert_allclose(fit.bootstrap(X, Y, **YORK).interval()["b"], ends, 0.04)
    with pytest.raises(ValueError, match="x_sigma="):
        fit.profile(X, Y, sigma=YORK["sigma"])
    with pytest.raises(ValueError, match="cannot be resumed"):
        fit.resume(X, Y, sigma=YORK["sigma"])


@pytest.mark.parametrize("make", [ct.formula, ct.untraced])
@pytest.mark.parametrize(("function", "truth"), [(peak, [9, 4, 1]), (decay, [9, 0.7, 1])])
def test_curves_agree_with_odrpack(make, function, truth):
    rng, t = np.random.default_rng(0), np.linspace(0, 8, 40)
    x_sigma, sigma = rng.uniform(0.05, 0.15, 40), rng.uniform(0.1, 0.3, 40)
    x, y = rng.normal(t, x_sigma), rng.normal(function(t, *truth), sigma)
    weights = {"weight_x": x_sigma**-2, "weight_y": sigma**-2}
    peer = odr_fit(lambda x, p: function(x, *p), x, y, 1.0 * np.array(truth), **weights, **TIGHT)
    fit = ct.fit(make(function), x, y, sigma=sigma, x_sigma=x_sigma)
    assert_allclose(fit.params, peer.beta, 1e-6)
    assert_allclose(fit.covariance, peer.cov_beta, 1e-4)
    assert dict(fit.uncertainty.goodness)["chi-square"] == pytest.approx(peer.sum_square)


def test_several_inputs_and_outputs_agree_with_odrpack():
    def both(u, v, a, b, c):
        return [a * u * v + b, c * np.sqrt(u) + a * v]

    rng = np.random.default_rng(1)
    exact = rng.uniform(1, 3, (2, 30))
    x, y = rng.normal(exact, [[0.05], [0.1]]), rng.normal(both(*exact, 2, 1, 3), 0.1)
    weights = {"weight_x": np.array([400.0, 100.0]), "weight_y": 100.0}
    peer = odr_fit(lambda x, p: np.array(both(*x, *p)), x, y, np.ones(3), **weights, **TIGHT)
    model, frame = ct.formula(both, inputs=["u", "v"]), pd.DataFrame({"v": x[1], "u": x[0]})
    fit = ct.fit(model, frame, y.T, sigma=0.1, x_sigma={"v": 0.1, "u": 0.05})
    assert_allclose(fit.params, peer.beta, 1e-6)
    assert_allclose(fit.covariance, peer.cov_beta, 1e-4)


def test_exact_inputs_missing_targets_and_times():
    plain = ct.fit(LINE, X, Y, sigma=0.3)
    assert_allclose(ct.fit(LINE, X, Y, sigma=0.3, x_sigma=0).covariance, plain.covariance)
    expected = ct.fit(LINE, X[:-1], Y[:-1], sigma=0.3, x_sigma=0.5)
    times = np.datetime64("2024-01-01") + (X * 86400).round().astype("m8[s]")
    fit = ct.fit(LINE, times, np.r_[Y[:-1], np.nan], sigma=0.3, x_sigma=np.timedelta64(12, "h"))
    assert_allclose(fit.to_frame(), expected.to_frame(), 1e-7)
    assert fit.missing == 1


T = np.linspace(0, 6, 30)
COVARIANCE = 0.04 * np.exp(-abs(T - T[:, None])) + np.diag(0.002 * (1 + T))
NOISY = np.random.default_rng(2).multivariate_normal(decay(T, 5, 0.8, 1), COVARIANCE)


@pytest.mark.parametrize("make", [ct.formula, ct.untraced])
def test_correlated_errors_agree_with_curve_fit(make):
    fit = ct.fit(make(decay), T, NOISY, noise_covariance=COVARIANCE)
    values, covariance = curve_fit(decay, T, NOISY, [5, 1, 1], COVARIANCE, True, xtol=1e-13)
    assert_allclose(fit.params, values, 1e-6)
    assert_allclose(fit.covariance, covariance, 1e-4)
    assert_allclose(fit.predict(T), decay(T, *fit.params))
    assert np.all(np.less(*fit.interval(T, sigma=0.2)))


def test_a_line_with_correlated_errors_and_a_gap_is_generalized_least_squares(tmp_path):
    y, kept = np.where(T[4] == T, np.nan, NOISY - decay(T, 5, 0.8, 1) + T), T[4] != T
    peer = sm.GLS(y[kept], np.c_[T, T**0][kept], COVARIANCE[kept][:, kept])
    peer = peer.fit(cov_type="fixed scale")
    ct.fit(ct.dense(1), T, y, noise_covariance=COVARIANCE).save(tmp_path / "line")
    fit = ct.load(tmp_path / "line")
    assert_allclose(fit.to_frame()[["low", "high"]], peer.conf_int(), 1e-7)
    for found, tolerance in (
        (fit.profile(T, y, noise_covariance=COVARIANCE), 1e-6),
        (fit.bootstrap(T, y, 4000, noise_covariance=COVARIANCE).interval(), 0.2),
    ):
        gaps = np.array([np.ravel(low_high) for low_high in found.values()]) - peer.conf_int()
        assert abs(gaps / peer.bse[:, None]).max() < tolerance


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x_sigma": 0.1}, "needs sigma too"),
        ({"x_sigma": [0.1, 0.2], "sigma": 1}, "must be one number"),
        ({"x_sigma": -X, "sigma": 1}, "at row 1"),
        ({"x_sigma": {"t": 1}, "sigma": 1}, "inputs are named"),
        ({"x_sigma": 1, "sigma": 1, "validation": 0.2}, "without validation"),
        ({"noise_covariance": np.eye(10), "sigma": 1}, "all of the noise"),
        ({"noise_covariance": np.ones(10)}, "must have shape"),
        ({"noise_covariance": np.ones((10, 10))}, "not positive definite"),
        ({"noise_covariance": np.tri(10)}, "not symmetric"),
        ({"noise_covariance": np.eye(10) * np.nan}, "must be finite"),
    ],
    ids=range(10),
)
def test_mistakes(options, message):
    with pytest.raises(ValueError, match=message):
        ct.fit(LINE, X, Y, **options)
