"""The phases of a training step in which each part owns shards of the parameters."""

from __future__ import annotations

from catenary.engines.native.driver import new_phase
from catenary.engines.native.frame import Frame, inputs_in
from catenary.engines.native.ir import Module, Value
from catenary.engines.native.lookahead import LINE_BYTES
from catenary.engines.native.loops import call_nest, element_type
from catenary.engines.native.memory import round_up
from catenary.engines.native.nests import Buffer, Nest
from catenary.engines.native.schedule import Schedule
from catenary.engines.native.shards import PIECE, Cut, shard
from catenary.engines.native.tiles import Tiles, panel_place, panel_room
from catenary.engines.native.updates import Sums, Updater
from catenary.engines.native.vectorize import Machine
from catenary.graph.primitives import Graph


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
        self.piece_room = round_up(max((x.length for x in gradients), default=0), LINE_BYTES)
        self.shared_scratch = panel_place(self.shards.schedule, machine)
        self.own_scratch = self.piece_room + panel_room(nests, machine)

    def phases(self) -> list[str]:
        names = []
        for k, work in enumerate(self.shards.phases):
            phase = _Phase(self)
            if isinstance(work, Cut):
                phase.run_piece(work, phase.part)
            else:
                phase.run_alone(work, reads_rows=k == 0)
            names.append(phase.code.finish())
        return [*names, _Phase(self).updates()]


class _Phase:
    def __init__(self, team: ByShards) -> None:
        self.team, self.code = team, new_phase(team.module)
        self.words, self.step, self.part = self.code.arguments
        self.frame = Frame.read(self.words)
        self.batch, scratch = self.frame.batch(self.step), self.frame.scratch
        inputs = inputs_in(self.words, team.graph)
        self.tiles = Tiles(team.shards.schedule, team.machine, scratch, inputs)
        self.piece = scratch.offset(
            team.element, self.part * team.own_scratch + team.shared_scratch
        )
        self.panel = self.piece.offset(team.element, team.piece_room)

    def run_alone(self, nests: list[Nest], reads_rows: bool) -> None:
        with self.code.when(self.part.equals(0)):
            if reads_rows:
                order = self.tiles.order(self.frame, self.step)
                self.tiles.read(order, self.frame.start(self.step), self.batch.rows)
            self.tiles.run(nests, self.batch, self.panel)

    def run_piece(self, cut: Cut, index: Value) -> None:
        def locate(stand_in: Buffer, offset: int) -> Value:
            buffer, move = cut.moves[stand_in]
            first: Value = self.piece if buffer is PIECE else self.tiles.locate(buffer, offset)
            return first.offset(self.team.element, index * move)

        for nest, is_mine in zip(
            cut.nests, (index < cut.wholes, index.equals(cut.wholes)), strict=False
        ):
            with self.code.when(is_mine):
                call_nest(self.code, nest, self.team.machine, locate, self.batch, self.panel)

    def updates(self) -> str:
        team, code = self.team, self.code
        for cut, first, last, length, share in team.shards.gradients:
            with code.loop(self.part * share, self.part * share + share) as turn:
                self.run_piece(cut, turn.index)
                begin = turn.index * length + first
                self._update(
                    self.piece.offset(team.element, -begin), begin, (begin + length).at_most(last)
                )
        with code.when(self.part.equals(0)):
            gradient, cost = (self.tiles.locate(x.buffer) for x in team.shards.schedule.outputs)
            for bounds in team.shards.other_parameters(team.graph.inputs[0].size):
                self._update(gradient, *map(code.integer, bounds))
            self.frame.costs.offset(team.element, self.step).store(cost.load(team.element))
        return code.finish()

    def _update(self, gradient: Value, begin: Value, end: Value) -> None:
        lanes, sums = self.team.machine.lanes, Sums(gradient, 1, self.code.integer(0))
        middle = end - (end - begin).at_least(0) % lanes
        self.team.updater.call(self.words, self.step, sums, begin, middle, lanes)
        self.team.updater.call(self.words, self.step, sums, middle, end, 1)
