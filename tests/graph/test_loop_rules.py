"""Every interpreter and transformation on every kind of loop. Dual numbers are the reference."""

import functools

import numpy as np
import pytest
from exported import run_c, run_onnx
from numpy.testing import assert_allclose

import catenary as ct
from catenary.checks.gradients import dual_jacobian
from catenary.engines.choice import prepare
from catenary.graph import derivatives, ops
from catenary.graph.control import loop
from catenary.graph.tracing import call, inputs_of, per_example, shared, trace
from catenary.models.custom import Formula
from catenary.models.parameters import ParameterArray
from catenary.models.structure import has_kinks
from catenary.storage import codec, container, model_validation
from catenary.storage.schema import schema


def recurrence(p, x, reverse=False):
    def step(states, items):
        (a, b, unread), (item, gain) = states, items
        new = np.tanh(p[:4].reshape(2, 2) @ a + gain * item)
        return (b * np.log1p(new**2), new, unread + 1), (a.sum() * p[4], p[5])

    operands = [p[4:], x[:2], 0], [x.reshape(3, 2), np.exp(p[:3])]
    (a, _, _), stacks = loop(step, *operands, reverse=reverse)
    return np.concatenate([a, stacks[0][1:], stacks[0], stacks[1]])


def halvings(size, rate, reverse=False):
    def step(states, _):
        smaller = states[1] / (2 + np.sin(rate * states[1]) ** 2)
        return (smaller > 0.2, smaller), [smaller * rate]

    (_, last), (seen,) = loop(step, [size > 0.2, size], (), 9, conditional=True, reverse=reverse)
    return np.hstack([last, seen])


def conditional_in_fixed(p, x):
    def step(states, items):
        found = halvings(items[0] ** 2 + states[0], p[0])
        return [found[0] + p[1] ** 2], [found[:3]]

    return loop(step, [p[2] ** 2], [x[:3]])[1][0].ravel()


def fixed_in_fixed(p, x):
    def step(states, items):
        (inner,), (seen,) = loop(lambda s, y: ([np.sin(s[0] * p[:2] + y[0])], s), states, items)
        return [inner * p[2]], [seen.sum(axis=0)]

    return loop(step, [p[4:]], [x.reshape(2, 3)])[1][0].ravel()


CASES = {
    "fixed": recurrence,
    "reverse": functools.partial(recurrence, reverse=True),
    "conditional": lambda p, x: halvings(4 * x[0] ** 2 * p[1] ** 2, p[0]),
    "conditional in reverse": lambda p, x: halvings(4 * x[0] ** 2, p[0], reverse=True),
    "conditional in fixed": conditional_in_fixed,
    "fixed in fixed": fixed_in_fixed,
    "shared": lambda p, x: recurrence(p, np.cos(p))[:6] * x,
    "shared conditional": lambda p, x: halvings(1 + p[1] ** 2, p[0])[:6] * x,
    "no states": lambda p, x: loop(lambda _, y: ((), [np.sin(y[0] * p[0])]), (), [x])[1][0],
    "one number": lambda p, x: recurrence(p, x).sum()[None],
}
RNG = np.random.default_rng(0)
PARAMS, X = RNG.normal(size=6), RNG.normal(size=(5, 6))


def model_of(function):
    graph = trace(function, shared(6), per_example(6), rewrite=False)
    return Formula("loops", graph, (ParameterArray.of("p", PARAMS),), ct.Size(6))


@functools.cache
def case(name):
    """The model, its values, and its Jacobian in the parameters and the input."""
    model = model_of(CASES[name])
    return model, model.predict(PARAMS, X, engine="numpy"), dual_jacobian(model, PARAMS, X, "all")


def close(found, expected):
    assert_allclose(found, expected, 1e-10, 1e-12)


each_case = pytest.mark.parametrize("name", CASES)


@each_case
@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_derivatives_in_both_modes(name, engine):
    model, values, jacobian = case(name)

    def function(p, x):
        (y,) = call(model.graph, p, x)
        cost = np.sin(y).sum()
        matrix = ops.spread(derivatives.jacobian(model.graph, [p, x], 0))
        (of_input,) = derivatives.pull_back(cost, p.builder.lift(1), [x])
        return y, matrix, derivatives.total_gradient(cost, p), of_input

    graph = trace(function, *inputs_of(model.graph))
    found = prepare(graph, np.dtype(float), len(X), engine=engine)([PARAMS, X])
    rows = np.einsum("nb,nbk->nk", np.cos(values), jacobian)
    expected = values, jacobian[..., :6], rows[:, :6].sum(axis=0), rows[:, 6:]
    for ours, theirs in zip(found, expected, strict=True):
        close(ours, theirs)


