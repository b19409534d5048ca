"""Forks, exits and a shortage of threads, while native code is being made or run."""

import os

import pytest
from fresh_process import run_script

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

START = """
import os, signal, sys, threading, time, warnings
import numpy as np
import catenary as ct

warnings.simplefilter("error", ct.NativeCodeWarning)
X = np.random.default_rng(0).normal(size=(4000, 30))

def predict(factor):
    assert (factor * ct.affine(1, 1)).predict([2.0, 1.0], [3.0]) == 7 * factor

def train(epochs=2):
    model, trainer = ct.mlp(30, [64], 1), ct.Adam(0.01, epochs, 2000)
    options = dict(trainer=trainer, engine="native", threads=2, progress=False)
    return ct.fit(model, X, X[:, 0], **options).params

def in_background(job):
    threading.Thread(target=job, daemon=True).start()

def in_child(job):
    if not (child := os.fork()):
        signal.alarm(60)
        job()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

reached = threading.Event()

def linger(*arguments):
    if not reached.is_set():
        reached.set()
        time.sleep(0.5)
"""
# Each has the other thread linger where it holds a lock.
MOMENTS = {
    "importing llvmlite": """
sys.addaudithook(lambda event, x: event == "import" and x[0] == "llvmlite.binding.ffi" and linger())
in_background(lambda: predict(2))""",
    "compiling": """
import llvmlite.binding
llvmlite.binding.ffi.register_lock_callback(linger, lambda: None)
in_background(lambda: predict(2))""",
    "freeing code": """
from catenary.engines.native.runtime.jit import LoadedCode, assemble, current_target, llvm
loaded = [LoadedCode(assemble("define void @run() { ret void }", current_target()), "run")]
llvm.ffi.register_lock_callback(linger, lambda: None)
in_background(loaded.clear)""",
    "tracing": """
from catenary.models import model
trace = model.trace
model.trace = lambda *arguments, **options: linger() or trace(*arguments, **options)
in_background(lambda: predict(2))""",
}


@needs_fork
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_child_compiles_though_another_thread_was_busy_at_the_fork(moment):
    fork = "assert reached.wait(60); in_child(lambda: predict(3)); predict(4)"
    run_script(START, MOMENTS[moment], fork, CATENARY_CACHE="")


@needs_fork
def test_a_child_trains_though_the_helpers_were_at_work_at_the_fork():
    script = """
expected = train()
in_background(lambda: train(10**9))
for _ in range(10):
    in_child(lambda: np.testing.assert_array_equal(train(), expected))
"""
    run_script(START, script)


def test_an_exit_waits_for_a_daemon_thread_to_leave_llvm():
    script = """
import llvmlite.binding as llvm
emit = llvm.TargetMachine.emit_object
llvm.TargetMachine.emit_object = lambda *x: (linger(), emit(*x), print("left", flush=True))[1]
in_background(lambda: [predict(k) for k in range(2, 1000)])
assert reached.wait(60)
"""
    done = run_script(START, script, CATENARY_CACHE="")
    assert (done.stdout.split(), done.stderr) == (["left"], "")


def test_predictions_are_still_made_in_the_last_exit_handler():
    last = "import atexit; atexit.register(lambda: print(predict(5), len(train())))"
    done = run_script(last, START, "predict(2)")
    assert (done.stdout.strip(), done.stderr) == ("None 2049", "")


def test_the_result_is_the_same_where_no_thread_can_be_started():
    script = """
from catenary.engines.native.runtime import pool

def refuse(thread):
    raise RuntimeError("can't start new thread")

start, threading.Thread.start = threading.Thread.start, refuse
alone = train()
assert pool._helpers.jobs.empty()
threading.Thread.start = start
np.testing.assert_array_equal(train(), alone)
assert pool._helpers.threads
"""
    run_script(START, script)
