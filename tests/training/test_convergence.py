"""A fit that says "converged" is at a minimum, and one that is useless says so."""

import warnings

import numpy as np
import pytest
from numpy import exp
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize

import catenary as ct

LM = ct.LevenbergMarquardt()
SECOND_ORDER = pytest.mark.parametrize("trainer", [LM, ct.LBFGS()], ids=repr)
T = np.linspace(0, 5, 60)
NOISE = np.random.default_rng(0).normal(0, 0.01, 60)


def decay(t, a, k):
    return a * exp(-k * t)


def charging(t, a, k):
    return a * (1 - exp(-k * t))


def fitted(function, guess, x, y, **options):
    names = function.__code__.co_varnames[1 : 1 + len(guess)]
    return ct.fit(ct.formula(function, dict(zip(names, guess, strict=True))), x, y, **options)


@SECOND_ORDER
def test_a_start_that_is_wrong_by_many_orders_leaves_no_mark(trainer):
    y = [3.929, 5.308, 7.240, 9.638, 12.866, 17.069, 23.192]
    x = np.arange(1790, 1851, 10)
    fit = fitted(lambda x, a, k: a * exp(k * x), [3.9, 0.05], x, y, trainer=trainer)
    assert fit.status == "converged" and fit.values["k"] == pytest.approx(0.0293421, 2e-6)


@SECOND_ORDER
@pytest.mark.parametrize("power", range(-30, 31, 4))
def test_any_amplitude_is_found_from_ones(power, trainer):
    fit = fitted(decay, [1, 1], T, 10.0**power * exp(-T / 2), trainer=trainer)
    assert fit.status == "converged"
    assert_allclose(fit.params, [10.0**power, 0.5], rtol=1e-7)


def test_a_parameter_that_runs_to_the_edge_of_its_domain_is_named_and_the_rest_are_fitted():
    x, y = [0, 2.5, 5, 10, 25], [4.91, 1.32, 1.18, 1.12, 1.09]
    with pytest.warns(ct.ConvergenceWarning, match="half"):
        fit = fitted(lambda x, top, half, n: top * x**n / (half**n + x**n), [1.06, 0.5, 1], x, y)
    assert fit.status != "converged" and fit.values["top"] == pytest.approx(1.1775, 1e-4)


@SECOND_ORDER
@pytest.mark.parametrize("unit", [1e-9, 1, 1e7])
def test_a_start_at_zeros_leaves_the_saddle(unit, trainer):
    fit = fitted(charging, [0, 0], T * unit, charging(T, 5, 1), trainer=trainer)
    assert_allclose(fit.params, [5, 1 / unit], rtol=1e-7)


def test_terms_that_start_alike_are_parted():
    y = decay(T, 3, 4) + decay(T, 2, 0.4)
    fit = fitted(lambda t, a, k, b, q: decay(t, a, k) + decay(t, b, q), [1] * 4, T, y)
    assert_allclose(sorted(fit.params), [0.4, 2, 3, 4], rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"cost": ct.huber(0.1)}, {"trainer": ct.LBFGS()}], ids=str)
def test_a_polynomial_that_an_offset_hides_is_refused(options):
    def parabola(x, a, b, c):
        return a + b * x + c * x * x

    u = np.linspace(0, 3600, 60)
    y = parabola(u, 2, 1e-3, 1e-7) + 5 * NOISE
    with pytest.raises(ct.DataError, match=r"Subtract an offset.*1700000000"):
        fitted(parabola, [1, 1, 1], 1.7e9 + u, y, **options)
    near = fitted(parabola, [1, 1, 1], 2e4 + u, y, **options)
    assert_allclose(near.predict(2e4 + u), y - 5 * NOISE, atol=0.03)


