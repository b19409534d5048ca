"""scikit-learn's solvers, as trainers that take exactly its steps.

"sgd" and "adam" differ from the plain trainers in the details. A batch's cost is its weighted mean
plus `alpha / 2` times the squared weights over the batch's total weight. Adam's epsilon is not
corrected for the start at 0. Rows are shuffled by a `RandomState`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state

from catenary.graph.primitives import Array
from catenary.training.first_order.optimizers import Adam, GradientDescent
from catenary.training.first_order.stepping import Stepper
from catenary.training.objective import Objective
from catenary.training.trainer import Report, State, Trainer


@dataclass(eq=False)
class SolverState:
    """What a solver carries from one `partial_fit` to the next."""

    rate: float
    steps: int = 0
    moments: dict[str, Array] = field(default_factory=dict)


class Chance:
    """Gives the generator of a `random_state`. Seeding one takes longer than a small epoch."""

    def __init__(self, given: Any) -> None:
        self.is_private = type(given) is int and 0 <= given < 2**32
        self._given = given if self.is_private else check_random_state(given)

    def __call__(self) -> np.random.RandomState:
        rng: np.random.RandomState = check_random_state(self._given)
        self._given = rng
        return rng


@dataclass(eq=False)
class Batches:
    """The batches of one epoch after another. Without `shuffler`, rows keep their order."""

    size: int
    order: Array
    shuffler: np.random.RandomState | None

    def __post_init__(self) -> None:
        self.starts = np.arange(0, len(self.order), self.size)
        self.counts = np.minimum(self.size, len(self.order) - self.starts)
        self.shares = self.counts / len(self.order)
        self.totals: Array = self.counts  # of each batch's weights

    def next_epoch(self, objective: Objective) -> Array | None:
        """Begin an epoch, and scale the objective's weights to a mean of 1 in each batch."""
        if self.shuffler is not None:
            self.shuffler.shuffle(self.order)
        if objective.examples.weights is not None:
            weights = objective.examples.weights[self.order, 0]
            totals = np.add.reduceat(weights, self.starts)
            self.totals = np.where(totals > 0, totals, np.inf)  # such a batch has no gradient
            factors = np.repeat(self.counts / self.totals, self.counts)
            objective.arguments["weights"][self.order, 0] = weights * factors
        return self.order if self.shuffler and len(self.starts) > 1 else None


class Solver(Stepper):
    """Runs `rule` at the rate in `momentum`, which a callback may change between epochs.

    Each epoch's reported cost is its data term times `cost_factor`, plus its penalty.
    """

    rule: Adam | GradientDescent
    alpha: float
    cost_factor: float
    batches: Batches
    momentum: SolverState

    is_assessed: ClassVar[bool] = False

    @property
    def seeks_tolerance(self) -> bool:
        return False

    def batch_rows(self, objective: Objective) -> int:
        return self.batches.size

    def epoch_limit(self, objective: Objective) -> int:
        return self.rule.epoch_limit(objective)

    def moment_names(self) -> tuple[str, ...]:
        return *self.rule.moment_names(), "penalties"

    def per_parameter(self, objective: Objective) -> dict[str, Array]:
        return {"penalized": objective.model.param_layout.penalized}

    def orders(self, objective: Objective, state: State, epochs: int) -> tuple[Array | None, None]:
        return self.batches.next_epoch(objective), None

    def settings(
        self, objective: Objective, state: State, steps: Array, total: int
    ) -> dict[str, Any]:
        settings = self.rule.settings(objective, state, steps, total)
        if isinstance(self.rule, Adam):
            settings["epsilon"] = self.rule.epsilon
        else:
            settings["rate"] = self.momentum.rate
        return {**settings, "l2": self.alpha / self.batches.totals, "share": self.batches.shares}

    @staticmethod
    def update(values: dict[str, Any]) -> dict[str, Any]:
        decay = values["l2"] * values["penalized"] * values["params"]
        rule = Adam if "stride" in values else GradientDescent
        new = rule.update({**values, "gradient": values["gradient"] + decay})
        # Summing the penalty as it changes makes the loss curve exact.
        return {
            **new,
            "penalties": values["penalties"] + values["share"] * decay * values["params"],
        }

    def run(
        self, objective: Objective, state: State, epochs: int, monitored: bool
    ) -> Iterator[Report]:
        state.step = self.momentum.steps
        state.memory = {x: m.astype(objective.dtype) for x, m in self.momentum.moments.items()}
        for report in super().run(objective, state, epochs, monitored=True):
            self.momentum.steps, self.momentum.moments = state.step, state.memory
            with np.errstate(over="ignore"):
                penalty = float(state.memory["penalties"].sum()) / 2
            state.memory["penalties"].fill(0)
            yield Report([report.costs[0] * self.cost_factor + penalty])


class QuasiNewton(Trainer):
    """SciPy's L-BFGS-B with its own tests of convergence, which is what `tol` and `max_fun` set."""

    iterations: int
    evaluations: int
    tolerance: float

    is_assessed: ClassVar[bool] = False

    @property
    def seeks_tolerance(self) -> bool:
        return False  # the estimator gives scikit-learn's kind of warning

    def epoch_limit(self, objective: Objective) -> int:
        return self.iterations

    def run(
        self, objective: Objective, state: State, epochs: int, monitored: bool
    ) -> Iterator[Report]:
        from scipy.optimize import minimize

        fun = replace(objective, calls=min(epochs, self.evaluations)).value_and_gradient
        options = {"maxiter": epochs, "maxfun": self.evaluations, "gtol": self.tolerance}
        result = minimize(fun, state.params, method="L-BFGS-B", jac=True, options=options)
        state.params, state.epoch = result.x, state.epoch + result.nit
        yield Report([result.fun], result.success)
