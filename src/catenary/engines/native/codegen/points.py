"""Runs a nest's steps at one point: a single entry, or a vector of them along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from catenary.engines import noise
from catenary.engines.native.codegen.arithmetic import apply, as_number
from catenary.engines.native.codegen.ir import I32, I64, VOID, Function, Register, Type
from catenary.loops.nests import Access, Buffer, Lookup, Step


class Tile(NamedTuple):
    """What a nest may need to know of the tile: its rows, and where it lies in the batch."""

    rows: Register
    is_first: Register
    first_row: Register
    key: Register


class Point(NamedTuple):
    """On each axis, a loop's counter (if any) plus a constant. Only `valid` lanes exist."""

    counters: tuple[Register | None, ...]
    shifts: tuple[int, ...]
    valid: int = 1

    def moved(self, axis: int, counter: Register | None, shift: int = 0) -> Point:
        counters = (*self.counters[:axis], counter, *self.counters[axis + 1 :])
        return Point(counters, (*self.shifts[:axis], shift, *self.shifts[axis + 1 :]), self.valid)

    def shift(self, access: Access) -> int:
        return sum(n * stride for n, stride in zip(self.shifts, access.strides, strict=True))

    def terms(self, access: Access) -> list[Register]:
        pairs = zip(self.counters, access.strides, strict=True)
        return [n if stride == 1 else n * stride for n, stride in pairs if n and stride]


class Evaluator:
    """Emits steps with vectors of `lanes` along `axis`. Values that do not vary stay scalars."""

    def __init__(
        self,
        code: Function,
        element: Type,
        bases: dict[tuple[Buffer, int], Register],
        tile: Tile,
        axis: int | None,
        lanes: int,
    ) -> None:
        self.code, self.element, self.bases, self.tile = code, element, bases, tile
        self.axis, self.lanes, self.vector = axis, lanes, element.times(lanes)
        self.loaded: dict[tuple[Access, int, int], Register] = {}  # to clear when a loop begins
        self.stored: Register | None = None  # the entry of a sparse row that a loop is at

    def address(self, access: Access, point: Point) -> Register:
        pointer = self.bases[access.buffer, access.offset]
        for term in point.terms(access):
            pointer = pointer.offset(self.element, term)
        return pointer.offset(self.element, point.shift(access))

    def run(
        self, steps: Sequence[Step], point: Point, reduced: Register | None = None
    ) -> list[Register]:
        values: list[Register] = []
        for step in steps:
            operands = [values[position] for position in step.args]
            if step.access:
                numbers = [as_number(x, self.element) for x in operands]
                values.append(self._touch(step, step.access, point, *numbers))
            elif step.op == "number":
                values.append(self.code.constant(self.element, step.detail))
            elif step.op == "reduced":
                assert reduced is not None
                values.append(reduced)
            else:
                values.append(apply(step.op, operands, self.element))
        return values

    def load(self, access: Access, point: Point) -> Register:
        key = (access, point.shift(access), point.valid if self._stride(access) else 1)
        if key not in self.loaded:
            self.loaded[key] = self._read(self.address(access, point), self._stride(access), point)
        return self.loaded[key]

    def _stride(self, access: Access) -> int:
        return 0 if self.axis is None else access.strides[self.axis]

    def _touch(self, step: Step, access: Access, point: Point, *operands: Register) -> Register:
        if step.op == "load":
            return self.load(access, point)
        if step.op == "stored":
            assert self.stored is not None
            return self.stored
        if step.op == "random":
            return self._random(access, point, *step.detail)
        pointer, stride = self.address(access, point), self._stride(access)
        if step.op == "so_far":
            return self.tile.is_first.select(0, self._read(pointer, stride, point))
        if step.op == "take":
            valid, pointer = self._look_up(pointer, step.detail, operands[0])
            taken = self._read(pointer, stride, point)
            return valid.splat(taken.type.lanes).select(taken, float("nan"))
        if step.op == "scatter":
            valid, pointer = self._look_up(pointer, step.detail, operands[1])
            before = self._read(pointer, stride, point)
            after = before + operands[0].splat(before.type.lanes)
            self._write(pointer, stride, point, valid.select(after, before))
        elif step.op == "store_add":
            before = self._read(pointer, stride, point)
            self._write(pointer, stride, point, before + operands[0].splat(before.type.lanes))
        else:
            self._write(pointer, stride, point, operands[0])
        return operands[0]

    def _look_up(
        self, table: Register, lookup: Lookup, index: Register
    ) -> tuple[Register, Register]:
        """Whether `index` names a row, and a pointer to that row or else to the first."""
        within = (index >= 0) & (index < lookup.rows)
        row = within.select(index, 0).cast("fptosi", "i32")
        valid = within & row.cast("sitofp", self.element.element).equals(index)
        return valid, table.offset(self.element, row.cast("sext", "i64") * lookup.stride)

    def _spread(
        self, pointer: Register, stride: int, point: Point
    ) -> tuple[Register, Register, Register]:
        """The arguments that a gather and a scatter share: pointers, alignment and mask."""
        code = self.code
        offsets = code.vector(I64, [lane * stride for lane in range(self.lanes)])
        alignment = code.constant(I32, self.element.bits // 8)
        return (
            pointer.offset(self.element, offsets),
            alignment,
            code.first_lanes(point.valid, self.lanes),
        )

    def _read(self, pointer: Register, stride: int, point: Point) -> Register:
        if pointer.type.lanes == 1 and stride <= 1:
            return pointer.load(self.vector, point.valid) if stride else pointer.load(self.element)
        name = f"llvm.masked.gather.{self.vector.suffix}.v{self.lanes}p0"
        rest = self.code.constant(self.vector, 0)
        return self.code.call(self.vector, name, *self._spread(pointer, stride, point), rest)

    def _write(self, pointer: Register, stride: int, point: Point, value: Register) -> None:
        if not stride:
            pointer.store(value)
        elif stride == 1:
            pointer.store(value.splat(self.lanes), point.valid)
        else:
            name = f"llvm.masked.scatter.{self.vector.suffix}.v{self.lanes}p0"
            self.code.call(
                VOID, name, value.splat(self.lanes), *self._spread(pointer, stride, point)
            )

    def _random(self, access: Access, point: Point, stream: int, size: int) -> Register:
        first = sum(point.terms(access), self.tile.first_row * size + point.shift(access))
        lanes = self.lanes if self._stride(access) else 1
        steps = self.code.vector(I32, [lane * self._stride(access) for lane in range(lanes)])
        counter = first.cast("trunc", "i32").splat(lanes) + steps
        bits: Register = noise.draw(self.tile.key.splat(lanes), stream, counter)
        return bits.cast("sitofp", self.element.element) * noise.UNIT
