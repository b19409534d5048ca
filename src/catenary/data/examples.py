"""Rows of inputs, targets and weights, checked against a model and a cost."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from catenary.engines.inputs import (
    as_numbers,
    as_rows,
    check_finite,
    check_indices,
    first_where,
    is_blank,
    unmasked,
)
from catenary.engines.kernel import Rows
from catenary.engines.sparse import is_sparse
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array
from catenary.models.costs import Cost
from catenary.models.model import Model


@dataclass(frozen=True)
class Examples:
    """`Y` has a column for each target, or one for a class's number, with NaN where it is missing.

    `weights` has one column or one for each target. If `rows` is given, only those rows count.
    """

    X: Rows
    Y: Array
    weights: Array | None = None
    rows: Array | None = None

    def __len__(self) -> int:
        return len(self.Y if self.rows is None else self.rows)

    def counted(self, values: Array) -> Array:
        """The part of a per-row array that belongs to the rows that count."""
        return values if self.rows is None else values[self.rows]

    def evenly(self, count: int) -> Array:
        """Up to `count` of the rows that count, evenly spaced."""
        picks = np.arange(0, len(self), -(-len(self) // count))
        return picks if self.rows is None else self.rows[picks]

    def subset(self, rows: Array) -> Examples:
        return replace(self, rows=np.asarray(rows, np.int64))

    @property
    def missing(self) -> int:
        return int(np.count_nonzero(np.isnan(self.counted(self.Y))))


def checked_inputs(model: Model, X: Any, dtype: np.dtype[Any], name: str = "X") -> Rows:
    rows, _ = as_rows(X, model.input_size.dim, name)
    if not rows.shape[0]:
        raise DataError(f"{name} has no rows. Give at least one example.")
    check_finite(rows, dtype, name)
    check_indices(rows, model.predictor.index_columns, name)
    return rows


def _as_labels(y: Any) -> tuple[Array, Array] | None:
    """If `y` holds text or truth values: those, and where they are blank."""
    labels = np.asarray(unmasked(y), object if isinstance(y, list | tuple) else None)
    if labels.dtype.kind == "O":
        blank = is_blank(labels)
        is_label = any(isinstance(x, str | bytes | bool | np.bool_) for x in labels[~blank])
        return (labels, blank) if is_label else None
    return (labels, np.zeros(labels.shape, bool)) if labels.dtype.kind in "USTb" else None


def _class_count(cost: Cost, outputs: int) -> int | None:
    if cost.link == "softmax":
        return outputs
    return 2 if (cost.link, outputs) == ("logistic", 1) else None


def find_classes(cost: Cost, outputs: int, y: Any) -> Array | None:
    """The labels that a classifier's outputs stand for, in order. None if `y` has no labels."""
    count = _class_count(cost, outputs)
    if count is None or np.shape(y)[1:] not in ((), (1,)):
        return np.arange(count) if count else None
    if (text := _as_labels(y)) is not None:
        try:
            classes = np.unique(np.array(np.unique(text[0][~text[1]]).tolist()))
        except TypeError:
            raise DataError(
                "The labels in y mix text and numbers. Make them all one or the other."
            ) from None
        if classes.dtype == bool and count == 2:
            return np.array([False, True])
        if len(classes) != count:
            remedy = f"End the model with dense({len(classes)}) >> softmax."
            remedy = remedy if len(classes) > 1 else "Give rows of each class."
            raise DataError(
                f"y has {len(classes)} different labels ({_listed(classes)}), but the model tells "
                f"{count} classes apart. {remedy}"
            )
        return classes
    numbers = as_numbers(y, "y")
    from_zero = numbers.size and numbers.min() == 0  # the usual case, which needs no sorting
    seen = np.zeros(1) if from_zero else np.unique(numbers[~np.isnan(numbers)])
    # Whole numbers that do not begin at 0, such as 1, 2, 3 or -1, 1, are names and not positions.
    if (
        len(seen) == count
        and seen[0] != 0
        and np.isfinite(seen).all()
        and (seen == np.floor(seen)).all()
    ):
        return seen
    return np.arange(count).astype(numbers.dtype)


def text_classes(cost: Cost, outputs: int, y: Any) -> Array | None:
    """Without a fit to say otherwise, numbers are positions and only text needs numbering."""
    is_numeric = isinstance(getattr(y, "dtype", None), np.dtype) and y.dtype.kind in "biuf"
    classes = None if is_numeric else find_classes(cost, outputs, y)
    return classes if classes is not None and classes.dtype.kind not in "biuf" else None


def _listed(classes: Array) -> str:
    return ", ".join(map(repr, classes[:6].tolist())) + ", ..." * (len(classes) > 6)


def _numbered(y: Any, classes: Array) -> Array:
    """Each label's position among the classes."""
    labels, blank = _as_labels(y) or ((numbers := as_numbers(y, "y")), np.isnan(numbers))
    positions = {label: k for k, label in enumerate(classes.tolist())}
    found = np.array([positions.get(x, np.nan) for x in labels.ravel().tolist()], float)
    if (unknown := np.isnan(found) & ~blank.ravel()).any():
        row = int(np.argmax(unknown))
        raise DataError(
            f"y has {labels.ravel().tolist()[row]!r} at row {row}, column 0, which is none of the "
            f"classes ({_listed(classes)}). Correct it, or fit a model that has that class."
        )
    return found


