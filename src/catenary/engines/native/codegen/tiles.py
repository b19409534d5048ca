"""Writes the code that takes a range of rows through a schedule, tile by tile."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from catenary.engines.native.codegen.frame import CallFrame
from catenary.engines.native.codegen.ir import I64, POINTER, VOID, Function, Register
from catenary.engines.native.codegen.lookahead import LINE_BYTES, Lookahead, prefetch
from catenary.engines.native.codegen.nest_writer import call_nest, element_type, panel_size
from catenary.engines.native.codegen.ordering import Order, window_bytes
from catenary.engines.native.codegen.points import Tile
from catenary.engines.native.codegen.vectorize import Machine, plan
from catenary.loops.memory import in_whole_lines
from catenary.loops.nests import Buffer, Nest, Repeat, View
from catenary.loops.schedule import Schedule

_CALLS_PER_FUNCTION = 32  # the time to allocate registers grows faster than a function
_ROWS_AHEAD = 8  # how early a shuffled row is prefetched


class Span(NamedTuple):
    """The places from `begin` to `end` of a batch that starts at place `first`."""

    first: Register
    begin: Register
    end: Register


def panel_room(nests: Iterable[Nest], machine: Machine) -> int:
    """Floats for the largest panel, and one spare vector."""
    panel = max((panel_size(nest, plan(nest, machine)) for nest in nests), default=0)
    return in_whole_lines(panel + machine.lanes)


def panel_place(schedule: Schedule, machine: Machine) -> int:
    """After the schedule's buffers and the order's window."""
    kept = window_bytes(schedule.layout)
    return in_whole_lines(schedule.scratch + kept // machine.itemsize)


def scratch_size(schedule: Schedule, machine: Machine) -> int:
    return panel_place(schedule, machine) + panel_room(schedule.nests, machine)


class Tiles:
    """The graph's `inputs` and `outputs` are pointers; those of shared outputs are not used."""

    def __init__(
        self,
        schedule: Schedule,
        machine: Machine,
        scratch: Register,
        inputs: Sequence[Register],
        outputs: Sequence[Register] = (),
    ) -> None:
        self.schedule, self.machine, self.scratch = schedule, machine, scratch
        self.inputs, self.outputs = inputs, outputs
        self.code: Function = scratch.code
        self.element = element_type(machine)
        self.windows: dict[Buffer, Register] = {}  # where those of the open loops begin

    def emit(
        self, span: Span, batch: Tile, order: Order | None = None, following: Span | None = None
    ) -> None:
        """Work on `span`, which is not empty. `batch` gives the key and first row for noise.

        Without `order`, rows are taken as they lie. `following` is the next step's span.
        """
        schedule, height = self.schedule, self.schedule.layout.rows
        self.run(schedule.before, batch)
        with self.code.loop(span.begin, span.end, height) as turn:
            rows = (span.end - turn.index).at_most(height)
            is_first = turn.index.equals(span.begin)
            self.read(order, span.first + turn.index, rows)
            tile = Tile(rows, is_first, batch.first_row + turn.index, batch.key)
            if order and following and (lookahead := Lookahead(schedule, self.machine)).applies:
                rest = span._replace(begin=turn.index + height)
                upcoming = Span(*map((rest.begin < rest.end).select, rest, following))
                self._run_looking_ahead(tile, lookahead, order, upcoming)
            else:
                self.run(schedule.each_tile, tile)
            for pointer, view in zip(self.outputs, schedule.outputs, strict=True):
                if view.pitch:
                    self._copy_run(pointer, view, turn.index, rows, inward=False)
        self.run(schedule.after, batch)

    def _run_looking_ahead(
        self, tile: Tile, lookahead: Lookahead, order: Order, upcoming: Span
    ) -> None:
        nests, height = self.schedule.each_tile, self.schedule.layout.rows
        begin = upcoming.first + upcoming.begin
        end = (upcoming.first + upcoming.end).at_most(begin + height)
        end = lookahead.pays(order.frame.listed).select(end, begin)
        listed = order.listed(begin, end)
        fetch = lookahead.function(self.code.module, len(self.inputs))
        for k, nest in enumerate(nests):
            low, high = (height * x // len(nests) for x in (k, k + 1))
            if low < high:
                places = begin + low, end.at_most(begin + high)
                self.code.call(VOID, fetch, listed, *places, *self.inputs)
            self.run([nest], tile)

    def order(self, frame: CallFrame, step: Register) -> Order:
        """To be made in every step, even by a part without rows."""
        window = self.scratch.offset(self.element, self.schedule.scratch)
        lanes = self.machine.lanes * self.machine.itemsize // 4
        return Order(frame, step, window, self.schedule.layout, lanes)

    def locate(self, buffer: Buffer, offset: int = 0) -> Register:
        if buffer.values is not None:
            with np.errstate(over="ignore"):
                content = buffer.values.astype(f"f{self.machine.itemsize}").tobytes()
            return Register(self.code, POINTER, self.code.module.data(content)).offset(
                self.element, offset
            )
        if buffer.kind == "window":
            return self.windows[buffer].offset(self.element, offset)
        if buffer.kind == "argument":
            return self.inputs[buffer.place].offset(self.element, offset)
        return self.scratch.offset(self.element, buffer.place + offset)

    def run(
        self, nests: Sequence[Nest | Repeat], tile: Tile, panel: Register | None = None
    ) -> None:
        panel = panel or self.scratch.offset(self.element, panel_place(self.schedule, self.machine))
        if len(nests) <= _CALLS_PER_FUNCTION:
            for nest in nests:
                if isinstance(nest, Repeat):
                    self._repeat(nest, tile, panel)
                else:
                    call_nest(self.code, nest, self.machine, self.locate, tile, panel, is_flat=True)
            return
        arguments = [*tile, panel, self.scratch, *self.inputs, *self.windows.values()]
        for start in range(0, len(nests), _CALLS_PER_FUNCTION):
            code = Function(self.code.module, VOID, [argument.type for argument in arguments])
            panel, scratch, *pointers = code.arguments[len(tile) :]
            some = Tiles(self.schedule, self.machine, scratch, pointers[: len(self.inputs)])
            some.windows = dict(zip(self.windows, pointers[len(self.inputs) :], strict=True))
            some.run(nests[start:][:_CALLS_PER_FUNCTION], Tile(*code.arguments[: len(tile)]), panel)
            self.code.call(VOID, code.finish(), *arguments)

    def _repeat(self, loop: Repeat, tile: Tile, panel: Register) -> None:
        code, outer = self.code, self.windows

        def goes_on(steps: Register) -> Register:
            more = steps < loop.count
            return (
                more & (self.locate(loop.running).load(self.element) > 0) if loop.running else more
            )

        with code.when(goes_on(code.integer(0))), code.repeat([code.integer(0)]) as turn:
            (step,), self.windows = turn.carried, dict(outer)
            for window in loop.windows:
                start = self.locate(window.parent or window)
                self.windows[window] = start.offset(self.element, step * window.stride)
            self.run(loop.body, tile, panel)
            turn.carried, turn.index = [step + 1], goes_on(step + 1)
        self.windows = outer

    def read(self, order: Order | None, first: Register, rows: Register) -> None:
        """Rows past the tile's last keep stale numbers, which no sum and no output reads."""
        listed = order.listed(first, first + rows) if order else None
        for place, view in self.schedule.inputs.items():
            if listed is None:
                self._copy_run(self.inputs[place], view, first, rows, inward=True)
            else:
                self._gather(self.inputs[place], view, listed, first, rows)

    def _gather(
        self, data: Register, view: View, order: Register, first: Register, rows: Register
    ) -> None:
        code, size = self.code, math.prod(view.shape)
        shuffled = order.exists()
        with code.when(~shuffled):
            self._copy_run(data, view, first, rows, inward=True)
        with code.when(shuffled), code.loop(0, rows) as turn:

            def row(k: Register) -> Register:
                return data.offset(self.element, order.offset(I64, first + k).load(I64) * size)

            if size > self.machine.lanes:
                ahead = row((turn.index + _ROWS_AHEAD).at_most(rows - 1))
                with code.loop(0, size, LINE_BYTES // self.machine.itemsize) as line:
                    prefetch(ahead.offset(self.element, line.index))
            target = self.locate(view.buffer).offset(self.element, turn.index * view.pitch)
            self._copy_row(row(turn.index), target, size)

    def _copy_run(
        self, data: Register, view: View, first: Register, rows: Register, inward: bool
    ) -> None:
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

    def _copy_row(self, source: Register, target: Register, size: int) -> None:
        vector = self.element.times(min(self.machine.lanes, 1 << size.bit_length() - 1))

        def copy(start: Register | int) -> None:
            target.offset(vector, start).store(source.offset(vector, start).load(vector))

        with self.code.loop(0, size - size % vector.lanes, vector.lanes) as turn:
            copy(turn.index)
        if size % vector.lanes:
            copy(size - vector.lanes)  # overlapping the last whole vector needs no mask
