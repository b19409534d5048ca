"""The base of models, costs and trainers: immutable data without Python callables."""

from __future__ import annotations

import dataclasses
import inspect
import math
import numbers
import operator
from typing import Any, ClassVar, Self, dataclass_transform

# The built-in types come first, since the abstract ones are ten times slower to test for.
_REAL, _WHOLE = (float, int, numbers.Real), (int, numbers.Integral)


class _Signature:
    """That of a term's constructor, for `help` and for errors. An instance has none of its own."""

    def __get__(self, instance: object, cls: Any) -> inspect.Signature | None:
        def parameter(field: dataclasses.Field[Any]) -> inspect.Parameter:
            of = inspect.Parameter
            kind = of.KEYWORD_ONLY if field.kw_only else of.POSITIONAL_OR_KEYWORD
            default = of.empty if field.default is dataclasses.MISSING else field.default
            return of(field.name, kind, default=default, annotation=field.type)

        if instance is not None:
            return None
        fields = getattr(cls, "__dataclass_fields__", ()) and dataclasses.fields(cls)
        return inspect.Signature(sorted(map(parameter, fields), key=lambda x: x.kind))


@dataclass_transform(frozen_default=True)
class Term:
    """Each subclass is a frozen dataclass, which compares, hashes and pickles by its fields."""

    _key: ClassVar[Any]  # a function from a term to its class and fields
    _names: ClassVar[frozenset[str]]
    _positional: ClassVar[list[str]]
    _defaults: ClassVar[dict[str, Any]]
    __signature__ = _Signature()

    def __init_subclass__(cls) -> None:
        # Generating methods for each class would slow the import, so they are written once, below.
        fields = dataclasses.fields(dataclasses.dataclass(init=False, eq=False, repr=False)(cls))  # type: ignore[arg-type]
        cls._key = operator.attrgetter("__class__", *(x.name for x in fields))
        cls._names = frozenset(x.name for x in fields)
        cls._positional = [x.name for x in fields if not x.kw_only]
        cls._defaults = {x.name: x.default for x in fields if x.default is not dataclasses.MISSING}

    def __init__(self, *args: Any, **named: Any) -> None:
        given = dict(zip(self._positional, args, strict=False), **named)
        vars(self).update(self._defaults, **given)
        if len(given) != len(args) + len(named) or vars(self).keys() != self._names:
            try:
                inspect.signature(type(self)).bind(*args, **named)
            except TypeError as error:
                raise TypeError(f"{type(self).__name__}: {error}.") from None
        self.__post_init__()

    def __post_init__(self) -> None:
        """Checks the fields, also on what a file holds."""

    def __setattr__(self, name: str, value: object = None) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")

    __delattr__ = __setattr__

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
        if not invariant:
            raise ValueError(f"The fields of a {type(self).__name__} disagree.")

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def with_fields(self, **changes: Any) -> Self:
        return type(self)(**{**self._fields(), **changes})

    def __getstate__(self) -> dict[str, Any]:
        return self._fields()  # leaves out cached graphs and kernels

    def __repr__(self) -> str:
        fields, usual = self._fields().items(), self._defaults
        given = [f"{name}={x!r}" for name, x in fields if name not in usual or x != usual[name]]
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
