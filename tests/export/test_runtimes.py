"""Exports beside what their hosts already do: ONNX Runtime's optimizer, and the C library."""

import numpy as np
import pytest
from exported import STRICT, gcc, run_onnx

import catenary as ct
from catenary.export.c.text import identifier

WEIGHTS = np.array([[0.3, 0.7], [1.1, -0.2]])
NEARLY_NEUTRAL = {
    "x + tiny": lambda x, a: np.log(x + 1e-300),
    "tiny + x": lambda x, a: np.log(1e-300 + x),
    "x - tiny": lambda x, a: np.log(abs(x - 1e-300)),
    "tiny - x": lambda x, a: np.log(abs(1e-300 - x)),
    "x + 0": lambda x, a: 1 / (-x + 0 * a),
    "x * c": lambda x, a: np.exp(x * (1 + 5e-8)),
    "c * x": lambda x, a: np.exp((1 - 1e-8) * x),
    "x / c": lambda x, a: np.exp(x / (1 + 2e-8)),
    "c / x": lambda x, a: np.exp((1 + 2e-8) / x),
    "a parameter": lambda x, a: np.exp(a * x[0]),
    "a mask": lambda x, a: np.log((x > 1) * a + 1e-300),
    "a bias": lambda x, a: np.log(abs(x @ WEIGHTS + 1e-300)),
    "a scaled product": lambda x, a: np.exp((x * a) @ WEIGHTS * 0.1),
    "an epsilon": lambda x, a: (x - x.mean()) / np.sqrt(((x - x.mean()) ** 2).mean() + 1e-50),
}


@pytest.mark.parametrize("case", NEARLY_NEUTRAL)
def test_onnx_keeps_constants_that_round_to_0_or_1_in_float32(case):
    model, params = ct.formula(NEARLY_NEUTRAL[case], {"a": 1.0}, inputs=2), np.array([1 + 5e-8])
    X = np.array([[0, 0], [1, 2], [3, 0.5]])
    expected = model.predict(params, X, engine="numpy").reshape(len(X), -1)
    np.testing.assert_allclose(run_onnx(model, params, X), expected, rtol=1e-14)


TAKEN = "select iszero issubnormal fadd sinf32 link pause sleep poll stat getline daylight uint I"


def test_names_that_the_c_library_takes_are_refused_or_adjusted(tmp_path):
    headers = ["complex", "math", "poll", "stdio", "stdlib", "sys/stat", "time", "unistd"]
    lines = [f"#include <{header}.h>" for header in headers]
    for name in TAKEN.split():
        with pytest.raises(ValueError, match="name is"):
            identifier(name, "model")
        lines.append(f"void {identifier(None, name)}(const double *x, double *y);")
    (tmp_path / "all.c").write_text("\n".join(lines) + "\n")
    gcc(*STRICT, "-D_GNU_SOURCE", "-fsyntax-only", tmp_path / "all.c")


@pytest.mark.parametrize("name", ["step", "stress", "sigmoid", "state", "offset", "error", "f"])
def test_names_that_only_resemble_them_are_kept(name):
    assert identifier(name, "model") == identifier(None, name) == name
