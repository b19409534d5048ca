"""The NumPy that can be traced: each function, written in primitives."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from catenary.errors import SizeError, TraceError
from catenary.graph import faddeeva, ops, special_functions
from catenary.graph.builder import Value, find_builder
from catenary.graph.complex_values import complex_call
from catenary.graph.einsum import einsum
from catenary.graph.interpolation import interp
from catenary.graph.ops import entrywise, lift_all, select
from catenary.graph.primitives import COMPARISONS, ELEMENTARY

TRACED_INDEX = (
    "A traced index must be a whole number that picks from a table, and no mask, slice or shift. "
    "Write np.where(mask, x, 0) for x[mask]."
)


def _power(base: Any, exponent: Any) -> Any:
    base, exponent = lift_all([base, exponent])
    n = exponent.node.number
    if n == 0.5:
        return np.sqrt(base)
    if n is None or not n.is_integer() or abs(n) > 8:
        return entrywise("power", base, exponent)
    if n <= 0:
        return 1 / _power(base, -n) if n else ops.full(base.builder, base.shape, 1)
    if n == 1:
        return base.copy()
    root = _power(base, n // 2)
    return root * root * base if n % 2 else root * root


def _divmod(a: Any, b: Any) -> tuple[Value, Value]:
    """From the exact remainder, as in NumPy. The floor of the rounded `a / b` can be 1 too high."""
    a, b = lift_all([a, b])
    rest = entrywise("fmod", a, b)
    wraps = rest * np.sign(b) < 0  # the remainder takes the sign of the divisor
    quotient = ops.nearest_whole((a - rest) / b - wraps)
    return select(b == 0, ops.hold(a / b), quotient), select(wraps, rest + b, rest)


def _extremum(op: str) -> Callable[[Any, Any], Value]:
    def apply(a: Any, b: Any) -> Value:
        # A constant goes second, where it wins ties, so that any relu has derivative 0 at 0.
        return entrywise(op, a, b) if isinstance(a, Value) else entrywise(op, b, a)

    return apply


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, limit in (
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ):
        a = a if bound is None else limit(a, bound)
    return a


def _sinc(x: Any) -> Value:
    angle = np.pi * x
    # Near 0 the quotient's derivative cancels badly, so use the series there.
    series = np.polyval([(-1) ** k / math.factorial(2 * k + 1) for k in range(7, -1, -1)], angle**2)
    return select(abs(angle) < 0.5, series, np.sin(angle) / angle)


def _logaddexp(a: Any, b: Any) -> Value:
    first = a > b
    high, low = select(first, a, b), select(first, b, a)
    return select(np.isinf(high), high, high + entrywise("softplus", low - high))


def _polyval(p: Any, x: Any) -> Any:
    _, x = lift_all([p, x])
    return functools.reduce(lambda value, coefficient: value * x + coefficient, p, 0 * x)


def _hypot(a: Any, b: Any) -> Value:
    """Measured in the larger of the two, so that no square overflows or vanishes."""
    larger = ops.hold(np.maximum(abs(a), abs(b)))
    scaled = larger * np.sqrt((a / larger) ** 2 + (b / larger) ** 2)
    return select((larger == 0) | np.isinf(larger), larger, scaled)


def _reduction(combine: Callable[..., Any]) -> Callable[..., Value]:
    def apply(a: Any, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Value:
        (a,) = lift_all([a])
        axes = tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)
        kept = [n for k, n in enumerate(a.shape) if k not in axes]
        result: Value = combine(a, axes, **options)
        return result if keepdims else ops.reshape(result, kept)

    return apply


def _mean(a: Value, axes: tuple[int, ...]) -> Any:
    return ops.reduce("sum", a, axes) / math.prod(a.shape[axis] for axis in axes)


def _variance(a: Value, axes: tuple[int, ...], ddof: int = 0) -> Any:
    squares = ops.reduce("sum", (a - _mean(a, axes)) ** 2, axes)
    return squares / (math.prod(a.shape[axis] for axis in axes) - ddof)


def _shifted_powers(a: Value, axes: tuple[int, ...], b: Any = None) -> tuple[Any, Value]:
    """`b * exp(a - top)`, and the `top` that keeps it finite."""
    a = a if b is None else select(b == 0, -np.inf, a)
    top = ops.hold(ops.reduce("max", a, axes))
    top = select(np.isfinite(top), top, 0)
    return np.exp(a - top) * (1 if b is None else b), top


def _log_of_sum(a: Value, axes: tuple[int, ...], weights: Value | None) -> Any:
    powers, top = _shifted_powers(a, axes, weights)
    return np.log(ops.reduce("sum", powers, axes)) + top


def _logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Value:
    if b is not None:
        a, b = lift_all([a, b])
        a = ops.broadcast(a, np.broadcast_shapes(a.shape, b.shape))
    return _reduction(_log_of_sum)(a, axis, keepdims=keepdims, weights=b)


def _product(a: Value, axes: tuple[int, ...]) -> Value:
    for axis in axes:
        factors = [ops.cut(a, k, k + 1, axis) for k in range(a.shape[axis])]
        a = functools.reduce(operator.mul, factors or [ops.reduce("sum", a, [axis]) + 1])
    return a


def _cumsum(a: Value, axis: int | None = None) -> Value:
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    sums = [ops.cut(a, 0, 1, axis)]
    for k in range(1, a.shape[axis]):
        sums.append(sums[-1] + ops.cut(a, k, k + 1, axis))
    return ops.concatenate(sums, axis)


def _diff(a: Value, n: int = 1, axis: int = -1) -> Value:
    axis = normalize_axis_index(axis, a.ndim)
    for _ in range(n):
        a = ops.cut(a, 1, a.shape[axis], axis) - ops.cut(a, 0, a.shape[axis] - 1, axis)
    return a


def _norm(x: Value, ord: None = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None:
        raise TraceError("`linalg.norm` cannot be traced with `ord`. Use np.abs, np.sum or np.max.")
    return np.sqrt((x * x).sum(axis, keepdims=keepdims))


def _matmul(a: Any, b: Any) -> Value:
    a, b = lift_all([a, b])
    if not a.ndim or not b.ndim:
        raise SizeError("`@` needs vectors or matrices, but got a scalar. Multiply with `*`.")
    rows, columns = [1] * (a.ndim > 1), [2] * (b.ndim > 1)
    stack = list(range(3, max(a.ndim, b.ndim) + 1))
    left = stack[len(stack) - len(a.shape[:-2]) :] + rows + [0]
    right = [*stack[len(stack) - len(b.shape[:-2]) :], 0, *columns]
    return ops.contract(a, b, left, right, stack + rows + columns)


def _dot(a: Any, b: Any) -> Any:
    a, b = lift_all([a, b])
    if not a.ndim or not b.ndim:
        return a * b
    left, right = list(range(a.ndim)), list(range(a.ndim, a.ndim + b.ndim))
    right[-min(2, b.ndim)] = left[-1]
    return ops.contract(a, b, left, right, [k for k in left + right if k != left[-1]])


def _outer(a: Any, b: Any) -> Any:
    a, b = lift_all([a, b])
    return a.reshape(-1, 1) * b.ravel()


def _convolve(a: Any, v: Any, mode: Any = "full") -> Value:
    long, short = sorted((ops.with_rank(x, 1) for x in lift_all([a, v])), key=lambda x: -x.size)
    count = len(np.convolve(np.zeros(long.shape), np.zeros(short.shape), mode))
    first = (long.size + short.size - 1 - count) // 2
    # Each output reads a window of the longer one, with a zero past its ends.
    places = np.arange(first, first + count)[:, None] - np.arange(short.size)
    places = np.where((places < 0) | (places >= long.size), long.size, places)
    return _matmul(ops.take(_concatenate([long, [0.0]]), places), short)


def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Value:
    array, fills = lift_all([array, constant_values])
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _moved_entries(np.pad)(array, pad_width, mode)
    if mode != "constant":
        raise TraceError(f"`pad` cannot be traced with {mode=}. Join it on with np.concatenate.")
    entries = _concatenate([array, fills], None)
    places = np.arange(array.size).reshape(array.shape)
    of_fills: Any = np.arange(array.size, entries.size).reshape(fills.shape)
    return ops.take(entries, np.pad(places, pad_width, constant_values=of_fills))


def _splitting(function: Callable[..., Any]) -> Callable[..., list[Value]]:
    def apply(ary: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
        axis = normalize_axis_index(axis, ary.ndim)
        runs = function(np.arange(ary.shape[axis]), indices_or_sections)
        return [
            ops.cut(ary, *((int(x[0]), int(x[-1]) + 1) if len(x) else (0, 0)), axis) for x in runs
        ]

    return apply


def _moved_axes(function: Callable[..., Any]) -> Callable[..., Value]:
    """For NumPy's functions that reorder axes: apply them to axes as long as their numbers."""

    def apply(a: Value, *args: Any, **options: Any) -> Value:
        return ops.transpose(a, function(np.empty(range(a.ndim)), *args, **options).shape)

    return apply


