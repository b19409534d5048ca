"""Prediction intervals: conformal quantiles of held-out errors, relative to each row's noise.

All is in the members' standardized units. Rows unlike those of training get a further variance.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from catenary.data.samples import typical_rows
from catenary.data.splits import is_latest
from catenary.graph.primitives import Array
from catenary.sklearn.table.rows import Dataset
from catenary.sklearn.table.targets import Units
from catenary.sklearn.table.training import Trained, Training
from catenary.tables import Encoding
from catenary.tables.encoding.cells import Cells
from catenary.uncertainty.intervals import conformal_rank

_MOST_RESIDUALS = 10_000
_KNOTS = (0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1)  # quantiles of the prediction
_COMMONEST_CODES = 32
_MOST_TERMS = 24
_SLACK = 0.02  # of a column's range, by which a row may lie outside and still be usual
_WIDE_GAP = 0.2  # of a column's range
_PILE = 0.25  # of the rows, at a target's lowest or highest value
_SHRUNK = 0.85  # the least that averaging the members leaves of their errors


class NoiseModel(NamedTuple):
    """One target's log-linear model of the size of errors, and the sorted errors relative to it.

    The errors are those of single members. Averaging removes about `averaged` of that size.
    """

    knots: Array
    weights: Array
    limits: Array
    scores: Array
    averaged: float

    @classmethod
    def fit(
        cls,
        columns: Array,
        predicted: Array,
        targets: Array,
        disagreement: float,
        independent: int,
        symmetric: bool,
    ) -> NoiseModel:
        """From held-out rows, which are worth `independent` ones."""
        knots, errors = np.quantile(predicted, _KNOTS), targets - predicted
        basis = _noise_basis(columns, predicted, knots)
        weights = _forward_selection(
            basis, abs(errors) + 1e-3 * abs(errors).mean() + 1e-12, independent
        )
        logs = _product(basis, weights)
        scores = errors / np.exp(logs)
        averaged = disagreement / (scores.std() or 1)
        scores = np.sort(_margins(targets) * scores)
        if symmetric:
            scores = np.quantile(np.r_[scores, -scores], np.linspace(0, 1, len(scores)))
        return cls(knots, weights, np.array([logs.min(), logs.max()]), scores, averaged)

    def reach(self, columns: Array, predicted: Array, level: float) -> Array:
        """How far each row's interval goes down and up, with equal shares in both tails."""
        basis = _noise_basis(columns, predicted, self.knots)
        scale = np.exp(np.clip(_product(basis, self.weights), *self.limits))
        scale = np.sqrt(np.maximum(scale**2 - self.averaged**2, (_SHRUNK * scale) ** 2))
        count = len(self.scores)
        outside = (count + 1 - conformal_rank(count, level)) / 2  # gaps between scores, per tail
        low, high = np.interp([outside, count + 1 - outside], 1 + np.arange(count), self.scores)
        ends = np.array([-low, high])
        return np.asarray(np.maximum(ends if outside >= 1 else ends.max(), [0, 0])[:, None] * scale)


def _margins(targets: Array) -> Array:
    """Factors for the errors, since an end that just misses a common value loses all its rows.

    Any such value needs room for rounding. A pile at a limit, such as the zeros among claims,
    gets more, which costs little because intervals are cut there.
    """
    margins = np.full(len(targets), 1.0001)
    for is_limit in targets == targets.min(), targets == targets.max():
        if is_limit.mean() >= _PILE:
            margins[is_limit] /= _SHRUNK
    return margins


def _column_basis(scaled: Array, encoding: Encoding) -> Array:
    """What the noise may depend on: numbers, ranks and steps, flags, and the commonest codes."""
    numbers, flags, _ = encoding.counts
    plain, codes = np.split(scaled, [2 * numbers + flags], axis=1)
    ranks = plain[:, numbers : 2 * numbers]
    levels = (x[:, None] == np.arange(_COMMONEST_CODES) for x in codes.T)
    return np.hstack(
        [plain, ranks**2, *(ranks > x for x in (-0.6, -0.2, 0, 0.2, 0.6)), *levels], dtype=float
    )


