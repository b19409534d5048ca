"""Checks on a fit that was read from a file. Its arrays go to native code as they are."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from catenary.engines.inputs import FLOAT32, FLOAT64
from catenary.graph.primitives import Array, Shape
from catenary.graph.tracing import per_example, trace
from catenary.models.costs import Cost
from catenary.models.model import Model
from catenary.models.plain import Dropout
from catenary.models.stages import stages_of
from catenary.record import FITS_ARRAYS, FitRecord, FitsRecord
from catenary.storage.container import require
from catenary.storage.model_validation import Auditor
from catenary.training.lanes.solving import record_type
from catenary.training.lanes.verdicts import Verdict
from catenary.uncertainty.record import PREDICTION, UNIDENTIFIED

_MAX_COUNT = 2**62  # of epochs or steps, with room to go on


class FitAuditor(Auditor):
    def record(self, record: Any) -> None:
        super().record(record)
        if isinstance(record, FitRecord):
            require(record.model.param_size.dim, "The model has no parameters.")
            _check_floats("params", record.params, (record.model.param_size.dim,))
            targets = _targets(record.model, record.cost)
            _check_labels(record, targets)
            _check_units(record, targets)
            _check_state(record)
            _check_uncertainty(record, targets)
            require(record.span or not record.is_density, "A density needs its span.")
        if isinstance(record, FitRecord | FitsRecord) and (span := record.span):
            is_range = len(span) == 2 and span[0] <= span[1] and record.model.input_size.dim == 1
            require(is_range, "The span is not the range of the model's one input.")
        if isinstance(record, FitsRecord):
            _check_many(record, _targets(record.model, record.cost_function))


def _check_many(fits: FitsRecord, targets: int) -> None:
    layout, (shape, names, keys, coordinates) = fits.model.param_layout, fits.labels
    require(layout.count and min(shape, default=0) >= 0, "The fits have no parameters or no shape.")
    require(fits.arrays.keys() == set(FITS_ARRAYS), "The fits' arrays are not all there.")
    for name, array in fits.arrays.items():
        own = record_type(layout.count, targets)[name].shape
        _check_floats(name, array, (math.prod(shape), *own), finite=False)
    require(np.isin(fits.arrays["verdict"], list(Verdict)).all(), "A fit has an unknown status.")
    fitted = fits.arrays["verdict"] < Verdict.EMPTY
    whole = all(np.isfinite(fits.arrays[name][fitted]).all() for name in ("params", "steps"))
    require(whole, "The parameters must be finite.")
    for name, pair in fits.shared.items():
        for array in pair:
            _check_floats("A shared value", array, layout.arrays[name].array.shape, finite=False)
    require(keys is None or keys.shape == shape, "There must be a key for each fit.")
    lengths = dict(zip(names, shape, strict=True)) if coordinates is not None else {}
    for axes, values in (coordinates or {}).values():
        wanted = tuple(lengths[x] for x in axes)
        require(values.shape == wanted, "A coordinate has the wrong shape.")
    counts = {len(fits.columns or ()), len(fits.clocks)}
    require(counts <= {0, fits.model.input_size.dim}, "The columns are not the model's.")
    _check_column_units(fits)


def _check_column_units(fit: FitRecord | FitsRecord) -> None:
    counts = 0, fit.model.input_size.dim + 1
    require(len(fit.column_units) in counts, "The units are for other columns.")


def _targets(model: Model, cost: Cost) -> int:
    """Check that the cost suits the model, and say how many targets a row has."""
    cost, outputs = cost.unpenalized, model.output_size.dim
    targets = cost.target_count(outputs) or 0
    graph = getattr(cost, "graph", None)
    require(not graph or graph.inputs[0].size == outputs, "The cost is for another model.")
    trace(cost.terms, per_example(outputs), per_example(targets))
    return targets


def _check_floats(name: str, array: Array, shape: Shape, *, finite: bool = True) -> None:
    require(
        array.dtype in (FLOAT32, FLOAT64) and array.shape == shape,
        f"{name} must be floats of shape {shape}, not {array.dtype} of shape {array.shape}.",
    )
    require(not finite or np.isfinite(array).all(), f"{name} must be finite.")


def _check_labels(fit: FitRecord, targets: int) -> None:
    if fit.classes is not None:
        classes, count = fit.classes, max(fit.model.output_size.dim, 2)
        shaped = classes.shape in ((count,), (fit.model.output_size.dim,))
        distinct = shaped and len(set(classes.tolist())) == len(classes)
        require(distinct, f"The model needs {count} distinct classes.")
    numbers = targets // (1 + fit.model.is_complex)
    for names, counts, kind in (
        (fit.columns, (fit.model.input_size.dim,), "columns"),
        (fit.target_columns, (targets, 1, numbers), "target columns"),  # one may hold class labels
        (fit.weight_columns, (targets, numbers), "weight columns"),
    ):
        fits = names is None or len(set(names)) == len(names) in counts
        require(fits, f"The model needs {counts[0]} distinct {kind}.")
    require(not (fit.numbered_columns and fit.columns), "Columns are either named or numbered.")
    require(len(fit.clocks) in (0, fit.model.input_size.dim), "The clocks are for other inputs.")
    _check_column_units(fit)
    origins = np.array([x.origin for x in fit.clocks if x and x.origin is not None], "datetime64")
    require(not np.isnat(origins).any(), "A clock's origin is no time.")


def _check_units(fit: FitRecord, targets: int) -> None:
    model, units = fit.model, fit.units
    stages, numbers = stages_of(model), [x.number for x in units.stages]
    in_order = numbers == sorted(set(numbers) & set(range(len(stages))))
    require(in_order, "The scalings are not for this model's stages.")
    for number, inputs, outputs in units.stages:
        stage = stages[number][0]
        for scaling, size, can in (
            (inputs, stage.columns[0], stage.scales_inputs),
            (outputs, stage.columns[1], stage.scales_outputs),
        ):
            foldable = can or isinstance(stage, Dropout)
            require(foldable or scaling is None, "A scaling needs a layer to fold into.")
            for array in scaling or ():
                _check_floats("A scaling", array, (size,))
        require(inputs or outputs, "A stage's units have no scaling.")
    if units.sizes is not None:
        _check_floats("The steps' sizes", units.sizes, fit.params.shape)
        require((units.sizes > 0).all(), "The steps' sizes must be positive.")
    require(0 < units.cost < math.inf, "The unit of the cost must be positive.")
    if fit.target_weights is not None:
        _check_floats("target_weights", fit.target_weights, (targets,))


def _check_state(fit: FitRecord) -> None:
    state = fit.state
    _check_floats("The trainer's params", state.params, fit.params.shape)
    require(0 <= state.seed < 2**63, "The seed is out of range.")
    counts = (state.epoch, state.step, fit.missing)
    require(all(0 <= n < _MAX_COUNT for n in counts), "A count is out of range.")
    require(fit.history.keys() >= {"cost", "validation"}, "The history is incomplete.")
    floats = all(array.dtype.kind == "f" for array in state.memory.values())
    usable = floats and fit.trainer.can_resume(state)
    require(usable, "The trainer's arrays have the wrong type, shape or values.")


def _check_uncertainty(fit: FitRecord, targets: int) -> None:
    found, count, outputs = fit.uncertainty, len(fit.params), fit.model.output_size.dim
    if (covariance := found.covariance) is not None:
        roots = ((x or covariance).root for x in (covariance, found.covering, found.of_bands))
        for factor in (covariance.blind, *roots):
            _check_floats("The covariance", factor, (count, factor.size // count), finite=False)
        standing = covariance.standing
        known = standing.shape == (count,) and np.isin(standing, range(UNIDENTIFIED + 1)).all()
        require(known and covariance.freedom >= 0, "The covariance is not for these parameters.")
    for array in found.noise or ():
        _check_floats("The noise", array, (outputs,), finite=False)
    require(len(found.scores) in (0, outputs), "There must be scores for each output.")
    for scores in found.scores:
        _check_floats("Scores", scores, (scores.size,), finite=False)
        require((scores >= np.append(0, scores)[:-1]).all(), "Scores must rise from 0.")
    for functions in (found.variances, found.unweighted):
        require(len(functions) in (0, outputs), "There must be a variance for each output.")
        for x in functions:
            usable = all(map(math.isfinite, x)) and min(x.factor, x.width) > 0
            is_input = PREDICTION <= x.column < fit.model.input_size.dim
            require(usable and is_input, "A variance function is out of range.")
    require(found.variances or found.band_root is None, "The bands lack their variances.")
    require(0 <= found.drift_freedom < math.inf, "The degrees of freedom are out of range.")
    if (weight := found.usual_weight) is not None:
        shape = (1 if weight.size == 1 else targets,)
        _check_floats("The usual weight", weight, shape, finite=False)
