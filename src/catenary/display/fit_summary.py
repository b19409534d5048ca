"""The table of a fit's estimates."""

from __future__ import annotations

import itertools
import math
import textwrap

import numpy as np

from catenary.data.named_inputs import clock_notes
from catenary.display.text import Readout, aligned
from catenary.models.model import brief
from catenary.record import FitRecord
from catenary.uncertainty.intervals import critical_value
from catenary.uncertainty.record import AT_BOUND, FIXED, UNIDENTIFIED

_NOTES = {FIXED: "fixed", AT_BOUND: "at its bound", UNIDENTIFIED: "not identified"}
_MOST_ROWS = 200


def summary(fit: FitRecord, level: float) -> str:
    found, costs = fit.uncertainty, fit.history["cost"]
    lines = [
        f"{brief(fit.model)}, with {fit.cost}",
        f"{fit.trainer}: {fit.status} after {len(costs)} epochs",
        "",
        *aligned(_estimates(fit, level)),
        "",
    ]
    if (hidden := len(fit.params) - _MOST_ROWS) > 0:
        lines[-1:] = [f"and {hidden:,} more", ""]
    figures = dict(found.goodness)
    figures.update({"missing targets": fit.missing} if fit.missing else {})
    figures.update({"cost": costs[-1]} if costs and not found.goodness else {})
    if fit.history["validation"]:
        figures["lowest validation cost"] = min(fit.history["validation"])
    lines += aligned([[name, f"{x:.7g}"] for name, x in figures.items()])
    notes = [*clock_notes(fit.clocks, fit.columns), fit.message, *found.notes]
    if found.covariance is None or not found.covariance.root.size:
        notes.append(f"No standard errors. {found.reason * (found.reason != fit.message)}")
    for note in filter(None, notes):
        lines += ["", *textwrap.wrap(note, 200)]
    return Readout("\n".join(lines).rstrip())


def _estimates(fit: FitRecord, level: float) -> list[list[str]]:
    usual, covering, label = (
        fit.uncertainty.covariance,
        fit.uncertainty.covering,
        fit.model.param_layout.label,
    )
    reach = critical_value(level, 0 if usual is None else usual.freedom)
    slots = (
        range(len(fit.params))[slot.positions] for slot in fit.model.param_layout.arrays.values()
    )
    shown = list(itertools.islice(itertools.chain(*slots), _MOST_ROWS))
    if usual is None or covering is None:
        return [["parameter", "estimate"], *([label(k), f"{fit.params[k]:.7g}"] for k in shown)]
    errors = {"standard error": usual.errors(), "robust error": covering.errors()}
    errors = dict(list(errors.items())[: 1 + (covering is not usual)])
    tails = [f"{100 * share:g}%" for share in ((1 - level) / 2, (1 + level) / 2)]
    rows, limits = [["parameter", "estimate", *errors, *tails]], fit.model.param_layout.limits
    for k in shown:
        value, sizes = float(fit.params[k]), [x[k] for x in errors.values()]
        ends = value + np.array([-reach, reach]) * sizes[-1]
        ends = ends if limits is None else np.clip(ends, limits.low[k], limits.high[k])
        cells = [*(f"{x:.4g}" for x in sizes), *(_text(x, sizes[0]) for x in ends)]
        if math.isnan(sizes[0]) or usual.standing[k] == FIXED:
            cells = [_NOTES.get(usual.standing[k], "")] + [""] * (len(cells) - 1)
        rows.append([label(k), _text(value, sizes[0]), *cells])
    return rows


def _text(value: float, error: float) -> str:
    """Seven digits, or as many as reach two past the first of the error."""
    digits = math.log10(abs(value) / error) + 3 if value and 0 < error < math.inf else 0
    return f"{value:.{int(min(max(digits, 7), 15))}g}"
