"""Indices: an integer into a number, `L(i)` or `R(j)` into a sum, a pair into a product."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias, TypeGuard

import numpy as np


class Side:
    """An index into one summand. It nests as deep as its size, so nothing here recurses."""

    __slots__ = ("_index",)
    __match_args__ = ("index",)

    def __init__(self, index: Index) -> None:
        self._index = index

    @property
    def index(self) -> Index:
        """The index within the summand."""
        return self._index

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Side):
            return NotImplemented
        return _prefix(self) == _prefix(other)

    def __hash__(self) -> int:
        return hash(tuple(_prefix(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_prefix, (_prefix(self),)

    def __repr__(self) -> str:
        pieces = []
        closers: list[str] = []
        for token in _prefix(self):
            if token is tuple:
                pieces.append("(")
                closers += [")", ", "]
            elif token is L or token is R:
                pieces.append(f"{token.__name__}(")
                closers.append(")")
            else:
                pieces.append(repr(token))
                while closers and pieces[-1] != ", ":
                    pieces.append(closers.pop())
        return "".join(pieces)


class L(Side):
    """An index into the left summand: `L(i)` is in `a + b` when `i` is in `a`."""

    __slots__ = ()


class R(Side):
    """An index into the right summand: `R(j)` is in `a + b` when `j` is in `b`."""

    __slots__ = ()


Index: TypeAlias = "int | Side | tuple[Index, Index]"


def is_integer(value: object) -> TypeGuard[int]:
    """Whether `value` is a Python or NumPy integer. A bool is not."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def is_pair(value: object) -> TypeGuard[tuple[Any, Any]]:
    """Whether `value` has the form of an index into a product."""
    return isinstance(value, tuple) and len(value) == 2


def from_prefix(tokens: Iterable[Any]) -> Index:
    """Build an index from integers and the constructors `L`, `R` and `tuple`, in prefix order."""
    built: list[Index] = []
    for token in reversed(list(tokens)):
        if token is tuple:
            built.append((built.pop(), built.pop()))
        elif token is L or token is R:
            built.append(token(built.pop()))
        else:
            built.append(token)
    return built[0]


def _prefix(index: Index) -> list[Any]:
    tokens: list[Any] = []
    pending = [index]
    while pending:
        part = pending.pop()
        if isinstance(part, Side):
            tokens.append(type(part))
            pending.append(part.index)
        elif is_pair(part):
            tokens.append(tuple)
            pending += reversed(part)
        else:
            tokens.append(part)
    return tokens
