"""A graph under construction, and the stand-in for an array that records into it."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from catenary.errors import SizeError, TraceError
from catenary.graph.primitives import Graph, Node, Shape, make_node

MAX_NODES = 200_000

Rewrite: TypeAlias = "Callable[..., Value | None]"


class Builder:
    """Collects nodes, keeping each distinct one once and trying `rewrites` on each new one.

    `functions` has what NumPy's ufuncs and functions do to traced values, by name. A graph that
    `is_alone` will only ever run on one example at a time, and be transformed no further.
    """

    is_alone = False

    def __init__(
        self, rewrites: dict[str, Rewrite], functions: dict[str, Callable[..., Any]]
    ) -> None:
        self.functions = functions
        self.nodes: list[Node] = []
        self.rewriting = bool(rewrites)
        self._rewrites = rewrites
        self._positions: dict[tuple[Any, ...], int] = {}
        self._seams: dict[int, list[int]] = {}

    def emit(self, op: str, args: Sequence[Value] = (), *attrs: Any) -> Value:
        key = (op, tuple([self._own(arg) for arg in args]), attrs)
        if key not in self._positions:
            node = make_node(*key, self.nodes)
            rule = self._rewrites.get(op if node.size or op == "input" else "empty")
            better = rule(self, node, *args) if rule else None
            self._positions[key] = self._append(node) if better is None else better.position
        return Value(self, self._positions[key])

    def _own(self, value: Value) -> int:
        if value.builder is not self:
            raise TraceError(
                "A value from one traced function was used in another. Pass it as an argument."
            )
        return value.position

    def _append(self, node: Node) -> int:
        if len(self.nodes) >= MAX_NODES:
            raise SizeError(
                f"The computation has more than {MAX_NODES:,} operations. Use fewer stages, "
                "or array operations in place of Python loops."
            )
        self.nodes.append(node)
        return len(self.nodes) - 1

    def seams(self, joined: Value) -> list[int]:
        """Where each part of a concatenation starts, and the last ends. Every slice of it asks."""
        if joined.position not in self._seams:
            lengths = (part.shape[joined.node.attrs[0]] for part in joined.operands)
            self._seams[joined.position] = list(itertools.accumulate(lengths, initial=0))
        return self._seams[joined.position]

    def lift(self, thing: Any) -> Value:
        """A traced value from a traced value, numbers, or nested lists that mix the two."""
        if isinstance(thing, Value):
            return thing
        if isinstance(thing, list | tuple) and find_builder(thing):
            stacked: Value = self.functions["stack"](thing)
            return stacked
        array = np.asarray(thing)
        if array.dtype.kind not in "biuf":
            raise TraceError(f"Expected real numbers, but got {thing!r}.")
        return self.emit("constant", (), array.shape, array.astype("<f8").tobytes())

    def repeat(self, node: Node, *operands: Value) -> Value:
        """Do here what `node` does in its own graph."""
        return self.emit(node.op, operands, *node.attrs)

    def finish(self, outputs: Sequence[Value]) -> Graph:
        return Graph(tuple(self.nodes), ()).pruned([self._own(value) for value in outputs])


def find_builder(things: Sequence[Any]) -> Builder | None:
    for thing in things:
        if isinstance(thing, Value):
            return thing.builder
        if isinstance(thing, list | tuple) and (found := find_builder(thing)):
            return found
    return None


def leaves(things: Iterable[Any]) -> Iterator[Any]:
    for thing in things:
        if isinstance(thing, list | tuple | deque):
            yield from leaves(thing)
        else:
            yield thing


_REMEDIES = {
    **dict.fromkeys(("round", "around", "rint"), "write np.floor(x + 0.5)"),
    **dict.fromkeys(("trunc", "fix"), "write x - np.fmod(x, 1)"),
    "nan_to_num": "write np.where(np.isfinite(x), x, 0)",
    "linspace": "write start + (stop - start) * np.linspace(0, 1, count)",
    "average": "write np.sum(w * x) / np.sum(w), or give the rows' weights to fit as `weights=`",
}
_ANY_REMEDY = 'write it with arithmetic, np.where and the manual\'s other "Supported NumPy"'


def _method(name: str) -> Callable[..., Value]:
    def call(self: Value, *args: Any, **options: Any) -> Any:
        return self._call(name, (self, *args), options)

    return call


def _in_place(name: str) -> Callable[[Value, Any], Value]:
    def call(self: Value, other: Any) -> Value:
        result: Value = getattr(np, name)(self, other)
        if self.ndim:  # as in NumPy, every name for an array sees the change
            return self._assign(result)
        self._note_replaced()
        return result

    return call


class Value(NDArrayOperatorsMixin):
    """Stands in for one example's array while a function is traced."""

    __slots__ = ("builder", "position")

    def __init__(self, builder: Builder, position: int) -> None:
        self.builder, self.position = builder, position

    @property
    def node(self) -> Node:
        return self.builder.nodes[self.position]

    @property
    def operands(self) -> list[Value]:
        return [Value(self.builder, position) for position in self.node.args]

    @property
    def shape(self) -> Shape:
        return self.builder.nodes[self.position].shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    @property
    def T(self) -> Value:
        return self.transpose()

    def __repr__(self) -> str:
        return f"<traced value of shape {self.shape}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TraceError(
                "A scalar has no entries to index or unpack. For an array of parameters, give an "
                "array as its start; for several inputs, give their number as `inputs=`."
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key: Any) -> Value:
        picked: Value = self.builder.functions["indexing"](self, key)
        return picked

    def _call(self, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
        """Trace the NumPy function `name`. Every function, operator and method comes here."""
        if name not in self.builder.functions:
            raise TraceError(f"`{name}` cannot be traced, so {_REMEDIES.get(name, _ANY_REMEDY)}.")
        if options.get("out") is not None:
            raise TraceError(
                "A NumPy array cannot be changed in place by a traced value. "
                "Write `a = a + b` for `a += b`, and leave out `out=`."
            )
        try:
            result = self.builder.functions[name](*args, **options)
        except TypeError as error:
            if "unexpected keyword" not in str(error):
                raise
            option = str(error).rsplit("argument ", 1)[-1]
            raise TraceError(f"`{name}` cannot be traced with {option}. Leave it out.") from None
        return result.copy() if isinstance(result, Value) else result  # `+=` must spare the operand

    def apply_entrywise(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """`function` of the operands as ordinary traced values, which it treats entry by entry."""
        return function(*map(self.builder.lift, operands))

    def _assign(self, result: Value) -> Value:
        self.position = result.position
        return self

    def _note_replaced(self) -> None:
        """`+=` gave one name for this number a new value. Its other names keep the old one."""

    def _from_list(self, entries: Sequence[Any]) -> Any:
        return self._call("stack", [entries], {}) if find_builder(entries) else np.asarray(entries)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        name = name.removeprefix("_")  # SciPy's `lambertw` wraps such a ufunc
        operands = [self._from_list(x) if isinstance(x, list | tuple) else x for x in args]
        return self._call(name, operands, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        prefix = "" if function.__module__ == "numpy" else function.__module__.split(".")[-1] + "."
        return self._call(prefix + function.__name__, args, options)

    def flatten(self, *args: Any, **options: Any) -> Value:
        return self.ravel(*args, **options).copy()

    def reshape(self, *shape: Any, **options: Any) -> Value:
        return _method("reshape")(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Value:
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any) -> Value:
        kind, given = np.dtype(dtype).kind, self * 1.0  # no longer a comparison, if it was one
        if kind not in "fiuc":
            raise TraceError("Traced values are floats. Use a comparison instead.")
        whole = kind in "iu"
        number: Value = given - np.fmod(given, 1) if whole else given + 0j if kind == "c" else given
        return number

    def copy(self) -> Value:
        return Value(self.builder, self.position)

    sum, max, ravel = _method("sum"), _method("max"), _method("ravel")
    real, imag = property(_method("real")), property(_method("imag"))
    conj = _method("conjugate")
    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ifloordiv__ = _in_place("floor_divide")
    __ipow__, __imod__ = _in_place("power"), _in_place("remainder")
    __iand__, __ior__ = _in_place("logical_and"), _in_place("logical_or")

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "A traced value has no truth value, so `if`, `while`, `and`, `or` and Python's `min` "
            "and `max` cannot depend on it. Write np.where(condition, a, b), `&`, `|`, np.minimum "
            "or np.maximum instead."
        )

    def __float__(self) -> NoReturn:
        raise TraceError(
            "A traced value is not a Python number. Write NumPy's function in place of `math`'s "
            "(np.exp for math.exp) and a + 1j * b for `complex`, leave out `float` and `int`, "
            "return a list in place of filling an array, and pick from a list with np.take."
        )

    __int__ = __index__ = __round__ = __float__

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        raise TraceError(
            "A traced value cannot become a NumPy array here, or index one. Write np.stack([a, b]) "
            "for np.array([a, b]), np.take(table, k) for table[k] and np.logaddexp(a, b) for "
            "logsumexp([a, b]), and leave out np.asarray and np.vectorize."
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TraceError(
            "A traced value cannot be assigned into. Build the result with np.where, np.stack "
            "or np.concatenate instead."
        )


# An array's other methods do what the functions of their names do, or are refused as those are.
for _name in dir(np.ndarray):
    if _name[0] != "_" and callable(getattr(np.ndarray, _name)) and not hasattr(Value, _name):
        setattr(Value, _name, _method(_name))
