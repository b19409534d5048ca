"""Each series ends where `fit` ends, with the same errors."""

import numpy as np
import pytest
from curves import BOUNDED, DECAY, T, decay, drawn, quietly
from numpy.testing import assert_allclose

import catenary as ct

RNG = np.random.default_rng(1)
_, Y = drawn(12)
SPREADS = RNG.uniform(0.5, 2, Y.shape)
COUNTS = RNG.poisson(20 * drawn(12, noise=0)[1]).astype(float)
COUNTS[::3] *= 7  # these are overdispersed
BRIGHT = DECAY.with_params(a=80.0, c=15.0)
PAIR = ct.formula(
    lambda t, a, k: [a * np.exp(-k * t), 100 * a * (1 - np.exp(-k * t))], {"a": 4.0, "k": 0.9}
)
PAIRS = PAIR.predict([5, 1.2], T) + RNG.normal(size=(12, 32, 2)) @ [[0.01, 1], [0, 20]]
GAPS = np.where(RNG.random(Y.shape) < 0.2, np.nan, Y)
CASES = {
    "plain": (DECAY, Y, {}),
    "missing": (DECAY, GAPS, {}),
    "weights": (DECAY, Y, {"weights": SPREADS * (SPREADS > 0.7)}),
    "sigma": (DECAY, Y, {"sigma": SPREADS / 20}),
    "bounds": (BOUNDED, Y - 0.9, {}),
    "fixed": (DECAY.with_params(c=ct.Param(1.0, fixed=True)), Y, {}),
    "Poisson": (BRIGHT, COUNTS, {"cost": ct.poisson}),
    "weighted Poisson": (BRIGHT, COUNTS, {"cost": ct.poisson, "weights": SPREADS}),
    "Huber": (DECAY, Y + 3 * (SPREADS > 1.9), {"cost": ct.huber(0.1)}),
    "own cost": (DECAY, Y, {"cost": ct.cost(lambda f, y: np.sqrt(1 + 100 * (f - y) ** 2))}),
    "penalty": (
        DECAY.with_params(a=ct.Param(4.0, penalized=True)),
        Y,
        {"cost": ct.regularize(ct.squared_error, 1e-4)},
    ),
    "two outputs": (PAIR, PAIRS, {}),
    "line": (ct.dense(1), Y, {}),
    "logistic": (ct.dense(1) >> ct.logistic, 1.0 * (Y * SPREADS > 2), {}),
}


def assert_as_fit(fits, model, X, Y, rtol=1e-6, **options):
    for k, y in enumerate(Y):
        own = {name: x[k] if isinstance(x, np.ndarray) else x for name, x in options.items()}
        fit, ours = quietly(ct.fit, model, X, y, **own), fits[k]
        assert ours.status == fit.status
        assert_allclose(ours.params, fit.params, rtol, 1e-9)
        assert_allclose(ours.standard_errors, fit.standard_errors, 10 * rtol)
        for name, error in fit.errors.items():
            assert_allclose(fits.errors[name][k], error, 10 * rtol)
        sizes = np.outer(*[np.where(fit.standard_errors > 0, fit.standard_errors, 1)] * 2)
        assert_allclose(ours.covariance / sizes, fit.covariance / sizes, 0, 10 * rtol)


@pytest.mark.parametrize("name", CASES)
def test_estimates_and_errors(name):
    model, targets, options = CASES[name]
    assert_as_fit(quietly(ct.fit_each, model, T, targets, **options), model, T, targets, **options)


@pytest.mark.parametrize("name", ["bounds", "Poisson"])
def test_without_native_code(name):
    model, targets, options = CASES[name]
    fits = quietly(ct.fit_each, model, T, targets, engine="numpy", **options)
    assert_as_fit(fits, model, T, targets, **options)


@pytest.mark.parametrize("name", ["plain", "weights", "sigma"])
def test_one_series_is_an_ordinary_fit(name):
    model, targets, options = CASES[name]
    ours = ct.fit_each(model, T, targets, **options)[2]
    own = {name: x[2] for name, x in options.items()}
    fit, new = ct.fit(model, T, targets[2], **own), {"sigma": 0.1} if "sigma" in own else {}
    assert fit.uncertainty.robust is None
    assert_allclose(ours.interval(T, **new), fit.interval(T, **new), 1e-6)
    assert ours.summary().splitlines()[2:] == fit.summary().splitlines()[2:]
    assert_allclose(ours.history["cost"][-1], fit.history["cost"][-1], 1e-9)
    assert_allclose(ours.resume(T, targets[2], **own).params, fit.params, 1e-7)


