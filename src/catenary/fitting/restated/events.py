"""The unbinned likelihood of events, as a sum over rows (Berman and Turner, 1992).

The rows are the events, which each add `-log f`, and the nodes of a quadrature, which add up to
the integral of `f`. That is the extended likelihood. The ordinary one has the same minimum, and
the same profiles, once the density has a free factor.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from catenary.data.examples import Examples
from catenary.engines.inputs import FLOAT64
from catenary.engines.tied_rows import tied
from catenary.fitting.restated.problem import Problem
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array
from catenary.graph.tracing import per_example, trace_user_code
from catenary.models.costs import Cost, TracedCost, cost
from catenary.models.custom import formula
from catenary.models.linearity import free_positions
from catenary.models.model import Model
from catenary.models.parameters import Param
from catenary.models.structure import structure_of
from catenary.training.objective import Objective

_NODES, _PANELS, _MOST_PANELS = 8, 32, 2048
_ACCURATE = 1e-7  # the integral's relative error


def unbinned_likelihood(f: Any, y: Any) -> Any:
    """`y` is a count of events and a quadrature weight. A negative density gains nothing."""
    return y[1] * abs(f[0]) - y[0] * np.log(np.where(y[0] > 0, f[0], 1))


def _for_steps(f: Value, y: Value) -> Any:
    """The same value and gradient, with the curvature that Gauss-Newton steps need.

    That of `-log f` is seen only at the events, and fails where they are few or the model is wrong.
    So half of it gives way to its expectation, the Fisher information, which the nodes add up.
    """
    there = ops.hold(f[0])
    change = np.where(abs(there) > 1e-150, (f[0] - there) / there, 0)
    return (unbinned_likelihood(f, y) + (y[1] * abs(there) - y[0]) * change * change / 4)[None]


@functools.cache
def _stepping_cost() -> Cost:
    return TracedCost("for_steps", trace_user_code(_for_steps, per_example(1), per_example(2)))


@functools.cache
def likelihood() -> Cost:
    return cost(unbinned_likelihood).bound_to(1, 2)


def spaced(events: Array, count: int, low: float, high: float) -> Array:
    """The edges of about `count` stretches: as many for the room as for the events in it."""
    places = np.unique(np.r_[low, np.quantile(events, np.linspace(0, 1, 4 * count)), high])
    shares = (places - low) / (high - low) + np.searchsorted(events, places) / len(events)
    return np.unique(np.interp(np.linspace(0, shares[-1], count + 1), shares, places))


def _graded(edges: Array) -> Array:
    """Panels double in width into each gap, where the tail of a narrow peak would be missed."""
    widths, added = np.diff(edges), [edges]
    for beside, own, side in (widths[:-1], widths[1:], 1), (widths[1:], widths[:-1], -1):
        for k in np.flatnonzero(own > 8 * beside):
            steps = beside[k] * 2.0 ** np.arange(1, 60)
            added.append(edges[k + 1] + side * steps[steps < own[k] / 2])
    return np.hstack(added)


def _rule(events: Array, span: tuple[float, ...], panels: int) -> tuple[Array, Array]:
    """Gauss's nodes and weights. Panels shrink toward an end, where a density may have a pole,
    and grow toward infinity.
    """
    low, high = np.where(np.isfinite(span), span, events[[0, -1]])
    edges, first = [_graded(spaced(events, 2 * panels, low, high))], (high - low) / panels
    for end, given, outward in zip((low, high), span, (-1, 1), strict=True):
        # The nearer the events come to an end, the stronger is any pole there.
        nearest = np.min(abs(events - end), initial=first, where=events != end)
        depth = np.clip(2 * np.log(first / nearest), 20, 200)
        steps = 1.5 ** np.arange(70) if np.isinf(given) else -(0.25 ** np.arange(1, depth))
        steps = steps[abs(steps) * first > 1e-11 * abs(end)]
        edges.append(end + outward * first * steps)
    places, (nodes, weights) = np.unique(np.hstack(edges)), np.polynomial.legendre.leggauss(_NODES)
    halves = np.diff(places)[:, None] / 2
    return (places[:-1, None] + halves * (1 + nodes)).ravel(), (halves * weights).ravel()


@np.errstate(all="ignore")
def quadrature(
    model: Model, params: Array, events: Array, span: tuple[float, ...]
) -> tuple[Array, Array, float, bool]:
    """Nodes and weights that suit the density here, its integral, and whether that is accurate."""

    def tried(panels: int) -> tuple[Array, Array, float]:
        nodes, weights = _rule(events, span, panels)
        parts = abs(model.real_outputs(params, nodes[:, None], engine="numpy")[:, 0]) * weights
        # Far out toward infinity a formula may overflow, where it has long been negligible.
        matters = parts > 1e-30 * np.nansum(parts[np.isfinite(parts)])
        kept = np.where(nodes < events[0], np.isfinite(span[0]) | matters, True)
        kept &= np.where(nodes > events[-1], np.isfinite(span[1]) | matters, True)
        return nodes[kept], weights[kept], float(parts[kept].sum())

    panels, rule = _PANELS, tried(_PANELS)
    while abs((finer := tried(4 * panels))[2] - rule[2]) > _ACCURATE * rule[2]:
        if (panels := 4 * panels) == _MOST_PANELS:
            return *finer, abs(finer[2] - rule[2]) < 0.1 * rule[2] / len(events) ** 0.5
        rule = finer
    return *rule, True


@np.errstate(all="ignore")
def has_own_factor(model: Model, events: Array, span: tuple[float, ...]) -> bool:
    """Whether some change of the parameters only scales the density, as a peak's height does."""
    free, start, limits = free_positions(model), model.init(), model.param_layout.limits
    params = start + free * (abs(start) + (start == 0)) * np.cos(np.arange(len(start)) + 1) / 8
    params = params if limits is None else np.clip(params, limits.low, limits.high)
    x = _rule(events, span, _PANELS // 4)[0]
    # A start may be far from the data, or only a stand-in, which suits inputs near 1.
    x = np.unique(
        np.r_[x, np.linspace(-3, 3, 60), np.outer(params, np.linspace(0.5, 1.5, 20)).ravel()]
    )
    values = model.real_outputs(params, x[:, None], engine="numpy")
    ratios = model.jacobian(params, x[:, None], "params", engine="numpy")[:, 0, free] / values
    usable = np.isfinite(ratios).all(axis=1) & (abs(values[:, 0]) > 1e-200)
    rows = np.c_[ratios, np.ones(len(x))][usable]
    if structure_of(model).is_untraced:  # its derivatives are good only where it is large
        rows *= abs(values[usable]) / abs(values[usable]).max(initial=0)
    else:
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows /= np.maximum(np.linalg.norm(rows, axis=0), 1e-300)
    left = rows[:, -1] - rows[:, :-1] @ np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
    return bool(len(rows) > rows.shape[1] and np.linalg.norm(left) < 1e-7)


@functools.lru_cache(maxsize=32)
def with_factor(model: Model) -> Model:
    """The factor is the last parameter."""
    return model * formula(
        lambda x, normalization: normalization + 0 * x, {"normalization": Param()}
    )


def problem(
    model: Model, params: Array, events: Array, span: tuple[float, ...], extended: bool
) -> Problem:
    """For parameters near `params`. Unless it is `extended`, the best density integrates to 1."""
    nodes, weights, integral, _ = quadrature(model, params, events, span)
    scaled = not extended and not has_own_factor(model, events, span)
    x = np.r_[events, nodes]
    order = np.argsort(x, kind="stable")  # an untraced function may count on that
    Y = np.c_[np.arange(len(x)) < len(events), np.r_[0 * events, weights]][order]
    Y[:, 1] *= 1 if extended else len(events)
    X = tied(x[order, None]) if structure_of(model).is_untraced else x[order, None]

    def draw(rng: np.random.Generator, count: int, _: float) -> tuple[Array, Array]:
        drawn, size = np.tile(Y, (count, 1, 1)), len(events)
        totals = rng.poisson(size, count) if extended else np.full(count, size)
        for own, total in zip(drawn, totals, strict=True):
            own[Y[:, 0] > 0, 0] = np.bincount(rng.integers(size, size=total), minlength=size)
        return X, drawn

    whole = with_factor(model) if scaled else model
    objective = Objective(whole, _stepping_cost(), 0.0, Examples(X, Y), FLOAT64)
    return Problem(objective, (1 / integral if integral else np.nan,) * scaled, draw)
