"""Columns as plain numbers, for formulas and other models that do not type a table themselves."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import time, timedelta
from typing import Any

import numpy as np

from catenary.graph.primitives import Array
from catenary.tables import Table, read_target
from catenary.tables.columns import single_column
from catenary.tables.dates import DAY, Times
from catenary.tables.numbers import Numbers

_CLOCK = re.compile(r"\d+:\d\d:\d\d([.,]\d+)?")  # with two parts, 5:30 may be hours or minutes


def read_numbers(table: Table, names: Sequence[str]) -> tuple[Array, list[str]]:
    """A matrix with NaN for blanks, and how each of its columns was read."""
    matrix, descriptions = np.full((len(table.frame), len(names)), np.nan), []
    for position, name in enumerate(names):
        cells = table.frame[table.name(name)]
        if (seconds := _elapsed_seconds(cells)) is not None:
            matrix[:, position] = seconds
            descriptions.append("elapsed times, in seconds")
            continue
        column = read_target(cells, "numbers")
        matrix[column.present, position] = column.values
        descriptions.append(column.description)
    return matrix, descriptions


def _elapsed_seconds(cells: Any) -> Array | None:
    """The seconds of a column such as 0:10:00, 0:20:00, or None for any other."""
    column = single_column(cells)
    present = column.values[~column.absent]
    if not len(present) or not all(
        isinstance(x, time | timedelta) or _CLOCK.fullmatch(str(x)) for x in present
    ):
        return None
    seconds = column.per_row(np.fmax(Times(column).values(), Numbers(column).values()))
    if np.nanmax(seconds) < DAY and (wraps := np.diff(seconds) < -0.9 * DAY).any():
        raise column.error(
            f"passes midnight on {cells.index.name} {cells.index[wraps.argmax() + 1]}. Write the "
            "time that has elapsed, as in 25:30:00."
        )
    return np.asarray(seconds)
