"""Reading the column to be predicted, as numbers or as labels."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from catenary.display.text import counted
from catenary.errors import DataError
from catenary.tables import kinds
from catenary.tables.columns import Column, Floats, Mask, label, single_column
from catenary.tables.encoding import spellings
from catenary.tables.hints import DecimalMark
from catenary.tables.numbers import Numbers

TargetKind = Literal["numbers", "labels"]

_MOST_NUMBERED_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Target:
    """A target column. `values` has an entry for each row that `present` marks."""

    kind: TargetKind
    values: NDArray[Any]
    present: Mask
    description: str


def read_target(
    values: Any,
    kind: TargetKind | None = None,
    *,
    decimal: DecimalMark | None = None,
    missing: Iterable[object] = (),
) -> Target:
    """Read a series, a 1-D array or a list as float64 numbers or as labels.

    Without `kind`, text and booleans are labels, and so are whole numbers that take two values, or
    up to ten consecutive ones that recur. Labels keep their type, and text loses its stray spaces.

    >>> target = read_target(["1,5", "?", "2,25"])
    >>> target.kind, target.values.tolist(), target.present.tolist()
    ('numbers', [1.5, 2.25], [True, False, True])
    """
    if kind not in (None, "numbers", "labels"):
        raise DataError(f"A target's kind is 'numbers' or 'labels', not {kind!r}.")
    column = single_column(values)
    column = replace(column, hints=column.hints.with_options(decimal, missing=missing))
    if kind is None and column.name in column.hints.categorical:
        kind = "labels"
    if kind == "labels":
        return _labels(column)

    if kind is None:
        typed = spellings.typed(column)
    else:
        typed = kinds.type_column(replace(column, declared_category=False))
    if kind is None and typed.kind in ("category", "boolean"):
        return _labels(column, typed.remark)
    if typed.kind in ("number", "boolean") and typed.reader:
        reader = typed.reader
    else:
        reader = Numbers(column)
        if (strays := kinds.stray_values(column, reader)).any():
            raise column.error(f"must hold numbers, but has {column.cite(int(strays.argmax()))}.")
    numbers = reader.values()
    if kind is None and _are_classes(column.per_row(numbers)):
        return _labels(column, typed.remark, absent=np.isnan(numbers))
    numbers = column.per_row(numbers)
    present = ~np.isnan(numbers)
    return _target(column, "numbers", numbers[present], present, "numbers", typed.remark)


def _are_classes(numbers: Floats) -> bool:
    present = numbers[~np.isnan(numbers)]
    distinct = np.unique(present)
    if not 2 <= len(distinct) <= _MOST_NUMBERED_CLASSES or np.any(distinct % 1):
        return False
    if len(distinct) == 2:
        return len(present) > 2
    return len(present) >= 5 * len(distinct) and bool(np.all(np.diff(distinct) == 1))


def _labels(column: Column, remark: str = "", absent: Mask | None = None) -> Target:
    factored = column.factored()
    merged, typos = spellings.merged_labels(factored)
    # `absent` comes with labels that were read as numbers, among which 1.0 is 1.
    names = np.array(merged if absent is None else list(map(label, merged)), object)
    present = factored.per_row(names != "")
    if absent is not None:
        present &= ~column.per_row(absent)
    if column.codes is None:
        Numbers(column).values()  # refuses infinity
        labels = column.values[present]
    elif any(isinstance(value, str) for value in column.values):
        if spellings.typed(column).kind == "boolean":  # beside yes, even No and NO are one class
            usual = {label(name).lower(): label(name) for name in names[np.argsort(column.counts)]}
            names = np.array([usual[label(name).lower()] for name in names], object)
        labels = column.per_row(names)[present]
    else:
        labels = np.array(column.per_row(column.values)[present].tolist())
    classes = len(set(factored.per_row(names)[present]))
    return _target(column, "labels", labels, present, counted(classes, "label"), remark, typos)


def _target(
    column: Column, kind: TargetKind, values: NDArray[Any], present: Mask, *remarks: str
) -> Target:
    if not present.any():
        raise column.error("has no values.")
    facts = list(remarks)
    if not present.all():
        row = int(np.argmin(present))
        first = column.cite(row if column.codes is None else int(column.codes[row]))
        facts.append(f"no value in {counted(int((~present).sum()), 'row')}, such as {first}")
    return Target(kind, values, present, spellings.joined(*facts))
