"""Tensors: a size, and one number for each of its indices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from catenary.errors import SizeError
from catenary.tensors.indices import Index
from catenary.tensors.isomorphism import isomorphism
from catenary.tensors.sizes import Size, SizeLike

_MAX_PRINTED = 1000


class Tensor:
    """An immutable tensor of float64 values, which are given flat and in storage order.

    A tensor of size `a * b` is a matrix with rows indexed by `a` and columns by `b`. Wherever two
    sizes must fit, equivalent ones do, through their isomorphism; any others raise `SizeError`.

    >>> matrix = Tensor(Size(2) * 3, [1, 2, 3, 4, 5, 6])
    >>> print(matrix)
    [[1, 3, 5], [2, 4, 6]]
    >>> matrix[0, 2], matrix @ Tensor(3, [1, 0, 1])
    (5.0, Tensor(Size(2), [6.0, 8.0]))
    """

    __slots__ = ("_size", "_values")
    __array_priority__ = 1  # a NumPy scalar on the left defers to our operators

    def __init__(self, size: SizeLike, values: ArrayLike) -> None:
        self._size, self._values = Size(size), _as_floats(values)
        if self._values.shape != (self._size.dim,):
            raise SizeError(
                f"A tensor of size {self._size} takes a flat list of {self._size.dim} values, and "
                f"these have shape {self._values.shape}. For a table, use Tensor.from_rows."
            )
        self._values.flags.writeable = False

    @staticmethod
    def from_rows(rows: ArrayLike) -> Tensor:
        """The matrix with these rows."""
        table = _as_floats(rows)
        if table.ndim != 2:
            raise SizeError(f"Rows form a table of two axes, and these have shape {table.shape}.")
        return _from_table(Size(table.shape[0]), Size(table.shape[1]), table)

    @staticmethod
    def from_function(size: SizeLike, function: Callable[[Any], float]) -> Tensor:
        """The tensor with `function(index)` at each index."""
        return Tensor(size, [function(index) for index in Size(size).indices()])

    @staticmethod
    def constant(size: SizeLike, value: float) -> Tensor:
        """The tensor with `value` at each index."""
        return Tensor(size, [value] * Size(size).dim)

    @staticmethod
    def identity(size: SizeLike) -> Tensor:
        """The identity matrix, of size `size * size`."""
        return Tensor.diagonal(Tensor.constant(size, 1))

    @staticmethod
    def diagonal(entries: Tensor) -> Tensor:
        """The square matrix with `entries` on its diagonal and 0 elsewhere."""
        return _from_table(entries.size, entries.size, np.diag(entries.values))

    @property
    def size(self) -> Size:
        """The size."""
        return self._size

    @property
    def values(self) -> NDArray[np.float64]:
        """The flat, read-only values, which `np.asarray(tensor)` gives too."""
        return self._values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values, dtype=dtype, copy=copy)

    def __getitem__(self, index: Index) -> float:
        return float(self._values[self._size.flatten(index)])

    def __iter__(self) -> Iterator[float]:
        return map(float, self._values)

    def __len__(self) -> int:
        return self._size.dim

    def map(self, function: Callable[[float], float]) -> Tensor:
        """Apply `function` to each entry."""
        return Tensor(self._size, [function(value) for value in self])

    def combine(self, other: Tensor, function: Callable[[float, float], float]) -> Tensor:
        """Apply `function` to corresponding entries. The result has this tensor's size."""
        pairs = zip(self, other.rearrange(self._size), strict=True)
        return Tensor(self._size, [function(ours, theirs) for ours, theirs in pairs])

    def __add__(self, other: Tensor) -> Tensor:
        if not isinstance(other, Tensor):
            return NotImplemented
        return Tensor(self._size, self._values + other.rearrange(self._size).values)

    def __sub__(self, other: Tensor) -> Tensor:
        return self + -other if isinstance(other, Tensor) else NotImplemented

    def __neg__(self) -> Tensor:
        return Tensor(self._size, -self._values)

    def __mul__(self, scalar: float) -> Tensor:
        if not isinstance(scalar, Real):
            return NotImplemented
        return Tensor(self._size, self._values * scalar)

    __rmul__ = __mul__

    def __truediv__(self, scalar: float) -> Tensor:
        if not isinstance(scalar, Real):
            return NotImplemented
        return Tensor(self._size, self._values / scalar)

    def dot(self, other: Tensor) -> float:
        """The sum of the products of corresponding entries."""
        return float(self._values @ other.rearrange(self._size).values)

    def squared_norm(self) -> float:
        """The sum of the squares of the entries."""
        return self.dot(self)

    def direct_sum(self, other: Tensor) -> Tensor:
        """This tensor and then `other`, of size `a + b`."""
        return Tensor(self._size + other.size, np.concatenate([self._values, other.values]))

    def halves(self) -> tuple[Tensor, Tensor]:
        """The two tensors of which this one is the direct sum."""
        left, right = self._operands("+")
        return Tensor(left, self._values[: left.dim]), Tensor(right, self._values[left.dim :])

    def tensor_product(self, other: Tensor) -> Tensor:
        """The matrix of all products of an entry of each, of size `a * b`."""
        return _from_table(self._size, other.size, np.outer(self._values, other.values))

    def to_matrix(self) -> NDArray[np.float64]:
        """A tensor of size `a * b` as a read-only array of shape `(a.dim, b.dim)`."""
        rows, columns = self._operands("*")
        return self._values.reshape((rows.dim, columns.dim), order="F")

    def rows(self) -> list[Tensor]:
        """The rows of a matrix of size `a * b`, each of size `b`."""
        return [Tensor(self._size.operands[1], row) for row in self.to_matrix()]

    def columns(self) -> list[Tensor]:
        """The columns of a matrix of size `a * b`, each of size `a`."""
        return self.transpose().rows()

    def swap(self) -> Tensor:
        """Exchange the summands: size `a + b` becomes `b + a`."""
        left, right = self.halves()
        return right.direct_sum(left)

    def transpose(self) -> Tensor:
        """Exchange the factors: size `a * b` becomes `b * a`."""
        rows, columns = self._operands("*")
        return _from_table(columns, rows, self.to_matrix().T)

    def rearrange(self, size: SizeLike) -> Tensor:
        """Move to an equivalent size, such as a re-bracketing, through the isomorphism."""
        return Tensor(size, self._values[isomorphism(size, self._size)])

    def readdress(self, size: SizeLike, source: Callable[[Any], Index]) -> Tensor:
        """The tensor of that size whose entry at each index is `self[source(index)]`."""
        return Tensor.from_function(size, lambda index: self[source(index)])

    def hstack(self, other: Tensor) -> Tensor:
        """Put `other` to the right: sizes `a * b` and `a * c` give `a * (b + c)`."""
        rows, columns = self._operands("*")
        table = np.hstack([self.to_matrix(), other._with_rows(rows)])
        return _from_table(rows, columns + other.size.operands[1], table)

    def vstack(self, other: Tensor) -> Tensor:
        """Put `other` below: sizes `a * c` and `b * c` give `(a + b) * c`."""
        return self.transpose().hstack(other.transpose()).transpose()

    def matmul(self, other: Tensor) -> Tensor:
        """Matrix times matrix: sizes `a * b` and `b * c` give `a * c`."""
        rows, inner = self._operands("*")
        table = self.to_matrix() @ other._with_rows(inner)
        return _from_table(rows, other.size.operands[1], table)

    def matvec(self, vector: Tensor) -> Tensor:
        """Matrix times vector: sizes `a * b` and `b` give `a`."""
        rows, columns = self._operands("*")
        return Tensor(rows, self.to_matrix() @ vector.rearrange(columns).values)

    def vecmat(self, matrix: Tensor) -> Tensor:
        """Vector times matrix: sizes `a` and `a * b` give `b`."""
        return matrix.transpose().matvec(self)

    def __matmul__(self, other: Tensor) -> Tensor:
        """The first of `matmul`, `matvec` and `vecmat` that the sizes fit."""
        if not isinstance(other, Tensor):
            return NotImplemented
        columns = self._size.operands[1] if self._size.operator == "*" else None
        rows = other.size.operands[0] if other.size.operator == "*" else None
        if columns is not None and rows is not None and columns.equivalent(rows):
            return self.matmul(other)
        if columns is not None and columns.equivalent(other.size):
            return self.matvec(other)
        if rows is not None and rows.equivalent(self._size):
            return self.vecmat(other)
        raise SizeError(
            f"The sizes {self._size} and {other.size} do not fit a matrix product, which takes "
            "a * b and b * c, or a * b and b, or a and a * b. For two vectors, use dot."
        )

    def _operands(self, operator: str) -> tuple[Size, ...]:
        if self._size.operator != operator:
            raise SizeError(f"This needs a tensor of size a {operator} b, not {self._size}.")
        return self._size.operands

    def _with_rows(self, rows: Size) -> NDArray[np.float64]:
        """This matrix as a table, with its rows in the order of an equivalent size."""
        return self.to_matrix()[isomorphism(rows, self._operands("*")[0])]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor):
            return NotImplemented
        return self._size == other.size and np.array_equal(self._values, other.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._size, self._values)

    def __repr__(self) -> str:
        shown = self._values.tolist() if len(self) <= _MAX_PRINTED else self._values
        return f"Tensor({self._size!r}, {shown})"

    def __str__(self) -> str:
        """A number shows as a list, a sum as `(left | right)` and a product as a list of rows."""
        return _nested(self._size, self._values) if len(self) <= _MAX_PRINTED else repr(self)


