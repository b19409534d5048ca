"""Checks inputs, targets and weights against a model and a cost."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from catenary.data.examples import Examples
from catenary.data.labels import (
    as_labels,
    label_positions,
)
from catenary.engines.dask_arrays import is_dask, over_blocks
from catenary.engines.inputs import (
    FLOAT64,
    as_numbers,
    as_rows,
    blocks,
    check_finite,
    check_indices,
    first_where,
    has_nan,
)
from catenary.engines.kernel import Rows
from catenary.engines.sparse import is_sparse
from catenary.engines.tied_rows import tied
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array
from catenary.models.costs import Cost
from catenary.models.model import Model
from catenary.models.structure import structure_of


def checked_inputs(model: Model, X: Any, dtype: np.dtype[Any], name: str = "X") -> Rows:
    shape, padding = model.predictor.signal
    rows, _ = as_rows(X, model.input_size.dim, name, shape)
    if not rows.shape[0]:
        raise DataError(f"{name} has no rows. Give at least one example.")
    check_finite(rows, dtype, name, padding)
    check_indices(rows, model.predictor.index_columns, name, padding)
    return tied(rows) if structure_of(model).is_untraced else rows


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
    numbers = label_positions(y, classes) if renamed and classes is not None else None
    if numbers is None:
        if (text := as_labels(y)) is not None and isinstance(text[0].flat[0], str | bytes):
            raise DataError(
                "y holds text, but this model and cost predict numbers. To classify, end the model "
                "with softmax, or with one logistic output for two classes."
            )
        numbers = as_numbers(y, "y")
    if numbers.ndim > 2:  # a signal for each row
        numbers = numbers.reshape(len(numbers), math.prod(numbers.shape[1:]))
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
    if np.count_nonzero(wrong):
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
    weights = weights.reshape(len(weights), -1) if weights.ndim > 2 and weights.size else weights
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


def check_outputs(cost: Cost, model: Model, params: Array, X: Any) -> None:
    """Refuse a model whose outputs on `X` are not what `cost` takes."""
    link = structure_of(model).link
    if cost.link is None or link == cost.link or (link and cost.link == "exp"):
        return
    if is_dask(X):
        over_blocks(lambda _, rows: check_outputs(cost, model, params, rows), lambda a, b: a, X)
        return
    for start, block in blocks(X, params.dtype):
        f = model.real_outputs(params, block, engine="numpy")
        wrong = ~(f >= 0) | ((f > 1) & (cost.link != "exp"))
        if cost.link == "softmax":
            wrong |= abs(f.sum(axis=1, keepdims=True) - 1) > 1e-4
        if wrong.any():
            row, column = first_where(wrong, start)
            raise wrong_outputs(
                cost, f"gives {f[row - start, column]:g} at row {row}, column {column}"
            )


def check_padding(model: Model, examples: Examples) -> None:
    """Refuse a target for an output that the padding of its row leaves undefined."""
    if model.padding_columns is None or is_dask(examples.X) or not has_nan(examples.X):
        return
    probe = model.init()
    for start, block in blocks(examples.X, FLOAT64):
        absent = np.isnan(model.predict(probe, block))
        if absent.any():  # unless the model cannot even cope with its start
            absent &= ~np.isnan(model.predict(probe, np.where(block == block, block, 0)))
        wanted = ~np.isnan(examples.Y[start : start + len(block)])
        absent &= wanted if wanted.shape == absent.shape else wanted.any(axis=1, keepdims=True)
        if absent.any():
            row, column = first_where(absent, start)
            raise DataError(
                f"Row {row} of X is padded with NaN, and has too few steps for output {column}. "
                "Make that target NaN too, or leave the row out."
            )


def wrong_outputs(cost: Cost, fault: str) -> DataError:
    wanted = {"logistic": "probabilities", "softmax": "probabilities that add up to 1"}
    return DataError(
        f"{cost} takes {wanted.get(str(cost.link), 'means that are not negative')}, but the model "
        f"{fault}. Add the last stage that makes them: model >> ct.{cost.link}."
    )
