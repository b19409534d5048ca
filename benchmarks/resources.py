"""Cold starts, compile time, memory, growth with size, and sharing the machine. Needs Linux."""

import signal
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.networks import NAMED, Job
from benchmarks.timing import duration, in_new_process


def training(job, epochs=1):
    """Statements that prepare a job, and one that fits it."""
    setup = f"""
import catenary as ct
from benchmarks.networks import Job
job = {job!r}
model, (X, y) = job.model(), job.data()
"""
    return (
        setup,
        f"ct.fit(model, X, y, trainer=ct.Adam(1e-3, {epochs}, job.batch), engine='native')",
    )


def median_run(setup, work, cache=None, rounds=3):
    return map(
        statistics.median,
        zip(*[in_new_process(setup, work, cache) for _ in range(rounds)], strict=True),
    )


def show(what, seconds, megabytes=None):
    memory = "" if megabytes is None else f"{megabytes:.0f} MB"
    print(f"| {what} | {duration(seconds)} | {memory} |", flush=True)


def starting():
    show("`import catenary`, after NumPy", *median_run("import numpy", "import catenary"))
    show(
        "importing llvmlite, on first need",
        *median_run("import catenary", "import catenary.engines.native.runtime.kernel"),
    )
    setup, work = training(Job((20, 64, 64, 1), 64, 64))
    setup += "import catenary.engines.native.runtime.kernel, numpy.random"
    show("a first fit of 20-64-64-1 that compiles", *median_run(setup, work))
    with tempfile.TemporaryDirectory() as cache:
        in_new_process(setup, work, cache)
        show("the same, from the disk cache", *median_run(setup, work, cache))
    for job in NAMED:
        show(f"one epoch of {job} on {job.rows:,} rows, all cold", *in_new_process(*training(job)))
    for rows in (1, 200_000):
        setup = "import catenary as ct, numpy as np\n"
        setup += f"m, X = ct.mlp(20, [64, 64], 1), np.ones(({rows}, 20))"
        show(
            f"a first `predict` of {rows:,} row(s), all cold",
            *in_new_process(setup, "m.predict(m.init(), X)"),
        )


def differentiating(rows=10_000):
    for job in (Job((8, 16, 16, 1), 1, rows, "tanh"), Job((20, 64, 64, 1), 1, rows)):
        setup, model = training(job)[0] + "params = model.init().astype(X.dtype)", job.model()
        network = "-".join(map(str, job.sizes))
        for name, wrt, size in (
            ("input", "input", model.input_size),
            ("parameter", "params", model.param_size),
        ):
            show(
                f"{name} Jacobians of {network} on {rows:,} rows, all cold "
                f"(the result is {4 * rows * size.dim / 2**20:.1f} MB)",
                *in_new_process(setup, f"model.jacobian(params, X, {wrt!r})"),
            )


def second_order():
    def sinc(units, rows):
        return f"""
import catenary as ct, numpy as np
model, X = ct.mlp(1, {units}, 1, ct.tanh), np.linspace(-1, 1, {rows})
y, params, trainer = np.sinc(10 * X), model.init(0), ct.LevenbergMarquardt()
def iterate(X, y):
    ct.fit(model, X, y, trainer=trainer, start=params, callback=lambda *_: True)
"""

    show(
        "one Levenberg-Marquardt iteration, 1-20-1 on 20,000 rows, all cold",
        *in_new_process(sinc(20, 20_000), "iterate(X, y)"),
    )
    for units, rows in ((20, 20_000), (20, 2_000_000), (200, 20_000), (200, 200_000)):
        jacobian = 8 * rows * (3 * units + 1) / 2**20
        show(
            f"one of 1-{units}-1 on {rows:,} rows, compiled (a Jacobian is {jacobian:,.0f} MB)",
            *in_new_process(sinc(units, rows) + "iterate(X[:10_000], y[:10_000])", "iterate(X, y)"),
        )
    setup = """
import catenary as ct, numpy as np
rng = np.random.default_rng(0)
X = rng.normal(size=(500_000, 50))
y = (X @ rng.normal(0, 0.3, 50) > rng.logistic(size=len(X))).astype(int)
"""
    work = "ct.fit(ct.affine(50, 1) >> ct.logistic, X, y)"
    with tempfile.TemporaryDirectory() as cache:
        what = "logistic regression, 500,000 x 50, all cold (X is 191 MB)"
        show(what, *in_new_process(setup, work, cache))
        show("the same, from the disk cache", *in_new_process(setup, work, cache))


def growing():
    for rows in (100_000, 1_000_000, 10_000_000):
        setup, work = training(Job((8, 16, 16, 1), 32, rows, "tanh"), 2)
        warm_up = work.replace("X, y", "X[:64], y[:64]")
        show(f"two epochs of 8-16-16-1 on {rows:,} rows", *in_new_process(setup + warm_up, work))
    for layers in (10, 30, 100):
        sizes = tuple(range(16, 17 + layers))  # all different, since equal layers share their code
        show(
            f"compiling a step of {layers} different layers",
            *in_new_process(*training(Job(sizes, 32, 32))),
        )
    setup = """
import catenary as ct, numpy as np
def fit_models(numbers):
    for k in numbers:
        model = ct.mlp(3, [1 + k % 25, 1 + k // 25], 1)
        ct.fit(model, np.eye(3), np.arange(3), trainer=ct.Adam(epochs=2), engine="native")
"""
    for first in (200, 400):
        seconds, megabytes = in_new_process(
            setup + f"fit_models(range({first}))", f"fit_models(range({first}, {first + 100}))"
        )
        show(f"100 more different models after {first}", seconds, megabytes)


def started(job, epochs, cache):
    """A process that is ready to fit once it reads a line, and then prints when it ended."""
    setup, work = training(job, epochs)
    program = f"""
import os, time
os.environ["CATENARY_CACHE"] = {cache!r}
{setup}
{training(job)[1]}
print(flush=True)
input()
try:
    {work}
except KeyboardInterrupt:
    pass
print(time.monotonic(), flush=True)
"""
    process = subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    )
    process.stdout.readline()
    return process


def seconds_until_done(processes):
    start = time.monotonic()
    for process in processes:
        process.stdin.write(b"\n")
    return max(float(process.communicate()[0]) for process in processes) - start


def sharing(cache):
    jobs = list(NAMED)
    for job, epochs in ((jobs[1], 200), (jobs[3], 50)):
        in_turn = sum(seconds_until_done([started(job, epochs, cache)]) for _ in range(2))
        show(f"two fits of {job}, one after the other", in_turn)
        show(
            "the same two at once",
            seconds_until_done([started(job, epochs, cache) for _ in range(2)]),
        )
    delays = []
    for job in (jobs[0], jobs[5], jobs[5]._replace(batch=16384, rows=16384)):
        process = started(job, 10**6, cache)
        process.stdin.write(b"\n")
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        sent = time.monotonic()
        delays.append(float(process.communicate()[0]) - sent)
    show("Ctrl-C, the slowest of three kinds of fit", max(delays))


def main():
    print("| job | time | memory added |\n| --- | --- | --- |")
    starting()
    differentiating()
    second_order()
    growing()
    with tempfile.TemporaryDirectory() as cache:
        sharing(cache)
