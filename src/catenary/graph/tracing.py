"""From a Python function to a graph."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catenary.graph import control, loop_rewrites, numpy_functions, products, solves
from catenary.graph.builder import Builder, Value
from catenary.graph.primitives import Graph, Node, Shape
from catenary.graph.rewrites import REWRITES


class Input(NamedTuple):
    """The shape of an argument for one example, and whether it differs between examples."""

    shape: Shape
    varying: bool = False


def shared(*shape: int) -> Input:
    return Input(shape, False)


def per_example(*shape: int) -> Input:
    return Input(shape, True)


def trace(
    function: Callable[..., Any], *inputs: Input, rewrite: bool = True, alone: bool = False
) -> Graph:
    """Record what `function` does. A tuple that it returns holds several outputs.

    Engines run only graphs that were traced with `rewrite`. See `Builder` for `alone`.
    """

    def called(builder: Builder, arguments: list[Value]) -> Any:
        builder.is_alone = alone
        return function(*arguments)

    graph = _recorded(called, inputs, rewrite)
    if rewrite and sum(node.op == "solve" for node in graph.nodes) > 1:
        graph = _recorded(functools.partial(_changed, solves.merged, graph), inputs, rewrite)
    if rewrite and any(node.op == "loop" for node in graph.nodes):
        for change in (loop_rewrites.merged, loop_rewrites.trimmed):
            graph = _recorded(functools.partial(_changed, change, graph), inputs, rewrite)
    return graph


def _changed(
    change: Callable[..., list[Value]], graph: Graph, builder: Builder, arguments: list[Value]
) -> tuple[Value, ...]:
    return tuple(change(builder, graph, arguments))


def _recorded(function: Callable[..., Any], inputs: tuple[Input, ...], rewrite: bool) -> Graph:
    builder = Builder(REWRITES if rewrite else {}, numpy_functions.SUPPORTED)
    arguments = [builder.emit("input", (), place, *given) for place, given in enumerate(inputs)]
    results = function(builder, arguments)
    outputs = results if isinstance(results, tuple) else (results,)
    return builder.finish([builder.lift(output) for output in outputs])


def inputs_of(graph: Graph) -> list[Input]:
    return [Input(node.shape, node.varying) for node in graph.inputs]


def has_signature(graph: Graph, inputs: list[Input], rank: int) -> bool:
    """Whether the graph takes these inputs to one output with so many axes."""
    return inputs_of(graph) == inputs and [len(node.shape) for node in graph.results] == [rank]


def like(value: Value) -> Input:
    return Input(value.shape, value.node.varying)


def call(graph: Graph, *arguments: Value) -> list[Value]:
    """Apply a graph to traced values."""
    return graph.interpret(arguments[0].builder.repeat, arguments)


def rebuilt(graph: Graph, rule: Callable[..., Value | None], rewrite: bool = True) -> Graph:
    """`graph`, with `rule(node, *operands)` in place of each node for which that is not None.

    The rule also sees the nodes of each loop's `by_step`.
    """

    def replay(part: Graph, *inputs: Value) -> list[Value]:
        def step(node: Node, *operands: Value) -> Value:
            if (other := rule(node, *operands)) is not None:
                return other
            if node.op == "loop" and operands:
                body = functools.partial(replay, node.attrs[0].by_step)
                return control.with_body(node.attrs[0], body, *operands)
            return inputs[0].builder.repeat(node, *operands)

        return part.interpret(step, inputs)

    return trace(lambda *x: tuple(replay(graph, *x)), *inputs_of(graph), rewrite=rewrite)


@functools.lru_cache(maxsize=64)
def with_solvers(graph: Graph, dtype: np.dtype[Any], alone: bool = False) -> Graph:
    """`graph`, with each `solve` written out as loops, as for one example `alone` or for many."""

    def rule(node: Node, *operands: Value) -> Value | None:
        return node.attrs[0].traced(*operands, dtype, alone) if node.op == "solve" else None

    return rebuilt(graph, rule) if solves.solves_in(graph) else graph


def trace_user_code(function: Callable[..., Any], *inputs: Input) -> Graph:
    """Record a user's function as it is written, to be kept in a model or a cost."""
    with np.errstate(all="ignore"):
        graph = trace(function, *inputs, rewrite=False)
    branches = [x for node in graph.nodes if node.op == "select" for x in node.args[1:]]
    # Zero times NaN must be zero in the derivatives of the unselected side of a `where`.
    guarded = {graph.nodes[x] for x in graph.ancestors(branches) if graph.nodes[x].op == "contract"}
    return with_products(graph, guarded, products.spelled_out, rewrite=False)


def with_products(
    graph: Graph, nodes: set[Node], product: Callable[..., Value], rewrite: bool = True
) -> Graph:
    """`graph` with `product(operands, *labels)` for the matrix products among its `nodes`."""

    def rule(node: Node, *operands: Value) -> Value | None:
        return product(operands, *node.attrs) if node in nodes else None

    return rebuilt(graph, rule, rewrite) if nodes else graph
