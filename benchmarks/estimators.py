"""`MLPClassifier` beside scikit-learn's, with the same arguments, seed and epochs."""

import inspect
import warnings

import numpy as np
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

import catenary.sklearn
from benchmarks.timing import duration, in_new_process, interleaved, report

LIBRARIES = {"catenary": catenary.sklearn, "scikit-learn": neural_network}
# Rows, inputs, classes, hidden widths, batch size, epochs.
JOBS = [
    (5_000, 8, 2, (16, 16), 32, 25),
    (20_000, 30, 2, (100,), "auto", 25),
    (10_000, 20, 3, (64, 64), 64, 20),
    (1_800, 64, 10, (100,), "auto", 150),
    (5_000, 784, 10, (128,), 128, 15),
]


def problem(rows, inputs, classes, dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, inputs)).astype(dtype)
    return X, (np.tanh(X @ rng.normal(size=(inputs, 9))) @ rng.normal(size=(9, classes))).argmax(1)


def fitting(job, dtype):
    rows, inputs, classes, hidden, batch, epochs = job
    X, y = problem(rows, inputs, classes, dtype)
    options = {"hidden_layer_sizes": hidden, "batch_size": batch, "max_iter": epochs}
    options |= {"n_iter_no_change": epochs, "random_state": 0}
    mlps = {name: library.MLPClassifier(**options) for name, library in LIBRARIES.items()}
    ours, theirs = (mlp.fit(X, y).loss_ for mlp in mlps.values())
    assert abs(ours - theirs) < 0.02 * theirs, (ours, theirs)

    title = f"fit {'-'.join(map(str, (inputs, *hidden, classes)))}, batch {batch}, {dtype}"
    seconds = interleaved({name: lambda mlp=mlp: mlp.fit(X, y) for name, mlp in mlps.items()}, 3)
    setup = f"""
import warnings, numpy as np
from catenary.sklearn import MLPClassifier
warnings.simplefilter("ignore")
{inspect.getsource(problem)}
X, y = problem{rows, inputs, classes, dtype}
"""
    cold = in_new_process(setup, f"MLPClassifier(**{options}).fit(X, y)")[0]
    note = f"empty cache: {duration(cold)}, {seconds['scikit-learn'] / cold:.2f}x"
    report(title, seconds, 8, note)


def single_calls():
    X, y = problem(200, 30, 3, "float64")
    mlps = {
        name: library.MLPClassifier(max_iter=5).fit(X, y) for name, library in LIBRARIES.items()
    }
    for title, call in {
        "predict one row, 30-100-3": lambda mlp: mlp.predict(X[:1]),
        "partial_fit 32 rows, 30-100-3": lambda mlp: mlp.partial_fit(X[:32], y[:32]),
    }.items():
        runs = {name: lambda mlp=mlp, call=call: call(mlp) for name, mlp in mlps.items()}
        interleaved(runs, 1)
        report(title, interleaved(runs, repeats=200))


def main():
    warnings.simplefilter("ignore", ConvergenceWarning)
    for dtype in ("float64", "float32"):
        for job in JOBS:
            fitting(job, dtype)
    single_calls()
