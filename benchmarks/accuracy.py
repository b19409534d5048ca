"""Held-out scores with nothing but `fit`'s defaults, from data in its raw units."""

import argparse
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

import catenary as ct

LEAST_ACCURACY, MOST_LOG_LOSS = 0.93, 0.3


def held_out_scores(model, X, y):
    """The accuracy and the log loss on each of five shuffled fifths."""
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        fit = ct.fit(model, X[train], y[train], progress=False)
        yield np.mean(fit.classify(X[test]) == y[test]), log_loss(y[test], fit.predict(X[test]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds images/mnist_5k.csv.gz")
    table = np.loadtxt(parser.parse_args().data / "images" / "mnist_5k.csv.gz", delimiter=",")
    model, labels = ct.mlp(784, [128], 10) >> ct.softmax, table[:, -1].astype(int)
    print("| job | accuracy | log loss | target |\n| --- | --- | --- | --- |")
    missed = False
    for dtype in ("float32", "float64"):
        scores = list(held_out_scores(model, table[:, :-1].astype(dtype), labels))
        accuracy, loss = np.mean(scores, axis=0)
        met = accuracy >= LEAST_ACCURACY and loss < MOST_LOG_LOSS
        target = f"{LEAST_ACCURACY:.0%} and {MOST_LOG_LOSS}" + ("" if met else ", missed")
        print(f"| 784-128-10, raw MNIST, {dtype} | {accuracy:.2%} | {loss:.3f} | {target} |")
        missed |= not met
    sys.exit(missed)
