"""Prints a model's scores on held-out rows, beside those of always giving the same answer."""

from __future__ import annotations

import numpy as np
from sklearn.metrics import confusion_matrix, log_loss, mean_pinball_loss, roc_auc_score

from catenary.cli.output import grid, heading, say
from catenary.data.labels import class_codes
from catenary.graph.primitives import Array

_WIDEST_MATRIX = 12  # classes


def show_number_scores(predicted: Array, y: Array, y_train: Array, level: float | None) -> None:
    """`level` is that of a predicted quantile."""
    header, rows = ["", "root mean squared error", "mean absolute error"], []
    kind = "mean" if level is None else "quantile"
    constant = y_train.mean() if level is None else np.quantile(y_train, level)
    for name, guess in ("model", predicted), (f"always the {kind}", np.full(len(y), constant)):
        errors = abs(y - guess)
        rows.append([name, f"{np.sqrt(np.mean(errors**2)):.5g}", f"{errors.mean():.5g}"])
        if level is not None:
            loss = mean_pinball_loss(y, guess, alpha=level)
            rows[-1] += [f"{loss:.5g}", f"{np.mean(y <= guess):.1%}"]
    grid(rows, [*header, "quantile loss", "rows at or below"], right=(1, 2, 3, 4))


def show_class_scores(classes: Array, p: Array, y: Array, y_train: Array) -> None:
    """The AUC is the mean over the classes, each against the rest."""
    classes = np.concatenate([classes, np.setdiff1d(y, classes)])  # later rows may bring new ones
    p = np.pad(p, [(0, 0), (0, len(classes) - p.shape[1])])
    codes, each = class_codes(y, classes), range(len(classes))
    shares = np.bincount(class_codes(y_train, classes), minlength=len(classes)) / len(y_train)
    rows = []
    for name, guess in ("model", p), ("always the class shares", np.tile(shares, (len(y), 1))):
        loss = log_loss(codes, guess / guess.sum(axis=1, keepdims=True), labels=each)
        areas = [roc_auc_score(codes == k, guess[:, k]) for k in set(codes) if np.ptp(codes)]
        accuracy = np.mean(guess.argmax(axis=1) == codes)
        area = f"{np.mean(areas):.3f}" if areas else ""
        rows.append((name, f"{accuracy:.1%}", f"{loss:.3f}", area))
    grid(rows, ("", "accuracy", "log loss", "AUC"), right=(1, 2, 3))
    _show_confusion(classes, confusion_matrix(codes, p.argmax(axis=1), labels=each))


def _show_confusion(classes: Array, counts: Array) -> None:
    heading("Confusion matrix")
    if len(classes) <= _WIDEST_MATRIX:
        header = ["true", *(f"predicted {x}" for x in classes)]
        rows = [(x, *row) for x, row in zip(classes, counts, strict=True)]
        grid(rows, header, right=range(1, len(header)))
        return
    say(f"With {len(classes)} classes, only the commonest mistakes:")
    np.fill_diagonal(counts, 0)
    worst = zip(*np.unravel_index(np.argsort(-counts, None)[:10], counts.shape), strict=True)
    rows = [(classes[i], classes[j], counts[i, j]) for i, j in worst if counts[i, j]]
    grid(rows, ("true", "predicted", "rows"), right=(2,))
