"""`catenary fit --formula`: from an expression and a table to a fitted curve."""

from __future__ import annotations

import contextlib
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import catenary as ct
from catenary.cli.expression import Expression, FormulaError, Name, evaluate, is_base, names_in
from catenary.cli.numeric import read_numbers
from catenary.cli.output import grid, heading, say
from catenary.graph.primitives import Array
from catenary.tables import Table
from catenary.tables.hints import counted, find_name, listing, quote

_PI = Name("pi")
_GUESSES = 2000
_TRIALS = 20  # of guesses at random, and as many of the most promising
_GUESS_ROWS = 500
_OTHER_START = (
    "Check that the formula suits the data, give better starts with --start NAME=VALUE, or keep "
    "the parameters in range with --bounds NAME=LOW:HIGH."
)


def fit_curve(
    table: Table,
    target: str,
    text: str,
    expression: Expression,
    starts: Sequence[str],
    bounds: Sequence[str],
) -> ct.Fit:
    given = {x: _number(value, x) for x, value in _assignments(starts, "--start k=0.1")}
    ranges = {x: _range(value, x) for x, value in _assignments(bounds, "--bounds k=0:5")}
    columns, names = _roles(expression, list(table.frame.columns), target, {*given, *ranges})
    inputs = list(dict.fromkeys(columns.values()))
    params = {}
    for name in names:
        low, high = ranges.get(name, (-math.inf, math.inf))
        params[name] = ct.Param(given.get(name, _within(1.0, low, high)), low, high)

    def curve(x: Any, /, **values: Any) -> Any:
        row = [x] if len(inputs) == 1 else x
        known = {name: row[inputs.index(column)] for name, column in columns.items()}
        known |= {Name(name): value for name, value in values.items()}
        return evaluate(expression, {_PI: np.float64(math.pi), **known})

    curve.__name__ = f"{target} = {' '.join(text.split())}"
    model = ct.formula(curve, params, len(inputs))

    numbers, descriptions = read_numbers(table, [target, *inputs])
    heading("Columns")
    grid(zip([target, *inputs], descriptions, strict=True))
    complete = ~np.isnan(numbers).any(axis=1)
    if blank := len(numbers) - int(complete.sum()):
        say(f"Left out {counted(blank, 'row')} with no number in one of these columns.")
    X, y = numbers[complete, 1:], numbers[complete, 0]
    if len(y) < len(names):
        raise ct.DataError(
            f"The formula has {counted(len(names), 'parameter')} ({listing(names)}), but the table "
            f"has only {counted(len(y), 'complete row')}."
        )

    start = _best_start(model, X, y, [name not in given for name in names])
    if not (defined := np.isfinite(model.predict(start, X, engine="numpy")[:, 0])).all():
        lines = table.frame.index[complete]
        raise ct.DataError(
            f"The formula has no finite value on {lines.name} {lines[defined.argmin()]}, from the "
            f"start {dict(zip(names, start.tolist(), strict=True))}. Give another with --start, or "
            "leave that row out."
        )
    fit = _converged_fit(model, X, y, start, names)
    heading(f"Fit to {counted(len(y), 'row')}")
    say(fit.summary())
    return replace(fit, columns=tuple(inputs))


def _converged_fit(model: ct.Model, X: Array, y: Array, start: Array, names: list[str]) -> ct.Fit:
    """Any other fit is an error. The library's advice is for Python, so only its cause is shown."""
    try:
        with warnings.catch_warnings(action="ignore", category=ct.ConvergenceWarning):
            fit = ct.fit(model, X, y, start=start)
    except ct.DivergenceError as error:
        raise FormulaError(f"The fit diverged, so nothing was saved. {_OTHER_START}") from error
    cause = re.split(r"(?<=\.) (?=[A-Z])", fit.message)[0]
    message = f"{cause} {_OTHER_START}".lstrip()
    if fit.status == "converged":
        if cause:
            warnings.warn(message, ct.ConvergenceWarning, stacklevel=1)
        return fit
    if fit.status == "limit":
        ended = (f"--start {x}={value:.10g}" for x, value in zip(names, fit.params, strict=True))
        message += f" To go on from where it ended, pass {' '.join(ended)}."
    raise FormulaError(f"The fit did not converge, so nothing was saved. {message}")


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


def _within(guess: float, low: float, high: float) -> float:
    """`guess` if the bounds allow it, and else a number within them that varies with it."""
    if low < guess < high:
        return guess
    if math.isfinite(high - low):
        return low + (high - low) / (1 + abs(guess))
    return low + abs(guess) if math.isfinite(low) else high - abs(guess)


def _roles(
    expression: Expression, headers: list[str], target: str, declared: set[str]
) -> tuple[dict[Name, str], list[str]]:
    """The column of each name that has one, and the parameters. `declared` ones are parameters."""
    columns, params = dict[Name, str](), list[str]()
    for name in names_in(expression):
        text = name.text
        alike = [x for x in headers if x.casefold() == text.casefold() and x != target]
        if name.quoted or (text in headers and text not in declared):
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
    return columns, params


def _best_start(model: ct.Model, X: Array, y: Array, free: list[bool]) -> Array:
    """Where short fits lead, from the model's start and from guesses at the `free` parameters."""
    first = best = model.init()
    if not any(free):
        return first
    every, lowest = -(-len(y) // _GUESS_ROWS), math.inf
    X, y = X[::every], y[::every]
    guesses = np.where(free, _guesses(model, np.column_stack([X, y])), first)
    # A curve of the right shape is promising whatever its height, which a fit soon puts right.
    with np.errstate(all="ignore"):
        curves = np.array([model.predict(guess, X, engine="numpy")[:, 0] for guess in guesses])
        curves -= curves.mean(axis=1, keepdims=True)
        likeness = np.nan_to_num(curves @ y / np.linalg.norm(curves, axis=1), posinf=0)
    for start in (first, *guesses[:_TRIALS], *guesses[np.argsort(-likeness)[:_TRIALS]]):
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.suppress(ct.DataError, ct.DivergenceError),
        ):
            trial = ct.fit(model, X, y, start=start, trainer=ct.LevenbergMarquardt(60))
            # Among fits that are equal but for rounding, the plainest start wins.
            if trial.history["cost"][-1] < lowest * (1 - 1e-6) - 1e-24 * np.mean(y * y):
                best, lowest = trial.params, trial.history["cost"][-1]
    return best


def _guesses(model: ct.Model, numbers: Array) -> Array:
    """A position, a width or a rate is likely to be on the data's scale, or its reciprocal."""
    rng, shape = np.random.default_rng(0), (_GUESSES, model.param_size.dim)
    sizes = np.append(np.quantile(abs(numbers), [0.25, 0.5, 0.75], axis=0), numbers.std(axis=0) / 2)
    sizes = sizes[sizes > 1e-100]
    guesses = rng.choice([1.0, 1.0, *sizes, *1 / sizes], shape)
    guesses *= 10 ** rng.normal(0, rng.choice([0.02, 0.5, 1.5], shape))
    guesses *= rng.choice([1, -1], shape, p=[0.85, 0.15])
    if (limits := model.param_layout.limits) is None:
        return np.asarray(guesses)
    return np.asarray(np.vectorize(_within)(guesses, limits.low, limits.high))
