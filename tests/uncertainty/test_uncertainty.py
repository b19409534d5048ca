import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import curve_fit

import catenary as ct

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 2)) * [1, 50] + [0, 300]
Y = X @ [[2, -1], [0.01, 0.03]] + RNG.normal(size=(40, 2)) * [0.1, 5]
A, NEW = sm.add_constant(X, prepend=False), np.array([[0.0, 300], [4, 100]])
NEW_A = np.column_stack([NEW, np.ones(2)])
WEIGHTS = RNG.uniform(0.5, 4, 40)
T = np.linspace(0, 5, 40)
COUNTS = 3 * np.exp(-0.7 * T) + RNG.normal(0, 0.05, 40)


def decay(t, a, k):
    return a * np.exp(-k * t)


DECAY = ct.formula(decay, {"a": 1.0, "k": 0.1})


def assert_like(fit, peer, output=0, weights=None):
    """The errors and both kinds of band of one output are those of statsmodels."""
    errors = np.append(fit.errors["0.weight"][output], fit.errors["0.bias"][output])
    assert_allclose(errors, peer.bse, rtol=1e-8)
    bands = peer.get_prediction(NEW_A, weights=1 if weights is None else weights)
    for kind in ("mean", "prediction"):
        ends = np.reshape(fit.interval(NEW, 0.9, kind, weights=weights), (2, 2, -1))[..., output]
        assert_allclose(ends.T, bands.conf_int(obs=kind == "prediction", alpha=0.1), rtol=1e-8)


@pytest.mark.parametrize("start", [None, [0, 0, 0]])
def test_a_line_has_the_textbook_errors_and_bands(start):
    fit, peer = ct.fit(ct.dense(1), X, Y[:, 0], start=start), sm.OLS(Y[:, 0], A).fit()
    assert_like(fit, peer)
    assert_allclose(fit.covariance, peer.cov_params(), rtol=1e-8)
    assert f"{peer.rsquared:.7g}" in fit.summary()
    assert f"{peer.conf_int()[0, 0]:.7g}" in fit.summary()


@pytest.mark.parametrize("factor", [1, 1000])
def test_weights_are_relative(factor):
    fit = ct.fit(ct.dense(1), X, Y[:, 0], weights=factor * WEIGHTS)
    peer = sm.WLS(Y[:, 0], A, factor * WEIGHTS).fit()
    assert_like(fit, peer, weights=factor * np.array([1, 3]))
    assert_allclose(fit.interval(NEW), fit.interval(NEW, weights=[factor * WEIGHTS.mean()] * 2))


def test_rows_of_weight_zero_give_no_freedom():
    kept = np.arange(40) < 10
    assert_like(ct.fit(ct.dense(1), X, Y[:, 0], weights=kept), sm.OLS(Y[kept, 0], A[kept]).fit())


def test_sigma_is_not_rescaled_and_new_rows_need_theirs():
    sigma = WEIGHTS / 10
    fit = ct.fit(DECAY, T, COUNTS, sigma=sigma)
    _, covariance = curve_fit(decay, T, COUNTS, fit.params, sigma, absolute_sigma=True)
    assert_allclose(fit.covariance, covariance, rtol=1e-5)
    low, high = fit.interval(0.0, sigma=0.3)
    assert (high - low) / 2 == pytest.approx(1.959964 * np.sqrt(0.09 + covariance[0, 0]), 1e-5)
    assert f"{np.sum(((fit.predict(T) - COUNTS) / sigma) ** 2):.7g}" in fit.summary()
    with pytest.raises(ValueError, match="pass sigma"):
        fit.interval(T)
    with pytest.raises(ValueError, match="Leave sigma out"):
        ct.fit(DECAY, T, COUNTS).interval(T, sigma=1)


def test_limits_and_intervals_cover_when_sigma_is_far_too_small():
    noisy = decay(T, 3, 0.7) + np.random.default_rng(1).normal(0, 0.05, (150, 40))
    fits = [ct.fit(DECAY, T, y, sigma=0.01, progress=False) for y in noisy]
    limits = np.array([x.derive(lambda k: k)[2:] for x in fits])
    assert np.mean((limits[:, 0] < 0.7) & (limits[:, 1] > 0.7)) > 0.9
    low, high = fits[0].interval(T, sigma=0.01)
    assert 0.9 < np.mean((low < noisy) & (noisy < high)) < 0.99
    many, scaled = ct.fit_each(DECAY, T, noisy, sigma=0.01), ct.fit(DECAY, T, noisy[0])
    for fit in (fits[0], many[0]):
        assert fit.robust_errors["k"] == pytest.approx(scaled.errors["k"], 1e-5)
        assert fit.errors["k"] < scaled.errors["k"] / 3 and "times sigma" in fit.summary()
    limits = scaled.derive(lambda k: k)
    profile = fits[0].profile(T, noisy[0], sigma=0.01)["k"]
    for low, high in (profile, fits[0].bootstrap(T, noisy[0], sigma=0.01).interval()["k"]):
        assert high - low == pytest.approx(limits.high - limits.low, 0.12)
    assert "median reduced chi-square is 24." in many.summary()


