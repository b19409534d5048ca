"""Runs kernels with an unreadable page hard against each array, so that a stray access crashes."""

import ctypes
import functools
import mmap
import sys
import warnings
from contextlib import contextmanager, suppress
from unittest.mock import patch

import numpy as np
from random_graphs import random_case, random_signal_case
from saved_files import LOOPED_JOBS
from scipy import sparse

import catenary as ct
from catenary.engines import cores, work
from catenary.engines.choice import prepare
from catenary.engines.native.codegen import lookahead, shards
from catenary.engines.native.runtime import direct, kernel
from catenary.engines.sparse import SparseRows
from catenary.models.differential import solver
from catenary.tensors.sizes import size_of

PAGE = mmap.PAGESIZE
if sys.platform != "win32":  # pytest imports this file everywhere, looking for doctests
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(array, at_end):
    pages = -(-array.nbytes // PAGE)
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * PAGE), np.uint8)
    for page in (0, pages + 1):
        assert mprotect(memory.ctypes.data + page * PAGE, PAGE, 0) == 0
    start = (pages + 1) * PAGE - array.nbytes if at_end else PAGE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextmanager
def guarding_every_launch(at_end):
    launch = kernel._launch

    def guard(x):
        if isinstance(x, SparseRows):
            matrix = x.matrix.copy()
            matrix.indices = guarded(matrix.indices.astype(np.int32), at_end)
            matrix.data = guarded(matrix.data.astype(x.table.dtype), at_end)
            rows = SparseRows(matrix, slice(None), x.table.dtype)
            rows.table = guarded(rows.table, at_end)
            return rows
        return None if x is None else guarded(x, at_end)

    def checked(code, threads, parts, steps, scratch, costs, arrays):
        originals = [scratch, costs, *arrays]
        twins = {id(x): guard(x) for x in originals}  # the parameters come twice
        copies = [twins[id(x)] for x in originals]
        shuffles = steps.shuffles and steps.shuffles._replace(keys=guard(steps.shuffles.keys))
        steps = type(steps)(*map(guard, steps[:4]), steps.noise, shuffles)
        launch(code, threads, parts, steps, copies[0], copies[1], copies[2:])
        for original, copy in zip(originals, copies, strict=True):
            if isinstance(original, np.ndarray) and original.flags.writeable:
                original[...] = copy

    kernel._launch = checked
    yield
    kernel._launch = launch


@contextmanager
def in_shards(threads):
    with (
        patch.object(kernel, "team_for_steps", lambda *_: cores.Team(threads, sharded=True)),
        patch.object(work, "_LARGE_MATRIX", 4),
        patch.multiple(shards, _PIECE_ENTRIES=1, _FEWEST_PIECE_ROWS=3),
    ):
        yield


def exercise(seed, at_end):
    rng, dtype = np.random.default_rng(seed), np.dtype([np.float32, np.float64][seed % 2])
    graph, arguments = random_case(seed)
    prepare(graph, dtype, [len(arguments[1]), 16, 3][seed % 3], engine="native")(arguments)
    graph, arguments = random_signal_case(seed)
    prepare(graph, dtype, len(arguments[1]), engine="native")(arguments)

    inputs, hidden, outputs, rows, batch = (int(n) for n in rng.integers(1, 40, 5))
    model = ct.mlp(inputs, [hidden], outputs, ct.tanh)
    X, y = (rng.normal(size=(rows, n)).astype(dtype) for n in (inputs, outputs))
    params = ct.fit(model, X, y, trainer=ct.Adam(1e-3, 2, batch), engine="native").params
    with in_shards(2 + seed % 3):
        ct.fit(model, X, y, trainer=ct.Adam(1e-3, 2, batch), engine="native")
    arrays = [guarded(x, at_end) for x in (params, X, y)]
    assert direct.direct_kernel(model.graph, params.dtype, [1, 8, 32][seed % 3])(*arrays)


