"""How one column becomes columns of the matrix: learning it, applying it and describing it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from catenary.display.text import counted
from catenary.tables import kinds
from catenary.tables.columns import Column, Floats, Mask
from catenary.tables.dates import DAY, Dates, Times, zoned_values
from catenary.tables.encoding import spellings
from catenary.tables.encoding.spellings import joined
from catenary.tables.hints import DateOrder, DecimalMark, listing, option, quote, tidy
from catenary.tables.numbers import Numbers, spell_duration

Role = Literal["continuous", "flag", "code"]
Cycle = Literal["year", "week", "day"]
Report = Callable[[str], object]

_PERIODS: dict[Cycle, float] = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}
_REMEMBERED_STRAYS = 20
_EMPTY, _CONSTANT = "it is empty", "it has the same value in every row"


class Slot(NamedTuple):
    """One column of the matrix: the table's column that it comes from, and what it holds."""

    column: str
    role: Role
    meaning: str
    levels: tuple[str, ...] = ()
    """For a code, the categories with codes 1, 2 and so on. Code 0 is every other value."""


@dataclass(frozen=True)
class LeftOut:
    """A column that the model does not use."""

    name: str
    reason: str

    def slots(self) -> list[Slot]:
        """Its columns of the matrix: none."""
        return []

    def describe(self) -> str:
        """Why it was left out."""
        return f"left out: {self.reason}"


@dataclass(frozen=True)
class Quantity:
    """A column of numbers, booleans, dates or times, with the spelling that it was found in."""

    name: str
    kind: kinds.ValueKind
    fill: float
    flags_blanks: bool
    cycles: tuple[Cycle, ...] = ()
    unit: str = ""
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    strays: tuple[str, ...] = ()
    remark: str = ""
    zoned: bool | None = None
    """Whether training's dates or times had a zone, if they agreed."""
    header_unit: str = ""

    def slots(self) -> list[Slot]:
        """Its columns of the matrix."""
        meanings = {
            "number": {"": "the number", "%": "the fraction"}.get(
                self.unit, f"the number, in {quote(self.unit)}"
            ),
            "boolean": "1 for yes, 0 for no",
            "date": "days since 1970-01-01",
            "time": "hours since midnight",
        }
        role: Role = "flag" if self.kind == "boolean" else "continuous"
        slots = [Slot(self.name, role, f"{meanings[self.kind]} (blank: {self._scaled(self.fill)})")]
        for cycle in self.cycles:
            angle = f"2 pi seconds / {_PERIODS[cycle]:.0f}"
            slots += [
                Slot(self.name, role, f"{wave}({angle}), for the time of {cycle}")
                for wave in ("sin", "cos")
            ]
        return slots + [Slot(self.name, "flag", "1 if blank")] * self.flags_blanks

    def _scaled(self, values: Floats | float) -> Floats | float:
        return values / {"date": DAY, "time": 3600.0}.get(self.kind, 1.0)

    def describe(self) -> str:
        """How it was read."""
        facts = [
            f"{self.kind}s",
            f"in {quote(self.unit)}" if self.unit else "",
            "with decimal commas" if self.decimal == "," else "",
            f"in {self.date_order} order" if self.date_order else "",
            "with blanks" if self.flags_blanks else "",
        ]
        return joined(", ".join(filter(None, facts)), self.remark)

    def encode(self, column: Column, report: Report) -> tuple[list[Floats], Mask]:
        """The values of its slots, and the rows with a blank, if training had none."""
        values = self._read(column, report)
        blank = np.isnan(values)
        parts = self.slot_values(np.where(blank, self.fill, values), blank)
        return list(map(column.per_row, parts)), column.per_row(blank & (not self.flags_blanks))

    def slot_values(self, values: Any, blank: Any) -> list[Any]:
        """From one value or an array of them, with blanks filled in."""
        parts = [values if self.kind == "number" else self._scaled(values)]
        for cycle in self.cycles:
            angle = 2 * np.pi * (values % _PERIODS[cycle] / _PERIODS[cycle])
            parts += [np.sin(angle), np.cos(angle)]
        return parts + [blank] * self.flags_blanks

    def _read(self, column: Column, report: Report) -> Floats:
        if self.strays or column.codes is not None:
            hints = column.hints.with_options(missing=self.strays)
            hints = replace(
                hints,
                usual_decimal=hints.usual_decimal or self.decimal,
                usual_date_order=hints.usual_date_order or self.date_order,
            )
            column = replace(column, hints=hints)
        reader = kinds.READERS[self.kind](column)
        strays = kinds.stray_values(column, reader)
        if strays.any():
            if column.counts[strays].sum() > column.counts[reader.readable].sum():
                example = int(np.argmax(strays))
                remedy = option("missing", [str(column.values[example])])
                raise column.error(
                    f"held {self.kind}s in training, but has {column.cite(example)}. "
                    f"Correct it, or read it as a blank with {remedy}."
                )
            report(f"Column {quote(self.name)}: {kinds.describe_strays(column, strays, self.kind)}")
        if isinstance(reader, Numbers):
            reader.require_units(self.unit, self.header_unit)
            if self.unit == "%" and not reader.unit:
                self._doubt_percents(column, reader.values(), report)
        if (
            self.zoned is not None
            and (other := reader.readable & (zoned_values(column) != self.zoned)).any()
        ):
            raise column.error(
                f"had {'a' if self.zoned else 'no'} time zone in training, but has "
                f"{column.cite(int(other.argmax()))}, which may be hours off. "
                f"{'Add its zone' if self.zoned else 'Give the local time, without a zone'}."
            )
        return reader.values()

    def resembles_percent(self, numbers: Any) -> Any:
        """Whether bare numbers are more like training's percentages than like their fractions."""
        return (self.unit == "%") & (abs(numbers) > max(1, 10 * abs(self.fill)))

    def _doubt_percents(self, column: Column, numbers: Floats, report: Report) -> None:
        if (large := self.resembles_percent(numbers)).any():
            at = int(large.argmax())
            report(
                f"Column {quote(self.name)} had percentages in training, so {column.cite(at)} is "
                f"read as {100 * numbers[at]:g}%. If it is {numbers[at]:g}%, write the sign."
            )