def _as_floats(values: ArrayLike) -> NDArray[np.float64]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise SizeError("The values are ragged: every row must have the same length.") from error
    if array.dtype.kind not in "biuf" and not all(isinstance(x, Real) for x in array.flat):
        raise TypeError(f"A tensor holds real numbers, and these values are {array.dtype}.")
    return array.astype(np.float64)


def _from_table(rows: Size, columns: Size, table: NDArray[Any]) -> Tensor:
    return Tensor(rows * columns, table.ravel(order="F"))


def _nested(size: Size, values: NDArray[np.float64]) -> str:
    # A task is text, or an offset with a linked list, (size, stride, rest), of axes left to open.
    pieces = []
    tasks: list[Any] = [(0, (size, 1, None))]
    while tasks:
        task = tasks.pop()
        if isinstance(task, str):
            pieces.append(task)
            continue
        offset, axes = task
        if axes is None:
            pieces.append(f"{values[offset]:g}")
            continue
        part, stride, rest = axes
        if part.dim == 0:
            pieces.append("[]")
        elif part.is_number:
            entries = [x for k in range(part.dim) for x in (", ", (offset + k * stride, rest))]
            tasks += reversed(["[", *entries[1:], "]"])
        elif part.operator == "+":
            left, right = part.operands
            second = (offset + stride * left.dim, (right, stride, rest))
            tasks += reversed(["(", (offset, (left, stride, rest)), " | ", second, ")"])
        else:
            left, right = part.operands
            tasks.append((offset, (left, stride, (right, stride * left.dim, rest))))
    return "".join(pieces)
