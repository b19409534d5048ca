"""`catenary fit` without a formula: a table estimator, scored on rows that it has not seen."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier

from catenary.cli.output import grid, heading, say, show_importances, working
from catenary.cli.scores import show_class_scores, show_number_scores
from catenary.data.splits import cross_validation, is_latest
from catenary.display.text import counted
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.models.costs import quantile
from catenary.sklearn import TableClassifier, TableRegressor
from catenary.sklearn.table.targets import REGRESSION_LOSSES
from catenary.tables import Encoding, Table, Target, read_target
from catenary.tables.columns import label
from catenary.tables.encoding.target import TargetKind
from catenary.tables.hints import option, quote
from catenary.tables.keys import row_keys, time_column

_FEWEST_SCORED_ROWS = 25
_MANY_CLASSES = 20


class Options(NamedTuple):
    """The command's options for a table estimator, as they were typed."""

    kind: TargetKind | None
    seed: int
    groups: str | None
    order: str | None
    validation: Table | None
    loss: str | None
    class_weight: Sequence[str]


def fit_table(table: Table, name: str, options: Options, wanted: bool) -> Any:
    """Report on the table, and return an estimator fitted to all of it if one is `wanted`."""
    target, X = read_target(table.frame[name], options.kind), table.frame.drop(columns=name)
    classifies, y = target.kind == "labels", _values(target)
    _require_learnable(name, y, classifies)
    if X.columns.empty:
        raise DataError(f"The table has no column to predict {quote(name)} from.")
    estimator = _estimator(options, y, classifies)
    keys = {key: table.name(x) for key in ("groups", "order") if (x := getattr(options, key))}
    if name in keys.values():
        raise DataError(f"{quote(name)} is the target, so it cannot be --groups or --order.")

    encoding = Encoding.infer(X).without({keys.get("groups", name): "it names the groups"})
    heading("Columns")
    grid([(x.name, x.describe()) for x in encoding.features])
    heading("Target")
    grid([(name, target.description)])
    if absent := len(X) - len(y):
        say(f"Left out {counted(absent, 'row')} with no target.")
    if options.kind is None and classifies and all(x.lstrip("-").isdigit() for x in set(y)):
        say("These whole numbers are taken as classes. --task regression predicts a quantity.")
    X = X[target.present]
    by_row = {key: row_keys(X, x, key)[0] for key, x in keys.items()}
    # A column of row numbers shows only in the whole table, so drop it before any split.
    X = X.drop(columns=list(encoding.left_out) if encoding.named else [])
    job = _Job(estimator, X, y, by_row)

    if options.validation is not None:
        held = read_target(options.validation.frame[options.validation.name(name)], target.kind)
        X_val, y_val = options.validation.frame[held.present], _values(held)
        fitted = job.fitted(X_val=X_val, y_val=y_val)
        heading(f"Score on the {len(y_val):,} validation rows, which also decided early stopping")
        _show_scores(fitted, y, X_val, y_val)
    else:
        fitted = job.scored(options.seed)
        if not keys and len(y) >= _FEWEST_SCORED_ROWS and (time := time_column(X, encoding)):
            say(f"\nThe rows are in order of {quote(time)}, so a random split may flatter it.")
            ranks = row_keys(X, time, "order")[0]
            _Job(estimator, X, y, {"order": ranks}).scored(options.seed)
            say(f"{option('order', time)} fits the model and its intervals for later rows.")
        fitted = job.fitted() if wanted else fitted
    if fitted is not None:
        show_importances(fitted.encoding_.columns, fitted.feature_importances_)
    return fitted


def _values(target: Target) -> Array:
    if target.kind == "numbers":
        return target.values
    # As text, so that they are alike whichever format the file has.
    return np.array([x if isinstance(x, str) else label(x) for x in target.values], object)


def _require_learnable(name: str, y: Array, classifies: bool) -> None:
    distinct = len(set(y.tolist()))
    if distinct < 2:
        raise DataError(f"The target {quote(name)} has only one value, so there is nothing to fit.")
    if classifies and distinct > max(_MANY_CLASSES, len(y) / 2):
        raise DataError(
            f"The target {quote(name)} has {distinct:,} labels in {len(y):,} rows, too many to "
            "learn. Pick another column or, if it holds numbers, pass --task regression."
        )


