"""The table estimators beside default LightGBM and scikit-learn's default network.

    python -m benchmarks tables FOLDER [--seed N]

FOLDER holds the tables and an `index.json` that lists each one's file, target, task, sep, drop and
header. The error is the root mean square on a shuffled quarter of the rows, of the class
probabilities for classification. Times are for one `fit`, with any compiling.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.timing import duration
from catenary.sklearn import TableClassifier, TableRegressor


def split(folder, entry, seed):
    """Training and test columns, then training and test targets."""
    header = 0 if entry["header"] else None
    table = pd.read_csv(folder / entry["file"], sep=entry["sep"], header=header)
    y = table.pop(entry["target"]).to_numpy()
    X = table.drop(columns=entry["drop"]).rename(columns=lambda name: str(name).strip())
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    return train_test_split(X, y, test_size=0.25, random_state=seed)


def scaled_network(regression):
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    if not regression:
        return make_pipeline(columns, MLPClassifier(random_state=0))
    network = TransformedTargetRegressor(MLPRegressor(random_state=0), transformer=StandardScaler())
    return make_pipeline(columns, network)


def contenders(regression):
    boosting = lightgbm.LGBMRegressor if regression else lightgbm.LGBMClassifier
    return {
        "Catenary": TableRegressor() if regression else TableClassifier(),
        "LightGBM": boosting(verbose=-1),
        "scikit-learn": scaled_network(regression),
    }


def error(estimator, X, y):
    if hasattr(estimator, "predict_proba"):
        misses = estimator.predict_proba(X) - (y[:, None] == estimator.classes_)
    else:
        misses = estimator.predict(X) - y
    return np.sqrt(np.mean(misses**2))


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=100, help="decides the split")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # scikit-learn's limit of 200 epochs

    names = list(contenders(regression=True))
    print_row("table", "rows", *names, "ratio to LightGBM", *(f"{x} time" for x in names))
    print_row(*["---"] * 9)
    ratios, total = [], np.zeros(len(names))
    for entry in json.loads((options.folder / "index.json").read_text()):
        X, X_test, y, y_test = split(options.folder, entry, options.seed)
        errors, seconds = [], []
        for estimator in contenders(entry["task"] == "regression").values():
            start = time.perf_counter()
            estimator.fit(X, y)
            seconds.append(time.perf_counter() - start)
            errors.append(error(estimator, X_test, y_test))
        ratios.append(errors[0] / errors[1])
        total += seconds
        print_row(
            Path(entry["file"]).stem,
            f"{len(X) + len(X_test):,}",
            *(f"{float(f'{x:.4g}'):g}" for x in errors),
            f"{ratios[-1]:.3f}",
            *map(duration, seconds),
        )
    print_row("all", *[""] * 5, *map(duration, total))
    wins = sum(ratio < 1 for ratio in ratios)
    print(
        f"\nBelow LightGBM on {wins} of {len(ratios)}; at worst {max(ratios):.3f} times its error."
    )