def _noise_basis(columns: Array, predicted: Array, knots: Array) -> Array:
    """A constant, functions of the prediction, and then `columns`."""
    ramps = np.column_stack(
        [np.interp(predicted, knots[k : k + 2], [0, 1]) for k in range(len(knots) - 1)]
    )
    rank, value = np.interp(predicted, knots, _KNOTS), np.clip(predicted, knots[0], knots[-1])
    size = np.log(np.maximum(abs(value), 1e-3 * abs(knots).max() + 1e-12))
    return np.column_stack(
        [np.ones(len(rank)), rank, (rank - 0.5) ** 2, value, size, ramps, columns]
    )


def _product(matrix: Array, vector: Array) -> Array:
    return np.asarray(np.einsum("ij,j->i", matrix, vector))  # BLAS's threads would only spin


def _forward_selection(basis: Array, sizes: Array, independent: int) -> Array:
    """A gamma regression of `sizes`, which adds columns of `basis` while they are significant."""
    threshold = (2 * math.log(basis.shape[1]) + 2) / independent
    norms = np.einsum("ij,ij->j", basis, basis)
    unexplained, logs = norms.copy(), np.full(len(sizes), math.log(sizes.mean()))
    chosen, Q = [0], np.empty((len(sizes), 0))
    while True:
        new = basis[:, chosen[-1]] - _product(Q, _product(Q.T, basis[:, chosen[-1]]))
        Q = np.asfortranarray(np.column_stack([Q, new / np.linalg.norm(new)]))
        unexplained -= _product(basis.T, Q[:, -1]) ** 2
        for _ in range(4):  # Fisher scoring, with a cap so that no outlier decides
            residuals = np.minimum(sizes / np.exp(logs) - 1, 4)
            step = _product(Q, _product(Q.T, residuals))
            logs, residuals = logs + step, residuals - step
        gains = _product(basis.T, residuals) ** 2 / np.where(
            unexplained > 1e-6 * norms, unexplained, np.inf
        )
        is_full = len(chosen) >= min(_MOST_TERMS, independent / 20)
        if is_full or gains.max() <= threshold * (residuals**2).sum() + 1e-12:
            break
        chosen.append(int(gains.argmax()))
    weights = np.zeros(basis.shape[1])
    weights[chosen] = np.linalg.solve(
        np.einsum("ij,ik->jk", Q, basis[:, chosen]), _product(Q.T, logs)
    )
    return weights


class Novelty(NamedTuple):
    """What training covered, and how much the predictions depend on each column.

    `spans` has four rows: where each number's values begin, where their widest gap begins and
    ends, and where they end. `slopes` is the effect of a number, per `spread` of it.
    """

    spans: Array
    spread: Array
    slopes: Array
    effects: Array
    disagreement: Array

    @classmethod
    def fit(
        cls, numbers: Array, earlier: Array | None, slopes: Array, effects: Array, deviations: Array
    ) -> Novelty:
        """With rows in time, a column may go on as far as it has moved since the `earlier` rows."""
        ordered = np.sort(numbers.T / 4, axis=1)  # quartered, so that no gap overflows
        low, high = ordered[:, 0], ordered[:, -1]
        widest = np.diff(ordered, axis=1, append=high[:, None]).argmax(axis=1)
        below, above = ordered[
            np.arange(len(low)), np.minimum([widest, widest + 1], len(numbers) - 1)
        ]
        size = np.where(high > low, high - low, 1)
        spread = size * np.maximum(((ordered - low[:, None]) / size[:, None]).std(axis=1), 1e-3)
        above = np.where(above - below > _WIDE_GAP * size, above, below)
        if earlier is not None:
            seen = numbers[earlier] / 4
            low, high = low - 1.5 * (seen.min(axis=0) - low), high + 1.5 * (high - seen.max(axis=0))
        spans = np.array([low, below, above, high]) + _SLACK * size * [[-1], [1], [-1], [1]]
        return cls(spans, spread, slopes, effects, np.quantile(deviations, 0.99, axis=0))

    def reach(
        self, matrix: Array, unseen: Cells, members: Array, level: float
    ) -> tuple[Array, Array]:
        """How much is unknown about each row's targets, and whether it lies outside the ranges."""
        (low, below, above, high), x = self.spans, matrix[:, : len(self.spread)] / 4
        with np.errstate(over="ignore"):
            outside = np.maximum(low - x, x - high)
            excess = np.clip(
                np.maximum(outside, np.minimum(x - below, above - x)) / self.spread, 0, 1e50
            )
        variance = np.einsum("ij,jk->ik", excess**2, self.slopes**2)
        for column, rows in unseen:
            variance[rows] += self.effects[column] ** 2
        # Members share most of their faults, so their disagreement understates the error.
        variance += 4 * np.maximum(members.var(axis=1) - self.disagreement**2, 0)
        return NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(variance), (outside > 0).any(axis=1)


