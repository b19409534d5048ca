"""How the rate changes over a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.term import real

Schedule: TypeAlias = str | Iterable[float] | Callable[[float], float]

_WARM_UP = 0.05
_SAMPLES = 1000

_NAMED: dict[str, Callable[[Array], Any]] = {
    "constant": lambda done: 0 * done + 1,
    "linear": lambda done: 1 - done,
    "cosine": lambda done: (1 + np.cos(np.pi * done)) / 2,
}


def as_data(schedule: Schedule) -> str | tuple[float, ...]:
    """A name, or the factors for equal parts of the run, so that the schedule can be saved."""
    if isinstance(schedule, str):
        if schedule not in _NAMED:
            raise ValueError(
                f"schedule is {schedule!r}. Use one of {list(_NAMED)}, factors or a function."
            )
        return schedule
    if callable(schedule):
        schedule = [schedule(k / _SAMPLES) for k in range(_SAMPLES)]
    if not isinstance(schedule, Iterable) or not (listed := list(schedule)):
        raise ValueError(f"schedule is {schedule!r}. Give a name, some factors or a function.")
    return tuple(real("A schedule's factor", factor, 0) for factor in listed)


def factors(schedule: Schedule, steps: Array, total: int) -> Any:
    """What the rate is multiplied by at each of `steps`, which count from 0 up to `total`."""
    if not isinstance(schedule, str):
        listed = np.asarray(schedule)
        return listed[steps * len(listed) // total]
    warming = np.minimum((steps + 1) / max(_WARM_UP * total, 1), 1) if schedule == "cosine" else 1
    return warming * _NAMED[schedule](steps / total)