@dataclass(frozen=True)
class Category:
    """A column of labels: a flag for each level, or one code for all of them."""

    name: str
    levels: tuple[str, ...]
    coded: bool
    count: int
    remark: str = ""
    lookalikes: tuple[str, ...] = ()
    """The categories of training that only their spelling tells apart, such as Aa and AA."""
    shares: tuple[float, ...] = ()
    """The flags of a new category, if not all 0: their means in training."""

    def slots(self) -> list[Slot]:
        """Its columns of the matrix."""
        if self.coded:
            meaning = f"a code from 1 to {len(self.levels)}, or 0 for a rare or new category"
            return [Slot(self.name, "code", meaning, self.levels)]
        others = [f" (a new category: {x})" for x in self.shares] or [""] * len(self._flagged)
        pairs = zip(self._flagged, others, strict=True)
        return [Slot(self.name, "flag", f"1 if {_show(level)}{other}") for level, other in pairs]

    @property
    def _flagged(self) -> tuple[str, ...]:
        # One flag tells two levels apart. It marks the rarer.
        return self.levels[1:] if self.count == 2 else self.levels

    def describe(self) -> str:
        """How it was read."""
        rare = self.count - len(self.levels)
        text = f"{self.count:,} categories: {listing(map(_show, self.levels), 4)}"
        return joined(text + f", besides {counted(rare, 'rare one')}" * (rare > 0), self.remark)

    def encode(self, column: Column, report: Report) -> tuple[list[Floats], Mask]:
        """The values of its slots, and the rows with a new category, if training pooled none."""
        column = column.factored()
        codes = []
        doubts: list[str] = []
        has_text = any(isinstance(value, str) for value in column.values)
        names = zip(spellings.written_labels(column), column.labels(), strict=True)
        for position, (name, plain) in enumerate(names):
            candidates = self._lookalikes_of(name)
            if candidates and not has_text and isinstance(column.values[position], Real):
                raise column.error(
                    f"has the number {column.cite(position)}, which may be "
                    f"{' or '.join(map(quote, candidates))} of training. Read the column as text."
                )
            level, doubt = self._level(name, plain, candidates)
            codes.append(self._codes.get(level, 0))
            if self.count == 2 and not codes[-1] and not doubt:
                doubt = f"is neither {' nor '.join(map(_show, self.levels))}"
            doubts += [f"{column.cite(position)} {doubt}"] if doubt and len(doubts) < 3 else []
        if doubts:
            report(f"Column {quote(self.name)}: {'; '.join(doubts)}. Spell it as training did.")
        rows = column.per_row(np.array(codes, np.int32))
        new = (rows == 0) & (self.count == len(self.levels))
        parts = [rows] if self.coded else [rows == self._codes[level] for level in self._flagged]
        if self.shares and new.any():
            parts = [np.where(new, *pair) for pair in zip(self.shares, parts, strict=True)]
        return parts, new

    def _lookalikes_of(self, name: str) -> Sequence[str]:
        return self._candidates.get(spellings.similarity_key(name), ()) if self.lookalikes else ()

    def _level(self, name: str, plain: str, candidates: Sequence[str]) -> tuple[str, str]:
        """The category of a value, and any doubt about it. `plain` has 1 for the `name` 1.0."""
        if name in self._codes or name in candidates:
            return name, ""
        if candidates:
            return name, f"is read as a new category, not as {' or '.join(map(quote, candidates))}"
        if plain in self._codes:
            return plain, ""
        level = self._alike.get(spellings.normalized(plain), name)
        is_typo = level == name or plain.isdigit() or spellings.is_word(name)
        return level, "" if is_typo else f"is read as {quote(level)}"

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels, 1)}

    @cached_property
    def _alike(self) -> dict[str, str]:
        return {spellings.normalized(level): level for level in reversed(self.levels)}

    @cached_property
    def _candidates(self) -> dict[str, list[str]]:
        return spellings.grouped(self.lookalikes, spellings.similarity_key)


Feature = Quantity | Category | LeftOut


def _show(level: str) -> str:
    return quote(level) if level else "blank"


