import _thread
import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import catenary as ct
from catenary.engines import cores
from catenary.engines.native.runtime import compiler, kernel, pool
from catenary.engines.work import Work
from catenary.graph.primitives import Graph

MODEL = ct.affine(12, 40) >> ct.tanh >> ct.dropout(0.2) >> ct.dense(3)
X, Y = np.split(np.random.default_rng(0).normal(size=(700, 15)), [12], axis=1)
X = X.copy()


@pytest.fixture
def eager(monkeypatch):
    """Use every thread that is allowed, whether or not the work repays it."""
    monkeypatch.setattr(kernel, "threads_for_rows", lambda work, rows, limit: limit or 2)
    monkeypatch.setattr(kernel, "team_for_steps", lambda work, rows, limit: cores.Team(limit or 2))


def trained(batch=200, **options):
    return ct.fit(MODEL, X, Y, trainer=ct.Adam(0.01, 4, batch), **{"engine": "native", **options})


@pytest.mark.parametrize("batch", [3, 200])
@pytest.mark.parametrize("threads", [1, 2, 5, 64])
def test_thread_counts_agree_to_rounding_and_repeat_exactly(threads, batch, eager):
    expected, found = trained(batch, engine="numpy"), trained(batch, threads=threads)
    np.testing.assert_allclose(found.params, expected.params, atol=1e-10)
    np.testing.assert_allclose(found.history["cost"], expected.history["cost"], rtol=1e-10)
    np.testing.assert_array_equal(trained(batch, threads=threads).params, found.params)


def test_the_result_is_the_same_if_no_helper_turns_up(eager, monkeypatch):
    together = trained(threads=3)
    monkeypatch.setattr(kernel, "run_together", lambda job, threads: job(0))
    np.testing.assert_array_equal(trained(threads=3).params, together.params)


@pytest.mark.parametrize("threads", [2, 7])
def test_predictions_and_sums_are_shared_out(threads, eager):
    params, rows = MODEL.init(), np.tile(X, (30, 1))
    expected = MODEL.predict(params, rows, engine="numpy")
    np.testing.assert_allclose(MODEL.predict(params, rows, threads=threads), expected, atol=1e-12)
    gradients = [
        ct.squared_error.gradient(MODEL, params, X, Y, engine=x) for x in ("native", "numpy")
    ]
    np.testing.assert_allclose(*gradients, atol=1e-12)


def test_a_step_too_long_for_one_call_is_taken_in_several(monkeypatch):
    expected = trained(700)
    monkeypatch.setattr(kernel, "_STEP_SECONDS", 0)
    monkeypatch.setattr(kernel, "_CALL_SECONDS", 0)
    np.testing.assert_allclose(trained(700).params, expected.params, atol=1e-10)


def test_steps_draw_the_same_noise_however_they_are_cut_into_calls(monkeypatch):
    expected = trained()
    monkeypatch.setattr(kernel, "_CALL_SECONDS", 0)
    np.testing.assert_array_equal(trained().params, expected.params)


@pytest.mark.parametrize("count", [1, 2, 15, 16, 17])
def test_the_update_reaches_every_parameter(count, eager):
    model, rows = ct.affine(count, 1, bias=False), np.ones((40, count))
    options = {"trainer": ct.GradientDescent(0.5, 1), "start": np.zeros(count)}
    fit = ct.fit(model, rows, np.ones(40), engine="native", **options)
    np.testing.assert_allclose(fit.params, 0.5)


def test_one_fit_serves_eight_threads():
    fit, rows = trained(), np.tile(X, (8, 1))
    expected = fit.predict(rows, engine="numpy")

    def ask(k):
        picks = [k, slice(k, k + 30), slice(k, None)] * 30
        return [(pick, fit.predict(rows[pick])) for pick in picks]

    with ThreadPoolExecutor(8) as threads:
        answers = [answer for some in threads.map(ask, range(8)) for answer in some]
    for pick, answer in answers:
        np.testing.assert_allclose(answer, expected[pick], atol=1e-12)
    assert len({answer.ctypes.data for _, answer in answers}) == len(answers)


def test_fits_at_once_do_not_disturb_each_other(eager):
    with ThreadPoolExecutor(4) as threads:
        fits = list(threads.map(lambda seed: trained(seed=seed), range(8)))
    for seed, fit in enumerate(fits):
        np.testing.assert_array_equal(fit.params, trained(seed=seed).params)


