"""NaN or infinity in one output stays out of the other outputs' rows of the Jacobian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import catenary as ct
from catenary.engines.inference import jacobian_graph
from catenary.graph import products

ROOT = ct.pointwise(np.sqrt)
PICK = np.array([[1.0, 0], [0, 2], [0, 3]])


def of_two(function):
    return ct.formula(function, {"a": 2.0, "b": 3.0}, 2)


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize(
    ("model", "x", "row", "expected"),
    [
        (of_two(lambda x, a, b: [a * x[0], (b * x) @ np.sqrt(x)]), [4, -1], 0, [4, 0, 2, 0]),
        (of_two(lambda x, a, b: [a * x[0], np.dot(b * x, 1 / x)]), [4, 0], 0, [4, 0, 2, 0]),
        (of_two(lambda x, a, b: [a * x[0], (b * x) @ x**4]), [4, 1e100], 0, [4, 0, 2, 0]),
        # More outputs than columns, which takes the forward mode.
        (of_two(lambda x, a, b: a * (PICK @ np.sqrt(x))), [0, 4], 1, [4, 0, 0, 1]),
        (
            of_two(lambda x, a, b: np.stack([x, np.log(x)]) @ np.stack([a, b])),
            [4, -1],
            0,
            [4, -1, 2, 3],
        ),
        ((ROOT(1) >> ct.dense(1)) | of_two(lambda x, a, b: a * x[0]), [-1, 4, 1], 1, None),
    ],
)
def test_the_other_rows_are_finite(model, x, row, expected, engine):
    expected = expected or [0, 0, 4, 0, 0, 2, 0]
    found = model.jacobian(model.init(), x, "all", engine=engine)
    assert not np.isfinite([*found.ravel(), *model.predict(model.init(), x)]).all()
    assert_allclose(found[row], expected)
    assert_allclose(ct.dual_jacobian(model, model.init(), x, "all")[row], expected)


@pytest.mark.parametrize("activation", [ct.relu, ct.tanh, ct.gelu, ct.silu, ct.softplus], ids=repr)
@pytest.mark.parametrize("outputs", [2, 9])
def test_a_network_keeps_its_ordinary_products(activation, outputs, monkeypatch):
    model = ct.mlp(3, [8, 8], outputs, activation=activation)
    graph = jacobian_graph(model.graph, "all")
    monkeypatch.setattr(products, "at_risk", lambda graph: set())
    assert graph == jacobian_graph(model.graph, "all")
