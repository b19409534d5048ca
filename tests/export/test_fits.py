"""Fits and models as users export them."""

import re
import subprocess

import numpy as np
import pytest
from exported import STRICT, gcc, onnx_session, run_c, run_c_file, run_onnx, run_onnx_file
from random_models import random_inputs, random_model, random_params

import catenary as ct
from catenary.export.c.text import identifier
from catenary.export.models import export_c, export_onnx

HOSTILE = [
    "*/ #error broke out /*",
    "*\\\n/ #error spliced",
    "*??/\n/ #error trigraph",
    "ends in a backslash \\",
    "\r#error return\x00\x0c\u2028\u202e\ud800",
    "/*/ {name} %s température",
    "*" * 95 + "/" * 5000,
]


@pytest.fixture(scope="module")
def regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) * [1, 100, 0.01] + [0, 5000, 0]
    Y = np.column_stack([1000 + 50 * np.tanh(X[:, 0]), 1e-3 * (X[:, 1] - 5000)])
    return ct.fit(ct.mlp(3, [8], 2, ct.gelu), X, Y, trainer=ct.Adam(epochs=5)), X


def test_a_scaled_regressor_with_two_outputs_in_c(regression, tmp_path):
    fit, X = regression
    path = fit.to_c(tmp_path / "file.c", name="yield_of", jacobian=True)
    y, J = run_c_file(path, "yield_of", X, jacobian=True, sanitize=True)
    np.testing.assert_allclose(y, fit.predict(X), 1e-12, 1e-12, strict=True)
    np.testing.assert_allclose(J, fit.jacobian(X), 1e-10, 1e-12, strict=True)