def test_a_users_robust_cost_is_minimized_from_a_fair_start():
    def wave(t, a, k, w, p):
        return a * exp(-k * t) * np.sin(w * t + p)

    y = wave(T, 5, 0.3, 4, 0.5) + 5 * NOISE + 20 * (np.arange(60) % 11 == 5)
    cauchy = ct.cost(lambda p, y: np.log1p((p - y) ** 2))
    fit, other = (
        fitted(wave, [3, 0.1, 3.7, 0.2], T, y, cost=cauchy, trainer=x) for x in (None, ct.LBFGS())
    )
    assert (fit.trainer, fit.status) == (LM, "converged") and "away" not in fit.summary()
    assert_allclose(fit.predict(T), wave(T, 5, 0.3, 4, 0.5), atol=0.1)
    assert_allclose(other.predict(T), fit.predict(T), atol=1e-6)


@pytest.mark.parametrize("amplitude", [1e-12, 1e6, 1e12])
@pytest.mark.parametrize(
    "cost",
    [
        *(ct.absolute_error, ct.quantile(0.3), ct.huber(), ct.poisson),
        *map(ct.cost, (lambda f, y: abs(f - y), lambda f, y: np.linalg.norm(f - y))),
    ],
    ids=repr,
)
def test_other_costs_find_any_amplitude_too(cost, amplitude):
    fit = fitted(decay, [1, 1], T, amplitude * exp(-T / 2), cost=cost)
    assert fit.status == "converged"
    assert_allclose(fit.params, [amplitude, 0.5], rtol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_minimum_on_kinks_is_that_of_linear_programming(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 4)) * [1, 100, 1, 0.01] + rng.normal(size=(80, 1))
    y = X @ rng.normal(size=4) + rng.standard_cauchy(80)
    constraints = np.c_[X, np.ones(80), np.eye(80), -np.eye(80)]
    bounds, costs = [(None, None)] * 5 + [(0, None)] * 160, np.r_[np.zeros(5), np.ones(160) / 80]
    least = linprog(costs, A_eq=constraints, b_eq=y, bounds=bounds).fun
    fit = ct.fit(ct.dense(1), X, y, cost=ct.absolute_error)
    assert fit.status == "converged" and fit.history["cost"][-1] == pytest.approx(least, 1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_broken_line_ends_at_a_minimum(seed):
    def broken(t, a, b, c, knee):
        return a + b * t + c * np.maximum(t - knee, 0)

    y = broken(T, 1, 1, -2, 2.5) + np.random.default_rng(seed).normal(0, 0.3, 60)
    fit = fitted(broken, [0, 0.5, -1, 2], T, y)
    simplex = fit.params + 1e-4 * np.vstack([np.zeros(4), np.eye(4)])
    options = {"initial_simplex": simplex, "xatol": 1e-9, "fatol": 1e-14}
    peer = minimize(
        lambda p: np.mean((broken(T, *p) - y) ** 2) / 2,
        fit.params,
        method="Nelder-Mead",
        options=options,
    )
    assert fit.status == "converged" and fit.history["cost"][-1] < peer.fun * (1 + 1e-7)


def test_two_points_identify_two_parameters():
    fit = fitted(lambda x, a, b: exp(a * x + b), [1, 1], [1, 2], [2, 3])
    assert "not identified" not in fit.summary() and "no degrees of freedom" in fit.summary()
    assert np.isnan(fit.standard_errors).all()


def test_short_steps_are_not_taken_for_a_minimum():
    for trainer in (ct.GradientDescent(1e-6, tolerance=1e-3), ct.LBFGS(tolerance=1e3)):
        with pytest.warns(ct.ConvergenceWarning, match="not a minimum"):
            assert fitted(decay, [1, 1], T, decay(T, 3, 0.5), trainer=trainer).status == "limit"


LONG, STEPS, FINE = np.linspace(0, 100, 300), np.arange(1000.0), np.linspace(0, 10, 10_000)
S = np.linspace(0.1, 10, 60)
USELESS = {
    "a constant that runs away": (
        lambda x, q, b: q * b * x / (1 + b * x),
        [1, -1e9],
        [10, 30, 50, 70, 100, 125],
        [155, 250, 270, 330, 320, 323],
    ),
    "a pole among the data": (lambda s, v, K: v * s / (K + s), [30, -2.2], S, 1000 * S / (2 + S)),
    "another frequency": (lambda x, w: np.sin(w * x), [1.5], LONG, np.sin(1.759 * LONG)),
    "an edge without a derivative": (
        lambda x, edge, left, right: np.where(x < edge, left, right),
        [500, 1, 1],
        STEPS,
        3.0 + (STEPS > 249.5),
    ),
    "a peak far from the data": (
        lambda t, a, m, w, c: a * exp(-(((t - m) / w) ** 2)) + c,
        [1, 30, 1, 0],
        T,
        1 + exp(-9 * (T - 2) ** 2) + NOISE,
    ),
    "a side lobe": (
        lambda x, a, f, p, o: a * np.sin(2 * np.pi * f * x + p) + o,
        [1, 25.35, 0, 0],
        FINE,
        np.sin(2 * np.pi * 24.5 * FINE + 1),
    ),
}


@pytest.mark.parametrize("trainer", [LM, ct.LBFGS(), ct.Adam(epochs=100)], ids=repr)
@pytest.mark.parametrize("name", USELESS)
def test_a_useless_minimum_is_not_passed_over_in_silence(name, trainer, tmp_path):
    with pytest.warns(ct.ConvergenceWarning) as caught:
        fit = fitted(*USELESS[name], trainer=trainer, start=USELESS[name][1])
    assert fit.status == "degenerate" or (fit.status == "limit" and type(trainer) is not ct.Adam)
    fit.save(tmp_path / "fit")
    assert ct.load(tmp_path / "fit").message == str(caught[0].message)
    assert fit.message[:40] in fit.summary()


def test_a_fit_that_is_worse_than_a_constant_has_no_error_bars():
    with pytest.warns(ct.ConvergenceWarning, match="worse than a constant"):
        fit = fitted(*USELESS["another frequency"], start=USELESS["another frequency"][1])
    assert np.isnan(fit.standard_errors).all()
    with pytest.raises(ct.UncertaintyError, match="worse than a constant"):
        fit.interval(1.0, kind="mean")


@pytest.mark.parametrize("cost", [None, ct.absolute_error, ct.cost(lambda f, y: (f - y) ** 2)])
def test_a_network_that_is_worse_than_a_constant_says_so(cost):
    model = ct.mlp(1, 8, 1, ct.tanh)
    with pytest.warns(ct.ConvergenceWarning, match="worse than a constant"):
        fit = ct.fit(model, T, 5e4 + T, cost=cost, start=model.init(0))
    assert fit.status == "degenerate"


@pytest.mark.parametrize("seed", range(5))
def test_sound_fits_raise_no_alarm(seed):
    noise, x = np.random.default_rng(seed).normal(size=60), T - 2.5
    with warnings.catch_warnings(action="error"):
        fits = [
            fitted(lambda t, a, k, c: decay(t, a, k) + c, [1, 1, 1], T, decay(T, 3, 1)),
            fitted(lambda x, a, m: a * exp(-((x - m) ** 2)), [1, 0.3], x, 2 * exp(-x * x)),
            fitted(decay, [1, 1], T, decay(T, 1, 0.1) + noise / 2),
            fitted(decay, [1, 1], T, 5 + noise),
            fitted(lambda t, a, k: 1e9 + decay(t, a, k), [1, 1], T, 1e9 + decay(T, 3, 0.5)),
            fitted(lambda x, b: b * x, [1], 60 + T, 130 + T),  # the best that this model can do
            ct.fit(ct.dense(1), T, 1e9 + T),
        ]
    assert {fit.status for fit in fits} == {"converged"}


@pytest.mark.parametrize("rate", [0.2, -0.2, 0.5])
def test_growth_over_calendar_years_asks_for_an_offset(rate):
    years = np.arange(1971.0, 2021)
    y = 3 * exp(rate * (years - 1971)) * (1 + 0.01 * np.cos(7 * years))
    with pytest.warns(ct.ConvergenceWarning, match="Subtract an offset.*1971") as caught:
        ct.fit(ct.formula(lambda t, a, r: a * exp(r * t)), years, y)
    assert "better start" not in str(caught[0].message)
