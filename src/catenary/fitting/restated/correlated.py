"""Correlated errors of the targets: generalized least squares.

All the data become one row, whose outputs are the curve's values after whitening.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from catenary.data.examples import Examples
from catenary.engines.inputs import FLOAT64, as_numbers
from catenary.errors import DataError, SizeError
from catenary.fitting.restated.problem import Problem
from catenary.fitting.restated.surrogate import Curve, surrogate
from catenary.graph.primitives import Array
from catenary.models.costs import squared_error
from catenary.models.model import Model
from catenary.training.objective import Objective

MOST_TARGETS = 4000


def read_covariance(given: Any, Y: Array) -> Array:
    """A missing target gets a variance of 1, by itself."""
    if Y.size > MOST_TARGETS:
        raise SizeError(
            f"noise_covariance takes up to {MOST_TARGETS:,} targets, and there are {Y.size:,}. "
            "Average neighbouring points first."
        )
    if (matrix := as_numbers(given, "noise_covariance")).shape != (Y.size, Y.size):
        raise SizeError(
            f"noise_covariance must have shape {(Y.size, Y.size)}, for the targets row by row, but "
            f"it has shape {matrix.shape}. Independent errors go in sigma=."
        )
    present = (Y == Y).ravel()
    matrix = np.where(np.outer(present, present), matrix, np.eye(Y.size))
    if not (np.isfinite(matrix).all() and (matrix.diagonal() > 0).all()):
        raise DataError("noise_covariance must be finite, with positive variances on its diagonal.")
    sizes = np.sqrt(matrix.diagonal())
    if (abs(matrix - matrix.T) > 1e-6 * np.outer(sizes, sizes)).any():
        raise DataError("noise_covariance is not symmetric. Give the whole matrix, not its factor.")
    return matrix


def problem(model: Model, examples: Examples, covariance: Array, strength: float) -> Problem:
    from scipy import linalg

    X, y = np.asarray(examples.X, float), examples.Y.ravel()
    try:
        root = linalg.cholesky(covariance, lower=True)
    except linalg.LinAlgError:
        root = np.zeros_like(covariance)
    if not (root.diagonal() ** 2 > 1e-13 * covariance.diagonal()).all():
        raise DataError(
            "noise_covariance is not positive definite, so some combination of the targets would "
            "have no noise. Add each target's own variance to its diagonal."
        )
    whitening = linalg.solve_triangular(root, np.eye(len(y)), lower=True)[y == y]
    row, white = np.append(X, whitening)[None], (whitening @ np.nan_to_num(y))[None]

    def draw(rng: np.random.Generator, count: int, excess: float) -> tuple[Array, Array]:
        return row, white + excess * rng.standard_normal((count, *white.shape))

    restated = _model(model, len(X), len(whitening))
    objective = Objective(restated, squared_error, strength, Examples(row, white), FLOAT64)
    return Problem(objective, draw=draw)


@functools.lru_cache(maxsize=32)
def _model(model: Model, rows: int, targets: int) -> Model:
    """The whitening matrix is part of the input, so that other data need no other code."""
    inputs = rows * model.input_size.dim

    def whitened(curve: Curve, row: Any) -> Any:
        values = curve.values(row[..., :inputs].reshape(rows, -1)).ravel()
        return row[..., inputs:].reshape(targets, -1) @ values

    return surrogate(model, whitened, inputs + targets * rows * model.output_size.dim, targets)
