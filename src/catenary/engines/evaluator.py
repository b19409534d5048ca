"""The array evaluator: runs a graph with NumPy or another array library. It defines what is right.

Every value carries a leading axis for the examples, of length 1 if the value is shared.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from catenary.engines import noise
from catenary.graph.primitives import COMPARISONS, Graph, Node


@dataclass
class Context:
    """The library, type and device to compute with, and which examples these are."""

    xp: Any
    dtype: Any
    rows: int
    device: Any = None
    seed: int = 0
    step: int = 0
    first_row: int = 0

    def array(self, values: Any) -> Any:
        return self.xp.asarray(values, dtype=self.dtype, device=self.device)

    def spread(self, x: Any, rows: int) -> Any:
        return x if x.shape[0] == rows else self.xp.broadcast_to(x, (rows, *x.shape[1:]))


def evaluate(
    graph: Graph,
    arguments: Sequence[Any],
    context: Context,
    rules: Mapping[str, Callable[..., Any]] | None = None,
) -> list[Any]:
    """The graph's outputs. Per-example arguments and outputs have a leading axis of rows."""
    rules = rules or RULES
    values = [
        x if node.varying else x[None] for node, x in zip(graph.inputs, arguments, strict=True)
    ]
    with np.errstate(all="ignore"):
        for node, finished in _program(graph):
            values.append(rules[node.op](context, node, *[values[x] for x in node.args]))
            for position in finished:
                values[position] = None
    outputs = [values[position] for position in graph.outputs]
    return [
        context.spread(x, context.rows) if node.varying else x[0, ...]
        for node, x in zip(graph.results, outputs, strict=True)
    ]


@functools.lru_cache(maxsize=256)
def _program(graph: Graph) -> list[tuple[Node, list[int]]]:
    """Each node, and the values that are not needed after it."""
    needed = set(graph.outputs)
    program = []
    for node in reversed(graph.nodes[len(graph.inputs) :]):
        program.append((node, list(set(node.args) - needed)))
        needed.update(node.args)
    return program[::-1]


def _library(name: str) -> Callable[..., Any]:
    return lambda c, node, *operands: getattr(c.xp, name)(*operands)


def _comparison(name: str) -> Callable[..., Any]:
    return lambda c, node, a, b: c.xp.astype(getattr(c.xp, name)(a, b), c.dtype)


def _special(name: str) -> Callable[..., Any]:
    def rule(c: Context, node: Node, x: Any) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return rule


def _logistic(c: Context, node: Node, x: Any) -> Any:
    positive = x > 0
    small = c.xp.exp(c.xp.where(positive, -x, x))
    return c.xp.where(positive, c.array(1), small) / (1 + small)


def _softplus(c: Context, node: Node, x: Any) -> Any:
    positive = x > 0
    small = c.xp.exp(c.xp.where(positive, -x, x))
    return c.xp.where(positive, x, c.array(0)) + c.xp.log1p(small)


def _random(c: Context, node: Node, like: Any) -> Any:
    key = noise.step_key(*np.array([[c.seed], [c.step]]).astype(np.uint32))
    counter = np.arange(c.first_row * node.size, (c.first_row + c.rows) * node.size)
    bits = noise.draw(key, node.attrs[0], counter.astype(np.uint32))
    return c.array(bits.reshape(c.rows, *node.shape) * noise.UNIT)


def _slice(c: Context, node: Node, x: Any) -> Any:
    axis, start, stop = node.attrs
    return x[(slice(None),) * (axis + 1) + (slice(start, stop), ...)]


def _concatenate(c: Context, node: Node, *parts: Any) -> Any:
    rows = c.rows if node.varying else 1
    return c.xp.concat([c.spread(part, rows) for part in parts], axis=node.attrs[0] + 1)


def _reduce(c: Context, node: Node, x: Any) -> Any:
    return getattr(c.xp, node.op)(x, axis=tuple(a + 1 for a in node.attrs[0]), keepdims=True)


@functools.lru_cache(maxsize=1024)
def _as_matrices(
    left: tuple[int, ...], right: tuple[int, ...], out: tuple[int, ...]
) -> tuple[list[list[int]], list[list[int]], tuple[int, ...]]:
    """The axes of each operand that make up the stack, rows and columns of one `matmul`."""
    stack = [label for label in out if label in left and label in right]
    rows = [label for label in out if label not in right]
    columns = [label for label in out if label not in left]
    depth = [label for label in left if label not in out]
    return (
        [[left.index(label) for label in group] for group in (stack, rows, depth)],
        [[right.index(label) for label in group] for group in (stack, depth, columns)],
        tuple((stack + rows + columns).index(label) for label in out),
    )


def _grouped(xp: Any, x: Any, groups: list[list[int]]) -> Any:
    lengths = [functools.reduce(lambda n, axis: n * x.shape[axis], group, 1) for group in groups]
    return xp.reshape(xp.permute_dims(x, (*groups[0], *groups[1], *groups[2])), tuple(lengths))


