"""The transformation that gives a graph one more leading axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from catenary.graph import control, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import ENTRYWISE, TOTALS, Graph, Loop, Node


class MaybeBatched(NamedTuple):
    value: Value
    batched: bool
    loop: tuple[Loop, list[MaybeBatched]] | None = None  # its results, of which some may not be

    def spread(self, count: int) -> Value:
        """The value with the new axis, whether or not it depends on it."""
        return self.value if self.batched else ops.broadcast(self.value, (count, *self.value.shape))


Rule: TypeAlias = Callable[..., Value]


def call_batched(graph: Graph, fixed: Sequence[Value], batched: Sequence[Value]) -> list[Value]:
    """Apply `graph` to `fixed` and each leading slice of `batched`, and stack the results."""
    arguments = [MaybeBatched(x, False) for x in fixed] + [MaybeBatched(x, True) for x in batched]
    return [x.spread(len(batched[0])) for x in _batched(graph, arguments, len(batched[0]))]


def call_on_rows(graph: Graph, arguments: Sequence[Value], count: int) -> list[Value]:
    """Do within one example what an engine does with `count` examples.

    The graph's per-example inputs and outputs get a leading axis, and its totals sum over that.
    """
    given = [MaybeBatched(x, node.varying) for x, node in zip(arguments, graph.inputs, strict=True)]
    results = zip(_batched(graph, given, count), graph.results, strict=True)
    return [x.spread(count) if node.varying else x.value for x, node in results]


def _batched(graph: Graph, arguments: list[MaybeBatched], count: int) -> list[MaybeBatched]:
    builder = arguments[0].value.builder

    def rule(node: Node, *operands: MaybeBatched) -> MaybeBatched:
        if node.op in TOTALS:
            return MaybeBatched(_total(node, count, *operands), False)
        if node.op == "slice" and node.size and operands[0].loop:
            node, *operands = _within_results(node, count, *operands[0].loop)  # type: ignore[assignment]
        if node.op == "loop" and any(x.batched for x in operands):
            return _loop(node.attrs[0], count, *operands)
        if any(x.batched for x in operands):
            return MaybeBatched(RULES[node.op](node, count, *operands), True)
        return MaybeBatched(builder.repeat(node, *[x.value for x in operands]), False)

    return graph.interpret(rule, arguments)


def _total(node: Node, count: int, *operands: MaybeBatched) -> Value:
    rows = [x.spread(count) for x in operands]
    if node.op == "total_contract":
        left, right, out = node.attrs
        new = (max(left + right, default=0) + 1,)
        return ops.contract(rows[0], rows[1], new + left, new + right, out)
    if node.op == "total_scatter":
        return ops.scatter(rows[0], rows[1], *node.attrs)
    return ops.reshape(ops.reduce("sum", rows[0], [0]), node.shape)


def _loop(loop: Loop, count: int, *operands: MaybeBatched) -> MaybeBatched:
    """Only the states that must get the new axis do. It goes on while any of its slices does."""
    inputs, results = control.reached_in(loop, [x.batched for x in operands])
    states, sequences, constants = loop.split(operands)
    extra = int(loop.conditional and inputs[0])

    def settled(values: list[MaybeBatched]) -> list[Value]:
        found = [x.spread(count) if must else x.value for x, must in zip(values, results)]  # noqa: B905
        return [ops.reshape(ops.reduce("max", x, [0]), ()) for x in found[:extra]] + found

    def step(before: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        given = [*map(MaybeBatched, before[extra:] + items, inputs), *constants]
        found = settled(_batched(loop.body, given, count))
        return found[: len(before)], found[len(before) :]

    scanned = [ops.move_axis(x.value, 0, 1) if x.batched else x.value for x in sequences]
    builder = operands[0].value.builder
    last, stacks = control.loop_like(builder, loop, step, settled(states), scanned)
    stacks = [ops.move_axis(x, 1, 0) if b else x for x, b in zip(stacks, results[loop.states :])]  # noqa: B905
    parts = list(map(MaybeBatched, last[extra:] + stacks, results))
    return _joined(parts, count)._replace(loop=(loop, parts))


def _joined(parts: list[MaybeBatched], count: int) -> MaybeBatched:
    if not any(x.batched for x in parts):
        return MaybeBatched(control.joined(x.value for x in parts), False)
    rows = [x.spread(count) for x in parts]
    flat = [ops.reshape(x, (count, math.prod(x.shape[1:]))) for x in rows]
    return MaybeBatched(ops.concatenate(flat, 1), True)


def _within_results(
    node: Node, count: int, loop: Loop, parts: list[MaybeBatched]
) -> tuple[Node, MaybeBatched]:
    """A slice of a loop's value, as a slice of just the results that it reads."""
    _, start, stop = node.attrs
    read = loop.results_in(start, stop)
    first = loop.spans[read[0]][0]
    moved = node._replace(attrs=(0, start - first, stop - first))
    return moved, _joined([parts[k] for k in read], count)


