"""Writes the code that takes a range of rows through a schedule, tile by tile."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from catenary.engines.native.ir import I32, POINTER, VOID, Function, Value
from catenary.engines.native.loops import call_nest, element_type, panel_size
from catenary.engines.native.memory import round_up
from catenary.engines.native.nests import Buffer, Nest, View
from catenary.engines.native.points import Tile
from catenary.engines.native.schedule import Schedule
from catenary.engines.native.vectorize import Machine, plan

_LINE_BYTES = 64
_CALLS_PER_FUNCTION = 32  # the time to allocate registers grows faster than a function
_ROWS_AHEAD = 8  # how early a shuffled row is fetched


def scratch_size(schedule: Schedule, machine: Machine) -> int:
    """Floats for the schedule's buffers, then for the largest panel, then one spare vector."""
    nests = [*schedule.before, *schedule.each_tile, *schedule.after]
    panel = max((panel_size(nest, plan(nest, machine)) for nest in nests), default=0)
    return round_up(schedule.scratch + panel + machine.lanes, _LINE_BYTES)


class Tiles:
    """The graph's `inputs` and `outputs` are pointers; those of shared outputs are not used."""

    def __init__(
        self,
        schedule: Schedule,
        machine: Machine,
        scratch: Value,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
    ) -> None:
        self.schedule, self.machine, self.scratch = schedule, machine, scratch
        self.inputs, self.outputs = inputs, outputs
        self.code: Function = scratch.code
        self.element = element_type(machine)

    def emit(
        self, begin: Value | int, end: Value | int, order: Value | None, first: Value, noise: Tile
    ) -> None:
        """Work on places `begin` to `end` of a batch. There must be at least one.

        The batch starts at `first` in the list of rows `order`, or in the data if that is null.
        `noise` gives the batch's key and first row.
        """
        schedule, height = self.schedule, self.schedule.layout.rows
        self._run(schedule.before, noise)
        with self.code.loop(begin, end, height) as turn:
            rows = (self.code.integer(end) - turn.index).at_most(height)
            tile = Tile(rows, turn.index.equals(begin), noise.first_row + turn.index, noise.key)
            for place, view in schedule.inputs.items():
                self._read_rows(self.inputs[place], view, order, first + turn.index, rows)
            self._run(schedule.each_tile, tile)
            for pointer, view in zip(self.outputs, schedule.outputs, strict=True):
                if view.pitch:
                    self._copy_run(pointer, view, turn.index, rows, inward=False)
        self._run(schedule.after, noise)

    def locate(self, buffer: Buffer, offset: int = 0) -> Value:
        if buffer.values is not None:
            with np.errstate(over="ignore"):
                content = buffer.values.astype(f"f{self.machine.itemsize}").tobytes()
            return Value(self.code, POINTER, self.code.module.data(content)).offset(
                self.element, offset
            )
        if buffer.kind == "argument":
            return self.inputs[buffer.place].offset(self.element, offset)
        return self.scratch.offset(self.element, buffer.place + offset)

    def _run(self, nests: Sequence[Nest], tile: Tile) -> None:
        if len(nests) <= _CALLS_PER_FUNCTION:
            panel = self.scratch.offset(self.element, self.schedule.scratch)
            for nest in nests:
                call_nest(self.code, nest, self.machine, self.locate, tile, panel)
            return
        arguments = [*tile, self.scratch, *self.inputs]
        for start in range(0, len(nests), _CALLS_PER_FUNCTION):
            code = Function(self.code.module, VOID, [argument.type for argument in arguments])
            scratch, *inputs = code.arguments[len(tile) :]
            some = Tiles(self.schedule, self.machine, scratch, inputs, [])
            some._run(nests[start:][:_CALLS_PER_FUNCTION], Tile(*code.arguments[: len(tile)]))
            self.code.call(VOID, code.finish(), *arguments)

    def _read_rows(
        self, data: Value, view: View, order: Value | None, first: Value, rows: Value
    ) -> None:
        """Rows past the tile's last keep stale numbers, which no sum and no output reads."""
        if order is None:
            self._copy_run(data, view, first, rows, inward=True)
            return
        code, size = self.code, math.prod(view.shape)
        shuffled = order.cast("ptrtoint", "i64").differs(0)
        with code.when(~shuffled):
            self._copy_run(data, view, first, rows, inward=True)
        with code.when(shuffled), code.loop(0, rows) as turn:

            def row(k: Value) -> Value:
                return data.offset(
                    self.element, order.offset(k.type, first + k).load(k.type) * size
                )

            if size > self.machine.lanes:
                self._fetch(row((turn.index + _ROWS_AHEAD).at_most(rows - 1)), size)
            target = self.locate(view.buffer).offset(self.element, turn.index * view.pitch)
            self._copy_row(row(turn.index), target, size)

    def _fetch(self, row: Value, size: int) -> None:
        read, keep, data = (self.code.constant(I32, n) for n in (0, 2, 1))
        with self.code.loop(0, size, _LINE_BYTES // self.machine.itemsize) as turn:
            line = row.offset(self.element, turn.index)
            self.code.call(VOID, "llvm.prefetch.p0", line, read, keep, data)

    def _copy_run(self, data: Value, view: View, first: Value, rows: Value, inward: bool) -> None:
        """Copy consecutive rows between the caller's array and the tile."""
        code, size = self.code, math.prod(view.shape)
        outside, inside = data.offset(self.element, first * size), self.locate(view.buffer)
        if view.pitch == size and self.schedule.layout.rows > 1:
            source, target = (outside, inside) if inward else (inside, outside)
            length, volatile = rows * (size * self.machine.itemsize), rows.equals(0).like(0)
            code.call(VOID, "llvm.memcpy.p0.p0.i64", target, source, length, volatile)
            return
        with code.loop(0, rows) as turn:
            outside = outside.offset(self.element, turn.index * size)
            inside = inside.offset(self.element, turn.index * view.pitch)
            self._copy_row(*((outside, inside) if inward else (inside, outside)), size)

    def _copy_row(self, source: Value, target: Value, size: int) -> None:
        vector = self.element.times(min(self.machine.lanes, 1 << size.bit_length() - 1))

        def copy(start: Value | int) -> None:
            target.offset(vector, start).store(source.offset(vector, start).load(vector))

        with self.code.loop(0, size - size % vector.lanes, vector.lanes) as turn:
            copy(turn.index)
        if size % vector.lanes:
            copy(size - vector.lanes)  # overlapping the last whole vector needs no mask
