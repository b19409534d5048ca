"""Many fits at once: `fit_each` beside batched solvers and a loop, and one small fit in a loop.

All fit in float64 to about eight digits, with standard errors. The JAX solver is written by hand,
with an unrolled Cholesky factorization, and gets the better of two ways to batch. Optimistix and
the `curve_fit` loop are timed on at most 2,000 and 100 series, and scaled up.
"""

import argparse
import functools
import statistics
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.optimize import curve_fit

import catenary as ct
from benchmarks.timing import duration, in_new_process, interleaved, report


def bell(xp, x, m, w):
    return xp.exp(-0.5 * ((x - m) / w) ** 2)


# Each takes an array library, the input and the parameters. Then come typical parameters.
FORMULAS = {
    "decay": (lambda xp, x, p: p[0] * xp.exp(-p[1] * x) + p[2], [5, 0.5, 1]),
    "saturation": (lambda xp, x, p: p[0] * x / (p[1] + x), [4, 2]),
    "logistic": (lambda xp, x, p: p[0] / (1 + xp.exp(-p[1] * (x - p[2]))) + p[3], [4, 1, 5, 1]),
    "Lorentzian": (lambda xp, x, p: p[0] / (1 + ((x - p[1]) / p[2]) ** 2) + p[3], [5, 5, 2, 1]),
    "damped wave": (lambda xp, x, p: p[0] * xp.exp(-p[1] * x) * xp.cos(p[2] * x), [5, 0.3, 0.8]),
    "two decays": (
        lambda xp, x, p: p[0] * xp.exp(-p[1] * x) + p[2] * xp.exp(-p[3] * x),
        [5, 2, 3, 0.2],
    ),
    "two peaks": (
        lambda xp, x, p: p[0] * bell(xp, x, p[1], p[2]) + p[3] * bell(xp, x, p[4], p[5]) + p[6],
        [5, 3, 0.7, 3, 7, 0.9, 1],
    ),
    "spot": (
        lambda xp, x, p: (
            p[0] * xp.exp(-((x[0] - p[1]) ** 2 + (x[1] - p[2]) ** 2) / (2 * p[3] ** 2)) + p[4]
        ),
        [10, 2, 2, 1, 1],
    ),
}
NAMED = [("decay", 32, 1_000_000), ("spot", 25, 100_000), ("two peaks", 200, 10_000)]
ENDS = [("decay", 32, 10), ("decay", 5000, 10), ("saturation", 5, 100_000)]


def drawn(name, points, count, rng):
    function, typical = FORMULAS[name]
    x = np.indices((5, 5)).reshape(2, -1) * 1.0 if name == "spot" else np.linspace(0.1, 10, points)
    truth = np.array(typical)[:, None, None] * rng.uniform(0.85, 1.15, (len(typical), count, 1))
    model = ct.formula(lambda x, p: function(np, x, p), {"p": typical}, x.ndim)
    return model, x, function(np, x, truth) + rng.normal(0, 0.05, (count, x.shape[-1]))


