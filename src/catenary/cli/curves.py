"""`catenary fit --formula`: from an expression and a table to one fitted curve, or one a group."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import catenary as ct
from catenary.cli import formulas, numeric
from catenary.cli.expression import FormulaError
from catenary.cli.output import grid, heading, say, warn
from catenary.cli.units import units_of
from catenary.data.named_inputs import clock_notes, clocks_for, read_inputs
from catenary.display.text import counted
from catenary.record import ColumnUnits
from catenary.tables import Table
from catenary.tables.hints import listing, quote

_OTHER_START = (
    "Check that the formula suits the data, give better starts with --start NAME=VALUE, or keep "
    "the parameters in range with --bounds NAME=LOW:HIGH."
)


class Options(NamedTuple):
    """`noise` has the text of `sigma`, `x_sigma` and `weights`, as far as they were given."""

    formula: str
    starts: Sequence[str]
    bounds: Sequence[str]
    noise: dict[str, str]
    derive: Sequence[str]
    by: Sequence[str]
    shared: Sequence[str]
    seed: int


class Curve(NamedTuple):
    """A model and its data, as pandas objects. An incomplete row of a group has no `y`."""

    model: ct.Model
    derived: dict[str, Callable[..., Any]]
    X: Any
    y: Any
    noise: dict[str, Any]
    groups: Any
    units: ColumnUnits


def read_curve(table: Table, target: str, options: Options) -> Curve:
    """Also prints how the columns were read: with groups, to standard error."""
    frame, aside = table.frame, bool(options.by)
    model, inputs = formulas.model_of(
        options.formula, list(frame.columns), target, options.starts, options.bounds
    )
    names = list(model.param_layout.arrays)
    derived = formulas.derived(options.derive, names)
    if unknown := [x for x in options.shared if x not in names]:
        raise FormulaError(
            f"The formula has no {quote(unknown[0])} to share: {listing(names, 30)}. "
            "Give --shared once for each."
        )
    if target in (by := list(dict.fromkeys(map(table.name, options.by)))):
        raise FormulaError(f"{quote(target)} is the target, so it cannot also name the groups.")
    if by:
        _require_distinct_headers(by, names, list(derived))

    read_target = numeric.read_targets_of_groups if by else numeric.read_numbers
    read = {target: read_target(frame[target])} | {x: numeric.read_input(frame[x]) for x in inputs}
    units = units_of(table, [*inputs, target])
    spreads = {x: numeric.read_noise(table, x, text, units) for x, text in options.noise.items()}
    noise = {name: values for name, (values, _) in spreads.items()}
    described = read | {x[0].name: x for x in spreads.values() if x[1]}
    heading("Columns", aside)
    grid([(name, description) for name, (_, description) in described.items()], stderr=aside)
    X, y = pd.DataFrame({x: read[x][0] for x in inputs}), read[target][0]
    complete = pd.concat([X, y, *noise.values()], axis=1).notna().all(axis=1)
    if not complete.all():
        blank = numeric.cite_rows(~complete, "with a blank in a column of the fit")
        say(f"Left out {blank}.", stderr=aside)
    groups, kept = None, complete
    if by:
        groups = pd.DataFrame({x: numeric.read_labels(frame[x]) for x in by})
        if not (kept := groups.notna().all(axis=1)).all():
            say(f"Left out {numeric.cite_rows(~kept, 'with no group')}.", stderr=True)
    for name, values in noise.items():
        try:
            numeric.require_positive(values[kept & complete], name)
        except ct.DataError as error:
            if not by:
                raise
            warn(f"{error} Until then its group has no fit.")
    if (count := int((complete & kept).sum())) < len(names):
        raise ct.DataError(
            f"The formula has {counted(len(names), 'parameter')} ({listing(names)}), but the table "
            f"has only {counted(count, 'complete row')}."
        )
    noise = {name: x[kept] for name, x in noise.items()}
    groups = None if groups is None else groups[kept]
    return Curve(model, derived, X[kept], y.where(complete)[kept], noise, groups, units)


def _require_distinct_headers(by: list[str], params: list[str], derived: list[str]) -> None:
    headers = [*by, "points", "cost", "status"]
    headers += [x + end for x in params + derived for end in ("", "_error")]
    if twice := [x for x in derived if max(map(headers.count, (x, f"{x}_error"))) > 1]:
        raise FormulaError(
            f"The table of estimates already has a column {quote(twice[0])}, or one for its error. "
            "Give --derive another name."
        )


def fit_curve(curve: Curve, seed: int) -> ct.Fit:
    fit = _converged_fit(curve, seed).changed(column_units=curve.units)
    heading(f"Fit to {counted(len(curve.y), 'row')}")
    say(fit.summary())
    if curve.derived:
        heading("Derived")
        rows = [(name, *fit.derive(x).texts()) for name, x in curve.derived.items()]
        grid(rows, ("quantity", "estimate", "standard error", "2.5%", "97.5%"), range(1, 5))
    return fit


def _converged_fit(curve: Curve, seed: int) -> ct.Fit:
    """Raises unless it converges. The library's advice is for Python, so ours replaces it."""
    try:
        with warnings.catch_warnings(action="ignore", category=ct.ConvergenceWarning):
            fit = ct.fit(curve.model, curve.X, curve.y, seed=seed, **curve.noise)
    except ct.DivergenceError as error:
        raise FormulaError(f"The fit diverged, so nothing was saved. {_OTHER_START}") from error
    except ct.DataError:
        _require_defined(curve)
        raise
    cause = re.split(r"(?<=\.) (?=[A-Z])", fit.message)[0]
    message = f"{cause} {_OTHER_START}".lstrip()
    if fit.status == "converged":
        if cause:
            warnings.warn(message, ct.ConvergenceWarning, stacklevel=1)
        return fit
    if fit.status == "limit":
        ended = (f"--start {name}={value:.10g}" for name, value in fit.values.items())
        message += f" To go on from where it ended, pass {' '.join(ended)}."
    raise FormulaError(f"The fit did not converge, so nothing was saved. {message}")


