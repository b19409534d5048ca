"""Levenberg-Marquardt beside SciPy and scikit-learn: a network, a regression and small fits."""

import functools
import inspect
import time

import numpy as np
from scipy.optimize import curve_fit, least_squares
from sklearn.linear_model import LinearRegression, LogisticRegression
from threadpoolctl import ThreadpoolController

import catenary as ct
from benchmarks.timing import duration, in_new_process, interleaved, report

UNITS = 20
NETWORK = ct.mlp(1, UNITS, 1, ct.tanh)
X = np.linspace(-1, 1, 20_000)
SINC = np.sinc(10 * X)


def sinc_job(seeds=6):
    ct.fit(NETWORK, X, SINC, trainer=ct.LevenbergMarquardt(), progress=False)
    print("| seed | iterations | mean squared error | time |\n" + "| --- " * 4 + "|")
    for seed in range(seeds):
        start = time.perf_counter()
        fit = ct.fit(NETWORK, X, SINC, trainer=ct.LevenbergMarquardt(), seed=seed, progress=False)
        seconds, error = time.perf_counter() - start, np.mean((fit.predict(X) - SINC) ** 2)
        print(f"| {seed} | {len(fit.history['cost'])} | {error:.1e} | {duration(seconds)} |")


def network_iteration(iterations=20):
    """Both begin at the same place. An iteration includes the trial steps that it rejects."""
    start = NETWORK.init(0)

    def parts(p):
        outer, _, inner, bias = np.split(p, [UNITS, UNITS + 1, 2 * UNITS + 1])
        return outer, np.tanh(X[:, None] * inner + bias)

    def residuals(p):
        outer, hidden = parts(p)
        return hidden @ outer + p[UNITS] - SINC

    def jacobian(p):
        outer, hidden = parts(p)
        slopes = (1 - hidden * hidden) * outer
        return np.column_stack([hidden, np.ones_like(X), slopes * X[:, None], slopes])

    def ours():
        options = {"trainer": ct.LevenbergMarquardt(), "progress": False}
        stop = lambda epoch, *_: epoch == iterations  # noqa: E731
        return len(ct.fit(NETWORK, X, SINC, start=start, callback=stop, **options).history["cost"])

    def scipy(method):
        return least_squares(residuals, start, jacobian, method=method, max_nfev=iterations).njev

    np.testing.assert_allclose(jacobian(start), NETWORK.jacobian(start, X, "params")[:, 0], 0, 1e-9)
    runs = {"catenary": ours, "SciPy lm": lambda: scipy("lm"), "SciPy trf": lambda: scipy("trf")}
    counts = {name: run() for name, run in runs.items()}
    seconds = {name: x / counts[name] for name, x in interleaved(runs, rounds=3).items()}
    report("one Levenberg-Marquardt iteration, 1-20-1, 20,000 rows", seconds, 10)


def on_one_thread(run):
    """scikit-learn's pools of threads may hinder each other, so it is timed both ways."""
    return ThreadpoolController().wrap(limits=1)(run)


def logistic_regression(rows=500_000, columns=50):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, columns))
    labels = (inputs @ rng.normal(0, 0.3, columns) > rng.logistic(size=rows)).astype(int)
    model = ct.affine(columns, 1) >> ct.logistic

    def peer(solver):
        found = LogisticRegression(C=np.inf, solver=solver, tol=1e-8).fit(inputs, labels)
        return np.append(found.coef_, found.intercept_)

    runs = {
        "catenary": lambda: ct.fit(model, inputs, labels, progress=False).params,
        "scikit-learn newton-cholesky": lambda: peer("newton-cholesky"),
        "scikit-learn lbfgs": lambda: peer("lbfgs"),
        "lbfgs on one thread": on_one_thread(lambda: peer("lbfgs")),
    }
    answers = [run() for run in runs.values()]
    np.testing.assert_allclose(answers[1:], [answers[0]] * 3, atol=1e-5)
    report("logistic regression, 500,000 x 50", interleaved(runs, rounds=3), 3, "with errors")


