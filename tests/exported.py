"""Runs exported models as their users would: C through gcc, and ONNX through ONNX Runtime."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from catenary.export.models import export_c, export_onnx

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]

# The arrays are on the heap, at their exact sizes, so that the sanitizer sees any overrun.
MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "exported.h"

int main(int count, char **words)
{{
    const size_t A = {NAME}_INPUTS, B = {NAME}_OUTPUTS, size = sizeof({T});
    {T} *x_ = malloc(A * size), *y_ = malloc(B * size), *J_ = malloc(A * B * size);
    const size_t N = (size_t)atoi(words[count - 1]);
    {T} *X_ = malloc(N * A * size), *Y_ = malloc(N * B * size);
    if (fread(X_, size, N * A, stdin) != N * A) return 1;
    {name}_rows(NULL, NULL, 0);
    {name}_rows(X_, Y_, N);
    fwrite(Y_, size, N * B, stdout);
    for (size_t row = 0; row != N; row++) {{
        for (size_t i = 0; i != A; i++) x_[i] = X_[row * A + i];
        {name}(x_, y_);
        fwrite(y_, size, B, stdout);
#if {jacobian}
        for (size_t i = 0; i != B; i++) y_[i] = -12345;
        {name}_jacobian(x_, y_, J_);
        fwrite(y_, size, B, stdout);
        fwrite(J_, size, A * B, stdout);
#endif
    }}
    free(x_), free(y_), free(J_), free(X_), free(Y_);
    return 0;
}}
"""


def gcc(*arguments):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    done = subprocess.run(["gcc", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@functools.lru_cache(maxsize=8)  # one program serves the tests of both its functions
def _output_of(source, header, fields, flags, rows, count):
    with tempfile.TemporaryDirectory() as folder:
        main, exported, program = (Path(folder, x) for x in ("main.c", "exported.c", "main"))
        exported.write_bytes(source)
        exported.with_suffix(".h").write_bytes(header)
        main.write_text(MAIN.format(**dict(fields)))
        gcc(*flags, main, exported, "-lm", "-o", program)
        done = subprocess.run([program, str(count)], input=rows, capture_output=True)
    assert done.returncode == 0 and not done.stderr, done.stderr.decode()
    return done.stdout


def run_c_file(path, name, X, *, jacobian=False, sanitize=False, optimize="-O1", many=False):
    """The outputs `(n, B)` for rows `X` of the file's type; with `jacobian`, also `(n, B, A)`.

    They are those of the function for one row or, with `many`, of that for all of them.
    """
    path, real = Path(path), "float" if X.dtype == np.float32 else "double"
    fields = {"name": name, "NAME": name.upper(), "T": real, "jacobian": int(jacobian)}
    files = path.read_bytes(), path.with_suffix(".h").read_bytes()
    flags = *STRICT, *optimize.split(), *SANITIZERS * sanitize
    out = np.frombuffer(_output_of(*files, (*fields.items(),), flags, X.tobytes(), len(X)), X.dtype)
    outputs = len(out) // len(X) // (2 + jacobian * (1 + X.shape[1]))
    together, out = (x.reshape(len(X), -1) for x in np.split(out, [len(X) * outputs]))
    if many:
        return together
    loose = np.finfo(X.dtype).eps ** 0.5
    np.testing.assert_allclose(together, out[:, :outputs], loose, loose)
    if not jacobian:
        return out
    y, again, J = np.split(out, [outputs, 2 * outputs], axis=1)
    tolerance = 1000 * np.finfo(X.dtype).eps
    np.testing.assert_allclose(again, y, rtol=tolerance, atol=tolerance)
    return y, J.reshape(len(X), outputs, X.shape[1])


def run_c(model, params, X, *, jacobian=False, sanitize=False, optimize="-O1"):
    """As `model.predict` on rows, or with `jacobian`, that and `model.jacobian`."""
    X = np.asarray(X, params.dtype).reshape(len(X), model.input_size.dim)
    with tempfile.TemporaryDirectory() as folder:
        path = export_c(model, params, Path(folder, "model.c"), jacobian=jacobian)
        return run_c_file(path, "model", X, jacobian=jacobian, sanitize=sanitize, optimize=optimize)


def onnx_session(path):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    onnx.checker.check_model(str(path), full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def run_onnx_file(path, X):
    """The outputs `(n, B)` for rows `X` of the file's type."""
    session = onnx_session(path)
    (y,) = session.run(["y"], {"x": X})
    assert y.dtype == X.dtype and session.get_outputs()[0].shape == ["batch", y.shape[1]]
    return y


def run_onnx(model, params, X):
    """As `model.predict` on rows."""
    pytest.importorskip("onnx")
    X = np.asarray(X, params.dtype).reshape(len(X), model.input_size.dim)
    with tempfile.TemporaryDirectory() as folder:
        return run_onnx_file(export_onnx(model, params, Path(folder, "model.onnx")), X)
