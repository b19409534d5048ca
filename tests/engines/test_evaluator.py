"""The array evaluator's plans, against plain NumPy on whole arrays."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import random_case

from catenary.engines import kernel
from catenary.engines.arrays.evaluator import RULES, Context, entrywise, evaluate
from catenary.engines.arrays.program import Program
from catenary.engines.choice import prepare
from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.tracing import Input, per_example, shared, trace

FLOAT64 = np.dtype(np.float64)
EXAMPLES = 9  # their label for einsum


@pytest.mark.parametrize("seed", range(60))
def test_products_equal_einsum_whichever_axes_have_length_1(seed):
    rng = np.random.default_rng(seed)
    homes = rng.choice(["ab", "ao", "bo", "abo"], rng.integers(6))
    lengths, rows = rng.integers(1, 4, len(homes)), int(rng.integers(1, 5))
    left, right, out = (
        rng.permutation([k for k, home in enumerate(homes) if part in home]).astype(int).tolist()
        for part in "abo"
    )
    for *varying, summed in itertools.product([False, True], repeat=3):
        inputs, arguments, operands = [], [], []
        for labels, varies in zip((left, right), varying, strict=True):
            inputs.append(Input(tuple(lengths[labels].tolist()), varies))
            arguments.append(rng.normal(size=(rows,) * varies + inputs[-1].shape))
            operands += [np.broadcast_to(arguments[-1], (rows, *inputs[-1].shape))]
            operands += [[EXAMPLES, *labels]]
        end = ops.total if summed else ops.spread
        graph = trace(lambda a, b, end=end: end(ops.contract(a, b, left, right, out)), *inputs)
        (found,) = evaluate(graph, arguments, Context(np, FLOAT64, rows))
        expected = np.einsum(*operands, [EXAMPLES] * (not summed) + out)
        assert_allclose(found, expected, atol=1e-13, strict=True)


@pytest.mark.parametrize("shape", list(itertools.product([1, 3], repeat=3)), ids=str)
@pytest.mark.parametrize("rows", [1, 3])
def test_moves_and_broadcasting_equal_numpy_row_by_row(shape, rows):
    def function(p, x):
        return (
            x.transpose(2, 0, 1) * p.T.sum(axis=1).ravel()[0],
            x[:, -1:] + p,
            np.concatenate([p, x, 2 * p], axis=1)[:, 1:],
            np.broadcast_to(x.max(axis=0), (2, *shape[1:])) - p[:1, :, :1],
            np.stack([x[0, 0, 0], p[0, -1, 0]]),
        )

    rng = np.random.default_rng(0)
    p, X = rng.normal(size=shape), rng.normal(size=(rows, *shape))
    graph = trace(function, shared(*shape), per_example(*shape))
    found = evaluate(graph, [p, X], Context(np, FLOAT64, rows))
    for k, ours in enumerate(found):
        assert_allclose(ours, np.array([function(p, x)[k] for x in X]), 1e-14, strict=True)


def test_zero_times_anything_is_a_zero_without_a_sign():
    graph = trace(ops.zero_safe_multiply, per_example(), per_example())
    for others in ([-2.0, 3.0], [-2.0, np.nan, -np.inf]):
        arguments = [np.zeros(len(others)), np.array(others)]
        (found,) = evaluate(graph, arguments, Context(np, FLOAT64, len(others)))
        assert found.tobytes() == arguments[0].tobytes()


def test_work_that_the_parameters_do_not_reach_is_done_once():
    def counted(c, x):
        calls.append(x)
        return np.sin(x)

    calls, x = [], np.arange(4.0)
    graph = trace(lambda p, x: np.sin(p * np.sin(x)) + np.sin(x), shared(), per_example())
    program = Program(graph, np, RULES | {"sin": entrywise(counted)})
    function = program.of_first(Context(np, FLOAT64, 4), [x])
    for p in (1.0, 2.0, 3.0):
        assert_array_equal(function(np.array(p))[0], np.sin(p * np.sin(x)) + np.sin(x))
    assert len(calls) == 1 + 3


def test_values_are_let_go_of_after_their_last_use():
    def long(x):
        for _ in range(50):
            x = np.sin(x)
        return x

    graph, x = trace(long, per_example()), np.ones(100_000)
    tracemalloc.start()
    evaluate(graph, [x], Context(np, FLOAT64, len(x)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


@pytest.mark.parametrize("seed", range(12))
def test_a_function_of_the_parameters_equals_whole_calls(seed, monkeypatch):
    graph, (params, X) = random_case(seed)
    order = np.arange(len(X))[::-2] if seed % 2 else None
    if seed % 3 == 0:
        monkeypatch.setattr(kernel, "BLOCK_BYTES", 1)
    ready = prepare(graph, FLOAT64, len(X), engine="numpy")
    function = ready.of_params([X.astype(np.float32)], order)
    for p in (params, params / 2):
        for ours, theirs in zip(function(p), ready([p, X.astype(np.float32)], order), strict=True):
            assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_its_outputs_are_the_callers_to_change(engine):
    graph = trace(lambda p, x: (x, 2 * x, ops.spread(p)), shared(2), per_example(2))
    ready, params, X = prepare(graph, FLOAT64, 3, engine=engine), np.ones(2), np.ones((3, 2))
    function = ready.of_params([X])
    for out in function(params):
        out[...] = np.nan
    assert_array_equal(function(params), [np.full((3, 2), x) for x in (1, 2, 1)])
    with pytest.raises(SizeError):
        ready.of_params([np.ones((3, 1))])
