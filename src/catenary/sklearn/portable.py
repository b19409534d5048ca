"""What lets an estimator leave the process: one file without pickle, C and ONNX."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from catenary.algebra.custom import formula
from catenary.algebra.model import Model
from catenary.graph.primitives import Array
from catenary.training.exporting import export_c, export_onnx


class Portable:
    """A mixin for estimators. Exports take the numbers that `encode` gives."""

    def _network(self) -> tuple[Model, Array]:
        """The fitted model, from encoded rows to predictions, and its parameters."""
        raise NotImplementedError

    def _notes(self) -> list[str]:
        """Lines that say how the user's columns map to the model's inputs."""
        raise NotImplementedError

    def _saved_fields(self) -> dict[str, Any]:
        """What a file holds: by default, the arguments and every fitted attribute."""
        return dict(vars(self))

    @classmethod
    def _from_saved(cls, fields: dict[str, Any]) -> Self:
        estimator = cls()
        vars(estimator).update(fields)
        return estimator

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, complete in itself and without pickle, that `catenary.load` opens."""
        from catenary.training.saving import save

        check_is_fitted(self)
        save(self, path)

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
