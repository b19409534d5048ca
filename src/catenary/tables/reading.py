"""Reading a CSV, TSV, Excel or Parquet file into a frame, with notes on what was done."""

import csv
import gzip
import importlib
import io
import re
import warnings
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from catenary.errors import DataError
from catenary.tables.columns import Column, Frame
from catenary.tables.hints import DateOrder, DecimalMark, Hints, find_name, listing, option, quote
from catenary.tables.kinds import with_habits
from catenary.tables.layout import Layout
from catenary.tables.numbers import Numbers

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_SEPARATORS = [",", ";", "\t", "|", " "]
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?(?=[\r\n])')
_SENTINEL = re.compile(r"(-(?:9{2,}|[1-9]00+))(?:[.,]0+)?")


@dataclass(frozen=True, eq=False)
class Table:
    """A file's table, and notes on what was done to find it.

    `frame` is a pandas frame whose index holds the file's line numbers. Its cells are as the file
    has them, so a text file gives text: `Encoding` and `read_target` type them. The options of
    `read_table` travel with the frame, and with its slices and columns.
    """

    frame: Any
    notes: tuple[str, ...]

    def name(self, name: str) -> str:
        """The frame's name for a column that the user typed, whatever its spacing and case."""
        names: list[str] = list(self.frame.columns)
        return names[find_name(name, names)]


def read_table(
    path: str | PathLike[str],
    *,
    separator: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
    decimal: DecimalMark | None = None,
    date_order: DateOrder | None = None,
    missing: Iterable[object] | None = None,
    categorical: Iterable[str] = (),
    keep: Iterable[str] = (),
) -> Table:
    """Read a table from delimited text (which may be gzipped), a workbook or a Parquet file.

    Each option is found from the file unless it is given. `header` is the line that names the
    columns, counted from 1, or 0 for none. `sheet` is a name, or a number counted from 1.
    `missing` lists further values that mean a blank, in place of any code such as -999 that would
    be found. `decimal`, `date_order`, `categorical` and `keep` are those of `Encoding.infer`.
    """
    pandas = _require("pandas")
    path = Path(path)
    hints = Hints().with_options(decimal, date_order, missing)
    notes: list[str] = []
    data, suffix = _read_bytes(path)
    if suffix in _PARQUET:
        frame = _read_parquet(data, path)
    else:
        if suffix in _WORKBOOKS:
            rows = _read_sheet(data, path, sheet, notes)
            layout = Layout(rows, range(1, len(rows) + 1), "row", header)
        else:
            text = _decode(data, encoding, notes)
            layout, separator = _read_text(text, separator, header)
            hints = replace(hints, separator=separator)
        cells = np.where(layout.cells == "", np.array(None), layout.cells)
        frame = pandas.DataFrame(
            cells[layout.codes[layout.kept][:, layout.columns]],
            index=pandas.Index(layout.lines[layout.kept], name=layout.unit),
            columns=layout.names(),
            dtype=object,
        )
        hints = replace(hints, named=layout.header is not None)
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
            hints = hints.with_options(missing=_find_sentinels(columns, hints, notes))
    frame = frame.copy(deep=False)  # pandas 2 keeps the columns read above, without the hints
    hints.attach(frame)
    return Table(frame, tuple(notes))


