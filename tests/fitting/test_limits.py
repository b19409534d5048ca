"""Profile and bootstrap limits, against lmfit, iminuit, exact results and simulation."""

import lmfit
import numpy as np
import pytest
from iminuit import Minuit
from numpy.testing import assert_allclose
from scipy import stats

import catenary as ct
from catenary.fitting.repeated import CALLS_BEFORE_COMPILING


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


STARTS = {"a": 4.0, "k": 0.7, "c": 1.0}
DECAY, LINE = ct.formula(decay, STARTS), ct.formula(lambda x, a, b: a + b * x, {"a": 0, "b": 1})
rng = np.random.default_rng(0)
T = np.linspace(0, 4, 16)
Y = decay(T, 5, 0.8, 1) + rng.normal(0, 0.35, 16)
ONE_SIGMA = 0.6826894921370859


def as_array(limits):
    return np.array(list(limits.values()))


def minos(total, values, level=0.95, limits=None):
    minuit = Minuit(lambda p: total(*p), values)
    minuit.errordef, minuit.tol, minuit.strategy = 0.5, 1e-6, 2
    minuit.limits = limits or [(None, None)] * len(values)
    minuit.migrad().minos(cl=level)
    ends = [(x.lower, x.upper) for x in minuit.merrors.values()]
    return np.array(minuit.values)[:, None] + ends


def assert_same_limits(found, expected, share=1e-2):
    """MINOS stops within about a hundredth of an error."""
    gaps = abs(as_array(found) - expected) / np.ptp(expected, axis=1, keepdims=True)
    assert gaps.max() < share / 4


@pytest.mark.parametrize("make", [ct.formula, ct.untraced])
@pytest.mark.parametrize("level", [ONE_SIGMA, 0.95])
def test_profile_limits_are_lmfits(make, level):
    peer = lmfit.Model(decay).fit(Y, t=T, **STARTS).conf_interval(sigmas=[level])
    expected = np.array([[x[0][1], x[-1][1]] for x in peer.values()])
    found = ct.fit(make(decay, STARTS), T, Y).profile(T, Y, level)
    assert_same_limits(found, expected, 2e-3)
    low, high = found["c"]
    middle = ct.fit(DECAY, T, Y).values["c"]
    assert middle - low > 1.2 * (high - middle)  # the test would miss nothing symmetric


def test_profile_limits_with_known_noise_are_iminuits():
    sigma = 0.2 + 0.05 * T
    fit = ct.fit(DECAY, T, Y, sigma=sigma)
    expected = minos(lambda *p: (((decay(T, *p) - Y) / sigma) ** 2).sum() / 2, fit.params)
    assert_same_limits(fit.profile(T, Y, sigma=sigma), expected)


def test_profile_limits_of_counts_are_iminuits():
    counts = np.random.default_rng(1).poisson(decay(T, 60, 1.2, 6))
    fit = ct.fit(DECAY, T, counts, cost=ct.poisson)
    expected = minos(lambda *p: (decay(T, *p) - counts * np.log(decay(T, *p))).sum(), fit.params)
    assert_same_limits(fit.profile(T, counts), expected)


@pytest.mark.parametrize(
    "options", [{}, {"weights": 1 + T}, {"cost": ct.huber(50.0)}], ids=range(3)
)
def test_a_linear_models_profile_is_its_textbook_interval(options):
    y = np.where(T[3] == T, np.nan, 2e9 + 3 * T + Y - decay(T, 5, 0.8, 1))
    fit = ct.fit(LINE, T, y, **options)
    reach = stats.t.ppf(0.975, 13) * fit.standard_errors[:, None]
    found = as_array(fit.profile(T, y, weights=options.get("weights")))
    assert_allclose(found - fit.params[:, None], reach * [-1, 1], 1e-4)


