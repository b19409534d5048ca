"""Common curves, as ordinary formulas without starts. They add and multiply like any models.

Peaks have a `height`, a `center` and a `width`.

>>> spectrum = voigt.named("left") + voigt.named("right") + polynomial(1)
>>> list(spectrum.unpack(spectrum.init()))[3:6]
['left.gamma', 'right.height', 'right.center']
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import voigt_profile

from catenary.engines.inputs import as_numbers
from catenary.models.custom import formula
from catenary.models.model import Model
from catenary.models.parameters import Param
from catenary.models.term import whole

_POSITIVE = Param(low=0)


def _shape(**params: Param) -> Callable[[Any], Model]:
    def build(function: Any) -> Model:
        model = formula(function, params)
        vars(model).update(__doc__=function.__doc__, definition=function)
        return model

    return build


def _bell(z: Any) -> Any:
    return np.exp(-0.5 * z * z)


@_shape(width=_POSITIVE)
def gaussian(x: Any, height: Any, center: Any, width: Any) -> Any:
    """A bell whose `width` is its standard deviation."""
    return height * _bell((x - center) / width)


@_shape(width=_POSITIVE)
def lorentzian(x: Any, height: Any, center: Any, width: Any) -> Any:
    """A resonance whose `width` is its half width at half maximum."""
    return height / (1 + ((x - center) / width) ** 2)


@_shape(width=_POSITIVE, gamma=_POSITIVE)
def voigt(x: Any, height: Any, center: Any, width: Any, gamma: Any) -> Any:
    """A Gaussian of this `width`, convolved with a Lorentzian of half width `gamma`."""
    peak = voigt_profile(0 * center, width, gamma)
    return height / peak * voigt_profile(x - center, width, gamma)


@_shape(width=_POSITIVE, fraction=Param(low=0, high=1))
def pseudo_voigt(x: Any, height: Any, center: Any, width: Any, fraction: Any) -> Any:
    """A Gaussian and this `fraction` of a Lorentzian, both of half `width` at half maximum."""
    z = (x - center) / width
    return height * (fraction / (1 + z * z) + (1 - fraction) * np.exp(-math.log(2) * z * z))


@_shape()
def exponential(x: Any, amplitude: Any, rate: Any) -> Any:
    """`amplitude * exp(-rate * x)`. Growth has a negative rate."""
    return amplitude * np.exp(-rate * x)


@_shape()
def power_law(x: Any, amplitude: Any, exponent: Any) -> Any:
    """`amplitude * x**exponent`."""
    return amplitude * x**exponent


@_shape()
def sigmoid(x: Any, height: Any, center: Any, width: Any) -> Any:
    """`height / (1 + exp(-(x - center) / width))`. One that falls has a negative width."""
    return height / (1 + np.exp(-(x - center) / width))


@_shape(ec50=_POSITIVE)
def hill(x: Any, bottom: Any, top: Any, ec50: Any, slope: Any) -> Any:
    """A dose response, from `bottom` at a dose of 0 to `top`, and halfway at `ec50`."""
    return top + (bottom - top) / (1 + (x / ec50) ** slope)


@_shape(km=_POSITIVE)
def michaelis_menten(x: Any, vmax: Any, km: Any) -> Any:
    """`vmax * x / (km + x)`."""
    return vmax * x / (km + x)


@_shape()
def sine(x: Any, amplitude: Any, frequency: Any, phase: Any) -> Any:
    """`amplitude * sin(2π * frequency * x + phase)`."""
    return amplitude * np.sin(2 * np.pi * frequency * x + phase)


@_shape()
def damped_sine(x: Any, amplitude: Any, frequency: Any, phase: Any, rate: Any) -> Any:
    """`sine`, times `exp(-rate * x)`."""
    return amplitude * np.sin(2 * np.pi * frequency * x + phase) * np.exp(-rate * x)


@_shape()
def step(x: Any, height: Any, center: Any) -> Any:
    """0 before the `center`, and `height` from there on. The centre has no standard error."""
    return np.where(x < center, 0, height)


def polynomial(degree: int) -> Model:
    """`c[0] + c[1] * x + ...`, up to this power. A degree of 0 is a constant background."""

    def polynomial(x: Any, c: Any) -> Any:
        return np.polyval([*c][::-1], x)

    return formula(polynomial, {"c": Param(shape=whole("degree", degree, 0) + 1)})


def spline(knots: ArrayLike) -> Model:
    """A natural cubic spline whose `values` at the knots are fitted. It is straight beyond them."""
    from scipy.interpolate import CubicSpline

    at = as_numbers(knots, "knots").astype(float)
    if at.ndim != 1 or len(at) < 2 or not (np.diff(at) > 0).all() or not np.isfinite(at).all():
        raise ValueError("knots are two or more rising places, such as np.linspace(0, 10, 6).")
    pieces = CubicSpline(at, np.eye(len(at)), bc_type="natural")

    def spline(x: Any, values: Any) -> Any:
        inside = np.clip(x, at[0], at[-1])
        chosen = (inside >= at[:-1]) & (inside < np.append(at[1:-1], np.inf))
        coefficients = [(1.0 * chosen) @ c for c in pieces.c]
        basis = np.polyval(coefficients, inside - (chosen * at[:-1]).sum())
        beyond = np.where(x < at[0], pieces(at[0], 1), pieces(at[-1], 1)) * (x - inside)
        return ((basis + beyond) * values).sum()

    return formula(spline, {"values": Param(shape=len(at))})
