"""`catenary fit` without a formula: a table estimator, scored on rows that it has not seen."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.metrics import log_loss

from catenary.cli.output import grid, heading, say, working
from catenary.data.splits import folds
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.sklearn import TableClassifier, TableRegressor
from catenary.tables import Encoding, Table, read_target
from catenary.tables.columns import label
from catenary.tables.encoding.target import TargetKind
from catenary.tables.hints import counted, quote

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
    kind, seed = options.kind, options.seed
    target, X = read_target(table.frame[name], kind), table.frame.drop(columns=name)
    classifies, y = target.kind == "labels", target.values
    if classifies:
        # As text, so that they are alike whichever format the file has.
        y = np.array([x if isinstance(x, str) else label(x) for x in y], object)
    _require_learnable(name, y, classifies)
    if X.columns.empty:
        raise DataError(f"The table has no column to predict {quote(name)} from.")

    encoding = Encoding.infer(X)
    heading("Columns")
    grid([(x.name, x.describe()) for x in encoding.features])
    heading("Target")
    grid([(name, target.description)])
    if absent := len(X) - len(y):
        say(f"Left out {counted(absent, 'row')} with no target.")
    if kind is None and classifies and all(x.lstrip("-").isdigit() for x in set(y)):
        say("These whole numbers are taken as classes. --task regression predicts a quantity.")
    # Only the whole table shows that a column counts its rows, so part of it must not decide anew.
    X = X.drop(columns=list(encoding.left_out) if encoding.named else [])[target.present]

    estimator = (TableClassifier if classifies else TableRegressor)(random_state=seed)
    _report_score(clone(estimator), X, y, seed)
    if not wanted:
        return None
    with working(f"Fitting to all {len(y):,} rows"):
        return estimator.fit(X, y)


def _require_learnable(name: str, y: Array, classifies: bool) -> None:
    distinct = len(set(y.tolist()))
    if distinct < 2:
        raise DataError(f"The target {quote(name)} has only one value, so there is nothing to fit.")
    if classifies and distinct > max(_MANY_CLASSES, len(y) / 2):
        raise DataError(
            f"The target {quote(name)} has {distinct:,} labels in {len(y):,} rows, too many to "
            "learn. Pick another column or, if it holds numbers, pass --task regression."
        )


def _report_score(estimator: Any, X: Any, y: Array, seed: int) -> None:
    classifies = is_classifier(estimator)
    codes = np.unique(y, return_inverse=True)[1] if classifies else np.zeros(len(y), int)
    held = folds(codes, 5, np.random.default_rng(seed)) == 4
    if len(y) < _FEWEST_SCORED_ROWS or not held.any():
        say(f"\nNo held-out score: {len(y)} rows are too few for one.")
        return
    heading(f"Score on a random {held.sum():,} of the {len(y):,} rows, held out from training")
    try:
        # A stray word that only the held-out rows have is in the description already.
        with working("Fitting to the rest"), warnings.catch_warnings(action="ignore"):
            estimator.fit(X[~held], y[~held])
            predicted = (estimator.predict_proba if classifies else estimator.predict)(X[held])
    except DataError as error:
        say(f"None, as the other rows do not suffice. {error}")
        return
    if classifies:
        shares = np.bincount(codes[~held]) / np.count_nonzero(~held)
        guesses = {"model": predicted, "always the class shares": np.tile(shares, (held.sum(), 1))}
        scores = [(x, *_class_scores(codes[held], p)) for x, p in guesses.items()]
        grid(scores, ("", "accuracy", "log loss"), right=(1, 2))
    else:
        guesses = {"model": predicted, "always the mean": y[~held].mean()}
        scores = [(x, *_number_scores(y[held], f)) for x, f in guesses.items()]
        grid(scores, ("", "root mean squared error", "mean absolute error"), right=(1, 2))


def _class_scores(codes: Array, p: Array) -> tuple[str, str]:
    loss = log_loss(codes, p / p.sum(axis=1, keepdims=True), labels=range(p.shape[1]))
    return f"{np.mean(p.argmax(axis=1) == codes):.1%}", f"{loss:.3f}"


def _number_scores(y: Array, predicted: Array) -> tuple[str, str]:
    errors = abs(y - predicted)
    return f"{np.sqrt(np.mean(errors**2)):.5g}", f"{errors.mean():.5g}"
