"""Gamma, Bessel and Lambert functions of real numbers, written in primitives.

Their polynomials are worked out at first use, from series or from SciPy's values. Each piece gets
an argument that is clipped to its own range, so that no piece overflows where another is chosen.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from catenary.errors import TraceError
from catenary.graph.builder import Value
from catenary.graph.ops import entrywise, lift_all, select
from catenary.graph.primitives import Array

_STIRLING_FROM = 10.5
_BESSEL_JOIN = 8.0
# Of W about its branch point, in p = ±sqrt(2 (ex + 1)).
_BRANCH_SERIES = (-1, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280, -221 / 8505)


def _horner(coefficients: Sequence[float] | Array, x: Any) -> Any:
    """The constant term comes first."""
    return functools.reduce(lambda value, c: value * x + c, map(float, coefficients[::-1]))


def _interpolant(function: Callable[[Array], Array], degree: int) -> Callable[[Any], Any]:
    """The polynomial through Chebyshev's points of `function` on [0, 1]."""
    from scipy import fft

    angles = (np.arange(degree + 1) + 0.5) * (math.pi / (degree + 1))
    series = fft.dct(function(np.cos(angles / 2) ** 2)) / (degree + 1)
    series[0] /= 2
    coefficients = np.polynomial.chebyshev.cheb2poly(series)
    return lambda x: _horner(coefficients, 2 * x - 1)


@functools.cache
def _gamma_series() -> tuple[Array, Array]:
    """Of gammaln(2 + u) / u in u, and of the end of Stirling's formula in 1 / x²."""
    from scipy import special

    k, even = np.arange(2, 27), np.arange(2, 16, 2)
    taylor = np.append(1 - np.euler_gamma, special.zetac(k) * (-1.0) ** k / k)
    return taylor, special.bernoulli(14)[even] / (even * (even - 1))


def gammaln(x: Value) -> Value:
    taylor, stirling = _gamma_series()
    size = select(x < -0.5, -x, x)
    # Whole steps lead to within a half of 2. That keeps the zeros at 1 and 2 exact.
    low = select(size <= _STIRLING_FROM, size, _STIRLING_FROM)
    whole = np.floor(low + 0.5)
    u = low - whole
    steps: Any = select(whole < 1, abs(low) * (low + 1), select(whole < 2, low, 1))
    for k in range(2, math.ceil(_STIRLING_FROM)):
        steps = steps * select(whole > k, u + k, 1)
    near = u * _horner(taylor, u) + select(whole < 2, -np.log(steps), np.log(steps))
    r = 1 / size
    far = (size - 0.5) * (np.log(size) - 1) + (math.log(2 * math.pi) - 1) / 2
    direct = select(size <= _STIRLING_FROM, near, far + r * _horner(stirling, r * r))
    sine = np.sin(math.pi * (x - np.floor(x + 0.5)))
    return select(x < -0.5, -np.log(abs(x * sine) * (1 / math.pi)) - direct, direct)


def _gamma_sign(x: Value) -> Value:
    below = np.floor(x)
    sign = select(below == x, np.nan, select(below == 2 * np.floor(below * 0.5), 1, -1))
    return select(x < 0, sign, 1)


def gamma(x: Value) -> Any:
    return _gamma_sign(x) * np.exp(gammaln(x))


@functools.cache
def _j_pieces(order: int) -> tuple[Callable[[Any], Any], ...]:
    """J / x^order near 0, and Hankel's slowly varying P and xQ beyond."""
    from scipy import special

    def near(t: Array) -> Array:
        x = _BESSEL_JOIN * np.sqrt(t)
        return np.asarray(special.jv(order, x) / x**order)

    def far(t: Array) -> Array:
        turned = np.exp(0.5j * math.pi * (order + 0.5))
        x = _BESSEL_JOIN / np.sqrt(t)
        return np.asarray(special.hankel1e(order, x) * turned * np.sqrt(x / 2))

    return (
        _interpolant(near, 16),
        _interpolant(lambda t: far(t).real, 12),
        _interpolant(lambda t: far(t).imag / np.sqrt(t), 12),
    )


