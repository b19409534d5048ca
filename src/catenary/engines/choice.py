"""Picks the engine for a job. The choice follows from the job's sizes, never from timings.

Every way into native code leads through this file. Where that code is turned off or cannot run,
the array evaluator serves even a caller that asked for "native".
"""

from __future__ import annotations

import functools
import numbers
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np

from catenary.engines.cores import MAX_THREADS, permitted_cores
from catenary.engines.guard import natively, using_llvm
from catenary.engines.kernel import Kernel, NumpyKernel, Rows
from catenary.engines.sparse import suited_to
from catenary.engines.untraced_kernel import UntracedKernel
from catenary.engines.work import work_of
from catenary.graph.primitives import Graph
from catenary.graph.solves import solves_in
from catenary.graph.tracing import with_solvers
from catenary.graph.untraced_calls import untraced_positions

Engine: TypeAlias = Literal["auto", "native", "numpy"]

_COMPILE_SECONDS = 0.1
_COMPILE_SECONDS_PER_NODE = 5e-4


def check_options(engine: str, threads: int | None = None) -> None:
    if engine not in ("auto", "native", "numpy"):
        raise ValueError(f"engine is {engine!r}. Use 'auto', 'native' or 'numpy'.")
    if threads is not None and not (
        isinstance(threads, numbers.Integral) and 1 <= threads <= MAX_THREADS
    ):
        raise ValueError(f"threads is {threads!r}. Give a number from 1 to {MAX_THREADS}, or None.")


def permitted(engine: Engine) -> Engine:
    """`engine`, unless `CATENARY_ENGINE` turns native code off."""
    setting = os.environ.get("CATENARY_ENGINE", "").strip().lower()
    if setting not in ("", "auto", "numpy"):
        raise ValueError(f"CATENARY_ENGINE is {setting!r}. Unset it, or use 'numpy' or 'auto'.")
    return "numpy" if setting == "numpy" else engine


def native_settings() -> tuple[str, int] | None:
    """What decides a kernel beside the arguments of `prepare`. None if native code is off."""
    if permitted("native") != "native":
        return None
    return os.environ.get("CATENARY_CPU", ""), permitted_cores()


def repays_compiling(graph: Graph, rows: int, calls: int) -> bool:
    return calls * work_of(graph).numpy_seconds(rows) > _compile_seconds(graph)


@functools.lru_cache(maxsize=256)
def _compile_seconds(graph: Graph) -> float:
    return _COMPILE_SECONDS + _COMPILE_SECONDS_PER_NODE * sum(1 for _ in graph.all_nodes())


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
    then takes no dense rows.
    """
    check_options(engine, threads)
    if untraced_positions(graph):
        options: dict[str, Any] = {"calls": calls, "engine": engine, "threads": threads}
        return UntracedKernel(graph, dtype, update, lambda x: prepare(x, dtype, rows, **options))
    if solves := solves_in(graph):
        # The evaluator calls a solver that is compiled once for all graphs. Only a loop around it,
        # such as a whole fit, is worth a kernel with a solver of its own.
        is_looped = len(solves) > sum(x.op == "solve" for x in graph.nodes)
        if engine != "native" or not is_looped or solves[0].attrs[0].is_rough:
            return NumpyKernel(graph, dtype, update)
        graph = with_solvers(graph, dtype) if _if_native(_kernel_module) else graph
    wanted = engine == "native" or (engine == "auto" and repays_compiling(graph, rows, calls))
    kernel: Kernel | None = None
    if wanted and (native := _if_native(_kernel_module)):
        suited = suited_to(graph, inputs)
        kernel = natively(native.native_kernel, suited, dtype, update, rows, threads, tile_for)
    return kernel or NumpyKernel(graph, dtype, update)


def prepare_direct(
    graph: Graph, dtype: np.dtype[Any], tile: int, hasty: bool = False
) -> Callable[..., bool] | None:
    """A built-in function for a small job, if native code can give one.

    It is `hasty` if the time to compile it matters more than the time that it takes.
    """
    native = None if untraced_positions(graph) else _if_native(_direct_module)
    if native is None:
        return None
    return natively(native.direct_kernel, with_solvers(graph, dtype, tile == 1), dtype, tile, hasty)


def _if_native(load: Callable[[], ModuleType]) -> ModuleType | None:
    """None if native code is turned off or cannot run."""
    return natively(load) if permitted("native") == "native" else None


# llvmlite is slow to import, and may be missing, so these two wait until they are needed.
@functools.cache
def _kernel_module() -> ModuleType:
    with using_llvm():
        from catenary.engines.native.runtime import kernel
    return kernel


@functools.cache
def _direct_module() -> ModuleType:
    with using_llvm():
        from catenary.engines.native.runtime import direct
    return direct
