"""Cutting text into rows and fields."""

import csv
import io
import re
from functools import partial
from itertools import takewhile

from catenary.errors import DataError
from catenary.tables.hints import listing, option
from catenary.tables.reading.extras import require_module
from catenary.tables.reading.grid import WORD, Dialect, Grid, classify, spread

_SEPARATORS = ["\t", ";", "|", ",", " "]  # the later ones also occur within fields
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?(?=[\r\n])')
_NUMBER = re.compile(
    r"[-+]?([.,]?\d[\d.,]*([ed]?[-+]?\d+)?|nan?|inf)|\d+[-/.]\d+[-/.]\d+([ t][\d:.]+)?|\d+:[\d:.]+",
    re.IGNORECASE,
)
_LABEL = re.compile(r"[^\t;|,:=]*")
_END_COMMENT = re.compile(r"(?<=\d)[ \t]+#\s.*")
# Numbers of a fixed width may touch, as in 1.50-2.25 and 1.5E+00-2.2E-01.
_TOUCHING = re.compile(r"-(?<=\d-)(?=\d*\.\d+(?![\d.]*[a-cf-z]))")
_NAMES_LABEL = re.compile(r"(data|columns?|fields|names|variables) ?[:=]\s*", re.IGNORECASE)
# A name between spaces, with the unit that follows it: time (s), U [V], t / s.
_SPACED_NAME = re.compile(r'"[^"]*"|[(\[]\S*|\S+(?: ?\([^()]*\)| ?\[[^][]*\]| / \S+)*(?!\S)|\S+')


def read_delimited(text: str, separator: str | None) -> Grid:
    """The text's cells. The separator is found unless it is given."""
    text = text.replace("\0", "").removesuffix("\x1a")  # fixed-width padding, and DOS's end of file
    if declared := _SEPARATOR_LINE.match(text):  # Excel's own convention
        text, separator = text[declared.end() :], separator or declared[1]
    lines = io.StringIO(text, newline="").readlines()
    marks = _comment_marks(lines)
    plain = [x for x in (lines[k].strip("\r\n ") for k in spread(len(lines))) if x.strip()]
    plain = [line for line in plain if not line.startswith(tuple(marks))] or plain
    separator = _SEPARATOR_NAMES.get(separator or "", separator) or _find_separator(plain)
    if len(separator) != 1 or separator in '"\r\n':
        raise DataError(f"The separator must be one character, tab or space, not {separator!r}.")

    rows, starts = _split(lines, separator, marks)
    if separator == "\t" and _tabs_only_align(rows, marks):
        rows = [tuple(cell for cell in row if cell.strip()) for row in rows]
    split = partial(_split_names, lines, separator, marks)
    return Grid(rows, starts, Dialect(separator, marks, split, lambda k: lines[k - 1][0] == '"'))


def _comment_marks(lines: list[str]) -> str:
    """`#`, and the marks of other languages if the file starts with comments in them."""
    top = list(takewhile(re.compile(r"\s*([#%!@]|//|[;*] \S)").match, lines))
    # A header may start with such a sign too, as in `%T,time`.
    is_header = len(top) == 1 and re.search(r"[,;\t]", top[0].lstrip()[1:])
    return "#" if is_header else "".join({"#", *(line.lstrip()[0] for line in top)})


def _find_separator(lines: list[str]) -> str:
    """What lies between numbers or, in a file with few of those, what CleverCSV finds."""
    votes = {x: [line for line in lines if _is_between_numbers(x, line)] for x in _SEPARATORS}
    separator = max(votes, key=lambda x: len(votes[x]))
    if separator == " " and all("\t" in x for x in votes[" "]):  # the spaces lie within fields
        separator, votes["\t"] = "\t", votes[" "]
    if len(votes[separator]) < min(2, len(lines)):
        detector = require_module("clevercsv").Detector()
        dialect = detector.detect("\n".join(lines[:100])[:30_000], delimiters=_SEPARATORS)
        if dialect is None and lines:
            raise DataError(
                f"The file's separator is unclear. Name it: {option('separator', ';')}."
            )
        separator = (dialect and dialect.delimiter) or ","
    pairs = [k for k, line in enumerate(lines, 1) if re.fullmatch(r"-?\d+,\d+", line)]
    is_column = all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in lines[1:])
    if separator == "," and pairs and is_column and "," not in lines[0]:
        raise DataError(
            f"There is one name above lines {listing(pairs)}, which may hold one number or two. "
            f"Pass {option('separator', ';')} for one, or {option('separator', ',')} for two."
        )
    return separator


