"""The table of a fit's estimates."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from catenary.algebra.display import Readout
from catenary.algebra.model import brief
from catenary.training.uncertainty.intervals import critical_value
from catenary.training.uncertainty.record import AT_BOUND, FIXED, UNIDENTIFIED

if TYPE_CHECKING:
    from catenary.training.result import Fit

_NOTES = {FIXED: "fixed", AT_BOUND: "at its bound", UNIDENTIFIED: "not identified"}
_MOST_ROWS = 200


def summary(fit: Fit, level: float) -> str:
    found, costs = fit.uncertainty, fit.history["cost"]
    lines = [
        f"{brief(fit.model)}, with {fit.cost}",
        f"{fit.trainer}: {fit.status} after {len(costs)} epochs",
        "",
        *_aligned(_estimates(fit, level)),
        "",
    ]
    if (hidden := len(fit.params) - _MOST_ROWS) > 0:
        lines[-1:] = [f"and {hidden:,} more", ""]
    figures = dict(found.goodness)
    figures.update({"missing targets": fit.missing} if fit.missing else {})
    figures.update({"cost": costs[-1]} if costs and not found.goodness else {})
    if fit.history["validation"]:
        figures["lowest validation cost"] = min(fit.history["validation"])
    lines += _aligned([[name, f"{x:.7g}"] for name, x in figures.items()])
    if found.covariance is None or not found.covariance.root.size:
        lines += ["", f"No standard errors. {found.reason}"]
    return Readout("\n".join(lines).rstrip())


def _estimates(fit: Fit, level: float) -> list[list[str]]:
    covariance = fit.uncertainty.covariance
    reach = critical_value(level, 0 if covariance is None else covariance.freedom)
    rows = [[name, f"{fit.params[k]:.7g}"] for k, name in _names(fit)]
    if covariance is None:
        return [["parameter", "estimate"], *rows]
    errors = covariance.errors()
    for row, (k, _) in zip(rows, _names(fit), strict=True):
        ends = fit.params[k] + np.array([-reach, reach]) * errors[k]
        note = _NOTES.get(covariance.standing[k])
        row += [note, "", ""] if note else [f"{errors[k]:.4g}", *(f"{x:.7g}" for x in ends)]
    tails = [f"{100 * share:g}%" for share in ((1 - level) / 2, (1 + level) / 2)]
    return [["parameter", "estimate", "standard error", *tails], *rows]


def _names(fit: Fit) -> list[tuple[int, str]]:
    """The first positions, each with the name and index under which `values` has it."""
    names: list[tuple[int, str]] = []
    for name, (array, positions) in fit.model._slots.items():
        for k in range(min(array.size, _MOST_ROWS - len(names))):
            index = [int(i) for i in np.unravel_index(k, array.shape, order="F")]
            names.append((positions.start + k, f"{name}{index or ''}"))
    return names


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]
