"""The panels of `Fit.plot`, other than a curve's. Each draws on one pair of matplotlib axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.data.plot_sample import extremes
from catenary.display.text import literal, shortened
from catenary.graph.primitives import Array
from catenary.record import FitRecord

GREY = "0.5"
_GRID = 200
_DECADES = 50  # the least ratio of the ends of a logarithmic axis
_FINE_GRID, _FINE_ENTRIES = 2**15, 2**22  # points at which a curve is searched for its peaks
_MOST_NAMED = 12  # classes or outputs; more would not be legible


class Sample(NamedTuple):
    """Rows that have the target `y`, and `F`: those `columns` of the output that concern it.

    For a classifier, `y` is a position among `classes`. Only `typical` rows are scored.
    """

    fit: FitRecord
    X: Array
    y: Array
    F: Array
    typical: Array
    columns: slice
    name: str
    classes: Array | None = None
    weights: Array | None = None
    x_sigma: Array | None = None
    x_name: str | None = None

    def predict(self, X: Array) -> Array:
        return np.asarray(self.fit.model.real_outputs(self.fit.params, X), float)[:, self.columns]

    def input_name(self, k: int) -> str:
        name = self.fit.columns[k] if self.fit.columns else self.x_name
        name = name or ("x" if self.X.shape[1] == 1 else f"x[{k}]")
        clock = self.fit.clocks[k] if self.fit.clocks else None
        return literal(shortened(name)) + (f" ({clock})" if clock else "")

    @property
    def is_logarithmic(self) -> bool:
        """Whether the one input is best shown on a logarithmic axis."""
        return not self.fit.model.predictor.index_columns and is_logarithmic(np.unique(self.X))

    @property
    def labels(self) -> list[str]:
        assert self.classes is not None
        return [literal(shortened(str(label), 16)) for label in self.classes]

    @property
    def grid(self) -> Array:
        """Values of the one input, as rows: even steps, the data's own, and the outputs' peaks."""
        x = np.unique(self.X if len(self.X) else self.fit.span)
        if not len(x) or self.fit.model.predictor.index_columns:
            return x[:, None]
        coarse = np.union1d(x[:: len(x) // _GRID + 1], np.linspace(x[0], x[-1], _GRID))
        if self.is_logarithmic:
            least = x[x > 0][0] / (1 if x[0] else 30)
            coarse = np.union1d(coarse, np.geomspace(least, x[-1], _GRID))
        count = min(_FINE_GRID, max(_GRID, _FINE_ENTRIES // self.fit.model.output_size.dim))
        fine = np.union1d(x, np.linspace(x[0], x[-1], count))
        peaks = self._peaks(fine)
        # A closer look at each finds its top, and draws its sides.
        before, after = fine[np.maximum(peaks - 1, 0)], fine[np.minimum(peaks + 1, len(fine) - 1)]
        fine = np.union1d(fine, np.linspace(before, after, 17))
        return np.union1d(coarse, fine[self._peaks(fine)])[:, None]

    def _peaks(self, x: Array) -> Array:
        """The positions in `x` where an output is lowest or highest in its stretch."""
        run = len(x) // (5 * _GRID) + 1
        outputs = self.predict(x[:, None]).T[:_MOST_NAMED]
        return np.unique([extremes(f, run) for f in outputs])


def is_logarithmic(values: Array) -> bool:
    """Whether they span decades, and lie far more evenly on that scale. Zeros are ignored."""
    x = np.sort(values[values != 0])
    if len(x) < 4 or not 0 < _DECADES * x[0] <= x[-1] < np.inf:
        return False
    shares = np.linspace(0, 1, len(x))
    plain, logs = (np.mean(abs((z - z[0]) / (z[-1] - z[0]) - shares)) for z in (x, np.log(x)))
    return bool(logs < min(0.6 * plain, 0.2))


def dots(axes: Any, x: Array, y: Array, colour: Any = "C0", **options: Any) -> Any:
    many = len(x) > 300
    size, alpha = (7, 0.45) if many else (16, 0.8)
    options["rasterized"] = len(x) > 5000  # keeps a PDF or an SVG small
    return axes.scatter(x, y, size, color=colour, alpha=alpha, linewidths=0, **options)


def add_legend(axes: Any, handles: Sequence[Any], labels: Sequence[str], **style: Any) -> None:
    if len(handles) <= _MOST_NAMED:
        legend = axes.legend(handles, ["-"] * len(handles), fontsize="small", **style)
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)  # `legend` may drop a label that begins with an underscore


def learning_curve(axes: Any, fit: FitRecord) -> None:
    costs, held = (np.array(fit.history[name], float) for name in ("cost", "validation"))
    style = {"marker": "o", "markersize": 3} if len(costs) <= 30 else {}
    axes.plot(np.arange(1, len(costs) + 1), costs, label="training", **style)
    if len(held):
        label = "validation" + " (only the epochs that had one)" * (len(held) != len(costs))
        axes.plot(np.arange(1, len(held) + 1), held, label=label, **style)
        axes.legend(fontsize="small")
    finite = np.extract(np.isfinite(both := np.concatenate([costs, held])), both)
    if len(finite) and 0 < 20 * finite.min() < finite.max():
        axes.set_yscale("log")
    axes.locator_params("x", integer=True, min_n_ticks=1, nbins=6)
    unit = "epoch" if fit.is_stepped else "iteration"
    axes.set(title="Learning curve", xlabel=unit, ylabel="cost")


# Numbers.


def output_names(F: Array, levels: Sequence[float]) -> list[str]:
    if levels:
        return [f"quantile {level:g}" for level in levels]
    return ["fit"] if F.shape[1] == 1 else [f"output {k}" for k in range(F.shape[1])]


def agreement(axes: Any, sample: Sample) -> None:
    """The targets against the predictions."""
    handles = [dots(axes, f, sample.y, f"C{k}") for k, f in enumerate(sample.F.T)]
    if len(handles) > 1:
        add_legend(axes, handles, output_names(sample.F, ()))
    elif len(sample.y):
        axes.axline((sample.y[0], sample.y[0]), slope=1, color=GREY, linewidth=1)
    axes.set(title="Fit", xlabel=f"predicted {sample.name}", ylabel=f"observed {sample.name}")


def ranked(axes: Any, sample: Sample, levels: Sequence[float]) -> None:
    """The targets among their quantiles, with the rows in the order of their predictions."""
    order, places = np.argsort(sample.F.mean(axis=1)), np.arange(len(sample.y))
    dots(axes, places, sample.y[order], GREY)
    handles = [
        axes.plot(places, f, color=f"C{k + 1}", linewidth=0.8)[0]
        for k, f in enumerate(sample.F[order].T)
    ]
    add_legend(axes, handles, output_names(sample.F, levels))
    axes.set(title="Fit", xlabel="rows, in the order of their predictions", ylabel=sample.name)


def coverage(axes: Any, sample: Sample, levels: Sequence[float]) -> None:
    """The share of the targets that lie below each quantile, which should be its level."""
    below = (sample.y[:, None] <= sample.F)[sample.typical]
    shares = below.sum(axis=0) / max(len(below), 1)
    axes.scatter(levels, shares, color=[f"C{k + 1}" for k in range(len(levels))], zorder=3)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    axes.set(title="Coverage", xlabel="level", ylabel="share of rows below the quantile")


# Classes.


def _per_class(F: Array) -> Array:
    return np.hstack([1 - F, F]) if F.shape[1] == 1 else F


def probabilities(axes: Any, sample: Sample) -> None:
    """Each class's probability against the one input, with its rows marked above."""
    grid, count = sample.grid, len(sample.labels)
    handles = []
    for k, p in enumerate(_per_class(sample.predict(grid)).T):
        style = "o" if sample.fit.model.predictor.index_columns else "-"
        handles += axes.plot(grid[:, 0], p, style, color=f"C{k}")
        x = sample.X[sample.y == k, 0]
        height = np.full(len(x), 1.06 + k * min(0.05, 0.3 / count))
        axes.plot(x, height, "|", color=f"C{k}", alpha=0.5)
    add_legend(axes, handles, sample.labels)
    axes.set_yticks(np.linspace(0, 1, 6))
    axes.set(title="Fit", xlabel=sample.input_name(0), ylabel=f"probability of {sample.name}")


