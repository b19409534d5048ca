"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

import narwhals as nw
import numpy as np

from catenary.atomic import FileKind, require_replaceable, write_atomically
from catenary.errors import DataError
from catenary.tables.columns import is_null

_OTHER_FORMATS = re.compile(
    r"\.(xl[st]\w?|ods|numbers|parquet|pq|feather|arrow|orc|avro|gz|bz2|xz|zst|zip|tsv|tab|jsonl?|xml"
    r"|html?|pdf|h5|hdf5?|nc|np[yz]|mat|pkl|pickle|rds|rdata|sav|dta|db|sqlite3?|cat|onnx|[ch]|py)"
)
# Text that starts with a sign, but can refer to nothing: a number, perhaps with a unit, or a dash.
_HARMLESS = re.compile(
    r" *([-+]?[$€£]?[.,]?\d[\d.,' ]*([eEdD][-+]?\d+)? ?[^\W\d_]{0,3}[%°€]?[CF]?"
    r"|-+|\+|[-+](?i:inf|infinity|nan)|[-+]\d+:[\d:.]+) *"
)
# A spreadsheet that splits on semicolons or tabs starts a new cell after each of them, and it may
# skip spaces and quotes before a formula.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|["\0])*+[-=+@－＝＋＠])""")


def write_csv(table: Any, destination: str | PathLike[str] | TextIO) -> None:
    """Write a frame, or a mapping from names to columns, as UTF-8 CSV to a path or a text stream.

    Text that a spreadsheet would run as a formula gets an apostrophe in front. Numbers keep their
    sign and every digit, and blanks are empty. The write is atomic, and replaces only a CSV file.

    >>> import sys
    >>> write_csv({"=name": ["@home", "-1.5"], "value": [-2.5, None]}, sys.stdout)
    '=name,value
    '@home,-2.5
    -1.5,
    """
    if not isinstance(table, Mapping):
        table = nw.from_native(table, eager_only=True).to_dict(as_series=False)
    text = csv_text(table.items())
    if isinstance(destination, str | PathLike):
        save_csv(text, Path(destination), "CSV")
    else:
        destination.write(text)


def csv_text(named_columns: Iterable[tuple[object, Iterable[object]]]) -> str:
    """What `write_csv` writes. Here, names may repeat."""
    columns = [[_as_text(x) for x in (name, *values)] for name, values in named_columns]
    if len({len(column) for column in columns}) > 1:
        raise DataError("The columns to be written must all have the same length.")
    # Before Python 3.13, csv quotes a line break only if the line terminator holds it.
    lines = _Lines()
    csv.writer(lines, lineterminator="\r\n").writerows(zip(*columns, strict=True))
    return lines.getvalue()


def require_csv_path(path: Path, kind: FileKind) -> None:
    """Raise unless CSV may be written there."""
    if _OTHER_FORMATS.fullmatch(path.suffix.lower()):
        name = path.with_suffix("").with_suffix(".csv").name
        raise ValueError(f"{path} would hold CSV under another format's name. Name it {name}.")
    if not _is_stream(path):
        require_replaceable(path, kind)


def save_csv(text: str, path: Path, kind: FileKind) -> None:
    """Write what `csv_text` gave."""
    require_csv_path(path, kind)
    if _is_stream(path):
        path.write_bytes(text.encode(errors="replace"))
    else:
        write_atomically(path, text.encode(errors="replace"), kind)


def _is_stream(path: Path) -> bool:
    """A pipe or a terminal holds nothing that could be lost."""
    return path.is_fifo() or path.is_char_device()


class _Lines(io.StringIO):
    """Collects the rows that `csv` writes, and ends each with a line feed alone."""

    def write(self, row: str, /) -> int:
        return super().write(row.removesuffix("\r\n") + "\n")


def _as_text(value: object) -> str:
    if not hasattr(value, "__len__") and is_null(value):
        return ""
    value = value.tolist() if isinstance(value, np.ndarray) else value  # NumPy prints only part
    text = _as_clock(value) if isinstance(value, timedelta) else str(value)
    if isinstance(value, float | int) or _HARMLESS.fullmatch(text):
        return text
    return _FORMULA.sub("'", text)


def _as_clock(elapsed: timedelta) -> str:
    """As a spreadsheet shows it: 25:30:00, and not 1 day, 1:30:00."""
    hours, rest = divmod(abs(elapsed), timedelta(hours=1))
    return f"{'-' * (elapsed < timedelta())}{hours}:{str(rest).split(':', 1)[1]}"
