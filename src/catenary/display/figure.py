"""`Fit.plot`: which rows to show, and which panels suit the fit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from catenary.data import reading
from catenary.data.columns import are_default
from catenary.data.events import histogram_of, read_events
from catenary.data.input_errors import read_x_sigma
from catenary.data.pairing import paired
from catenary.data.plot_sample import MOST_TARGETS, PlotSample, sample_of
from catenary.display import curves, plots
from catenary.display.plots import Sample
from catenary.display.text import counted, literal, shortened
from catenary.engines.inputs import FLOAT64
from catenary.models.costs import Quantile
from catenary.models.model import brief
from catenary.models.structure import structure_of
from catenary.record import FitRecord

Panel: TypeAlias = Callable[[Any, Sample], None]

_MOST_ROWS, _MOST_ENTRIES = 5000, 2**24
_PANEL_INCHES, _CURVE_INCHES = (4.0, 3.4), (6.0, 4.4)
_CURVE: list[Panel] = [curves.curve, curves.residuals]


def plot(fit: FitRecord, X: Any, y: Any, ax: Any, weights: Any, sigma: Any, x_sigma: Any) -> Any:
    """The figure, or else `ax`."""
    examples = _examples(fit, X, y, weights, sigma, x_sigma)
    places = [] if ax is None else _places(ax)
    # Whether the learning curve is worth a panel.
    learns = structure_of(fit.model).is_network or fit.is_stepped or fit.history["validation"]
    if examples is None and fit.span and (places or not learns) and _can_do_without_rows(fit):
        targets = 1 if fit.is_density else fit.model.output_size.dim
        examples = PlotSample(np.empty((0, 1)), np.empty((0, targets)), 0)
    rows = [] if examples is None else _rows(fit, examples)
    is_curve = bool(rows) and rows[0][1] == _CURVE
    parts = [sample for sample, _ in rows] if is_curve and fit.model.is_complex else []
    name = rows[0][0].name.removeprefix("Re ") if rows else ""
    if places:
        if len(parts) == 2:
            curves.nyquist(places[0], parts, name)
            for axes in places[1:]:
                curves.complex_residuals(axes, parts)
        elif rows:
            _draw(places, *rows[0])
        else:
            plots.learning_curve(places[0], fit)
        return ax
    if len(parts) == 2 and not learns:
        figure = _of_complex(parts, name)
    elif (is_curve and not learns) or (fit.is_density and rows):
        figure = _of_curves(rows[:MOST_TARGETS])
    else:
        return _of_panels(fit, rows, bool(learns), _note(examples, len(rows), X is None))
    assert examples is not None
    if fit.is_density and (shown := int(examples.Y.sum())) < examples.total:
        figure.suptitle(f"Showing {shown:,} of {examples.total:,} events", fontsize="small")
    if not fit.is_density and (len(examples.Y) < examples.total or len(rows) > MOST_TARGETS):
        figure.suptitle(_note(examples, len(rows), X is None), fontsize="small")
    return figure


def _places(ax: Any) -> list[Any]:
    places = list(np.ravel(np.array(ax, object)))
    if not 1 <= len(places) <= 2 or not all(hasattr(x, "errorbar") for x in places):
        raise TypeError("ax is matplotlib axes, or a pair of them for the fit and its residuals.")
    return places


def _can_do_without_rows(fit: FitRecord) -> bool:
    model, outputs = fit.model, fit.model.output_size.dim
    is_plain = fit.is_density or fit.cost.unpenalized.target_count(outputs) == outputs
    return is_plain and not (structure_of(model).is_untraced or model.predictor.index_columns)


def _draw(places: list[Any], sample: Sample, panels: list[Panel]) -> None:
    """Keeps the axes' own titles, and names the input once if two panels share it."""
    for axes, panel in zip(places, panels, strict=False):
        title = axes.get_title()
        panel(axes, sample)
        axes.set_title(title)
    if len(places) == 2 and places[0].get_shared_x_axes().joined(*places):
        places[0].set_xlabel("")


def _of_curves(rows: list[tuple[Sample, list[Panel]]]) -> Any:
    width, height = _CURVE_INCHES
    figure = new_figure(width if len(rows) == 1 else 0.75 * width * len(rows), height)
    ratios = [3.2, 1] if any(len(sample.y) for sample, _ in rows) else [3.2]
    shape = len(ratios), len(rows)
    grid = figure.subplots(*shape, sharex="col", height_ratios=ratios, squeeze=False)
    for places, row in zip(grid.T, rows, strict=True):
        _draw(list(places), *row)
    figure.align_ylabels()
    return figure


