"""Runs one graph of a model, its value or a Jacobian, on what users pass."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from catenary.algebra.inputs import (
    FLOAT32,
    FLOAT64,
    as_params,
    as_rows,
    check_finite,
    check_indices,
    is_float32,
)
from catenary.engines.choice import Engine, check_options, prepare, repays_compiling
from catenary.engines.kernel import read_rows
from catenary.engines.work import work_of
from catenary.graph import ops
from catenary.graph.primitives import Array, Graph, Shape
from catenary.graph.tracing import call, inputs_of, trace

# A model is asked again and again, so compiling need only be repaid over this many calls.
EXPECTED_CALLS = 200
_NETWORK_PRODUCTS = 100  # per example; fewer are quick enough in NumPy
_DIRECT_SECONDS = 2e-4  # more work than this lets go of the interpreter's lock, and takes threads
_REMEMBERED_SHAPES = 256


class Inference:
    """`graph` maps the parameters and one input to a flat output, which users see in `shape`."""

    def __init__(self, graph: Graph, shape: Shape, indices: dict[int, int]) -> None:
        self.graph, self.shape, self.indices = graph, shape, indices
        self.count, self.width = (node.size for node in graph.inputs)
        self.size = graph.results[0].size
        # For calls like ones that have passed every check: the kernel and the output's shape.
        self._shortcuts: dict[tuple[Any, ...], tuple[Any, Shape]] = {}

    def __call__(self, params: Any, x: Any, engine: Engine, threads: int | None) -> Array:
        if type(x) is np.ndarray is type(params):
            dtype = params.dtype
            known = self._shortcuts.get((x.shape, params.ndim, dtype, engine, threads))
            if known is not None and known[0](params, x, out := np.empty(known[1], dtype)):
                return out
        check_options(engine, threads)
        params = as_params(params, self.count)
        rows, lone = as_rows(x, self.width)
        if not self.count:
            params = params.astype(FLOAT32 if is_float32(rows) else FLOAT64)
        count, dtype = rows.shape[0], params.dtype
        shape = self.shape if lone else (count, *self.shape)
        check_indices(rows, self.indices)
        if not count or not self.size:
            return np.empty(shape, dtype)
        compiled = engine == "native" or (engine == "auto" and self._repays_compiling(count))
        if compiled and (kernel := self._direct(dtype, count)) is not None:
            if len(self._shortcuts) >= _REMEMBERED_SHAPES:
                self._shortcuts.clear()
            self._shortcuts[getattr(x, "shape", None), 1, dtype, engine, threads] = kernel, shape
            with np.errstate(over="ignore"):
                if kernel(
                    params, read_rows(rows, slice(None), dtype), out := np.empty(shape, dtype)
                ):
                    return out
        return self._in_blocks(params, rows, "native" if compiled else "numpy", threads).reshape(
            shape
        )

    def _repays_compiling(self, rows: int) -> bool:
        """A call on one example, or on a network, is the mark of a tight loop."""
        in_a_loop = rows == 1 or work_of(self.graph).products >= _NETWORK_PRODUCTS
        return in_a_loop or repays_compiling(self.graph, rows, EXPECTED_CALLS)

    def _direct(self, dtype: np.dtype[Any], rows: int) -> Any:
        if not self.width or rows * work_of(self.graph).native_seconds > _DIRECT_SECONDS:
            return None
        from catenary.engines.native.direct import direct_kernel

        return direct_kernel(self.graph, dtype, min(_usual_rows(rows), 32))

    @cached_property
    def _watched(self) -> Graph:
        """The graph with a second output, NaN unless every input is finite: no extra pass is made."""
        return trace(
            lambda params, x: (*call(self.graph, params, x), ops.total(x * 0)),
            *inputs_of(self.graph),
        )

    def _in_blocks(self, params: Array, rows: Any, engine: Engine, threads: int | None) -> Array:
        count, dtype = rows.shape[0], params.dtype
        options: dict[str, Any] = {
            "engine": engine,
            "threads": threads,
            "tile_for": _usual_rows(count),
        }
        with np.errstate(over="ignore"):
            out, alarm = prepare(self._watched, dtype, count, **options)([params, rows])
        if alarm.any():
            check_finite(rows, dtype)
        return out


def _usual_rows(rows: int) -> int:
    """Few sizes of tile, so that varying row counts seldom mean compiling again."""
    return 1 if rows == 1 else 8 if rows <= 24 else 64 if rows <= 256 else 2**12