def regions(axes: Any, sample: Sample) -> None:
    """The likeliest class across the plane of the two inputs."""
    from matplotlib.colors import to_rgba_array

    count = len(sample.labels)
    groups = [sample.X[sample.y == k] for k in range(count)]
    handles = [dots(axes, X[:, 0], X[:, 1], f"C{k}") for k, X in enumerate(groups)]
    left, right, bottom, top = extent = (*axes.get_xlim(), *axes.get_ylim())
    plane = np.meshgrid(np.linspace(left, right, _GRID), np.linspace(bottom, top, _GRID))
    likeliest = _per_class(sample.predict(np.stack(plane, -1).reshape(-1, 2))).argmax(axis=1)
    colours = to_rgba_array([f"C{k}" for k in range(count)], alpha=0.18)
    image = colours[likeliest].reshape(_GRID, _GRID, 4)
    axes.imshow(image, origin="lower", extent=extent, aspect="auto", zorder=0)
    add_legend(axes, handles, sample.labels)
    axes.set(title="Fit", xlabel=sample.input_name(0), ylabel=sample.input_name(1))


def confusion(axes: Any, sample: Sample) -> None:
    """How many rows of each class were taken for each."""
    labels = sample.labels
    counts = np.zeros((len(labels), len(labels)), int)
    y, F = sample.y[sample.typical], sample.F[sample.typical]
    np.add.at(counts, (y.astype(int), _per_class(F).argmax(axis=1)), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(labels) <= _MOST_NAMED:
        slanted = {"rotation": 40, "ha": "right"} if sum(map(len, labels)) > 30 else {}
        axes.set_xticks(range(len(labels)), labels, **slanted)
        axes.set_yticks(range(len(labels)), labels)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            text = {"ha": "center", "va": "center", "color": colour, "fontsize": "small"}
            axes.text(column, row, counts[row, column], **text)
    axes.set(title=f"Confusion ({np.trace(counts):,} of {counts.sum():,} right)")
    axes.set(xlabel=f"predicted {sample.name}", ylabel=f"observed {sample.name}")


def confidence(axes: Any, sample: Sample) -> None:
    """A classifier's residuals: the probability that each row's own class was given."""
    given = _per_class(sample.F)[np.arange(len(sample.y)), sample.y.astype(int)]
    axes.hist(given, np.linspace(0, 1, 21))
    axes.set(title="Confidence", xlabel="probability of the observed class", ylabel="rows")
