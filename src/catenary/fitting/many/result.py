"""`Fits`: the results of `fit_each`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from catenary.data.labelled import is_labelled
from catenary.data.pairing import Headers
from catenary.data.series import as_inputs, shaped_inputs
from catenary.engines.choice import Engine, prepare
from catenary.engines.inputs import FLOAT64, as_numbers, check_finite
from catenary.errors import DataError, UncertaintyError
from catenary.fitting.result import Fit
from catenary.graph.batching import call_on_rows
from catenary.graph.primitives import Array
from catenary.graph.tracing import Input, per_example, trace
from catenary.models.costs import SquaredError
from catenary.models.linearity import free_positions
from catenary.models.model import as_complex, brief
from catenary.models.structure import structure_of
from catenary.models.term import real
from catenary.record import FitsRecord
from catenary.storage.files import save
from catenary.training.lanes.verdicts import MEANINGS, Verdict
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
from catenary.training.trainer import State
from catenary.training.units import Units
from catenary.uncertainty import assessment
from catenary.uncertainty.record import (
    AT_BOUND,
    ESTIMATED,
    FIXED,
    UNIDENTIFIED,
    Covariance,
    Noise,
    Uncertainty,
)


class Fits(FitsRecord):
    """What `fit_each` returns. It holds no reference to the data.

    Results are arrays of the targets' leading shape, or in the order of `keys`. They are
    `DataArray`s if the targets were one. `fits[key]` is one series' `Fit`, by its group's key, by
    its index, or by a dict of its coordinates.

    Attributes:
        model: The model of every series.
        cost_function: The cost that was minimized.
    """

    def __repr__(self) -> str:
        converged = np.count_nonzero(self.arrays["verdict"] <= Verdict.PATTERN)
        return f"<Fits of {brief(self.model)}: {converged:,} of {len(self):,} converged>"

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading shape of the targets, or the number of groups."""
        return self.labels.shape

    @property
    def keys(self) -> Array | None:
        """The sorted groups, or a frame's index. None for the series of an array."""
        return self.labels.keys

    @property
    def params(self) -> Array:
        """The flat parameters, with the leading shape before them."""
        return self.arrays["params"].reshape(*self.shape, self.model.param_size.dim).copy()

    @cached_property
    def values(self) -> dict[str, Any]:
        """The parameters by name. A series without a fit has NaN, and a shared one is one value."""
        return self._by_name("params", 0)

    @cached_property
    def errors(self) -> dict[str, Any]:
        """The standard errors, shaped as `values` are. They are NaN where `Fit` would have none."""
        return self._by_name("errors", 1)

    def _by_name(self, field: str, which: int) -> dict[str, Any]:
        return {
            name: self.shared[name][which][()]
            if name in self.shared
            else self.labels.wrapped(x, name)
            for name, x in self.named(field).items()
        }

    @cached_property
    def status(self) -> Any:
        """For each series, as in `Fit`, or why it has no values.

        That is "empty", "too few points", "constant", "invalid" or "undefined".
        """
        names = np.array([MEANINGS[verdict][0] for verdict in Verdict])
        return self.labels.wrapped(names[self.arrays["verdict"].astype(int)], "status")

    @cached_property
    def cost(self) -> Any:
        """Each series' mean cost at its estimates, as the last of a `Fit`'s history."""
        return self.labels.wrapped(self.arrays["cost"].copy(), "cost")

    def predict(self, X: Any, *, engine: Engine = "auto", threads: int | None = None) -> Any:
        """Each series' curve, at inputs that are common to all or have the leading axes."""
        width, outputs = self.model.input_size.dim, self.model.output_size.dim
        given = as_inputs(
            np.asarray(X) if is_labelled(X) else X, Headers(self.columns, clocks=self.clocks)
        )
        given = as_numbers(given, "X")
        lone = given.shape == ((width,) if width > 1 else ())
        rows = shaped_inputs(given[None] if lone else given, self.shape, None, width)
        check_finite(rows.reshape(-1, width), FLOAT64)
        count, own, params = rows.shape[-2], rows.ndim > 2, self.arrays["params"]
        curves = np.empty((len(self), count, outputs))
        if structure_of(self.model).is_untraced:
            inputs = np.broadcast_to(rows.reshape(-1, count, width), (len(self), count, width))
            for k in np.flatnonzero(self.arrays["verdict"] < Verdict.EMPTY):
                curves[k] = self.model.real_outputs(params[k], inputs[k])
        elif curves.size:
            graph = trace(
                lambda *given: call_on_rows(self.model.graph, given, count)[0],
                *(per_example(params.shape[1]), Input((count, width), own)),
            )
            kernel = prepare(graph, FLOAT64, len(self), engine=engine, threads=threads)
            (curves,) = kernel([params, rows.reshape(-1, count, width) if own else rows])
        curves[self.arrays["verdict"] >= Verdict.EMPTY] = np.nan
        curves = as_complex(curves) if self.model.is_complex else curves
        curves = curves[:, 0] if lone else curves
        along = X.dims if is_labelled(X) and X.ndim == 1 else ("point",) * (not lone)
        found = self.labels.wrapped(
            curves[..., 0] if curves.shape[-1] == 1 else curves, "prediction", *along
        )
        return found.assign_coords(X.coords) if is_labelled(found) and is_labelled(X) else found

    def __iter__(self) -> Iterator[Any]:
        """The keys or the indices, as a dict gives its keys."""
        if self.keys is not None:
            return iter(self.keys)
        return iter(range(len(self)) if len(self.shape) == 1 else np.ndindex(self.shape))

    def __getitem__(self, key: Any) -> Fit:
        position = self.labels.position(key)
        own = {name: x[position].copy() for name, x in self.arrays.items()}
        status, meaning = MEANINGS[Verdict(int(own["verdict"]))]
        if own["verdict"] >= Verdict.EMPTY:
            raise DataError(f"The series {key!r} has no fit, since it {meaning}.")
        message = f"This series {meaning}." * bool(meaning)
        return Fit(
            model=self.model,
            params=own["params"],
            cost=self.cost_function,
            trainer=LevenbergMarquardt(),
            history={"cost": [float(own["cost"])], "validation": []},
            status=status,  # type: ignore[arg-type]
            classes=None,
            columns=self.columns,
            missing=0,
            clocks=self.clocks,
            span=self.span,
            column_units=self.column_units,
            flat_target=len(own["counts"]) == 1 + self.model.is_complex,
            units=Units(),
            target_weights=None,
            state=State(own["params"].copy(), 0, int(own["steps"])),
            uncertainty=self._uncertainty(own, message),
            message=message,
        )

    def _uncertainty(self, own: dict[str, Array], message: str) -> Uncertainty:
        params, limits = own["params"], self.model.param_layout.limits
        standing = np.where(np.isnan(own["errors"]), UNIDENTIFIED, ESTIMATED)
        if limits is not None:
            standing[(params <= limits.low) | (params >= limits.high)] = AT_BOUND
            standing[~free_positions(self.model)] = FIXED
        known = (standing == ESTIMATED).any()
        root = own["root"] * np.sqrt(own["factor"]) if known else own["root"][:, :0]
        bands = bool(known) and not structure_of(self.model).is_network
        squared = isinstance(self.cost_function.unpenalized, SquaredError) and bands
        freedom = np.nan_to_num(own["freedom"])
        count, left = float(own["counts"].sum()), float(own["counts"].sum() - own["used"])
        lines = {"targets": count} | ({} if self.shared else {"degrees of freedom": left})
        if squared and self.known_noise:
            lines |= assessment.chi_square_lines(
                2 * own["cost"] * own["weight"], math.nan if self.shared else left
            )
        elif squared and len(freedom) == 1:
            lines |= assessment.residual_lines(own["variance"], own["explained"][None])
        noise, cost = Noise(own["variance"], freedom) if squared else None, self.cost_function
        given = noise, self.known_noise, own["counts"], self.model.is_complex
        is_own = bands and not self.shared and cost is cost.unpenalized
        found = Uncertainty(
            misfit=assessment.misfit(cost, float(own["cost"] * own["weight"]), *given)
            if is_own
            else None,
            reason="" if bands else message or "The data are too few, or the model is a network.",
            covariance=Covariance(root, root[:, :0], standing, float(freedom.min())),
            bands=bands,
            noise=noise,
            usual_weight=own["usual"],
            known_noise=self.known_noise,
            goodness=tuple((name, float(x)) for name, x in lines.items() if math.isfinite(x)),
        )
        return assessment.allowing_for_low_sigma(found)

    def interval(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """`(low, high)` by name, between which lie this share of the series' estimates.

        For the result of `Fit.bootstrap`, those are the percentile limits.
        """
        tail, fitted = (
            (1 - real("level", level, 0, 1, "()")) / 2,
            self.arrays["verdict"] < Verdict.EMPTY,
        )
        if not fitted.any():
            raise UncertaintyError("No series has a fit, so there is no interval. See `status`.")
        ends = np.quantile(self.arrays["params"][fitted], [tail, 1 - tail], axis=0)
        low, high = map(self.model.unpack, ends)
        return {name: (low[name], high[name]) for name in low}

    def to_frame(self) -> Any:
        """A pandas frame with each series' estimates, errors, cost and status in a row."""
        import pandas as pd

        layout, columns = self.model.param_layout, []
        for k in (k for _, at in layout.arrays.values() for k in range(at.start, at.stop)):
            columns += [(layout.label(k), self.arrays["params"][:, k])]
            columns += [(f"{layout.label(k)}_error", self.arrays["errors"][:, k])]
        columns += [("cost", self.arrays["cost"]), ("status", np.asarray(self.status).ravel())]
        frame = pd.DataFrame(
            dict(enumerate(x for _, x in columns)), self.labels.row_index(), copy=True
        )
        return frame.set_axis([name for name, _ in columns], axis=1)

    def summary(self) -> str:
        """How the fits ended, and the spread of each parameter and of its error."""
        from catenary.display.many import summary

        return summary(self)

    def plot(self, *names: str) -> Any:
        """A matplotlib figure of some or all parameters: maps for an image, or else histograms."""
        from catenary.display.many import plot

        return plot(self, names)

    def save(self, path: str | PathLike[str]) -> None:
        """Write one file that `load` opens. The write is atomic."""
        save(path, "Fits", self)
