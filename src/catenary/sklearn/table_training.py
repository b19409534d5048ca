"""Trains a table estimator's members, each without its own fold of the rows."""

import math
from typing import NamedTuple

import numpy as np

from catenary.algebra.model import Model
from catenary.graph.primitives import Array
from catenary.sklearn import table_network
from catenary.training.first_order import Adam
from catenary.training.fitting import fit

_MOST_COPIES = 5
_FEWEST_TO_VALIDATE = 10


class Rows(NamedTuple):
    """Inputs, a column for each target, and positive weights."""

    X: Array
    Y: Array
    weights: Array

    def take(self, chosen: Array) -> "Rows":
        """The rows at the given positions, or where a mask is true."""
        return Rows(*(part[chosen] for part in self))


def merged(rows: Rows) -> Rows:
    """The rows that have weight, in a fixed order, with copies of a row merged into one.

    A row that is trained on would flatter the fold that held its copy. But a row that is very
    common is what new rows look like too, so its copies stay in bundles, for every fold to share.
    """
    rows = rows.take(rows.weights > 0)
    cells = np.ascontiguousarray(np.hstack([rows.X, rows.Y]))
    keys = cells.view(np.dtype((np.void, cells.strides[0]))).ravel()
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    copy_number = np.arange(len(keys)) - np.searchsorted(keys, keys)
    firsts = np.flatnonzero(copy_number % _MOST_COPIES == 0)
    weights = np.add.reduceat(rows.weights[order], firsts)
    return rows.take(order[firsts])._replace(weights=weights)


def folds(strata: Array, count: int, rng: np.random.Generator) -> Array:
    """Deal each stratum's rows out evenly. A row alone in its stratum gets -1: all train on it."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    order = order[np.bincount(strata)[strata[order]] > 1]
    fold = np.full(len(strata), -1)
    fold[order] = np.arange(len(order)) % count
    return fold


def trainer(network: Model, rows: int, rate: float) -> Adam:
    """The optimizer for a table of this many rows."""
    batch = 128
    per_epoch = math.ceil(rows / batch)
    steps = min(max(40 * per_epoch, min(4 * rows, 1000), 100), 12_000)
    return Adam(
        rate,
        epochs=math.ceil(steps / per_epoch),
        batch_size=batch,
        weight_decay=0.2,
        betas=(0.9, 0.95),
        multipliers=table_network.rate_multipliers(network),
    )


def train_member(network: Model, adam: Adam, rows: Rows, held: Array, seed: int) -> Array:
    """The parameters of one member, at its best on the `held` rows if they are enough to tell."""
    training = rows.take(~held)
    return fit(
        network,
        training.X,
        training.Y,
        weights=training.weights,
        trainer=adam,
        start=table_network.start(network, np.random.default_rng(seed)),
        validation=tuple(rows.take(held)) if held.sum() >= _FEWEST_TO_VALIDATE else None,
        seed=seed,
        threads=1,
        progress=False,
    ).params
