"""From a graph to loaded machine code: picks the tile, and asks the caches."""

from __future__ import annotations

import ctypes
import functools
import json
from collections.abc import Callable
from typing import NamedTuple

from catenary.engines.cores import FEWEST_SHARED_ROWS
from catenary.engines.guard import using_llvm
from catenary.engines.native.codegen.target import Processor
from catenary.engines.native.runtime import cache
from catenary.engines.native.runtime.jit import LoadedCode, assemble
from catenary.engines.work import Work
from catenary.graph.primitives import Graph

_NEAR_BYTES = 2**16  # of values per tile, to stay about within the first cache
_MOST_BYTES = 2**25


class Compiled(NamedTuple):
    """A kernel's entry point, and the floats of scratch that it needs.

    First come those that all parts share. Without shards, each has its outputs at its own `places`.
    """

    run: Callable[[int, int], None]
    library: LoadedCode
    tile: int
    shared_scratch: int
    own_scratch: int
    places: list[int]


def tile_rows(work: Work, itemsize: int, rows: int, threads: int) -> int:
    """The examples per tile, such that each thread's share of `rows` is a few full tiles."""
    row_bytes = itemsize * (work.entries + 1)
    # Small values should stay in the cache, but large weights should be read as seldom as can be.
    fitting = max(_NEAR_BYTES, 4 * work.weights * itemsize) // row_bytes
    # Products need rows enough to fill their register tiles; entry-wise work does not.
    # Those of windows and steps need fewer, since they use each weight many times in one row.
    heavy = work.weights > 2 * work.entries, work.products > 2 * work.entries
    wanted = min(max(fitting, 64 if heavy[0] else 32 if heavy[1] else 16), 256)
    most = 1 << max(1, min(wanted, _MOST_BYTES // row_bytes)).bit_length() - 1
    share = -(-rows // min(threads, -(-rows // FEWEST_SHARED_ROWS)))
    if share > 8 * most:
        return most
    even = -(-share // max(1, share // most))
    return even + -even % 4 if even > 16 else even


def build(
    graph: Graph, update: Graph | None, itemsize: int, tile: int, target: Processor, shards: int = 0
) -> bytes:
    """A line of JSON with the scratch sizes and the outputs' places, and then the object code."""
    with using_llvm():  # code from the disk needs none of the generator
        from catenary.engines.native.codegen.kernels import write_kernel
    text, memory = write_kernel(graph, update, itemsize, tile, target, shards)
    return json.dumps(memory).encode() + b"\n" + assemble(text, target)


@functools.lru_cache(maxsize=128)
def compiled(
    graph: Graph, update: Graph | None, itemsize: int, tile: int, target: Processor, shards: int = 0
) -> Compiled:
    recipe = (graph, update, itemsize, tile, target, shards)
    memory, code = cache.remembered(repr(recipe), lambda: build(*recipe)).split(b"\n", 1)
    library = LoadedCode(code, "run")
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address)
    return Compiled(run, library, tile, *json.loads(memory))