def _same_entries(function: Callable[..., Any]) -> Callable[..., Value]:
    """For NumPy's functions that change the shape and keep the order: ask NumPy for the shape."""

    def apply(a: Value, *args: Any, **options: Any) -> Value:
        if {options.get("order"), *[x for x in args if isinstance(x, str)]} - {None, "C"}:
            raise TraceError("Only C order can be traced. Transpose first, and leave out `order`.")
        return ops.reshape(a, function(np.broadcast_to(0, a.shape), *args, **options).shape)

    return apply


def _moved_entries(function: Callable[..., Any]) -> Callable[..., Value]:
    """For NumPy's functions that only pick entries: apply them to the entries' positions."""

    def apply(a: Any, *args: Any, **options: Any) -> Value:
        if find_builder([*args, *options.values()]):
            raise TraceError(TRACED_INDEX)
        return ops.take(a.ravel(), function(np.arange(a.size).reshape(a.shape), *args, **options))

    return apply


def _look_up(a: Value, parts: tuple[Any, ...]) -> Value:
    """Traced whole numbers pick along their axes. One that is out of range gives NaN."""
    traced = [k for k, part in enumerate(parts) if isinstance(part, Value)]
    simple = all(k in traced or isinstance(x, slice | int) for k, x in enumerate(parts))
    # Beside another pick, NumPy would move an array's axes or pair its entries.
    several = sum(not isinstance(x, slice) for x in parts) > 1
    paired = several and any(parts[k].ndim for k in traced if k)
    if not simple or not traced or len(parts) > a.ndim or paired:
        raise TraceError(TRACED_INDEX)
    for axis in reversed(range(len(parts))):
        if axis in traced:
            a, rank = ops.take(ops.move_axis(a, axis, 0), parts[axis]), parts[axis].ndim
            a = ops.transpose(
                a, [*range(rank, rank + axis), *range(rank), *range(rank + axis, a.ndim)]
            )
        else:
            a = _index(a, (*[slice(None)] * axis, parts[axis]))
    return a


