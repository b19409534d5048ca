"""Profile limits beside lmfit and iminuit, and the bootstrap beside a loop of `curve_fit`.

With --coverage, how often the intervals hold the truth.
"""

import sys
import warnings

import lmfit
import numpy as np
from iminuit import Minuit
from scipy.optimize import curve_fit

import catenary as ct
from benchmarks.timing import duration, in_new_process, interleaved, report

RESAMPLES, LOOPED = 2000, 200  # the loop is timed on a part, and scaled up


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


def hill(x, bottom, top, ec50, slope):
    return top + (bottom - top) / (1 + (x / ec50) ** slope)


def peaks(x, a, m, s, b, n, t, c):
    return a * np.exp(-0.5 * ((x - m) / s) ** 2) + b * np.exp(-0.5 * ((x - n) / t) ** 2) + c


JOBS = [
    (decay, np.linspace(0, 6, 32), {"a": 5, "k": 0.8, "c": 1}, 0.2),
    (hill, np.geomspace(0.01, 100, 30), {"bottom": 4, "top": 96, "ec50": 1.5, "slope": 1.1}, 4),
    (
        peaks,
        np.linspace(0, 10, 200),
        {"a": 3, "m": 4, "s": 0.6, "b": 2, "n": 6, "t": 0.8, "c": 0.5},
        0.1,
    ),
]


def compare(function, x, truth, noise):
    y = function(x, **truth) + np.random.default_rng(0).normal(0, noise, len(x))
    fit = ct.fit(ct.formula(function, truth), x, y)
    peer = lmfit.Model(function).fit(y, x=x, **truth)
    job = f"{function.__name__}, {len(truth)} parameters, {len(x)} points"
    minuit = Minuit(lambda p: ((function(x, *p) - y) ** 2).sum() / peer.redchi, fit.params).migrad()

    ours = np.array(list(fit.profile(x, y).values()))
    theirs = np.array([[e[0][1], e[-1][1]] for e in peer.conf_interval(sigmas=[0.95]).values()])
    gap = (abs(ours - theirs) / fit.standard_errors[:, None]).max()
    seconds = interleaved(
        {"catenary": lambda: fit.profile(x, y), "lmfit": lambda: peer.conf_interval(sigmas=[0.95])},
        rounds=3,
    )
    minos = interleaved({"minos": lambda: minuit.minos(cl=0.95)}, rounds=3)["minos"]
    report(f"profile: {job}", seconds, 20, f"within {gap:.0e} errors; MINOS {duration(minos)}")

    def looped():
        rng, curve = np.random.default_rng(0), function(x, *fit.params)
        draws = curve + rng.choice(y - curve, (LOOPED, len(x)))
        return np.array([curve_fit(function, x, drawn, fit.params)[0] for drawn in draws])

    ratios = fit.bootstrap(x, y, RESAMPLES).params.std(axis=0) / looped().std(axis=0)
    seconds = interleaved(
        {"catenary": lambda: fit.bootstrap(x, y, RESAMPLES), "curve_fit": looped}, 3, 5
    )
    seconds["curve_fit"] *= RESAMPLES / LOOPED
    report(f"bootstrap: {job}", seconds, 100, f"spreads {ratios.min():.2f} to {ratios.max():.2f}")


def coverage(function, x, truth, noise, name, runs=1000):
    """How often each kind of 95% interval holds one parameter, or the input at a middle height."""
    data = function(x, **truth) + np.random.default_rng(1).normal(0, noise, (runs, len(x)))
    fits, place, hits = ct.fit_each(ct.formula(function, truth), x, data), np.median(x[::2]), []
    for k in np.flatnonzero(fits.status == "converged").tolist():
        fit, y = fits[k], data[k]
        limits = [
            fit.derive(lambda **values: values[name])[2:],
            fit.profile(x, y, names=[name])[name],
            fit.bootstrap(x, y, 1000, seed=k).interval()[name],
        ]
        low, high = np.ravel(fit.invert([function(place, **truth)])[2:])
        hits.append([*(low < truth[name] < high for low, high in limits), low < place < high])
    shares = " | ".join(f"{x:.1%}" for x in np.mean(hits, axis=0))
    print(f"| {function.__name__}, {len(x)} points, {name}, {len(hits)} runs | {shares} |")


def main():
    if "--coverage" in sys.argv:
        print("| curve | derive | profile | bootstrap | invert |")
        warnings.simplefilter("ignore", ct.ConvergenceWarning)
        coverage(*JOBS[0], "k")
        coverage(decay, np.linspace(0, 4, 6), *JOBS[0][2:], "k")
        coverage(*JOBS[1][:3], 10, "ec50")
        return
    for job in JOBS:
        compare(*job)
    setup = """
import numpy as np, catenary as ct
x = np.linspace(0, 6, 32)
y = 5 * np.exp(-0.8 * x) + 1 + np.random.default_rng(0).normal(0, 0.2, 32)
fit = ct.fit(ct.formula(lambda x, a, k, c: a * np.exp(-k * x) + c, dict(a=5, k=0.8, c=1)), x, y)
"""
    for method in ("profile", "bootstrap"):
        seconds, memory = in_new_process(setup, f"fit.{method}(x, y)")
        print(f"The first {method} of the decay: {duration(seconds)} and {memory:.0f} MB")
