"""Intervals round predictions: from the covariance, or from errors on unseen rows."""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np

from catenary.data.complex_targets import weight_parts
from catenary.data.reading import examples_of, weights_of
from catenary.engines.choice import Engine
from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import Rows, read_rows, row_slices
from catenary.engines.tied_rows import tied
from catenary.errors import DataError, UncertaintyError
from catenary.graph.primitives import Array
from catenary.models.costs import Cost
from catenary.models.custom import formula
from catenary.models.model import Model
from catenary.models.structure import structure_of
from catenary.models.term import real
from catenary.training.curvature import LINKS
from catenary.uncertainty.record import Covariance, Uncertainty, as_scores, variances_at

_BLOCK_ENTRIES = 2**20
_CALIBRATE = "For prediction intervals, call calibrate(X, y) with rows that the fit has not seen."


class Assessed(Protocol):
    """What intervals need of a fit."""

    @property
    def model(self) -> Model: ...
    @property
    def params(self) -> Array: ...
    @property
    def cost(self) -> Cost: ...
    @property
    def uncertainty(self) -> Uncertainty: ...
    @property
    def is_density(self) -> bool: ...


def covariance_of(fit: Assessed) -> Covariance:
    if fit.uncertainty.covariance is None:
        remedy = "" if _is_classifier(fit) or fit.is_density else f" {_CALIBRATE}"
        raise UncertaintyError(f"This fit has no standard errors. {fit.uncertainty.reason}{remedy}")
    return fit.uncertainty.covariance


def critical_value(level: float, freedom: Array | float) -> Any:
    """How many standard errors a two-sided interval reaches. No freedom means a known noise."""
    from scipy import special

    tail = (1 - real("level", level, 0, 1, "()")) / 2
    return -np.where(np.greater(freedom, 0), special.stdtrit(freedom, tail), special.ndtri(tail))


def parameter_limits(fit: Assessed, level: float) -> Array:
    """The low and the high end for each parameter, within its bounds. NaN if it has no error."""
    covering, limits = fit.uncertainty.covering, fit.model.param_layout.limits
    reach = critical_value(level, 0 if covering is None else covering.freedom)
    ends = fit.params + np.outer([-reach, reach], np.nan if covering is None else covering.errors())
    return np.asarray(ends if limits is None else np.clip(ends, limits.low, limits.high))


def interval(
    fit: Assessed, rows: Rows, level: float, kind: str, weights: Any = None, sigma: Any = None
) -> list[Array]:
    """The two ends, each with a column for each output."""
    level, found = real("level", level, 0, 1, "()"), fit.uncertainty
    rows = tied(rows) if structure_of(fit.model).is_untraced else rows
    weights, sigma = (weight_parts(fit.model, x, rows.shape[0]) for x in (weights, sigma))
    if kind == "mean":
        return _of_the_mean(fit, rows, level)
    if kind != "prediction":
        raise ValueError(f"kind is {kind!r}. Use 'prediction' or 'mean'.")
    if _is_classifier(fit):
        raise UncertaintyError(
            "A class label has no prediction interval. Use kind='mean' to bound its probability."
        )
    centre = fit.model.real_outputs(fit.params, rows)
    if found.scores:
        own = _new_weights(fit, rows, centre, weights, sigma)
        half = _quantiles(found.scores, level) / np.sqrt(own)
    elif found.noise is not None and found.of_bands is not None:
        variance = new_noise(fit, rows, centre, weights, sigma)
        spread = np.sqrt(variance + output_errors(fit.model, fit, found.of_bands, rows) ** 2)
        half = critical_value(level, _freedom(found)) * spread
    else:
        reason = found.reason or f"The noise of a fit with {fit.cost} is not known."
        raise UncertaintyError(f"A prediction interval cannot be trusted. {reason} {_CALIBRATE}")
    least = 0 if fit.cost.unpenalized.link else -np.inf
    return [np.maximum(centre - half, least), centre + half]


def _of_the_mean(fit: Assessed, rows: Rows, level: float) -> list[Array]:
    found = fit.uncertainty
    if not found.bands or found.of_bands is None:
        remedy = "" if _is_classifier(fit) or fit.is_density else f" {_CALIBRATE}"
        raise UncertaintyError(f"An interval of the mean cannot be trusted. {found.reason}{remedy}")
    reach = critical_value(level, _freedom(found))
    body, link = fit.model.split_link()
    model = fit.model if body is None else body
    if link == "softmax":  # bound each class's log-odds, so that the ends are probabilities
        model, link = model >> formula(_log_odds, inputs=model.output_size.dim), "logistic"
    centre = model.real_outputs(fit.params, rows)
    half = reach * output_errors(model, fit, found.of_bands, rows)
    ends = [centre - half, centre + half]
    if link is None:
        return ends
    return [
        LINKS[link](x.shape[1]).predict([], np.clip(x, -1e300, 1e300), engine="numpy") for x in ends
    ]


def _freedom(found: Uncertainty) -> Array | float:
    """Student's, for each output's bands."""
    if found.drift_freedom:
        return found.drift_freedom
    if found.band_root is not None:
        return np.array([x.freedom for x in found.variances])
    assert found.covariance is not None
    return found.covariance.freedom if found.noise is None else found.noise.freedom