@pytest.fixture
def interruptible():
    """A shell's background job starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("batch", [50, 700])
def test_ctrl_c_ends_a_long_fit_and_frees_the_helpers(batch, eager, interruptible, monkeypatch):
    launch, calls = kernel._launch, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 2:
            _thread.interrupt_main()
        launch(*arguments)

    expected = trained()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kernel, "_launch", interrupted)
        ct.fit(MODEL, X, Y, trainer=ct.Adam(1e-3, 10**9, batch), engine="native")
    assert len(calls) == 2
    met = threading.Barrier(len(pool._helpers.threads) + 1, timeout=60)
    pool.run_together(lambda me: met.wait(), met.parties)  # needs every helper to be free
    np.testing.assert_array_equal(trained().params, expected.params)


def _params_in_child(queue):
    queue.put(trained().params)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fit_after_a_fork(eager):
    expected, context = trained().params, multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=_params_in_child, args=(queue,), daemon=True)
    with warnings.catch_warnings(action="ignore"):  # Python warns of forking beside threads
        child.start()
    np.testing.assert_array_equal(queue.get(timeout=120), expected)
    child.join()


def test_subnormals_are_flushed_in_training_only():
    rows = np.ones((40, 1), np.float32)
    model, trainer = ct.affine(1, 2) >> ct.relu >> ct.dense(1), ct.Adam(0.1, 2000, betas=(0.9, 0.9))
    start = {"0.weight": [[0.01], [1]], "0.bias": [0, 0], "1.weight": [[1, 0]]}
    fit = ct.fit(model, rows, -rows, start=start, trainer=trainer, engine="native")
    tiny = np.finfo(np.float32).tiny
    for moment in fit.state.memory.values():
        assert (abs(moment) < 100 * tiny).any()  # the dead unit's have decayed
        assert not ((moment != 0) & (abs(moment) < tiny)).any()
    assert sys.float_info.min / 2 > 0
    assert ct.affine(1, 1).predict(np.float32([0.5, 0]), tiny) == tiny / 2 > 0


def test_compiled_code_is_released():
    code = compiler.compiled(MODEL.graph, None, 8, 1, kernel.current_target())
    library = weakref.ref(code.library)
    del code
    compiler.compiled.cache_clear()
    gc.collect()
    assert library() is None


@pytest.mark.slow
def test_further_models_leave_nothing_more_behind_once_the_caches_are_full():
    def graphs_alive_after(factors):
        for factor in factors:
            model = factor * ct.affine(1, 1)
            ct.fit(model, X[:9, 0], Y[:9, 0], engine="numpy").predict(X[:9, 0], engine="numpy")
        gc.collect()
        return sum(type(x) is Graph for x in gc.get_objects())

    # The largest caches of graphs hold 256.
    assert graphs_alive_after(range(1, 261)) >= graphs_alive_after(range(261, 281))


def test_the_permitted_cores_follow_affinity_quota_and_environment(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(48)), raising=False)
    monkeypatch.setattr(cores, "quota", lambda: 64)
    for asked, expected in (("", 48), ("6", 6), ("4,2", 4), ("0", 48), ("many", 48), ("99", 48)):
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
        assert cores.permitted_cores() == expected
    monkeypatch.setattr(cores, "quota", lambda: 2.5)
    assert cores.permitted_cores() == 2


def version_1(quotas):
    return {
        f"{group}/cpu.cfs_{name}_us": str(value)
        for group, quota in quotas.items()
        for name, value in (("quota", quota), ("period", 100000))
    }


@pytest.mark.skipif(sys.platform == "win32", reason="a folder's name has a colon")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, np.inf),
        ({"cpu.max": "max 100000"}, np.inf),
        ({"cpu.max": "150000 100000"}, 1.5),
        ({"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ({"b/cpu.max": "300000 100000"}, 3),
        (version_1({"cpu": 200000}), 2),
        (version_1({"cpu": -1}), np.inf),
        (version_1({"cpu": -1, "cpu/c": 400000, "cpu/c/d:e": -1, "cpu/other": 100000}), 4),
        (version_1({"cpu,cpuacct/c": 400000, "cpu,cpuacct/c/d:e": 250000}), 2.5),
        (version_1({"cpu": 400000, "cpu/d:e": 300000}), 3),  # a container sees `c` as the top
    ],
)
def test_quotas_of_both_kinds_of_control_group(files, expected, tmp_path):
    membership = "3:cpuset:/other\n2:cpuacct,cpu:/c/d:e\n0::/a/b\n1:name=systemd:/other"
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.quota(tmp_path, tmp_path / "membership") == expected


def test_threads_grow_with_the_work():
    small, large = Work(1000, 2000, 100, 40, 400), Work(5_000_000, 10_000, 5000, 40, 1_600_000)
    assert cores.team_for_steps(small, 8, 64).threads == cores.threads_for_rows(small, 100, 64) == 1
    assert cores.team_for_steps(large, 4096, 64).threads > 32
    assert cores.threads_for_rows(small, 10**7, 64) == 64
    assert cores.threads_for_rows(small, 10**7, 3) == 3
