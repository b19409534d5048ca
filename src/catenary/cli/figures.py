"""`--plot FILE`: the figure of a fit, or a small one for each group."""

from __future__ import annotations

import io
import math
from pathlib import Path
from typing import Any

import catenary as ct
from catenary.atomic import require_replaceable, write_atomically
from catenary.cli.curves import Curve, in_file_order
from catenary.display.figure import new_figure
from catenary.display.text import literal, shortened

_CREDITS = {".png": "Software", ".pdf": "Creator", ".svg": "Creator"}
_MOST_GROUPS = 24  # with more, the figure shows the spread of their parameters


def require_figure_path(path: Path) -> None:
    if path.suffix.lower() not in _CREDITS:
        raise ValueError(f"--plot writes PNG, PDF or SVG. Name it {path.stem}.png.")
    require_replaceable(path, "figure")
    try:
        import matplotlib
    except ImportError:
        raise ImportError("--plot needs matplotlib: pip install matplotlib") from None
    matplotlib.use("agg")


def save_figure(fitted: ct.Fit | ct.Fits, curve: Curve, path: Path) -> None:
    from matplotlib import pyplot

    if isinstance(fitted, ct.Fits) and len(fitted) <= _MOST_GROUPS:
        figure = _of_groups(fitted, curve)
    else:
        figure = fitted.plot()
    suffix, drawn = path.suffix.lower(), io.BytesIO()
    credit = {_CREDITS[suffix]: "Drawn by Catenary"}
    figure.savefig(drawn, format=suffix[1:], dpi=150, metadata=credit)
    pyplot.close(figure)
    write_atomically(path, drawn.getvalue(), "figure")


def _of_groups(fits: ct.Fits, curve: Curve) -> Any:
    keys = in_file_order(fits, curve.groups)
    rows = math.ceil(len(keys) / (columns := math.ceil(math.sqrt(len(keys)))))
    figure = new_figure(3.4 * columns, 2.6 * rows)
    for place, key in enumerate(keys, 1):
        axes, parts = figure.add_subplot(rows, columns, place), key if type(key) is tuple else [key]
        own = (curve.groups == list(parts)).all(axis=1) & curve.y.notna()
        status = fits.status[fits.labels.position(key)]
        try:
            noise = {name: x[own] for name, x in curve.noise.items()}
            fits[key].plot(curve.X[own], curve.y[own], ax=axes, **noise)
        except ct.DataError:  # the group has no fit
            axes.set(xticks=[], yticks=[])
        if legend := axes.get_legend():
            legend.remove()
        title = shortened(", ".join(parts), 30) + f" ({status})" * (status != "converged")
        axes.set_title(literal(title), fontsize="medium")
    return figure
