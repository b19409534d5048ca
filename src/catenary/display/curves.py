"""The panels of a curve: its data, band and components, its residuals, and their special kinds."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from catenary.display.plots import GREY, Sample, add_legend, dots, is_logarithmic, output_names
from catenary.display.text import literal, shortened
from catenary.graph.primitives import Array
from catenary.models.components import components
from catenary.models.structure import structure_of
from catenary.uncertainty.intervals import interval

_INK, _LINE = "0.15", "C3"
_PART_COLOURS = ("C0", "C2", "C1", "C4", "C9", "C5", "C8", "C6")
_BANDS = {"mean": "95% band of the curve", "prediction": "95% of new rows"}
_MOST_BARS = 300  # more would hide the curve
_FARTHEST = 10  # spans of the data; a curve that goes beyond, as at a pole, is cut off


def curve(axes: Any, sample: Sample, levels: Sequence[float] = (), scale: float = 1.0) -> None:
    """The data and the outputs against the one input. `scale` multiplies the outputs."""
    grid, F = _along(sample)
    x, F, indexed = grid[:, 0], F * scale, bool(sample.fit.model.predictor.index_columns)
    marks = {"linestyle": "", "marker": "_", "markersize": 12, "markeredgewidth": 2}
    style, lone = marks if indexed else {}, F.shape[1] == 1 and not levels
    shown = _points(axes, sample.X[:, 0], sample.y, _own_errors(sample), sample.x_sigma)
    entries = [(shown, "data")] * bool(lone and len(sample.y))
    for k, (f, name) in enumerate(zip(F.T, output_names(F, levels), strict=True)):
        colour = _LINE if lone else f"C{k + 1}"
        entries.append((axes.plot(x, f, color=colour, zorder=3, **style)[0], name))
    if len(levels) > 1:
        _band(axes, x, F[:, np.argmin(levels)], F[:, np.argmax(levels)], indexed)
    elif lone and (found := _interval(sample, grid)):
        label, (low, high) = found
        entries.append((_band(axes, x, low * scale, high * scale, indexed), label))
    _set_scales(axes, sample)
    view = _view(axes, np.append(sample.y, sample.F))
    for (name, f), colour in zip(_components(sample, grid).items(), _PART_COLOURS, strict=False):
        line = axes.plot(x, f * scale, "--", color=colour, linewidth=1.1, scaley=view is None)[0]
        entries.append((line, literal(shortened(name, 24))))
    if view is not None:
        axes.set_ylim(view)
    add_legend(axes, *zip(*entries, strict=True), frameon=False)
    axes.set(title="Fit", xlabel=sample.input_name(0), ylabel=sample.name)


def _along(sample: Sample) -> tuple[Array, Array]:
    """Inputs in order, and the outputs there. An untraced function may take only its own rows."""
    if structure_of(sample.fit.model).is_untraced and not sample.fit.is_density:
        order = np.argsort(sample.X[:, 0])
        return sample.X[order], sample.F[order]
    return (grid := sample.grid), sample.predict(grid)


def _has_all_rows(sample: Sample) -> bool:
    """Whether predictions on the grid are right. An untraced function may mix its rows."""
    if not structure_of(sample.fit.model).is_untraced or sample.fit.is_density:
        return True
    grid, F = _along(sample)
    with contextlib.suppress(Exception):  # the user's function may refuse other rows in any way
        return bool(np.allclose(sample.predict(grid), F, 1e-9, 0))
    return False


def _components(sample: Sample, grid: Array) -> dict[str, Array]:
    model = sample.fit.model
    if model.output_size.dim > 1 or not _has_all_rows(sample) or not len(grid):
        return {}
    found = components(model, sample.fit.params, grid)
    return {name: x[:, 0] for name, x in found.items() if 1 < len(found) <= len(_PART_COLOURS)}


def _points(axes: Any, x: Array, y: Array, y_errors: Any = None, x_errors: Any = None) -> Any:
    shown = dots(axes, x, y, _INK, zorder=2)
    if len(x) <= _MOST_BARS and not (y_errors is None and x_errors is None):
        axes.errorbar(x, y, y_errors, x_errors, "none", ecolor=_INK, elinewidth=0.8, alpha=0.7)
    return shown


def _are_counts(sample: Sample) -> bool:
    return sample.fit.is_density or sample.fit.cost.unpenalized.link == "exp"


def _own_errors(sample: Sample) -> Array | None:
    """The error bars that the data imply: `sigma`, or the square roots of counts."""
    weights = sample.weights
    if _are_counts(sample) and weights is None and (sample.y.round() == sample.y).all():
        return np.sqrt(sample.y)
    return weights**-0.5 if weights is not None and sample.fit.uncertainty.known_noise else None


def _set_scales(axes: Any, sample: Sample) -> None:
    _set_input_scale(axes, sample)
    y, f = sample.y, sample.F[:, 0]
    if len(y) and is_logarithmic(f) and is_logarithmic(y):
        if y.min() > 0:
            axes.set_yscale("log")
        elif _are_counts(sample):
            axes.set_yscale("symlog", linthresh=y[y > 0].min(), linscale=0.4)


def _set_input_scale(axes: Any, sample: Sample) -> None:
    x = sample.X[:, 0]
    if sample.is_logarithmic and x.all():
        axes.set_xscale("log")
    elif sample.is_logarithmic:  # as for a dose of 0
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(x[x > 0].min())), linscale=0.6)


def _view(axes: Any, values: Array) -> tuple[float, float] | None:
    """The range to show, where the curve, its band or its components would squeeze the data."""
    values = values[np.isfinite(values)]
    if not len(values) or not (span := np.ptp(values)):
        return None
    (bottom, top), low, high = axes.get_ylim(), values.min(), values.max()
    if axes.get_yscale() != "linear":
        return (low / 2 if axes.get_yscale() == "log" else -0.2, high * 2)
    return (low - span, high + span) if max(low - bottom, top - high) > _FARTHEST * span else None


def _band(axes: Any, x: Array, low: Array, high: Array, bars: bool) -> Any:
    if bars:
        return axes.vlines(x, low, high, color=_LINE, alpha=0.2, linewidth=12, zorder=0)
    return axes.fill_between(x, low, high, color=_LINE, alpha=0.2, linewidth=0, zorder=0)


def _interval(sample: Sample, grid: Array) -> tuple[str, Array] | None:
    """The band of the curve, or else for new rows, if the fit has one."""
    for kind, label in _BANDS.items() if _has_all_rows(sample) else ():
        with contextlib.suppress(ValueError):
            ends = np.reshape(interval(sample.fit, grid, 0.95, kind), (2, len(grid), -1))
            return label, ends[:, :, sample.columns][:, :, 0]
    return None


@np.errstate(all="ignore")
def _deviations(sample: Sample) -> Array | None:
    """The standard deviation of the noise at each point, if it varies or is known."""
    fit, f, weights = sample.fit, sample.F[:, 0], sample.weights
    if _are_counts(sample):
        return np.asarray(np.sqrt(f / (1 if weights is None else weights)))
    if weights is None:
        return None
    if fit.cost.unpenalized.link:
        return np.asarray(np.sqrt(f * (1 - f) / weights))
    if (noise := fit.uncertainty.noise) is not None:
        variances = noise.variance[sample.columns][0] / weights
    else:
        own = np.mean(weights * (sample.y - f) ** 2)
        variances = (1 if fit.uncertainty.known_noise else own) / weights
    if sample.x_sigma is not None:
        derivatives = fit.model.jacobian(fit.params, sample.X)[:, sample.columns][:, 0, 0]
        variances = variances + (derivatives * sample.x_sigma) ** 2
    return np.asarray(np.sqrt(variances))


@np.errstate(all="ignore")
def residuals(axes: Any, sample: Sample, colour: str = _INK) -> Any:
    f, alone, deviations = sample.F[:, 0], sample.X.shape[1] == 1, _deviations(sample)
    scaled = (sample.y - f) / (1 if deviations is None else deviations)
    shown = dots(axes, sample.X[:, 0] if alone else f, scaled, colour)
    axes.axhline(0, color=GREY, linewidth=1, zorder=0)
    if alone:
        _set_input_scale(axes, sample)
    xlabel = sample.input_name(0) if alone else f"predicted {sample.name}"
    errors = (sample.y - f)[sample.typical]
    score = f" (RMS {np.hypot.reduce(errors) / len(errors) ** 0.5:.3g})" if len(errors) else ""
    ylabel = "residual" if deviations is None else "residual / σ"
    axes.set(title=f"Residuals{score}", xlabel=xlabel, ylabel=ylabel)
    return shown


# Complex numbers, as the samples of their two parts.


def _joined(parts: Sequence[Sample]) -> tuple[Array, Array, Array]:
    """The data, and the inputs and the values of the curve."""
    real, imaginary = parts
    grid, F = _along(real._replace(columns=slice(2), F=np.c_[real.F, imaginary.F]))
    return real.y + 1j * imaginary.y, grid[:, 0], F @ [1, 1j]


def nyquist(axes: Any, parts: Sequence[Sample], name: str) -> None:
    """The complex plane, upside down if the data lie below the real axis, as impedances do."""
    y, _, f = _joined(parts)
    sign = -1 if (y if len(y) else f).imag.sum() < 0 else 1
    shown = _points(axes, y.real, sign * y.imag, *map(_own_errors, parts[::-1]))
    (line,) = axes.plot(f.real, sign * f.imag, color=_LINE, zorder=3)
    add_legend(axes, [shown, line], ["data", "fit"], frameon=False)
    axes.set_aspect("equal", "datalim")
    axes.set(xlabel=f"Re {name}", ylabel=f"{'−' * (sign < 0)}Im {name}")


def bode(size: Any, phase: Any, parts: Sequence[Sample], name: str) -> None:
    (y, x, f), inputs = _joined(parts), parts[0].X[:, 0]
    turned = np.unwrap(np.angle(f))
    nearby = np.interp(inputs, x, turned)  # each point goes on the curve's own turn
    angles = nearby + np.angle(y * np.exp(-1j * nearby))
    panels = (size, abs(y), abs(f)), (phase, np.degrees(angles), np.degrees(turned))
    for axes, data, line in panels:
        _points(axes, inputs, data)
        axes.plot(x, line, color=_LINE, zorder=3)
        _set_input_scale(axes, parts[0])
    if len(y) and parts[0].is_logarithmic and 0 < 100 * abs(y).min() < abs(y).max():
        size.set_yscale("log")
    size.set(ylabel=re.sub(r"^(.*?)( [(\[].*)?$", r"|\1|\2", name))  # with any unit outside
    phase.set(ylabel="phase (°)", xlabel=parts[0].input_name(0))


def complex_residuals(axes: Any, parts: Sequence[Sample]) -> None:
    shown = [residuals(axes, part, f"C{k}") for k, part in enumerate(parts)]
    above = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "borderpad": 0.1}
    add_legend(axes, shown, ["Re", "Im"], frameon=False, ncols=2, handletextpad=0, **above)
