"""Sizes: unevaluated sums and products of natural numbers, and the order of their entries.

A long chain's parameter size nests thousands deep, so every walk keeps its own stack.
"""

from __future__ import annotations

import functools
import operator
import reprlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from catenary.errors import SizeError
from catenary.tensors.canonical import matching_terms, same_layout
from catenary.tensors.indices import Index, L, R, from_prefix, is_integer, is_pair

MAX_NUMBERS = 1_000_000
"""The most numbers in one size. Sharing (`s = s + s`) could otherwise make a walk endless."""

_MAX_STORED_DIM = 2**63 - 1
_MAX_INFIX_DEPTH = 100  # Python's parser refuses brackets that nest much deeper


class Size:
    """A natural number, a sum `a + b` or a product `a * b`, kept as it was written.

    The left summand is stored first, and the left factor varies fastest.

    >>> size = Size(2) * 3 + 4
    >>> print(size, "has", size.dim, "entries")
    (2 * 3) + 4 has 10 entries
    >>> size.flatten(L((1, 2))), size.buildup(6)
    (5, R(0))
    """

    __slots__ = ("_depth", "_dim", "_hash", "_numbers", "_operands", "_operator")
    __array_ufunc__ = None  # a NumPy integer on the left defers to our operators

    _operator: str | None
    _operands: tuple[Size, ...]
    _dim: int
    _depth: int
    _numbers: int
    _hash: int

    def __new__(cls, size: SizeLike) -> Size:
        if isinstance(size, Size):
            return size
        if not is_integer(size):
            raise TypeError(f"A size is an integer or a Size, not {reprlib.repr(size)}.")
        if size < 0:
            raise SizeError(f"A size cannot be negative, and this one is {size}.")
        number = object.__new__(cls)
        number._operator, number._operands = None, ()
        number._dim, number._hash = int(size), hash(int(size))
        number._depth, number._numbers = 0, 1
        return number

    @property
    def dim(self) -> int:
        """The number of entries."""
        return self._dim

    @property
    def is_number(self) -> bool:
        """Whether this is a plain number, and neither a sum nor a product."""
        return self._operator is None

    @property
    def operator(self) -> str | None:
        """`"+"` for a sum, `"*"` for a product and `None` for a number."""
        return self._operator

    @property
    def operands(self) -> tuple[Size, ...]:
        """The two summands or the two factors. A number has none."""
        return self._operands

    def __add__(self, other: SizeLike) -> Size:
        return self._combine("+", Size(other))

    def __radd__(self, other: SizeLike) -> Size:
        return Size(other)._combine("+", self)

    def __mul__(self, other: SizeLike) -> Size:
        return self._combine("*", Size(other))

    def __rmul__(self, other: SizeLike) -> Size:
        return Size(other)._combine("*", self)

    def _combine(self, operator: str, right: Size) -> Size:
        size = object.__new__(Size)
        size._operator, size._operands = operator, (self, right)
        size._dim = self._dim + right._dim if operator == "+" else self._dim * right._dim
        size._hash = hash((operator == "+", self._hash, right._hash))
        size._depth = 1 + max(self._depth, right._depth)
        size._numbers = self._numbers + right._numbers
        if size._numbers > MAX_NUMBERS:
            raise SizeError(
                f"A size may be written with at most {MAX_NUMBERS:,} numbers. "
                "Use Size(part.dim) for a part whose structure does not matter."
            )
        return size

    def indices(self) -> list[Index]:
        """Every index, in storage order.

        >>> (Size(1) + Size(2) * 1).indices()
        [L(0), R((0, 0)), R((1, 0))]
        """
        return [self.buildup(position) for position in range(self._dim)]

    def flatten(self, index: Index) -> int:
        """The storage position of `index`. Raises `IndexError` if it is not in this size."""
        position = self._find(index)
        if position is None:
            raise IndexError(
                f"{reprlib.repr(index)} is not an index into {self}. A number k takes 0 to k - 1, "
                "a sum takes L(i) or R(j), and a product takes a pair (i, j)."
            )
        return position

    def __contains__(self, index: object) -> bool:
        return self._find(index) is not None

    def _find(self, index: object) -> int | None:
        position = 0
        pending = [(self, index, 1)]
        while pending:
            size, part, stride = pending.pop()
            if size.is_number:
                if not (is_integer(part) and 0 <= part < size._dim):
                    return None
                position += stride * int(part)
                continue
            left, right = size._operands
            if size._operator == "*" and is_pair(part):
                pending += [(left, part[0], stride), (right, part[1], stride * left._dim)]
            elif size._operator == "+" and isinstance(part, L):
                pending.append((left, part.index, stride))
            elif size._operator == "+" and isinstance(part, R):
                position += stride * left._dim
                pending.append((right, part.index, stride))
            else:
                return None
        return position

    def buildup(self, position: int) -> Index:
        """The index that is stored at `position`: the inverse of `flatten`."""
        if not (is_integer(position) and 0 <= position < self._dim):
            raise IndexError(f"{self} has {self._dim} entries, and none at position {position!r}.")
        tokens: list[Any] = []
        pending = [(self, int(position))]
        while pending:
            size, within = pending.pop()
            if size.is_number:
                tokens.append(within)
                continue
            left, right = size._operands
            if size._operator == "*":
                tokens.append(tuple)
                pending += [(right, within // left._dim), (left, within % left._dim)]
            elif within < left._dim:
                tokens.append(L)
                pending.append((left, within))
            else:
                tokens.append(R)
                pending.append((right, within - left._dim))
        return from_prefix(tokens)

    def equivalent(self, other: SizeLike) -> bool:
        """Whether the laws of sums and products turn this size into `other`.

        Sums commute and associate, products associate and distribute, and 0 and 1 act as usual.
        Products do not commute, and numbers are never added or multiplied. Sizes that differ by
        more than brackets, 0 and 1 are multiplied out; past a million numbers that is a
        `SizeError`.

        >>> (Size(2) + 3).equivalent(Size(3) + 2), (Size(2) * 3).equivalent(Size(3) * 2)
        (True, False)
        """
        other = Size(other)
        return same_layout(self, other) or matching_terms(self, other) is not None

    def joins(self, other: SizeLike) -> bool:
        """Whether `>>` may join the two sizes, which never moves an entry.

        They differ at most by brackets, 0 and 1, or one is a plain number of the same `dim`.

        >>> (Size(2) + 3).joins(5), (Size(2) + 3).joins(Size(3) + 2)
        (True, False)
        """
        other = Size(other)
        if self.is_number or other.is_number:
            return self._dim == other._dim
        return same_layout(self, other)

    def parts(self) -> Iterator[Size]:
        """Every subexpression, each after its operands."""
        backwards, pending = [], [self]
        while pending:
            backwards.append(pending.pop())
            pending += backwards[-1]._operands
        return reversed(backwards)

    def to_postfix(self) -> list[int | str]:
        """A flat form for JSON.

        >>> (Size(2) * 3 + 4).to_postfix()
        [2, 3, '*', 4, '+']
        """
        return [part._operator or part._dim for part in self.parts()]

    @staticmethod
    def from_postfix(tokens: Iterable[int | str]) -> Size:
        """Rebuild a size from `to_postfix`, which may come from an untrusted file.

        Anything malformed, or with a part of 2**63 entries or more, is a `SizeError`.
        """
        if not isinstance(tokens, Iterable):
            raise SizeError(f"A size in postfix form is a list, not {reprlib.repr(tokens)}.")
        return _from_postfix(tokens, max_dim=_MAX_STORED_DIM)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_postfix, (self.to_postfix(),)

    def __eq__(self, other: object) -> bool:
        if is_integer(other):
            return self.is_number and self._dim == int(other)
        if not isinstance(other, Size):
            return NotImplemented
        if self is other:
            return True
        return self._hash == other._hash and self.to_postfix() == other.to_postfix()

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return self._infix(as_code=False)

    def __repr__(self) -> str:
        if self.is_number:
            return f"Size({self._dim})"
        if self._depth > _MAX_INFIX_DEPTH:
            return f"Size.from_postfix({self.to_postfix()})"
        return self._infix(as_code=True)

    def _infix(self, *, as_code: bool) -> str:
        """Write the expression: every bracket for a reader, only those it needs for Python."""
        pieces = []
        pending: list[Size | str] = [self]
        while pending:
            item = pending.pop()
            if isinstance(item, str):
                pieces.append(item)
            elif item.is_number:
                pieces.append(str(item._dim))
            elif as_code and item._depth == 1:
                left, right = item._operands
                pieces.append(f"{left!r} {item._operator} {right}")
            else:
                left, right = item._operands
                bare_left = left.is_number or (as_code and _binding(left) >= _binding(item))
                bare_right = right.is_number or (as_code and _binding(right) > _binding(item))
                pending += [right] if bare_right else [")", right, "("]
                pending.append(f" {item._operator} ")
                pending += [left] if bare_left else [")", left, "("]
        return "".join(pieces)


SizeLike: TypeAlias = Size | int | np.integer[Any]


def _binding(size: Size) -> int:
    return 2 if size.operator == "*" else 1


def _from_postfix(tokens: Iterable[object], max_dim: int | None = None) -> Size:
    built: list[Size] = []
    for place, token in enumerate(tokens):
        if is_integer(token):
            built.append(Size(token))
        elif isinstance(token, str) and token in ("+", "*") and len(built) >= 2:
            right = built.pop()
            built[-1] = built[-1]._combine(token, right)
        else:
            raise SizeError(
                f"Token {place} of a size is {reprlib.repr(token)}. "
                "It must be a natural number, or '+' or '*' after two operands."
            )
        if len(built) > MAX_NUMBERS or (max_dim is not None and built[-1].dim > max_dim):
            raise SizeError(
                f"A stored size is too large at token {place}: the limits are "
                f"{MAX_NUMBERS:,} numbers and 2**63 - 1 entries."
            )
    if len(built) != 1:
        raise SizeError(f"The tokens must describe one size, and these describe {len(built)}.")
    return built[0]


def factors_of(size: Size) -> list[Size]:
    found, pending = [], [size]
    while pending:
        if (part := pending.pop()).operator == "*":
            pending += part.operands[::-1]
        else:
            found.append(part)
    return found


def shape_of(size: Size) -> tuple[int, ...]:
    """The lengths of a product's factors, from the left."""
    return tuple(factor.dim for factor in factors_of(size))


def size_of(shape: Iterable[SizeLike]) -> Size:
    """The inverse of `shape_of`. A scalar's is 1."""
    return functools.reduce(operator.mul, [*map(Size, shape)] or [Size(1)])