def _require_defined(curve: Curve) -> None:
    """The library counts rows from 0, where the user knows the file's lines."""
    model, lines, names = curve.model, curve.X.index, tuple(curve.X.columns)
    X = read_inputs(curve.X, names, clocks_for(curve.X, names))
    if not (defined := np.isfinite(model.predict(model.init(), X, engine="numpy")[:, 0])).all():
        raise ct.DataError(
            f"The formula has no finite value on {lines.name} {lines[defined.argmin()]}, from any "
            "start that was tried. Give another with --start, or leave that row out."
        ) from None


def fit_groups(curve: Curve, options: Options) -> ct.Fits:
    given: dict[str, Any] = {"by": curve.groups, "shared": options.shared, "seed": options.seed}
    fits = ct.fit_each(curve.model, curve.X, curve.y, **given, **curve.noise)
    say(f"\n{fits.summary()}", stderr=True)
    for note in clock_notes(fits.clocks, fits.columns):
        say(note, stderr=True)
    return replace(fits, column_units=curve.units)


def in_file_order(fits: ct.Fits, groups: Any) -> list[Any]:
    """The groups' keys. Sorted as text, 10 would come before 2."""
    rows = groups.drop_duplicates().itertuples(index=False, name=None)
    return [row if len(fits.labels.names) > 1 else row[0] for row in rows]


def estimates(fits: ct.Fits, curve: Curve) -> list[tuple[str, Any]]:
    """The table of `--by`, as named columns, with a row for each group."""
    frame, keys = fits.to_frame(), in_file_order(fits, curve.groups)
    frame.insert(len(frame.columns) - 2, "points", fits.arrays["counts"].sum(1).astype(int), True)
    columns = list(frame.loc[keys].items())
    for name, function in curve.derived.items():
        pairs = np.full((2, len(keys)), np.nan)
        for place, key in enumerate(keys):
            with contextlib.suppress(ct.DataError):  # the group has no fit
                pairs[:, place] = fits[key].derive(function)[:2]
        columns[-3:-3] = zip((name, f"{name}_error"), pairs, strict=True)
    return [*curve.groups.drop_duplicates().items(), *columns]
