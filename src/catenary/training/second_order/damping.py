"""Policies for the scale in which a search measures its steps, and for its first radius."""

from __future__ import annotations

import math

import numpy as np

from catenary.graph.primitives import Array
from catenary.training import curvature
from catenary.training.objective import Objective
from catenary.training.quadratic import Quadratic
from catenary.training.second_order import rules
from catenary.training.second_order.trust_region import Region


class UniformScale:
    """For networks, whose standardized parameters are alike and need few digits."""

    keeps_digits = False
    frozen: Array | None = None

    def __init__(self, sizes: Array | None = None) -> None:
        self.sizes = 1.0 if sizes is None else sizes

    def scale(self, quadratic: Quadratic, earlier: Array | None, fades: bool) -> Array:
        """The scale at a new point, given the `earlier` one."""
        return np.ones(len(quadratic.norms)) / self.sizes

    def first_radius(self, region: Region) -> float:
        return 1.0

    def freeze_if_straight(self, objective: Objective, region: Region) -> bool:
        """Whether the scale has just been fixed, since the curvature is too small to give one."""
        return False


class CurvatureScale(UniformScale):
    """For formulas and linear models: each parameter's curvature, so that units do not matter."""

    keeps_digits = True

    def __init__(self, is_linear: bool) -> None:
        self.is_linear = is_linear

    def scale(self, quadratic: Quadratic, earlier: Array | None, fades: bool) -> Array:
        if earlier is None:
            scale = quadratic.unit_scale
        else:
            scale = (rules.faded_scale if fades else np.maximum)(quadratic.norms, earlier)
        return scale if self.frozen is None else np.where(self.frozen > 0, self.frozen, scale)

    def first_radius(self, region: Region) -> float:
        size = float(rules.length(region.params * region.scale))
        if self.frozen is not None:
            return max(size, 1.0)
        return math.inf if self.is_linear else float(rules.first_radius(size, region.decrement))

    def freeze_if_straight(self, objective: Objective, region: Region) -> bool:
        if straight := not region.decrement < 10 * (abs(region.quadratic.cost) + 1):
            self.frozen = np.nan_to_num(curvature.sensitivities(objective, region.params))
        return straight
