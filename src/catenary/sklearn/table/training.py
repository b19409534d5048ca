"""Trains a table estimator's members: the choice of recipe, early stopping and held-out outputs."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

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
from catenary.sklearn.table.network import RECIPES, Recipe, Start
from catenary.sklearn.table.targets import Task, mean_cost
from catenary.training.first_order.optimizers import Adam
from catenary.training.loop import History
from catenary.training.objective import Objective

_BATCH = 128
_FEWEST_STEPS = 100
_FEWEST_PASSES = 4
_FEWEST_TO_VALIDATE = 10  # held-out rows
_CHECKS = 20
_USUAL_ROWS = 3000  # for which a recipe gives its penalties; they fall with the root of the rows
_TOLERANCE = 0.08

# In shares of a member's steps:
_AVERAGED = 1 / 20
_PATIENCE = 1 / 3


class Member(NamedTuple):
    """Trained parameters, the lowest held-out error on the way, and the share of steps taken."""

    params: Array
    error: float
    progress: float


class Trained(NamedTuple):
    """The members' parameters, and the `outputs` for the rows that were `held` out."""

    recipe: str
    members: list[Array]
    held: Array
    outputs: Array


class _SparseAdam(Adam):
    """Adam with a rate for each parameter, and a lasso that is decoupled as its weight decay is."""

    arrays: tuple[Array, ...] = ()  # the multipliers, and the lasso relative to the weight decay

    is_assessed: ClassVar[bool] = False  # `_EarlyStopping` picks the epoch

    def per_parameter(self, objective: Objective) -> dict[str, Array]:
        rates, lasso = self.arrays
        return {**super().per_parameter(objective), "multiplier": rates, "lasso": rates * lasso}

    @staticmethod
    def update(values: dict[str, Any]) -> dict[str, Any]:
        new, step = Adam.update(values), values["decay"] * values["lasso"]
        return {**new, "params": new["params"] - np.clip(new["params"], -step, step)}


@dataclass
class _EarlyStopping:
    """A fit's callback. It keeps a running average of the parameters, and picks one of those.

    That is the latest that is nearly the best. Averaging the members removes much of the variance
    that one gains by training on, above all where there is little noise.
    """

    error: Callable[[Array], float]
    epochs: int
    limit: float
    cancelled: threading.Event
    best: Member

    def __post_init__(self) -> None:
        self.average, self.first_error = self.best.params, self.error(self.best.params)

    def __call__(self, epoch: int, params: Array, history: History) -> bool:
        share = 1 / (1 + _AVERAGED * min(self.epochs, 3 * epoch))
        self.average = params if epoch == 1 else self.average + share * (params - self.average)
        progress, error = epoch / self.epochs, self.error(self.average)
        lowest = min(error, self.best.error)
        explained = 1 - lowest / self.first_error if 0 < lowest < self.first_error else 0
        if error <= lowest * (1 + _TOLERANCE * explained):
            self.best = Member(self.average, lowest, progress)
        is_over = progress >= min(self.limit, self.best.progress + _PATIENCE)
        return is_over or self.cancelled.is_set()


@dataclass(frozen=True)
class Training:
    """Member `k` starts from `seeds[k]`. Each has one thread, so no result depends on threads.

    `repeated` is the share of new rows that are expected to be copies of a training row.
    """

    network: Model
    task: Task
    rows: Examples
    seeds: list[int]
    repeated: float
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
        recipe = RECIPES["smooth"]
        start = network.start(self.network, self.task.bias, recipe, np.random.default_rng(0))
        rows = self.rows.take(np.arange(_BATCH) % len(self.rows))
        forward = pool.submit(self.outputs, start.params.astype(FLOAT32), rows.X)
        self._fit(rows, start, recipe, 1, 1, 0, None)
        forward.result()

    def _member(self, k: int, split: Split, name: str, limit: float = 1) -> Member:
        count, seed, recipe = len(split.train), self.seeds[k], RECIPES[name]
        steps = max(min(2 * count, 600 + 24 * math.sqrt(count)), _FEWEST_STEPS)
        passes = max(steps * _BATCH / count, _FEWEST_PASSES)
        # An epoch is several passes over few rows, since each returns to Python.
        repeats = math.ceil(passes / _CHECKS)
        rows, epochs = self.rows.take(np.tile(split.train, repeats)), round(passes / repeats)
        start = network.start(self.network, self.task.bias, recipe, np.random.default_rng(seed))
        untrained = Member(start.params.astype(FLOAT32), math.inf, 0)
        stopping = _EarlyStopping(self._error_on(split), epochs, limit, self._cancelled, untrained)
        self._fit(
            rows, start, recipe, min(1.5, math.sqrt(_USUAL_ROWS / count)), epochs, seed, stopping
        )
        return stopping.best

    def _error_on(self, split: Split) -> Callable[[Array], float]:
        """The error that parameters can expect on new rows, or infinity if too few can tell."""
        if len(split.held) < _FEWEST_TO_VALIDATE:
            return lambda params: math.inf
        parts = [(1 - self.repeated, self.rows.take(split.held))]
        if self.repeated:
            parts.append(
                (self.repeated, self.rows.take(self.rows.subset(split.train).evenly(1000)))
            )
        return lambda params: sum(
            share * mean_cost(self.task.metric, self.outputs(params, x.X), x.Y, row_weights(x))
            for share, x in parts
        )

    def _fit(
        self,
        rows: Examples,
        start: Start,
        recipe: Recipe,
        penalty: float,
        epochs: int,
        seed: int,
        callback: _EarlyStopping | None,
    ) -> None:
        decay, arrays = (
            penalty * recipe.weight_decay,
            (start.rates, start.lasso / recipe.weight_decay),
        )
        fit(
            self.network,
            rows.X,
            rows.Y,
            cost=self.task.cost,
            weights=row_weights(rows),
            trainer=_SparseAdam(
                recipe.rate, epochs, _BATCH, decay, betas=(0.9, 0.95), arrays=arrays
            ),
            start=start.params,
            seed=seed,
            threads=1,
            engine="native",  # the members together repay compiling, however few the rows
            progress=False,
            callback=callback,
        )
