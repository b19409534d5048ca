"""What the commands do with a saved model: a `Fit`, `Fits`, or any of the four estimators."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from catenary.cli.numeric import cite_rows, inputs_for, read_labels, read_noise, require_positive
from catenary.cli.output import grid, heading, say, show_importances, warn
from catenary.cli.units import require_units
from catenary.display.text import counted
from catenary.errors import DataError, UncertaintyError
from catenary.fitting.many.result import Fits
from catenary.fitting.result import Fit
from catenary.graph.primitives import Array
from catenary.tables import Table
from catenary.tables.columns import label


def show(saved: Any) -> None:
    if isinstance(saved, Fit | Fits):
        say(saved.summary())
    else:
        say(f"{type(saved).__name__}, with {saved._network()[1].size:,} parameters", "bold")
    if hasattr(saved, "encoding_"):
        heading("Columns")
        grid([(x.name, x.describe()) for x in saved.encoding_.features])
        if hasattr(saved, "feature_importances_"):
            show_importances(saved.encoding_.columns, saved.feature_importances_)
    elif (columns := _columns(saved)) is not None:
        heading("Columns")
        grid([x] for x in columns)
    if isinstance(saved, Fits) and saved.keys is not None and saved.labels.names:
        heading("Groups, by")
        grid([x] for x in saved.labels.names)
    if (classes := _classes(saved)) is not None:
        heading("Classes")
        grid([x] for x in classes)
    if hasattr(saved, "coefs_"):
        heading("Stages")
        say(saved._network()[0].summary())


def export(saved: Any, path: Path, name: str | None, jacobian: bool, single: bool) -> None:
    if isinstance(saved, Fits):
        raise ValueError(
            "The file holds many fits, and an export takes one. Fit that group alone, or in Python "
            "call to_c or to_onnx on catenary.load(path)[key]."
        )
    if path.suffix.lower() == ".c" and not single:
        saved.to_c(path, name, jacobian)
        say(f"Wrote {path} and {path.with_suffix('.h')}, which says what the inputs are.")
    elif path.suffix.lower() == ".onnx" and not (name or jacobian):
        saved.to_onnx(path, np.float32 if single else None)
        say(f"Wrote {path}. Its doc_string says what the inputs are.")
    else:
        raise ValueError(
            f"Cannot export to {path} with these options. Name a .c file, which takes --name and "
            "--jacobian, or an .onnx file, which takes --float32."
        )


def with_predictions(
    saved: Any, table: Table, level: float | None, explain: bool, noise: dict[str, str]
) -> list[tuple[str, Any]]:
    """The table's own columns, and then the model's. Rows that it cannot predict get blanks."""
    X, usable = _inputs(saved, table)
    spreads = {x: y[usable] for x, y in _noise(saved, table, level, noise).items()}
    if isinstance(saved, Fits):
        found = _of_groups(saved, table, usable, X, level, spreads)
    else:
        found = list(_predictions(saved, X, level, spreads))
    predicted = table.original.index.isin(table.frame.index[usable])
    if broken := len(table.original) - len(table.frame):
        warn(f"No prediction for {counted(broken, 'broken row')}.")
    # As an array, a float32 column prints with its own digits, and not those of float64.
    columns = [(name, cells.array) for name, cells in table.original.items()]
    for name, values in [*found, *(_contributions(saved, X) if explain else ())]:
        while name in table.frame.columns:
            name = f"new {name}"
        cells = np.full(len(predicted), None)
        cells[predicted] = values.tolist()
        columns.append((name, cells))
    return columns


def _columns(saved: Any) -> Any:
    return getattr(saved, "columns" if isinstance(saved, Fit | Fits) else "feature_names_in_", None)


def _classes(saved: Any) -> Any:
    return saved.classes if isinstance(saved, Fit) else getattr(saved, "classes_", None)


def _inputs(saved: Any, table: Table) -> tuple[Any, Array]:
    """What the model takes, and which of the table's rows that holds."""
    frame = table.frame
    if not len(frame):
        raise DataError("The table has no rows to predict.")
    if hasattr(saved, "encoding_"):
        return frame, np.ones(len(frame), bool)
    names = _columns(saved)
    width = saved.model.input_size.dim if isinstance(saved, Fit | Fits) else saved.n_features_in_
    if names is None and len(frame.columns) != width:
        raise DataError(
            f"The model was fitted on {counted(width, 'column')} without names, so the table must "
            f"have just those, in order. It has {len(frame.columns)}."
        )
    wanted = list(frame.columns if names is None else names)
    X = inputs_for(table, wanted, getattr(saved, "clocks", ()))
    require_units(table, wanted, getattr(saved, "column_units", ()))
    usable = X.notna().all(axis=1).to_numpy()
    if not usable.all():
        message = _unpredicted(frame.index[~usable], "without a number")
        if not usable.any():
            raise DataError(message)
        warn(message)
    return X[usable] if names is not None or hasattr(saved, "clocks") else X[usable].values, usable


