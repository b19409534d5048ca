"""From a given start, gradient descent and Adam take the textbook's steps."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import catenary as ct
from catenary.engines.shuffling import Shuffles

rng = np.random.default_rng(0)
X, Y = rng.normal(1, 2, (23, 3)), rng.normal(size=(23, 1))
MODEL = ct.affine(3, 4) >> ct.tanh >> ct.dense(1)
START = MODEL.init(1)
WEIGHTS = np.isin(np.arange(21), MODEL.penalized)

engines = pytest.mark.parametrize("engine", ["numpy", "native"])


def backpropagate(params, rows=slice(None)):
    """The squared error of MODEL and its gradient, written out."""
    w2, c2, W1, c1 = np.split(params, [4, 5, 17])
    hidden = np.tanh(X[rows] @ W1.reshape(3, 4) + c1)
    error = hidden @ w2 + c2 - Y[rows, 0]
    back = np.outer(error, w2) * (1 - hidden**2)
    gradient = np.r_[error @ hidden, error.sum(), (X[rows].T @ back).ravel(), back.sum(axis=0)]
    return np.mean(error**2) / 2, gradient / len(error)


def batches(epochs, size, seed=0):
    orders = Shuffles.of(23, seed, range(epochs)).at(np.arange(23 * epochs)).reshape(epochs, 23)
    return [order[k : k + size] for order in orders for k in range(0, 23, size)]


def fitted(trainer, engine="numpy", **options):
    return ct.fit(MODEL, X, Y, trainer=trainer, start=START, engine=engine, **options)


def test_each_epoch_visits_every_row_in_a_new_order():
    orders = np.array(batches(50, 23) + batches(50, 23, seed=1))
    assert (np.sort(orders) == np.arange(23)).all()
    assert len(np.unique(orders, axis=0)) == 100


@engines
@pytest.mark.parametrize(
    ("size", "momentum", "nesterov"), [(None, 0, False), (5, 0.9, False), (5, 0.8, True)]
)
def test_gradient_descent(size, momentum, nesterov, engine):
    params, velocity, sums = START.copy(), 0, []
    for rows in batches(4, size or 23, seed=7):
        cost, gradient = backpropagate(params, rows)
        velocity = momentum * velocity - 0.03 * gradient
        params += momentum * velocity - 0.03 * gradient if nesterov else velocity
        sums.append(cost * len(rows))
    fit = fitted(ct.GradientDescent(0.03, 4, size, momentum, nesterov), engine, seed=7)
    assert_allclose(fit.params, params, 0, 1e-12)
    assert_allclose(fit.history["cost"], np.reshape(sums, (4, -1)).sum(axis=1) / 23, 1e-12)
    assert (fit.status, fit.history["validation"]) == ("limit", [])


@engines
@pytest.mark.parametrize(
    ("options", "strength", "multiplier"),
    [
        ({}, 0, 1),
        ({"betas": (0, 0.5), "epsilon": 0.01}, 0, 1),
        ({"weight_decay": 0.7}, 0.4, 1),
        (
            {"weight_decay": 0.7, "multipliers": {"*.bias": 3, "1.bias": 0}},
            0,
            [1] * 4 + [0] + [1] * 12 + [3] * 4,
        ),
    ],
)
def test_adam(options, strength, multiplier, engine):
    (first, second), epsilon = options.get("betas", (0.9, 0.999)), options.get("epsilon", 1e-8)
    params, m, v = START.copy(), 0, 0
    for t, rows in enumerate(batches(3, 8), 1):
        gradient = backpropagate(params, rows)[1] + 2 * strength * WEIGHTS * params / 16
        m, v = first * m + (1 - first) * gradient, second * v + (1 - second) * gradient**2
        move = m / (1 - first**t) / (np.sqrt(v / (1 - second**t)) + epsilon)
        params -= 0.02 * (move + options.get("weight_decay", 0) * WEIGHTS * params) * multiplier
    trainer = ct.Adam(0.02, 3, 8, schedule="constant", **options)
    fit = fitted(trainer, engine, cost=ct.regularize(ct.squared_error, strength))
    assert_allclose(fit.params, params, 0, 1e-12)


DONE = np.arange(100) / 100


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", np.ones(100)),
        ("linear", 1 - DONE),
        ("cosine", np.minimum(np.arange(1, 101) / 5, 1) * np.cos(np.pi * DONE / 2) ** 2),
        ([1, 0.1], np.repeat([1, 0.1], 50)),
        (lambda done: 0.5**done, 0.5**DONE),
    ],
)
def test_schedules(schedule, factors):
    expected = ct.descend(lambda p: backpropagate(p)[1], START, lambda k: 0.05 * factors[k], 100)
    fit = fitted(ct.GradientDescent(0.05, 100, schedule=schedule))
    assert_allclose(fit.params, expected.params, 0, 1e-12)


@engines
@pytest.mark.parametrize("trainer", [ct.GradientDescent(0.05, 300), ct.Adam(0.2, 300)], ids=repr)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bounds_and_fixed_parameters(trainer, dtype, engine):
    params = {"a": ct.Param(0.0, high=0.1), "b": 0.0, "n": ct.Param(2.0, fixed=True)}
    model = ct.formula(lambda x, a, b, n: a * x + b * x**n, params)
    x = np.linspace(-2, 2, 21, dtype=dtype)  # where it is negative, the slope in n is NaN
    fit = ct.fit(model, x, x + 3 * x * x, trainer=trainer, engine=engine)
    assert 0.1 - 1e-7 < float(fit.values["a"]) <= 0.1
    assert fit.values["b"] == pytest.approx(3, abs=1e-2) and fit.values["n"] == 2
    assert all(np.isfinite(x).all() for x in fit.state.memory.values())


@engines
def test_resuming_goes_on_as_one_run_would(engine):
    model, trainer = MODEL >> ct.dropout(0.2), ct.Adam(0.01, 3, 8, schedule="constant")
    first = ct.fit(model, X, Y, trainer=trainer, engine=engine)
    whole = ct.fit(model, X, Y, trainer=ct.Adam(0.01, 9, 8, schedule="constant"), engine=engine)
    before = first.params.copy()
    for _ in range(2):
        resumed = first.resume(X, Y, engine=engine).resume(X, Y, 3, engine=engine)
        assert_array_equal(resumed.params, whole.params)
        assert resumed.history == whole.history
    assert_array_equal(first.params, before)
    assert len(first.history["cost"]) == 3


def test_a_long_loop_round_resume_keeps_each_fits_own_history():
    trainer = ct.GradientDescent(0.05, 1)
    whole = fitted(ct.GradientDescent(0.05, 1200)).history["cost"]
    fits = [fitted(trainer)]
    for _ in range(1199):  # past Python's limit of recursion
        fits.append(fits[-1].resume(X, Y, engine="numpy"))
    seen = []
    fits[4].resume(X, Y, callback=lambda epoch, _, history: seen.append((epoch, history["cost"])))
    assert [(epoch, len(costs)) for epoch, costs in seen] == [(6, 6)]
    fits[4].history["cost"].clear()
    assert fits[5].history["cost"] == whole[:6]
    assert pickle.loads(pickle.dumps(fits[-1])).history["cost"] == whole


def test_a_warm_start_takes_its_epochs_each_time():
    trainer = ct.GradientDescent(0.05, 3)
    second = ct.fit(MODEL, X, Y, trainer=trainer, start=fitted(trainer).values, engine="numpy")
    assert len(second.history["cost"]) == 3
    assert_array_equal(second.params, fitted(ct.GradientDescent(0.05, 6)).params)


def test_dropout_acts_in_training_only_and_keeps_the_mean():
    model, ones = ct.dropout(0.25)(2000) >> ct.dense(1, bias=False), np.ones((1, 2000))
    options = {"trainer": ct.GradientDescent(1, 1), "start": np.zeros(2000), "engine": "numpy"}
    fit, other = (ct.fit(model, ones, [1], seed=seed, **options) for seed in (0, 1))
    assert set(fit.params) == {0, 4 / 3}
    assert np.mean(fit.params == 0) == pytest.approx(0.25, abs=0.03)
    assert (fit.params != other.params).any()
    assert_allclose(fit.predict(ones, engine="numpy"), fit.params.sum())


def test_the_seed_decides_everything():
    first, again, other = (
        ct.fit(
            MODEL, X, Y, trainer=ct.Adam(epochs=3, batch_size=4), validation=0.2, seed=seed
        ).params
        for seed in (5, 5, 6)
    )
    assert_array_equal(first, again)
    assert (first != other).all()


@pytest.mark.parametrize(
    "options",
    [
        {"rate": 0},
        {"rate": np.nan},
        {"epochs": 0},
        {"epochs": 2.5},
        {"batch_size": -1},
        {"betas": (0.9, 1)},
        {"weight_decay": -1},
        {"schedule": "steep"},
        {"schedule": []},
        {"schedule": 0.5},
        {"multipliers": {"2.bias": 1}},
    ],
    ids=str,
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fitted(ct.Adam(**options))


def test_descend_ends_by_steps_tolerance_or_the_callers_rule():
    def descent(**options):
        result = ct.descend(lambda v: v, [8.0], 0.5, **options)
        return result.params[0], result.steps, result.status

    assert descent(steps=0) == (8, 0, "limit")
    assert descent(tolerance=1) == (0.5, 4, "converged")
    assert descent(stop=lambda steps, v: v[0] <= 2) == (2, 2, "stopped")
    with pytest.raises(ct.SizeError, match="shape"):
        ct.descend(lambda v: 1.0, [0, 0], 0.1)


def test_weight_decay_follows_the_schedule():
    fit = fitted(ct.Adam(0.02, 4, weight_decay=0.7, schedule=[1, 0]))
    assert_array_equal(fit.params, fitted(ct.Adam(0.02, 2, None, 0.7, "constant")).params)


@pytest.mark.parametrize("schedule", ["cosine", [0, 1e-6, 1, 1]], ids=str)
def test_steps_that_the_schedule_shortens_are_not_convergence(schedule):
    trainer, x = ct.GradientDescent(0.5, 400, tolerance=1e-2, schedule=schedule), X[:, 0]
    fit = ct.fit(ct.dense(1), x, 3 * x + 1, trainer=trainer, engine="numpy")
    assert fit.status == "converged" and fit.history["cost"][-1] < 1e-3 * np.var(3 * x)
    slow = ct.GradientDescent(1e-3, 100, tolerance=1e-5, schedule="linear")
    with pytest.warns(ct.ConvergenceWarning, match="limit"):
        ct.fit(ct.dense(1), x, 3 * x + 1, trainer=slow, engine="numpy")
