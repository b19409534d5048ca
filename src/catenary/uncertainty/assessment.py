"""Decides, at the end of training, which error bars can be trusted, and works those out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from catenary.engines.inputs import FLOAT64
from catenary.graph.primitives import Array
from catenary.models.costs import Cost, TracedCost
from catenary.models.structure import is_of_residuals, structure_of
from catenary.training import blas, curvature
from catenary.training.loop import Outcome, own_params
from catenary.training.objective import Objective
from catenary.training.quadratic import can_factor
from catenary.uncertainty import covariance, dispersion
from catenary.uncertainty.covariance import Minimum
from catenary.uncertainty.record import Noise, Uncertainty, variances_at
from catenary.uncertainty.targets import Targets

if TYPE_CHECKING:
    from catenary.uncertainty.residuals import Residuals

# With fewer rows for each parameter, a flexible model bends to the noise in a way that no
# linearization describes.
ROWS_PER_PARAMETER = 10
# A network at a minimum has also chosen where its units bend, which in simulations uses about half
# as much freedom again as its parameters do.
_ADAPTIVITY = 1.5
_MOST_PARAMETERS, _MOST_FOR_A_HESSIAN = 1000, 200
_SMALL_JOB = 5e7  # multiply-adds

_UNEQUAL = "The noise is not the same in all rows, so limits use the robust errors."
_DRIFTING = (
    "Neighbouring residuals are alike: the noise drifts, or the model misses a feature. "
    "Limits and bands use the robust errors, which allow for drift."
)
_UNDERSTATED = (
    "The residuals are {:.3g} times sigma, so limits and bands use errors that much wider."
)
_DISPERSED = "The targets do not scatter as counts would, so the errors come from the residuals."


def assess(
    objective: Objective,
    outcome: Outcome,
    validation: Objective | None,
    known_noise: bool,
    brief: bool = False,
    notes: tuple[str, ...] = (),
) -> Callable[[], Uncertainty]:
    """Reads the rows now, and returns the rest of the work, which can wait until it is wanted.

    An obstacle in `outcome` is the reason that the parameters have no errors. If `brief`, only the
    covariance is sure to be there.
    """
    targets = Targets(objective.examples)
    found = Uncertainty(
        reason="",
        usual_weight=None
        if brief or objective.examples.weights is None
        else targets.usual_weight(),
        known_noise=known_noise,
    )
    with np.errstate(all="ignore"):
        with blas.on_one_thread(blas.would_hinder(objective)):  # for the sake of the next fit
            found = _with_covariance(found, objective, outcome, targets, brief)
        predicts_targets = len(targets.counts) == objective.model.output_size.dim
        rows = None
        if found.noise is None and predicts_targets and not (objective.cost.link or brief):
            rows = _rows_to_score(found, objective, outcome, validation, targets)
    found = found._replace(notes=notes + found.notes)
    return functools.partial(_scored, found, rows, objective.model.is_complex)


@np.errstate(all="ignore")
def _scored(found: Uncertainty, rows: Residuals | None, in_pairs: bool) -> Uncertainty:
    if rows is None:
        return found
    from catenary.uncertainty import variance  # which most fits never need

    return variance.scored(found, rows, in_pairs)


def _with_covariance(
    found: Uncertainty, objective: Objective, outcome: Outcome, targets: Targets, brief: bool
) -> Uncertainty:
    model, cost, count = objective.model, objective.cost, objective.model.param_size.dim
    if not (cost.curved or cost.partly_curved):
        return found._replace(reason=f"{cost} has no curvature to measure errors by.")
    network, params = structure_of(model).is_network, outcome.params.astype(FLOAT64)
    by_residuals = not isinstance(cost, TracedCost) or is_of_residuals(cost)
    if (network or not by_residuals) and targets.counts.sum() < ROWS_PER_PARAMETER * count:
        return found._replace(
            reason=f"With {count:,} parameters for {targets.counts.sum():,} targets, errors "
            "from the curvature would be too small."
        )
    # Where the cost is not that of residuals, the model's second derivatives do not average out.
    exact = not by_residuals and not network and not structure_of(model).is_linear
    if objective.dtype != FLOAT64 or outcome.quadratic is None:
        objective = replace(objective, dtype=FLOAT64, engine="auto")
    if exact and count > _MOST_FOR_A_HESSIAN:
        return found._replace(reason=f"The Hessian of {count:,} parameters would take too long.")
    if outcome.quadratic is not None and not exact:
        minimum: Minimum | None = Minimum(objective, params, outcome.quadratic)
    elif not exact and (network or not _is_affordable(objective, outcome)):
        return found._replace(
            reason="For a model of this kind and size, only LevenbergMarquardt finds the curvature."
        )
    else:
        minimum = Minimum.at(replace(objective, calls=1), params, exact)
    if minimum is None:
        return found._replace(
            reason="The model has no finite derivatives at the fitted parameters."
        )
    if outcome.obstacle:
        return found._replace(reason=outcome.obstacle, covariance=minimum.unknown())
    return _at_minimum(found._replace(bands=not network), minimum, outcome, targets, brief)


def _is_affordable(objective: Objective, outcome: Outcome) -> bool:
    """Whether one Gauss-Newton matrix is cheap, in itself or beside the training."""
    count, outputs = objective.model.param_size.dim, objective.model.output_size.dim
    rows = len(objective.examples)
    summing, factoring = rows * outputs * count**2, 50 * count**3
    small = summing + factoring / 10 <= _SMALL_JOB
    modest = summing / 10 + factoring <= outcome.epochs * rows * count
    return count <= _MOST_PARAMETERS and (small or modest)


def _at_minimum(
    found: Uncertainty, minimum: Minimum, outcome: Outcome, targets: Targets, brief: bool
) -> Uncertainty:
    objective, known, cost = minimum.objective, found.known_noise, minimum.objective.cost
    freedom, noise, may_widen = float(targets.counts.sum() - minimum.used), None, False
    counting = dispersion.counting(minimum, targets) if cost.link else None
    if freedom < 1e-6 and not (known and can_factor(objective)) and not counting:
        reason = "The fit has no degrees of freedom left to measure the noise by."
        return found._replace(reason=reason, covariance=minimum.unknown(), bands=False)
    if can_factor(objective):
        root, noise = covariance.of_squared_error(minimum, targets, known)
    elif counting:
        root = covariance.of_likelihood(minimum, targets, counting == "trials")
    elif not cost.link and _rests_on_few_rows(minimum):
        reason = f"Too few rows lie where {cost} is curved to measure errors by."
        return found._replace(reason=reason, bands=False)
    else:
        plain = isinstance(cost, TracedCost) and freedom >= ROWS_PER_PARAMETER * minimum.used
        root = covariance.sandwich(minimum, targets, leveraged=not plain)
        may_widen = plain and found.bands and is_of_residuals(cost)
    settled = outcome.quadratic is not None and outcome.status == "converged"
    if not (settled or minimum.is_reached(root)) or not np.isfinite(root).all():
        reason = (
            "Training ended away from the minimum of the cost, where standard errors do not hold. "
            "To reach it, call resume with trainer=ct.LevenbergMarquardt() and no validation."
        )
        return found._replace(reason=reason, bands=False)
    student = 0.0 if counting else freedom if noise is None else noise.freedom.min()
    found = found._replace(covariance=minimum.covariance(root, float(student)))
    if brief:
        return found
    mean_cost = minimum.quadratic.cost - objective.penalty_at(minimum.params)
    total = mean_cost * objective.units.cost * len(objective.examples) * targets.mean_weight
    robust = covariance.widened(minimum, targets, root) if may_widen else None
    notes = [_UNEQUAL] * (robust is not None) + [_DISPERSED] * bool(cost.link and not counting)
    found = found._replace(
        reason="" if found.bands else "A network's errors include a bias that is not known.",
        noise=noise if found.bands else None,
        goodness=_goodness(objective, targets, total, freedom, noise, known),
        robust=None if robust is None else minimum.in_own_params(robust),
        notes=tuple(notes),
        misfit=misfit(cost, total, noise, known, targets.counts, objective.model.is_complex),
    )
    return _allowing_for_residuals(allowing_for_low_sigma(found), minimum, targets, root)


def _allowing_for_residuals(
    found: Uncertainty, minimum: Minimum, targets: Targets, root: Array
) -> Uncertainty:
    """For least squares: with robust errors, if the residuals show drifting or unequal noise."""
    if found.noise is None or not root.size:
        return found
    from catenary.uncertainty import ordering, residuals, variance  # a small fit may need none

    if (rows := residuals.of_least_squares(minimum)) is None:
        return found
    objective, in_pairs = minimum.objective, minimum.objective.model.is_complex
    units = found.noise.variance * covariance.whitening_of(objective, targets)
    root, stretch = root * found.excess, None
    if ordering.may_drift(minimum, rows):
        from catenary.uncertainty import serial

        if drift := serial.drift_of(minimum, rows, units * found.excess**2, targets.counts):
            stretch, rows = drift.stretch, replace(rows, copies=drift.copies)
            found = found._replace(
                robust=minimum.stretched(root, stretch),
                drift_freedom=drift.freedom,
                notes=(*found.notes, _DRIFTING),
            )
    found = variance.with_variances(found, rows, in_pairs)
    if found.variances:
        own = units * variances_at(found.variances, rows.X, rows.predictions, in_pairs)
        middle = variance.middle(rows, own) / len(objective.examples)
        found = found._replace(
            band_root=minimum.stretched(minimum.inverse @ covariance.root_of(middle), stretch)
        )
    elif found.known_noise or not dispersion.is_unequal(minimum, rows):
        return found
    if (robust := covariance.widened(minimum, targets, root)) is None:
        return found
    return found._replace(robust=minimum.stretched(robust, stretch), notes=(*found.notes, _UNEQUAL))


def allowing_for_low_sigma(found: Uncertainty) -> Uncertainty:
    """With robust errors that go by the residuals, if those are plainly greater than `sigma`."""
    lines = dict(found.goodness)
    if found.covariance is None or "reduced chi-square" not in lines:
        return found
    if (excess := dispersion.excess(lines["chi-square"], lines["degrees of freedom"])) == 1:
        return found
    notes = (*found.notes, _UNDERSTATED.format(excess))
    return found._replace(robust=found.covariance.root * excess, notes=notes)


def _rests_on_few_rows(minimum: Minimum) -> bool:
    """As Huber's curvature does, when `delta` is far below the noise."""
    if not is_of_residuals(minimum.objective.cost):
        return not minimum.inverse.size
    ((total, squares, *_),) = minimum.objective.run(curvature.curvature_moments, minimum.params)
    rows = len(minimum.objective.examples)
    return bool(dispersion.rests_on_few_rows(total, squares, rows, minimum.used))