def test_a_new_measurement_is_inverted_with_the_noise_that_the_residuals_show():
    low = ct.fit(DECAY, T, COUNTS, sigma=0.005).invert(1.5, sigma=0.005)
    estimated = ct.fit(DECAY, T, COUNTS).invert(1.5, kind="prediction")
    assert (low.high - low.low) / 2 == pytest.approx(1.959964 * estimated.error, 1e-5)


def test_a_fit_lets_go_of_its_curvature_once_it_has_its_errors():
    fit = ct.fit(ct.dense(2), X, Y)
    _, outcome, *_ = vars(fit)["_assess"].args
    curvature = weakref.ref(outcome.quadratic)
    del outcome
    assert_allclose(fit.covariance.diagonal(), fit.standard_errors**2)
    gc.collect()
    assert curvature() is None


def test_a_networks_interval_does_not_follow_the_users_validation_rows():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (1200, 2))
    y = X[:, 1] + rng.normal(0, 0.02 + X[:, 0] ** 2)
    options = {"validation": (X[600:], y[600:])}
    early, late = (ct.fit(ct.mlp(2, 4, 1), X[:600], y[:600], **options) for _ in range(2))
    places = [[0.05, 0.5], [0.95, 0.5]]
    low, high = early.interval(places)
    assert high[1] - low[1] > 5 * (high[0] - low[0])
    X[:], y[:] = 0, 0
    np.testing.assert_array_equal(late.interval(places), (low, high))


def test_errors_that_are_worked_out_later_do_not_follow_the_users_arrays():
    x, y, weights = T.copy(), COUNTS.copy(), WEIGHTS.copy()
    fit = ct.fit(DECAY, x, y, weights=weights, progress=False)
    x[:], y[:], weights[:] = 0, 0, 0
    _, covariance = curve_fit(decay, T, COUNTS, fit.params, WEIGHTS**-0.5)
    assert_allclose(fit.standard_errors**2, covariance.diagonal(), rtol=1e-5)
    assert_allclose(pickle.loads(pickle.dumps(fit)).covariance, covariance, rtol=1e-5)


def test_sigma_for_each_of_several_outputs():
    sigma = np.outer(WEIGHTS, [0.1, 5])
    fit = ct.fit(ct.dense(2), X, Y, sigma=sigma)
    for k in range(2):
        peer = sm.WLS(Y[:, k], A, sigma[:, k] ** -2).fit(cov_type="fixed scale")
        assert_allclose(fit.standard_errors[k::2], peer.bse, rtol=1e-8)


@pytest.mark.parametrize("cost", [None, ct.squared_error])
def test_each_output_has_its_own_noise_and_missing_targets(cost):
    gaps = Y.copy()
    gaps[:7, 1] = np.nan
    fit = ct.fit(ct.dense(2), X, gaps, cost=cost)
    assert fit.missing == 7 and "missing targets" in fit.summary()
    assert_like(fit, sm.OLS(Y[:, 0], A).fit())
    assert_like(fit, sm.OLS(Y[7:, 1], A[7:]).fit(), output=1)


@pytest.mark.parametrize("cost", [None, ct.squared_error])
def test_a_formulas_outputs_have_their_own_noise(cost):
    params = {"b": np.zeros(3), "c": 0.0}
    model = ct.formula(lambda x, b, c: [b[:2] @ x + b[2], c], params, inputs=2)
    gaps = Y * [1e-3, 1e2]
    gaps[:7, 1] = np.nan
    fit = ct.fit(model, X, gaps, cost=cost)
    assert_allclose(fit.errors["b"], sm.OLS(gaps[:, 0], A).fit().bse, rtol=1e-7)
    assert fit.errors["c"] == pytest.approx(gaps[7:, 1].std(ddof=1) / np.sqrt(33))


def test_an_output_given_twice_adds_no_information():
    twice = ct.formula(lambda t, a, k: [decay(t, a, k)] * 2, {"a": 1.0, "k": 0.1})
    fit = ct.fit(twice, T, np.column_stack([COUNTS, COUNTS]))
    assert_allclose(fit.standard_errors, ct.fit(DECAY, T, COUNTS).standard_errors, rtol=0.02)


