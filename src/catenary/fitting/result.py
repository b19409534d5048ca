"""`Fit`: a model with trained parameters, and all that can be done with it."""

from __future__ import annotations

import functools
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from catenary.data.named_inputs import clock_notes
from catenary.data.pairing import paired
from catenary.engines.arrays.libraries import on_host
from catenary.engines.choice import Engine
from catenary.engines.dask_arrays import is_dask
from catenary.engines.inference import Wrt
from catenary.engines.inputs import as_rows
from catenary.export.models import class_notes, export_c, export_onnx
from catenary.fitting import run
from catenary.graph.primitives import Array
from catenary.models.model import as_complex, brief
from catenary.models.structure import structure_of
from catenary.record import FitRecord
from catenary.storage.files import save
from catenary.uncertainty import intervals
from catenary.uncertainty.record import Uncertainty


class Fit(FitRecord):
    """What `fit` returns. It holds no reference to the data, and saves none of it.

    Attributes:
        model: The model, closed on the data's size.
        params: Its flat parameters.
        cost: The cost that was minimized.
        trainer: The trainer that did it.
        history: The "cost" and, if there was one, the "validation" cost of each epoch. For
            gradient descent and Adam, the first is the mean over the epoch's steps.
        status: "converged", "limit", "patience", "stopped" or "degenerate".
        message: The text of the `ConvergenceWarning`, if training gave one.
        classes: A classifier's labels, in the order of its outputs.
        columns: The names of a data frame's columns, as text. Later frames are matched to them.
        target_columns: The same for a frame `y`.
        clocks: For each input of times or durations, the `unit` and `origin` that it counts in.
        missing: How many targets were missing, and so left out of the cost.
    """

    def __repr__(self) -> str:
        costs = self.history["cost"]
        last = f", cost {costs[-1]:.6g}" if costs else ""
        return f"<Fit of {brief(self.model)}: {self.status} after {len(costs)} epochs{last}>"

    @functools.cached_property
    def uncertainty(self) -> Uncertainty:
        """Most fits have this from the start. One of `repeated` works it out when it is asked."""
        found: Uncertainty = vars(self)["_assess"]()
        return found

    @property
    def values(self) -> dict[str, Any]:
        """The parameters by name, in their natural shapes."""
        return self.model.unpack(self.params)

    @property
    def names(self) -> list[str]:
        """A label for each position of `params`, `standard_errors` and `covariance`."""
        return [self.model.param_layout.label(k) for k in range(len(self.params))]

    def predict(self, X: Any, *, engine: Engine = "auto", threads: int | None = None) -> Any:
        """As `model.predict`, without the output axis if there is one output and `y` was 1-D."""
        out = self.model.predictor.value(
            self.params,
            X if type(X) is np.ndarray and X.dtype.kind == "f" else self.headers.read(X),
            engine,
            threads,
        )
        return self._shaped(out) if self.flat_target or self.model.is_complex else out

    def _shaped(self, out: Any) -> Any:
        out = as_complex(out) if self.model.is_complex else out
        if self.flat_target and out.shape[-1] == 1:
            return out[0] if out.ndim == 1 else out[:, 0]
        return out

    def jacobian(
        self, X: Any, wrt: Wrt = "input", *, engine: Engine = "auto", threads: int | None = None
    ) -> Any:
        """As `model.jacobian`, at the fitted parameters."""
        return self.model.jacobian(
            self.params, self.headers.read(X), wrt, engine=engine, threads=threads
        )

    def classify(self, X: Any) -> Any:
        """The likeliest of the original labels, or a 0 or 1 for each of many logistic outputs."""
        link = self.cost.unpenalized.link or structure_of(self.model).link
        if self.classes is None and link != "logistic":
            raise ValueError(
                "This fit predicts numbers, not classes. Use predict, or fit a model that ends in "
                "softmax or logistic."
            )
        p = on_host(self.model.predict(self.params, self.headers.read(X)))
        if self.classes is None:
            return (p > 0.5).astype(int)
        picks = (p[..., 0] > 0.5).astype(int) if p.shape[-1] == 1 else p.argmax(axis=-1)
        if is_dask(picks):
            return picks.map_blocks(self.classes.take, meta=self.classes[:0])
        return self.classes[picks]

    @property
    def covariance(self) -> Array:
        """The covariance matrix of the flat parameters, in the order of `names`.

        It is rescaled by the residuals' variance, unless the fit was given `sigma`. A fixed
        parameter has zeros. One that the data cannot identify, or that sits on its bound, has NaN.

        Raises:
            UncertaintyError: If it cannot be trusted, as for a network with few rows.
        """
        return intervals.covariance_of(self).matrix()

    @property
    def standard_errors(self) -> Array:
        """The roots of the diagonal of `covariance`."""
        known: Array | None = vars(self).get("_errors")
        return intervals.covariance_of(self).errors() if known is None else known.copy()

    @property
    def errors(self) -> dict[str, Any]:
        """The standard errors by name, shaped as `values` are."""
        return self.model.unpack(self.standard_errors)

    @property
    def robust_errors(self) -> dict[str, Any]:
        """As `errors`, but widened if the residuals show that the noise differs between rows.

        The summary's limits and the bands come from these.
        """
        usual = intervals.covariance_of(self)
        return self.model.unpack((self.uncertainty.covering or usual).errors())

    def summary(self, level: float = 0.95) -> str:
        """A table of the estimates with their errors and intervals, and the goodness of fit."""
        from catenary.display.fit_summary import summary

        return summary(self, level)

    def interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: Literal["prediction", "mean"] = "prediction",
        *,
        weights: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """`(low, high)`, shaped as `predict`: bounds on a new observation, or on the curve itself.

        After a fit with `sigma`, new observations need theirs. After one with `weights`, they have
        the average weight unless they are given their own, on the same scale.

        Raises:
            UncertaintyError: If the interval cannot be trusted. `calibrate` then gives one.
        """
        X, _, weights, sigma = paired(self.headers, X, None, weights, sigma, load=True)
        rows, lone = as_rows(X, self.model.input_size.dim, shape=self.model.input_shape)
        ends = intervals.interval(self, rows, level, kind, weights, sigma)
        low, high = (self._shaped(x[0] if lone else x) for x in ends)
        return low, high

    def calibrate(
        self, X: Any, y: Any, *, weights: ArrayLike | None = None, sigma: ArrayLike | None = None
    ) -> Fit:
        """A new fit whose prediction intervals are conformal on these rows, which it has not seen.

        Whatever the model and the noise, an interval then covers at least its level of further
        rows like them, on average. A level of 0.95 needs 19 rows, and a few hundred are better.
        """
        found = intervals.calibrated(self, *paired(self.headers, X, y, weights, sigma, load=True))
        return replace(self, uncertainty=found)

    def resume(self, X: Any, y: Any, epochs: int | None = None, **options: Any) -> Fit:
        """A new fit, trained on from the trainer's last state for `epochs` more.

        A schedule runs its course again. `trainer`, `weights`, `sigma`, `validation`, `patience`,
        `threads`, `engine`, `progress` and `callback` are as for `fit`.
        """
        return run.resume(self, X, y, epochs, **options)

    def plot(self, X: Any = None, y: Any = None) -> Any:
        """A matplotlib figure of the learning curve, the fit and its residuals."""
        from catenary.display.figure import plot

        return plot(self, X, y)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file, complete in itself, that `load` opens. The write is atomic."""
        save(path, "Fit", self)

    def to_c(
        self, path: str | PathLike[str], name: str | None = None, jacobian: bool = False
    ) -> Path:
        """Write a self-contained C99 file and its header, with `void NAME(const T *x, T *y)`.

        With `jacobian`, there is also `NAME_jacobian(x, y, J)`, which sets `J[i * A + j]`.
        """
        return export_c(self.model, self.params, path, name, jacobian, self._notes())

    def to_onnx(self, path: str | PathLike[str], dtype: Any = None) -> Path:
        """Write an ONNX model with a dynamic batch size, in the fit's precision or `dtype`."""
        return export_onnx(self.model, self.params, path, dtype, self._notes())

    def _notes(self) -> list[str]:
        inputs = [f"x[{k}]: {column!r}" for k, column in enumerate(self.columns or ())]
        return (
            inputs + clock_notes(self.clocks, self.columns) + class_notes(self.model, self.classes)
        )
