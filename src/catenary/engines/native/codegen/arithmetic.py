"""The entry-wise primitives on LLVM values."""

from __future__ import annotations

import operator
from collections.abc import Callable

from catenary.engines.native.codegen.elementary import ELEMENTARY, floats
from catenary.engines.native.codegen.ir import Register, Type


def as_number(value: Register, element: Type) -> Register:
    """A comparison stays a mask until its 0 or 1 is really needed."""
    if value.type.is_float:
        return value
    return value.select(value.code.constant(value.type.of(element.element), 1), 0)


def _keep_nan(result: Register, b: Register) -> Register:
    return result if b.is_number else b.differs(b).select(b, result)


RULES: dict[str, Callable[..., Register]] = {
    **ELEMENTARY,
    "negative": operator.neg,
    "abs": operator.abs,
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, abs(x))),
    "sqrt": lambda x: x.code.intrinsic("sqrt", x),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "fmod": floats.fmod,
    "maximum": lambda a, b: _keep_nan(a.at_least(b), b),
    "minimum": lambda a, b: _keep_nan(a.at_most(b), b),
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Register.equals,
    "not_equal": Register.differs,
    "zero_safe_multiply": lambda a, b: (a.differs(0) & b.differs(0)).select(a * b, 0),
    "select": lambda mask, a, b: mask.select(a, b),
    **dict.fromkeys(("hold", "spread"), lambda x: x),
    "custom": lambda x, value, derivative: value,
}


def apply(op: str, operands: list[Register], element: Type) -> Register:
    """Operands may be scalars, vectors or masks. The result is as wide as the widest."""
    lanes = max(x.type.lanes for x in operands)
    numbers = [as_number(x, element).splat(lanes) for x in operands[op == "select" :]]
    if op != "select":
        return RULES[op](*numbers)
    condition = operands[0].differs(0) if operands[0].type.is_float else operands[0]
    return RULES[op](condition.splat(lanes), *numbers)
