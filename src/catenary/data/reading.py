"""From the arguments of `fit` to checked examples for training and validation."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from catenary.data import large_data
from catenary.data.blocks import SplitExamples, is_mapped
from catenary.data.checking import check_padding, checked_inputs, checked_targets, checked_weights
from catenary.data.complex_targets import target_parts, weight_parts
from catenary.data.examples import Examples
from catenary.data.splits import held_out
from catenary.engines.arrays.libraries import on_host
from catenary.engines.dask_arrays import is_dask
from catenary.engines.inputs import first_where
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.graph.untraced_calls import refuse_untraced
from catenary.models.costs import Cost
from catenary.models.model import Model


def examples_of(
    model: Model,
    cost: Cost,
    dtype: np.dtype[Any],
    classes: Array | None,
    X: Any,
    y: Any,
    weights: Any = None,
    sigma: Any = None,
) -> Examples:
    X, y, weights, sigma = map(on_host, (X, y, weights, sigma))
    outputs = model.output_size.dim
    checks = large_data.Checks(
        lambda X: checked_inputs(model, X, dtype),
        lambda y, count: checked_targets(cost, outputs, y, count, dtype, classes, exact=True),
        weights_of,
    )
    if is_dask(X):
        refuse_untraced(model.graph, "run on Dask's blocks")
        return large_data.on_workers(checks, model.input_size.dim, X, y, weights, sigma)
    rows, y = checks.inputs(X), target_parts(model, y)
    weights, sigma = (weight_parts(model, x, rows.shape[0]) for x in (weights, sigma))
    if is_mapped(y) and len(y) == rows.shape[0]:
        Y = large_data.mapped_targets(checks, y, classes)
    elif np.isnan(Y := checks.targets(y, rows.shape[0])).all():
        raise large_data.no_targets()
    check_padding(model, examples := Examples(rows, Y, weights_of(Y, weights, sigma)))
    return examples


def weights_of(Y: Array, weights: Any, sigma: Any) -> Array | None:
    if weights is not None and sigma is not None:
        raise ValueError(
            "Give either weights, which are relative, or sigma, which is known; not both."
        )
    if sigma is None:
        return None if weights is None else checked_weights(weights, Y)
    sigma = checked_weights(sigma, Y, "sigma")
    if not sigma.all():
        row, column = first_where(sigma == 0)
        raise DataError(f"sigma is 0 at row {row}, column {column}. Give positive deviations.")
    return np.asarray(sigma**-2.0)


def with_validation(
    examples: Examples, validation: Any, read: Any, by_class: bool, seed: int
) -> tuple[Examples, Examples | None]:
    """The examples to train on and to validate on. `read(X, y, weights)` checks a given pair."""
    if validation is None:
        return examples, None
    if isinstance(validation, numbers.Real) and isinstance(examples, SplitExamples):
        raise ValueError("With Dask arrays, give validation as a pair (X, y), not as a share.")
    if isinstance(validation, numbers.Real):
        return held_out(examples, float(validation), by_class, seed)
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise TypeError("validation is a share of the rows, a pair (X, y), or (X, y, weights).")
    try:
        return examples, read(*validation)
    except ValueError as error:
        raise type(error)(f"In validation: {error}") from None
