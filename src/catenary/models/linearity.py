"""Finds the parameters that a model is linear in, such as heights and offsets, from its graph."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.inputs import FLOAT64
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import ENTRYWISE, Array, Graph, Node
from catenary.graph.tracing import inputs_of, trace
from catenary.models.model import Model

_MOST_PARAMETERS = 200


@functools.lru_cache(maxsize=128)
def linear_positions(model: Model) -> Array:
    """A mask of free parameters in which the outputs are linear, all together."""
    layout, linear = model.param_layout, np.zeros(model.param_size.dim, bool)
    if len(linear) > _MOST_PARAMETERS:
        return linear
    graph, x = _degrees(model.graph), np.zeros((1, model.input_size.dim))
    for k in np.flatnonzero(~(linear if layout.limits is None else layout.limits.fixed)):
        linear[k] = True
        linear[k] = evaluate(graph, [1.0 * linear, x], Context(np, FLOAT64, 1))[0].max() < 2
    return linear


@functools.lru_cache(maxsize=128)
def _degrees(graph: Graph) -> Graph:
    """From the degree of each input's entries to those of the outputs. 2 or more is nonlinear."""

    def degrees(*inputs: Value) -> Value:
        builder = inputs[0].builder

        def rule(node: Node, *given: Value) -> Any:
            op, linear = node.op, node.primitive.linear
            if node.primitive.moves:
                return builder.repeat(node, *given)
            if op == "sum":
                return ops.reduce("max", given[0], *node.attrs)
            if op not in ENTRYWISE:  # an operand's highest degree stands for all its entries
                factors = [1, 1 if linear == "each" else 2] if linear else [2] * len(given)
                highest = sum(k * x.max() for k, x in zip(factors, given, strict=True))
                return ops.broadcast(builder.lift(highest), node.shape)
            if linear in ("each", "first"):
                return given[0] + given[1] * (2 if linear == "first" else 1)
            doubled = 0 if linear else 1 if op == "select" else len(given)
            return functools.reduce(
                np.maximum, [x + x * (k < doubled) for k, x in enumerate(given)]
            )

        degree: Value = graph.interpret(rule, inputs)[0]
        return degree

    return trace(degrees, *inputs_of(graph))
