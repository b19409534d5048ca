"""Any Python function as a model, against `curve_fit` and against the traced formula."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import odeint
from scipy.optimize import curve_fit

import catenary as ct
from catenary.models.structure import structure_of

T = np.linspace(0, 5, 60)


def noisy(y):
    return y + np.random.default_rng(0).normal(0, 0.01 * np.ptp(y), np.shape(y))


def decay(t, a, k):
    return a * np.exp(-k * t)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (200, {}),
        (70_000, {}),
        (200, {"validation": 0.2}),
        (200, {"cost": ct.huber(0.1)}),
        (200, {"cost": ct.cost(lambda p, y: p - y * np.log(p))}),
        (200, {"trainer": ct.LBFGS()}),
        (200, {"trainer": ct.Adam(epochs=30, batch_size=64, rate=0.05)}),
    ],
)
def test_a_function_that_mixes_rows_always_gets_them_all(rows, options):
    t = np.linspace(0, 10, rows)

    def lifetime(x, height, k, floor):
        assert np.array_equal(x, t)
        g = np.cumsum(np.exp(-k * x) - np.exp(-k * (x + 1)) * (x > 1) * 2)
        return height * g / g.max() + floor

    y = noisy(lifetime(t, 5, 0.7, 20))
    fit = ct.fit(ct.untraced(lifetime, {"height": 4, "k": 0.6, "floor": 20}), t, y, **options)
    values, covariance = curve_fit(lifetime, t, y, [4, 0.6, 20])
    assert_allclose(fit.params, values, 0.1 if options else 1e-6)
    if not options:
        assert_allclose(fit.covariance, covariance, 1e-4)
        low, high = fit.interval(t, kind="mean")
        assert (low < fit.predict(t)).all() and (fit.predict(t) < high).all()
        pytest.importorskip("matplotlib.pyplot").close(fit.plot())


def peak(x, height, centre, width, floor):
    return height * np.exp(-(((x - centre) / width) ** 2)) + floor


@pytest.mark.parametrize(
    "params",
    [
        [1, 2, 1, 0.5],
        [1e-20, 0, 1e-9, 0],
        [1e20, 1.7e9, 3, 1e3],
        [2, 1e-17, 1, 1e-14],
        [1, 0, 1e12, 1e4],
    ],
)
def test_the_steps_suit_any_units(params):
    x, params = params[1] + params[2] * np.linspace(-3, 3, 31), np.array(params, float)
    found, exact = (f(peak).jacobian(params, x, "all") for f in (ct.untraced, ct.formula))
    assert (abs(found - exact).max(axis=0) <= 1e-7 * abs(exact).max(axis=0)).all()


def test_the_steps_outgrow_the_functions_own_noise():
    model = ct.untraced(lambda t, *p: decay(t, *p).astype(np.float32), {"a": 3, "k": 0.8})
    found, exact = (x.jacobian([3, 0.8], T, "params") for x in (model, ct.formula(decay)))
    assert abs(found - exact).max() < 5e-4


def test_the_function_is_never_called_out_of_bounds():
    def root(t, a, b, c):
        assert a >= 0 and 1 <= b <= 1 + 1e-7 and c == 2
        return a * t + b * t * t + c

    limits = {"a": ct.Param(1, low=0), "b": ct.Param(1, 1, 1 + 1e-7), "c": ct.Param(2, fixed=True)}
    model = ct.untraced(root).with_params(limits)
    assert_allclose(model.jacobian([0, 1, 2], T, "params")[:, 0, :2].T, [T, T * T], 1e-5)
    assert ct.fit(model, T, 2 + T * T - T / 100).values["a"] == 0


def test_in_a_sum_with_an_ode_solver_and_with_math():
    def solved(t, a, k):
        return odeint(lambda y, _: -k * y, a, t)

    def looped(t, a, k):
        return [a * math.exp(-(math.sqrt(k) ** 2) * x) for x in t]

    y = noisy(decay(T, 3, 0.8) + 0.2)
    floor, start = ct.formula(lambda t, c: c), {"a": 1.0, "k": 5.0}
    exact = ct.fit(ct.formula(decay) + floor, T, y, start={"a": 3, "k": 0.8, "c": 0.2})
    for function in (solved, looped):
        fit = ct.fit(model := ct.untraced(function, start) + floor, T, y)
        assert fit.status == "converged" and structure_of(model).is_untraced
        assert_allclose(fit.params, exact.params, 1e-4)
        assert_allclose(fit.standard_errors, exact.standard_errors, 1e-3)


def test_several_inputs_and_outputs():
    def both(x, a, k):
        return [a * x[0], np.exp(-k * x[1])]

    X = np.stack([T, T[::-1]], axis=1)
    y = noisy(np.transpose(both(X.T, 0.2, 0.5)))
    fit = ct.fit(ct.untraced(both, inputs=2), X, y)
    exact = ct.fit(ct.formula(both, inputs=2), X, y, start=[0.2, 0.5])
    assert_allclose(fit.covariance, exact.covariance, 1e-5, 1e-15)
    assert_allclose(fit.interval(X), exact.interval(X), 1e-6)


def test_what_it_cannot_do_is_refused(tmp_path):
    fit = ct.fit(ct.untraced(decay), T, noisy(decay(T, 2, 1)))
    for write in (fit.save, fit.to_c, fit.to_onnx):
        with pytest.raises(TypeError, match="untraced calls a Python function"):
            write(tmp_path / "model.c")
    with pytest.raises(TypeError, match="dual numbers"):
        ct.check_gradient(fit.model)
    assert not list(tmp_path.iterdir())
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(T), fit.predict(T))
    with pytest.raises(ValueError, match="follows a stage with parameters"):
        ct.fit(ct.affine(1, 1) >> ct.untraced(decay), T, T)
    with pytest.raises(ct.SizeError, match="a value for each row"):
        ct.fit(ct.untraced(lambda t, a: a * t[1:]), T, T)
