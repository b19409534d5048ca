"""Class labels: which there are, and the position of each among them."""

from __future__ import annotations

from typing import Any

import numpy as np

from catenary.engines.inputs import as_numbers, is_blank, unmasked
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.models.costs import Cost


def as_labels(y: Any) -> tuple[Array, Array] | None:
    """If `y` holds text or truth values: those, and where they are blank."""
    labels = np.asarray(unmasked(y), object if isinstance(y, list | tuple) else None)
    if labels.dtype.kind == "O":
        blank = is_blank(labels)
        is_label = any(isinstance(x, str | bytes | bool | np.bool_) for x in labels[~blank])
        return (labels, blank) if is_label else None
    return (labels, np.zeros(labels.shape, bool)) if labels.dtype.kind in "USTb" else None


def distinct_labels(labels: Array) -> Array:
    """The classes, sorted."""
    try:
        return np.unique(labels)
    except TypeError:
        raise DataError(
            "The labels in y mix text and numbers. Make them all one or the other."
        ) from None


def class_codes(labels: Array, classes: Array) -> Array:
    """Each label's position among the classes, or -1 if it is none of them."""
    positions = {label: k for k, label in enumerate(classes.tolist())}
    return np.array([positions.get(x, -1) for x in labels.ravel().tolist()], int)


def _class_count(cost: Cost, outputs: int) -> int | None:
    if cost.link == "softmax":
        return outputs
    return 2 if (cost.link, outputs) == ("logistic", 1) else None


def find_classes(cost: Cost, outputs: int, y: Any) -> Array | None:
    """The labels that a classifier's outputs stand for, in order. None if `y` has no labels."""
    count = _class_count(cost, outputs)
    if count is None or np.shape(y)[1:] not in ((), (1,)):
        return np.arange(count) if count else None
    if (text := as_labels(y)) is not None:
        classes = np.unique(np.array(distinct_labels(text[0][~text[1]]).tolist()))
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


def label_positions(y: Any, classes: Array) -> Array:
    """Each label's position among the classes, or NaN where it is missing."""
    labels, blank = as_labels(y) or ((numbers := as_numbers(y, "y")), np.isnan(numbers))
    codes = class_codes(labels, classes)
    if (unknown := (codes < 0) & ~blank.ravel()).any():
        row = int(np.argmax(unknown))
        raise DataError(
            f"y has {labels.ravel().tolist()[row]!r} at row {row}, column 0, which is none of the "
            f"classes ({_listed(classes)}). Correct it, or fit a model that has that class."
        )
    return np.where(codes < 0, np.nan, codes)
