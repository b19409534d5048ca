"""Columns as numbers or dates, for formulas and other models that do not type a table."""

from __future__ import annotations

import contextlib
import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import time, timedelta
from typing import Any

import numpy as np

from catenary.cli.output import warn
from catenary.cli.units import require_error_units
from catenary.data.named_inputs import Clocks
from catenary.display.text import counted
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.record import ColumnUnits
from catenary.tables import Table, kinds, read_target
from catenary.tables.columns import Column, single_column
from catenary.tables.dates import DAY, Dates, Times, zoned_values
from catenary.tables.hints import listing, quote
from catenary.tables.numbers import Numbers

_CLOCK = re.compile(r"\d+:\d\d:\d\d([.,]\d+)?")  # with two parts, 5:30 may be hours or minutes


def read_numbers(cells: Any) -> tuple[Any, str]:
    """A series with NaN for blanks, and how it was read."""
    if (seconds := _elapsed_seconds(cells)) is not None:
        return _series(seconds, cells), "elapsed times, in seconds"
    column, numbers = read_target(cells, "numbers"), _series(np.nan, cells)
    numbers[column.present] = column.values
    return numbers, column.description


def read_targets_of_groups(cells: Any) -> tuple[Any, str]:
    """As `read_numbers`, but infinity is let through, so that it spoils only its own group."""
    infinite = cells.astype(str).str.fullmatch(r"\s*[-+]?(inf(inity)?|∞)\s*", case=False, na=False)
    numbers, description = read_numbers(cells.mask(infinite) if infinite.any() else cells)
    return numbers.mask(infinite, np.inf), description


def read_input(cells: Any) -> tuple[Any, str]:
    """As `read_numbers`, but dates stay dates. A column that could be either is numbers."""
    column = single_column(cells)
    if Numbers(column).readable[~column.absent].all() or kinds.type_column(column).kind != "date":
        return read_numbers(cells)
    return _dates(cells, column)


def inputs_for(table: Table, names: Sequence[str], clocks: Clocks) -> Any:
    """A frame of the columns, each read as the kind of thing that a saved model was fitted on."""
    found = {}
    for name, clock in zip(names, clocks or [None] * len(names), strict=True):
        cells = table.frame[table.name(name)]
        if clock and clock.origin:
            found[name] = _dates(cells, single_column(cells))[0]
        elif clock and (seconds := _elapsed_seconds(cells)) is not None:
            found[name] = _series(np.round(seconds * 1e6).astype("m8[us]"), cells)
        else:
            found[name] = read_numbers(cells)[0]
    return type(table.frame)(found)


def read_labels(cells: Any) -> Any:
    """A series of text, with None for blanks."""
    column = single_column(cells).factored()
    labels = np.array([x or None for x in column.labels()], object)
    spellings: dict[str, str] = {}
    for name in filter(None, labels):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, name)) != name:
            both = f"{quote(other)} and {quote(name)} in {quote(column.name)}"
            warn(f"{both} count as two groups. If they are one, spell them alike.")
            break
    if not spellings:
        raise column.error("has no values.")
    return _series(column.per_row(labels), cells, object)


def read_noise(table: Table, name: str, text: str, units: ColumnUnits) -> tuple[Any, str]:
    """The series that `text` gives, as a column's name or one number, and how it was read.

    `units` are those of the inputs and then the target, if they are known.
    """
    if text not in table.frame.columns:
        with contextlib.suppress(ValueError):
            if math.isfinite(number := float(text)):
                return _series(number, table.frame.iloc[:, 0]), ""
        if re.fullmatch(r"[\d.,]+ ?%?", text):
            raise DataError(
                f"--{name.replace('_', '-')} is {quote(text)}. Give a column's name, or one number "
                "in the column's own units, such as 0.05."
            )
    column = table.name(text)
    if units and name != "weights":
        role, measured = ("target", units[-1]) if name == "sigma" else ("input", units[0])
        require_error_units(table, column, role, measured)
    return read_numbers(table.frame[column])


def cite_rows(chosen: Any, why: str) -> str:
    """How many rows a series of booleans marks, and their lines."""
    lines = chosen.index[chosen]
    noun = f"{lines.name}s" if len(lines) > 1 else lines.name
    return f"{counted(len(lines), 'row')} {why}: {noun} {listing(lines)}"


def require_positive(values: Any, name: str) -> None:
    """A weight of 0 leaves a row out, and an `x_sigma` of 0 makes its input exact."""
    if (wrong := (values <= 0) if name == "sigma" else (values < 0)).any():
        raise DataError(
            f"--{name.replace('_', '-')} is {values[wrong].iloc[0]:g} on {values.index.name} "
            f"{values.index[wrong][0]}. Give a positive number there, or a blank to leave it out."
        )


def _series(values: Any, like: Any, dtype: Any = None) -> Any:
    """pandas is not imported by name, since `show` and `export` do without it."""
    return type(like)(values, like.index, dtype, like.name)


def _dates(cells: Any, column: Column) -> tuple[Any, str]:
    reader = Dates(column)
    strays, zoned = kinds.stray_values(column, reader), zoned_values(column) & reader.readable
    if strays.any() and not reader.readable.any():
        raise column.error(f"must hold dates, but has {column.cite(int(strays.argmax()))}.")
    if zoned.any() and (bare := reader.readable & ~zoned).any():
        raise column.error(
            f"has times with a zone, and {column.cite(int(bare.argmax()))} with none. Give all one."
        )
    microseconds = np.round(column.per_row(reader.values()) * 1e6)
    times = _series(microseconds.astype("M8[us]"), cells)
    remarks = "dates", kinds.describe_strays(column, strays, "date")
    return times.dt.tz_localize("UTC") if zoned.any() else times, "; ".join(filter(None, remarks))


def _elapsed_seconds(cells: Any) -> Array | None:
    """The seconds of a column such as 0:10:00, 0:20:00, or None for any other."""
    column = single_column(cells)
    present = column.values[~column.absent]
    if not len(present) or not all(
        isinstance(x, time | timedelta | np.timedelta64) or _CLOCK.fullmatch(str(x))
        for x in present
    ):
        return None
    seconds = column.per_row(np.fmax(Times(column).values(), Numbers(column).values()))
    if np.nanmax(seconds) < DAY and (wraps := np.diff(seconds) < -0.9 * DAY).any():
        raise column.error(
            f"passes midnight on {cells.index.name} {cells.index[wraps.argmax() + 1]}. Write the "
            "time that has elapsed, as in 25:30:00."
        )
    return np.asarray(seconds)
