"""Writes the code that finds which rows a tile takes."""

from __future__ import annotations

from functools import cached_property

from catenary.engines import shuffling
from catenary.engines.native.codegen.frame import CallFrame
from catenary.engines.native.codegen.ir import BOOL, I32, I64, POINTER, VOID, Function, Register
from catenary.loops.memory import TileLayout, round_up

_FEWEST_PLACES = 64  # that are shuffled at once, so that small batches share the cost


def _window_places(layout: TileLayout) -> int:
    return max(round_up(layout.rows, 16), _FEWEST_PLACES)


def window_bytes(layout: TileLayout) -> int:
    """A window is its first place, the place after its last, and the rows at those between."""
    return 8 * (2 + _window_places(layout))


class Order:
    """The rows of a call's steps. Shuffled ones are worked out a `window` at a time."""

    def __init__(
        self, frame: CallFrame, step: Register, window: Register, layout: TileLayout, lanes: int
    ) -> None:
        """`lanes` is how many 32-bit numbers fill a vector."""
        self.frame, self.window, self.layout, self.lanes = frame, window, layout, lanes
        with step.code.when(step.equals(0)):
            window.offset(I64, 1).store(step.like(0))  # the last call's keys no longer hold

    def listed(self, begin: Register, end: Register) -> Register:
        """A list that is right at up to a tile of places, or null if each place is its row."""
        code, frame, window = begin.code, self.frame, self.window
        with code.when(frame.keys.exists() & (begin < end), [frame.order]) as found:
            with code.when((begin < window.load(I64)) | (end > window.offset(I64, 1).load(I64))):
                arguments = frame.order, frame.keys, frame.listed, begin, window
                code.call(VOID, self._filler, *arguments)
            found[0] = window.offset(I64, 2 - window.load(I64))
        return found[0]

    @cached_property
    def _filler(self) -> str:
        code = Function(self.window.code.module, VOID, [POINTER, POINTER, I64, I64, POINTER])
        lanes = self.lanes
        order, keys, count, first, window = code.arguments
        size = (count - first % count).at_most(_window_places(self.layout))
        window.store(first)
        window.offset(I64, 1).store(first + size)
        keys, rows = keys.offset(I32, first / count * shuffling.KEYS), window.offset(I64, 2)
        key, *others = (keys.offset(I32, k).load(I32) for k in range(shuffling.KEYS))
        start, count = (x.cast("trunc", "i32") for x in (first % count, count))
        bits = 31 - code.call(I32, "llvm.ctlz.i32", count, code.constant(BOOL, 0))
        pivot, count, bits, *others = (
            x.splat(lanes) for x in (shuffling.first_pivot(key, count), count, bits, *others)
        )
        with code.loop(0, size, lanes) as turn:
            places = (start + turn.index.cast("trunc", "i32")).splat(lanes)
            places += code.vector(I32, range(lanes))
            found = shuffling.shuffled(places, pivot, others, count, bits, Register.select)
            rows.offset(I64, turn.index).store(found.cast("zext", "i64"))
        with code.when(order.exists()), code.loop(0, size) as turn:
            row = rows.offset(I64, turn.index)
            row.store(order.offset(I64, row.load(I64)).load(I64))
        return code.finish()
