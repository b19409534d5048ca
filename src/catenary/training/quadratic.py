"""The Gauss-Newton picture of an objective near one point, in two forms.

The normal equations are sums, which native code makes quickly, but they square the condition
number. For squared error, an orthogonal factorization of the Jacobian keeps all the digits.

Here and in the search, `a.dot(b)` is written for `a @ b`, which takes twice as long on few entries.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.costs import SquaredError
from catenary.training import curvature
from catenary.training.objective import Objective, Recipe

# Curvatures below these shares of the largest are rounding noise.
_NORMAL_NOISE, _FACTORED_NOISE = 1e-13, 1e-26
_WELL_POSED = 1e-4  # the least such share at which the normal equations keep twelve digits
_FEW_ENTRIES = 2**14  # of a Jacobian, up to which factoring it costs next to nothing


class Spectrum(NamedTuple):
    """The principal `directions` (rows) in scaled parameters, and the cost's shape along each.

    Along a direction that is not `resolved`, the curvature is only an upper bound.
    """

    directions: Array
    curvatures: Array
    derivatives: Array
    resolved: Array

    @property
    def loses_digits(self) -> bool:
        """Whether the normal equations would keep fewer than about seven."""
        curvatures = self.curvatures.tolist()
        return bool(curvatures and min(curvatures) < 1e-9 * max(curvatures))


class Quadratic(ABC):
    """The mean cost with its penalty, its gradient, its curvature, and that diagonal's roots."""

    cost: float
    gradient: Array
    matrix: Array
    norms: Array
    by_row: Array | None = None  # each target's weighted residual over the root of the row count
    _last: tuple[bytes, Spectrum] | None = None

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.cost + self.gradient.dot(self.norms))

    @functools.cached_property
    def unit_scale(self) -> Array:
        """The scale of the parameters in which the matrix has ones on its diagonal."""
        return np.where(self.norms > 0, self.norms, 1)

    @abstractmethod
    def curvature_along(self, step: Array) -> float:
        """The second derivative along `step`."""

    def spectrum(self, free: Array | slice, scale: Array) -> Spectrum:
        """For the `free` parameters, each multiplied by its `scale`."""
        # The error bars ask again for the one that the search ended with.
        is_whole = isinstance(free, slice) or np.count_nonzero(free) == len(free)
        key = scale.tobytes() + (b"" if is_whole else free.tobytes())  # type: ignore[union-attr]
        if self._last is None or self._last[0] != key:
            self._last = key, self._decompose(free, scale)
        return self._last[1]

    @abstractmethod
    def _decompose(self, free: Array | slice, scale: Array) -> Spectrum: ...

    def _eigen(self, free: Array | slice, scale: Array) -> tuple[Array, Array, Array]:
        """A spectrum's directions, its curvatures in rising order, and its derivatives."""
        matrix, gradient = self.matrix / scale / scale[:, None], self.gradient / scale
        if not isinstance(free, slice):
            matrix, gradient = matrix[free][:, free], gradient[free]
        values, vectors = np.linalg.eigh(matrix)
        return vectors.T, values, gradient.dot(vectors)

    def decrease(self, step: Array) -> float:
        """How much `step` is expected to lower the cost."""
        return -float(self.gradient.dot(step)) - self.curvature_along(step) / 2


class NormalEquations(Quadratic):
    def __init__(
        self, objective: Objective, params: Array, recipe: Recipe = curvature.normal_equations
    ) -> None:
        count, limits = len(objective.examples), objective.limits
        cost, self.gradient, *strips = (x / count for x in objective.run(recipe, params))
        self.matrix = curvature.symmetric(strips)
        self.cost = float(cost) + objective.penalty_at(params)
        if objective.penalty is not None:
            self.gradient += objective.penalty * params
            self.matrix.flat[:: len(params) + 1] += objective.penalty
        if limits is not None:  # a fixed parameter's derivative may not even exist
            self.gradient[limits.fixed] = 0
            self.matrix[limits.fixed] = self.matrix[:, limits.fixed] = 0
        self.norms = np.sqrt(abs(self.matrix.diagonal()))

    def curvature_along(self, step: Array) -> float:
        return float(step.dot(self.matrix).dot(step))

    def _decompose(self, free: Array | slice, scale: Array) -> Spectrum:
        directions, values, derivatives = self._eigen(free, scale)
        implied = (
            derivatives.dot(derivatives) / abs(self.cost) if self.cost else 0
        )  # by the derivatives alone
        noise = _NORMAL_NOISE * (max(abs(values).max(initial=0), implied) or 1)
        resolved = values > noise
        # A derivative without curvature is real where the cost is straight, as Huber's is far out.
        derivatives *= resolved | (derivatives * derivatives > 10 * noise * abs(self.cost))
        return Spectrum(directions, np.maximum(abs(values), noise), derivatives, resolved)


