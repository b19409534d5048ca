"""What is done for one series at a time: the careful solver, and a network's scaling and start."""

from __future__ import annotations

import contextlib
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from catenary.data.checking import checked_inputs
from catenary.data.examples import Examples
from catenary.engines.inputs import FLOAT64
from catenary.errors import ConvergenceWarning, DataError, DivergenceError
from catenary.fitting.fit import fit
from catenary.fitting.many import independent
from catenary.fitting.many.job import Job
from catenary.fitting.result import Fit
from catenary.graph.primitives import Array
from catenary.models.costs import regularize
from catenary.models.linearity import free_positions
from catenary.training import baseline, starts
from catenary.training.lanes.batch import Batch
from catenary.training.lanes.solving import record_type
from catenary.training.lanes.verdicts import Verdict
from catenary.training.objective import Objective
from catenary.training.scaling.standardizing import standardized, target_weights
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
from catenary.training.second_order.rules import DOUBLE
from catenary.uncertainty.assessment import ROWS_PER_PARAMETER


def examples_of(batch: Batch, series: int) -> Examples:
    given = {name: x[series] if batch.is_own(name) else x for name, x in batch.arguments.items()}
    points = slice(int(given["rows"][0]) if "rows" in given else None)
    return Examples(
        *(np.array(given[x][points], float) for x in ("x", "y", "weights") if x in given)
    )


def improve(job: Job, batch: Batch, found: Array, series: int, start: Array) -> None:
    """Let `fit` try from the start and from where the lanes ended, and record the better end."""
    examples, record = examples_of(batch, series), found[series]
    ends = [record["params"].copy()] if job.scans else [start, record["params"].copy()]
    fits = [x for x in (_fitted(job, examples, first) for first in ends) if x is not None]
    if not fits:
        return
    best = min(fits, key=lambda x: (c := x.history["cost"][-1]) - abs(c) * 1e-9 * (not x.message))
    is_lower = best.history["cost"][-1] <= record["cost"] + 1e3 * DOUBLE.gain * abs(record["cost"])
    if is_lower or job.relative:  # the outputs' weights, and so the costs, may differ
        write(job, found, series, best, examples)


def solved(job: Job, batch: Batch, start: Array, series: int) -> Array:
    """The record of one series, for a model or a cost that lanes do not suit."""
    examples = examples_of(batch, series)
    found = np.zeros(1, record_type(start.shape[-1], examples.Y.shape[1]))
    count = np.count_nonzero(
        (examples.Y == examples.Y) * (1 if examples.weights is None else examples.weights)
    )
    found["verdict"] = Verdict.UNDEFINED if count else Verdict.EMPTY
    if count and count < free_positions(job.model).sum() and job.penalty is None:
        found["verdict"] = Verdict.TOO_FEW
    elif count and (result := _fitted(job, examples, start[series] if job.exact_start else None)):
        write(job, found, 0, result, examples)
    return found


def _fitted(job: Job, examples: Examples, start: Array | None) -> Fit | None:
    X, Y, weights = examples.X, examples.Y, examples.weights
    options: dict[str, Any] = {"weights": weights}
    if job.known_noise and weights is not None:  # a weight of 0 marks a missing point
        Y, options = (
            np.where(weights > 0, Y, np.nan),
            {"sigma": np.where(weights, weights, 1) ** -0.5},
        )
    if not job.relative:
        options["cost"] = regularize(job.cost, job.strength) if job.strength else job.cost
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        contextlib.suppress(DataError, DivergenceError),
    ):
        options |= {
            "engine": "numpy" if job.engine == "numpy" else "auto",
            "trainer": LevenbergMarquardt(),
        }
        return fit(
            job.model,
            X,
            Y,
            start=start,
            seed=job.seed,
            progress=False,
            **options,
        )
    return None


