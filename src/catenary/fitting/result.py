"""`Fit`: a model with trained parameters, and all that can be done with it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from catenary.data.named_inputs import clock_notes
from catenary.data.noises import Noises
from catenary.data.pairing import Headers, paired
from catenary.engines.arrays.libraries import on_host
from catenary.engines.choice import Engine
from catenary.engines.dask_arrays import is_dask
from catenary.engines.inference import Wrt
from catenary.engines.inputs import as_numbers, as_rows
from catenary.errors import UncertaintyError
from catenary.export.models import class_notes, export_c, export_onnx
from catenary.fitting import run
from catenary.graph.primitives import Array
from catenary.models.components import components
from catenary.models.model import as_complex, brief
from catenary.models.structure import structure_of
from catenary.record import FitRecord
from catenary.storage.files import save
from catenary.training.loop import History
from catenary.uncertainty import intervals
from catenary.uncertainty.criteria import criteria_of
from catenary.uncertainty.derived import Estimate, derive
from catenary.uncertainty.inverse import invert
from catenary.uncertainty.record import Uncertainty

if TYPE_CHECKING:
    from catenary.fitting.many.result import Fits


def _joined(runs: list[History]) -> History:
    return {name: list(chain.from_iterable(x.get(name, ()) for x in runs)) for name in runs[0]}


class Fit(FitRecord):
    """What `fit` returns. It keeps a copy of some rows, for plots and errors, and saves none.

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
        span: For one input, its range in the data, or the span of a density.
    """

    def __repr__(self) -> str:
        costs = self.history["cost"]
        last = f", cost {costs[-1]:.6g}" if costs else ""
        return f"<Fit of {brief(self.model)}: {self.ending}{last}>"

    @functools.cached_property
    def uncertainty(self) -> Uncertainty:
        """A small fit works this out when it is asked, from its copy of the rows."""
        own = vars(self)
        if assess := own.get("_assess"):  # or else another thread has just done it
            own["uncertainty"] = assess()
            own.pop("_assess", None)  # with the curvature that it holds
        found: Uncertainty = own["uncertainty"]
        return found

    @functools.cached_property
    def history(self) -> History:
        """`resume` links each run to the last, since copying would slow a long loop ever more."""
        runs, earlier = [], vars(self)["_runs"]
        while earlier:
            earlier, last = earlier
            runs.append(last)
        return _joined(runs[::-1])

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
        return self._errors.copy()

    @functools.cached_property
    def _errors(self) -> Array:
        assess = vars(self).get("_assess")
        covariance = assess(brief=True).covariance if assess else None
        return (covariance or intervals.covariance_of(self)).errors()

    @property
    def errors(self) -> dict[str, Any]:
        """The standard errors by name, shaped as `values` are."""
        return self.model.unpack(self.standard_errors)

    @property
    def robust_errors(self) -> dict[str, Any]:
        """As `errors`, but widened if the residuals show more noise than those allow for.

        That is when it differs between rows, drifts, or is plainly greater than `sigma`.

        The summary's limits come from these.
        """
        usual = intervals.covariance_of(self)
        return self.model.unpack((self.uncertainty.covering or usual).errors())

    @property
    def correlation(self) -> Array:
        """`covariance`, scaled to ones on its diagonal. A parameter without an error has NaN."""
        matrix = self.covariance
        with np.errstate(all="ignore"):
            errors = np.sqrt(matrix.diagonal())
            return np.clip(matrix / errors / errors[:, None], -1, 1)

    @property
    def aic(self) -> float:
        """Akaike's information criterion, up to a constant of the data. Lower is better.

        With `k` free parameters it is `n ln(χ² / n) + 2k`, or `χ² + 2k` if the noise is known. For
        counts, labels and densities, twice the total cost takes the place of `χ²`.
        """
        return criteria_of(self).aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, which is `aic` with `k ln n` in place of `2k`."""
        return criteria_of(self).bic

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas frame with the `value`, `error`, `low` and `high` of each of `names`."""
        import pandas as pd

        ends = intervals.parameter_limits(self, level)
        errors = np.nan * ends[0] if self.uncertainty.covariance is None else self.standard_errors
        columns = dict(zip(Estimate._fields, (self.params, errors, *ends), strict=True))
        return pd.DataFrame(columns, pd.Index(self.names, name="parameter"))

    def components(self, X: Any) -> dict[str, Any]:
        """Each term of a sum of models, shaped as `predict`, by its `named` name or its formula's.

        They add up to the prediction. A factor on the whole sum is multiplied into each.
        """
        terms = components(self.model, self.params, self.headers.read(X))
        return {
            name: x[..., 0] if self.flat_target and x.shape[-1] == 1 else x
            for name, x in terms.items()
        }

    def derive(self, function: Callable[..., Any], level: float = 0.95) -> Estimate:
        """Any function of the parameters, with its error by the delta method.

        Its arguments name the parameters that it needs. "left.center" is `left_center`, or
        `left.center` of an argument `left`; `**values` takes all. It returns a number or an array.
        """
        return derive(self, function, level)

    def invert(
        self,
        y: ArrayLike,
        level: float = 0.95,
        kind: Literal["mean", "prediction"] = "mean",
        *,
        within: Any = None,
        weights: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
    ) -> Estimate:
        """The input at which the curve reaches `y`, which is a number or an array.

        With `kind="prediction"`, `weights` or `sigma`, `y` is a new measurement, whose noise adds
        to the error. The crossing among the data is taken, or else the nearest beyond them; if
        there are several, `within=(low, high)` chooses. In an array, NaN marks a value that
        the curve never reaches.
        """
        span = self.span
        if within is not None:
            ends = as_numbers(Headers(clocks=self.clocks).read(within), "within").astype(float)
            if len(span := tuple(ends.ravel().tolist())) != 2 or not span[0] < span[1]:
                raise ValueError(f"within is a range of the input, (low, high), not {within!r}.")
        return invert(self, y, level, kind, span, within is not None, weights, sigma)

    def profile(
        self,
        X: Any,
        y: Any = None,
        level: float = 0.95,
        *,
        names: Sequence[str] | None = None,
        weights: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        x_sigma: Any = None,
        noise_covariance: ArrayLike | None = None,
    ) -> dict[str, tuple[Any, Any]]:
        """Profile-likelihood limits, `(low, high)` by name, for all parameters or those in `names`.

        They follow the cost itself, so they hold where the curve is far from linear in a parameter.
        Give the data as `fit` had them; a density takes only its events. A limit that the data do
        not set is the parameter's bound, or infinite.
        """
        from catenary.fitting.profile import profile

        return profile(self, X, y, level, names, Noises(weights, sigma, x_sigma, noise_covariance))

    def bootstrap(
        self,
        X: Any,
        y: Any = None,
        count: int = 2000,
        *,
        seed: int | None = 0,
        weights: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        x_sigma: Any = None,
        noise_covariance: ArrayLike | None = None,
    ) -> Fits:
        """Fits to `count` resampled sets of the data. Their `interval(level)` has the limits.

        Give the data as `fit` had them; a density takes only its events. Known noise and counts
        are drawn afresh, and otherwise the residuals are resampled.
        """
        from catenary.fitting.bootstrap import bootstrap

        return bootstrap(self, X, y, count, seed, Noises(weights, sigma, x_sigma, noise_covariance))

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

        Where the residuals show unequal noise, the width follows it. After a fit with `sigma`, new
        observations need theirs. After one with `weights`, they have the noise of the rows near
        them, unless they are given their own weights, on the same scale.

        Raises:
            UncertaintyError: If the interval cannot be trusted. `calibrate` then gives one.
        """
        if self.is_density and kind == "prediction":
            raise UncertaintyError("A density has no new observations to bound. Use kind='mean'.")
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
        rows like them, on average. That is approximate if these rows are the first to show unequal
        noise. A level of 0.95 needs 19 rows, and a few hundred are better.
        """
        found = intervals.calibrated(self, *paired(self.headers, X, y, weights, sigma, load=True))
        return replace(self, uncertainty=found)

    def resume(self, X: Any, y: Any, epochs: int | None = None, **options: Any) -> Fit:
        """A new fit, trained on from the trainer's last state for `epochs` more.

        A schedule runs its course again. `trainer`, `weights`, `sigma`, `validation`, `patience`,
        `threads`, `engine`, `progress` and `callback` are as for `fit`.
        """
        if options.get("callback"):  # which is shown the whole history
            return run.resume(self, X, y, epochs, **options)
        own = vars(self)
        runs = (None, _joined([self.history])) if "history" in own else own["_runs"]
        afresh = self.changed(history={"cost": [], "validation": []})
        fit = run.resume(afresh, X, y, epochs, **options)
        vars(fit)["_runs"] = runs, vars(fit).pop("history")
        return fit

    def plot(
        self,
        X: Any = None,
        y: Any = None,
        *,
        ax: Any = None,
        weights: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        x_sigma: Any = None,
    ) -> Any:
        """A matplotlib figure: a curve with its data, band, components and residuals.

        A network gets its learning curve too. Given matplotlib axes as `ax`, or a pair for the fit
        and its residuals, it draws there and returns them. Without `X` and `y`, it shows the rows
        that the fit kept in memory.
        """
        from catenary.display.figure import plot

        return plot(self, X, y, ax, weights, sigma, x_sigma)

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
