"""Time per Adam step. Catenary's is a whole call of `fit`, with its checks and shuffling."""

import argparse
import functools
import math
import statistics
import time

import numpy as np

import catenary as ct
from benchmarks import networks, peers
from benchmarks.peak import core_to_core_seconds, peak_flops
from benchmarks.timing import duration, interleaved, report
from catenary.engines.cores import permitted_cores
from catenary.engines.shuffling import Shuffles

PEERS = {"JAX": peers.train_jax, "PyTorch": peers.train_torch, "scikit-learn": peers.train_sklearn}
_RUN_SECONDS = 0.15


def train_catenary(job, model, start, X, y, cost=None):
    def run(epochs):
        trainer = ct.Adam(peers.RATE, epochs, job.batch, schedule="constant")
        options = {
            "cost": cost or networks.COSTS[job.cost][0],
            "engine": "native",
            "progress": False,
        }
        return ct.fit(model, X, y, start=start, trainer=trainer, **options)

    return run


def steps_of(job, epochs):
    places = np.arange(job.rows * epochs)
    return Shuffles.of(job.rows, 0, range(epochs)).at(places).reshape(-1, job.batch)


def seconds_for(run, argument):
    start = time.perf_counter()
    run(argument)
    return time.perf_counter() - start


def check_agreement(job, model, start, X, y, peer):
    """Over a few steps on the same rows: in a long run, rounding errors take the two apart."""
    short = job._replace(rows=min(job.rows, 8 * job.batch))
    theirs = peer(steps_of(short, 1))
    ours = train_catenary(job, model, start, X[: short.rows], y[: short.rows])(1).params
    flat = model.pack({name: np.asarray(x).T for name, x in theirs.items()})
    gap = np.abs(flat - ours).mean() / np.abs(flat - start).mean()
    if not gap < 0.01:
        raise AssertionError(f"On {job}, a peer differs by {gap:.2g} of the distance moved.")


def measure(job, target, makers):
    model, (X, y) = job.model(), job.data()
    start, per_epoch = model.init(0).astype(job.dtype), job.rows // job.batch
    ours = train_catenary(job, model, start, X, y)
    first, warm = seconds_for(ours, 1), seconds_for(ours, 1)
    epochs = 4
    while (seconds := seconds_for(ours, epochs)) < 0.9 * _RUN_SECONDS:
        epochs = math.ceil(epochs * _RUN_SECONDS / seconds)
    runs, counts = {"catenary": lambda: ours(epochs)}, {"catenary": epochs}
    for name, make in makers.items():
        if (run := make(job, model, start, X, y)) is None:
            continue
        if name != "scikit-learn":
            check_agreement(job, model, start, X, y, run)
        if name == "JAX":
            run(steps_of(job, counts.setdefault(name, epochs)))  # compiles for this many steps
        else:  # much slower, so fewer epochs do
            counts[name] = math.ceil(2 * _RUN_SECONDS / seconds_for(run, steps_of(job, 1)))
        runs[name] = functools.partial(run, steps_of(job, counts[name]))
    seconds = {name: x / counts[name] / per_epoch for name, x in interleaved(runs, 3).items()}
    notes = [f"compiled in {duration(max(first - warm, 0))}"]
    if job.kind == "layers":
        flops, peak = job.flops() / seconds["catenary"], peak_flops(X.itemsize) * permitted_cores()
        notes.insert(0, f"{flops / 1e9:.0f} GFLOP/s, {flops / peak:.0%} of peak")
    if permitted_cores() > 1:
        notes.append(f"cores {core_to_core_seconds() * 1e9:.0f} ns apart")
    return report(str(job), seconds, target, "; ".join(notes))


def own_code():
    """A user's Mish and Huber beside built-ins with the same formulas."""
    from catenary.models.activations import define

    def mish(x):
        return x * np.tanh(np.log1p(np.exp(x)))

    def huber(f, y):
        return np.where(np.abs(y - f) <= 1, (y - f) ** 2 / 2, np.abs(y - f) - 0.5)

    job = networks.Job((20, 64, 64, 1), 64, 32768)

    def timed(activation, cost):
        model = ct.mlp(20, [64, 64], 1, activation)
        run = train_catenary(job, model, model.init(0).astype(job.dtype), *job.data(), cost)
        run(1)
        return lambda: run(10)

    cases = {
        "a user's Mish": (timed(ct.pointwise(mish), None), timed(define()(mish), None)),
        "a user's Huber cost": (timed(ct.relu, ct.cost(huber)), timed(ct.relu, ct.huber(1.0))),
    }
    for name, (own, built_in) in cases.items():
        seconds = interleaved({"catenary": own, "built-in": built_in}, 9)
        report(f"{name}, {job}", {name: x / 5120 for name, x in seconds.items()}, 0.91)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", choices=["named", "others", "drawn"], nargs="?", default="named")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=24)
    parser.add_argument("--torch-compile", action="store_true", help="slow to start")
    options = parser.parse_args()
    makers = {
        **PEERS,
        **({"torch.compile": peers.train_torch_compiled} if options.torch_compile else {}),
    }
    print(f"{permitted_cores()} core(s); float32 peak of one: {peak_flops(4) / 1e9:.0f} GFLOP/s")
    drawn = dict.fromkeys(networks.drawn(options.seed, options.count), 1)
    jobs = {"named": networks.NAMED, "others": networks.OTHERS, "drawn": drawn}[options.jobs]
    ratios = [measure(job, target, makers) for job, target in jobs.items()]
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
    if options.jobs == "others":
        own_code()
