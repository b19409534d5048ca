"""Rewrites a graph to take only the stored entries of a sparse input.

A product with the input becomes a sum over the rows that its entries pick, and the matching
gradient becomes a scatter. The input may first be shifted and scaled, as standardizing does.
"""

from __future__ import annotations

import functools
from typing import NamedTuple, TypeAlias

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import MAX_TABLE_ROWS, Graph, Node
from catenary.graph.tracing import inputs_of, per_example, trace

Labels: TypeAlias = tuple[int, ...]


class _Sparse(NamedTuple):
    """A vector that is `background`, which all examples share, plus `values` at `columns`."""

    columns: Value
    values: Value
    background: Value | None


class _NeedsEveryEntry(Exception):
    pass


@functools.lru_cache(maxsize=64)
def on_stored_entries(graph: Graph, count: int) -> Graph | None:
    """The graph whose second input is `count` columns over their values, if there is such a one.

    A row with fewer entries is filled up with the value 0.
    """

    def replay(first: Value, stored: Value, *others: Value) -> tuple[Value, ...]:
        def rule(node: Node, *operands: Value | _Sparse) -> Value | _Sparse:
            if any(isinstance(x, _Sparse) for x in operands):
                return _with_sparse(node, operands)
            return first.builder.repeat(node, *map(_dense, operands))

        arguments: list[Value | _Sparse] = [first, _Sparse(stored[0], stored[1], None), *others]
        return tuple(map(_dense, graph.interpret(rule, arguments)))

    inputs = inputs_of(graph)
    if graph.inputs[1].size > MAX_TABLE_ROWS:
        return None
    try:
        return trace(replay, inputs[0], per_example(2, count), *inputs[2:])
    except _NeedsEveryEntry:
        return None


def _dense(x: Value | _Sparse) -> Value:
    if isinstance(x, _Sparse):
        raise _NeedsEveryEntry
    return x


def _with_sparse(node: Node, operands: tuple[Value | _Sparse, ...]) -> Value | _Sparse:
    if len(operands) != 2:
        raise _NeedsEveryEntry
    side = int(isinstance(operands[1], _Sparse))
    x, other = operands[side], _dense(operands[1 - side])
    assert isinstance(x, _Sparse)
    if node.op.endswith("contract"):
        (label,), labels, out = node.attrs[side], node.attrs[1 - side], node.attrs[2]
        if node.op == "contract" and label not in out:
            return _product(x, label, other, labels, out)
        if node.op == "total_contract" and label not in labels:
            return _gradient(x, label, other, labels, out, node.shape[out.index(label)])
    elif not other.node.varying and other.shape == node.shape:
        if (node.op, side) == ("subtract", 0):
            return x._replace(background=-other if x.background is None else x.background - other)
        if node.op == "multiply":
            background = None if x.background is None else x.background * other
            return _Sparse(x.columns, x.values * ops.take(other, x.columns), background)
    raise _NeedsEveryEntry


def _as_rows(values: Value, rank: int) -> Value:
    return ops.reshape(values, (len(values), *[1] * rank))


def _product(x: _Sparse, label: int, table: Value, labels: Labels, out: Labels) -> Value:
    rows = ops.take(ops.transpose(table, map(labels.index, (label, *out))), x.columns)
    found = ops.reshape(ops.reduce("sum", _as_rows(x.values, len(out)) * rows, [0]), rows.shape[1:])
    if x.background is None:
        return found
    return ops.entrywise("add", found, ops.contract(x.background, table, [label], labels, out))


def _gradient(
    x: _Sparse, label: int, cotangent: Value, labels: Labels, out: Labels, width: int
) -> Value:
    found = ops.total(ops.scatter(_as_rows(x.values, cotangent.ndim) * cotangent, x.columns, width))
    if x.background is not None:
        everywhere = _as_rows(x.background, cotangent.ndim) * ops.total(ops.spread(cotangent))
        found = ops.entrywise("add", found, everywhere)
    return ops.transpose(found, map((label, *labels).index, out))
