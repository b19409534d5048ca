"""Writes one nest as an LLVM function, following its plan.

One generator serves entry-wise work, reductions and every matrix product: they differ only in
which axes are reduced, and in how many points a block keeps in registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from catenary.engines.native.codegen.arithmetic import RULES, as_number
from catenary.engines.native.codegen.ir import (
    BOOL,
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Loop,
    Register,
    Type,
)
from catenary.engines.native.codegen.points import Evaluator, Point, Tile
from catenary.engines.native.codegen.transposition import transpose_block
from catenary.engines.native.codegen.vectorize import Machine, Plan, plan, transposed_axes
from catenary.loops.nests import Access, Buffer, Nest, copy_nest, dense_strides

_FEW_POINTERS = 6  # as many as pass in registers. Layers that differ only in offsets share code.


def element_type(machine: Machine) -> Type:
    return Type("float" if machine.itemsize == 4 else "double")


def panel_size(nest: Nest, chosen: Plan) -> int:
    if chosen.packed is None or chosen.axis is None:
        return 0
    return chosen.blocks[chosen.axis] * math.prod(nest.extents[axis] for axis in nest.reduced)


def call_nest(
    code: Function,
    nest: Nest,
    machine: Machine,
    locate: Callable[[Buffer, int], Register],
    tile: Tile,
    panel: Register,
    chosen: Plan | None = None,
    first_column: Register | None = None,
    is_flat: bool = False,
) -> None:
    """Run `nest` from `code`, by its best plan unless one is `chosen`.

    Each nest is a function of its own. So compile time is linear in their number, and equal
    layers share their code. With `first_column`, its sparse axis is a part of the row's.
    `is_flat` says that `locate` just adds the offset, so one pointer can serve a whole buffer.
    """
    steps = [step for step in (*nest.term, *nest.body) if step.op != "random"]
    places = list(dict.fromkeys((x.access.buffer, x.access.offset) for x in steps if x.access))
    starts = {place: place for place in places}
    if is_flat and len(places) > _FEW_POINTERS:
        firsts = dict(reversed(places))
        starts = {place: (place[0], firsts[place[0]]) for place in places}
    passed = list(dict.fromkeys(starts.values()))
    arguments = [*itertools.starmap(locate, passed), panel]
    own = [*tile] if first_column is None else [*tile, first_column]
    inner = Function(code.module, VOID, [argument.type for argument in (*arguments, *own)])
    pointers, element = dict(zip(passed, inner.arguments, strict=False)), element_type(machine)
    bases = {x: pointers[start].offset(element, x[1] - start[1]) for x, start in starts.items()}
    own_panel, *others = inner.arguments[len(arguments) - 1 :]
    own_tile, column = Tile(*others[: len(tile)]), first_column and others[-1]
    chosen = chosen or plan(nest, machine)
    _Loops(inner, nest, chosen, machine, bases, own_panel, own_tile, column).emit()
    code.call(VOID, inner.finish(), *arguments, *own)


class _Loops:
    def __init__(
        self,
        code: Function,
        nest: Nest,
        chosen: Plan,
        machine: Machine,
        bases: dict[tuple[Buffer, int], Register],
        panel: Register,
        tile: Tile,
        first_column: Register | None,
    ) -> None:
        self.code, self.nest, self.machine, self.panel, self.tile = code, nest, machine, panel, tile
        self.plan, self.first_column = chosen, first_column
        self.axis, self.lanes = self.plan.axis, self.plan.lanes
        self.element = element_type(machine)
        self.vectors = Evaluator(code, self.element, bases, tile, self.axis, self.lanes)
        self.scalars = Evaluator(code, self.element, bases, tile, None, 1)
        self.term = nest.term

    def emit(self) -> None:
        rank = len(self.nest.extents)
        origin, axis = Point((None,) * rank, (0,) * rank), self.plan.divided
        if axis is None:
            self._loop(self.plan.order, origin, {})
        else:
            for start, length in self._blocks(axis, origin):
                self._piece(axis, start, length)

    def _piece(self, axis: int, start: Point, length: int) -> None:
        """Part of a sum over the examples. It adds to the sum so far, as a later tile does."""
        nest, counter = self.nest, start.counters[axis] or self.code.integer(start.shifts[axis])
        piece = replace(nest, extents=(*nest.extents[:axis], length, *nest.extents[axis + 1 :]))
        pointers = {x[:2]: self.vectors.address(x, start) for x in nest.accesses}
        tile = self.tile._replace(is_first=self.tile.is_first & counter.equals(0))
        whole = self.plan._replace(divided=None)
        call_nest(self.code, piece, self.machine, lambda *x: pointers[x], tile, self.panel, whole)

    def _blocks(self, axis: int, corner: Point) -> Iterator[tuple[Point, int]]:
        """The start and length of the whole blocks of an axis, inside a loop, and of the rest."""
        extent, block = self.nest.extents[axis], self.plan.blocks[axis]
        whole = extent - extent % block
        if axis == self.nest.sparse_axis:
            with self._stored_entries(axis, corner) as turn:
                yield corner.moved(axis, turn.index), 1
        elif axis == self.nest.counted or whole > block:
            with self.code.loop(
                0, self.tile.rows if axis == self.nest.counted else whole, block
            ) as turn:
                yield corner.moved(axis, turn.index), block
        elif whole:
            yield corner, block
        if extent > whole:
            yield corner.moved(axis, None, whole), extent - whole

    @contextmanager
    def _stored_entries(
        self, axis: int, point: Point, carried: Sequence[Register] = ()
    ) -> Iterator[Loop]:
        """A loop over the columns of the sparse row at `point`, which `SparseRows` describes."""
        code, words = self.code, self.vectors.address(self.nest.accesses[0], point)
        kinds = POINTER, POINTER, I64
        columns, values, count = (words.offset(I64, k).load(x) for k, x in enumerate(kinds))
        with code.when(count > 0, carried) as results:
            with code.loop(0, count, 1, carried) as turn:
                self.vectors.stored = values.offset(self.element, turn.index).load(self.element)
                column = columns.offset(I32, turn.index).load(I32).cast("sext", "i64")
                is_within = code.constant(BOOL, 1)
                if self.first_column is not None:
                    column -= self.first_column
                    is_within = (column >= 0) & (column < self.nest.extents[axis])
                with code.when(is_within, turn.carried) as sums:
                    yield (entry := Loop(column, turn.carried))
                    sums[:] = entry.carried
                turn.carried = sums
            results[:] = turn.carried
        entry.carried = results

    def _loop(self, axes: Sequence[int], corner: Point, lengths: dict[int, int]) -> None:
        if not axes:
            self._block(corner, lengths)
            return
        for start, length in self._blocks(axes[0], corner):
            if axes[0] == self.axis and self.plan.packed is not None:
                self._pack(self.plan.packed, start, length)
            self._loop(axes[1:], start, {**lengths, axes[0]: length})

    def _block(self, corner: Point, lengths: dict[int, int]) -> None:
        if axes := transposed_axes(self.nest):
            source, target = self.nest.accesses
            pointers = [self.vectors.address(access, corner) for access in (source, target)]
            strides = source.strides[axes[1]], target.strides[axes[0]]
            transpose_block(
                self.vectors.vector, pointers, strides, lengths[axes[1]], lengths[axes[0]]
            )
            return
        points = self._points(corner, lengths)
        results: Sequence[Register | None] = (
            self._reduce(points) if self.term else [None] * len(points)
        )
        evaluator = self.scalars if self.axis in self.nest.reduced else self.vectors
        evaluator.loaded.clear()
        for point, result in zip(points, results, strict=True):
            evaluator.run(self.nest.body, point, result)

    def _points(self, corner: Point, lengths: dict[int, int]) -> list[Point]:
        """The points of a block, with those along the vector axis next to each other."""
        points = [corner]
        for axis in sorted(lengths, key=lambda axis: axis == self.axis):
            step = self.lanes if axis == self.axis else 1
            points = [
                point.moved(axis, corner.counters[axis], corner.shifts[axis] + k)._replace(
                    valid=min(step, lengths[axis] - k)
                )
                for point in points
                for k in range(0, lengths[axis], step)
            ]
        return points

    def _pack(self, operand: int, corner: Point, length: int) -> None:
        """Copy the operand's entries for this block to the panel, and read them from there."""
        assert self.axis is not None
        nest, access = self.nest, self.nest.accesses[operand]
        axes = [*sorted(nest.reduced), self.axis]
        depth = [nest.extents[axis] for axis in axes[:-1]]
        width = -(-length // self.lanes) * self.lanes
        panel = Access(Buffer("tile", 0), 0, dense_strides((*depth, width)))
        source = Access(access.buffer, 0, tuple(access.strides[axis] for axis in axes))
        pointers = {access.buffer: self.vectors.address(access, corner), panel.buffer: self.panel}
        copy = copy_nest((*depth, length), source, panel)
        call_nest(self.code, copy, self.machine, lambda b, _: pointers[b], self.tile, self.panel)

        strides = dict(zip(axes, panel.strides, strict=True))
        packed = panel._replace(strides=tuple(strides.get(k, 0) for k in range(len(nest.extents))))
        # The panel starts at this block, so take the block's own position off again.
        start = sum(corner.terms(packed), self.code.integer(corner.shift(packed)))
        self.vectors.bases[panel.buffer, 0] = self.panel.offset(self.element, -start)
        term = list(nest.term)
        term[operand] = term[operand]._replace(access=packed)
        self.term = tuple(term)

    def _reduce(self, points: list[Point]) -> list[Register]:
        start = self.code.constant(self.vectors.vector, self._neutral)
        # The vectors' axis comes last, unless it is one vector, whose mask holds throughout.
        single = self.axis == self.nest.counted == 0 and self.nest.extents[0] <= self.lanes
        axes = sorted(self.nest.reduced, key=lambda axis: (axis == self.axis and not single, axis))
        results = self._accumulate(axes, points, [start] * len(points), None)
        return [*map(self._across_lanes, results)] if self.axis in self.nest.reduced else results

    @property
    def _neutral(self) -> float:
        return 0 if self.nest.combine == "add" else -math.inf

    def _accumulate(
        self, axes: Sequence[int], points: list[Point], sums: list[Register], mask: Register | None
    ) -> list[Register]:
        if not axes:
            self.vectors.loaded.clear()
            return [self._combine(point, x, mask) for point, x in zip(points, sums, strict=True)]
        code, axis = self.code, axes[0]
        extent, counted = self.nest.extents[axis], axis == self.nest.counted
        step = self.lanes if axis == self.axis else 1
        whole = extent - extent % step

        def at(counter: Register | None, shift: int, valid: int) -> list[Point]:
            moved = [point.moved(axis, counter, shift) for point in points]
            return [point._replace(valid=valid) for point in moved] if step > 1 else moved

        if axis == self.nest.sparse_axis:
            with self._stored_entries(axis, points[0], sums) as turn:
                turn.carried = self._accumulate(axes[1:], at(turn.index, 0, 1), turn.carried, mask)
            return turn.carried
        if counted or whole:
            with code.loop(0, self.tile.rows if counted else whole, step, sums) as turn:
                if counted and step > 1:
                    left = (self.tile.rows - turn.index).cast("trunc", "i32")
                    mask = code.vector(I32, range(step)) < left.splat(step)
                turn.carried = self._accumulate(
                    axes[1:], at(turn.index, 0, step), turn.carried, mask
                )
            sums = turn.carried
        if extent > whole and not counted:
            mask = code.first_lanes(extent - whole, step)
            sums = self._accumulate(axes[1:], at(None, whole, extent - whole), sums, mask)
        return sums

    def _combine(self, point: Point, total: Register, mask: Register | None) -> Register:
        def masked(value: Register) -> Register:
            value = as_number(value, self.element).splat(self.lanes)
            return mask.select(value, self._neutral) if mask else value

        if self.nest.is_product:
            a, b = self.vectors.run(self.term[:2], point)
            return masked(a).multiply_add(masked(b), total)
        return RULES[self.nest.combine](total, masked(self.vectors.run(self.term, point)[-1]))

    def _across_lanes(self, value: Register) -> Register:
        combine = RULES[self.nest.combine]
        while (half := value.type.lanes // 2) > 1:
            low, high = (value.shuffle(value, range(k, k + half)) for k in (0, half))
            value = combine(low, high)
        return combine(value.lane(0), value.lane(1))
