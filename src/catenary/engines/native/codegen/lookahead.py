"""Fetches the next tile's rows into the cache, a few before each nest of this one.

Shuffled rows lie anywhere, so the CPU cannot foresee them, and one burst of prefetches would stall
as loads do. This matters for a small model on more rows than the cache holds.
"""

from __future__ import annotations

import math

from catenary.engines.native.codegen.ir import (
    BYTE,
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Module,
    Register,
)
from catenary.engines.native.codegen.vectorize import Machine
from catenary.loops.nests import Nest
from catenary.loops.schedule import Schedule

LINE_BYTES = 64
_CACHED_BYTES = 2**22  # of data, up to which fetching only costs
_MOST_ROW_BYTES = 1024  # past which the CPU streams each row well enough
_MOST_NESTS = 32  # past which the work hides the wait


def prefetch(address: Register) -> None:
    read, second_cache, data = (address.code.constant(I32, n) for n in (0, 2, 1))
    address.code.call(VOID, "llvm.prefetch.p0", address, read, second_cache, data)


class Lookahead:
    def __init__(self, schedule: Schedule, machine: Machine) -> None:
        nests, self.itemsize = schedule.each_tile, machine.itemsize
        self.row_bytes = {k: math.prod(x.shape) * self.itemsize for k, x in schedule.inputs.items()}
        is_small = len(nests) <= _MOST_NESTS and all(isinstance(x, Nest) for x in nests)
        self.applies = is_small and 0 < sum(self.row_bytes.values()) <= _MOST_ROW_BYTES

    def pays(self, rows: Register) -> Register:
        """For a shuffle of so many `rows`, which is 0 if there is none."""
        return rows > _CACHED_BYTES // sum(self.row_bytes.values())

    def function(self, module: Module, inputs: int) -> str:
        """`fetch(listed, begin, end, *inputs)` takes the rows at those places, if there are any."""
        code = Function(module, VOID, [POINTER, I64, I64, *[POINTER] * inputs])
        listed, begin, end, *arrays = code.arguments
        with code.when(begin < end), code.loop(begin, end) as turn:
            row = listed.offset(I64, turn.index).load(I64)
            for k, size in self.row_bytes.items():
                # A row need not begin a line, so its last number may lie in one more.
                for within in sorted({*range(0, size, LINE_BYTES), size - self.itemsize}):
                    prefetch(arrays[k].offset(BYTE, row * size + within))
        return code.finish()
