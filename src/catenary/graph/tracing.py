"""From a Python function to a graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catenary.graph import numpy_functions, products  # noqa: F401  (the first teaches values NumPy)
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
    with np.errstate(all="ignore"):
        graph = trace(function, *inputs, rewrite=False)
    branches = [x for node in graph.nodes if node.op == "select" for x in node.args[1:]]
    # Zero times NaN must be zero in the derivatives of the unselected side of a `where`.
    guarded = {x for x in graph.ancestors(branches) if graph.nodes[x].op == "contract"}
    return with_products(graph, guarded, products.spelled_out, rewrite=False)


def with_products(
    graph: Graph, positions: set[int], product: Callable[..., Value], rewrite: bool = True
) -> Graph:
    """`graph` with `product(operands, *labels)` for the matrix products at `positions`."""

    def repeat(*values: Value) -> tuple[Value, ...]:
        done = list(values)
        for position, node in enumerate(graph.nodes[len(values) :], len(values)):
            operands = [done[x] for x in node.args]
            if position in positions:
                done.append(product(operands, *node.attrs))
            else:
                done.append(values[0].builder.emit(node.op, operands, *node.attrs))
        return tuple(done[position] for position in graph.outputs)

    return trace(repeat, *inputs_of(graph), rewrite=rewrite) if positions else graph
