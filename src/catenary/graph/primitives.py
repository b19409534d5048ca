"""The primitives, and the graph that is built from them.

A graph describes the work on one example. Every value is an array of floats with a static shape,
and is either shared by all examples or `varying` with the example. Truth values are 0 and 1.

Beside the entry-wise primitives there are these, with their operands and attributes:

==============  ==============  ====================  ==============================================
input                           place, shape, varying an argument of the graph
constant                        shape, bytes          little-endian float64 entries, in C order
random          like            stream                uniform noise in [0, 1), shaped as `like`
broadcast       x               shape                 repeats axes of length 1
reshape         x               shape                 in C order
transpose       x               axes
slice           x               axis, start, stop
concatenate     x...            axis
sum, max        x               axes                  the axes stay, with length 1
contract        a, b            three label tuples    `einsum`; each label occurs at least twice
take            table, index                          `table[index]`; NaN where there is no such row
scatter         values, index   count                 adds values to those rows of a table of zeros
total           x                                     the sum over the examples: a shared value
total_contract, total_scatter                         `total` fused with `contract` or `scatter`
==============  ==============  ====================  ==============================================
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from catenary.errors import SizeError

Shape: TypeAlias = tuple[int, ...]
Array: TypeAlias = NDArray[Any]

MAX_ENTRIES = 2**28  # of one value, for one example
MAX_RANK = 16
MAX_TABLE_ROWS = 2**24  # float32 counts exactly up to here

ELEMENTARY = (
    *("floor", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    *("erf", "erfc", "logistic", "softplus"),
)
COMPARISONS = ("less", "less_equal", "equal", "not_equal")

# The number of operands. They have one rank and broadcast, or are scalar constants.
ENTRYWISE = {
    **dict.fromkeys(("negative", "abs", "sign", "sqrt", *ELEMENTARY), 1),
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "power", "arctan2"), 2),
    **dict.fromkeys(("maximum", "minimum", *COMPARISONS), 2),
    "fmod": 2,  # C's: the exact remainder, with the sign of the dividend
    "chain": 2,  # a product in which zero times anything is zero
    "select": 3,  # (condition, a, b)
    "hold": 1,  # its operand, treated as a constant by derivatives
    "spread": 1,  # its operand, as a value that each example has
    "custom": 3,  # (x, value, slope): `value`, with `slope` as its derivative in `x`
}
TOTALS = ("total", "total_contract", "total_scatter")


class Node(NamedTuple):
    op: str
    args: tuple[int, ...]
    attrs: tuple[Any, ...]
    shape: Shape
    varying: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def number(self) -> float | None:
        """The value of a scalar constant."""
        return float(self.array) if self.op == "constant" and not self.shape else None

    @property
    def array(self) -> Array:
        """The value of a constant."""
        return np.frombuffer(self.attrs[1], "<f8").reshape(self.shape)


@dataclass(frozen=True)
class Graph:
    """Nodes in an order that can be run, inputs first. `outputs` are positions among them."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.nodes, self.outputs)  # a hash holds in one process only

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.nodes, self.outputs))

    @functools.cached_property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.op == "input")

    @functools.cached_property
    def results(self) -> tuple[Node, ...]:
        return tuple(self.nodes[position] for position in self.outputs)

    def ancestors(self, roots: Sequence[int]) -> set[int]:
        """The positions of `roots` and of everything that they are computed from."""
        found = set(roots)
        for position in range(max(roots, default=-1), -1, -1):
            if position in found:
                found.update(self.nodes[position].args)
        return found

    def pruned(self, outputs: Sequence[int]) -> Graph:
        """A graph with the same inputs that computes `outputs` and nothing else."""
        needed = self.ancestors(outputs)
        moved: dict[int, int] = {}
        nodes: list[Node] = []
        for position, (op, args, attrs, shape, varying) in enumerate(self.nodes):
            if position in needed or op == "input":
                moved[position] = len(nodes)
                nodes.append(Node(op, tuple([moved[a] for a in args]), attrs, shape, varying))
        return Graph(tuple(nodes), tuple(moved[position] for position in outputs))


def make_node(
    op: str, args: tuple[int, ...], attrs: tuple[Any, ...], nodes: Sequence[Node]
) -> Node:
    """Check one application of a primitive to earlier `nodes`, and work out its shape."""
    operands = [nodes[position] for position in args]
    if op in ENTRYWISE:
        _require(len(args) == ENTRYWISE[op] and not attrs, f"{op} takes {ENTRYWISE[op]} operands")
        shape = _entrywise_shape(operands)
    else:
        shape = _SHAPES[op](*[operand.shape for operand in operands], attrs=attrs)
    if len(shape) > MAX_RANK or math.prod(max(n, 1) for n in shape) > MAX_ENTRIES:
        raise SizeError(
            f"A value of shape {shape} is past the limit of {MAX_ENTRIES:,} entries and "
            f"{MAX_RANK} axes. Use a smaller model."
        )
    if op == "input":
        varying = bool(attrs[2])
    else:
        varying = op in ("random", "spread") or (
            op not in TOTALS and any(x.varying for x in operands)
        )
    return Node(op, args, attrs, shape, varying)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise SizeError(problem)