class Calibration(NamedTuple):
    """All that intervals need, which includes no rows."""

    units: Units
    novelty: Novelty
    noise: tuple[NoiseModel, ...]

    @classmethod
    def fit(
        cls,
        data: Dataset,
        encoding: Encoding,
        units: Units,
        training: Training,
        trained: Trained,
        effects: Array,
    ) -> tuple[Calibration, Array]:
        """Also gives the held-out errors, in the targets' units."""
        held = training.rows.subset(trained.held)
        rows = typical_rows(held, min(len(held), _MOST_RESIDUALS))
        predicted = trained.outputs[np.searchsorted(trained.held, rows)]
        errors, columns = held.Y[rows] - predicted, _column_basis(held.X[rows], encoding)
        # Errors are alike within a group, and among neighbours in time, where they may also drift.
        independent = len(np.unique(rows if data.groups is None else data.groups[rows]))
        is_timed = data.order is not None
        independent = math.ceil(independent / 4) if is_timed else independent
        sample = held.X[held.evenly(2000)]
        deviations = training.each_outputs(trained.members, sample).std(axis=0)
        # Only with plain folds are these rows like new ones, and each error that of one member.
        is_plain = not (is_timed or data.given or data.groups is not None) and len(rows) >= 200
        each = zip(
            predicted.T, held.Y[rows].T, is_plain * np.median(deviations, axis=0), strict=True
        )
        noise = tuple(NoiseModel.fit(columns, p, y, d, independent, is_timed) for p, y, d in each)
        novelty = Novelty.fit(
            data.rows.X[:, : encoding.counts[0]],
            None if data.order is None else ~is_latest(data.order, 0.25),
            effects[len(encoding.columns) :],
            effects[: len(encoding.columns)],
            deviations,
        )
        return cls(units, novelty, noise), errors * units.spread

    def interval(
        self,
        encoding: Encoding,
        matrix: Array,
        unseen: Cells,
        scaled: Array,
        members: Array,
        predicted: Array,
        level: float,
    ) -> tuple[Array, Array]:
        columns, (_, spread, low, high) = _column_basis(scaled, encoding), self.units
        pairs = zip(self.noise, members.mean(axis=1).T, strict=True)
        reach = np.stack([noise.reach(columns, z, level) for noise, z in pairs], axis=-1)
        unknown, is_outside = self.novelty.reach(matrix, unseen, members, level)
        # Beyond the ranges of training, only a sign or a share is still sure.
        low = np.where(is_outside[:, None], np.where(low >= 0, 0, -np.inf), low)
        high = np.where(is_outside[:, None] & (high != 1), np.inf, high)
        down, up = np.hypot(reach, unknown) * spread
        return np.maximum(predicted - down, low), np.minimum(predicted + up, high)

    def to_plain(self) -> list[dict[str, Array]]:
        return [self.units._asdict(), self.novelty._asdict(), *(x._asdict() for x in self.noise)]

    @classmethod
    def from_plain(cls, plain: Any, encoding: Encoding, targets: int) -> Calibration:
        """Raises `ValueError` or the like if the parts do not fit, which one trial shows."""
        units, novelty, *noise = plain
        found = cls(Units(**units), Novelty(**novelty), tuple(NoiseModel(**x) for x in noise))
        widths = encoding.width, encoding.width + encoding.counts[0], targets
        matrix, scaled, predicted = (np.zeros((1, width)) for width in widths)
        unseen = [(len(encoding.columns) - 1, 0)]
        ends = found.interval(encoding, matrix, unseen, scaled, predicted[None], predicted, 0.5)
        if np.shape(ends) != (2, 1, targets) or np.isnan(ends).any():
            raise ValueError("its intervals do not match its targets")
        return found
