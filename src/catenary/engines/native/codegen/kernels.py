"""Writes a kernel's whole module, for the layout of its tile that takes the fewest cycles."""

from __future__ import annotations

from typing import Any

from catenary.engines.native.codegen.by_rows import ByRows
from catenary.engines.native.codegen.by_shards import ByShards
from catenary.engines.native.codegen.driver import write_entry
from catenary.engines.native.codegen.target import Processor
from catenary.engines.native.codegen.vectorize import Machine, plan
from catenary.graph.primitives import Graph
from catenary.loops.memory import TileLayout, is_tall
from catenary.loops.nests import nests_in
from catenary.loops.schedule import Schedule, schedule


def machine_of(target: Processor, itemsize: int) -> Machine:
    return Machine(target.vector_bytes // itemsize, target.registers, itemsize)


def best_schedule(graph: Graph, machine: Machine, tile: int) -> Schedule:
    def cycles(candidate: Schedule) -> float:
        return sum(
            plan(nest, machine).cycles * times for nest, times in nests_in(candidate.each_tile)
        )

    plain = TileLayout(tile, machine.lanes)
    layouts = [plain._replace(examples_fastest=True), plain] if tile > 1 else [plain]
    if tile == 1 and any(map(is_tall, graph.all_nodes())):
        layouts.append(plain._replace(columns_whole=True))
    return min((schedule(graph, layout) for layout in layouts), key=cycles)


def write_kernel(
    graph: Graph, update: Graph | None, itemsize: int, tile: int, target: Processor, shards: int
) -> tuple[str, list[Any]]:
    """The module's text, and then the scratch sizes and the outputs' places."""
    machine = machine_of(target, itemsize)
    chosen = best_schedule(graph, machine, tile)
    team = (
        ByShards(graph, update, chosen, machine, shards)
        if update and shards
        else ByRows(graph, update, chosen, machine)
    )
    write_entry(team.module, team.phases(), target, training=update is not None)
    places = [x.buffer.place for x in chosen.outputs]
    return str(team.module), [team.shared_scratch, team.own_scratch, places]
