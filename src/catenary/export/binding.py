"""Readies a model's graph for export, by fixing its parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import TOTALS, Array, Graph, Node
from catenary.graph.tracing import inputs_of, rebuilt, trace, with_solvers

TRAINING_ONLY = ("random", *TOTALS)

# These differ from a copy only in their derivatives.
_MARKERS: dict[str, Callable[..., Value]] = {
    "hold": lambda x: x,
    "custom": lambda x, value, derivative: ops.broadcast(
        ops.spread(value), np.broadcast_shapes(x.shape, value.shape, derivative.shape)
    ),
}
REMOVED = (*TRAINING_ONLY, *_MARKERS)


def bind(
    graph: Graph, params: Array, substitutes: Mapping[str, Callable[..., Value]] | None = None
) -> Graph:
    """A graph without its first input, in which all that the parameters decide is a constant.

    Per-example work by a primitive in `substitutes` is done by that function instead.
    """
    if any(node.op in TRAINING_ONLY for node in graph.nodes):
        raise ValueError("A model that draws noise or sums over examples cannot be exported.")
    functions = {**_MARKERS, **(substitutes or {})}

    def substitute(node: Node, *operands: Value) -> Value | None:
        function = functions.get(node.op) if node.varying else None
        return function(*operands, *node.attrs) if function else None

    graph = rebuilt(with_solvers(graph, params.dtype), substitute, rewrite=False)
    nodes = graph.nodes
    read = {x for node in nodes if node.varying for x in node.args}.union(graph.outputs)
    known = sorted(position for position in read if not nodes[position].varying)
    no_rows = [np.empty((0, *node.shape)) for node in graph.inputs[1:]]
    constants = evaluate(graph.pruned(known), [params, *no_rows], Context(np, params.dtype, 0))

    def with_constants(x: Value, *others: Value) -> tuple[Value, ...]:
        lifted = {nodes[k]: x.builder.lift(c) for k, c in zip(known, constants, strict=True)}

        def rule(node: Node, *operands: Any) -> Any:
            return x.builder.repeat(node, *operands) if node.varying else lifted.get(node)

        return tuple(graph.interpret(rule, [lifted.get(nodes[0]), x, *others]))

    return trace(with_constants, *inputs_of(graph)[1:], rewrite=False)
