"""Coordinates in which L-BFGS soon fits a softmax regression with many classes.

The whole curvature costs the square of the classes for each row, and their cube to factor. The
blocks on its diagonal, one for each class, cost little. They undo correlated inputs, rare classes
and sharp boundaries, which would each cost L-BFGS hundreds of iterations.
"""

from __future__ import annotations

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.costs import Cost
from catenary.models.model import Model
from catenary.models.structure import structure_of
from catenary.training import curvature
from catenary.training.objective import Objective

_FEWEST_CLASSES = 20
_FEW_INPUTS, _MOST_INPUTS = 32, 256  # the blocks cost about a gradient for each
_ROUNDING = 1e-13  # the variance below which a sum of standardized inputs counts as constant
_FLATTEST = 1e-12  # of a curvature, as a share of that where the classes are equally likely
_NEARBY = 0.01  # a change in the logits that leaves the curvature as it was
_NO_ROWS = 1e-5  # rows' worth of doubt, below which a class is certain along some direction


def applies(model: Model, cost: Cost) -> bool:
    structure = structure_of(model)
    return (
        structure.affine is not None
        and structure.link == cost.link == "softmax"
        and cost.curved
        and model.output_size.dim >= _FEWEST_CLASSES
        and model.input_size.dim <= _MOST_INPUTS
        and model.param_layout.limits is None
    )


def plain_iterations(model: Model) -> int:
    """To try first. With many inputs, an easy fit is over before the blocks would help."""
    return 0 if model.input_size.dim <= _FEW_INPUTS else 2 * model.input_size.dim


class Blocks:
    """The curvature in each class's own parameters, as axes along which it is 1."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.classes = objective, objective.model.output_size.dim
        self.span = max(objective.model.input_size.dim, 15)  # iterations that are worth an update
        # Without weights, all classes have the same block: the inputs' second moments.
        moments = self._at(np.zeros(objective.model.param_size.dim))[0]
        self._latest = np.zeros(objective.model.param_size.dim), np.eye(len(moments))[None]
        norms = np.sqrt(np.where(moments.diagonal() > 0, moments.diagonal(), 1))
        values, vectors = np.linalg.eigh(moments / norms / norms[:, None])
        self._whitening = vectors / np.sqrt(np.maximum(values, _ROUNDING)) / norms[:, None]
        self._unwhitening = self._whitening.T @ moments * np.sqrt(self.classes)
        self._collinear = np.diag(values < _ROUNDING)

    def _at(self, params: Array) -> Array:
        objective = self.objective
        (sums,) = objective.run(curvature.class_blocks, params)
        blocks: Array = sums / len(objective.examples)
        if objective.penalty is not None:
            blocks += np.diag(objective.penalty[:: self.classes])
        return blocks

    def _whitened(self, params: Array) -> Array:
        """Blocks found nearby will do, as at the start and at the end they have been."""
        if abs(self._unwhitening @ self._centred(params - self._latest[0])).max() > _NEARBY:
            blocks = self._whitening.T @ self._at(params) @ self._whitening + self._collinear
            self._latest = params, blocks
        return self._latest[1]

    def _centred(self, flat: Array) -> Array:
        """Adding one vector to every class changes no prediction, and can only add to a penalty."""
        by_input = flat.reshape(-1, self.classes)
        return np.asarray(by_input - by_input.mean(axis=1, keepdims=True))

    def update(self, params: Array, gradient: Array) -> float:
        """Find the axes at `params`, their origin. Returns what a Newton's step would gain."""
        values, vectors = np.linalg.eigh(self._whitened(params))
        self._axes = self._whitening @ vectors / np.sqrt(np.maximum(values, _FLATTEST))[:, None]
        self._origin, length = params, float(np.linalg.norm(self.derivatives(gradient)))
        self._axes *= length  # SciPy's first step has a length of 1, which is now Newton's
        return length**2 / 2

    def params_at(self, x: Array) -> Array:
        step = (self._axes @ x.reshape(self.classes, -1, 1))[..., 0].T.ravel()
        return self._centred(self._origin + step).ravel()

    def derivatives(self, gradient: Array) -> Array:
        return np.asarray(self._centred(gradient).T[:, None] @ self._axes).ravel()

    def show_separation(self, params: Array) -> bool:
        """Whether some change in one class's parameters touches only rows that are certain."""
        if self.objective.penalty is not None:
            return False
        doubt = np.linalg.eigvalsh(self._whitened(params)).min() / self.classes
        return bool(doubt * len(self.objective.examples) < _NO_ROWS)
