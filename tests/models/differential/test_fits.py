"""A differential equation fits as its closed form does."""

import numpy as np
import pytest
from exported import run_c
from numpy.testing import assert_allclose

import catenary as ct

STARTS = {"ka": 1.0, "ke": 0.2, "volume": 20.0, "dose": ct.Param(100.0, fixed=True)}
TIMES = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])
TRUTH = np.array([1.5, 0.12, 30, 100])


def closed(t, ka, ke, volume, dose):
    return dose * ka / (volume * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))


def rates(t, y, ka, ke):
    return [-ka * y[0], ka * y[0] - ke * y[1]]


FORMULA = ct.formula(closed, STARTS)
ORAL = ct.ode(
    rates,
    [0, 0],
    STARTS,
    observe=lambda y, volume: y[1] / volume,
    doses=lambda dose: [(0, 0, dose)],
)


def noisy(exact, size=0.05):
    return exact + size * np.random.default_rng(0).normal(size=exact.shape)


Y = noisy(closed(TIMES, *TRUTH))


@pytest.mark.parametrize(
    "options",
    [{}, {"trainer": ct.LBFGS()}, {"cost": ct.cost(lambda p, y: np.log(np.cosh(p - y)))}],
    ids=["default", "lbfgs", "own cost"],
)
def test_values_errors_and_bands(options):
    ours, theirs = (ct.fit(model, TIMES, Y, **options) for model in (ORAL, FORMULA))
    assert ours.status == "converged"
    assert_allclose(ours.params, theirs.params, 1e-5)
    assert_allclose(ours.standard_errors, theirs.standard_errors, 1e-4)
    assert_allclose(*(fit.interval([0.1, 30], kind="mean") for fit in (ours, theirs)), 1e-4)


def test_exact_data_converge():
    fit = ct.fit(ORAL, TIMES, closed(TIMES, *TRUTH))
    assert fit.status == "converged"
    assert_allclose(fit.params, TRUTH, 1e-7)


def test_saving_and_export(tmp_path):
    fit = ct.fit(ORAL, TIMES, Y)
    fit.save(tmp_path / "fit.safetensors")
    assert ct.load(tmp_path / "fit.safetensors").model == ORAL
    values, slopes = run_c(ORAL, fit.params, TIMES[:, None], jacobian=True, optimize="-O0")
    assert_allclose(values[:, 0], closed(TIMES, *fit.params), 1e-8)
    assert_allclose(slopes, FORMULA.jacobian(fit.params, TIMES), 1e-6)


def test_several_outputs_with_missing_values():
    def both(t, ka, ke):
        return [100 * np.exp(-ka * t), closed(t, ka, ke, 1, 100)]

    starts, targets = {"ka": 1.0, "ke": 0.2}, noisy(np.transpose(both(TIMES, 1.5, 0.12)), [0.1, 2])
    targets[::3, 0] = targets[1, 1] = np.nan
    ours = ct.fit(ct.ode(rates, [100, 0], starts), TIMES, targets)
    theirs = ct.fit(ct.formula(both, starts), TIMES, targets)
    assert_allclose(
        [ours.params, ours.standard_errors], [theirs.params, theirs.standard_errors], 1e-5
    )


PAIR = ct.ode(rates, [100, 0], {"ka": 0.5, "ke": 0.3})
SIGMA = np.tile([0.1, 2], (10, 1))
PAIRS = noisy(PAIR.predict([1.5, 0.12], TIMES), SIGMA)


@pytest.mark.parametrize("gaps", [False, True], ids=["whole", "with gaps"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sigma": SIGMA},
        {"weights": 1 + SIGMA},
        {"weights": 1 + TIMES},
        {"cost": ct.squared_error},
    ],
    ids=["by noise", "sigma", "weights", "row weights", "plain"],
)
def test_compiled_iterations_end_where_pythons_do(options, gaps):
    targets = np.where(gaps & (TIMES == 5)[:, None] & [True, False], np.nan, PAIRS)
    ours, usual = (ct.fit(PAIR, TIMES, targets, engine=x, **options) for x in ("auto", "numpy"))
    assert ours.history["cost"] != usual.history["cost"]
    assert_allclose(ours.params, usual.params, 1e-7)
    assert_allclose(ours.standard_errors, usual.standard_errors, 1e-5)
    assert_allclose(ours.covariance, usual.covariance, 1e-5)
    assert_allclose(ours.predict(TIMES), usual.predict(TIMES), 1e-6, 1e-9, strict=True)
    assert ours.uncertainty.notes == usual.uncertainty.notes
    resumed = ours.resume(TIMES, targets, **{k: x for k, x in options.items() if k != "cost"})
    assert_allclose(resumed.history["cost"][-1], ours.history["cost"][-1], 1e-6)


