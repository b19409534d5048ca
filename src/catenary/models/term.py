"""The base of models, costs and trainers: immutable data without Python callables."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable
from typing import Any, Self, dataclass_transform

# The built-in types come first, since the abstract ones are ten times slower to test for.
_REAL, _WHOLE = (float, int, numbers.Real), (int, numbers.Integral)


def _remembered(of_fields: Callable[[Any], int]) -> Callable[[Any], int]:
    """Terms are the keys of caches, and hashing a model's fields visits all its stages."""

    def remembered(term: Any) -> int:
        known: dict[str, int] = vars(term)
        return known.get("_hash") or known.setdefault("_hash", of_fields(term))

    return remembered


@dataclass_transform(frozen_default=True)
class Term:
    """Each subclass is a frozen dataclass, which compares, hashes and pickles by its fields."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, repr=False)(cls)
        cls.__hash__ = _remembered(cls.__hash__)  # type: ignore[method-assign, assignment]

    def _require(self, invariant: object) -> None:
        """For `__post_init__`, which also runs on what a file holds."""
        if not invariant:
            raise ValueError(f"The fields of a {type(self).__name__} disagree.")

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def with_fields(self, **changes: Any) -> Self:
        return type(self)(**{**self._fields(), **changes})

    def __getstate__(self) -> dict[str, Any]:
        return self._fields()  # leaves out cached graphs and kernels

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        given = [f"{name}={x!r}" for name, x in self._fields().items() if x != defaults[name]]
        return f"{type(self).__name__}({', '.join(given)})"


def real(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]"
) -> float:
    """`value` as a finite float between `low` and `high`. `ends` says if those are allowed."""
    if isinstance(value, _REAL) and not isinstance(value, bool) and math.isfinite(value):
        number = float(value)
        above = number > low or (ends[0] == "[" and number == low)
        if above and (number < high or (ends[1] == "]" and number == high)):
            return number
    within = f" in {ends[0]}{low:g}, {high:g}{ends[1]}".replace("inf]", "inf)")
    raise ValueError(f"{name} must be a finite number{within * math.isfinite(low)}, not {value!r}.")


def whole(name: str, value: Any, low: int = 1) -> int:
    if isinstance(value, _WHOLE) and not isinstance(value, bool) and int(value) >= low:
        return int(value)
    raise ValueError(f"{name} must be a whole number, {low} or more, not {value!r}.")
