"""The Gauss-Newton picture of an objective near one point, in two forms.

The normal equations are sums, which native code makes quickly, but they square the condition
number. For squared error, an orthogonal factorization of the Jacobian keeps all the digits.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from catenary.algebra.costs import SquaredError
from catenary.algebra.objective import Objective
from catenary.graph.primitives import Array
from catenary.training.second_order import curvature

# Curvatures below these shares of the largest are rounding noise.
_NORMAL_NOISE, _FACTORED_NOISE = 1e-13, 1e-26
_FEW_ENTRIES = 2**14  # of a Jacobian, up to which factoring it costs next to nothing


class Spectrum(NamedTuple):
    """The principal `directions` (rows) in scaled parameters, and the cost's shape along each.

    Along a direction that is not `resolved`, the curvature is only an upper bound.
    """

    directions: Array
    curvatures: Array
    slopes: Array
    resolved: Array

    @property
    def decrement(self) -> float:
        """How much the undamped step is expected to lower the cost."""
        return float(self.slopes @ (self.slopes / self.curvatures)) / 2

    @property
    def loses_digits(self) -> bool:
        """Whether the normal equations would keep fewer than about seven."""
        return bool(len(self.slopes) and self.curvatures.min() < 1e-9 * self.curvatures.max())


class Quadratic(ABC):
    """The mean cost with its penalty, its gradient, and the roots of the curvature's diagonal."""

    cost: float
    gradient: Array
    norms: Array

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.cost + self.gradient @ self.norms)

    @abstractmethod
    def bend(self, step: Array) -> float:
        """The second derivative along `step`."""

    @abstractmethod
    def spectrum(self, free: Array | slice, scale: Array) -> Spectrum:
        """For the `free` parameters, each multiplied by its `scale`."""

    def decrease(self, step: Array) -> float:
        """How much `step` is expected to lower the cost."""
        return -float(self.gradient @ step) - self.bend(step) / 2


class NormalEquations(Quadratic):
    def __init__(self, objective: Objective, params: Array) -> None:
        count, limits = len(objective.examples), objective.model._limits
        cost, self.gradient, *strips = (
            x / count for x in objective.run(curvature.normal_equations, params)
        )
        self.matrix = np.empty((len(params), len(params)))
        for strip in strips:
            k = len(params) - strip.shape[1]
            self.matrix[k : k + len(strip), k:] = strip
            self.matrix[k:, k : k + len(strip)] = strip.T
        self.cost = float(cost) + objective.penalty_at(params)
        if objective.penalty is not None:
            self.gradient += objective.penalty * params
            self.matrix.flat[:: len(params) + 1] += objective.penalty
        if limits is not None:  # a fixed parameter's slope may not even exist
            self.gradient[limits.fixed] = 0
            self.matrix[limits.fixed] = self.matrix[:, limits.fixed] = 0
        self.norms = np.sqrt(abs(self.matrix.diagonal()))

    def bend(self, step: Array) -> float:
        return float(step @ self.matrix @ step)

    def spectrum(self, free: Array | slice, scale: Array) -> Spectrum:
        scale = scale[free]
        values, vectors = np.linalg.eigh(self.matrix[free][:, free] / scale / scale[:, None])
        slopes = (self.gradient[free] / scale) @ vectors
        implied = slopes @ slopes / abs(self.cost) if self.cost else 0  # by the slopes alone
        noise = _NORMAL_NOISE * (max(abs(values).max(initial=0), implied) or 1)
        resolved = values > noise
        # A slope without curvature is real where the cost is straight, as Huber's is far out.
        slopes *= resolved | (slopes * slopes > 10 * noise * abs(self.cost))
        return Spectrum(vectors.T, np.maximum(abs(values), noise), slopes, resolved)


class Factored(Quadratic):
    """The cost after a step is half the squared length of `root @ step + residuals`."""

    def __init__(self, objective: Objective, params: Array) -> None:
        limits, count = objective.model._limits, len(params)

        def rows(whitened: Array) -> Array:
            block = whitened.reshape(-1, count + 1)
            if limits is not None:
                block[:, :count][:, limits.fixed] = 0
            return block if block.size <= _FEW_ENTRIES else triangle(block)

        both = curvature.summarize_rows(objective, curvature.whitened_rows, params, rows, triangle)
        both /= math.sqrt(len(objective.examples))
        if objective.penalty is not None:
            roots = np.sqrt(objective.penalty)
            both = np.vstack([both, np.column_stack([np.diag(roots), roots * params])])
        if len(both) < count:  # so that the spectrum has the directions that no row sees
            both = np.vstack([both, np.zeros((count - len(both), count + 1))])
        self.root, self.residuals = both[:, :count], both[:, count]
        products = both.T @ both
        self.cost, self.gradient = float(products[count, count]) / 2, products[count, :count]
        self.norms = np.sqrt(products.diagonal()[:count])

    def bend(self, step: Array) -> float:
        change = self.root @ step
        return float(change @ change)

    def spectrum(self, free: Array | slice, scale: Array) -> Spectrum:
        left, singular, right = np.linalg.svd(self.root[:, free] / scale[free], full_matrices=False)
        curvatures = singular * singular
        noise = _FACTORED_NOISE * (curvatures[0] if len(singular) and curvatures[0] else 1)
        resolved = curvatures > noise
        slopes = (self.residuals @ left) * singular * resolved
        return Spectrum(right, np.maximum(curvatures, noise), slopes, resolved)


def triangle(*blocks: Array) -> Array:
    return np.asarray(np.linalg.qr(np.concatenate(blocks), mode="r"))


def can_factor(objective: Objective) -> bool:
    return isinstance(objective.cost, SquaredError)


def first_form(objective: Objective) -> type[NormalEquations | Factored]:
    """The form to try first. Only the spectrum can tell whether many rows need factoring."""
    model = objective.model
    entries = len(objective.examples) * model.output_size.dim * (model.param_size.dim + 1)
    return Factored if can_factor(objective) and entries <= _FEW_ENTRIES else NormalEquations