def test_a_fit_ends_on_its_bound():
    bounded = PAIR.with_params({"ka": ct.Param(0.5, high=1.2)})
    ours, usual = (ct.fit(bounded, TIMES, PAIRS, sigma=SIGMA, engine=x) for x in ("auto", "numpy"))
    assert ours.params[0] == 1.2
    assert_allclose(
        [ours.params, ours.standard_errors], [usual.params, usual.standard_errors], 1e-6
    )


def test_a_step_that_blows_up_is_rejected():
    model, times = ct.ode(lambda t, y, k: k * y * y, 1, {"k": 0.1}), np.linspace(0, 0.98, 20)
    assert_allclose(ct.fit(model, times, 1 / (1 - times), start=[0.6]).params, 1, 1e-7)
    with pytest.raises(ct.DataError, match="blows up"):
        ct.fit(model, times, 1 / (1 - times), start=[2])
    with pytest.raises(ct.DataError, match="before the initial state"):
        ct.fit(model, times - 0.5, 1 / (1 - times))


def test_without_starts_and_in_raw_units():
    def epidemic(t, y, beta, gamma):
        return [-beta * y[0] * y[1], beta * y[0] * y[1] - gamma * y[1]]

    model, truth = ct.ode(epidemic, [1e6, 20], observe=lambda y: y[1]), [6e-12, 2e-6]
    seconds = np.arange(1, 80) * 86400.0
    fit = ct.fit(model, seconds, noisy(model.predict(truth, seconds)[:, 0], 3000))
    assert_allclose(fit.params, truth, 0.02)


@pytest.mark.parametrize("shared", [[], ["ke"]])
def test_subjects_with_their_own_times_and_doses(shared):
    rng = np.random.default_rng(0)
    doses, subject = (
        rng.uniform(50, 200, 20),
        np.r_[np.arange(20).repeat(8), rng.integers(20, size=60)],
    )
    times = np.r_[np.tile(TIMES[2:], 20), rng.uniform(0, 24, 60)] * rng.uniform(0.4, 1, 220)
    levels = noisy(closed(times, *TRUTH[:3], doses[subject]))
    options = {"by": subject, "start": {"dose": doses}, "shared": shared}
    ours, theirs = (ct.fit_each(model, times, levels, **options) for model in (ORAL, FORMULA))
    assert (ours.status == "converged").all()
    assert_allclose(ours.params, theirs.params, 1e-5)
    assert_allclose(ours.errors["ka"], theirs.errors["ka"], 1e-4)
    assert_allclose(ours.predict([9, 1.0]), theirs.predict([9, 1.0]), 1e-5)


def test_intervals_cover():
    model = ct.ode(lambda t, y, a, b: -a * y / (b + y), 10, {"a": 2.0, "b": 3.0})
    times = np.linspace(0.5, 12, 24)
    fits = ct.fit_each(model, times, noisy(np.tile(model.predict([2, 3], times).T, (2000, 1)), 0.1))
    for name, truth in (("a", 2), ("b", 3)):
        covered = abs(fits.values[name] - truth) < 2.074 * fits.errors[name]  # Student's, for 22
        assert 0.935 < covered.mean() < 0.965


@pytest.mark.parametrize(("unit", "second"), [(1, 1), (1e5, 1e-3)])
@pytest.mark.parametrize("trainer", [None, ct.Adam(0.05, epochs=1000)], ids=["default", "adam"])
def test_a_network_learns_a_missing_term(trainer, unit, second):
    times, known = np.linspace(0, 3, 40), ct.formula(lambda y: -y / second)
    model = ct.ode(known + ct.mlp(1, 5, 1, ct.tanh), 2 * unit)
    exact = 1 / (1.5 * np.exp(times) - 1)  # with a further -y²
    fit = ct.fit(model, times * second, unit * noisy(exact, 0.005), trainer=trainer)
    assert abs(fit.predict(times * second) / unit - exact).max() < 0.02


def test_the_time_at_which_a_level_is_reached():
    ours, theirs = (
        ct.fit(model, TIMES, Y).invert(1.0, within=(5, 30)) for model in (ORAL, FORMULA)
    )
    assert_allclose(ours, theirs, 1e-5)