def learn(column: Column, *, leads_table: bool, max_one_hot: int, min_count: int) -> Feature:
    """Decide how to encode a column, from its training rows."""
    name, hints = column.name, column.hints
    kept = name in hints.keep or name in hints.categorical
    typed = kinds.Typed("category") if name in hints.categorical else spellings.typed(column)
    remark = typed.remark
    if typed.reader and typed.kind != "category":
        values = column.per_row(typed.reader.values())
        judged_by_name = typed.kind == "number" and hints.named and not kept
        if judged_by_name and (reason := kinds.why_row_numbers(name, values, leads_table)):
            return LeftOut(name, reason)
        if judged_by_name and leads_table and not remark and kinds.counts_rows(values):
            remark = "they count the rows, so drop the column if that is all they mean"
        if not (judged_by_name and kinds.names_codes(name, values)):
            return _learn_quantity(column, typed.kind, typed.reader, values, remark)
        remark = f"its name marks it as codes; {option('keep', [name])} reads it as numbers"
    return _learn_category(column.factored(), remark, kept, max(max_one_hot, 2), min_count)


def _learn_quantity(
    column: Column, kind: kinds.ValueKind, reader: kinds.Reader, values: Floats, remark: str
) -> Feature:
    present = values[~np.isnan(values)]
    has_blanks = len(present) < len(values)
    if len(present) == 0:
        return LeftOut(column.name, _EMPTY)
    if present.min() == present.max() and not has_blanks and column.name not in column.hints.keep:
        return LeftOut(column.name, _CONSTANT)
    fill = 2 * float(np.median(present / 2))  # halved, as the middle pair's sum may overflow
    if kind == "boolean":  # without a flag, a blank must not pass for yes or for no
        fill = float(round(fill) if has_blanks else present.mean())
    strays = column.values[kinds.stray_values(column, reader)][:_REMEMBERED_STRAYS]
    feature = Quantity(
        column.name,
        kind,
        fill=fill,
        flags_blanks=has_blanks,
        cycles=_cycles(present) if kind == "date" else ("day",) if kind == "time" else (),
        strays=tuple(tidy(str(stray)) for stray in strays),
        remark=remark,
    )
    if isinstance(reader, Numbers):
        first = column.values[reader.readable.argmax()]
        if isinstance(first, timedelta | np.timedelta64) or spell_duration(str(first)) is not None:
            feature = replace(feature, remark=joined("durations, in seconds", remark))
        decimal = reader.settled_decimal
        return replace(feature, unit=reader.unit, header_unit=reader.header_unit, decimal=decimal)
    if isinstance(reader, Dates | Times):
        zones = np.unique(zoned_values(column)[reader.readable]).tolist()
        feature = replace(feature, zoned=zones[0] if len(zones) == 1 else None)
    if isinstance(reader, Dates):
        return replace(feature, date_order=reader.settled_order)
    return feature


def _cycles(seconds: Floats) -> tuple[Cycle, ...]:
    """The cycles that the dates go most of the way round, and within which they vary."""
    days = np.floor(seconds / DAY)
    months = days.astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64)
    phases: dict[Cycle, Floats] = {"year": months % 12.0, "week": days % 7, "day": seconds % DAY}
    # Monthly and yearly dates fall on any weekday, to no effect.
    if len(np.unique(days)) == len(np.unique(months)):
        del phases["week"]
    span = np.ptp(seconds)
    return tuple(
        cycle
        for cycle, phase in phases.items()
        if span >= 0.75 * _PERIODS[cycle] and np.ptp(phase) > 0
    )


def _learn_category(
    column: Column, remark: str, kept: bool, max_one_hot: int, min_count: int
) -> Feature:
    name = column.name
    names, typos = spellings.merged_labels(column)
    counts = spellings.tally(names, column)
    if len(counts) == 1:
        return LeftOut(name, _EMPTY if "" in counts else _CONSTANT)

    filled, distinct = len(column) - counts[""], len(counts) - ("" in counts)
    if not kept and filled >= 5 and distinct > 0.9 * filled:
        wordy = 2 * sum(level.count(" ") >= 3 for level in counts) > distinct
        reason = f"it is {'free text' if wordy else 'an identifier'}: its values hardly repeat"
        return LeftOut(name, joined(reason, remark) + kinds.keep_advice(name))

    levels = list(counts)
    if len(levels) > max_one_hot:
        levels = [level for level in levels if counts[level] >= min_count]
    if not levels and not kept:
        reason = f"no value occurs {min_count} times"
        return LeftOut(name, joined(reason, remark) + kinds.keep_advice(name))
    levels = sorted(levels or counts, key=lambda level: (-counts[level], level))
    coded = len(levels) > max_one_hot
    remark = joined(remark, typos)
    alike = spellings.lookalikes(counts, levels)
    # A new category is like the pooled ones if there are any, and else like the average row.
    flagged = [] if coded or len(levels) < len(counts) else levels[len(levels) == 2 :]
    shares = tuple(counts[level] / len(column) for level in flagged)
    return Category(name, tuple(levels), coded, len(counts), remark, alike, shares)
