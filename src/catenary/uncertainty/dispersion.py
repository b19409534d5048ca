"""Tests of whether the residuals scatter as the textbook errors assume."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from catenary.data.samples import sample_of
from catenary.graph.primitives import Array
from catenary.training import curvature
from catenary.uncertainty.covariance import WIDER, Minimum
from catenary.uncertainty.targets import Targets

if TYPE_CHECKING:
    from catenary.uncertainty.residuals import Residuals

_SIGNIFICANT = 2.7  # standard deviations: by chance, about once in 300 fits


def _is_significant(chi_square: Any, freedom: Any) -> Any:
    """By the cube root, which is nearly normal (Wilson and Hilferty, 1931)."""
    variance = 2 / (9 * freedom)
    return np.cbrt(chi_square / freedom) > 1 - variance + _SIGNIFICANT * np.sqrt(variance)


def is_unequal(minimum: Minimum, rows: Residuals) -> bool:
    """For squared error: whether the residuals' size varies with the Jacobian or the leverage."""
    assert rows.directions is not None and rows.whitened is not None
    objective, examples = minimum.objective, minimum.objective.examples
    (count, outputs), sizes = rows.whitened.shape, abs(rows.whitened).ravel()
    directions = rows.directions.reshape(len(sizes), -1)
    leverage = (directions * directions).sum(axis=1) / len(examples)
    sizes /= np.sqrt(np.maximum(1 - leverage, 0.05))
    if outputs > 1 or examples.weights is not None or objective.form.missing:
        counted = (sizes > 0).reshape(-1, outputs)
        means = sizes.reshape(-1, outputs).sum(axis=0) / np.maximum(counted.sum(axis=0), 1)
        sizes, kept = (sizes.reshape(-1, outputs) / means).ravel(), counted.ravel()
        sizes, directions, leverage = sizes[kept], directions[kept], leverage[kept]
    sizes, leverage = _centred(sizes), _centred(leverage)
    trends, spread = sizes.dot(directions), leverage.dot(leverage)
    explained = trends.dot(trends) / count + (sizes.dot(leverage) ** 2 / spread if spread else 0)
    chi_square = len(sizes) / rows.copies * explained / sizes.dot(sizes)
    return bool(_is_significant(chi_square, len(trends) + 1))


def excess(chi_square: float, freedom: float) -> float:
    """The residuals' size over the given noise, if that is plainly too small, or else 1."""
    if freedom < 0.5 or not _is_significant(chi_square, freedom):
        return 1.0
    return ratio if (ratio := math.sqrt(chi_square / freedom)) > WIDER else 1.0


def variances_differ(squares: Array, freedom: Array) -> bool:
    """Bartlett's test, from each series' sum of squares and degrees of freedom."""
    if (count := len(squares)) < 2 or not squares.sum() > 0:
        return False
    ratios = np.maximum(squares / freedom * (freedom.sum() / squares.sum()), 1e-30)
    correction = 1 + ((1 / freedom).sum() - 1 / freedom.sum()) / (3 * (count - 1))
    return bool(_is_significant(-(freedom @ np.log(ratios)) / correction, count - 1))


def _centred(x: Array) -> Array:
    return np.asarray(x - x.sum() / max(len(x), 1))


def counting(minimum: Minimum, targets: Targets) -> Literal["rows", "trials"] | None:
    """For a likelihood: what its information is counted in, or None if the data contradict it.

    Labels and counts are one observation a row. Shares and rates are of as many trials, or as much
    exposure, as their weights say.
    """
    objective, link = minimum.objective, minimum.objective.cost.link
    examples = objective.examples
    weighted = examples.weights is not None
    sample = sample_of(examples, 2**12)
    whole = _is_whole(sample.Y)
    if whole and link != "exp":
        return "rows"
    if not (whole or (weighted and (link != "exp" or _is_whole(sample.Y * sample.weights)))):
        return None
    extras = {} if whole else {"trials": np.array([targets.mean_weight])}
    tested = replace(objective, extras=extras, calls=1)
    ((chi_square, sparseness),) = tested.run(curvature.pearson_sums, minimum.params)
    freedom = targets.counts.sum() - targets.counts.max() * (link == "softmax") - minimum.used
    if is_overdispersed(chi_square, sparseness, targets.counts.sum(), freedom):
        return None
    return "rows" if whole else "trials"


def is_overdispersed(chi_square: Any, sparseness: Any, count: Any, freedom: Any) -> Any:
    """From `curvature.pearson_sums`. Small counts make the sum vary more than a chi-square does."""
    excess = 1 + sparseness / (2 * count)
    return (freedom > 0.5) & _is_significant(chi_square / excess, np.maximum(freedom, 0.5) / excess)


def is_fraction(values: Any) -> Any:
    return abs(values - np.floor(values + 0.5)) > 1e-6 * np.minimum(abs(values), 1e3)


def _is_whole(values: Array) -> bool:
    return not np.count_nonzero(is_fraction(values))


def rests_on_few_rows(total: Any, squares: Any, rows: Any, used: Any) -> Any:
    """From the sums of each row's curvature and of its square, as Huber's cost may."""
    needed = np.minimum(used * 5, (rows + used) / 2)
    return np.logical_not((total * total >= squares * needed * (1 - 1e-9)) & (squares * needed > 0))
