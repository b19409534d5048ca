"""From a Python function to a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catenary.errors import TraceError
from catenary.graph import numpy_functions, ops  # noqa: F401  (the first teaches values NumPy)
from catenary.graph.builder import Builder, Value
from catenary.graph.primitives import Graph, Shape
from catenary.graph.rewrites import REWRITES


class Input(NamedTuple):
    """The shape of an argument for one example, and whether it differs between examples."""

    shape: Shape
    varying: bool = False


def shared(*shape: int) -> Input:
    return Input(shape, False)


def per_example(*shape: int) -> Input:
    return Input(shape, True)


def trace(function: Callable[..., Any], *inputs: Input, rewrite: bool = True) -> Graph:
    """Record what `function` does. A tuple that it returns holds several outputs.

    Engines run only graphs that were traced with `rewrite`.
    """
    builder = Builder(REWRITES if rewrite else {})
    arguments = [builder.emit("input", (), place, *given) for place, given in enumerate(inputs)]
    results = function(*arguments)
    outputs = results if isinstance(results, tuple) else (results,)
    return builder.finish([builder.lift(output) for output in outputs])


def inputs_of(graph: Graph) -> list[Input]:
    return [Input(node.shape, node.varying) for node in graph.inputs]


def like(value: Value) -> Input:
    return Input(value.shape, value.node.varying)


def call(graph: Graph, *arguments: Value) -> list[Value]:
    """Apply a graph to traced values."""
    return arguments[0].builder.inline(graph, arguments)


def trace_user_code(function: Callable[..., Any], *inputs: Input) -> Graph:
    """Record a user's function as it is written, to be kept in a model or a cost."""
    try:
        with np.errstate(all="ignore"):
            graph = trace(function, *inputs, rewrite=False)
    except ValueError as error:
        if isinstance(error.__cause__, TraceError):  # NumPy's wrapper says less
            raise error.__cause__ from None
        raise
    branches = [x for node in graph.nodes if node.op == "select" for x in node.args[1:]]
    guarded = graph.ancestors(branches)

    def repeat(*values: Value) -> tuple[Value, ...]:
        done = list(values)
        for position, node in enumerate(graph.nodes[len(values) :], len(values)):
            operands = [done[x] for x in node.args]
            if node.op == "contract" and position in guarded:
                done.append(_spelled_out(operands, *node.attrs))
            else:
                done.append(values[0].builder.emit(node.op, operands, *node.attrs))
        return tuple(done[position] for position in graph.outputs)

    return trace(repeat, *inputs, rewrite=False)


def _spelled_out(operands: list[Value], left: Shape, right: Shape, out: Shape) -> Value:
    """A matrix product as a sum of entry-wise products.

    In their derivatives zero times NaN is zero, which the unselected side of a `where` needs.
    """
    labels = list(dict.fromkeys(out + left + right))
    factors = []
    for x, own in zip(operands, (left, right), strict=True):
        ordered = ops.transpose(x, [own.index(label) for label in labels if label in own])
        factors.append(
            ops.reshape(ordered, [x.shape[own.index(k)] if k in own else 1 for k in labels])
        )
    summed = ops.reduce("sum", factors[0] * factors[1], range(len(out), len(labels)))
    return ops.reshape(summed, summed.shape[: len(out)])
