"""Follows what a user's function would compute from whole columns, to find where it is ambiguous.

`np.stack([f, g]).max()` is sound code for one row. Given whole columns, it is the peak over all
rows. By itself that is no curve, so the first was meant. But `f / np.stack([f, g]).max()` gives a
curve either way, and is refused.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from catenary.errors import TraceError
from catenary.graph.builder import Value, leaves
from catenary.graph.primitives import Array, Shape
from catenary.graph.rows import COUNT, row_effect

# Where a value's other axes come from.
NO_AXES, BUILT, INPUTS = range(3)
_JOINS = {"`append`", "`hstack`", "`concatenate`"}


class Reading(NamedTuple):
    """The `shape` that a value would have, with `COUNT` rows.

    `parted` names the first call that would have given something other than the traced value.
    """

    shape: Shape
    axes: int = NO_AXES
    parted: str = ""

    @property
    def is_curve(self) -> bool:
        """Whether it has a number, or a vector of them, for each row."""
        return self.shape[:1] == (COUNT,) and len(self.shape) <= 2 and self.shape.count(COUNT) == 1

    def matches(self, traced: Shape) -> bool:
        """Whether it is that shape for each row, but for axes of length 1."""
        own = [n for n in self.shape if n not in (1, COUNT)]
        return self.shape.count(COUNT) == 1 and own == [n for n in traced if n != 1]


def readings_of(inputs: Shape) -> tuple[Reading, ...]:
    """Several inputs may be thought of as a table, or with the rows last as in `curve_fit`."""
    if not inputs:
        return (Reading((COUNT,)),)
    return Reading((COUNT, *inputs), INPUTS), Reading((*inputs, COUNT), INPUTS)


class Call(Protocol):
    """One call of a NumPy function by a user's code. Its `operands` have `readings`."""

    name: str
    args: Sequence[Any]
    options: dict[str, Any]
    operands: list[Any]
    is_entrywise: bool

    @property
    def title(self) -> str: ...
    @property
    def is_in_cost(self) -> bool: ...
    def looks_up(self) -> bool: ...
    def in_numpy(self, rows: Array, reading: int | None = None) -> Any: ...
    def refusal(self) -> TraceError: ...


def readings_after(call: Call, result: Value) -> tuple[Reading | None, ...]:
    count = max(len(x.readings) for x in call.operands)
    return tuple([_followed(call, k, result) for k in range(count)])


def _followed(call: Call, k: int, result: Value) -> Reading | None:
    """None once the code has shown that it was written for one row."""
    from_rows = [x for x in call.operands if x.readings]
    given: list[Reading] = [x.readings[k] for x in from_rows if x.readings[k]]
    if len(given) < len(from_rows) or any(COUNT in x.node.shape for x in (*from_rows, result)):
        return None
    if not result.ndim and call.is_entrywise and len(set(given)) == 1:
        return given[0]
    if (found := _on_columns(call, k, result)) is None:
        return None
    shape, keeps = found
    axes = max(BUILT if _brings_axes(call) else NO_AXES, *(x.axes for x in given))
    parted = next((x.parted for x in given if x.parted), "")
    reading = Reading(shape, axes if result.ndim else NO_AXES, parted)
    if keeps and (parted or reading.matches(result.shape)):
        return reading
    if axes == INPUTS and not _mistakes_inputs(call, given[0], reading):
        return None
    is_index = call.name == "indexing"
    if is_index and parted in _JOINS and len(given[0].shape) == 1 and not result.ndim:
        return None  # an entry of `np.append(1, t)`
    is_idle = axes == NO_AXES and result.size == 1 == max(x.node.size for x in from_rows)
    if is_idle and not is_index and not call.is_in_cost:
        raise call.refusal()  # as `t[None].max()` does nothing to one row
    return reading._replace(parted=parted or call.title)


def _has_readings(x: Any) -> bool:
    return bool(getattr(x, "readings", ()))


def _brings_axes(call: Call) -> bool:
    """Whether it joins a list, or meets an array of parameters or constants."""
    joins = any(isinstance(x, list | tuple) for x in call.args[:1])
    return joins or any(getattr(x, "ndim", 0) and not _has_readings(x) for x in call.args)


def _on_columns(call: Call, k: int, result: Value) -> tuple[Shape, bool] | None:
    """The result's shape, and whether each row keeps to itself."""
    if call.looks_up():
        arguments = [] if result.ndim else list(leaves(call.args[1:]))
    elif call.is_entrywise:
        arguments = [*call.args, *call.options.values()]
        arguments = list(leaves(arguments)) if call.name == "select" else arguments
    else:
        effect = row_effect(functools.partial(call.in_numpy, reading=k))
        is_lost = effect.kind == "fails" or call.name.endswith("split")
        return None if is_lost else (effect.shape, effect.kind == "keeps")
    own = [_shape(x) for x in arguments if not _has_readings(x)]
    shapes = [x.readings[k].shape for x in arguments if _has_readings(x)]
    if not shapes or (result.shape == (1,) and (1,) in own):  # as with one peak's height
        return None
    try:
        return np.broadcast_shapes(*shapes, *own), True
    except ValueError:
        return None


def _shape(x: Any) -> Shape:
    return (len(x), *_shape(x[0])) if isinstance(x, list | tuple) and x else np.shape(x)


def _mistakes_inputs(call: Call, given: Reading, result: Reading) -> bool:
    """Whether it treats a row's vector as a matrix, with `axis=0` or `x - centre[:, None]`."""
    if call.is_entrywise:
        return result.shape.count(COUNT) == 1
    positional = () if call.name in ("indexing", "take") else call.args[1:]
    axes = [x for x in (*positional, call.options.get("axis")) if isinstance(x, int)]
    return given.is_curve and 0 in axes


def refuse_ambiguous(result: Any) -> None:
    """Refuse what would be another curve for whole columns."""
    for reading in (x for value in leaves([result]) for x in getattr(value, "readings", ())):
        if reading and reading.parted and reading.is_curve:
            raise TraceError(
                f"The function sees one row at a time, and {reading.parted} would mean something "
                "else for whole columns. Within a row, write np.stack([f, g]).max(axis=0), "
                "w @ np.stack([f, g]), or x.mean() without `axis` for its inputs. Work across the "
                "rows belongs outside the function."
            )
