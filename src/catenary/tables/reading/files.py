"""Reading a CSV, TSV, Excel or Parquet file into a frame, with notes on what was done."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from catenary.errors import DataError
from catenary.tables.columns import Frame
from catenary.tables.hints import DateOrder, DecimalMark, Hints, find_name, option
from catenary.tables.kinds import with_habits
from catenary.tables.reading.delimited import read_delimited
from catenary.tables.reading.extras import require_module
from catenary.tables.reading.grid import Dialect, Grid
from catenary.tables.reading.layout import Layout
from catenary.tables.reading.parquet import read_parquet
from catenary.tables.reading.sentinels import find_sentinels
from catenary.tables.reading.workbooks import read_sheet

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_BINARY_WORKBOOK = (b"\xd0\xcf\x11\xe0", b"PK")  # instruments also give plain text the suffix .xls
# A table has too few words to tell code pages apart: offered more of them, detectors read `µM` as
# Chinese and `m²` as Polish. So the others must be asked for.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@dataclass(frozen=True, eq=False)
class Table:
    """A file's table, and notes on what was done to find it.

    `frame` is a pandas frame whose index holds the file's line numbers. Its cells are as the file
    has them, so a text file gives text: `Encoding` and `read_target` type them. The options of
    `read_table` travel with the frame, and with its slices and columns.

    With `every_row`, `original` is the frame to write out again. Its names and cells keep their
    spelling and padding, and it also has the rows that are too broken for `frame`.
    """

    frame: Any
    notes: tuple[str, ...]
    original: Any = None

    def name(self, name: str) -> str:
        """The frame's name for a column that the user typed, whatever its spacing and case."""
        names: list[str] = list(self.frame.columns)
        try:
            return names[find_name(name, names)]
        except DataError as error:  # the cause may be in the header's line, or in its encoding
            about = [note for note in self.notes if re.search("above the|header=|of units", note)]
            if about and "header=" not in about[-1]:
                about.append(
                    "If another line has the names, give its number in header= (--header)."
                )
            about += [note for note in self.notes if "encoding=" in note]
            raise DataError(" ".join([str(error), *about])) from None


def read_table(
    path: str | PathLike[str],
    *,
    separator: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    last_line: int | None = None,
    sheet: str | int | None = None,
    decimal: DecimalMark | None = None,
    date_order: DateOrder | None = None,
    missing: Iterable[object] | None = None,
    categorical: Iterable[str] = (),
    keep: Iterable[str] = (),
    every_row: bool = False,
) -> Table:
    """Read a table from delimited text (which may be gzipped), a workbook or a Parquet file.

    Each option is found from the file unless it is given. `header` is the line that names the
    columns, counted from 1, or 0 for none, and the data end with `last_line`. `sheet` is a name, or
    a number counted from 1. `missing` lists further values that mean a blank, in place of any code
    such as -999 that would be found. `decimal`, `date_order`, `categorical` and `keep` are those of
    `Encoding.infer`. `every_row` keeps whatever may be a row of data, as predictions need.
    """
    require_module("pandas")
    path = Path(path)
    hints = Hints().with_options(decimal, date_order, missing)
    notes: list[str] = []
    is_folder = path.is_dir() and path.suffix.lower() in _PARQUET
    data, suffix = (b"", ".parquet") if is_folder else _read_bytes(path)
    if suffix in _PARQUET:
        frame = read_parquet(path if is_folder else data, path)
        original = frame.copy(deep=False)
    else:
        uncalculated: dict[int, str] = {}
        if suffix in _WORKBOOKS and (suffix != ".xls" or data.startswith(_BINARY_WORKBOOK)):
            rows, uncalculated = read_sheet(data, path, sheet, notes)
            grid = Grid(rows, range(1, len(rows) + 1), Dialect())
        else:
            grid = read_delimited(_decode(data, encoding, notes), separator)
            separator = grid.dialect.separator
        layout = Layout(grid, header, last_line, every_row)
        _require_results(uncalculated, layout)
        frame, original = _frame(layout), _original(layout, separator) if every_row else None
        units = {x: unit for x, unit in zip(frame, layout.units(), strict=True) if unit}
        named = layout.header.row is not None
        hints = replace(hints, separator=separator, named=named, units=json.dumps(units))
        notes += layout.notes

    frame.attrs = {}
    source = Frame(frame)
    frame.columns = source.names
    table = Table(frame, ())
    asked = Hints().with_options(categorical=categorical, keep=keep)
    hints = hints.with_options(
        categorical=map(table.name, asked.categorical), keep=map(table.name, asked.keep)
    )
    if suffix not in _PARQUET:
        columns = [source.column(position, hints) for position in range(len(source.names))]
        hints = with_habits(hints, columns)
        if missing is None:
            hints = hints.with_options(missing=find_sentinels(columns, hints, notes))
    frame = frame.copy(deep=False)  # pandas 2 keeps the columns read above, without the hints
    hints.attach(frame)
    return Table(frame, tuple(notes), original if every_row else None)


