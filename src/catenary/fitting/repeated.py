"""One small formula, fitted again and again: the whole fit becomes one call of native code.

That code gives only the answers that `fit` would have nothing to say about, and declines the rest.
A differential equation is compiled anyway, so it goes this way from its first fit.
"""

from __future__ import annotations

import functools
import importlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from catenary.data.examples import Examples
from catenary.data.plot_sample import PlotSample
from catenary.engines.choice import permitted
from catenary.engines.inputs import FLOAT64
from catenary.fitting import reweighting
from catenary.fitting.result import Fit
from catenary.graph.primitives import Array, Graph
from catenary.models.costs import Cost, squared_error
from catenary.models.model import Model
from catenary.models.structure import structure_of
from catenary.training import starts
from catenary.training.loop import Outcome
from catenary.training.objective import Objective
from catenary.training.quadratic import first_form
from catenary.training.scaling.standardizing import inverse_variances
from catenary.training.search.policy import is_naive
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
from catenary.training.trainer import State
from catenary.training.units import Units
from catenary.uncertainty.assessment import assess
from catenary.uncertainty.record import Uncertainty

CALLS_BEFORE_COMPILING = 64
_PLAIN = {np.ndarray, list, tuple}
_FIELDS = {
    "cost": squared_error,
    "trainer": LevenbergMarquardt(),
    "status": "converged",
    "units": Units(),
    **dict.fromkeys(("classes", "columns")),
}


@functools.lru_cache(maxsize=64)
def _calls(graph: Graph, bits: int) -> Iterator[int]:
    """Counts the fits of one formula to series of about one length."""
    return itertools.count()


@functools.cache
def _lanes(name: str) -> ModuleType:
    """Most programs never need these."""
    return importlib.import_module(f"catenary.training.lanes.{name}")


def are_arrays(X: Any, y: Any, or_frames: bool = False) -> bool:
    """Whether their numbers say all. Frames and series count once they have been paired."""
    return all(type(x) in _PLAIN or (or_frames and hasattr(x, "to_numpy")) for x in (X, y))


def fitted(
    model: Any, X: Any, y: Any, cost: Cost | None, start: Any, weights: Any, sigma: Any, seed: int
) -> Fit | None:
    """None unless the fit is such a one, its code is there, and all went well."""
    if not isinstance(model, Model) or model.is_open:
        return None
    rows, structure = len(y) if getattr(y, "ndim", 1) else 0, structure_of(model)
    if not structure.has_formula or not (
        structure.is_equation
        or next(_calls(model.graph, max(rows - 1, 15).bit_length())) >= CALLS_BEFORE_COMPILING
    ):
        return None
    alone, width, outputs = _lanes("alone"), model.input_size.dim, model.output_size.dim
    if not alone.takes(model, rows) or permitted("auto") != "auto":
        return None
    if (arrays := _checked(X, y, weights, sigma, width, outputs)) is None:
        return None
    X, y, spread = arrays
    by_noise = outputs > 1 and sigma is None and cost is None and np.ndim(weights) < 2
    if by_noise and (weights is not None or not structure.is_equation):
        return None
    missing = int(np.count_nonzero(np.isnan(y)))
    scales = inverse_variances(model, *_moments(y)) if by_noise else None
    if start is None and model.param_layout.unknown.any():
        return None
    given = alone.settings(
        model, sigma is not None, start is None, start is None and is_naive(model)
    )
    if start is not None:
        given = np.concatenate(
            [start := starts.given_start(model, start, seed), given[len(start) :]]
        )
    table = alone.table_of(X, y, spread if scales is None else scales[:, None], width, outputs)
    examples = Examples(table[:width, :rows].T, table[width:-outputs, :rows].T)
    row_weights = None if weights is None and sigma is None else table[-outputs:, :rows].T
    table = alone.without_gaps(table, outputs) if missing else table
    found = (
        _lanes("alternating").minimum(model, given, table, by_noise)
        if structure.is_equation
        else alone.minimum(model, given, table)
    )
    if found is None or found.errors is None:
        return None
    params, errors, costs, factors = found
    if missing or by_noise:  # the kernel's costs are over the sum of its weights
        share = float(table[-outputs:].sum() / y.size / (1 if by_noise else np.mean(spread)))
        costs, scales = (
            [cost * share for cost in costs],
            scales if scales is None else scales * factors,
        )
    result = object.__new__(Fit)
    vars(result).update(
        _FIELDS,
        model=model,
        flat_target=outputs == 1,
        params=params,
        missing=missing,
        target_weights=scales,
        history={"cost": costs, "validation": []},
        state=State(params.copy(), seed, len(costs)),
        plot_sample=PlotSample(examples.X, examples.Y, rows, weights=row_weights),
        span=(table[0, 0], table[0, rows - 1]) if width == 1 else (),
        _assess=functools.partial(
            _assessed, model, params.copy(), examples, row_weights, scales, sigma is not None
        ),
    )
    if outputs == 1 or sigma is not None:  # or else each output's noise has a say
        vars(result)["_errors"] = np.where(errors < 0, np.nan, errors)
    return result


def _moments(y: Array) -> tuple[Array, Array]:
    """Each column's mean and variance, in a fraction of the time of `nanmean` and `nanvar`."""
    present = y == y
    counts = np.maximum(present.sum(axis=0), 1)
    mean = np.where(present, y, 0).sum(axis=0) / counts
    return mean, (np.where(present, y - mean, 0) ** 2).sum(axis=0) / counts


def _checked(
    X: Any, y: Any, weights: Any, sigma: Any, width: int, outputs: int
) -> tuple[Array, Array, Any] | None:
    """The inputs, the targets, and weights with the rows last. None for anything unusual."""
    spread = weights if sigma is None else sigma
    try:
        X, y = (x.to_numpy() if hasattr(x, "to_numpy") else np.asarray(x) for x in (X, y))
        spread = spread if spread is None else np.asanyarray(spread)
    except ValueError:
        return None
    shaped = X.shape == (len(y), width) or (width == 1 and X.shape == (len(y),))
    shaped = shaped and y.shape[1:] == (outputs,) * (outputs > 1)
    if not shaped or X.dtype.kind not in "fiu" or y.dtype.kind not in "fiu":
        return None
    if spread is None:
        return X, y, 1
    plain = type(spread) is np.ndarray and spread.dtype.kind in "fiu"
    if not plain or spread.shape not in ((), y.shape) or not (sigma is None or weights is None):
        return None
    spread = spread.astype(float, copy=False)
    if not 1e-150 < spread.min() <= spread.max() < 1e150:
        return None
    return X, y, spread.T if sigma is None else spread.T**-2.0


def _assessed(
    model: Model,
    params: Array,
    examples: Examples,
    weights: Array | None,
    scales: Array | None,
    known: bool,
    brief: bool = False,
) -> Uncertainty:
    objective = Objective(
        model, squared_error, 0.0, replace(examples, weights=weights), FLOAT64, Units(), scales
    )
    quadratic = first_form(objective)(objective, params)
    outcome = Outcome(params, "converged", 1, False, quadratic.cost, "", quadratic)
    found = assess(objective, outcome, None, known, brief)()
    return found if scales is None else found._replace(notes=(reweighting.NOTE, *found.notes))