def softmax_regression(rows, columns, classes, correlated=False):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, columns))
    logits = inputs @ rng.normal(0, 1.5 / columns**0.5, (columns, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    if correlated:
        inputs = inputs @ (rng.normal(size=(columns, columns)) / np.arange(1, columns + 1)[:, None])
    model = ct.dense(classes) >> ct.softmax
    peer = LogisticRegression(C=np.inf, tol=1e-8, max_iter=1000)
    rough = LogisticRegression(C=np.inf)
    runs = {
        "catenary": lambda: ct.fit(model, inputs, labels, progress=False),
        "scikit-learn lbfgs": lambda: peer.fit(inputs, labels),
        "lbfgs on one thread": on_one_thread(lambda: peer.fit(inputs, labels)),
        "rough": on_one_thread(lambda: rough.fit(inputs, labels)),
    }
    ours, *_ = (run() for run in runs.values())
    np.testing.assert_allclose(ours.predict(inputs), peer.predict_proba(inputs), atol=1e-3)
    seconds = interleaved(runs, rounds=3)
    note = f"{duration(seconds.pop('rough'))} at scikit-learn's default tolerance"
    job = f"softmax regression, {rows:,} x {columns}{' correlated' * correlated}, {classes} classes"
    report(job, seconds, 1, note)


CURVE = """
import numpy as np, catenary as ct
t = np.linspace(0, 5, 100)
y = 3 * np.exp(-0.7 * t) + 0.5 + np.random.default_rng(0).normal(0, 0.05, 100)
guess = {"a": 1.0, "k": 1.0, "c": 0.0}
def decay(t, a, k, c):
    return a * np.exp(-k * t) + c
"""


def small_curve():
    job = {}
    exec(CURVE, job)
    decay, t, y, guess = (job[name] for name in ("decay", "t", "y", "guess"))
    model = ct.formula(decay, guess)
    runs = {
        "catenary": lambda: ct.fit(model, t, y).params,
        "SciPy curve_fit": lambda: curve_fit(decay, t, y, list(guess.values()))[0],
    }
    np.testing.assert_allclose(*(run() for run in runs.values()), rtol=1e-5)
    first = np.median(
        [in_new_process(CURVE, "ct.fit(ct.formula(decay, guess), t, y)")[0] for _ in range(3)]
    )
    note = f"first call {duration(first)}, of 50 ms allowed"
    report("a 100-point curve fit, repeated", interleaved(runs, repeats=100), 1, note)


# Each formula, the truth, and the start.
CURVES = {
    "saturation": (lambda x, top, half: top * x / (half + x), [2, 1.5], [1, 1]),
    "peak": (
        lambda x, a, mean, width, c: a * np.exp(-(((x - mean) / width) ** 2) / 2) + c,
        [3, 2.2, 0.5, 0.3],
        [2, 2, 1, 0],
    ),
    "dose response": (
        lambda x, low, high, mid, n: low + (high - low) / (1 + (mid / x) ** n),
        [0.2, 3, 2, 2.5],
        [0, 2, 1, 1],
    ),
    "damped wave": (
        lambda x, a, k, w, phase, c: a * np.exp(-k * x) * np.cos(w * x + phase) + c,
        [2, 0.4, 4, 0.5, 0.1],
        [1, 0.5, 3.8, 0, 0],
    ),
}


def curve(name, rows, option=""):
    function, truth, start = CURVES[name]
    x, sigma = np.linspace(0.1, 5, rows), np.linspace(0.03, 0.08, rows)
    y = function(x, *truth) + np.random.default_rng(0).normal(0, sigma)
    low, high = (-1, 10) if option == "bounds" else (-np.inf, np.inf)
    names = list(inspect.signature(function).parameters)[1:]
    model = ct.formula(
        function, {k: ct.Param(x, low, high) for k, x in zip(names, start, strict=True)}
    )
    options = {"sigma": sigma} if option == "sigma" else {}
    return f"{name}, {rows:,} points{option and ', with ' + option}", {
        "catenary": lambda **more: ct.fit(model, x, y, **options, **more).params,
        "curve_fit": lambda: curve_fit(function, x, y, start, bounds=(low, high), **options)[0],
    }


def regression(kind, rows, columns):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, columns))
    y = inputs @ rng.normal(0, 0.5, columns) + rng.logistic(size=rows) + 0.5
    model, peers = ct.affine(columns, 1), {"scikit-learn": LinearRegression()}
    if kind == "logistic":
        model, y = model >> ct.logistic, (y > 0).astype(int)
        solvers = ("newton-cholesky", "lbfgs")
        peers = {x: LogisticRegression(C=np.inf, solver=x, tol=1e-8) for x in solvers}
    runs = {
        name: lambda peer=peer: np.append(peer.fit(inputs, y).coef_, peer.intercept_)
        for name, peer in peers.items()
    }
    ours = {"catenary": lambda: ct.fit(model, inputs, y, progress=False).params}
    return f"{kind} regression, {rows:,} x {columns}", ours | runs


def small_fits():
    for job, runs in (
        curve("saturation", 20),
        curve("peak", 200),
        curve("peak", 200, "bounds"),
        curve("dose response", 50, "sigma"),
        curve("damped wave", 1000),
        curve("peak", 5000),
        regression("linear", 100, 3),
        regression("linear", 2000, 20),
        regression("logistic", 200, 4),
        regression("logistic", 5000, 10),
    ):
        ours, *theirs = (run() for run in runs.values())
        np.testing.assert_allclose(theirs, [ours] * len(theirs), rtol=1e-4, atol=1e-5)
        if "curve_fit" in runs:  # any further option keeps a fit from being compiled whole
            once = runs | {"catenary": functools.partial(runs["catenary"], progress=False)}
            report(f"{job}, one fit", interleaved(once, repeats=20))
            job, _ = f"{job}, in a loop", [runs["catenary"]() for _ in range(100)]
        report(job, interleaved(runs, repeats=20))


def main():
    print("| job | Catenary | peers | ratio | target | note |\n" + "| --- " * 6 + "|")
    network_iteration()
    logistic_regression()
    for job in ((5000, 10, 20), (5000, 20, 40), (5000, 20, 200), (3000, 100, 50)):
        softmax_regression(*job)
    softmax_regression(5000, 10, 40, correlated=True)
    small_curve()
    small_fits()
    print()
    sinc_job()