def _of_complex(parts: list[Sample], name: str) -> Any:
    figure = new_figure(9.6, 4.4)
    kinds = ["size", "phase", "residuals"] if len(parts[0].y) else ["size", "phase"]
    mosaic, heights = [["plane", x] for x in kinds], [3, 3, 2][: len(kinds)]
    places = figure.subplot_mosaic(mosaic, height_ratios=heights, width_ratios=[4, 3])
    curves.nyquist(places["plane"], parts, name)
    curves.bode(places["size"], places["phase"], parts, name)
    if "residuals" in places:
        curves.complex_residuals(places["residuals"], parts)
        places["residuals"].set_title("")
    for kind in kinds[:-1]:
        places[kind].sharex(places[kinds[-1]])
        places[kind].set_xlabel("")
        places[kind].tick_params(labelbottom=False)
    figure.align_ylabels()
    return figure


def _of_panels(
    fit: FitRecord, rows: list[tuple[Sample, list[Panel]]], learns: bool, note: str
) -> Any:
    """Any learning curve, and beside it a row of panels for each of the first few targets."""
    shown, first = rows[:MOST_TARGETS], int(learns or not rows)
    shape = max(len(shown), 1), first + max((len(row) for _, row in shown), default=0)
    figure = new_figure(_PANEL_INCHES[0] * max(shape[1], 1.5), _PANEL_INCHES[1] * shape[0] + 0.5)
    grid = figure.add_gridspec(*shape)
    if first:
        plots.learning_curve(figure.add_subplot(grid[0, 0]), fit)
    for place, (sample, row) in enumerate(shown):
        for column, panel in enumerate(row, first):
            panel(figure.add_subplot(grid[place, column]), sample)
    title = shortened(brief(fit.model), 40 * shape[1] + 20)
    figure.suptitle(literal(f"{title}\n{note}"), fontsize="medium")
    return figure


def _note(examples: PlotSample | None, targets: int, kept: bool) -> str:
    if examples is None:
        return "This fit holds no data: call plot(X, y) to see more."
    kind = "held-out row" if examples.held_out else "training row" if kept else "row"
    note = "Showing " + f"{len(examples.Y):,} of " * (len(examples.Y) < examples.total)
    note += counted(examples.total, kind)
    note += ", including any that stand out" * (examples.typical is not None)
    return note + f", and the first {MOST_TARGETS} of {targets} targets" * (targets > MOST_TARGETS)


def _examples(
    fit: FitRecord, X: Any, y: Any, weights: Any, sigma: Any, x_sigma: Any
) -> PlotSample | None:
    if fit.is_density and y is not None:
        raise ValueError("This is a fit of a density. Give only its events.")
    if fit.is_density and X is not None:
        return histogram_of(read_events(X, fit.headers, fit.span)[0], fit.span).described(X, None)
    if all(given is None for given in (X, y, weights, sigma, x_sigma)):
        return fit.plot_sample and fit.plot_sample.without_noise()
    if X is None or y is None:
        raise ValueError("Give both X and y, or neither to see the rows that the fit kept.")
    given = paired(fit.headers, X, y, weights, sigma)
    examples = reading.examples_of(fit.model, fit.cost.unpenalized, FLOAT64, fit.classes, *given)
    if x_sigma is not None:
        x_sigma = read_x_sigma(x_sigma, X, fit.headers, examples.X.shape)
    sample = sample_of(examples, _MOST_ROWS, _MOST_ENTRIES, fit.classes is not None)
    return sample.described(X, y, x_sigma).without_noise()


def _of_histogram(fit: FitRecord, bins: PlotSample) -> tuple[Sample, list[Panel]]:
    """The curve is scaled to events in a bin, and each bin is compared with its integral."""
    width, scale, name = 0.0, 1.0, "density"
    if len(bins.X):
        width = float(bins.X[1, 0] - bins.X[0, 0])
        scale = width if fit.method == "extended" else width * bins.total
        name = f"events / {width:.3g}"
    nodes, weights = np.polynomial.legendre.leggauss(8)
    values = fit.model.real_outputs(fit.params, (bins.X + nodes * width / 2).reshape(-1, 1))
    expected = values.reshape(-1, 8) @ weights[:, None] * scale / 2
    counts, typical = bins.Y[:, 0], np.ones(len(bins.X), bool)
    sample = Sample(fit, bins.X, counts, expected, typical, slice(1), name, x_name=bins.names[0])
    return sample, [functools.partial(curves.curve, scale=scale), curves.residuals]