def _take(a: Any, indices: Any, axis: int | None = None, **options: Any) -> Value:
    if not isinstance(indices, Value) or options:
        return _moved_entries(np.take)(a, indices, axis, **options)
    a = indices.builder.lift(a)
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    return _look_up(a, (*[slice(None)] * axis, indices))


def _index(a: Value, key: Any) -> Value:
    parts = key if isinstance(key, tuple) else (key,)
    if find_builder(parts):
        return _look_up(a, parts)
    if not a.shape and any(part is not None and part is not ... for part in parts):
        len(a)  # says what to do about a scalar
    if sum(part is not None and part is not ... for part in parts) > a.ndim:
        raise TraceError(
            f"An array of shape {a.shape} has too few axes for that index. The function sees one "
            "example, so write x[0] for x[:, 0]."
        )
    if not all(map(_is_plain_index, parts)):
        return _moved_entries(operator.getitem)(a, key)
    shape = np.broadcast_to(0, a.shape)[key].shape  # NumPy also checks the bounds
    parts = tuple(part for part in parts if part is not None)
    gap = parts.index(...) if ... in parts else len(parts)
    for k, part in enumerate(parts):
        axis = k if k < gap else k - len(parts) + a.ndim
        if isinstance(part, slice):
            start, stop, _ = part.indices(a.shape[axis])
            a = ops.cut(a, start, max(start, stop), axis)
        elif part is not ...:
            start = int(part) % a.shape[axis]
            a = ops.cut(a, start, start + 1, axis)
    return ops.reshape(a, shape)


