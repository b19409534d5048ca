"""Every primitive, in C and in ONNX, against the NumPy engine."""

import numpy as np
import pytest
from exported import run_c_file, run_onnx_file
from random_graphs import random_case

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.export.binding import REMOVED
from catenary.export.c import expressions
from catenary.export.c.files import write_c
from catenary.export.onnx.files import write_onnx
from catenary.export.onnx.functions import substitutes
from catenary.graph import ops
from catenary.graph.control import loop
from catenary.graph.primitives import ENTRYWISE, PRIMITIVES, Sliding
from catenary.graph.tracing import call, per_example, shared, trace

pytestmark = [
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
    pytest.mark.parametrize("target", ["c", "c_rows", "onnx"]),
]
EDGES = [0.0, -0.0, 1, -1, 0.5, 2, -2, 3, 8, 1000, 1e-30, -1e30, np.inf, -np.inf, np.nan]


@pytest.fixture
def both(target, dtype, tmp_path):
    """Gives a graph's outputs when exported, and by the NumPy engine in `reference` precision."""

    def run(graph, params, X, reference=dtype):
        params, X = np.asarray(params, dtype), np.asarray(X, dtype)
        arguments = [params.astype(reference), X.astype(reference)]
        (expected,) = evaluate(graph, arguments, Context(np, reference, len(X)))
        if target != "onnx":
            path = write_c(graph, None, params, tmp_path / "model.c", None, [])
            options = {"sanitize": True, "optimize": "-O0", "many": target == "c_rows"}
            return run_c_file(path, "model", X, **options), expected
        pytest.importorskip("onnx")
        path = write_onnx(graph, params, tmp_path / "model.onnx", [])
        assert run_onnx_file(path, X[:0]).shape == (0, expected.shape[-1])
        return run_onnx_file(path, X), expected

    return run


def entrywise_graph():
    def every(params, x):
        return np.stack([ops.entrywise(op, *x[:n]) for op, n in ENTRYWISE.items()])

    return trace(every, shared(0), per_example(3))


def structural_graph():
    pairs = Sliding(1, (3,), (2,), (1,), (1,))

    def every(p, x):
        m, index, weights = x[:6].reshape(2, 3), x[6:8], p.reshape(3, 4)
        fixed, beyond = p.builder.lift([2, 0, 2]), p.builder.lift([1, 7])
        results = [
            m.T,
            m.sum(axis=0),
            m.max(axis=1),
            ops.broadcast(m[:1], (4, 3)),
            np.concatenate([m, weights[:2]], axis=1),
            m @ weights * (1 / 3),
            weights.T @ m.T,
            m @ m.T / 3,
            ops.contract(m, weights[:2], (0, 1), (0, 2), (2, 0, 1)),
            ops.take(weights, index),
            ops.take(m.T, index),
            ops.take(m.T, fixed),
            ops.take(m, beyond),
            ops.scatter(m, index, 3),
            ops.scatter(m.T, fixed, 4),
            ops.scatter(weights[:2], index, 3),
            (m > 0) / (m < 1) - (-m),
            ops.entrywise("custom", m, p[0], m),
            ops.spread(np.tanh(p)),
            ops.overlap_add(ops.window(m, pairs), pairs),
            loop(lambda s, row: ([np.tanh(s[0] * row[0])], s), [m[0]], [weights.T])[1][0],
        ]
        return np.concatenate([y.ravel() for y in results])

    return trace(every, shared(12), per_example(8))


def test_the_tables_and_these_tests_cover_every_primitive(target, dtype):
    tested = {node.op for graph in (entrywise_graph(), structural_graph()) for node in graph.nodes}
    assert tested | {*REMOVED, "solve", "untraced"} == set(PRIMITIVES)
    if target != "onnx":
        tables = expressions.OPERATORS, expressions.HELPERS, expressions.LIBRARY
        assert set(ENTRYWISE) <= {*REMOVED, *expressions.OTHERS}.union(*tables)
    else:
        rules = pytest.importorskip("catenary.export.onnx.nodes", exc_type=ImportError).RULES
        assert set(PRIMITIVES) == {
            "input",
            "solve",
            "untraced",
            *REMOVED,
            *rules,
            *substitutes(np.dtype(dtype)),
        }


