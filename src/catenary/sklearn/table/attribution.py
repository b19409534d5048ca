"""Which columns matter: their importance over all rows, and their Shapley values for each."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from catenary.data.examples import Examples
from catenary.data.samples import typical_rows
from catenary.engines.kernel import row_slices
from catenary.engines.work import work_of
from catenary.graph.primitives import Array
from catenary.sklearn.table import network
from catenary.sklearn.table.training import Training
from catenary.tables import Encoding

Predict = Callable[[Array], Array]

_BACKGROUND_ROWS = 32
_EFFECT_SECONDS = 0.04  # estimated from sizes; it sets the number of rows
_BLOCK_CELLS = 2**20


def effects(
    training: Training, members: list[Array], encoding: Encoding, rng: np.random.Generator
) -> Array:
    """The deviation of each output as one input is shuffled among the rows, and all else stays.

    There is a row for each raw column, and then one for each continuous column of the matrix.
    """
    slots, numbers = network.scaled_slots(encoding), encoding.counts[0]
    columns, sources = len(encoding.columns), encoding.sources
    # A date's own effect differs from that of its column, which includes the seasons.
    dates = np.flatnonzero(np.bincount(sources[:numbers], minlength=columns)[sources[:numbers]] > 1)
    sets = np.vstack([np.arange(columns)[:, None] == sources[slots], dates[:, None] == slots])
    seconds = len(sets) * len(members) * work_of(training.network.graph).native_seconds
    count = int(np.clip(_EFFECT_SECONDS / seconds, 8, 1024))
    X = training.rows.X[rng.permutation(typical_rows(training.rows, count))]

    def predict(X: Array) -> Array:
        return np.asarray(training.each_outputs(members, X).mean(axis=0))

    usual, shuffled, found = predict(X), np.roll(X, 1, axis=0), []
    for block in row_slices(len(sets), max(1, _BLOCK_CELLS // X.size)):
        mixed = np.where(sets[block, None], shuffled, X)
        changes = predict(mixed.reshape(-1, X.shape[1])).reshape(len(mixed), *usual.shape) - usual
        found.append(np.sqrt(np.square(changes, dtype=float).mean(axis=1) / 2))
    rows = np.r_[:columns, sources[:numbers]]
    rows[columns + dates] = columns + np.arange(len(dates))
    return np.asarray((np.concatenate(found) * sets.any(axis=1, keepdims=True))[rows])


def background(rows: Examples, sources: Array, rng: np.random.Generator) -> Array:
    """Rows in which each raw column runs through its quantiles, in an order of its own.

    So they represent each column evenly, and none of them is a row of the user's.
    """
    sample = rows.X[typical_rows(rows, 32 * _BACKGROUND_ROWS)]
    result = np.empty((_BACKGROUND_ROWS, len(sources)))
    for column in np.unique(sources):
        cells = sample[:, sources == column]
        result[:, sources == column] = cells[rng.permutation(np.lexsort(cells.T[::-1])[16::32])]
    return result


def shapley_values(
    predict: Predict, X: Array, background: Array, sources: Array, columns: int
) -> Array:
    """`(rows, columns, outputs)`, which add up to the prediction less the background's mean.

    From each background row, the raw columns take their values one by one, in a random order and
    in its reverse. Each gets the mean of the changes that it makes.
    """
    used, places = np.unique(sources, return_inverse=True)
    rng, count = np.random.default_rng(0), len(used)
    starts, ends = predict(background), predict(X)
    values = np.zeros((len(X), count, ends.shape[1]))
    for row, start in zip(background, starts, strict=True):
        turns = rng.permutation(count)
        for turn in (turns, count - 1 - turns):
            taken = np.arange(count - 1)[:, None] >= turn[places]
            for block in row_slices(len(X), max(1, _BLOCK_CELLS // (taken.size + 1))):
                mixed = np.where(taken, X[block, None], row)
                path = predict(mixed.reshape(-1, len(row))).reshape(*mixed.shape[:2], len(start))
                first = np.broadcast_to(start, (len(path), 1, len(start)))
                changes = np.diff(path, axis=1, prepend=first, append=ends[block, None])
                values[block] += changes[:, turn]
    result = np.zeros((len(X), columns, ends.shape[1]))
    result[:, used] = values / (2 * len(background))
    return result