def _naturals(numbers: Any) -> Shape:
    valid = type(numbers) is tuple and all(type(n) is int and n >= 0 for n in numbers)
    _require(valid, "lengths and axes must be whole numbers, 0 or more")
    return tuple(numbers)


def _entrywise_shape(operands: Sequence[Node]) -> Shape:
    shapes = {x.shape for x in operands if x.shape or x.op != "constant"}
    if len(shapes) <= 1:
        return shapes.pop() if shapes else ()
    _require(len({len(shape) for shape in shapes}) == 1, "operands differ in rank")
    return common_shape(*shapes)


def common_shape(*shapes: Shape) -> Shape:
    try:
        return tuple(np.broadcast_shapes(*shapes))
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise SizeError(f"Shapes {listed} cannot be combined entry by entry.") from None


def _input(*, attrs: tuple[Any, ...]) -> Shape:
    _, shape, _ = attrs
    return _naturals(shape)


def _constant(*, attrs: tuple[Any, ...]) -> Shape:
    shape, data = attrs
    whole = type(data) is bytes and len(data) == 8 * math.prod(_naturals(shape))
    _require(whole, "a constant's entries do not fill its shape")
    return tuple(shape)


def _random(like: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    (_stream,) = _naturals(attrs)
    return like


def _broadcast(x: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    (shape,) = map(_naturals, attrs)
    fits = len(x) == len(shape) and all(a in (1, b) for a, b in zip(x, shape, strict=True))
    _require(fits, f"Shape {x} cannot be broadcast to {shape}.")
    return shape


def _reshape(x: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    (shape,) = map(_naturals, attrs)
    _require(math.prod(x) == math.prod(shape), f"Shape {x} cannot be reshaped to {shape}.")
    return shape


def _transpose(x: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    (axes,) = map(_naturals, attrs)
    _require(sorted(axes) == list(range(len(x))), f"{axes} does not reorder the axes of {x}.")
    return tuple(x[axis] for axis in axes)


def _slice(x: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    axis, start, stop = _naturals(attrs)
    _require(axis < len(x) and start <= stop <= x[axis], f"The slice lies outside shape {x}.")
    return (*x[:axis], stop - start, *x[axis + 1 :])


def _concatenate(*parts: Shape, attrs: tuple[Any, ...]) -> Shape:
    (axis,) = _naturals(attrs)
    rests = {(*part[:axis], *part[axis + 1 :]) for part in parts}
    if len(rests) != 1 or any(axis >= len(part) for part in parts):
        raise SizeError(f"Shapes {list(parts)} cannot be joined along axis {axis}.")
    return (*parts[0][:axis], sum(part[axis] for part in parts), *parts[0][axis + 1 :])


def _reduce(x: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    (axes,) = map(_naturals, attrs)
    _require(len(set(axes) & set(range(len(x)))) == len(axes), f"Shape {x} has no axes {axes}.")
    return tuple(1 if axis in axes else n for axis, n in enumerate(x))


def _contract(a: Shape, b: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    left, right, out = map(_naturals, attrs)
    labels = left + right + out
    distinct = all(len(set(part)) == len(part) for part in (left, right, out))
    paired = distinct and all(labels.count(label) >= 2 for label in labels)
    _require(paired and (len(left), len(right)) == (len(a), len(b)), "a product's labels are off")
    lengths = dict(zip(left, a, strict=True))
    for label, n in zip(right, b, strict=True):
        _require(lengths.setdefault(label, n) == n, f"Shapes {a} and {b} do not fit a product.")
    return tuple(lengths[label] for label in out)


def _table_rows(count: int) -> None:
    _require(0 < count <= MAX_TABLE_ROWS, f"A table has from 1 to {MAX_TABLE_ROWS:,} rows.")


def _take(table: Shape, index: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    () = attrs
    _table_rows(table[0] if table else 0)
    return index + table[1:]


def _scatter(values: Shape, index: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    (count,) = _naturals(attrs)
    _table_rows(count)
    _require(values[: len(index)] == index, "scatter needs one row of values for each index")
    return (count, *values[len(index) :])


def _total(x: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    () = attrs
    return x


_SHAPES: dict[str, Callable[..., Shape]] = {
    "input": _input,
    "constant": _constant,
    "random": _random,
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "concatenate": _concatenate,
    "sum": _reduce,
    "max": _reduce,
    "contract": _contract,
    "take": _take,
    "scatter": _scatter,
    "total": _total,
    "total_contract": _contract,
    "total_scatter": _scatter,
}

PRIMITIVES = (*ENTRYWISE, *_SHAPES)