def _entrywise(node: Node, count: int, *operands: MaybeBatched) -> Value:
    return ops.entrywise(node.op, *[x.value for x in operands])


def _reduce(node: Node, count: int, x: MaybeBatched) -> Value:
    return ops.reduce(node.op, x.value, [axis + 1 for axis in node.attrs[0]])


def _slice(node: Node, count: int, x: MaybeBatched) -> Value:
    axis, start, stop = node.attrs
    return ops.cut(x.value, start, stop, axis + 1)


def _sliding(node: Node, count: int, x: MaybeBatched) -> Value:
    return x.value.builder.emit(node.op, [x.value], node.attrs[0] + 1, *node.attrs[1:])


def _concatenate(node: Node, count: int, *parts: MaybeBatched) -> Value:
    return ops.concatenate([part.spread(count) for part in parts], node.attrs[0] + 1)


def _contract(node: Node, count: int, a: MaybeBatched, b: MaybeBatched) -> Value:
    left, right, out = node.attrs
    new = (max(left + right, default=0) + 1,)
    return ops.contract(
        a.value, b.value, new * a.batched + left, new * b.batched + right, new + out
    )


def _into_stacked_tables(index: Value, rows: int) -> Value:
    """Indices for tables of `rows` rows that are laid end to end. Bad ones stay bad."""
    starts = np.arange(len(index)).reshape((-1,) + (1,) * (index.ndim - 1)) * rows
    return ops.select((index >= 0) & (index < rows), index + starts, -1)


def _take(node: Node, count: int, table: MaybeBatched, index: MaybeBatched) -> Value:
    if not table.batched:
        return ops.take(table.value, index.value)
    if not index.batched:
        taken = ops.take(ops.move_axis(table.value, 0, 1), index.value)
        return ops.move_axis(taken, index.value.ndim, 0)
    _, rows, *rest = table.value.shape
    stacked = ops.reshape(table.value, (count * rows, *rest))
    return ops.take(stacked, _into_stacked_tables(index.value, rows))


def _scatter(node: Node, count: int, values: MaybeBatched, index: MaybeBatched) -> Value:
    (rows,) = node.attrs
    if not index.batched:
        inner = ops.move_axis(values.value, 0, index.value.ndim)
        return ops.move_axis(ops.scatter(inner, index.value, rows), 1, 0)
    places = _into_stacked_tables(index.value, rows)
    return ops.reshape(
        ops.scatter(values.spread(count), places, count * rows), (count, *node.shape)
    )


def _one_by_one(node: Node, count: int, *operands: MaybeBatched) -> Value:
    slices = ([x.value[k] if x.batched else x.value for x in operands] for k in range(count))
    return ops.concatenate([x[0].builder.repeat(node, *x)[None] for x in slices])


def _solve(node: Node, count: int, params: MaybeBatched, times: MaybeBatched) -> Value:
    if params.batched:
        return _one_by_one(node, count, params, times)
    return params.value.builder.repeat(node, params.value, times.value)


RULES: dict[str, Rule] = {
    **dict.fromkeys(ENTRYWISE, _entrywise),
    "random": lambda node, count, x: ops.random_like(x.value, *node.attrs),
    "broadcast": lambda node, count, x: ops.broadcast(x.value, (count, *node.shape)),
    "reshape": lambda node, count, x: ops.reshape(x.value, (count, *node.shape)),
    "transpose": lambda node, count, x: ops.transpose(
        x.value, [0, *(a + 1 for a in node.attrs[0])]
    ),
    "slice": _slice,
    "concatenate": _concatenate,
    "window": _sliding,
    "overlap_add": _sliding,
    "sum": _reduce,
    "max": _reduce,
    "contract": _contract,
    "take": _take,
    "untraced": _one_by_one,
    "solve": _solve,
    "scatter": _scatter,
}