def _require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"Reading this file needs {module}. Install the readers with: "
            "pip install pandas charset-normalizer clevercsv openpyxl pyarrow"
        ) from error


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
    advice = f"Name its encoding, as in {option('encoding', 'cp1251')}"
    if encoding is not None:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise DataError(f"The file is not {encoding} text: {error}. {advice}.") from error
    # Guesses among all code pages turn São into Săo, so other pages must be asked for.
    matches = _require("charset_normalizer").from_bytes(data, cp_isolation=_ENCODINGS, threshold=9)
    match = min(matches, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    text = str(match)
    if match is None or text.count("\0") > len(text) // 10:
        raise DataError(
            f"The file is not UTF-8, UTF-16 or Windows-1252 text. {advice}. A workbook's name must "
            "end in .xlsx, a Parquet file's in .parquet, and a gzipped file's in .gz."
        )
    if match.encoding == "cp1252":
        notes.append(f"Read the file as Windows-1252. {advice}, if its letters look wrong.")
    return text


def _read_text(text: str, separator: str | None, header: int | None) -> tuple[Layout, str]:
    text = text.replace("\0", "")  # the padding of fixed-width exports
    if declared := _SEPARATOR_LINE.match(text):  # Excel's own convention
        text, separator = text[declared.end() :], separator or declared[1]
    if separator is None:
        sample = "\n".join(filter(str.strip, text[:30_000].splitlines()[:100]))
        dialect = _require("clevercsv").Detector().detect(sample, delimiters=_SEPARATORS)
        if dialect is None and sample:
            raise DataError(
                f"The file's separator is unclear. Name it: {option('separator', ';')}."
            )
        separator = (dialect and dialect.delimiter) or ","
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise DataError(f"The separator must be one character, tab or space, not {separator!r}.")

    source = io.StringIO(text, newline="")
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
    rows, lines = [], [1]
    try:
        for row in reader:
            rows.append(tuple(row))  # the garbage collector soon stops visiting tuples of text
            lines.append(reader.line_num + 1)
    except csv.Error as error:
        raise DataError(
            f"The row that starts on line {lines[-1]} has an unmatched quote or an overlong field "
            f"({error}). Correct it, or check the separator, which was taken to be {separator!r}."
        ) from error
    return Layout(rows, lines[:-1], "line", header), separator


def _read_sheet(data: bytes, path: Path, sheet: str | int | None, notes: list[str]) -> list[Any]:
    pandas = _require("pandas")
    _require("openpyxl")
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
            sheets = pandas.read_excel(
                io.BytesIO(data), sheet_name=None, header=None, dtype=object, na_filter=False
            )
    except ImportError as error:
        raise DataError(f"Save {path} as .xlsx, or install its reader. {error}") from error
    except Exception as error:  # each layer of a damaged workbook has an error of its own
        raise DataError(f"{path} is not a workbook that can be read: {error}") from error

    names = list(sheets)
    if sheet is None:
        sizes = {name: int((cells != "").to_numpy().sum()) for name, cells in sheets.items()}
        sheet = next(name for name in names if 2 * sizes[name] >= max(sizes.values()))
        if others := [quote(name) for name in names if sizes[name] and name != sheet]:
            notes.append(f"Read sheet {quote(sheet)}; sheet= (--sheet) picks {listing(others)}.")
    elif sheet not in names:
        numbered = {str(number): name for number, name in enumerate(names, 1)}
        if str(sheet) not in numbered:
            raise DataError(
                f"{path} has no sheet {sheet!r}, only {listing(map(quote, names), 30)}."
            )
        sheet = numbered[str(sheet)]
    # True equals 1 in Python, and the two must stay apart when equal cells are merged.
    rows = sheets[sheet].to_numpy().tolist()
    return [[str(cell) if isinstance(cell, bool) else cell for cell in row] for row in rows]


def _read_parquet(data: bytes, path: Path) -> Any:
    pandas, pyarrow = _require("pandas"), _require("pyarrow")
    try:
        frame = pandas.read_parquet(io.BytesIO(data))
        frame = frame.reset_index(drop=not any(frame.index.names))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise DataError(f"{path} is not a Parquet file that can be read: {error}") from error
    frame.index = pandas.RangeIndex(1, len(frame) + 1, name="row")
    return frame


def _find_sentinels(columns: list[Column], hints: Hints, notes: list[str]) -> list[str]:
    """Codes for a missing reading: -999 or -200, far below the rest wherever they occur."""
    holders: dict[str, list[Column]] = {}
    for column in columns:
        matches = (_SENTINEL.fullmatch(text) for text in map(str, column.values) if "-" in text)
        for code in {match[1] for match in matches if match}:
            holders.setdefault(code, []).append(replace(column, hints=hints))
    codes = []
    for code, found in holders.items():
        # A round number can be a true loss, so several columns must share it.
        if len(found) >= (1 if code.startswith("-999") else 3) and all(
            _stands_apart(float(code), column) for column in found
        ):
            codes.append(code)
            notes.append(
                f"Read {code} as a blank, as it lies far below every other value of "
                f"{listing(quote(column.name) for column in found)}. "
                f"If it is a true value, pass {option('missing', [''])}."
            )
    return codes


def _stands_apart(code: float, column: Column) -> bool:
    try:
        numbers = Numbers(column).values()
    except DataError:  # reported if the column is used
        return False
    others = numbers[~np.isnan(numbers) & (numbers != code)]
    return bool(np.all(others > code / 4))
