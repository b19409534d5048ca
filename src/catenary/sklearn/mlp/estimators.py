"""`MLPClassifier` and `MLPRegressor`: scikit-learn's, with their training compiled."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from catenary.data.examples import Examples
from catenary.data.labels import class_codes
from catenary.data.samples import row_weights
from catenary.engines.inputs import as_numbers
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.models.costs import Cost, Quantile, cross_entropy, logistic_error
from catenary.models.model import Model
from catenary.sklearn.losses import as_loss, class_weighted
from catenary.sklearn.mlp.arguments import is_stochastic
from catenary.sklearn.mlp.network import REGRESSION_LOSSES
from catenary.sklearn.mlp.perceptron import Perceptron
from catenary.sklearn.mlp.stopping import r_squared, split
from catenary.sklearn.pairing import PairedScore


@dataclass(eq=False, repr=False)
class MLPClassifier(PairedScore, ClassifierMixin, Perceptron):  # type: ignore[misc]
    """A multilayer perceptron with the arguments and attributes of scikit-learn's.

    The same arguments and `random_state` give the same network, to rounding. These are new:

    Args:
        activation: Also "gelu", "silu", "elu", "leaky_relu" or "softplus", a stage such as
            `ct.elu(alpha=2)`, or a NumPy function of one number.
        loss: "log_loss", a cost, or `fn(probabilities, target)` for one example. The target is
            one-hot. With two classes, both vectors have one entry, for the second class.
        class_weight: "balanced", or a weight for each label. It multiplies `sample_weight`.
        dropout: The share of each hidden layer's outputs that is zeroed in training.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "other", "other", "same"]
    >>> MLPClassifier(solver="lbfgs", random_state=0).fit(X, y).predict([[1, 0]]).tolist()
    ['other']
    """

    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"
    _: KW_ONLY
    loss: Any = "log_loss"
    class_weight: Any = None

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one more epoch on these rows. The first call must list all the `classes`."""
        fresh = self._check_partial()
        if isinstance(self.class_weight, str):
            raise ValueError(
                "One batch cannot tell how to balance the classes. Give class_weight as a dict."
            )
        if fresh and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        X, y, sample_weight = self._checked(X, y, sample_weight, reset=fresh)
        if fresh:
            self._multilabel, self.classes_ = _is_multilabel(y), unique_labels(classes)
        elif not (
            classes is None
            or np.array_equal(classes, self.classes_)
            or np.array_equal(unique_labels(classes), np.sort(self.classes_))
        ):
            raise ValueError(f"classes is {classes!r}, but earlier calls had {self.classes_!r}.")
        examples = self._examples(X, y, sample_weight)
        return self._train(self._weighted(examples, examples), None, incremental=True)

    def predict(self, X: Any) -> Array:
        """Each row's likeliest label or, after a multilabel fit, a 0 or 1 for each label."""
        decisions = self._decisions(self._outputs(X))
        return decisions if self._multilabel else np.asarray(self.classes_)[decisions[:, 0]]

    def predict_proba(self, X: Any) -> Array:
        """Each row's probabilities, in the order of `classes_`."""
        p = self._outputs(X)
        if len(getattr(self, "classes_", ())) == 1:
            return np.ones_like(p)
        return np.concatenate([1 - p, p], axis=1) if p.shape[1] == 1 else p

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.predict_proba(X)))

    def _decisions(self, p: Array) -> Array:
        """The likeliest targets, in the form of `_targets`."""
        if p.shape[1] > 1 and not self._multilabel:
            return np.asarray(p.argmax(axis=1, keepdims=True))
        return (p > 0.5).astype(int) if len(self.classes_) > 1 else np.zeros(p.shape, int)

    def _learn_targets(self, y: Array) -> None:
        multilabel, classes = _is_multilabel(y), unique_labels(y)
        if not hasattr(self, "coefs_"):
            self.classes_ = classes
        elif not np.array_equal(classes, np.sort(self.classes_)):
            raise ValueError(
                f"warm_start needs the same classes as the last fit, {self.classes_}, but y has "
                f"{classes}."
            )
        self._multilabel = multilabel

    def _check_targets(self) -> None:
        self.classes_ = np.asarray(self.classes_)
        outputs, _ = self._head(np.empty((0, len(self.classes_) if self._multilabel else 1)))
        if self.classes_.ndim != 1 or outputs != self.n_outputs_:
            raise ValueError("its classes do not fit its outputs")

    def _targets(self, y: Array) -> Array:
        count = len(self.classes_)
        if y.shape[1:] != ((count,) if self._multilabel else ()):
            wanted = f"{count} columns of 0 and 1" if self._multilabel else "one label for each row"
            raise DataError(f"y has shape {y.shape}, but the classifier takes {wanted}.")
        if self._multilabel:
            return y > 0
        codes = class_codes(y, np.asarray(self.classes_))
        if codes[row := int(codes.argmin())] < 0:
            raise DataError(
                f"y has {y.tolist()[row]!r} at row {row}, which is not in classes_: {self.classes_}"
            )
        return codes[:, None]

    def _head(self, Y: Array) -> tuple[int, str]:
        count = len(self.classes_)
        return (Y.shape[1], "logistic") if self._multilabel or count <= 2 else (count, "softmax")

    def _cost(self) -> Cost:
        log_loss = cross_entropy if self.out_activation_ == "softmax" else logistic_error
        cost = as_loss(self.loss, {"log_loss": log_loss})
        return log_loss if cost in (cross_entropy, logistic_error) else cost

    def _for_cost(self, Y: Array) -> Array:
        if len(self.classes_) == 1:
            return Y + 1  # the lone output is then the lone class's probability
        if self.out_activation_ == "softmax" and self._cost() != cross_entropy:
            Y = np.arange(self.n_outputs_) == Y
        return Y.view(np.uint8) if Y.dtype == bool else Y

    def _weighted(self, examples: Examples, training: Examples) -> Examples:
        if self._multilabel and self.class_weight is not None:
            raise ValueError("class_weight takes one label for each row. Use sample_weight.")
        return class_weighted(examples, self.class_weight, self.classes_, training)

    def _split(self, examples: Examples, rng: np.random.RandomState) -> tuple[Array, Array]:
        labels = None if self._multilabel else examples.Y[:, 0]
        return split(len(examples.Y), self.validation_fraction, labels, self.n_outputs_ == 1, rng)

    def _validation_score(self, model: Model, params: Array, held: Examples) -> float:
        right = (self._decisions(model.predict(params, held.X)) == held.Y).all(axis=1)
        return float(np.average(right, weights=row_weights(held)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _is_multilabel(y: Array) -> bool:
    kind = type_of_target(y, input_name="y")
    if kind not in ("binary", "multiclass", "multilabel-indicator"):
        raise DataError(
            f"Unknown label type: y is {kind}. A classifier takes a label for each row, or a "
            "column of 0 and 1 for each label. To predict numbers, use MLPRegressor."
        )
    return bool(kind == "multilabel-indicator")


@dataclass(eq=False, repr=False)
class MLPRegressor(PairedScore, RegressorMixin, Perceptron):  # type: ignore[misc]
    """A multilayer perceptron with the arguments and attributes of scikit-learn's.

    The same arguments and `random_state` give the same network, to rounding. These are new:

    Args:
        loss: Besides "squared_error" and "poisson", "absolute_error", "huber", a cost such as
            `ct.quantile(0.9)`, or `fn(prediction, target)` for one example's two vectors. With
            these, early stopping scores by the negative loss, not by R².
        activation: Also "gelu", "silu", "elu", "leaky_relu" or "softplus", a stage such as
            `ct.elu(alpha=2)`, or a NumPy function of one number.
        dropout: The share of each hidden layer's outputs that is zeroed in training.
    """

    loss: Any = "squared_error"
    hidden_layer_sizes: Any = (100,)
    activation: Any = "relu"

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch on these rows."""
        checked = self._checked(X, y, sample_weight, reset=self._check_partial())
        return self._train(self._examples(*checked), None, incremental=True)

    def predict(self, X: Any) -> Array:
        """A number for each row, or a row of them if there are several outputs."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _targets(self, y: Array) -> Array:
        Y = as_numbers(y, "y").reshape(len(y), -1)
        return Y.view(np.uint8) if Y.dtype == bool else Y

    def _cost(self) -> Cost:
        return as_loss(self.loss, REGRESSION_LOSSES)

    def _head(self, Y: Array) -> tuple[int, str]:
        cost = self._cost().unpenalized
        each = len(cost.levels) if isinstance(cost, Quantile) else 1
        return Y.shape[1] * each, cost.link or "identity"

    def _validation_score(self, model: Model, params: Array, held: Examples) -> float:
        if self.loss in ("squared_error", "poisson"):
            return r_squared(held.Y, model.predict(params, held.X), row_weights(held))
        return -self._cost().value(model, params, held.X, held.Y, weights=row_weights(held))
