"""Readies a model's graph for export, by fixing its parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from catenary.engines.evaluator import Context, evaluate
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import TOTALS, Array, Graph
from catenary.graph.tracing import inputs_of, trace

TRAINING_ONLY = ("random", *TOTALS)

# These differ from a copy only in their derivatives.
_MARKERS: dict[str, Callable[..., Value]] = {
    "hold": lambda x: x,
    "custom": lambda x, value, slope: ops.broadcast(
        ops.spread(value), np.broadcast_shapes(x.shape, value.shape, slope.shape)
    ),
}
REMOVED = (*TRAINING_ONLY, *_MARKERS)


def bind(
    graph: Graph, params: Array, substitutes: Mapping[str, Callable[..., Value]] | None = None
) -> Graph:
    """A graph from one input alone, in which all that the parameters decide is a constant.

    Per-example work by a primitive in `substitutes` is done by that function instead.
    """
    if any(node.op in TRAINING_ONLY for node in graph.nodes):
        raise ValueError("A model that draws noise or sums over examples cannot be exported.")
    graph = _substituted(graph, {**_MARKERS, **(substitutes or {})})
    nodes = graph.nodes
    read = {x for node in nodes if node.varying for x in node.args}.union(graph.outputs)
    known = sorted(position for position in read if not nodes[position].varying)
    no_rows = np.empty((0, *graph.inputs[1].shape))
    constants = evaluate(graph.pruned(known), [params, no_rows], Context(np, params.dtype, 0))

    def rebuild(x: Value) -> tuple[Value, ...]:
        values = {1: x, **dict(zip(known, map(x.builder.lift, constants), strict=True))}
        for position, node in enumerate(nodes[2:], 2):
            if node.varying:
                operands = [values[operand] for operand in node.args]
                values[position] = x.builder.emit(node.op, operands, *node.attrs)
        return tuple(values[position] for position in graph.outputs)

    return trace(rebuild, inputs_of(graph)[1], rewrite=False)


def _substituted(graph: Graph, substitutes: Mapping[str, Callable[..., Value]]) -> Graph:
    def rebuild(*inputs: Value) -> tuple[Value, ...]:
        values = list(inputs)
        for node in graph.nodes[len(inputs) :]:
            operands = [values[operand] for operand in node.args]
            if node.varying and node.op in substitutes:
                values.append(substitutes[node.op](*operands, *node.attrs))
            else:
                values.append(inputs[0].builder.emit(node.op, operands, *node.attrs))
        return tuple(values[position] for position in graph.outputs)

    return trace(rebuild, *inputs_of(graph), rewrite=False)
