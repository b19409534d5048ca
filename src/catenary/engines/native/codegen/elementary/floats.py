"""The parts of a floating-point number, and the exact operations that the functions share."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from catenary.engines.native.codegen.elementary.libm import unless_rare
from catenary.engines.native.codegen.ir import Register

Table: TypeAlias = Mapping[str, Sequence[float]]


def by_precision(x: Register, single: float, double: float) -> float:
    return single if x.type.element == "float" else double


def fraction_bits(x: Register) -> int:
    return int(by_precision(x, 23, 52))


def exponent_bias(x: Register) -> int:
    return int(by_precision(x, 127, 1023))


def to_bits(x: Register) -> Register:
    return x.cast("bitcast", f"i{x.type.bits}")


def from_bits(bits: Register) -> Register:
    return bits.cast("bitcast", "float" if bits.type.bits == 32 else "double")


def copysign(magnitude: Register, sign: Register) -> Register:
    return magnitude.code.intrinsic("copysign", magnitude, sign)


def sqrt(x: Register) -> Register:
    return x.code.intrinsic("sqrt", x)


def head(x: Register) -> Register:
    """The leading half of the digits of `x`. The product of two heads is exact."""
    return from_bits(to_bits(x) & -(1 << fraction_bits(x) // 2 + 1))


def nearest_whole(x: Register, factor: float, offset: int = 0) -> tuple[Register, Register]:
    """The whole number n nearest `x * factor`, and an integer whose low bits are `n + offset`.

    Adding a number whose last digit is worth 1 rounds on any CPU, with no call and no conversion.
    """
    shifter = 1.5 * 2.0 ** fraction_bits(x) + offset
    shifted = x.multiply_add(factor, shifter)
    return shifted - shifter, to_bits(shifted)


def subtract_multiple(x: Register, count: Register, parts: Table) -> Register:
    """`x` less `count` times a constant that is given as a sum of parts."""
    for part in parts[x.type.element]:
        x = count.multiply_add(-part, x)
    return x


def power_series(x: Register, coefficients: Sequence[float]) -> Register:
    """A polynomial, lowest power first.

    The terms that decide the rounding go by Horner's rule. A long tail goes by Estrin's scheme,
    whose steps do not wait for one another.
    """
    terms, power = [x.like(c) for c in coefficients], x
    if len(terms) > 7:
        leading, tail = terms[:2], terms[2:]
        while len(tail) > 1:
            pairs = [b.multiply_add(power, a) for a, b in zip(tail[::2], tail[1::2], strict=False)]
            tail = pairs + tail[2 * len(pairs) :]
            power = power * power if len(tail) > 1 else power
        terms = leading + tail
    return functools.reduce(lambda total, term: total.multiply_add(x, term), reversed(terms))


def polynomial(x: Register, table: Table) -> Register:
    return power_series(x, table[x.type.element])


def floor(x: Register) -> Register:
    all_whole = 2.0 ** fraction_bits(x)
    size = abs(x)
    nearest = (size < all_whole).select(copysign(size + all_whole - all_whole, x), x)
    return (nearest > x).select(nearest - 1, nearest)


def fmod(a: Register, b: Register) -> Register:
    """Exact: a quotient of half the digits times either half of the divisor needs no rounding."""
    dividend, divisor = abs(a), abs(b)
    quotient, leading = floor(dividend / divisor), head(divisor)
    rest = dividend - quotient * leading - quotient * (divisor - leading)
    rest = (rest < 0).select(rest + divisor, rest)  # where the division rounded up
    # Below this, the divisor's last digits are subnormal, and training flushes those to zero.
    smallest = 2.0 ** (fraction_bits(a) + 1 - exponent_bias(a))
    short = quotient < 2.0 ** (fraction_bits(a) // 2)
    usual = short & (abs(rest) < divisor) & (divisor >= smallest)
    return unless_rare(copysign(rest, a), ~usual, "fmod", a, b)
