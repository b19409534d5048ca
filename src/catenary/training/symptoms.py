"""The signs that a fit is useless or in doubt, for one fit or for an array of fits."""

from __future__ import annotations

from typing import Any

import numpy as np

WORSE = -0.05  # an R² below this is not the luck of a sample
MUCH_SIGNAL = 0.2  # of the targets' variance, left as a pattern in the residuals
NOTHING = 0.1  # as a share of the signal that is there to explain
CONVINCING = 0.98  # an R² above which a fit from a real start is in no doubt
SIGNIFICANT = 3.5  # standard errors of a correlation
_LUCK = 30  # a fall in chi-square that the best of many fits to noise seldom reaches


def seems_faint(params: Any, norms: Any, size: Any) -> Any:
    """Which parameters could double with next to no effect on residuals of this size."""
    terms = abs(params) * norms
    return terms <= 1e-4 * size + 1e-13 * terms.max(axis=-1, keepdims=True)


def is_unmoved(change: Any, size: Any) -> Any:
    """Whether a step that should have moved the outputs by `size` did not, or left the domain."""
    return np.logical_not(change >= 1e-3 * size)


def autocorrelation(weights: Any, residuals: Any) -> Any:
    """The most that neighbouring rows have in common in any column, or 0 if chance explains it."""
    present = weights > 0
    r, counts = np.where(present, residuals * np.sqrt(weights), 0), present.sum(axis=0)
    return of_centred(np.where(present, r - r.sum(axis=0) / counts, 0), counts).max()


def of_centred(r: Any, counts: Any) -> Any:
    """As `autocorrelation`, for each column of whitened residuals that add up to 0."""
    products = np.dot if r.ndim == 1 else lambda a, b: (a * b).sum(axis=0)
    # A wave of four rows shows at the second lag alone.
    first, second = abs(products(r[1:], r[:-1])), abs(products(r[2:], r[:-2]))
    alike = np.maximum(first, second) / products(r, r)
    return np.where(alike * alike * counts > SIGNIFICANT**2, alike, 0)


def signal_left(autocorrelation: Any, explained: Any) -> Any:
    """The share of the targets' variance that is left as a pattern, or 0 if it is not much."""
    share = autocorrelation * (1 - explained)
    return share * (share >= MUCH_SIGNAL)


def has_turned(start: Any, params: Any, linear: Any) -> Any:
    """Whether a rate, a width or the like has changed its sign, so that its start told little."""
    return ((start * params < 0) & (linear == 0)).any(axis=-1)


def is_doubtful(explained: Any, autocorrelation: Any, count: Any, naive: Any, turned: Any) -> Any:
    """Whether a minimum may well be only a local one. A `naive` or `turned` start has less credit.

    Among few targets a pattern cannot be told from noise, so then any poor fit is in doubt. So is
    one that explains no more than a lucky fit to noise would, since it may have missed the signal.
    """
    poor = (count < 60) & np.logical_not(explained > np.where(naive, 0.95, 0.5))
    poor = poor | (naive & (explained * count < _LUCK * (1 - explained)))
    return poor | (
        autocorrelation * (1 - explained) > np.where(naive | turned, 1e-12, 1 - CONVINCING)
    )


def is_useless(explained: Any, left: Any) -> Any:
    return explained < NOTHING * (explained + left)
