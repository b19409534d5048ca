"""Unbinned likelihoods, against iminuit and estimators in closed form."""

import numpy as np
import pytest
from iminuit import Minuit, cost
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import catenary as ct

rng = np.random.default_rng(0)
DECAY = ct.formula(lambda t, tau: np.exp(-t / tau))
GAMMA = ct.formula(lambda x, a, b: x ** (a - 1) * np.exp(-x / b))
SPAN = (100, 160)
MASSES = np.r_[rng.normal(125, 2, 150), 100 + rng.exponential(30, 1500)]
INSIDE = MASSES[MASSES <= 160]


def yields(x, signal, mass, width, background, scale):
    bell = np.exp(-0.5 * ((x - mass) / width) ** 2) / (width * np.sqrt(2 * np.pi))
    slope = np.exp(-(x - 100) / scale) / (scale * (1 - np.exp(-60 / scale)))
    return signal * bell + background * slope


def minimized(likelihood, start):
    minuit = Minuit(likelihood, *start)
    minuit.tol, minuit.strategy = 1e-6, 2
    return minuit.migrad().hesse()


@pytest.mark.parametrize("make", [ct.formula, ct.untraced])
def test_an_extended_likelihood_agrees_with_iminuit(make):
    def density(x, signal, mass, width, background, scale):
        return signal + background, yields(x, signal, mass, width, background, scale)

    peer = minimized(cost.ExtendedUnbinnedNLL(INSIDE, density), [150, 125, 2, 1300, 30])
    start = None if make is ct.formula else [100, 124, 3, 1000, 20]
    fit = ct.fit_density(make(yields), MASSES, span=SPAN, extended=True, start=start)
    assert abs((fit.params - peer.values) / peer.errors).max() < 1e-3
    assert_allclose(fit.standard_errors, peer.errors, 1e-3)
    assert fit.aic == pytest.approx(peer.fval + 10)
    assert f"{len(MASSES) - len(INSIDE)} blank or outside" in fit.summary()
    if make is ct.formula:
        ends = [(x.lower, x.upper) for x in peer.minos(cl=0.95).merrors.values()]
        found = np.array(list(fit.profile(MASSES).values()))
        assert_allclose(found - fit.params[:, None], ends, 5e-3)
        assert_allclose(fit.bootstrap(MASSES, count=300).params.std(axis=0), peer.errors, 0.25)


@pytest.mark.parametrize("unit", [1, 1e-9, 1e7])
def test_a_lifetime_is_the_mean(unit, tmp_path):
    t = np.random.default_rng(1).exponential(2.2 * unit, 50)
    ct.fit_density(DECAY, t, span=(0, np.inf)).save(tmp_path / "fit")
    fit = ct.load(tmp_path / "fit")
    assert_allclose([*fit.params, *fit.standard_errors], t.mean() / np.sqrt([1, 50]), 1e-6)
    assert_allclose(fit.predict(t), stats.expon(0, t.mean()).pdf(t), 1e-5)
    assert fit.aic == pytest.approx(2 - 2 * stats.expon(0, t.mean()).logpdf(t).sum())
    ratios = t.mean() / np.array(fit.profile(t)["tau"])
    assert_allclose(100 * (ratios - 1 - np.log(ratios)), 3.84146, 1e-4)


@pytest.mark.parametrize("span", [(-np.inf, np.inf), (0, 2e4)])
def test_a_peaks_height_is_set_by_the_integral(span):
    x = np.random.default_rng(2).normal(9460, 3, 200)
    fit, width = ct.fit_density(ct.shapes.gaussian, x, span), x.std()
    height = 1 / width / np.sqrt(2 * np.pi)
    assert_allclose(fit.params, [height, x.mean(), width], 1e-6)
    assert_allclose(fit.standard_errors, [height / 20, width / 200**0.5, width / 20], 1e-5)
    limits = fit.profile(x)
    assert np.isnan(limits["height"]).all()
    assert_allclose(np.diff(limits["center"]) / 2, width * np.expm1(3.84146 / 200) ** 0.5, 1e-4)


@pytest.mark.parametrize("count", [3, 12, 40])
def test_few_events_and_a_model_that_does_not_suit_them(count):
    t = np.random.default_rng(count).normal(7e-4, 1e-4, count)
    fit = ct.fit_density(DECAY, t, (0, np.inf))
    assert fit.values["tau"] == pytest.approx(t.mean(), 1e-5)


def test_a_pole_at_the_end_of_the_span():
    x = np.random.default_rng(3).gamma(0.5, 4, 400)
    fit = ct.fit_density(GAMMA, x, (0, np.inf))
    assert_allclose(fit.params, stats.gamma.fit(x, floc=0)[::2], 1e-5)
    a, b = fit.params
    information = 400 * np.array([[special.polygamma(1, a), 1 / b], [1 / b, a / b**2]])
    assert_allclose(fit.covariance, np.linalg.inv(information), 1e-3)


def test_a_mixture_of_shapes_is_normalized_and_compared():
    shapes = ct.shapes
    plain = ct.fit_density(shapes.exponential, MASSES, SPAN, start=[1, 0.03])
    fit = ct.fit_density(shapes.gaussian + shapes.exponential, MASSES, SPAN)
    assert integrate.quad(fit.predict, *SPAN, points=[125])[0] == pytest.approx(1)
    share = fit.derive(lambda height, width: height * width * np.sqrt(2 * np.pi))

    def density(x, share, mass, width, scale):
        return yields(x, share, mass, width, 1 - share, scale)

    peer = minimized(cost.UnbinnedNLL(INSIDE, density), [0.1, 125, 2, 30])
    assert_allclose(share[:2], [peer.values[0], peer.errors[0]], 1e-3)
    table = ct.compare(plain, fit)
    assert table.parameters.tolist() == [1, 4] and table.aic[1] == pytest.approx(peer.fval + 8)


@pytest.mark.parametrize(
    ("model", "x", "span", "message"),
    [
        (ct.shapes.gaussian, MASSES, (160, 100), "span is"),
        (ct.shapes.gaussian, MASSES, (0, 1), "fewer than two"),
        (ct.shapes.gaussian, np.ones((5, 2)), SPAN, "one number for each"),
        (ct.shapes.step, MASSES, SPAN, "no derivative"),
        (ct.affine(2, 1), MASSES, SPAN, "one input"),
        (ct.formula(lambda x, a: -1 - a * a * x), MASSES, SPAN, "not positive"),
    ],
    ids=range(6),
)
def test_mistakes(model, x, span, message):
    with pytest.raises(ValueError, match=message):
        ct.fit_density(model, x, span)


def test_the_tails_of_narrow_peaks_in_a_wide_span_are_integrated():
    def lines(x, centre, width):
        return sum(np.exp(-0.5 * ((x - centre - gap) / width) ** 2) for gap in (0, 3000))

    offsets = np.random.default_rng(0).normal(500, 0.01, 300)
    x = offsets + np.tile([0, 3000], 150)
    fit = ct.fit_density(ct.formula(lines), x, (0, 1e4), start=[500, 0.02])
    assert_allclose(fit.params, [offsets.mean(), offsets.std()], rtol=0, atol=1e-8)


def test_a_strong_pole_is_integrated():
    x = np.random.default_rng(0).gamma(0.1, 2, 500)
    fit = ct.fit_density(GAMMA, x, (0, np.inf), start=[1, 1])
    assert_allclose(fit.params, stats.gamma.fit(x, floc=0)[::2], rtol=1e-5)
