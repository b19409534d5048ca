"""Convolutions and recurrences: time per Adam step and per prediction, and two real data sets."""

import argparse
import functools
import math
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch

import catenary as ct
from benchmarks.peak import peak_flops
from benchmarks.timing import duration, interleaved, report
from catenary.engines.cores import permitted_cores
from catenary.engines.shuffling import Shuffles
from catenary.engines.work import work_of
from catenary.tensors.sizes import size_of

RATE, BATCH, STEPS, CLASSES, PREDICTED = 1e-3, 64, 16, 10, 512
_RUN_SECONDS = 0.05
F = torch.nn.functional


class Job(NamedTuple):
    """Each layer is ("conv", channels, kernel, stride, padding), ("max_pool", kernel),
    ("mean_pool",), ("gru", width), ("lstm", width) or ("dense", width). Then come the classes.
    """

    shape: tuple
    layers: tuple

    def __str__(self):
        layers = (" ".join(str(x) for x in layer if x not in (1, "valid")) for layer in self.layers)
        return f"{'x'.join(map(str, self.shape))}: {', '.join(layers)}"

    def model(self):
        stages = [getattr(ct, name)(*rest) for name, *rest in self.layers]
        pairs = zip(self.layers, stages, strict=True)
        stages = [x >> ct.relu if layer[0] in ("conv", "dense") else x for layer, x in pairs]
        return ct.chain(*stages, ct.dense(CLASSES))(size_of(self.shape))


def _conv(channels, kernel, stride=1, padding="valid"):
    return "conv", channels, kernel, stride, padding


_LENET = _conv(6, 5, padding="same"), ("max_pool", 2), _conv(16, 5), ("max_pool", 2)
NAMED = [
    Job((28, 28, 1), (*_LENET, ("dense", 120), ("dense", 84))),
    Job((128, 3), (_conv(16, 5), _conv(16, 5), ("mean_pool",))),
    Job((50, 3), (("gru", 16),)),
    Job((100, 3), (("gru", 48),)),
]


def drawn(seed, count):
    """Images, filtered sequences and recurrences in turn, with log-uniform sizes."""
    rng = np.random.default_rng(seed)

    def between(low, high):
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    for k in range(count):
        if k % 3 == 2:
            cell = str(rng.choice(["gru", "lstm"])), between(4, 64)
            yield Job((between(16, 200), between(1, 16)), (cell,))
            continue
        shape = (
            (between(32, 512), between(1, 12)) if k % 3 else (*[between(12, 32)] * 2, between(1, 3))
        )
        layers, length = [], shape[0]
        for _ in range(rng.integers(1, 4)):
            kernel, padding = (
                int(rng.choice([3, 5, 7, 9][: 4 if k % 3 else 2])),
                str(rng.choice(["valid", "same"])),
            )
            stride = int(rng.integers(1, 3)) if padding == "valid" else 1
            if length >= 2 * kernel:
                layers.append(_conv(between(4, 32), kernel, stride, padding))
                length = length if padding == "same" else (length - kernel) // stride + 1
                pooled = stride == 1 and rng.random() < 0.5
                layers, length = layers + [("max_pool", 2)] * pooled, length // (1 + pooled)
        yield Job(shape, (*layers, *[("mean_pool",)] * (rng.random() < 0.5)))


def _owned(job, arrays):
    """Each layer, with its own arrays."""
    numbers = iter(range(100))
    for layer in (*job.layers, ("last",)):
        prefix = "none" if "pool" in layer[0] else f"{next(numbers)}."
        yield layer, [x for name, x in arrays.items() if name.startswith(prefix)]


def forward_torch(job, arrays, x):
    """Images stay in the channels-last layout, which is the faster one."""
    rank = len(job.shape) - 1
    x = x if job.layers[0][0] in ("gru", "lstm") else x.movedim(-1, 1)
    for (name, *options), own in _owned(job, arrays):
        if name == "conv":
            x = F.relu(getattr(F, f"conv{rank}d")(x, *own, *options[2:]))
        elif name == "max_pool":
            x = getattr(F, f"max_pool{rank}d")(x, *options)
        elif name == "mean_pool":
            x = x.mean(tuple(range(2, x.ndim)))
        elif name in ("gru", "lstm"):  # the fused operators behind nn.GRU and nn.LSTM
            zeros = torch.zeros(1, len(x), *options)
            first, flags = (
                zeros if name == "gru" else (zeros, zeros),
                (torch.is_grad_enabled(), False, True),
            )
            x = getattr(torch, name)(x, first, [*own[:2], own[3], own[2]], True, 1, 0.0, *flags)[1][
                0
            ]
        else:
            x = F.linear(x.movedim(1, -1).flatten(1), *own)
            x = F.relu(x) if name == "dense" else x
    return x