def _is_plain_index(part: Any) -> bool:
    if isinstance(part, slice):
        return part.step is None
    return part is None or part is ... or type(part) is int or isinstance(part, np.integer)


def _transpose(a: Value, axes: Sequence[int] | None = None) -> Value:
    return ops.transpose(
        a, range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    )


def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Value:
    parts = lift_all(list(arrays))
    if axis is None:
        return ops.concatenate([part.ravel() for part in parts])
    if not all(part.ndim for part in parts):
        raise SizeError("Scalars cannot be concatenated. Use np.stack or np.hstack.")
    return ops.concatenate(parts, normalize_axis_index(axis, parts[0].ndim))


def _stack(arrays: Sequence[Any], axis: int = 0) -> Value:
    return _concatenate([SUPPORTED["expand_dims"](x, axis) for x in lift_all(list(arrays))], axis)


def _hstack(tup: Sequence[Any]) -> Value:
    parts = [ops.with_rank(part, 1) for part in lift_all(list(tup))]
    return _concatenate(parts, min(1, parts[0].ndim - 1))


def _where(condition: Any, *branches: Any) -> Value:
    if len(branches) != 2:
        raise TraceError("Only np.where(condition, a, b) can be traced. Give both branches.")
    return select(condition, *branches)


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **options: Any) -> Any:
    """Unlike the others, it is given the user's own values, to pass to the user's functions."""
    conditions = list(condlist) if isinstance(condlist, list | tuple) else [condlist]
    if len(funclist) - len(conditions) not in (0, 1):
        raise TraceError("`piecewise` takes a function for each condition, and at most one more.")
    pieces = [f(x, *args, **options) if callable(f) else f for f in funclist]
    default = pieces.pop() if len(pieces) > len(conditions) else 0
    return np.zeros_like(x) + _select(conditions[::-1], pieces[::-1], default)  # the last one wins


def _array(object: Any, dtype: Any = None, *, copy: Any = None, ndmin: int = 0) -> Value:
    (a,) = lift_all([object])
    return ops.with_rank(a if dtype is None else a.astype(dtype), ndmin)


def _full_like(a: Value, fill_value: Any, dtype: Any = None) -> Value:
    return ops.broadcast(a.builder.lift(fill_value), a.shape)


_SAME_NAME = (
    *("add", "subtract", "multiply", "divide", "negative", "sign", "sqrt", "arctan2", "fmod"),
    *COMPARISONS,
    *(op for op in ELEMENTARY if op not in ("logistic", "softplus")),
)

