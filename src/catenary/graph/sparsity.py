"""Rewrites a graph so that only the stored entries of a sparse input need be read.

The input may be shifted and scaled, as standardizing does, and must then go into products. The
shift would fill in the zeros, so it is moved behind the products, where all examples share it.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Graph, Node
from catenary.graph.tracing import inputs_of, trace

SPARSE_ROW = 6  # floats that say where a sparse row is stored: room for three 64-bit words


@dataclass(frozen=True)
class SparseGraph(Graph):
    """A graph whose second input is 0 but for about `entries` entries of each example.

    That input, or it times a shared vector, is read only by `contract`, which sums over it, and by
    `total_contract`, which keeps its axis. On dense rows, this is a graph like any other.
    """

    entries: int

    def __hash__(self) -> int:
        return self._hash


def sparse_values(graph: Graph) -> dict[int, int]:
    """The positions of the sparse values, and how many entries each usually has."""
    if not isinstance(graph, SparseGraph):
        return {}
    scaled = [k for k, node in enumerate(graph.nodes) if node.op == "multiply" and 1 in node.args]
    return dict.fromkeys([1, *scaled], graph.entries)


class _Sparse(NamedTuple):
    """The vector `x * scale + shift`. All examples share the last two."""

    x: Value
    scale: Value | None = None
    shift: Value | None = None


class _NeedsEveryEntry(Exception):
    pass


@functools.lru_cache(maxsize=64)
def on_stored_entries(graph: Graph, entries: int) -> SparseGraph | None:
    """An equal graph for a second input with about so many `entries`, if there is such a one."""

    def replay(first: Value, x: Value, *others: Value) -> tuple[Value, ...]:
        def rule(node: Node, *operands: Value | _Sparse) -> Value | _Sparse:
            if any(isinstance(x, _Sparse) for x in operands):
                return _with_sparse(node, operands)
            return first.builder.repeat(node, *map(_dense, operands))

        arguments: list[Value | _Sparse] = [first, _Sparse(x), *others]
        return tuple(map(_dense, graph.interpret(rule, arguments)))

    try:
        found = trace(replay, *inputs_of(graph), rewrite=False)  # which `graph` has been through
    except _NeedsEveryEntry:
        return None
    return SparseGraph(found.nodes, found.outputs, entries)


def _dense(x: Value | _Sparse) -> Value:
    if isinstance(x, _Sparse):
        raise _NeedsEveryEntry
    return x


def _with_sparse(node: Node, operands: tuple[Value | _Sparse, ...]) -> Value | _Sparse:
    if len(operands) != 2:
        raise _NeedsEveryEntry
    side = int(isinstance(operands[1], _Sparse))
    sparse, other = operands[side], _dense(operands[1 - side])
    assert isinstance(sparse, _Sparse)
    x, scale, shift = sparse
    if node.op.endswith("contract"):
        (label,), labels, out = node.attrs[side], node.attrs[1 - side], node.attrs[2]
        if (label not in out) if node.op == "contract" else (label not in labels):
            scaled = x if scale is None else ops.entrywise("multiply", x, scale)
            found = x.builder.emit(node.op, [scaled, other], (label,), labels, out)
            if shift is None:
                return found
            factor = other if node.op == "contract" else ops.total(ops.spread(other))
            return ops.entrywise("add", found, ops.contract(shift, factor, [label], labels, out))
    elif not other.node.varying and other.shape == node.shape:
        if (node.op, side) == ("subtract", 0):
            return _Sparse(x, scale, -other if shift is None else shift - other)
        if node.op == "multiply":
            scale = other if scale is None else scale * other
            return _Sparse(x, scale, None if shift is None else shift * other)
    raise _NeedsEveryEntry
