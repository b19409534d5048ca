"""Complex arithmetic on pairs of real traced values, so that no engine knows complex numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catenary.graph.faddeeva import wofz
from catenary.graph.ops import hold, select


class Parts(NamedTuple):
    """A part that is plainly zero is the number 0, and takes no work."""

    real: Any
    imag: Any


def _is_zero(x: Any) -> bool:
    return isinstance(x, int | float) and x == 0


def _times(a: Any, b: Any) -> Any:
    return 0 if _is_zero(a) or _is_zero(b) else a * b


def _plus(a: Any, b: Any) -> Any:
    return b if _is_zero(a) else a if _is_zero(b) else a + b


def _add(z: Parts, w: Parts) -> Parts:
    return Parts(_plus(z.real, w.real), _plus(z.imag, w.imag))


def _negative(z: Parts) -> Parts:
    return Parts(-z.real, -z.imag)


def multiply(z: Parts, w: Parts) -> Parts:
    (a, b), (c, d) = z, w
    return Parts(_plus(_times(a, c), -_times(b, d)), _plus(_times(a, d), _times(b, c)))


def _turned(z: Parts, quarters: int) -> Parts:
    """Times i, or with -1 quarters, divided by it."""
    return Parts(-z.imag, z.real) if quarters > 0 else Parts(z.imag, -z.real)


def _divide(z: Parts, w: Parts) -> Parts:
    if _is_zero(w.imag):
        return Parts(*(0 if _is_zero(x) else x / w.real for x in z))
    if _is_zero(w.real):
        return _turned(_divide(z, Parts(w.imag, 0)), -1)
    unit = hold(1 / (abs(w.real) + abs(w.imag)))  # so that no square overflows or vanishes
    c, d = w.real * unit, w.imag * unit
    factor = unit / (c * c + d * d)
    return multiply(z, Parts(*(select(unit == 0, 0, x * factor) for x in (c, -d))))


def _absolute(z: Parts) -> Any:
    return abs(_plus(*z)) if any(map(_is_zero, z)) else np.hypot(*z)


def _angle(z: Parts) -> Any:
    return np.sign(z.imag) * (math.pi / 2) if _is_zero(z.real) else np.arctan2(z.imag, z.real)


def _polar(modulus: Any, angle: Any) -> Parts:
    if _is_zero(angle):
        return Parts(modulus, 0)
    return Parts(modulus * np.cos(angle), modulus * np.sin(angle))


def _exp(z: Parts) -> Parts:
    return _polar(np.exp(z.real), z.imag)


def _expm1(z: Parts) -> Parts:
    real = np.expm1(z.real) * np.cos(z.imag) - 2 * np.sin(z.imag / 2) ** 2
    return Parts(real, np.exp(z.real) * np.sin(z.imag))


def _log(z: Parts) -> Parts:
    return Parts(np.log(_absolute(z)), _angle(z))


def _sqrt(z: Parts) -> Parts:
    """The larger part comes first, and the other from it, so that nothing cancels."""
    x, y = z
    larger = np.sqrt((_absolute(z) + abs(x)) * 0.5)
    smaller = select(larger == 0, 0, y / (2 * larger))
    sign = np.where(y < 0, -1, 1)
    return Parts(np.where(x < 0, smaller * sign, larger), np.where(x < 0, larger * sign, smaller))


def _power(z: Parts, w: Parts) -> Parts:
    n = (0 if _is_zero(w.real) else w.real.node.number) if _is_zero(w.imag) else None
    if n == 0.5:
        return _sqrt(z)
    if n is not None and n % 1 == 0 and abs(n) <= 100:
        return _whole_power(z, int(n))
    if _is_zero(w.imag):
        return _polar(_absolute(z) ** w.real, _angle(z) * w.real)
    return _exp(multiply(w, _log(z)))


def _whole_power(z: Parts, n: int) -> Parts:
    if n < 2:
        return z if n == 1 else _divide(Parts(1, 0), _whole_power(z, -n)) if n else Parts(1, 0)
    root = _whole_power(z, n // 2)
    return multiply(multiply(root, root), z) if n % 2 else multiply(root, root)


def _sinh(z: Parts) -> Parts:
    return Parts(np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag))


def _cosh(z: Parts) -> Parts:
    return Parts(np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag))


def _tanh(z: Parts) -> Parts:
    """Divided through by cosh² x, so that it stays finite, as a diffusion element's must."""
    t, decay = np.tanh(z.real), np.exp(-2 * abs(z.real))
    sech2, cos, sin = 4 * decay / (1 + decay) ** 2, np.cos(z.imag), np.sin(z.imag)
    divisor = cos * cos + (t * sin) ** 2
    return Parts(t / divisor, sin * cos * sech2 / divisor)


def _erfcx(z: Parts) -> Parts:
    return Parts(*wofz(-z.imag, z.real))


def _erfc(z: Parts) -> Parts:
    sign = np.where(z.real < 0, -1, 1)  # erfcx overflows on the left
    right = Parts(z.real * sign, z.imag * sign)
    found = multiply(_exp(_negative(multiply(z, z))), _erfcx(right))
    return Parts(1 - sign + sign * found.real, sign * found.imag)


# Each takes `Parts`, and gives `Parts` or one real value.
ENTRYWISE: dict[str, Callable[..., Any]] = {
    "add": _add,
    "subtract": lambda z, w: _add(z, _negative(w)),
    "multiply": multiply,
    "divide": _divide,
    "negative": _negative,
    "positive": lambda z: z,
    "conjugate": lambda z: Parts(z.real, -z.imag),
    "reciprocal": lambda z: _whole_power(z, -1),
    "square": lambda z: multiply(z, z),
    **dict.fromkeys(("power", "float_power"), _power),
    "sqrt": _sqrt,
    "absolute": _absolute,
    "angle": lambda z, deg=False: np.degrees(_angle(z)) if deg else _angle(z),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log10": lambda z: multiply(_log(z), Parts(1 / math.log(10), 0)),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _turned(_sinh(_turned(z, 1)), -1),
    "cos": lambda z: _cosh(_turned(z, 1)),
    "tan": lambda z: _turned(_tanh(_turned(z, 1)), -1),
    "wofz": lambda z: Parts(*wofz(*z)),
    "erfcx": _erfcx,
    "erfc": _erfc,
}
