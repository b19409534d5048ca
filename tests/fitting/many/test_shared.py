"""Global fits, against lmfit and against one large formula."""

import lmfit
import numpy as np
import pytest
from curves import BOUNDED, DECAY, T, decay, drawn, quietly
from numpy.testing import assert_allclose

import catenary as ct

RNG = np.random.default_rng(0)
CLEAN = decay(T, RNG.uniform(2, 8, (5, 1)), 1.3, RNG.uniform(1, 2, (5, 1)))
Y = CLEAN + 0.05 * RNG.normal(size=CLEAN.shape)


def test_estimates_and_both_kinds_of_error_are_lmfits():
    def residuals(p):
        return np.ravel([decay(T, p[f"a{k}"], p["k"], p[f"c{k}"]) for k in range(5)] - Y)

    starts = {f"{name}{k}": 1.0 for name in "ac" for k in range(5)}
    peer = lmfit.minimize(
        residuals, lmfit.create_params(k=1.0, **starts), xtol=1e-12, ftol=1e-12
    ).params
    fits = ct.fit_each(DECAY, T, Y, shared=["k"])
    assert np.ndim(fits.values["k"]) == np.ndim(fits.errors["k"]) == 0
    for name, own in {"k": ["k"], "a": [*starts][:5], "c": [*starts][5:]}.items():
        assert_allclose(fits.values[name], [peer[x].value for x in own], 1e-7)
        assert_allclose(fits.errors[name], [peer[x].stderr for x in own], 1e-5)
    one = fits[2]
    assert_allclose(
        one.covariance[0, 1] / one.errors["a"] / one.errors["k"], peer["k"].correl["a2"], 1e-5
    )
    assert "shared" in fits.summary()


@pytest.mark.parametrize(
    ("targets", "options"),
    [
        (Y, {"sigma": 0.05 + 0 * Y + T / 50}),
        (Y + 2 * (RNG.random(Y.shape) < 0.05), {"cost": ct.huber(0.1)}),
        (RNG.poisson(5 * CLEAN).astype(float), {"cost": ct.poisson}),
    ],
    ids=["sigma", "Huber", "Poisson"],
)
def test_other_costs_agree_with_one_large_formula(targets, options):
    def joint(x, a, k, c):
        return np.where(x[1] == np.arange(5), decay(x[0], a, k, c), 0).sum()

    X = np.column_stack([np.tile(T, 5), np.repeat(np.arange(5), 32)])
    model = ct.formula(joint, {"a": np.full(5, 4.0), "k": 0.9, "c": np.ones(5)}, inputs=2)
    flat = {name: np.ravel(x) if name == "sigma" else x for name, x in options.items()}
    fit = ct.fit(model, X, targets.ravel(), **flat)
    fits = ct.fit_each(DECAY, T, targets, shared=["k"], **options)
    for name in "akc":
        assert_allclose(fits.values[name], fit.values[name], 1e-6)
        assert_allclose(fits.errors[name], fit.errors[name], 1e-5)


def test_a_bad_series_stays_out_and_a_short_one_counts():
    short = np.where(T < 0.2, Y[0], np.nan)
    fits = quietly(ct.fit_each, DECAY, T, np.vstack([np.full(32, np.nan), short, Y]), shared="k")
    assert fits.status.tolist() == ["empty"] + ["converged"] * 6
    assert_allclose(fits.values["k"], ct.fit_each(DECAY, T, Y, shared="k").values["k"], 1e-7)


def test_bounds_everything_shared_and_no_starts():
    held = ct.fit_each(BOUNDED, T, Y, shared=["k"])
    assert held.values["k"] == 1.1 and np.isnan(held.errors["k"])
    pooled, fit = (
        quietly(ct.fit_each, DECAY, T, drawn(3)[1], shared=[*"akc"]),
        ct.fit(DECAY, np.tile(T, 3), drawn(3)[1].ravel()),
    )
    assert_allclose(
        [*pooled.values.values(), *pooled.errors.values()],
        [*fit.params, *fit.standard_errors],
        1e-6,
    )
    found = ct.fit_each(ct.formula(decay), 1e-9 * T, 1e6 * Y, shared=["k"])
    assert_allclose(found.values["k"], 1e9 * ct.fit_each(DECAY, T, Y, shared=["k"]).values["k"])


def test_a_shared_parameter_that_the_others_can_make_up_for_is_not_determined():
    model = ct.formula(lambda t, a, b, c: decay(t, a * b, 1.3, c), {"a": 2.0, "b": 2.0, "c": 1.0})
    with pytest.warns(ct.ConvergenceWarning, match="did not determine"):
        assert np.isnan(ct.fit_each(model, T, Y, shared=["b"]).errors["b"])


def test_errors_cover_when_the_series_differ_in_noise():
    rng, heights, misses = np.random.default_rng(0), np.geomspace(1, 100, 12)[:, None], []
    for _ in range(40):
        noisy = decay(T, heights, 0.8, 1) + heights * rng.normal(0, 0.03, (12, len(T)))
        fits = ct.fit_each(DECAY, T, noisy, shared=["k"])
        found = [fits.values["k"] - 0.8, *(fits.values["c"] - 1)]
        misses.append(np.divide(found, [fits.errors["k"], *fits.errors["c"]]))
    assert_allclose(np.std(misses, axis=0), 1, 0.35)


def test_the_shared_names_may_be_any_iterable():
    fits = ct.fit_each(DECAY, T, Y, shared=(name for name in "k"))
    assert fits.values["k"] == ct.fit_each(DECAY, T, Y, shared="k").values["k"]


def test_series_that_are_too_short_alone_still_teach_a_start():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 4000, (12, 2))
    targets = decay(t, rng.uniform(1, 5, (12, 1)), 1e-3, 0.5) + rng.normal(0, 0.01, t.shape)
    fits = ct.fit_each(ct.formula(decay), t, targets, shared=["k", "c"])
    assert fits.values["k"] == pytest.approx(1e-3, 0.05)