def _unpredicted(lines: Any, why: str) -> str:
    return f"No prediction for {counted(len(lines), 'row')} {why}, such as {lines.name} {lines[0]}."


def _noise(saved: Any, table: Table, level: float | None, given: dict[str, str]) -> dict[str, Any]:
    """The new rows' `sigma` or `weights`, on which their intervals depend."""
    if given and (level is None or not isinstance(saved, Fit | Fits)):
        raise ValueError("--sigma and --weights are for the --interval of a formula.")
    known = getattr(getattr(saved, "uncertainty", saved), "known_noise", False)
    if level is not None and known != ("sigma" in given):
        raise ValueError(
            "This fit was given sigma, so the intervals of new rows need theirs: pass --sigma."
            if known
            else "This fit estimated the noise itself. Leave out --sigma."
        )
    found = {name: read_noise(table, name, x, saved.column_units)[0] for name, x in given.items()}
    for name, values in found.items():
        require_positive(values, name)
        if values.isna().any():
            warn(f"No interval for {cite_rows(values.isna(), f'without --{name}')}.")
    return found


def _of_groups(
    fits: Fits, table: Table, usable: Array, X: Any, level: float | None, noise: dict[str, Any]
) -> list[tuple[str, Array]]:
    """Each row by the fit of its group."""
    if fits.keys is None or not fits.labels.names:
        raise ValueError(
            "The file holds many fits, and no column says which is for a row. Fit with --by, or "
            "in Python call catenary.load(path).predict(X)."
        )
    keys = {tuple(map(label, x if type(x) is tuple else [x])): x for x in fits.keys}
    groups = [read_labels(table.frame[table.name(x)])[usable] for x in fits.labels.names]
    found: dict[str, Any] = {}
    for labels, rows in X.groupby(groups):
        own = {name: x[rows.index] for name, x in noise.items()}
        # A group may have no fit, or no errors.
        with contextlib.suppress(KeyError, DataError, UncertaintyError):
            for name, values in _predictions(fits[keys[labels]], rows, level, own):
                column = found.setdefault(name, np.full(len(X), None))
                column[X.index.get_indexer(rows.index)] = values
    if not found:
        raise DataError(f"No row is of a group that has a fit, such as {fits.keys[0]!r}.")
    if (blank := np.equal(next(iter(found.values())), np.array(None))).any():
        warn(_unpredicted(X.index[blank], "whose group has no fit"))
    return list(found.items())


def _predictions(
    saved: Any, X: Any, level: float | None, noise: dict[str, Any]
) -> Iterator[tuple[str, Array]]:
    is_fit, classes = isinstance(saved, Fit), _classes(saved)
    interval = getattr(saved, "interval" if is_fit else "predict_interval", None)
    if level is not None and (interval is None or classes is not None):
        raise ValueError("This kind of model has no prediction intervals. Leave out --interval.")
    if classes is None:
        yield from _spread("prediction", saved.predict(X))
    else:
        yield from _spread("prediction", saved.classify(X) if is_fit else saved.predict(X))
        p = (saved.predict(X) if is_fit else saved.predict_proba(X)).reshape(len(X), -1)
        p = np.hstack([1 - p, p]) if p.shape[1] < len(classes) else p
        yield from ((f"probability of {x}", p[:, k]) for k, x in enumerate(classes))
    if level is not None and interval is not None:
        ends = interval(X, level, **{name: x.fillna(1) for name, x in noise.items()})
        for end, values in zip(("low", "high"), ends, strict=True):
            for x in noise.values():
                values[x.isna()] = np.nan
            yield from _spread(end, values)


def _contributions(saved: Any, X: Any) -> Iterator[tuple[str, Array]]:
    """To the prediction or, for a classifier, to the predicted label's probability."""
    if not hasattr(saved, "explain"):
        raise ValueError("Only a table estimator explains its predictions. Leave out --explain.")
    parts = saved.explain(X)
    baseline = np.broadcast_to(saved.baseline_, parts[:, 0].shape)
    if _classes(saved) is not None:
        rows, predicted = np.arange(len(X)), saved.predict_proba(X).argmax(axis=1)
        parts, baseline = parts[rows, :, predicted], baseline[rows, predicted]
    yield from _spread("baseline", baseline)
    for k, name in enumerate(saved.encoding_.columns):
        if name not in saved.encoding_.left_out:
            yield from _spread(f"contribution of {name}", parts[:, k])


def _spread(name: str, values: Array) -> Iterator[tuple[str, Array]]:
    outputs = values.reshape(len(values), -1).T
    for number, output in enumerate(outputs, 1):
        yield name if len(outputs) == 1 else f"{name} {number}", output
