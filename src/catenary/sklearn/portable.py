"""What lets an estimator leave the process: one file without pickle, C and ONNX."""

from __future__ import annotations

import numbers
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from catenary.algebra.custom import formula
from catenary.algebra.model import Model
from catenary.graph.primitives import Array
from catenary.training.exporting import export_c, export_onnx

_SETTINGS_OF_SKLEARN = ("_metadata_request", "_sklearn_output_config")


class Portable:
    """A mixin for estimators. Exports take the numbers that `encode` gives."""

    def _network(self) -> tuple[Model, Array]:
        """The fitted model, from encoded rows to predictions, and its parameters."""
        raise NotImplementedError

    def _notes(self) -> list[str]:
        """Lines that say how the user's columns map to the model's inputs."""
        raise NotImplementedError

    def _saved_fields(self) -> dict[str, Any]:
        """What a file holds: the arguments and what was fitted. A generator is left out."""
        fields = {x: value for x, value in vars(self).items() if x not in _SETTINGS_OF_SKLEARN}
        if not isinstance(fields["random_state"], numbers.Integral):
            fields["random_state"] = None
        return fields

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Self:
        estimator = cls()
        if clashes := [x for x in fields if callable(getattr(cls, x, None)) or x.startswith("__")]:
            raise ValueError(f"{clashes} are no attributes of {cls.__name__}")
        vars(estimator).update(fields)
        return estimator

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, complete in itself and without pickle, that `catenary.load` opens."""
        from catenary.training.saving import KINDS, save_object

        check_is_fitted(self)
        kind = next(x.__name__ for x in type(self).__mro__ if x.__name__ in KINDS)
        save_object(path, kind, self._saved_fields())

    def to_c(
        self, path: str | PathLike[str], name: str | None = None, jacobian: bool = False
    ) -> Path:
        """Write a C99 file and its header, with `void NAME(const T *x, T *y)`.

        `x` is a row of `encode`, and `y` gets the prediction, or the probabilities in the order of
        `classes_`. With `jacobian`, there is also `NAME_jacobian(x, y, J)`.
        """
        model, params, notes = self._exported()
        return export_c(model, params, path, name, jacobian, notes)

    def to_onnx(self, path: str | PathLike[str], dtype: Any = None) -> Path:
        """Write an ONNX model, in the fit's precision or `dtype`.

        It maps rows of `encode` to predictions, or to probabilities in the order of `classes_`.
        """
        model, params, notes = self._exported()
        return export_onnx(model, params, path, dtype, notes)

    def _exported(self) -> tuple[Model, Array, list[str]]:
        check_is_fitted(self)
        model, params = self._network()
        classes = np.asarray(getattr(self, "classes_", ())).tolist()
        if len(classes) > model.output_size.dim:
            model = model >> formula(both_classes)
        outputs = [f"y[{k}]: the probability of {label!r}" for k, label in enumerate(classes)]
        return model, params, [*self._notes(), *outputs]


def both_classes(second: Any) -> list[Any]:
    return [1 - second, second]