def exercise_sparse(seed):
    rng, dtype = np.random.default_rng(seed), np.dtype([np.float32, np.float64][seed % 2])
    width, (hidden, rows, batch) = int(rng.integers(64, 400)), rng.integers(1, 40, 3).tolist()
    X = sparse.csr_array(rng.random((rows, width)) < rng.random((rows, 1)) / 4, dtype=dtype)
    model, y = ct.mlp(width, [hidden], 1, ct.tanh), np.ones(rows, dtype)
    options = {"start": model.init(0), "trainer": ct.Adam(1e-3, 2, batch), "engine": "native"}
    ct.fit(model, X, y, **options)
    with in_shards(2 + seed % 3):
        ct.fit(model, X, y, **options)


def exercise_loops(seed, at_end):
    """Solves that succeed, turn stiff and fail, and lanes that are not all filled."""
    rng = np.random.default_rng(seed)
    model, rows, _, _ = LOOPED_JOBS["equation"]()
    times = rows[: rng.integers(1, len(rows)), 0]
    params = np.array([[1, 0.7], [1e6, 0], [1, -1], [-1e300, 1], [np.nan, np.nan]])
    for own in params:
        with guarding_direct_calls(at_end), suppress(ct.IntegrationError, ct.DataError):
            model.jacobian(own, np.r_[times, rng.uniform(0, 3, 70)], "params")

    decay = ct.formula(lambda t, a, k: a * np.exp(-k * t), {"a": 1.0, "k": 1.0})
    Y = np.exp(-rows[:11, 0]) + rng.normal(0, 0.01, (rng.integers(17, 40), 11))
    Y[0], Y[1, 3:] = np.nan, np.nan
    with warnings.catch_warnings(action="ignore"):
        for each in (decay, model):
            ct.fit_each(each, rows[:11, 0], Y, engine="native")

    model, rows, y, options = LOOPED_JOBS["signals"]()
    padded = np.where(np.arange(3) < rng.integers(2, 4, (len(rows), 1)), rows, np.nan)
    ct.fit(model, padded[:37], y[:37], engine="native", **options)


def exercise_tall_values(seed, at_end):
    """At a tile of one row they lie a column at a time, and leave a remainder for wide vectors."""
    rng, dtype = np.random.default_rng(seed), np.dtype([np.float32, np.float64][at_end])
    close = functools.partial(np.testing.assert_allclose, rtol=np.finfo(dtype).eps ** 0.5)
    decay = ct.formula(lambda t, a, k, c: a * np.exp(-k * t) + c, {"a": 2.0, "k": 0.5, "c": 1.0})
    t = np.linspace(0, 4, rng.integers(1025, 1280))
    Y = 3 * np.exp(-t) + 1 + rng.normal(0, 0.05, (3, len(t)))
    Y[1, ::7] = np.nan
    ours, theirs = (ct.fit_each(decay, t, Y, dtype=dtype, engine=x) for x in ("native", "numpy"))
    for name in ("params", "errors"):
        close(ours.arrays[name], theirs.arrays[name])

    model = (ct.conv(3, 4) >> ct.tanh >> ct.max_pool(2))(size_of((int(rng.integers(200, 260)), 2)))
    params, x = model.init(seed).astype(dtype), rng.normal(size=(1, model.input_size.dim))
    expected = model.predict(params, x, engine="numpy").reshape(1, -1)
    arrays = [guarded(z.astype(dtype), at_end) for z in (params, x, 0 * expected)]
    assert direct.direct_kernel(model.graph, dtype, 1)(*arrays)
    close(arrays[-1], expected, atol=10 * np.finfo(dtype).eps)


def guarding_direct_calls(at_end):
    compiled = solver._compiled

    def run(code, *arrays):
        copies = [guarded(x, at_end) for x in arrays]
        code(*copies)
        arrays[-1][...] = copies[-1]

    return patch.object(solver, "_compiled", lambda *x: functools.partial(run, compiled(*x)))


if __name__ == "__main__":
    lookahead._CACHED_BYTES = 0
    for seed in range(*map(int, sys.argv[1:])):
        for at_end in (True, False):
            print(seed, at_end, flush=True)
            with guarding_every_launch(at_end):
                exercise(seed, at_end)
                if seed % 3 == 0:
                    exercise_sparse(seed)
                if seed % 9 == 0:
                    exercise_loops(seed, at_end)
                    exercise_tall_values(seed, at_end)
