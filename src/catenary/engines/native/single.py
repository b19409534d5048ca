"""One example at a time, with almost no Python in the way.

The kernel is a built-in function of the interpreter, `kernel(params, x, out)`. It makes its own
checks, by reading the fields that NumPy's C interface gives every array. It returns True only if
all three are plain contiguous arrays of the right type and size, and `x` and the result are
finite. Its scratch memory is on the stack, so threads cannot collide.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from catenary.engines.native import cache
from catenary.engines.native.compiler import best_schedule, machine_of
from catenary.engines.native.ir import BOOL, BYTE, I32, I64, POINTER, Function, Module, Type, Value
from catenary.engines.native.loops import element_type
from catenary.engines.native.points import Tile
from catenary.engines.native.target import Library, Target, assemble, current_target
from catenary.engines.native.tiles import Tiles, scratch_size
from catenary.graph.primitives import Array, Graph

SingleKernel: TypeAlias = Callable[[object, object, Array], bool]

_MAX_STACK_BYTES = 2**16
_HEADER = object.__basicsize__  # an object's type is the last word of its header
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEADER + 8 * word for word in (0, 1, 2, 5, 6))
_READABLE, _WRITEABLE = 0x101, 0x501  # NumPy's flags for C-contiguous, aligned and writeable
_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _field(array: Value, offset: int, kind: Type) -> Value:
    return array.offset(BYTE, offset).load(kind)


def _checker(module: Module) -> str:
    """`fits(array, ndarray, dtype, flags, size, highest rank)`. Only the last axis may be long."""
    code = Function(module, BOOL, [POINTER, POINTER, POINTER, I32, I64, I32])
    array, ndarray, dtype, flags, size, highest = code.arguments
    is_array = _field(array, _HEADER - 8, POINTER).equals(ndarray)
    with code.when(is_array, [code.constant(BOOL, 0)]) as fits:
        rank = _field(array, _RANK, I32)
        plain = (_field(array, _FLAGS, I32) & flags).equals(flags) & (rank > 0) & (rank <= highest)
        with code.when(plain & _field(array, _DTYPE, POINTER).equals(dtype), fits) as sized:
            shape = _field(array, _SHAPE, POINTER)
            last = shape.offset(I64, (rank - 1).cast("sext", "i64")).load(I64)
            sized[0] = last.equals(size) & (rank.equals(1) | shape.load(I64).equals(1))
        fits[0] = sized[0]
    return code.finish(result=fits[0])


def _all_finite(data: Value, vector: Type, size: int) -> Value:
    code = data.code
    whole = size - size % vector.lanes
    zeros = data.offset(vector, whole).load(vector, size - whole) * 0  # NaN unless finite
    if whole:
        with code.loop(0, whole, vector.lanes, [zeros]) as turn:
            turn.carried[0] += data.offset(vector, turn.index).load(vector) * 0
        zeros = turn.carried[0]
    return ~zeros.differs(0).any()


def build(graph: Graph, itemsize: int, target: Target) -> bytes:
    """Object code for a graph from parameters and one input to one output, if it is small enough."""
    machine = machine_of(target, itemsize)
    schedule, element = best_schedule(graph, machine, 1), element_type(machine)
    floats = scratch_size(schedule, machine)
    if floats * itemsize > _MAX_STACK_BYTES or not graph.results[0].varying:
        return b""
    code = Function(Module(), POINTER, [POINTER, POINTER, I64])
    owner, arguments, count = code.arguments
    scratch = code.emit(POINTER, f"alloca [{floats} x {element}], align 64")
    sizes = [node.size for node in (*graph.inputs, *graph.results)]
    vector, checker = element.times(machine.lanes), _checker(code.module)
    with code.when(count.equals(3), [code.constant(BOOL, 0)]) as called:
        arrays = [arguments.offset(POINTER, k).load(POINTER) for k in range(3)]
        types = [code.call(POINTER, "PyTuple_GetItem", owner, code.integer(k)) for k in range(2)]
        fits = code.constant(BOOL, 1)
        wanted = zip(arrays, (_READABLE, _READABLE, _WRITEABLE), sizes, (1, 2, 2), strict=True)
        for array, flags, size, rank in wanted:
            numbers = code.constant(I32, flags), code.integer(size), code.constant(I32, rank)
            fits &= code.call(BOOL, checker, array, *types, *numbers)
        with code.when(fits, called) as checked:
            params, x, out = (_field(array, _DATA, POINTER) for array in arrays)
            with code.when(_all_finite(x, vector, sizes[1]), checked) as computed:
                zero = code.integer(0)
                only = Tile(code.integer(1), code.constant(BOOL, 1), zero, code.constant(I32, 0))
                Tiles(schedule, machine, scratch, [params, x], [out]).emit(0, 1, None, zero, only)
                computed[0] = _all_finite(out, vector, sizes[2])
            checked[0] = computed[0]
        called[0] = checked[0]
    code.finish("run", code.call(POINTER, "PyBool_FromLong", called[0].cast("zext", "i64")))
    return assemble(str(code.module), target)


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@functools.lru_cache(maxsize=128)
def _loaded(graph: Graph, dtype: np.dtype[Any], target: Target) -> SingleKernel | None:
    recipe = (graph, dtype.itemsize, target)
    code = cache.remembered(f"single {recipe!r}", lambda: build(*recipe))
    if not code:
        return None
    library = Library(code, "run")
    definition = _MethodDefinition(b"kernel", library.address, _METH_FASTCALL, None)
    owner = (np.ndarray, np.dtype(dtype.type), library, definition)  # lives as long as the function
    kernel: SingleKernel = _new_function(ctypes.addressof(definition), owner, None)
    return kernel


def single_kernel(graph: Graph, dtype: np.dtype[Any]) -> SingleKernel | None:
    """None for a graph so large that the cost of a call does not matter."""
    return _loaded(graph, dtype, current_target())