def _log_odds(logits: Any) -> Any:
    """From the logits, since a probability near 1 has no digits left for its complement."""
    others = np.where(np.eye(len(logits)), -np.inf, logits)
    top = others.max(axis=1)
    return logits - top - np.log(np.exp(others - top[:, None]).sum(axis=1))


def output_errors(model: Model, fit: Assessed, covariance: Covariance, rows: Rows) -> Array:
    """The outputs' standard errors: infinite where they depend on what the data never showed."""
    errors = np.empty((rows.shape[0], model.output_size.dim))
    size = max(1, _BLOCK_ENTRIES // (errors.shape[1] * len(fit.params)))
    params = fit.params.astype(FLOAT64)
    engine: Engine = "auto" if len(errors) > size else "numpy"
    for block in row_slices(len(errors), size):
        jacobian = model.jacobian(params, read_rows(rows, block, FLOAT64), "params", engine=engine)
        jacobian[..., ~covariance.root.any(axis=1) & ~covariance.blind.any(axis=1)] = 0
        seen, unseen = (np.linalg.norm(jacobian @ x, axis=2) for x in covariance[:2])
        errors[block] = np.where(unseen > 1e-5 * seen, np.inf, seen)
    return errors


def new_noise(fit: Assessed, X: Rows, predictions: Array, weights: Any, sigma: Any) -> Array:
    """The variance of each new target about the true curve."""
    if (found := fit.uncertainty).noise is None:
        raise UncertaintyError(f"The noise of a fit with {fit.cost} is not known. Use kind='mean'.")
    variance = found.noise.variance * (1 if found.variances else found.excess**2)
    return np.asarray(variance / _new_weights(fit, X, predictions, weights, sigma))


def _new_weights(fit: Assessed, X: Rows, predictions: Array, weights: Any, sigma: Any) -> Array:
    """The new rows' weights, on the scale of those in training, over any variance function."""
    found, given = fit.uncertainty, _given_weights(fit.uncertainty, predictions, weights, sigma)
    if given is None and found.unweighted:
        return 1 / variances_at(found.unweighted, X, predictions, fit.model.is_complex)
    if given is None:
        given = np.ones(1) if found.usual_weight is None else found.usual_weight
    if not found.variances:
        return given
    return np.asarray(given / variances_at(found.variances, X, predictions, fit.model.is_complex))


def _given_weights(found: Uncertainty, shaped: Array, weights: Any, sigma: Any) -> Array | None:
    if found.known_noise != (sigma is not None):
        raise ValueError(
            "This fit was given sigma, so new rows need theirs: pass sigma=."
            if found.known_noise
            else "This fit was not given sigma, and estimated the noise itself. Leave sigma out."
        )
    given = weights_of(shaped, weights, sigma) if len(shaped) else None
    if given is not None and not given.all():
        raise DataError("A row of weight 0 has no bound on its noise. Give positive weights.")
    return given


def conformal_rank(count: int, level: float) -> int:
    """Which of `count` sorted scores, from 1, a further one stays within with probability `level`.

    A rank above `count` means that the scores are too few.
    """
    return max(math.ceil((count + 1) * level - 1e-9), 1)


def _quantiles(scores: tuple[Array, ...], level: float) -> Array:
    ranks = [conformal_rank(len(x), level) for x in scores]
    if any(rank > len(x) for rank, x in zip(ranks, scores, strict=True)):
        raise UncertaintyError(
            f"An interval of level {level:g} needs {math.ceil(level / (1 - level) - 1e-9):,} "
            f"held-out targets for each output, and there are {min(map(len, scores)):,}. Call "
            "calibrate(X, y) with more rows, or lower the level."
        )
    return np.array([x[rank - 1] for rank, x in zip(ranks, scores, strict=True)])


def _is_classifier(fit: Assessed) -> bool:
    return fit.cost.unpenalized.link in ("logistic", "softmax")


def calibrated(fit: Assessed, X: Any, y: Any, weights: Any, sigma: Any) -> Uncertainty:
    from catenary.uncertainty.residuals import Residuals
    from catenary.uncertainty.variance import scored

    if fit.is_density:
        raise UncertaintyError("calibrate bounds new targets, and a density has none.")
    if _is_classifier(fit):
        raise UncertaintyError("calibrate bounds numbers, and this fit predicts classes.")
    examples = examples_of(fit.model, fit.cost.unpenalized, FLOAT64, None, X, y)
    weights, sigma = (weight_parts(fit.model, x, len(examples)) for x in (weights, sigma))
    predictions = fit.model.real_outputs(fit.params, examples.X)
    if predictions.shape != examples.Y.shape:
        raise UncertaintyError("calibrate needs a model with one output for each target.")
    if not np.isfinite(predictions).all():
        row = np.argmin(np.isfinite(predictions).all(axis=1))
        raise DataError(f"The model has no finite prediction for row {row}. Leave that row out.")
    found, errors = fit.uncertainty, predictions - examples.Y
    own = _new_weights(fit, examples.X, predictions, weights, sigma)
    if found.variances or found.unweighted:
        return found._replace(scores=as_scores(errors * np.sqrt(own)))
    with np.errstate(all="ignore"):
        return scored(found, Residuals.of(examples, errors, own), fit.model.is_complex)
