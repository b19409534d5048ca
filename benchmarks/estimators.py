"""`MLPClassifier` beside scikit-learn's, with the same arguments, seed and epochs."""

import functools
import inspect
import sys
import warnings

import numpy as np
from scipy import sparse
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


def word_counts(rows, words, per_row, spread):
    """Rows of very different lengths, in which a few words are common."""
    rng = np.random.default_rng(0)
    lengths = np.ceil(per_row * rng.lognormal(-(spread**2) / 2, spread, rows)).astype(int)
    places = (
        np.repeat(np.arange(rows), lengths),
        (words * rng.random(lengths.sum()) ** 2).astype(int),
    )
    X = sparse.csr_array((rng.random(lengths.sum()), places), (rows, words))
    return X, (X @ rng.normal(size=(words, 5))).argmax(1)


def sparse_input(rows, words, per_row, spread=0.5):
    X, y = word_counts(rows, words, per_row, spread)
    lengths = f"{per_row} entries a row, at most {np.diff(X.indptr).max():,}"
    mlps = {name: x.MLPClassifier(max_iter=3, random_state=0) for name, x in LIBRARIES.items()}
    np.testing.assert_allclose(
        *(mlp.fit(X, y).predict_proba(X) for mlp in mlps.values()), atol=1e-4
    )
    for title, target, call in (
        ("fit", 4, lambda mlp: mlp.fit(X, y)),
        (f"predict {rows:,} rows,", None, lambda mlp: mlp.predict_proba(X)),
    ):
        runs = {name: functools.partial(call, mlp) for name, mlp in mlps.items()}
        report(f"{title} {words}-100-5, sparse, {lengths}", interleaved(runs, 3), target)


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

    model = catenary.mlp(30, [100], 3) >> catenary.softmax
    fits = [catenary.fit(model, X, y, trainer=catenary.Adam(epochs=1))]
    runs["catenary"] = lambda: fits.append(fits.pop().resume(X[:32], y[:32], 1))
    interleaved(runs, 1, repeats=1000)
    report("resume on 32 rows, 30-100-3", interleaved(runs, repeats=200))


def main():
    """Argument: `sparse`, to run just those jobs."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    sparse_input(10_000, 5000, 40)
    sparse_input(6000, 12_000, 70, spread=1.5)
    sparse_input(4000, 50_000, 100)
    if "sparse" in sys.argv[1:]:
        return
    for dtype in ("float64", "float32"):
        for job in JOBS:
            fitting(job, dtype)
    single_calls()
