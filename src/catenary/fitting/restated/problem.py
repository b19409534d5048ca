"""A fit's cost on its data, and its minima for many starts or many sets of data at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from catenary.data.examples import Examples
from catenary.engines.inputs import FLOAT64
from catenary.graph.primitives import Array
from catenary.models.linearity import free_positions
from catenary.training.lanes import iteration, solving
from catenary.training.lanes.batch import Batch, arguments_of
from catenary.training.lanes.cholesky import inverse_root
from catenary.training.objective import Objective
from catenary.training.quadratic import NormalEquations
from catenary.training.second_order.rules import DOUBLE

# A lane has room for so much. With more, one fit fills the vectors by itself.
_MOST_ROWS, _MOST_COLUMNS, _MOST_PARAMETERS = 2**15, 2**16, 100
_PASSES = 100  # that one fit after another takes in all, which decide whether compiling pays


@dataclass(frozen=True)
class Problem:
    """The objective's parameters are the model's own, and then perhaps some that start at `extra`.

    `draw(rng, count, excess)` gives inputs and targets that might have been measured instead, with
    `excess` times the known noise. Those that differ between the draws have a leading axis.
    """

    objective: Objective
    extra: tuple[float, ...] = ()
    draw: Callable[[np.random.Generator, int, float], tuple[Array, Array]] | None = None

    def minima(self, starts: Array, held: Array, *data: Array) -> Array:
        """A record as of `solving` for each row of `starts`, whose `held` entries stay as they are.

        `data` are a result of `draw`.
        """
        objective, model = self.objective, self.objective.model
        examples = objective.examples
        X, Y = data or (examples.X, examples.Y)
        Y = np.broadcast_to(Y, (len(starts), *examples.Y.shape))
        small = len(examples) <= _MOST_ROWS and model.input_size.dim <= _MOST_COLUMNS
        if objective.structure.is_untraced or not small or starts.shape[1] > _MOST_PARAMETERS:
            found, own = (
                np.zeros(len(Y), solving.record_type(starts.shape[1], Y.shape[2])),
                self._patient,
            )
            for k, y in enumerate(Y):
                rows = replace(examples, X=X[k] if X.ndim == 3 else X, Y=y)
                _minimize(
                    replace(own, examples=rows) if data else own, starts[k], held[k], found[k]
                )
            return found
        arguments = arguments_of(objective, X, Y, examples.weights) | {"held": held.astype(float)}
        batch = Batch(model, objective.cost, arguments, objective.form.missing, FLOAT64)
        return solving.minimized(replace(batch, suspicious=False), starts)

    @property
    def _patient(self) -> Objective:
        return replace(self.objective, calls=_PASSES)


@np.errstate(all="ignore")
def _minimize(objective: Objective, start: Array, held: Array, record: Array) -> None:
    """What a lane would do, and the chief fields of its record."""
    examples: Examples = objective.examples
    held, limits = held | ~free_positions(objective.model), objective.limits

    def at(params: Array) -> iteration.Point:
        found = NormalEquations(objective, params)
        matrix = np.where(held[:, None] | held, 0, found.matrix)
        return iteration.Point(params, found.cost, np.where(held, 0, found.gradient), matrix)

    setting = iteration.Setting(
        *(at, len(examples), DOUBLE, limits and limits[:2], held & False, np.False_),
        *(iteration.MOST_TRIALS // 10, None, False),
    )
    (params, cost, _, matrix), ending, steps, _ = iteration.minimized(setting, start)
    weight = len(examples) if examples.weights is None else examples.weights.mean(axis=1).sum()
    root = inverse_root(matrix, matrix.diagonal() > 0, DOUBLE.epsilon)
    record["params"], record["cost"], record["weight"] = params, cost, weight
    record["errors"] = np.sqrt((root * root).sum(axis=0) / weight)
    record["ending"], record["steps"] = ending, steps
