"""Costs: means over the examples of a sum over the outputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from catenary.engines.choice import Engine
from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import call, has_signature, per_example, trace_user_code
from catenary.graph.user_calls import cost_of
from catenary.models.custom import name_of
from catenary.models.model import Link, Model
from catenary.models.term import Term, real


class Cost(Term):
    """How bad a model's predictions are. A missing (NaN) target adds 0."""

    # The last stage that the model should have, if predictions must be probabilities or rates.
    link: ClassVar[Link | None] = None
    # Whether its curvature in the prediction is positive, as Levenberg-Marquardt needs.
    curved: ClassVar[bool] = False
    # Whether that may hold only in places. Levenberg-Marquardt is then allowed, but not chosen.
    partly_curved: ClassVar[bool] = False
    # Whether each term reads one output, so that the curvature is diagonal, which saves work.
    entrywise: ClassVar[bool] = False
    # Whether it depends on the prediction and the target only through their difference.
    of_residuals: ClassVar[bool] = False

    def terms(self, f: Any, y: Any) -> Any:
        """The cost of each of one example's targets `y`, given the prediction `f`."""
        raise NotImplementedError

    def target_count(self, outputs: int) -> int | None:
        """How many targets a model with this many outputs has, if the cost can tell."""
        return outputs

    def unit(self, scale: float) -> float:
        """The cost's size when residuals are about `scale`, relative to when they are about 1."""
        return 1.0

    def bound_to(self, outputs: int, targets: int) -> Cost:
        """This cost as plain data, for vectors of these lengths."""
        return self

    def split_penalty(self) -> tuple[Cost, float]:
        """The cost without `regularize`, and the strength."""
        return self, 0.0

    @property
    def unpenalized(self) -> Cost:
        return self.split_penalty()[0]

    def value(
        self,
        model: Model,
        params: ArrayLike,
        X: Any,
        Y: Any,
        *,
        weights: ArrayLike | None = None,
        engine: Engine = "auto",
    ) -> float:
        """The cost of `model` at `params` on the rows of `X` and `Y`."""
        from catenary.training.objective import objective_at

        objective, flat = objective_at(self, model, params, X, Y, weights, engine)
        return objective.value(flat)

    def gradient(
        self,
        model: Model,
        params: ArrayLike,
        X: Any,
        Y: Any,
        *,
        weights: ArrayLike | None = None,
        engine: Engine = "auto",
    ) -> Array:
        """The gradient of `value` in the parameters."""
        from catenary.training.objective import objective_at

        objective, flat = objective_at(self, model, params, X, Y, weights, engine)
        return objective.value_and_gradient(flat)[1]


def as_cost(thing: object) -> Cost:
    if not isinstance(thing, Cost):
        raise TypeError(
            f"Expected a cost such as ct.squared_error or ct.huber(1.0), but got {thing!r}. "
            "Wrap a function of the prediction and the target in ct.cost."
        )
    return thing


class SquaredError(Cost):
    curved: ClassVar[bool] = True
    entrywise: ClassVar[bool] = True
    of_residuals: ClassVar[bool] = True

    def terms(self, f: Any, y: Any) -> Any:
        return 0.5 * (f - y) ** 2

    def unit(self, scale: float) -> float:
        return scale * scale

    def __repr__(self) -> str:
        return "squared_error"


squared_error: Cost = SquaredError()
"""`(f - y)² / 2`."""


class AbsoluteError(Cost):
    of_residuals: ClassVar[bool] = True

    def terms(self, f: Any, y: Any) -> Any:
        return abs(y - f)

    def unit(self, scale: float) -> float:
        return scale

    def __repr__(self) -> str:
        return "absolute_error"


absolute_error: Cost = AbsoluteError()
"""`|y - f|`."""


class Huber(Cost):
    delta: float

    partly_curved: ClassVar[bool] = True
    entrywise: ClassVar[bool] = True
    of_residuals: ClassVar[bool] = True

    def __post_init__(self) -> None:
        vars(self).update(delta=real("Huber's delta", self.delta, 0, ends="(]"))

    def terms(self, f: Any, y: Any) -> Any:
        r = y - f
        return np.where(abs(r) <= self.delta, 0.5 * r * r, self.delta * (abs(r) - self.delta / 2))

    def unit(self, scale: float) -> float:
        return scale * min(scale, self.delta)

    def __repr__(self) -> str:
        return f"huber({self.delta})"


def huber(delta: float = 1.0) -> Cost:
    """With `r = y - f`: `r² / 2` up to `delta`, and `delta * (|r| - delta / 2)` beyond."""
    return Huber(delta)


class Quantile(Cost):
    levels: tuple[float, ...]
    of_residuals: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not self.levels:
            raise ValueError("quantile needs at least one level, such as 0.5.")
        levels = tuple(real("A quantile's level", q, 0, 1, "()") for q in self.levels)
        vars(self).update(levels=levels)

    def terms(self, f: Any, y: Any) -> Any:
        levels, r = np.array(self.levels), y[:, None] - f.reshape(len(y), -1)
        return np.maximum(levels * r, (levels - 1) * r).sum(axis=1)

    def target_count(self, outputs: int) -> int:
        if outputs % len(self.levels):
            raise SizeError(
                f"{self} needs one output for each level, but the model has {outputs}. "
                f"End it with dense({len(self.levels)})."
            )
        return outputs // len(self.levels)

    def unit(self, scale: float) -> float:
        return scale

    def __repr__(self) -> str:
        return f"quantile({list(self.levels)})"


