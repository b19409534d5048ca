"""Solutions and their derivatives, beside closed forms and SciPy."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import erf, expit
from scipy.stats import poisson

import catenary as ct
from catenary.engines.choice import prepare
from catenary.graph.tracing import per_example, trace
from catenary.models.differential import methods, radau, solver, stepping


@pytest.fixture(params=[True, False], ids=["small", "as if large"])
def either_size(request, monkeypatch):
    """A small system takes only implicit steps. A large one begins with explicit ones."""
    if not request.param:
        monkeypatch.setattr(stepping, "_FEW_STATES", 0)
        monkeypatch.setattr(solver, "_compiled", functools.cache(solver._compiled.__wrapped__))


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


def test_the_explicit_method_has_its_orders():
    def errors(length):
        """Of y' = -2ty², whose solution is 1 / (1 + t²), from t = 1: at 40% and at the end."""

        def rates(share, y):
            return -2 * (1 + share * length) * y * y

        y, shares = np.array([0.5]), np.array([0.4, 1])
        terms = methods.explicit_step(rates, y, rates(0, y), length).terms
        return abs(y + methods.change_within(shares, terms) - 1 / (1 + (1 + shares * length) ** 2))

    assert (np.log2(errors(0.16) / errors(0.08)) > [7.5, 8.5]).all()


def test_the_implicit_method_has_its_orders():
    def terms(given):
        """Of y' = -y from 1."""
        rest = given[1], -given[None, :1], np.zeros((1, 8)), np.ones(1)
        return radau.implicit_step(lambda change: -1 - change, -given[:1], *rest).terms

    def error(share, length):
        (found,) = prepare(trace(terms, per_example(2)), np.dtype(float), 1)([np.c_[1, length]])
        return (methods.change_within(share, found[0]) - np.expm1(-share * length)) * np.exp(length)

    assert 7.5 < np.log2(error(0.4, 0.4) / error(0.4, 0.2)) < 8.5
    assert 13.5 < np.log2(error(1, 3.0) / error(1, 1.5)) < 14.5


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


@functools.cache
def robertson_by_scipy(times, *params):
    return by_scipy(robertson, [1, 0, 0], times, *params).T


def test_derivatives_of_a_stiff_problem(either_size):
    model = ct.ode(robertson, [1, 0, 0], {"a": 0.04, "b": 3e7, "c": 1e4})
    agrees(model, np.geomspace(1e-3, 1e5, 9), lambda t, *p: robertson_by_scipy(tuple(t), *p))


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


def test_doses_with_fitted_times_and_amounts(either_size):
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


def test_a_switch_that_moves_with_the_state(either_size):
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


def test_what_all_but_dies_out_grows_back_at_the_right_time(either_size):
    def treated(t, y, kill):
        return [y[0] * (1 - y[0] - kill * y[1]), -0.1 * y[1]]

    def of_logarithm(t, y):
        return 1 - np.exp(y) - 9 * np.exp(-0.1 * t)

    times = [20, 60, 85, 90, 95]  # it falls to 2e-25
    exact = solve_ivp(of_logarithm, (0, 95), [0], "DOP853", times, rtol=1e-13, atol=1e-13).y[0]
    found = solution(ct.ode(treated, [1, 3], {"kill": 3.0}), times)[:, 0]
    assert_allclose(found, np.exp(exact), rtol=1e-4)


def test_a_state_that_fades_into_the_rounding_of_its_rate_costs_few_steps():
    cooling = ct.ode(lambda t, y: 1e-8 * (300.0**4 - (300 + y) ** 4) - y, 50.0, max_steps=2000)
    assert abs(solution(cooling, [1e6])) < 1e-10


@pytest.mark.parametrize(
    ("is_on", "total"),
    [
        (lambda t: (t - 937.3) ** 2 < 1e-4, 0.02),
        (lambda t: np.sin(2 * np.pi * t / 24) > 0.99, 2400 * np.arccos(0.99) / np.pi),
        (lambda t: np.cos(2 * np.pi * t / 24) <= 1, 2400),
    ],
)
def test_a_switch_that_turns_on_and_off_again_is_not_stepped_over(is_on, total):
    model = ct.ode(lambda t, y: np.where(is_on(t), 1, 0) + 0 * y, 0.0)
    assert_allclose(solution(model, [2400]), [[total]], rtol=1e-7)


HALF = np.log(2) ** 0.5
PULSES = {
    "bell": (lambda x: np.exp(-x * x), np.pi**0.5),
    "bell above a level": (lambda x: np.where(np.exp(-x * x) > 0.5, 1, 0), 2 * HALF),
    "rounded bell": (lambda x: np.floor(np.exp(-x * x) + 0.5), 2 * HALF),
    "two steps": (lambda x: expit(x + 3) - expit(x - 3), 6),
    "quotient": (lambda x: 1 / (1 + x * x) ** 3, 3 * np.pi / 8),
    "power": (lambda x: (1 + x * x) ** -2.5, 4 / 3),
    "cap": (lambda x: np.max(np.stack([0 * x, 1 - x * x])), 4 / 3),
    "window": (lambda x: abs(x) < 1, 2),
}


