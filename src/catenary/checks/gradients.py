"""Two independent ways to a Jacobian, and the check of training's derivatives against them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from catenary.checks.dual_interpreter import Duals, constant, run_duals
from catenary.engines.choice import Engine
from catenary.engines.inference import Wrt, wrt_inputs
from catenary.engines.inputs import FLOAT64, as_params, as_rows, check_finite, check_indices
from catenary.engines.kernel import read_rows
from catenary.errors import DataError, GradientError, IntegrationError
from catenary.graph.primitives import Array, Graph
from catenary.models.costs import Cost, as_cost
from catenary.models.layers import affine
from catenary.models.model import Mode, Model, as_model, brief
from catenary.models.wrappers import frozen
from catenary.training.objective import graph_of, objective_at, row_costs

_TOLERANCE = 1e-8
_POINTS = 3
_DIRECTIONS = 64  # in one pass; a Jacobian with more columns is checked along random directions
_LARGEST_JACOBIAN = 2**21  # entries; past this, a check mixes the outputs into one


def _along(graph: Graph, arguments: list[Array], directions: Array) -> Array:
    """The output's derivative along each column of `directions`, which span the first inputs."""
    duals, start = [], 0
    for x in arguments:
        own = directions[start : start + len(x)]
        duals.append(Duals(x, own) if len(own) == len(x) else constant(x, directions.shape[1]))
        start += len(x)
    return run_duals(graph, duals).tangents.reshape(-1, directions.shape[1])


def _dual_columns(graph: Graph, arguments: list[Array], spanned: int, columns: range) -> Array:
    blocks = [np.empty((graph.results[0].size, 0))]
    for start in columns[::_DIRECTIONS]:
        count = min(_DIRECTIONS, columns.stop - start)
        blocks.append(_along(graph, arguments, np.eye(spanned, count, -start)))
    return np.concatenate(blocks, axis=1)


def _for_each_row(
    model: Model, params: Any, x: Any, wrt: Wrt, jacobian: Callable[[Array, Array, range], Array]
) -> Array:
    count, width = as_model(model).param_size.dim, model.input_size.dim
    flat, (shape, padding) = as_params(params, count).astype(float), model.predictor.signal
    rows, lone = as_rows(x, width, shape=shape)
    check_finite(rows, FLOAT64, padding=padding)
    check_indices(rows, model.predictor.index_columns, padding=padding)
    columns = range(0 if 0 in wrt_inputs(wrt) else count, count + width * (1 in wrt_inputs(wrt)))
    found = [jacobian(flat, row, columns) for row in read_rows(rows, slice(None), FLOAT64)]
    stacked = np.reshape(found, (len(found), model.output_size.dim, len(columns)))
    return found[0] if lone else stacked


def dual_jacobian(model: Model, params: Any, x: Any, wrt: Wrt = "input") -> Array:
    """`model.jacobian`, worked out with dual numbers from the model as it was written."""
    graph = as_model(model).traced(Mode(), rewrite=False)

    def jacobian(flat: Array, row: Array, columns: range) -> Array:
        return _dual_columns(graph, [flat, row], len(flat) + len(row), columns)

    return _for_each_row(model, params, x, wrt, jacobian)


def numeric_jacobian(
    model: Model, params: Any, x: Any, wrt: Wrt = "input", step: float = 6e-6
) -> Array:
    """`model.jacobian` by central differences, over `step` times each entry's size or 1."""

    def jacobian(flat: Array, row: Array, columns: range) -> Array:
        point = np.concatenate([flat, row])
        derivatives = np.zeros((model.output_size.dim, len(columns)))
        for k, column in enumerate(columns):
            if column - len(flat) in model.predictor.index_columns:
                continue
            change = step * max(1, abs(point[column])) * np.eye(1, len(point), column)[0]
            ends = (np.split(point + sign * change, [len(flat)]) for sign in (1, -1))
            above, below = (model.real_outputs(p, z[None], engine="numpy")[0] for p, z in ends)
            derivatives[:, k] = (above - below) / (2 * change[column])
        return derivatives

    return _for_each_row(model, params, x, wrt, jacobian)


