"""Trains a table estimator's members, each without its own fold of the rows."""

from __future__ import annotations

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.samples import row_weights
from catenary.fitting.fit import fit
from catenary.graph.primitives import Array
from catenary.models.model import Model
from catenary.sklearn.table import network
from catenary.training.first_order.optimizers import Adam
from catenary.training.loop import History

_RATE = 0.06
_BATCH = 128
_STEPS = 2500
_FEWEST_STEPS = 60
_FEWEST_EPOCHS = 16
_FEWEST_TO_VALIDATE = 10  # held-out rows

# In shares of a member's epochs:
_BETWEEN_CHECKS = 1 / 40
_AVERAGED = 1 / 12
_PATIENCE = 1 / 3


class Recipe(NamedTuple):
    """The highest frequency of a number's embedding, and the weight decay."""

    top_frequency: float
    weight_decay: float


RECIPES = {"smooth": Recipe(12, 0.6), "detailed": Recipe(400, 0.6), "exact": Recipe(400, 0.1)}


class Member(NamedTuple):
    """Trained parameters, and their mean squared error on the rows that were held out."""

    params: Array
    error: float


class _Adam(Adam):
    is_assessed: ClassVar[bool] = False  # `_EarlyStopping` picks the epoch


@dataclass
class _EarlyStopping:
    """A fit's callback. It keeps a running average of the parameters, and the best such average.

    Classes too are validated by squared error. Log loss, which a few confident mistakes dominate,
    would stop a member while its answers are still improving.
    """

    network: Model
    held: Examples
    epochs: int
    cancelled: threading.Event
    average: Array
    best: Member | None = None
    best_epoch: int = 0

    def __call__(self, epoch: int, params: Array, history: History) -> bool:
        share = 1 / (1 + _AVERAGED * min(self.epochs, 3 * epoch))
        self.average = params if epoch == 1 else self.average + share * (params - self.average)
        is_due = (self.epochs - epoch) % math.ceil(_BETWEEN_CHECKS * self.epochs) == 0
        if is_due and len(self.held.X) >= _FEWEST_TO_VALIDATE:
            error = self._error()
            if self.best is None or error < self.best.error:
                self.best, self.best_epoch = Member(self.average, error), epoch
            if epoch - self.best_epoch > _PATIENCE * self.epochs:
                return True
        return self.cancelled.is_set()

    def _error(self) -> float:
        Y, weights = self.held.Y, row_weights(self.held)
        outputs = self.network.predict(self.average, self.held.X, threads=1)
        targets = Y if Y.shape == outputs.shape else np.arange(outputs.shape[1]) == Y
        return float(np.average(np.mean((outputs - targets) ** 2, axis=1), weights=weights))


@dataclass(frozen=True)
class Training:
    """Member `k` starts from `seeds[k]` and holds out the rows where `fold` is `k`."""

    network: Model
    rows: Examples
    fold: Array
    seeds: list[int]
    _cancelled: threading.Event = field(default_factory=threading.Event)

    def run(self, threads: int) -> tuple[str, list[Array]]:
        """The recipe that serves the first member best, and all members' parameters under it.

        Each member has one thread, so the result does not depend on their number.
        """
        first, *rivals = RECIPES
        trials = {first: self._member(0, first)}  # alone, so that the others find it compiled
        rivals = rivals if math.isfinite(trials[first].error) else []
        with ThreadPoolExecutor(threads) as pool:
            try:
                trials.update(pool.map(lambda name: (name, self._member(0, name)), rivals))
                chosen = min(trials, key=lambda name: trials[name].error)
                others = pool.map(lambda k: self._member(k, chosen), range(1, len(self.seeds)))
                return chosen, [member.params for member in (trials[chosen], *others)]
            finally:
                self._cancelled.set()  # after Ctrl-C or an error, let the pool's threads end

    def held_out_outputs(self, members: list[Array]) -> Array:
        """Each row's outputs from the member that did not train on it, or NaN if all did."""
        outputs = np.full((len(self.fold), self.network.output_size.dim), np.nan)
        for k, params in enumerate(members):
            held = self.fold == k
            outputs[held] = self.network.predict(params, self.rows.X[held], engine="numpy")
        return outputs

    def _member(self, k: int, recipe: str) -> Member:
        top_frequency, weight_decay = RECIPES[recipe]
        rows = self.rows.take(self.fold != k)
        steps = min(max(2 * len(rows), _FEWEST_STEPS), _STEPS)
        epochs = max(steps // math.ceil(len(rows) / _BATCH), _FEWEST_EPOCHS)
        multipliers = network.rate_multipliers(self.network)
        adam = _Adam(
            _RATE, epochs, _BATCH, weight_decay, betas=(0.9, 0.95), multipliers=multipliers
        )
        seed = self.seeds[k]
        start = network.start(self.network, top_frequency, np.random.default_rng(seed))
        stopping = _EarlyStopping(
            self.network, self.rows.take(self.fold == k), epochs, self._cancelled, start
        )
        fit(
            self.network,
            rows.X,
            rows.Y,
            weights=row_weights(rows),
            trainer=adam,
            start=start,
            seed=seed,
            threads=1,
            engine="native",  # the members together repay compiling, however few the rows
            progress=False,
            callback=stopping,
        )
        return stopping.best or Member(stopping.average, math.inf)