def _estimator(options: Options, y: Array, classifies: bool) -> Any:
    if classifies and options.loss not in (None, "log_loss"):
        raise ValueError(
            "--loss is for numbers, but the target is read as classes. Add --task regression."
        )
    if classifies:
        weights = _class_weight(options.class_weight, y)
        return TableClassifier(class_weight=weights, random_state=options.seed)
    if options.class_weight:
        raise ValueError("--class-weight is for classes, but the target is read as numbers.")
    loss: Any = options.loss or "squared_error"
    if loss.startswith("quantile="):
        loss = quantile(_number(loss, "--loss quantile=0.9"))
    elif loss not in REGRESSION_LOSSES:
        names = ", ".join(REGRESSION_LOSSES)
        raise ValueError(f"--loss is {quote(loss)}. Use {names} or quantile=0.9.")
    return TableRegressor(loss=loss, random_state=options.seed)


def _class_weight(texts: Sequence[str], y: Array) -> Any:
    if list(texts) in ([], ["balanced"]):
        return "balanced" if texts else None
    weights = {x.rpartition("=")[0].strip(): _number(x, "--class-weight LABEL=2") for x in texts}
    if unknown := [quote(x) for x in sorted(weights.keys() - set(y))]:
        raise ValueError(f"--class-weight names {unknown[0]}, which is no label of the target.")
    return weights


def _number(text: str, example: str) -> float:
    try:
        return float(text.rpartition("=")[2])
    except ValueError:
        raise ValueError(f"{quote(text)} does not end in a number. Write {example}.") from None


class _Job(NamedTuple):
    """An estimator and its rows. `keys` has each row's `groups` and `order`, where given."""

    estimator: Any
    X: Any
    y: Array
    keys: dict[str, Array]

    def fitted(self, **validation: Any) -> Any:
        with working(f"Fitting to all {len(self.y):,} rows"):
            return clone(self.estimator).fit(self.X, self.y, **self.keys, **validation)

    def scored(self, seed: int) -> Any:
        """Print the score on a fifth of the rows, and return the estimator of the rest, if any."""
        X, y, keys = self.X, self.y, self.keys
        if list(keys) == ["order"]:
            late = is_latest(keys["order"], 0.2)
            train, held = np.flatnonzero(~late), np.flatnonzero(late)
        else:
            classes = y if is_classifier(self.estimator) else np.zeros(len(y))
            _, strata = np.unique(classes, return_inverse=True)
            splits = cross_validation(strata, 5, np.random.default_rng(seed), **keys)
            train, held = next((x for x in splits[::-1] if len(x.held)), (y, y[:0]))
        if len(y) < _FEWEST_SCORED_ROWS or not len(held):
            say(f"\nNo held-out score: {len(y)} rows are too few for one.")
            return None
        which = "the latest" if "order" in keys else "a random"
        whole = " in whole groups" * ("groups" in keys)
        rows = f"{which} {len(held):,} of the {len(y):,} rows"
        heading(f"Score on {rows}, held out from training{whole}")
        own = {key: x[train] for key, x in keys.items()}
        try:
            # Any stray values in the held-out rows have been reported with the columns.
            with warnings.catch_warnings(action="ignore"):
                with working("Fitting to the rest"):
                    fitted = clone(self.estimator).fit(X.iloc[train], y[train], **own)
                _show_scores(fitted, y[train], X.iloc[held], y[held])
        except DataError as error:
            say(f"None, as the other rows do not suffice. {error}")
            return None
        return fitted


def _show_scores(fitted: Any, y_train: Array, X: Any, y: Array) -> None:
    if is_classifier(fitted):
        show_class_scores(fitted.classes_, fitted.predict_proba(X), y, y_train)
    else:
        show_number_scores(fitted.predict(X), y, y_train, getattr(fitted.loss, "levels", [None])[0])