def test_fixed_and_bound_parameters_get_no_made_up_error():
    params = {"a": 1.0, "k": 0.1, "c": ct.Param(0.0, fixed=True), "d": ct.Param(1.0, low=0.1)}
    model = ct.formula(lambda t, a, k, c, d: decay(t, a, k) + c + d, params)
    fit, plain = ct.fit(model, T, COUNTS), ct.fit(DECAY, T, COUNTS - 0.1)
    assert_allclose(fit.standard_errors, [*plain.standard_errors, 0, np.nan], rtol=1e-6)
    lines = fit.summary().splitlines()
    assert lines[6].endswith("fixed") and lines[7].endswith("at its bound")


@pytest.mark.parametrize("repeats", [1, 500])
def test_parameters_that_the_data_cannot_identify(repeats):
    model = ct.formula(lambda t, a, b, k: decay(t, a * b, k), {"a": 1.0, "b": 2.0, "k": 0.1})
    t, y = np.tile(T, repeats), np.tile(COUNTS, repeats)
    fit, plain = ct.fit(model, t, y), ct.fit(DECAY, t, y)
    assert_allclose(fit.standard_errors, [np.nan, np.nan, plain.errors["k"]], rtol=1e-6)
    assert fit.summary().count("not identified") == 2
    assert_allclose(*(np.diff(x.interval(T), axis=0) for x in (fit, plain)), rtol=1e-6)


def test_a_prediction_that_the_data_cannot_identify_is_unbounded():
    fit = ct.fit(ct.dense(1), np.column_stack([X, 2 * X[:, 0], np.ones(40)]), Y[:, 0])
    assert np.isnan(fit.standard_errors).tolist() == [True, False, True, True, False]
    low, high = fit.interval([[1, 300, 2, 1], [1, 300, 0, 1]], kind="mean")
    assert high[0] - low[0] < 1 and (low[1], high[1]) == (-np.inf, np.inf)


def test_no_freedom_means_no_errors():
    fit = ct.fit(ct.dense(1), [0, 1], [1, 3])
    assert np.isnan(fit.standard_errors).all() and "no degrees of freedom" in fit.summary()
    with pytest.raises(ct.UncertaintyError, match="calibrate"):
        fit.interval(0.5)


@pytest.mark.parametrize("link", ["logistic", "exp"])
def test_the_mean_of_a_linked_model_is_bounded_through_the_link(link):
    family = sm.families.Poisson() if link == "exp" else sm.families.Binomial()
    y = 1.0 * (np.random.default_rng(1).logistic(size=40) < X[:, 0])
    fit = ct.fit(ct.dense(1) >> getattr(ct, link), X, y)
    peer = sm.GLM(y, A, family).fit(tol=1e-14)
    bands = peer.get_prediction(NEW_A).conf_int()
    assert_allclose(np.transpose(fit.interval(NEW, kind="mean")), bands, rtol=1e-6)
    assert f"{peer.deviance if link == 'exp' else peer.llf:.7g}" in fit.summary()
    with pytest.raises(ct.UncertaintyError, match="calibrate" if link == "exp" else "'mean'"):
        fit.interval(NEW)
    even = ct.fit(fit.model, X, y, weights=np.full(40, 7))
    assert_allclose(even.standard_errors, fit.standard_errors)


def test_a_users_cost_gets_the_sandwich():
    fit = ct.fit(ct.dense(1), X, Y[:, 1], cost=ct.cost(lambda f, y: (f - y) ** 2))
    assert_allclose(fit.standard_errors, sm.OLS(Y[:, 1], A).fit().HC1_se, rtol=1e-5)


def test_huber_has_no_errors_when_its_curvature_rests_on_few_rows():
    assert np.isfinite(ct.fit(DECAY, T, COUNTS, cost=ct.huber(0.07)).standard_errors).all()
    with pytest.raises(ct.UncertaintyError, match="Too few rows"):
        _ = ct.fit(DECAY, T, COUNTS, cost=ct.huber(1e-4)).standard_errors


def test_adam_has_errors_only_at_the_minimum():
    near = ct.fit(DECAY, T, COUNTS, trainer=ct.Adam(0.05))
    assert_allclose(near.standard_errors, ct.fit(DECAY, T, COUNTS).standard_errors, rtol=0.01)
    far = ct.fit(DECAY, T, COUNTS, trainer=ct.Adam(epochs=3))
    with pytest.raises(ct.UncertaintyError, match=r"away from the minimum.*calibrate"):
        _ = far.covariance
    assert "No standard errors" in far.summary()


