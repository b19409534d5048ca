"""The base of models, costs and trainers: immutable data without Python callables."""

from __future__ import annotations

import dataclasses
import math
import numbers
import operator
from typing import Any, ClassVar, Self, dataclass_transform

# The built-in types come first, since the abstract ones are ten times slower to test for.
_REAL, _WHOLE = (float, int, numbers.Real), (int, numbers.Integral)


@dataclass_transform(frozen_default=True)
class Term:
    """Each subclass is a frozen dataclass, which compares, hashes and pickles by its fields."""

    _key: ClassVar[Any]  # a function from a term to its class and fields

    def __init_subclass__(cls) -> None:
        # Generating methods for each class slows the import, so most are written once, below.
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        names = (field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]
        cls._key = operator.attrgetter("__class__", *names)

    def __eq__(self, other: object) -> bool:
        """Equal terms come to share a token, since caches compare the same two again and again."""
        if type(other) is not type(self):
            return NotImplemented
        token = vars(self).setdefault("_token", object())
        if is_equal := vars(other).get("_token") is token or self._key(self) == self._key(other):
            vars(other)["_token"] = token
        return bool(is_equal)

    def __hash__(self) -> int:
        """Kept, since terms are the keys of caches and hashing a model visits all its stages."""
        known: dict[str, int] = vars(self)
        return known.get("_hash") or known.setdefault("_hash", hash(self._key(self)))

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
