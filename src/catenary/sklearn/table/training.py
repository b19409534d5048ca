"""Trains a table estimator's members: the choice of recipe, early stopping and held-out outputs."""

from __future__ import annotations

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.samples import row_weights
from catenary.data.splits import Split
from catenary.engines.choice import prepare
from catenary.engines.inputs import FLOAT32
from catenary.engines.kernel import Kernel
from catenary.fitting.fit import fit
from catenary.graph.primitives import Array
from catenary.models.model import Model
from catenary.sklearn.table import network
from catenary.sklearn.table.targets import Task, mean_cost
from catenary.training.first_order.optimizers import Adam
from catenary.training.loop import History

_RATE = 0.06
_BATCH = 128
_STEPS = 2500
_FEWEST_STEPS = 60
_FEWEST_EPOCHS = 16
_FEWEST_TO_VALIDATE = 10  # held-out rows
_CHECKS = 20

# In shares of a member's steps:
_AVERAGED = 1 / 12
_PATIENCE = 1 / 3


class Recipe(NamedTuple):
    """The highest frequency of a number's embedding, and the weight decay."""

    top_frequency: float
    weight_decay: float


RECIPES = {"smooth": Recipe(12, 0.6), "detailed": Recipe(400, 0.6), "exact": Recipe(400, 0.1)}


class Member(NamedTuple):
    """Trained parameters, their error on the held-out rows, and the share of the steps taken."""

    params: Array
    error: float
    progress: float


class Trained(NamedTuple):
    """The members' parameters, and the `outputs` for the rows that were `held` out."""

    recipe: str
    members: list[Array]
    held: Array
    outputs: Array


class _Adam(Adam):
    is_assessed: ClassVar[bool] = False  # `_EarlyStopping` picks the epoch


@dataclass
class _EarlyStopping:
    """A fit's callback. It keeps a running average of the parameters, and the best such average."""

    training: Training
    held: Examples
    epochs: int
    limit: float
    cancelled: threading.Event
    best: Member
    average: Array

    def __call__(self, epoch: int, params: Array, history: History) -> bool:
        share = 1 / (1 + _AVERAGED * min(self.epochs, 3 * epoch))
        self.average = params if epoch == 1 else self.average + share * (params - self.average)
        progress, error = epoch / self.epochs, math.inf
        if len(self.held) >= _FEWEST_TO_VALIDATE:
            outputs = self.training.outputs(self.average, self.held.X)
            error = mean_cost(
                self.training.task.metric, outputs, self.held.Y, row_weights(self.held)
            )
        if error <= self.best.error:
            self.best = Member(self.average, error, progress)
        is_over = progress >= min(self.limit, self.best.progress + _PATIENCE)
        return is_over or self.cancelled.is_set()


@dataclass(frozen=True)
class Training:
    """Member `k` starts from `seeds[k]`. Each has one thread, so no result depends on threads."""

    network: Model
    task: Task
    rows: Examples
    seeds: list[int]
    _cancelled: threading.Event = field(default_factory=threading.Event)

    def run(self, splits: list[Split], refit: bool, threads: int) -> Trained:
        """Train a member on each split, under the recipe that serves the first one best.

        With `refit`, those only show when to stop, and the members then train on all the rows.
        """
        names = list(RECIPES)[: None if len(splits[0].held) >= _FEWEST_TO_VALIDATE else 1]
        with ThreadPoolExecutor(threads) as pool:
            try:
                self._compile(pool)
                trials = dict(pool.map(lambda x: (x, self._member(0, splits[0], x)), names))
                recipe = min(trials, key=lambda name: trials[name].error)
                others = pool.map(
                    lambda k: self._member(k, splits[k], recipe), range(1, len(splits))
                )
                members = validated = [trials[recipe], *others]
                if refit:
                    limit = float(np.mean([x.progress for x in validated]))
                    whole = Split(np.arange(len(self.rows)), np.arange(0))
                    members = list(
                        pool.map(
                            lambda k: self._member(k, whole, recipe, limit), range(len(self.seeds))
                        )
                    )
            finally:
                self._cancelled.set()  # after Ctrl-C or an error, let the pool's threads end
        counts = np.bincount(np.concatenate([x.held for x in splits]), minlength=len(self.rows))
        sums = np.zeros((len(counts), self.network.output_size.dim))
        for (_, held), member in zip(splits, validated, strict=True):
            sums[held] += self.outputs(member.params, self.rows.X[held])
        held = np.flatnonzero(counts)
        return Trained(recipe, [x.params for x in members], held, sums[held] / counts[held, None])

    def outputs(self, params: Array, X: Array) -> Array:
        """One member's, for scaled rows."""
        return self._kernel([params, X])[0]

    @cached_property
    def _kernel(self) -> Kernel:
        return prepare(
            self.network.graph, FLOAT32, _BATCH, engine="native", threads=1, tile_for=_BATCH
        )

    def _compile(self, pool: ThreadPoolExecutor) -> None:
        """Both kernels at once, and each only once, which the members would not ensure."""
        start = network.start(self.network, self.task.bias, 1, np.random.default_rng(0))
        rows = self.rows.take(np.arange(_BATCH) % len(self.rows))
        forward = pool.submit(self.outputs, start.astype(FLOAT32), rows.X)
        self._fit(rows, start, 1, 1, 0, None)
        forward.result()

    def _member(self, k: int, split: Split, recipe: str, limit: float = 1) -> Member:
        top_frequency, weight_decay = RECIPES[recipe]
        count, seed = len(split.train), self.seeds[k]
        steps = min(max(2 * count, _FEWEST_STEPS), _STEPS)
        passes = max(steps * _BATCH / count, _FEWEST_EPOCHS)
        # An epoch is several passes over few rows, since each returns to Python.
        repeats = math.ceil(passes / _CHECKS)
        rows, epochs = self.rows.take(np.tile(split.train, repeats)), round(passes / repeats)
        start = network.start(
            self.network, self.task.bias, top_frequency, np.random.default_rng(seed)
        )
        untrained = Member(start.astype(FLOAT32), math.inf, 0)
        stopping = _EarlyStopping(
            self, self.rows.take(split.held), epochs, limit, self._cancelled, untrained, start
        )
        self._fit(rows, start, epochs, weight_decay, seed, stopping)
        return stopping.best

    def _fit(
        self,
        rows: Examples,
        start: Array,
        epochs: int,
        decay: float,
        seed: int,
        callback: _EarlyStopping | None,
    ) -> None:
        multipliers = network.rate_multipliers(self.network)
        fit(
            self.network,
            rows.X,
            rows.Y,
            cost=self.task.cost,
            weights=row_weights(rows),
            trainer=_Adam(_RATE, epochs, _BATCH, decay, betas=(0.9, 0.95), multipliers=multipliers),
            start=start,
            seed=seed,
            threads=1,
            engine="native",  # the members together repay compiling, however few the rows
            progress=False,
            callback=callback,
        )