def test_limits_that_the_data_do_not_set_are_bounds_or_infinite():
    x = np.linspace(0.1, 1, 12)
    y = 10 * x / (6 + x) + np.random.default_rng(3).normal(0, 0.05, 12)
    limits = ct.fit(ct.shapes.michaelis_menten, x, y, start=[10, 6]).profile(x, y)
    assert limits["km"][1] == limits["vmax"][1] == np.inf and 0 < limits["km"][0] < 6

    held = DECAY.with_params(c=ct.Param(2, low=1.2), a=ct.Param(5, fixed=True))
    fit = ct.fit(held, T, Y)
    limits = fit.profile(T, Y)
    assert limits["a"] == (5, 5) and limits["c"][0] == fit.values["c"] == 1.2
    there = ct.fit(held.with_params(c=ct.Param(limits["c"][1], fixed=True)), T, Y)
    ratio = there.history["cost"][-1] / fit.history["cost"][-1]
    assert (ratio - 1) * 15 == pytest.approx(stats.t.ppf(0.975, 15) ** 2, 1e-4)
    assert list(fit.profile(T, Y, names="k")) == ["k"]


def test_an_array_parameter_has_arrays_of_limits():
    fit = ct.fit(ct.shapes.polynomial(2), T, Y)
    low, high = fit.profile(T, Y)["c"]
    assert_allclose([low, high], fit.to_frame()[["low", "high"]].T, 1e-6)


def test_the_edge_of_a_step_has_limits_between_the_points():
    y = 3.0 * (T > 2) + 0.1 * np.random.default_rng(0).normal(size=16)
    fit = ct.fit(ct.shapes.step, T, y)
    assert_allclose(fit.profile(T, y)["center"], T[[7, 8]], 1e-5)
    low, high = fit.bootstrap(T, y, 20).interval()["center"]
    assert T[7] <= low <= high <= T[8]


def test_loaded_and_repeated_fits_and_one_of_many_agree(tmp_path):
    first = ct.fit(DECAY, T, Y)
    first.save(tmp_path / "fit")
    *_, quick = (ct.fit(DECAY, T, Y) for _ in range(CALLS_BEFORE_COMPILING + 2))
    ct.fit_each(DECAY, T, [2 * Y, Y]).save(tmp_path / "fits")

    def answers(fit):
        limits = fit.profile(T, Y), fit.bootstrap(T, Y, 50).interval()
        estimates = fit.derive(lambda a, k: a / k), fit.invert(3)
        others = fit.correlation, fit.aic, fit.bic, fit.to_frame(), fit.components(T)["decay"]
        return np.concatenate([np.ravel(x) for x in (*map(as_array, limits), *estimates, *others)])

    assert "_assess" in vars(quick)
    for other in (ct.load(tmp_path / "fit"), quick, ct.load(tmp_path / "fits")[1]):
        assert_allclose(answers(other), answers(first), 1e-5)


def test_outputs_that_were_weighted_by_their_noise():
    both = ct.formula(lambda t, a, b: [a + b * t, 100 * (b - a * t)], {"a": 1, "b": 1})
    y = np.c_[1 + 2 * T, 200 - 100 * T] + np.random.default_rng(2).normal(0, [0.1, 30], (16, 2))
    for fit in (ct.fit(both, T, y), ct.fit_each(both, T, y[None])[0]):
        halves = np.ptp(as_array(fit.profile(T, y)), axis=1) / 2
        assert_allclose(halves / fit.standard_errors, stats.t.ppf(0.975, 14.5), 0.02)
        assert_allclose(fit.bootstrap(T, y, 400).params.std(axis=0), fit.standard_errors, 0.2)


def test_a_complex_curve():
    model = ct.formula(lambda t, a, b: a / (1 + 1j * b * t), {"a": 1, "b": 1})
    y = 3 / (1 + 2j * T) + np.random.default_rng(0).normal(0, 0.01, (16, 2)) @ [1, 1j]
    fit = ct.fit(model, T, y)
    expected = fit.to_frame()[["low", "high"]].to_numpy()
    assert_same_limits(fit.profile(T, y), expected, 0.05)
    assert_same_limits(fit.bootstrap(T, y).interval(), expected, 0.3)


