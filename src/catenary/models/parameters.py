"""The named arrays that make up a model's flat parameter vector."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Shape
from catenary.models.term import Term


@dataclass(frozen=True)
class Param:
    """A formula's parameter: where it starts, its bounds, and how training treats it.

    `start` may be an array, and then `low` and `high` may be too. A `fixed` parameter keeps its
    start. `regularize` and weight decay act on a `penalized` one.
    """

    start: ArrayLike
    low: ArrayLike = -math.inf
    high: ArrayLike = math.inf
    fixed: bool = False
    penalized: bool = False


class ParameterArray(Term):
    """One array of a stage. It is stored first axis fastest, and so are its start and bounds."""

    name: str
    shape: Shape
    penalized: bool = False
    fixed: bool = False
    start: tuple[float, ...] = ()
    low: tuple[float, ...] = (-math.inf,)
    high: tuple[float, ...] = (math.inf,)

    @staticmethod
    def of(name: str, given: Param | ArrayLike) -> ParameterArray:
        param = given if isinstance(given, Param) else Param(given)
        if np.ndim(param.fixed) or np.ndim(param.penalized):
            raise ValueError(
                f"fixed and penalized are True or False for the whole of {name!r}. Split it into "
                "two parameters."
            )
        if param.low is None or param.high is None:
            raise ValueError(f"A bound of {name!r} is None. Leave it out, or give an infinity.")
        try:
            shape = np.shape(param.start)
            start, low, high = (
                np.broadcast_to(np.asarray(x, float), shape).ravel("F")
                for x in (param.start, param.low, param.high)
            )
        except (TypeError, ValueError):
            raise ValueError(
                f"The parameter {name!r} needs numbers for its start, and bounds of the same "
                f"shape, but got {given!r}."
            ) from None
        if not (np.isfinite(start) & (low <= start) & (start <= high)).all():
            raise ValueError(f"Give {name!r} a finite start within its bounds, not {given!r}.")
        numbers = (tuple(x.tolist()) for x in (start, low, high))
        return ParameterArray(name, shape, bool(param.penalized), bool(param.fixed), *numbers)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def split(flat: Value, arrays: Sequence[ParameterArray]) -> list[Any]:
    """A stage's traced parameters, as arrays in their natural shapes."""
    values, start = [], 0
    for array in arrays:
        values.append(ops.reshape(ops.cut(flat, start, start + array.size), array.shape[::-1]).T)
        start += array.size
    return values


class Owner(NamedTuple):
    """A stage with parameters, which begin at `offset`. A formula's go by their bare names."""

    arrays: tuple[ParameterArray, ...]
    offset: int
    label: str | None = None
    bare: bool = False


class Slot(NamedTuple):
    """An array and its positions in the whole model's vector."""

    array: ParameterArray
    positions: slice

    def holds(self, position: int) -> bool:
        return bool(self.positions.start <= position < self.positions.stop)


def slots_by_name(owners: Sequence[Owner]) -> dict[str, Slot]:
    """Stages are numbered along the data's way. A name that is not unique gets the number too."""
    entries = []
    for number, (arrays, offset, label, bare) in enumerate(owners):
        prefix = f"{label}." if label else "" if bare else f"{number}."
        for array in arrays:
            entries.append(
                (number, prefix + array.name, Slot(array, slice(offset, offset + array.size)))
            )
            offset += array.size
    uses = Counter(name for _, name, _ in entries)
    return {f"{number}.{name}" if uses[name] > 1 else name: slot for number, name, slot in entries}


class Limits(NamedTuple):
    """For each position: the bounds, and whether it is fixed."""

    low: Array
    high: Array
    fixed: Array