def test_entrywise_primitives_agree_to_a_few_ulps_and_at_the_edges(both, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    sizes = [
        rng.uniform(0, 1, (2000, 3)),
        rng.uniform(0, 30, (2000, 3)),
        1 + rng.normal(size=(500, 3)) * 1e-4,
        np.exp(rng.uniform(-20, 7, (2000, 3))),
        np.exp(rng.uniform(-0.99, 0.99, (2000, 3)) * np.log(limits.max)),
    ]
    X = np.concatenate(sizes) * rng.choice([-1, 1], (8500, 3))
    X = np.concatenate([X, [[a, b, 7] for a in EDGES for b in EDGES]])
    found, expected = both(entrywise_graph(), [], X, np.float64)
    with np.errstate(over="ignore"):
        expected = expected.astype(dtype)
    for k, op in enumerate(ENTRYWISE):
        # SciPy's erfc, the reference, loses up to an ulp for each unit of x².
        ulps = 512 if op == "erfc" and dtype == np.float64 else 8
        tolerances = ulps * limits.eps, 4 * limits.tiny
        np.testing.assert_allclose(found[:, k], expected[:, k], *tolerances, err_msg=op)


def test_remainders_of_almost_whole_quotients_are_numpys(both, dtype):
    graph = trace(lambda p, x: np.concatenate(divmod(x, p)), shared(2), per_example(1))
    periods, t = np.array([0.1, -0.3], dtype), (np.arange(-100, 101)[:, None] / 10).astype(dtype)
    np.testing.assert_array_equal(both(graph, periods, t)[0], np.hstack(divmod(t, periods)))


def test_whole_powers_have_whole_logarithms(both):
    graph = trace(lambda p, x: np.stack([np.log2(x[0]), np.log10(x[1])]), shared(0), per_example(2))
    powers = np.column_stack([np.arange(0, 99, 9), np.arange(11)])
    np.testing.assert_array_equal(both(graph, [], np.array([2.0, 10.0]) ** powers)[0], powers)


def test_structural_primitives_with_bad_indices_and_nans(both, dtype):
    rng = np.random.default_rng(1)
    indices = [0, 1, 2, 3, -1, 0.5, 1e30, -np.inf, np.nan]
    X = np.array([[*rng.normal(size=6), a, b] for a in indices for b in indices])
    X[np.arange(6), np.arange(6)] = np.nan
    found, expected = both(structural_graph(), rng.normal(size=12), X)
    tolerance = 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


def test_random_graphs(both, dtype):
    cases = [random_case(seed, steps=10) for seed in range(int(dtype is np.float64), 40, 2)]
    graphs = [graph.pruned(graph.outputs[:1]) for graph, _ in cases]
    graphs = [graph for graph in graphs if all(node.op != "random" for node in graph.nodes)]
    assert len(graphs) > 10

    def every(p, x):
        return np.concatenate([call(g, p, x[: g.inputs[1].size])[0].ravel() for g in graphs])

    X = np.random.default_rng(2).normal(size=(5, 33))
    found, expected = both(trace(every, shared(20_000), per_example(33)), cases[0][1][0], X)
    tolerance = 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


@pytest.mark.parametrize("inputs, outputs", [(0, 2), (2, 0), (3, 2)])
def test_a_model_that_ignores_its_input(both, inputs, outputs):
    graph = trace(lambda p, x: ops.spread(p * 2), shared(outputs), per_example(inputs))
    found, _ = both(graph, np.arange(outputs), np.ones((3, inputs)))
    np.testing.assert_array_equal(found, [2 * np.arange(outputs)] * 3)


def test_work_of_training_is_refused(both):
    graph = trace(lambda p, x: ops.random_like(x, 0), shared(0), per_example(2))
    with pytest.raises(ValueError, match="draws noise"):
        both(graph, [], np.ones((1, 2)))
