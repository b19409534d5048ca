"""Without a start, the data's units do not matter to any network or any cost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import catenary as ct
from catenary.data import moments
from catenary.data.examples import Examples

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3))
Y = np.c_[np.sin(X[:, 0]) + X[:, 1], X[:, 0] * X[:, 2]]
NET = ct.mlp(3, [8], 2, ct.tanh)
BRIEFLY = {"trainer": ct.Adam(epochs=4), "engine": "numpy"}


def predicted(model, X, Y, **options):
    fit = ct.fit(model, X, Y, **{**BRIEFLY, **options})
    assert_array_equal(model.predict(fit.params, X).squeeze(), fit.predict(X).squeeze())
    return fit.predict(X)


@pytest.mark.parametrize(
    "model",
    [
        NET,
        ct.identity(3) >> NET.named("net") >> ct.identity,
        NET - ct.dense(2),
        -2 * NET,
        ct.mlp(3, [4], 1) & ct.mlp(3, [4], 1),
        (ct.affine(1, 4) | ct.affine(2, 4)) >> ct.tanh >> (ct.affine(4, 1) | ct.affine(4, 1)),
        ct.dropout(0.2)(3) >> NET >> ct.dropout(0.2),
        ct.residual(ct.mlp(3, 4, 3)) >> ct.residual(ct.mlp(3, 4, 3)) >> ct.dense(2),
        (ct.identity(3) + ct.mlp(3, 4, 3)) >> ct.dense(2),
        (ct.identity(1) | ct.affine(2, 3)) >> ct.dense(4) >> ct.tanh >> ct.dense(2),
        ct.formula(lambda x: x[::-1], inputs=3) >> NET,
        ct.periodic(2)(3) >> ct.dense(2),
        NET >> ct.formula(lambda z: [z[0] + 1, 3 * z[1]], inputs=2),
    ],
    ids=repr,
)
def test_scaling_and_shifting_each_column_changes_nothing(model):
    scale, shift = np.array([1e-4, 1e3]), np.array([7, -1e5])
    moved = predicted(model, X * [1e-6, 1, 1e5] + [0, 1e6, -3], Y * scale + shift)
    assert_allclose((moved - shift) / scale, predicted(model, X, Y), atol=1e-6)


@pytest.mark.parametrize("with_values", [True, False])
def test_slopes_follow_the_units_of_their_values_and_inputs(with_values, tmp_path):
    model, per_input, per_output = ct.with_derivative(NET), np.array([1e-3, 1, 1e4]), [1e-2, 1e3]
    targets = model.predict(model.init(5), X)
    targets[:, :2] += 0 if with_values else np.nan
    scale = np.r_[per_output, np.outer(per_output, 1 / per_input).ravel()]
    moved = predicted(model, X * per_input + 9, targets * scale)
    assert_allclose(moved / scale, predicted(model, X, targets), atol=1e-6)
    fit = ct.fit(model, X * per_input + 9, targets * scale, trainer=ct.Adam(0.03, 100))
    assert r2_score(targets[:, 2:], (fit.predict(X * per_input + 9) / scale)[:, 2:]) > 0.8
    fit.save(tmp_path / "fit")
    assert_array_equal(ct.load(tmp_path / "fit").predict(X), fit.predict(X))


def test_columns_beside_an_embedding_are_standardized_and_its_index_is_not():
    model = (ct.affine(3, 4) | ct.embedding(5, 2)) >> ct.tanh >> ct.dense(2)
    index = np.arange(200) % 5
    moved = predicted(model, np.c_[1000 * X + 5000, index], Y)
    assert_allclose(moved, predicted(model, np.c_[X, index], Y), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        NET + (ct.tanh >> ct.dense(2) >> ct.tanh),
        ct.mlp(3, [4], 1) & (ct.dense(1) >> ct.softplus),
        ct.affine(3, 2, bias=False) + NET,
        0 * NET + NET,
        NET >> ct.layer_norm,
        ct.periodic(2)(3) >> ct.dense(2, bias=False),
    ],
    ids=repr,
)
def test_folding_keeps_the_cost_where_only_some_columns_can_be_rescaled(model):
    inputs, targets = 3 * X + 2, 5 * Y - 1
    fit = ct.fit(
        model, inputs, targets, cost=ct.squared_error, trainer=ct.GradientDescent(1e-30, 1)
    )
    assert_allclose(fit.history["cost"], ct.squared_error.value(model, fit.params, inputs, targets))


@pytest.mark.parametrize("trainer", [ct.Adam(epochs=4), ct.GradientDescent(epochs=9)], ids=repr)
@pytest.mark.parametrize(
    "cost",
    [
        ct.squared_error,
        ct.absolute_error,
        ct.quantile([0.2, 0.9]),
        ct.cost(lambda f, y: (f - y) ** 2),
    ],
    ids=repr,
)
def test_costs_without_units_of_their_own(cost, trainer):
    y, options = Y[:, 0] if "quantile" in repr(cost) else Y, {"cost": cost, "trainer": trainer}
    expected = predicted(NET, X, y + 3, **options)
    for scale in (1e-4, 1e3):
        assert_allclose(predicted(NET, X, (y + 3) * scale, **options) / scale, expected, atol=1e-7)


def test_the_defaults_score_the_same_in_any_units():
    model, y = ct.mlp(3, [16], 1), Y[:, 0]
    scores = [
        r2_score(y * scale, ct.fit(model, X + shift, y * scale).predict(X + shift))
        for scale, shift in ((1, 0), (1e-4, 0), (1000, 0), (1, [1e6, 0, 0]))
    ]
    assert min(scores) > 0.99 and np.ptp(scores) < 1e-4


def test_a_penalty_is_minimized_as_stated():
    inputs, y = X * [0.5, 1, 4] + 3, 10 * Y[:, 0]
    cost, trainer = ct.regularize(ct.squared_error, 0.6), ct.GradientDescent(0.3, tolerance=1e-12)
    fit = ct.fit(ct.dense(1), inputs, y, cost=cost, trainer=trainer, engine="numpy")
    design = np.c_[inputs, np.ones(200)]
    ridge = np.linalg.solve(
        design.T @ design / 200 + np.diag([0.4, 0.4, 0.4, 0]), design.T @ y / 200
    )
    assert_allclose(fit.params, ridge, 1e-9)
    assert_allclose(fit.history["cost"][-1], cost.value(fit.model, ridge, inputs, y))


def test_the_default_cost_measures_each_output_in_its_deviations():
    targets, options = Y * [1, 100], {"start": NET.init(0), "trainer": ct.GradientDescent(1e-9, 1)}
    squares = np.mean((NET.predict(NET.init(0), X) - targets) ** 2, axis=0) / 2
    assert_allclose(
        ct.fit(NET, X, targets, **options).history["cost"], sum(squares / targets.var(0))
    )
    stated = ct.fit(NET, X, targets, cost=ct.squared_error, **options)
    assert_allclose(stated.history["cost"], squares.sum())


def test_a_constant_column_gets_no_weight_and_a_rare_one_is_not_magnified():
    inputs = np.c_[X[:, 0], np.full(200, 0.1), np.arange(200) == 3]
    weight = ct.fit(NET, inputs, Y, **BRIEFLY).values["0.weight"]
    assert not weight[:, 1].any()
    assert abs(weight[:, 2]).max() < 2  # by its deviation, it would be multiplied by 14


def test_without_a_bias_there_is_no_centring():
    inputs, trainer = X + 2, ct.GradientDescent(0.3, tolerance=1e-12)
    fit = ct.fit(ct.dense(1, bias=False), inputs, Y[:, 0] + 5, trainer=trainer, engine="numpy")
    assert_allclose(fit.params, np.linalg.lstsq(inputs, Y[:, 0] + 5)[0], 1e-8)


RAW = rng.normal(size=(2000, 3))
SIGNAL = np.sin(RAW[:, 0]) + RAW[:, 1] - RAW[:, 2] / 2
RAW = RAW * [1, 10, 5000] + [0, 2000, 50000]
RELU = ct.dense(32) >> ct.relu >> ct.dense(1)


@pytest.mark.parametrize(
    "model",
    [
        ct.dropout(0.05) >> RELU,
        RELU >> ct.dropout(0.05),
        ct.residual(ct.dense(16) >> ct.relu >> ct.dense(3)) >> ct.dense(1),
        ct.formula(lambda x, s: [x[0], np.log(x[1]), s * x[2]], {"s": 1e-3}, 3) >> RELU,
        ct.frozen(ct.affine(3, 3), [9, 0, 0, 0, 9, 0, 0, 0, 9, 1, 1, 1]) >> RELU,
        ct.formula(lambda x, a: a * x[2], {"a": -0.01}, 3) + RELU,
        RELU >> ct.softplus,
        RELU >> ct.relu,
        RELU >> ct.exp,
        RELU >> ct.pointwise(np.square),
    ],
    ids=lambda model: repr(model)[:70],
)
@pytest.mark.parametrize("unit", [1e-12, 1])
def test_any_network_learns_from_raw_columns(model, unit):
    y = (50_000 + 1000 * SIGNAL) * (1 if "formula(<lambda>, a)" in repr(model) else unit)
    assert r2_score(y, ct.fit(model, RAW, y).predict(RAW)) > 0.985


def test_blocks_that_share_a_layer_share_its_scaling():
    inputs, y = X * 1e4 + 5e5, np.sin(X).sum(axis=1)
    model = ct.each(3, ct.mlp(1, 8, 1, ct.tanh)) >> ct.dense(1)
    assert r2_score(y, ct.fit(model, inputs, y).predict(inputs)) > 0.99


def test_an_embedding_at_the_end_takes_the_targets_units():
    index, means = np.arange(200) % 5, np.array([5e4, 6e4, 4e4, 5.5e4, 7e4])
    assert_allclose(ct.fit(ct.embedding(5, 1), index, means[index]).predict(range(5)), means, 1e-3)


def gaussian(f, y):
    return f[1] + 0.5 * ((y[0] - f[0]) * np.exp(-f[1])) ** 2


def gaussian_by_softplus(f, y):
    return gaussian([f[0], np.log(np.logaddexp(0, f[1]))], y)


def mixture(f, y):
    weights = np.exp(f[4:]) / np.exp(f[4:]).sum()
    return -np.log(np.sum(weights * np.exp(-f[2:4] - 0.5 * ((y - f[:2]) * np.exp(-f[2:4])) ** 2)))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e7])
@pytest.mark.parametrize(
    ("cost", "outputs", "mean"),
    [
        (gaussian, 2, lambda f: f[0]),
        (gaussian_by_softplus, 2, lambda f: f[0]),
        (mixture, 6, lambda f: np.average(f[:2], weights=np.exp(f[4:]))),
        (lambda f, y: np.exp(f) - y * f, 1, np.exp),
        (lambda f, y: abs(f - y) / y, 1, float),
        (lambda f, y: np.log(f / y) ** 2, 1, float),
    ],
)
def test_a_users_cost_finds_the_targets_in_any_unit(cost, outputs, mean, unit):
    x = np.linspace(0, 1, 1000)
    y = unit * (300 + 10 * np.sin(np.pi * x) + np.random.default_rng(0).normal(size=1000))
    fit = ct.fit(ct.mlp(1, 16, outputs), x, y, cost=ct.cost(cost))
    assert mean(fit.predict(0.5)) / unit == pytest.approx(310, abs=0.6)


@pytest.mark.parametrize("trainer", [ct.Adam(), ct.GradientDescent()], ids=repr)
def test_a_formulas_parameters_take_steps_in_their_own_units(trainer):
    t = np.linspace(0, 5, 50)
    for seconds, volts in ((1, 1), (1e-6, 1e9), (1e8, 1e-7)):
        start = {"a": volts, "k": ct.Param(1 / seconds, low=0)}
        model = ct.formula(lambda t, a, k: a * np.exp(-k * t), start)
        fit = ct.fit(model, t * seconds, 3 * volts * np.exp(-t / 2), trainer=trainer)
        assert_allclose(fit.params, [3 * volts, 0.5 / seconds], rtol=0.01)


def test_a_constant_target():
    assert_allclose(predicted(NET, X, np.full((200, 2), [0, 1e4])), [[0, 1e4]] * 200, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("given", "asked", "shift", "expected"),
    [
        ("f4", None, 0, "f4"),
        ("f8", None, 0, "f8"),
        ("i4", None, 0, "f8"),
        ("f8", "f4", 0, "f4"),
        ("f4", "f8", 0, "f8"),
        ("f4", None, 1e6, "f8"),
    ],
)
def test_precision(given, asked, shift, expected):
    inputs = (10 * X + shift).astype(given)
    fit = ct.fit(NET, inputs, Y, dtype=asked, **BRIEFLY)
    assert fit.params.dtype == fit.predict(inputs).dtype == expected


def test_targets_keep_their_digits_when_float32_inputs_turn_to_float64():
    single = X.astype(np.float32)
    expected = predicted(NET, single.astype(float), Y)
    assert_allclose(predicted(NET, single, Y + 1e8) - 1e8, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [float, np.float32, int])
@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_the_spread_of_columns_is_the_weighted_one(engine, dtype, monkeypatch):
    monkeypatch.setattr(moments, "_COMPILED_ENTRIES", 0)
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(1e6, 1, 999), np.full(999, 0.1), np.arange(999) == 6])
    weights, rows = rng.uniform(size=(999, 1)), np.arange(0, 999, 2)
    X = X.astype(dtype)
    found = moments.spread_of(X, Examples(X, X[:, :1], weights, rows), engine=engine)
    X, weights = X[rows].astype(float), weights[rows, 0]
    np.testing.assert_allclose(found.mean, np.average(X, 0, weights), 1e-14)
    variances = np.cov(X.T, aweights=weights, ddof=0).diagonal()
    np.testing.assert_allclose(found.deviation, np.sqrt(variances * [1, 0, 1]), 1e-12)
    np.testing.assert_allclose(found.unusual[1:], [0, weights[3] / weights.sum()])