@pytest.mark.parametrize(
    ("name", "by_state", "states"),
    [(name, False, 2) for name in PULSES]
    + [("bell", False, 6), ("bell", True, 2), ("window", True, 2)],
)
def test_a_narrow_pulse_is_found_wherever_it_lies(name, by_state, states):
    """The last state is a clock. With many states, the steps are explicit."""
    shape, area = PULSES[name]

    def rates(t, y, centre, width):
        return [shape(((y[-1] if by_state else t) - centre) / width) / width] + [1] * (states - 1)

    model, rng = ct.ode(rates, [0] * states, observe=lambda y: y[0]), np.random.default_rng(0)
    for params in np.c_[rng.uniform(10, 90, 30), np.geomspace(1e-4, 0.05, 30)]:
        # A switch in the state is placed to a share of the time so far, and not of its width.
        assert_allclose(
            model.predict(params, 100.0), area, 1e-3 if name == "window" and by_state else 1e-8
        )


def test_a_narrow_pulse_has_derivatives():
    def exact(t, centre, width):
        return width * np.pi**0.5 / 2 * (1 + erf((t - centre) / width))

    model = ct.ode(lambda t, y, c, w: np.exp(-(((t - c) / w) ** 2)), 0, {"c": 50.0, "w": 0.05})
    found = model.jacobian(model.init(), [50.05, 100], "params")[:, 0]
    expected = [[-1 / np.e, exact(50.05, 50, 0.05) / 0.05 - 1 / np.e], [0, np.pi**0.5]]
    assert_allclose(found, expected, atol=1e-7)


def test_a_kink_in_the_state_costs_no_accuracy():
    model, times = ct.ode(lambda t, y, k, top: -k * np.minimum(y, top), 1), np.linspace(0, 100, 41)
    for k, top in np.random.default_rng(0).uniform([0.02, 0.3], [0.1, 0.9], (100, 2)):
        since = times - (1 - top) / (k * top)
        exact = np.where(since < 0, 1 - k * top * times, top * np.exp(-k * since))
        within(model.predict([k, top], times)[:, 0], exact, 1e-8)


@pytest.mark.parametrize(
    "shape", [lambda x: np.maximum(x, 0), lambda x: x / np.sqrt(abs(x) + 1e-30) * abs(x) ** 0.5]
)
def test_a_state_that_settles_on_a_moving_threshold_costs_few_steps(shape):
    def rates(t, y):
        return shape(20 - np.exp(-t / 2) - y) + 0.5 * np.exp(-t / 2)

    times = np.array([1.0, 10, 1000])
    exact = 20 - np.exp(-times / 2) - 4 * np.exp(-times)
    within(solution(ct.ode(rates, 15, max_steps=1000), times)[:, 0], exact, 1e-8)


def test_a_stiff_term_that_fades_lets_the_state_go():
    def rates(t, y):
        return 1 - 1e15 * np.exp(-y[1]) * (y[0] - 1), 1

    exact = 1 + 100 - np.log(1e15) - np.euler_gamma
    assert_allclose(solution(ct.ode(rates, [1, 0]), 100.0)[0], exact, 1e-8)


@pytest.mark.parametrize(
    "model",
    [
        ct.ode(lambda t, y: -y, 1.0, observe=np.log),
        ct.ode(lambda t, y: -y, 1.0) >> ct.pointwise(np.log),
        ct.ode(lambda t, y: [-9 * y[0], 8 * y[0] - y[1]], [1, 0], observe=lambda y: y[1])
        >> ct.pointwise(np.log),
    ],
)
def test_a_logarithm_keeps_its_digits_far_below_the_peak(model):
    assert_allclose(solution(model, [10, 40, 80])[:, 0], [-10, -40, -80], atol=1e-4)


def test_an_output_includes_a_dose_whose_time_was_rounded_up():
    model = ct.ode(lambda t, y: 0 * y, 0.0, doses=[(0.1 * k, 0, 1) for k in range(8)])
    assert_allclose(solution(model, [0.2, 0.3 - 1e-12, 0.3, 0.6, 0.7])[:, 0], [3, 3, 4, 7, 8])


@pytest.mark.parametrize("first", [1e-4, 0.1, 3])
def test_a_chain_that_rises_from_zero_keeps_its_digits(first):
    model = ct.ode(
        lambda t, y, k: k * (np.append(0, y[:-1]) - y), np.zeros(12), {"k": 2.0}, doses=[(1, 0, 1)]
    )
    ages = (1 + np.geomspace(first, 10, 7)) - 1
    assert_allclose(solution(model, 1 + ages), poisson.pmf(range(12), 2 * ages[:, None]), 1e-7)


def test_a_tank_fills_from_empty(either_size):
    model, roots = ct.ode(lambda t, y, k: 1 - k * np.sqrt(y), 0, {"k": 1.0}), np.array([0.1, 0.9])
    assert_allclose(solution(model, -2 * (roots + np.log1p(-roots)))[:, 0], roots**2, 1e-7)
