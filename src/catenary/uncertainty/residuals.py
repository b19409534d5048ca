"""A sample of a fit's residuals, from which the noise is judged."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from catenary.data.blocks import SplitExamples
from catenary.data.examples import Examples
from catenary.data.samples import sample_of
from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import read_rows
from catenary.graph.builder import Value
from catenary.graph.primitives import Array
from catenary.training import blas, curvature
from catenary.training.objective import Form, Objective
from catenary.uncertainty.covariance import Minimum

_SAMPLE_ENTRIES, _FEWEST_ROWS, MOST_ENTRIES = 2**13, 200, 2**22
_SCORED_ROWS, _SCORED_ENTRIES = 2000, 2**16  # fewer rows are scored where targets are many
_MOST_INPUTS = 64
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Residuals:
    """Each array has a row for an example, and all but `X` have a column for each output.

    Attributes:
        X: The inputs, or no columns if they are very many.
        weights: The user's, with 0 for a target that does not count.
        directions: For least squares, the whitened Jacobian times `Minimum.inverse`.
        whitened: For least squares, the errors as the objective weighs them.
        copies: How many rows say as much of the noise's size as one independent row would.
    """

    X: Array
    predictions: Array
    errors: Array
    weights: Array
    directions: Array | None = None
    whitened: Array | None = None
    copies: float = 1.0

    @staticmethod
    def of(examples: Examples, errors: Array, weights: Array | None) -> Residuals:
        """`errors` are the predictions less the targets."""
        Y, which = examples.counted(examples.Y), slice(None)
        X = np.empty((len(Y), 0))
        if examples.X.shape[1] <= _MOST_INPUTS:
            X = read_rows(examples.X, which if examples.rows is None else examples.rows, FLOAT64)
        errors, weights = errors.astype(FLOAT64), (Y == Y) * (1.0 if weights is None else weights)
        return Residuals(np.array(X), Y + errors, errors, weights)


def of_least_squares(minimum: Minimum) -> Residuals | None:
    """None if they are mere rounding errors, or if the model is too large."""
    objective, examples, count = minimum.objective, minimum.objective.examples, len(minimum.params)
    outputs = examples.Y.shape[1]
    rows = max(_SAMPLE_ENTRIES // (count * outputs), _FEWEST_ROWS, 4 * min(count, 100) // outputs)
    if objective.model.output_shape:  # a few long records are enough
        rows = max(min(rows, MOST_ENTRIES // (outputs * count)), 1)
    elif rows * outputs * count > MOST_ENTRIES:
        return None
    found = whitened(objective, _jittered_sample(examples, rows), minimum.params, minimum.inverse)
    assert found.whitened is not None
    rounding = 1e-11 * abs(minimum.params * minimum.quadratic.norms).max()
    return found if abs(found.whitened).max() > rounding else None


def whitened(objective: Objective, sample: Examples, params: Array, inverse: Array) -> Residuals:
    """For least squares, on a `sample` of the objective's rows."""
    if sample is not objective.examples:
        objective = replace(objective, examples=sample, engine="numpy")
    both, errors = objective.run(_whitened_and_plain, params)
    directions = np.nan_to_num(both[..., :-1].reshape(-1, len(params)), False).dot(inverse)
    found = Residuals.of(sample, errors, sample.weights)
    return replace(found, directions=directions.reshape(*errors.shape, -1), whitened=both[..., -1])


def _jittered_sample(examples: Examples, count: int) -> Examples:
    """Even steps could meet the same few inputs again and again, in a design that repeats."""
    if len(examples) <= count or isinstance(examples, SplitExamples):
        return sample_of(examples, count)
    if examples.weights is not None and not examples.weights.all():
        return sample_of(examples, count)  # which seeks out the rows that count
    steps = np.arange(count)
    picks = np.unique(((steps + steps * _GOLDEN % 1) * (len(examples) / count)).astype(int))
    return examples.take(picks if examples.rows is None else examples.rows[picks])


def _whitened_and_plain(form: Form, params: Value, row: curvature.Row) -> tuple[Value, Value]:
    return curvature.whitened_rows(form, params, row), curvature.residuals(form, params, row)[1]


def at_random(objective: Objective, params: Array, usual_weight: Array | None) -> Residuals:
    """Of any fit. Rows without weights have the usual one."""
    examples = objective.examples
    most = min(max(_SCORED_ENTRIES // examples.Y.shape[1], _SCORED_ROWS // 5), _SCORED_ROWS)
    if len(examples) > most or isinstance(examples, SplitExamples):
        count = min(len(examples), most)
        picks = np.random.default_rng(0).choice(len(examples), count, replace=False)
        examples = examples.subset(
            np.sort(picks if examples.rows is None else examples.rows[picks])
        )
    plain = replace(examples, weights=None)
    scored = replace(objective, examples=plain, engine="auto", calls=1)
    with blas.on_one_thread(len(params) > 30):
        _, errors = scored.run(curvature.residuals, params)
    weights = usual_weight if examples.weights is None else examples.counted(examples.weights)
    return Residuals.of(examples, errors, weights)
