"""Reading one sheet of a workbook, as its owner sees it."""

import io
import re
import warnings
from datetime import datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from catenary.errors import DataError
from catenary.tables.hints import listing, quote
from catenary.tables.reading.extras import require_module

# The calculation engine that openpyxl and XlsxWriter claim, though they have none.
_SCRIPTED = 124519

Cells = dict[tuple[int, int], Any]  # by row and column, from 1
Addresses = dict[int, str]  # of a formula without a result, in each row that has one


def read_sheet(
    data: bytes, path: Path, sheet: str | int | None, notes: list[str]
) -> tuple[list[list[Any]], Addresses]:
    """The rows of the named or numbered sheet, or of the first visible one among the fullest."""
    choose = partial(_choose, path=path, wanted=sheet, notes=notes)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles
            if path.suffix.lower() in (".xls", ".ods"):
                cells, uncalculated = _read_older(data, path, choose), Addresses()
            else:
                cells, uncalculated = _read_xlsx(data, choose)
    except (DataError, ImportError, MemoryError):
        raise
    except Exception as error:  # each layer of a damaged workbook has an error of its own
        raise DataError(f"{path} is not a workbook that can be read: {error}") from error

    height, width = (max(sizes) for sizes in zip((0, 0), *cells, strict=True))
    rows: list[list[Any]] = [[] for _ in range(height)]
    # A clock's format shows elapsed time too, but only until the first day has passed.
    elapsed = {column for (_, column), cell in cells.items() if isinstance(cell, timedelta)}
    for (row, column), cell in cells.items():
        if isinstance(cell, time) and column in elapsed:
            cell = datetime.combine(datetime.min, cell) - datetime.min
        rows[row - 1] = rows[row - 1] or [""] * width
        # True equals 1 in Python, and the two must stay apart when equal cells are merged.
        rows[row - 1][column - 1] = str(cell) if isinstance(cell, bool) else cell
    return rows, uncalculated


def _read_xlsx(data: bytes, choose: partial[str]) -> tuple[Cells, Addresses]:
    openpyxl = require_module("openpyxl")
    book = openpyxl.load_workbook(io.BytesIO(data), keep_links=False)
    # `iter_rows` would create every cell up to the last one that has a format.
    filled = {
        sheet.title: [cell for cell in sheet._cells.values() if cell.value not in (None, "")]
        for sheet in book.worksheets
    }
    sizes = {name: len(filled[name]) * (book[name].sheet_state == "visible") for name in filled}
    name = choose(sizes)
    cells, uncalculated = filled[name], {}
    if formulas := [cell.coordinate for cell in cells if cell.data_type == "f"]:
        results = openpyxl.load_workbook(io.BytesIO(data), data_only=True, keep_links=False)[name]
        cells = [results[cell.coordinate] for cell in cells]
        found = [results[address] for address in formulas]
        # XlsxWriter stores 0 as every result. An empty text has a type of its own.
        is_faked = book.calculation.calcId == _SCRIPTED and all(x.value == 0 for x in found)
        for cell in reversed(found):
            if is_faked or (cell.value is None and cell.data_type == "n"):
                uncalculated[cell.row], cell.value = cell.coordinate, None

    values = {(x.row, x.column): _value(x, book.epoch) for x in cells if x.value not in (None, "")}
    for merged in book[name].merged_cells.ranges:
        if (value := values.get((merged.min_row, merged.min_col))) is not None:
            values |= dict.fromkeys(merged.left, value)
    return values, uncalculated


def _value(cell: Any, epoch: datetime) -> Any:
    """A cell's value, where its format tells a date or an elapsed time from a moment."""
    value = cell.value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if not isinstance(value, datetime):
        return value
    shown = re.sub(r'\[.*?\]|".*?"', "", cell.number_format).lower()
    if not re.search("[dy]", shown) and "h" in shown and value.year < epoch.year + 5:
        days = require_module("openpyxl.utils.datetime").to_excel(value, epoch)
        return timedelta(milliseconds=round(days * 86_400_000))
    return value.date() if "h" not in shown and value.time() == time() else value


def _read_older(data: bytes, path: Path, choose: partial[str]) -> Cells:
    try:
        sheets = require_module("pandas").read_excel(
            io.BytesIO(data), sheet_name=None, header=None, dtype=object, na_filter=False
        )
    except ImportError as error:
        raise DataError(f"Save {path} as .xlsx, or install its reader. {error}") from error
    frame = sheets[choose({name: (x != "").to_numpy().sum() for name, x in sheets.items()})]
    return {(i + 1, j + 1): x for (i, j), x in frame.stack().items() if x != ""}


def _choose(sizes: dict[str, int], path: Path, wanted: str | int | None, notes: list[str]) -> str:
    if wanted is None:
        name = next(name for name in sizes if 2 * sizes[name] >= max(sizes.values()))
        if others := [quote(other) for other in sizes if sizes[other] and other != name]:
            notes.append(f"Read sheet {quote(name)}; sheet= (--sheet) picks {listing(others)}.")
        return name
    names = {str(number): name for number, name in enumerate(sizes, 1)} | {x: x for x in sizes}
    if str(wanted) not in names:
        raise DataError(f"{path} has no sheet {wanted!r}, only {listing(map(quote, sizes), 30)}.")
    return list(sizes)[wanted - 1] if isinstance(wanted, int) else names[wanted]
