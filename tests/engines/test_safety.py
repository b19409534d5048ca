"""Nothing unchecked reaches native code, and native code stays within its arrays."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import catenary as ct
from catenary.engines.choice import prepare
from catenary.engines.kernel import NoiseKey, Steps
from catenary.engines.native.runtime.direct import direct_kernel
from catenary.engines.shuffling import Shuffles
from catenary.graph import ops
from catenary.graph.tracing import per_example, shared, trace

FLOAT64 = np.dtype(np.float64)
HERE = Path(__file__).parent


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_kernels_touch_nothing_outside_their_arrays():
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path])}
    environment["CATENARY_CACHE"] = ""  # since it changes how the kernels are written
    command = [sys.executable, str(HERE / "guarded.py"), "0", "6"]  # each type with each tile
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-50:] + result.stderr


@pytest.fixture(scope="module")
def kernel():
    graph = trace(
        lambda p, x, y: (ops.total(p * x), ops.total(y)), shared(3), per_example(3), per_example()
    )
    update = trace(lambda g, p, rate: p - rate * g, per_example(), per_example(), shared())
    return prepare(graph, FLOAT64, 4, engine="native", update=update)


@pytest.mark.parametrize("shapes", [[2, (4, 3), 4], [3, (4, 2), 4], [3, (4, 3), 5], [3, 3, 3]])
def test_arguments_of_the_wrong_shape_are_refused(kernel, shapes):
    with pytest.raises(ct.SizeError):
        kernel([np.zeros(shape) for shape in shapes])


@pytest.mark.parametrize(
    "fault",
    [
        {"order": np.array([0, 1, 2, 4])},
        {"order": np.array([0, 1, -1, 3])},
        {"order": np.arange(4, dtype=np.int32)},
        {"order": np.arange(3)},
        {"starts": np.array([-1])},
        {"starts": np.array([1])},
        {"counts": np.array([0])},
        {"table": np.ones((1, 2))},
        {"shuffles": Shuffles.of(5, 0, range(1))},
        {"shuffles": Shuffles.of(4, 0, range(1)), "starts": np.array([4])},
        {"shuffles": Shuffles.of(4, 0, range(2)), "starts": np.array([1])},
        {"shuffles": Shuffles(4, np.zeros((1, 3), np.int32))},
    ],
    ids="-".join,
)
def test_steps_outside_the_data_are_refused(kernel, fault):
    steps = Steps(None, np.array([0]), np.array([4]), np.ones((1, 1)), NoiseKey())
    data, params = [np.ones((4, 3)), np.ones(4)], np.ones(3)
    with pytest.raises((ct.SizeError, IndexError)):
        kernel.training(data, [params], [])(steps._replace(**fault))
    assert kernel.training(data, [params], [])(steps) == [4]
    assert params.tolist() == [-3, -3, -3]


def test_the_direct_kernel_declines_whatever_it_cannot_read():
    run = direct_kernel(ct.affine(3, 2).graph, FLOAT64, 1)
    good = [np.ones(8), np.ones(3), np.zeros(2)]
    misaligned = np.frombuffer(bytes(25), FLOAT64, offset=1)
    faults = [
        *[
            (k, x)
            for k in range(3)
            for x in (None, good[k].tolist(), np.array(1.0), np.ma.array(good[k]))
        ],
        *[(k, good[k].astype(kind)) for k in range(3) for kind in ("f4", ">f8", "i8")],
        *[
            (k, x)
            for k in range(3)
            for x in (good[k][1:], np.tile(good[k], 2), np.tile(good[k], 2)[::2])
        ],
        (1, misaligned),
        (1, np.array([1, np.inf, 1])),
        (2, np.frombuffer(bytes(16))),
    ]
    for k, bad in faults:
        assert run(*good[:k], bad, *good[k + 1 :]) is False
    assert run(*good[:2]) is False
    assert not good[2].any()
    assert run(*good) is True
    assert good[2].tolist() == [4, 4]


@pytest.mark.parametrize("rows", [1, 40, 60_000])
def test_a_warm_prediction_still_refuses_bad_input(rows):
    model = ct.mlp(5, [30], 1, ct.tanh)
    params, X = model.init(), np.ones((rows, 5))
    model.predict(params, X)
    with pytest.raises(ct.SizeError):
        model.predict(params[None], X)
    with pytest.raises(ct.DataError, match="params"):
        model.predict(params * np.nan, X)
    X[-1, 3] = np.inf  # which tanh would turn into a finite answer
    with pytest.raises(ct.DataError, match=f"row {rows - 1}, column 3"):
        model.predict(params, X)


def test_a_warm_call_refuses_a_bad_index_that_leaves_no_trace_in_the_output():
    model = ct.embedding(3, 2) >> ct.pointwise(lambda x: np.where(x > 0, x, 0))
    for call in (model.predict, lambda *given: model.jacobian(*given, "params")):
        call(model.init(), np.array([[1.0]]))
        with pytest.raises(ct.DataError, match="row 0, column 0"):
            call(model.init(), np.array([[7.0]]))


def _mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def _read_only(X, folder):
    X.flags.writeable = False
    return X


FORMS = {
    "strided": lambda X, _: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X, _: X[::-1].copy()[::-1],
    "fortran": lambda X, _: np.asfortranarray(X),
    "read-only": _read_only,
    "memory-mapped": _mapped,
    "big-endian": lambda X, _: X.astype(">f8"),
    "integer": lambda X, _: X.astype(np.uint8),
    "boolean": lambda X, _: X.astype(bool),
    "list": lambda X, _: X.tolist(),
    "frame": lambda X, _: pytest.importorskip("pandas").DataFrame(X),
    "sparse": lambda X, _: pytest.importorskip("scipy.sparse").csc_array(X),
}


@pytest.mark.parametrize("engine", ["native", "numpy"])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_gives_the_result_of_a_clean_one(form, engine, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(50, 6)).astype(float), rng.normal(size=50)
    given = FORMS[form](X.copy(), tmp_path)
    model = ct.mlp(6, [5], 1)
    clean, other = (
        ct.fit(model, x, y, trainer=ct.Adam(0.01, 3, 16), engine=engine) for x in (X, given)
    )
    np.testing.assert_array_equal(other.params, clean.params)
    np.testing.assert_array_equal(
        other.predict(given, engine=engine), clean.predict(X, engine=engine)
    )
    np.testing.assert_array_equal(given.toarray() if form == "sparse" else np.asarray(given), X)


@pytest.mark.parametrize("validation", [None, 0.2])
def test_an_array_too_large_to_convert_at_once_gives_the_same_result(validation, monkeypatch):
    X = np.random.default_rng(0).normal(size=(50, 6))
    options = {"trainer": ct.Adam(0.01, 3, 16), "engine": "native", "validation": validation}
    clean = ct.fit(ct.mlp(6, [5], 1), X, X[:, 0], **options)
    monkeypatch.setattr("catenary.engines.native.runtime.kernel.BLOCK_BYTES", 2000)
    other = ct.fit(ct.mlp(6, [5], 1), np.asfortranarray(X), X[:, 0], **options)
    np.testing.assert_array_equal(other.params, clean.params)


def test_a_dict_is_refused_with_a_remedy():
    with pytest.raises(ct.DataError, match="is a dict"):
        ct.affine(2, 1).predict([1, 2, 3], {"a": 1, "b": 2})


SCATTERED = """
import ctypes, mmap, os
import numpy as np
from catenary.engines.native.runtime.jit import LoadedCode, assemble, current_target

text = "define double @run(double %x) { %y = fmul double %x, 1.5  ret double %y }"
code = assemble(text, current_target())
libraries = [LoadedCode(code, "run")]

apart, holes = 3 * 2**30, 400
reserved = mmap.mmap(-1, apart * holes, mmap.MAP_PRIVATE, mmap.PROT_READ)
start = np.frombuffer(reserved, "u1").ctypes.data
for k in range(1, holes):
    ctypes.CDLL(None).munmap(ctypes.c_void_p(start + k * apart), ctypes.c_size_t(mmap.PAGESIZE))
for _ in range(1000):
    libraries.append(LoadedCode(code, "run"))
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(libraries[-1].address)(2) == 3
os._exit(0)  # closing `reserved` would unmap what now lies in its holes
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's placement of mappings")
def test_code_reaches_its_constants_when_free_pages_lie_gigabytes_apart():
    result = subprocess.run([sys.executable, "-c", SCATTERED], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