def _is_between_numbers(separator: str, line: str) -> bool:
    """Whether it cuts the line into two numbers or more, and at most one label."""
    fields = line.split(None if separator == " " else separator, 50)[:50]
    fields = [field for field in (x.strip(' "') for x in fields) if field]
    if separator == " " and any(field.endswith(",") for field in fields):
        return False
    others = [field for field in fields if not _NUMBER.fullmatch(field)]
    is_label = all(_LABEL.fullmatch(x) and not re.search(r"\d +-?\d", x) for x in others)
    return len(fields) - len(others) > 1 and len(others) < 2 and is_label


def _split(lines: list[str], separator: str, marks: str) -> tuple[list[tuple[str, ...]], list[int]]:
    """The rows, and the line on which each starts."""
    rows, starts = [], [1]
    # A line that continues a quoted field must stay as it is.
    prepared = (
        _prepare(line, separator, marks) if number == starts[-1] else line
        for number, line in enumerate(lines, 1)
    )
    reader = csv.reader(prepared, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            rows.append(tuple(row))  # the garbage collector soon stops visiting tuples of text
            starts.append(reader.line_num + 1)
    except csv.Error as error:
        raise DataError(
            f"The row that starts on line {starts[-1]} has an unmatched quote or an overlong field "
            f"({error}). Correct it, or check the separator, which was taken to be {separator!r}."
        ) from error
    return rows, starts[:-1]


def _prepare(line: str, separator: str, marks: str) -> str:
    """A row's first line, as the `csv` module can read it."""
    if '"' not in line:
        line = _END_COMMENT.sub("", line) if "#" in line else line
        return " ".join(_TOUCHING.sub(" -", line).split()) if separator == " " else line
    is_closed = line.count('"') % 2 == 0
    # Comments, and prose between spaces, need not follow the rules of CSV.
    if separator == " " or line.lstrip().startswith(tuple(marks)):
        try:
            list(
                csv.reader([line.strip()], delimiter=separator, skipinitialspace=True, strict=True)
            )
        except csv.Error:
            if is_closed or not line.startswith('"'):  # else it goes on in the next line
                return line.replace('"', "")
    return line.replace("\t", " ").strip() if separator == " " and is_closed else line


def _tabs_only_align(rows: list[tuple[str, ...]], marks: str) -> bool:
    """Whether rows have different numbers of tabs, but all the same number of values."""
    sample = (rows[k] for k in spread(len(rows)))
    table = [row for row in sample if len(row) > 1 and not row[0].startswith(tuple(marks))]
    shapes = {tuple(bool(cell.strip()) for cell in row) for row in table}
    shapes = {shape for shape in shapes if sum(shape) > 1 or shape[0] == shape[-1]} or shapes
    is_named = bool(table) and all(classify(cell) == WORD for cell in table[0] if cell)
    is_ragged = len({len(shape) for shape in shapes}) > 1 or (len(shapes) == 1 and not is_named)
    return is_ragged and len({sum(shape) for shape in shapes}) == 1


def _split_names(
    lines: list[str], separator: str, marks: str, line: int, count: int
) -> list[str] | None:
    """A line's names, where the separator alone may not tell them apart.

    A comment's names are written by hand, with any separator. Between spaces, a name may be
    followed by its unit, or hold single spaces where wider gaps part the names.
    """
    text = lines[line - 1].strip("\r\n ")
    is_comment = text.startswith(tuple(marks))
    if not is_comment and separator != " " and (separator != "\t" or "\t" in text):
        return None
    text = text.lstrip(marks.replace("@", "") + " \t") if is_comment else text
    if label := _NAMES_LABEL.match(text):
        text = text[label.end() :]
    delimited = [text.split(x) for x in dict.fromkeys([separator, *_SEPARATORS]) if x != " "]
    spaced = [re.split(r"\s\s+", text), _SPACED_NAME.findall(text)]
    ways = [[name.strip(' \t"') for name in way] for way in (*delimited, *spaced)]
    usual = ways[-1] if separator == " " else ways[0] if is_comment else None
    return next((way for way in ways if len(way) == count), usual)
