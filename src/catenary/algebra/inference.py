"""Runs one graph of a model, its value or a Jacobian, on what users pass."""

from __future__ import annotations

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
from catenary.engines.choice import Engine, check_options, prepare
from catenary.graph.primitives import Array, Graph, Shape

# A model is asked again and again, so compiling need only be repaid over this many calls.
EXPECTED_CALLS = 200


class Inference:
    """`graph` maps the parameters and one input to a flat output, which users see in `shape`."""

    def __init__(self, graph: Graph, shape: Shape, indices: dict[int, int]) -> None:
        self.graph, self.shape, self.indices = graph, shape, indices
        self.count, self.width = (node.size for node in graph.inputs)
        self.size = graph.results[0].size
        self._kernels: dict[np.dtype[Any], Any] = {}  # for one example
        self._lone_rank = 1 if self.width > 1 else 0  # a 1-D array is rows if there is one input

    def __call__(self, params: Any, x: Any, engine: Engine, threads: int | None) -> Array:
        if type(x) is np.ndarray is type(params) and x.size == self.width and engine == "auto":
            kernel = self._kernels.get(params.dtype)
            if kernel is not None and kernel(params, x, out := np.empty(self.size, params.dtype)):
                if x.ndim > self._lone_rank:
                    return out.reshape(1, *self.shape)
                return out if len(self.shape) == 1 else out.reshape(self.shape)
        check_options(engine, threads)
        params = as_params(params, self.count)
        rows, lone = as_rows(x, self.width)
        if not self.count:
            params = params.astype(FLOAT32 if is_float32(rows) else FLOAT64)
        out = self._rows(params, rows, engine, threads).reshape(rows.shape[0], *self.shape)
        return out[0] if lone else out

    def _rows(self, params: Array, rows: Any, engine: Engine, threads: int | None) -> Array:
        count, dtype = rows.shape[0], params.dtype
        if count == 1 and self.size and engine != "numpy" and isinstance(rows, np.ndarray):
            kernel, out = self._single(dtype), np.empty(self.size, dtype)
            with np.errstate(over="ignore"):
                if kernel is not None and kernel(params, rows.astype(dtype), out):
                    return out
        check_finite(rows, dtype)
        check_indices(rows, self.indices)
        if not count or not self.size:
            return np.empty((count, self.size), dtype)
        options: dict[str, Any] = {"calls": EXPECTED_CALLS, "engine": engine, "threads": threads}
        # Few sizes of tile, so that varying row counts seldom mean compiling again.
        usual = (
            1 if count == 1 else 16 if count <= 32 else 64 if count <= 256 else max(count, 2**12)
        )
        return prepare(self.graph, dtype, count, tile_for=usual, **options)([params, rows])[0]

    def _single(self, dtype: np.dtype[Any]) -> Any:
        """A call on one example is the mark of a tight loop, so it is always compiled."""
        if dtype not in self._kernels:
            from catenary.engines.native.single import single_kernel

            self._kernels[dtype] = single_kernel(self.graph, dtype)
        return self._kernels[dtype]
