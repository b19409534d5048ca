"""Complex arithmetic in formulas, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import catenary as ct
from catenary.graph.complex_functions import ENTRYWISE

X = np.random.default_rng(0).uniform(-2, 2, (20, 2))
POLES = np.array([1 + 2j, -0.5j, 3])
BINARY = ("add", "subtract", "multiply", "divide", "power", "float_power")


def check(function, rows=X, tolerance=2e-13):
    model = ct.formula(lambda x: function(*x), inputs=2)
    expected = np.array([np.ravel(function(*row)) for row in rows])
    found = model.predict([], rows, engine="numpy")
    assert found.dtype.kind == expected.dtype.kind.replace("b", "f")
    assert_allclose(found, expected, tolerance, 1e-300)
    return model


@pytest.mark.parametrize("name", ENTRYWISE)
def test_each_entrywise_function_with_each_part_absent(name):
    f = getattr(np, name, None) or getattr(special, name)
    forms = [lambda a, b: a + 1j * b, lambda a, b: 1j * a, lambda a, b: b + 0j]
    others = [lambda a, b: b - 1j * a * a, lambda a, b: 2.5j, lambda a, b: a, lambda a, b: -3]
    for first in forms:
        for second in others if name in BINARY else [None]:

            def function(a, b, first=first, second=second):
                return f(first(a, b), second(a, b)) if second else f(first(a, b))

            model = check(function)
            slopes = model.jacobian([], X[0], engine="numpy")
            assert_allclose(slopes, ct.numeric_jacobian(model, [], X[0]), 1e-6, 1e-7)


def accumulated(a, b):
    total = np.zeros_like(a * POLES.real)
    total = total + 1j * b
    same = total
    total += a
    total *= POLES
    return same


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.sum(a / (b - POLES)),
        lambda a, b: np.prod(a - POLES) / np.polyval([1, b, 2j], 1j * a),
        lambda a, b: [a, 1j * b, 2j],
        lambda a, b: np.array([[a, 1j], [b, a * 1j]]) @ np.array([b, a], complex),
        lambda a, b: np.where(a > 0, 1j * b, a),
        lambda a, b: np.interp(a, [-1, 0, 1], POLES),
        lambda a, b: np.stack([a * POLES, b * POLES.real]).T[1:].mean(axis=0).conj(),
        lambda a, b: (z := 2 ** (a + 1j * b)).real * z.imag + np.angle(z, deg=True),
        lambda a, b: np.sqrt(a.astype(complex)),
        lambda a, b: np.tanh(900 * (a + 1j * b)).real + 1 / np.cosh(200 * a + 1j * b),
        lambda a, b: (a + 1j * b) * 1e200 / ((b - 2j) * 1e200),
        accumulated,
    ],
)
def test_arrays_and_extremes(function):
    check(function)


def test_functions_written_for_all_rows_mean_the_same():
    def debye(w, sizes, times):
        return (sizes / (1 + 1j * w[:, None] * times)).sum(axis=1)

    w, values = np.geomspace(0.1, 10, 7), {"sizes": np.array([1.0, 2]), "times": np.array([3.0, 4])}
    model = ct.formula(debye, values)
    assert_allclose(model.predict(model.init(), w)[:, 0], debye(w, **values))
    both = model * ct.formula(lambda w, delay: np.exp(-1j * w * delay)) + model
    assert_allclose(both.predict(both.init(), w)[:, 0], debye(w, **values) * (np.exp(-1j * w) + 1))
    real = ct.formula(lambda w, c: c * w)
    mixed = real - real * model
    assert_allclose(mixed.predict(mixed.init(), w)[:, 0], w - w * debye(w, **values))


def test_costs_and_pointwise_functions_must_end_real():
    with pytest.raises(ct.TraceError, match="must return real numbers"):
        ct.pointwise(lambda x: 1j * x)
