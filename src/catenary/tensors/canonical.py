"""The normal forms that decide whether two sizes are equivalent."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from catenary.errors import SizeError

MAX_EXPANSION = 1_000_000
"""The most numbers in a size once it is multiplied out. A product of n sums has 2**n terms."""


class SizeExpression(Protocol):
    """What the normal forms need of a `Size`."""

    @property
    def dim(self) -> int: ...
    @property
    def operator(self) -> str | None: ...
    @property
    def operands(self) -> tuple[Any, ...]: ...
    @property
    def is_number(self) -> bool: ...
    def parts(self) -> Iterator[Any]: ...


class Summand(NamedTuple):
    """A product of numbers, whose entry `(i, j, ...)` is at `offset + (i, j, ...) · strides`."""

    factors: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]


def same_layout(a: SizeExpression, b: SizeExpression) -> bool:
    """Whether the sizes differ at most by brackets, 0 and 1."""
    return a.dim == b.dim and (a.dim == 0 or a == b or _outline(a) == _outline(b))


def matching_terms(a: SizeExpression, b: SizeExpression) -> list[tuple[Summand, Summand]] | None:
    """Pair each term of `a` with an equal one of `b`, or give `None` if that cannot be done.

    Repeated terms pair up in storage order, so the way back undoes the way there.
    """
    if a.dim != b.dim:
        return None
    ours, theirs = sorted(_terms(a)), sorted(_terms(b))
    if [term.factors for term in ours] != [term.factors for term in theirs]:
        return None
    return list(zip(ours, theirs, strict=True))


def _without_units(size: SizeExpression) -> Any:
    """Drop empty summands and factors of one entry. A size that has entries keeps no 0."""
    built: list[Any] = []
    for part in size.parts():
        if part.is_number:
            built.append(part)
            continue
        right, left = built.pop(), built.pop()
        unit = 0 if part.operator == "+" else 1
        if left.dim == unit:
            built.append(right)
        elif right.dim == unit:
            built.append(left)
        else:
            built.append(left + right if part.operator == "+" else left * right)
    return built[0]


def _outline(size: SizeExpression) -> list[int | str]:
    """The tokens of a nonempty size, without `+ 0`, `* 1` and brackets that only associate."""
    tokens: list[int | str] = []
    pending: list[tuple[SizeExpression | None, str | None]] = [(_without_units(size), None)]
    while pending:
        part, enclosing = pending.pop()
        if part is None:
            tokens.append("end")
        elif part.operator is None:
            tokens.append(part.dim)
        else:
            if part.operator != enclosing:
                tokens.append(part.operator)
                pending.append((None, None))
            pending += [(operand, part.operator) for operand in reversed(part.operands)]
    return tokens


def expansion(size: SizeExpression) -> tuple[int, int]:
    """How many terms and numbers the size has once it is multiplied out, up to 2**62."""
    counts: list[tuple[int, int]] = []
    for part in size.parts():
        terms = numbers = 1
        if not part.is_number:
            (right_terms, right_numbers), (left_terms, left_numbers) = counts.pop(), counts.pop()
            if part.operator == "+":
                terms, numbers = left_terms + right_terms, left_numbers + right_numbers
            else:
                terms = left_terms * right_terms
                numbers = left_numbers * right_terms + right_numbers * left_terms
        counts.append((min(terms, 2**62), min(numbers, 2**62)))
    return counts[0]


def _terms(size: SizeExpression) -> Iterator[Summand]:
    """Multiply out, by following every choice of summands."""
    if size.dim == 0:
        return
    size = _without_units(size)
    if expansion(size)[1] > MAX_EXPANSION:
        raise SizeError(
            f"Multiplied out, this size has more than {MAX_EXPANSION:,} numbers, which is the "
            "limit for an equivalence. Compare or rearrange its factors one at a time."
        )
    # The factors chosen so far and the parts still to visit are linked lists, (item, ..., rest),
    # so that both branches of a sum share them and a fork costs O(1).
    branches: list[tuple[int, Any, Any]] = [(0, None, (size, 1, None))]
    while branches:
        offset, chosen, ahead = branches.pop()
        while ahead:
            part, stride, ahead = ahead
            if part.is_number:
                chosen = (part.dim, stride, chosen) if part.dim > 1 else chosen
                continue
            left, right = part.operands
            if part.operator == "+":
                branches.append((offset + stride * left.dim, chosen, (right, stride, ahead)))
            else:
                ahead = (right, stride * left.dim, ahead)
            ahead = (left, stride, ahead)
        factors, strides = [], []
        while chosen:
            factor, stride, chosen = chosen
            factors.append(factor)
            strides.append(stride)
        yield Summand(tuple(reversed(factors)), offset, tuple(reversed(strides)))