def _bessel_pieces(x: Value) -> tuple[Value, Value, Value]:
    """Whether `x` is in the piece near 0, that piece's variable, and |x| for the other."""
    is_near = abs(x) < _BESSEL_JOIN
    return (
        is_near,
        select(is_near, x * x * _BESSEL_JOIN**-2, 0),
        select(is_near, _BESSEL_JOIN, abs(x)),
    )


def bessel_j(order: int, x: Value) -> Value:
    """Of order 0 or 1."""
    near, p_of, q_of = _j_pieces(order)
    is_near, square, size = _bessel_pieces(x)
    r = _BESSEL_JOIN / size
    p, q = p_of(r * r), r * q_of(r * r)
    # The phase is turned in the factors, since subtracting it from a large x would round.
    of_cos, of_sin = (q - p, p + q) if order else (p + q, p - q)
    far = (of_cos * np.cos(size) + of_sin * np.sin(size)) / np.sqrt(size)
    small = near(square)
    return select(is_near, *((x * small, np.sign(x) * far) if order else (small, far)))


@functools.cache
def _i_pieces(order: int) -> tuple[list[float], Callable[[Any], Any]]:
    from scipy import special

    scaled = special.i1e if order else special.i0e
    series = [2.0**-order / (math.factorial(k) * math.factorial(k + order)) for k in range(22)]
    in_range = [c * (_BESSEL_JOIN / 2) ** (2 * k) for k, c in enumerate(series)]  # for float32
    return in_range, _interpolant(
        lambda t: scaled(_BESSEL_JOIN / t) * (_BESSEL_JOIN / t) ** 0.5, 24
    )


def bessel_i(order: int, scaled: bool, x: Value) -> Value:
    """Of order 0 or 1, and times exp(-|x|) if `scaled`."""
    series, far_of = _i_pieces(order)
    is_near, square, size = _bessel_pieces(x)
    near = _horner(series, square)
    far = far_of(_BESSEL_JOIN / size) / np.sqrt(size)
    near, far = (x * near, np.sign(x) * far) if order else (near, far)
    near, far = (near * np.exp(-abs(x)), far) if scaled else (near, far * np.exp(size))
    return select(is_near, near, far)


def lambertw(x: Any, k: Any = 0, tol: Any = None) -> Value:
    """The real branches, with NaN where they are not real."""
    if isinstance(k, Value) or np.ndim(k) or k not in (0, -1):
        raise TraceError("`lambertw` is traced on its real branches only. Give k=0 or k=-1.")
    (x,) = lift_all([x])
    gap = 2 * (math.e * x + 1)
    p = np.sqrt(select(x < -1 / math.e, np.nan, np.maximum(gap, 0))) * (-1 if k else 1)
    at_branch = _horner(_BRANCH_SERIES, select(x < -0.25, p, 0))
    if k:
        log = np.log(-x)
        guess = log - np.log(-log) * (1 - 1 / log)
    else:
        log = np.log1p(x)
        guess = log * (1 - np.log1p(log) / (2 + log))
    w: Any = select(x < -0.25, at_branch, guess)
    for _ in range(2):  # the iteration of Fritsch, Shafer and Crowley (1973), of fourth order
        z = (log - np.log(-w) if k else np.log(x / w)) - w
        q = 2 * (1 + w) * (1 + w + z * (2 / 3))
        w = w + w * (z / (1 + w) * (q - z) / (q - 2 * z))
    w = select(gap < 1e-4, at_branch, w)
    if k:
        w = select(x == 0, -np.inf, w)
        return entrywise("custom", x, w, w / (x * (1 + w)))
    w = select(abs(x) < 1e-6, x * (1 - x * (1 - 1.5 * x)), select(x == np.inf, x, w))
    return entrywise("custom", x, w, np.exp(-w) / (1 + w))