def _recur_jax(name, width, x, W, U, c, b):
    def gru(h, x):
        u = h @ U.T + c
        reset, keep = jnp.split(jax.nn.sigmoid(x[:, : 2 * width] + u[:, : 2 * width]), 2, 1)
        new = jnp.tanh(x[:, 2 * width :] + reset * u[:, 2 * width :])
        return new + keep * (h - new), None

    def lstm(state, x):
        entry, keep, new, reveal = jnp.split(x + state[0] @ U.T + c, 4, 1)
        memory = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(entry) * jnp.tanh(new)
        return (jax.nn.sigmoid(reveal) * jnp.tanh(memory), memory), None

    zeros, inputs = jnp.zeros((len(x), width), x.dtype), x.swapaxes(0, 1) @ W.T + b
    if name == "gru":
        return jax.lax.scan(gru, zeros, inputs)[0]
    return jax.lax.scan(lstm, (zeros, zeros), inputs)[0][0]


def forward_jax(job, arrays, x):
    rank = len(job.shape) - 1
    axes = ("NWC", "OIW", "NWC") if rank == 1 else ("NHWC", "OIHW", "NHWC")
    for (name, *options), own in _owned(job, arrays):
        if name == "conv":
            geometry = options[2:3] * rank, options[3].upper()
            x = jax.lax.conv_general_dilated(x, own[0], *geometry, dimension_numbers=axes)
            x = jax.nn.relu(x + own[1])
        elif name == "max_pool":
            window = (1, *options * rank, 1)
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
        elif name == "mean_pool":
            x = x.mean(tuple(range(1, 1 + rank)))
        elif name in ("gru", "lstm"):
            x = _recur_jax(name, *options, x, *own)
        else:
            x = x.reshape(len(x), -1) @ own[0].T + own[1]
            x = jax.nn.relu(x) if name == "dense" else x
    return x


def jax_runs(job, start, X, y):
    """Functions that take one step for each list of rows, and that predict."""
    names, first, X, y = list(start), [*map(jnp.asarray, start.values())], *map(jnp.asarray, (X, y))
    forward = jax.jit(lambda p, x: forward_jax(job, dict(zip(names, p, strict=True)), x))

    def cost(p, x, labels):
        return -jax.nn.log_softmax(forward(p, x))[jnp.arange(len(x)), labels].mean()

    @jax.jit  # one step at a time: inside `scan`, XLA's convolutions are far slower
    def step(p, mean, square, count, X, y, rows):
        gradient = jax.grad(cost)(p, X[rows], y[rows])
        mean = [0.9 * m + 0.1 * g for m, g in zip(mean, gradient, strict=True)]
        square = [0.999 * v + 0.001 * g * g for v, g in zip(square, gradient, strict=True)]
        moves = (
            m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)
            for m, v in zip(mean, square, strict=True)
        )
        return [x - RATE * move for x, move in zip(p, moves, strict=True)], mean, square

    def train(steps):
        state = first, *[[jnp.zeros_like(x) for x in first]] * 2
        for count, rows in enumerate(steps, 1):
            state = step(*state, np.float32(count), X, y, rows)
        return dict(zip(names, jax.block_until_ready(state[0]), strict=True))

    some = X[:PREDICTED]
    return train, lambda: forward(first, some).block_until_ready()


def torch_runs(job, start, X, y):
    X, y = torch.tensor(X), torch.tensor(y)

    def arrays():
        found = {name: torch.tensor(x).contiguous() for name, x in start.items()}
        last = torch.channels_last
        return {k: x.to(memory_format=last) if x.ndim == 4 else x for k, x in found.items()}

    def train(steps):
        p = {name: x.requires_grad_() for name, x in arrays().items()}
        adam = torch.optim.Adam(p.values(), RATE, fused=True)
        for rows in torch.from_numpy(steps):
            adam.zero_grad()
            F.cross_entropy(forward_torch(job, p, X[rows]), y[rows]).backward()
            adam.step()
        return {name: x.detach() for name, x in p.items()}

    first = arrays()
    return train, torch.inference_mode()(lambda: forward_torch(job, first, X[:PREDICTED]))


def _seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _repeated(run):
    """A function that takes about `_RUN_SECONDS`, and how often it calls `run`."""
    count = math.ceil(_RUN_SECONDS / _seconds(run))
    return lambda: [run() for _ in range(count)], count