SUPPORTED: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(entrywise, name) for name in _SAME_NAME},
    **dict.fromkeys(("absolute", "fabs"), functools.partial(entrywise, "abs")),
    **dict.fromkeys(("power", "float_power"), _power),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda a, b: select(a, b != 0, 0)),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: select(a, 1, b != 0)),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), lambda a, b: (a != 0) != (b != 0)),
    **dict.fromkeys(("logical_not", "invert"), lambda a: a == 0),
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (np.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / np.pi)),
    **dict.fromkeys(("positive", "copy", "real", "conjugate"), Value.copy),
    "greater": lambda a, b: entrywise("less", b, a),
    "greater_equal": lambda a, b: entrywise("less_equal", b, a),
    "maximum": _extremum("maximum"),
    "minimum": _extremum("minimum"),
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "ceil": lambda a: -np.floor(-a),
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "divmod": _divmod,
    "hypot": _hypot,
    "heaviside": lambda a, b: select(a == 0, b, (np.sign(a) + 1) / 2),
    "isnan": lambda a: a != a,
    "isinf": lambda a: abs(a) == np.inf,
    "isfinite": lambda a: abs(a) < np.inf,
    "logaddexp": _logaddexp,
    "expit": lambda a: entrywise("logistic", a),
    "log_expit": lambda a: -entrywise("softplus", -a),
    "logit": lambda a: np.log(a) - np.log1p(-a),
    "ndtr": lambda a: entrywise("erfc", a * -math.sqrt(0.5)) / 2,
    "xlogy": lambda a, b: ops.zero_safe_multiply(a, np.log(b)),
    "voigt_profile": faddeeva.voigt_profile,
    "wofz": lambda z: complex_call("wofz", [z], {}),
    "erfcx": faddeeva.erfcx,
    "dawsn": faddeeva.dawsn,
    "gamma": special_functions.gamma,
    "gammaln": special_functions.gammaln,
    **{f"j{n}": functools.partial(special_functions.bessel_j, n) for n in (0, 1)},
    **{f"i{n}": functools.partial(special_functions.bessel_i, n, False) for n in (0, 1)},
    **{f"i{n}e": functools.partial(special_functions.bessel_i, n, True) for n in (0, 1)},
    "lambertw": special_functions.lambertw,
    "logsumexp": _logsumexp,
    "imag": lambda val: _full_like(val, 0),
    "angle": lambda z, deg=False: select(z < 0, 180 if deg else np.pi, 0),
    "interp": interp,
    "piecewise": _piecewise,
    "sinc": _sinc,
    "polyval": _polyval,
    "where": _where,
    "select": _select,
    "clip": _clip,
    "sum": _reduction(functools.partial(ops.reduce, "sum")),
    **dict.fromkeys(("max", "amax"), _reduction(functools.partial(ops.reduce, "max"))),
    **dict.fromkeys(("min", "amin"), _reduction(lambda a, axes: -ops.reduce("max", -a, axes))),
    "any": _reduction(lambda a, axes: ops.reduce("max", a != 0, axes)),
    "all": _reduction(lambda a, axes: ops.reduce("max", a == 0, axes) == 0),
    "mean": _reduction(_mean),
    "var": _reduction(_variance),
    "std": _reduction(lambda a, axes, ddof=0: np.sqrt(_variance(a, axes, ddof))),
    "prod": _reduction(_product),
    "cumsum": _cumsum,
    "diff": _diff,
    "linalg.norm": _norm,
    "matmul": _matmul,
    "dot": _dot,
    "outer": _outer,
    "einsum": einsum,
    "convolve": _convolve,
    "indexing": _index,
    "take": _take,
    "pad": _pad,
    **{f.__name__: _splitting(f) for f in (np.split, np.array_split)},
    **{f.__name__: _moved_axes(f) for f in (np.swapaxes, np.moveaxis)},
    **dict.fromkeys(("array", "asarray"), _array),
    **{f.__name__: _same_entries(f) for f in (np.reshape, np.ravel, np.squeeze, np.expand_dims)},
    "atleast_1d": lambda a: ops.with_rank(a, 1),
    **{f.__name__: _moved_entries(f) for f in (np.flip, np.roll, np.tile, np.repeat)},
    "transpose": _transpose,
    "broadcast_to": lambda array, shape: ops.broadcast(array, np.broadcast_shapes(shape)),
    "concatenate": _concatenate,
    "stack": _stack,
    "hstack": _hstack,
    "vstack": lambda tup: _concatenate([ops.with_rank(x, 2) for x in lift_all(list(tup))]),
    "column_stack": lambda tup: _hstack(
        [x.reshape(-1, 1) if x.ndim < 2 else x for x in lift_all(list(tup))]
    ),
    "append": lambda arr, values, axis=None: _concatenate([arr, values], axis),
    "full_like": _full_like,
    "zeros_like": lambda a, dtype=None: _full_like(a, 0),
    "ones_like": lambda a, dtype=None: _full_like(a, 1),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
}
