"""A loop round `partial_fit` on small batches, as the epochs of one run that never ends."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from catenary.data.examples import Examples
from catenary.graph.primitives import Array
from catenary.sklearn.mlp.solvers import Solver
from catenary.training.objective import Objective
from catenary.training.trainer import Report, State, Trainer

_MOST_ENTRIES = 2**16  # of a batch. With more, preparing a run takes little of the time.
_ENDLESS = 2**62


def can_stream(objective: Objective) -> bool:
    """Whether its rows are few and plain, and its outputs need no check."""
    X, link = objective.examples.X, objective.cost.link
    is_plain = type(X) is np.ndarray and objective.examples.weights is None
    return is_plain and X.size <= _MOST_ENTRIES and link in (None, objective.structure.link)


class Stream:
    """Keeps a run prepared, with rows of its own, over which each call writes the next batch."""

    def __init__(self, mlp: Any, objective: Objective, solver: Solver, start: Array) -> None:
        names = (x.name for x in dataclasses.fields(mlp))
        self._read = operator.attrgetter(*names, "out_activation_", "n_layers_", "_momentum")
        self._settings, self._predictor = self._read(mlp), mlp._network()[0]
        rows = (
            x.astype(objective.dtype, "C") for x in (objective.examples.X, objective.examples.Y)
        )
        self.objective = objective.changed(examples=Examples(*rows))
        self.state = State(start.copy(), 0)
        self.trainer = _OneMore(solver.run(self.objective, self.state, _ENDLESS, monitored=True))

    def suits(self, mlp: Any) -> bool:
        """Whether the estimator has the very settings with which the run began."""
        return all(map(operator.is_, self._read(mlp), self._settings))

    def loads(self, mlp: Any, X: Any, Y: Array) -> bool:
        """Take these checked rows and the estimator's weights, if they are like the last."""
        own, (predictor, params) = self.objective.examples, mlp._network()
        if predictor is not self._predictor or type(X) is not type(own.X):
            return False
        is_alike = X.shape == own.X.shape and Y.shape == own.Y.shape
        if not (is_alike and X.dtype == params.dtype == own.X.dtype):
            return False
        own.X[...], own.Y[...], self.state.params[...] = X, Y, params
        return True


class _OneMore(Trainer):
    epochs: Iterator[Report]

    takes_float32: ClassVar[bool] = True

    def run(
        self, objective: Objective, state: State, epochs: int, monitored: bool
    ) -> Iterator[Report]:
        yield next(self.epochs)
