"""One view of a column, whichever library holds it."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from catenary.errors import DataError
from catenary.tables.hints import Hints, quote, tidy

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_BLANKS = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "\\n", "#n/a", "#div/0!"}
    | {"#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# These can name a category, so they are blank only among numbers, dates and booleans.
_PLACEHOLDERS = _BLANKS | {"none", "missing", "unknown", "-", "--", "–", "—", ".", ".."}
_WHOLE = re.compile(r"(-?\d+)\.0+")


@dataclass(frozen=True, eq=False)
class Column:
    """A column's values. Text is held once per distinct value, so each is parsed only once.

    Without `codes`, `values` has a number or a date for each row. With them, it has distinct
    Python objects, and row `i` holds `values[codes[i]]`.
    """

    name: str
    values: NDArray[Any]
    codes: NDArray[np.intp] | None = None
    hints: Hints = field(default_factory=Hints)
    declared_category: bool = False
    index: Any = None  # a pandas index of the file's line numbers

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        """How many rows hold each value."""
        if self.codes is None:
            return np.ones(len(self.values), np.intp)
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def absent(self) -> Mask:
        """Which values stand for no number, date or boolean."""
        return self._among(_PLACEHOLDERS)

    def _among(self, words: frozenset[str]) -> Mask:
        if self.codes is None:
            return np.asarray(self.values != self.values)
        blank = [v.casefold() in words if isinstance(v, str) else is_null(v) for v in self.values]
        if stated := {word.casefold() for word in self.hints.missing if word}:
            texts = (tidy(str(value)).casefold() for value in self.values)
            blank = [known or text in stated for known, text in zip(blank, texts, strict=True)]
        return np.array(blank, bool)

    def per_row(self, per_value: NDArray[Any]) -> NDArray[Any]:
        """Spread one result for each value over the rows."""
        return per_value if self.codes is None else per_value[self.codes]

    def factored(self) -> "Column":
        """The same column, with each distinct value held once."""
        if self.codes is not None:
            return self
        values, codes = np.unique(self.values, return_inverse=True)
        if values.dtype.kind in "Mm":
            values = values.astype(f"{values.dtype.kind}8[us]")
        return replace(self, values=values.astype(object), codes=codes)

    def labels(self) -> list[str]:
        """Each value of a factored column as a category's name; a blank is the empty name."""
        names = np.array([label(value) for value in self.values], object)
        names[replace(self, values=names)._among(_BLANKS)] = ""
        return list(names)

    def cite(self, position: int) -> str:
        """A value and where it first occurs, for a message."""
        row = position if self.codes is None else int(np.argmax(self.codes == position))
        place = f"row {row}" if self.index is None else f"{self.index.name} {self.index[row]}"
        return f"{quote(self.values[position])} ({place})"

    def error(self, problem: str) -> DataError:
        """An error about this column."""
        return DataError(f"Column {quote(self.name)} {problem}")


def is_null(value: Any) -> bool:
    """Whether a Python object is None, NaN, or pandas' NA or NaT."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def is_placeholder(text: str) -> bool:
    """Whether text is a usual way to write that a value is missing."""
    return text.casefold() in _PLACEHOLDERS


def label(value: object) -> str:
    """A value as a category's name, which is the same for 1, 1.0 and "1.0"."""
    if not isinstance(value, str) and is_null(value):
        return ""
    text = tidy(str(value))
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


class Frame:
    """A pandas or Polars frame, a 2-D array or a list of rows. Columns convert when asked for."""

    def __init__(self, data: Any) -> None:
        self.attached = Hints.attached(data)
        self._frame: Any = None
        if not hasattr(data, "columns") and not hasattr(data, "column_names"):
            self._array = _as_array(data)
            if self._array.ndim != 2:
                raise DataError(
                    f"Expected a 2-D table, but this {type(data).__name__} has shape "
                    f"{self._array.shape}. Reshape your data to one row for each example."
                )
            self.rows, width = self._array.shape
            self.names = [str(position) for position in range(width)]
            self.hints = Hints(named=False)
            return
        try:
            self._frame = nw.from_native(data, eager_only=True)
        except (TypeError, ValueError) as error:
            raise DataError(f"This frame cannot be read: {error}") from error
        self.rows = len(self._frame)
        self._native_names = self._frame.columns
        self.names = [tidy(str(name)) for name in self._native_names]
        self.hints = self.attached or Hints()
        for name, count in Counter(self.names).items():
            if count > 1:
                raise DataError(f"{count} columns are named {quote(name)}. Rename or drop one.")

    def column(self, position: int, hints: Hints) -> Column:
        """The column at a position."""
        if self._frame is None:
            return _from_array(self.names[position], self._array[:, position], hints)
        series = self._frame.get_column(self._native_names[position])
        return _from_series(self.names[position], series, hints)


