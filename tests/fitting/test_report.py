"""Derived quantities, inverse prediction, components, criteria and comparisons."""

import math

import lmfit
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, stats

import catenary as ct
from catenary import shapes


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


rng = np.random.default_rng(0)
T = np.linspace(0, 6, 40)
Y = decay(T, 5, 0.8, 1) + rng.normal(0, 0.25, 40)
STARTS = {"a": 4.0, "k": 0.7, "c": 1.0}


@pytest.fixture(scope="module")
def fit():
    return ct.fit(ct.formula(decay, STARTS), T, Y)


@pytest.fixture(scope="module")
def peer():
    params = lmfit.create_params(**STARTS, half={"expr": "log(2) / k"}, area={"expr": "a / k"})
    params.add("reach", expr="log(a / (3 - c)) / k")
    return lmfit.minimize(lambda p: decay(T, p["a"], p["k"], p["c"]) - Y, params, xtol=1e-12)


def test_derived_values_and_errors_are_lmfits(fit, peer):
    found = {
        "half": fit.derive(lambda k: math.log(2) / k),
        "area": fit.derive(lambda a, k: integrate.quad(decay, 0, np.inf, (a, k, 0))[0]),
        "reach": fit.invert(3),
    }
    for name, (value, error, low, high) in found.items():
        assert_allclose([value, error], [peer.params[name].value, peer.params[name].stderr], 1e-4)
        assert_allclose([value - low, high - value], stats.t.ppf(0.975, 37) * error)
    assert "±" in str(found["half"])


def test_the_report_is_lmfits(fit, peer):
    assert_allclose([fit.aic, fit.bic], [peer.aic, peer.bic])
    assert_allclose(fit.correlation[1], [peer.params["k"].correl.get(x, 1) for x in "akc"], 1e-4)
    frame = fit.to_frame()
    assert list(frame.index) == fit.names
    assert_allclose(frame.loc["k"], fit.derive(lambda k: k))


def test_a_derived_array_is_the_curves_band(fit):
    found = fit.derive(lambda **values: decay(T.reshape(4, 10), **values), 0.9)
    assert_allclose(np.reshape(found[2:], (2, -1)), fit.interval(T, 0.9, "mean"), 1e-7)
    turned = fit.derive(lambda a, k: a + 1j * k)
    assert_allclose([turned.error.real, turned.error.imag], fit.standard_errors[:2])


def test_what_the_data_leave_open_has_no_error():
    model = ct.formula(lambda t, a, b, c: a * b * t + c, {"a": 2, "b": 3, "c": 0})
    y = 2 * T + rng.normal(0, 0.1, 40)
    fit, line = ct.fit(model, T, y), ct.fit(shapes.polynomial(1), T, y)
    assert np.isnan(fit.derive(lambda a: a).error)
    assert fit.derive(lambda a, b: a * b).error == pytest.approx(line.errors["c"][1], 1e-5)
    bounded = ct.fit(ct.formula(decay, STARTS | {"c": ct.Param(2, low=1.5)}), T, Y)
    assert np.isnan(bounded.derive(lambda c: 2 * c).error)
    assert bounded.derive(lambda a, c: a + c).error == pytest.approx(bounded.errors["a"])
    with pytest.raises(TypeError, match="takes 'q', but the parameters are"):
        fit.derive(lambda q: q)


def test_named_parts_have_components_and_arguments():
    left, right = (shapes.gaussian.named(x) for x in ("left", "right"))
    model = 2 * (left + right - shapes.polynomial(0)) * ct.formula(lambda x: 1 + x / 10)
    truth = [3, 2, 0.3, 1, 4, 0.4, -0.5]
    fit = ct.fit(model, T, model.predict(truth, T)[:, 0] + rng.normal(0, 0.05, 40), start=truth)
    parts, values = fit.components(T), fit.values
    assert list(parts) == ["left", "right", "polynomial"]
    assert_allclose(sum(parts.values()), fit.predict(T))
    assert_allclose(parts["polynomial"], -2 * values["c"] * (1 + T / 10))
    gap = fit.derive(lambda left, right_center: right_center - left.center)
    along = np.array([0, -1, 0, 0, 1, 0, 0])
    assert_allclose(gap[:2], [along @ fit.params, (along @ fit.covariance @ along) ** 0.5])
    twins = ct.fitted(shapes.gaussian + shapes.gaussian, truth[:6])
    assert list(twins.components(1.0)) == ["0.gaussian", "1.gaussian"]


def test_inverse_prediction_on_a_line_is_the_calibration_formula():
    x = np.linspace(1e-9, 9e-9, 12)
    y = 0.2 + 3e8 * x + rng.normal(0, 0.03, 12)
    fit, wanted = ct.fit(shapes.polynomial(1), x, y), np.array([1.0, 2.5, 0.0])
    slope, intercept = np.polyfit(x, y, 1)
    noise = np.sqrt(((y - intercept - slope * x) ** 2).sum() / 10)
    spread = 1 / 12 + (wanted - y.mean()) ** 2 / slope**2 / (12 * x.var())
    for options, own in (({}, 0), ({"kind": "prediction"}, 1), ({"weights": 4}, 1 / 4)):
        found = fit.invert(wanted, **options)
        assert_allclose(found.value, (wanted - intercept) / slope)
        assert_allclose(found.error, noise / slope * np.sqrt(own + spread))


