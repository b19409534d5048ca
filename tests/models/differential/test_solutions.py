"""Solutions and their derivatives, beside closed forms and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import erf
from scipy.stats import poisson

import catenary as ct
from catenary.models.differential import methods


def solution(model, times):
    return model.predict(model.init(), times)


def within(found, expected, tolerance):
    """In units of each column's greatest size."""
    assert (abs(found - expected) <= tolerance * abs(expected).max(axis=0)).all()


def differences(function, params):
    """Central ones of fourth order, with the parameters last."""
    columns = []
    for step in np.diag(1e-3 * params):
        near, far = (function(params + k * step) - function(params - k * step) for k in (1, 2))
        columns.append((8 * near - far) / (12 * step.sum()))
    return np.stack(columns, -1)


def agrees(model, times, exact, tolerance=1e-8):
    """With `exact(times, *params)`, and with its derivatives."""
    params = model.init()
    shaped = lambda x: np.transpose(exact(times, *x)).reshape(len(times), -1)  # noqa: E731
    within(solution(model, times), shaped(params), tolerance)
    within(model.jacobian(params, times, "params"), differences(shaped, params), 30 * tolerance)


def one_step(stiff, length):
    """Of y' = -2ty², whose solution is 1 / (1 + t²), from t = 1: the errors at 40% and the end."""

    def rates(share, y):
        return -2 * (1 + share * length) * y * y

    y = np.array([0.5])
    if stiff:
        step = methods.stiff_step(
            rates, y, rates(0, y), length, -0.5, lambda s: lambda b: b / (s + 2)
        )
    else:
        step = methods.explicit_step(rates, y, rates(0, y), length)
    shares = np.array([0.4, 1])
    return abs(y + methods.change_within(shares, step.terms) - 1 / (1 + (1 + shares * length) ** 2))


@pytest.mark.parametrize(("stiff", "order", "length"), [(False, 8, 0.16), (True, 5, 0.03)])
def test_the_methods_have_their_orders(stiff, order, length):
    found = np.log2(one_step(stiff, length) / one_step(stiff, length / 2))
    assert (found > np.array([order, order + 1]) - 0.5).all()


def robertson(t, y, a=0.04, b=3e7, c=1e4):
    return [c * y[1] * y[2] - a * y[0], a * y[0] - (c * y[2] + b * y[1]) * y[1], b * y[1] ** 2]


def van_der_pol(t, y):
    return [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]]


def hires(t, y):
    binding = 280 * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -binding + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        binding - 1.81 * y[6],
        1.81 * y[6] - binding,
    ]


def by_scipy(rates, initial, times, *params):
    options = {"args": params, "rtol": 3e-14, "atol": 1e-24}
    return solve_ivp(rates, (0, times[-1]), initial, "LSODA", times, **options).y.T


@pytest.mark.parametrize(
    ("rates", "initial", "times", "tolerance"),
    [
        (van_der_pol, [2, 0], np.linspace(1, 2000, 9), 1e-8),
        (hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], np.linspace(1, 321.8122, 30), 1e-8),
        (robertson, [1, 0, 0], np.geomspace(1e-5, 1e4, 30), 1e-11),
        (robertson, [1, 0, 0], np.geomspace(1e-5, 1e4, 30), 1e-4),
    ],
)
def test_stiff_problems(rates, initial, times, tolerance):
    model = ct.ode(rates, initial, tolerance=tolerance, max_steps=10_000)
    within(solution(model, times), by_scipy(rates, initial, times), tolerance)


def test_robertsons_problem_to_its_end():
    published = [0.2083340149701255e-7, 0.8333360770334713e-13, 0.9999999791665050]
    assert_allclose(solution(ct.ode(robertson, [1, 0, 0], max_steps=2000), 1e11), published, 1e-6)


def test_derivatives_of_a_stiff_problem():
    model = ct.ode(robertson, [1, 0, 0], {"a": 0.04, "b": 3e7, "c": 1e4})
    agrees(model, np.geomspace(1e-3, 1e5, 9), lambda t, *p: by_scipy(robertson, [1, 0, 0], t, *p).T)


