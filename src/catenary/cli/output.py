"""Printing. Nothing here is read as markup, and control characters are shown, not sent."""

from __future__ import annotations

import contextlib
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text


def plain(thing: object, style: str = "") -> Text:
    """Text that can neither style itself nor drive the terminal."""
    shown = (
        ascii(c)[1:-1] if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Cs") else c
        for c in str(thing)
    )
    return Text("".join(shown), style)


def say(message: object = "", style: str = "", stderr: bool = False) -> None:
    Console(stderr=stderr).print(plain(message, style), soft_wrap=True)


def warn(message: str) -> None:
    """`main` prints warnings on standard error, each once."""
    warnings.warn(message, stacklevel=1)


def heading(title: str, stderr: bool = False) -> None:
    say(f"\n{title}", "bold", stderr)


@contextlib.contextmanager
def working(task: str) -> Iterator[None]:
    """A spinner, on a terminal."""
    console = Console(stderr=True)
    with console.status(plain(task)) if console.is_terminal else contextlib.nullcontext():
        yield


def show_importances(columns: Sequence[str], shares: Sequence[float]) -> None:
    """The columns with at least half a percent of the importance, largest first."""
    heading("Columns that mattered, by share of the predictions' variance")
    ranked = sorted(zip(shares, columns, strict=True), reverse=True)[:20]
    grid([(name, f"{share:.2f}") for share, name in ranked if share > 0.005], right=(1,))


def grid(
    rows: Iterable[Sequence[object]],
    header: Sequence[str] = (),
    right: Collection[int] = (),
    stderr: bool = False,
) -> None:
    """Aligned columns, of which those numbered in `right` are set flush right."""
    table = Table(box=None, show_header=bool(header), header_style="dim")
    for row in rows:
        table.add_row(*map(plain, row))
    for k, column in enumerate(table.columns):
        column.header = plain(header[k]) if header else ""
        column.justify, column.overflow = "right" if k in right else "left", "fold"
    Console(stderr=stderr).print(table)
