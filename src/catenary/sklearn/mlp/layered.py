"""An estimator whose fitted state is `coefs_` and `intercepts_`: prediction, copies and checks."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from catenary.data.columns import Names, in_order
from catenary.engines.inputs import FLOAT32, FLOAT64, check_finite
from catenary.engines.sparse import is_sparse
from catenary.errors import DataError
from catenary.graph.primitives import Array
from catenary.models.model import Model
from catenary.sklearn.mlp.network import Network, as_activation
from catenary.sklearn.pairing import without_mask
from catenary.sklearn.portable import Portable

_FLOATS = (FLOAT64, FLOAT32)
PREPARED = ("_layers", "_stream")  # for the next call, so no copy or file needs them


class Layered(Portable, BaseEstimator):  # type: ignore[misc]
    """Users edit the weights, the activations and `n_layers_`, and expect predictions to follow.

    `coefs_` and `intercepts_` are views of the flat parameters, so a change in place is seen at
    once. Arrays that are put in their places are packed anew at each call.
    """

    out_activation_: str
    _input_names: Names | None = None  # those that scikit-learn does not keep, such as 400 and 500

    def _adopt(self, params: Array, model: Model) -> None:
        network = Network.viewing(model, params)
        self._layers = network, self._settings()
        count = len(network.layers) // 2
        self.coefs_, self.intercepts_ = network.layers[:count], network.layers[count:]

    def _settings(self) -> tuple[Any, str, int | None]:
        """What decides a prediction, besides the weights."""
        return self.activation, self.out_activation_, vars(self).get("n_layers_")

    def _weights_in_use(self) -> tuple[list[Array], list[Array]]:
        """As in scikit-learn, a lower `n_layers_` ends the network at a hidden layer."""
        count = vars(self).get("n_layers_", len(self.coefs_) + 1) - 1
        return self.coefs_[:count], self.intercepts_[:count]

    def _network(self) -> tuple[Model, Array]:
        if "coefs_" not in vars(self):
            check_is_fitted(self, "coefs_")
        network, settings = vars(self).get("_layers", (None, None))
        layers = [*self.coefs_, *self.intercepts_]
        are_views = (
            network
            and len(layers) == len(network.layers)
            and all(map(operator.is_, layers, network.layers))
        )
        if are_views and settings == self._settings():
            return network.model, network.params
        activation = as_activation(self.activation)
        packed = Network.of(*self._weights_in_use(), activation, self.out_activation_)
        if are_views and len(packed.layers) == len(layers):  # so that the next call is quick
            self._layers = network._replace(model=packed.model), self._settings()
        return packed.model, packed.params

    def _outputs(self, X: Any) -> Array:
        model, params = self._network()
        X = X if self._is_plain(X) else self._validated(X, reset=False)
        try:
            outputs: Array = model.predict(
                params if X.dtype == FLOAT32 else np.asarray(params, FLOAT64), X
            )
        except DataError:
            require_finite(X)
            raise
        return outputs

    def encode(self, X: Any) -> Array:
        """`X` as the dense matrix that the exports take, in the precision of the fit."""
        dtype, X = self._network()[1].dtype, self._validated(X, reset=False)
        require_finite(X)
        return np.array(X.toarray() if is_sparse(X) else X, dtype, order="C")

    def _notes(self) -> list[str]:
        return [f"x[{k}]: {x!r}" for k, x in enumerate(getattr(self, "feature_names_in_", ()))]

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in super().__getstate__().items() if name not in PREPARED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "coefs_" in state and len(self._weights_in_use()[0]) == len(self.coefs_):
            self._adopt(*self._network()[::-1])

    def _is_plain(self, X: Any) -> bool:
        """Whether scikit-learn's checks, which take longer than a prediction, would pass as is."""
        return (
            type(X) is np.ndarray
            and X.dtype in _FLOATS
            and X.shape[1:] == (getattr(self, "n_features_in_", None),)
            and len(X) > 0
            and not hasattr(self, "feature_names_in_")
        )

    def _validated(self, X: Any, *y: Any, reset: bool, **options: Any) -> Any:
        options |= {"accept_sparse": "csr", "dtype": _FLOATS, "ensure_all_finite": False}
        X = without_mask(X if reset else in_order(X, self._input_names), "X")
        return validate_data(self, X, *y, reset=reset, **options)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def require_finite(X: Any) -> None:
    try:
        check_finite(X, X.dtype)
    except DataError as error:
        raise DataError(f"Input X contains NaN or infinity. {error}") from None
