"""Cholesky's factorization of a small traced matrix, without branches."""

from __future__ import annotations

from typing import Any

import numpy as np


def inverse_root(matrix: Any, free: Any, epsilon: float) -> Any:
    """A triangle `R` for which `Rᵀ R` inverts the `free` part of `matrix`, and is 0 elsewhere.

    A pivot that is lost in rounding counts as that rounding error. The entries of rows and columns
    that are not free must be finite.
    """
    count, rows = len(matrix), []
    places, least = np.arange(count), diagonal(matrix) * (8 * count * epsilon)
    for k in range(count):
        # Left of column k are the eliminations so far, as they act on the identity.
        pivot = np.where(free[k], 1 / np.maximum(matrix[0, k], least[k]), 0)
        row = np.where(places == k, 1, matrix[0])
        rows.append(np.where(places <= k, row, 0) * np.sqrt(pivot))
        pivot = np.where(matrix[0, k] > least[k], pivot, 0)  # or else its noise would grow
        matrix = np.where(places == k, 0, matrix[1:]) - matrix[1:, k, None] * pivot * row
    return np.stack(rows)


def diagonal(matrix: Any) -> Any:
    """Without a copy: in rows that are one entry longer, the diagonal is the first column."""
    flat, count = matrix.ravel(), len(matrix)
    return np.concatenate([flat[:-1].reshape(-1, count + 1)[:, 0], flat[-1:]])
