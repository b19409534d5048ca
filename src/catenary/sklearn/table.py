"""Estimators that take raw tables."""

import math
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, column_or_1d

from catenary.algebra.layers import dense
from catenary.algebra.model import Model
from catenary.graph.primitives import Array
from catenary.sklearn import table_network, table_training
from catenary.sklearn.portable import Portable
from catenary.sklearn.table_training import Rows
from catenary.tables import Encoding


class _TableEstimator(Portable, BaseEstimator):
    def __init__(self, model: Model | None = None, *, members: int = 5, random_state: Any = 0):
        self.model = model
        self.members = members
        self.random_state = random_state

    def encode(self, frame: Any) -> Array:
        """The matrix of numbers that `model_` and the exports take."""
        check_is_fitted(self)
        return self.encoding_.encode(frame)

    def _rows(self, X: Any, Y: Array, sample_weight: Any) -> Rows:
        self.encoding_ = Encoding.infer(X)
        self.n_features_in_ = len(self.encoding_.columns)
        matrix = self.encoding_.encode(X)
        weights = _check_sample_weight(sample_weight, matrix, ensure_non_negative=True)
        return table_training.merged(Rows(matrix, Y, weights))

    def _train(self, rows: Rows, strata: Array, head: Model, last: Any, rate: float) -> Array:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        first = table_network.scaling(rows.X, rows.weights, self.encoding_.counts[0])
        X = first[0].predict(first[1], rows.X, engine="numpy").astype(np.float32)
        rows = rows._replace(X=X)
        body = table_network.DEFAULT_BODY if self.model is None else self.model
        network = table_network.member(self.encoding_, body, head)
        fold = table_training.folds(strata, self.members, rng)
        adam = table_training.trainer(network, len(X), rate)
        members = [
            table_training.train_member(network, adam, rows, fold == k, int(rng.integers(2**31)))
            for k in range(self.members)
        ]
        self.model_, self.params_ = table_network.ensemble(first, network, members, last)
        held = np.zeros((len(X), network.output_size.dim))
        for k, params in enumerate(members):
            held[fold == k] = network.predict(params, X[fold == k], engine="numpy")
        return held

    def _network(self) -> tuple[Model, Array]:
        return self.model_, self.params_

    def _notes(self) -> list[str]:
        return self.encoding_.describe_matrix().splitlines()

    def _outputs(self, X: Any) -> Array:
        matrix = self.encode(X)
        return np.asarray(self.model_.predict(self.params_, matrix))


class TableClassifier(ClassifierMixin, _TableEstimator):
    """Classifies the rows of a raw table."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and a label for each row."""
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        rows, count = self._rows(X, codes[:, None], sample_weight), len(self.classes_)
        head, last = table_network.class_head(count), table_network.class_probabilities(count)
        self._train(rows, rows.Y[:, 0], head, last, 0.04)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each row's probabilities, in the order of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        """Each row's likeliest label."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


class TableRegressor(RegressorMixin, _TableEstimator):
    """Predicts numbers from the rows of a raw table."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from a table and a number for each row."""
        y = np.asarray(y, float)
        self._flat = y.ndim == 1
        rows = self._rows(X, y.reshape(len(y), -1), sample_weight)
        centre, spread = rows.Y.mean(axis=0), rows.Y.std(axis=0)
        rows = rows._replace(Y=(rows.Y - centre) / np.where(spread > 0, spread, 1))
        head, last = dense(len(centre)).named("head"), table_network.restoring(centre, spread)
        held = self._train(rows, np.zeros(len(rows.Y), int), head, last, 0.07)
        self.residuals_ = np.sort(abs(held - rows.Y) * spread, axis=0)
        return self

    def predict(self, X: Any) -> Array:
        """Each row's prediction."""
        outputs = self._outputs(X)
        return outputs[:, 0] if self._flat else outputs

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """`(low, high)`, which hold the share `level` of new rows' targets."""
        centre, count = self.predict(X), len(self.residuals_)
        width = self.residuals_[min(math.ceil(level * (count + 1)), count) - 1]
        return centre - width, centre + width
