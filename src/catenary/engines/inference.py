"""Runs one graph of a model, its value or a Jacobian, on what users pass."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.arrays.libraries import Library, library_of
from catenary.engines.choice import (
    Engine,
    check_options,
    permitted,
    prepare,
    prepare_direct,
    repays_compiling,
)
from catenary.engines.dask_arrays import in_row_blocks, is_dask, rows_counted_from, stand_in
from catenary.engines.inputs import (
    FLOAT32,
    FLOAT64,
    Signal,
    as_numbers,
    as_params,
    as_rows,
    check_finite,
    check_indices,
    has_nan,
    index_columns,
    is_float32,
)
from catenary.engines.kernel import read_rows
from catenary.engines.sparse import is_sparse
from catenary.engines.work import work_of
from catenary.errors import DataError
from catenary.graph import derivatives, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph, Shape
from catenary.graph.solves import solves_in
from catenary.graph.tracing import call, inputs_of, trace, with_solvers
from catenary.graph.untraced_calls import refuse_untraced

# A model is asked again and again, so compiling need only be repaid over this many calls.
EXPECTED_CALLS = 200
_NETWORK_PRODUCTS = 100  # per example; fewer are quick enough in NumPy
_DIRECT_SECONDS = 2e-4  # more work than this lets go of the interpreter's lock, and takes threads
_REMEMBERED_SHAPES = 256
_MANY_PARAMETERS = 2**18  # one pass over more takes longer than a call on a few sparse rows


Wrt: TypeAlias = Literal["input", "params", "all"]


class Predictor:
    """Runs a model's `graph`, from the parameters and an input to the output, and its Jacobians.

    `unpadded` does the same faster, for inputs without padding.
    """

    def __init__(self, graph: Graph, signal: Signal, unpadded: Graph | None = None) -> None:
        self.graph, self.index_columns, self.signal = graph, index_columns(graph), signal
        self.value = Inference(graph, graph.results[0].shape, self.index_columns, signal, unpadded)
        self._jacobians: dict[str, Inference] = {}

    def jacobian(self, wrt: Wrt) -> Inference:
        if wrt not in self._jacobians:
            graph = self.graph
            shape = graph.results[0].size, sum(graph.inputs[k].size for k in wrt_inputs(wrt))
            entries = jacobian_graph(graph, wrt)
            self._jacobians[wrt] = Inference(entries, shape, self.index_columns, self.signal)
        return self._jacobians[wrt]


def wrt_inputs(wrt: str) -> tuple[int, ...]:
    """Which of the parameters (0) and the input (1) a Jacobian has columns for."""
    choices = {"params": (0,), "input": (1,), "all": (0, 1)}
    if wrt not in choices:
        raise ValueError(f"wrt is {wrt!r}. Use 'input', 'params' or 'all'.")
    return choices[wrt]


def jacobian_graph(graph: Graph, wrt: Wrt) -> Graph:
    """From a model's graph, the one to its Jacobian's entries, row by row."""

    def entries(*arguments: Value) -> Value:
        blocks = [derivatives.jacobian(graph, arguments, k) for k in wrt_inputs(wrt)]
        return ops.spread(ops.concatenate(blocks, axis=1).ravel())

    return trace(entries, *inputs_of(graph))


class Inference:
    """`graph` maps the parameters and one input to a flat output, which users see in `shape`."""

    def __init__(
        self,
        graph: Graph,
        shape: Shape,
        indices: dict[int, int],
        signal: Signal,
        unpadded: Graph | None = None,
    ) -> None:
        self.graph, self.shape, self.indices, self.signal = graph, shape, indices, signal
        self.unpadded = unpadded or graph
        self.count, self.width = (node.size for node in graph.inputs)
        self.size = graph.results[0].size
        # For calls like ones that have passed every check: the kernel and the output's shape.
        self._shortcuts: dict[tuple[Any, ...], tuple[Any, Shape]] = {}

    def __call__(self, params: Any, x: Any, engine: Engine, threads: int | None) -> Any:
        if type(x) is np.ndarray is type(params):
            dtype = params.dtype
            known = self._shortcuts.get((x.shape, params.ndim, dtype, engine, threads))
            if known is not None and known[0](params, x, out := np.empty(known[1], dtype)):
                return out
        check_options(engine, threads)
        if is_dask(x):
            refuse_untraced(self.graph, "run on Dask's blocks")
            return self._mapped(as_params(params, self.count), x, engine, threads)
        if library := library_of(x) or library_of(params):
            refuse_untraced(self.graph, "run on another library's arrays")
            return self._foreign(library, params, x)
        picks_few = self.count > _MANY_PARAMETERS and is_sparse(x)
        params = as_params(params, self.count, finite=not picks_few)
        rows, lone = as_rows(x, self.width, shape=self.signal.shape)
        if not self.count:
            params = params.astype(FLOAT32 if is_float32(rows) else FLOAT64)
        count, dtype = rows.shape[0], params.dtype
        shape = self.shape if lone else (count, *self.shape)
        check_indices(rows, self.indices, padding=self.signal.padding)
        if not count or not self.size:
            return np.empty(shape, dtype)
        compiled = engine == "native" or (engine == "auto" and self._repays_compiling(count))
        if compiled and not picks_few and (kernel := self._direct(dtype, count)) is not None:
            if len(self._shortcuts) >= _REMEMBERED_SHAPES:
                self._shortcuts.clear()
            self._shortcuts[getattr(x, "shape", None), 1, dtype, engine, threads] = kernel, shape
            with np.errstate(over="ignore"):
                block, out = read_rows(rows, slice(None), dtype), np.empty(shape, dtype)
            if kernel(params, block, out):
                return out
        out = self._in_blocks(params, rows, "native" if compiled else "numpy", threads)
        if picks_few and not np.isfinite(out).all():
            as_params(params, self.count)
        if solves_in(self.graph) and np.isnan(out).any():
            raise_if_unsolved(self.graph, params, rows)
        return out.reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        indices = tuple(self.indices.items())
        return _remembered, (self.graph, self.shape, indices, self.signal, self.unpadded)

    def _foreign(self, library: Library, params: Any, x: Any) -> Any:
        """On PyTorch or JAX arrays. Their entries are not checked: that would wait for the
        device, and cannot be done while tracing.
        """
        from catenary.engines.arrays.foreign import evaluate_in

        xp, device = library.xp, library.device_of(x if library_of(x) else params)
        if library_of(params) not in (None, library):
            raise TypeError("params and X are arrays of different libraries. Convert one of them.")
        if not library_of(params):
            params = as_params(params, self.count)
        elif tuple(params.shape) != (self.count,):
            as_params(stand_in(params), self.count)
        x = x if library_of(x) else as_numbers(x, "X")
        rows, lone = as_rows(stand_in(x), self.width, shape=self.signal.shape)
        params, x = (
            given if library_of(given) else xp.asarray(np.array(given), device=device)
            for given in (params, x)
        )
        if any(xp.isdtype(given.dtype, "complex floating") for given in (params, x)):
            raise DataError("params and X must hold real numbers. Convert them first.")
        is_single = (params if self.count else x).dtype == xp.float32
        dtype = xp.float32 if is_single else library.widest()
        params, x = (xp.astype(given, dtype, copy=False) for given in (params, x))
        context = Context(xp, dtype, len(rows), device)
        shape = self.shape if lone else (len(rows), *self.shape)
        if not len(rows) or not self.size:
            return xp.zeros(shape, dtype=dtype, device=device)
        graph = with_solvers(self.graph, FLOAT32 if dtype == xp.float32 else FLOAT64)
        (out,) = evaluate_in(library, graph, [params, xp.reshape(x, rows.shape)], context)
        return xp.reshape(out, shape)

    def _mapped(self, params: Array, x: Any, engine: Engine, threads: int | None) -> Any:
        """On a Dask array, lazily. Dask runs blocks side by side, so each takes one thread."""
        import dask

        x = in_row_blocks(x)
        rows, lone = as_rows(stand_in(x), self.width, shape=self.signal.shape)
        x = in_row_blocks(x.reshape(rows.shape))
        single = is_float32(params if self.count else x)
        # Wrapped, they are sent to the workers once, and not with each block.
        inference, shared = (dask.delayed(thing, traverse=False) for thing in (self, params))
        out = x.map_blocks(
            _on_block,
            inference,
            shared,
            permitted(engine),  # workers may have another environment
            threads or 1,
            chunks=(x.chunks[0], *self.shape),
            new_axis=range(2, 1 + len(self.shape)),
            meta=np.empty((0,) * (1 + len(self.shape)), FLOAT32 if single else FLOAT64),
        )
        return out[0] if lone else out

    def _repays_compiling(self, rows: int) -> bool:
        """A call on one example, or on a network, is the mark of a tight loop."""
        in_a_loop = rows == 1 or work_of(self.graph).products >= _NETWORK_PRODUCTS
        return in_a_loop or repays_compiling(self.graph, rows, EXPECTED_CALLS)

    def _direct(self, dtype: np.dtype[Any], rows: int) -> Any:
        if solves_in(self.graph):
            return None  # it would solve for each row
        if not self.width or rows * work_of(self.graph).native_seconds > _DIRECT_SECONDS:
            return None
        return prepare_direct(self._spoilable, dtype, min(_usual_rows(rows), 32))

    @cached_property
    def _spoilable(self) -> Graph:
        """The graph with NaN for its output where an index is bad, so that a shortcut declines."""

        def output(params: Any, x: Any) -> Any:
            picks, counts = x[list(self.indices)], np.array(list(self.indices.values()))
            valid = np.all((picks >= 0) & (picks < counts) & (picks == np.floor(picks)))
            return ops.select(valid, call(self.unpadded, params, x)[0], np.nan)

        return trace(output, *inputs_of(self.graph)) if self.indices else self.unpadded

    @cached_property
    def _watched(self) -> Graph:
        """The graph with a second output, NaN unless every input is finite. That saves a pass."""
        return trace(
            lambda params, x: (*call(self.unpadded, params, x), ops.total(x * 0)),
            *inputs_of(self.graph),
        )

    def _in_blocks(self, params: Array, rows: Any, engine: Engine, threads: int | None) -> Array:
        count, dtype = rows.shape[0], params.dtype
        options: dict[str, Any] = {
            "engine": engine,
            "threads": threads,
            "tile_for": _usual_rows(count),
        }
        if is_sparse(rows) or (self.signal.padding and has_nan(rows)):
            check_finite(rows, dtype, padding=self.signal.padding)
            return prepare(self.graph, dtype, count, inputs=rows, **options)([params, rows])[0]
        with np.errstate(over="ignore"):
            out, alarm = prepare(self._watched, dtype, count, **options)([params, rows])
        if alarm.any():
            check_finite(rows, dtype)
        return out


def raise_if_unsolved(graph: Graph, params: Array, rows: Any) -> None:
    """Raise the error that says why a solver in a model's graph has given NaN, if one has."""
    arguments = [params.astype(FLOAT64), read_rows(rows, slice(None), FLOAT64)]
    for node in (x for x in graph.nodes if x.op == "solve" and not graph.nodes[x.args[0]].varying):
        own, times = evaluate(
            graph.pruned(node.args), arguments, Context(np, FLOAT64, rows.shape[0])
        )
        node.attrs[0](own, times.ravel(), strict=True)


@lru_cache(maxsize=16)
def _remembered(graph: Graph, shape: Shape, indices: Any, *rest: Any) -> Inference:
    """A worker keeps its kernels from one block to the next."""
    return Inference(graph, shape, dict(indices), *rest)


def _on_block(
    x: Any, inference: Inference, params: Array, *options: Any, block_info: Any = None
) -> Any:
    with rows_counted_from(block_info[0]["array-location"][0][0]):
        return inference(params, x, *options)


def _usual_rows(rows: int) -> int:
    """Few sizes of tile, so that varying row counts seldom mean compiling again."""
    return 1 if rows == 1 else 8 if rows <= 24 else 64 if rows <= 256 else 2**12
