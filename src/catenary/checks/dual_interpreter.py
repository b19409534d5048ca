"""Runs a graph on dual numbers. It shares no derivative rule with the graph's own derivatives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.graph.primitives import COMPARISONS, ENTRYWISE, Array, Graph, Node, Sliding
from catenary.graph.tracing import with_solvers
from catenary.graph.untraced_calls import refuse_untraced
from catenary.tensors.dual import Dual


class Duals(NamedTuple):
    """An array of dual numbers. `tangents` has one more axis, for the directions."""

    values: Array
    tangents: Array


def run_duals(graph: Graph, arguments: Sequence[Duals]) -> Duals:
    """The first output, for one example."""
    refuse_untraced(graph, "be checked with dual numbers")
    with np.errstate(all="ignore"):
        return _outputs(with_solvers(graph, np.dtype(float)), arguments)[0]


def _outputs(graph: Graph, arguments: Sequence[Duals]) -> list[Duals]:
    directions = arguments[0].tangents.shape[-1]

    def rule(node: Node, *operands: Duals) -> Duals:
        if node.op == "constant":
            return constant(node.array, directions)
        if node.op in ENTRYWISE:
            return _entrywise(node, operands, directions)
        return RULES[node.op](node, *operands)

    return graph.interpret(rule, arguments)


def constant(values: Array, directions: int) -> Duals:
    return Duals(values, np.broadcast_to(0.0, (*values.shape, directions)))


def _truth(name: str) -> Callable[[Dual, Dual], Dual]:
    return lambda a, b: Dual(float(getattr(np, name)(a.value, b.value)), 0)


def _zero_safe_product(a: Dual, b: Dual) -> Dual:
    product = a * b
    return Dual(0.0, product.gradient) if a.value == 0 or b.value == 0 else product


# The other entry-wise primitives are methods of `Dual`.
_ON_DUALS: dict[str, Callable[..., Dual]] = {
    **{name: _truth(name) for name in COMPARISONS},
    "hold": lambda x: x,
    "spread": lambda x: x,
    "custom": lambda x, value, derivative: value,
    "select": lambda condition, a, b: a if condition.value != 0 else b,
    "zero_safe_multiply": _zero_safe_product,
}


def _entrywise(node: Node, operands: Sequence[Duals], directions: int) -> Duals:
    rule = _ON_DUALS.get(node.op) or getattr(Dual, node.op)
    spread = [_broadcast(node, x) for x in operands]
    result = Duals(np.empty(node.shape), np.empty((*node.shape, directions)))
    for index in np.ndindex(node.shape):
        dual = rule(*[Dual(x.values.item(index), x.tangents[index]) for x in spread])
        result.values[index], result.tangents[index] = dual.value, dual.gradient
    return result


def _linear(move: Callable[..., Any]) -> Callable[..., Duals]:
    """A linear map acts on tangents as on values. `move` is also told the directions' shape."""

    def rule(node: Node, *operands: Duals) -> Duals:
        values, tangents = zip(*operands, strict=True)
        directions = tangents[0].shape[-1:]
        return Duals(np.asarray(move(node, (), *values)), move(node, directions, *tangents))

    return rule


_broadcast = _linear(lambda node, extra, x: np.broadcast_to(x, node.shape + extra))


def _max(node: Node, x: Duals) -> Duals:
    (axes,) = node.attrs
    best = x.values.max(axes, keepdims=True)
    winners = (x.values == best)[..., None]
    return Duals(best, x.tangents.mean(axes, keepdims=True, where=winners))


def _contract(node: Node, a: Duals, b: Duals) -> Duals:
    left, right, out = map(list, node.attrs)
    k = max(left + right, default=0) + 1
    tangents = _zero_safe_einsum(a.tangents, [*left, k], b.values, right, [*out, k])
    tangents = tangents + _zero_safe_einsum(a.values, left, b.tangents, [*right, k], [*out, k])
    return Duals(np.asarray(np.einsum(a.values, left, b.values, right, out)), tangents)


def _zero_safe_einsum(a: Array, left: list[int], b: Array, right: list[int], out: list[int]) -> Any:
    if np.isfinite(a).all() and np.isfinite(b).all():
        return np.einsum(a, left, b, right, out)
    labels = sorted({*left, *right})
    counted = np.einsum(a != 0, left, b != 0, right, labels)
    return np.einsum(np.where(counted, np.einsum(a, left, b, right, labels), 0), labels, out)


def _take(node: Node, table: Duals, index: Duals) -> Duals:
    rows = index.values.astype(int)
    return Duals(np.asarray(table.values[rows]), table.tangents[rows])


def _scatter(node: Node, values: Duals, index: Duals) -> Duals:
    result = Duals(np.zeros(node.shape), np.zeros((*node.shape, values.tangents.shape[-1])))
    for table, rows in zip(result, values, strict=True):
        np.add.at(table, index.values.astype(int), rows)
    return result


def _taps(sliding: Sliding) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """For each tap, the index of its entries among the windows, and in the operand."""
    lead, counts = (slice(None),) * sliding.axis, sliding.counts
    for tap in np.ndindex(sliding.taps):
        axes = zip(tap, counts, sliding.strides, sliding.dilations, strict=True)
        along = (slice(k * gap, k * gap + count * stride, stride) for k, count, stride, gap in axes)
        yield (*lead, *[slice(None)] * len(tap), *tap), (*lead, *along)


def _slide(node: Node, extra: tuple[int, ...], x: Array) -> Array:
    result = np.zeros(node.shape + extra)
    for keys in _taps(Sliding(*node.attrs)):
        target, source = keys if node.op == "window" else keys[::-1]
        result[target] += x[source]
    return result


def _loop(node: Node, *operands: Duals) -> Duals:
    (loop,), directions = node.attrs, operands[0].tangents.shape[-1:]
    states, sequences, constants = loop.split(operands)
    stacks = [Duals(np.zeros(x), np.zeros(x + directions)) for x in loop.result_shapes]
    stacks = stacks[loop.states :]
    for k in range(loop.count)[:: -1 if loop.reverse else 1]:
        if loop.conditional and not states[0].values:
            break
        items = [Duals(np.asarray(x.values[k]), x.tangents[k]) for x in sequences]
        found = _outputs(loop.body, states + items + constants)
        states = found[: loop.states]
        for stack, output in zip(stacks, found[loop.states :], strict=True):
            stack.values[k], stack.tangents[k] = output
    values = [x.values.ravel() for x in states + stacks]
    tangents = [x.tangents.reshape(x.values.size, *directions) for x in states + stacks]
    return Duals(np.concatenate(values), np.concatenate(tangents))


RULES: dict[str, Callable[..., Duals]] = {
    "loop": _loop,
    "broadcast": _broadcast,
    "reshape": _linear(lambda node, extra, x: x.reshape(node.shape + extra)),
    "transpose": _linear(lambda node, extra, x: x.transpose(*node.attrs[0], *[-1] * len(extra))),
    "slice": _linear(lambda node, extra, x: x.take(range(*node.attrs[1:]), node.attrs[0])),
    "concatenate": _linear(lambda node, extra, *parts: np.concatenate(parts, *node.attrs)),
    "sum": _linear(lambda node, extra, x: x.sum(*node.attrs, keepdims=True)),
    **dict.fromkeys(("window", "overlap_add"), _linear(_slide)),
    "max": _max,
    "contract": _contract,
    "take": _take,
    "scatter": _scatter,
}
