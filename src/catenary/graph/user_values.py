"""The traced values that a user's function sees.

A graph knows only floats, for one example. These values also know what NumPy would know: which
axis would hold the rows, whether they are truth values, and which of them share memory.
"""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.errors import SizeError, TraceError
from catenary.graph import numpy_functions, ops
from catenary.graph.builder import Value, leaves
from catenary.graph.complex_values import VIEWS, ComplexValue, complex_call, is_complex_call
from catenary.graph.primitives import COMPARISONS, Array, Shape
from catenary.graph.rows import RowEffect, across_rows, as_truth, attempt, row_effect
from catenary.graph.whole_columns import ENTRYWISE, Kind, Step

# What a value was computed from, as bits.
FITTED = 1  # the parameters, or a cost's prediction
ROW = 2  # the row's data
PICKED = 4  # the row's data, through a sum or an index that would take in other rows
COST = 8  # a cost's arguments

# Where a value's axes come from, beside that of the rows.
NO_AXES, BUILT, INPUTS = range(3)

_ENTRYWISE = {"where", "select", "clip"}  # beside the ufuncs
_PREDICATES = {
    *COMPARISONS,
    *("greater", "greater_equal", "isnan", "isinf", "isfinite", "any", "all"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
}
_COUNTING = {"add", "matmul", "dot", "diff"}  # on 0 and 1, these can give other numbers
_SPANNING = {"convolve", "pad"}  # what these add to a row comes from its neighbours
_WRITING = ("save", "put", "place", "copyto", "fill_diagonal")  # these must not run on samples
_SUMS_IN_COSTS = {"sum", "matmul", "dot", "linalg.norm", "indexing"}
_SEVERAL_INPUTS = " If each row has several inputs, give their number as `inputs=`."
_FILLED = " For an array like t, write np.ones_like(t)."
_ONE_TERM = " For a sum of one term, give a start as an array, such as [1.0]."


class Trail(NamedTuple):
    """Of a value from the row's data. All such values share the `steps` of their run."""

    steps: list[Step]
    axes: int
    is_replaced: bool = False


class UserValue(Value):
    """A scalar from the row's data stands for all rows, and so does `row_axis` of an array.

    That axis counts from the end. `t[:, None]` and `np.atleast_1d(t)` make one, of length 1.
    """

    __slots__ = ("is_truth", "row_axis", "seen_writes", "sources", "trail", "writes")
    __pandas_priority__ = 5000  # a Series on the left of an operator leaves it to us

    def __init__(
        self,
        value: Value,
        sources: int,
        row_axis: int | None = None,
        trail: Trail | None = None,
        is_truth: bool = False,
    ) -> None:
        super().__init__(value.builder, value.position)
        self.sources, self.row_axis, self.is_truth = sources, row_axis, is_truth
        self.trail = trail
        self.writes, self.seen_writes = [0], 0  # an array and its views share the first count

    def plain(self) -> Value:
        if self.seen_writes != self.writes[0]:
            raise TraceError(
                "Changing an array in place also changes the arrays that share its memory, such "
                "as its slices, which cannot be traced. Write `a = a + b` for `a += b`."
            )
        if self.trail and self.trail.is_replaced:
            self.trail.steps.append(Step("alias", "`+=` or the like"))
        return Value(self.builder, self.position)

    def copy(self) -> Value:
        return UserValue(self.plain(), self.sources, self.row_axis, self.trail, self.is_truth)

    @property
    def is_row_scalar(self) -> bool:
        return bool(self.sources & (ROW | PICKED)) and not self.node.shape

    @property
    def has_rows(self) -> bool:
        return self.row_axis is not None or self.is_row_scalar

    @property
    def padding(self) -> int:
        """How many other entries were joined to the row on its axis."""
        return 0 if self.row_axis is None else self.node.shape[self.row_axis] - 1

    @property
    def _hides_length(self) -> bool:
        """Whether its length would be the count of rows. A cost's is the count of its targets."""
        return self.has_rows and not self.padding and not self.sources & COST

    def _note_length(self) -> None:
        if self.trail:
            kind: Kind = "own" if self.trail.axes == INPUTS else "length"
            self.trail.steps.append(Step(kind, "`len`, `size` or `shape`"))

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def shape(self) -> Shape:
        self._note_length()
        if not self.sources & (ROW | PICKED):
            return self.node.shape
        return _RowShape(self.node.shape, self.row_axis if self._hides_length else None)

    @property
    def size(self) -> int:
        if self._hides_length:
            raise across_rows("`size`", _FILLED)
        self._note_length()
        return self.node.size

    def __len__(self) -> int:
        if self.is_row_scalar:
            raise across_rows("`len`, a loop or unpacking", _SEVERAL_INPUTS + _FILLED)
        return super().__len__()

    def __iter__(self) -> Iterator[Value]:
        self._note_length()
        return (self[k] for k in range(self.node.shape[0] if self.ndim else len(self)))

    def __getitem__(self, key: Any) -> Value:
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, str) for part in leaves(parts)):
            raise TraceError(
                "The function gets one row as plain numbers, so write x[0], x[1] for columns in "
                f"place of names such as {key!r}, or take each as an argument and list their "
                "names as `inputs=`."
            )
        picks = [part for part in parts if part is not None and part is not ...]
        if self.is_row_scalar and picks and not any(isinstance(x, Value) for x in picks):
            if len(picks) > 1 or not isinstance(picks[0], slice):
                raise across_rows("an index into a single number", _SEVERAL_INPUTS)
            self = UserValue(self.plain()[None], self.sources, -1, self.trail, self.is_truth)
        picked: Value = self._call("indexing", (self, key), {})
        return picked

    def _assign(self, result: Value) -> Value:
        if isinstance(result, ComplexValue):
            self.writes[0] += 1  # the array's other names cannot follow it
            return result
        assert isinstance(result, UserValue)
        self.position, self.sources = result.position, result.sources
        self.row_axis, self.is_truth = result.row_axis, result.is_truth
        self.trail = result.trail
        self.writes[0] = self.seen_writes = self.seen_writes + 1
        return self

    def _note_replaced(self) -> None:
        self.trail = self.trail and self.trail._replace(is_replaced=True)

    def apply_entrywise(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        call = _Call("multiply", operands, {})
        sources, results = call.sources(None), super().apply_entrywise(function, plain(operands))
        return _replace(
            results,
            lambda x: UserValue(x, sources, call.row_axis(x, None), call.trail(x)),
        )

    def _call(self, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
        if name in ("shape", "size", "ndim", "piecewise", "wofz"):
            return super()._call(name, args, options)  # these work on the user's values
        if is_complex_call(name, args, options):
            return complex_call(name, args, options)
        call = _Call(name, args, options)
        effect = call.row_effect()
        sources = call.sources(effect)
        result = call.traced()
        is_truth = call.gives_truth()
        if name == "bitwise_xor" and not is_truth:
            raise TraceError("`^` is the exclusive or of truth values. For a power, write `**`.")
        if is_truth and name in _COUNTING:
            result = ops.entrywise("not_equal", result, 0)
        wrapped = _replace(
            result,
            lambda x: UserValue(x, sources, call.row_axis(x, effect), call.trail(x), is_truth),
        )
        for view in leaves([wrapped]) if call.gives_view() and self.ndim else ():
            if view.ndim:
                view.writes, view.seen_writes = self.writes, self.seen_writes
        return wrapped


class _RowShape(tuple[int, ...]):
    """A shape that can be passed on whole, as to `np.ones`, but does not tell the count of rows."""

    row_axis: int | None

    def __new__(cls, shape: Shape, row_axis: int | None = None) -> _RowShape:
        made = super().__new__(cls, shape)
        made.row_axis = row_axis
        return made

    def __getitem__(self, key: Any) -> Any:
        own = [k for k in range(-len(self), 0) if k != self.row_axis]
        if isinstance(key, int) and (key if key < 0 else key - len(self)) not in own:
            raise across_rows("`len` or `shape`", _FILLED)
        return super().__getitem__(key)


class _Call:
    """One call of a NumPy function by a user's code."""

    def __init__(self, name: str, args: Sequence[Any], options: dict[str, Any]) -> None:
        self.name, self.args, self.options = name, args, options
        self.is_entrywise = _is_entrywise(name)
        self.operands = [x for x in leaves([*args, *options.values()]) if isinstance(x, UserValue)]

    def _arguments(self, convert: Callable[[Any], Any]) -> tuple[Any, dict[str, Any]]:
        options = {key: _replace(x, convert) for key, x in self.options.items()}
        return _replace(self.args, convert), options

    def traced(self) -> Any:
        first = self.operands[0]
        try:
            return first.plain()._call(self.name, *self._arguments(plain))
        except SizeError:
            raise
        except (IndexError, ValueError) as error:  # NumPy's, about an axis, an index or a shape
            raise SizeError(
                f"`{self.name}` does not fit a value of shape {first.node.shape}: {error}. The "
                "function sees one row at a time, so leave out the axis of rows, and check "
                "`inputs=`."
            ) from None

    def in_numpy(self, rows: Array) -> Any:
        args, options = self._arguments(lambda x: _sample(x, rows))
        return _numpy_function(self.name)(*args, **options)

    def looks_up(self) -> bool:
        """Whether a traced index picks from a table. A mask, or a pick among rows, is refused."""
        picks = self.name in ("indexing", "take")
        indices = [x for x in leaves(self.args[1:]) if isinstance(x, UserValue)] if picks else []
        if any(x.is_truth for x in indices):
            raise TraceError(numpy_functions.TRACED_INDEX)
        if indices and getattr(self.args[0], "has_rows", False) and not self.args[0].sources & COST:
            raise across_rows("an index")
        return bool(indices)

    def row_effect(self) -> RowEffect | None:
        """None for a call that is entry-wise or involves no rows."""
        if self.looks_up() or self.is_entrywise:
            return None
        if not any(x.has_rows for x in self.operands):
            return None
        writes = self.name.startswith(_WRITING) or self.options.get("out") is not None
        effect = None if writes else row_effect(self.in_numpy)
        if effect and any(x.padding for x in self.operands):
            # A padded row is an ordinary vector, unless the padding is for a shift or a difference,
            # as in `np.append(0, t)[:-1]`. Those give one entry for each row again.
            return RowEffect("mixes") if effect.kind in ("keeps", "mixes") else None
        return effect

    def sources(self, effect: RowEffect | None) -> int:
        """Those of the result. A call that would reach other rows is refused."""
        name = self.name
        sources = functools.reduce(operator.or_, [x.sources for x in self.operands])
        if sources & ROW and sources & PICKED:
            raise across_rows("a sum, a maximum or an index")
        kind = effect.kind if effect else "keeps"
        if kind in ("keeps", "fails") or (
            kind in ("pads", "extends") and name in numpy_functions.SUPPORTED.keys() - _SPANNING
        ):
            return sources
        whole = self.operands[0].node
        if kind == "collapses" and sources & COST:
            # A cost is written for vectors of any length, and a mean over the rows is taken anyway.
            if name in _SUMS_IN_COSTS or whole.size > 1 or (name == "mean" and sources & FITTED):
                return sources
        elif kind == "collapses" and (
            whole.size > 1 or (name in ("sum", "indexing") and whole.shape)
        ):
            # Over all rows this would give no curve, unless it meets the row's data again.
            return sources & ~ROW | PICKED
        raise across_rows(self.title, _ONE_TERM * (name == "sum"))

    @property
    def title(self) -> str:
        if self.is_entrywise:
            return ENTRYWISE
        return "an index" if self.name == "indexing" else f"`{self.name}`"

    def trail(self, result: Value) -> Trail | None:
        """The result's, after this call is added to it."""
        from_rows = [x for x in self.operands if x.trail]
        trails = [x.trail for x in from_rows if x.trail]
        if not trails:
            return None
        steps, axes = trails[0].steps, max([x.axes for x in trails])
        if not result.ndim and not any(x.ndim for x in from_rows):
            steps.append(Step("scalar", self.title, result))
            return Trail(steps, NO_AXES)
        others = [getattr(x, "shape", ()) for x in self.args if not getattr(x, "trail", None)]
        if any(others) or any(isinstance(x, list | tuple) for x in self.args[:1]):
            axes = max(axes, BUILT)
        kind: Kind = "array"
        if self.is_entrywise and result.ndim == 1 and (1,) in others:
            kind = "single"
        elif axes == INPUTS and not self.takes_for_matrix(others):
            kind = "own"
        elif axes == NO_AXES and all(x.node.size == 1 for x in (result, *from_rows)):
            kind = "array" if self.name == "indexing" or from_rows[0].sources & COST else "idle"
        steps.append(Step(kind, self.title, result))
        return Trail(steps, axes if result.ndim else NO_AXES)

    def takes_for_matrix(self, others: list[Shape]) -> bool:
        """Whether it may treat a row's vector so, with `axis=0` or `x - centre[:, None]`."""
        if self.is_entrywise:
            return any(len(shape) > 1 for shape in others)
        positional = () if self.name in ("indexing", "take") else self.args[1:]
        return any(isinstance(x, int) and x == 0 for x in (*positional, self.options.get("axis")))

    def row_axis(self, result: Value, effect: RowEffect | None) -> int | None:
        if effect is not None:
            return effect.axis if effect.axis and len(effect.shape) == result.ndim else None
        if not result.ndim or not self.is_entrywise:
            return None
        axes = {x.row_axis for x in self.operands if x.row_axis is not None}
        if not axes and result.ndim > 1 and any(x.is_row_scalar for x in self.operands):
            axes = {-1}  # as in `t - centres[:, None]`
        # The axis of a vector with one entry is its own, as that of a single peak's height is.
        vectors = [x for x in self.args if getattr(x, "ndim", 0) == 1]
        if any(getattr(x, "row_axis", None) is None for x in vectors):
            axes.discard(-1)
        return next((axis for axis in axes if result.shape[axis] == 1), None)

    def gives_truth(self) -> bool:
        if self.name in _PREDICATES or not any(x.is_truth for x in self.operands):
            return self.name in _PREDICATES
        result = attempt(self.in_numpy, np.ones(1))
        return result is not None and result.dtype == bool

    def gives_view(self) -> bool:
        if self.name != "indexing":
            return self.name in VIEWS and isinstance(self.args[0], UserValue)
        parts = self.args[1] if isinstance(self.args[1], tuple) else self.args[1:]
        return not any(np.ndim(part) for part in parts)


def plain(thing: Any) -> Any:
    """`thing`, or the nested lists that it is, with ordinary traced values."""
    return _replace(thing, lambda x: x.plain() if isinstance(x, UserValue) else x)


def _sample(x: UserValue, rows: Array) -> Array:
    """An array that NumPy can take for `x`, with these numbers as its rows."""
    shape, entries = list(x.node.shape), np.asarray(0.5)
    if x.has_rows:
        axis, shape = x.row_axis or -1, shape or [1]
        rows = np.append(rows, [0.5] * x.padding)
        shape[axis], entries = len(rows), rows.reshape(-1, *[1] * (-1 - axis))
    return np.broadcast_to(as_truth(entries) if x.is_truth else entries, shape)


@functools.cache
def _numpy_function(name: str) -> Any:
    """None for a function of another library, such as one of SciPy's ufuncs."""
    if name == "indexing":
        return operator.getitem
    if name == "logsumexp":
        from scipy import special

        return special.logsumexp
    found: Any = np
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _is_entrywise(name: str) -> bool:
    function = _numpy_function(name)
    is_ufunc = isinstance(function, np.ufunc) and function.signature is None
    return is_ufunc or function is None or name in _ENTRYWISE


def _replace(thing: Any, convert: Callable[[Any], Any]) -> Any:
    """Apply `convert` to each traced value in nested lists and tuples."""
    if isinstance(thing, list | tuple | deque):
        parts = [_replace(part, convert) for part in thing]
        return tuple(parts) if isinstance(thing, tuple) else parts
    return convert(thing) if isinstance(thing, Value) else thing
