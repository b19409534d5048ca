"""What lets an estimator leave the process: one file without pickle, C and ONNX."""

from __future__ import annotations

import numbers
import re
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from catenary.data.columns import Names
from catenary.export.models import class_notes, export_c, export_onnx
from catenary.graph.primitives import Array
from catenary.models.custom import formula
from catenary.models.model import Model
from catenary.storage.files import save
from catenary.storage.names import ESTIMATORS
from catenary.storage.schema import conforms
from catenary.tables.hints import listing

_SETTINGS_OF_SKLEARN = ("_metadata_request", "_sklearn_output_config")
_HOME = "catenary.sklearn."
# What Python and scikit-learn put into a class whose body has at most a constructor.
_BOOKKEEPING = re.compile(
    r"__(init|module|doc|dict|weakref|firstlineno|static_attributes|annotat\w+|slotnames)__"
    r"|set_\w+_request"
)


class Portable:
    """A mixin for estimators. Exports take the numbers that `encode` gives."""

    _target_names: Names | None = None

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
        for name in ("_input_names", "_target_names"):
            if not conforms(fields.get(name), Names | None):
                raise ValueError("its column names are not text")
        vars(estimator).update(fields)
        return estimator

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, complete in itself and without pickle, that `catenary.load` opens."""
        check_is_fitted(self)
        base, added = _base_and_additions(type(self))
        if added:
            raise TypeError(
                f"{type(self).__name__} cannot be saved: a file holds no Python code, so it would "
                f"load as Catenary's {base.__name__}, without your {listing(sorted(added))}. Use "
                f"pickle or joblib, or fit and save a plain {base.__name__}."
            )
        save(path, base.__name__, self._saved_fields())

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
        base, added = _base_and_additions(type(self))
        if lost := added & {"predict", "predict_proba", "_outputs"}:
            raise TypeError(
                f"{type(self).__name__} cannot be exported: its own {listing(sorted(lost))} would "
                f"be lost. Export a plain {base.__name__}, and apply your steps to its outputs."
            )
        model, params = self._network()
        classes = np.asarray(getattr(self, "classes_", ()))
        if len(classes) > model.output_size.dim:
            model = model >> formula(both_classes)
        return model, params, [*self._notes(), *class_notes(model, classes)]


def _base_and_additions(kind: type) -> tuple[type, set[str]]:
    """The estimator of Catenary's that `kind` is or extends, and what else `kind` defines.

    A constructor does not count, since all that it sets is saved.
    """
    base = next(
        x for x in kind.__mro__ if x.__name__ in ESTIMATORS and x.__module__.startswith(_HOME)
    )
    extensions = [x for x in kind.__mro__ if x not in base.__mro__]
    names = {name for x in extensions for name in vars(x) if not _BOOKKEEPING.fullmatch(name)}
    return base, names


def both_classes(second: Any) -> list[Any]:
    return [1 - second, second]
