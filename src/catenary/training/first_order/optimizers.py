"""Gradient descent and Adam."""

from __future__ import annotations

import fnmatch
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.model import Model
from catenary.models.term import real, whole
from catenary.training.first_order import schedules
from catenary.training.first_order.schedules import Schedule
from catenary.training.first_order.stepping import Stepper
from catenary.training.objective import Objective
from catenary.training.trainer import State


def _checked_counts(epochs: int | None, batch_size: int | None) -> dict[str, int | None]:
    given = {"epochs": epochs, "batch_size": batch_size}
    return {name: None if x is None else whole(name, x) for name, x in given.items()}


@functools.lru_cache(maxsize=128)
def _usual_rate(model: Model) -> float:
    stages = (stage for stage in model.leaves() if stage.param_size.dim)
    return 0.08 / math.sqrt(max(64, *(stage.fan_in for stage in stages)))


class GradientDescent(Stepper):
    """`v ← momentum * v - rate * gradient`, and then `params ← params + v`.

    A step uses all rows, or `batch_size` shuffled ones. With `nesterov`, the parameters move by
    `momentum * v - rate * gradient`, with the new `v`. Training has converged once an epoch changes
    no parameter by as much as `tolerance`. By default there are 1,000 steps, or 100,000 with a
    tolerance, in at least 10 epochs. `schedule` is as for `Adam`, and scales the tolerance too.
    """

    rate: float = 0.05
    epochs: int | None = None
    batch_size: int | None = None
    momentum: float = 0.0
    nesterov: bool = False
    tolerance: float | None = None
    schedule: Schedule = "constant"

    def __post_init__(self) -> None:
        vars(self).update(
            _checked_counts(self.epochs, self.batch_size),
            rate=real("rate", self.rate, 0, ends="(]"),
            momentum=real("momentum", self.momentum, 0, 1, "[)"),
            nesterov=bool(self.nesterov),
            tolerance=None
            if self.tolerance is None
            else real("tolerance", self.tolerance, 0, ends="(]"),
            schedule=schedules.as_data(self.schedule),
        )

    @property
    def seeks_tolerance(self) -> bool:
        return self.tolerance is not None

    def batch_rows(self, objective: Objective) -> int:
        return self.batch_size or len(objective.examples)

    def epoch_limit(self, objective: Objective) -> int:
        steps = math.ceil(len(objective.examples) / self.batch_rows(objective))
        return self.epochs or max(10, (100_000 if self.tolerance else 1000) // steps)

    def moment_names(self) -> tuple[str, ...]:
        return ("velocity",) if self.momentum else ()

    def settings(
        self, objective: Objective, state: State, steps: Array, total: int
    ) -> dict[str, Any]:
        rate = self.rate * schedules.factors(self.schedule, steps, total)
        return {"rate": rate, "momentum": self.momentum, "nesterov": float(self.nesterov)}

    @staticmethod
    def update(values: dict[str, Any]) -> dict[str, Any]:
        params, downhill = values["params"], -values["rate"] * values["gradient"]
        if "velocity" not in values:
            return {"params": params + downhill}
        velocity = values["momentum"] * values["velocity"] + downhill
        move = np.where(values["nesterov"], values["momentum"] * velocity + downhill, velocity)
        return {"params": params + move, "velocity": velocity}

    def has_converged(self, change: Array, steps: Array, total: int) -> bool:
        # A step that is short because the rate is warming up or dying down proves nothing.
        pace = schedules.factors(self.schedule, steps, total).mean()
        return bool(np.abs(change).max() < pace * self.tolerance)


class Adam(Stepper):
    """Adam, with decoupled weight decay on the penalized positions.

    With `m` and `v` the running means of the gradient and its square, corrected for their start
    at 0, a step is `params ← params - rate * (m / (sqrt(v) + epsilon) + weight_decay * params)`.

    By default, the rate is 0.01, or `0.08 / sqrt(n)` if a unit has `n` inputs, more than 64; the
    batch is a 32nd of the rows, within 32 and 256; and there are about 2,000 steps, in 20 to
    1,000 epochs.

    `schedule` multiplies the rate. "cosine" warms up over the first 5% of the steps and falls to 0
    along a cosine, "linear" falls in a line, and "constant" stays. A list gives the factors for
    equal parts of the run, and a function gives the factor from the share of the run that is done.
    `multipliers` scale the rate by parameter name or pattern, as in `{"*.bias": 0.1}`; where
    several match, the last counts.
    """

    rate: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    weight_decay: float = 0.0
    schedule: Schedule = "cosine"
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8
    multipliers: Mapping[str, float] | Iterable[tuple[str, float]] = ()

    def __post_init__(self) -> None:
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas is {self.betas!r}. Give a pair, such as (0.9, 0.999).")
        first, second = (real("Each of betas", beta, 0, 1, "[)") for beta in self.betas)
        multipliers = dict(self.multipliers).items()
        vars(self).update(
            _checked_counts(self.epochs, self.batch_size),
            rate=None if self.rate is None else real("rate", self.rate, 0, ends="(]"),
            weight_decay=real("weight_decay", self.weight_decay, 0),
            schedule=schedules.as_data(self.schedule),
            betas=(first, second),
            epsilon=real("epsilon", self.epsilon, 0, ends="(]"),
            multipliers=tuple((str(name), real("A multiplier", x, 0)) for name, x in multipliers),
        )

    @property
    def seeks_tolerance(self) -> bool:
        return False

    def batch_rows(self, objective: Objective) -> int:
        return self.batch_size or min(max(len(objective.examples) // 1024, 1), 8) * 32

    def epoch_limit(self, objective: Objective) -> int:
        steps = math.ceil(len(objective.examples) / self.batch_rows(objective))
        return self.epochs or min(max(2000 // steps, 20), 1000)

    def learning_rate(self, objective: Objective) -> float:
        return self.rate or _usual_rate(objective.model)

    def moment_names(self) -> tuple[str, ...]:
        return "mean", "square"

    def per_parameter(self, objective: Objective) -> dict[str, Array]:
        model = objective.model
        arrays = {"decays": model.param_layout.penalized} if self.weight_decay else {}
        for pattern, multiplier in dict(self.multipliers).items():
            names = [
                x
                for x in model.param_layout.arrays
                if x == pattern or fnmatch.fnmatchcase(x, pattern)
            ]
            if not names:
                raise ValueError(
                    f"{pattern!r} in multipliers matches none of {list(model.param_layout.arrays)}."
                )
            multipliers = arrays.setdefault("multiplier", np.ones(model.param_size.dim))
            for name in names:
                multipliers[model.param_layout.arrays[name].positions] = multiplier
        return arrays

    def settings(
        self, objective: Objective, state: State, steps: Array, total: int
    ) -> dict[str, Any]:
        rate = self.learning_rate(objective) * schedules.factors(self.schedule, steps, total)
        taken = steps + (state.step + 1 - steps.item(0))
        first, second = (-np.expm1(taken * math.log(max(beta, 1e-300))) for beta in self.betas)
        root = np.sqrt(second)
        return {
            "mean_share": 1 - self.betas[0],
            "square_share": 1 - self.betas[1],
            "stride": rate * root / first,
            "epsilon": self.epsilon * root,
            "decay": rate * self.weight_decay,
        }

    @staticmethod
    def update(values: dict[str, Any]) -> dict[str, Any]:
        params, gradient = values["params"], values["gradient"]
        mean = values["mean"] + values["mean_share"] * (gradient - values["mean"])
        square = values["square"] + values["square_share"] * (
            gradient * gradient - values["square"]
        )
        move = values["stride"] * mean / (np.sqrt(square) + values["epsilon"])
        if "decays" in values:
            move = move + values["decay"] * values["decays"] * params
        return {
            "params": params - move * values.get("multiplier", 1),
            "mean": mean,
            "square": square,
        }
