"""The phases of a step in which each part takes some of the rows, and keeps sums of its own."""

from __future__ import annotations

from catenary.engines.native.codegen.driver import new_phase
from catenary.engines.native.codegen.frame import CallFrame, inputs_in, outputs_in
from catenary.engines.native.codegen.ir import Module, Register
from catenary.engines.native.codegen.nest_writer import element_type
from catenary.engines.native.codegen.tiles import Span, Tiles, scratch_size
from catenary.engines.native.codegen.updates import Sums, Updater
from catenary.engines.native.codegen.vectorize import Machine
from catenary.graph.primitives import Graph
from catenary.loops.schedule import Schedule


class ByRows:
    def __init__(
        self, graph: Graph, update: Graph | None, schedule: Schedule, machine: Machine
    ) -> None:
        self.graph, self.update, self.schedule, self.machine = graph, update, schedule, machine
        self.element, self.module = element_type(machine), Module()
        self.shared_scratch, self.own_scratch = 0, scratch_size(schedule, machine)

    def phases(self) -> list[str]:
        return [self._rows_phase()] + ([self._update_phase(self.update)] if self.update else [])

    def _rows_per_part(self, frame: CallFrame, step: Register) -> Register:
        """A whole number of tiles."""
        height = self.schedule.layout.rows
        stride: Register = frame.parts * height
        return (frame.rows(step) + stride - 1) / stride * height

    def _span(self, frame: CallFrame, step: Register, part: Register) -> Span:
        each = self._rows_per_part(frame, step)
        return Span(frame.start(step), part * each, (part * each + each).at_most(frame.rows(step)))

    def _rows_phase(self) -> str:
        code = new_phase(self.module)
        words, step, part = code.arguments
        frame = CallFrame.read(words)
        scratch = frame.scratch.offset(self.element, part * self.own_scratch)
        arrays = inputs_in(words, self.graph), outputs_in(words, self.graph)
        tiles = Tiles(self.schedule, self.machine, scratch, *arrays)
        order = tiles.order(frame, step) if self.update else None
        span = self._span(frame, step, part)
        with code.when(span.begin < span.end):
            following = self._span(frame, (step + 1).at_most(frame.steps - 1), part)
            tiles.emit(span, frame.batch(step), order, following)
        return code.finish()

    def _update_phase(self, update: Graph) -> str:
        code = new_phase(self.module)
        words, step, part = code.arguments
        frame, stride, lanes = CallFrame.read(words), self.own_scratch, self.machine.lanes
        each = self._rows_per_part(frame, step)
        end_of_busy = (frame.rows(step) + each - 1) / each * stride
        gradient, cost = (
            Sums(frame.scratch.offset(self.element, x.buffer.place), stride, end_of_busy)
            for x in self.schedule.outputs
        )
        updater = Updater(self.module, self.graph, update, self.element.times(lanes))
        vectors, rest = divmod(self.graph.inputs[0].size, lanes)
        begin, end = ((k * vectors) / frame.parts * lanes for k in (part, part + 1))
        updater.call(words, step, gradient, begin, end, lanes)
        with code.when((part + 1).equals(frame.parts)):
            if rest:
                updater.call(words, step, gradient, end, end + rest, rest)
            frame.costs.offset(self.element, step).store(cost.load(0, self.element, 1))
        return code.finish()
