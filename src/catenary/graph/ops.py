"""Each primitive as a function of traced values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from catenary.graph.builder import Builder, Value, find_builder
from catenary.graph.primitives import Shape, Sliding


def lift_all(things: Sequence[Any]) -> list[Value]:
    """Traced values for `things`, of which at least one must be traced already."""
    builder = find_builder(things)
    assert builder is not None
    return [builder.lift(thing) for thing in things]


def entrywise(op: str, *operands: Any) -> Value:
    """Apply an entry-wise primitive, with NumPy's broadcasting."""
    values = lift_all(operands)
    rank = max(value.ndim for value in values)
    aligned = [x if x.node.op == "constant" and not x.shape else with_rank(x, rank) for x in values]
    return values[0].builder.emit(op, aligned)


def select(condition: Any, if_true: Any, if_false: Any) -> Value:
    return entrywise("select", condition, if_true, if_false)


def zero_safe_multiply(a: Any, b: Any) -> Value:
    """The product in which zero times anything, even NaN, is zero."""
    return entrywise("zero_safe_multiply", a, b)


def nearest_whole(x: Value) -> Value:
    """`x` rounded, with halves going down."""
    below = entrywise("floor", x)
    return select(x - below > 0.5, below + 1, below)


def hold(x: Value) -> Value:
    """`x`, treated as a constant by derivatives."""
    return entrywise("hold", x)


def spread(x: Value) -> Value:
    """`x` as a per-example value, even if it is the same for all."""
    return x if x.node.varying else entrywise("spread", x)


def random_like(x: Value, stream: int) -> Value:
    return x.builder.emit("random", [x], stream)


def full(builder: Builder, shape: Shape, number: float) -> Value:
    return broadcast(builder.lift(number), shape)


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else x.builder.emit("reshape", [x], shape)


def with_rank(x: Value, rank: int) -> Value:
    return x if x.ndim >= rank else reshape(x, (1,) * (rank - x.ndim) + x.shape)


def broadcast(x: Value, shape: Shape) -> Value:
    x = with_rank(x, len(shape))
    return x if x.shape == shape else x.builder.emit("broadcast", [x], shape)


def transpose(x: Value, axes: Iterable[int]) -> Value:
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else x.builder.emit("transpose", [x], axes)


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return transpose(x, axes)


def cut(x: Value, start: int, stop: int, axis: int = 0) -> Value:
    whole = (start, stop) == (0, x.shape[axis])
    return x if whole else x.builder.emit("slice", [x], axis, start, stop)


def concatenate(parts: Sequence[Value], axis: int = 0) -> Value:
    return parts[0] if len(parts) == 1 else parts[0].builder.emit("concatenate", parts, axis)


def window(x: Value, sliding: Sliding) -> Value:
    return x.builder.emit("window", [x], *sliding)


def overlap_add(windows: Value, sliding: Sliding) -> Value:
    return windows.builder.emit("overlap_add", [windows], *sliding)


def pad(x: Value, before: int, after: int, axis: int = 0, fill: Any = 0) -> Value:
    """With so many entries of `fill`, which broadcasts, at the ends of an axis."""

    def margin(count: int) -> list[Value]:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return [broadcast(x.builder.lift(fill), shape)] if count else []

    return concatenate([*margin(before), x, *margin(after)], axis)


def reduce(op: str, x: Value, axes: Iterable[int]) -> Value:
    """`sum` or `max` over `axes`, which stay with length 1."""
    long_axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return x.builder.emit(op, [x], long_axes) if long_axes else x


def contract(a: Value, b: Value, *labels: Iterable[int]) -> Value:
    """`einsum`, given the integer labels of `a`, of `b` and of the result."""
    return a.builder.emit("contract", [a, b], *map(tuple, labels))


def take(table: Value, index: Any) -> Value:
    return table.builder.emit("take", [table, table.builder.lift(index)])


def scatter(values: Value, index: Value, count: int) -> Value:
    return values.builder.emit("scatter", [values, index], count)


def total(x: Value) -> Value:
    """The sum over the examples."""
    return x.builder.emit("total", [x])
