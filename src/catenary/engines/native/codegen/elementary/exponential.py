"""Exponentials, and the functions that are one step from them.

All write x = n ln 2 + r with |r| ≤ ln(2) / 2, take a polynomial in r, and scale it by 2ⁿ.
A NaN passes every clamp and spoils the polynomial, so it needs no test.
"""

from __future__ import annotations

import math

from catenary.engines.native.codegen.elementary import coefficients
from catenary.engines.native.codegen.elementary.floats import (
    by_precision,
    copysign,
    exponent_bias,
    fraction_bits,
    from_bits,
    head,
    nearest_whole,
    polynomial,
    power_series,
    subtract_multiple,
)
from catenary.engines.native.codegen.elementary.libm import unless_rare
from catenary.engines.native.codegen.ir import Register

_LN_2, _LOG2_E = math.log(2), math.log2(math.e)
_HEADROOM = 64  # 2ⁿ⁺⁶⁴ is a normal number even where 2ⁿ rounds to 0


def normal_range(x: Register) -> float:
    """Below this size of argument, the exponential and its reciprocal are normal numbers."""
    return by_precision(x, 86, 707)


def _saturation(x: Register) -> float:
    """From this size of argument, the exponential rounds to 0 or infinity."""
    return by_precision(x, 105, 746)


def _reduce(x: Register, offset: int, low: Register | None = None) -> tuple[Register, Register]:
    """r and the bits of `n + offset`, for `x + low`."""
    n, bits = nearest_whole(x if low is None else x + low, _LOG2_E, offset)
    r = subtract_multiple(x, n, coefficients.LN_2)
    return r if low is None else r + low, bits


def _series(r: Register, factor: float = 1) -> Register:
    """`factor * exp(r)`. The factor goes into the coefficients, and so costs nothing."""
    return power_series(r, [factor * c for c in (1, 1, *coefficients.EXP[r.type.element])])


def _power_of_two(biased_exponent: Register) -> Register:
    return from_bits(biased_exponent << fraction_bits(from_bits(biased_exponent)))


def _scale(x: Register, twice_biased_exponent: Register) -> Register:
    """Multiply in two halves, so that the result can overflow or be subnormal."""
    half = twice_biased_exponent >> 1
    return x * _power_of_two(half) * _power_of_two(twice_biased_exponent - half)


def exp(x: Register) -> Register:
    r, exponent = _reduce(x.clamped(_saturation(x)), 2 * exponent_bias(x))
    return _scale(_series(r), exponent)


def exp2(x: Register) -> Register:
    x = x.clamped(_saturation(x) * _LOG2_E)
    n, exponent = nearest_whole(x, 1, 2 * exponent_bias(x))
    return _scale(_series((x - n) * _LN_2), exponent)


def exp_of_sum(high: Register, low: Register) -> Register:
    """`exp(high + low)` without rounding the sum, which must be within `normal_range`."""
    r, exponent = _reduce(high, exponent_bias(high), low)
    return _series(r) * _power_of_two(exponent)


def decay(x: Register) -> Register:
    """`exp(-|x|)`. It cannot overflow, so one scaling is enough."""
    r, exponent = _reduce((-abs(x)).at_least(-_saturation(x)), exponent_bias(x) + _HEADROOM)
    return _series(r, 2.0**-_HEADROOM) * _power_of_two(exponent)


def _bounded_expm1(x: Register, doublings: int = 0) -> Register:
    """`expm1(x) * 2**doublings`, for x within `normal_range`."""
    r, exponent = _reduce(x, exponent_bias(x) + doublings)
    scale = _power_of_two(exponent)
    series = polynomial(r, coefficients.EXP).multiply_add(r * r, r)
    return series.multiply_add(scale, scale - 2.0**doublings)


def expm1(x: Register) -> Register:
    # 2ⁿ overflows a little before the result does, so work with half of it.
    half = _bounded_expm1(x.at_least(-40).at_most(by_precision(x, 89, 710)), -1)
    return (abs(x) < 2.0**-60).select(x, half + half)


def logistic(x: Register) -> Register:
    small = decay(x)
    return (x < 0).select(small, 1) / (small + 1)


def tanh(x: Register) -> Register:
    """By the addition formula, from 2x = n ln 2 + 2r. The series of tanh(r) is very short."""
    x = x.clamped(20)
    n, exponent = nearest_whole(x, 2 * _LOG2_E, exponent_bias(x))
    r = n.multiply_add(-_LN_2 / 2, x)  # its error grows with n, but the derivative falls far faster
    near = r * power_series(r * r, (1, *coefficients.TANH[r.type.element]))
    power = _power_of_two(exponent)
    below, above = -(1 - power), power + 1  # written so as to keep the sign of -0
    return near.multiply_add(above, below) / near.multiply_add(below, above)


def sinh(x: Register) -> Register:
    size = abs(x)
    grown = _bounded_expm1(size)
    usual = copysign((grown + grown / (grown + 1)) * 0.5, x)
    return unless_rare(usual, size > normal_range(x), "sinh", x)


def cosh(x: Register) -> Register:
    r, exponent = _reduce(abs(x).at_most(_saturation(x)), 2 * exponent_bias(x) - 1)
    half = _scale(_series(r), exponent)
    return half + 0.25 / half


def erf(x: Register) -> Register:
    size = abs(x).at_most(by_precision(x, 4, 6))
    log_erfc = polynomial(size, coefficients.ERF).multiply_add(-size, -size)
    return copysign(_bounded_expm1(log_erfc), x)


def erfc(x: Register) -> Register:
    size = abs(x).at_most(by_precision(x, 10.1, 27.3))
    # Rounding x² would cost x² ulp, so it is kept as an exact square and a remainder.
    leading = head(size)
    remainder = (leading - size) * (leading + size)
    r, exponent = _reduce(-leading * leading, exponent_bias(x) + _HEADROOM, remainder)
    # The ratio is a small part of the divisor, which damps its rounding errors.
    ratio = polynomial(size, coefficients.ERFC) / polynomial(size, coefficients.ERFC_DENOMINATOR)
    divisor = ratio.multiply_add(-size, 9 / 16) + size
    tail = _series(r, 9 / 16 * 2.0**-_HEADROOM) / divisor * _power_of_two(exponent)
    return (x < 0).select(2 - tail, tail)
