"""Estimators that take raw tables."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted

from catenary.data.examples import Examples
from catenary.data.labels import class_codes, distinct_labels
from catenary.data.samples import row_weights
from catenary.errors import DataError, SizeError, UncertaintyError
from catenary.graph.primitives import Array
from catenary.models.term import real
from catenary.sklearn.losses import class_weighted
from catenary.sklearn.pairing import PairedScore
from catenary.sklearn.table import network, targets
from catenary.sklearn.table.base import TableEstimator
from catenary.sklearn.table.intervals import Calibration
from catenary.sklearn.table.network import Fitted
from catenary.sklearn.table.rows import Dataset
from catenary.uncertainty.intervals import conformal_rank


@dataclass(eq=False, repr=False, kw_only=True)
class TableClassifier(PairedScore, ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """Classifies the rows of a raw table, with an average of small networks.

    A table is a pandas or Polars frame, a 2-D array, a list of rows or of dicts, or a dict. It may
    hold numbers at any scale, text, categories, booleans, dates and blanks. Later tables are
    matched by column name.

    Args:
        model: Any open stage, as the body of each network. By default, three layers of ReLUs.
        members: How many networks to average, at least 2. Each holds out its own share of the
            rows. By default 5, or up to 9 for a small table. The losing trial may join them.
        loss: "log_loss", a cost, or `fn(probabilities, one_hot)` for one row. With two classes,
            both vectors have one entry, for the second class.
        class_weight: "balanced", or a weight for each label. It multiplies `sample_weight`.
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
        feature_importances_: Each column's share of the variance of the predictions.
        model_: One model, from the rows of `encode` to the probabilities.
        params_: Its flat parameters.
        recipe_: Which of "smooth" and "detailed" did better on held-out rows.

    >>> rows = [[1.5, "red"], [None, "red"], [2.5, "blue"], [3.5, "blue"]] * 10
    >>> TableClassifier().fit(rows, ["no", "no", "yes", "yes"] * 10).predict([[3, "blue"]]).tolist()
    ['yes']
    """

    loss: Any = "log_loss"
    class_weight: Any = None

    def _targets(self, y: Array, training: bool) -> Array:
        y = column_or_1d(y, warn=True)
        if training:
            self.classes_ = _classes(y)
        codes = class_codes(y, self.classes_)
        if (codes < 0).any():
            raise DataError(f"y has {y.tolist()[codes.argmin()]!r}, a class that training lacks.")
        return codes

    def _weighted(self, rows: Examples, training: Examples) -> Examples:
        rows = class_weighted(rows, self.class_weight, self.classes_, training)
        if not row_weights(rows).any():
            raise DataError("class_weight leaves no row with any weight. Make some positive.")
        return rows

    def _learn(self, data: Dataset) -> None:
        if len(self.classes_) < 2:
            raise DataError(
                f"y has one class, {self.classes_.tolist()[0]!r}. Give rows of another too."
            )
        task = targets.classification(data.rows, len(self.classes_), self.loss)
        self._train(data, task, data.rows.Y[:, 0])

    def predict_proba(self, X: Any) -> Array:
        """Each row's probabilities, in the order of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        """Each row's likeliest label."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def _output_shape(self) -> tuple[int, ...]:
        (count,) = self.classes_.shape
        return (count,)


@dataclass(eq=False, repr=False, kw_only=True)
class TableRegressor(PairedScore, RegressorMixin, TableEstimator):  # type: ignore[misc]
    """Predicts one or several numbers from the rows of a raw table, with prediction intervals.

    The tables, the other arguments and the other attributes are as for `TableClassifier`.

    Args:
        loss: "squared_error", "absolute_error", "huber", "poisson", a cost such as
            `ct.quantile(0.9)`, or `fn(prediction, target)` for one row, in the target's own units.

    Attributes:
        residuals_: The sizes of the errors on held-out rows, ascending, with a column for each
            target if `y` had columns. With weights or many rows, they are evenly spaced quantiles.
    """

    loss: Any = "squared_error"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _targets(self, y: Array, training: bool) -> Array:
        y = _numbers(y)
        if training:
            self.residuals_ = np.empty((0, *y.shape[1:]))
        elif np.prod(y.shape[1:]) != np.prod(self._output_shape()):
            raise SizeError(f"y has the shape {y.shape}, with other columns than in training.")
        return y

    def _learn(self, data: Dataset) -> None:
        task, units = targets.regression(data.rows, self.loss, data.order is not None)
        training, trained, effects = self._train(data, task, np.zeros(len(data.rows), int))
        self._calibration: Calibration | None = None
        if len(task.bias) > len(units.centre):  # several quantiles of each target
            self.residuals_ = np.empty((0, len(task.bias)))
            return
        self._calibration, errors = Calibration.fit(
            data, self.encoding_, units, training, trained, effects
        )
        self.residuals_ = np.sort(abs(errors), axis=0).reshape(len(errors), *self._output_shape())

    def predict(self, X: Any) -> Array:
        """Each row's prediction, shaped as `y` was. Several quantiles get a column each."""
        return self._outputs(X)

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """`(low, high)`, shaped as `predict`, which hold about the share `level` of new targets.

        The width follows each row's noise, as the errors on held-out rows show it. It grows for
        numbers outside their range in training, and for blanks and categories that are new.
        """
        check_is_fitted(self)
        level, count = real("level", level, 0, 1, "()"), len(self.residuals_)
        rank = conformal_rank(count, level)
        if not count and self.residuals_.ndim > 1:
            raise UncertaintyError("A fit of several quantiles has no intervals. Use predict.")
        if rank > count or count < 2:
            raise UncertaintyError(
                f"The errors of {count:,} distinct training rows are too few for an interval of "
                f"level {level:g}. Fit more rows, or lower the level."
            )
        if (calibration := vars(self).get("_calibration")) is None:  # from format version 1
            centre = self.predict(X)
            return centre - self.residuals_[rank - 1], centre + self.residuals_[rank - 1]
        matrix, unseen = self.encoding_.encode_and_flag(X, warnings.warn, type(self).__name__)
        inside = network.scaled_and_members(Fitted(self.model_, self.params_), matrix, self.threads)
        low, high = calibration.interval(
            self.encoding_, matrix, unseen, *inside, self._run(matrix), level
        )
        shape = len(matrix), *self._output_shape()
        return low.reshape(shape), high.reshape(shape)

    def _output_shape(self) -> tuple[int, ...]:
        return self.residuals_.shape[1:]

    def _saved_fields(self) -> dict[str, Any]:
        fields = super()._saved_fields()
        if calibration := fields.get("_calibration"):
            fields["_calibration"] = calibration.to_plain()
        return fields

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Self:
        estimator = super()._from_saved(fields)
        if plain := fields.get("_calibration"):
            estimator._calibration = Calibration.from_plain(
                plain, estimator.encoding_, estimator.model_.output_size.dim
            )
        return estimator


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
