"""Each row's group or time, from a column of the table or from values of their own."""

import contextlib
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array
from catenary.tables import kinds
from catenary.tables.columns import Column, Frame, single_column
from catenary.tables.encoding.encoder import Encoding
from catenary.tables.encoding.spellings import written_labels
from catenary.tables.hints import find_name


def key_column(X: Any, given: Any, argument: str, **spelling: Any) -> tuple[Column, str | None]:
    """The column that `given` names or holds, and its name if it is one of the table's."""
    table = Frame(X)
    if isinstance(given, str | Integral):
        position = find_name(given, table.names)
        return table.column(position, table.hints.with_options(**spelling)), table.names[position]
    column = single_column(given)
    if len(column) != table.rows:
        raise SizeError(
            f"X has {table.rows} rows, but {argument} has {len(column)}. Give one for each row."
        )
    return replace(column, name=argument, hints=column.hints.with_options(**spelling)), None


def group_codes(column: Column) -> Array:
    """A number for each row's group."""
    column = column.factored()
    names = np.array(written_labels(column), object)
    codes = np.unique(names, return_inverse=True)[1]
    return _complete(column, np.where(names == "", np.nan, codes), "group")


def time_ranks(column: Column) -> Array:
    """The rank of each row's date or number among the distinct ones."""
    column = replace(column, declared_category=False)
    if column.values.dtype.kind in "iu":  # which may have more digits than a float
        return _complete(column, column.values, "time")
    reader = kinds.type_column(column).reader or kinds.READERS["number"](column)
    return _complete(column, reader.values(), "date or number")


def time_column(X: Any, encoding: Encoding) -> str | None:
    """A column of dates, or of numbers named as a time, that rises or falls down the rows.

    It may start again now and then, as it does for each shop of a chain, but not as the day of
    the month does, when another such column moves on.
    """
    found = {}
    for feature in encoding.features:
        kind = getattr(feature, "kind", None)
        if kind == "date" or (kind == "number" and kinds.names_time(feature.name)):
            with contextlib.suppress(DataError):  # it has blanks
                ranks = time_ranks(key_column(X, feature.name, "order")[0])
                found[feature.name] = np.sign(np.diff(ranks))
    for name, steps in found.items():
        if abs(steps.sum()) > 0.8 * abs(steps).sum() > 1:
            way = np.sign(steps.sum())
            restarts = steps == -way
            if not any(2 * (x[restarts] == way).sum() > restarts.sum() for x in found.values()):
                return name
    return None


def _complete(column: Column, values: Array, noun: str) -> Array:
    if (blank := np.isnan(values)).any():
        raise column.error(
            f"must give each row a {noun}, but has {column.cite(int(blank.argmax()))}. "
            "Correct it, or leave out the row."
        )
    distinct, codes = np.unique(values, return_inverse=True)
    if len(distinct) < 2:
        raise column.error("has one value, so no rows can be held out by it. Give another.")
    return column.per_row(codes)
