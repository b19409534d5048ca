"""`fit_density`: unbinned maximum likelihood, started from a fit to a histogram."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from catenary.data.events import histogram_of, read_events
from catenary.data.pairing import Headers, headers_of
from catenary.engines.inputs import as_numbers
from catenary.errors import ConvergenceWarning, DataError, DivergenceError, SizeError
from catenary.fitting.fit import as_seed, fit
from catenary.fitting.restated import events as unbinned
from catenary.fitting.result import Fit
from catenary.graph.primitives import Array
from catenary.models.costs import poisson, squared_error
from catenary.models.linearity import free_positions, stepped_positions
from catenary.models.model import Model, as_model, brief
from catenary.training import starts
from catenary.training.loop import History, Monitor, Outcome, train
from catenary.training.objective import Objective
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
from catenary.training.trainer import State
from catenary.training.units import Units
from catenary.uncertainty.covariance import Minimum
from catenary.uncertainty.record import UNIDENTIFIED, Uncertainty

_ITERATIONS, _ROUNDS = 500, 4
_REMEDY = "Check that the model suits the events, give better starts, or bound the parameters."


def fit_density(
    model: Model,
    x: Any,
    span: Any,
    extended: bool = False,
    *,
    start: ArrayLike | Mapping[str, ArrayLike] | None = None,
    seed: int | None = 0,
) -> Fit:
    """Fit a density to events, by unbinned maximum likelihood.

    Args:
        model: A curve of one input, which gives the density up to a factor. The result's `predict`
            integrates to 1 over the span.
        x: One number for each event. Those outside the span, and NaN, are left out.
        span: `(low, high)`, the range in which an event would have been recorded. Either end may
            be infinite.
        extended: Whether the model's integral is the expected count of events, so that yields can
            be fitted. `predict` is then in events for each unit of `x`.
        start: As in `fit`. Without it, a fit to a histogram finds one.
        seed: Decides that fit's search for starts.

    >>> import catenary as ct
    >>> decay = ct.formula(lambda t, tau: np.exp(-t / tau))
    >>> fit_density(decay, [0.5, 1.0, 2.0, 4.5], span=(0, np.inf)).params.round(4)
    array([2.])
    """
    model = model(1) if as_model(model).is_open else model
    if model.input_size.dim != 1 or model.output_size.dim != 1 or not free_positions(model).any():
        raise SizeError(
            f"fit_density takes a model with one input, one real output and parameters to fit, "
            f"which {brief(model)} is not."
        )
    if stepped := model.param_layout.names_where(stepped_positions(model)):
        raise ValueError(
            f"The density has no derivative in {stepped}, so its likelihood has no smooth maximum. "
            "Fix that, or round the edge off, as with ct.shapes.sigmoid."
        )
    headers, seed = headers_of(x, None).for_inputs(x, model.input_names), as_seed(seed)
    span = _ends(span, headers)
    events, left_out = read_events(x, headers, span)
    if start is not None:
        firsts = [starts.given_start(model, start, seed)]
    else:
        firsts = _from_histogram(model, events, span, extended, seed)
        firsts += [model.init(seed)] * (not firsts or not model.param_layout.unknown.any())
    runs = [x for x in (_trained(model, x, events, span, extended) for x in firsts) if x]
    if not runs:
        raise DataError(
            "At the start, the density is not positive at every event, or has no finite integral "
            f"over the span. {_REMEDY}"
        )
    objective, outcome, history = min(
        runs, key=lambda x: x[0].value(x[1].params) * len(x[0].examples)
    )

    params = outcome.params[: model.param_size.dim]
    nodes, _, integral, is_accurate = unbinned.quadrature(model, params, events, span)
    objective = replace(objective, cost=unbinned.likelihood())
    found = _assessed(objective, outcome, len(params), len(events), extended)
    status, message = outcome.status, ""
    if status != "converged":
        message = f"{outcome.obstacle or 'The likelihood is still rising.'} {_REMEDY}"
    elif not is_accurate or (model.real_outputs(params, nodes[:, None]) < 0).any():
        fault = "is negative in places" if is_accurate else "is too sharp to be integrated"
        status, message = "degenerate", f"The fitted density {fault}. {_REMEDY}"
    elif found.covariance is None or (found.covariance.standing == UNIDENTIFIED).any():
        status, message = "degenerate", f"The events do not determine every parameter. {_REMEDY}"
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    if status == "limit":
        found = Uncertainty(message)
    if len(outcome.params) > len(params) and abs(integral - 1) > 1e-6:
        model = model * (1 / integral)
        reason = "The density's factor depends on the parameters. Use extended=True for bands."
        found = found._replace(bands=False, reason=found.reason if message else reason)
    notes = [f"{left_out:,} blank or outside the span are left out."] * bool(left_out)
    return Fit(
        *(model, params, objective.cost, LevenbergMarquardt(), history, status, None),
        *(headers.inputs, 0, True, Units(), None, State(params.copy(), seed, outcome.epochs)),
        uncertainty=found._replace(notes=tuple(notes)),
        plot_sample=histogram_of(events, span).described(x, None),
        message=message,
        clocks=headers.clocks,
        span=span,
        method="extended" if extended else "density",
    )


def _ends(span: Any, headers: Headers) -> tuple[float, ...]:
    ends = as_numbers(Headers(clocks=headers.clocks).read(span), "span").astype(float).ravel()
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError(f"span is (low, high), the range of possible events, not {span!r}.")
    return tuple(ends.tolist())


def _from_histogram(
    model: Model, events: Array, span: tuple[float, ...], extended: bool, seed: int
) -> list[Array]:
    """The starts that ordinary fits find, with their search."""
    low, high = np.where(np.isfinite(span), span, events[[0, -1]])
    edges = unbinned.spaced(events, min(max(round(2 * math.sqrt(len(events))), 8), 200), low, high)
    beyond = (high - low) * np.geomspace(0.1, 6, 7)  # empty bins, so that the density dies away
    edges = np.r_[(low - beyond[::-1])[: 7 * math.isinf(span[0])], edges]
    edges = np.r_[edges, (high + beyond)[: 7 * math.isinf(span[1])]]
    sizes = np.diff(edges) * (1 if extended else len(events))
    scaled = not extended and not unbinned.has_own_factor(model, events, span)
    whole, found = unbinned.with_factor(model) if scaled else model, []
    centres, counts = (edges[1:] + edges[:-1]) / 2, np.histogram(events, edges)[0]
    # Where bins are sparse or the density underflows, least squares on blurred counts does better.
    blur = np.exp(-0.5 * ((centres[:, None] - centres) / events.std()) ** 2 * len(events) ** 0.4)
    blur *= sizes[:, None]
    attempts = (poisson, counts), (squared_error, blur / blur.sum(axis=0) @ counts)
    options: dict[str, Any] = {"trainer": LevenbergMarquardt(), "seed": seed, "progress": False}
    for cost, heights in attempts:
        with warnings.catch_warnings(action="ignore"), suppress(DataError, DivergenceError):
            binned = fit(whole, centres, heights / sizes, cost=cost, weights=sizes, **options)
            found.append(binned.params[: model.param_size.dim])
            if binned.status == "converged":
                break
    return found


@np.errstate(all="ignore")
def _trained(
    model: Model, params: Array, events: Array, span: tuple[float, ...], extended: bool
) -> tuple[Objective, Outcome, History] | None:
    """Train until the quadrature that suited the start also suits the end."""
    history: History = {"cost": [], "validation": []}
    problem = unbinned.problem(model, params, events, span, extended)
    for _ in range(_ROUNDS):
        objective, state = problem.objective, State(np.r_[params, problem.extra], 0)
        if not math.isfinite(objective.value(state.params)):
            return None
        monitor = Monitor(progress=False)
        try:
            outcome = train(objective, LevenbergMarquardt(), state, _ITERATIONS, history, monitor)
        except DataError:  # a derivative is not finite, as where the density all but vanishes
            return None
        params = outcome.params[: len(params)]
        problem = unbinned.problem(model, params, events, span, extended)
        before, after = (
            x.value(outcome.params) * len(x.examples) for x in (objective, problem.objective)
        )
        if abs(before - after) < 1e-6 * len(events):
            break
    # The cost's zero is arbitrary. Near it, a tolerance that is a share of the cost is never met.
    if outcome.status == "limit" and outcome.quadratic is not None and not outcome.obstacle:
        along = (
            outcome.quadratic.gradient
            @ Minimum(objective, outcome.params, outcome.quadratic).inverse
        )
        is_near = along @ along * len(objective.examples) < 1e-12
        outcome = outcome._replace(status="converged") if is_near else outcome
    return objective, outcome, history


@np.errstate(all="ignore")
def _assessed(
    objective: Objective, outcome: Outcome, count: int, events: int, extended: bool
) -> Uncertainty:
    """From the observed information, which is the Hessian at the minimum."""
    params, rows = outcome.params, len(objective.examples)
    if (minimum := Minimum.at(objective, params, exact=True)) is None:
        return Uncertainty("The density has no finite derivatives at the fitted parameters.")
    root, total = minimum.inverse / math.sqrt(rows), minimum.quadratic.cost * rows
    if not extended:
        # The integral is 1 by definition, so the count's scatter is taken out of the errors.
        masses = replace(objective.examples, Y=objective.examples.Y * [0, 1])
        gradient = replace(objective, examples=masses).value_and_gradient(params)[1]
        along = np.nan_to_num(gradient) @ root
        root, total = root - np.outer(root @ along, along) / (along @ along), total - events
    whole = minimum.covariance(root, 0.0)
    covariance = whole._replace(
        root=whole.root[:count], blind=whole.blind[:count], standing=whole.standing[:count]
    )
    freedom = events - minimum.used + (not extended)
    lines = {"targets": float(events), "degrees of freedom": freedom, "log-likelihood": -total}
    return Uncertainty("", covariance, True, goodness=tuple(lines.items()), misfit=2 * total)
