"""Looks at where training ended, whatever the trainer, for signs that the answer is useless.

A cause has no Python in it, so that the command line can show it beside a remedy of its own.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.samples import sample_of
from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import read_rows
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.models.linearity import linear_positions, stepped_positions
from catenary.models.structure import structure_of
from catenary.training import baseline, curvature, symptoms
from catenary.training.loop import Outcome, Status
from catenary.training.objective import Objective
from catenary.training.quadratic import output_axes
from catenary.training.second_order import many_classes
from catenary.training.second_order.solver import ended, has_curvature
from catenary.training.symptoms import MUCH_SIGNAL, NOTHING, WORSE

_SAMPLE_ENTRIES, _SAMPLE_ROWS = 2**18, 2**15
_NEAR = 1e-4  # in R²
_FEW_STEPS, _FAR_WORSE = 100, -100
_FAR_FROM_ZERO = 30  # in deviations of an input
_EXTREME = 1e100  # a parameter's size, or its inverse, not far short of where squares overflow
_MOST_PARAMETERS = 300  # for which the Jacobian's rank is looked at
_START = "Give a better start, on the scale of the data, or bound the parameters with ct.Param."


class Diagnosis(NamedTuple):
    """A `status` replaces the trainer's. A fit that is `wrong` gets no error bars.

    Another start may do better for one that is `doubtful`, even if this one `is_minimum`.
    """

    cause: str = ""
    remedy: str = ""
    status: Status | None = None
    wrong: bool = False
    doubtful: bool = False
    is_minimum: bool = False

    @property
    def message(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


@np.errstate(all="ignore")
def diagnose(
    objective: Objective, outcome: Outcome, start: Array, steps: float, naive: bool | None = None
) -> Diagnosis:
    """`start` is in the objective's coordinates. `steps` counts small steps.

    `naive` is None unless other starts may be searched for, and then says whether this one was.
    """
    point = _FinalPoint(objective, outcome)
    if naive is None:
        return _diagnosis(point, outcome, start, steps)
    point.free &= ~(stepped := stepped_positions(objective.model))  # the search moves these
    found = _diagnosis(point, outcome, start, steps)
    doubtful = bool(found.cause or outcome.status != "converged" or np.count_nonzero(stepped))
    turned = not doubtful and _has_turned(objective, start, point.params)
    if not doubtful and (naive or turned or point.explained < symptoms.CONVINCING):
        count = len(objective.examples) * objective.examples.Y.shape[1]
        doubtful = bool(
            symptoms.is_doubtful(point.explained, point.autocorrelation, count, naive, turned)
        )
    is_minimum = doubtful and outcome.status == "converged" and point.pins_every_parameter()
    return found._replace(doubtful=doubtful, is_minimum=is_minimum)


def _has_turned(objective: Objective, start: Array, params: Array) -> bool:
    if not np.count_nonzero(start * params < 0):  # which spares most fits a walk over the graph
        return False
    return bool(symptoms.has_turned(start, params, linear_positions(objective.model)))


def _diagnosis(point: _FinalPoint, outcome: Outcome, start: Array, steps: float) -> Diagnosis:
    objective = point.whole
    model, converged = objective.model, outcome.status == "converged" and not outcome.picked
    curve = structure_of(model).is_curve(objective.cost)
    if converged and not structure_of(model).is_network and point.is_short_of_a_minimum():
        cause = "The steps met the tolerance, but this is not a minimum."
        return Diagnosis(cause, "Lower the tolerance, or use ct.LevenbergMarquardt().", "limit")
    if not curve and not structure_of(model).is_network and (converged or outcome.obstacle):
        if (
            structure_of(model).is_formula
            and (column := point.column_that_hides_a_parameter()) is not None
        ):
            raise DataError(_offset_message(point.sample.examples, column))
        return Diagnosis()  # the cost is convex, so no other parameters would do better
    if steps < _FEW_STEPS and not converged and point.explains_more_than(_FAR_WORSE):
        return Diagnosis()  # it has hardly left its start, as in a loop round `resume`
    column = point.column_that_strains_a_parameter() if curve else None
    if column is not None and (not converged or point.without_influence().any()):
        cause = "The fit did not converge."
        remedy = _offset_message(point.sample.examples, column, "hold the formula's terms")
        return Diagnosis(cause, remedy, "limit", wrong=True)
    if curve and np.count_nonzero(lost := point.without_influence()):
        cause = (
            f"The fit does not depend on {_named(objective, lost)}, which ran away, never moved, "
            "or lies at the edge of the formula's domain."
        )
        return Diagnosis(cause, _START, "degenerate", wrong=point.explained < NOTHING)
    if (explained := point.explained) < WORSE:
        remedy = _START if curve else "Train for longer, change the rate, or leave out `start`."
        cause = f"The fit is worse than a constant (R² = {explained:.3g})."
        return Diagnosis(cause, remedy, "degenerate", wrong=True)
    if not curve:
        return Diagnosis()
    if np.count_nonzero(merged := point.merged(start.astype(FLOAT64))):
        cause = f"The fit ended where {_named(objective, merged)} cannot be told apart."
        column = point.column_that_hides_a_parameter()
        remedy = _START if column is None else _offset_message(point.sample.examples, column)
        return Diagnosis(cause, remedy, "degenerate")
    if (converged or explained < NOTHING) and (left := point.signal_left()):
        cause = (
            f"The fit leaves {min(left, 1):.0%} of the targets' variance as a pattern in its "
            "residuals, so it is a local minimum or the formula does not suit the data."
        )
        useless = bool(symptoms.is_useless(explained, left))
        return Diagnosis(cause, _START, "degenerate" if useless else None, wrong=useless)
    return Diagnosis()


def _named(objective: Objective, positions: Array) -> str:
    names = [objective.model.param_layout.label(k) for k in np.flatnonzero(positions)[:1000]]
    names = [*names[:5], f"{len(names) - 5} more"] if len(names) > 6 else names
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _offset_message(
    examples: Examples, column: int, task: str = "tell the formula's terms apart"
) -> str:
    x = read_rows(examples.X, slice(None), FLOAT64)[:, column]
    return (
        f"Input {column} lies so far from 0, beside its range of {np.ptp(x):.3g}, that float64 "
        f"cannot {task}. Subtract an offset from it, such as {x.min():.12g}."
    )


class _FinalPoint:
    """The point at which training ended. Cheap signs clear a good fit before any work is done."""

    def __init__(self, objective: Objective, outcome: Outcome) -> None:
        self.whole = objective
        plain = objective.dtype == FLOAT64 and not objective.strength
        self.objective = objective if plain else replace(objective, dtype=FLOAT64, strength=0.0)
        self._given, self.quadratic = outcome.params, outcome.quadratic
        self.cost = outcome.cost - objective.penalty_at(self._given)
        limits, self.free = objective.limits, np.ones(len(self._given), bool)
        if limits is not None:
            self.free = ~limits.fixed & (limits.low < self.params) & (self.params < limits.high)

    @cached_property
    def params(self) -> Array:
        return self._given.astype(FLOAT64, copy=False)

    @cached_property
    def sample(self) -> Objective:
        examples = self.objective.examples
        outputs = 4 * self.objective.model.output_size.dim  # each of which is read many times
        width = max(examples.X.shape[1], outputs, min(len(self._given), 1024))
        sample = sample_of(examples, min(max(_SAMPLE_ENTRIES // width, 64), _SAMPLE_ROWS))
        if sample is examples:
            return self.objective
        return replace(self.objective, examples=sample, engine="numpy")

    @cached_property
    def _baseline(self) -> baseline.Baseline | None:
        return baseline.of(self.sample)

    def explains_more_than(self, share: float) -> bool:
        """For a share so low that the reported cost and a sample are enough to clear a fit."""
        found = self._baseline
        return found is None or found.explained(self.cost) > share or self.explained > share

    @cached_property
    def explained(self) -> float:
        """R², or its like for another cost: 0 for the best constant, and 1 for a perfect fit."""
        found = self._baseline
        if found is None or (share := found.explained(self.cost)) >= 1 - MUCH_SIGNAL:
            return 1.0 if found is None else share
        if self.objective.structure.is_network and share >= 0:
            return share
        # That cost may be an epoch's mean, and a sample can miss the rows that matter most.
        whole = found if self.sample is self.objective else found.on(self.objective)
        dtype = self.whole.dtype if self.objective.structure.is_network else FLOAT64
        return whole.explained(replace(self.objective, dtype=dtype).value(self.params))

    def is_short_of_a_minimum(self) -> bool:
        """For a trainer that judged by the length of a step or a gradient, which have units."""
        if self.quadratic is not None or len(self.params) > _MOST_PARAMETERS:
            return False
        whole, found = replace(self.whole, dtype=FLOAT64), self._baseline
        if found is None or not has_curvature(whole, self.params):
            return False
        if many_classes.applies(whole.model, whole.cost):
            blocks = many_classes.Blocks(whole := replace(whole, calls=200))
            gain = blocks.update(self.params, whole.value_and_gradient(self.params)[1])
        else:
            gain = whole.value(self.params) - whole.value(ended(whole, self.params))
        return gain > _NEAR * (found.cost - found.perfect)

    def _outputs(self, params: Array) -> Array:
        return self.sample.run(curvature.weighted_outputs, params)[0]

    @cached_property
    def _residuals(self) -> Array | None:
        """Times the roots of the weights. None unless the outputs should match the targets."""
        examples, outputs = self.sample.examples, self.objective.model.output_size.dim
        if examples.Y.shape[1] != outputs or self._baseline is None:
            return None
        known = None if self.quadratic is None else self.quadratic.by_row
        if known is not None and self.sample is self.whole and known.all():
            return np.asarray(known.reshape(-1, outputs) * math.sqrt(len(examples)))
        weights, errors = self.sample.run(curvature.residuals, self.params)
        return np.where(weights > 0, errors * np.sqrt(weights), np.nan)

    def without_influence(self) -> Array:
        """The parameters that could go much further to no effect, or are at a domain's edge."""
        params, quadratic = self.params, self.quadratic
        if quadratic is not None:
            size = math.sqrt(abs(quadratic.cost))
            if not np.count_nonzero(
                symptoms.seems_faint(params, quadratic.norms, size) & self.free
            ):
                return np.zeros(len(params), bool)
        outputs, norms = self._outputs(params), curvature.sensitivities(self.sample, params)
        size = _length(outputs if self._residuals is None else self._residuals)
        size = max(size, 1e-9 * _length(outputs))
        lost = self.free & (norms == 0)
        if lost.any() and self.sample is not self.objective:
            lost &= curvature.sensitivities(self.objective, params) == 0
        for k in np.flatnonzero(
            self.free & (norms > 0) & symptoms.seems_faint(params, norms, size)
        )[:50]:
            step = np.where(np.arange(len(params)) == k, size / norms[k], 0)
            changes = [self._outputs(params + x) - outputs for x in (step, -step)]
            lost[k] = any(
                np.isnan(x).any() or symptoms.is_unmoved(_length(x), size) for x in changes
            )
        return np.asarray(lost)

    @cached_property
    def _rank(self) -> int:
        """How many combinations of the free parameters the data determine here."""
        count = np.count_nonzero(self.free)
        if self.quadratic is not None:
            free = slice(None) if count == len(self.free) else self.free
            spectrum = self.quadratic.spectrum(free, self.quadratic.unit_scale)
            return int(np.count_nonzero(spectrum.resolved))
        if count > _MOST_PARAMETERS:
            return int(count)
        return int(output_axes(self.objective, self.params, self.free).shape[1])

    def _sees_more(self, params: Array, columns: Array | None = None) -> bool:
        """Whether the rank is higher at `params`, with those `columns` of X moved near to 1."""
        sample = self.sample
        if self._rank == np.count_nonzero(self.free) or len(params) > _MOST_PARAMETERS:
            return False
        if columns is not None and sample.structure.is_untraced:
            return False  # the function may be made for these very inputs
        if columns is not None:
            X = read_rows(sample.examples.X, slice(None), FLOAT64).copy()
            moved = X[:, columns]
            X[:, columns] = 0.5 + 2 * (moved - moved.min(axis=0)) / np.ptp(moved, axis=0)
            sample = replace(sample, examples=replace(sample.examples, X=X))
        return bool(output_axes(sample, params, self.free).shape[1] > self._rank)

    @cached_property
    def _remoteness(self) -> Array:
        """Of each input that varies and is no index, how many deviations it lies from 0."""
        X = read_rows(self.sample.examples.X, slice(None), FLOAT64)
        remoteness = np.where(np.ptp(X, axis=0) > 0, abs(X.mean(axis=0)) / X.std(axis=0), np.nan)
        remoteness[list(self.objective.model.predictor.index_columns)] = np.nan
        return remoteness

    def column_that_hides_a_parameter(self) -> int | None:
        """An input whose distance from 0 is what keeps the rank down."""
        if self._rank == np.count_nonzero(self.free):
            return None
        far = np.flatnonzero(self._remoteness > _FAR_FROM_ZERO)
        params = np.where(self.free & (self.params == 0), 1, self.params)
        if len(far) and self._sees_more(params, far):
            return int(far[self._remoteness[far].argmax()])
        return None

    def column_that_strains_a_parameter(self) -> int | None:
        """An input far from 0 beside an extreme parameter, as in `a * exp(r * year)`."""
        if all(
            not x or 1 / _EXTREME <= abs(x) <= _EXTREME for x in self.params[self.free].tolist()
        ):
            return None
        remoteness = np.nan_to_num(self._remoteness)
        return int(remoteness.argmax()) if remoteness.max() > _FAR_FROM_ZERO else None

    def merged(self, start: Array) -> Array:
        """Which parameters the data cannot separate here, though they could elsewhere."""
        merged = np.zeros(len(start), bool)
        if self._rank == np.count_nonzero(self.free):
            return merged
        plain = np.where(self.free, 1 + np.cos(np.arange(len(start))) / 2, self.params)
        if self._sees_more(start) or self._sees_more(plain, np.flatnonzero(self._remoteness >= 0)):
            seen = output_axes(self.objective, self.params, self.free)[:, : self._rank]
            seen = seen * curvature.sensitivities(self.objective, self.params)[:, None]
            merged = self.free & (((seen / np.linalg.norm(seen, axis=0)) ** 2).sum(1) < 1 - 1e-6)
        return merged

    def pins_every_parameter(self) -> bool:
        return self._rank == np.count_nonzero(self.free) and not self.without_influence().any()

    def signal_left(self) -> float:
        """The share of the targets' variance that neighbouring residuals share, if it is large."""
        if self.explained > 1 - MUCH_SIGNAL:
            return 0.0
        return float(symptoms.signal_left(self.autocorrelation, self.explained))

    @cached_property
    def autocorrelation(self) -> float:
        """It is measured along each input, for each output, and the greatest counts."""
        alike, X = 0.0, read_rows(self.sample.examples.X, slice(None), FLOAT64)
        for x in () if self._residuals is None else X.T[:20]:
            for residuals in np.asarray(self._residuals)[np.argsort(x, kind="stable")].T[:20]:
                present = residuals[residuals == residuals]
                centred = present - present.sum() / len(present)
                alike = max(alike, float(symptoms.of_centred(centred, len(present))))
        return alike


def _length(rows: Array) -> float:
    """The root mean square length, without the entries that are missing."""
    return math.sqrt(np.nansum(rows * rows) / len(rows))
