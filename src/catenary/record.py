"""What `Fit` and `Fits` hold. Those add the methods, and so stand above the folders they call."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Literal, Self

from catenary.data.columns import numbered
from catenary.data.labelled import Labels
from catenary.data.named_inputs import Clocks
from catenary.data.pairing import Headers
from catenary.data.plot_sample import PlotSample
from catenary.graph.primitives import Array
from catenary.models.costs import Cost
from catenary.models.model import Model
from catenary.training.first_order.stepping import Stepper
from catenary.training.loop import History, Status
from catenary.training.trainer import State, Trainer
from catenary.training.units import Units
from catenary.uncertainty.record import UNKNOWN, Uncertainty

# For a fit from the command line: the unit in the file's cells, and that of its header, of each
# input and then the target.
ColumnUnits = tuple[tuple[str, str], ...]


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
    span: tuple[float, ...] = ()  # the ends of the one input: of the data, or of a density's domain
    method: Literal["rows", "x_sigma", "noise_covariance", "density", "extended"] = "rows"
    searched: bool = False  # whether training began where a search for starts had ended
    column_units: ColumnUnits = ()

    def __getstate__(self) -> dict[str, Any]:
        return {x.name: getattr(self, x.name) for x in fields(self)} | {"plot_sample": None}

    def changed(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, but `uncertainty` may be a function that works it out later.

        That is kept as `_assess` until `Fit` has called it. With `brief=True` it need give only the
        covariance, from which `Fit` keeps `_errors`.
        """
        fit = object.__new__(type(self))
        values = vars(fit)
        values |= vars(self)
        if "uncertainty" in changes:
            for name in ("uncertainty", "_assess", "_errors"):
                values.pop(name, None)
            if callable(changes["uncertainty"]):
                changes["_assess"] = changes.pop("uncertainty")
        values |= changes
        return fit

    @property
    def ending(self) -> str:
        """Such as "converged after 9 iterations"."""
        count, unit = len(self.history["cost"]), "epoch" if self.is_stepped else "iteration"
        count = max(count, self.state.epoch)  # one of many fits keeps only its last cost
        steps = f"{'a search for starts and ' * self.searched}{count} {unit}{'s' * (count != 1)}"
        return f"{self.status} after {steps}" if count else "not trained"

    @property
    def is_stepped(self) -> bool:
        return isinstance(self.trainer, Stepper)

    @property
    def is_density(self) -> bool:
        return self.method in ("density", "extended")

    @property
    def headers(self) -> Headers:
        inputs = numbered(self.model.input_size.dim) if self.numbered_columns else self.columns
        return Headers(inputs, self.target_columns, self.weight_columns, self.clocks)


# The arrays of many fits, each with a first axis of series. See `solving.record_type`.
FITS_ARRAYS = (
    *("params", "errors", "root", "factor", "cost", "weight", "explained", "used", "verdict"),
    *("steps", "counts", "usual", "variance", "freedom"),
)


@dataclass(frozen=True, eq=False, repr=False)
class FitsRecord:
    """The `shared` parameters, by name, have the same value and error for every series."""

    model: Model
    cost_function: Cost
    labels: Labels
    arrays: dict[str, Array]
    shared: dict[str, tuple[Array, Array]]
    known_noise: bool
    columns: tuple[str, ...] | None = None
    clocks: Clocks = ()
    span: tuple[float, ...] = ()
    column_units: ColumnUnits = ()

    def __len__(self) -> int:
        return len(self.arrays["params"])

    def named(self, field: str) -> dict[str, Array]:
        """The "params" or the "errors" by name, with an axis of series before their own shape."""
        flat, arrays = self.arrays[field], self.model.param_layout.arrays
        return {
            name: flat[:, at].reshape(len(flat), *array.shape, order="F").copy()
            for name, (array, at) in arrays.items()
        }
