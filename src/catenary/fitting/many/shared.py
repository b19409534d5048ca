"""Global fits, in which some parameters are common to all series.

The Gauss-Newton matrix is an arrow. For given shared parameters, the lanes find each series' own,
and eliminating those leaves a small problem in the shared ones alone, which the same iteration
solves. So time and memory are linear in the number of series.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from catenary.data.series import Series
from catenary.engines.inputs import FLOAT64
from catenary.fitting.many import independent
from catenary.fitting.many.job import Job
from catenary.fitting.reweighting import ROUNDS, reweighted
from catenary.graph.primitives import Array
from catenary.models.linearity import free_positions
from catenary.models.structure import structure_of
from catenary.training import curvature
from catenary.training.lanes import iteration, solving, verdicts
from catenary.training.lanes.batch import Batch
from catenary.training.lanes.cholesky import inverse_root
from catenary.training.lanes.iteration import Point, Setting
from catenary.training.lanes.verdicts import Verdict
from catenary.training.objective import Recipe
from catenary.training.scaling.standardizing import inverse_variances
from catenary.training.second_order.rules import DOUBLE
from catenary.uncertainty.series import Minima

_KEPT_POINTS = 2**22  # up to which the blocks are read only once


class GlobalFit:
    """`found` has the records at the lowest point so far. Series that are not `active` stay out."""

    def __init__(self, job: Job, series: Series, entries: int, shared: Array) -> None:
        self.job, self.series, self.entries = replace(job, dtype=FLOAT64), series, entries
        self.shared, self.held = shared, shared | job.scanned
        self.scales: dict[str, Array] = {}
        self._kept = [*self._read()] if len(series) * series.points <= _KEPT_POINTS else None

    def _read(self) -> Iterator[tuple[Array, Batch, Array]]:
        for block in self.series.blocks(self.entries):
            where = block.positions
            yield np.r_[where] if isinstance(where, slice) else where, *self.job.batch(block)

    def _batches(self) -> Iterator[tuple[Array, Batch]]:
        """Those of the active series, with their positions."""
        for positions, batch, _ in self._kept or self._read():
            if (active := self.active[positions]).any():
                some = batch if active.all() else batch.take(np.flatnonzero(active))
                yield positions[active], some.given(**self.scales)

    @np.errstate(all="ignore")
    def solved(self, start: Array, tick: Callable[[], None]) -> Array:
        """The records, from a row of `start` for each series. `tick` is called after each pass."""
        self._tick, shared = tick, self.shared
        start = np.where(shared, np.median(start, axis=0), start)
        self._begin(start)
        if not self.active.any():
            return self.found
        ending = self._descend()
        for _ in range(ROUNDS if self.scales and structure_of(self.job.model).has_formula else 0):
            noise = self._minima(self._joined(self.found[self.active])).output_noise()[0][0]
            weights = self.scales["target_weights"]
            new, moving = reweighted(weights, noise.diagonal() / weights, 0.0)
            if not moving.any():
                break
            weights[...] = new
            ending = self._descend()
        for positions, batch in self._batches():
            records = self.found[positions]
            verdicts.confirm_faint(batch, records, self.held)
            verdicts.judge(batch, records, self.held)
            self.found[positions] = records
        records = self._joined(self.found[self.active])
        self._minima(records).assess(self.job.known_noise, self.scales.get("target_weights", 1.0))
        self.errors = records["errors"][0, shared] * (
            1 if ending == iteration.AT_MINIMUM else np.nan
        )
        if ending != iteration.AT_MINIMUM or self._is_lost:
            verdict = Verdict.UNDETERMINED if self._is_lost else Verdict.LIMIT
            records["verdict"] = np.maximum(records["verdict"], verdict)
        self.found[self.active] = records
        return self.found

    def _begin(self, start: Array) -> None:
        """Leave out the series that cannot be fitted, and weigh the outputs."""
        parts, moments = [], []
        for positions, batch, invalid in self._kept or self._read():
            records = solving.iterated(batch, start[positions], 0, self.held)
            verdicts.judge(batch, records, self.held)
            failed = np.isin(
                records["verdict"], [Verdict.EMPTY, Verdict.TOO_FEW, Verdict.UNDEFINED]
            )
            records["verdict"] *= failed
            records["verdict"][invalid], records["params"] = Verdict.INVALID, start[positions]
            parts.append((positions, records))
            moments += [independent.target_moments(batch)] if self.job.relative else []
        self.found = np.empty(len(start), parts[0][1].dtype)
        for positions, records in parts:
            self.found[positions] = records
        self.active, self.errors = self.found["verdict"] == 0, np.full(self.shared.sum(), np.nan)
        self.weighted = "weights" in batch.arguments
        if moments and self.active.any():
            mean, variance = (np.nanmean(x, axis=0) for x in np.concatenate(moments, axis=1))
            self.scales["target_weights"] = inverse_variances(self.job.model, mean, variance)

    def _descend(self) -> int:
        model, self._lowest = self.job.model, math.inf
        first, limits = self.found["params"][self.active.argmax()], model.param_layout.limits
        setting = Setting(
            at=self._at,
            rows=self.found["counts"][self.active].sum(),
            within=DOUBLE,
            bounds=limits and (limits.low[self.shared], limits.high[self.shared]),
            linear=np.zeros(self.shared.sum(), bool),
            eager=False,
            trials=200,
            baseline=None,
            is_linear=structure_of(model).is_linear,
            tolerance=structure_of(model).tolerance,
            least_rounding=1e-14 * math.sqrt(np.nanmean(self._target_sizes())),
        )
        point, ending, *_ = iteration.minimized(setting, first[self.shared])
        self._lowest = math.inf
        self._at(point.params)
        return int(ending)

    def _target_sizes(self) -> list[float]:
        squares = (
            x.arguments["y"] ** 2 * x.arguments.get("target_weights", 1) for _, x in self._batches()
        )
        return [float(np.nanmean(x)) for x in squares]

    def _at(self, values: Array) -> Point:
        """The mean cost, with each series at its best for these shared values."""
        found, shared, count = self.found.copy(), self.shared, len(values)
        found["params"][:, shared] = values
        sums: list[Any] = [0.0, np.zeros(count), np.zeros((count, count))]
        responses = np.zeros((len(found), len(shared), count))
        for positions, batch in self._batches():
            records = found[positions] = solving.minimized(
                batch, found["params"][positions], self.held
            )
            cost, gradient, *strips = batch.run(curvature.normal_equations, records["params"])
            matrix, root = curvature.symmetric(strips)[:, :, shared], records["root"]
            own: Any = root.any(
                axis=2, keepdims=True
            )  # a fixed parameter's derivative may not exist
            coupling = root.mT @ np.where(own, matrix, 0)
            pull = root.mT @ np.where(own, gradient[..., None], 0)
            sums[0] += cost.sum()
            sums[1] += (gradient[:, shared] - (coupling * pull).sum(axis=1)).sum(axis=0)
            sums[2] += (matrix[:, shared] - coupling.mT @ coupling).sum(axis=0)
            responses[positions] = -root @ coupling
        free = free_positions(self.job.model)[shared]
        sums[1:] = np.where(free, sums[1], 0), np.where(np.outer(free, free), sums[2], 0)
        if sums[0] < self._lowest:
            self._lowest, self.found = sums[0], found
            self._responses, self._curvature = responses[self.active], sums[2]
        self._tick()
        weight = found["weight"][self.active].sum()
        return Point(values, *(x / weight for x in sums))

    def _joined(self, records: Array) -> Array:
        """With the columns of the shared parameters in each root."""
        shared, limits = self.shared, self.job.model.param_layout.limits
        values, squares = records["params"][0, shared], self._curvature.diagonal()
        free = free_positions(self.job.model)[shared]
        inside = free & (
            (limits.low[shared] < values) & (values < limits.high[shared]) if limits else True
        )
        root = inverse_root(self._curvature, inside & (squares > 0), DOUBLE.epsilon).T
        variances, self._responses[:, shared] = (root * root).sum(axis=1), np.eye(len(values))
        # What is left of a shared parameter's curvature, once the series' own have taken theirs.
        alone = squares + 1e3 * DOUBLE.epsilon * self._raw_squares(records)
        known = (variances > 0) & (variances * alone < DOUBLE.condition) & (alone < 2 * squares)
        self._is_lost = bool((inside & ~known).any())
        records["root"][:, :, shared] = self._responses @ root
        records["used"][0] += np.count_nonzero(variances)
        records["errors"][:, shared] = np.where(known | ~free, 0, np.nan)
        records["errors"] = np.linalg.norm(records["root"], axis=2) + 0 * records["errors"]
        return records

    def _raw_squares(self, records: Array) -> Array:
        _, _, *strips = self._run(curvature.normal_equations, records, {})
        squares = curvature.symmetric(strips).diagonal(axis1=1, axis2=2)
        return np.asarray(squares[:, self.shared].sum(axis=0))

    def _run(self, recipe: Recipe, records: Array, extras: dict[str, Array]) -> list[Array]:
        """A recipe's outputs for the active series, whose records and extras are given."""
        places, outputs = np.cumsum(self.active) - 1, list[Array]()
        for positions, batch in self._batches():
            rows = places[positions]
            given = batch.given(**{name: x[rows] for name, x in extras.items()})
            parts = given.run(recipe, records["params"][rows])
            outputs = outputs or [np.empty((len(records), *x.shape[1:])) for x in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[rows] = part
        return outputs

    def _minima(self, records: Array) -> Minima:
        def run(recipe: Recipe, _: object, extras: dict[str, Array]) -> list[Array]:
            return self._run(recipe, records, extras)

        return Minima(
            records, self.job.cost, self.job.model.is_complex, self.weighted, run, self.shared
        )
