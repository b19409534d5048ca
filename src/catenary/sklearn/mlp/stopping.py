"""What scikit-learn does after each epoch: loss curves, rate schedules and early stopping."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split

from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.training.loop import History

_LOWEST_RATE = 1e-6


class EpochCallback:
    """The callback of a fit. It keeps the estimator's attributes and `params` up to date.

    With `score`, a function of the parameters, `params` are the best. They are the latest without
    one, and also until a warm start beats the earlier record, which other data may have set.
    """

    def __init__(
        self, estimator: Any, params: Array, rows: int, score: Callable[[Array], float] | None
    ) -> None:
        self.estimator, self.params, self.rows, self.score = estimator, params, rows, score
        self.stopped = self.has_best = False

    def __call__(self, epoch: int, params: Array, history: History) -> bool:
        mlp, momentum = self.estimator, self.estimator._momentum
        mlp.n_iter_, mlp.t_, mlp.loss_ = epoch, mlp.t_ + self.rows, history["cost"][-1]
        mlp.loss_curve_.append(mlp.loss_)
        self._say(f"Iteration {epoch}, loss = {mlp.loss_:.8f}")
        mlp._idle_epochs = 0 if self._improved(params) else mlp._idle_epochs + 1

        mode = mlp.learning_rate if mlp.solver == "sgd" else "constant"
        if mode == "invscaling":
            momentum.rate = mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t
        if mlp._idle_epochs <= mlp.n_iter_no_change:
            return False
        watched = "validation score" if self.score else "loss"
        idle = f"The {watched} has not improved by tol={mlp.tol:g} in {mlp._idle_epochs} epochs"
        if mode == "adaptive" and momentum.rate > _LOWEST_RATE:
            momentum.rate, mlp._idle_epochs = momentum.rate / 5, 0
            self._say(f"{idle}, so the learning rate falls to {momentum.rate:g}.")
        else:
            self.stopped = True
            self._say(f"{idle}, so training stops.")
        return self.stopped

    def _improved(self, params: Array) -> bool:
        mlp = self.estimator
        if self.score is None:
            best, self.params = mlp.best_loss_, params
            mlp.best_loss_ = min(best, mlp.loss_)
            return bool(mlp.loss_ <= best - mlp.tol)
        best, score = mlp.best_validation_score_, self.score(params)
        mlp.validation_scores_.append(score)
        self._say(f"Validation score: {score:f}")
        if score > best:
            mlp.best_validation_score_, self.has_best = score, True
        if score > best or not self.has_best:
            self.params = params
        return bool(score >= best + mlp.tol)

    def _say(self, message: str) -> None:
        if self.estimator.verbose:
            print(message)


def split(
    rows: int, share: float, labels: Array | None, stratified: bool, rng: np.random.RandomState
) -> tuple[Array, Array]:
    """The rows to train and to validate on. Each of the `labels` keeps a row for training."""
    held_out = math.ceil(share * rows)
    if 2 <= held_out <= rows - 2:
        if labels is not None and np.unique(labels, return_counts=True)[1].min() < 2:
            stratified = False
        kept, held = train_test_split(
            np.arange(rows),
            test_size=share,
            random_state=rng,
            stratify=labels if stratified else None,
        )
        if labels is not None:
            classes, firsts = np.unique(labels[held], return_index=True)
            rescued = firsts[~np.isin(classes, labels[kept])]
            kept, held = np.append(kept, held[rescued]), np.delete(held, rescued)
        if len(held) >= 2:
            return kept, held
    raise DataError(
        f"The validation set is too small, or too large: validation_fraction={share:g} of {rows} "
        "rows must leave two on each side. Change it, pass X_val and y_val, or turn off "
        "early_stopping."
    )


def r_squared(Y: Array, predicted: Array, weights: Array | None) -> float:
    """As `sklearn.metrics.r2_score`, whose checks would take longer than a small epoch."""
    Y = Y.astype(float)
    with np.errstate(all="ignore"):
        left = np.average((Y - predicted) ** 2, axis=0, weights=weights)
        spread = np.average((Y - np.average(Y, axis=0, weights=weights)) ** 2, 0, weights)
        return float(np.where(spread > 0, 1 - left / spread, left == 0).mean())