def test_a_stiff_state_is_right_between_the_steps():
    model = ct.ode(lambda t, y: -1e9 * (y - np.cos(t)) - np.sin(t), 1)
    times = np.linspace(0, 100, 2000)
    within(solution(model, times)[:, 0], np.cos(times), 1e-8)


GROWTH = ct.ode(
    lambda t, y, r, top: r * y * (1 - y / top),
    lambda first: first,
    {"r": 1.3, "top": 5.0, "first": 0.1},
)


def logistic(t, r, top, first):
    return top / (1 + (top / first - 1) * np.exp(-r * t))


@pytest.mark.parametrize("unit", [1e-20, 1, 1e15])
@pytest.mark.parametrize("second", [1e-9, 1e7])
def test_units_do_not_matter(unit, second):
    model = GROWTH.with_params(r=1.3 / second, top=5 * unit, first=1e-6 * unit)
    times = np.linspace(0, 20, 21) * second
    assert_allclose(solution(model, times)[:, 0], logistic(times, *model.init()), 2e-8)


def test_times_may_be_unsorted_repeated_and_many():
    agrees(GROWTH, np.random.default_rng(0).integers(50_000, size=100_000) / 5000, logistic)


def test_derivatives_at_an_equilibrium():
    agrees(GROWTH.with_params(first=5), np.linspace(0, 300, 100), logistic, 1e-7)


def test_derivatives_in_time_and_by_dual_numbers():
    params, times = GROWTH.init(), np.array([0.3, 1.0])
    y = logistic(times, *params)
    assert_allclose(GROWTH.jacobian(params, times)[:, 0, 0], 1.3 * y * (1 - y / 5), 1e-8)
    witness = ct.dual_jacobian(GROWTH, params, times[:1], "all")
    assert_allclose(GROWTH.jacobian(params, times[:1], "all"), witness, 1e-7)


def test_a_long_chain_that_starts_empty():
    model = ct.ode(
        lambda t, y, k: k * (np.append(0, y[:-1]) - y), np.eye(20)[0], {"k": 2.0}, max_steps=2000
    )
    agrees(model, np.linspace(0, 15, 31), lambda t, k: poisson.pmf(np.arange(20)[:, None], k * t))


def test_doses_with_fitted_times_and_amounts():
    def exact(t, ka, ke, lag, amount):
        since = np.maximum(t[:, None] - lag - np.array([0, 12, 12]), 0)
        oral = amount * ka / (ka - ke) * (np.exp(-ke * since) - np.exp(-ka * since)).sum(axis=1)
        return oral + 7 * (t >= 20) * np.exp(-ke * (t - 20))

    model = ct.ode(
        lambda t, y, ka, ke: [-ka * y[0], ka * y[0] - ke * y[1]],
        [0, 0],
        {"ka": 1.5, "ke": 0.2, "lag": 0.4, "amount": 100.0},
        observe=lambda y: y[1],
        doses=lambda lag, amount: [(20, 1, 7), *((lag + t, 0, amount) for t in (12, 0, 12))],
    )
    agrees(model, np.arange(40.0), exact)
    agrees(model, np.array([20.0]), exact)


def test_a_short_infusion_is_found_and_its_ends_can_be_fitted():
    def exact(t, k, begin, length):
        given = np.clip(t - begin, 0, length)
        return -np.expm1(-k * given) / k * np.exp(-k * (t - begin - given))

    def rates(t, y, k, begin, length):
        return np.where((t > begin) & (t < begin + length), 1, 0) - k * y

    agrees(ct.ode(rates, 0, {"k": 0.1, "begin": 50.3, "length": 0.01}), np.arange(100.0), exact)