def by_hand(name, x):
    import jax
    import jax.numpy as jnp

    function, typical = FORMULAS[name]
    count, each = len(typical), range(len(typical))

    def sums(p, y):
        values, push = jax.linearize(lambda p: function(jnp, x, p), p)
        columns, r = [push([float(j == k) for j in each]) + 0 * y for k in each], values - y
        matrix = [[(a * b).sum() for b in columns[: k + 1]] for k, a in enumerate(columns)]
        return (r * r).sum(), [(a * r).sum() for a in columns], matrix

    def solve(matrix, damping, right):
        low, z = [[0.0] * count for _ in each], list(right)
        for i in each:
            for j in range(i + 1):
                rest = matrix[i][j] * (1 + damping * (i == j))
                rest -= sum(low[i][k] * low[j][k] for k in range(j))
                low[i][j] = jnp.sqrt(rest) if i == j else rest / low[j][j]
            z[i] = (z[i] - sum(low[i][k] * z[k] for k in range(i))) / low[i][i]
        for i in reversed(each):
            z[i] = (z[i] - sum(low[k][i] * z[k] for k in range(i + 1, count))) / low[i][i]
        return z

    def fit(y):
        def step(state):
            p, here, damping, _, steps = state
            move = solve(here[2], damping, here[1])
            trial = [a - b for a, b in zip(p, move, strict=True)]
            there = sums(trial, y)
            good = there[0] <= here[0]
            p, here = jax.tree.map(lambda a, b: jnp.where(good, a, b), (trial, there), (p, here))
            moving = (abs(jnp.stack(move)) > 1e-8 * abs(jnp.stack(p))).any()
            return p, here, damping * jnp.where(good, 0.1, 10), moving & (steps < 100), steps + 1

        p = [jnp.float64(value) for value in typical]
        p, here, *_ = jax.lax.while_loop(lambda s: s[3], step, (p, sums(p, y), 1e-3, True, 0))
        variances = [solve(here[2], 0, [float(j == k) for j in each])[k] for k in each]
        return jnp.stack(p), jnp.sqrt(jnp.stack(variances) * here[0] / (len(y) - count))

    return jax.jit(jax.vmap(fit))


def in_chunks(solver, Y, size):
    """Small batches stay in the cache, wait less for their slowest fit, and share out the cores."""
    with ThreadPoolExecutor() as pool:
        chunks = [Y[min(k, len(Y) - size) :][:size] for k in range(0, len(Y), size)]
        return [*pool.map(lambda y: [*map(np.asarray, solver(y))], chunks)]


def with_optimistix(name, x):
    import jax
    import jax.numpy as jnp
    import optimistix

    function, typical = FORMULAS[name]
    solver = optimistix.LevenbergMarquardt(1e-8, 1e-12)

    def fit(y):
        return optimistix.least_squares(
            lambda p, _: function(jnp, x, p) - y, solver, jnp.array(typical, float), throw=False
        ).value

    return jax.jit(jax.vmap(fit))


