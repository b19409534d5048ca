"""Where native code is turned off or cannot run, the array evaluator does its work."""

import os
import sys

import pytest
from fresh_process import UNSUPPORTED, run_script

import catenary as ct

START = """
import sys, warnings
import numpy as np
import catenary as ct

warnings.simplefilter("always")
X = np.random.default_rng(0).normal(size=(300, 2))
y = X @ [2.0, -3.0] + 1
"""
# Each reaches native code by another way.
JOBS = {
    "one row": "assert ct.mlp(2, [3], 1).predict([1.0] * 13, [1.0, 2.0]) == 13",
    "many rows": """
found = ct.affine(2, 1).predict([2.0, -3.0, 1.0], np.tile(X, (4000, 1)), engine="native")
assert np.allclose(found.reshape(-1, 300), y)""",
    "steps": """
fit = ct.fit(ct.dense(1), X, y, trainer=ct.Adam(0.1, 200, 100), engine="native")
assert np.allclose(fit.params, [2, -3, 1], atol=1e-3)""",
    "sums": """
assert np.allclose(ct.fit(ct.dense(1), X, y, engine="native").params, [2, -3, 1])""",
    "sparse steps": """
import scipy.sparse
rows, targets = scipy.sparse.eye_array(400, format="csr"), np.arange(400.0)
options = dict(trainer=ct.Adam(0.1, 2, 50), start=np.zeros(401))
fits = [ct.fit(ct.dense(1), rows, targets, engine=x, **options) for x in ("native", "numpy")]
assert np.allclose(fits[0].params, fits[1].params)""",
}

FORBID_EXECUTABLE_MEMORY = f"""
import ctypes
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if sys.platform != "linux" or ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0):
    sys.exit({UNSUPPORTED})
"""
LLVM = "import llvmlite.binding as llvm\ndef fail(*x, **y): raise RuntimeError('broken')\n"
LINKED_AT = LLVM + "llvm.ResourceTracker.__getitem__ = lambda self, name: "
OBSTACLES = {
    "forbids executable memory": FORBID_EXECUTABLE_MEMORY,
    "import of llvmlite halted": "sys.modules['llvmlite'] = None",
    "Could not find/load": "import llvmlite.utils as x; x.get_library_name = lambda: 'absent.so'",
    "this is riscv64": LLVM + "llvm.get_process_triple = lambda: 'riscv64-unknown-linux-gnu'",
    "no attribute 'JITLibraryBuilder'": LLVM + "del llvm.JITLibraryBuilder",
    "RuntimeError: broken": LLVM + "llvm.create_lljit_compiler = fail",
    "broken)": LLVM + "llvm.parse_assembly = fail",
    "gave code that does not work": LINKED_AT + "0",
    "linker gave code": LINKED_AT + "ctypes.c_void_p.from_buffer(wrong).value\n"
    "import ctypes; wrong = ctypes.pythonapi.Py_IsInitialized",
}


def the_one_warning(done):
    (warning,) = [line for line in done.stderr.splitlines() if not line.startswith(" ")]
    assert "NativeCodeWarning" in warning and "CATENARY_ENGINE=numpy" in warning
    return warning


@pytest.mark.parametrize("reason", OBSTACLES)
def test_every_job_is_done_with_one_warning_that_gives_the_reason(reason):
    done = run_script(START, OBSTACLES[reason], *JOBS.values(), CATENARY_CACHE="")
    assert reason in the_one_warning(done)


@pytest.mark.parametrize("job", JOBS)
def test_executable_memory_may_be_given_up_after_code_has_run(job):
    earlier = "assert ct.affine(1, 1).predict([2.0, 1.0], [3.0]) == 7"
    the_one_warning(run_script(START, earlier, FORBID_EXECUTABLE_MEMORY, JOBS[job], earlier))


def test_threads_that_fail_together_warn_once():
    together = """
from concurrent.futures import ThreadPoolExecutor
ask = lambda k: (k * ct.affine(1, 1)).predict([2.0, 1.0], [3.0])
assert list(ThreadPoolExecutor(8).map(ask, range(8))) == list(range(0, 56, 7))
"""
    the_one_warning(run_script(START, OBSTACLES["RuntimeError: broken"], together))


NEW_RELEASE = """
import os, llvmlite, llvmlite.binding as llvm
llvmlite.__version__ = "99.0.0"
if os.environ["LINKER"] == "aborts":
    llvm.JITLibraryBuilder.link = lambda *arguments: os.abort()
"""


def test_a_new_llvmlite_is_tried_in_another_process(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NEW_RELEASE)
    path = os.pathsep.join([str(tmp_path), *sys.path])
    options = {"PYTHONPATH": path, "CATENARY_CACHE": tmp_path}
    done = run_script(START, JOBS["one row"], LINKER="aborts", **options)
    assert "llvmlite 99.0.0 failed a trial" in the_one_warning(done)
    assert not run_script(START, JOBS["one row"], LINKER="works", **options).stderr
    once = "import subprocess; subprocess.run = None"
    assert not run_script(START, once, JOBS["one row"], LINKER="works", **options).stderr


EVERYTHING_ELSE = """
import pathlib, tempfile
from catenary.cli import demo, main
from catenary.sklearn import MLPRegressor, TableRegressor

warnings.filterwarnings("ignore", ".*(converge|iterations)")
assert MLPRegressor(learning_rate_init=0.02, random_state=0).fit(X, y).score(X, y) > 0.9
assert TableRegressor(members=2).fit(X[:60], y[:60]).score(X, y) > 0.8
assert ct.check_gradient(ct.mlp(2, [3], 1), ct.squared_error, engine="native") < 1e-8
with tempfile.TemporaryDirectory() as folder:
    fit.to_c(pathlib.Path(folder, "line.c"))
    fit.to_onnx(pathlib.Path(folder, "line.onnx"))
sys.argv, demo._CURVES = ["catenary", "demo"], 200
try:
    main()
except SystemExit as ending:
    assert not ending.code
assert "llvmlite" not in sys.modules
"""


@pytest.mark.slow
def test_the_setting_keeps_llvmlite_out_of_everything():
    settings = {"CATENARY_ENGINE": "numpy", "OMP_NUM_THREADS": 1}  # BLAS crawls on busy cores
    done = run_script(START, *JOBS.values(), EVERYTHING_ELSE, **settings)
    assert "Held-out accuracy" in done.stdout and "NativeCodeWarning" not in done.stderr


def test_the_setting_travels_with_the_work_to_dask_workers_that_lack_it():
    script = """
import os, dask.array
lazy = ct.affine(2, 1).predict([2.0, -3.0, 1.0], dask.array.from_array(X, 100), engine="native")
del os.environ["CATENARY_ENGINE"]
assert np.allclose(lazy.compute().ravel(), y) and "llvmlite" not in sys.modules
"""
    run_script(START, script, CATENARY_ENGINE="numpy")


def test_a_mistaken_setting_is_named(monkeypatch):
    monkeypatch.setenv("CATENARY_ENGINE", "nunpy")
    with pytest.raises(ValueError, match="CATENARY_ENGINE is 'nunpy'"):
        ct.affine(1, 1).predict([2.0, 1.0], [3.0])