def checked_targets(
    cost: Cost,
    outputs: int,
    y: Any,
    rows: int,
    dtype: np.dtype[Any],
    classes: Array | None = None,
    exact: bool = False,
) -> Array:
    """`y` as a matrix in `dtype`. Labels are numbered by `classes`.

    With `exact`, numbers that `dtype` would round stay in float64, in case the fit turns to that.
    """
    y = y.toarray() if is_sparse(y) else y
    renamed = classes is not None and (classes.dtype.kind not in "biuf" or classes[0] != 0)
    numbers = _numbered(y, classes) if renamed and classes is not None else None
    if numbers is None:
        if (text := _as_labels(y)) is not None and isinstance(text[0].flat[0], str | bytes):
            raise DataError(
                "y holds text, but this model and cost predict numbers. To classify, end the model "
                "with softmax, or with one logistic output for two classes."
            )
        numbers = as_numbers(y, "y")
    count = cost.target_count(outputs)
    labelled = cost.link == "softmax" and outputs > 1
    lone_row = rows == 1 and numbers.ndim < 2
    Y = numbers.reshape(1, -1) if lone_row else numbers[:, None] if numbers.ndim == 1 else numbers
    if Y.ndim != 2 or len(Y) != rows:
        raise SizeError(
            f"X has {rows} rows, but y has shape {numbers.shape}. Give a target for each row."
        )
    if count is not None and Y.shape[1] != count and not (labelled and Y.shape[1] == 1):
        remedy = "Change y, or the size of the model's last stage."
        if Y.shape[1] == 1 and outputs > 1 and (np.floor(Y) == Y).all():
            remedy += " If y holds class labels, end the model with softmax."
        raise SizeError(
            f"The model and {cost} need {count} target{'s' * (count != 1)} in each row, but y has "
            f"shape {numbers.shape}. {remedy}"
        )
    with np.errstate(over="ignore"):
        converted = np.ascontiguousarray(Y, dtype)
    if np.count_nonzero(infinite := np.isinf(converted)):
        _refuse(Y, infinite, f"Targets must be finite in {dtype}, or NaN where missing.")
    _check_domain(cost, outputs, converted)
    return (
        np.ascontiguousarray(Y, float) if exact and not np.can_cast(Y.dtype, dtype) else converted
    )


def _refuse(Y: Array, wrong: Array, remedy: str) -> None:
    if wrong.any():
        row, column = first_where(wrong)
        raise DataError(f"y has {Y[row, column]:g} at row {row}, column {column}. {remedy}")


def _check_domain(cost: Cost, outputs: int, Y: Array) -> None:
    if cost.link == "softmax" and outputs == 1:
        raise SizeError(f"{cost} needs an output for each class. With one output, use logistic.")
    if cost.link == "softmax" and Y.shape[1] == 1:
        wrong = (Y < 0) | (outputs <= Y) | (np.floor(Y) < Y)
        _refuse(
            Y,
            wrong,
            f"With {outputs} outputs, the labels are the whole numbers 0 to {outputs - 1}. "
            "Give each class an output; to use other numbers as names, pass y.astype(str).",
        )
    elif cost.link == "exp":
        _refuse(Y, Y < 0, f"The targets of {cost} cannot be negative.")
    elif cost.link:
        _refuse(
            Y,
            (Y < 0) | (Y > 1),
            f"The targets of {cost} are labels or probabilities, from 0 to 1. For more classes, "
            "end the model with softmax; to use other numbers as names, pass y.astype(str).",
        )
        if cost.link == "softmax" and (off := abs(Y.sum(axis=1) - 1) > 1e-3).any():
            raise DataError(
                f"Row {np.argmax(off)} of y does not add up to 1. Give class labels or rows of "
                "probabilities; for several labels at once, end the model with logistic."
            )


def checked_weights(given: Any, Y: Array, name: str = "weights") -> Array:
    """Numbers for each row or each target, as float64 columns. They are finite and not negative."""
    weights = as_numbers(given, name).astype(float)
    weights = weights if weights.ndim else np.full(len(Y), weights)
    if weights.shape not in ((len(Y),), (len(Y), 1), Y.shape):
        raise SizeError(f"{name} must have shape ({len(Y)},) or {Y.shape}, not {weights.shape}.")
    weights = weights.reshape(len(Y), -1)
    if weights.shape == Y.shape:
        weights[np.isnan(Y) & np.isnan(weights)] = 1  # a missing target needs none
    if (wrong := ~np.isfinite(weights) | (weights < 0)).any():
        row, column = first_where(wrong)
        raise DataError(
            f"{name} has {weights[row, column]:g} at row {row}, column {column}. "
            "Give finite numbers that are not negative."
        )
    if not weights.any():
        raise DataError(f"{name} is 0 everywhere. Make some of it more than zero.")
    return weights
