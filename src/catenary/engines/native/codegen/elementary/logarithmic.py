"""Logarithms, and the functions that are built on them.

All write x = 2ᵏ (1 + f) with 1 + f between √½ and √2. Then log(1 + f) = 2 artanh(s) for
s = f / (2 + f), whose series has only odd powers.
"""

from __future__ import annotations

import math

from catenary.engines.native.codegen.elementary import coefficients
from catenary.engines.native.codegen.elementary.exponential import (
    decay,
    exp2,
    exp_of_sum,
    normal_range,
)
from catenary.engines.native.codegen.elementary.floats import (
    Table,
    copysign,
    exponent_bias,
    fraction_bits,
    from_bits,
    head,
    polynomial,
    sqrt,
    to_bits,
)
from catenary.engines.native.codegen.elementary.libm import unless_rare
from catenary.engines.native.codegen.ir import Register

_LN_2 = math.log(2)
_SQUARE_IS_FINITE = 1e18
_USUAL_EXPONENT = 32  # up to here, `power` magnifies the error of its logarithm to under 1 ulp


def _smallest_normal(x: Register) -> float:
    return 2.0 ** (1 - exponent_bias(x))


def _split_normal(x: Register) -> tuple[Register, Register]:
    """k and f of a positive normal number."""
    width, root = fraction_bits(x), to_bits(x.like(math.sqrt(0.5)))
    bits = to_bits(x) + (to_bits(x.like(1)) - root)
    # Only AVX-512 converts 64-bit integers, so the exponent is read as the last digits of a float.
    shifted = from_bits(bits >> width | to_bits(x.like(2.0**width)))
    f = from_bits((bits & (1 << width) - 1) + root) - 1
    return shifted - (2.0**width + exponent_bias(x)), f


def _split(x: Register) -> tuple[Register, Register]:
    """k and f of any positive number."""
    subnormal, width = x < _smallest_normal(x), fraction_bits(x)
    k, f = _split_normal(x * subnormal.select(x.like(2.0**width), 1))
    return subnormal.select(k - width, k), f


def _log_near_one(f: Register, table: Table = coefficients.LOG) -> Register:
    """`log(1 + f)`. As 2s = f - sf, the rounding of s touches only a correction."""
    s = f / (f + 2)
    square = s * s
    return polynomial(square, table).multiply_add(square, -f).multiply_add(s, f)


def _with_edges(x: Register, logarithm: Register) -> Register:
    """Put right a logarithm of `x` where `x` is not positive and finite."""
    not_positive = x.equals(0).select(x.like(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(logarithm, x), not_positive)


def log(x: Register) -> Register:
    k, f = _split(x)
    return _with_edges(x, k.multiply_add(_LN_2, _log_near_one(f)))


def log2(x: Register) -> Register:
    k, f = _split(x)
    return _with_edges(x, _log_near_one(f).multiply_add(math.log2(math.e), k))


def log10(x: Register) -> Register:
    k, f = _split(x)
    high, low = coefficients.LOG10_2[x.type.element]  # two parts make powers of ten exact
    rest = _log_near_one(f).multiply_add(math.log10(math.e), k * low)
    return _with_edges(x, k.multiply_add(high, rest))


def log1p(x: Register) -> Register:
    total = x + 1
    k, f = _split_normal(total)
    lost = (x - (total - 1)) / total
    return _with_edges(total, copysign(k.multiply_add(_LN_2, _log_near_one(f) + lost), x))


def softplus(x: Register) -> Register:
    return x.at_least(0) + _log_near_one(decay(x), coefficients.WIDE_LOG)


def arcsinh(x: Register) -> Register:
    size, square = abs(x), x * x
    usual = copysign(log1p(size + square / (sqrt(square + 1) + 1)), x)
    return unless_rare(usual, size > _SQUARE_IS_FINITE, "asinh", x)


def arccosh(x: Register) -> Register:
    excess = (x < 1).select(math.nan, x - 1)
    usual = log1p(excess + sqrt(excess.multiply_add(excess, excess + excess)))
    return unless_rare(usual, x > _SQUARE_IS_FINITE, "acosh", x)


def arctanh(x: Register) -> Register:
    size = abs(x)
    twice = size + size
    return copysign(log1p(twice / (1 - size)) * 0.5, x)


def cbrt(x: Register) -> Register:
    size = abs(x)
    guess = exp2(log2(size) * (1 / 3))
    root = (size / (guess * guess) - guess).multiply_add(1 / 3, guess)  # one step of Newton's
    return ((size > 0) & (size < math.inf)).select(copysign(root, x), x)


def _precise_log(x: Register) -> tuple[Register, Register]:
    """A head and a remainder, whose sum is within 1/50 of an ulp of 1 from `log(x)`."""
    k, f = _split_normal(x)
    reciprocal = 1 / (f + 2)
    rough = f * reciprocal
    s_high, f_high = head(rough), head(f)
    residual = (-s_high).multiply_add(f_high, s_high.multiply_add(-2, f))
    s_low = (-s_high).multiply_add(f - f_high, residual) * reciprocal
    s = s_high + s_low
    square = s * s
    rest = (polynomial(square, coefficients.PRECISE_LOG) * square).multiply_add(s, s_low + s_low)
    ln_2_high, ln_2_low = coefficients.LN_2[x.type.element]
    whole, rest = k * ln_2_high, k.multiply_add(ln_2_low, rest)
    high = head(s_high.multiply_add(2, whole) + rest)
    return high, s_high.multiply_add(2, whole - high) + rest


def power(x: Register, y: Register) -> Register:
    log_high, log_low = _precise_log(x)
    y_high = head(y)
    high, low = y_high * log_high, (y - y_high).multiply_add(log_high, y * log_low)
    base_is_usual = (x >= _smallest_normal(x)) & (x < math.inf)
    is_usual = base_is_usual & (abs(y) <= _USUAL_EXPONENT) & (abs(high) < normal_range(x))
    return unless_rare(exp_of_sum(high, low), ~is_usual, "pow", x, y)
