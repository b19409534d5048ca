"""Native code equals the array evaluator, primitive by primitive and on random graphs."""

import itertools

import numpy as np
import pytest
from pairs import each_pair
from random_graphs import LAYOUTS, random_case, random_signal_case

from catenary.engines.choice import prepare
from catenary.engines.kernel import NoiseKey
from catenary.engines.native.codegen.target import Processor
from catenary.engines.native.runtime import compiler, direct
from catenary.engines.native.runtime.jit import current_target
from catenary.graph import ops
from catenary.graph.control import loop
from catenary.graph.derivatives import total_gradient
from catenary.graph.primitives import ELEMENTARY, ENTRYWISE, PRIMITIVES, Sliding
from catenary.graph.tracing import per_example, shared, trace
from catenary.loops.memory import TileLayout
from catenary.loops.schedule import schedule

SPECIAL = [0.0, 1.0, -1.0, 0.5, -2.5, 3.0, np.inf, -np.inf, np.nan]
EDGES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65]
DTYPES = [np.dtype(np.float32), np.dtype(np.float64)]
CPUS = ["host", "avx2", "baseline"]


@pytest.fixture(params=CPUS)
def cpu(request, monkeypatch):
    monkeypatch.setenv("CATENARY_CPU", request.param.removeprefix("host"))
    try:
        current_target()
    except ValueError as error:
        pytest.skip(str(error))


def assert_engines_agree(graph, arguments, dtype, tile_for=None):
    arguments = [x.astype(dtype) for x in arguments]
    rows, noise = len(arguments[-1]), NoiseKey(seed=3, step=5)
    expected = prepare(graph, dtype, rows, engine="numpy")(arguments, noise=noise)
    found = prepare(graph, dtype, tile_for or rows, engine="native")(arguments, noise=noise)
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, dtype)
        size = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=200 * np.finfo(dtype).eps * size)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_entrywise_primitives_on_ordinary_and_special_numbers(dtype, cpu):
    graph = trace(
        lambda *x: tuple(ops.entrywise(op, *x[:count]) for op, count in ENTRYWISE.items()),
        *[per_example()] * 3,
    )
    assert {*ENTRYWISE} <= {node.op for node in graph.nodes}
    assert_engines_agree(graph, list(np.array(list(itertools.product(SPECIAL, repeat=3))).T), dtype)


def structured(width):
    """Every primitive that is not entry-wise, on values of `width` entries."""

    pairs = Sliding(0, (width + 1,), (2,), (1,), (1,))

    def function(matrix, table, index, x):
        y = matrix @ x
        rows = ops.take(table, index)
        per_example = (
            np.concatenate([y[1:], x * ops.random_like(x, 1), np.arange(3.0)]),
            np.broadcast_to(x, (2, width)).T.ravel(),
            np.stack([x.sum(), x.max(), x @ x]),
            rows,
            ops.scatter(rows * x, index, 4),
            x[::-1],
            ops.overlap_add(np.sin(ops.window(y, pairs)), pairs),
            loop(lambda s, row: ([np.tanh(s[0] * row[0])], s), [x], [table])[1][0],
        )
        sums = (x, ops.contract(y, x, [0], [1], [0, 1]), ops.scatter(rows * x, index, 4))
        return (*per_example, *map(ops.total, sums))

    return trace(
        function, shared(width + 1, width), shared(4, width), per_example(2), per_example(width)
    )


def structured_arguments(width, rows):
    rng = np.random.default_rng(width)
    matrix, table, x = (rng.normal(size=(n, width)) for n in (width + 1, 4, rows))
    return [matrix, table, rng.integers(4, size=(rows, 2)), x]


def test_these_graphs_use_every_primitive():
    assert {node.op for node in structured(3).nodes} | {*ENTRYWISE, "solve", "untraced"} == {
        *PRIMITIVES
    }


@pytest.mark.parametrize("k", range(len(EDGES)), ids=map(str, EDGES))
def test_structure_at_widths_and_row_counts_around_the_vector_edges(k, layout):
    width, tile_for = EDGES[k], EDGES[(4 * k + 3) % len(EDGES)]
    graph = structured(width)
    for rows in EDGES:
        assert_engines_agree(graph, structured_arguments(width, rows), DTYPES[k % 2], tile_for)


@each_pair(dtype=DTYPES, cpu=CPUS, layout=LAYOUTS, indirect=["cpu", "layout"])
def test_structure_on_each_instruction_set(dtype, cpu, layout):
    assert_engines_agree(structured(13), structured_arguments(13, 37), dtype)


def test_a_bad_index_reads_nan_and_writes_nothing(layout):
    arguments = structured_arguments(5, 6)
    arguments[2] = np.array([[0, -1], [4, 3], [1.5, 2], [np.nan, 0], [1e30, 1], [-np.inf, 2]])
    assert_engines_agree(structured(5), arguments, DTYPES[0])


