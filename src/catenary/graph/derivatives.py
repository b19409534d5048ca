"""Gradients and Jacobians, from graph to graph."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from catenary.graph import ops, products
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.primitives import Graph
from catenary.graph.slopes import RULES
from catenary.graph.tracing import Input, call, inputs_of, trace, with_products


class _Cotangent:
    """What has flowed back to one value: whole arrays, and pieces from its slices."""

    def __init__(self) -> None:
        self.wholes: list[Value] = []
        self.pieces: defaultdict[int, list[tuple[int, Value]]] = defaultdict(list)

    def gathered(self, value: Value) -> Value:
        terms = list(self.wholes)
        for axis, pieces in self.pieces.items():
            waiting = sorted(pieces, key=operator.itemgetter(0))
            while waiting:
                laid, waiting = _lay_out(value, axis, waiting)
                terms.append(laid)
        if not terms:
            return ops.full(value.builder, value.shape, 0)
        return functools.reduce(operator.add, terms)


def _lay_out(
    value: Value, axis: int, pieces: list[tuple[int, Value]]
) -> tuple[Value, list[tuple[int, Value]]]:
    """Join pieces with zeros between them, and return those that would overlap.

    Padding each piece alone would make a deep chain's gradient quadratic in its depth.
    """

    def gap(length: int) -> list[Value]:
        shape = (*value.shape[:axis], length, *value.shape[axis + 1 :])
        return [ops.full(value.builder, shape, 0)] if length else []

    parts, overlapping, end = [], [], 0
    for start, piece in pieces:
        if start < end:
            overlapping.append((start, piece))
        else:
            parts += [*gap(start - end), piece]
            end = start + piece.shape[axis]
    return ops.concatenate(parts + gap(value.shape[axis] - end), axis), overlapping


def pull_back(
    output: Value, cotangent: Value, inputs: Sequence[Value], summed: bool = False
) -> list[Value]:
    """The cotangents of `inputs`, which must be inputs of the graph being traced.

    With `summed`, those of shared inputs are summed over the examples.
    """
    builder = output.builder
    active = {x.position for x in inputs}
    for position in range(output.position + 1):
        if not active.isdisjoint(builder.nodes[position].args):
            active.add(position)
    flows: defaultdict[int, _Cotangent] = defaultdict(_Cotangent)

    def send(g: Value, x: Value, from_examples: bool) -> None:
        g = ops.reduce("sum", g, [axis for axis, n in enumerate(x.shape) if n == 1])
        crossing = summed and from_examples and not x.node.varying
        flows[x.position].wholes.append(ops.total(g) if crossing else g)

    send(cotangent, output, True)
    for position in sorted(active, reverse=True):
        y = Value(builder, position)
        node, operands = y.node, y.operands
        if position not in flows or node.op == "input":
            continue
        g = flows.pop(position).gathered(y)
        if node.op == "slice":
            axis, start, _ = node.attrs
            flows[node.args[0]].pieces[axis].append((start, g))
        elif node.op == "concatenate":
            (axis,), start = node.attrs, 0
            for x in operands:
                if x.position in active:
                    send(ops.cut(g, start, start + x.shape[axis], axis), x, node.varying)
                start += x.shape[axis]
        else:
            for x, rule in zip(operands, RULES[node.op], strict=True):
                if rule and x.position in active:
                    send(rule(g, y, *operands), x, node.varying)
    return [flows[x.position].gathered(x) for x in inputs]


def total_gradient(cost: Value, params: Value) -> Value:
    """The gradient in `params` of the sum of a scalar over the examples."""
    return pull_back(cost, cost.builder.lift(1), [params], summed=True)[0]


def _pull_back_graph(graph: Graph, wrt: int) -> Graph:
    """Takes the graph's inputs and a cotangent of its first output; gives that of input `wrt`."""

    def backward(*arguments: Value) -> Value:
        *inputs, cotangent = arguments
        return pull_back(call(graph, *inputs)[0], cotangent, [inputs[wrt]])[0]

    return trace(backward, *inputs_of(graph), Input(graph.results[0].shape))


def jacobian(graph: Graph, arguments: Sequence[Value], wrt: int) -> Value:
    """The matrix of slopes of the graph's first output in its input `wrt`. Both are vectors."""
    builder = arguments[0].builder
    rows, columns = graph.results[0].size, graph.inputs[wrt].size

    def on_identity(linear: Graph, *fixed: Value) -> Value:
        # The identity's zeros must keep one output's NaN or infinity out of the others' rows.
        linear = with_products(linear, products.at_risk(linear), products.zero_safe)
        places = np.arange(linear.inputs[-1].size)
        identity = ops.entrywise("equal", builder.lift(places[:, None]), places)
        return call_batched(linear, fixed, [identity])[0]

    backward = _pull_back_graph(graph, wrt)
    if rows <= columns:
        return on_identity(backward, *arguments)
    # The pull-back is linear in its cotangent, so pulling it back in turn is the forward mode.
    forward = _pull_back_graph(backward, len(arguments))
    return on_identity(forward, *arguments, ops.full(builder, (rows,), 0)).T
