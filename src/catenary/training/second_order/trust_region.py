"""One step of Levenberg-Marquardt: the best that stays within a radius and within the bounds."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.parameters import Limits
from catenary.training.quadratic import Quadratic, Spectrum
from catenary.training.second_order import rules


class TrialStep(NamedTuple):
    """Where it ends, its scaled length, and the decrease in cost that is expected of it."""

    params: Array
    length: float
    decrease: float
    damped: bool


def free_positions(params: Array, downhill: Array, limits: Limits | None) -> Array | slice:
    """Those that are not fixed, and that `downhill` does not press against a bound."""
    return slice(None) if limits is None else ~_held(params, downhill, limits)


def _held(params: Array, downhill: Array, limits: Limits) -> Array:
    held: Array = limits.fixed | rules.is_pressed(params, downhill, limits.low, limits.high)
    return held


def damped_move(spectrum: Spectrum, radius: float) -> tuple[Array, bool]:
    """The move in scaled parameters, and whether the radius held it back.

    The damping comes from Newton's method on the reciprocal of the length, which is nearly linear
    in it (Moré, 1978).
    """
    move = spectrum.derivatives / spectrum.curvatures
    if not (length := math.sqrt(move.dot(move))) > radius:
        return -move.dot(spectrum.directions), False
    damping = 0.0  # as in the lanes, so that one fit and many take the same path
    if length > 100 * radius:  # begin where no direction is too long, lest rounding choose the path
        damping = max(0.0, *(abs(spectrum.derivatives) / radius - spectrum.curvatures).tolist())
    for _ in range(30):
        curvatures = spectrum.curvatures + damping
        move = spectrum.derivatives / curvatures
        length = math.sqrt(move.dot(move))
        if not length > rules.RADIUS_SLACK * radius:
            break
        unit = move / length  # the move's own square may overflow
        damping += (length / radius - 1) / float(unit.dot(unit / curvatures))
    else:  # a step that ignored the radius would be tried again for ever
        return -move.dot(spectrum.directions) * (radius / length), True
    return -move.dot(spectrum.directions), damping > 0


class Region:
    """The neighbourhood of `params`, in which lengths are measured after multiplying by `scale`."""

    def __init__(
        self, quadratic: Quadratic, params: Array, scale: Array, limits: Limits | None
    ) -> None:
        self.quadratic, self.params, self.scale, self.limits = quadratic, params, scale, limits
        self.free = free_positions(params, -quadratic.gradient, limits)
        self.spectrum = _, curvatures, derivatives, _ = quadratic.spectrum(self.free, scale)
        # How much the undamped step is expected to lower the cost.
        self.decrement = float(derivatives.dot(derivatives / curvatures)) / 2

    def move(self, radius: float = math.inf) -> tuple[Array, bool]:
        """As `damped_move`, in the parameters, and without those that would leave their bound."""
        free, spectrum = self.free, self.spectrum
        if self.limits is None or isinstance(free, slice):
            move, damped = damped_move(spectrum, radius)
            return move / self.scale, damped
        while True:
            move = np.zeros(len(self.params))
            move[free], damped = damped_move(spectrum, radius)
            still_free = free & ~_held(self.params, move, self.limits)
            if np.count_nonzero(still_free) == np.count_nonzero(free):
                return move / self.scale, damped
            free, spectrum = still_free, self.quadratic.spectrum(still_free, self.scale)

    def step(self, radius: float) -> TrialStep:
        move, damped = self.move(radius)
        end = self.params + move
        if (limits := self.limits) and np.count_nonzero((end < limits.low) | (end > limits.high)):
            end = self._within_bounds(move, limits)
            move = end - self.params
        scaled = move * self.scale
        return TrialStep(end, math.sqrt(scaled.dot(scaled)), self.quadratic.decrease(move), damped)

    def _within_bounds(self, move: Array, limits: Limits) -> Array:
        """The better of clipping the move, and of following it as far as the first bound."""
        ends: tuple[Array, Array] = rules.ends_within(self.params, move, limits.low, limits.high)
        return max(ends, key=lambda end: self.quadratic.decrease(end - self.params))
