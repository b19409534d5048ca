"""A user's graph as JSON and one array of constants, and the checks on the way back."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import numpy as np

from catenary.graph.builder import MAX_NODES
from catenary.graph.primitives import MAX_RANK, Array, Graph, Loop, Node, make_node
from catenary.storage import names
from catenary.storage.container import require

_STORED_NAMES = {op: stored for stored, op in names.PRIMITIVES.items()}
_MAX_ATTRIBUTE = 2**31
MAX_LOOP_NESTING = 4


def encode_graph(graph: Graph) -> tuple[dict[str, Any], Array]:
    """Nodes as `[primitive, operands, *attributes]`, and all constants' entries end to end."""
    entries = b"".join(node.attrs[1] for node in graph.all_nodes() if node.op == "constant")
    return _encoded(graph), np.frombuffer(entries, "<f8")


def _encoded(graph: Graph) -> dict[str, Any]:
    def attributes(node: Node) -> tuple[Any, ...]:
        if node.op == "loop":
            return _encoded(node.attrs[0].body), *node.attrs[0][1:]
        return node.attrs[:1] if node.op == "constant" else node.attrs

    nodes = [[_STORED_NAMES[node.op], node.args, *attributes(node)] for node in graph.nodes]
    return {"nodes": nodes, "outputs": graph.outputs}


def decode_graph(stored: dict[str, Any], constants: Array) -> Graph:
    """Rebuild a graph from an untrusted file. Shapes are worked out again, never read."""
    require(constants.ndim == 1 and constants.dtype == float, "Constants must be flat float64.")
    graph, used = _decoded(stored, constants, 0, 0)
    require(used == len(constants), "A graph has constants that it does not use.")
    return graph


def _decoded(stored: dict[str, Any], constants: Array, used: int, depth: int) -> tuple[Graph, int]:
    """A graph inside `depth` loops, and how many of the constants are `used` after it."""
    require(len(stored["nodes"]) <= MAX_NODES, f"A graph has more than {MAX_NODES:,} operations.")
    require(depth <= MAX_LOOP_NESTING, f"Its loops nest more than {MAX_LOOP_NESTING} deep.")
    nodes: list[Node] = []
    for op, operands, *attributes in stored["nodes"]:
        require(op in names.PRIMITIVES, f"A graph cannot hold the operation {reprlib.repr(op)}.")
        attrs = tuple(map(_attribute, attributes[op == "loop" :]))
        if op == "input":
            place, _, varying = attrs
            leads = all(node.op == "input" for node in nodes[-1:]) and place == len(nodes)
            require(leads and type(varying) is bool, "A graph's inputs must come first, in order.")
        elif op == "constant":
            (shape,) = attrs
            start, used = used, used + math.prod(shape)
            attrs = (shape, constants[start:used].astype("<f8").tobytes())
        elif op == "loop":
            require([*map(type, attrs)] == [int, int, int, bool, bool], "A loop is ill-formed.")
            body, used = _decoded(attributes[0], constants, used, depth + 1)
            require(body.inputs and body.outputs, "A loop has no operands or no results.")
            attrs = (Loop(body, *attrs),)
        args = _positions(operands, len(nodes))
        nodes.append(make_node(names.PRIMITIVES[op], args, attrs, nodes))
    return Graph(tuple(nodes), _positions(stored["outputs"], len(nodes))), used


def _attribute(stored: Any) -> Any:
    numbers = stored if isinstance(stored, list) else [stored]
    require(
        len(numbers) <= MAX_RANK
        and all(isinstance(n, int) and 0 <= n < _MAX_ATTRIBUTE for n in numbers),
        f"An operation cannot have the attribute {reprlib.repr(stored)}.",
    )
    return tuple(stored) if isinstance(stored, list) else stored


def _positions(stored: Any, count: int) -> tuple[int, ...]:
    require(
        type(stored) is list and all(type(k) is int and 0 <= k < count for k in stored),
        "A graph uses a value that has not been computed yet.",
    )
    return tuple(stored)