@pytest.mark.parametrize("dtype, tolerance", [(None, 1e-12), (np.float32, 1e-5)])
def test_a_scaled_regressor_with_two_outputs_in_onnx(regression, tmp_path, dtype, tolerance):
    pytest.importorskip("onnx")
    fit, X = regression
    y = run_onnx_file(fit.to_onnx(tmp_path / "model.onnx", dtype), X.astype(dtype))
    assert y.shape == (200, 2)
    np.testing.assert_allclose(y, fit.predict(X), tolerance, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("seed, dtype", [(0, np.float64), (1, np.float64), (2, np.float32)])
def test_random_compositions(seed, dtype):
    rng = np.random.default_rng(seed)
    model = ct.parallel(*[random_model(6 * seed + k) for k in range(6)])
    params, X = random_params(model, rng).astype(dtype), random_inputs(model, rng, 7).astype(dtype)
    y, J = run_c(model, params, X, jacobian=True, sanitize=True, optimize="-O0")
    tolerances = [1000 * np.finfo(dtype).eps] * 2
    np.testing.assert_allclose(y, model.predict(params, X, engine="numpy"), *tolerances)
    np.testing.assert_allclose(J, model.jacobian(params, X, engine="numpy"), *tolerances)
    np.testing.assert_allclose(run_onnx(model, params, X), y, *tolerances)


def test_an_index_outside_an_embedding_gives_nan():
    model = ct.embedding(3, 4) >> ct.dense(20) >> ct.relu >> ct.dense(2) >> ct.softmax
    params, X = model.init(0).astype(np.float32), [[2], [3], [-1], [0.5], [np.nan]]
    for y in (run_c(model, params, X, sanitize=True), run_onnx(model, params, X)):
        assert np.isfinite(y[0]).all() and np.isnan(y[1:]).all()


def test_the_source_is_loops_over_constants_and_its_stack_is_as_stated(tmp_path):
    model = ct.mlp(20, [300, 40], 3, ct.tanh) >> ct.softmax
    path = export_c(model, model.init(0), tmp_path / "net", jacobian=True)
    source = path.read_text()
    assert re.findall("#include (.*)", source) == ["<math.h>", "<stddef.h>", "<stdint.h>"]
    assert len(source[source.rindex("void net(") :].splitlines()) < 600
    gcc(*STRICT, "-O2", "-fno-pic", "-fstack-usage", "-c", path, "-o", tmp_path / "net.o")
    stated = [int(n.replace(",", "")) for n in re.findall(r"([\d,]+) bytes of stack", source)]
    used = dict(
        re.findall(r":(net|net_rows|net_jacobian)\t(\d+)", (tmp_path / "net.su").read_text())
    )
    for claim, name in zip(stated, ("net", "net_rows", "net_jacobian"), strict=True):
        assert claim / 2 < int(used[name]) <= claim + 256
    symbols = subprocess.run(["nm", tmp_path / "net.o"], capture_output=True, text=True).stdout
    assert not re.search(r" [bBdDC] |alloc", symbols)


def test_two_models_link_into_one_program(tmp_path):
    model = ct.affine(1, 1) >> ct.relu
    paths = [export_c(model, [k, 0], tmp_path / f"{name}.c") for k, name in ((2, "a"), (3, "b"))]
    (tmp_path / "main.c").write_text(
        '#include "a.h"\n#include "b.h"\n#include "a.h"\n'
        "int main(void) { double x = 1, y, z; a(&x, &y); b(&y, &z); return (int)z; }\n"
    )
    gcc(*STRICT, tmp_path / "main.c", *paths, "-o", tmp_path / "main")
    assert subprocess.run([tmp_path / "main"]).returncode == 6


def test_hostile_text_stays_text(tmp_path):
    model = ct.affine(1, 1).named("*/ oops")
    path = export_c(model, [2, 1], tmp_path / '9 "lives"??\n*.c', notes=HOSTILE)
    np.testing.assert_array_equal(run_c_file(path, "model_9_lives", np.ones((1, 1))), [[3]])
    assert "température" in path.with_suffix(".h").read_text(encoding="utf-8")
    pytest.importorskip("onnx")
    session = onnx_session(export_onnx(model, [2, 1], tmp_path / "model.onnx", notes=HOSTILE))
    assert len(session.get_modelmeta().description.splitlines()) == 1 + len(HOSTILE)


def test_a_fit_says_what_its_columns_and_classes_are(tmp_path):
    frame = pytest.importorskip("pandas").DataFrame({"age */": [0.0, 1, 2], "mass": [1.0, 0, 1]})
    for model, y, line in [
        (ct.affine(2, 1) >> ct.logistic, "aba", "y[0]: the probability of 'b', against 'a'"),
        (ct.affine(2, 3) >> ct.softmax, "cab", "y[2]: the probability of 'c'"),
    ]:
        fit = ct.fit(model, frame, list(y), trainer=ct.Adam(epochs=1))
        header = fit.to_c(tmp_path / "model.c").with_suffix(".h").read_text()
        assert "x[0]: 'age *\\/'" in header and "x[1]: 'mass'" in header and line in header


@pytest.mark.parametrize(
    "name", ["", "9a", "a-b", "f(){}", "a\n", "é", "_a", "a__b", "int", "class", "expf", "y1", 3]
)
def test_a_bad_name_is_refused_before_anything_is_written(tmp_path, name):
    with pytest.raises(ValueError, match="name is"):
        export_c(ct.affine(1, 1), [1, 0], tmp_path / "model.c", name)
    assert not list(tmp_path.iterdir())


def test_any_file_name_gives_a_function_name_that_compiles(tmp_path):
    stems = ["exp", "main", "gamma", "time", "index", "printf", "NAN", "M", "M_PI", "float_t", "x"]
    stems += ["sums", "t0", "é", "a" * 200, "my-model.v2", "double", "y0", "isnan", "1"]
    model = ct.affine(2, 2) >> ct.softplus
    paths = [export_c(model, np.ones(6), tmp_path / f"{stem}.c", jacobian=True) for stem in stems]
    for standard in ("-std=c99", "-std=gnu17"):
        gcc(*STRICT, standard, "-fsyntax-only", *paths)
    assert [identifier(None, stem) for stem in ("my-model.v2", "exp")] == [
        "my_model_v2",
        "exp_model",
    ]


def test_other_mistakes_say_what_to_do(tmp_path):
    model = ct.affine(1, 1)
    with pytest.raises(ValueError, match="header's name"):
        export_c(model, [1, 0], tmp_path / "model.h")
    with pytest.raises(ValueError, match="float32 or float64"):
        export_onnx(model, [1, 0], tmp_path / "model.onnx", np.float16)
    with pytest.raises(ValueError, match="too large for float32"):
        export_onnx(model, [1e300, 0], tmp_path / "model.onnx", np.float32)
