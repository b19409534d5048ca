"""The table estimators beside default CatBoost and LightGBM.

    python -m benchmarks tables FOLDER [--seed N] [--splits N] [--generated] [--serving]

FOLDER holds the tables and an `index.json` that lists each one's file, target, task, sep, drop and
header. Each split holds out a shuffled quarter of the rows. The error is the root mean square over
all splits, of the class probabilities for classification, and ± is the standard error of a ratio.
Times are for the first `fit`, with any compiling.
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
from scipy.stats import sem
from sklearn.model_selection import train_test_split

from benchmarks.timing import duration, interleaved, report
from catenary.sklearn import TableClassifier, TableRegressor

LEVELS = 0.9, 0.95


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


def coverage(estimator, X, y):
    """The share of the targets within the intervals of each level."""
    ends = (estimator.predict_interval(X, level) for level in LEVELS)
    return [np.mean((low <= y) & (y <= high)) for low, high in ends]


def usual_splits(rows):
    """On a small table, one split's ratio is often 5% off."""
    return 20 if rows <= 1500 else 10 if rows <= 10_000 else 3 if rows <= 100_000 else 1


def error_ratio(ours, theirs):
    """From each split's errors, the ratio of the pooled ones, and its standard error."""
    a, b = np.square(ours), np.square(theirs)
    ratio = np.sqrt(a.mean() / b.mean())
    return ratio, ratio / 2 * sem(a / a.mean() - b / b.mean()) if len(a) > 1 else np.nan


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def compared(table, targets, regression, seed):
    """On one split: each library's error and seconds, and the coverage of our intervals."""
    X, X_test, y, y_test = split(table, targets, seed)
    estimators, seconds = list(contenders(X, regression).values()), []
    for estimator in estimators:
        start = time.perf_counter()
        estimator.fit(X, y)
        seconds.append(time.perf_counter() - start)
    errors = [error(estimator, X_test, y_test) for estimator in estimators]
    return errors, seconds, coverage(estimators[0], X_test, y_test) if regression else []


def fitting(tables, seed, splits):
    names = ["Catenary", "CatBoost", "LightGBM"]
    titles = ["table", "rows", "splits", *(f"error to {x}'s" for x in names[1:])]
    titles += [*(f"{x} time" for x in names), f"coverage at {LEVELS}"]
    print_row(*titles)
    print_row(*["---"] * len(titles))
    results = []
    for name, table, *task in tables:
        seeds = seed + np.arange(splits or usual_splits(len(table)))
        runs = [compared(table, *task, seed) for seed in seeds]
        errors, seconds, covered = map(np.array, zip(*runs, strict=True))
        ratios = [error_ratio(errors[:, 0], theirs) for theirs in errors.T[1:]]
        results.append([*(ratio for ratio, _ in ratios), *seconds[0]])
        print_row(
            name,
            f"{len(table):,}",
            str(len(seeds)),
            *(f"{ratio:.3f} ± {doubt:.3f}".removesuffix(" ± nan") for ratio, doubt in ratios),
            *map(duration, seconds[0]),
            ", ".join(f"{share:.1%}" for share in covered.mean(axis=0)),
        )
    means = np.exp(np.log(results).mean(axis=0))
    ratios, times = (f"{x:.3f}" for x in means[:2]), map(duration, means[2:])
    print_row("geometric mean", "", "", *ratios, *times, "")


def serving(name, table, targets, regression):
    X, X_test, y, _ = split(table, targets, 0)
    fitted = contenders(X, regression)
    ours, theirs = fitted["Catenary"].fit(X, y), fitted["LightGBM"].fit(X, y).booster_
    predict = ours.predict if regression else ours.predict_proba
    row, frame, batch = X_test.iloc[0].to_dict(), X_test[:1], X_test.sample(100_000, replace=True)
    # LightGBM takes no dict. Its quickest way is the bare booster on an array, which is built by
    # name, with codes from ready maps, and with no checks.
    names = list(X)
    codes = {
        x: {v: k for k, v in enumerate(X[x].cat.categories)} for x in X.select_dtypes("category")
    }

    def from_dict():
        cells = [codes[x][row[x]] if x in codes else row[x] for x in names]
        return theirs.predict(np.array([cells]), num_threads=1)

    for title, given, peer, repeats in (
        ("a dict", row, from_dict, 2000),
        ("a frame of one row", frame, lambda: theirs.predict(frame, num_threads=1), 50),
        ("100,000 rows", batch, lambda: theirs.predict(batch), 1),
    ):
        runs = {"catenary": functools.partial(predict, given), "LightGBM": peer}
        interleaved(runs, 1)
        report(f"{name}, {title}", interleaved(runs, 5, repeats=repeats), 1)
    seconds = interleaved({"encode": lambda: ours.encode(row)}, 3, repeats=2000)["encode"]
    print(f"{name}, encoding a dict of {len(row)} columns: {duration(seconds)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=100, help="of the first split")
    parser.add_argument("--splits", type=int, help="by default 20, or fewer for a large table")
    parser.add_argument("--generated", action="store_true", help="fit awkward generated tables")
    parser.add_argument("--serving", action="store_true", help="time predictions")
    options = parser.parse_args()
    tables = generated_tables(options.seed) if options.generated else public_tables(options.folder)
    if options.serving:
        for table in tables:
            serving(*table)
    else:
        fitting(tables, options.seed, options.splits)
