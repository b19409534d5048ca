"""`fit` with `x_sigma` or `noise_covariance`: an ordinary fit first, and then the restated one."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from catenary.data import reading
from catenary.data.examples import Examples
from catenary.data.input_errors import read_x_sigma
from catenary.data.noises import Noises
from catenary.data.pairing import Headers, paired
from catenary.engines.inputs import FLOAT64
from catenary.engines.kernel import read_rows
from catenary.engines.tied_rows import is_tied
from catenary.errors import ConvergenceWarning
from catenary.fitting.restated import correlated, orthogonal
from catenary.fitting.restated.problem import Problem
from catenary.graph.primitives import Array
from catenary.models.costs import Cost, as_cost, squared_error
from catenary.models.model import Model
from catenary.models.structure import structure_of
from catenary.record import FitRecord
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
from catenary.training.trainer import State
from catenary.training.units import Units
from catenary.uncertainty.record import Noise

_POOR = 4  # a reduced chi-square from which the first fit's doubts still count


class Data(NamedTuple):
    """Checked examples in memory, with any `x_sigma` or covariance. That also sets the weights."""

    examples: Examples
    x_sigma: Array | None = None
    covariance: Array | None = None

    def restated(self, model: Model, strength: float) -> Problem:
        if self.x_sigma is not None:
            return orthogonal.problem(model, self.examples, self.x_sigma, strength)
        assert self.covariance is not None
        return correlated.problem(model, self.examples, self.covariance, strength)


def read_data(
    model: Model,
    cost: Cost,
    classes: Array | None,
    headers: Headers,
    X: Any,
    y: Any,
    noises: Noises,
) -> Data:
    noises.check()
    given = paired(headers, X, y, *noises[:2], load=True)
    examples = reading.examples_of(model, cost, FLOAT64, classes, *given)
    rows = examples.X if is_tied(examples.X) else read_rows(examples.X, slice(None), FLOAT64)
    examples = Examples(rows, np.asarray(examples.Y, float), examples.weights)
    if noises.x_sigma is not None:
        return Data(examples, read_x_sigma(noises.x_sigma, X, headers, rows.shape))
    if noises.noise_covariance is None:
        return Data(examples)
    covariance = correlated.read_covariance(noises.noise_covariance, examples.Y)
    weights = 1 / covariance.diagonal().reshape(examples.Y.shape)
    return Data(replace(examples, weights=weights), covariance=covariance)


def fitted(
    fit: Callable[..., Any],
    model: Model,
    headers: Headers,
    X: Any,
    y: Any,
    noises: Noises,
    options: dict[str, Any],
) -> Any:
    """`options` are the other arguments of `fit`."""
    base, strength = as_cost(options["cost"] or squared_error).split_penalty()
    if base != squared_error or options["validation"] is not None:
        raise ValueError(f"{noises.method} goes with squared error, and without validation.")
    data = read_data(model, base, None, headers, X, y, noises)
    problem, weights = data.restated(model, strength), data.examples.weights
    assert weights is not None
    rows = problem.objective.examples
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        sigma = weights**-0.5 if noises.sigma is None else noises.sigma
        first: FitRecord = fit(model, X, y, sigma=sigma, **options | {"callback": None})
        options |= {"start": first.params, "trainer": options["trainer"] or LevenbergMarquardt()}
        second: FitRecord = fit(problem.objective.model, rows.X, rows.Y, sigma=1.0, **options)
    found, outputs = second.uncertainty, model.output_size.dim
    is_poor = dict(found.goodness).get("reduced chi-square", 0) > _POOR
    if message := second.message or first.message * is_poor:
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    assert first.plot_sample is not None
    return replace(
        first,
        **{x: getattr(second, x) for x in ("params", "trainer", "history", "status")},
        message=message,
        units=Units(),
        state=State(second.state.params, second.state.seed, second.state.epoch),
        uncertainty=found._replace(
            noise=found.noise and Noise(np.ones(outputs), np.zeros(outputs)),
            scores=(),
            variances=(),
            band_root=None,
            usual_weight=first.uncertainty.usual_weight,
            bands=found.bands and not structure_of(model).is_network,
        ),
        plot_sample=first.plot_sample.described(X, y, data.x_sigma),
        method=noises.method,
    )
