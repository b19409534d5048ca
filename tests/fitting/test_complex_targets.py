"""Fits to complex targets, against SciPy on the real and imaginary parts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit

import catenary as ct

W = np.geomspace(0.03, 300, 40)
START = {"r0": 0.5, "r1": 3.0, "tau": 0.2, "n": 0.9}
NOISE = np.random.default_rng(0).normal(0, 0.02, (2, len(W), 2)) @ [1, 1j]


def cole(w, r0, r1, tau, n):
    return r0 + r1 / (1 + (1j * w * tau) ** n)


Y = cole(W, 1, 4, 0.3, 0.8) + NOISE[0]


def peer(w, y, sigma=None):
    return curve_fit(
        lambda _, *p: cole(w, *p).view(float),
        None,
        y.view(float),
        list(START.values()),
        sigma,
        sigma is not None,
        xtol=1e-14,
        ftol=1e-14,
    )


@pytest.mark.parametrize("make", [ct.formula, ct.untraced])
@pytest.mark.parametrize("sigma", [None, 0.01 * abs(Y), 0.01 * abs(Y) + 0.03j, 0.01 + 0.03j])
def test_estimates_and_errors_with_a_missing_point(make, sigma):
    y, kept = Y.copy(), np.arange(len(W)) != 5
    y[5] = np.nan
    fit = ct.fit(make(cole, START), W, y, sigma=sigma)
    both = None if sigma is None else (sigma * (1 + 1j * np.isrealobj(sigma)) + 0 * W)[kept]
    values, covariance = peer(W[kept], Y[kept], None if both is None else both.view(float))
    assert_allclose(fit.params, values, 1e-6)
    assert_allclose(fit.covariance, covariance, 1e-4)
    assert_allclose(fit.predict(W), cole(W, *fit.params), 1e-13)
    low, high = fit.interval(W, sigma=sigma)
    assert ((low - Y).view(float) < 0).mean() > 0.8 < ((high - Y).view(float) > 0).mean()


def test_the_two_parts_have_one_noise_and_it_is_saved(tmp_path):
    ct.fit(ct.formula(cole, START), pd.Series(W), pd.Series(Y)).save(tmp_path / "fit")
    fit = ct.load(tmp_path / "fit")
    deviation = np.sqrt((abs(fit.predict(W) - Y) ** 2).sum() / (2 * len(W) - 4))
    assert_allclose(dict(fit.uncertainty.goodness)["residual deviation"], deviation)
    assert isinstance(fit.predict(1.0), complex) and fit.interval(1.0, kind="mean")[0].imag < 0
    assert fit.calibrate(W, Y).interval(W)[0].shape == W.shape


def test_two_complex_outputs_each_have_their_own_noise(tmp_path):
    model = ct.formula(lambda w, a, b: [a / (1 + 1j * w * b), a * 1j * b], {"a": 1, "b": 1})
    y = pd.DataFrame(model.predict([2, 0.5], W) + (NOISE * [[1], [30]]).T, columns=["u", "v"])
    ct.fit(model, W, y).save(tmp_path / "fit")
    a, b, c, d = np.sqrt(ct.load(tmp_path / "fit").uncertainty.noise.variance)
    assert_allclose([a, c], [b, d])
    assert 20 < c / a < 45


def test_real_and_complex_do_not_mix():
    with pytest.raises(ct.DataError, match="y is real"):
        ct.fit(ct.formula(cole, START), W, Y.real)
    with pytest.raises(ct.DataError, match="y is complex"):
        ct.fit(ct.affine(1, 1), W, Y)