def test_calibration_takes_the_conformal_order_statistic():
    fit = ct.fit(ct.dense(2), X[:11], Y[:11])
    calibrated = fit.calibrate(X[11:], Y[11:])
    low, high = calibrated.interval(NEW, 0.9)
    sizes = np.sort(abs(Y[11:] - fit.predict(X[11:])), axis=0)
    assert_allclose((high - low) / 2, [sizes[26]] * 2)  # the 27th, since 0.9 * (29 + 1) = 27
    assert_array_equal(calibrated.interval(NEW, kind="mean"), fit.interval(NEW, kind="mean"))
    with pytest.raises(ct.UncertaintyError, match="needs 99 held-out"):
        calibrated.interval(NEW, 0.99)


def test_very_many_calibration_rows_are_thinned_upwards():
    errors = np.random.default_rng(0).normal(size=50_000)
    fit = ct.fit(ct.dense(1), [0, 1, 2], [0, 0, 0]).calibrate(np.zeros(50_000), errors)
    assert 0.95 <= np.mean(abs(errors) <= fit.interval(0.0)[1]) < 0.9503
    assert len(pickle.dumps(fit)) < 100_000


def test_intervals_survive_saving_and_resuming_forgets_calibration(tmp_path):
    plain = ct.fit(DECAY, T, COUNTS, weights=WEIGHTS)
    for fit in (plain, plain.calibrate(T, COUNTS + 1)):
        fit.save(tmp_path / "fit")
        loaded = ct.load(tmp_path / "fit")
        assert_array_equal(loaded.interval(T), fit.interval(T))
        assert loaded.summary() == fit.summary()
    assert_allclose(fit.resume(T, COUNTS, weights=WEIGHTS).interval(T), plain.interval(T), 1e-6)


def test_intervals_are_shaped_as_predictions_and_match_columns():
    frame = pd.DataFrame(X, columns=["a", "b"])
    for y in (Y, Y[:, 0], Y[:, :1]):
        fit = ct.fit(ct.dense(y[0].size), frame, y)
        for x in (X, X[0], X[:0]):
            assert {np.shape(end) for end in fit.interval(x)} == {np.shape(fit.predict(x))}
        assert_array_equal(fit.interval(frame[["b", "a"]]), fit.interval(X))


@pytest.mark.parametrize("options", [{"level": 95}, {"level": 0}, {"kind": "confidence"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ct.fit(DECAY, T, COUNTS).interval(T, **options)


def test_a_penalty_gives_back_degrees_of_freedom():
    fit = ct.fit(ct.dense(1), X, Y[:, 0], cost=ct.regularize(ct.squared_error, 2.0))
    precision = A.T @ A + np.diag([2.0, 2.0, 0]) * 40
    freedom = 40 - np.trace(np.linalg.solve(precision, A.T @ A))
    variance = np.sum((fit.predict(X) - Y[:, 0]) ** 2) / freedom
    assert_allclose(fit.covariance, variance * np.linalg.inv(precision), rtol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_softmax_of_two_classes_has_the_bands_of_a_logistic(dtype):
    y = 1 * (np.random.default_rng(1).logistic(size=40) < X[:, 0])
    new = np.vstack([NEW, [100, 300]])  # the last is certain to more digits than there are
    expected = np.array(ct.fit(ct.dense(1) >> ct.logistic, X, y).interval(new, kind="mean"))
    fit = ct.fit(ct.dense(2) >> ct.softmax, X, y, dtype=dtype)
    found = np.array(fit.interval(new, kind="mean"))
    assert_allclose(found[..., 1], expected, rtol=1e-4)
    assert_allclose(found[::-1, :, 0], 1 - expected, atol=1e-4)


def test_resuming_does_not_drop_sigma_in_silence():
    fit = ct.fit(DECAY, T, COUNTS, sigma=0.3)
    with pytest.raises(ValueError, match="Pass sigma= again"):
        fit.resume(T, COUNTS)
    assert_allclose(fit.resume(T, COUNTS, sigma=0.3).covariance, fit.covariance, rtol=1e-6)


def test_a_penalty_widens_the_errors_of_several_outputs_as_it_does_those_of_one():
    def errors(outputs):
        model = ct.formula(lambda t, a: a * t, {"a": ct.Param(np.ones(outputs), penalized=True)})
        cost = ct.regularize(ct.squared_error, 2.0 * outputs)  # it is on the mean square
        return ct.fit(model, T, np.column_stack([COUNTS] * outputs), cost=cost).standard_errors

    assert_allclose(errors(2), [errors(1)[0]] * 2, rtol=1e-8)


def test_a_fit_lets_go_of_the_data_without_a_collection():
    x = T.copy()
    watched = weakref.ref(x)
    gc.disable()
    try:
        fit = ct.fit(DECAY, x, COUNTS, progress=False)
        del x
        assert watched() is None and fit.errors["k"] > 0
    finally:
        gc.enable()