def test_lanes_past_the_last_row_stay_out_of_sums(layout):
    graph = trace(
        lambda x: (ops.total(1 / x), ops.total(x[:, None] @ np.log(x)[None])), per_example(3)
    )
    kernel = prepare(graph, DTYPES[1], 32, engine="native")
    kernel([np.full((32, 3), np.nan)])  # leaves NaN all over the tile
    reciprocals, products = kernel([np.full((5, 3), 2.0)])
    np.testing.assert_allclose(reciprocals, [2.5] * 3)
    np.testing.assert_allclose(products, np.full((3, 3), 10 * np.log(2)))


@pytest.mark.parametrize(
    ("seed", "layout"), [(k, LAYOUTS[k % 2]) for k in range(24)], indirect=["layout"]
)
def test_random_graphs(seed, layout):
    assert_engines_agree(*random_case(seed), DTYPES[1], [None, 16, 3][seed % 3])


@pytest.mark.parametrize("seed", range(100, 103))
@pytest.mark.parametrize("cpu", CPUS[1:], indirect=True)
def test_random_graphs_on_older_instruction_sets(seed, cpu):
    assert_engines_agree(*random_case(seed), DTYPES[1])


@each_pair(seed=range(2), cpu=CPUS, layout=LAYOUTS, indirect=["cpu", "layout"])
def test_signals_on_each_instruction_set(seed, cpu, layout):
    assert_engines_agree(*random_signal_case(seed), DTYPES[seed])


@pytest.mark.parametrize("steps", [300, 701])
def test_a_long_sum_is_added_up_in_pieces(steps, layout):
    def function(a, b):
        return ops.total(ops.contract(a, b, [0, 1], [0, 2], [1, 2]))

    rng, shapes = np.random.default_rng(0), [(steps, 11), (steps, 3)]
    graph = trace(function, *(per_example(*shape) for shape in shapes))
    assert_engines_agree(graph, [rng.normal(size=(75, *x)) for x in shapes], DTYPES[1], 32)


@pytest.mark.parametrize(("inputs", "outputs", "rows"), [(150, 131, 70), (300, 7, 3), (2, 500, 40)])
def test_wide_products_with_packed_panels(inputs, outputs, rows, layout):
    def function(flat, x):
        first, second = flat.reshape(2, inputs, outputs)
        y = second @ np.maximum(x @ first, 0)
        return y, total_gradient(y @ x, flat)

    rng = np.random.default_rng(0)
    arguments = [rng.normal(size=2 * inputs * outputs), rng.normal(size=(rows, inputs))]
    assert_engines_agree(
        trace(function, shared(2 * inputs * outputs), per_example(inputs)), arguments, DTYPES[1]
    )


@pytest.mark.parametrize("itemsize", [4, 8])
def test_kernels_compile_for_aarch64(itemsize):
    arm = Processor("aarch64-unknown-linux-gnu", "generic", "+neon")

    def step(params, x):
        cost = sum(ops.entrywise(op, params.reshape(3, 5) @ x) for op in ELEMENTARY).sum()
        return total_gradient(cost, params), ops.total(cost)

    update = trace(
        lambda gradient, params, rate: params - rate * gradient,
        per_example(),
        per_example(),
        shared(),
    )
    built = [
        compiler.build(structured(9), None, itemsize, 8, arm),
        compiler.build(trace(step, shared(15), per_example(5)), update, itemsize, 8, arm),
        direct.build(trace(lambda p, x: p * x, shared(3), per_example(3)), itemsize, 1, arm),
    ]
    for code in (x.split(b"\n", 1)[1] for x in built):
        assert code[:4] == b"\x7fELF"
        assert int.from_bytes(code[18:20], "little") == 183  # the machine number of AArch64


@pytest.mark.parametrize("width", [3, 17])
def test_a_maximum_starts_below_every_number(width, layout):
    rows = np.repeat([[-np.inf], [-1e300]], width, axis=1)
    kernel = prepare(trace(np.max, per_example(width)), DTYPES[1], 2, engine="native")
    np.testing.assert_array_equal(kernel([rows])[0], rows[:, 0])


def test_a_cost_shares_a_nest_with_its_slope(layout):
    def function(params, x):
        z = x @ params.reshape(3, 7)
        cost = np.where(abs(z) < 1, np.exp(z) * z, abs(z)).sum()
        return total_gradient(cost, params), ops.total(cost)

    graph, rng = trace(function, shared(21), per_example(3)), np.random.default_rng(0)
    assert_engines_agree(graph, [rng.normal(size=21), rng.normal(size=(19, 3))], DTYPES[1])
    nests = schedule(graph, TileLayout(8, 8)).each_tile
    (with_exp,) = [nest for nest in nests if any(step.op == "exp" for step in nest.body)]
    assert sum(step.op == "store" for step in with_exp.body) == 2  # the terms, and the slopes


@pytest.mark.parametrize("seed", [741, 1724])
def test_shared_values_from_before_and_after_the_tiles_share_no_nest(seed, layout):
    assert_engines_agree(*random_case(seed), DTYPES[1])
