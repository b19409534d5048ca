"""When to search for other starts, and when the user's own minimum stands."""

from __future__ import annotations

import functools

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.costs import Cost
from catenary.models.linearity import free_positions, terms_of
from catenary.models.model import Model
from catenary.models.structure import structure_of
from catenary.training.symptoms import SIGNIFICANT

MOST_PARAMETERS = 100


@functools.lru_cache(maxsize=128)
def can_search(model: Model, cost: Cost) -> bool:
    structure = structure_of(model)
    suits = structure.has_formula and structure.is_curve(cost)
    return bool(suits and model.param_size.dim <= MOST_PARAMETERS and free_positions(model).any())


@functools.lru_cache(maxsize=128)
def is_naive(model: Model) -> bool:
    """Whether the start is one that people give when they have no idea."""
    shaping = [k for own, _ in terms_of(model) for k in own]
    return set(model.init()[shaping].tolist()) <= {0.0, 1.0}


@np.errstate(all="ignore")
def is_another_feature(Y: Array, ours: Array, lower: Array) -> Array:
    """From the residuals of two minima: whether our curve is still there in those of the lower.

    That is so for the smaller of two peaks, and not for a wave of the wrong frequency.
    """
    counts = (Y == Y).sum(axis=1, keepdims=True)

    def centred(x: Array) -> Array:
        x = np.where(Y == Y, x, 0)
        return np.where(Y == Y, x - x.sum(axis=1, keepdims=True) / counts, 0)

    curve, left = centred(Y + ours), centred(-lower)
    both, own, rest = (
        (a * b).sum(axis=(1, 2)) for a, b in ((curve, left), (curve, curve), (left, left))
    )
    return np.asarray(
        (both > own / 2) & (both**2 * counts.sum(axis=(1, 2)) > SIGNIFICANT**2 * own * rest)
    )
