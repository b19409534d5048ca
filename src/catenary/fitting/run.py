"""Trains on from a fit's state, and then diagnoses and assesses the result."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from catenary.data import reading
from catenary.data.blocks import count_missing
from catenary.data.examples import Examples
from catenary.data.pairing import Headers, paired
from catenary.data.plot_sample import kept_rows, span_of
from catenary.engines.choice import Engine, check_options, permitted
from catenary.engines.dask_arrays import is_dask
from catenary.engines.inference import EXPECTED_CALLS
from catenary.engines.inputs import FLOAT64
from catenary.errors import ConvergenceWarning
from catenary.fitting import reweighting
from catenary.graph.primitives import Array
from catenary.models.costs import Cost
from catenary.models.model import Model
from catenary.models.term import whole
from catenary.record import FitRecord
from catenary.training import defaults
from catenary.training.diagnosis import Diagnosis, diagnose
from catenary.training.first_order.stepping import Stepper
from catenary.training.loop import Callback, History, Monitor, Outcome, own_params, train
from catenary.training.objective import Objective
from catenary.training.trainer import State, Trainer
from catenary.training.units import Units
from catenary.uncertainty.assessment import assess
from catenary.uncertainty.record import Uncertainty

_SMALL_ENTRIES = 2**16

Record = TypeVar("Record", bound=FitRecord)


def resume(
    previous: Record,
    X: Any,
    y: Any,
    epochs: int | None = None,
    *,
    trainer: Trainer | None = None,
    weights: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    validation: Any = None,
    patience: int | None = None,
    threads: int | None = None,
    engine: Engine = "auto",
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Record:
    check_options(engine, threads)
    epochs = None if epochs is None else whole("epochs", epochs)
    if previous.method != "rows":
        again = "fit_density" if previous.is_density else f"fit with {previous.method}="
        raise ValueError(f"This fit cannot be resumed. Call {again} again, with start=fit.values.")
    kept = previous.plot_sample  # which spares most fits their assessment
    may_be_known = kept is None or kept.held_out or kept.weights is not None
    if sigma is None and weights is None and may_be_known and previous.uncertainty.known_noise:
        raise ValueError(
            "This fit was given sigma, and keeps no data. Pass sigma= again, or weights= to have "
            "the noise estimated."
        )
    trainer, state = as_trainer(trainer or previous.trainer, X), previous.state.copy()
    if type(trainer) is not type(previous.trainer):
        params = state.params if trainer.takes_float32 else state.params.astype(FLOAT64)
        state = State(params, state.seed, state.epoch)

    model, classes, dtype = previous.model, previous.classes, state.params.dtype
    base, strength = previous.cost.split_penalty()
    read = reader_for(model, base, dtype, classes, previous.headers)
    examples, by_class = read(X, y, weights, sigma), classes is not None
    examples, held = reading.with_validation(examples, validation, read, by_class, state.seed)

    units, scales = previous.units, previous.target_weights
    objective = Objective(model, base, strength, examples, dtype, units, scales, engine, threads)
    monitor = monitor_for(objective, held, patience, callback, progress)
    before = previous.changed(trainer=trainer, state=state)
    attempt = attempted(before, objective, epochs, monitor)
    resumed: Record = concluded(attempt, monitor, sigma is not None, stacklevel=4)
    return resumed


class Attempt(NamedTuple):
    """One run of a trainer from the state of `before`, and what the user must be told of it."""

    before: Any
    objective: Objective
    outcome: Outcome
    history: History
    diagnosis: Diagnosis
    message: str = ""
    notes: tuple[str, ...] = ()

    @property
    def params(self) -> Array:
        return own_params(self.objective, self.outcome.params)


def attempted(
    before: FitRecord,
    objective: Objective,
    epochs: int | None,
    monitor: Monitor,
    naive: bool | None = None,
) -> Attempt:
    """Train on from `before`, whose state is advanced in place. `naive` is as for `diagnose`."""
    trainer, found, notes = before.trainer, Diagnosis(), tuple[str, ...]()
    is_free = epochs is None and trainer == defaults.SECOND_ORDER[0] and not monitor.is_watching
    epochs = epochs or trainer.epoch_limit(objective)
    history: History = {name: list(values) for name, values in before.history.items()}
    start = before.state.params.copy()
    is_free = is_free and not before.state.epoch and objective.structure.is_equation
    if is_free and permitted(objective.engine) != "numpy":
        from catenary.training.lanes import alternating

        objective = alternating.advanced(objective, before.state, history["cost"])

    def trained(objective: Objective) -> Outcome:
        return train(objective, trainer, before.state, epochs, history, monitor)

    outcome = trained(objective)
    if not trainer.is_assessed:
        return Attempt(before, objective, outcome, history, found)
    if reweighting.applies(objective, outcome, monitor):
        objective, outcome, notes = reweighting.by_noise(objective, outcome, trained)
    if outcome.status != "stopped":
        steps = before.state.step if isinstance(trainer, Stepper) else math.inf
        found = diagnose(objective, outcome, start, steps, naive)
    if outcome.status == "limit" and trainer.seeks_tolerance and found.status != "limit":
        failure = outcome.obstacle or (
            f"{type(trainer).__name__} reached its limit of {epochs} before converging. Raise the "
            "limit, call resume, or give a better start."
        )
        message = f"{failure} {found.cause}".rstrip()
    else:
        message, status = found.message, found.status or outcome.status
        outcome = outcome._replace(status=status, obstacle=message * found.wrong)
    return Attempt(before, objective, outcome, history, found, message, notes)


def concluded(attempt: Attempt, monitor: Monitor, known_noise: bool, stacklevel: int) -> Any:
    """The fit that an attempt has made, with its warning and its error bars."""
    before, objective, outcome, history, _, message, notes = attempt
    changes: dict[str, Any] = {
        "params": attempt.params,
        "history": history,
        "status": outcome.status,
    }
    if not before.trainer.is_assessed:
        return before.changed(**changes)
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)
    examples, validation = objective.examples, monitor.validation
    held = None if validation is None else validation.examples
    sample = kept_rows(examples, held, before.classes is not None)
    changes |= {"missing": count_missing(examples), "message": message, "plot_sample": sample}
    changes |= {"target_weights": objective.target_weights, "span": span_of(sample.X)}
    if held is None and _is_small(objective):  # then all of the assessment waits until asked for
        objective = objective.changed(examples=examples.take(np.arange(len(examples))))
        rest = functools.partial(_assessed, objective, outcome, known_noise, notes)
        return before.changed(**changes, uncertainty=rest)
    finish = assess(objective, outcome, validation, known_noise, notes=notes)
    return before.changed(**changes, uncertainty=lambda brief=False: finish())


def _is_small(objective: Objective) -> bool:
    """Whether a copy of the rows is cheap, and enough. A user's own function might change."""
    X, Y, rows = objective.examples.X, objective.examples.Y, objective.examples.rows
    is_plain = type(X) is np.ndarray and rows is None and not objective.structure.is_untraced
    return is_plain and X.size + Y.size <= _SMALL_ENTRIES


