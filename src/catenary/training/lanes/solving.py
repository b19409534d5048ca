"""Runs the iterations on a batch, and records where each series ended."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from catenary.engines.inputs import FLOAT32, FLOAT64
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.control import loop
from catenary.graph.primitives import Array, Shape
from catenary.models.costs import Cost, SquaredError, squared_error
from catenary.models.linearity import free_positions, linear_positions
from catenary.models.model import Model
from catenary.models.structure import is_of_residuals, structure_of
from catenary.training import curvature, symptoms
from catenary.training.lanes import iteration
from catenary.training.lanes.batch import Batch, Data, on_points
from catenary.training.lanes.cholesky import diagonal, inverse_root
from catenary.training.lanes.iteration import AT_MINIMUM, UNDEFINED, UNFINISHED, Point, Setting
from catenary.training.objective import Form
from catenary.training.second_order.rules import DOUBLE, SINGLE, Tolerances

# The trials in each round. Series that finish are dropped, so that no tile waits long for one.
_ROUNDS = (30, 170, iteration.MOST_TRIALS - 200)


class Closing(NamedTuple):
    """Asks the kernel to complete the records of the fits that there is nothing to say about.

    That is for squared error without a penalty, and one output unless the noise is known. The other
    records get a `verdict` that is not 0, which the caller must replace. In the kernel, the fields
    are traced values.
    """

    wanted: bool = False
    known_noise: bool = False
    searches: bool = False  # whether a fit in doubt will be searched on


_OPEN = Closing()


@functools.cache
def record_type(count: int, outputs: int) -> Any:
    """What is known of one series with `count` parameters.

    root        times its transpose, the inverse of the summed curvature; 0 for what is not free
    errors      the lengths of its rows; NaN for what is on a bound or cannot be identified
    used        the degrees of freedom that the parameters take
    cost        the mean cost, and `weight` the sum that it is divided by
    counts      how many targets of each output count
    explained   R², or its like for another cost
    pattern     the residuals' autocorrelation, if it is significant
    condition   about the condition number of the scaled curvature
    faint       whether some free parameter seems to have no influence
    ending      how the iterations ended, after so many `steps`
    usual       the mean weight of those targets

    The rest is filled in later: the `verdict`, the `factor` that makes a covariance of the inverse
    curvature, and each output's noise `variance` at a weight of 1, with its degrees of `freedom`.
    """
    shapes: dict[str, Shape] = {"params": (count,), "root": (count, count), "errors": (count,)}
    shapes |= dict.fromkeys(("counts", "usual", "variance", "freedom"), (outputs,))
    shapes |= dict.fromkeys(("cost", "weight", "explained", "pattern", "condition", "faint"), ())
    shapes |= dict.fromkeys(("ending", "steps", "used", "verdict", "factor"), ())
    return np.dtype([(name, FLOAT64, shape) for name, shape in shapes.items()])


def tolerances(dtype: np.dtype[Any]) -> Tolerances:
    return SINGLE if dtype == FLOAT32 else DOUBLE


@functools.lru_cache(maxsize=256)
def controls(
    model: Model,
    cost: Cost,
    trials: int,
    held: tuple[int, ...] = (),
    eager: bool = False,
    suspicious: bool = True,
    closing: Closing = _OPEN,
) -> Array:
    """What may change from call to call without compiling again. `held` lists positions."""
    ones = np.ones(model.param_size.dim)
    solves = isinstance(cost, SquaredError) and not structure_of(model).is_network
    low, high, _ = model.param_layout.limits or (-np.inf * ones, np.inf * ones, None)
    rows = np.array(
        [low, high, ~free_positions(model), linear_positions(model) if solves else 0 * ones], float
    )
    rows[2, list(held)] = 1
    return np.append(rows, [trials, eager, suspicious, *closing])


def iterated(
    batch: Batch, start: Array, trials: int, held: Array | None = None, eager: bool = False
) -> Array:
    """A record for each series, after so many trials at most. `held` parameters keep their start.

    With `eager`, the first trial solves for the linear parameters.
    """
    return Round(batch, trials, held, eager)(start, batch.arguments.values())


class Round:
    """`iterated`, made ready for any data of the shapes that `batch` has."""

    def __init__(
        self,
        batch: Batch,
        trials: int = _ROUNDS[0],
        held: Array | None = None,
        eager: bool = False,
        closing: Closing = _OPEN,
    ) -> None:
        model, positions = batch.model, () if held is None else tuple(held.nonzero()[0].tolist())
        self._controls = controls(
            model, batch.cost, trials, positions, eager, batch.suspicious, closing
        )
        self._kernel = batch.given(controls=self._controls).kernel(_record, tolerances(batch.dtype))
        self._kind = record_type(model.param_size.dim, batch.arguments["y"].shape[2])

    def __call__(self, start: Array, data: Iterable[Array], out: Array | None = None) -> Array:
        found = np.empty(len(start), self._kind) if out is None else out
        table = np.ndarray((len(found), found.itemsize // 8), FLOAT64, found)
        self._kernel.fill(table, [start, *data, self._controls])
        return found


def minimized(batch: Batch, start: Array, held: Array | None = None, brief: bool = False) -> Array:
    """As `iterated`, to the end, and by the way of least squares too where `fit` would take it.

    If `brief`, a fit that explains little does not get the last and longest round.
    """
    found = _in_rounds(batch, start, held, brief)
    is_curve = structure_of(batch.model).is_curve(batch.cost)
    if not isinstance(batch.cost, SquaredError) and is_curve and batch.predicts_targets:
        again = np.flatnonzero(is_of_residuals(batch.cost) | ~is_sound(found, batch.dtype))
        if len(again):
            some = batch.take(again)
            plain = _in_rounds(replace(some, cost=squared_error), start[again], held, brief)
            keep_better(found, again, _in_rounds(some, plain["params"], held, brief))
    if batch.dtype == FLOAT32 and len(again := np.flatnonzero(~is_sound(found, FLOAT32))):
        found[again] = minimized(replace(batch.take(again), dtype=FLOAT64), start[again], held)
    return found


def _in_rounds(batch: Batch, start: Array, held: Array | None, brief: bool) -> Array:
    found = iterated(batch, start, _ROUNDS[0], held)
    for trials in _ROUNDS[1:]:
        hopeless = (found["explained"] < 0.5) & (brief and trials == _ROUNDS[-1])
        if not len(left := np.flatnonzero((found["ending"] == UNFINISHED) & ~hopeless)):
            break
        later = iterated(batch.take(left), found["params"][left], trials, held)
        later["steps"] += found["steps"][left]
        found[left] = later
    return found


def is_sound(found: Array, dtype: np.dtype[Any] = FLOAT64) -> Array:
    """Which series are at a minimum that pins every parameter."""
    pinned = (found["condition"] < tolerances(dtype).condition) & (found["faint"] == 0)
    return np.asarray((found["ending"] == AT_MINIMUM) & pinned)


def keep_better(found: Array, series: Array, other: Array) -> None:
    """Take the `other` records of these series, where they are lower or only they are sound."""
    ours = found[series]
    with np.errstate(invalid="ignore"):
        margin = (
            DOUBLE.gain * abs(other["cost"]) * np.where(is_sound(other) > is_sound(ours), -1, 1)
        )
        better = (other["cost"] < ours["cost"] - margin) & (other["ending"] != UNDEFINED)
    found[series[better]] = other[better]


def _record(form: Form, start: Value, data: Data, within: Tolerances) -> Value:
    fields, lift = solved(form, start, data, within), start.builder.lift
    kind = record_type(len(start), len(fields["counts"]))
    entries = [lift(fields.get(x, np.zeros(kind[x].shape))).ravel() for x in kind.names]
    return ops.spread(ops.concatenate(entries))


def solved(
    form: Form,
    start: Value,
    data: Data,
    within: Tolerances,
    minimize: Callable[[Setting, Value], iteration.Result] = iteration.minimized,
) -> Data:
    """From one traced series to the fields of its record, and the "history" of its trials."""
    count, structure, given = len(start), structure_of(form.model), data.pop("controls")
    low, high, held, linear = given[: 4 * count].reshape(4, count)
    trials, eager, suspicious, *closing = given[4 * count :]
    held = np.maximum(held, data.pop("held")) if "held" in data else held  # each series' own
    weights, sums, counts = on_points(form, _target_sums, start, data)
    rows = data["rows"][0] if "rows" in data else len(data["y"])
    weight = data["weights"].mean(axis=1).sum() if "weights" in data else start.builder.lift(rows)
    mean = sums / np.where(weights > 0, weights, 1)
    if (shape := form.model.output_shape) and len(mean) == form.model.output_size.dim:
        total, pooled = (x.reshape(-1, shape[-1]).sum(axis=0) for x in (weights, sums))
        mean = np.tile(pooled / np.where(total > 0, total, 1), len(mean) // shape[-1])
    constant = perfect = start.builder.lift(np.nan)
    if matched := len(mean) == form.model.output_size.dim:
        constant, perfect = on_points(form, _plain_costs, start, data | {"mean": mean})

    def at(params: Any) -> Point:
        cost, gradient, *strips = on_points(form, _normal_equations, params, data)
        share = 1 / weight
        cost, gradient, matrix = cost * share, gradient * share, curvature.symmetric(strips) * share
        if "penalty" in data:
            pull = data["penalty"] * params
            cost, gradient = cost + 0.5 * (pull @ params), gradient + pull
            matrix = matrix + np.eye(count) * data["penalty"]
        if not form.cost.curved:  # where it is straight, a step is offered the whole cost
            straight = np.where(diagonal(matrix) > 0, 0, gradient * gradient / abs(cost))
            matrix = matrix + np.where(np.eye(count) * (straight > 0), straight, 0)
        # A fixed parameter's derivative may not even exist.
        matrix = np.where(held[:, None] + held, 0, matrix)
        return Point(params, cost, np.where(held, 0, gradient), matrix)

    limits = form.model.param_layout.limits
    setting = Setting(
        at=at,
        rows=rows,
        within=within,
        bounds=(low, high) if limits and np.isfinite([limits.low, limits.high]).any() else None,
        linear=linear,
        eager=eager,
        trials=trials,
        baseline=(constant - perfect) / weight if structure.is_network else None,
        is_linear=structure.is_linear,
        tolerance=structure.tolerance,
    )
    (params, cost, _, matrix), ending, steps, history = minimize(setting, start)
    squares, inside = diagonal(matrix), (held == 0) & (low < params) & (params < high)
    root = inverse_root(matrix, inside & (squares > 0), within.epsilon)
    variances = (root * root).sum(axis=0)
    is_known = (variances > 0) & (variances * squares < within.condition)
    unpenalized = cost - 0.5 * (data["penalty"] * params) @ params if "penalty" in data else cost
    explained = 1 - (unpenalized * weight - perfect) / (constant - perfect)
    faint = (inside & symptoms.seems_faint(params, np.sqrt(squares), abs(cost) ** 0.5)).any()
    turned = symptoms.has_turned(start, params, linear)
    condition, pattern = (variances * squares).max(), start.builder.lift(0)

    def looked(states: list[Any], _: object) -> tuple[list[Any], list[Any]]:
        residuals = on_points(form, curvature.residuals, states[1], data)
        return [0, states[1], symptoms.autocorrelation(*residuals)], []

    if matched and len(data["y"]) > symptoms.SIGNIFICANT**2:
        is_good = (
            (explained > np.where(suspicious, 1, symptoms.CONVINCING))
            & (ending == AT_MINIMUM)
            & (condition < within.condition)
        )
        wanted = (faint | turned | ~is_good) & (trials > 1)
        pattern = loop(looked, [wanted, params, 0], count=1, conditional=True)[0][2]
    record = {
        "params": params,
        "root": root.T / np.sqrt(weight),
        "errors": np.where(held + is_known, np.sqrt(variances / weight), np.nan),
        "used": (variances > 0).sum() - (variances * data.get("penalty", 0)).sum(),
        "counts": counts,
        "usual": weights / counts / data.get("target_weights", 1),
        "cost": cost,
        "weight": weight,
        "explained": explained,
        "pattern": pattern,
        "condition": condition,
        "faint": faint,
        "turned": turned,
        "ending": ending,
        "steps": steps,
        "history": history,
    }
    if isinstance(form.cost, SquaredError):
        record |= _closed(record, Closing(*closing), suspicious, within)
    return record


def _closed(record: Data, closing: Closing, naive: Value, within: Tolerances) -> Data:
    """The fields that `verdicts.judge` and `Minima.assess` would give a fit without symptoms."""
    explained, pattern, count = record["explained"], record["pattern"], record["counts"].sum()
    doubtful = symptoms.is_doubtful(explained, pattern, count, naive, record["turned"])
    plain = (record["ending"] == AT_MINIMUM) & (record["condition"] < within.condition)
    plain = (
        plain & ~record["faint"] & (count > len(record["params"])) & (explained > symptoms.WORSE)
    )
    plain = plain & (symptoms.signal_left(pattern, explained) == 0) & ~(doubtful & closing.searches)
    freedom = count - record["used"]
    factor = np.where(closing.known_noise, 1, 2 * record["weight"] * record["cost"] / freedom)
    return {
        "errors": record["errors"] * np.where(closing.wanted, np.sqrt(factor), 1),
        "verdict": ~plain & closing.wanted,
        "factor": factor,
        "variance": factor * np.ones(len(record["counts"])),
        "freedom": np.where(closing.known_noise, 0, freedom) * np.ones(len(record["counts"])),
    }


def _normal_equations(form: Form, params: Value, row: Data) -> tuple[Value, ...]:
    """With a fit in each lane, low strips fill the vectors as well as high ones do."""
    return curvature.normal_equations(form, params, row, height=3)


def _target_sums(form: Form, params: Value, row: Data) -> tuple[Value, ...]:
    weights = form.weighted(np.ones_like(row["y"]), row)
    return tuple(
        ops.total(ops.spread(x)) for x in (weights, weights * form.target(row), weights > 0)
    )


def _plain_costs(form: Form, params: Value, row: Data) -> tuple[Value, ...]:
    """The costs of predicting the mean, and of predicting the targets themselves."""
    y = form.target(row)
    return tuple(
        ops.total(form.weighted(form.cost.terms(f, y), row).sum()) for f in (row["mean"], y)
    )
