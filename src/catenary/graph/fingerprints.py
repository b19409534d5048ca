"""Tells whether two traced values compute the same, entry by entry, by hashing each computation.

Trial numbers could not tell: they may lie outside the domain, underflow, or miss a `where`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph, Node, Shape


def distinct(seed: int, shape: Shape) -> Array:
    """A fingerprint for each entry of an argument."""
    return _hashed(str(seed), np.arange(np.prod(shape), dtype=np.uint64).reshape(shape))


def fingerprints(
    values: Sequence[Value], arguments: Sequence[Value], given: Sequence[Array]
) -> list[Array]:
    """From those `given` for the arguments. All begin with an axis of examples, or of length 1."""
    starts, ends = ([x.position for x in part] for part in (arguments, values))
    graph = Graph(tuple(arguments[0].builder.nodes), ()).between(starts, ends, [False] * len(given))

    def rule(node: Node, *operands: Any) -> Any:
        if node.op == "constant":
            return _hashed(node.op, node.array[None].view("<u8"))
        x, attrs = operands[0], node.attrs
        match node.op:
            case "reshape":
                return x.reshape(len(x), *node.shape)
            case "broadcast":
                return np.broadcast_to(x, (len(x), *node.shape))
            case "transpose":
                return x.transpose(0, *[axis + 1 for axis in attrs[0]])
            case "slice":
                return x.take(np.arange(*attrs[1:]), attrs[0] + 1)
            case "concatenate":
                count = max(map(len, operands))
                parts = [np.broadcast_to(part, (count, *part.shape[1:])) for part in operands]
                return np.concatenate(parts, attrs[0] + 1)
            case "sum" | "max":
                return np.sum(x, tuple(axis + 1 for axis in attrs[0]), keepdims=True)
            case "contract":
                labels: Any = [[..., *part] for part in attrs]
                return np.einsum(x, labels[0], operands[1], *labels[1:])
            case "take":  # a traced index picks at random, and equal ones pick alike
                index = graph.nodes[node.args[1]]
                picks = index.array[None] if index.op == "constant" else operands[1]
                examples = np.arange(len(x)).reshape(-1, *[1] * len(index.shape))
                return x[examples, picks.astype(np.uint64) % x.shape[1]]
        return _hashed(node.op, *operands)

    return graph.interpret(rule, given)


def _hashed(name: str, *operands: Array) -> Array:
    found = np.array([int.from_bytes(name.encode()[:8])], np.uint64)
    for x in operands:
        found = (found + x) * 0x9E3779B97F4A7C15
        found ^= found >> 29
    return found
