"""A user's graph as JSON and one array of constants, and the checks on the way back."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import numpy as np

from catenary.graph.builder import MAX_NODES
from catenary.graph.primitives import (
    MAX_RANK,
    Array,
    Graph,
    Node,
    make_node,
)
from catenary.storage import names
from catenary.storage.container import require

_STORED_NAMES = {op: stored for stored, op in names.PRIMITIVES.items()}
_MAX_ATTRIBUTE = 2**31


def encode_graph(graph: Graph) -> tuple[dict[str, Any], Array]:
    """Nodes as `[primitive, operands, *attributes]`, and all constants' entries end to end."""
    nodes = [
        [
            _STORED_NAMES[node.op],
            node.args,
            *(node.attrs[:1] if node.op == "constant" else node.attrs),
        ]
        for node in graph.nodes
    ]
    entries = b"".join(node.attrs[1] for node in graph.nodes if node.op == "constant")
    return {"nodes": nodes, "outputs": graph.outputs}, np.frombuffer(entries, "<f8")


def decode_graph(stored: dict[str, Any], constants: Array) -> Graph:
    """Rebuild a graph that nothing is known of. Shapes are worked out again, never read."""
    require(len(stored["nodes"]) <= MAX_NODES, f"A graph has more than {MAX_NODES:,} operations.")
    require(constants.ndim == 1 and constants.dtype == float, "Constants must be flat float64.")
    nodes: list[Node] = []
    used = 0
    for op, operands, *attributes in stored["nodes"]:
        require(op in names.PRIMITIVES, f"A graph cannot hold the operation {reprlib.repr(op)}.")
        attrs = tuple(map(_attribute, attributes))
        if op == "input":
            place, _, varying = attrs
            leads = all(node.op == "input" for node in nodes[-1:]) and place == len(nodes)
            require(leads and type(varying) is bool, "A graph's inputs must come first, in order.")
        elif op == "constant":
            (shape,) = attrs
            start, used = used, used + math.prod(shape)
            attrs = (shape, constants[start:used].astype("<f8").tobytes())
        nodes.append(
            make_node(names.PRIMITIVES[op], _positions(operands, len(nodes)), attrs, nodes)
        )
    require(used == len(constants), "A graph has constants that it does not use.")
    return Graph(tuple(nodes), _positions(stored["outputs"], len(nodes)))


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