def test_single_precision_and_series_that_it_cannot_hold():
    targets = np.vstack([Y, 1e25 * Y[:1]])
    fits = ct.fit_each(DECAY, T, targets, dtype=np.float32)
    assert_as_fit(fits, DECAY, T, Y, 1e-4)
    assert_allclose(fits.params[-1], ct.fit(DECAY, T, targets[-1]).params, 1e-7)


@pytest.mark.parametrize("points", [211, 1301])  # the longer fill the vectors by themselves
def test_long_series_with_a_remainder_and_many_parameters(points):
    def peaks(x, h, m, w):
        return np.sum(h * np.exp(-(((x - m) / w) ** 2)))

    x, truth = (
        np.linspace(0, 12, points),
        [np.arange(1.0, 6), np.arange(2.0, 12, 2), np.full(5, 0.6)],
    )
    model = ct.formula(peaks, dict(zip("hmw", truth, strict=True)))
    targets = model.predict(model.init() * 1.02, x).T + 0.02 * RNG.normal(size=(3, points))
    assert_as_fit(ct.fit_each(model, x, targets), model, x, targets)


def test_a_formula_that_loses_digits_goes_to_the_careful_solver():
    years = np.arange(1990.0, 2022)
    quartic = ct.formula(lambda x, b: np.polyval(b, x), {"b": np.zeros(5)})
    fits = ct.fit_each(quartic, years, Y[:3])
    for k in range(3):
        expected = np.polynomial.Polynomial.fit(years, Y[k], 4)(years)
        assert_allclose(fits[k].predict(years), expected, 1e-4)
    assert np.isfinite(fits.errors["b"]).all()


def test_small_networks_in_any_units():
    x = np.linspace(0, 500, 64)
    units = np.array([1e-6, 1, 1e6])[:, None]
    clean = np.sin(x / 100 + np.arange(3)[:, None]) + 10
    fits = ct.fit_each(
        ct.mlp(1, 5, 1, ct.tanh), x, units * (clean + 0.01 * RNG.normal(size=(3, 64)))
    )
    assert set(fits.status) == {"converged"}
    assert abs(fits.predict(x) / units - clean).max() < 0.03


def test_models_that_lanes_do_not_suit_are_fitted_one_by_one():
    labels = np.digitize(Y[:2] * SPREADS[:2], [1.5, 2.5])
    model = ct.affine(1, 3) >> ct.softmax
    fits = ct.fit_each(model, T, np.eye(3)[labels])
    assert_allclose(fits.predict(T)[1], ct.fit(model, T, labels[1]).predict(T), atol=1e-7)


def test_a_start_for_each_fit_is_taken_exactly():
    wave, w = ct.formula(lambda t, w: np.sin(w * t)), np.array([3.0, 9.0, 15.0])
    targets = np.sin(np.outer(w, T))
    for start in ({"w": w + 0.1}, w[:, None] + 0.1, ct.fit_each(wave, T, targets)):
        assert_allclose(ct.fit_each(wave, T, targets, start=start).values["w"], w)
    with pytest.warns(ct.ConvergenceWarning, match="Of 3 series, 2 "):
        assert ct.fit_each(wave, T, targets, start=[3.1]).status[0] == "converged"


def test_the_errors_cover():
    truth, targets = drawn(4000)
    fits = ct.fit_each(DECAY, T, targets)
    errors = np.column_stack([*fits.errors.values()])
    assert_allclose(np.mean(abs(fits.params - truth) < 2.045 * errors, axis=0), 0.95, atol=0.012)
    assert_allclose(fits.predict(T), decay(T, *fits.params.T[..., None]))


def test_complex_numbers_times_and_python_functions():
    hours = np.datetime64("2024-05-01") + (T * 3600e3).round().astype("m8[ms]")
    timed = ct.fit_each(DECAY, hours, Y)
    assert_allclose(timed.predict(hours), ct.fit_each(DECAY, T, Y).predict(T), 1e-5)
    python = ct.untraced(decay, {"a": 4.0, "k": 0.9, "c": 0.5})
    assert_as_fit(fits := ct.fit_each(python, T, Y[:2]), DECAY, T, Y[:2], 1e-5)
    assert_allclose(fits.predict(T), timed.predict(T)[:2], 1e-5)
    ringing = ct.formula(lambda t, a, k, w: a * np.exp((1j * w - k) * t), {"a": 1, "k": 1, "w": 2})
    waves = 2 * np.exp((2.2j - 0.5) * T) + 0.02 * RNG.normal(size=(3, 32, 2)) @ [1, 1j]
    assert_as_fit(fits := ct.fit_each(ringing, T, waves), ringing, T, waves)
    assert abs(fits.predict(T) - waves).max() < 0.1