def test_periodic_switches():
    times = np.linspace(0, 480, 50)
    model = ct.ode(lambda t, y: np.where(t % 24 < 0.25, 1, 0), 0, max_steps=1000)
    within(solution(model, times)[:, 0], times // 24 / 4 + np.minimum(times % 24, 0.25), 1e-8)


def test_a_switch_that_moves_with_the_state():
    def exact(t, k, level):
        crossing = -np.log(level) / k
        return np.where(t < crossing, np.exp(-k * t), level * np.exp(-3 * (t - crossing)))

    model = ct.ode(
        lambda t, y, k, level: np.where(y > level, -k, -3) * y, 1, {"k": 0.5, "level": 0.4}
    )
    agrees(model, np.arange(0, 5, 0.5), exact)


def test_a_switch_in_a_state_that_hardly_moves():
    model = ct.ode(lambda t, y: [1e-3, y[0] > 1e6 + 1e-3], [1e6, 0], max_steps=5000)
    assert_allclose(solution(model, [3.0])[0, 1], 2, 1e-5)  # the state resolves 1e-7 of the time


def test_a_smooth_pulse_in_a_system_at_rest():
    times = np.array([10.0, 100, 1e6])
    model = ct.ode(lambda t, y: np.exp(-((t - 61) ** 2)), 1)
    within(solution(model, times)[:, 0], 1 + np.pi**0.5 / 2 * (1 + erf(times - 61)), 1e-8)


@pytest.mark.parametrize("count", [10, 500])
def test_knots_are_stepped_to(count):
    rng = np.random.default_rng(0)
    knots, values = np.sort(rng.uniform(0, 10, count)), rng.normal(size=count)
    knots[4] = knots[3]  # a jump
    model = ct.ode(lambda t, y: np.interp(t, knots, values), 1, t0=knots[0], max_steps=60)
    areas = np.cumsum(np.diff(knots) * (values[1:] + values[:-1]) / 2)
    within(solution(model, knots[1:])[:, 0], 1 + areas, 1e-12)


def test_a_tank_that_runs_dry():
    model = ct.ode(lambda t, y, k: -k * np.sqrt(np.maximum(y, 0)), 4, {"k": 1.0})
    agrees(model, np.arange(0.5, 8), lambda t, k: np.maximum(2 - k * t / 2, 0) ** 2)


def test_a_clock_that_starts_late():
    model = ct.ode(lambda t, y: [-y[0] / 100, y[0] / 100], [1, 0], t0=1.7e9)
    times = np.arange(0, 600.0, 60)
    assert_allclose(solution(model, 1.7e9 + times)[:, 1], -np.expm1(-times / 100), 1e-8)


def test_failures_are_named():
    explosion = ct.ode(lambda t, y: y * y, 1)
    assert_allclose(solution(explosion, [0.5]), 2, 1e-8)
    with pytest.raises(ct.IntegrationError, match=r"past t = (1|0\.9999).*blows up"):
        solution(explosion, [0.5, 2])
    with pytest.raises(ct.DataError, match="before the initial state"):
        solution(explosion, [0.5, -1])
    with pytest.raises(ct.IntegrationError, match="after 100,000 steps"):
        solution(ct.ode(lambda t, y: -np.sign(y), 1), [2.0])
    with pytest.raises(ct.IntegrationError, match=r"initial state.*not finite"):
        solution(ct.ode(lambda t, y: np.log(y), -1), [2.0])


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"rates": lambda y: -y}, TypeError, "must take t, y"),
        ({"rates": lambda t, y: [y[0]]}, ct.SizeError, "1 rates, but initial has 2"),
        ({"rates": lambda t, y: [y[0], y[2]]}, ct.SizeError, "an entry for each state"),
        ({"rates": ct.affine(3, 3)}, ct.SizeError, "map the 2 states"),
        ({"params": {"k": 1.0}}, TypeError, "No function takes"),
        ({"initial": np.eye(2)}, ct.SizeError, "flat list"),
        ({"initial": [1, np.nan]}, ValueError, "finite"),
        ({"doses": [(1, 2, 5)]}, ValueError, "state 2"),
        ({"doses": [(-1, 0, 5)]}, ValueError, "dose's time"),
        ({"doses": (1, 0, 5)}, ValueError, "doses lists"),
        ({"observe": 1}, TypeError, "lambda y"),
        ({"tolerance": 0}, ValueError, "tolerance"),
    ],
)
def test_bad_arguments(arguments, error, text):
    with pytest.raises(error, match=text):
        ct.ode(**{"rates": lambda t, y: -y, "initial": [1, 2], **arguments})


def test_without_native_code(monkeypatch):
    monkeypatch.setenv("CATENARY_ENGINE", "numpy")
    agrees(GROWTH, np.array([2.0, 0, 1]), logistic)