def _assessed(
    objective: Objective,
    outcome: Outcome,
    known_noise: bool,
    notes: tuple[str, ...],
    brief: bool = False,
) -> Uncertainty:
    return assess(objective, outcome, None, known_noise, brief, notes)()


def as_trainer(thing: object, X: Any) -> Trainer:
    if not isinstance(thing, Trainer):
        raise TypeError(f"Expected a trainer such as ct.Adam() or ct.LBFGS(), but got {thing!r}.")
    if isinstance(thing, Stepper) and is_dask(X):
        raise ValueError(
            f"{type(thing).__name__} steps through the rows in one process, so it cannot take Dask "
            "arrays. Use trainer=ct.LBFGS(), or store the rows in a file and give a memory map."
        )
    return thing


def reader_for(
    model: Model,
    cost: Cost,
    dtype: np.dtype[Any],
    classes: Array | None,
    headers: Headers,
) -> Callable[..., Examples]:
    """Checks `(X, y, weights, sigma)`, for training and for validation alike."""

    def read(*given: Any) -> Examples:
        return reading.examples_of(model, cost, dtype, classes, *paired(headers, *given))

    return read


def monitor_for(
    objective: Objective,
    held: Examples | None,
    patience: int | None,
    callback: Callback | None,
    progress: bool | None,
) -> Monitor:
    validation = None
    if held is not None:
        validation = replace(
            objective, examples=held, strength=0.0, units=Units(), calls=EXPECTED_CALLS
        )
    patience = None if patience is None else whole("patience", patience)
    return Monitor(validation, patience, callback, progress)