def _rows(fit: FitRecord, examples: PlotSample) -> list[tuple[Sample, list[Panel]]]:
    if fit.is_density:
        return [_of_histogram(fit, examples)]
    X, Y = np.asarray(examples.X, float), examples.Y.astype(float)
    F = np.asarray(fit.model.real_outputs(fit.params, examples.X), float)
    cost = fit.cost.unpenalized
    link, inputs = cost.link or structure_of(fit.model).link, X.shape[1]
    targets, outputs = Y.shape[1], F.shape[1]
    typical = np.ones(len(Y), bool) if examples.typical is None else examples.typical

    def sample(y: Any, columns: slice, name: str, classes: Any = None) -> Sample:
        weights, x_sigma = examples.weights, examples.x_sigma
        if weights is not None:  # one for each row, or for each target
            weights = weights[:, (columns.start or 0) * weights.shape[1] // outputs]
        known = ~np.isnan(y) if weights is None else ~np.isnan(y) & (weights > 0)
        return Sample(
            *(fit, X[known], y[known], F[known, columns], typical[known], columns, name, classes),
            None if weights is None else weights[known],
            None if x_sigma is None or inputs > 1 else x_sigma[known, 0],
            examples.names[0],
        )

    classifying: list[Panel] = [plots.confusion, plots.confidence]
    if inputs == 1 or (inputs == 2 and not fit.model.predictor.index_columns):
        classifying = [plots.probabilities if inputs == 1 else plots.regions, plots.confusion]
    if link == "softmax" and fit.classes is not None and targets in (1, outputs):
        labels = Y[:, 0] if targets == 1 else np.where(np.isnan(Y).any(1), np.nan, Y.argmax(1))
        if np.isin(labels[~np.isnan(labels)], np.arange(outputs)).all():
            return [(sample(labels, slice(None), "class", fit.classes), classifying)]
    names = _target_names(fit, examples, targets)
    row: list[Panel] = _CURVE if inputs == 1 else [plots.agreement, curves.residuals]
    classes = None
    if link == "logistic" and targets == outputs and (np.isnan(Y) | (Y == 0) | (Y == 1)).all():
        row, classes = classifying, np.arange(2) if fit.classes is None else fit.classes
    elif isinstance(cost, Quantile):
        shape = functools.partial(curves.curve if inputs == 1 else plots.ranked, levels=cost.levels)
        row = [shape, functools.partial(plots.coverage, levels=cost.levels)]
    elif targets != outputs:  # only the user's cost knows what the outputs mean
        return [(sample(Y[:, k], slice(None), name), row[:1]) for k, name in enumerate(names)]
    step = outputs // targets
    return [
        (sample(Y[:, k], slice(k * step, (k + 1) * step), name, classes), row)
        for k, name in enumerate(names)
    ]


def _target_names(fit: FitRecord, examples: PlotSample, targets: int) -> list[str]:
    count = targets // (1 + fit.model.is_complex)
    names = [examples.names[1] or "y"] if count == 1 else [f"y[{k}]" for k in range(count)]
    if (given := fit.target_columns) and len(given) == count and not are_default(given):
        names = list(given)
    prefixes = ("Re ", "Im ") if fit.model.is_complex else ("",)
    return [prefix + literal(shortened(name)) for name in names for prefix in prefixes]


def new_figure(*inches: float) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise ImportError(
            "Plots need matplotlib. Install it with: pip install matplotlib"
        ) from None
    figure = pyplot.figure(figsize=inches, layout="constrained")
    if "inline" in pyplot.get_backend():
        # A notebook shows a cell's value and then all open figures, which would be this one twice.
        vars(figure)["_repr_mimebundle_"] = functools.partial(_close, figure)
    return figure


def _close(figure: Any, **_: Any) -> None:
    from matplotlib import pyplot

    pyplot.close(figure)
