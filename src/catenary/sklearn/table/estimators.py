"""Estimators that take raw tables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from catenary.data.checking import checked_weights
from catenary.data.examples import Examples
from catenary.data.labels import class_codes, distinct_labels
from catenary.data.moments import spread_of
from catenary.data.samples import row_weights
from catenary.data.splits import folds
from catenary.engines.choice import check_options
from catenary.engines.cores import permitted_cores
from catenary.engines.inputs import is_blank
from catenary.errors import DataError, SizeError, UncertaintyError
from catenary.graph.primitives import Array
from catenary.models.model import Model, as_model
from catenary.models.term import real, whole
from catenary.sklearn.pairing import PairedScore, paired_arguments, target_names
from catenary.sklearn.portable import Portable
from catenary.sklearn.table import network
from catenary.sklearn.table.network import Fitted
from catenary.sklearn.table.rows import merged
from catenary.sklearn.table.training import Training
from catenary.tables import Encoding
from catenary.tables.hints import DateOrder, DecimalMark
from catenary.uncertainty.intervals import conformal_rank

_MOST_RESIDUALS = 10_000


class _TableEstimator(Portable, BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        model: Model | None = None,
        *,
        members: int = 5,
        categorical: Iterable[object] = (),
        keep: Iterable[object] = (),
        missing: Iterable[object] = (),
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        threads: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.model = model
        self.members = members
        self.categorical = categorical
        self.keep = keep
        self.missing = missing
        self.decimal = decimal
        self.date_order = date_order
        self.threads = threads
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def n_features_in_(self) -> int:
        """How many columns the training table had."""
        return len(self.encoding_.columns)

    @property
    def feature_names_in_(self) -> Array:
        """The training table's column names, if it had any."""
        if not self.encoding_.named:
            raise AttributeError("The training table had no column names.")
        return np.array(self.encoding_.columns, object)

    def encode(self, frame: Any) -> Array:
        """A table as the matrix of numbers that `model_` and the exports take."""
        check_is_fitted(self)
        return self.encoding_.encode(frame, owner=type(self).__name__)

    def _paired(self, X: Any, y: Any, weights: Any) -> tuple[Any, ...]:
        return paired_arguments(X, y, weights, self._target_names)

    def _read(self, X: Any, Y: Array, sample_weight: Any) -> tuple[Encoding, Examples]:
        encoding = Encoding.infer(
            X,
            decimal=self.decimal,
            date_order=self.date_order,
            missing=self.missing,
            categorical=self.categorical,
            keep=self.keep,
        )
        matrix = encoding.encode(X)
        if len(matrix) != len(Y):
            raise SizeError(f"X has {len(matrix)} rows, but y has {len(Y)}. Give one for each row.")
        given = np.ones(len(Y)) if sample_weight is None else sample_weight
        weights = checked_weights(given, Y[:, :1], "sample_weight")
        weights = np.ldexp(weights, -np.frexp(weights.max())[1])  # exact, and no sum overflows
        return encoding, merged(Examples(matrix, Y, weights))

    def _train(
        self, encoding: Encoding, rows: Examples, strata: Array, head: Model, last: Fitted
    ) -> Array:
        """Set what both estimators learn. Returns each row's outputs from a member new to it."""
        check_options("auto", self.threads)
        count = whole("members", self.members, 2)
        body = network.DEFAULT_BODY if self.model is None else as_model(self.model)
        if not body.is_open:
            raise SizeError(
                "model must be an open stage, which takes its input size from the table. Begin it "
                "with dense(n) in place of affine(m, n) or mlp."
            )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        first = network.scaling(rows.X, row_weights(rows), encoding.counts[0])
        scaled = first.model.predict(first.params, rows.X, engine="numpy").astype(np.float32)
        training = Training(
            network.member(encoding, body, head),
            replace(rows, X=scaled),
            folds(strata, count, rng),
            rng.integers(2**31, size=count).tolist(),
        )
        self.recipe_, members = training.run(self.threads or permitted_cores())
        self.model_, self.params_ = network.ensemble(first, training.network, members, last)
        self.encoding_ = encoding
        return training.held_out_outputs(members)

    def _outputs(self, X: Any) -> Array:
        matrix = self.encode(X)
        return np.asarray(self.model_.predict(self.params_, matrix, threads=self.threads))

    def _network(self) -> tuple[Model, Array]:
        return self.model_, self.params_

    def _notes(self) -> list[str]:
        return self.encoding_.describe_matrix().splitlines()

    def _saved_fields(self) -> dict[str, Any]:
        return {**super()._saved_fields(), "encoding_": self.encoding_.to_json()}

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Self:
        encoding = Encoding.from_json(fields["encoding_"])
        estimator = super()._from_saved({**fields, "encoding_": encoding})
        model = as_model(estimator.model_)
        found = (model.param_size.dim,), model.input_size.dim, model.output_size.dim
        if found != (estimator.params_.shape, encoding.width, estimator._output_count()):
            raise ValueError("its model does not match its parameters, columns or targets")
        return estimator

    def _output_count(self) -> int:
        raise NotImplementedError