def _contract(c: Context, node: Node, a: Any, b: Any) -> Any:
    left, right, out = node.attrs
    examples, spare, summed = -1, -2, node.op == "total_contract"
    if summed:
        a, b = c.spread(a, c.rows), c.spread(b, c.rows)
    if a.shape[0] == b.shape[0]:
        labels = (examples, *left), (examples, *right), out if summed else (examples, *out)
    elif a.shape[0] == 1:
        labels = (spare, *left), (examples, *right), (examples, spare, *out)
    else:
        labels = (examples, *left), (spare, *right), (examples, spare, *out)
    of_a, of_b, order = _as_matrices(*labels)
    lengths = [a.shape[axis] for axis in of_a[0] + of_a[1]] + [b.shape[axis] for axis in of_b[2]]
    a, b = _grouped(c.xp, a, of_a), _grouped(c.xp, b, of_b)
    product = a * b if a.shape[2] == 1 else a @ b
    product = c.xp.permute_dims(c.xp.reshape(product, tuple(lengths)), order)
    return c.xp.reshape(product, (c.rows if node.varying else 1, *node.shape))


def _places(c: Context, index: Any, count: int, tables: int) -> tuple[Any, Any]:
    """Which indices are valid, and their rows in `tables` tables laid end to end."""
    xp = c.xp
    valid = (index >= 0) & (index < count) & (index == xp.floor(index))
    starts = xp.arange(tables, device=c.device) * count
    places = xp.astype(xp.where(valid, index, c.array(0)), starts.dtype)
    return valid, places + xp.reshape(starts, (tables,) + (1,) * (index.ndim - 1))


def _take(c: Context, node: Node, table: Any, index: Any) -> Any:
    xp, (tables, count, *rest) = c.xp, table.shape
    valid, places = _places(c, index, count, tables)
    taken = xp.take(xp.reshape(table, (tables * count, *rest)), xp.reshape(places, (-1,)), axis=0)
    valid = xp.reshape(valid, (*valid.shape, *[1] * len(rest)))
    return xp.where(valid, xp.reshape(taken, (*places.shape, *rest)), c.array(np.nan))


def _added_at(table: Any, rows: Any, values: Any) -> Any:
    np.add.at(table, rows, values)
    return table


def scatter(
    c: Context, node: Node, values: Any, index: Any, added_at: Callable[..., Any] = _added_at
) -> Any:
    xp, (count, *rest) = c.xp, node.shape
    tables = c.rows if node.varying else 1
    rows = c.rows if node.op == "total_scatter" else tables
    valid, places = _places(c, c.spread(index, rows), count, tables)
    values = xp.where(xp.reshape(valid, (*valid.shape, *[1] * len(rest))), values, c.array(0))
    table = xp.zeros((tables * count, *rest), dtype=c.dtype, device=c.device)
    picks = math.prod(places.shape)
    table = added_at(table, xp.reshape(places, (picks,)), xp.reshape(values, (picks, *rest)))
    return xp.reshape(table, (tables, *node.shape))


_STANDARD = (
    *("negative", "abs", "sign", "sqrt", "floor", "exp", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt", "exp2"),
    *("add", "subtract", "multiply", "divide", "maximum", "minimum"),
)
_INVERSES = ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")

RULES: dict[str, Callable[..., Any]] = {
    **{op: _library(op) for op in _STANDARD},
    **{f"arc{name}": _library(f"a{name}") for name in _INVERSES},
    **{op: _comparison(op) for op in COMPARISONS},
    "power": _library("pow"),
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "logistic": _logistic,
    "softplus": _softplus,
    "chain": lambda c, node, a, b: c.xp.where((a == 0) | (b == 0), c.array(0), a * b),
    "select": lambda c, node, condition, a, b: c.xp.where(condition != 0, a, b),
    "spread": lambda c, node, x: c.spread(x, c.rows),
    "hold": lambda c, node, x: x,
    "custom": lambda c, node, x, value, slope: value + c.xp.zeros_like(x),
    "constant": lambda c, node: c.array(node.array[None].copy()),
    "random": _random,
    "broadcast": lambda c, node, x: c.xp.broadcast_to(x, (x.shape[0], *node.shape)),
    "reshape": lambda c, node, x: c.xp.reshape(x, (x.shape[0], *node.shape)),
    "transpose": lambda c, node, x: c.xp.permute_dims(x, (0, *[a + 1 for a in node.attrs[0]])),
    "slice": _slice,
    "concatenate": _concatenate,
    "sum": _reduce,
    "max": _reduce,
    "take": _take,
    "total": lambda c, node, x: c.xp.sum(c.spread(x, c.rows), axis=0, keepdims=True),
    **dict.fromkeys(("contract", "total_contract"), _contract),
    **dict.fromkeys(("scatter", "total_scatter"), scatter),
}
