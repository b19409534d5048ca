"""Draws candidates for the parameters from the scales of the data, for each series of a batch.

All series get the same random numbers, so that none depends on which others there are.
"""

from __future__ import annotations

import math

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.linearity import free_positions, linear_positions, terms_of
from catenary.models.parameters import within
from catenary.training.lanes.batch import Batch
from catenary.training.search.dimensions import Place, dimensions_of, features_at

_QUANTILES = np.array([0.03, 0.15, 0.3, 0.5, 0.7, 0.9, 1.0])
_MOST_BINS = 2**22
_PEAKS = 12  # of a periodogram


class Scales:
    """What the inputs and targets of a batch tell of its parameters. Arrays begin with the series.

    A parameter's `by_span` is the logarithm of its size if the features vary on the scale of their
    whole range, and `by_value` has that for features of the sizes that they take. Both are for
    each set of exponents.
    """

    @np.errstate(all="ignore")
    def __init__(self, batch: Batch) -> None:
        X, Y, self.model = batch.arguments["x"], batch.arguments["y"], batch.model
        self.dimensions = dimensions = dimensions_of(batch.model)
        X = X.astype(float) if batch.is_own("x") else X[None].astype(float)
        features = np.broadcast_to((x := features_at(dimensions, X)), (len(Y), *x.shape[1:]))
        self.present = (Y == Y).any(axis=2)
        self.features = np.where(np.isfinite(features) & self.present[..., None], features, np.nan)
        self.counts = np.maximum(self.present.sum(axis=1), 2)
        targets = np.fmax.reduce(abs(Y), axis=2)[..., None]
        both = np.concatenate([self.features, targets], axis=2)
        self.lows = np.fmin.reduce(both, axis=1)
        self.spans = np.fmax.reduce(both, axis=1) - self.lows
        sizes = np.sort(np.where(both != 0, abs(both), np.nan), axis=1)
        ranks = (_QUANTILES[:, None] * ((sizes == sizes).sum(axis=1, keepdims=True) - 1)).astype(
            int
        )
        values = np.nan_to_num(np.log(np.take_along_axis(sizes, ranks, axis=1)))
        spans = np.where(self.spans > 0, np.log(self.spans), values[:, -1])
        logs = np.concatenate([spans[:, None], values], axis=1)
        logs = np.einsum("nqf,gpf->nqgp", logs, dimensions.powers) + dimensions.offsets
        self.by_span, self.by_value = logs[:, 0], logs[:, 1:]

    def placed(self, place: Place, features: Array) -> Array:
        """The parameter that is at these values of its feature."""
        value = place.slope * features + place.offset
        return np.exp(value) if place.logarithmic else value

    def axis(self, position: int) -> int:
        """The feature that a frequency goes with."""
        return int(abs(self.dimensions.powers[0, position, :-1]).argmax())

    def size_for(self, position: int, cycles: Array) -> Array:
        """The frequency or period that has so many cycles within the data."""
        sized = np.exp(self.by_span[:, 0, position, None])
        return np.asarray(sized * (2 * np.pi * cycles) ** -self.dimensions.degrees[position])

    def cycles(self, position: int, values: Array) -> Array:
        """The inverse of `size_for`."""
        ratios = abs(values) / self.size_for(position, np.ones(1))
        return np.asarray(ratios ** (-1 / self.dimensions.degrees[position]))

    def is_aliased(self, candidates: Array, start: Array) -> Array:
        """Whether a frequency is past the sampling limit, or a phase has lost its digits.

        Rounding errors can make such a minimum a little lower than the one that it stands for.
        """
        found, given = np.zeros(candidates.shape[:2], bool), ~self.model.param_layout.unknown
        for k in np.flatnonzero(self.dimensions.frequencies).tolist():
            limit = self.steps(self.axis(k)) / 2 + 0.25
            if given[k] and (start[:, k] != 1).all():  # a wave may be undersampled on purpose
                limit = np.maximum(limit, 1.5 * self.cycles(k, start[:, k, None]))
            found |= self.cycles(k, candidates[..., k]) > limit
        turns = abs(candidates) / np.exp(self.by_span[:, :1])
        found |= (turns > 1e4)[..., self.dimensions.phases].any(axis=2)
        return np.asarray(found & ~found.all(axis=1, keepdims=True))

    def steps(self, feature: int) -> Array:
        """How many of the shortest usual steps between points make up a feature's range."""
        gaps = np.diff(np.sort(self.features[..., feature], axis=1), axis=1)
        gaps = np.sort(np.where(gaps > 1e-9 * self.spans[:, feature, None], gaps, np.nan), axis=1)
        step = np.take_along_axis(gaps, (gaps == gaps).sum(axis=1, keepdims=True) // 20, axis=1)
        return np.asarray(np.nan_to_num(self.spans[:, feature, None] / step, nan=2))

    @np.errstate(all="ignore")
    def drawn(self, rng: np.random.Generator, count: int, start: Array, residuals: Array) -> Array:
        """Candidates, whose places and frequencies tend to be where the `residuals` are large."""
        dimensions, shape = self.dimensions, (count, start.shape[1])
        sets, columns = rng.integers(len(dimensions.exponents), size=(count, 1)), range(shape[1])
        fineness = np.log(self.counts)[:, None, None]
        shrunk = dimensions.degrees * (1.2 - rng.random(shape) ** 1.5 * (fineness + 1.2))
        logs = np.where(
            (rng.random(shape) < 0.5) & (dimensions.degrees != 0),
            self.by_span[:, sets, columns] + shrunk,
            self.by_value[:, rng.integers(len(_QUANTILES), size=shape), sets, columns]
            + rng.normal(0, rng.choice([0.3, 1.0, 2.5], shape)),
        )
        signs = np.where(rng.random(shape) < np.where(dimensions.phases, 0.5, 0.8), 1, -1)
        drawn = signs * np.exp(logs)
        for k in np.flatnonzero(dimensions.phases).tolist():
            drawn[..., k] = rng.uniform(-np.pi, np.pi, count) * np.exp(self.by_span[:, :1, k])
        for k in np.flatnonzero(dimensions.frequencies).tolist():
            chosen = rng.random(count) < 0.8
            drawn[:, chosen, k] = self.size_for(k, self._cycles(rng, k, count, residuals))[
                :, chosen
            ]
        for place in dimensions.places:
            chosen = rng.random(count) < (0.2 if place.added else 0.85)
            features = self._somewhere(rng, place.feature, count, residuals)
            drawn[:, chosen, place.position] = self.placed(place, features)[:, chosen]
        exponents = dimensions.exponents[sets[:, 0]]
        drawn = np.where(exponents == exponents, exponents, drawn)
        # The analysis can mislead, or see nothing, so some entries are drawn without it.
        kinds = np.where(dimensions.frequencies | dimensions.phases, 0.5, rng.random(shape))
        drawn = np.where(
            kinds < np.where(dimensions.opaque, 0.9, 0.1),
            signs * self._of_any_scale(rng, shape),
            drawn,
        )
        drawn = np.where(kinds > 0.95, start[:, None] * np.exp(rng.normal(0, 0.5, shape)), drawn)
        return self.settled(self._within_bounds(rng, drawn), start[:, None])

    def settled(self, drawn: Array, start: Array) -> Array:
        """With the fixed parameters at their start, and the linear ones ready to be solved for."""
        drawn = np.where(free_positions(self.model) & np.isfinite(drawn), drawn, start)
        drawn, limits = (
            np.where(linear_positions(self.model), 0, drawn),
            self.model.param_layout.limits,
        )
        return drawn if limits is None else np.clip(drawn, limits.low, limits.high)

    def _of_any_scale(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        sizes = np.concatenate([self.spans, abs(self.lows + self.spans / 2)], axis=1)
        size = sizes[:, rng.integers(sizes.shape[1], size=shape)] ** rng.choice([1, -1, 0], shape)
        size = size * np.exp(rng.normal(0, rng.choice([0.5, 2.0, 5.0], shape)))
        kinds, columns = rng.random(shape), rng.integers(self.spans.shape[1], size=shape)
        among = self.lows[:, columns] + self.spans[:, columns] * rng.random(shape)
        near_one = np.exp(size * rng.choice([1, -1], shape))  # as the base of a power of the input
        return np.asarray(np.select([kinds < 0.05, kinds < 0.25], [near_one, among], size))

    def _within_bounds(self, rng: np.random.Generator, drawn: Array) -> Array:
        if (limits := self.model.param_layout.limits) is None:
            return drawn
        low, high, shares = limits.low, limits.high, rng.random(drawn.shape[1:])
        spread = np.where(100 * low < high, low * (high / low) ** shares, np.nan)
        spread = np.where(low > 0, spread, np.nan)
        spread = np.where(spread == spread, spread, low + (high - low) * shares)
        inside = (low < drawn) & (drawn < high) & (rng.random(shares.shape) < 0.7)
        return within(np.where(np.isfinite(high - low) & ~inside, spread, drawn), low, high)

    def _somewhere(self, rng: np.random.Generator, feature: int, count: int, r: Array) -> Array:
        """Between neighbouring points: anywhere, or where the residuals stand out."""
        order = np.argsort(self.features[..., feature], axis=1)
        x, r = (np.take_along_axis(a, order, axis=1) for a in (self.features[..., feature], r))
        heights = np.where(x[:, 1:] == x[:, 1:], abs(r[:, 1:] + r[:, :-1]), -1)
        ranks = rng.random(count) ** rng.choice([1, 3, 8], count) * (self.counts[:, None] - 1)
        picks = np.take_along_axis(np.argsort(-heights, axis=1), ranks.astype(int), axis=1)
        return np.take_along_axis((x[:, 1:] + x[:, :-1]) / 2, picks, axis=1)

    def _cycles(self, rng: np.random.Generator, position: int, count: int, r: Array) -> Array:
        """Counts of cycles up to the sampling limit: any, or at the periodogram's peaks."""
        feature, series = self.axis(position), np.arange(len(r))[:, None]
        most = np.minimum(self.steps(feature) / 2, 4 * self.counts[:, None])
        x = (self.features[..., feature] - self.lows[:, feature, None]) / self.spans[
            :, feature, None
        ]
        bins = min(2 ** math.ceil(math.log2(64 * r.shape[1])), _MOST_BINS)  # a quarter has the data
        places = series * bins + np.nan_to_num(x * (bins / 4)).round().astype(int)
        binned = np.bincount(places.ravel(), (r * (x == x)).ravel(), len(r) * bins)
        power = abs(np.fft.rfft(binned.reshape(len(r), bins)))[:, : int(4 * most.max()) + 3]
        cycles = np.arange(1, power.shape[1] - 1) / 4
        middle, is_seen = power[:, 1:-1], cycles <= most
        peaks = np.where((middle > power[:, :-2]) & (middle >= power[:, 2:]) & is_seen, middle, 0)
        highest = cycles[np.argsort(-peaks, axis=1, kind="stable")[:, :_PEAKS]]
        ranks = np.minimum(_PEAKS * rng.random(count) ** 3, highest.shape[1] - 1).astype(int)
        near = abs(highest[:, ranks] + rng.normal(0, 0.1, count))
        near = near * np.where(rng.random(count) < 0.25, 0.5, 1)  # a squared wave is twice as fast
        return np.where(rng.random(count) < 0.6, near, most * rng.random(count) ** 2)

    @np.errstate(all="ignore")
    def varied(self, rng: np.random.Generator, parents: Array, drawn: Array) -> Array:
        """Each parent with one term drawn anew, split off from another term, or else nudged."""
        terms, (_, count, size) = terms_of(self.model), parents.shape
        reach = rng.normal(0, 1, (count, size)) * 10 ** rng.uniform(-2.5, 0, (count, 1))
        sources, changed = np.tile(np.arange(size), (count, 1)), np.zeros((count, size), bool)
        picks, kinds = rng.integers(len(terms), size=(count, 2)), rng.random((count, 1))
        for k, (own, _) in enumerate(terms):
            rows = np.flatnonzero(picks[:, 0] == k)
            changed[rows[:, None], own] = (
                True if len(terms) > 1 else rng.random((len(rows), len(own))) < 0.6
            )
            for j in (j for j, (other, _) in enumerate(terms) if len(other) == len(own)):
                sources[rows[picks[rows, 1] == j, None], own] = terms[j][0]
        sources = np.where(kinds < 0.25, sources, np.arange(size))
        copied = parents[:, np.arange(count)[:, None], sources]
        nudged = copied * np.exp(np.where(self.dimensions.frequencies, reach / 10, reach))
        for place in self.dimensions.places:
            k, shift = place.position, self.spans[:, place.feature, None] * place.slope / 5
            shift = shift * reach[:, k]
            nudged[..., k] = (
                copied[..., k] * np.exp(shift) if place.logarithmic else copied[..., k] + shift
            )
        changed |= (kinds < 0.35) & (rng.random((count, 1)) < 0.3)
        return self.settled(
            np.where(changed, np.where(kinds < 0.35, nudged, drawn), parents), parents
        )