def _frame(layout: Layout) -> Any:
    pandas, grid = require_module("pandas"), layout.grid
    cells = np.where(grid.cells == "", np.array(None), grid.cells)
    return pandas.DataFrame(
        cells[grid.codes[layout.kept][:, layout.columns]],
        index=pandas.Index(grid.lines[layout.kept], name=grid.unit),
        columns=layout.names(),
        dtype=object,
    )


def _original(layout: Layout, separator: str | None) -> Any:
    grid, columns = layout.grid, layout.columns.tolist()
    positions, rows = np.flatnonzero(layout.kept | layout.broken), []
    for row in (grid.rows[position] for position in positions.tolist()):
        cells = [row[column] if column < len(row) else "" for column in columns]
        if any(surplus := row[columns[-1] + 1 :]):
            cells[-1] = (separator or ",").join(map(str, [cells[-1], *surplus]))
        rows.append(cells)
    frame = require_module("pandas").DataFrame
    return frame(rows, grid.lines[positions], layout.written_names(), dtype=object)


def _require_results(uncalculated: dict[int, str], layout: Layout) -> None:
    """A formula without a result must not pass for a blank in a row of data."""
    is_left_out = ~layout.kept & ~layout.grid.empty
    for row, address in sorted(uncalculated.items()):
        if row > layout.header.start and not is_left_out[row - 1 : row].any():
            raise DataError(
                f"Cell {address} holds a formula that has never been calculated, as in a workbook "
                "that a program wrote. Open it in Excel or LibreOffice, and save it again."
            )


def _read_bytes(path: Path) -> tuple[bytes, str]:
    """A file's contents, unzipped, and the suffix that says what they are."""
    try:
        data = path.read_bytes()
        if path.suffix.lower() == ".gz":
            data, path = gzip.decompress(data), path.with_suffix("")
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(f"Cannot read {path}: {reason}.") from error
    if not data:
        raise DataError(f"{path} holds no table: it is empty.")
    return data, path.suffix.lower()


def _decode(data: bytes, encoding: str | None, notes: list[str]) -> str:
    detect = require_module("chardet").detect
    name = encoding or detect(data, max_bytes=len(data), include_encodings=_ENCODINGS)["encoding"]
    advice = f"Name its encoding, as in {option('encoding', 'cp1251' if name else 'utf-8')}"
    if name is None:
        raise DataError(
            "The file has too many control characters to pass for text. A workbook's name must end "
            f"in .xlsx, a Parquet file's in .parquet, and a gzipped file's in .gz. {advice}, if "
            "it is text."
        )
    try:
        text = data.decode(name).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise DataError(f"The file is not {name} text: {error}. {advice}.") from error
    if not (encoding or text.isascii() or name.lower().startswith("utf")):
        notes.append(f"Read the file as {name}. {advice}, if its letters look wrong.")
    return text
