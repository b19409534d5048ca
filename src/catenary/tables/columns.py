"""One view of a column, whichever library holds it."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from catenary.data.indexes import aligned_rows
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
_NO_KEY = object()
_NAMED, _UNNAMED = Hints(), Hints(named=False)
_WHOLE = re.compile(r"(-?\d+)\.0+")
_LONG = re.compile(r"(?=.{13})-?\d{1,7}\.\d+(e-\d+)?")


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
    zoned: bool = False  # whether its dates were converted to UTC from a zone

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
        value = self.values[position]
        return f"{quote(value) if label(value) else 'a blank'} ({place})"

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
    """A value as a category's name, which is the same for 1, 1.0 and "1.0", and in float32."""
    if not isinstance(value, str) and is_null(value):
        return ""
    text = tidy(str(value))
    if _LONG.fullmatch(text) and float(single := np.float32(text)) == float(text):
        text = repr(float(str(single)))  # 0.10000000149011612 was 0.1
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


class Frame:
    """A pandas or Polars frame, a 2-D array, a list of rows or of dicts, or a dict.

    A dict is one row, or else holds a list for each column. Columns convert when asked for.
    """

    def __init__(self, data: Any) -> None:
        self.attached = Hints.attached(data)
        self.hints = self.attached or _NAMED
        self._frame: Any = None
        self._records: list[list[Any]] | None = None
        if records := _as_records(data):
            keys, self._records = records
            self.rows = len(self._records)
        elif hasattr(data, "columns") or hasattr(data, "column_names"):
            try:
                self._frame = nw.from_native(data, eager_only=True)
            except (TypeError, ValueError) as error:
                raise DataError(f"This frame cannot be read: {error}") from error
            self.rows, keys = len(self._frame), tuple(self._frame.columns)
        else:
            self._array = _as_array(data)
            if self._array.ndim != 2:
                raise DataError(
                    f"Expected a 2-D table, but this {type(data).__name__} has shape "
                    f"{self._array.shape}. Reshape your data to one row for each example, or "
                    "give a single row as a dict."
                )
            self.rows, keys, self.hints = (
                len(self._array),
                tuple(range(self._array.shape[1])),
                _UNNAMED,
            )
        self._keys, self.names = keys, _names(*keys)

    def column(self, position: int, hints: Hints) -> Column:
        """The column at a position."""
        name = self.names[position]
        if self._frame is not None:
            return _from_series(name, self._frame.get_column(self._keys[position]), hints)
        if self._records is None:
            return _from_array(name, self._array[:, position], hints)
        cells = [row[position] for row in self._records]
        if lacking := [k for k, cell in enumerate(cells) if cell is _NO_KEY]:
            raise DataError(f"Row {lacking[0]} has no key {quote(name)}. For a blank, give None.")
        return _from_array(name, np.fromiter(cells, object, len(cells)), hints)

    def cells(self, most: int) -> list[Any] | None:
        """The rows as Python's values, if they are that already or are at most `most`."""
        if self._records is not None or self.rows > most:
            return self._records
        if self._frame is None:
            return list(self._array.tolist()) if self._array.dtype.kind in "biufO" else None
        if self._frame.implementation.is_pandas():
            return list(self._frame.to_native().to_numpy(object).tolist())
        return list(self._frame.rows())


@lru_cache(maxsize=64, typed=True)
def _names(*keys: object) -> tuple[str, ...]:
    names = tuple(tidy(str(key)) for key in keys)
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f"{count} columns are named {quote(name)}. Rename or drop one.")
    return names


def _as_records(data: Any) -> tuple[tuple[Any, ...], list[list[Any]]] | None:
    """The keys and the rows of a dict, or of a list of rows that name their cells."""
    if isinstance(data, Mapping) and not hasattr(data, "toarray"):
        cells = list(data.values())
        if not all(hasattr(x, "__len__") and not isinstance(x, str | bytes) for x in cells):
            return tuple(data), [cells]
        if len(set(map(len, cells))) > 1:
            raise DataError("The columns of a table must all have the same length.")
        return tuple(data), list(map(list, zip(*_paired_columns(data), strict=True)))
    if isinstance(data, list | tuple) and data and _named_cells(data[0]) is not None:
        rows = [row for row in map(_named_cells, data) if row is not None]
        if len(rows) == len(data):
            keys = tuple({key: None for row in rows for key in row})
            return keys, [[row.get(key, _NO_KEY) for key in keys] for row in rows]
    return None


def _paired_columns(data: Mapping[Any, Any]) -> list[Any]:
    """A dict's columns. Those that label their rows, as `to_dict` and Series do, pair by label."""
    columns = aligned_rows(**{f"column {key!r}": x for key, x in data.items()})
    labels = next((x for x in columns if isinstance(x, Mapping)), {})
    if any(isinstance(x, Mapping) and x.keys() != labels.keys() for x in columns):
        raise DataError("The columns label their rows differently. Give each the same keys.")
    return [[x[k] for k in labels] if isinstance(x, Mapping) else x for x in columns]


def _named_cells(row: Any) -> Mapping[Any, Any] | None:
    """A dict, a named tuple or a pandas row, by name."""
    if isinstance(row, Mapping):
        return row
    names = row.keys() if hasattr(row, "iloc") else getattr(row, "_fields", ())
    # A named tuple has _1 for a name that Python cannot spell.
    named = all(isinstance(x, str) and not re.fullmatch(r"_\d+", x) for x in names)
    return dict(zip(names, row, strict=True)) if named and 0 < len(set(names)) == len(row) else None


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
    if zoned := bool(dtype == nw.Datetime and dtype.time_zone):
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
        zoned=zoned,
    )


def _stripped(values: list[Any]) -> NDArray[Any]:
    cells = (value.strip() if isinstance(value, str) else plain_time(value) for value in values)
    return np.fromiter(cells, object, len(values))


def plain_time(value: Any) -> Any:
    """NumPy's dates and durations as Python's, since `float` takes them for counts of any unit."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value


def _nested(name: str) -> DataError:
    return DataError(
        f"Column {quote(name)} holds lists or other nested values. Flatten it or leave it out."
    )
