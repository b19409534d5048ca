"""`Fit.plot`: which rows to show, and which panels suit the fit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from catenary.data import reading
from catenary.data.columns import are_default
from catenary.data.pairing import paired
from catenary.data.plot_sample import MOST_TARGETS, PlotSample, sample_of
from catenary.display import plots
from catenary.display.plots import Sample
from catenary.display.text import counted, shortened
from catenary.models.costs import Quantile
from catenary.models.model import brief
from catenary.models.structure import structure_of
from catenary.record import FitRecord

Panel: TypeAlias = Callable[[Any, Sample], None]

_MOST_ROWS, _MOST_ENTRIES = 5000, 2**24
_PANEL_INCHES = 4.0, 3.4


def plot(fit: FitRecord, X: Any = None, y: Any = None) -> Any:
    """The learning curve, and beside it a row of panels for each of the first few targets."""
    if (X is None) != (y is None):
        raise ValueError("Give both X and y, or neither to see the rows that the fit kept.")
    examples = fit.plot_sample if X is None else _thinned(fit, X, y)
    examples = examples and examples.without_noise()
    rows = [] if examples is None else _rows(fit, examples)
    shown = rows[:MOST_TARGETS]
    shape = max(len(shown), 1), 1 + max((len(row) for _, row in shown), default=0)
    figure = new_figure(_PANEL_INCHES[0] * max(shape[1], 1.5), _PANEL_INCHES[1] * shape[0] + 0.5)
    grid = figure.add_gridspec(*shape)
    plots.learning_curve(figure.add_subplot(grid[0, 0]), fit)
    for place, (sample, row) in enumerate(shown):
        for column, panel in enumerate(row, 1):
            panel(figure.add_subplot(grid[place, column]), sample)
    note = "A saved fit holds no data: call plot(X, y) to see more."
    if examples is not None:
        kind = "held-out row" if examples.held_out else "training row" if X is None else "row"
        note = "Showing " + f"{len(examples.Y):,} of " * (len(examples.Y) < examples.total)
        note += counted(examples.total, kind)
        note += ", including any that stand out" * (examples.typical is not None)
        note += f", and the first {len(shown)} of {len(rows)} targets" * (len(rows) > len(shown))
    title = shortened(brief(fit.model), 40 * shape[1] + 20)
    figure.suptitle(plots.literal(f"{title}\n{note}"), fontsize="medium")
    return figure


def _thinned(fit: FitRecord, X: Any, y: Any) -> PlotSample:
    dtype, cost = np.dtype(float), fit.cost.unpenalized
    given = reading.examples_of(fit.model, cost, dtype, fit.classes, *paired(fit.headers, X, y))
    return sample_of(given, _MOST_ROWS, _MOST_ENTRIES, fit.classes is not None)


def _rows(fit: FitRecord, examples: PlotSample) -> list[tuple[Sample, list[Panel]]]:
    X, Y = np.asarray(examples.X, float), examples.Y.astype(float)
    F = np.asarray(fit.model.real_outputs(fit.params, examples.X), float)
    cost = fit.cost.unpenalized
    link, inputs = cost.link or structure_of(fit.model).link, X.shape[1]
    targets, outputs = Y.shape[1], F.shape[1]
    typical = np.ones(len(Y), bool) if examples.typical is None else examples.typical

    def sample(y: Any, columns: slice, name: str, classes: Any = None) -> Sample:
        known = ~np.isnan(y)
        return Sample(
            fit, X[known], y[known], F[known, columns], typical[known], columns, name, classes
        )

    classifying: list[Panel] = [plots.confusion, plots.confidence]
    if inputs == 1 or (inputs == 2 and not fit.model.predictor.index_columns):
        classifying = [plots.probabilities if inputs == 1 else plots.regions, plots.confusion]
    are_labels = np.isnan(Y) | (Y.round() == Y)
    if link == "softmax" and fit.classes is not None and targets in (1, outputs):
        labels = Y[:, 0] if targets == 1 else np.where(np.isnan(Y).any(1), np.nan, Y.argmax(1))
        if np.isin(labels[~np.isnan(labels)], np.arange(outputs)).all():
            return [(sample(labels, slice(None), "class", fit.classes), classifying)]
    names = ["y"] if targets == 1 else [f"y[{k}]" for k in range(targets)]
    if (given := fit.target_columns) and len(given) == targets and not are_default(given):
        names = [plots.literal(shortened(name)) for name in given]
    if link == "logistic" and targets == outputs and (are_labels & ~(Y < 0) & ~(Y > 1)).all():
        classes = np.arange(2) if fit.classes is None else fit.classes
        return [
            (sample(Y[:, k], slice(k, k + 1), name, classes), classifying)
            for k, name in enumerate(names)
        ]
    row: list[Panel] = [plots.curve if inputs == 1 else plots.agreement, plots.residuals]
    if isinstance(cost, Quantile):
        shape = functools.partial(plots.curve if inputs == 1 else plots.ranked, levels=cost.levels)
        row = [shape, functools.partial(plots.coverage, levels=cost.levels)]
    elif targets != outputs:  # only the user's cost knows what the outputs mean
        return [(sample(Y[:, k], slice(None), name), row[:1]) for k, name in enumerate(names)]
    step = outputs // targets
    return [
        (sample(Y[:, k], slice(k * step, (k + 1) * step), name), row)
        for k, name in enumerate(names)
    ]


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