def compare(name, points, count, rng, everyone):
    model, x, Y = drawn(name, points, count, rng)
    (function, typical), solver = FORMULAS[name], by_hand(name, x)
    size = max(2**16 // points, 1)
    runs = {
        "catenary": lambda: ct.fit_each(model, x.T, Y).errors,
        "JAX": lambda: [*map(np.asarray, solver(Y))],
    }
    if count > 2 * size:
        runs["JAX in chunks"] = functools.partial(in_chunks, solver, Y, size)
    if Y.size > 2**22:  # the chunks are then far quicker
        del runs["JAX"]
    scales = {"Optimistix": count / min(count, 2000), "curve_fit": count / min(count, 100)}
    if everyone:
        library = with_optimistix(name, x)
        runs["Optimistix"] = lambda: np.asarray(library(Y[:2000]))
        runs["curve_fit"] = lambda: [
            curve_fit(lambda x, *p: function(np, x, p), x, y, typical) for y in Y[:100]
        ]
    began = time.perf_counter()
    ours, cold = ct.fit_each(model, x.T, Y[:size]), time.perf_counter() - began
    params, errors = solver(Y[:size])
    agree = np.mean(abs(params - ours.params) < 1e-4 * errors) > 0.999
    assert agree and np.median(abs(errors / ours.errors["p"] - 1)) < 1e-6, name
    for run in runs.values():
        run()
    seconds = interleaved(
        runs, rounds=3, repeats=min(max(1, 2_000_000 // Y.size), 2 if everyone else 200)
    )
    seconds = {peer: value * scales.get(peer, 1) for peer, value in seconds.items()}
    note = f"{count / seconds['catenary']:,.0f} a second; first call {duration(cold)}"
    return report(f"{name}, {count:,} x {x.shape[-1]:,} points", seconds, note=note)


def speed(seed):
    import jax

    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(seed)
    for job in (*NAMED, *ENDS):
        compare(*job, rng, everyone=job in NAMED)
    ratios = []
    for name in [x for x in FORMULAS if x != "spot"]:
        points = round(np.exp(rng.uniform(np.log(3 * len(FORMULAS[name][1])), np.log(5000))))
        count = round(np.exp(rng.uniform(np.log(10), np.log(4e6 / points))))
        ratios.append(compare(name, points, count, rng, everyone=False))
    print(f"\nDrawn: {statistics.geometric_mean(ratios):.2f}x, and {min(ratios):.2f}x at the least")


def global_fits(seed):
    rng, t = np.random.default_rng(seed), np.linspace(0, 5, 32)
    model = ct.formula(lambda t, a, k, c: a * np.exp(-k * t) + c, {"a": 1, "k": 0.5, "c": 0})
    for count in (1000, 10_000, 100_000):
        Y = rng.uniform(2, 8, (count, 1)) * np.exp(-1.3 * t) + rng.normal(1, 0.05, (count, 32))
        run = functools.partial(ct.fit_each, model, t, Y, shared=["k"])
        assert abs(run().values["k"] - 1.3) < 0.01
        print(f"A global fit of {count:,} series: {duration(interleaved({0: run}, 3)[0])}")


_LOOP = """
import numpy as np, catenary as ct
from scipy.optimize import curve_fit
def decay(t, a, k, c): return a * np.exp(-k * t) + c
rng, t = np.random.default_rng({seed}), np.linspace(0, 5, {points})
Y = decay(t, *rng.uniform(0.7, 1.3, (3, 10_000, 1))) + rng.normal(0, 0.02, (10_000, len(t)))
model = ct.formula(decay, dict(a=2.0, k=0.5, c=0.5))
"""


def in_a_loop(seed):
    """Each in a new process, with no machine code on the disk."""
    works = {
        "catenary": "for y in Y[:{calls}]: fit = ct.fit(model, t, y); fit.values, fit.errors",
        "curve_fit": "for y in Y[:{calls}]: curve_fit(decay, t, y, [2, 0.5, 0.5])",
    }
    for points, calls in ((32, 1), (32, 10_000), (500, 10_000)):
        setup = _LOOP.format(seed=seed, points=points)
        seconds = {
            x: in_new_process(setup, work.format(calls=calls))[0] for x, work in works.items()
        }
        report(f"{calls:,} calls of fit on {points} points", seconds)


def agreement(seed):
    """How many series end where `fit` ends, or lower, from starts that are off by up to a half."""
    rng, same, alike, total = np.random.default_rng(seed), 0, 0, 0
    for name, (_, typical) in FORMULAS.items():
        model, x, Y = drawn(name, int(rng.integers(16, 64)), 500, rng)
        starts = typical * 1.5 ** rng.uniform(-1, 1, (len(Y), len(typical)))
        fits = ct.fit_each(model, x.T, Y, start=starts)
        for k, (y, start) in enumerate(zip(Y, starts, strict=True)):
            fit = ct.fit(model, x.T, y, start=start, engine="numpy")
            ratio, total = fits.cost[k] / fit.history["cost"][-1], total + 1
            same += ratio < 1 + 1e-7
            theirs = fit.standard_errors if fit.status == "converged" else fits.errors["p"][k]
            errors = np.sort([fits.errors["p"][k], theirs])
            alike += abs(ratio - 1) > 1e-7 or np.allclose(*errors, 1e-4, 0, equal_nan=True)
    print(
        f"Of {total:,}, {same:,} end where fit ends or lower, and {total - alike} differ in errors"
    )


def main():
    parts = {"speed": speed, "global": global_fits, "loop": in_a_loop, "agreement": agreement}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ct.ConvergenceWarning)
    for name in options.parts or parts:
        parts[name](options.seed)
