"""The exported C function for many rows, against the NumPy engine."""

import platform

import numpy as np
import pytest
from exported import run_c_file

import catenary as ct
from catenary.export.models import export_c

FAST = "-O3 -ffp-contract=fast" + " -march=native" * (platform.machine() == "x86_64")


def exported(model, params, folder):
    path = export_c(model, params, folder / "model.c")
    return lambda X, **options: run_c_file(path, "model", X, many=True, **options)


@pytest.mark.parametrize("dtype, rows", [(np.float32, 131), (np.float64, 1), (np.float64, 33)])
def test_a_network_whose_sizes_leave_remainders(tmp_path, dtype, rows):
    model = ct.mlp(7, [13, 4], 3, ct.tanh) >> ct.softmax
    params, X = model.init(0).astype(dtype), np.random.default_rng(0).normal(size=(rows, 7))
    found = exported(model, params, tmp_path)(X.astype(dtype), optimize=FAST)
    expected = model.predict(params, X.astype(dtype), engine="numpy")
    np.testing.assert_allclose(found, expected, 50 * np.finfo(dtype).eps)


def waves(x, a):
    return [np.sin(a * x), abs(x) ** a, np.exp(-abs(x)), np.log(abs(x) + 1), np.tanh(x)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rare_arguments_are_right_and_change_no_other_row(tmp_path, dtype):
    model, params = ct.formula(waves), np.array([2], dtype)
    run, X = exported(model, params, tmp_path), np.linspace(-9, 9, 70, dtype=dtype)[:, None]
    usual = run(X, optimize=FAST)
    X[[0, 40, 69], 0] = 1e12, 0, -3e9
    found = run(X, optimize=FAST)
    expected = model.predict(params, X, engine="numpy")
    np.testing.assert_allclose(found, expected, 8 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(*(np.delete(y, [0, 40, 69], 0) for y in (found, usual)))


def test_fast_math_does_not_spoil_the_inline_functions(tmp_path):
    model, params, X = ct.formula(waves), np.array([2.0]), np.linspace(1, 9, 5)[:, None]
    found = exported(model, params, tmp_path)(X, optimize="-O2 -ffast-math")
    np.testing.assert_allclose(found, model.predict(params, X, engine="numpy"), 1e-13)


@pytest.mark.parametrize("width, pace", [(3000, "takes 4 at a time"), (5000, "one at a time")])
def test_a_wide_model_takes_fewer_rows_at_a_time(tmp_path, width, pace):
    model, X = ct.mlp(1, [width], 1), np.linspace(-1, 1, 7)[:, None]
    found = exported(model, model.init(0), tmp_path)(X, sanitize=True, optimize="-O0")
    assert pace in (tmp_path / "model.h").read_text()
    np.testing.assert_allclose(found, model.predict(model.init(0), X, engine="numpy"), 1e-11)
