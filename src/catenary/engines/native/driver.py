"""Writes a kernel's entry point, `run(frame, thread)`: steps, parts, and the update."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from catenary.engines import noise
from catenary.engines.native.arithmetic import apply, as_number
from catenary.engines.native.ir import BOOL, I32, I64, POINTER, VOID, Function, Module, Type, Value
from catenary.engines.native.loops import element_type
from catenary.engines.native.points import Tile
from catenary.engines.native.schedule import Schedule
from catenary.engines.native.target import Target
from catenary.engines.native.teamwork import share
from catenary.engines.native.tiles import Tiles, scratch_size
from catenary.engines.native.vectorize import Machine
from catenary.graph.primitives import Graph


class Frame(NamedTuple):
    """The 64-bit words that a call passes: numbers, then from `counters` on, addresses.

    They are followed by the addresses of the graph's inputs, of its outputs, and of the update's
    per-parameter arrays.
    """

    parts: Any
    steps: Any
    seed: Any
    first_step: Any
    first_row: Any
    counters: Any
    scratch: Any
    starts: Any
    counts: Any
    order: Any = 0
    table: Any = 0
    costs: Any = 0


_FIRST_ADDRESS = Frame._fields.index("counters")


class Driver:
    def __init__(
        self,
        graph: Graph,
        update: Graph | None,
        schedule: Schedule,
        machine: Machine,
        target: Target,
    ) -> None:
        self.graph, self.update, self.schedule = graph, update, schedule
        self.machine, self.target, self.element = machine, target, element_type(machine)
        self.scratch = scratch_size(schedule, machine)
        self.module = Module()

    def text(self) -> str:
        phases = [self._rows_phase()] + ([self._update_phase(self.update)] if self.update else [])
        code = Function(self.module, VOID, [POINTER, I64])
        words, me = code.arguments
        frame, _ = self._unpack(words, 0)
        with self._flushing_subnormals(code), code.loop(0, frame.steps) as step:
            for k, name in enumerate(phases):

                def run(part: Value, name: str = name) -> None:
                    code.call(VOID, name, words, step.index, part)

                phase = step.index * len(phases) + (k + 1)
                share(frame.counters, frame.parts, me, phase, self.target, run)
        code.finish("run")
        return str(self.module)

    @contextmanager
    def _flushing_subnormals(self, code: Function) -> Iterator[None]:
        """In training only: a dead unit's moments decay into subnormals, which are very slow."""
        if self.update and self.target.is_x86:
            place = code.emit(POINTER, "alloca i32")
            code.call(VOID, "llvm.x86.sse.stmxcsr", place)
            saved = place.load(I32)

            def set_mode(mode: Value) -> None:
                place.store(mode)
                code.call(VOID, "llvm.x86.sse.ldmxcsr", place)

            set_mode(saved | 0x8040)  # flush to zero, and denormals are zero
            yield
            set_mode(saved)
        elif self.update and self.target.is_arm:
            saved = code.call(I64, "llvm.aarch64.get.fpcr")
            code.call(VOID, "llvm.aarch64.set.fpcr", saved | 1 << 24)
            yield
            code.call(VOID, "llvm.aarch64.set.fpcr", saved)
        else:
            yield

    def _unpack(self, words: Value, addresses: int) -> tuple[Frame, list[Value]]:
        count = len(Frame._fields)
        kinds = [I64 if k < _FIRST_ADDRESS else POINTER for k in range(count + addresses)]
        values = [words.offset(I64, k).load(kind) for k, kind in enumerate(kinds)]
        return Frame(*values[:count]), values[count:]

    def _rows_per_part(self, frame: Frame, step: Value) -> tuple[Value, Value]:
        """The step's rows, and how many of them each part takes: a whole number of tiles."""
        count, height = frame.counts.offset(I64, step).load(I64), self.schedule.layout.rows
        stride = frame.parts * height
        return count, (count + stride - 1) / stride * height

    def _rows_phase(self) -> str:
        code = Function(self.module, VOID, [POINTER, I64, I64])
        words, step, part = code.arguments
        inputs = len(self.graph.inputs)
        frame, arrays = self._unpack(words, inputs + len(self.graph.outputs))
        count, each = self._rows_per_part(frame, step)
        begin = part * each
        with code.when(begin < count):
            key = noise.step_key(
                *(x.cast("trunc", "i32") for x in (frame.seed, frame.first_step + step))
            )
            batch = Tile(count, code.constant(BOOL, 1), frame.first_row, key)
            scratch = frame.scratch.offset(self.element, part * self.scratch)
            tiles = Tiles(self.schedule, self.machine, scratch, arrays[:inputs], arrays[inputs:])
            order = frame.order if self.update else None
            first = frame.starts.offset(I64, step).load(I64)
            tiles.emit(begin, (begin + each).at_most(count), order, first, batch)
        return code.finish()

    def _update_phase(self, update: Graph) -> str:
        """Each part updates its share of the parameters, adding up the gradients in order."""
        code = Function(self.module, VOID, [POINTER, I64, I64])
        words, step, part = code.arguments
        skipped = len(self.graph.inputs) + len(self.graph.outputs)
        per_parameter = sum(node.varying for node in update.inputs) - 1
        frame, arrays = self._unpack(words, skipped + per_parameter)
        count, each = self._rows_per_part(frame, step)
        end_of_busy = (count + each - 1) / each * self.scratch
        gradient, cost = (
            frame.scratch.offset(self.element, x.buffer.place) for x in self.schedule.outputs
        )
        vector = self.element.times(self.machine.lanes)
        columns = len(update.inputs) - per_parameter - 1
        row = frame.table.offset(self.element, step * columns)
        settings = [row.offset(self.element, k).load(self.element) for k in range(columns)]

        def summed(pointer: Value, kind: Type, lanes: int) -> Value:
            first = pointer.load(kind, lanes)
            with code.when(end_of_busy > self.scratch, [first]) as result:
                with code.loop(self.scratch, end_of_busy, self.scratch, [first]) as turn:
                    turn.carried[0] += pointer.offset(kind, turn.index).load(kind, lanes)
                result[0] = turn.carried[0]
            return result[0]

        def update_at(start: Value | int, lanes: int) -> None:
            places = [array.offset(vector, start) for array in arrays[skipped:]]
            values = [summed(gradient.offset(vector, start), vector, lanes)]
            values += [place.load(vector, lanes) for place in places] + settings
            for node in update.nodes[len(values) :]:
                if node.number is not None:
                    values.append(code.constant(self.element, node.number))
                else:
                    values.append(apply(node.op, [values[x] for x in node.args], self.element))
            for place, position in zip(places, update.outputs, strict=False):
                place.store(as_number(values[position], self.element).splat(vector.lanes), lanes)

        vectors, rest = divmod(self.graph.inputs[0].size, vector.lanes)
        begin, end = ((k * vectors) / frame.parts * vector.lanes for k in (part, part + 1))
        with code.when(begin < end), code.loop(begin, end, vector.lanes) as turn:
            update_at(turn.index, vector.lanes)
        with code.when((part + 1).equals(frame.parts)):
            if rest:
                update_at(vectors * vector.lanes, rest)
            frame.costs.offset(self.element, step).store(summed(cost, self.element, 1))
        return code.finish()