def test_inverse_prediction_chooses_or_says_why_not(fit):
    bell = shapes.gaussian.predict([2, 3, 0.7], T)[:, 0] + rng.normal(0, 0.01, 40)
    peak = ct.fit(shapes.gaussian, T, bell, start=[2, 3, 0.7])
    with pytest.raises(ct.DataError, match="more than once"):
        peak.invert(1)
    assert peak.invert(1, within=(3, np.inf)).value == pytest.approx(3 + 0.7 * 1.1774, abs=0.01)
    with pytest.raises(ct.DataError, match="never reaches"):
        fit.invert(0.5)
    assert np.isnan(fit.invert([0.5, 3, np.nan]).value).tolist() == [True, False, True]
    pole = ct.fit(ct.formula(lambda t, a: a / (t - 2.4), {"a": 1.0}), T, 1 / (T - 2.4))
    assert pole.invert(2).value == pytest.approx(2.9)


def test_a_comparison_has_statsmodels_tests():
    y = 1 + T + 0.05 * T**2 + rng.normal(0, 0.3, 40)
    fits = [ct.fit(shapes.polynomial(k), T, y) for k in (2, 1, 3)]
    peers = [sm.OLS(y, np.vander(T, k + 1)).fit() for k in (2, 1, 3)]
    table = ct.compare(*fits)
    tests = [peers[0].compare_f_test(peers[1]), [np.nan] * 3, peers[2].compare_f_test(peers[0])]
    assert_allclose(np.c_[table.statistic, table.p_value], np.array(tests)[:, :2], 1e-6)
    for name in ("aic", "bic"):
        assert_allclose(np.diff(getattr(table, name)), np.diff([getattr(x, name) for x in peers]))
    assert table.best == np.argmin([x.aic for x in peers]) and "p-value" in repr(table)
    assert table.to_frame()["weight"].sum() == pytest.approx(1)

    counts = rng.poisson(np.exp(1 + 0.1 * T))
    small, large = (ct.fit(shapes.polynomial(k) >> ct.exp, T, counts) for k in (0, 1))
    peers = [sm.GLM(counts, np.vander(T, k), sm.families.Poisson()).fit() for k in (1, 2)]
    table, gain = ct.compare(flat=small, sloped=large), peers[0].deviance - peers[1].deviance
    assert table.names == ("flat", "sloped")
    assert_allclose([table.statistic[1], table.p_value[1]], [gain, stats.chi2.sf(gain, 1)], 1e-6)


@pytest.mark.parametrize(
    ("x", "y", "options", "difference"),
    [
        (T[1:], Y[1:], {}, "number of targets"),
        (T, np.log(Y), {}, "their targets"),
        (T, Y, {"sigma": 0.2}, "kind of noise"),
        (T, Y, {"weights": 1 + T}, "their weights"),
    ],
    ids=range(4),
)
def test_fits_to_other_data_are_not_compared(fit, x, y, options, difference):
    with pytest.raises(ValueError, match=difference):
        ct.compare(fit, ct.fit(shapes.polynomial(3), x, y, **options))


def test_a_cost_without_a_likelihood_has_no_criteria(fit):
    with pytest.raises(ct.UncertaintyError, match="no information criteria"):
        ct.compare(fit, ct.fit(fit.model, T, Y, cost=ct.huber(0.5)))


def test_the_summary_counts_iterations_and_shows_strong_correlations(fit):
    assert "iterations" in fit.summary() and "iterations" in repr(fit)
    assert "correlations" not in fit.summary()
    far = ct.fit(shapes.polynomial(1), T + 20, T + Y * 0.01)
    assert f"{far.correlation[0, 1]:.4f}" in far.summary().split("strong correlations")[1]


@pytest.mark.parametrize("model", [ct.mlp(1, 3, 2) >> ct.softmax, ct.formula(decay)], ids=repr)
def test_parameters_from_elsewhere_save_export_and_train_on(model, tmp_path):
    params = model.init(1) + 0.5
    made = ct.fitted(model, model.unpack(params))
    made.save(tmp_path / "made")
    made.to_c(tmp_path / "made.c")
    loaded = ct.load(tmp_path / "made")
    assert_allclose(loaded.predict(T), model.predict(params, T).squeeze())
    assert "not trained" in loaded.summary()
    with pytest.raises(ct.UncertaintyError, match="not been trained"):
        loaded.derive(lambda **values: 1)
    if model.output_size.dim == 1:
        assert_allclose(loaded.resume(T, Y).params, ct.fit(model, T, Y).params, 1e-6)
    else:
        assert_allclose(loaded.classify(T), loaded.predict(T).argmax(axis=1))
    with pytest.raises(ValueError):
        ct.fitted(model, params[1:])
