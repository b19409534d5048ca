"""Chooses the rows that `Fit.plot` shows, when there are too many to show all."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from catenary.data.blocks import SplitExamples, over_parts
from catenary.data.examples import Examples
from catenary.engines.dask_arrays import is_dask
from catenary.engines.kernel import read_rows
from catenary.engines.tied_rows import is_tied
from catenary.graph.primitives import Array

MOST_TARGETS = 4  # that a figure shows
_CURVE_ENTRIES = 2**16
_STANDS_OUT = 6  # median steps between neighbours, which normal noise seldom reaches


@dataclass(frozen=True)
class PlotSample:
    """A copy of some of `total` rows. `typical` marks the evenly spaced ones, if there are others.

    Only those are scored, since the others were chosen for their extreme targets. `names` are those
    of a lone input and a lone target, where they had any.
    """

    X: Array
    Y: Array
    total: int
    held_out: bool = False
    typical: Array | None = None
    weights: Array | None = None
    x_sigma: Array | None = None
    names: tuple[str | None, str | None] = (None, None)

    def described(self, X: Any, y: Any, x_sigma: Array | None = None) -> PlotSample:
        """With the names of the user's series, and the inputs' errors if all rows are here."""
        names = (None if is_dask(z) else getattr(z, "name", None) for z in (X, y))  # that is a hash
        first, second = (x if isinstance(x, str) else None for x in names)
        x_sigma = x_sigma if len(self.Y) == self.total else None
        return replace(self, names=(first, second), x_sigma=x_sigma)

    def without_noise(self) -> PlotSample:
        """Drops the extremes that lie near the typical rows. They would look like two bands."""
        if self.typical is None:
            return self
        x, kept = self.X[:, 0], self.typical.copy()
        for y in self.Y.T[:MOST_TARGETS]:
            even = np.flatnonzero(self.typical & ~np.isnan(y))
            even = even[np.argsort(x[even])]
            if len(even) < 2:
                kept |= ~np.isnan(y)
                continue
            step = np.median(abs(np.diff(y[even])))
            kept |= abs(y - np.interp(x, x[even], y[even])) > _STANDS_OUT * step
        X, Y, weights = self.X[kept], self.Y[kept], self.weights
        weights = None if weights is None else weights[kept]
        return replace(self, X=X, Y=Y, typical=self.typical[kept], weights=weights)


def span_of(X: Any) -> tuple[float, ...]:
    """The least and the greatest of a lone input, if it lies in memory."""
    if not isinstance(X, np.ndarray) or X.shape[-1] != 1 or not X.size:
        return ()
    low, high = float(np.fmin.reduce(X, None)), float(np.fmax.reduce(X, None))
    return (low, high) if math.isfinite(high - low) else ()


def kept_rows(training: Examples, held: Examples | None, is_classifier: bool) -> PlotSample:
    """What a fit keeps: held-out rows, if it had any."""
    examples = training if held is None else held
    return sample_of(examples, 1000, 2**16, is_classifier, held is not None)


def sample_of(
    examples: Examples, rows: int, entries: int, is_classifier: bool, held_out: bool = False
) -> PlotSample:
    """Up to `rows` evenly spaced rows and `entries` inputs. A curve gets more, with its peaks."""
    total, width = len(examples), examples.X.shape[1]
    dtype = np.result_type(examples.Y.dtype, np.float32)
    rows = max(1, min(rows, entries // max(width, 1)))
    if width == 1 and not is_classifier:
        rows = max(rows, _CURVE_ENTRIES // (1 + examples.Y.shape[1]))
        if total > rows and not is_tied(examples.X):
            X, Y, typical, *own = _with_extremes(examples, rows, dtype)
            return PlotSample(X, Y, total, held_out, typical, own[0] if own else None)
    picks = examples.evenly(rows)
    if isinstance(examples, SplitExamples):
        examples, picks = examples.subset(picks), np.arange(len(picks))
    X, Y = read_rows(examples.X, picks, dtype), read_rows(examples.Y, picks, dtype)
    weights = None if examples.weights is None else np.asarray(examples.weights[picks])
    return PlotSample(X, Y, total, held_out, weights=weights)


def _with_extremes(examples: Examples, rows: int, dtype: np.dtype[np.floating]) -> list[Array]:
    """`X`, `Y`, `typical` and any weights of each run's first row and its extreme targets."""
    targets = min(examples.Y.shape[1], MOST_TARGETS)
    run = -(-len(examples) * (1 + 2 * targets) // rows)

    def summarize(part: Examples, first_row: int) -> list[Array]:
        Y = np.asarray(part.counted(part.Y[:, :targets]))
        even = np.arange(-first_row % run, len(Y), run)
        picks = np.unique(np.concatenate([even, *(extremes(y, run) for y in Y.T)]))
        chosen = picks if part.rows is None else part.rows[picks]
        typical = (picks + first_row) % run == 0
        X, Y = (read_rows(x, chosen, dtype) for x in (part.X, part.Y))
        return [X, Y, typical, *([] if part.weights is None else [part.weights[chosen]])]

    return over_parts(
        examples, summarize, lambda a, b: [np.concatenate(x) for x in zip(a, b, strict=True)]
    )


def extremes(values: Array, run: int) -> Array:
    """The positions of the lowest and the highest of each `run` values, passing over NaN."""
    runs = np.pad(values, (0, -len(values) % run), "edge").reshape(-1, run)
    low = high = runs
    if (missing := np.isnan(runs)).any():
        low, high = np.where(missing, np.inf, runs), np.where(missing, -np.inf, runs)
    places = np.stack([low.argmin(axis=1), high.argmax(axis=1)])
    return np.ravel(np.arange(0, len(values), run) + places)