def write(job: Job, found: Array, series: int, result: Fit, examples: Examples) -> None:
    record, uncertainty = found[series], result.uncertainty
    record["params"], record["cost"] = result.params, result.history["cost"][-1]
    record["steps"], record["root"], record["factor"] = len(result.history["cost"]), 0, 1
    record["errors"] = record["variance"] = np.nan
    weights = (examples.Y == examples.Y) * (1.0 if examples.weights is None else examples.weights)
    record["counts"] = np.count_nonzero(weights, axis=0)
    record["usual"] = weights.sum(axis=0) / np.maximum(record["counts"], 1)
    record["weight"] = len(weights) if examples.weights is None else examples.weights.mean(1).sum()
    if (covariance := uncertainty.covariance) is not None and covariance.root.size:
        record["root"][:, : covariance.root.shape[1]] = covariance.root
        record["errors"], record["freedom"] = covariance.errors(), covariance.freedom
        record["used"] = covariance.root.shape[1]
    if uncertainty.noise is not None:
        record["variance"], record["freedom"] = uncertainty.noise
    examples = replace(examples, X=checked_inputs(job.model, examples.X, FLOAT64))
    objective = Objective(job.model, job.cost, 0.0, examples, FLOAT64, engine="numpy")
    with np.errstate(all="ignore"):
        plain = baseline.of(objective)
        record["explained"] = plain.explained(objective.value(result.params)) if plain else np.nan
    verdict = Verdict.PATTERN if result.message else Verdict.CONVERGED
    if result.status == "degenerate":
        verdict = Verdict.USELESS if uncertainty.reason == result.message else Verdict.UNDETERMINED
    stepped = job.scans and verdict == Verdict.UNDETERMINED  # `start=` does not scan
    record["verdict"] = Verdict.LIMIT if result.status == "limit" else 0 if stepped else verdict


def solved_networks(job: Job, batch: Batch) -> Array:
    """Each series has the standardized coordinates and the start that `fit` would give it."""
    model, objectives = job.model, dict[int, Objective]()
    found = np.zeros(len(batch), record_type(model.param_size.dim, batch.arguments["y"].shape[2]))
    found["verdict"] = Verdict.EMPTY
    for k in range(len(batch)):
        examples = examples_of(batch, k)
        if (
            (examples.Y == examples.Y) * (1 if examples.weights is None else examples.weights)
        ).any():
            with contextlib.suppress(DataError):
                found["verdict"][k] = Verdict.INVALID
                scales = target_weights(model, examples) if job.relative else None
                objective = Objective(
                    model,
                    job.cost,
                    job.strength,
                    examples,
                    FLOAT64,
                    target_weights=scales,
                    engine="numpy",
                )
                objectives[k] = standardized(objective, True)
    for layout in {x.units.layout for x in objectives.values()}:
        alike = {k: x for k, x in objectives.items() if x.units.layout == layout}
        some = replace(batch.take(np.array([*alike])), layout=layout)
        given = {
            "target_weights": [x.arguments.get("target_weights", [1.0]) for x in alike.values()]
        }
        given |= {"units": [x.units.flat for x in alike.values()]} if layout else {}
        given |= {"penalty": [x.penalty for x in alike.values()]} if job.penalty is not None else {}
        some = some.given(**{name: np.array(x) for name, x in given.items()})
        start = np.array([starts.for_second_order(x, job.seed) for x in alike.values()])
        records = independent.solved(replace(job, relative=False), some, start)[0]
        for record, units in zip(records, (x.units for x in alike.values()), strict=True):
            record["params"], record["cost"] = (
                units.folded(model, record["params"]),
                record["cost"] * units.cost,
            )
            record["root"] = root = units.folded(model, record["root"].T, shifted=False).T
            record["errors"] = (
                np.sqrt((root * root).sum(axis=1) * record["factor"]) + 0 * record["errors"].sum()
            )
        found[[*alike]] = records
    found["errors"][found["counts"].sum(axis=1) < ROWS_PER_PARAMETER * model.param_size.dim] = (
        np.nan
    )
    return found
