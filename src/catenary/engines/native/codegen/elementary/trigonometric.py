"""The circular functions and their inverses."""

from __future__ import annotations

import math

from catenary.engines.native.codegen.elementary import coefficients
from catenary.engines.native.codegen.elementary.floats import (
    by_precision,
    copysign,
    from_bits,
    nearest_whole,
    polynomial,
    sqrt,
    subtract_multiple,
    to_bits,
)
from catenary.engines.native.codegen.elementary.libm import unless_rare
from catenary.engines.native.codegen.ir import Register


def _sine_and_cosine(r: Register) -> tuple[Register, Register]:
    """For the remainder r in |x| = n π/2 + r."""
    square = r * r
    sine = (polynomial(square, coefficients.SIN) * square).multiply_add(r, r)
    return sine, polynomial(square, coefficients.COS).multiply_add(square, 1)


def _is_far(x: Register) -> Register:
    """Whether n is too long for its products with the parts of π/2 to be exact."""
    return abs(x) > by_precision(x, 6400, 1e8)


def _is_even(turns: Register) -> Register:
    return (turns & 1).equals(0)


def _flip(x: Register, bits: Register) -> Register:
    """Negate `x` where the top bit of `bits` is set."""
    return from_bits(to_bits(x) ^ bits & 1 << x.type.bits - 1)


def _sine_of_size(x: Register, extra: int) -> Register:
    """`sin(|x| + extra π/2)`."""
    size = abs(x)
    n, turns = nearest_whole(size, 2 / math.pi, extra)
    sine, cosine = _sine_and_cosine(subtract_multiple(size, n, coefficients.HALF_PI))
    return _flip(_is_even(turns).select(sine, cosine), turns << x.type.bits - 2)


def sin(x: Register) -> Register:
    return unless_rare(_flip(_sine_of_size(x, 0), to_bits(x)), _is_far(x), "sin", x)


def cos(x: Register) -> Register:
    return unless_rare(_sine_of_size(x, 1), _is_far(x), "cos", x)


def tan(x: Register) -> Register:
    size = abs(x)
    n, turns = nearest_whole(size, 2 / math.pi)
    # The tangent magnifies the error of r, so what each subtraction rounds away is put back.
    first, *middle, last = coefficients.HALF_PI[x.type.element]
    r, lost = n.multiply_add(-first, size), n * -last
    for part in middle:
        before, r = r, n.multiply_add(-part, r)
        lost += n.multiply_add(-part, before - r)
    sine, cosine = _sine_and_cosine(r + lost)
    even = _is_even(turns)
    ratio = even.select(sine, -cosine) / even.select(cosine, sine)
    return unless_rare(_flip(ratio, to_bits(x)), _is_far(x), "tan", x)


def _acute_angle(rise: Register, run: Register) -> Register:
    """The angle of a slope. Neither side may be negative."""
    steep = rise > run
    t = steep.select(run, rise) / steep.select(rise, run)
    square = t * t
    angle = (polynomial(square, coefficients.ARCTAN) * square).multiply_add(t, t)
    return steep.select(math.pi / 2 - angle, angle)


def _other_side(x: Register) -> Register:
    """`sqrt(1 - x²)`, without the cancellation near 1."""
    size = abs(x)
    gap = 1 - size
    return sqrt((size < 0.5).select(size.multiply_add(-size, 1), gap.multiply_add(size, gap)))


def arctan(x: Register) -> Register:
    return copysign(_acute_angle(abs(x), x.like(1)), x)


def arctan2(y: Register, x: Register) -> Register:
    rise, run = abs(y), abs(x)
    diagonal = rise.equals(0).select(x.like(0), math.pi / 4)  # also for 0 / 0 and ∞ / ∞
    angle = rise.equals(run).select(diagonal, _acute_angle(rise, run))
    return copysign((to_bits(x) < 0).select(math.pi - angle, angle), y)


def arcsin(x: Register) -> Register:
    return copysign(_acute_angle(abs(x), _other_side(x)), x)


def arccos(x: Register) -> Register:
    angle = _acute_angle(_other_side(x), abs(x))
    return (x < 0).select(math.pi - angle, angle)
