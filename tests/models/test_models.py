import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import catenary as ct

S = ct.Size


def test_open_stages_close_by_a_call_or_by_composition():
    assert ct.dense(16)(4) == ct.affine(4, 16)
    assert ct.affine(2, 3) >> ct.tanh >> ct.dense(1) == ct.chain(
        ct.affine(2, 3), ct.tanh(3), ct.affine(3, 1)
    )
    assert ct.elu(alpha=2)(3) == ct.elu(3, alpha=2) != ct.elu(3)
    assert ct.mlp(2, [], 1) == ct.affine(2, 1)
    for model in (ct.tanh & ct.dense(2), ct.residual(ct.relu + 2 * ct.tanh), ct.each(2, ct.tanh)):
        assert model.is_open and model(4).input_size.dim == 4
        with pytest.raises(ct.SizeError, match="does not know its input size"):
            model.init(0)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [((S(2) + 3) + 4, 2 + (S(3) + 4)), (S(2) * 3, 6), (5, S(2) + 3), (S(2) * 3 + 0, 1 * S(2) * 3)],
)
def test_sizes_that_join(given, wanted):
    x = np.arange(float(S(given).dim))
    assert_array_equal((ct.identity(given) >> ct.relu(wanted)).predict([], x, engine="numpy"), x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: ct.affine(2, 3) >> ct.affine(4, 1),
            r"affine\(2, 3\) gives size 3.*affine\(4, 1\) takes size 4",
        ),
        (lambda: ct.tanh(S(2) + 3) >> ct.relu(S(3) + 2), "Put rearrange"),
        (lambda: ct.tanh(S(2) * 3) >> ct.relu(S(3) * 2), r"Put identity\(6\)"),
        (lambda: ct.tanh | ct.relu(2), "cannot tell how much"),
        (lambda: ct.tanh(2) & ct.relu(3), "share one input"),
        (lambda: ct.affine(2, 3) + ct.affine(2, 1), "cannot be added"),
        (lambda: ct.residual(ct.dense(3))(2), r"end it with dense\(2\)"),
        (lambda: ct.each(2, ct.tanh)(5), "2 equal parts"),
        (lambda: ct.rearrange(S(2) * 3, S(3) * 2), "not equivalent"),
        (lambda: ct.affine(2, 3)(4), "size 2, not 4"),
        (lambda: ct.frozen(ct.affine(2, 1), [1, 2]), "3 parameters"),
        (lambda: ct.affine(10**5, 10**5).init(0), "past the limit"),
        (lambda: ct.affine(2, 1).predict([1, 2, 3], np.ones((2, 5))), "swapped"),
    ],
)
def test_sizes_that_do_not_fit(build, message):
    with pytest.raises(ct.SizeError, match=message):
        build()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ct.affine(2, 3) >> np.tanh, "ct.pointwise"),
        (lambda: ct.affine(2, 3) >> ct.dense, r"call dense\(n\)"),
        (lambda: ct.tanh(np.ones(3)), "model.predict"),
        (lambda: ct.elu(beta=1), "alpha"),
        (lambda: ct.affine(1, 1).predict({"0.bias": 1}, 1), "model.pack"),
        (lambda: ct.dropout(1), r"\[0, 1\)"),
        (lambda: ct.tanh * "2", "factor"),
        (lambda: ct.formula(lambda x, a: a * x, {"b": 1}), "by name"),
        (lambda: ct.formula(lambda x, a: a * x, {"a": ct.Param(1, high=0)}), "within its bounds"),
        (lambda: ct.affine(1, 1).pack({"0.weight": [[1]]}), "0.bias"),
        (lambda: ct.affine(1, 1).jacobian([1, 1], 1, "x"), "'input', 'params' or 'all'"),
    ],
)
def test_mistakes_name_the_remedy(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


@pytest.mark.parametrize(
    "text",
    [
        "affine(2, 3) >> (tanh & (2.0 * relu)) >> dense(1, bias=False)",
        "(tanh(2) >> dense(3)) | (relu(2) + elu(2, alpha=2.0))",
        "(tanh + relu) - (gelu - silu)",
        "residual(layer_norm >> dense(4)).named('block') >> dropout(0.1)",
        "affine(Size(2) * 3, Size(1) + 2)",
    ],
)
def test_repr_brackets_every_mixed_operator(text):
    assert repr(eval(text, vars(ct))) == text


@pytest.mark.parametrize(
    ("inputs", "shape", "rows"),
    [
        (3, (3,), ()),
        (3, (5, 3), (5,)),
        (3, (0, 3), (0,)),
        (1, (), ()),
        (1, (4,), (4,)),
        (1, (1,), (1,)),
    ],
)
def test_shapes_of_values_and_jacobians(inputs, shape, rows):
    model = ct.affine(inputs, 2)
    params, x, count = model.init(0), np.ones(shape), model.param_size.dim
    for _ in range(2):  # a second call on one example takes a shorter way
        assert model.predict(params, x).shape == (*rows, 2)
    for wrt, columns in (("input", inputs), ("params", count), ("all", count + inputs)):
        for jacobian in (ct.Model.jacobian, ct.dual_jacobian, ct.numeric_jacobian):
            assert jacobian(model, params, x, wrt).shape == (*rows, 2, columns)


def test_parameters_have_natural_shapes_and_names():
    values = (ct.affine(1, 2) >> ct.relu >> ct.dense(1)).unpack(np.arange(7))
    expected = {"0.weight": [[3], [4]], "0.bias": [5, 6], "1.weight": [[0, 1]], "1.bias": [2]}
    assert {name: x.tolist() for name, x in values.items()} == expected

    line = ct.formula(lambda x, a: a * x, {"a": 1.0})
    for model, names in [
        (
            ct.affine(2, 2).named("encoder") >> ct.dense(1, bias=False),
            ["encoder.weight", "encoder.bias", "1.weight"],
        ),
        (
            (ct.affine(2, 2, False) >> ct.dense(1, False)).named("net"),
            ["net.0.weight", "net.1.weight"],
        ),
        (line + line, ["0.a", "1.a"]),
        (line.named("fast") + line, ["fast.a", "a"]),
    ]:
        assert list(model.unpack(model.init(0))) == names


def test_an_array_parameter_is_stored_first_axis_fastest_while_reshape_is_numpys():
    W = np.arange(6.0).reshape(2, 3)
    model = ct.formula(lambda x, W: W.reshape(3, 2)[1] * x, {"W": W})
    assert_array_equal(model.init(0), [0, 3, 1, 4, 2, 5])
    assert_array_equal(model.predict(model.init(0), 1.0, engine="numpy"), [2, 3])


def test_models_are_immutable():
    with pytest.raises(AttributeError):
        ct.affine(2, 3).bias = False


@pytest.mark.parametrize(
    ("stage", "slope"),
    [
        (ct.relu, 0),
        (ct.pointwise(abs), 0),
        (ct.pointwise(lambda x: np.maximum(0, x)), 0),
        (ct.logistic, 0.25),
        (ct.softplus, 0.5),
        (ct.pointwise(lambda x: np.logaddexp(x, 0)), 0.5),
    ],
)
def test_slopes_at_zero(stage, slope):
    assert stage(1).jacobian([], 0, engine="numpy") == ct.dual_jacobian(stage(1), [], 0) == slope


def test_derivatives_nest():
    twice = ct.with_derivative(ct.with_derivative(ct.pointwise(np.sin)(1)))
    s, c = np.sin(0.3), np.cos(0.3)
    assert_allclose(twice.predict([], 0.3, engine="numpy"), [s, c, c, -s])
    assert_allclose(twice.jacobian([], 0.3, engine="numpy")[:, 0], [c, -s, -s, -c])


@pytest.mark.parametrize(
    ("model", "column"),
    [
        (ct.identity(1) | ct.embedding(4, 2), 1),
        (ct.each(2, ct.embedding(4, 2)), 1),
        (ct.rearrange(S(1) + 2, S(2) + 1) >> (ct.tanh(2) | ct.embedding(4, 2)), 0),
        (
            ct.each(2, ct.identity(1))
            >> ct.identity(2)
            >> ct.with_derivative(ct.tanh(1) | ct.embedding(4, 2)),
            1,
        ),
    ],
    ids=repr,
)
@pytest.mark.parametrize("index", [4, -1, 0.5])
def test_a_bad_embedding_index_names_its_row_and_column(model, column, index):
    X = np.zeros((3, model.input_size.dim))
    X[2, column] = index
    with pytest.raises(ct.DataError, match=f"row 2, column {column}.*0 to 3"):
        model.predict(model.init(0), X)
    with pytest.raises(ct.DataError, match=f"row 0, column {column}"):
        model.predict(model.init(0), X[2])


@pytest.mark.parametrize(
    "block",
    [ct.dense(64) >> ct.relu, ct.residual(ct.dense(64) >> ct.relu >> ct.dense(64))],
    ids=repr,
)
def test_the_start_keeps_the_signal_in_size_through_a_deep_network(block):
    model, X = ct.chain(*[block] * 20)(64), np.random.default_rng(0).normal(size=(50, 64))
    assert 0.1 < model.predict(model.init(0), X, engine="numpy").std() < 10
    assert_array_equal(model.init(1), model.init(1))
    assert (model.init(1) != model.init(2)).any()


def test_a_chain_of_two_thousand_stages():
    model = ct.affine(1, 1)
    for _ in range(1999):
        model >>= ct.dense(1)
    params = np.tile([1.0, 0.5], 2000)
    assert model.predict(params, 1.0, engine="numpy") == 1001
    gradient = ct.squared_error.gradient(model, params, [1], [1000], engine="numpy")
    assert_array_equal(gradient[1::2], 1)
    assert hash(model) == hash(eval(f"chain({repr(model).replace(' >>', ',')})", vars(ct)))


def test_length_and_nesting_have_stated_limits():
    with pytest.raises(ct.SizeError, match="at most 20,000 stages"):
        ct.chain(*[ct.tanh] * 20_001)
    model = ct.tanh(2)
    with pytest.raises(ct.SizeError, match="at most 50 deep"):
        for _ in range(51):
            model = ct.residual(model)
