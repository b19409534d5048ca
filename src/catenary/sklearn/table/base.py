"""What `TableClassifier` and `TableRegressor` share: reading, fitting, explaining and saving."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from catenary.data.checking import checked_weights
from catenary.data.examples import Examples
from catenary.data.indexes import aligned_rows
from catenary.engines.choice import check_options, prepare
from catenary.engines.cores import permitted_cores
from catenary.engines.inputs import FLOAT64, is_blank
from catenary.errors import DataError, SizeError
from catenary.graph.primitives import Array
from catenary.models.costs import Quantile
from catenary.models.model import Model, as_model
from catenary.models.term import whole
from catenary.sklearn.losses import as_loss
from catenary.sklearn.pairing import paired_arguments, target_names, without_mask
from catenary.sklearn.portable import Portable
from catenary.sklearn.table import attribution, network
from catenary.sklearn.table.rows import Dataset, names_of_groups
from catenary.sklearn.table.targets import Task, shifted
from catenary.sklearn.table.training import Trained, Training
from catenary.tables import Encoding
from catenary.tables.hints import DateOrder, DecimalMark
from catenary.tables.keys import row_keys


class _Given(NamedTuple):
    """A table, its targets and their weights."""

    X: Any
    y: Any
    weights: Any

    def examples(self, matrix: Array) -> Examples:
        if len(matrix) != len(self.y):
            raise SizeError(
                f"X has {len(matrix)} rows, but y has {len(self.y)}. Give one for each row."
            )
        Y = self.y.reshape(len(matrix), -1)
        weights = checked_weights(
            np.ones(len(Y)) if self.weights is None else self.weights, Y[:, :1], "sample_weight"
        )
        # Scaling by a power of 2 is exact, and then no sum overflows.
        return Examples(matrix, Y, np.ldexp(weights, -np.frexp(weights.max())[1]))


@dataclass(eq=False, repr=False)
class TableEstimator(Portable, BaseEstimator):  # type: ignore[misc]
    model: Model | None = None
    _: KW_ONLY
    members: int | None = None
    loss: Any = None
    categorical: Iterable[object] = ()
    keep: Iterable[object] = ()
    missing: Iterable[object] = ()
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    threads: int | None = None
    random_state: Any = 0

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    # What a classifier and a regressor each define.

    def _targets(self, y: Array, training: bool) -> Array:
        """Checked numbers or class codes. Training's `y` says what they are."""
        raise NotImplementedError

    def _weighted(self, rows: Examples, training: Examples) -> Examples:
        return rows

    def _learn(self, data: Dataset) -> None:
        raise NotImplementedError

    def _output_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    # Fitting.

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        order: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn from a table and a target for each row. `sample_weight` is relative.

        Held-out rows decide early stopping, the recipe and the intervals. They are random, unless:

        Args:
            groups: A column's name, or a label for each row. A group is held out whole, so the fit
                suits new groups. With several names or columns, its rows agree in all of them.
                The columns that are named are no features.
            order: A column's name, or a date or number for each row; or several, such as the year
                and the month. The latest rows are held out, so the fit suits later ones. The
                members then train on all rows.
            X_val: With `y_val`, your own rows to hold out. The members train on all of `X`.
        """
        check_options("auto", self.threads)
        before = dict(vars(self))
        try:
            self._target_names = target_names(y)
            rows, groups, order = self._read(self._given(X, y, sample_weight, True), groups, order)
            data = Dataset.of(self._weighted(rows, rows), groups, order)
            if not (X_val is None and y_val is None and sample_weight_val is None):
                data = data.with_validation(self._held_out(X_val, y_val, sample_weight_val, rows))
            self._learn(data)
        except BaseException:
            self.__dict__ = before  # a failure leaves no half of a fit
            raise
        return self

    def _paired(self, X: Any, y: Any, weights: Any) -> tuple[Any, ...]:
        return paired_arguments(X, y, weights, self._target_names)

    def _given(self, X: Any, y: Any, weights: Any, training: bool) -> _Given:
        X, y, weights = self._paired(X, y, weights)
        return _Given(X, self._targets(_complete(self, y), training), weights)

    def _read(self, given: _Given, groups: Any, order: Any) -> tuple[Examples, Any, Any]:
        """Learn the encoding. Gives the encoded rows, with a number for each group and time."""
        X, spelling = given.X, {x: getattr(self, x) for x in ("decimal", "date_order", "missing")}
        _, groups, order = aligned_rows(
            X=X, groups=without_mask(groups, "groups"), order=without_mask(order, "order")
        )
        encoding = Encoding.infer(X, categorical=self.categorical, keep=self.keep, **spelling)
        matrix = encoding.encode(X)
        if order is not None:
            order = row_keys(X, order, "order", **spelling)[0]
        if groups is not None:
            groups, names = row_keys(X, groups, "groups")
            names += names_of_groups(encoding, matrix, groups)
            used = encoding.sources
            encoding = encoding.without(dict.fromkeys(names, "it names the groups"))
            matrix = matrix[:, np.isin(used, encoding.sources)]
        self.encoding_ = encoding
        return given.examples(matrix), groups, order

    def _held_out(self, X: Any, y: Any, weights: Any, training: Examples) -> Examples:
        if X is None or y is None:
            raise ValueError("Give both X_val and y_val, or neither.")
        try:
            held = self._given(X, y, weights, False)
            return self._weighted(held.examples(self.encode(held.X)), training)
        except ValueError as error:
            raise DataError(f"In X_val and y_val: {error}") from None

    def _train(self, data: Dataset, task: Task, strata: Array) -> tuple[Training, Trained, Array]:
        """Set what both estimators learn. The last result has the effect of each column."""
        usual = network.default_body(len(strata), len(task.bias))
        body = usual if self.model is None else as_model(self.model)
        if not body.is_open:
            raise SizeError(
                "model must be an open stage, which takes its input size from the table. Begin it "
                "with dense(n) in place of affine(m, n) or mlp."
            )
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        encoding, rows = self.encoding_, data.training
        member = network.member(encoding, body, task.head)
        count = network.default_members(member, len(strata))
        count = count if self.members is None else whole("members", self.members, 2)
        splits = data.splits(strata, count, rng)
        first = network.scaling(rows, encoding.counts[0])
        kernel = prepare(first.model.graph, FLOAT64, len(strata), threads=1)
        scaled = kernel([first.params, data.rows.X])[0].astype(np.float32)
        training = Training(
            member,
            task,
            replace(data.rows, X=scaled, Y=task.Y),
            rng.integers(2**31, size=count).tolist(),
            data.repeated,
        )
        trained = training.run(splits, data.order is not None, self.threads or permitted_cores())
        self.recipe_ = trained.recipe
        last, cost = task.last, task.cost.unpenalized
        # Rows in order may drift, so those held out do not stand for the members' errors.
        if isinstance(cost, Quantile) and is_regressor(self) and data.order is None:
            shifts = training.quantile_shifts(trained, cost.levels)
            last, trained = (
                shifted(last, shifts),
                trained._replace(outputs=trained.outputs + shifts),
            )
        self.model_, self.params_ = network.ensemble(first, training.network, trained.members, last)
        self._background = attribution.background(rows, encoding.sources, rng)
        effects = attribution.effects(training, trained.members, encoding, rng)
        variances = np.square(effects[: self.n_features_in_]).sum(axis=1)
        self.feature_importances_ = variances / (variances.sum() or 1)
        return training, trained, effects

    # Predicting.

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
        """A table, a dict or a list of dicts, as the matrix that `model_` and the exports take."""
        if "encoding_" not in vars(self):
            check_is_fitted(self)
        return self.encoding_.encode(frame, owner=type(self).__name__)

    def _run(self, matrix: Array) -> Array:
        outputs: Array = self.model_.predict(self.params_, matrix, threads=self.threads)
        return outputs

    def _outputs(self, X: Any) -> Array:
        outputs = self._run(self.encode(X))
        return outputs.reshape(len(outputs), *self._output_shape())

    def explain(self, X: Any) -> Array:
        """Each column's contribution to each row's prediction, or to its probabilities.

        The shape is `(rows, columns)`, with a further axis for classes or several targets. The
        columns are those of training. `baseline_` plus the sum over them is the prediction.
        """
        matrix = self.encode(X)
        if "_background" not in vars(self):
            raise ValueError("This estimator was saved without what explain needs. Fit it again.")
        values = attribution.shapley_values(
            self._run, matrix, self._background, self.encoding_.sources, self.n_features_in_
        )
        return values.reshape(*values.shape[:2], *self._output_shape())

    @property
    def baseline_(self) -> Array:
        """The mean prediction, from which the contributions of `explain` start."""
        return self._run(self._background).mean(axis=0).reshape(self._output_shape())[()]  # type: ignore[no-any-return]

    # Saving.

    def _network(self) -> tuple[Model, Array]:
        return self.model_, self.params_

    def _notes(self) -> list[str]:
        return self.encoding_.describe_matrix().splitlines()

    def _saved_fields(self) -> dict[str, Any]:
        fields = {**super()._saved_fields(), "encoding_": self.encoding_.to_json()}
        if not isinstance(self.loss, str):
            outputs = self.model_.children[-1].input_size.dim
            cost = as_loss(self.loss, {})
            fields["loss"] = cost.bound_to(outputs, outputs)
        return fields

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Self:
        encoding = Encoding.from_json(fields["encoding_"])
        estimator = super()._from_saved({**fields, "encoding_": encoding})
        model, outputs = as_model(estimator.model_), math.prod(estimator._output_shape())
        found = (model.param_size.dim,), model.input_size.dim, model.output_size.dim
        if found != (estimator.params_.shape, encoding.width, outputs):
            raise ValueError("its model does not match its parameters, columns or targets")
        if "_background" in fields:
            shapes = estimator._background.shape[1:], estimator.feature_importances_.shape
            if shapes != ((encoding.width,), (len(encoding.columns),)):
                raise ValueError("its explanations do not match its columns")
        return estimator


def _complete(estimator: TableEstimator, y: Any) -> Array:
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
