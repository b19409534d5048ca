"""Fetches the rows of the next tile into the cache while the products of this one run.

Shuffled rows lie anywhere, so the CPU cannot foresee them. A burst of prefetches would stall as
loads do; here a product asks for a few lines before each of its blocks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from catenary.engines.native.codegen.ir import (
    BYTE,
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Module,
    Value,
)
from catenary.engines.native.codegen.vectorize import Machine, block_count, plan
from catenary.loops.nests import Nest
from catenary.loops.schedule import Schedule

LINE_BYTES = 64
_LINES_PER_PIECE = 8
_CYCLES_PER_LINE = 40  # a pace that main memory keeps up with
_NEGLIGIBLE = 400  # cycles of other work for each line, past which its delay does not matter


def prefetch(address: Value) -> None:
    read, second_cache, data = (address.code.constant(I32, n) for n in (0, 2, 1))
    address.code.call(VOID, "llvm.prefetch.p0", address, read, second_cache, data)


def _row_at(order: Value, place: Value) -> Value:
    """The row at `place` in the list `order`, or in the data itself if that is null."""
    with place.code.when(order.exists(), [place]) as row:
        row[0] = order.offset(I64, place).load(I64)
    return row[0]


def cursor_bytes(schedule: Schedule) -> int:
    """A cursor is the next piece, the last, the list of rows, and the inputs."""
    return 8 * (3 + len(schedule.inputs))


class Lookahead:
    """Each row is fetched in pieces. `per_block` says how many each nest asks for at a time."""

    def __init__(self, schedule: Schedule, machine: Machine, module: Module) -> None:
        self.module, self.places = module, list(schedule.inputs)
        sizes = [math.prod(view.shape) for view in schedule.inputs.values()]
        self.row_bytes = [size * machine.itemsize for size in sizes]
        self.last_bytes = [(size - 1) * machine.itemsize for size in sizes]
        lines = sum(n // LINE_BYTES + 1 for n in self.row_bytes)
        self.pieces = max(1, -(-lines // _LINES_PER_PIECE))
        self.per_block = self._dealt(schedule, machine, lines * schedule.layout.rows)

    def _dealt(self, schedule: Schedule, machine: Machine, lines: int) -> dict[Nest, int]:
        """To the last products, so that the rows are still in the cache when they are read."""
        products = [nest for nest in schedule.each_tile if nest.is_product and nest.reduced]
        cycles = {nest: plan(nest, machine).cycles for nest in reversed(products)}
        if sum(cycles.values()) > _NEGLIGIBLE * lines:
            return {}
        wanted = min(_CYCLES_PER_LINE * lines, sum(cycles.values()))
        chosen: dict[Nest, float] = {}
        for nest, own in cycles.items():
            if sum(chosen.values()) < wanted and own > wanted / 16:
                chosen[nest] = own
        pieces = self.pieces * schedule.layout.rows
        return {
            nest: math.ceil(pieces * own / sum(chosen.values()) / block_count(nest, machine))
            for nest, own in chosen.items()
        }

    def aim(
        self, cursor: Value, inputs: Sequence[Value], order: Value, begin: Value, end: Value
    ) -> None:
        """At the places from `begin` to `end` of `order`."""
        words = [begin * self.pieces, end * self.pieces, order, *(inputs[k] for k in self.places)]
        for k, word in enumerate(words):
            cursor.offset(I64, k).store(word)

    @cached_property
    def function(self) -> str:
        """`fetch(cursor, count)` takes up to `count` more pieces."""
        code = Function(self.module, VOID, [POINTER, I64])
        cursor, count = code.arguments
        begin = cursor.load(I64)
        end = (begin + count).at_most(cursor.offset(I64, 1).load(I64))
        with code.when(begin < end):
            cursor.store(end)
            order, *inputs = (
                cursor.offset(I64, 2 + k).load(POINTER) for k in range(1 + len(self.places))
            )
            with code.loop(begin, end) as turn:
                row, piece = _row_at(order, turn.index / self.pieces), turn.index % self.pieces
                for data, size, last in zip(inputs, self.row_bytes, self.last_bytes, strict=True):
                    touched = math.ceil(last / LINE_BYTES) + 1  # a row need not begin a line
                    lines = math.ceil(touched / self.pieces)
                    for line in range(lines):
                        within = ((piece * lines + line) * LINE_BYTES).at_most(last)
                        prefetch(data.offset(BYTE, row * size + within))
        return code.finish()
