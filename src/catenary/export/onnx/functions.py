"""Builds what ONNX lacks from what it has, to within a few units in the last place.

The same goes for operators that ONNX Runtime has only in float32, or computes loosely in the tails.
These are ordinary traced functions, written in simpler primitives.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from catenary.engines.native.codegen.elementary import coefficients
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.ops import select

_SQUARE_IS_FINITE = 1e18
_REDUCES_EXACTLY = 1e8


def _polynomial(x: Any, table: Sequence[float]) -> Any:
    return functools.reduce(lambda total, term: total * x + term, table[-2::-1], table[-1])


def _signed_as(x: Any, size: Any) -> Any:
    return select(x < 0, -size, size)


def _power(base: Any, exponent: Any) -> Any:
    return ops.entrywise("power", base, exponent)


def log1p(x: Any) -> Any:
    """The quotient makes up for the rounding of `1 + x`."""
    total = 1 + x
    return select((total == 1) + (x == math.inf), x, np.log(total) * (x / (total - 1)))


def expm1(x: Any) -> Any:
    power = np.exp(x)
    near_zero = select(power == 1, x, (power - 1) * (x / np.log(power)))
    return select(abs(x) < 0.7, near_zero, power - 1)


def _logarithm(base: float, x: Any) -> Any:
    """Whole powers of the base give whole numbers."""
    rough = np.log(x) / math.log(base)
    whole = np.floor(rough + 0.5)
    return select((_power(base, whole) == x) * (abs(rough - whole) < 1e-4), whole, rough)


def cbrt(x: Any) -> Any:
    size = abs(x)
    guess = _power(size, 1 / 3)
    root = guess + (size / (guess * guess) - guess) / 3  # one step of Newton's
    return select((size == 0) + (size == math.inf), x, _signed_as(x, root))


def _sine(quarters: int, x: Any) -> Any:
    """`sin(x + quarters π/2)`. ONNX Runtime's own loses digits near every zero but the first."""
    turns = np.floor(x / math.pi + (quarters + 1) / 2)
    rest = x
    for part in coefficients.HALF_PI["double"]:
        rest = rest - (2 * turns - quarters) * part
    near = np.sin(rest) * (1 - 2 * (turns - 2 * np.floor(turns / 2)))
    return select(abs(x) < _REDUCES_EXACTLY, near, _far_cosine(x) if quarters else np.sin(x))


def _far_cosine(x: Any) -> Any:
    """From sines, since older releases of ONNX Runtime have no Cos in float64."""
    doubles = abs(2 * x) < math.inf
    return select(doubles, np.sin(2 * x) / (2 * np.sin(x)), 1 - 2 * np.sin(x / 2) ** 2)


def _arctan2(element: str, y: Any, x: Any) -> Any:
    rise, run = abs(y), abs(x)
    t = select(rise == run, rise != 0, np.minimum(rise, run) / np.maximum(rise, run))
    angle = t + t * (t * t) * _polynomial(t * t, coefficients.ARCTAN[element])
    angle = select(rise > run, math.pi / 2 - angle, angle)
    # Adding the reciprocal tells -0 from 0.
    return _signed_as(y + 1 / y, select(x + 1 / x < 0, math.pi - angle, angle))


def _other_side(x: Any) -> Any:
    return np.sqrt((1 - x) * (1 + x))


def _half_exp(x: Any) -> Any:
    """`exp(x) / 2`, even where `exp(x)` overflows."""
    root = np.exp(0.5 * x)
    return (0.5 * root) * root


def sinh(x: Any) -> Any:
    size = abs(x)
    excess = expm1(size)
    return _signed_as(x, select(size > 20, _half_exp(size), 0.5 * (excess + excess / (excess + 1))))


def arcsinh(x: Any) -> Any:
    size, square = abs(x), x * x
    usual = log1p(size + square / (np.sqrt(square + 1) + 1))
    return _signed_as(x, select(size > _SQUARE_IS_FINITE, np.log(size) + math.log(2), usual))


