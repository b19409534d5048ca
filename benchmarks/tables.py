"""The table estimators beside default CatBoost and LightGBM.

    python -m benchmarks tables FOLDER [--seed N] [--generated] [--serving]

FOLDER holds the tables and an `index.json` that lists each one's file, target, task, sep, drop and
header. The error is the root mean square on a shuffled quarter of the rows, of the class
probabilities for classification. Times are for one `fit`, with any compiling.
"""

import argparse
import functools
import json
import time
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.timing import duration, interleaved, report
from catenary.sklearn import TableClassifier, TableRegressor


def public_tables(folder):
    """Each table's name, columns and targets, and whether it is for regression."""
    for entry in json.loads((folder / "index.json").read_text()):
        header = 0 if entry["header"] else None
        table = pd.read_csv(folder / entry["file"], sep=entry["sep"], header=header)
        y = table.pop(entry["target"]).to_numpy()
        yield (
            Path(entry["file"]).stem,
            table.drop(columns=entry["drop"]),
            y,
            entry["task"] == "regression",
        )


def generated(rng, rows, columns, useful):
    """Skewed and normal columns. A few matter, through steps, curves and products."""
    X = rng.normal(size=(rows, columns))
    terms = (np.sign, np.abs, lambda x: np.sin(2 * x), lambda x: x, lambda x: 1.5 * (x > 0.7))
    used = rng.permutation(columns)[:useful]
    y = sum(terms[k % 5](X[:, j]) for k, j in enumerate(used)) + X[:, used[0]] * X[:, used[-1]]
    X[:, ::3] = np.exp(X[:, ::3])
    return pd.DataFrame(X), y / y.std() + rng.normal(0, 0.4, rows)


def generated_tables(seed):
    rng = np.random.default_rng(seed)
    yield "5 useful columns of 100", *generated(rng, 2000, 100, 5), True
    X, y = generated(rng, 3000, 11, 7)
    rows = rng.integers(len(y), size=4000)
    yield (
        "repeated rows, 6 grades",
        X.iloc[rows].round(2),
        np.clip(np.round(y + rng.normal(0, 0.7, len(y))), -2, 3)[rows],
        True,
    )
    yield "10 useful columns of 1,000", *generated(rng, 800, 1000, 10), True
    yield "large", *generated(rng, 500_000, 20, 12), True


def split(X, y, seed):
    """Training and test columns, then training and test targets. Text becomes categories."""
    X = X.rename(columns=lambda name: str(name).strip())
    text = X.select_dtypes(exclude="number").columns
    X[text] = X[text].astype(object).fillna("blank").astype(str).astype("category")
    return train_test_split(X, y, test_size=0.25, random_state=seed)


def contenders(X, regression):
    kind, categories = (
        "Regressor" if regression else "Classifier",
        list(X.select_dtypes("category")),
    )
    return {
        "Catenary": TableRegressor() if regression else TableClassifier(),
        "CatBoost": getattr(catboost, f"CatBoost{kind}")(
            cat_features=categories, silent=True, allow_writing_files=False
        ),
        "LightGBM": getattr(lightgbm, f"LGBM{kind}")(verbose=-1),
    }


def error(estimator, X, y):
    if hasattr(estimator, "predict_proba"):
        misses = estimator.predict_proba(X) - (y[:, None] == estimator.classes_)
    else:
        misses = estimator.predict(X) - y
    return np.sqrt(np.mean(misses**2))


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def fitting(tables, seed):
    names = ["Catenary", "CatBoost", "LightGBM"]
    print_row(
        "table", "rows", "error", *(f"to {x}'s" for x in names[1:]), *(f"{x} time" for x in names)
    )
    print_row(*["---"] * 8)
    results = []
    for name, table, targets, regression in tables:
        X, X_test, y, y_test = split(table, targets, seed)
        errors, seconds = [], []
        for estimator in contenders(X, regression).values():
            start = time.perf_counter()
            estimator.fit(X, y)
            seconds.append(time.perf_counter() - start)
            errors.append(error(estimator, X_test, y_test))
        results.append([errors[0] / errors[1], errors[0] / errors[2], *seconds])
        ratios = (f"{x:.3f}" for x in results[-1][:2])
        print_row(
            name,
            f"{len(table):,}",
            f"{float(f'{errors[0]:.4g}'):g}",
            *ratios,
            *map(duration, seconds),
        )
    means = np.exp(np.log(results).mean(axis=0))
    print_row("geometric mean", "", "", *(f"{x:.3f}" for x in means[:2]), *map(duration, means[2:]))


def serving(name, table, targets, regression):
    X, X_test, y, _ = split(table, targets, 0)
    fitted = contenders(X, regression)
    ours, theirs = fitted["Catenary"].fit(X, y), fitted["LightGBM"].fit(X, y).booster_
    predict = ours.predict if regression else ours.predict_proba
    row, frame, batch = X_test.iloc[0].to_dict(), X_test[:1], X_test.sample(100_000, replace=True)
    # LightGBM's quickest way from a dict: an array, with codes from maps that were built ahead.
    codes = {
        x: {v: k for k, v in enumerate(X[x].cat.categories)} for x in X.select_dtypes("category")
    }

    def from_dict():
        cells = [codes[x][value] if x in codes else value for x, value in row.items()]
        return theirs.predict(np.array([cells]), num_threads=1)

    for title, given, peer, repeats in (
        ("a dict", row, from_dict, 200),
        ("a frame of one row", frame, lambda: theirs.predict(frame, num_threads=1), 50),
        ("100,000 rows", batch, lambda: theirs.predict(batch), 1),
    ):
        runs = {"catenary": functools.partial(predict, given), "LightGBM": peer}
        interleaved(runs, 1)
        report(f"{name}, {title}", interleaved(runs, 3, repeats=repeats), 1)
    seconds = interleaved({"encode": lambda: ours.encode(row)}, 3, repeats=200)["encode"]
    print(f"{name}, encoding a dict of {len(row)} columns: {duration(seconds)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=100, help="decides the split")
    parser.add_argument("--generated", action="store_true", help="fit awkward generated tables")
    parser.add_argument("--serving", action="store_true", help="time predictions")
    options = parser.parse_args()
    tables = generated_tables(options.seed) if options.generated else public_tables(options.folder)
    if options.serving:
        for table in tables:
            serving(*table)
    else:
        fitting(tables, options.seed)
