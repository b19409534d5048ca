"""A fitted map from a table's columns to a matrix of finite numbers."""

import json
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self, get_args

import numpy as np

from catenary.display.text import counted
from catenary.engines.inputs import unmasked
from catenary.errors import DataError
from catenary.tables.columns import Column, Floats, Frame, label
from catenary.tables.encoding.cells import Cells, RowEncoder
from catenary.tables.encoding.features import (
    Category,
    Feature,
    LeftOut,
    Quantity,
    Report,
    Role,
    Slot,
    learn,
)
from catenary.tables.encoding.records import from_plain, to_plain
from catenary.tables.hints import DateOrder, DecimalMark, Hints, find_name, listing, quote
from catenary.tables.kinds import with_habits

_BLOCK_BYTES = 1 << 19  # the matrix is filled in blocks of rows that stay in the cache
_FEW_ROWS = 48  # are quicker cell by cell
_REMEMBERED_LAYOUTS = 64


@dataclass(frozen=True)
class Encoding:
    """How to turn a table into a matrix: continuous numbers, then 0/1 flags, then integer codes.

    >>> encoding = Encoding.infer([["1,5", "red"], ["?", "blue"], ["2,5", "red"]])
    >>> encoding.encode([["3,25", "blue"], ["", "red"]]).tolist()
    [[3.25, 0.0, 1.0], [2.0, 1.0, 0.0]]
    >>> print(encoding.describe())
    '0': numbers, with decimal commas, with blanks
    '1': 2 categories: 'red', 'blue'
    """

    features: tuple[Feature, ...]
    """One for each column of the training table, in its order."""
    named: bool
    """Whether the training table's columns had names."""
    missing: tuple[str, ...] = ()
    separator: str | None = None

    @classmethod
    def infer(
        cls,
        frame: Any,
        *,
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        missing: Iterable[object] = (),
        categorical: Iterable[object] = (),
        keep: Iterable[object] = (),
        max_one_hot: int = 16,
        min_count: int = 3,
    ) -> Self:
        """Learn an encoding from a pandas or Polars frame, a 2-D array or a list of rows.

        `decimal` and `date_order` settle ambiguous spellings, and `missing` lists further values
        that mean a blank. The columns in `categorical` are read as labels, and those in `keep` are
        used even if they look like identifiers; an array's columns go by position. A frame from
        `read_table` brings the options that it was read with.

        Up to `max_one_hot` categories get a flag each. Beyond that, those with fewer than
        `min_count` rows are pooled, and if too many still remain, the column becomes a code.
        """
        table = _frame(frame)
        names = table.names
        if not table.rows or not names:
            lack, noun = ("columns", "feature") if table.rows else ("rows of data", "sample")
            raise DataError(  # the second half is in the words that scikit-learn expects
                f"The table has no {lack}: 0 {noun}(s) (shape=({table.rows}, {len(names)})) "
                "while a minimum of 1 is required."
            )
        hints = table.hints.with_options(decimal, date_order, missing)
        asked = Hints().with_options(categorical=categorical, keep=keep)
        hints = hints.with_options(
            categorical=[names[find_name(name, names)] for name in asked.categorical],
            keep=[names[find_name(name, names)] for name in asked.keep],
        )
        columns = _with_habits(table, [table.column(k, hints) for k in range(len(names))])
        features = tuple(
            learn(
                column,
                leads_table=position == 0 and len(names) > 2,
                max_one_hot=max_one_hot,
                min_count=min_count,
            )
            for position, column in enumerate(columns)
        )
        encoding = cls(features, hints.named, hints.missing, hints.separator)
        return encoding._usable(f" in {counted(table.rows, 'sample')}")

    def without(self, reasons: Mapping[str, str]) -> Self:
        """The same encoding, with these columns left out for these reasons."""
        features = (
            LeftOut(x.name, reasons[x.name]) if x.name in reasons else x for x in self.features
        )
        return replace(self, features=tuple(features))._usable()

    def _usable(self, where: str = "") -> Self:
        if not self._used:
            reasons = listing(f"{quote(each.name)} is {each.describe()}" for each in self.features)
            raise DataError(f"No column can serve as a feature{where}: {reasons}.")
        return self

    def encode(
        self, frame: Any, *, report: Report = warnings.warn, owner: str = "the model"
    ) -> Floats:
        """The table as a new C-contiguous float64 matrix, with every entry finite.

        Columns are matched by name, or by position where either table has no names. A stray word
        among numbers or dates is read as a blank, and `report` is told. Errors name the `owner`.
        """
        return self.encode_and_flag(frame, report, owner)[0]

    def encode_and_flag(self, frame: Any, report: Report, owner: str) -> tuple[Floats, Cells]:
        """The matrix, and the blanks and new categories of which training had none."""
        # A dict that has come before, as in a server, need not become a table.
        known = type(frame) is dict and self._row_encoders.get((tuple(frame), True, True))
        if known and (found := known([tuple(frame.values())])):
            return found
        table = _frame(frame)
        key = table.names, table.hints.named, table.attached is None
        if (by_rows := self._row_encoders.get(key)) is None:
            if len(self._row_encoders) >= _REMEMBERED_LAYOUTS:
                self._row_encoders.clear()
            by_rows = RowEncoder(self._used, self._match(table, owner), self._order, self.missing)
            self._row_encoders[key] = by_rows
        rows = None if table.attached else table.cells(_FEW_ROWS)
        return (rows and by_rows(rows)) or self._by_columns(table, by_rows.positions, report)

    def _by_columns(
        self, table: Frame, positions: list[int], report: Report
    ) -> tuple[Floats, Cells]:
        hints = table.hints.with_options(missing=self.missing)
        # Another separator means another program, whose decimal mark may differ too.
        same_source = None in (hints.separator, self.separator) or hints.separator == self.separator
        columns = [table.column(position, hints) for position in positions]
        pairs = zip(self._used.values(), columns, strict=True)
        if any(isinstance(feature, Quantity) and x.codes is not None for feature, x in pairs):
            columns = _with_habits(table, columns)
        parts: list[Floats] = []
        unseen: Cells = []
        for (number, feature), column in zip(self._used.items(), columns, strict=True):
            if isinstance(feature, Quantity) and not same_source:
                feature = replace(feature, decimal=None)
            values, new = feature.encode(column, report)
            parts += values
            unseen += [(number, new)] if new.any() else []

        matrix = np.empty((table.rows, self.width))
        step = max(_BLOCK_BYTES // (8 * self.width), 1024)
        for start in range(0, table.rows, step):
            rows = slice(start, start + step)
            matrix[rows] = np.array([parts[i][rows] for i in self._order], np.float64).T
        return matrix, unseen

    @cached_property
    def _used(self) -> dict[int, Quantity | Category]:
        return {k: x for k, x in enumerate(self.features) if not isinstance(x, LeftOut)}

    @cached_property
    def _row_encoders(self) -> dict[object, RowEncoder]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {x.name: getattr(self, x.name) for x in fields(self)}  # without the caches

    def _match(self, table: Frame, owner: str) -> list[int]:
        """Where the table has each column that is used."""
        used = list(self._used)
        if not (self.named and table.hints.named):
            if len(table.names) == len(self.features):
                return used
            # A file without a header may still hold its target, as the training file did.
            if self.named or table.hints.named or table.attached is None:
                raise DataError(  # in the words that scikit-learn expects
                    f"X has {len(table.names)} features, but {owner} is expecting "
                    f"{len(self.features)} features as input. Without names on both tables, "
                    "columns are matched by position."
                )
        exact = {name: position for position, name in enumerate(table.names)}
        names = [self.features[i].name for i in used]
        # A name that training knew exactly cannot stand in for another that differs by case.
        for name in [x for x in names if x not in exact]:
            same_number = (x for x in table.names if label(x) == label(name))  # 400 and 400.0
            position = find_name(next(same_number, name), table.names)
            if table.names[position] in self.columns:
                raise DataError(f"The table has no column {quote(name)}.")
            exact[name] = position
        return [exact[name] for name in names]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The names of the training table's columns, with those that were left out."""
        return tuple(feature.name for feature in self.features)

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for each column that is not used."""
        return {each.name: each.reason for each in self.features if isinstance(each, LeftOut)}

    @cached_property
    def _unordered(self) -> list[Slot]:
        return [slot for feature in self.features for slot in feature.slots()]

    @cached_property
    def _order(self) -> Any:
        roles = [get_args(Role).index(slot.role) for slot in self._unordered]
        return np.argsort(roles, kind="stable")

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        """What each column of the matrix holds."""
        return tuple(self._unordered[i] for i in self._order)

    @cached_property
    def sources(self) -> Any:
        """For each column of the matrix, the position of the table's column that it comes from."""
        positions = {name: k for k, name in enumerate(self.columns)}
        return np.array([positions[slot.column] for slot in self.slots])

    @property
    def width(self) -> int:
        """The number of columns of the matrix."""
        return len(self.slots)

    @cached_property
    def counts(self) -> tuple[int, int, int]:
        """How many of the matrix's columns are continuous, flags and codes."""
        roles = [slot.role for slot in self.slots]
        return roles.count("continuous"), roles.count("flag"), roles.count("code")

    @cached_property
    def cardinalities(self) -> tuple[int, ...]:
        """How many codes each code column has, with the shared code 0."""
        return tuple(len(slot.levels) + 1 for slot in self.slots if slot.role == "code")

    def describe(self) -> str:
        """How each of the table's columns was read, one to a line."""
        return "\n".join(f"{quote(each.name)}: {each.describe()}" for each in self.features)

    def describe_matrix(self) -> str:
        """What each of the matrix's columns holds, and the category that each code stands for.

        Users' text is quoted, with its line breaks escaped, but it may hold a comment's `*/`.
        """
        lines = []
        for position, slot in enumerate(self.slots):
            lines.append(f"x[{position}]: {quote(slot.column)}, {slot.meaning}")
            lines += [f"    {code} = {level!r}" for code, level in enumerate(slot.levels, 1)]
        return "\n".join(lines)

    def to_json(self) -> str:
        """The encoding as JSON text."""
        return json.dumps(to_plain(self), allow_nan=False)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Rebuild an encoding from `to_json`'s text. Anything else raises `DataError`."""
        try:
            encoding: Self = from_plain(cls, json.loads(text), "encoding")
            encoding._require_consistent()
        except (ValueError, TypeError, RecursionError) as error:
            raise DataError(f"This is not a saved table encoding: {error}.") from error
        return encoding

    def _require_consistent(self) -> None:
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("two columns share a name")
        if not self.width:
            raise ValueError("it uses no column")
        for feature in self.features:
            if isinstance(feature, Category):
                sound = 0 < len(set(feature.levels)) == len(feature.levels) <= feature.count
                sound &= feature.count > 2 or len(feature.levels) == 2
                sound &= not (feature.coded and feature.shares)
                sound &= all(0 <= share <= 1 for share in feature.shares)
            elif isinstance(feature, Quantity):
                sound = len(set(feature.cycles)) == len(feature.cycles)
                sound &= feature.kind in ("date", "time") or not feature.cycles
                sound &= feature.kind != "boolean" or 0 <= feature.fill <= 1
            else:
                sound = True
            if not sound:
                raise ValueError(f"column {quote(feature.name)} contradicts itself")


def _frame(data: Any) -> Frame:
    # NumPy drops the masks when it makes one array of a list of masked rows.
    return Frame(unmasked(data) if isinstance(data, list | tuple) else data)


def _with_habits(table: Frame, columns: list[Column]) -> list[Column]:
    if table.attached:  # `read_table` has already seen the whole file
        return columns
    hints = with_habits(columns[0].hints, columns)
    return [replace(column, hints=hints) for column in columns]
