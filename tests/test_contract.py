"""What every stage, cost and trainer must do. A new stage or cost fails until it has an example."""

import pickle
import warnings

import numpy as np
import pytest
from catalogue import LOSSES, STAGES, kinds_of
from exported import run_c, run_onnx
from numpy.testing import assert_allclose, assert_array_equal
from random_models import random_inputs, random_params

import catenary as ct
from catenary.models.activations import DEFINITIONS
from catenary.training.objective import objective_at
from catenary.training.quadratic import NormalEquations
from catenary.training.trainer import Trainer

ROWS = 19  # more than a vector holds, and a multiple of no vector's width

stages = pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)
losses = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def at_random(model):
    rng = np.random.default_rng(0)
    return random_params(model, rng), random_inputs(model, rng, ROWS)


def agree(found, expected):
    assert_allclose(found, expected, rtol=1e-12, atol=1e-13, strict=True)


def reloaded(fit, X, Y, folder):
    """Checks that a fit comes back from a file and from a pickle, and trains on just the same."""
    fit.save(folder / "fit.safetensors")
    onward = fit.resume(X, Y, 1, engine="numpy").params
    for copy in (ct.load(folder / "fit.safetensors"), pickle.loads(pickle.dumps(fit))):
        assert (copy.model, copy.cost, copy.trainer) == (fit.model, fit.cost, fit.trainer)
        assert_array_equal(copy.predict(X, engine="numpy"), fit.predict(X, engine="numpy"))
        assert_array_equal(copy.resume(X, Y, 1, engine="numpy").params, onward)


def test_every_kind_has_an_example():
    assert kinds_of(ct.Model) == {type(stage.model) for stage in STAGES.values()}
    assert kinds_of(ct.Cost) == {type(loss.cost) for loss in LOSSES.values()}
    assert DEFINITIONS.keys() <= STAGES.keys()


@stages
def test_sizes_and_penalized_positions(stage):
    model = stage.model
    assert (model.param_size, model.input_size, model.output_size) == stage.sizes
    assert model.penalized == stage.penalized
    assert model.init(0).shape == (model.param_size.dim,)
    assert hash(pickle.loads(pickle.dumps(model))) == hash(model)


@stages
def test_values_and_jacobians(stage):
    model, (params, X) = stage.model, at_random(stage.model)
    values = np.array([stage.function(params, x) for x in X])
    slopes = ct.dual_jacobian(model, params, X, "all")
    assert_allclose(ct.numeric_jacobian(model, params, X[0, None], "all"), slopes[:1], 1e-6, 1e-7)
    for engine in ("numpy", "native"):
        agree(model.predict(params, X, engine=engine), values)
        agree(model.jacobian(params, X, "all", engine=engine), slopes)


@stages
def test_training_and_saving(stage, tmp_path):
    model = stage.model >> ct.dense(1)
    model = model if model.predictor.index_columns else ct.dense(model.input_size)(2) >> model
    _, X = at_random(model)
    options = {"trainer": ct.Adam(epochs=2, batch_size=8), "X": X, "y": X[:, 0]}
    plain, native = (ct.fit(model, engine=engine, **options) for engine in ("numpy", "native"))
    assert_allclose(native.predict(X, engine="numpy"), plain.predict(X, engine="numpy"), 1e-7, 1e-7)
    reloaded(plain, X, X[:, 0], tmp_path)


@stages
def test_export_to_c(stage):
    model, (params, X) = stage.model, at_random(stage.model)
    values, slopes = run_c(model, params, X, jacobian=True, optimize="-O0")
    agree(values, model.predict(params, X, engine="numpy"))
    agree(slopes, model.jacobian(params, X, engine="numpy"))


@stages
def test_export_to_onnx(stage):
    model, (params, X) = stage.model, at_random(stage.model)
    expected = model.predict(params, X, engine="numpy")
    assert_allclose(run_onnx(model, params.astype(np.float32), X), expected, 1e-5, 1e-5)


@losses
def test_costs(loss, tmp_path):
    (cost, model, targets, function), (params, X) = loss, at_random(loss.model)
    Y, strength = targets(np.random.default_rng(1), ROWS), cost.split_penalty()[1]

    def plain(params):
        f = model.predict(params, X, engine="numpy")
        mean = np.mean([np.sum(function(*pair)) for pair in zip(f, Y, strict=True)])
        return mean + strength * np.mean(params[model.penalized] ** 2)

    steps = 1e-6 * np.eye(len(params))
    gradient = cost.gradient(model, params, X, Y, engine="numpy")
    assert_allclose(gradient, [(plain(params + h) - plain(params - h)) / 2e-6 for h in steps], 1e-6)
    agree(cost.gradient(model, params, X, Y, engine="native"), gradient)
    for engine in ("numpy", "native"):
        agree(cost.value(model, params, X, Y, engine=engine), plain(params))
    assert ct.check_gradient(model, cost, engine="numpy") < 1e-12
    fit = ct.fit(model, X, Y, cost=cost, trainer=ct.Adam(epochs=2), engine="numpy")
    reloaded(fit, X, Y, tmp_path)


@pytest.mark.parametrize("kind", sorted(kinds_of(Trainer), key=str), ids=lambda x: x.__name__)
def test_trainers(kind, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 2))
    y = X @ [1, -2] + rng.normal(size=ROWS)
    best = np.linalg.lstsq(np.column_stack([X, np.ones(ROWS)]), y, rcond=None)[0]
    for engine in ("numpy", "native"):
        fit = ct.fit(ct.dense(1), X, y, trainer=kind(), engine=engine)
        assert_allclose(fit.params, best, atol=1e-3)
    with warnings.catch_warnings(action="ignore", category=ct.ConvergenceWarning):
        reloaded(fit, X, y, tmp_path)


@losses
def test_the_gauss_newton_matrix_of_a_linear_model_is_its_hessian(loss):
    (cost, model, targets, _), (params, X) = loss, at_random(loss.model)
    Y = targets(np.random.default_rng(1), ROWS)
    objective, _ = objective_at(cost, model, params, X, Y, None, "numpy")
    hessian = [
        (objective.value_and_gradient(params + h)[1] - objective.value_and_gradient(params - h)[1])
        for h in 1e-6 * np.eye(len(params))
    ]
    assert_allclose(NormalEquations(objective, params).matrix, np.array(hessian) / 2e-6, 1e-6, 1e-7)
