"""Validation, patience, callbacks, progress and divergence."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import catenary as ct
from catenary.data.examples import Examples
from catenary.data.splits import held_out
from catenary.training import progress

rng = np.random.default_rng(0)
X, X_held = rng.normal(3, 2, (2, 30, 4))
y, y_held = (rows[:, 0] + rng.normal(size=30) for rows in (X, X_held))
NET = ct.mlp(4, [32], 1)


def fitted(epochs=40, **options):
    return ct.fit(NET, X, y, **{"trainer": ct.Adam(epochs=epochs), "engine": "numpy", **options})


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_best_parameters_reproduce_the_best_validation_cost(engine, dtype):
    def run(epochs):
        trainer = ct.Adam(0.01, epochs, schedule="constant")
        options = {"validation": (X_held, y_held), "patience": 5, "dtype": dtype}
        return fitted(trainer=trainer, engine=engine, **options)

    patient = run(500)
    best = np.argmin(patient.history["validation"]) + 1
    limited = run(best + 3)
    assert (patient.status, len(patient.history["cost"])) == ("patience", best + 5)
    assert (limited.status, len(limited.history["validation"])) == ("limit", best + 3)
    for fit in (patient, limited):
        cost = ct.squared_error.value(NET, fit.params, X_held, y_held, engine=engine)
        assert cost == min(fit.history["validation"])


def test_a_share_is_stratified_and_drawn_by_the_seed():
    labels = np.repeat([0.0, 1, 2], [80, 19, 1])
    examples = Examples(np.zeros((100, 1)), labels[:, None])
    (kept, held), (_, other) = (held_out(examples, 0.25, True, seed) for seed in (0, 1))
    assert sorted([*kept.rows, *held.rows]) == list(range(100))
    assert np.bincount(labels[held.rows].astype(int), minlength=3).tolist() == [20, 5, 0]
    assert set(held.rows) != set(other.rows)


def test_held_out_rows_do_not_reach_training():
    _, held = held_out(Examples(X, y[:, None]), 0.3, False, 0)
    inputs, targets = X.copy(), y.copy()
    inputs[held.rows], targets[held.rows] = 1e3, -1e3
    changed = ct.fit(
        NET, inputs, targets, trainer=ct.Adam(epochs=4), validation=0.3, engine="numpy"
    )
    assert changed.history["cost"] == fitted(4, validation=0.3).history["cost"]


def test_early_stopping_on_ten_rows_loses_no_class():
    model, labels = ct.dense(3) >> ct.softmax, list("aaaaabbbbc")
    options = {"trainer": ct.Adam(epochs=5), "patience": 2}
    assert ct.fit(model, X[:10], labels, validation=0.5, **options).classes.tolist() == list("abc")
    with pytest.raises(ct.DataError, match="split is too small"):
        ct.fit(model, X[:10], labels, validation=0.01, **options)


def test_a_callback_sees_each_epoch_and_can_stop():
    seen = []

    def callback(epoch, params, history):
        seen.append((epoch, len(history["cost"]), params))
        return epoch == 3

    fit = fitted(callback=callback)
    assert fit.status == "stopped"
    assert [pair[:2] for pair in seen] == [(1, 1), (2, 2), (3, 3)]
    assert_array_equal(seen[-1][2], fit.params)
    assert (seen[0][2] != fit.params).any()


def test_watching_does_not_change_the_steps():
    def meddle(epoch, params, history):
        params[:] = 0

    assert_array_equal(fitted(callback=meddle).params, fitted().params)


def test_reaching_the_limit_warns_only_if_a_tolerance_was_sought():
    with pytest.warns(ct.ConvergenceWarning, match="limit of 5"):
        assert fitted(trainer=ct.GradientDescent(0.01, 5, tolerance=1e-9)).status == "limit"
    assert fitted(trainer=ct.GradientDescent(0.01, 5)).status == "limit"
    assert fitted(trainer=ct.GradientDescent(0.01, tolerance=1e-3)).status == "converged"


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("epochs", [10, 100, 5000])
def test_divergence_is_an_error_even_while_the_cost_is_finite(epochs, engine):
    options = {"trainer": ct.GradientDescent(1, epochs), "start": [0, 0], "engine": engine}
    with pytest.raises(ct.DivergenceError, match="diverged"):
        ct.fit(ct.affine(1, 1), [1, 2], [1, 2], **options)


@pytest.mark.parametrize(
    "options",
    [
        {"trainer": ct.GradientDescent(1e6, 50)},
        {"trainer": ct.GradientDescent(1e6, 50), "dtype": "float32"},
        {"trainer": ct.GradientDescent(1e3, 50), "validation": 0.2, "patience": 2},
        {"trainer": ct.Adam(1e6, 20)},
        {"trainer": ct.Adam(1e30, 20), "dtype": "float32"},
    ],
    ids=str,
)
def test_a_huge_rate_is_blamed_and_not_the_data(options):
    with pytest.raises(ct.DivergenceError, match=r"diverged.*smaller rate"):
        fitted(**options)


def test_a_huge_rate_in_a_classifier():
    with pytest.raises(ct.DivergenceError, match="diverged"):
        ct.fit(NET >> ct.logistic, X, rng.random(30) < 0.5, trainer=ct.Adam(1e6, 20))


def test_a_fit_that_raises_the_cost_of_most_rows_has_not_diverged():
    spikes = np.where(np.arange(80) % 10 == 5, 1000.0, 0)
    trainer = ct.GradientDescent(0.5, 100)
    fit = ct.fit(ct.affine(1, 1), np.zeros(80), spikes, trainer=trainer, start=[0, 0])
    assert fit.values["0.bias"] == pytest.approx([100])


def test_a_start_outside_the_models_domain_is_not_called_divergence():
    model = ct.formula(lambda x, a: np.log(x - a), {"a": 1.5})
    with pytest.raises(ct.DataError, match="row 2"):
        ct.fit(model, [3, 2, 1], [0, 0, 0], trainer=ct.Adam(epochs=2))


@pytest.mark.parametrize(
    ("wanted", "terminal", "delay", "shown"),
    [
        (True, False, 1, True),
        (False, True, 0, False),
        (None, False, 0, False),
        (None, True, 0, True),
        (None, True, 1000, False),
    ],
)
def test_progress(wanted, terminal, delay, shown, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    fitted(7, progress=wanted)
    out, err = capsys.readouterr()
    assert not out and bool(err) == ("7/7" in err) == shown


def test_a_validation_cost_that_is_never_finite_names_its_row():
    model = ct.formula(lambda x, a: a * np.log(x), {"a": 1.0})
    with pytest.raises(ct.DataError, match=r"validation cost.*row 1 is nan"):
        ct.fit(model, [1, 2, 3], [0, 2, 3], validation=([2, -1], [0, 1]), patience=5)


def test_warnings_point_at_the_callers_line():
    trainer = ct.GradientDescent(epochs=2, tolerance=1e-9)
    with pytest.warns(ct.ConvergenceWarning) as caught:
        ct.fit(ct.dense(1), [1, 2], [0, 2], trainer=trainer).resume([1, 2], [0, 2])
    assert [x.filename for x in caught] == [__file__] * 2


def test_a_loop_round_resume_is_still_diagnosed():
    """The cost never leaps here, and the fit is worse than a constant from its first step."""
    still = ct.GradientDescent(1e-9, epochs=1)
    fit = ct.fit(NET, X, y - 3, trainer=still, start=NET.init() * 1.5, engine="numpy")
    assert fit.status == "limit"
    with pytest.warns(ct.ConvergenceWarning, match="worse than a constant"):
        for _ in range(100):
            fit = fit.resume(X, y - 3, 1, engine="numpy")
    assert fit.status == "degenerate"


def test_a_short_resume_on_new_rows_is_diagnosed():
    """The new targets hardly vary, so the cost falls and yet a constant would do better."""
    t = np.linspace(0, 4, 40)
    noisy = 3 * np.exp(-0.8 * t) + np.random.default_rng(0).normal(0, 0.8, 40)
    net = ct.affine(1, 4) >> ct.tanh >> ct.dense(1)
    fit = ct.fit(net, t, noisy, trainer=ct.Adam(1e-2, epochs=100), engine="numpy")
    with pytest.warns(ct.ConvergenceWarning, match="worse than a constant"):
        fit.resume(t, 1 + 0.3 * np.exp(-0.8 * t), 20, engine="numpy")
