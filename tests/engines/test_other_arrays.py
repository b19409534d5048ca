"""Models on PyTorch and JAX arrays. Each library's own derivative is the witness."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from catalogue import STAGES
from random_models import random_inputs, random_model, random_params

import catenary as ct
from catenary.graph import ops
from catenary.graph.primitives import ENTRYWISE

# PyTorch's forward mode loads a module of its own that is deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script.*")


class Library(NamedTuple):
    array: Any
    kind: type
    reverse: Any
    forward: Any
    compiled: Any


@pytest.fixture(params=["jax", "torch"])
def library(request):
    module = pytest.importorskip(request.param)
    if request.param == "torch":
        func = module.func
        yield Library(module.asarray, module.Tensor, func.jacrev, func.jacfwd, lambda f: f)
    else:
        with module.enable_x64(True):
            transforms = module.jacrev, module.jacfwd, module.jit
            yield Library(module.numpy.asarray, module.Array, *transforms)


def check(library, model, params, X, wrt="all"):
    """Values and Jacobians on the library's arrays, and its derivatives, all equal NumPy's."""

    @library.compiled
    def everything(p, rows):
        slopes = library.reverse(lambda p, x: model.predict(p, x[None])[0], (0, 1))(p, rows[0])
        return model.predict(p, rows), model.jacobian(p, rows, wrt), *slopes

    for rows in (np.roll(X, k, axis=0) for k in range(len(X))):  # each comes first in turn
        found = everything(library.array(params), library.array(rows))
        assert all(isinstance(x, library.kind) for x in found)
        J = {k: model.jacobian(params, rows, k, engine="numpy") for k in (wrt, "params", "input")}
        y = model.predict(params, rows, engine="numpy")
        for ours, theirs in zip((y, J[wrt], J["params"][0], J["input"][0]), found, strict=True):
            assert np.isfinite(ours).all()
            np.testing.assert_allclose(np.asarray(theirs), ours, 1e-10, 1e-12, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_compositions(library, seed):
    model, rng = random_model(seed), np.random.default_rng(seed)
    check(library, model, random_params(model, rng), random_inputs(model, rng, 3))


@pytest.mark.slow
def test_every_kind_of_stage(library):
    # JAX compiles each operation of a solver apart, which takes a minute.
    stages = [x for name, x in STAGES.items() if name != "ode" or "jax" not in repr(library)]
    model, rng = ct.parallel(*[stage.model for stage in stages]), np.random.default_rng(0)
    check(library, model, random_params(model, rng), random_inputs(model, rng, 2), "input")


def test_the_slopes_of_an_embedding(library):
    model = ct.each(2, ct.embedding(3, 2)) >> ct.tanh
    check(library, model, model.init(0), np.array([[2.0, 2], [0, 1]]))


def test_every_entrywise_primitive(library):
    def every(x, a):
        operands = x[0] * a, x[1], x[2]
        return [
            ops.entrywise(op, operands[0] + (op == "arccosh"), *operands[1:n])
            for op, n in ENTRYWISE.items()
        ]

    model = ct.formula(every, {"a": 1.0}, inputs=3)
    check(library, model, np.array([0.9]), np.array([[0.3, 0.7, -2], [0.8, -0.2, 0]]))


AWKWARD = [
    lambda x, a: np.maximum(a * x, 0),
    lambda x, a: np.minimum(a * x, 0),
    lambda x, a: abs(a * x),
    lambda x, a: np.stack([a * x, -x, x - 1]).max(),
    lambda x, a: ops.zero_safe_multiply(x, a) + ops.zero_safe_multiply(a, x + 1),
    lambda x, a: ops.hold(a * x + 1) * x,
    lambda x, a: ops.entrywise("logistic", a * x) + ops.entrywise("softplus", x),
    lambda x, a: np.where(x > 0, a * np.sqrt(x), a * x),
    lambda x, a: np.where(x > 0, np.tanh(a * np.log(x)), x),
    lambda x, a: np.where(x == 0, a, np.sin(a * x) / x),
    lambda x, a: np.where(x > 0, x**a, 0),
    lambda x, a: np.where(x < 100, np.exp(a * x), x),
    lambda x, a: np.where(x > 0, np.stack([np.log(x), a]) @ np.stack([a, x]), a),
    lambda x, a: np.where(x > 0, np.stack([np.log(x), a]).max(), a),
    lambda x, a: np.maximum(np.sqrt(abs(x)), a),
]


def test_kinks_ties_and_unselected_branches(library):
    model = ct.formula(lambda x, a: [f(x, a) for f in AWKWARD], {"a": 1.0})
    check(library, model, np.array([1.5]), np.array([[0.0], [-1], [1000]]))


def test_a_given_derivative_holds_at_every_order_and_in_both_modes(library):
    model, nothing = ct.pointwise(np.floor, derivative=np.sin)(1), np.zeros(0)
    first = library.reverse(lambda x: model.predict(nothing, x))
    for derivative, expected in [
        (first, np.sin(0.5)),
        (library.forward(lambda x: model.predict(nothing, x)), np.sin(0.5)),
        (library.forward(first), np.cos(0.5)),
        (library.reverse(library.reverse(first)), -np.sin(0.5)),
    ]:
        assert derivative(library.array(np.array(0.5))).item() == pytest.approx(expected, 1e-14)


@pytest.mark.parametrize("dtype, shape", [("f4", (2,)), ("f8", (0, 2)), ("f8", (1, 2))])
def test_either_argument_may_be_foreign(library, dtype, shape):
    model = ct.affine(2, 3)
    params, x = model.init(0).astype(dtype), np.ones(shape, int)
    for given in [(params, library.array(x)), (library.array(params), x.tolist() or x)]:
        for method in (model.predict, model.jacobian):
            found = method(*given)
            assert isinstance(found, library.kind)
            np.testing.assert_allclose(np.asarray(found), method(params, x), 1e-6, strict=True)


def test_mistakes_are_named(library):
    model, ones = ct.affine(2, 1), lambda *shape: library.array(np.ones(shape))
    with pytest.raises(ct.SizeError, match="takes 2 inputs"):
        model.predict(ones(3), ones(4, 3))
    with pytest.raises(ct.SizeError, match="has 3 parameters"):
        model.predict(ones(4), ones(4, 2))
    with pytest.raises(ct.DataError, match="real numbers"):
        model.predict(ones(3), ones(4, 2) * 1j)


def test_fit_takes_them_as_plain_data(library):
    rng = np.random.default_rng(0)
    X, y, weights = rng.normal(size=(60, 2)), rng.integers(1, 4, 60), rng.random(60)
    model = ct.dense(3) >> ct.softmax
    expected = ct.fit(model, X, y, weights=weights, validation=(X, y))
    rows, labels = library.array(X), library.array(y)
    fit = ct.fit(model, rows, labels, weights=library.array(weights), validation=(rows, labels))
    np.testing.assert_array_equal(fit.params, expected.params)
    np.testing.assert_array_equal(fit.classify(rows), expected.classify(X))
    line = ct.fit(ct.dense(1), rows, labels)
    assert isinstance(line.predict(rows), library.kind) and line.predict(rows).shape == (60,)
    np.testing.assert_array_equal(line.interval(rows), line.interval(X))


def test_autograd_fills_in_gradients_and_its_tensors_still_fit():
    torch = pytest.importorskip("torch")
    model, X = ct.mlp(2, [4], 1), np.random.default_rng(0).normal(size=(9, 2))
    params, rows = (torch.tensor(x, requires_grad=True) for x in (model.init(0), X))
    y = rows.sum(dim=1, keepdim=True)
    ((model.predict(params, rows) - y) ** 2 / 2).mean().backward()
    expected = ct.squared_error.gradient(model, model.init(0), X, X.sum(axis=1))
    np.testing.assert_allclose(params.grad.numpy(), expected, 1e-12, 1e-15)
    np.testing.assert_allclose(ct.fit(ct.dense(1), rows, y).params, [1, 1, 0], atol=1e-12)


def test_tensors_stay_on_their_device():
    torch = pytest.importorskip("torch")
    model = ct.embedding(3, 2) >> ct.gelu >> ct.dense(2) >> ct.softmax
    rows = torch.zeros(4, 1, device="meta")  # has no entries, and mixes with no other device
    assert model.jacobian(model.init(0), rows, "all").device.type == "meta"


def test_jax_without_float64_computes_in_float32():
    jax = pytest.importorskip("jax")
    model = ct.affine(2, 1) >> ct.tanh
    params, x = model.init(0), np.array([0.1, 0.2])
    slopes = jax.jit(jax.grad(lambda x: model.predict(params, x)[0]))(jax.numpy.asarray(x))
    assert slopes.dtype == np.float32
    np.testing.assert_allclose(slopes, model.jacobian(params, x)[0], 1e-6)
