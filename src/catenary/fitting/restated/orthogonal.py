"""Errors in the inputs too: orthogonal distance regression (Boggs, Byrd and Schnabel, 1987).

Each point first moves to its nearest place on the curve, as measured in its own errors. That
leaves a residual which depends on the parameters alone. The distance is least there, so the move
need not be differentiated, and the Gauss-Newton matrix is that of the whole problem with the moves
eliminated.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.engines.inputs import FLOAT64
from catenary.errors import DataError
from catenary.fitting.restated.problem import Problem
from catenary.fitting.restated.surrogate import Curve, constant, surrogate
from catenary.graph.builder import Value
from catenary.graph.control import while_loop
from catenary.graph.primitives import Array
from catenary.models.costs import squared_error
from catenary.models.model import Model
from catenary.training.objective import Objective

_MOST_STEPS = 40
# In deviations of the input: a step that is too short to matter, and one too short to judge.
_SETTLED, _SHORT = 1e-8, 1e-5


def problem(model: Model, examples: Examples, x_sigma: Array, strength: float) -> Problem:
    """The rows hold the inputs, their errors, the targets and their weights. All targets are 0."""
    X, Y = np.asarray(examples.X, float), examples.Y
    if x_sigma[:, list(model.predictor.index_columns)].any():
        raise DataError("An input that serves as an index is exact. Give it an x_sigma of 0.")
    assert examples.weights is not None
    weights = np.where(Y == Y, examples.weights, 0)
    rows, zeros = np.hstack([X, x_sigma, np.nan_to_num(Y), weights]), 0 * Y
    deviations = np.hstack([x_sigma, 0 * X, examples.weights**-0.5 * (Y == Y), 0 * weights])

    def draw(rng: np.random.Generator, count: int, excess: float) -> tuple[Array, Array]:
        return rows + excess * deviations * rng.standard_normal((count, *rows.shape)), zeros

    restated = Examples(rows, zeros)
    return Problem(Objective(_model(model), squared_error, strength, restated, FLOAT64), draw=draw)


@functools.lru_cache(maxsize=32)
def _model(model: Model) -> Model:
    inputs, outputs = model.input_size.dim, model.output_size.dim
    return surrogate(model, _distances, 2 * (inputs + outputs), outputs)


class _Search(NamedTuple):
    """The best `move` so far, in deviations. The next trial goes a `share` of the `step` on."""

    running: Any
    move: Any
    distance: Any
    step: Any
    share: Any


def _distances(curve: Curve, row: Any) -> Any:
    width, outputs = curve.model.input_size.dim, curve.model.output_size.dim
    x, deviations = row[..., :width], row[..., width : 2 * width]
    y, weights = row[..., 2 * width : -outputs], row[..., -outputs:]

    def at(curve: Curve, move: Any) -> tuple[Any, Any, Any]:
        """The squared distance, the residuals of the tangent there, and its own best move."""
        place, scale = x + deviations * move, deviations[..., None, :]
        errors = np.where(weights > 0, curve.values(place) - y, 0)
        derivatives = np.where(
            (scale > 0) & (weights[..., None] > 0), curve.derivatives(place) * scale, 0
        )
        distance = (weights * errors * errors).sum(axis=-1) + (move * move).sum(axis=-1)
        return distance, *_of_tangent(errors, constant(derivatives), weights, move)

    fixed = curve._replace(params=constant(curve.params))

    def advanced(last: _Search) -> _Search:
        trial = last.move + last.share[..., None] * last.step
        distance, _, best = at(fixed, trial)
        step, before = best - trial, (last.step * last.step).sum(axis=-1)
        is_short = last.share**2 * before < _SHORT**2
        taken = ((distance < last.distance) | is_short) & np.isfinite(distance + step.sum(axis=-1))
        # The tangent's step is off by a factor where the curve bends, which the secant finds.
        left = np.minimum((step * last.step).sum(axis=-1) / (before + 1e-300), 0.75)
        share = np.where(taken, np.clip(last.share / (1 - left), 1e-3, 8), last.share / 4)
        step, move = (
            np.where(taken[..., None], *x) for x in ((step, last.step), (trial, last.move))
        )
        running = share**2 * (step * step).sum(axis=-1) > _SETTLED**2
        return _Search(running, move, np.where(taken, distance, last.distance), step, share)

    one = np.ones_like(x[..., 0])
    search = _Search(one > 0, np.zeros_like(x), one * np.inf, np.zeros_like(x), one)
    if isinstance(row, Value):
        search = while_loop(advanced, search, _MOST_STEPS)
    else:
        for _ in range(_MOST_STEPS):
            search = advanced(search) if search.running.any() else search
    return at(curve, constant(search.move))[1]


def _of_tangent(errors: Any, derivatives: Any, weights: Any, move: Any) -> tuple[Any, Any]:
    """Whitened residuals and the best move, by taking in one output after another."""
    best, spread, residuals = np.zeros_like(move), np.eye(move.shape[-1]), []
    for k in range(errors.shape[-1]):
        derivative, weight = derivatives[..., k, :], weights[..., k]
        reach = (spread * derivative[..., None, :]).sum(axis=-1)
        precision = weight / (1 + weight * (derivative * reach).sum(axis=-1))
        error = errors[..., k] + (derivative * (best - move)).sum(axis=-1)
        gain = reach * precision[..., None]
        best, spread = (
            best - gain * error[..., None],
            spread - gain[..., None] * reach[..., None, :],
        )
        residuals.append(error * np.sqrt(precision))
    return np.stack(residuals, axis=-1), best
