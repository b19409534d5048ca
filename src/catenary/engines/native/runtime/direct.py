"""Small jobs, with almost no Python in the way.

The kernel is a built-in function of the interpreter, `kernel(params, x, out)`. It makes its own
checks, by reading the fields that NumPy's C interface gives every array. Unless all three are
plain contiguous arrays of the right type and size, and `x` is finite, it does nothing. It returns
whether it ran and gave finite results.

It keeps the interpreter's lock, which suits microseconds of work. Its scratch memory has a flag of
its own all the same, for interpreters without that lock.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from catenary.engines.guard import using_llvm
from catenary.engines.native.codegen.conventions import FLAG_BYTES
from catenary.engines.native.codegen.target import Processor
from catenary.engines.native.runtime import cache
from catenary.engines.native.runtime.jit import LoadedCode, assemble, current_target
from catenary.engines.native.runtime.pool import aligned_bytes
from catenary.graph.primitives import Array, Graph

DirectKernel: TypeAlias = Callable[[object, object, Array], bool]

_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def build(graph: Graph, itemsize: int, tile: int, target: Processor, hasty: bool = False) -> bytes:
    """The bytes of scratch, a line break, and any code."""
    with using_llvm():  # code from the disk needs none of the generator
        from catenary.engines.native.codegen.direct import write_direct
    text, needed = write_direct(graph, itemsize, tile, target)
    return b"%d\n" % needed + (assemble(text, target, hasty) if text else b"")


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@functools.lru_cache(maxsize=128)
def _loaded(
    graph: Graph, dtype: np.dtype[Any], tile: int, target: Processor, hasty: bool
) -> DirectKernel | None:
    recipe = (graph, dtype.itemsize, tile, target, hasty)
    needed, code = cache.remembered(f"direct {recipe!r}", lambda: build(*recipe)).split(b"\n", 1)
    if not code:
        return None
    library, memory = LoadedCode(code, "run"), aligned_bytes(FLAG_BYTES + int(needed))
    definition = _MethodDefinition(b"kernel", library.address, _METH_FASTCALL, None)
    # The function's `self`: what it compares with and works in, and what must live as long.
    owner = (np.ndarray, np.dtype(dtype.type), memory, library, definition)
    kernel: DirectKernel = _new_function(ctypes.addressof(definition), owner, None)
    return kernel


def direct_kernel(
    graph: Graph, dtype: np.dtype[Any], tile: int, hasty: bool = False
) -> DirectKernel | None:
    """None for a graph so large that the cost of a call does not matter.

    Its input and its output must be per-example, and not empty.
    """
    return _loaded(graph, dtype, tile, current_target(), hasty)
