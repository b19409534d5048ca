"""Inverse prediction: the input at which a fitted curve reaches a value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.inputs import FLOAT64, as_numbers
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array
from catenary.models.structure import structure_of
from catenary.uncertainty.derived import Estimate, propagated
from catenary.uncertainty.intervals import Assessed, covariance_of, new_noise

_EVEN, _SPREAD = 2049, 513  # points at which the curve is searched for crossings
_HALVINGS = 80


@np.errstate(all="ignore")
def invert(
    fit: Assessed,
    y: Any,
    level: float,
    kind: str,
    span: tuple[float, ...],
    confined: bool,
    weights: Any,
    sigma: Any,
) -> Estimate:
    """Unless the search is `confined` to the `span`, it goes beyond where that has no crossing."""
    model, params, wanted = fit.model, fit.params.astype(float), as_numbers(y, "y").astype(float)
    if (model.input_size.dim, model.output_size.dim) != (1, 1) or model.predictor.index_columns:
        raise SizeError("invert takes a curve from one number to one real number. Use derive.")
    covariance_of(fit)
    targets = wanted.ravel()

    def curve(x: Array) -> Array:
        if structure_of(model).is_untraced:
            return np.asarray(model.real_outputs(params, x[:, None])[:, 0])
        # Unlike `predict`, this gives NaN where a differential equation has no solution.
        return np.asarray(
            evaluate(model.graph, [params, x[:, None]], Context(np, FLOAT64, len(x)))[0][:, 0]
        )

    grid = _grid(span, confined, params)
    if structure_of(model).is_untraced and _mixes_rows(curve, grid, span):
        raise DataError(
            "This function's value at one input depends on the other rows, so it has no inverse. "
            "Call predict on the data's own inputs, and interpolate between those."
        )
    owners, roots = _crossings(curve, grid, targets)
    x = np.array([_chosen(roots[owners == k], span, y) for k, y in enumerate(targets)])
    if not wanted.ndim and np.isnan(x).all():
        where = " within that range" * confined
        raise DataError(f"The curve never reaches {wanted:g}{where}. Give a value that it takes.")
    known, derivatives = x == x, np.full((len(x), len(params) + 1), np.nan)
    if known.any():
        derivatives[known] = model.jacobian(params, x[known, None], "all", engine="numpy")[:, 0]
    by_input, noise = derivatives[:, -1], _noise(fit, x, targets, kind, weights, sigma)
    found = propagated(
        fit, x, -derivatives[:, :-1] / by_input[:, None], level, noise**0.5 / by_input
    )
    return Estimate(*(part.reshape(wanted.shape)[()] for part in found))


def _noise(fit: Assessed, at: Array, targets: Array, kind: str, weights: Any, sigma: Any) -> Any:
    """The variance of each value that is to be reached."""
    if kind not in ("mean", "prediction"):
        raise ValueError(f"kind is {kind!r}. Use 'mean' or 'prediction'.")
    if kind == "mean" and weights is None and sigma is None:
        return 0.0
    given = (x if x is None or not np.ndim(x) else np.ravel(x) for x in (weights, sigma))
    variances = new_noise(fit, at[:, None], targets[:, None], *given).ravel()
    return variances / fit.uncertainty.excess**2  # which only the limits have


def _grid(span: tuple[float, ...], confined: bool, params: Array) -> Array:
    """Even steps over the span, and steps of every size from its ends and from 0.

    A peak that is narrower than the steps has its centre among the parameters.
    """
    if not span or not 0 < span[1] - span[0] < np.inf:
        sizes = np.geomspace(1e-30, 1e30, _EVEN)
        near = np.outer([*params[:100], *filter(np.isfinite, span)], np.linspace(0.9, 1.1, 201))
        grid = np.r_[0, sizes, -sizes, near.ravel()]
    else:
        steps = (span[1] - span[0]) * np.geomspace(1e-15, 1e9, _SPREAD)
        grid = np.r_[
            np.linspace(span[0], span[1], _EVEN), 0, steps, -steps, span[0] - steps, span[1] + steps
        ]
        grid = np.r_[grid, params[(span[0] < params) & (params < span[1])][:_EVEN]]
    return np.unique(np.clip(grid, span[0], span[1]) if confined else grid)


def _mixes_rows(curve: Callable[[Array], Array], grid: Array, span: tuple[float, ...]) -> bool:
    """Whether some rows give other values without the rest, by more than a solver's tolerance."""
    x = np.linspace(span[0], span[1], 64) if span and np.isfinite(span).all() else grid[::32]
    whole, some = curve(x), slice(len(x) // 3, None, 3)
    finite = whole[np.isfinite(whole)]
    return bool(len(finite) and (abs(whole[some] - curve(x[some])) > 1e-3 * np.ptp(finite)).any())


def _crossings(curve: Callable[[Array], Array], grid: Array, targets: Array) -> tuple[Array, Array]:
    """Every crossing, with the position of its target."""
    heights, brackets = curve(grid), [np.empty((3, 0), int)]
    for k, target in enumerate(targets):
        sides = np.sign(heights - target)
        changes, meets = np.flatnonzero(sides[:-1] * sides[1:] < 0), np.pad(sides == 0, 1)
        touches = np.flatnonzero(meets[1:-1] & ~meets[:-2] & ~meets[2:])  # and not a plateau
        starts = np.r_[changes, touches]
        brackets.append(np.array([k + 0 * starts, starts, np.r_[changes + 1, touches]]))
    owners, *ends = np.hstack(brackets)
    if not len(owners):
        return owners, np.empty(0)
    (left, right), (first, last) = grid[ends], heights[ends] - targets[owners]
    for _ in range(_HALVINGS):
        middle = left + (right - left) / 2
        gaps = curve(middle) - targets[owners]
        if ((middle == left) | (middle == right)).all():
            break
        beyond = np.sign(gaps) == np.sign(first)
        left, right = np.where(beyond, middle, left), np.where(beyond, right, middle)
    # At a pole or a jump the sign changes too, but the gap stays.
    real = abs(gaps) <= 1e-3 * np.minimum(abs(first) + abs(last), 1e300) + 1e-12 * abs(
        targets[owners]
    )
    return owners[real], middle[real]


def _chosen(roots: Array, span: tuple[float, ...], target: float) -> float:
    """The one crossing among the data, or else the one that is clearly nearest to them."""
    if span and len(roots):
        distances = abs(roots - np.clip(roots, span[0], span[1]))
        roots = roots[distances <= 2 * distances.min()]
    if len(roots) > 1:
        places = ", ".join(f"{x:.6g}" for x in np.sort(roots)[:6]) + ", ..." * (len(roots) > 6)
        raise DataError(
            f"The curve reaches {target:g} more than once, at {places}. Choose one with "
            "within=(low, high)."
        )
    return float(roots[0]) if len(roots) else np.nan
