"""From `--formula`, `--start`, `--bounds` and `--derive` to a model and functions of its values."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import catenary as ct
from catenary.cli.expression import (
    Expression,
    FormulaError,
    Name,
    bounds_in,
    evaluate,
    is_base,
    names_in,
    parse,
)
from catenary.tables.hints import find_name, listing, quote

_PI = Name("pi")
_UNBOUNDED = -math.inf, math.inf


def model_of(
    text: str, headers: list[str], target: str, starts: Sequence[str], bounds: Sequence[str]
) -> tuple[ct.Model, list[str]]:
    """The model, and the columns that it takes."""
    expression = parse(text)
    given = {x: _number(value, x) for x, value in _assignments(starts, "--start k=0.1")}
    ranges = {x: _range(value, x) for x, value in _assignments(bounds, "--bounds k=0:5")}
    columns, names = _roles(expression, headers, target, {*given, *ranges})
    inputs, ranges = list(dict.fromkeys(columns.values())), bounds_in(expression) | ranges

    for x, start in given.items():
        low, high = ranges.get(x, _UNBOUNDED)
        if start < low or start > high:
            raise FormulaError(
                f"--start {x}={start:g} is not within its bounds, {low:g}:{high:g}. Change either."
            )

    def curve(x: Any, /, **values: Any) -> Any:
        row = [x] if len(inputs) == 1 else x
        known = {name: row[inputs.index(column)] for name, column in columns.items()}
        return evaluate(expression, _by_name(expression, values) | known)

    curve.__name__ = f"{target} = {' '.join(text.split())}"
    params = {x: ct.Param(given.get(x), *ranges.get(x, _UNBOUNDED)) for x in names}
    return ct.formula(curve, params, len(inputs)), inputs


def derived(texts: Sequence[str], params: Sequence[str]) -> dict[str, Callable[..., Any]]:
    """A function of the parameters for each `NAME=FORMULA`. A formula alone is its own name."""

    def function(text: str) -> Callable[..., Any]:
        expression = parse(text)
        names, known = names_in(expression), (*params, *found)
        if unknown := [x.text for x in names if x != _PI and x.text not in known]:
            raise FormulaError(
                f"--derive uses {quote(unknown[0])}, which is not a parameter. The parameters are "
                f"{listing(params, 30)}."
            )
        earlier = {x.text: found[x.text] for x in names if x.text in found}

        def quantity(**values: Any) -> Any:
            values |= {name: f(**values) for name, f in earlier.items()}
            return evaluate(expression, _by_name(expression, values))

        return quantity

    found: dict[str, Callable[..., Any]] = {}
    for text in texts:
        name, equals, formula = text.partition("=")
        if not name.strip() or name.strip() in (*found, *params):
            raise FormulaError(f"Give --derive {quote(text)} a name of its own, as in tau=1/k.")
        found[name.strip()] = function(formula if equals else text)
    return found


def _by_name(expression: Expression, values: dict[str, Any]) -> dict[Name, Any]:
    named = {x: values[x.text] for x in names_in(expression) if x.text in values}
    return {_PI: np.float64(math.pi)} | named


def _assignments(texts: Sequence[str], example: str) -> Iterator[tuple[str, str]]:
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals or "=" in value:
            raise FormulaError(f"{quote(text)} must be one name and its value, as in {example}.")
        yield name.strip(), value


def _number(text: str, name: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise FormulaError(f"{quote(text)}, for {name}, is not a number such as 0.5.") from None


def _range(text: str, name: str) -> tuple[float, float]:
    low, colon, high = text.partition(":")
    ends = _number(low or "-inf", name), _number(high or "inf", name)
    if not (colon and ends[0] <= ends[1]):
        raise FormulaError(f"The bounds of {name} must be LOW:HIGH, LOW: or :HIGH, not {text!r}.")
    return ends


def _is_short_for(name: str, header: str) -> bool:
    """Whether a name is a header less its unit, as time is for Time (s). K is not for k (1/s)."""
    bare = re.sub(r" ?(\(.*\)|\[.*\])$", "", header)
    return bare == name or (len(name) > 2 and bare.casefold() == name.casefold())


def _roles(
    expression: Expression, headers: list[str], target: str, declared: set[str]
) -> tuple[dict[Name, str], list[str]]:
    """The column of each name that has one, and the parameters. `declared` ones are parameters."""
    columns, params = dict[Name, str](), list[str]()
    implied = {x.text for x in names_in(expression) if x.implied}
    written = {x.text for x in names_in(expression)} | {target}
    for name in names_in(expression):
        text = name.text
        alike = [x for x in headers if x.casefold() == text.casefold() and x != target]
        alike += [x for x in headers if x not in written and _is_short_for(text, x)]
        if name.implied or (text in implied and text not in headers and not name.quoted):
            params.append(text)
        elif name.quoted or (text in headers and text not in declared):
            columns[name] = headers[find_name(text, headers)]
        elif text in declared:
            params.append(text)
        elif alike or (text == "e" and is_base(name, expression)):
            meant = f"the column {quote(alike[0])}" if alike else "exp(...)"
            raise FormulaError(
                f"The formula's {text} could mean {meant}. If so, write that; if it is a "
                f"parameter, say so with --start {text}=1."
            )
        elif name != _PI:
            params.append(text)
    others = listing((quote(x) for x in headers if x != target), 30)
    if target in columns.values():
        raise FormulaError(f"The formula uses the target, {quote(target)}. Write it with {others}.")
    if not columns:
        raise FormulaError(f"The formula uses none of the table's columns: {others}.")
    if unused := sorted(declared - set(params)):
        raise FormulaError(f"The formula has no {quote(unused[0])}. Check --start and --bounds.")
    if not params:
        raise FormulaError("The formula has nothing to fit. Add a parameter, as in a * x.")
    return columns, list(dict.fromkeys(params))
