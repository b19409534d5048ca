"""Writes a direct kernel, which checks its own arguments. See `runtime.direct`."""

from __future__ import annotations

from catenary.engines.native.codegen.conventions import (
    DATA,
    DTYPE,
    FLAG_BYTES,
    FLAGS,
    HEADER,
    RANK,
    SHAPE,
)
from catenary.engines.native.codegen.ir import (
    BOOL,
    BYTE,
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Module,
    Register,
    Type,
)
from catenary.engines.native.codegen.kernels import best_schedule, machine_of
from catenary.engines.native.codegen.nest_writer import element_type
from catenary.engines.native.codegen.points import Tile
from catenary.engines.native.codegen.target import Processor
from catenary.engines.native.codegen.tiles import Span, Tiles, scratch_size
from catenary.graph.primitives import Graph

_MAX_SCRATCH_BYTES = 2**21
_READABLE, _WRITEABLE = 0x101, 0x501  # NumPy's flags for C-contiguous, aligned and writeable


def _field(array: Register, offset: int, kind: Type) -> Register:
    return array.offset(BYTE, offset).load(kind)


def _counter(module: Module) -> str:
    """`entries(array, ndarray, dtype, flags)`: its size, or -1 unless it is as the rest say."""
    code = Function(module, I64, [POINTER, POINTER, POINTER, I32])
    array, ndarray, dtype, flags = code.arguments
    with code.when(_field(array, HEADER - 8, POINTER).equals(ndarray), [code.integer(-1)]) as size:
        rank = _field(array, RANK, I32).cast("sext", "i64")
        plain = (_field(array, FLAGS, I32) & flags).equals(flags) & (rank > 0)
        with code.when(plain & _field(array, DTYPE, POINTER).equals(dtype), size) as counted:
            with code.loop(0, rank, carried=[code.integer(1)]) as axis:
                axis.carried[0] *= _field(array, SHAPE, POINTER).offset(I64, axis.index).load(I64)
            counted[0] = axis.carried[0]
        size[0] = counted[0]
    return code.finish(result=size[0])


def _finite_test(module: Module, vector: Type) -> str:
    """`finite(data, count)`. Zero times a number is NaN unless the number is finite."""
    code = Function(module, BOOL, [POINTER, I64])
    data, count = code.arguments
    whole, finite = count - count % vector.lanes, code.constant(BOOL, 1)
    for kind, start, stop in ((vector, code.integer(0), whole), (vector.times(1), whole, count)):
        with code.when(start < stop, [finite]) as so_far:
            with code.loop(start, stop, kind.lanes, [code.constant(kind, 0)]) as turn:
                turn.carried[0] += data.offset(kind, turn.index).load(kind) * 0
            so_far[0] = finite & ~turn.carried[0].differs(0).any()
        finite = so_far[0]
    return code.finish(result=finite)


def write_direct(graph: Graph, itemsize: int, tile: int, target: Processor) -> tuple[str, int]:
    """For a graph from two inputs to one output: any module's text, and its bytes of scratch."""
    machine = machine_of(target, itemsize)
    schedule = best_schedule(graph, machine, tile)
    needed = scratch_size(schedule, machine) * itemsize
    if needed > _MAX_SCRATCH_BYTES:
        return "", 0
    code = Function(Module(), POINTER, [POINTER, POINTER, I64])
    owner, arguments, given = code.arguments
    count, width, outputs = (node.size for node in (*graph.inputs, *graph.results))
    entries = _counter(code.module)
    finite = _finite_test(code.module, element_type(machine).times(machine.lanes))
    with code.when(given.equals(3), [code.constant(BOOL, 0)]) as called:
        arrays = [arguments.offset(POINTER, k).load(POINTER) for k in range(3)]
        *types, memory = (
            code.call(POINTER, "PyTuple_GetItem", owner, code.integer(k)) for k in range(3)
        )
        sizes = [
            code.call(I64, entries, array, *types, code.constant(I32, flags))
            for array, flags in zip(arrays, (_READABLE, _READABLE, _WRITEABLE), strict=True)
        ]
        rows = sizes[1] / width
        fits = (
            sizes[0].equals(count) & sizes[1].equals(rows * width) & sizes[2].equals(rows * outputs)
        )
        with code.when(fits & (rows > 0), called) as checked:
            params, x, out, flag = (_field(array, DATA, POINTER) for array in (*arrays, memory))
            busy = code.emit(I64, f"atomicrmw xchg {flag}, i64 1 acquire")
            with code.when(busy.equals(0), checked) as claimed:
                with code.when(code.call(BOOL, finite, x, sizes[1]), claimed) as computed:
                    zero, scratch = code.integer(0), flag.offset(BYTE, FLAG_BYTES)
                    batch = Tile(rows, code.constant(BOOL, 1), zero, code.constant(I32, 0))
                    tiles = Tiles(schedule, machine, scratch, [params, x], [out])
                    tiles.emit(Span(zero, zero, rows), batch)
                    computed[0] = code.call(BOOL, finite, out, sizes[2])
                code.emit(VOID, f"store atomic i64 0, {flag} release, align 8")
                claimed[0] = computed[0]
            checked[0] = claimed[0]
        called[0] = checked[0]
    code.finish("run", code.call(POINTER, "PyBool_FromLong", called[0].cast("zext", "i64")))
    return str(code.module), needed