def single_column(data: Any) -> Column:
    """A series, a 1-D array or a list, or a table of one column."""
    series = nw.from_native(data, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        name = tidy(str(series.name or "target"))
        return _from_series(name, series, Hints.attached(data) or Hints())
    if not hasattr(data, "columns"):
        data = _as_array(data)
        if data.ndim == 1:
            return _from_array("target", data, Hints())
    frame = Frame(data)
    if len(frame.names) != 1:
        raise DataError(f"Expected one column, but there are {len(frame.names)}.")
    return frame.column(0, frame.hints)


def _as_array(data: Any) -> NDArray[Any]:
    if hasattr(data, "toarray"):
        raise DataError("A sparse matrix is not supported as a table. Pass X.toarray().")
    if isinstance(data, np.ma.MaskedArray):
        data = np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise DataError("The rows of a table must all have the same length.") from error
    # NumPy turns any numbers beside text into text.
    return np.asarray(data, dtype=object) if array.dtype.kind == "U" else array


def _from_array(name: str, array: NDArray[Any], hints: Hints) -> Column:
    if array.dtype.kind == "c":
        raise DataError(f"Complex data not supported, as in column {quote(name)}.")
    if array.dtype.kind in "biufMm":
        return Column(name, array, hints=hints)
    cells = (array.astype(str) if array.dtype.kind == "S" else array).tolist()
    positions: dict[object, int] = {}
    try:
        codes = [positions.setdefault(cell, len(positions)) for cell in cells]
    except TypeError as error:
        raise _nested(name) from error
    return Column(name, _stripped(list(positions)), np.array(codes, np.intp), hints)


def _from_series(name: str, series: Any, hints: Hints) -> Column:
    native, dtype = series.to_native(), series.dtype
    is_pandas = series.implementation.is_pandas_like()
    if dtype.is_nested():
        raise _nested(name)
    if dtype == nw.Datetime and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype.is_decimal():
        series = series.cast(nw.Float64)

    if dtype.is_numeric() or dtype in (nw.Datetime, nw.Duration):
        column = _from_array(name, series.to_numpy(), hints)
    elif is_pandas:
        try:  # pandas' own method also takes the columns that mix text with numbers
            codes, distinct = native.factorize()
        except TypeError as error:
            raise _nested(name) from error
        values = [*distinct.tolist(), *([None] if (codes < 0).any() else [])]
        column = Column(name, _stripped(values), codes % max(len(values), 1), hints)
    elif dtype in (nw.String, nw.Categorical, nw.Enum) and len(series):
        text = series.cast(nw.String).fill_null("")
        values = text.unique(maintain_order=True).to_list()
        codes = text.replace_strict(values, list(range(len(values))), return_dtype=nw.Int64)
        column = Column(name, _stripped(values), codes.to_numpy().astype(np.intp), hints)
    else:
        column = _from_array(name, series.to_numpy(), hints)

    from_file = is_pandas and native.index.name in ("line", "row")
    return replace(
        column,
        declared_category=dtype in (nw.Categorical, nw.Enum),
        index=native.index if from_file else None,
    )


def _stripped(values: list[Any]) -> NDArray[Any]:
    cells = (value.strip() if isinstance(value, str) else value for value in values)
    return np.fromiter(cells, object, len(values))


def _nested(name: str) -> DataError:
    return DataError(
        f"Column {quote(name)} holds lists or other nested values. Flatten it or leave it out."
    )
