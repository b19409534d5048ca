"""Finding the codes, such as -999, that instruments write for a missing reading."""

import re
from dataclasses import replace

import numpy as np

from catenary.errors import DataError
from catenary.tables.columns import Column
from catenary.tables.hints import Hints, listing, option, quote
from catenary.tables.numbers import Numbers

_SENTINEL = re.compile(r"(-(?:9{2,}|[1-9]00+))(?:[.,]0+)?")


def find_sentinels(columns: list[Column], hints: Hints, notes: list[str]) -> list[str]:
    """The codes that lie far below the other values wherever they occur."""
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
