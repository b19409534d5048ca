"""Transposes a square of vectors in registers."""

from __future__ import annotations

from collections.abc import Sequence

from catenary.engines.native.codegen.ir import I64, POINTER, VOID, Function, Register, Type


def transpose_block(
    vector: Type, pointers: Sequence[Register], strides: Sequence[int], rows: int, columns: int
) -> None:
    """Copy `rows` runs of `columns` entries to `columns` runs of `rows` entries.

    `pointers` and `strides` are the source's and the target's. The strides are passed at run
    time, so that all transpositions of one shape share their code.
    """
    caller = pointers[0].code
    code = Function(caller.module, VOID, [POINTER, POINTER, I64, I64])
    source, target, source_stride, target_stride = code.arguments
    lanes, half = vector.lanes, vector.lanes // 2
    vectors = [source.offset(vector, source_stride * k).load(vector, columns) for k in range(rows)]
    vectors += [Register(code, vector, "poison")] * (lanes - rows)
    # Interleaving the two halves of the list rotates the bits of (row, lane) by one place.
    interleaved = [k // 2 + k % 2 * lanes for k in range(lanes)]
    for _ in range(lanes.bit_length() - 1):
        vectors = [
            vectors[k].shuffle(vectors[k + half], [pick + start for pick in interleaved])
            for k in range(half)
            for start in (0, half)
        ]
    for k in range(columns):
        target.offset(vector, target_stride * k).store(vectors[k], rows)
    caller.call(VOID, code.finish(), *pointers, *map(caller.integer, strides))
