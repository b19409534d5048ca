"""Rewrites that make a graph stable or cheap. A builder tries them on each new node.

A rule takes the builder, the node and its operands, and returns a better value or None.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable

from catenary.graph import ops
from catenary.graph.builder import Builder, Rewrite, Value
from catenary.graph.primitives import ENTRYWISE, Node

_MOVES = ("reshape", "transpose", "slice", "concatenate", "take", "spread")
_MAX_MOVES = 8  # in a row, that a rule looks back through


def _uniform(x: Value) -> float | None:
    """The one number that all of `x` is, if it plainly is."""
    while x.node.op in ("broadcast", "reshape"):
        (x,) = x.operands
    return x.node.number


def _empty(builder: Builder, node: Node, *args: Value) -> Value | None:
    return None if node.op == "constant" else builder.emit("constant", (), node.shape, b"")


def _drop_broadcasts(builder: Builder, node: Node, *args: Value) -> Value | None:
    """Entry-wise work broadcasts by itself, so do it at the smallest shape."""
    if not any(x.node.op in ("broadcast", "reshape") for x in args):
        return None
    smaller = []
    for x in args:
        number = _uniform(x)
        source = x.operands[0] if x.node.op == "broadcast" else x
        smaller.append(source if number is None else builder.lift(number))
    if all(new.position == old.position for new, old in zip(smaller, args, strict=True)):
        return None
    return ops.broadcast(builder.emit(node.op, smaller), node.shape)


def _add(builder: Builder, node: Node, a: Value, b: Value) -> Value | None:
    if a.node.number == 0 or b.node.number == 0:
        return b if a.node.number == 0 else a
    if a.position == b.position and a.node.op == "multiply" and a.operands[0].node.number == 0.5:
        return a.operands[1]  # the derivative of half a square
    if b.node.op == "negative":
        return ops.entrywise("subtract", a, b.operands[0])
    return None


def _multiply(builder: Builder, node: Node, a: Value, b: Value) -> Value | None:
    for factor, other in ((a, b), (b, a)):
        if factor.node.number == 1:
            return other
        if factor.node.number == -1:
            return ops.entrywise("negative", other)
    return None


def _zero_safe_multiply(builder: Builder, node: Node, a: Value, b: Value) -> Value | None:
    for factor, other in ((a, b), (b, a)):
        number = factor.node.number
        if number == 0:
            return ops.full(builder, node.shape, 0)
        if number is not None and math.isfinite(number):
            return ops.entrywise("multiply", factor, other)
    return None


def _negative(builder: Builder, node: Node, x: Value) -> Value | None:
    if x.node.number is not None:
        return builder.lift(-x.node.number)
    return x.operands[0] if x.node.op == "negative" else None


def _softplus(x: Value) -> Value:
    return ops.entrywise("softplus", x)


def _through_moves(x: Value, rule: Callable[[Value], Value | None]) -> Value | None:
    """Apply an entry-wise `rule` where `x` was computed, before its entries were moved."""

    @functools.cache  # a value that is joined many times is visited once
    def at(position: int, depth: int) -> Value | None:
        value = Value(x.builder, position)
        op, args, attrs, *_ = value.node
        if op not in _MOVES:
            return rule(value)
        moved = []
        for source in args[:1] if op == "take" else args:
            if depth == _MAX_MOVES or (result := at(source, depth + 1)) is None:
                return None
            moved.append(result)
        return x.builder.emit(op, moved + value.operands[len(moved) :], *attrs)

    return at(x.position, 0)


def _logarithm_of(x: Value) -> Value | None:
    """The logarithm of an exponential, a logistic, its complement or a softmax."""
    op, operands = x.node.op, x.operands
    if op == "exp":
        return operands[0]
    if op == "logistic":
        return ops.entrywise("negative", _softplus(-operands[0]))
    if op == "subtract" and operands[0].node.number == 1:
        return _through_moves(operands[1], _logarithm_of_complement)
    if op == "divide" and operands[0].node.op == "exp":
        exponent = operands[0].operands[0]
        return ops.entrywise("subtract", exponent, ops.entrywise("log", operands[1]))
    if op == "add" and 1 in (operands[0].node.number, operands[1].node.number):
        return _log1p_of(operands[operands[0].node.number == 1])
    return None


def _logarithm_of_complement(x: Value) -> Value | None:
    return ops.entrywise("negative", _softplus(x.operands[0])) if x.node.op == "logistic" else None


def _log1p_of(x: Value) -> Value | None:
    if x.node.op == "exp":
        return _softplus(x.operands[0])
    if x.node.op == "negative":
        return _through_moves(x.operands[0], _logarithm_of_complement)
    return None


def _divide(builder: Builder, node: Node, a: Value, b: Value) -> Value | None:
    """1 / (1 + exp(x)) has a NaN derivative once exp overflows; the logistic does not."""
    if b.node.op == "add":
        for one, power in (b.operands, b.operands[::-1]):
            if one.node.number == 1 and power.node.op == "exp":
                (x,) = power.operands
                if a.position == power.position:
                    return ops.entrywise("logistic", x)
                return ops.entrywise("multiply", a, ops.entrywise("logistic", -x))
    return None


def _reshape(builder: Builder, node: Node, x: Value) -> Value | None:
    return ops.reshape(x.operands[0], node.shape) if x.node.op == "reshape" else None


def _transpose(builder: Builder, node: Node, x: Value) -> Value | None:
    (axes,) = node.attrs
    if x.node.op == "transpose":
        return ops.transpose(x.operands[0], [x.node.attrs[0][axis] for axis in axes])
    if x.node.op in ("contract", "total_contract"):
        left, right, out = x.node.attrs
        return builder.emit(x.node.op, x.operands, left, right, tuple(out[axis] for axis in axes))
    return None


def _slice(builder: Builder, node: Node, x: Value) -> Value | None:
    axis, start, stop = node.attrs
    if x.node.op == "slice" and x.node.attrs[0] == axis:
        skipped = x.node.attrs[1]
        return ops.cut(x.operands[0], skipped + start, skipped + stop, axis)
    if x.node.op == "concatenate" and x.node.attrs[0] == axis:
        seams = builder.seams(x)
        k = bisect.bisect_right(seams, start) - 1
        if stop <= seams[k + 1]:
            return ops.cut(Value(builder, x.node.args[k]), start - seams[k], stop - seams[k], axis)
    return None


def _concatenate(builder: Builder, node: Node, *parts: Value) -> Value | None:
    filled = [part for part in parts if part.size]
    return ops.concatenate(filled, *node.attrs) if len(filled) < len(parts) else None


def _reduce(builder: Builder, node: Node, x: Value) -> Value | None:
    return None if x.size else ops.full(builder, node.shape, 0 if node.op == "sum" else -math.inf)


def _contract(builder: Builder, node: Node, *operands: Value) -> Value | None:
    if not all(x.size for x in operands):
        return ops.full(builder, node.shape, 0)
    for k, x in enumerate(operands):
        if x.node.op == "transpose":
            args, labels = list(operands), list(node.attrs)
            args[k], axes = x.operands[0], x.node.attrs[0]
            labels[k] = tuple(labels[k][axes.index(axis)] for axis in range(x.ndim))
            return builder.emit(node.op, args, *labels)
    return None


def _scatter(builder: Builder, node: Node, values: Value, index: Value) -> Value | None:
    return None if values.size else ops.full(builder, node.shape, 0)


def _total(builder: Builder, node: Node, x: Value) -> Value | None:
    """Sum over the examples first, so that nothing of parameter size is built per example."""
    op = x.node.op
    if op in ("contract", "scatter"):
        return builder.emit(f"total_{op}", x.operands, *x.node.attrs)
    if op in ("reshape", "transpose", "broadcast", "negative"):
        return builder.emit(op, [ops.total(x.operands[0])], *x.node.attrs)
    return None


def _on_entries(special: Rewrite | None) -> Rewrite:
    def rule(builder: Builder, node: Node, *args: Value) -> Value | None:
        better = _drop_broadcasts(builder, node, *args)
        if better is None and special:
            better = special(builder, node, *args)
        return None if better is None else ops.broadcast(better, node.shape)

    return rule


_ENTRYWISE_RULES: dict[str, Rewrite] = {
    "add": _add,
    "multiply": _multiply,
    "divide": _divide,
    "zero_safe_multiply": _zero_safe_multiply,
    "negative": _negative,
    "log": lambda builder, node, x: _through_moves(x, _logarithm_of),
    "log1p": lambda builder, node, x: _log1p_of(x),
}

REWRITES: dict[str, Rewrite] = {
    **{op: _on_entries(_ENTRYWISE_RULES.get(op)) for op in ENTRYWISE},
    "empty": _empty,  # for any node without entries, so that no engine meets one
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concatenate": _concatenate,
    "sum": _reduce,
    "max": _reduce,
    "contract": _contract,
    "scatter": _scatter,
    "total": _total,
}
