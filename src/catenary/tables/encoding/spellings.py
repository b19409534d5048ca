"""Which spellings of a label are one category, and which are several.

MALE beside many rows of Male is a typo, but CAT beside as many rows of Cat is another gene. Only
the counts tell these apart, so a spelling is merged into another only if it is rare beside it.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from catenary.tables.columns import Column, label
from catenary.tables.hints import listing, option, quote, tidy
from catenary.tables.kinds import Typed, type_column

_LIKE_BLANKS = frozenset({"Na", "Nat", "NAT"})  # no program writes a blank in these cases
_GENOTYPE = re.compile(r"(?:([a-z])\1)+", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_MOST_CODES, _MOST_TWINS = 100, 5


def written_labels(column: Column) -> list[str]:
    """As `Column.labels`, but text loses only its stray spaces: 1.0 stays 1.0, and Na is sodium."""
    names = _LIKE_BLANKS
    if stated := {word.casefold() for word in column.hints.missing}:
        names = frozenset(name for name in names if name.casefold() not in stated)
    return [
        tidy(value) if isinstance(value, str) and (name or value in names) else name
        for value, name in zip(column.values, column.labels(), strict=True)
    ]


def merged_labels(column: Column) -> tuple[list[str], str]:
    """The category of each value of a factored column, and a remark on any typos among them."""
    names = written_labels(column)
    counts = tally(names, column)
    category: dict[str, str] = {}
    typos = []
    for group in grouped(counts, _typo_key).values():
        if len(_in_use(group, counts)) > 1:
            category.update(zip(group, group, strict=True))
            continue
        usual = label(max(group, key=lambda name: (counts[name], name)))
        category.update(dict.fromkeys(group, usual))
        typos += [f"{quote(name)} as {quote(usual)}" for name in group if label(name) != usual]
    return [category[name] for name in names], f"read {listing(typos, 3)}" if typos else ""


def normalized(name: str) -> str:
    """A label without what people and programs change: case, a full stop, padding zeros."""
    name = label(name)
    if name.isdigit():
        return name.lstrip("0") or "0"
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".") or name


def is_word(name: str) -> bool:
    """Whether a label is one that people write in any case, unlike mS, Co, AaBb or aabb."""
    usual_case = name.islower() or name.isupper() or name.istitle() or name == name.capitalize()
    return usual_case and sum(map(str.isalpha, name)) > 2 and not _GENOTYPE.fullmatch(name)


def similarity_key(name: str) -> str:
    """As `normalized`, and also the same for all ways to write one number, such as 1.1 and 1.10."""
    if "." in name and _PLAIN_NUMBER.fullmatch(name):
        name = name.rstrip("0").removesuffix(".")
    return normalized(name)


def lookalikes(names: Iterable[str], levels: Iterable[str]) -> tuple[str, ...]:
    """The names that resemble another name, where one of them is among the `levels`."""
    kept = set(levels)
    groups = (group for group in grouped(names, similarity_key).values() if len(group) > 1)
    return tuple(sorted(name for group in groups if not kept.isdisjoint(group) for name in group))


def typed(column: Column) -> Typed:
    """As `type_column`, but categories if numbers or booleans would merge labels that are in use.

    The versions 1.1 and 1.10 are labels, and so are the wards 01 and 1. But measurements are many
    and seldom repeat, and 2 beside 2.0, or twins throughout, are only the work of two programs.
    """
    found = type_column(column)
    if column.codes is None or column.name in column.hints.keep:
        return found
    counts = tally((value if isinstance(value, str) else "" for value in column.values), column)
    if found.kind == "number" and max(counts.values(), default=0) > 1:
        alike = grouped(filter(_PLAIN_NUMBER.fullmatch, counts), float)
    elif found.kind == "boolean" and found.reader and np.nanstd(found.reader.values()) == 0:
        alike = grouped(counts, str.lower)  # No and NO, with no yes
    else:
        return found
    groups = [group for group in alike.values() if len(group) > 1]
    twins = [used for group in groups if len(used := _in_use(group, counts)) > 1]
    if not twins:
        return found
    both = " and ".join(map(quote, twins[0][:2]))
    lone = sum(counts[name] == 1 for name in counts if name)
    measured = len(counts) > _MOST_CODES or 10 * lone > len(column)
    two_programs = len(twins) > _MOST_TWINS or any(len({*map(label, x)}) < len(x) for x in groups)
    if measured or two_programs:
        remark = f"{both} are read as one; {option('categorical', [column.name])} keeps them apart"
        return replace(found, remark=joined(found.remark, remark))
    remedy = f"{option('keep', [column.name])} reads it as {found.kind}s"
    return Typed("category", remark=f"it has both {both}, so it holds labels; {remedy}")


def joined(*remarks: str) -> str:
    """The remarks that say something, as one."""
    return "; ".join(filter(None, remarks))


def _typo_key(name: str) -> str:
    return normalized(name) if is_word(name) else label(name)


def tally(names: Iterable[str], column: Column) -> Counter[str]:
    """How many rows have each name, given a name for each of the column's values."""
    counts: Counter[str] = Counter()
    for name, count in zip(names, column.counts.tolist(), strict=True):
        counts[name] += count
    return counts


def grouped(names: Iterable[str], key: Callable[[str], Any]) -> dict[Any, list[str]]:
    """The names that share each key."""
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return dict(groups)


def _in_use(spellings: list[str], counts: Counter[str]) -> list[str]:
    """The spellings with too many rows to be typos for the commonest."""
    most = max(counts[name] for name in spellings)
    enough = min(max(2, most / 2), max(5, most / 10), 100)
    return [name for name in spellings if counts[name] >= enough]