def _random_points(model: Model, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """Parameters and inputs at which the model is finite. Formulas often want positive inputs."""
    points = []
    for attempt in range(20 * _POINTS):
        params = model.init(rng)
        params += 0.1 * rng.normal(size=len(params)) * np.where(params == 0, 1, abs(params))
        if model.param_layout.limits is not None:
            params = params.clip(model.param_layout.limits.low, model.param_layout.limits.high)
        x = rng.normal(size=model.input_size.dim)
        x = x if attempt < 2 * _POINTS else np.exp(x / 4) * 10 ** rng.uniform(-2, 3)
        for column, count in model.predictor.index_columns.items():
            x[column] = rng.integers(count)
        with contextlib.suppress(DataError, IntegrationError):  # from a differential equation
            if np.isfinite(model.real_outputs(params, x[None], engine="numpy")).all():
                points.append((params, x))
        if len(points) == _POINTS:
            return points
    raise GradientError(
        f"{brief(model)} is not finite at random inputs near its start, so it cannot be checked. "
        "Compare model.jacobian with ct.dual_jacobian at a point of your own."
    )


def _compare(
    derived: Array,
    graph: Graph,
    arguments: list[Array],
    rng: np.random.Generator,
    entry: Callable[[int, int], str],
) -> float:
    """The largest difference from the dual numbers, relative to each row of the Jacobian."""
    sizes = np.abs(np.nan_to_num(derived, posinf=0, neginf=0)).max(axis=1, keepdims=True, initial=0)

    def differences(ours: Array, theirs: Array) -> Array:
        with np.errstate(invalid="ignore"):
            gaps = np.where(ours == theirs, 0, abs(ours - theirs) / (sizes + 1e-6))
        return np.nan_to_num(gaps, nan=np.inf, posinf=np.inf)

    def along_random_directions(columns: range) -> float:
        directions = np.zeros((spanned, 4))
        directions[columns] = rng.normal(size=(len(columns), 4))
        with np.errstate(invalid="ignore"):
            ours = derived[:, columns] @ directions[columns]
        return float(differences(ours, _along(graph, arguments, directions)).max(initial=0))

    spanned = derived.shape[1]
    columns = range(spanned)
    if spanned > _DIRECTIONS and (worst := along_random_directions(columns)) <= _TOLERANCE:
        return worst
    while len(columns) > _DIRECTIONS:  # close in on the worst columns
        middle = len(columns) // 2
        columns = max(columns[:middle], columns[middle:], key=along_random_directions)
    ours, theirs = derived[:, columns], _dual_columns(graph, arguments, spanned, columns)
    gaps = differences(ours, theirs)
    if gaps.max(initial=0) > _TOLERANCE:
        row, column = map(int, np.unravel_index(np.argmax(gaps), gaps.shape))
        raise GradientError(
            f"{entry(row, columns[column])} is {ours[row, column]:.12g}, but dual numbers give "
            f"{theirs[row, column]:.12g}. If the stage has a `derivative=`, correct or remove it."
        )
    return float(gaps.max(initial=0))


def _column_name(model: Model, column: int) -> str:
    count = model.param_size.dim
    if column < count:
        return f"parameter {model.param_layout.label(column)}"
    return f"input {column - count}"


def _check_model(model: Model, title: str, rng: np.random.Generator, engine: Engine) -> float:
    outputs = model.output_size.dim
    mixed = outputs * (model.param_size.dim + model.input_size.dim) > _LARGEST_JACOBIAN
    if mixed:
        model >>= frozen(affine(outputs, 1, bias=False), rng.normal(size=outputs))

    def entry(row: int, column: int) -> str:
        output = "a random mix of the outputs" if mixed else f"output {row}"
        return f"In {title}, the derivative of {output} in {_column_name(model, column)}"

    graph, worst = model.traced(Mode(), rewrite=False), 0.0
    for params, x in _random_points(model, rng):
        derived = model.jacobian(params, x[None], "all", engine=engine)
        worst = max(worst, _compare(derived[0], graph, [params, x], rng, entry))
    return worst


def _target_count(cost: Cost, outputs: int) -> int:
    """A user's cost does not state it, so try from one target for each output downwards."""
    if (stated := cost.target_count(outputs)) is not None:
        return stated
    for count in range(outputs, 0, -1):
        with contextlib.suppress(ValueError, IndexError):
            cost.bound_to(outputs, count)
            return count
    return outputs


def _check_cost(model: Model, cost: Cost, rng: np.random.Generator, engine: Engine) -> float:
    base, strength = cost.split_penalty()
    outputs, worst = model.output_size.dim, 0.0

    def entry(row: int, column: int) -> str:
        return f"The derivative of {cost} in {_column_name(model, column)} of {brief(model)}"

    targets = _target_count(base, outputs)
    for params, x in _random_points(model, rng):
        y = rng.uniform(0.1, 0.9, targets)
        y = y / y.sum() if base.link == "softmax" else y
        objective, _ = objective_at(cost, model, params, x[None], y[None], None, engine)
        derived = objective.value_and_gradient(params)[1]
        if strength and (penalized := model.penalized):
            derived[penalized] -= 2 * strength * params[penalized] / len(penalized)
        graph = graph_of(objective.form, row_costs, rewrite=False)
        worst = max(worst, _compare(derived[None], graph, [params, x, y], rng, entry))
    return worst


def check_gradient(
    model: Model, cost: Cost | None = None, seed: int = 0, *, engine: Engine = "auto"
) -> float:
    """Compare the derivatives that training uses with dual numbers, at random points.

    Each stage is checked alone, then the whole model, then the gradient of `cost`. An open model
    is checked on three inputs. Returns the largest relative difference; one above 1e-8 raises
    `GradientError`, which names the stage and the entry.
    """
    model = model(3) if as_model(model).is_open else model
    if cost is not None and not model.param_size.dim:
        raise ValueError(
            f"{brief(model)} has no parameters, so a cost has no gradient to check. "
            "Put a stage with parameters before it, or leave out the cost."
        )
    rng, leaves = np.random.default_rng(seed), list(model.leaves())
    # Equal stages are checked once, under the number of the first.
    titles = {leaf: f"stage {k}, {brief(leaf)}" for k, leaf in reversed(list(enumerate(leaves)))}
    stages = reversed(titles.items()) if len(leaves) > 1 else ()
    worst = [_check_model(stage, title, rng, "numpy") for stage, title in stages]
    worst.append(_check_model(model, brief(model), rng, engine if engine == "native" else "numpy"))
    if cost is not None:
        worst.append(_check_cost(model, as_cost(cost), rng, engine))
    return max(worst)
