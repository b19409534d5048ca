"""The arguments of training, which are scikit-learn's, and their checks."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Literal, get_args

from catenary.data.examples import Examples
from catenary.models.term import real, whole
from catenary.sklearn.mlp.layered import Layered

SolverName = Literal["lbfgs", "sgd", "adam"]
RateMode = Literal["constant", "invscaling", "adaptive"]

_RANGES: dict[tuple[str, ...], tuple[float, float, str]] = {
    ("alpha", "power_t", "tol"): (0, math.inf, "[)"),
    ("learning_rate_init", "epsilon"): (0, math.inf, "()"),
    ("validation_fraction", "beta_1", "beta_2", "dropout"): (0, 1, "[)"),
    ("momentum",): (0, 1, "[]"),
}


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Arguments(Layered):
    solver: SolverName = "adam"
    alpha: float = 0.0001
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: RateMode = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: int | float = 10
    max_fun: int = 15000
    dropout: float = 0.0

    def _check_arguments(self) -> None:
        for names, (low, high, ends) in _RANGES.items():
            for name in names:
                real(name, getattr(self, name), low, high, ends)
        for name, word in {"batch_size": "auto", "n_iter_no_change": math.inf}.items():
            if getattr(self, name) != word:
                whole(f"{name}, unless it is {word!r},", getattr(self, name))
        for name in ("max_iter", "max_fun"):
            whole(name, getattr(self, name))
        for name, choices in (
            ("solver", get_args(SolverName)),
            ("learning_rate", get_args(RateMode)),
            *((x, (True, False)) for x in ("shuffle", "warm_start", "early_stopping")),
            ("nesterovs_momentum", (True, False)),
        ):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}. Use one of {list(choices)}.")
        if self.dropout and self.solver == "lbfgs":
            raise ValueError("dropout needs solver='adam' or 'sgd', not 'lbfgs'.")

    def _batch_rows(self) -> int:
        return 200 if self.batch_size == "auto" else self.batch_size

    def _most_steps(self, examples: Examples) -> int:
        batches = 1 if self.solver == "lbfgs" else math.ceil(len(examples.Y) / self._batch_rows())
        return self.max_iter * batches


def is_stochastic(estimator: Arguments) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs solver='adam' or 'sgd', not 'lbfgs'.")
    return True
