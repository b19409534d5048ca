"""Traces a user's function again, on whole columns, and refuses it if that gives another curve.

`np.stack([f, g]).max()` is sound code for one row. Given whole columns, it is the peak over all
rows. By itself that is no curve, so the first was meant. But `f / np.stack([f, g]).max()` gives a
curve either way, and is refused.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Container
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from catenary.errors import TraceError
from catenary.graph.builder import Builder, Value
from catenary.graph.fingerprints import distinct, fingerprints
from catenary.graph.primitives import Array, Graph
from catenary.graph.rows import COUNT, across_rows

Kind: TypeAlias = Literal["scalar", "own", "single", "idle", "array", "length", "alias"]

ENTRYWISE = "broadcasting"  # the title of an entry-wise call
_MANY_ENTRIES, _FEW_ROWS = 20_000, 5  # a large function gets fewer rows
_ACROSS = " Work across the rows belongs outside the function."
_REMEDIES = {
    "array": "Within a row, write np.stack([f, g]).max(axis=0), np.stack([f, g])[0], "
    f"w @ np.stack([f, g]), or x.mean() without `axis` for its inputs.{_ACROSS}",
    "length": f"Within a row, write the number, or len(np.stack([f, g])).{_ACROSS}",
    "alias": "There it changes the array under all its names. Write `a = a + b` for `a += b`, and "
    "return the result from a function that does so.",
}


class Step(NamedTuple):
    """What the user's code did with the row's data. Only a call has a `result`.

    scalar   a call from numbers to a number, which means the same for columns
    own      it treats several inputs as one row's vector, as `x.mean()` and `len(x)` do
    single   it meets a vector of one entry, such as one peak's height
    idle     it does nothing to one row, as `t[None].max()` does
    array    any other call
    length   it asks for a length or a shape
    alias    it reads a number that `+=` has replaced under another name
    """

    kind: Kind
    title: str
    result: Value | None = None


class Run(NamedTuple):
    """It has no `result` if the function failed."""

    arguments: list[Value]
    steps: list[Step]
    result: Value | None = None
    is_list: bool = False

    @property
    def calls(self) -> list[Step]:
        return [step for step in self.steps if step.result is not None]

    @property
    def values(self) -> list[Value]:
        """Those of the calls, and then the result."""
        return [x for x in (*(step.result for step in self.steps), self.result) if x is not None]


def refuse_ambiguous(row: Run, run: Callable[[list[Value]], Run], is_cost: bool) -> None:
    """Several inputs may be thought of as a table, or with the rows last as in `curve_fit`."""
    if all(step.kind in ("scalar", "own") for step in row.steps):
        return
    first = row.arguments[0]
    nodes = first.builder.nodes
    lengths = {n for node in nodes for n in node.shape if n}
    fewest = COUNT if sum(node.size for node in nodes) < _MANY_ENTRIES else _FEW_ROWS
    # A count that no axis has, so that it tells where the rows are.
    count = next(n for n in itertools.count(fewest) if all(length % n for length in lengths))
    for axis in (0, -1) if first.ndim and not is_cost else (0,):
        builder, arguments = Builder({}, first.builder.functions), []
        for k, x in enumerate(row.arguments):
            rows = (count,) * x.node.varying
            shape = x.shape + rows if axis else rows + x.shape
            arguments.append(builder.emit("input", (), k, shape, False))
        _compare(row, run(arguments), count, is_cost)


def _compare(row: Run, columns: Run, count: int, is_cost: bool) -> None:
    ones, manys = row.values, columns.values
    pairs = range(min(len(ones), len(manys)))
    idle = [k for k, step in zip(pairs, row.calls, strict=False) if step.kind == "idle"]
    if is_cost:  # its sum over the rows would hide a curve by the end
        curves = [k for k in pairs if _is_curve(manys[k], count, False)]
    else:
        curves = [-1] if _is_curve(columns.result, count, columns.is_list) else []
    if not idle + curves:
        return
    given = [distinct(k, (1, *x.shape)) for k, x in enumerate(columns.arguments)]
    whole = fingerprints(manys, columns.arguments, given)
    by_row = fingerprints(ones, row.arguments, [_rows_first(x, count) for x in given])

    @functools.cache
    def differs(k: int) -> bool:
        one, many = (x.reshape(len(x), -1) for x in (by_row[k], _rows_first(whole[k], count)))
        return one.shape[1] != many.shape[1] or bool((one != many).any())

    for k in filter(differs, idle + curves):
        # Each term of a cost is judged by itself, since its sum shows nothing about the others.
        graph = Graph(tuple(ones[k].builder.nodes), ())
        among = graph.ancestors([ones[k].position]) if is_cost else range(len(graph.nodes))
        cause = _cause(among, row, columns, count, differs)
        if cause and cause.kind == "idle":
            raise across_rows(cause.title)
        if cause and cause.kind in _REMEDIES and k in curves:
            raise TraceError(
                f"The function sees one row at a time, and {cause.title} would mean something "
                f"else for whole columns. {_REMEDIES[cause.kind]}"
            )


def _is_curve(x: Value | None, count: int, is_list: bool) -> bool:
    """Whether it has a number or an array for each row, or is a list of such."""
    lengths = [] if x is None else [n for n in x.shape if n != 1]
    return lengths.count(count) == 1 and (is_list or lengths[0] == count)


def _rows_first(x: Array, count: int) -> Array:
    return np.moveaxis(x[0], x.shape.index(count) - 1, 0) if count in x.shape else x


def _cause(
    among: Container[int], row: Run, columns: Run, count: int, differs: Callable[[int], bool]
) -> Step | None:
    """The first step `among` these nodes at which the runs part. Their calls pair up in order."""
    calls, asked = enumerate(columns.calls), None
    for step in row.steps:
        if step.result is None:
            asked = step
            continue
        k, other = next(calls, (0, None))
        if other is None or other.title != step.title:  # it went by a length, or by `ndim`
            break
        if step.result.position not in among:
            continue
        if step.kind == other.kind == "single":  # with two entries, it could only be for one row
            return None
        if differs(k):
            # Entry-wise work that has an entry for each row can differ only by its constants.
            fits = step.title == ENTRYWISE and columns.values[k].size == count * step.result.size
            if asked and (fits or asked.kind == "alias"):
                return asked
            return step._replace(kind="array") if step.kind == "single" else step
    return asked
