"""The cases of reference.json, on both engines."""

import json
import operator
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import catenary as ct

REFERENCE = json.loads((Path(__file__).parents[1] / "reference.json").read_text())
COSTS = {"squared": ct.squared_error, "logistic": ct.logistic_error}

pytestmark = pytest.mark.parametrize("engine", ["numpy", "native"])


def size_of(written):
    if isinstance(written, int):
        return ct.Size(written)
    combine = {"+": operator.add, "*": operator.mul}[written[0]]
    return combine(*map(size_of, written[1:]))


def model_of(case):
    return ct.chain(*(getattr(ct, name)(*map(size_of, sizes)) for name, *sizes in case["stages"]))


def agree(found, expected):
    assert_allclose(found, np.array(expected), rtol=0, atol=1e-12, strict=True)


@pytest.mark.parametrize("case", REFERENCE["models"])
def test_models(case, engine):
    model, theta, rows = model_of(case), case["theta"], [case["x"]] * 2
    assert model.param_size == size_of(case["param_size"])
    agree(model.predict(theta, rows[:1], engine=engine), [case["value"]])
    agree(model.predict(theta, rows, engine=engine), [case["value"]] * 2)
    agree(model.jacobian(theta, rows, "all", engine=engine), [case["jacobian"]] * 2)
    agree(ct.dual_jacobian(model, theta, rows[:1], "all"), [case["jacobian"]])


@pytest.mark.parametrize("case", REFERENCE["costs"] + REFERENCE["regularized"])
def test_costs(case, engine):
    model, cost = model_of(case), COSTS[case["cost"]]
    if "lambda" in case:
        cost = ct.regularize(cost, case["lambda"])
        assert model.penalized == case["regularized"]
    arguments = model, case["theta"], case["X"], case["Y"]
    agree(cost.value(*arguments, engine=engine), case["value"])
    agree(cost.gradient(*arguments, engine=engine), case["gradient"])


@pytest.mark.parametrize("case", REFERENCE["descent"] + REFERENCE["converged"])
def test_descent(case, engine):
    model, cost, X, Y = model_of(case), COSTS[case["cost"]], case["X"], case["Y"]
    tolerance = case.get("tolerance")
    steps, status = (None, "converged") if tolerance else (case["updates"], "limit")

    def gradient(params):
        return cost.gradient(model, params, X, Y, engine=engine)

    trainer = ct.GradientDescent(case["rate"], steps, tolerance=tolerance)
    for result in (
        ct.descend(gradient, case["theta"], case["rate"], steps=steps, tolerance=tolerance),
        ct.fit(model, X, Y, cost=cost, trainer=trainer, start=case["theta"], engine=engine),
    ):
        agree(result.params, case["result"])
        assert result.status == status
