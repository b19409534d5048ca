"""The complex values that a user's function sees. Each is two real ones, which check the rows."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from catenary.errors import TraceError
from catenary.graph import ops
from catenary.graph.builder import Value, leaves
from catenary.graph.complex_functions import ENTRYWISE, Parts
from catenary.graph.primitives import Shape, common_shape

VIEWS = {
    *("reshape", "ravel", "squeeze", "expand_dims", "atleast_1d", "swapaxes", "moveaxis"),
    *("transpose", "flip", "broadcast_to", "indexing", "asarray", "split", "array_split"),
}
# Functions that act on the two parts alike, and which of their arguments hold those.
_LINEAR: dict[str, tuple[int | str, ...]] = {
    **dict.fromkeys(VIEWS, (0,)),
    **dict.fromkeys(("sum", "mean", "cumsum", "diff", "copy", "zeros_like", "array"), (0,)),
    **dict.fromkeys(("take", "roll", "tile", "repeat"), (0,)),
    **dict.fromkeys(("concatenate", "stack", "hstack", "vstack", "column_stack"), (0,)),
    **dict.fromkeys(("append", "full_like"), (0, 1, "values", "fill_value")),
    "where": (1, 2),
    "select": (1, 2, "default"),
    "interp": (2, 3, 4, "fp", "left", "right"),
}
_BILINEAR = ("matmul", "dot", "outer", "convolve")


class ComplexValue(Value):
    __slots__ = ("is_shared", "parts")
    __pandas_priority__ = 5000

    def __init__(self, real: Value, imag: Value) -> None:
        self.builder, self.parts, self.is_shared = real.builder, (real, imag), False

    @property
    def position(self) -> NoReturn:  # type: ignore[override]
        raise TraceError("A real number is needed here. Take `.real`, `.imag` or `abs` first.")

    @property
    def shape(self) -> Shape:
        return self.parts[0].shape

    @property
    def ndim(self) -> int:
        return self.parts[0].ndim

    @property
    def size(self) -> int:
        return self.parts[0].size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(complex)

    def __len__(self) -> int:
        return len(self.parts[0])

    def __getitem__(self, key: Any) -> Value:
        picked: Value = self._call("indexing", (self, key), {})
        return picked

    def copy(self) -> Value:
        return ComplexValue(*(part.copy() for part in self.parts))

    def astype(self, dtype: Any) -> Value:
        return self.copy() if np.dtype(dtype).kind == "c" else self.real.astype(dtype)

    def _call(self, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
        return complex_call(name, args, options)

    def _assign(self, result: Value) -> Value:
        if self.is_shared:
            raise TraceError("This array shares its memory. Write `a = a + b` for `a += b`.")
        assert isinstance(result, ComplexValue)
        self.parts = result.parts
        return self

    def _note_replaced(self) -> None:
        for part in self.parts:
            part._note_replaced()


def is_complex_call(name: str, args: Sequence[Any], options: dict[str, Any]) -> bool:
    if name in ("array", "asarray") and _asks_for_complex(*args[1:2], options.get("dtype")):
        return True
    return any(map(_is_complex, leaves([*args, *options.values()])))


def _asks_for_complex(*dtypes: Any) -> bool:
    return any(np.dtype(dtype).kind == "c" for dtype in dtypes)


def _is_complex(x: Any) -> bool:
    return isinstance(x, complex) or getattr(getattr(x, "dtype", None), "kind", "") == "c"


def part_of(thing: Any, k: int) -> Any:
    """The real (0) or the imaginary (1) part of values or numbers, also in nested lists."""
    if isinstance(thing, list | tuple):
        return [part_of(x, k) for x in thing]
    if isinstance(thing, ComplexValue):
        return thing.parts[k]
    if isinstance(thing, Value):
        return np.zeros_like(thing) if k else thing
    return None if thing is None else np.imag(thing) if k else np.real(thing)


def complex_call(name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """Trace the NumPy function `name`, of which some argument or the result is complex."""
    if options.get("out") is not None:
        raise TraceError("Write `a = a + b` for `a += b` on a NumPy array, and leave out `out=`.")
    if name in ENTRYWISE:
        count = 1 if name == "angle" else len(args)
        return _entrywise(lambda *x: ENTRYWISE[name](*x, *args[count:], **options), args[:count])
    if name in _LINEAR:
        return _linear(name, args[:1] if name in ("array", "asarray") else args, options)
    if name in _BILINEAR:
        (a, b), (c, d) = ([part_of(x, k) for k in (0, 1)] for x in args[:2])

        def product(x: Any, y: Any) -> Any:
            return _real_call(name, (x, y, *args[2:]), options)

        return ComplexValue(product(a, c) - product(b, d), product(a, d) + product(b, c))
    if name in _OTHERS:
        return _OTHERS[name](*args, **options)
    raise TraceError(
        f"`{name}` cannot be traced for complex numbers. Apply it to `.real`, `.imag` or `abs`."
    )


def _traced(things: Sequence[Any]) -> Value:
    return next(x for x in leaves(things) if isinstance(x, Value))


def _real_call(name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    return _traced([*args, *options.values()])._call(name, args, options)


def _entrywise(function: Callable[..., Any], args: Sequence[Any]) -> Value:
    def on_parts(*given: Value) -> tuple[Value, ...]:
        known = [0 if _is_plainly_zero(x) else x for x in given]
        # With both parts zero there must still be something traced to work on.
        pairs = zip(given[::2], known[::2], known[1::2], strict=True)
        found = function(*[Parts(x if type(a) is type(b) is int else a, b) for x, a, b in pairs])
        shape = common_shape(*(x.shape for x in given))
        results = found if isinstance(found, Parts) else [found]
        return tuple(ops.broadcast(given[0].builder.lift(x), shape) for x in results)

    parts = [part_of(x, k) for x in args for k in (0, 1)]
    results = _traced(parts).apply_entrywise(on_parts, parts)
    return ComplexValue(*results) if len(results) == 2 else results[0]


def _is_plainly_zero(x: Value) -> bool:
    while x.node.op in ("broadcast", "reshape"):
        (x,) = x.operands
    return x.node.op == "constant" and not x.node.array.any()


def _linear(name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
    def on_part(k: int) -> Any:
        def of(place: int | str, x: Any) -> Any:
            return part_of(x, k) if place in _LINEAR[name] else x

        named = {key: of(key, x) for key, x in options.items() if key != "dtype"}
        return _real_call(name, [of(*x) for x in enumerate(args)], named)

    real, imag = on_part(0), on_part(1)
    is_list = isinstance(real, list)
    results = list(map(ComplexValue, real, imag)) if is_list else [ComplexValue(real, imag)]
    if name in VIEWS and isinstance(args[0], ComplexValue):
        for view in (x for x in results if x.ndim):
            view.is_shared = args[0].is_shared = True
    return results if is_list else results[0]


def _product(a: Any, axis: int | None = None) -> Any:
    if axis is None:
        np.sum(a)  # refuses what would reach across rows
    return functools.reduce(operator.mul, a.ravel() if axis is None else np.moveaxis(a, axis, 0))


def _equal(a: Any, b: Any) -> Any:
    return (part_of(a, 0) == part_of(b, 0)) & (part_of(a, 1) == part_of(b, 1))


_OTHERS: dict[str, Callable[..., Any]] = {
    "real": lambda val: val.parts[0].copy(),
    "imag": lambda val: val.parts[1].copy(),
    **{f.__name__: lambda a, *x, f=f: f(a.parts[0], *x) for f in (np.shape, np.ndim, np.size)},
    "ones_like": lambda a, dtype=None: np.zeros_like(a) + 1,
    "polyval": lambda p, x: functools.reduce(lambda value, c: value * x + c, p, 0 * x),
    "prod": _product,
    "equal": _equal,
    "not_equal": lambda a, b: ~_equal(a, b),
    "isfinite": lambda a: np.isfinite(a.real) & np.isfinite(a.imag),
    "isnan": lambda a: np.isnan(a.real) | np.isnan(a.imag),
}
