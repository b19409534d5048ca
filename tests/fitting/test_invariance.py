"""Changes to the data that mean nothing leave the answer and its errors as they were."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pairs import covering, each_pair

import catenary as ct

ROWS = 120
LM, LBFGS = ct.LevenbergMarquardt(), ct.LBFGS()
# Whole batches, so that the steps do not depend on the rows' order.
ADAM, DESCENT = ct.Adam(epochs=40, batch_size=10_000), ct.GradientDescent(epochs=40)


class Change(NamedTuple):
    """New units and origins for x and y."""

    x_unit: float = 1
    x_origin: float = 0
    y_unit: float = 1
    y_origin: float = 0


def peak(change):
    def function(x, a, m, w, c):
        return a * np.exp(-(((x - m) / w) ** 2)) + c

    X, X0, Y, Y0 = change
    return ct.formula(function, {"a": 2 * Y, "m": 0.4 * X + X0, "w": 0.7 * X, "c": 1.5 * Y + Y0})


def on_a_slope(change):
    X, X0, Y, _ = change
    start = {"a": 2 * Y, "m": 0.4 * X + X0, "w": 0.7 * X}
    return ct.formula(lambda x, a, m, w: a * np.exp(-(((x - m) / w) ** 2)), start) + ct.dense(1)


MODELS = {
    "line": lambda change: ct.dense(1),
    "formula": peak,
    "formula and line": on_a_slope,
    "network": lambda change: ct.mlp(1, 4, 1, ct.tanh),
    "residual": lambda change: ct.residual(ct.mlp(1, 3, 1, ct.tanh)) >> ct.dense(1),
}
COSTS = {
    "squared": lambda unit: ct.squared_error,
    "huber": lambda unit: ct.huber(0.3 * unit),
    "absolute": lambda unit: ct.absolute_error,
    "quantile": lambda unit: ct.quantile(0.37),
    "own": lambda unit: ct.cost(lambda f, y: np.sqrt(unit**2 + (f - y) ** 2)),
}
POSSIBLE = [
    (model, cost, trainer)
    for model in MODELS
    for cost in COSTS
    for trainer in (LM, LBFGS, ADAM, DESCENT)
    if not (trainer is LM and cost in ("absolute", "quantile"))
]
USUAL = [(model, "squared", trainer) for model in MODELS for trainer in (LM, ADAM)]
CASES = [
    pytest.param(model, cost, trainer, id=f"{model}, {cost}, {type(trainer).__name__}")
    for model, cost, trainer in dict.fromkeys(USUAL + covering(POSSIBLE))
]


def data(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, ROWS + 1)
    return x, 3 * np.exp(-4 * (x - 0.5) ** 2) + 1 + rng.normal(0, 0.2, ROWS + 1), rng


def answer(model, cost, trainer, x, y, change=Change(), **options):  # noqa: B008
    """The curve and the width of its band, in the original units."""
    X, X0, Y, Y0 = change
    if model in ("network", "residual"):  # whose path magnifies rounding errors
        options["callback"] = lambda epoch, *_: epoch == 8
    if (model, cost, trainer) == ("line", "squared", ADAM):
        # The intercept starts with a gradient of pure rounding error, which Adam's path magnifies.
        trainer = replace(ADAM, epochs=600)
    fit = ct.fit(
        MODELS[model](change),
        *(x * X + X0, y * Y + Y0),
        **{"cost": COSTS[cost](Y), "trainer": trainer, **options},
    )
    grid = np.linspace(-2, 2, 9) * X + X0
    try:
        width = np.diff(fit.interval(grid, kind="mean"), axis=0)[0] / Y
    except ct.UncertaintyError:
        width = np.zeros(9)
    return np.array([(fit.predict(grid) - Y0) / Y, width])


@pytest.mark.parametrize(("model", "cost", "trainer"), CASES)
def test_units_origins_order_and_repetition(model, cost, trainer):
    x, y, rng = data(len(model) + len(cost))
    expected = answer(model, cost, trainer, x, y)
    X, Y = 10 ** rng.uniform(-10, 10, 2)
    change = Change(X, rng.uniform(-1e3, 1e3) * X, Y, rng.uniform(-1e3, 1e3) * Y)
    assert_allclose(answer(model, cost, trainer, x, y, change), expected, atol=1e-5)

    order = rng.permutation(len(x))
    assert_allclose(answer(model, cost, trainer, x[order], y[order]), expected, atol=1e-5)

    counts = rng.integers(0, 4, len(x))
    weighted = answer(model, cost, trainer, x, y, weights=counts)
    repeated = answer(model, cost, trainer, x.repeat(counts), y.repeat(counts))
    assert_allclose(weighted[0], repeated[0], atol=1e-5)


@pytest.mark.parametrize("model", ["line", "formula", "formula and line"])
def test_a_repeated_row_is_one_with_less_noise(model):
    x, y, rng = data(0)
    counts = rng.integers(1, 4, len(x))
    # A sigma that the residuals contradict would give way to them, and they count the rows.
    merged = answer(model, "squared", LM, x, y, sigma=3 / np.sqrt(counts))
    assert_allclose(
        answer(model, "squared", LM, x.repeat(counts), y.repeat(counts), sigma=3), merged, 1e-6
    )


@pytest.mark.parametrize("trainer", [LM, LBFGS, ADAM], ids=repr)
@pytest.mark.parametrize("link", [ct.exp, ct.logistic, ct.softmax], ids=repr)
def test_likelihoods(link, trainer):
    x, _, rng = data(1)
    y = rng.poisson(np.exp(x)) if link == ct.exp else 1 * (rng.logistic(size=len(x)) < x)
    model, order = ct.dense(2 if link == ct.softmax else 1) >> link, rng.permutation(len(x))
    plain, moved = (
        ct.fit(model, *rows, trainer=trainer)
        for rows in ((x, y), (1e-7 * x[order] + 1e-4, y[order]))
    )
    assert_allclose(moved.predict(1e-7 * x + 1e-4), plain.predict(x), rtol=1e-6)
    if trainer is not ADAM:
        assert_allclose(
            moved.interval(1e-7 * x + 1e-4, kind="mean"), plain.interval(x, kind="mean"), 1e-5
        )


@each_pair(model=["line", "formula", "formula and line"], cost=COSTS, seed=range(3))
def test_resuming_from_converged_gains_nothing(model, cost, seed):
    x, y, rng = data(seed)
    X, Y = 10 ** rng.uniform(-10, 10, 2)
    fit = ct.fit(MODELS[model](Change(X, 0, Y, 0)), x * X, y * Y, cost=COSTS[cost](Y))
    assert fit.status == "converged"
    for trainer in (fit.trainer, LBFGS):
        more = fit.resume(x * X, y * Y, trainer=trainer)
        assert more.history["cost"][-1] > fit.history["cost"][-1] * (1 - 1e-8)