class TableClassifier(PairedScore, ClassifierMixin, _TableEstimator):  # type: ignore[misc]
    """Classifies the rows of a raw table, with an average of small networks.

    A table is a pandas or Polars frame, a 2-D array or a list of rows. It may hold numbers at any
    scale, text, categories, booleans, dates and blanks. Later tables are matched by column name.

    Args:
        model: Any open stage, as the body of each network. By default, three layers of 128 ReLUs.
        members: How many networks to average, at least 2. Each holds out its own share of the rows.
        categorical: Columns to read as labels, although they hold numbers.
        keep: Columns to use although they look like identifiers.
        missing: Further values that mean a blank, such as -999.
        decimal: "." or ",", where numbers written as text leave it unclear.
        date_order: "dmy", "mdy" or "ymd", where dates written as text leave it unclear.
        threads: The most to use. By default, all that the process may. The fit is the same.
        random_state: Decides the folds, the starts and the shuffling. None draws afresh.

    Attributes:
        classes_: The labels as they were given, sorted.
        encoding_: How the columns were read. Print `encoding_.describe()`.
        model_: One model, from the rows of `encode` to the probabilities.
        params_: Its flat parameters.
        recipe_: Which of "smooth", "detailed" and "exact" did best on held-out rows.

    >>> rows = [[1.5, "red"], [None, "red"], [2.5, "blue"], [3.5, "blue"]] * 10
    >>> TableClassifier().fit(rows, ["no", "no", "yes", "yes"] * 10).predict([[3, "blue"]]).tolist()
    ['yes']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and a label for each row. `sample_weight` is relative."""
        X, y, sample_weight = paired_arguments(X, y, sample_weight)
        y = column_or_1d(_given(self, y), warn=True)
        classes = _classes(y)
        encoding, rows = self._read(X, class_codes(y, classes)[:, None], sample_weight)
        if len(classes) < 2:
            raise DataError(f"y has one class, {classes.tolist()[0]!r}. Give rows of another too.")
        self._train(encoding, rows, rows.Y[:, 0], *network.classification_ends(len(classes)))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each row's probabilities, in the order of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        """Each row's likeliest label."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def _output_count(self) -> int:
        (count,) = self.classes_.shape
        return int(count)


class TableRegressor(PairedScore, RegressorMixin, _TableEstimator):  # type: ignore[misc]
    """Predicts one or several numbers from the rows of a raw table, with prediction intervals.

    The tables, the arguments and `encoding_`, `model_`, `params_` and `recipe_` are as for
    `TableClassifier`.

    Attributes:
        residuals_: The sizes of the errors on held-out rows, ascending, with a column for each
            target if `y` had columns. With weights or many rows, they are evenly spaced quantiles.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and a number, or a row of them, for each row."""
        X, y, sample_weight = paired_arguments(X, y, sample_weight)
        names, y = target_names(y), _numbers(_given(self, y))
        encoding, rows = self._read(X, y.reshape(len(y), -1), sample_weight)
        unit = np.ldexp(0.5, np.frexp(abs(rows.Y).max(axis=0))[1])  # so that no square overflows
        centre, spread = (unit * x for x in spread_of(rows.Y / unit, rows)[:2])
        rows = replace(rows, Y=(rows.Y - centre) / np.where(spread > 0, spread, 1))
        ends = network.regression_ends(centre, spread)
        errors = abs(self._train(encoding, rows, np.zeros(len(rows.Y), int), *ends) - rows.Y)
        count = min(len(errors), _MOST_RESIDUALS)
        shares = (np.arange(count) + 0.5) / count
        errors = np.quantile(
            errors, shares, axis=0, weights=row_weights(rows), method="inverted_cdf"
        )
        self.residuals_ = (errors * spread).reshape(count, *y.shape[1:])
        self._target_names = names
        return self

    def predict(self, X: Any) -> Array:
        """Each row's prediction, shaped as `y` was."""
        outputs = self._outputs(X)
        return outputs.reshape(len(outputs), *self.residuals_.shape[1:])

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """`(low, high)`, shaped as `predict`, which hold about the share `level` of new targets.

        The width comes from the members' errors on rows that they did not train on, and is the
        same for every row. The share holds over rows like those in training, taken together.
        """
        level, centre = real("level", level, 0, 1, "()"), self.predict(X)
        count = len(self.residuals_)
        rank = conformal_rank(count, level)
        if rank > count or count < 2:
            raise UncertaintyError(
                f"The errors of {count:,} distinct training rows are too few for an interval of "
                f"level {level:g}. Fit more rows, or lower the level."
            )
        return centre - self.residuals_[rank - 1], centre + self.residuals_[rank - 1]

    def _output_count(self) -> int:
        return int(self.residuals_[0].size)


def _given(estimator: _TableEstimator, y: Any) -> Array:
    """The targets as an array, with none blank."""
    if y is None:
        name = type(estimator).__name__
        raise DataError(f"{name} requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    if values.dtype.kind == "U" and isinstance(y, list | tuple):
        cells = np.asarray(y, object)  # NumPy turns any numbers and NaN beside text into text
        values = values if (cells == values).all() else cells
    blank = is_blank(values) if values.dtype == object else values != values
    if values.ndim and blank.any():
        raise DataError(
            f"y is blank (NaN) at row {np.argwhere(blank)[0, 0]}. Leave out rows with no target."
        )
    return values


def _classes(y: Array) -> Array:
    classes = distinct_labels(y)
    for label in classes.tolist():
        if isinstance(label, float) and not label.is_integer():
            raise DataError(
                f"Unknown label type: y is continuous, with values such as {label:g}. Use "
                "TableRegressor to predict a quantity, or give the labels as text."
            )
    return classes


def _numbers(y: Array) -> Array:
    if y.dtype.kind in "OUS" and any(isinstance(cell, str | bytes) for cell in y.flat):
        raise DataError("y holds text. Convert it to numbers, or use TableClassifier for labels.")
    if y.dtype.kind in "Mm":
        raise DataError("y holds dates or durations. Convert them to numbers, such as days.")
    return np.asarray(check_array(y, dtype=np.float64, ensure_2d=False, input_name="y"))