def quantile(levels: float | Iterable[float]) -> Cost:
    """`max(q r, (q - 1) r)` with `r = y - f`, and one output for each level `q`.

    With several targets, the outputs are all levels of the first, then of the second, and so on.
    """
    return Quantile(tuple(levels) if isinstance(levels, Iterable) else (levels,))


def _xlogy(x: Any, y: Any) -> Any:
    """`x * log(y)`, and 0 where `x` is 0.

    The graph rewrites the logarithm of a logistic, a softmax or an exponential, so the next three
    costs work from the logits or the log-rate without knowing the model.
    """
    return ops.zero_safe_multiply(x, np.log(y))


class LogisticError(Cost):
    link: ClassVar[Link | None] = "logistic"
    curved: ClassVar[bool] = True
    entrywise: ClassVar[bool] = True

    def terms(self, f: Any, y: Any) -> Any:
        return -(_xlogy(y, f) + _xlogy(1 - y, 1 - f))

    def __repr__(self) -> str:
        return "logistic_error"


logistic_error: Cost = LogisticError()
"""`-y ln f - (1 - y) ln(1 - f)`, for probabilities `f`."""


class CrossEntropy(Cost):
    link: ClassVar[Link | None] = "softmax"
    curved: ClassVar[bool] = True

    def terms(self, f: Any, y: Any) -> Any:
        if len(y) == len(f):
            return -_xlogy(y, f)
        return -ops.select(y == np.arange(len(f)), np.log(f), 0).sum(keepdims=True)

    def __repr__(self) -> str:
        return "cross_entropy"


cross_entropy: Cost = CrossEntropy()
"""`-y ln f`, for class labels or rows of probabilities `y`."""


class Poisson(Cost):
    link: ClassVar[Link | None] = "exp"
    curved: ClassVar[bool] = True
    entrywise: ClassVar[bool] = True

    def terms(self, f: Any, y: Any) -> Any:
        return f - _xlogy(y, f)

    def __repr__(self) -> str:
        return "poisson"


poisson: Cost = Poisson()
"""`f - y ln f`, for counts `y` with means `f`."""

LINKED_COSTS = {x.link: x for x in (logistic_error, cross_entropy, poisson)}


class Regularized(Cost):
    cost: Cost
    strength: float

    def __post_init__(self) -> None:
        self._require(self.cost.unpenalized is self.cost and 0 <= self.strength < math.inf)

    def bound_to(self, outputs: int, targets: int) -> Cost:
        return Regularized(self.cost.bound_to(outputs, targets), self.strength)

    def split_penalty(self) -> tuple[Cost, float]:
        return self.cost, self.strength

    def __repr__(self) -> str:
        return f"regularize({self.cost}, {self.strength})"


def regularize(cost: Cost, strength: float) -> Cost:
    """`cost` plus `strength` times the mean square of the penalized parameters."""
    base, before = as_cost(cost).split_penalty()
    return Regularized(base, before + real("The penalty's strength", strength, 0))


ROW_WEIGHTS = "Weights for the rows go to fit as `weights=`, or deviations as `sigma=`."


class TracedCost(Cost):
    name: str
    graph: Graph

    partly_curved: ClassVar[bool] = True

    def __post_init__(self) -> None:
        f, y = self.graph.inputs
        self._require(has_signature(self.graph, [per_example(f.size), per_example(y.size)], rank=1))

    def terms(self, f: Any, y: Any) -> Any:
        return call(self.graph, f, y)[0]

    def target_count(self, outputs: int) -> int:
        return self.graph.inputs[1].size

    def __repr__(self) -> str:
        return f"cost({self.name})"


class OpenCost(Cost):
    """A user's function that waits for the lengths of its vectors. Fits keep only its graph."""

    function: Callable[[Any, Any], Any]

    def target_count(self, outputs: int) -> None:
        return None

    @functools.cached_property
    def _traces(self) -> dict[tuple[int, int], Cost]:
        return {}

    def bound_to(self, outputs: int, targets: int) -> Cost:
        if (outputs, targets) not in self._traces:
            try:
                graph = trace_user_code(
                    lambda f, y: cost_of(self.function, f, y).ravel(),
                    per_example(outputs),
                    per_example(targets),
                )
            except SizeError as error:
                raise SizeError(f"In {self}: {error} {ROW_WEIGHTS}") from error
            self._traces[outputs, targets] = TracedCost(name_of(self.function), graph)
        return self._traces[outputs, targets]

    def __repr__(self) -> str:
        return f"cost({name_of(self.function)})"


def cost(fn: Callable[[Any, Any], Any]) -> Cost:
    """A cost from `fn(prediction, target)`: NumPy code for one example's two vectors.

    Their lengths may differ. `fn` returns a number, or an array that is summed. To allow missing
    targets or a weight for each, return one entry per target.
    """
    name_of(fn)
    return OpenCost(fn)
