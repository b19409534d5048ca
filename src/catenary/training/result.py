"""`Fit`: a model with trained parameters, and all that can be done with it."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from catenary.algebra.costs import Cost
from catenary.algebra.examples import Examples
from catenary.algebra.model import Model, Wrt, brief
from catenary.algebra.units import Units
from catenary.engines.choice import Engine
from catenary.graph.primitives import Array
from catenary.training.data import in_order
from catenary.training.loop import History, Status
from catenary.training.trainer import State, Trainer


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What `fit` returns. It holds no reference to the data, and saves none of it.

    Attributes:
        model: The model, closed on the data's size.
        params: Its flat parameters.
        cost: The cost that was minimized.
        trainer: The trainer that did it.
        history: The "cost" and, if there was one, the "validation" cost of each epoch. For
            gradient descent and Adam, the first is the mean over the epoch's steps.
        status: "converged", "limit", "patience" or "stopped".
        classes: A classifier's labels, in the order of its outputs.
        columns: The names of a data frame's columns. Later frames are matched to them.
        missing: How many targets were missing, and so left out of the cost.
    """

    model: Model
    params: Array
    cost: Cost
    trainer: Trainer
    history: History
    status: Status
    classes: Array | None
    columns: tuple[str, ...] | None
    missing: int
    flat_target: bool  # whether `y` had one axis
    units: Units
    target_weights: Array | None
    state: State
    glimpse: Examples | None = None  # a copy of a few rows, for `plot`; never saved or pickled

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "glimpse": None}

    def __repr__(self) -> str:
        costs = self.history["cost"]
        last = f", cost {costs[-1]:.6g}" if costs else ""
        return f"<Fit of {brief(self.model)}: {self.status} after {len(costs)} epochs{last}>"

    @property
    def values(self) -> dict[str, Any]:
        """The parameters by name, in their natural shapes."""
        return self.model.unpack(self.params)

    def _ordered(self, X: Any) -> Any:
        return X if self.columns is None else in_order(X, self.columns)

    def predict(self, X: Any, *, engine: Engine = "auto", threads: int | None = None) -> Any:
        """As `model.predict`, without the output axis if there is one output and `y` was 1-D."""
        out = self.model._value(
            self.params, X if self.columns is None else self._ordered(X), engine, threads
        )
        if self.flat_target and out.shape[-1] == 1:
            return out[0] if out.ndim == 1 else out[:, 0]
        return out

    def jacobian(
        self, X: Any, wrt: Wrt = "input", *, engine: Engine = "auto", threads: int | None = None
    ) -> Any:
        """As `model.jacobian`, at the fitted parameters."""
        return self.model.jacobian(
            self.params, self._ordered(X), wrt, engine=engine, threads=threads
        )

    def classify(self, X: Any) -> Any:
        """The likeliest of the original labels, or for several logistic outputs, a 0 or 1 for each."""
        multilabel = (
            self.cost._split_penalty()[0].link or self.model._split_link()[1]
        ) == "logistic"
        if self.classes is None and not multilabel:
            raise ValueError(
                "This fit predicts numbers, not classes. Use predict, or fit a model that ends in "
                "softmax or logistic."
            )
        p = np.asarray(self.model.predict(self.params, self._ordered(X)))
        if self.classes is None:
            return (p > 0.5).astype(int)
        return self.classes[
            (p[..., 0] > 0.5).astype(int) if p.shape[-1] == 1 else p.argmax(axis=-1)
        ]

    def resume(self, X: Any, y: Any, epochs: int | None = None, **options: Any) -> Fit:
        """A new fit, trained on from the trainer's last state for `epochs` more.

        A schedule runs its course again. `trainer`, `weights`, `sigma`, `validation`, `patience`,
        `threads`, `engine`, `progress` and `callback` are as for `fit`.
        """
        from catenary.training.fitting import resume

        return resume(self, X, y, epochs, **options)

    def plot(self, X: Any = None, y: Any = None) -> Any:
        """A matplotlib figure of the learning curve, the fit and its residuals."""
        from catenary.training.plotting import plot

        return plot(self, X, y)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, complete in itself, that `load` opens. The write is atomic."""
        from catenary.training.saving import save

        save(self, path)

    def to_c(
        self, path: str | PathLike[str], name: str | None = None, jacobian: bool = False
    ) -> Path:
        """Write a self-contained C99 file and its header, with `void NAME(const T *x, T *y)`.

        With `jacobian`, there is also `NAME_jacobian(x, y, J)`, which sets `J[i * A + j]`.
        """
        from catenary.training.exporting import to_c

        return to_c(self, path, name, jacobian)

    def to_onnx(self, path: str | PathLike[str], dtype: Any = None) -> Path:
        """Write an ONNX model with a dynamic batch size, in the fit's precision or `dtype`."""
        from catenary.training.exporting import to_onnx

        return to_onnx(self, path, dtype)
