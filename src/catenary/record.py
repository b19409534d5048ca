"""What a fit holds. `Fit` adds the methods, and so stands above the folders that they call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from catenary.data.columns import numbered
from catenary.data.named_inputs import Clocks
from catenary.data.pairing import Headers
from catenary.data.plot_sample import PlotSample
from catenary.graph.primitives import Array
from catenary.models.costs import Cost
from catenary.models.model import Model
from catenary.training.loop import History, Status
from catenary.training.trainer import State, Trainer
from catenary.training.units import Units
from catenary.uncertainty.record import UNKNOWN, Uncertainty


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord:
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
    uncertainty: Uncertainty = UNKNOWN
    plot_sample: PlotSample | None = None  # a copy of some rows, for `plot`; never saved or pickled
    numbered_columns: bool = False  # whether `X` was a frame with the default names 0, 1, ...
    target_columns: tuple[str, ...] | None = None
    weight_columns: tuple[str, ...] | None = None  # of `weights` or `sigma`, if not those of `y`
    message: str = ""
    clocks: Clocks = ()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "plot_sample": None}

    @property
    def headers(self) -> Headers:
        inputs = numbered(self.model.input_size.dim) if self.numbered_columns else self.columns
        return Headers(inputs, self.target_columns, self.weight_columns, self.clocks)
