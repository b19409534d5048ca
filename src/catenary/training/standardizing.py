"""Finds coordinates in which the data's units do not matter to training.

A layer's inputs are scaled by what arrives at it in the data's units. Its outputs start at the
constant that suits the cost best, and are scaled by how far the cost lets them move.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from catenary.algebra.costs import TracedCost, squared_error
from catenary.algebra.custom import Formula
from catenary.algebra.examples import Examples
from catenary.algebra.inputs import FLOAT64
from catenary.algebra.model import Model
from catenary.algebra.objective import Objective, row_gradients
from catenary.algebra.plain import Dropout
from catenary.algebra.units import Scaling, StageUnits, Units, stages_of, with_stages
from catenary.algebra.wrappers import Named, WithDerivative, frozen
from catenary.engines.kernel import read_rows
from catenary.graph.primitives import Array
from catenary.training import natural_scales
from catenary.training.moments import Spread, spread_of
from catenary.training.samples import representative, sample_of
from catenary.training.skeleton import Site, Skeleton, skeleton_of
from catenary.training.structure import is_formula, is_of_residuals

_FLOAT32_OFFSET = 256  # deviations from 0, past which a folded bias cancels too many digits
_ARRIVAL_ROWS, _ARRIVAL_ENTRIES = 2**13, 2**21  # for what is no plain column of X
_ONE_BY_ONE = 64  # parameters, up to which each is given its scale apart


def standardized(objective: Objective, keep_dtype: bool) -> Objective:
    """The same objective, in standardized coordinates, and in float64 if they need it."""
    if is_formula(objective.model):
        return objective
    with np.errstate(all="ignore"):
        units = _Standardizer(objective).units()
    keep_dtype = keep_dtype or objective.dtype == FLOAT64 or _fits_float32(objective.model, units)
    return replace(objective, units=units, dtype=objective.dtype if keep_dtype else FLOAT64)


@np.errstate(all="ignore")
def with_step_sizes(objective: Objective, start: Array) -> Objective:
    """For trainers that take steps of one length: each formula's parameters in their own units."""
    model, units = objective.model, objective.units
    places = [range(at, at + x.param_size.dim) for x, at in stages_of(model) if type(x) is Formula]
    positions = np.sort([k for place in places for k in place]).astype(int)
    if not 0 < len(positions) <= _ONE_BY_ONE:
        return objective
    own = units.folded(model, start)

    def held(number: int, stage: Model) -> Model:
        at, count = stages_of(model)[number][1], stage.param_size.dim
        return (
            frozen(stage, own[at : at + count]) if count and type(stage) is not Formula else stage
        )

    trial = _trial(objective, with_stages(model, held), representative(objective.examples))
    found, costs = natural_scales.scales(trial, own[positions], np.arange(len(positions))[:, None])
    sizes = np.ones(len(start))
    sizes[positions] = np.where(found > 0, found, np.where(own[positions], abs(own[positions]), 1))
    unit = costs.max() if is_formula(model) and costs.any() else units.cost
    return replace(objective, units=replace(units, sizes=sizes, cost=float(unit)))


def target_weights(examples: Examples) -> Array:
    """Weights that measure each target in its own standard deviations."""
    spread = spread_of(examples.Y, examples, has_gaps=True)
    sizes = np.where(spread.deviation > 0, spread.deviation, abs(spread.mean))
    return np.asarray(np.where(sizes > 0, sizes, 1) ** -2.0)


def _trial(objective: Objective, model: Model, sample: Examples) -> Objective:
    return Objective(
        model,
        objective.cost,
        0.0,
        sample,
        FLOAT64,
        target_weights=objective.target_weights,
        engine="numpy",
    )


def _nonzero(scale: Array, mean: Array) -> Array:
    """A constant target needs next to nothing beside its centre."""
    return np.where(scale > 0, scale, 1e-6 * np.maximum(abs(mean), 1e-6))


