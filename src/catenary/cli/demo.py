"""`catenary demo`: a curve, many curves and a network, for someone who is new to Catenary."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import catenary as ct
from catenary.cli.output import grid, heading, say

_TRUTH = {"amplitude": 250.0, "lifetime": 3.2, "background": 40.0}
_TIMES = np.linspace(0, 20, 50)
_NOISE = 4.0
_CURVES = 10_000
_NEXT = {
    "your own curve": 'catenary fit data.csv --target y --formula "a*exp(-k*t)"',
    "your own table": "catenary fit data.csv --target price",
    "from Python": "read docs/tutorial.md; `make docs` builds the whole manual",
}


def run() -> None:
    say("Catenary fits curves and small neural networks. Here are three short jobs.")
    _one_curve()
    _many_curves()
    _network()
    heading("Try next")
    grid(_NEXT.items())
    say('\nReading files needs the `tables` extra: pip install ".[tables]"')
    say("After `make demo`, first enter its environment: source .venv/bin/activate")


def _decay(t: Any, amplitude: Any, lifetime: Any, background: Any) -> Any:
    return amplitude * np.exp(-t / lifetime) + background


def _one_curve() -> None:
    heading("1. Fit a curve, with no starting values")
    _code(
        "def decay(t, amplitude, lifetime, background):",
        "    return amplitude * np.exp(-t / lifetime) + background",
        "fit = ct.fit(ct.formula(decay), t, y)",
    )
    y = np.random.default_rng(1).normal(_decay(_TIMES, **_TRUTH), _NOISE)
    fit = ct.fit(ct.formula(_decay), _TIMES, y, progress=False)
    say(f"From {len(y)} noisy points that were simulated with known values:")
    rows = [(x, f"{fit.values[x]:.2f}", f"{fit.errors[x]:.2f}", f"{_TRUTH[x]:.2f}") for x in _TRUTH]
    grid(rows, ("parameter", "estimate", "standard error", "true value"), right=(1, 2, 3))


def _many_curves() -> None:
    heading(f"2. Fit {_CURVES:,} such curves at once, as for the pixels of an image")
    _code("fits = ct.fit_each(ct.formula(decay), t, Y)")
    rng = np.random.default_rng(0)
    lifetimes = rng.uniform(2, 5, _CURVES)
    Y = rng.normal(_decay(_TIMES, **_TRUTH | {"lifetime": lifetimes[:, None]}), _NOISE)
    began = time.perf_counter()
    fits = ct.fit_each(ct.formula(_decay), _TIMES, Y, progress=False)
    say(f"{np.sum(fits.status == 'converged'):,} converged, {_since(began)}.")
    near = np.abs(fits.values["lifetime"] - lifetimes) < 2 * fits.errors["lifetime"]
    say(f"{near.mean():.0%} of the lifetimes are within two standard errors of the truth.")


def _network() -> None:
    heading("3. Train a neural network to read handwritten digits")
    model = ct.affine(64, 32) >> ct.relu >> ct.dense(10) >> ct.softmax
    _code(
        "model = ct.affine(64, 32) >> ct.relu >> ct.dense(10) >> ct.softmax",
        "fit = ct.fit(model, X, y)",
    )
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X.astype(np.float32), y, stratify=y, random_state=0)
    began = time.perf_counter()
    fit = ct.fit(model, X, y, progress=False)
    say(f"It learned from {len(X):,} images of 8 by 8 pixels, {_since(began)}.")
    right = fit.classify(X_test) == y_test
    say(f"Held-out accuracy: {right.mean():.1%} ({right.sum()} of {len(right)} new images).")
    difference = ct.check_gradient(model, ct.cross_entropy, engine="native")
    say(f"The compiled gradient agrees with an independent check to {difference:.0e}.")
    say("Compiled code is kept on disk, so a second run is quicker than the first.")


def _code(*lines: str) -> None:
    say("".join(f"\n    {line}" for line in lines) + "\n", "cyan")


def _since(began: float) -> str:
    return f"in {time.perf_counter() - began:.2f} s"
