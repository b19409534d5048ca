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


def row_keys(X: Any, given: Any, argument: str, **spelling: Any) -> tuple[Array, list[str]]:
    """Each row's number among the "groups", or its rank in "order"; and the columns of `X` named.

    `given` names or holds one column or several. The rows of a group agree in all of them, and
    an order goes by the first, then by the second.
    """
    table, names = Frame(X), []
    if isinstance(given, str | Integral) or _lists_names(given, table):
        positions = [find_name(x, table.names) for x in (given if np.ndim(given) else [given])]
        columns = [table.column(k, table.hints.with_options(**spelling)) for k in positions]
        names = [column.name for column in columns]
    else:
        columns = [
            replace(x, hints=x.hints.with_options(**spelling)) for x in _own(given, argument)
        ]
    if (rows := len(columns[0])) != table.rows:
        raise SizeError(
            f"X has {table.rows} rows, but {argument} has {rows}. Give one for each row, or the "
            "names of columns."
        )
    codes = np.zeros(rows, int)
    for more in map(_group_codes if argument == "groups" else _time_ranks, columns):
        codes = np.unique(codes * (more.max() + 1) + more, return_inverse=True)[1]
    if not codes.any():
        raise columns[0].error("has one value, so no rows can be held out by it. Give another.")
    return codes, names


def _lists_names(given: Any, table: Frame) -> bool:
    """Names differ from a value for each row in their number, and never repeat."""
    if not hasattr(given, "__len__") or len(given) == table.rows or np.ndim(given) != 1:
        return False
    are_names = all(isinstance(x, str) or str(x) in table.names for x in given)
    return are_names and 0 < len(set(given)) == len(given) <= len(table.names)


def _own(given: Any, argument: str) -> list[Column]:
    """The columns of a series or a list, or of a table."""
    if len(getattr(given, "shape", None) or np.shape(np.asarray(given, object))) != 2:
        return [replace(single_column(given), name=argument)]
    table = Frame(given)
    if not table.names:
        raise DataError(f"{argument} has no columns. Give at least one, or leave it out.")
    return [table.column(k, table.hints) for k in range(len(table.names))]


def _group_codes(column: Column) -> Array:
    column = column.factored()
    names = np.array(written_labels(column), object)
    codes = np.unique(names, return_inverse=True)[1]
    return _complete(column, np.where(names == "", np.nan, codes), "group")


def _time_ranks(column: Column) -> Array:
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
                ranks = row_keys(X, feature.name, "order")[0]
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
    return column.per_row(np.unique(values, return_inverse=True)[1])
