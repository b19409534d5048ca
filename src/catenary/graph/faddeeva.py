"""The Faddeeva function w(z) = exp(-z²) erfc(-iz), and the Voigt profile and others made of it.

w is the integral of i exp(-t²) / (π (z - t)) over t. The trapezoidal rule with a term for the pole
at t = z gives it to the last digits with 12 pairs of nodes (Matta and Reichel, 1971). The real part
of that sum has no negative terms, so it stays accurate where it is far below the imaginary part.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.ops import entrywise, hold, lift_all, select

_PAIRS = 12
_STEP = math.sqrt(math.pi / _PAIRS)  # balances the rule's error against that of its cut-off
_POLE_REACH = math.pi / _STEP  # above this imaginary part the pole adds nothing
_UNDERFLOW = 750.0

# Two rules, so that z is never near a node: one has a node at 0, and the other lies between.
_WHOLE, _HALF = ((np.arange(_PAIRS) + shift) * _STEP for shift in (0, 0.5))
_WHOLE_WEIGHTS, _HALF_WEIGHTS = (
    np.exp(-t * t) * np.where(t, 2, 1) * _STEP / math.pi for t in (_WHOLE, _HALF)
)


def _summed(terms: Value) -> Value:
    return ops.reshape(ops.reduce("sum", terms, [terms.ndim - 1]), terms.shape[:-1])


def _scaled(x: Value, y: Value, width: Value) -> tuple[Value, Value]:
    """The parts of w((x + iy) / width) / width, which has a limit as the width goes to 0."""
    inverse = 1 / width
    u, v = x * inverse, y * inverse
    near = (v < _POLE_REACH) & (u * u - v * v < _UNDERFLOW)
    u, v = select(near, u, 0), select(near, v, 0)
    half_steps = u * (2 / _STEP)
    nearest = np.floor(half_steps + 0.5)
    between = (nearest > 2 * np.floor(nearest * 0.5))[..., None]

    # The nodes at ±t, in a unit in which no fourth power overflows or vanishes.
    unit = hold(1 / (abs(x) + (abs(y) + abs(width))))
    a, b, c = x * unit, y * unit, width * unit
    squares = select(between, _WHOLE**2, _HALF**2) * (c * c)[..., None]
    distances = ((a - b) * (a + b))[..., None] - squares
    terms = 1 / (distances * distances + ((2 * a * b) ** 2)[..., None])
    terms = terms * select(between, _WHOLE_WEIGHTS, _HALF_WEIGHTS)
    even, odd = (a * a + b * b) * _summed(terms), _summed(terms * squares)

    # The pole adds 2 exp(-z²) q / (1 + q), where q has this modulus and angle.
    modulus = np.exp(np.minimum(v * (-2 * _POLE_REACH), 40))
    angle, turn = (half_steps - nearest) * math.pi, 2 * u * v
    q_real, q_imag = modulus * np.cos(angle), modulus * np.sin(angle)
    along = q_real + modulus * modulus
    size = np.exp((v - u) * (v + u)) * (2 / (1 + q_real + along))
    pole_real = (along * np.cos(turn) + q_imag * np.sin(turn)) * size
    pole_imag = (q_imag * np.cos(turn) - along * np.sin(turn)) * size

    def part(rule: Value, pole: Value) -> Value:
        found = rule * unit + select(near, pole * inverse, 0)
        return select((unit == 0) | (unit == np.inf), unit, found)

    return part(b * (even + odd), pole_real), part(a * (even - odd), pole_imag)


def wofz(x: Any, y: Any) -> tuple[Value, Value]:
    """The real and imaginary parts of w(x + iy)."""
    return _scaled(*lift_all([x, y, 1.0]))


def voigt_profile(x: Any, sigma: Any, gamma: Any) -> Value:
    x, sigma, gamma = lift_all([x, sigma, gamma])
    profile: Value = _scaled(x, gamma, sigma * math.sqrt(2))[0] * (1 / math.sqrt(math.pi))
    return profile


def dawsn(x: Value) -> Any:
    return wofz(x, 0.0)[1] * (math.sqrt(math.pi) / 2)


def erfcx(x: Value) -> Any:
    """w(ix), for which one rule serves and the pole's term is real."""
    unit = hold(1 / np.maximum(abs(x), 1))
    a = x * unit
    terms = _HALF_WEIGHTS / ((a * a)[..., None] + _HALF**2 * (unit * unit)[..., None])
    low = np.minimum(x, _POLE_REACH)
    pole = 2 * np.exp(low * low - entrywise("softplus", low * (2 * _POLE_REACH)))
    return select(unit == 0, 0, a * unit * _summed(terms)) + select(x < _POLE_REACH, pole, 0)
