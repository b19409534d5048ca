"""The derivative rule of each primitive.

A rule gives one operand's cotangent from the result's cotangent `g`, the result `y` and the
operands. None stands for an operand that passes nothing back. An entry-wise primitive's Jacobian is
diagonal, so the same rule takes an operand's tangent to the result's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from catenary.graph import ops, solves, untraced_calls
from catenary.graph.builder import Value
from catenary.graph.ops import select, zero_safe_multiply
from catenary.graph.primitives import COMPARISONS, Node, Sliding

Rule: TypeAlias = Callable[..., Any] | None

_ERF_SCALE = 2 / math.sqrt(math.pi)

_UNARY: dict[str, Callable[[Any, Any], Any]] = {
    "abs": lambda y, x: np.sign(x),
    "sqrt": lambda y, x: 0.5 / y,
    "cbrt": lambda y, x: (1 / 3) / (y * y),
    "exp": lambda y, x: y,
    "exp2": lambda y, x: y * math.log(2),
    "expm1": lambda y, x: np.exp(x),
    "log": lambda y, x: 1 / x,
    "log2": lambda y, x: (1 / math.log(2)) / x,
    "log10": lambda y, x: (1 / math.log(10)) / x,
    "log1p": lambda y, x: 1 / (1 + x),
    "sin": lambda y, x: np.cos(x),
    "cos": lambda y, x: -np.sin(x),
    "tan": lambda y, x: 1 + y * y,
    "arcsin": lambda y, x: 1 / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda y, x: -1 / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda y, x: 1 / (1 + x * x),
    "sinh": lambda y, x: np.cosh(x),
    "cosh": lambda y, x: np.sinh(x),
    "tanh": lambda y, x: 1 - y * y,
    "arcsinh": lambda y, x: 1 / np.sqrt(x * x + 1),
    "arccosh": lambda y, x: 1 / np.sqrt((x - 1) * (x + 1)),
    "arctanh": lambda y, x: 1 / ((1 - x) * (1 + x)),
    "erf": lambda y, x: _ERF_SCALE * np.exp(-x * x),
    "erfc": lambda y, x: -_ERF_SCALE * np.exp(-x * x),
    "logistic": lambda y, x: y * (1 - y),
    "softplus": lambda y, x: ops.entrywise("logistic", x),
}


def _times(derivative: Callable[..., Any]) -> Rule:
    return lambda g, y, *operands: zero_safe_multiply(g, derivative(y, *operands))


def _max(g: Value, y: Value, x: Value) -> Value:
    """Entries that tie share the cotangent equally."""
    winners = x == y
    return select(winners, g / ops.reduce("sum", winners, y.node.attrs[0]), 0)


def _contract_left(g: Value, y: Value, a: Value, b: Value) -> Value:
    left, right, out = y.node.attrs
    return ops.contract(g, b, out, right, left)


def _contract_right(g: Value, y: Value, a: Value, b: Value) -> Value:
    left, right, out = y.node.attrs
    return ops.contract(a, g, left, out, right)


# On a tie, `maximum` and `minimum` follow their second operand. Testing the result, not the
# first operand, means that a relu need not keep its input.
_EXTREMUM: Sequence[Rule] = (
    lambda g, y, a, b: select(y != b, g, 0),
    lambda g, y, a, b: select(y != b, 0, g),
)

# `slice` and `concatenate` are in `derivatives`, which gathers all the pieces of a value at once,
# and `loop` is in `loop_derivatives`.
RULES: dict[str, Sequence[Rule]] = {
    **{op: [_times(derivative)] for op, derivative in _UNARY.items()},
    **dict.fromkeys(("sign", "floor", "hold", "random"), (None,)),
    **dict.fromkeys(COMPARISONS, (None, None)),
    **dict.fromkeys(
        ("multiply", "zero_safe_multiply"), (_times(lambda y, a, b: b), _times(lambda y, a, b: a))
    ),
    "negative": [lambda g, y, x: -g],
    "add": [lambda g, y, a, b: g, lambda g, y, a, b: g],
    "subtract": [lambda g, y, a, b: g, lambda g, y, a, b: -g],
    "divide": [
        _times(lambda y, a, b: 1 / b),
        _times(lambda y, a, b: -zero_safe_multiply(y, 1 / b)),
    ],
    "power": [
        _times(lambda y, a, b: zero_safe_multiply(b, a ** (b - 1))),
        _times(lambda y, a, b: zero_safe_multiply(y, np.log(a))),
    ],
    "arctan2": [
        _times(lambda y, a, b: b / (a * a + b * b)),
        _times(lambda y, a, b: -a / (a * a + b * b)),
    ],
    # The quotient is recovered from the remainder, since a / b may round up to the next whole one.
    "fmod": [lambda g, y, a, b: g, _times(lambda y, a, b: ops.nearest_whole((y - a) / b))],
    "maximum": _EXTREMUM,
    "minimum": _EXTREMUM,
    "select": [None, lambda g, y, c, a, b: select(c, g, 0), lambda g, y, c, a, b: select(c, 0, g)],
    "custom": [_times(lambda y, x, value, derivative: derivative), None, None],
    **dict.fromkeys(("broadcast", "spread", "total"), (lambda g, y, x: g,)),
    "reshape": [lambda g, y, x: ops.reshape(g, x.shape)],
    "transpose": [lambda g, y, x: ops.transpose(g, np.argsort(y.node.attrs[0]).tolist())],
    "sum": [lambda g, y, x: ops.broadcast(g, x.shape)],
    "max": [_max],
    "solve": [functools.partial(solves.cotangent, k) for k in (0, 1)],
    "untraced": [functools.partial(untraced_calls.cotangent, k) for k in (0, 1)],
    "window": [lambda g, y, x: ops.overlap_add(g, Sliding(*y.node.attrs))],
    "overlap_add": [lambda g, y, x: ops.window(g, Sliding(*y.node.attrs))],
    **dict.fromkeys(("contract", "total_contract"), (_contract_left, _contract_right)),
    "take": [lambda g, y, table, index: ops.scatter(g, index, len(table)), None],
    **dict.fromkeys(("scatter", "total_scatter"), (lambda g, y, x, at: ops.take(g, at), None)),
}


def differentiable_operands(node: Node) -> list[int]:
    rules = RULES.get(node.op)
    return [x for k, x in enumerate(node.args) if rules is None or rules[k]]