def arccosh(x: Any) -> Any:
    usual = log1p((x - 1) + np.sqrt(x - 1) * np.sqrt(x + 1))
    return select(x > _SQUARE_IS_FINITE, np.log(x) + math.log(2), usual)


def arctanh(x: Any) -> Any:
    size = abs(x)
    return _signed_as(x, 0.5 * log1p((size + size) / (1 - size)))


def erf(x: Any) -> Any:
    size = np.minimum(abs(x), 6)
    return _signed_as(x, -expm1(-(size + size * _polynomial(size, coefficients.ERF["double"]))))


def _erfc(element: str, x: Any) -> Any:
    size = np.minimum(abs(x), 11 if element == "float" else 28)  # it has underflowed by then
    above = _polynomial(size, coefficients.ERFC[element])
    below = _polynomial(size, coefficients.ERFC_DENOMINATOR[element])
    head = np.floor(size * 256) / 256  # short enough for an exact square
    factor = 0.5625 / (size + 0.5625 - size * (above / below))
    tail = factor * np.exp((head - size) * (head + size)) * np.exp(-(head * head))
    return select(x < 0, 2 - tail, tail)


def _checked(index: Any, count: int) -> tuple[Any, Any]:
    """Which indices name a row, and the indices with 0 for the others."""
    valid = np.floor(np.minimum(np.maximum(index, 0), count - 1)) == index
    return valid, select(valid, index, 0)


def _take(table: Value, index: Value) -> Value:
    if index.node.op == "constant" and np.isin(index.node.array, range(len(table))).all():
        return ops.take(table, index)
    valid, rows = _checked(index, len(table))
    valid = ops.reshape(valid, index.shape + (1,) * (table.ndim - 1))
    return select(valid, ops.take(table, rows), math.nan)


def _scatter(values: Value, index: Value, count: int) -> Value:
    valid, rows = _checked(index, count)
    valid = ops.reshape(valid, index.shape + (1,) * (values.ndim - index.ndim))
    return ops.scatter(select(valid, values, 0), rows, count)


def _max(x: Any, axes: Sequence[int]) -> Any:
    """ReduceMax may pass over a NaN, so NaNs are summed apart."""
    return ops.reduce("max", x, axes) + ops.reduce("sum", select(x == x, 0, x), axes)


def substitutes(dtype: np.dtype[Any]) -> dict[str, Callable[..., Any]]:
    element = "float" if dtype == np.float32 else "double"
    arctan2 = functools.partial(_arctan2, element)
    always: dict[str, Callable[..., Any]] = {
        "log1p": log1p,
        "expm1": expm1,
        "exp2": functools.partial(_power, 2),
        "log2": functools.partial(_logarithm, 2),
        "log10": functools.partial(_logarithm, 10),
        "cbrt": cbrt,
        "arctan2": arctan2,
        "erfc": functools.partial(_erfc, element),
        "logistic": lambda x: 1 / (1 + np.exp(-x)),
        "softplus": lambda x: np.maximum(x, 0) + log1p(np.exp(-abs(x))),
        "zero_safe_multiply": lambda a, b: select(a == 0, 0, select(b == 0, 0, a * b)),
        "take": _take,
        "scatter": _scatter,
        "max": _max,
    }
    in_float64: dict[str, Callable[..., Any]] = {
        "sin": functools.partial(_sine, 0),
        "cos": functools.partial(_sine, 1),
        "tan": lambda x: _sine(0, x) / _sine(1, x),
        "arctan": lambda x: arctan2(x, x.builder.lift(1)),
        "arcsin": lambda x: arctan2(x, _other_side(x)),
        "arccos": lambda x: arctan2(_other_side(x), x),
        "sinh": sinh,
        "cosh": lambda x: _half_exp(x) + _half_exp(-x),
        "arcsinh": arcsinh,
        "arccosh": arccosh,
        "arctanh": arctanh,
        "erf": erf,
    }
    return always if element == "float" else always | in_float64
