"""Trains a table estimator's members: the choice of recipe, early stopping and held-out outputs."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, ClassVar, NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.samples import row_weights
from catenary.data.splits import Split
from catenary.engines.choice import prepare
from catenary.engines.inputs import FLOAT32
from catenary.engines.kernel import Kernel
from catenary.errors import DataError
from catenary.fitting.fit import fit
from catenary.graph.primitives import Array
from catenary.models.model import Model
from catenary.sklearn.table import network
from catenary.sklearn.table.network import Start
from catenary.sklearn.table.recipes import RECIPES, Recipe
from catenary.sklearn.table.targets import Task, mean_cost
from catenary.training.first_order.optimizers import Adam
from catenary.training.loop import History
from catenary.training.objective import Objective

_BATCH = 128
_FEWEST_PASSES = 4
_FEWEST_TO_VALIDATE = 10  # held-out rows
_CHECKS = 20
_SHIFT_ROWS = 10_000
_TOLERANCE = 0.08  # of the lowest error, where the fit explains nearly everything
_CLOSE = 1.12  # the ratio of errors within which the losing recipe is still of use
_NOISELESS = 0.01  # the share of the starting error that is left where there is hardly any noise

# In shares of a member's steps:
_AVERAGED = 1 / 30
_LEAST_PATIENCE = 1 / 10


class Checkpoint(NamedTuple):
    """A running average of the parameters, after the share `progress` of a member's steps."""

    progress: float
    error: float
    params: Array


# A member's checkpoints, from its start on.
Run = list[Checkpoint]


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


def _stopping_point(runs: list[Run]) -> float:
    """The latest progress at which the runs' mean error is nearly its lowest.

    Averaging the members removes much of the variance that each gains by training on, above all
    where there is little noise.
    """
    grid = [x.progress for x in max(runs, key=lambda run: run[-1].progress)]
    curves = [np.interp(grid, *np.array([x[:2] for x in run]).T) for run in runs]
    if not (curves := [x for x in curves if np.isfinite(x[0])]):
        return grid[-1]
    errors = np.nan_to_num(np.mean(curves, axis=0), nan=np.inf)
    first, lowest = errors[0], errors.min()
    explained = 1 - lowest / first if lowest > 0 else 0
    return float(grid[np.flatnonzero(errors <= lowest * (1 + _TOLERANCE * explained**3))[-1]])


def _is_noiseless(run: Run) -> bool:
    """Then the error rises and falls with the size of Adam's steps, and not from overfitting."""
    return 0 <= min(x.error for x in run) < _NOISELESS * run[0].error < math.inf


def _params_at(run: Run, common: float) -> Array:
    """Between the members' common stopping point, which is steadier, and the run's own."""
    progress = math.sqrt(common * max(_stopping_point([run]), common / 4))
    return min(run, key=lambda x: abs(x.progress - progress)).params