def _goodness(
    objective: Objective,
    targets: Targets,
    total: float,
    freedom: float,
    noise: Noise | None,
    known: bool,
) -> tuple[tuple[str, float], ...]:
    lines = {"targets": float(targets.counts.sum()), "degrees of freedom": freedom}
    if noise is not None and known:
        lines |= chi_square_lines(2 * total, freedom)
    elif noise is not None:
        squares = np.where(noise.freedom > 0, noise.variance, 0)
        left, spread = (
            squares * np.minimum(noise.freedom, targets.counts),
            targets.squares_about_the_mean(),
        )
        if objective.model.is_complex:
            squares, spread = squares[::2], spread[::2] + spread[1::2]
            left = squares * noise.freedom[::2]
        lines |= residual_lines(squares, 1 - left / spread)
    elif objective.cost.link == "exp":
        perfect = targets.summed(lambda w, y: w * (y - y * np.log(np.where(y > 0, y, 1)))).sum()
        lines["deviance"] = 2 * (total - float(perfect))
    elif objective.cost.link:
        lines["log-likelihood"] = -total
    return tuple((name, x) for name, x in lines.items() if math.isfinite(x))


def misfit(
    cost: Cost, total: float, noise: Noise | None, known: bool, counts: Array, in_pairs: bool
) -> float | None:
    """As in `Uncertainty`, from the `total` cost. `noise` is None except for squared error."""
    if cost.link or noise is None or known:
        return 2 * float(total) if cost.link or noise is not None else None
    found = 0.0
    for count, own, freedom in zip(*(x.tolist() for x in (counts, *noise)), strict=True):
        if squares := own * min(freedom / (1 + in_pairs), count):
            found += count * math.log(squares / count)
        elif count:
            return -math.inf
    return found


