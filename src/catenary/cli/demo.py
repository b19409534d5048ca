"""`catenary demo`: one network, from its expression to its accuracy."""

from __future__ import annotations

import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import catenary as ct
from catenary.cli.output import grid, heading, say


def run() -> None:
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X.astype(np.float32), y, stratify=y, random_state=0)
    model = ct.affine(64, 32) >> ct.relu >> ct.dense(10) >> ct.softmax

    say(model, "bold cyan")
    stages = [(x, x.input_size.dim, x.output_size.dim, x.param_size.dim) for x in model.leaves()]
    grid(stages, ("stage", "inputs", "outputs", "parameters"), right=(1, 2, 3))

    heading("Gradient check")
    difference = ct.check_gradient(model, ct.cross_entropy, engine="native")
    say(f"The compiled derivatives agree with dual numbers to {difference:.0e}.")

    heading(f"Training on {len(X):,} of scikit-learn's handwritten digits, as native vector code")
    seconds = []
    for _ in range(2):  # only the first compiles
        began = time.perf_counter()
        fit = ct.fit(model, X, y, engine="native", progress=False)
        seconds.append(time.perf_counter() - began)
    (first, warm), costs = seconds, fit.history["cost"]
    steps = f"{fit.state.step:,} Adam steps in {len(costs)} epochs, after trials of decay"
    grid(
        [
            ("compiling", f"{max(first - warm, 0) * 1000:.0f} ms", "once; then from a disk cache"),
            ("training", f"{warm * 1000:.0f} ms", steps),
            ("cost", f"{costs[-1]:.4f}", f"down from {costs[0]:.2f}"),
        ],
        right=(1,),
    )

    right = int((fit.classify(X_test) == y_test).sum())
    heading(f"Held-out accuracy: {right / len(y_test):.1%} ({right} of {len(y_test)} digits)")