@dataclass
class _EarlyStopping:
    """A fit's callback. It adds a checkpoint to `run`, and ends a run that no longer improves."""

    run: Run
    error: Callable[[Array], float]
    epochs: int
    patience: float
    limit: float
    cancelled: threading.Event

    def __call__(self, epoch: int, params: Array, history: History) -> bool:
        share = 1 / (1 + _AVERAGED * min(self.epochs, 3 * epoch - 3))
        average = self.run[-1].params + share * (params - self.run[-1].params)
        self.run.append(Checkpoint(epoch / self.epochs, self.error(average), average))
        limit = self.limit
        if not _is_noiseless(self.run):
            limit = min(limit, _stopping_point([self.run]) + self.patience)
        return epoch / self.epochs >= limit or self.cancelled.is_set()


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
        """Try both recipes on the first split, and train a member on each of the others.

        With `refit`, those only show when to stop, and the members then train on all the rows.
        """
        with ThreadPoolExecutor(threads) as pool:
            try:
                self._compile(pool)
                name, recipes, runs, spare = self._trials(pool, splits[0])
                runs += pool.map(self._member, self.seeds[1:], splits[1:], recipes[1:])
                stop = _stopping_point(runs)
                members = validated = [_params_at(run, stop) for run in runs + spare]
                if refit:
                    whole = Split(np.arange(len(self.rows)), np.arange(0))
                    again = pool.map(self._member, self.seeds, repeat(whole), recipes, repeat(stop))
                    members = [run[-1].params for run in again]
            finally:
                self._cancelled.set()  # after Ctrl-C or an error, let the pool's threads end
        counts = np.bincount(np.concatenate([x.held for x in splits]), minlength=len(self.rows))
        sums = np.zeros((len(counts), self.network.output_size.dim))
        for (_, held), params in zip(splits, validated, strict=False):
            sums[held] += self.outputs(params, self.rows.X[held])
        held = np.flatnonzero(counts)
        return Trained(name, members, held, sums[held] / counts[held, None])

    def _trials(
        self, pool: ThreadPoolExecutor, split: Split
    ) -> tuple[str, list[Recipe], list[Run], list[Run]]:
        """The better recipe's name, each member's recipe, the winning run, and any close loser.

        One split is a noisy judge, and unlike members average well, so every other member leans
        towards the losing recipe. Where the trials overfit soon, the members need little patience.
        Where a quantity has hardly any noise, they gain by training longer.
        """
        names = list(RECIPES)[: None if len(split.held) >= _FEWEST_TO_VALIDATE else 1]
        runs = dict(pool.map(lambda x: (x, self._member(self.seeds[0], split, RECIPES[x])), names))
        errors = {name: min(x.error for x in run) for name, run in runs.items()}
        best, worst = (sorted(names, key=errors.__getitem__)[k] for k in (0, -1))
        is_close = errors[worst] < _CLOSE * errors[best]
        between = RECIPES[best].towards(RECIPES[worst], 0.5 if is_close else 0.15)
        latest = max(_stopping_point([run]) for run in runs.values())
        patience = min(max(2 * latest, _LEAST_PATIENCE), between.patience)
        length = 2 if self.rows.Y.dtype.kind == "f" and _is_noiseless(runs[best]) else 1
        pair = [x._replace(length=length, patience=patience) for x in (RECIPES[best], between)]
        recipes = [pair[k % 2] for k in range(len(self.seeds))]
        joins = is_close and len(self.seeds) < network.affordable_members(self.network)
        return best, recipes, [runs[best]], [runs[worst]] if joins else []

    def quantile_shifts(self, trained: Trained, levels: Sequence[float]) -> Array:
        """What to add to each output, for the share of targets below it to be its level.

        Early stopping leaves that share off. The mean of the members is surer of its own rows than
        of new ones, and single members err more on those held out, so this goes halfway.
        """
        seen = self.rows.evenly(_SHIFT_ROWS)
        fitted = self.each_outputs(trained.members, self.rows.X[seen]).mean(axis=0)
        shifts, weights = [], row_weights(self.rows)
        for rows, outputs in ((seen, fitted), (trained.held, trained.outputs)):
            residuals = self.rows.Y[rows].repeat(len(levels), axis=1) - outputs
            if weights[rows].any():
                found = np.quantile(
                    residuals, levels, 0, weights=weights[rows], method="inverted_cdf"
                )
                shifts.append(
                    found[np.arange(outputs.shape[1]) % len(levels), range(outputs.shape[1])]
                )
        return np.asarray(np.sum(shifts, axis=0) / 2)

    def outputs(self, params: Array, X: Array) -> Array:
        """One member's, for scaled rows."""
        return self._kernel([params.astype(FLOAT32, copy=False), X])[0]

    def each_outputs(self, members: list[Array], X: Array) -> Array:
        """`(members, rows, outputs)`."""
        return np.array([self.outputs(params, X) for params in members])

    @cached_property
    def _kernel(self) -> Kernel:
        return prepare(
            self.network.graph, FLOAT32, _BATCH, engine="native", threads=1, tile_for=_BATCH
        )

    def _compile(self, pool: ThreadPoolExecutor) -> None:
        """Both kernels at once, and each only once, which the members would not ensure."""
        recipe = RECIPES["smooth"]
        rows = self.rows.take(np.arange(_BATCH) % len(self.rows))
        start = network.start(self.network, rows, self.task.bias, recipe, np.random.default_rng(0))
        forward = pool.submit(self.outputs, start.params.astype(FLOAT32), rows.X)
        self._fit(rows, start, recipe, 1, 0, None)
        forward.result()

    def _member(self, seed: int, split: Split, recipe: Recipe, limit: float = 1) -> Run:
        count = len(split.train)
        recipe = recipe.for_rows(count)
        passes = max(recipe.steps(count) * _BATCH / count, _FEWEST_PASSES)
        # An epoch is several passes over few rows, since each returns to Python.
        repeats = math.ceil(passes / _CHECKS)
        rows, epochs = self.rows.take(np.tile(split.train, repeats)), round(passes / repeats)
        own, rng = self.rows.subset(split.train), np.random.default_rng(seed)
        start = network.start(self.network, own, self.task.bias, recipe, rng)
        error, params = self._error_on(split), start.params.astype(FLOAT32)
        run = [Checkpoint(0, error(params), params)]
        stopping = _EarlyStopping(run, error, epochs, recipe.patience, limit, self._cancelled)
        self._fit(rows, start, recipe, epochs, seed, stopping)
        return run

    def _error_on(self, split: Split) -> Callable[[Array], float]:
        """The error that parameters can expect on new rows, or infinity if too few can tell."""
        if len(split.held) < _FEWEST_TO_VALIDATE:
            return lambda params: math.inf
        parts = [(1 - self.repeated, self.rows.take(split.held))]
        if self.repeated:
            seen = self.rows.subset(split.train).evenly(1000)
            parts.append((self.repeated, self.rows.take(seen)))
        return lambda params: sum(
            share * mean_cost(self.task.metric, self.outputs(params, x.X), x.Y, row_weights(x))
            for share, x in parts
        )

    def _fit(
        self,
        rows: Examples,
        start: Start,
        recipe: Recipe,
        epochs: int,
        seed: int,
        callback: _EarlyStopping | None,
    ) -> None:
        decay = recipe.weight_decay
        arrays = start.rates, start.lasso / decay
        trainer = _SparseAdam(recipe.rate, epochs, _BATCH, decay, betas=(0.9, 0.95), arrays=arrays)
        try:
            fit(
                self.network,
                rows.X.astype(self.task.dtype, copy=False),
                rows.Y,
                cost=self.task.cost,
                weights=row_weights(rows),
                trainer=trainer,
                start=start.params,
                seed=seed,
                threads=1,
                engine="native",  # the members together repay compiling, however few the rows
                progress=False,
                callback=callback,
            )
        except DataError as error:  # the rows are finite, and the user knows no row or start of it
            raise DataError(
                "The loss or its derivative is not finite where training starts, with about the "
                "same prediction for every row. If it overflows, as exp does past 709, give y in "
                "larger units. If it has a log, a root or a division, keep that defined for every "
                "target and prediction."
            ) from error
