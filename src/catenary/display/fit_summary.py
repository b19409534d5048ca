"""The table of a fit's estimates."""

from __future__ import annotations

import itertools
import math
import textwrap

import numpy as np

from catenary.data.named_inputs import clock_notes
from catenary.display.text import Readout, aligned, shortened
from catenary.models.model import brief
from catenary.models.structure import structure_of
from catenary.record import FitRecord
from catenary.uncertainty.derived import with_digits_for
from catenary.uncertainty.intervals import parameter_limits
from catenary.uncertainty.record import AT_BOUND, FIXED, PREDICTION, UNIDENTIFIED

_NOTES = {FIXED: "fixed", AT_BOUND: "at its bound", UNIDENTIFIED: "not identified"}
_METHODS = {
    "rows": "{}",
    "x_sigma": "{} and errors in the inputs",
    "noise_covariance": "{} and correlated errors",
    "density": "the unbinned likelihood from {1:g} to {2:g}",
    "extended": "the extended unbinned likelihood from {1:g} to {2:g}",
}
_MOST_ROWS, _MOST_CORRELATIONS = 200, 8
_STRONG = 0.9


def summary(fit: FitRecord, level: float) -> str:
    found, costs = fit.uncertainty, fit.history["cost"]
    method = _METHODS[fit.method].format(fit.cost, *fit.span)
    lines = [f"{brief(fit.model)}, with {method}", f"{fit.trainer}: {fit.ending}", ""]
    lines += aligned(_estimates(fit, level))
    if (hidden := len(fit.params) - _MOST_ROWS) > 0:
        lines.append(f"and {hidden:,} more")
    figures = dict(found.goodness)
    if fit.missing:
        figures["missing targets"] = fit.missing
    if costs and not found.goodness:
        figures["cost"] = costs[-1]
    if fit.history["validation"]:
        figures["lowest validation cost"] = min(fit.history["validation"])
    if fit.is_density and found.goodness:
        figures = {"events": figures["targets"], "log-likelihood": figures["log-likelihood"]}
    lines += ["", *aligned([[name, f"{x:.7g}"] for name, x in figures.items()])]
    if strong := _correlations(fit):
        lines += ["", *aligned([["strong correlations", ""], *strong])]
    notes = [*clock_notes(fit.clocks, fit.columns), fit.message, *found.notes, _on_widths(fit)]
    if found.covariance is None or not found.covariance.root.size:
        notes.append(f"No standard errors. {found.reason * (found.reason != fit.message)}")
    for note in filter(None, notes):
        lines += ["", *textwrap.wrap(note, 200)]
    return Readout("\n".join(lines).rstrip())


def _on_widths(fit: FitRecord) -> str:
    causes = " and ".join(
        "the prediction"
        if k == PREDICTION
        else shortened(fit.columns[k])
        if fit.columns
        else f"input {k}"
        for k in sorted({x.column for x in fit.uncertainty.variances if x.power})
    )
    return causes and f"The noise changes with {causes}, and the intervals' width follows it."


def _estimates(fit: FitRecord, level: float) -> list[list[str]]:
    usual, covering = fit.uncertainty.covariance, fit.uncertainty.covering
    layout, ends = fit.model.param_layout, parameter_limits(fit, level)
    positions = (k for _, at in layout.arrays.values() for k in range(at.start, at.stop))
    shown, label = list(itertools.islice(positions, _MOST_ROWS)), layout.label
    if usual is None or covering is None:
        return [["parameter", "estimate"], *([label(k), f"{fit.params[k]:.7g}"] for k in shown)]
    errors = {"standard error": usual.errors()}
    if covering is not usual:
        errors["robust error"] = covering.errors()
    tails = [f"{100 * share:g}%" for share in ((1 - level) / 2, (1 + level) / 2)]
    rows = [["parameter", "estimate", *errors, *tails]]
    for k in shown:
        value, sizes = float(fit.params[k]), [x[k] for x in errors.values()]
        cells = [*(f"{x:.4g}" for x in sizes), *(with_digits_for(x, sizes[0]) for x in ends[:, k])]
        if math.isnan(sizes[0]) or usual.standing[k] == FIXED:
            cells = [_NOTES.get(usual.standing[k], "")] + [""] * (len(cells) - 1)
        rows.append([label(k), with_digits_for(value, sizes[0]), *cells])
    return rows


@np.errstate(all="ignore")
def _correlations(fit: FitRecord) -> list[list[str]]:
    """The strongest first."""
    found, label = fit.uncertainty.covariance, fit.model.param_layout.label
    if found is None or len(fit.params) > _MOST_ROWS or structure_of(fit.model).is_network:
        return []
    matrix = np.triu(np.nan_to_num(found.matrix() / found.errors() / found.errors()[:, None]), 1)
    pairs = sorted(np.argwhere(abs(matrix) >= _STRONG).tolist(), key=lambda x: -abs(matrix[*x]))
    shown, hidden = pairs[:_MOST_CORRELATIONS], len(pairs) - _MOST_CORRELATIONS
    rows = [[f"{label(j)}, {label(k)}", f"{matrix[j, k]:+.4f}"] for j, k in shown]
    return [*rows, [f"and {hidden:,} more", ""]] if hidden > 0 else rows
