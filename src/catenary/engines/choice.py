"""Picks the engine for a job. The choice follows from the job's sizes, never from timings."""

from __future__ import annotations

import numbers
from typing import Any, Literal, TypeAlias

import numpy as np

from catenary.engines.cores import MAX_THREADS
from catenary.engines.kernel import Kernel, NumpyKernel, Rows
from catenary.engines.sparse import suited_to
from catenary.engines.work import work_of
from catenary.graph.primitives import Graph

Engine: TypeAlias = Literal["auto", "native", "numpy"]

_COMPILE_SECONDS = 0.1
_COMPILE_SECONDS_PER_NODE = 5e-4
_FEWEST_SPARSE_ROWS = 32  # in a step; with fewer, clearing the gradient costs more than is saved


def check_options(engine: str, threads: int | None = None) -> None:
    if engine not in ("auto", "native", "numpy"):
        raise ValueError(f"engine is {engine!r}. Use 'auto', 'native' or 'numpy'.")
    if threads is not None and not (
        isinstance(threads, numbers.Integral) and 1 <= threads <= MAX_THREADS
    ):
        raise ValueError(f"threads is {threads!r}. Give a number from 1 to {MAX_THREADS}, or None.")


def repays_compiling(graph: Graph, rows: int, calls: int) -> bool:
    compiling = _COMPILE_SECONDS + _COMPILE_SECONDS_PER_NODE * len(graph.nodes)
    return calls * work_of(graph).numpy_seconds(rows) > compiling


def prepare(
    graph: Graph,
    dtype: np.dtype[Any],
    rows: int,
    *,
    calls: int = 1,
    engine: Engine = "auto",
    threads: int | None = None,
    update: Graph | None = None,
    tile_for: int | None = None,
    inputs: Rows = None,
) -> Kernel:
    """A kernel for about `calls` calls or steps of `rows` rows each. It takes any row count.

    `tile_for` is the row count that native code is shaped for, if that is not `rows`. `inputs`
    are the rows of the graph's second input: native code skips the zeros of a sparse matrix, and
    then takes none with fuller rows.
    """
    check_options(engine, threads)
    if engine == "numpy" or (engine == "auto" and not repays_compiling(graph, rows, calls)):
        return NumpyKernel(graph, dtype, update)
    from catenary.engines.native.kernel import NativeKernel  # llvmlite is slow to import

    if update is None or rows >= _FEWEST_SPARSE_ROWS:
        graph = suited_to(graph, inputs)
    return NativeKernel(graph, dtype, update, rows, threads, tile_for)
