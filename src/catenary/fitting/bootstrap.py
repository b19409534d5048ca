"""The bootstrap: fits to many sets of data that might have been measured instead."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from catenary.data.labelled import Labels
from catenary.data.noises import Noises
from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.inputs import FLOAT32, FLOAT64
from catenary.engines.kernel import read_rows, row_slices
from catenary.errors import ConvergenceWarning
from catenary.fitting.fit import as_seed
from catenary.fitting.many.fit_each import fit_each
from catenary.fitting.many.result import Fits
from catenary.fitting.refitting import held_in, problem_of
from catenary.fitting.restated.problem import Problem
from catenary.graph.primitives import Array
from catenary.models.linearity import stepped_positions
from catenary.models.model import as_complex
from catenary.models.structure import is_of_residuals
from catenary.models.term import whole
from catenary.record import FITS_ARRAYS, FitRecord
from catenary.training.lanes import iteration, solving
from catenary.training.lanes.verdicts import Verdict
from catenary.training.objective import Objective
from catenary.training.quadratic import can_factor
from catenary.uncertainty.intervals import covariance_of, output_errors

_ENTRIES = 2**22  # of the data that are drawn at a time
_BLUR, _RANGE = 1e-2, 1e12  # of float32: its share of a standard error, and the sizes that suit it
_FEW = 0.01  # a share of failures that moves no usual limit much


def bootstrap(fit: FitRecord, X: Any, y: Any, count: int, seed: int | None, noises: Noises) -> Fits:
    count, rng = whole("count", count), np.random.default_rng(as_seed(seed))
    problem, best = problem_of(fit, X, y, noises)
    examples = problem.objective.examples
    refit = _of_rows if problem.draw is None else _of_restated
    size = max(_ENTRIES // (examples.Y.size + examples.X.size * (fit.method == "x_sigma")), 16)
    parts = [refit(fit, problem, best, rng, x.stop - x.start) for x in row_slices(count, size)]
    arrays = parts[0]
    if len(parts) > 1:
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in arrays}
    if (failed := np.count_nonzero(arrays["verdict"] >= Verdict.LIMIT)) > _FEW * count:
        warnings.warn(
            f"{failed:,} of the {count:,} resampled fits did not converge to a definite minimum, "
            "so the limits are rough. `status` says which. Bound the parameters, or use profile.",
            ConvergenceWarning,
            stacklevel=3,
        )
    given = fit.uncertainty.known_noise, fit.columns, fit.clocks, fit.span
    return Fits(fit.model, fit.cost, Labels((count,)), arrays, {}, *given)


def _of_restated(
    fit: FitRecord, problem: Problem, best: Array, rng: np.random.Generator, count: int
) -> dict[str, Array]:
    """These fits have no errors of their own."""
    assert problem.draw is not None
    starts, size = np.tile(best, (count, 1)), len(fit.params)
    found = problem.minima(
        starts, held_in(problem, count), *problem.draw(rng, count, fit.uncertainty.excess)
    )
    targets = fit.cost.unpenalized.target_count(fit.model.output_size.dim)
    records = np.zeros(count, solving.record_type(size, targets))
    for name in ("cost", "weight", "steps"):
        records[name] = found[name]
    undefined = found["ending"] == iteration.UNDEFINED
    records["params"] = np.where(undefined[:, None], np.nan, found["params"][:, :size])
    records["errors"] = records["factor"] = np.nan
    endings = [undefined, found["ending"] == iteration.AT_MINIMUM]
    records["verdict"] = np.select(endings, [Verdict.UNDEFINED, Verdict.CONVERGED], Verdict.LIMIT)
    return {name: records[name] for name in FITS_ARRAYS}


def _of_rows(
    fit: FitRecord, problem: Problem, best: Array, rng: np.random.Generator, count: int
) -> dict[str, Array]:
    objective, model, known = problem.objective, fit.model, fit.uncertainty.known_noise
    F = _outputs(objective, best)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # an unmeasured output
        dtype = _precision(objective, best, F)
        Y, weights = _drawn(fit, problem, F.astype(dtype), rng, count)
    Y = Y.reshape(count, *objective.examples.Y.shape)
    if weights is not None and weights.ndim > 2:
        weights = weights.reshape(Y.shape)
    Y = as_complex(Y) if model.is_complex else Y
    options: dict[str, Any] = {"cost": fit.cost, "dtype": dtype, "progress": False}
    if objective.target_weights is not None and not objective.strength:
        del options["cost"]  # so that the outputs are weighted by their noise again
    if not stepped_positions(model).any():  # which only the search would move
        options["start"] = best
    if weights is not None:
        weights = weights if model.output_size.dim > 1 else weights[..., 0]
        options |= {"sigma": weights**-0.5} if known else {"weights": weights}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        X = np.asarray(objective.examples.X)
        return fit_each(model, X, Y[..., 0] if Y.shape[-1] == 1 else Y, **options).arrays


def _outputs(objective: Objective, params: Array) -> Array:
    """As `real_outputs`, whose checks and dispatch would add a tenth to a small bootstrap."""
    X = read_rows(objective.examples.X, slice(None), params.dtype)
    return np.asarray(
        evaluate(objective.model.graph, [params, X], Context(np, params.dtype, len(X)))[0]
    )


@np.errstate(all="ignore")
def _precision(objective: Objective, params: Array, F: Array) -> np.dtype[Any]:
    """float32, at over twice the speed, if its rounding is far below the noise of every target."""
    examples, single = objective.examples, params.astype(FLOAT32)
    sizes = abs(np.array([*params, F.max(), F.min(), examples.X.max(), examples.X.min()]))
    if objective.structure.is_untraced or not can_factor(objective) or objective.strength:
        return FLOAT64
    if not ((sizes == 0) | ((sizes > 1 / _RANGE) & (sizes < _RANGE))).all():
        return FLOAT64
    roots = 1 if examples.weights is None else np.sqrt(examples.weights)
    rounding = abs(_outputs(objective, single) - F) + 2**-24 * abs(F)
    noise = np.sqrt(np.nanmean(((examples.Y - F) * roots) ** 2, axis=0))
    # The errors of all the rows may add up, where the noise averages out.
    return FLOAT32 if (rounding * roots * len(F) ** 0.5 < _BLUR * noise).all() else FLOAT64


@np.errstate(all="ignore")
def _drawn(
    fit: FitRecord, problem: Problem, F: Array, rng: np.random.Generator, count: int
) -> tuple[Array, Array | None]:
    """Targets and their weights, by the same view of the noise as the standard errors have."""
    examples, cost, found = problem.objective.examples, problem.objective.cost, fit.uncertainty
    Y, given, freedom = examples.Y, examples.weights, covariance_of(fit).freedom
    weights = np.ones(Y.shape) * (1 if given is None else given)
    if fit.model.output_shape and F.shape == Y.shape:  # each step of a signal counts as a row
        Y, F, weights = (x.reshape(-1, fit.model.output_shape[-1]) for x in (Y, F, weights))
    present, shape = (Y == Y) & (weights > 0), (count, *Y.shape)
    are_counts = cost.link and not freedom and np.allclose((x := (Y * weights)[present]), x.round())
    if are_counts and (cost.link == "exp" or np.allclose(weights, weights.round())):
        means = np.where(present, F, 0)
        if cost.link == "exp":
            drawn = rng.poisson(means * weights, shape) / weights
        else:
            drawn = rng.binomial(weights.round().astype(int), means, shape) / weights
    elif found.drift_freedom and found.robust is not None:
        # Only the part of the noise that the curve can follow moves a fit, so that part is drawn.
        moves = rng.standard_normal((count, found.robust.shape[1]))
        moves *= np.sqrt(found.drift_freedom / rng.chisquare(found.drift_freedom, (count, 1)))
        jacobian = fit.model.jacobian(fit.params.astype(FLOAT64), examples.X, "params")
        changes = np.where(found.robust.any(axis=1), jacobian, 0) @ found.robust
        drawn = Y + np.inner(moves, changes).reshape(shape)
    elif found.noise is not None and found.known_noise and not found.variances:
        drawn = F + rng.standard_normal(shape, np.float32) * (found.excess / weights**0.5).astype(
            F.dtype
        )
    elif is_of_residuals(cost) and F.shape == Y.shape:
        own = np.where(present, Y - F, np.nan).astype(F.dtype)
        drawn = _residuals(fit, problem, own, weights.astype(F.dtype), rng, count)
        if freedom:  # The noise level is an estimate. Drawing it too gives Student's width.
            drawn *= np.sqrt(freedom / rng.chisquare(freedom, (count, 1, 1))).astype(F.dtype)
        drawn += F
    else:  # nothing is known of the noise, so whole rows are drawn, as weights
        picks = rng.integers(len(Y), size=shape[:2]) + len(Y) * np.arange(count)[:, None]
        times = np.bincount(picks.ravel(), minlength=picks.size).reshape(count, -1, 1)
        return np.where(times > 0, Y, np.nan), np.maximum(times, 1) * weights
    return drawn if present.all() else np.where(present, drawn, np.nan), given


def _residuals(
    fit: FitRecord,
    problem: Problem,
    own: Array,
    weights: Array,
    rng: np.random.Generator,
    count: int,
) -> Array:
    """From the fit's `own`, enlarged by what it took from them."""
    found, shape = fit.uncertainty, (count, *own.shape)
    if found.robust is not None:  # the noise differs between rows, so each keeps its own
        leverage: Any = 0
        if found.noise is not None:
            errors = output_errors(fit.model, fit, covariance_of(fit), problem.objective.examples.X)
            leverage = np.minimum(
                weights * (errors**2 / found.noise.variance).reshape(own.shape), 0.95
            )
        return np.asarray(own / (1 - leverage) * rng.choice([-1.0, 1.0], (count, len(own), 1)))
    lines, white = dict(found.goodness), own * np.sqrt(weights)
    white *= np.sqrt(lines["targets"] / lines["degrees of freedom"])
    if found.noise is not None:
        white -= np.nanmean(white, axis=0)
    if not np.isnan(white).any():  # whole rows keep the outputs' correlation
        kind = np.uint16 if len(white) <= 2**16 else np.intp  # which is quicker to draw
        drawn = white.take(rng.integers(len(white), size=shape[:2], dtype=kind), axis=0)
        return drawn if problem.objective.examples.weights is None else drawn / np.sqrt(weights)
    pools = [x[x == x] if (x == x).any() else x for x in white.T]
    return np.asarray(np.stack([rng.choice(x, shape[:2]) for x in pools], -1) / np.sqrt(weights))
