"""The named arrays that make up a model's flat parameter vector."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from catenary.engines.inputs import as_numbers, as_params
from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Shape
from catenary.models.term import Term


@dataclass(frozen=True)
class Param:
    """A formula's parameter: where it starts, its bounds, and how training treats it.

    Without a `start`, `fit` searches for one. An array takes its shape from `start`, or else from
    `shape` or its bounds, which may be arrays too. A `fixed` parameter keeps its start.
    `regularize` and weight decay act on a `penalized` one.
    """

    start: ArrayLike | None = None
    low: ArrayLike = -math.inf
    high: ArrayLike = math.inf
    fixed: bool = False
    penalized: bool = False
    shape: int | Sequence[int] = ()


class ParameterArray(Term):
    """One array of a stage. It is stored first axis fastest, and so are its start and bounds.

    An `unknown` one was given no start, and has a placeholder near 1.
    """

    name: str
    shape: Shape
    penalized: bool = False
    fixed: bool = False
    start: tuple[float, ...] = ()
    low: tuple[float, ...] = (-math.inf,)
    high: tuple[float, ...] = (math.inf,)
    unknown: bool = False

    @staticmethod
    def of(name: str, given: Param | ArrayLike | None) -> ParameterArray:
        param = given if isinstance(given, Param) else Param(given)
        if np.ndim(param.fixed) or np.ndim(param.penalized):
            raise ValueError(
                f"fixed and penalized are True or False for the whole of {name!r}. Split it into "
                "two parameters."
            )
        if param.low is None or param.high is None:
            raise ValueError(f"A bound of {name!r} is None. Leave it out, or give an infinity.")
        if (unknown := param.start is None) and param.fixed:
            raise ValueError(f"{name!r} is fixed, so it needs a value: Param(1.0, fixed=True).")
        try:
            shaping: Any = (param.low, param.high) if unknown else (param.start,)
            shape = np.broadcast_shapes(param.shape, *map(np.shape, shaping))
            start, low, high = (
                np.broadcast_to(np.asarray(x, float), shape).ravel("F")
                for x in (1.0 if unknown else param.start, param.low, param.high)
            )
        except (TypeError, ValueError):
            raise ValueError(
                f"The parameter {name!r} needs numbers for its start, and bounds of the same "
                f"shape, but got {given!r}."
            ) from None
        start = within(start, low, high) if unknown else start
        starts, lows, highs = (tuple(x.tolist()) for x in (start, low, high))
        flags = bool(param.penalized), bool(param.fixed)
        array = ParameterArray(name, shape, *flags, starts, lows, highs, unknown)
        if not array.has_valid_start:
            raise ValueError(f"Give {name!r} a finite start within its bounds, not {given!r}.")
        return array

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_valid_start(self) -> bool:
        """Whether each entry has a finite start within its bounds, as a formula's must."""
        shaped = len(self.shape) <= 64 and min(self.shape, default=0) >= 0  # NumPy's most axes
        if not (shaped and len(self.start) == len(self.low) == len(self.high) == self.size):
            return False
        entries = zip(self.low, self.start, self.high, strict=True)
        return all(low <= start <= high and math.isfinite(start) for low, start, high in entries)


@np.errstate(all="ignore")
def within(guess: Array, low: Array, high: Array) -> Array:
    """`guess` where the bounds allow it, and elsewhere a number within them that varies with it."""
    size = abs(guess)
    beside = np.where(np.isfinite(low), low + size, high - size)
    inside = np.where(np.isfinite(high - low), low + (high - low) / (1 + size), beside)
    return np.where((low < guess) & (guess < high), guess, inside)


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


class PlacedArray(NamedTuple):
    """An array and its positions in the whole model's vector."""

    array: ParameterArray
    positions: slice


class Limits(NamedTuple):
    """For each position: the bounds, and whether it is fixed."""

    low: Array
    high: Array
    fixed: Array


class ParameterLayout:
    """Where each named array lies in a flat vector of `count` parameters.

    Stages are numbered from the input on. A name that is not unique gets the number too.
    """

    def __init__(self, owners: Sequence[Owner], count: int) -> None:
        entries = []
        for number, (arrays, offset, label, bare) in enumerate(owners):
            prefix = f"{label}." if label else "" if bare else f"{number}."
            for array in arrays:
                placed = PlacedArray(array, slice(offset, offset + array.size))
                entries.append((number, prefix + array.name, placed))
                offset += array.size
        uses = Counter(name for _, name, _ in entries)
        self.arrays = {f"{k}.{name}" if uses[name] > 1 else name: x for k, name, x in entries}
        self.count = count

    def label(self, position: int) -> str:
        """The name and the index under which `unpack` has a flat position."""
        for name, (array, at) in self.arrays.items():
            if at.start <= position < at.stop:
                index = np.unravel_index(position - at.start, array.shape, order="F")
                return f"{name}{[int(k) for k in index] or ''}"
        raise IndexError(position)

    def names_where(self, mask: Array) -> list[str]:
        return [name for name, placed in self.arrays.items() if mask[placed.positions].any()]

    @cached_property
    def penalized(self) -> Array:
        return self._mask("penalized")

    @cached_property
    def unknown(self) -> Array:
        """Which positions were given no start."""
        return self._mask("unknown")

    def _mask(self, flag: str) -> Array:
        mask = np.zeros(self.count, bool)
        for array, positions in self.arrays.values():
            mask[positions] = getattr(array, flag)
        return mask

    @cached_property
    def limits(self) -> Limits | None:
        """None if every parameter is free."""
        if not any(x.fixed or np.isfinite(x.low + x.high).any() for x, _ in self.arrays.values()):
            return None
        limits = Limits(np.empty(self.count), np.empty(self.count), np.empty(self.count, bool))
        for array, at in self.arrays.values():
            limits.low[at], limits.high[at], limits.fixed[at] = array.low, array.high, array.fixed
        return limits

    def unpack(self, params: ArrayLike) -> dict[str, Any]:
        flat = np.array(as_numbers(params, "params"))
        if flat.shape != (self.count,):
            as_params(flat, self.count)
        flat = flat if flat.dtype.kind == "f" else flat.astype(float)
        return {
            name: flat[positions].reshape(array.shape, order="F")[()]
            for name, (array, positions) in self.arrays.items()
        }

    def pack(self, values: Mapping[str, ArrayLike]) -> Array:
        if unknown := [name for name in values if name not in self.arrays]:
            raise ValueError(f"The model has no {unknown}. Use its names: {list(self.arrays)}.")
        if absent := [name for name in self.arrays if name not in values]:
            raise ValueError(f"The values lack {absent}. Give one for each of the parameters.")
        given = {name: as_numbers(value, name) for name, value in values.items()}
        single = bool(given) and all(x.dtype == np.float32 for x in given.values())
        flat = np.empty(self.count, np.float32 if single else np.float64)
        for name, (array, positions) in self.arrays.items():
            if given[name].shape != array.shape:
                raise SizeError(f"{name!r} must have shape {array.shape}, not {given[name].shape}.")
            flat[positions] = given[name].ravel("F")
        return flat