def chi_square_lines(chi_square: float, freedom: float) -> dict[str, float]:
    reduced = chi_square / freedom if freedom > 0 else math.nan
    return {"chi-square": chi_square, "reduced chi-square": reduced}


def residual_lines(variances: Array, explained: Array) -> dict[str, float]:
    lines = {}
    for k in range(len(variances) if len(variances) <= 10 else 0):
        suffix = f" of output {k}" if len(variances) > 1 else ""
        lines[f"residual deviation{suffix}"] = math.sqrt(variances[k])
        lines[f"R²{suffix}"] = float(explained[k])
    return lines


def _rows_to_score(
    found: Uncertainty,
    objective: Objective,
    outcome: Outcome,
    validation: Objective | None,
    targets: Targets,
) -> Residuals | None:
    """Errors on the validation rows, or else on the training rows, as if each were left out."""
    from catenary.uncertainty import residuals  # which a small fit may never need

    count, outputs = len(outcome.params), len(targets.counts)
    plenty = targets.counts.min() * outputs >= ROWS_PER_PARAMETER * count
    # Validation rows come without the sigma that a pair (X, y) would need.
    comparable = validation and (validation.examples.weights is not None or not found.known_noise)
    if validation and comparable and (len(validation.examples) >= 100 or not plenty):
        params = own_params(objective, outcome.params)
        return residuals.at_random(validation, params, found.usual_weight)
    if not plenty:
        return None
    # The average leverage. Each row's own, from the Jacobian, covers no better and costs more.
    leverage = count / outputs / targets.counts
    if outcome.status == "converged" or outcome.quadratic is not None:
        leverage = leverage * _ADAPTIVITY
    rows = residuals.at_random(objective, outcome.params, None)
    return replace(rows, errors=rows.errors / (1 - leverage))