class _Standardizer:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.examples, model = objective, objective.examples, objective.model
        while isinstance(model, Named):
            model = model.inner
        # Derivatives follow from their values' units, and tell the weight of a constant column.
        self.has_derivatives = isinstance(model, WithDerivative)
        self.model = model.inner if isinstance(model, WithDerivative) else model
        self.skeleton: Skeleton = skeleton_of(self.model)
        self.shifts = np.zeros(self.skeleton.count, bool)  # which constants can leave 0
        for site in self.skeleton.sites:
            self.shifts[site.positions] = site.stage._scales_outputs and self._can_shift(site)
        self._columns: Spread | None = None

    def _can_shift(self, site: Site) -> bool:
        shift = site.stage._shift
        return shift is not None and not (shift.penalized and self.objective.strength)

    @property
    def columns(self) -> Spread:
        if self._columns is None:
            objective, examples = self.objective, self.examples
            self._columns = spread_of(
                examples.X, examples, False, objective.engine, objective.threads
            )
        return self._columns

    def units(self) -> Units:
        skeleton, (centres, factors, unit) = self.skeleton, self._outputs()
        X, spreads = self._arrivals(centres)
        inputs = [
            x and self._input_scaling(site, x)
            for site, x in zip(skeleton.sites, spreads, strict=True)
        ]
        if skeleton.mixes:  # a layer whose output is added to the data takes on their units
            read = [
                0 if x is None else x.factor * site.varies * site.stage._scales_inputs
                for site, x in zip(skeleton.sites, inputs, strict=True)
            ]
            influences = skeleton.influences(centres, X[:256], read)
            factors = np.where((factors == 0) & (influences > 0), 1 / influences, factors)
        stages = []
        for site, scaling in zip(skeleton.sites, inputs, strict=True):
            centre, factor, outputs = centres[site.positions], factors[site.positions], None
            if isinstance(site.stage, Dropout):
                outputs = scaling
            elif site.stage._scales_outputs and (centre.any() or factor.any()):
                outputs = Scaling(centre, np.where(factor > 0, factor, 1))
            if scaling or outputs:
                stages.append(StageUnits(site.number, scaling, outputs))
        return Units(tuple(stages), unit if 0 < unit < math.inf else 1.0)

    # The inputs.

    def _arrivals(self, centres: Array) -> tuple[Array, list[Spread | None]]:
        """Some rows of X, and the spread of what arrives at each site that needs it."""
        skeleton, X, arrivals = self.skeleton, np.empty((0, 0)), list[Array]()
        sites = skeleton.sites
        drops = [isinstance(site.stage, Dropout) for site in sites]
        needed = [
            (site.stage._scales_inputs and not site.hidden.all())
            or (drop and (centres.any() or site.varies.any()))
            for site, drop in zip(sites, drops, strict=True)
        ]
        plain = [(site.columns >= 0).all() for site in sites]
        if skeleton.mixes or any(a and not b for a, b in zip(needed, plain, strict=True)):
            width = sum(len(site.columns) for site in sites)
            count = min(max(_ARRIVAL_ENTRIES // width, 256), _ARRIVAL_ROWS)
            sample = sample_of(self.examples, count)
            X = read_rows(sample.X, slice(None), FLOAT64)
            arrivals, at_zero = skeleton.run(centres, X)[1:], skeleton.run(0 * centres, X[:1])[1:]
        found = list[Spread | None]()
        for k, site in enumerate(sites):
            if not needed[k] or plain[k]:
                found.append(
                    Spread(*(x[site.columns] for x in self.columns)) if needed[k] else None
                )
                continue
            rows = np.nan_to_num(arrivals[k].reshape(-1, len(site.columns)), True, 0, 0, 0)
            weights = (
                sample.weights
                if sample.weights is None
                else sample.weights.repeat(len(rows) // len(X), axis=0)
            )
            spread = spread_of(rows, Examples(rows, rows, weights))
            if (direct := site.columns >= 0).any():  # all the rows tell more of a rare column
                shift = rows[0] - X[0, site.columns]
                exact = self.columns._replace(mean=self.columns.mean)
                spread = Spread(
                    *(
                        np.where(direct, a[site.columns], b)
                        for a, b in zip(exact, spread, strict=True)
                    )
                )
                spread = spread._replace(mean=spread.mean + np.where(direct, shift, 0))
            usual = site.hidden & (rows[0] == at_zero[k].reshape(-1, len(site.columns))[0])
            found.append(spread._replace(mean=np.where(usual, 0, spread.mean)))
        return X, found

    def _input_scaling(self, site: Site, spread: Spread) -> Scaling | None:
        if isinstance(site.stage, Dropout):  # an entry that is dropped goes to its mean, not to 0
            return Scaling(spread.mean, np.ones(len(spread.mean))) if spread.mean.any() else None
        centred = self._can_shift(site)
        scale = spread.scale(centred)
        # A column that seldom leaves its usual value is scaled by how far it goes when it does.
        rarity = np.sqrt(np.minimum(1, 2 * spread.unusual))
        rarity = np.where(not centred and abs(spread.mean) > spread.deviation, 1, rarity)
        # Only of a column of X is it certain that it is constant, and so should have no weight.
        idle = (site.columns >= 0) & (not self.has_derivatives and not self.skeleton.mixes)
        factor = np.where((scale > 0) & ~site.hidden, rarity / scale, ~idle)
        return Scaling(spread.mean * centred, factor)

    # The outputs.

    def _outputs(self) -> tuple[Array, Array, float]:
        """For each constant, its centre and its factor, or 0. Last comes the unit of the cost."""
        cost, skeleton = self.objective.cost, self.skeleton
        centres, factors = np.zeros((2, skeleton.count))
        if cost.link in ("logistic", "softmax") and not skeleton.output_varies:
            return centres, factors, 1.0  # classes have no units
        outputs, targets = self.objective.model.output_size.dim, self.examples.Y.shape[1]
        by_residuals = is_of_residuals(cost) or (cost.link == "exp" and outputs == targets)
        if not by_residuals or (self.has_derivatives and outputs != targets):
            sample = representative(self.examples)
            whole = skeleton_of(self.objective.model).model
            return self._searched(_trial(self.objective, whole, sample), sample.Y)
        spread = spread_of(self.examples.Y, self.examples, has_gaps=True)
        mean, deviation = self._wanted(spread, outputs // targets)
        body, link = self.model._split_link()
        logarithmic = link == cost.link == "exp" and body is not None
        sources = skeleton_of(body).sources if body and logarithmic else skeleton.sources
        direct = len(set(sources.tolist()) - {-1}) == len(sources) and self.shifts[sources].all()
        if direct and logarithmic and mean.all():
            centres[sources], factors[sources] = np.log(mean), np.minimum(deviation / mean, 1)
        elif direct and not logarithmic:
            centres[sources], factors[sources] = mean, deviation
        else:
            centres, factors, _ = self._matched(mean, deviation)
        return centres, factors, self._cost_unit(spread, centres, factors)

    def _wanted(self, spread: Spread, repeats: int) -> tuple[Array, Array]:
        """The mean and the deviation that each output should have."""
        mean, deviation = spread.mean.repeat(repeats), spread.deviation.repeat(repeats)
        if self.has_derivatives:
            values, size = self.model.output_size.dim, np.hypot(mean, deviation)
            slopes = size[values:].reshape(values, -1) * self.columns.deviation
            mean = mean[:values]
            deviation = np.maximum(deviation[:values], np.sqrt(np.mean(slopes**2, axis=1)))
        return mean, _nonzero(deviation, mean)

    def _matched(self, mean: Array, deviation: Array) -> tuple[Array, Array, float]:
        """By least squares, on a sample whose targets are moved to have just these moments."""
        sample = representative(self.examples)
        Y = sample.Y[:, : len(mean)] if self.has_derivatives else sample.Y
        Y = Y.repeat(len(mean) // Y.shape[1], axis=1)
        usable = Y.std(axis=0) > 1e-12 * abs(Y.mean(axis=0))
        Y = np.where(usable, Y, np.arange(len(Y))[:, None] % 2)
        Y = mean + deviation * (Y - Y.mean(axis=0)) / Y.std(axis=0)
        trial = _trial(self.objective, self.skeleton.model, Examples(sample.X, Y))
        return self._searched(replace(trial, cost=squared_error, target_weights=deviation**-2), Y)

    def _searched(self, trial: Objective, Y: Array) -> tuple[Array, Array, float]:
        size = math.sqrt(np.nanmean(Y * Y)) or 1.0
        centres = natural_scales.minimized(trial, self.shifts, (0.0, math.log(size), 1.0, size))
        felt = trial.run(row_gradients, centres)[0].any(axis=0)
        groups = [np.arange(len(felt))[x.positions] for x in self.skeleton.sites]
        groups = list(np.flatnonzero(felt)[:, None]) if felt.sum() <= _ONE_BY_ONE else groups
        factors, costs = natural_scales.scales(trial, centres, groups)
        # What the cost no longer feels was idle all along, unless it has gone to a far limit.
        rested = np.where(factors > 0, centres, 0)
        value = trial.value(centres)
        centres = rested if trial.value(rested) <= value + 1e-9 * abs(value) else centres
        return centres, factors, float(costs[costs > 0].mean()) if costs.any() else 1.0

    def _cost_unit(self, spread: Spread, centres: Array, factors: Array) -> float:
        """About the cost that there is to gain."""
        objective, cost = self.objective, self.objective.cost
        if isinstance(cost, TracedCost):
            whole = skeleton_of(objective.model).model
            trial = _trial(objective, whole, representative(self.examples))
            sizes = np.sqrt(np.mean(trial.run(row_gradients, centres)[0] ** 2, axis=0))
            return float(np.mean((factors * sizes)[factors > 0])) if factors.any() else 1.0
        scale = _nonzero(spread.scale(self.shifts.any()), spread.mean)
        sizes = np.array([cost._unit(x) for x in scale.tolist()])
        if cost.link == "exp":
            sizes = np.minimum(scale, spread.mean) ** 2 / spread.mean
        weights = 1 if objective.target_weights is None else objective.target_weights
        return float(np.nanmean(sizes * weights)) if spread.mean.any() or not cost.link else 1.0


def _fits_float32(model: Model, units: Units) -> bool:
    offsets, factors = [np.zeros(1)], [np.ones(1)]
    for number, *scalings in units.stages:
        for scaling, power in zip(scalings, (1, -1), strict=True):
            if scaling is not None and stages_of(model)[number][0].param_size.dim:
                offsets.append(abs(scaling.centre) * scaling.factor**power)
                factors.append(scaling.factor[scaling.factor > 0])
    near = np.concatenate(offsets).max() <= _FLOAT32_OFFSET
    return bool(near and abs(np.log10(np.concatenate(factors))).max() < 12)
