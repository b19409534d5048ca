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
window          x               a `Sliding`'s fields  a view with axes of windows, then of taps
overlap_add     windows         a `Sliding`'s fields  its transpose: adds each tap back to its place
contract        a, b            three label tuples    `einsum`; each label occurs at least twice
take            table, index                          `table[index]`; NaN where there is no such row
scatter         values, index   count                 adds values to those rows of a table of zeros
total           x                                     the sum over the examples: a shared value
total_contract, total_scatter                         `total` fused with `contract` or `scatter`
loop            x...            a `Loop`              all its results, end to end in one vector
==============  ==============  ====================  ==============================================
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from catenary.errors import SizeError

Shape: TypeAlias = tuple[int, ...]
Array: TypeAlias = NDArray[Any]
T = TypeVar("T")

MAX_ENTRIES = 2**28  # of one value, for one example
MAX_RANK = 16
MAX_TABLE_ROWS = 2**24  # float32 counts exactly up to here


class Node(NamedTuple):
    op: str
    args: tuple[int, ...]
    attrs: tuple[Any, ...]
    shape: Shape
    varying: bool

    @property
    def primitive(self) -> Primitive:
        return PRIMITIVES[self.op]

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

    def values(self, rule: Callable[..., T], arguments: Sequence[T]) -> list[T]:
        """A value for every node: `arguments` for the inputs, and then `rule(node, *operands)`.

        This is the one interpreter. Engines, transformations and analyses differ only in `rule`.
        """
        values = list(arguments)
        for node in self.nodes[len(values) :]:
            values.append(rule(node, *[values[position] for position in node.args]))
        return values

    def interpret(self, rule: Callable[..., T], arguments: Sequence[T]) -> list[T]:
        """The `values` of the outputs."""
        values = self.values(rule, arguments)
        return [values[position] for position in self.outputs]

    def all_nodes(self) -> Iterator[Node]:
        """The nodes, and those of the loops' bodies."""
        for node in self.nodes:
            yield node
            if node.op == "loop":
                yield from node.attrs[0].body.all_nodes()

    def ancestors(self, roots: Iterable[int], given: Collection[int] = ()) -> set[int]:
        """The positions of `roots` and of all that they are computed from, back to `given`."""
        found = set(roots)
        for position in range(max(found, default=-1), -1, -1):
            if position in found and position not in given:
                found.update(self.nodes[position].args)
        return found

    def between(self, given: Sequence[int], ends: Sequence[int], varying: Sequence[bool]) -> Graph:
        """The graph from the nodes `given` to `ends`. Only its inputs decide what is `varying`."""
        moved = {position: place for place, position in enumerate(given)}
        shapes = [self.nodes[position].shape for position in given]
        nodes = [Node("input", (), (k, x, varying[k]), x, varying[k]) for k, x in enumerate(shapes)]
        for position in sorted(self.ancestors(ends, moved) - moved.keys()):
            op, args, attrs, shape, _ = self.nodes[position]
            args = tuple([moved[x] for x in args])
            moved[position] = args[0] if op == "spread" else len(nodes)
            if op != "spread":
                varies = op == "random" or any(nodes[x].varying for x in args)
                nodes.append(Node(op, args, attrs, shape, varies and op not in TOTALS))
        return Graph(tuple(nodes), tuple(moved[position] for position in ends))

    def pruned(self, outputs: Sequence[int]) -> Graph:
        """A graph with the same inputs that computes `outputs` and nothing else."""
        needed = self.ancestors(outputs)
        moved: dict[int, int] = {}
        nodes: list[Node] = []
        for position, (op, args, attrs, shape, varying) in enumerate(self.nodes):
            if position in needed or (op == "input" and attrs[0] >= 0):  # see `control.loop`
                moved[position] = len(nodes)
                nodes.append(Node(op, tuple([moved[a] for a in args]), attrs, shape, varying))
        return Graph(tuple(nodes), tuple(moved[position] for position in outputs))


