"""What is known of a table's spelling before its columns are read, and how to talk about it."""

import functools
import json
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

from catenary.errors import DataError

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]

_ATTRIBUTE = "catenary"


@dataclass(frozen=True)
class Hints:
    """The user's options, then what the table as a whole shows.

    A spelling such as 1,234 or 01/02/2024 is settled by the option, else by the rest of its
    column, else by what is usual in the table.
    """

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    missing: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    usual_decimal: DecimalMark | None = None
    usual_date_order: DateOrder | None = None
    separator: str | None = None
    named: bool = True
    # By column, as JSON text: pandas would copy a container each time that it gives a column.
    units: str = "{}"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise DataError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, "dmy", "mdy", "ymd"):
            raise DataError(f"The date order must be dmy, mdy or ymd, not {self.date_order!r}.")

    def with_options(
        self,
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        missing: Iterable[object] | None = None,
        categorical: Iterable[object] = (),
        keep: Iterable[object] = (),
    ) -> Self:
        """Add the options of one call."""
        return replace(
            self,
            decimal=decimal or self.decimal,
            date_order=date_order or self.date_order,
            missing=_extended(self.missing, missing),
            categorical=_extended(self.categorical, categorical),
            keep=_extended(self.keep, keep),
        )

    def unit_under(self, name: str) -> str:
        """What a row of units under the header says of a column."""
        return _parsed(self.units).get(name, "")

    def attach(self, frame: Any) -> None:
        """Store the hints on a pandas frame, which passes them on to its slices and columns."""
        frame.attrs = {_ATTRIBUTE: asdict(self)}

    @classmethod
    def attached(cls, frame: Any) -> Self | None:
        """The hints that `attach` stored, if any."""
        stored = getattr(frame, "attrs", {}).get(_ATTRIBUTE)
        return None if stored is None else cls(**stored)


@functools.lru_cache(maxsize=4)
def _parsed(text: str) -> dict[str, str]:
    return dict(json.loads(text))


def _extended(texts: Iterable[str], more: object) -> tuple[str, ...]:
    if more is None:
        return tuple(texts)
    items = more if isinstance(more, Iterable) and not isinstance(more, str) else [more]
    return tuple(dict.fromkeys([*texts, *(tidy(str(item)) for item in items)]))


def tidy(text: str) -> str:
    """Text with single spaces, composed accents, and no padding or invisible marks."""
    text = " ".join(text.replace("\0", "").split())
    return text if text.isascii() else unicodedata.normalize("NFC", text).strip("\ufeff\u200b ")


def find_name(name: object, names: Sequence[str]) -> int:
    """The position of a column's name. Spacing does not matter, nor case where that is clear."""
    wanted = tidy(str(name))
    if wanted in names:
        return names.index(wanted)
    alike = [i for i, other in enumerate(names) if other.casefold() == wanted.casefold()]
    if len(alike) != 1:
        raise DataError(
            f"The table has no column {wanted!r}. Its columns are {listing(map(quote, names), 30)}."
        )
    return alike[0]


def option(name: str, value: object) -> str:
    """An option as a message suggests it, for Python and for the command line."""
    word = value[0] if isinstance(value, list) else value
    return f"{name}={value!r} (--{name.replace('_', '-')} {shlex.quote(str(word))})"


def quote(value: object) -> str:
    """A user's value, short enough for a message and with no control character."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    every = list(items)
    rest = f" and {len(every) - limit:,} more" if len(every) > limit else ""
    return ", ".join(map(str, every[:limit])) + rest
