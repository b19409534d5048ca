"""The summary and the figure of many fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from catenary.display.figure import new_figure
from catenary.display.text import Readout, aligned, counted, literal, shortened
from catenary.graph.primitives import Array
from catenary.models.costs import squared_error
from catenary.models.linearity import free_positions
from catenary.models.model import brief
from catenary.record import FitsRecord
from catenary.training.lanes.verdicts import MEANINGS, Verdict

_MOST_ROWS, _MOST_PANELS = 60, 12


def _positions(fits: FitsRecord, shared: bool, names: Sequence[str] = ()) -> list[int]:
    arrays = fits.model.param_layout.arrays
    if unknown := [name for name in names if name not in arrays]:
        raise ValueError(f"The model has no {unknown}. Use its names: {list(arrays)}.")
    chosen = [arrays[x].positions for x in names or arrays if (x in fits.shared) == shared]
    return [k for at in chosen for k in range(at.start, at.stop)]


def _finite(values: Array) -> Array:
    return np.asarray(values[np.isfinite(values)])


@np.errstate(all="ignore")
def _chi_square(fits: FitsRecord, series: Array) -> float:
    cost, weight, counts, used = (
        fits.arrays[x][series] for x in ("cost", "weight", "counts", "used")
    )
    return float(np.median(2 * cost * weight / (counts.sum(axis=1) - used)))


def summary(fits: FitsRecord) -> str:
    verdicts, label = fits.arrays["verdict"].astype(int), fits.model.param_layout.label
    counts, converged = np.bincount(verdicts), verdicts <= Verdict.PATTERN
    endings = [[f"{n:,}", *MEANINGS[Verdict(k)]] for k, n in enumerate(counts) if n]
    lines = [f"{counted(len(fits), 'fit')} of {brief(fits.model)}, with {fits.cost_function}", ""]
    lines += aligned(endings, "><<") if endings else []
    if fits.shared:
        values, errors = np.hstack([[x.ravel("F") for x in pair] for pair in fits.shared.values()])
        shown = zip(_positions(fits, True), values, errors, strict=True)
        rows = [[shortened(label(k)), f"{value:.7g}", f"{error:.4g}"] for k, value, error in shown]
        lines += ["", *aligned([["shared", "estimate", "standard error"], *rows[:_MOST_ROWS]])]
    rows = [["parameter", "median", "5%", "95%", "median error"]]
    for k in _positions(fits, False)[: _MOST_ROWS * bool(converged.any())]:
        errors = _finite(fits.arrays["errors"][converged, k])
        spread = np.quantile(fits.arrays["params"][converged, k], [0.5, 0.05, 0.95])
        error = f"{np.median(errors):.4g}" if len(errors) else ""
        rows.append([shortened(label(k)), *(f"{x:.6g}" for x in spread), error])
    if len(rows) > 1:
        lines += ["", *aligned(rows)]
        if fits.known_noise and fits.cost_function == squared_error and not fits.shared:
            lines += ["", f"The median reduced chi-square is {_chi_square(fits, converged):.4g}."]
        if not converged.all():
            lines += ["", "The figures are of those that converged."]
    return Readout("\n".join(lines))


def plot(fits: FitsRecord, names: Sequence[str]) -> Any:
    free = free_positions(fits.model)
    positions = [k for k in _positions(fits, False, names) if free[k] or names][:_MOST_PANELS]
    if not positions or not len(fits):
        raise ValueError("There is nothing to plot, since no parameter differs between the fits.")
    axes = [k for k, n in enumerate(fits.labels.shape) if n > 1]
    columns = min(len(positions), 3 if len(positions) != 4 else 2)
    rows, converged = math.ceil(len(positions) / columns), fits.arrays["verdict"] <= Verdict.PATTERN
    figure = new_figure(3.8 * columns + 0.4, 3.1 * rows + 0.6)
    for place, k in enumerate(positions, 1):
        panel = figure.add_subplot(rows, columns, place)
        values = np.where(converged, fits.arrays["params"][:, k], np.nan)
        name = literal(shortened(fits.model.param_layout.label(k)))
        # A few wild estimates must not squeeze the rest into one colour or one bar.
        ends = _usual_range(_finite(values))
        if len(axes) == 2:
            _map(panel, fits, values.reshape(fits.labels.shape).squeeze(), axes, *ends)
            panel.set_title(name)
        else:
            bins = min(max(round(math.sqrt(len(values))), 5), 60)
            panel.hist(np.clip(_finite(values), *ends), bins, range=ends)
            panel.set(xlabel=name, ylabel="fits")
    note = counted(len(fits), "fit")
    if left := np.count_nonzero(~converged):
        note += f"; {left:,} that did not converge are {'grey' if len(axes) == 2 else 'left out'}"
    figure.suptitle(literal(f"{shortened(brief(fits.model), 80)}\n{note}"), fontsize="medium")
    return figure


def _usual_range(values: Array) -> tuple[float, float]:
    if not len(values):
        return 0.0, 1.0
    low, high = np.quantile(values, [0.01, 0.99] if len(values) >= 100 else [0, 1])
    margin = max(1e-9 * abs(high) - (high - low), 0) or (low == high) * 1.0
    return float(low - margin), float(high + margin)


def _map(
    panel: Any, fits: FitsRecord, image: Array, axes: list[int], low: float, high: float
) -> None:
    from matplotlib import colormaps

    style = {"cmap": colormaps["viridis"].with_extremes(bad="0.8"), "vmin": low, "vmax": high}
    names = [fits.labels.names[k] for k in axes] if fits.labels.names else []
    along = [(fits.labels.coordinates or {}).get(name, ((), np.empty(0)))[1] for name in names]
    if along and all(x.ndim == 1 and x.dtype.kind in "iuf" and _is_monotonic(x) for x in along):
        drawn = panel.pcolormesh(along[1], along[0], image, rasterized=True, **style)
    else:
        aspect = "equal" if max(image.shape) <= 4 * min(image.shape) else "auto"
        drawn = panel.imshow(image, aspect=aspect, interpolation="nearest", **style)
    if names:
        panel.set(ylabel=literal(names[0]), xlabel=literal(names[1]))
    panel.figure.colorbar(drawn, ax=panel, shrink=0.9)


def _is_monotonic(x: Array) -> bool:
    return len(x) > 1 and bool((x[1:] > x[:-1]).all() or (x[1:] < x[:-1]).all())
