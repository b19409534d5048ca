"""Special functions, interpolation and complex numbers in native code, C and ONNX."""

import numpy as np
import pytest
from exported import run_c, run_onnx
from numpy.testing import assert_allclose
from scipy import special

import catenary as ct

KNOTS = np.linspace(0, 3, 40) ** 2


def everything(x, a):
    plain = [special.erfcx, special.gamma, special.gammaln, special.j0, special.j1, special.i1e]
    z = np.tanh(np.sqrt(a + 1j * x)) / (1j * x) ** a + special.wofz(x + 1j * a)
    return [
        *(f(a * x) for f in plain),
        special.i0(x),
        special.lambertw(abs(x)).real,
        special.voigt_profile(x, a, 0.1),
        special.voigt_profile(x, 0, a),
        np.interp(x, KNOTS, np.cos(KNOTS)),
        z.real,
        z.imag,
    ]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-4)])
@pytest.mark.parametrize("target", ["native", "c", "onnx"])
def test_they_give_what_scipy_gives(target, dtype, tolerance):
    model, params = ct.formula(everything), np.array([0.75], dtype)
    X = np.linspace(-4.9, 19, 33, dtype=dtype)[:, None]
    run = {"c": run_c, "onnx": run_onnx}.get(target)
    found = run(model, params, X) if run else model.predict(params, X, engine="native")
    expected = np.transpose(everything(X[:, 0].astype(float), 0.75))
    assert_allclose(found, expected, tolerance, tolerance / 100)
