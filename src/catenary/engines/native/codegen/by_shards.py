"""The phases of a training step in which each part owns shards of the parameters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from catenary.engines.native.codegen.driver import new_phase
from catenary.engines.native.codegen.frame import CallFrame, inputs_in
from catenary.engines.native.codegen.ir import BOOL, BYTE, VOID, Module, Register
from catenary.engines.native.codegen.nest_writer import call_nest, element_type
from catenary.engines.native.codegen.shards import PIECE, Cut, Gradient, shard
from catenary.engines.native.codegen.tiles import Tiles, panel_place, panel_room
from catenary.engines.native.codegen.updates import Sums, Updater
from catenary.engines.native.codegen.vectorize import Machine
from catenary.graph.primitives import Graph
from catenary.loops.memory import in_whole_lines
from catenary.loops.nests import Buffer, Nest
from catenary.loops.schedule import Schedule


class ByShards:
    """For exactly `parts` parts, and batches that fit one tile.

    The tile's buffers are shared. A part's own memory is a piece of a gradient, and then a panel.
    """

    def __init__(
        self, graph: Graph, update: Graph, schedule: Schedule, machine: Machine, parts: int
    ) -> None:
        self.graph, self.machine, self.shards = graph, machine, shard(schedule, parts)
        self.element, self.module = element_type(machine), Module()
        self.updater = Updater(self.module, graph, update, self.element.times(machine.lanes))
        gradients = self.shards.gradients
        phases = [*self.shards.phases, *(gradient.cut for gradient in gradients)]
        nests = [x for phase in phases for x in (phase.nests if isinstance(phase, Cut) else phase)]
        self.piece_room = in_whole_lines(max((x.length for x in gradients), default=0))
        self.shared_scratch = panel_place(self.shards.schedule, machine)
        self.own_scratch = self.piece_room + panel_room(nests, machine)

    def phases(self) -> list[str]:
        first, *others = self.shards.phases
        gradients = [self._written(_Phase.run_gradient, x) for x in self.shards.gradients]
        return [
            self._written(_Phase.run_first, first),
            *(self._written(_Phase.run, work) for work in others),
            self._written(_Phase.run_last, gradients),
        ]

    def _written(self, write: Callable[[_Phase, Any], None], work: object) -> str:
        phase = _Phase(self)
        write(phase, work)
        return phase.code.finish()


class _Phase:
    def __init__(self, team: ByShards) -> None:
        self.team, self.code = team, new_phase(team.module)
        self.words, self.step, self.part = self.code.arguments
        self.frame = CallFrame.read(self.words)
        self.batch, scratch = self.frame.batch(self.step), self.frame.scratch
        inputs = inputs_in(self.words, team.graph)
        self.tiles = Tiles(team.shards.schedule, team.machine, scratch, inputs)
        self.piece = scratch.offset(
            team.element, self.part * team.own_scratch + team.shared_scratch
        )
        self.panel = self.piece.offset(team.element, team.piece_room)

    def run_first(self, nests: list[Nest]) -> None:
        with self.code.when(self.part.equals(0)):
            order = self.tiles.order(self.frame, self.step)
            self.tiles.read(order, self.frame.start(self.step), self.batch.rows)
        self.run(nests)

    def run(self, work: Cut | list[Nest]) -> None:
        if isinstance(work, Cut):
            self.run_piece(work, self.part)
            return
        with self.code.when(self.part.equals(0)):
            self.tiles.run(work, self.batch, self.panel)

    def run_piece(self, cut: Cut, index: Register) -> None:
        def locate(stand_in: Buffer, offset: int) -> Register:
            buffer, move = cut.moves[stand_in]
            first: Register = self.piece if buffer is PIECE else self.tiles.locate(buffer, offset)
            return first.offset(self.team.element, index * move)

        machine = self.team.machine
        column = None if cut.columns is None else index * cut.columns
        for nest, is_mine in zip(
            cut.nests, (index < cut.wholes, index.equals(cut.wholes)), strict=False
        ):
            with self.code.when(is_mine):
                call_nest(self.code, nest, machine, locate, self.batch, self.panel, None, column)

    def run_gradient(self, gradient: Gradient) -> None:
        cut, first, last, length, share = gradient
        with self.code.loop(self.part * share, self.part * share + share) as turn:
            if cut.whole.sparse_axis is not None:
                self._clear_piece(length)
            self.run_piece(cut, turn.index)
            begin = turn.index * length + first
            piece = self.piece.offset(self.team.element, -begin)
            self._update(piece, begin, (begin + length).at_most(last))

    def _clear_piece(self, floats: int) -> None:
        code, size = self.code, self.code.integer(floats * self.team.machine.itemsize)
        zero, volatile = code.constant(BYTE, 0), code.constant(BOOL, 0)
        code.call(VOID, "llvm.memset.p0.i64", self.piece, zero, size, volatile)

    def run_last(self, gradients: list[str]) -> None:
        """Call the functions for the sharded `gradients`, and update the other parameters."""
        team, code = self.team, self.code
        for name in gradients:
            code.call(VOID, name, *code.arguments)
        with code.when(self.part.equals(0)):
            gradient, cost = (self.tiles.locate(x.buffer) for x in team.shards.schedule.outputs)
            for bounds in team.shards.other_parameters(team.graph.inputs[0].size):
                self._update(gradient, *map(code.integer, bounds))
            self.frame.costs.offset(team.element, self.step).store(cost.load(team.element))

    def _update(self, gradient: Register, begin: Register, end: Register) -> None:
        lanes, sums = self.team.machine.lanes, Sums(gradient, 1, self.code.integer(0))
        middle = end - (end - begin).at_least(0) % lanes
        self.team.updater.call(self.words, self.step, sums, begin, middle, lanes)
        self.team.updater.call(self.words, self.step, sums, middle, end, 1)
