"""`fit`: settles the defaults, checks the data, and runs a trainer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from catenary.data import large_data, reading
from catenary.data.checking import check_outputs, wrong_outputs
from catenary.data.columns import is_numbered
from catenary.data.noises import Noises
from catenary.data.pairing import headers_of, paired
from catenary.data.row_arrays import check_cost_arrays, check_formula_arrays
from catenary.engines.choice import Engine, check_options
from catenary.engines.dask_arrays import is_dask
from catenary.fitting import repeated, searching
from catenary.fitting.result import Fit
from catenary.fitting.run import Attempt, as_trainer, attempted, concluded, monitor_for, reader_for
from catenary.graph.primitives import Array
from catenary.models.costs import LINKED_COSTS, Cost, regularize, squared_error
from catenary.models.model import Model, as_model, brief
from catenary.models.structure import structure_of
from catenary.models.term import whole
from catenary.tensors.sizes import size_of
from catenary.training import defaults, starts
from catenary.training.first_order import decay_search
from catenary.training.first_order.optimizers import Adam
from catenary.training.first_order.stepping import Stepper
from catenary.training.loop import Callback, own_params
from catenary.training.objective import Objective
from catenary.training.scaling.fills import with_fills
from catenary.training.scaling.rate_units import sized_start
from catenary.training.scaling.skeleton import skeleton_of
from catenary.training.scaling.standardizing import standardized, target_weights, with_step_sizes
from catenary.training.search.policy import can_search, is_naive
from catenary.training.second_order.lbfgs import LBFGS
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
from catenary.training.second_order.solver import has_curvature
from catenary.training.trainer import State, Trainer
from catenary.training.units import Units


def fit(
    model: Model,
    X: Any,
    y: Any,
    *,
    cost: Cost | None = None,
    trainer: Trainer | None = None,
    start: ArrayLike | Mapping[str, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    x_sigma: Any = None,
    noise_covariance: ArrayLike | None = None,
    validation: Any = None,
    patience: int | None = None,
    seed: int | None = 0,
    dtype: DTypeLike | None = None,
    threads: int | None = None,
    engine: Engine = "auto",
    progress: bool | None = None,
    callback: Callback | None = None,
) -> Fit:
    """Fit `model` to the rows of `X` and their targets `y`.

    Args:
        model: An open model takes its input size from `X`.
        X: One example per row: an array, a memory map, a sparse matrix or a data frame.
        y: Numbers, with NaN for missing ones, or class labels, which may be text.
        cost: By default it suits the last stage: logistic error, cross-entropy, Poisson, or else
            squared error, as it also is with `sigma`. Several outputs are then each measured in
            their target's deviations or, for a formula, in their noise.
        trainer: By default Levenberg-Marquardt for a formula or one affine stage (L-BFGS past
            1,000 parameters, from 20 classes, or for a cost without curvature), and Adam for
            networks. With few rows for its parameters and no `start` or `validation`, short trials
            on held-out rows choose that Adam's weight decay, which `fit.trainer` then shows.
        start: Flat, or by name. Training then begins exactly there and takes the textbook steps.
            Without it, training works in standardized units, and a search finds a formula's starts
            if it has none, or if those that it has lead to a doubtful fit.
        weights: Relative weights for each row, `(n,)`, or each target, `(n, B)`.
        sigma: Known standard deviations of the targets, in place of `weights`.
        x_sigma: Known standard deviations of the inputs, beside `sigma`, for orthogonal distance
            regression: one number, one for each input, an array like `X`, or a dict by column.
        noise_covariance: The known covariance of the targets, `(n, n)`, in place of `sigma`.
        validation: A share of the rows to hold out, a pair `(X, y)`, or `(X, y, weights)`. The
            parameters with the lowest cost on it, without the penalty, are returned.
        patience: Stop after this many epochs without a lower validation cost, or training cost if
            there is no validation.
        seed: Decides the start, the search, the split, shuffling and dropout. None draws afresh.
        dtype: float32 or float64. By default, gradient descent and Adam follow a float32 `X`.
        threads: The most to use. By default, as many as speed the job up and the process may use.
        engine: "native", "numpy", or "auto", which compiles jobs that are large enough to gain.
        progress: Whether to show a bar. By default, on a screen and after a second.
        callback: `callback(epoch, params, history)` runs after each epoch, counted from 1, and
            returns true to stop.
    """
    check_options(engine, threads)
    seed, unusual = as_seed(seed), (trainer, validation, patience, dtype, progress, callback)
    is_plain = x_sigma is None and noise_covariance is None
    is_usual = is_plain and engine == "auto" and all(x is None for x in unusual)
    is_usual = is_usual and cost in (None, squared_error)
    early = is_usual and repeated.are_arrays(X, y)
    if early and (quick := repeated.fitted(model, X, y, cost, start, weights, sigma, seed)):
        return quick
    headers = headers_of(X, y, weights, sigma).for_inputs(X, as_model(model).input_names)
    numbered = headers.inputs is not None and is_numbered(X) and not model.input_names
    given, noises = (X, y), Noises(weights, sigma, x_sigma, noise_covariance)
    X, y, weights, sigma = paired(headers, X, y, weights, sigma)
    labels: dict[str, Any] = {
        "columns": None if numbered else headers.inputs,
        "numbered_columns": numbered,
        "target_columns": headers.targets,
        "weight_columns": headers.weights,
        "clocks": headers.clocks,
    }
    late = is_usual and not early and repeated.are_arrays(X, y, or_frames=True)
    if late and (quick := repeated.fitted(model, X, y, cost, start, weights, sigma, seed)):
        return _described(quick.changed(**labels), *given)
    X = large_data.as_inputs(X)
    model = _closed(model, X)
    if structure_of(model).is_untraced:
        from catenary.models.untraced import suited_to_targets

        model = suited_to_targets(model, y)
    if not is_plain:
        from catenary.fitting.restated import noise

        options = {"cost": cost, "trainer": trainer, "start": start, "validation": validation}
        options |= {"patience": patience, "seed": seed, "dtype": dtype, "threads": threads}
        options |= {"engine": engine, "progress": progress, "callback": callback}
        restated: Fit = noise.fitted(fit, model, headers, *given, noises, options)
        return restated
    outputs, link = model.output_size.dim, structure_of(model).link
    suited = LINKED_COSTS.get(link, squared_error)
    base, strength = defaults.cost_for(model, cost, sigma is not None).split_penalty()
    usual = defaults.trainer_for(model, base, in_blocks=is_dask(X)) if trainer is None else None
    trainer = as_trainer(usual if trainer is None else trainer, X)

    precision = defaults.precision_for(dtype, trainer, X)
    classes = large_data.classes_of(base if base.link else suited, outputs, y)
    read = reader_for(model, base, precision, classes, headers)
    check_formula_arrays(model, X, y)
    examples = reading.examples_of(model, base, precision, classes, X, y, weights, sigma)
    examples, held = reading.with_validation(examples, validation, read, classes is not None, seed)

    base = base.bound_to(outputs, examples.Y.shape[1])
    check_cost_arrays(base, len(examples.Y))
    relative = cost is None and not link and sigma is None
    relative = relative and examples.Y.shape[1] > 1 + model.is_complex
    relative = relative and model.output_shape[-1:] != (1,)  # one channel has one unit
    if relative and examples.weights is not None and structure_of(model).has_formula:
        relative = examples.weights.shape[1] == 1  # or else they say how the outputs compare
    scales = target_weights(model, examples) if relative else None
    objective = Objective(
        model, base, strength, examples, precision, Units(), scales, engine, threads
    )
    if start is None:
        objective = standardized(with_fills(objective), dtype is not None)
        params = _chosen_start(objective, trainer, seed)
    else:
        params = starts.given_start(model, start, seed)
    monitor = monitor_for(objective, held, patience, callback, progress)
    # A limit, a callback or validation says that the user wants this very run.
    reconsiders = trainer in defaults.SECOND_ORDER and not monitor.is_watching
    lacks_starts = model.param_layout.unknown.any()
    searches = start is None and (reconsiders or lacks_starts) and can_search(model, base)
    if base.link not in (None, link) and not (searches and lacks_starts):
        check_outputs(base, model, own_params(objective, params), examples.X)
    if trainer is usual and isinstance(usual, Adam) and start is None and held is None:
        trainer = decay_search.with_decay(usual, objective, params, classes is not None, seed)
    if trainer is usual and isinstance(usual, LevenbergMarquardt) and not base.curved:
        trainer = usual if has_curvature(objective, params) else LBFGS()
    untrained = Fit(
        model=objective.model,
        params=params,
        cost=regularize(base, strength) if strength else base,
        trainer=trainer,
        history={"cost": [], "validation": []},
        status="limit",
        classes=classes,
        missing=0,
        flat_target=np.ndim(y) < 2,
        units=objective.units,
        target_weights=scales,
        state=State(params.astype(objective.dtype), seed),
        **labels,
    )

    def attempt(objective: Objective, params: Array) -> Attempt:
        if start is None and isinstance(untrained.trainer, Stepper):
            objective = with_step_sizes(objective, params)
        state = State(params.astype(objective.dtype), seed)
        before = untrained.changed(units=objective.units, state=state)
        return attempted(before, objective, None, monitor, is_naive(model) if searches else None)

    if searches:
        last = searching.attempted(objective, params, attempt, seed, reconsiders)
    else:
        last = attempt(objective, params)
    return _described(concluded(last, monitor, sigma is not None, stacklevel=3), *given)


def _described(result: Fit, X: Any, y: Any) -> Fit:
    """With the names of the user's series, for its plots."""
    if result.plot_sample is None or not (hasattr(X, "name") or hasattr(y, "name")):
        return result
    return result.changed(plot_sample=result.plot_sample.described(X, y))


def as_seed(seed: int | None) -> int:
    if seed is None:
        return int(np.random.default_rng().integers(2**32))
    return whole("seed", seed, 0) % 2**63


def _chosen_start(objective: Objective, trainer: Trainer, seed: int) -> Array:
    model, cost = objective.model, objective.cost
    if cost.link and not structure_of(model).link and (skeleton_of(model).sources >= 0).all():
        raise wrong_outputs(cost, "ends in an affine stage, which can give any number")
    params = sized_start(objective, trainer.initial_params(objective, seed))
    return trainer.warm_start(objective, starts.gentle(objective, params))


def _closed(model: Model, X: Any) -> Model:
    model = model(size_of(X.shape[1:])) if model.is_open else model
    if not model.param_size.dim:
        raise ValueError(f"{brief(model)} has no parameters to fit. Add a stage such as dense(1).")
    return model
