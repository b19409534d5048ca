"""The lane solver for one short series by least squares, in a kernel that Python calls directly."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catenary.engines.choice import prepare_direct
from catenary.engines.inputs import FLOAT64
from catenary.graph import control, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import per_example, shared, trace
from catenary.models.costs import squared_error
from catenary.models.custom import Formula
from catenary.models.linearity import free_positions, stepped_positions
from catenary.models.model import Model
from catenary.models.parameters import Param, ParameterArray
from catenary.models.structure import structure_of
from catenary.tensors.sizes import Size
from catenary.training import curvature, symptoms
from catenary.training.lanes import iteration, solving
from catenary.training.lanes.batch import Data, on_points
from catenary.training.lanes.cholesky import diagonal
from catenary.training.objective import Form
from catenary.training.second_order.rules import DOUBLE

TRIALS = 40
_MOST_TARGETS, _MOST_PARAMETERS = 8192, 16
_HUGE = 1e300  # stands for no bound, since native code declines what is not finite


class Minimum(NamedTuple):
    """It has `errors` only if there is nothing to say about it. Those below 0 are unknown.

    The `factors` are those by which each output's weights were changed to suit its noise.
    """

    params: Array
    errors: Array | None
    costs: list[float]
    factors: Array | float = 1.0


def takes(model: Model, rows: int) -> bool:
    enough = rows > model.param_size.dim
    return enough and rows * model.output_size.dim <= _MOST_TARGETS and _is_plain(model)


@functools.lru_cache(maxsize=256)
def _is_plain(model: Model) -> bool:
    structure = structure_of(model)
    formulas = structure.has_formula and all(isinstance(x, Formula) for x in model.leaves())
    unusual = structure.link or structure.is_untraced or model.is_complex or model.input_names
    if unusual or (structure.tolerance and not structure.is_equation):
        return False
    if not formulas or model.param_size.dim > _MOST_PARAMETERS:
        return False
    return bool(free_positions(model).any() and not stepped_positions(model).any())


@functools.lru_cache(maxsize=256)
def settings(model: Model, known_noise: bool, searches: bool, naive: bool) -> Array:
    """The model's own start, and then the controls of `solving`."""
    closing = solving.Closing(True, known_noise, searches)
    controls = solving.controls(model, squared_error, TRIALS - 1, (), False, naive, closing)
    return np.concatenate([model.init(), np.clip(controls, -_HUGE, _HUGE)])


def length_for(rows: int) -> int:
    """Series of many lengths share one kernel."""
    return 1 << max(rows - 1, 15).bit_length()


def table_of(X: Array, y: Array, weights: Any, width: int, outputs: int) -> Array:
    """A row for each input, then each target, then each weight, in the first input's order.

    The padding repeats the last point, with a weight of 0.
    """
    rows = len(y)
    table = np.zeros((width + 2 * outputs, length_for(rows)))
    table[:width, :rows], table[width:-outputs, :rows], table[-outputs:, :rows] = X.T, y.T, weights
    table[:, :rows] = table[:, table[0, :rows].argsort()]
    table[:width, rows:] = table[:width, rows - 1 : rows]
    return table


def without_gaps(table: Array, outputs: int) -> Array:
    """A copy in which a missing target is 0, and so is its weight."""
    table, gaps = table.copy(), np.isnan(table[-2 * outputs : -outputs])
    table[-2 * outputs :][np.tile(gaps, (2, 1))] = 0
    return table


def stand_in(model: Model, function: Graph) -> Formula:
    """A formula with all that a kernel takes from `model`, so that starts compile nothing anew."""
    count, limits = model.param_size.dim, model.param_layout.limits
    low = 0.0 if limits and np.isfinite(limits[:2]).any() else -np.inf
    array = ParameterArray.of("params", Param(np.zeros(count), low))
    return Formula("", function, (array,), Size(function.inputs[1].size))


def solved(
    formula: Formula, given: Any, flat: Any, minimize: Callable[..., Any], by_noise: bool = False
) -> Data:
    """As `solving.solved`, for traced settings and a table. It is `plain` if it has no symptom.

    `by_noise` asks for each output's noise `variance` and its degrees of `freedom`.
    """
    count, width, outputs = (size.dim for size in formula.sizes)
    table = flat.reshape(width + 2 * outputs, -1).T
    data = {"x": table[:, :width], "y": table[:, width:-outputs], "weights": table[:, -outputs:]}
    rows = (data["weights"] > 0).any(axis=1).sum(keepdims=True)
    data |= {"rows": rows, "controls": given[count:]}
    form = Form(formula, squared_error, (), False, ())
    found = solving.solved(form, given[:count], data, DOUBLE, minimize)
    if by_noise:
        data["inverse"] = found["root"].ravel()
        products, leverages = on_points(form, curvature.output_sums, found["params"], data)
        found["freedom"] = found["counts"] - leverages
        found["variance"] = diagonal(products) / found["freedom"]
    found["errors"] = np.where(found["errors"] >= 0, found["errors"], -1)
    return found | {"plain": ~found["verdict"] & (found["condition"] < 1e9)}


def minimum(model: Model, given: Array, table: Array) -> Minimum | None:
    """The whole fit in one call. None unless that can run, and there is nothing to say."""
    count = model.param_size.dim
    run, out = _kernel(_formula(model), len(given), table.size), np.empty(2 * count + 2 * TRIALS)
    if run is None or not run(given, table.ravel(), out):
        return None
    taken, costs = out[2 * count :].reshape(2, -1)
    steps = costs[taken > 0].tolist() or [float(costs[0])]
    return Minimum(out[:count].copy(), out[count : 2 * count], steps)


@functools.lru_cache(maxsize=256)
def _formula(model: Model) -> Formula:
    return stand_in(model, model.graph)


@functools.lru_cache(maxsize=64)
def _kernel(formula: Formula, settings: int, entries: int) -> Callable[..., bool] | None:
    def outputs(given: Value, flat: Value) -> Value:
        found = solved(formula, given, flat, functools.partial(iteration.minimized, kept=TRIALS))
        plain = found["plain"]
        if formula.inputs.dim > 1:  # a pattern may hide along another input than the first
            plain = plain & (found["explained"] > symptoms.CONVINCING) & ~found["turned"]
        results = control.joined([found["params"], found["errors"], *found["history"]])
        return ops.spread(ops.select(plain, results, np.nan))

    return prepare_direct(
        trace(outputs, shared(settings), per_example(entries), alone=True), FLOAT64, 1
    )
