"""The columns of pandas, Dask, polars and pyarrow frames, matched by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from catenary.errors import DataError

Names: TypeAlias = tuple[str, ...]


def column_names(frame: Any) -> Names | None:
    """A frame's names as distinct text, so that a file can hold them whatever their type."""
    return _distinct(_labels(frame)) or None


def numbered(count: int) -> Names:
    """The names that pandas gives to columns that have none."""
    return tuple(map(str, range(count)))


def is_numbered(frame: Any) -> bool:
    labels = _labels(frame)
    return bool(labels) and all(type(_plain(x)) is int and x == k for k, x in enumerate(labels))


def are_default(names: Names) -> bool:
    """Whether pandas or polars made these names up."""
    return all(name in (str(k), f"column_{k}") for k, name in enumerate(names))


def is_row(x: Any, names: Names | None) -> bool:
    """Whether `x` is a series that holds one row of a frame with these names."""
    return len(names or ()) > 1 and hasattr(type(x), "iat") and x.ndim == 1


def positions(given: Any, wanted: Names | None, name: str, row: bool = False) -> list[int] | None:
    """Where each wanted column is in a frame, or in a `row` of one. None means as they stand."""
    labels = list(given.index) if row else _labels(given)
    if not wanted or not labels or (names := _distinct(labels)) == wanted:
        return None
    places = {text: k for k, text in enumerate(names)}
    absent = [text for text in wanted if text not in places]
    if are_default(names) and (absent or are_default(wanted)):
        return None
    if len(absent) == len(wanted) and are_default(wanted):
        return None
    if absent:
        raise DataError(
            f"{name} lacks the columns {absent}, which the model was fitted on. Add or rename them."
        )
    found = [places[text] for text in wanted]
    unused = {repr(labels[k]) for k in set(places.values()).difference(found)}
    if repeated := unused.intersection(repr(labels[k]) for k in found):
        raise DataError(f"{name} has several columns named {min(repeated)}. Keep one of them.")
    return found


def taken(given: Any, places: Sequence[int] | None) -> Any:
    """Those columns of a frame or a matrix, or those entries of a row."""
    if places is None:
        return given
    if hasattr(type(given), "iloc"):
        return given.iloc[places] if given.ndim == 1 else given.iloc[:, places]
    if hasattr(type(given), "column_names"):
        return given.select(places)
    return given[:, places]


def in_order(X: Any, wanted: Names | None) -> Any:
    """The inputs in the order of training."""
    return taken(X, positions(X, wanted, "X", is_row(X, wanted))) if wanted else X


def _labels(frame: Any) -> list[Any]:
    # Asking the type keeps a column or a row label from passing for the attribute.
    if hasattr(type(frame), "column_names"):  # pyarrow, whose `columns` are the data
        return list(frame.column_names)
    is_frame = hasattr(type(frame), "columns") and getattr(frame, "ndim", 2) == 2
    return list(frame.columns) if is_frame else []


def _distinct(labels: list[Any]) -> Names:
    """Text stays as it is, unless it repeats. The number 1 yields to the text "1"."""
    texts = {label for label in labels if isinstance(label, str)}
    if len(texts) == len(labels):
        return tuple(labels)
    names: dict[str, None] = {}
    counts: Counter[str] = Counter()
    for label in labels:
        name = text = str(_plain(label))
        is_own = isinstance(label, str)
        while name in names or (name in texts and not is_own):
            counts[text] += 1
            name, is_own = f"{text} ({counts[text] + 1})", False
        names[name] = None
    return tuple(names)


def _plain(label: Any) -> Any:
    """Equal labels, such as 400, 400.0 and NumPy's 400, come out the same."""
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    label = label.item() if isinstance(label, np.generic) else label
    return int(label) if isinstance(label, float) and label.is_integer() else label