class Loop(NamedTuple):
    """Runs `body` `count` times. Its operands are `states`, then `sequences`, then constants.

    The body takes the states, one item along the first axis of each sequence, and the constants.
    It gives the next states, and then outputs. The loop's results are the last states, and then
    each output stacked. A `reverse` loop takes the items, and stacks its outputs, from the end.

    In a `conditional` loop the first state is 0 or 1. Once it is 0, the body keeps the states and
    outputs zeros, so a back end may stop when it is 0 for every example at hand.

    The body's values are all marked as shared. `body_for` says which vary in a given use.
    """

    body: Graph
    count: int  # type: ignore[assignment]
    states: int
    sequences: int = 0
    conditional: bool = False
    reverse: bool = False

    @property
    def result_shapes(self) -> list[Shape]:
        shapes = [node.shape for node in self.body.results]
        return shapes[: self.states] + [(self.count, *shape) for shape in shapes[self.states :]]

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Where each result starts and stops in the loop's value."""
        ends = itertools.accumulate(map(math.prod, self.result_shapes), initial=0)
        return list(itertools.pairwise(ends))

    def results_in(self, start: int, stop: int) -> list[int]:
        """The results that a slice of the loop's value takes entries from."""
        return [k for k, (a, b) in enumerate(self.spans) if max(a, start) < min(b, stop)]

    def split(self, operands: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        """The states, the sequences and the constants."""
        a, b = self.states, self.states + self.sequences
        return list(operands[:a]), list(operands[a:b]), list(operands[b:])

    @property
    def usual_count(self) -> int:
        """For estimates of the work."""
        return min(self.count, 8) if self.conditional else self.count

    def body_for(self, operands: Sequence[Node]) -> Graph:
        """If any operand varies with the example, all the states do."""
        varying = [x.varying for x in operands]
        varying[: self.states] = [any(varying)] * self.states
        return self.body.between(range(len(varying)), self.body.outputs, varying)

    @property
    def by_step(self) -> Graph:
        """The body, with the steps for examples: all but the constants vary."""
        places = range(len(self.body.inputs))
        varying = [place < self.states + self.sequences for place in places]
        return self.body.between(places, self.body.outputs, varying)


class Sliding(NamedTuple):
    """Windows of `taps` entries, along the axes from `axis` on, whose lengths are `lengths`."""

    axis: int
    lengths: Shape
    taps: Shape
    strides: Shape
    dilations: Shape

    @property
    def counts(self) -> Shape:
        """How many whole windows fit along each axis."""
        axes = zip(*self[1:], strict=True)
        return tuple((n - 1 - (taps - 1) * gap) // stride + 1 for n, taps, stride, gap in axes)

    def split(self, shape: Shape, windowed: bool = False) -> tuple[Shape, Shape]:
        """What comes before and after those axes, or after the windows' and taps' if `windowed`."""
        return shape[: self.axis], shape[self.axis + len(self.taps) * (1 + windowed) :]

    @functools.lru_cache(maxsize=32)  # noqa: B019
    def places(self) -> Array:
        """For each window and tap, its flat position among the `lengths`."""
        grid, rank = np.indices(self.counts + self.taps, sparse=True), len(self.taps)
        along = [
            grid[k] * self.strides[k] + grid[rank + k] * self.dilations[k] for k in range(rank)
        ]
        return np.asarray(np.ravel_multi_index(along, self.lengths))

    @functools.lru_cache(maxsize=32)  # noqa: B019
    def sources(self) -> Array:
        """The inverse: for each position, the flat windows and taps that lie there, along axis 0.

        Where there are fewer than elsewhere, the rest are one past the last.
        """
        places = self.places().ravel()
        order = np.argsort(places, kind="stable")
        turns = np.arange(len(order)) - np.searchsorted(places[order], places[order])
        found = np.full((turns.max() + 1, math.prod(self.lengths)), len(order))
        found[turns, places[order]] = order
        return found.reshape(-1, *self.lengths)


def make_node(
    op: str, args: tuple[int, ...], attrs: tuple[Any, ...], nodes: Sequence[Node]
) -> Node:
    """Check one application of a primitive to earlier `nodes`, and work out its shape."""
    operands = [nodes[position] for position in args]
    if (shape_rule := PRIMITIVES[op].shape_rule) is None:
        _require(len(args) == ENTRYWISE[op] and not attrs, f"{op} takes {ENTRYWISE[op]} operands")
        shape = _entrywise_shape(operands)
    else:
        shape = shape_rule(*[operand.shape for operand in operands], attrs=attrs)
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


def _sliding(attrs: tuple[Any, ...]) -> Sliding:
    (axis,), parts = _naturals(attrs[:1]), [*map(_naturals, attrs[1:])]
    _require(len({*map(len, parts)}) == 1 and all(map(all, parts)), "a window's sizes are off")
    sliding = Sliding(axis, *parts)
    _require(min(sliding.counts, default=0) > 0, f"No window fits in shape {sliding.lengths}.")
    return sliding


def _window(x: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    before, after = (sliding := _sliding(attrs)).split(x)
    _require(x == before + sliding.lengths + after, f"The windows are not for shape {x}.")
    return before + sliding.counts + sliding.taps + after


def _overlap_add(x: Shape, *, attrs: tuple[Any, ...]) -> Shape:
    before, after = (sliding := _sliding(attrs)).split(x, windowed=True)
    shape = before + sliding.lengths + after
    _require(_window(shape, attrs=attrs) == x, f"Shape {x} is not that of these windows.")
    return shape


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


def _loop(*operands: Shape, attrs: tuple[Any, ...]) -> Shape:
    (loop,) = attrs
    body, (count, states, sequences) = loop.body, _naturals(loop[1:4])
    taken, given = ([node.shape for node in nodes] for nodes in (body.inputs, body.results))
    wanted = [(count, *x) if states <= k < states + sequences else x for k, x in enumerate(taken)]
    _require(0 < count <= MAX_TABLE_ROWS, f"A loop has from 1 to {MAX_TABLE_ROWS:,} steps.")
    _require(wanted == list(operands) and states + sequences <= len(taken), "a loop's operands")
    _require(
        taken[:states] == given[:states],
        f"A loop's states have shapes {taken[:states]}, but a step gives {given[:states]}.",
    )
    _require(not loop.conditional or taken[:states][:1] == [()], "a loop's condition is a scalar")
    _require(
        not any(node.varying or node.op in TOTALS for node in body.nodes),
        "A loop's body cannot draw noise or sum over the examples.",
    )
    return (sum(map(math.prod, loop.result_shapes)),)


class Primitive(NamedTuple):
    """What is true of a primitive on every back end.

    Attributes:
        shape_rule: Checks the operands' shapes and gives the result's. None if it is entry-wise:
            then its `operands` have one rank and broadcast, or are scalar constants.
        cost: The time for one entry, in multiply-adds.
        linear: Whether it is linear in "all" operands together, in "each" alone, or in the "first".
        moves: Whether it only rearranges its operands' entries.
        finite: Whether it keeps finite numbers finite, short of overflow in a sum or a product.
        kinked: Whether its derivative can jump.
    """

    shape_rule: Callable[..., Shape] | None = None
    operands: int = 1
    cost: int = 1
    linear: Literal["all", "each", "first"] | None = None
    moves: bool = False
    finite: bool = False
    kinked: bool = False


def _move(shape_rule: Callable[..., Shape] | None, cost: int = 0) -> Primitive:
    return Primitive(shape_rule, cost=cost, linear="all", moves=True, finite=True)


_BOUNDED = ("sin", "cos", "arctan", "tanh", "erf", "erfc", "logistic", "softplus")
_UNBOUNDED = (
    *("cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("tan", "arcsin", "arccos", "sinh", "cosh", "arcsinh", "arccosh", "arctanh"),
)
ELEMENTARY = ("floor", *_UNBOUNDED, *_BOUNDED)
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
TOTALS = ("total", "total_contract", "total_scatter")

PRIMITIVES: dict[str, Primitive] = {
    "negative": Primitive(linear="all", finite=True),
    "abs": Primitive(finite=True, kinked=True),
    **dict.fromkeys(("sign", "floor"), Primitive(cost=3, finite=True, kinked=True)),
    "sqrt": Primitive(cost=6),
    **dict.fromkeys(_UNBOUNDED, Primitive(cost=20)),
    **dict.fromkeys(_BOUNDED, Primitive(cost=20, finite=True)),
    **dict.fromkeys(("add", "subtract"), Primitive(operands=2, linear="all", finite=True)),
    "multiply": Primitive(operands=2, linear="each", finite=True),
    # A product in which zero times anything is zero.
    "zero_safe_multiply": Primitive(operands=2, cost=3, linear="each", finite=True),
    "divide": Primitive(operands=2, cost=6, linear="first"),
    **dict.fromkeys(("power", "arctan2"), Primitive(operands=2, cost=50)),
    "fmod": Primitive(operands=2, cost=20),  # C's: the exact remainder, with the dividend's sign
    **dict.fromkeys(("maximum", "minimum"), Primitive(operands=2, finite=True, kinked=True)),
    **dict.fromkeys(COMPARISONS, Primitive(operands=2, finite=True)),
    "select": Primitive(operands=3, finite=True, kinked=True),  # (condition, a, b)
    "hold": Primitive(moves=True, finite=True),  # its operand, as a constant to derivatives
    "spread": _move(None, cost=1),  # its operand, as a value that each example has
    "custom": Primitive(operands=3),  # (x, value, derivative): `value`, with that derivative in `x`
    "input": Primitive(_input, cost=2, finite=True),
    "constant": Primitive(_constant, cost=0),
    "random": Primitive(_random, cost=20, finite=True),
    "broadcast": _move(_broadcast),
    "reshape": _move(_reshape),
    "transpose": _move(_transpose),
    "slice": _move(_slice),
    "concatenate": _move(_concatenate, cost=2),
    "window": _move(_window),
    "overlap_add": Primitive(_overlap_add, cost=2, linear="all", finite=True),
    "sum": Primitive(_reduce, cost=2, linear="all", finite=True),
    "max": Primitive(_reduce, cost=2, finite=True, kinked=True),
    "loop": Primitive(_loop, cost=2),
    # See `untraced_calls`. Only the array evaluator runs it.
    "untraced": Primitive(lambda *operands, attrs: attrs[0].shape(*operands), cost=50),
    # See `solves`. Only the array evaluator runs it, and for others it is written out as loops.
    "solve": Primitive(lambda params, times, attrs: (*times, attrs[0].size), cost=50, finite=True),
    "take": Primitive(_take, cost=6, linear="first", finite=True),
    "total": Primitive(_total, cost=2, linear="all", finite=True),
    **dict.fromkeys(
        ("contract", "total_contract"), Primitive(_contract, cost=2, linear="each", finite=True)
    ),
    **dict.fromkeys(
        ("scatter", "total_scatter"), Primitive(_scatter, cost=2, linear="first", finite=True)
    ),
}
ENTRYWISE = {op: x.operands for op, x in PRIMITIVES.items() if x.shape_rule is None}