class Factored(Quadratic):
    """The cost after a step is half the squared length of `root @ step + residuals`."""

    def __init__(self, objective: Objective, params: Array) -> None:
        limits, count, length = objective.limits, len(params), len(objective.examples)
        self._is_linear = objective.structure.is_linear

        def rows(whitened: Array) -> Array:
            block = whitened.reshape(-1, count + 1)
            if limits is not None:
                block[:, :count][:, limits.fixed] = 0
            return block if block.size <= _FEW_ENTRIES else triangle(block)

        both = curvature.summarize_rows(objective, curvature.whitened_rows, params, rows, triangle)
        both /= math.sqrt(length)
        if len(both) == length * objective.examples.Y.shape[1] > count + 1:  # no triangle
            self.by_row = both[:, count]
        if objective.penalty is not None:
            roots = np.sqrt(objective.penalty)
            both = np.vstack([both, np.column_stack([np.diag(roots), roots * params])])
        if len(both) < count:  # so that the spectrum has the directions that no row sees
            both = np.vstack([both, np.zeros((count - len(both), count + 1))])
        self.root, self.residuals = both[:, :count], both[:, count]
        products = both.T.dot(both)
        self.cost, self.gradient = float(products[count, count]) / 2, products[count, :count]
        self.matrix = products[:count, :count]
        self.norms = np.sqrt(self.matrix.diagonal())

    def curvature_along(self, step: Array) -> float:
        change = self.root.dot(step)
        return float(change.dot(change))

    def _decompose(self, free: Array | slice, scale: Array) -> Spectrum:
        # The matrix is quicker to decompose than the root, and the next step mends what it loses.
        if not self._is_linear:  # whose first step is its last
            directions, curvatures, derivatives = self._eigen(free, scale)
            if len(derivatives) and curvatures[0] > _WELL_POSED * curvatures[-1]:
                return Spectrum(directions, curvatures, derivatives, curvatures.astype(bool))
        left, singular, right = np.linalg.svd(self.root[:, free] / scale[free], full_matrices=False)
        curvatures = singular * singular
        noise = _FACTORED_NOISE * (curvatures[0] if len(singular) and curvatures[0] else 1)
        resolved = curvatures > noise
        derivatives = self.residuals.dot(left) * singular * resolved
        return Spectrum(right, np.maximum(curvatures, noise), derivatives, resolved)


def triangle(*blocks: Array) -> Array:
    return np.asarray(np.linalg.qr(np.concatenate(blocks), mode="r"))


def output_axes(objective: Objective, params: Array, free: Array) -> Array:
    """As columns, changes in the `free` parameters that each move the outputs by 1, in orthogonal
    ways. Whatever the cost, there are as many as the Jacobian's numerical rank.
    """

    def rows(jacobian: Array) -> Array:
        return triangle(np.nan_to_num(jacobian.reshape(-1, len(params))[:, free], False, 0, 0, 0))

    root = curvature.summarize_rows(objective, curvature.jacobian_rows, params, rows, triangle)
    norms = np.linalg.norm(root, axis=0)
    norms = np.where((norms > 0) & (norms < np.inf), norms, np.inf)
    _, singular, right = np.linalg.svd(np.nan_to_num(root / norms), full_matrices=False)
    kept = singular**2 > _FACTORED_NOISE * singular.max(initial=0) ** 2
    axes = np.zeros((len(params), np.count_nonzero(kept)))
    axes[free] = right[kept].T / singular[kept] / norms[:, None]
    return axes * math.sqrt(len(objective.examples))


def can_factor(objective: Objective) -> bool:
    return isinstance(objective.cost, SquaredError)


def first_form(objective: Objective) -> type[NormalEquations | Factored]:
    """The form to try first. Only the spectrum can tell whether many rows need factoring."""
    model = objective.model
    entries = len(objective.examples) * model.output_size.dim * (model.param_size.dim + 1)
    return Factored if can_factor(objective) and entries <= _FEW_ENTRIES else NormalEquations
