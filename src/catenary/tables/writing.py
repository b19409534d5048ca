"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import narwhals as nw

from catenary.errors import DataError
from catenary.tables.columns import is_null

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?%?")
# A spreadsheet that splits on semicolons or tabs starts a new cell after each of them, and it may
# skip spaces and quotes before a formula.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|["\0])*+[-=+@－＝＋＠])""")


def write_csv(table: Any, destination: str | PathLike[str] | TextIO) -> None:
    """Write a frame, or a mapping from names to columns, as UTF-8 CSV to a path or a text stream.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. Numbers keep their
    sign and every digit, and blanks are empty.

    >>> import sys
    >>> write_csv({"=name": ["@home", "-1.5"], "value": [-2.5, None]}, sys.stdout)
    '=name,value
    '@home,-2.5
    -1.5,
    """
    if not isinstance(table, Mapping):
        table = nw.from_native(table, eager_only=True).to_dict(as_series=False)
    columns = [_cells([name, *values]) for name, values in table.items()]
    if len({len(column) for column in columns}) > 1:
        raise DataError("The columns to be written must all have the same length.")
    # Before Python 3.13, csv quotes a line break only if the line terminator holds it.
    lines = _Lines()
    csv.writer(lines, lineterminator="\r\n").writerows(zip(*columns, strict=True))
    if isinstance(destination, str | PathLike):
        Path(destination).write_bytes(lines.getvalue().encode(errors="replace"))
    else:
        destination.write(lines.getvalue())


class _Lines(io.StringIO):
    """Collects the rows that `csv` writes, and ends each with a line feed alone."""

    def write(self, row: str, /) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")


def _cells(values: Iterable[object]) -> list[str]:
    return [_as_text(value) for value in values]


def _as_text(value: object) -> str:
    if not hasattr(value, "__len__") and is_null(value):
        return ""
    text = str(value)
    if isinstance(value, float | int) or _NUMBER.fullmatch(text):
        return text
    return _FORMULA.sub("'", text)