@each_case
def test_batching_and_second_derivatives(name):
    model, values, _ = case(name)
    close(ct.each(len(X), model).predict(PARAMS, X.ravel()), values.ravel())
    width = values.shape[1]
    twice = ct.with_derivative(model >> ct.frozen(ct.affine(width, 1), np.ones(width + 1)))
    close(twice.jacobian(PARAMS, X[0], "all"), dual_jacobian(twice, PARAMS, X[0], "all"))


@each_case
@pytest.mark.parametrize("run", [functools.partial(run_c, sanitize=True), run_onnx])
def test_export(name, run):
    model, values, _ = case(name)
    close(run(model, PARAMS, X), values)


@each_case
def test_pytorch_differentiates_them_alike(name):
    torch = pytest.importorskip("torch")
    model, values, jacobian = case(name)
    params = torch.tensor(PARAMS, requires_grad=True)
    found = model.predict(params, torch.tensor(X))
    found.sum().backward()
    close(found.detach(), values)
    close(params.grad, jacobian.sum(axis=(0, 1))[:6])


@pytest.mark.parametrize("name", ["reverse", "conditional in fixed", "shared conditional"])
def test_jax_compiles_them_as_loops(name):
    jax = pytest.importorskip("jax")
    model, _, jacobian = case(name)
    with jax.enable_x64():
        gradient = jax.grad(lambda params: model.predict(params, X).sum())
        assert "scan" in str(jax.make_jaxpr(gradient)(PARAMS))
        close(jax.jit(gradient)(PARAMS), jacobian.sum(axis=(0, 1))[:6])


def reloaded(model, folder):
    document = codec.encode(model, schema())
    path = folder / "loops.safetensors"
    path.write_bytes(container.pack(document))
    with path.open("rb") as file:
        return codec.decode(container.unpack(file), schema(), model_validation.Auditor(0))


@each_case
def test_saving(name, tmp_path):
    assert reloaded(case(name)[0], tmp_path) == case(name)[0]


def nested(depth, count):
    def repeated(x, depth):
        step = (lambda s, _: ([repeated(s[0], depth - 1)], ())) if depth else None
        return loop(step, [x], count=count)[0][0] if step else np.sin(x)

    return model_of(lambda p, x: repeated(x, depth))


@pytest.mark.parametrize(
    ("depth", "count", "problem"),
    [(5, 2, "nest more than 4"), (2, 10**6, f"{model_validation.MAX_LOOPED_ENTRIES:,} numbers")],
)
def test_a_file_limits_its_loops(depth, count, problem, tmp_path):
    with pytest.raises(ValueError, match=problem):
        reloaded(nested(depth, count), tmp_path)


def test_a_gradient_takes_one_loop_each_way_and_no_unread_state():
    def function(p, x):
        cost = recurrence(p, x).sum()
        return derivatives.total_gradient(cost, p), ops.total(cost)

    graph = trace(function, shared(6), per_example(6))
    loops = [node.attrs[0] for node in graph.nodes if node.op == "loop"]
    assert [(x.reverse, x.states) for x in loops] == [(False, 2), (True, 2)]


def test_a_singular_output_spares_the_other_rows_of_a_jacobian():
    def function(p, x):
        def step(states, _):
            return [states[0]], [np.sqrt(states[0]).reshape(2, 3) @ p[:3]]

        return loop(step, [x], count=4)[1][0].ravel()

    found = model_of(function).jacobian(PARAMS, [0.0, 1, 1, 1, 1, 1])
    close(found[1], [0, 0, 0, *PARAMS[:3] / 2])


def test_only_a_kink_that_moves_with_the_parameters_counts():
    def kinks(step):
        function = lambda p, x: loop(lambda s, y: ([step(s[0], y[0])], ()), [p], [x])[0][0]  # noqa: E731
        return has_kinks(model_of(function), ct.squared_error)

    assert kinks(lambda state, item: abs(state) * item)
    assert not kinks(lambda state, item: np.where(item > 0, state, -state) * abs(item))