def test_other_data_or_errors_are_refused():
    known, plain = ct.fit(DECAY, T, Y, sigma=0.3), ct.fit(DECAY, T, Y)
    for method in ("profile", "bootstrap"):
        with pytest.raises(ValueError, match="was given sigma="):
            getattr(known, method)(T, Y)
        with pytest.raises(ValueError, match="was given weights="):
            getattr(ct.fit(DECAY, T, Y, weights=1 + T), method)(T, Y)
        for data in ((T, Y + 1), (T[1:], Y[1:])):
            with pytest.raises(ct.DataError, match="very rows"):
                getattr(plain, method)(*data)
    with pytest.raises(ct.UncertaintyError, match="shares parameters"):
        ct.fit_each(DECAY, T, [Y, Y + 1], shared=["k"])[0].profile(T, Y)
    with pytest.raises(ValueError, match="has no"):
        plain.profile(T, Y, names=["q"])


@pytest.mark.parametrize(
    "options", [{}, {"sigma": 0.1 + T}, {"weights": 1 / (1 + T)}], ids=range(3)
)
def test_a_lines_bootstrap_gives_the_textbook_interval(options):
    deviations = options.get("sigma", options.get("weights", 1) ** -0.5)
    y = T + np.random.default_rng(4).normal(size=16) * deviations
    fit = ct.fit(LINE, T, y, **options)
    fits = fit.bootstrap(T, y, 20_000, **options)
    assert_same_limits(fits.interval(), fit.to_frame()[["low", "high"]].to_numpy(), 0.08)
    assert fits.values["b"].shape == (20_000,)


@pytest.mark.parametrize(("x", "offset"), [(T, 1e9), (T + 1e5, 0), (T * 1e-30, 0)], ids=range(3))
def test_the_bootstrap_keeps_the_digits_that_its_data_need(x, offset):
    y = offset + T + np.random.default_rng(4).normal(size=16)
    fit = ct.fit(LINE, x, y)
    limits = fit.bootstrap(x, y, 20_000).interval()
    assert_same_limits(limits, fit.to_frame()[["low", "high"]].to_numpy(), 0.08)


def test_the_bootstrap_is_seeded_and_the_same_untraced():
    traced = ct.fit(LINE, T, Y, start=[0, 1], sigma=2.0).bootstrap(T, Y, 8, sigma=2.0)
    slow = ct.fit(ct.untraced(lambda x, a, b: a + b * x, {"a": 0, "b": 1}), T, Y, sigma=2.0)
    assert_allclose(slow.bootstrap(T, Y, 8, sigma=2.0).params, traced.params, atol=1e-5)
    assert not np.allclose(slow.bootstrap(T, Y, 8, seed=1, sigma=2.0).params, traced.params)


@pytest.mark.parametrize("kind", ["counts", "overdispersed", "unequal", "shares"])
def test_the_bootstrap_follows_the_kind_of_noise(kind):
    rng, x = np.random.default_rng(5), np.linspace(0, 2, 200)
    model, y, options = {
        "counts": (LINE >> ct.exp, rng.poisson(np.exp(1 + x)), {}),
        "overdispersed": (LINE >> ct.exp, 5 * rng.poisson(np.exp(1 + x)), {}),
        "unequal": (LINE, x + rng.normal(size=200) * x**3, {}),
        "shares": (LINE >> ct.logistic, rng.binomial(30, 0.5, 200) / 30, {"weights": 30 + 0 * x}),
    }[kind]
    fit = ct.fit(model, x, y, **options)
    spread = fit.bootstrap(x, y, 1000, **options).params.std(axis=0)
    assert spread[1] == pytest.approx(fit.robust_errors["b"], rel=0.12)
    assert (kind == "unequal") == (fit.robust_errors["b"] > 1.2 * fit.errors["b"])


def test_intervals_cover():
    runs, truth = 300, np.array([5, 0.8, 1])
    data = decay(T, *truth) + np.random.default_rng(6).normal(0, 0.2, (runs, 16))
    fits, hits = ct.fit_each(DECAY, T, data), []
    for k, y in enumerate(data):
        fit = fits[k]
        limits = [fit.profile(T, y)["k"], fit.bootstrap(T, y, 400, seed=k).interval()["k"]]
        limits += [fit.derive(lambda k: np.log(2) / k)[2:], fit.invert(3.5)[2:]]
        true = [0.8, 0.8, np.log(2) / 0.8, np.log(2) / 0.8]
        hits.append([low < x < high for (low, high), x in zip(limits, true, strict=True)])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=2.5 * (0.95 * 0.05 / runs) ** 0.5)
