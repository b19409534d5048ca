"""Short, seeded versions of the simulations in benchmarks/coverage.py."""

import numpy as np
import pytest
from scipy.stats import norm

import catenary as ct

LM, NOISE = ct.LevenbergMarquardt(), 0.1
DECAY = ct.formula(lambda x, a, k: a * np.exp(-k * x), {"a": 1.0, "k": 0.1})
SMALL, WIDE = ct.mlp(1, 5, 1, ct.tanh), ct.mlp(6, 20, 1, ct.tanh)


def wave(X):
    return np.sin(3 * X[:, 0])


def surface(X):
    return np.sin(2 * X[:, 0] * X[:, 1]) + X[:, 2] ** 2 - X[:, 3]


def draw(model, truth, rows, rng):
    X = rng.uniform(-1, 1, (rows, model.input_size.dim))
    return X, truth(X) + rng.normal(0, NOISE, rows)


def coverage(fit, truth, rng):
    """The noise is known here, so the chance of each interval is exact."""
    X, _ = draw(fit.model, truth, 100, rng)
    low, high = norm.cdf(fit.interval(X), truth(X), NOISE)
    return np.mean(high - low)


@pytest.mark.parametrize(
    ("model", "truth", "rows", "repeats", "options"),
    [
        (ct.affine(1, 1), lambda X: 1 + 2 * X[:, 0], 8, 200, {}),
        (DECAY, lambda X: 2 * np.exp(-1.5 * X[:, 0]), 200, 20, {}),
        (DECAY, lambda X: 2 * np.exp(-1.5 * X[:, 0]), 200, 20, {"cost": ct.huber(0.1)}),
        (SMALL, wave, 200, 20, {"trainer": LM}),
        (SMALL, wave, 200, 20, {}),
        (WIDE, surface, 300, 15, {"trainer": LM, "validation": 0.33, "patience": 3}),
    ],
)
def test_prediction_intervals_cover(model, truth, rows, repeats, options):
    rng, shares = np.random.default_rng(0), []
    for seed in range(repeats):
        fit = ct.fit(model, *draw(model, truth, rows, rng), seed=seed, **options)
        shares.append(coverage(fit, truth, rng))
    assert 0.93 <= np.mean(shares) <= 0.97


@pytest.mark.parametrize("trainer", [LM, ct.Adam(epochs=20)])
def test_a_wide_network_on_few_rows_refuses_until_it_is_calibrated(trainer):
    rng = np.random.default_rng(0)
    X, y = draw(WIDE, surface, 300, rng)
    fit = ct.fit(WIDE, X, y, trainer=trainer, callback=lambda epoch, *_: epoch == 20)
    for ask in (fit.interval, lambda X: fit.interval(X, kind="mean"), lambda _: fit.covariance):
        with pytest.raises(ct.UncertaintyError, match="calibrate"):
            ask(X)
    shares = [
        coverage(fit.calibrate(*draw(WIDE, surface, 199, rng)), surface, rng) for _ in range(30)
    ]
    assert 0.93 <= np.mean(shares) <= 0.97


def test_a_networks_intervals_follow_each_outputs_noise_and_the_weights():
    rng = np.random.default_rng(0)
    x, sigma = rng.uniform(-1, 1, 3000), np.outer(rng.uniform(0.5, 2, 3000), [0.01, 1])
    y = np.column_stack([x * x, 100 * x]) + rng.normal(size=sigma.shape) * sigma
    weights = sigma[:, 0] ** -2
    fit = ct.fit(ct.mlp(1, 5, 2, ct.tanh), x, y, weights=weights, trainer=LM)
    low, high = fit.interval(x, weights=weights)
    np.testing.assert_allclose(high - low, 2 * 1.96 * sigma, rtol=0.1)


def test_weighted_logistic_errors_match_the_spread_of_the_estimates():
    rng, model, estimates, errors = np.random.default_rng(0), ct.affine(1, 1) >> ct.logistic, [], []
    x, weights = rng.normal(size=600), rng.choice([1, 10], 600, p=[0.8, 0.2])
    for _ in range(200):
        fit = ct.fit(model, x, x > rng.logistic(size=600), weights=weights)
        estimates.append(fit.params)
        errors.append(fit.standard_errors)
    np.testing.assert_allclose(np.mean(errors, axis=0), np.std(estimates, axis=0), rtol=0.15)
