"""One small formula, fitted again and again: the whole fit becomes one call of native code.

That code gives only the answers that `fit` would have nothing to say about, and declines the rest.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.plot_sample import PlotSample
from catenary.engines.choice import permitted, prepare_direct
from catenary.engines.inputs import FLOAT64
from catenary.fitting.result import Fit
from catenary.graph import ops
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import per_example, shared, trace
from catenary.models.costs import squared_error
from catenary.models.custom import Formula
from catenary.models.linearity import free_positions, stepped_positions
from catenary.models.model import Model
from catenary.models.structure import structure_of
from catenary.training import starts, symptoms
from catenary.training.lanes import solving
from catenary.training.loop import Outcome
from catenary.training.objective import Form, Objective
from catenary.training.quadratic import first_form
from catenary.training.search.policy import is_naive
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
from catenary.training.second_order.rules import DOUBLE
from catenary.training.trainer import State
from catenary.training.units import Units
from catenary.uncertainty.assessment import assess
from catenary.uncertainty.record import Uncertainty

CALLS_BEFORE_COMPILING = 64
_MOST_ROWS, _MOST_PARAMETERS, _TRIALS = 8192, 16, 40
_HUGE = 1e300  # stands for no bound, since native code declines what is not finite
_PLAIN = {np.ndarray, list, tuple}
_FIELDS = {
    "cost": squared_error,
    "trainer": LevenbergMarquardt(),
    "status": "converged",
    "units": Units(),
    "missing": 0,
    **dict.fromkeys(("classes", "columns", "target_weights")),
}


class _Code:
    """For one graph and one padded length. It is compiled once it has been asked for often."""

    calls = 0
    run: Callable[..., bool] | None = None


class _Prepared(NamedTuple):
    """The start and then the controls of `solving`, by whether a start and sigma are given."""

    given: dict[tuple[bool, ...], Array]
    key: tuple[Graph, bool]


@functools.lru_cache(maxsize=64)
def _code(key: tuple[Graph, bool], length: int) -> _Code:
    return _Code()


@functools.lru_cache(maxsize=256)
def _prepared(model: Model) -> _Prepared | None:
    structure, layout = structure_of(model), model.param_layout
    formulas = structure.has_formula and all(isinstance(x, Formula) for x in model.leaves())
    if not formulas or structure.link or model.is_complex or stepped_positions(model).any():
        return None
    if (
        structure.is_untraced
        or model.input_names
        or not free_positions(model).any()
        or layout.count > _MOST_PARAMETERS
    ):
        return None

    def given(has_start: bool, known_noise: bool) -> Array:
        closing, naive = (
            solving.Closing(True, known_noise, not has_start),
            is_naive(model) and not has_start,
        )
        controls = solving.controls(model, squared_error, _TRIALS - 1, (), False, naive, closing)
        return np.concatenate([model.init(), np.clip(controls, -_HUGE, _HUGE)])

    bounded = bool(layout.limits and np.isfinite(layout.limits[:2]).any())
    cases = itertools.product((False, True), repeat=2)
    return _Prepared({case: given(*case) for case in cases}, (model.graph, bounded))


def fitted(
    model: Any, X: Any, y: Any, start: Any, weights: Any, sigma: Any, seed: int
) -> Fit | None:
    """None unless the fit is such a one, its code is there, and all went well."""
    spread = weights if sigma is None else sigma
    if not isinstance(model, Model) or model.is_open or not {type(X), type(y)} <= _PLAIN:
        return None
    if (rows := len(y) if type(y) is not np.ndarray or y.ndim else 0) > _MOST_ROWS:
        return None
    code = _code((model.graph, False), length := 1 << max(rows - 1, 15).bit_length())
    code.calls += 1
    if code.calls <= CALLS_BEFORE_COMPILING or (prepared := _prepared(model)) is None:
        return None
    code, width, count = _code(prepared.key, length), model.input_size.dim, model.param_size.dim
    if rows <= count or permitted("auto") != "auto" or (sigma is not None and weights is not None):
        return None
    if (outputs := model.output_size.dim) > 1 and (sigma is None or rows * outputs > _MOST_ROWS):
        return None  # without sigma, the outputs are weighed by their noise
    given = prepared.given[start is not None, sigma is not None]
    table = _table(X, y, spread, width, outputs, length, sigma is not None)
    if table is None or (start is None and model.param_layout.unknown.any()):
        return None
    if start is not None:
        given = np.concatenate([starts.given_start(model, start, seed), given[count:]])
    code.run = code.run or prepare_direct(_graph(model, len(given), length), FLOAT64, 1)
    out = np.empty(2 * count + 2 * _TRIALS)
    if code.run is None or not code.run(given, table.ravel(), out):
        return None
    params, costs = out[:count].copy(), out[2 * count :].reshape(2, -1)
    history = costs[1, costs[0] > 0].tolist() or [float(costs[1, 0])]
    examples = Examples(table[:width, :rows].T, table[width:-outputs, :rows].T)
    row_weights = None if spread is None else table[-outputs:, :rows].T
    result = object.__new__(Fit)
    vars(result).update(
        _FIELDS,
        model=model,
        flat_target=outputs == 1,
        params=params,
        history={"cost": history, "validation": []},
        state=State(params.copy(), seed, len(history)),
        plot_sample=PlotSample(examples.X, examples.Y, rows, weights=row_weights),
        span=(table[0, 0], table[0, rows - 1]) if width == 1 else (),
        _errors=np.where(out[count : 2 * count] < 0, np.nan, out[count : 2 * count]),
        _assess=functools.partial(
            _assessed, model, params.copy(), examples, row_weights, sigma is not None
        ),
    )
    return result


def _table(
    X: Any, y: Any, spread: Any, width: int, outputs: int, length: int, is_sigma: bool
) -> Array | None:
    """A row for each input, for the targets and for the weights. The padding has weight 0."""
    try:
        X, y, spread = (
            np.asarray(X),
            np.asarray(y),
            spread if spread is None else np.asanyarray(spread),
        )
    except ValueError:
        return None
    rows, table = len(y), np.zeros((width + 2 * outputs, length))
    shaped = X.shape == (rows, width) or (width == 1 and X.shape == (rows,))
    shaped = shaped and y.shape[1:] == (outputs,) * (outputs > 1)
    if not shaped or X.dtype.kind not in "fiu" or y.dtype.kind not in "fiu":
        return None
    table[:width, :rows], table[width:-outputs, :rows], table[-outputs:, :rows] = X.T, y.T, 1
    if spread is not None:
        plain = type(spread) is np.ndarray and spread.dtype.kind in "fiu"
        if not plain or spread.shape not in ((), y.shape):
            return None
        spread = spread.astype(float, copy=False)
        if not 1e-150 < spread.min() <= spread.max() < 1e150:
            return None
        table[-outputs:, :rows] = spread.T**-2.0 if is_sigma else spread.T
    table[:, :rows] = table[:, table[0, :rows].argsort()]
    table[:width, rows:] = table[:width, :1]
    return table


def _graph(model: Model, settings: int, length: int) -> Graph:
    count, width, targets = (size.dim for size in model.sizes)

    def outputs(given: Any, flat: Any) -> Any:
        table = flat.reshape(-1, length).T
        data = {
            "x": table[:, :width],
            "y": table[:, width:-targets],
            "weights": table[:, -targets:],
        }
        data |= {"rows": (table[:, -1:] > 0).sum(axis=0), "controls": given[count:]}
        form = Form(model, squared_error, (), False, ())
        found = solving.solved(form, given[:count], data, DOUBLE, _TRIALS)
        fine, errors = ~found["verdict"] & (found["condition"] < 1e9), found["errors"]
        if width > 1:  # the points are in order along the first input alone, so a pattern may hide
            fine = fine & (found["explained"] > symptoms.CONVINCING) & ~found["turned"]
        results = [found["params"], np.where(errors >= 0, errors, -1), *found["history"]]
        return ops.spread(ops.select(fine, np.concatenate(results), np.nan))

    return trace(outputs, shared(settings), per_example((width + 2 * targets) * length))


def _assessed(
    model: Model,
    params: Array,
    examples: Examples,
    weights: Array | None,
    known: bool,
    brief: bool = False,
) -> Uncertainty:
    objective = Objective(model, squared_error, 0.0, replace(examples, weights=weights), FLOAT64)
    quadratic = first_form(objective)(objective, params)
    outcome = Outcome(params, "converged", 1, False, quadratic.cost, "", quadratic)
    return assess(objective, outcome, None, known, brief)
