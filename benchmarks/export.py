"""Exported C beside ONNX Runtime, and a fit on a Dask cluster beside a local one."""

import ctypes
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import catenary as ct
from benchmarks import networks
from benchmarks.timing import duration, interleaved, report
from catenary.engines.cores import permitted_cores
from catenary.engines.dask_arrays import over_blocks
from catenary.export.models import export_c, export_onnx

DRIVER = """
#include "net.h"
void by_row(const float *x, float *y, size_t count)
{
    for (size_t i = 0; i < count; i++) net(x + i * NET_INPUTS, y + i * NET_OUTPUTS);
}
"""


def compiled(model, params, folder):
    """The exported functions: that for one row, called on each in turn, and that for many."""
    source, library = export_c(model, params, folder / "net.c"), folder / "net.so"
    (folder / "driver.c").write_text(DRIVER)
    flags = ["-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC"]
    subprocess.run(["gcc", *flags, source, folder / "driver.c", "-lm", "-o", library], check=True)
    loaded = ctypes.CDLL(str(library))

    def run(function, X):
        y = np.empty((len(X), model.output_size.dim), np.float32)
        function(*(ctypes.c_void_p(a.ctypes.data) for a in (X, y)), ctypes.c_size_t(len(X)))
        return y

    return [functools.partial(run, function) for function in (loaded.by_row, loaded.net_rows)]


def exported(job, folder):
    import onnxruntime

    from benchmarks.inference import onnx_session

    model, shape = job.model(), "-".join(map(str, job.sizes))
    params = model.init(0).astype(np.float32)
    X = np.random.default_rng(0).standard_normal((5000, job.sizes[0]), np.float32)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours = onnxruntime.InferenceSession(export_onnx(model, params, folder / "net.onnx"), options)
    usual = onnx_session(job, model.unpack(params), 1)
    by_row, in_c = compiled(model, params, folder)
    for y in (by_row(X), in_c(X), ours.run(None, {"x": X})[0], usual.run(None, {"x": X})[0]):
        np.testing.assert_allclose(y, model.predict(params, X), atol=1e-4)

    single = {
        "catenary": lambda: by_row(X),
        "ONNX Runtime": lambda: [usual.run(None, {"x": x}) for x in X[:, None]],
    }
    many = {
        "C": lambda: in_c(X),
        "usual": lambda: usual.run(None, {"x": X}),
        "ours": lambda: ours.run(None, {"x": X}),
    }
    each, seconds = interleaved(single, rounds=3), interleaved(many, repeats=20)
    report(
        f"exported C, one row, {shape}",
        {name: time / len(X) for name, time in each.items()},
        note="C is called from C, and ONNX Runtime from Python",
    )
    for title, name in (("exported C", "C"), ("exported ONNX", "ours")):
        runs = {"catenary": seconds[name], "ONNX Runtime on Gemm nodes": seconds["usual"]}
        report(f"{title}, {len(X):,} rows, one thread, {shape}", runs)


def on_a_cluster(count=2_000_000, width=20, blocks=8):
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=permitted_cores(), **options) as cluster, Client(cluster):
        rng = da.random.default_rng(0)
        X = rng.standard_normal((count, width), chunks=(count // blocks, width)).persist()
        noise = rng.standard_normal(count, chunks=count // blocks)
        y = (da.tanh(X[:, 0]) + X[:, 1] + noise > 0).astype(float).persist()
        wait([X, y])
        local = X.compute(), y.compute()
        jobs = {
            "logistic regression": (ct.dense(1) >> ct.logistic, {}),
            f"ten L-BFGS iterations, {width}-64-1": (
                ct.mlp(width, [64], 1) >> ct.logistic,
                {"trainer": ct.LBFGS(), "callback": lambda epoch, *_: epoch == 10},
            ),
        }
        for title, (model, settings) in jobs.items():
            fit = functools.partial(ct.fit, model, progress=False, **settings)
            runs = {"catenary": lambda f=fit: f(X, y), "in one process": lambda f=fit: f(*local)}
            np.testing.assert_allclose(*(run().params for run in runs.values()), 1e-8, 1e-10)
            seconds = interleaved(runs, rounds=3)
            extra = duration(max(seconds["catenary"] - seconds["in one process"], 0))
            report(f"Dask, {count:,} rows in {blocks} blocks, {title}", seconds, note=f"+{extra}")


def many_blocks(counts=(1000, 4000)):
    """The time should grow in proportion."""
    import dask.array as da

    for count in counts:
        X = da.random.default_rng(0).random((20 * count, 3), chunks=(20, 3)).persist()
        one_pass = functools.partial(over_blocks, lambda _, x, y: y @ x, np.add, X, X[:, 0])
        seconds = interleaved({"pass": one_pass}, rounds=3)["pass"]
        print(f"| Dask, one pass over {count:,} small blocks | {duration(seconds)} |")


def main():
    """Arguments: `files` or `dask`, to run just that half."""
    if "dask" not in sys.argv[1:]:
        for job in list(networks.NAMED)[:3]:
            with tempfile.TemporaryDirectory() as folder:
                exported(job, Path(folder))
    if "files" not in sys.argv[1:]:
        many_blocks()
        on_a_cluster()