def measure(job):
    """The ratios for training and for prediction. Catenary's steps are in a whole call of `fit`."""
    rng, model = np.random.default_rng(0), job.model()
    X = rng.standard_normal((BATCH * STEPS, *job.shape), np.float32)
    y, start = rng.integers(CLASSES, size=len(X)), model.init(0).astype(np.float32)
    steps = Shuffles.of(len(X), 0, range(1)).at(np.arange(len(X))).reshape(-1, BATCH)

    def train(epochs):
        trainer = ct.Adam(RATE, epochs, BATCH, schedule="constant")
        return ct.fit(classifier, X, y, start=start, trainer=trainer, engine="native").params

    classifier = model >> ct.softmax
    cold, trained = _seconds(lambda: train(1)), train(1)
    epochs = min(math.ceil(3 * _RUN_SECONDS / _seconds(lambda: train(1))), 6)
    ours = functools.partial(model.predict, start, X[:PREDICTED])
    training, predicting = {"catenary": (lambda: train(epochs), epochs * STEPS)}, {"catenary": ours}
    for name, runs in {"JAX": jax_runs, "PyTorch": torch_runs}.items():
        peer, predicting[name] = runs(job, model.unpack(start), X, y)
        theirs = model.pack({key: np.asarray(x) for key, x in peer(steps).items()})
        if not abs(theirs - trained).mean() < 0.02 * abs(theirs - start).mean():
            raise AssertionError(f"On {job}, {name} trains to other parameters.")
        np.testing.assert_allclose(predicting[name](), ours(), atol=1e-4)
        count = int(
            np.clip(4 * _RUN_SECONDS / _seconds(functools.partial(peer, steps[:1])), 4, STEPS)
        )
        training[name] = functools.partial(peer, steps[:count]), count
    ratios, flops = [], 2 * work_of(model.graph).products / peak_flops(4) / permitted_cores()
    for kind, runs in (
        ("step", training),
        ("predict", {k: _repeated(x) for k, x in predicting.items()}),
    ):
        times = interleaved({name: run for name, (run, _) in runs.items()}, 3)
        times = {name: x / runs[name][1] for name, x in times.items()}
        share = f"{flops * PREDICTED / times['catenary']:.0%} of peak"
        note = f"first call {duration(cold)}" if kind == "step" else share
        ratios.append(report(f"{job}, {kind}", times, 1.5, note))
    return ratios


def lengths():
    for count in (40, 400, 4000):
        model = (ct.gru(16) >> ct.dense(1))(ct.Size(count) * 3)
        X, options = np.zeros((BATCH, count, 3), np.float32), {"engine": "native"}
        run = functools.partial(
            ct.fit, model, X, X[:, 0, 0], start=model.init(), trainer=ct.Adam(epochs=1), **options
        )
        print(f"A GRU of {count} steps compiles in {duration(_seconds(run) - _seconds(run))}")


def digits(folder):
    table = np.loadtxt(folder / "images" / "mnist_5k.csv.gz", np.uint8, delimiter=",")
    X, y = table[:, :-1].reshape(-1, 28, 28, 1), table[:, -1]
    model = ct.conv(8, 5) >> ct.relu >> ct.max_pool(2) >> ct.conv(16, 5) >> ct.relu
    model >>= ct.max_pool(2) >> ct.dense(10) >> ct.softmax
    scores, start = [], time.perf_counter()
    for fifth in range(5):
        held = np.arange(len(y)) % 5 == fifth
        scores.append(np.mean(ct.fit(model, X[~held], y[~held]).classify(X[held]) == y[held]))
    seconds = duration((time.perf_counter() - start) / 5)
    print(f"Digits: {np.mean(scores):.2%} over fifths of {np.round(scores, 3)}, {seconds} a fit")


def tanks(folder):
    path = folder / "dynamics" / "cascaded_tanks.csv"
    u, u_test, y, y_test = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4)).T

    def linear(x, a, b, c, d, offset):
        lower, upper, pump = x
        return [lower + c * upper - d * lower + offset, upper + a * pump - b * upper]

    def draining(x, a, b, c, d, offset, spill):
        lower, upper, pump = x
        passed, lost = np.sqrt(np.maximum(upper, 1e-6)), np.sqrt(np.maximum(lower, 1e-6))
        upper = upper + a * pump - b * passed
        lower = lower + c * passed - d * lost + offset + spill * np.maximum(upper - 10, 0)
        return [np.minimum(lower, 10), np.minimum(upper, 10)]

    starts = dict.fromkeys("abcd", 0.05) | {"offset": 0.0}
    cells = ct.formula(linear, starts, 3), ct.formula(draining, starts | {"spill": 0.5}, 3)
    for cell in cells:
        start = time.perf_counter()
        fit = ct.fit(ct.scan(cell, 2, True, initial=y[0], outputs=1), u[None], y[None])
        simulation = ct.scan(cell, 2, True, initial=y_test[0], outputs=1)(len(u_test))
        error = np.sqrt(np.mean((simulation.predict(fit.params, u_test) - y_test) ** 2))
        print(
            f"Tanks, {cell.name}: test error {error:.3f} V, {duration(time.perf_counter() - start)}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", choices=["named", "drawn", "lengths", "digits", "tanks"])
    parser.add_argument("data", type=Path, nargs="?", help="the folder of public data")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=12)
    options = parser.parse_args()
    if options.jobs == "lengths":
        return lengths()
    if options.jobs in ("digits", "tanks"):
        return {"digits": digits, "tanks": tanks}[options.jobs](options.data)
    print(f"{permitted_cores()} core(s); float32 peak of one: {peak_flops(4) / 1e9:.0f} GFLOP/s")
    jobs = NAMED if options.jobs == "named" else drawn(options.seed, options.count)
    for kind, x in zip(
        ("Training", "Prediction"), zip(*map(measure, jobs), strict=True), strict=True
    ):
        print(f"{kind}: geometric mean {statistics.geometric_mean(x):.2f}x, least {min(x):.2f}x")
    return None
