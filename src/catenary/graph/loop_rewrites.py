"""The rewrites of loops, which need the whole graph: only it shows which results are read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from catenary.graph import ops
from catenary.graph.builder import Builder, Value
from catenary.graph.control import joined, loop_like
from catenary.graph.primitives import Graph, Loop, Node


def merged(builder: Builder, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """The outputs, without any loop that another repeats with further outputs.

    Reverse mode leaves such pairs, since it needs more of each step than the value did.
    """

    def key(node: Node) -> tuple[Any, ...]:
        return node.args, node.attrs[0].body.nodes, node.attrs[0][1:]

    loops = sorted((x for x in graph.nodes if x.op == "loop"), key=lambda x: x.size)
    widest = {key(node): node for node in loops}

    def rule(node: Node, *operands: Value) -> Value:
        if node.op == "loop":
            ours, theirs = (x.attrs[0].body.outputs for x in (node, widest[key(node)]))
            if ours == theirs[: len(ours)]:
                return ops.cut(builder.repeat(widest[key(node)], *operands), 0, node.size)
        return builder.repeat(node, *operands)

    return graph.interpret(rule, inputs)


class _Needs(NamedTuple):
    """The positions that are needed, and for each loop among them, its results that are."""

    positions: set[int]
    results: dict[int, list[int]]


def _needs(graph: Graph, ends: Iterable[int]) -> _Needs:
    positions, results = set(ends), dict[int, list[int]]()
    whole, sliced = set(positions), defaultdict[int, set[int]](set)
    for position in range(max(positions, default=-1), -1, -1):
        node = graph.nodes[position]
        operands = node.args if position in positions else ()
        if node.op == "loop" and position in positions:
            read = range(len(node.attrs[0].body.outputs)) if position in whole else sliced[position]
            results[position], places = _needs_in(node.attrs[0], set(read))
            operands = tuple(x for place, x in enumerate(operands) if place in places)
        positions.update(operands)
        if operands and node.op == "slice" and (source := graph.nodes[operands[0]]).op == "loop":
            sliced[operands[0]].update(source.attrs[0].results_in(*node.attrs[1:]))
        else:
            whole.update(operands)
    return _Needs(positions, results)


def _needs_in(loop: Loop, read: set[int]) -> tuple[list[int], set[int]]:
    """The results that it takes to give those `read`, and the positions in the body."""
    states, results = set(range(loop.states)), read | ({0} if loop.conditional else set())
    while True:
        positions = _needs(loop.body, [loop.body.outputs[k] for k in results]).positions
        if positions & states <= results:
            return sorted(results), positions | (results & states)
        results |= positions & states


def trimmed(
    builder: Builder, graph: Graph, inputs: Sequence[Any], ends: Sequence[int] | None = None
) -> list[Value]:
    """The outputs, from loops whose bodies are rewritten and compute only what is read."""
    ends = graph.outputs if ends is None else ends
    needs, values = _needs(graph, ends), dict(enumerate(inputs))
    for position in sorted(needs.positions - values.keys()):
        node = graph.nodes[position]
        operands: list[Any] = [values.get(x) for x in node.args]
        if node.op == "loop":
            values[position] = _only(builder, node.attrs[0], needs.results[position], operands)
        else:
            values[position] = builder.repeat(node, *operands)
    return [values[position] for position in ends]


def _only(builder: Builder, loop: Loop, results: list[int], operands: list[Any]) -> Value:
    """The loop's value, with zeros for all but `results`."""
    _, positions = _needs_in(loop, set(results))
    states, sequences, _ = loop.split(range(len(operands)))
    states, sequences = ([k for k in places if k in positions] for places in (states, sequences))

    def step(before: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        given = dict(zip(states + sequences, before + items, strict=True))
        inputs = [given.get(place, x) for place, x in enumerate(operands)]
        found = trimmed(builder, loop.body, inputs, [loop.body.outputs[k] for k in results])
        return found[: len(states)], found[len(states) :]

    first, scanned = ([operands[k] for k in places] for places in (states, sequences))
    last, stacks = loop_like(builder, loop, step, first, scanned)
    kept, shapes = dict(zip(results, last + stacks, strict=True)), loop.result_shapes
    return joined(kept[k] if k in kept else ops.full(builder, x, 0) for k, x in enumerate(shapes))
