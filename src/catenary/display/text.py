"""Users' text and numbers, made fit to print, and tables of them."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

_MAX_LABEL = 44


def shortened(text: str, length: int = _MAX_LABEL) -> str:
    """Users' text on one short line, with escapes for what a terminal or XML would act on."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: length + 1])
    return shown if len(shown) <= length else shown[: length - 3] + "..."


def literal(text: str) -> str:
    """Text that matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def width_of(text: str) -> int:
    """In the columns of a font of fixed width."""
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def number_text(count: int | None) -> str:
    return "?" if count is None else f"{count:,}"


def counted(count: int | None, noun: str) -> str:
    return f"{number_text(count)} {noun}{'' if count == 1 else 's'}"


class Readout(str):
    """Text that a REPL or a notebook shows as `print` would, without quotes and escapes."""

    def __repr__(self) -> str:
        return str(self)


def aligned(rows: Sequence[Sequence[str]], sides: str = "", rules: Sequence[int] = ()) -> list[str]:
    """The lines of a table, with a rule above each row in `rules`.

    `sides` has "<" or ">" for each column. By default only the first is aligned on the left.
    """
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    sides, lines = sides or "<" + ">" * (len(widths) - 1), []
    for k, row in enumerate(rows):
        cells = zip(row, sides, widths, strict=True)
        if k in rules:
            lines.append("  ".join("-" * width for width in widths))
        lines.append("  ".join(f"{x:{side}{n + len(x) - width_of(x)}}" for x, side, n in cells))
    return [line.rstrip() for line in lines]
