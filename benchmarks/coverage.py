"""How often 95% intervals cover, over repeated simulations and on held-out rows of tables."""

import argparse
import itertools
import json
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import catenary as ct
from catenary.uncertainty.intervals import critical_value


class Simulation(NamedTuple):
    model: ct.Model
    truth: object
    rows: int
    noise: float = 0.1

    def draw(self, rows, rng):
        X = rng.uniform(-1, 1, (rows, self.model.input_size.dim))
        return X, self.truth(X), self.truth(X) + rng.normal(0, self.noise, rows)


def surface(X):
    return np.sin(2 * X[:, 0] * X[:, 1]) + X[:, 2] ** 2 + 0.5 * X[:, 3] - np.abs(X[:, 4])


def wave(X):
    return np.sin(3 * X[:, 0])


DECAY = ct.formula(lambda x, a, k: a * np.exp(-k * x), {"a": 1.0, "k": 0.1})
SIMULATIONS = {
    "line, 12 rows": Simulation(ct.affine(1, 1), lambda X: 1 + 2 * X[:, 0], 12),
    "line, 200 rows": Simulation(ct.affine(1, 1), lambda X: 1 + 2 * X[:, 0], 200),
    "decay, 200 rows": Simulation(DECAY, lambda X: 2 * np.exp(-1.5 * X[:, 0]), 200),
    "1-5-1, 200 rows": Simulation(ct.mlp(1, 5, 1, ct.tanh), wave, 200),
    "6-20-1, 300 rows": Simulation(ct.mlp(6, 20, 1, ct.tanh), surface, 300),
    "6-20-1, 1,600 rows": Simulation(ct.mlp(6, 20, 1, ct.tanh), surface, 1600),
    "6-20-1, 1,700 rows": Simulation(ct.mlp(6, 20, 1, ct.tanh), surface, 1700),
}
WAYS = {
    "Levenberg-Marquardt": {"trainer": ct.LevenbergMarquardt()},
    "Levenberg-Marquardt, validation": {
        "trainer": ct.LevenbergMarquardt(),
        "validation": 0.2,
        "patience": 10,
    },
    "L-BFGS": {"trainer": ct.LBFGS()},
    "Adam": {"trainer": ct.Adam()},
    "Adam, validation": {"trainer": ct.Adam(), "validation": 0.2},
}


def covered(fit, X, values, kind="prediction"):
    """The share of `values` within their intervals, or NaN if the fit refuses."""
    try:
        low, high = fit.interval(X, kind=kind)
    except ct.UncertaintyError:
        return np.nan
    return np.mean((low <= values) & (values <= high))


def coverage(simulation, repeats, **options):
    """For each repeat, the coverage of new observations and of the true curve."""
    shares = []
    for seed in range(repeats):
        rng = np.random.default_rng([seed, simulation.rows])
        X, _, y = simulation.draw(simulation.rows, rng)
        with warnings.catch_warnings(action="ignore", category=ct.ConvergenceWarning):
            fit = ct.fit(simulation.model, X, y, seed=seed, **options)
        X, curve, y = simulation.draw(500, rng)
        shares.append([covered(fit, X, y), covered(fit, X, curve, "mean")])
    return np.array(shares).T


def percent(shares):
    given = shares[shares == shares]
    if not len(given):
        return "refuses"
    refusals = f", refuses {len(shares) - len(given)}" * (len(given) < len(shares))
    return f"{100 * given.mean():.1f}% ± {100 * given.std() / np.sqrt(len(given)):.1f}{refusals}"


def _counts(rng):
    x = rng.uniform(-1, 1, 100)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(3 + x)))
    return ct.fit(ct.dense(1) >> ct.exp, x, y), np.array([1, 3])


def _shares(rng):
    x = np.linspace(-2, 2, 6)
    y = rng.binomial(200, 1 / (1 + np.exp(-x - 0.5))) / 200
    return ct.fit(ct.dense(1) >> ct.logistic, x, y, weights=200), np.array([1, 0.5])


def _relative_noise(rng):
    x = rng.lognormal(size=100)
    return ct.fit(ct.dense(1), x, (2 * x + 1) * rng.normal(1, 0.2, 100)), np.array([2, 1])


def _decay(rng, rows, noise=lambda curve: 0.1, **options):
    x = np.linspace(-1, 1, rows)
    curve = 2 * np.exp(-1.5 * x)
    return ct.fit(DECAY, x, rng.normal(curve, noise(curve)), **options), np.array([2, 1.5])


def _lorentzians(x, height, center, width, offset):
    return (height / (1 + ((x - center) / width) ** 2)).sum() + offset


_PEAKS = {"height": np.full(10, 3.0), "center": np.arange(10.0), "width": np.full(10, 0.2)}
SPECTRUM = ct.formula(_lorentzians, {**_PEAKS, "offset": 1.0})


def _spectrum(rng):
    x, truth = np.linspace(-1, 10, 250), SPECTRUM.init()
    return ct.fit(SPECTRUM, x, rng.normal(SPECTRUM.predict(truth, x)[:, 0], 0.1)), truth


# Each draws data, and gives their fit and the true parameters.
AWKWARD = {
    "a line, 20% relative noise, log-normal x": _relative_noise,
    "a decay, 10% relative noise": lambda rng: _decay(rng, 100, lambda curve: curve / 10),
    "overdispersed counts": _counts,
    "six shares of 200 trials": _shares,
    "a decay, 5 rows": lambda rng: _decay(rng, 5),
    "a decay, 12 rows, Huber's cost": lambda rng: _decay(rng, 12, cost=ct.huber(0.135)),
    "ten peaks, 31 parameters, 250 rows": _spectrum,
}


def parameter_coverage(draw, repeats):
    """For each repeat, the share of the true parameters that the summary's limits hold."""
    shares = np.full(repeats, np.nan)
    for seed in range(repeats):
        fit, truth = draw(np.random.default_rng(seed))
        if (found := fit.uncertainty.covering) is not None:
            reach = critical_value(0.95, found.freedom) * found.errors()
            shares[seed] = np.mean(abs(fit.params - truth) <= reach)
    return shares


CURVES = {
    "line": (lambda x, a, b: a + b * x, {"a": 1.0, "b": 2.0}),
    "decay": (lambda x, a, k, c: a * np.exp(-k * x) + c, {"a": 5.0, "k": 4.0, "c": 1.0}),
    "peak": (
        lambda x, a, m, w, c: a * np.exp(-(((x - m) / w) ** 2) / 2) + c,
        {"a": 5.0, "m": 0.5, "w": 0.1, "c": 1.0},
    ),
}
CORRELATIONS = (0, 0.5, 0.8, 0.95)


def drifting(rng, shape, correlation):
    """AR(1) noise of variance 1 along the last axis."""
    shocks = rng.normal(size=shape)
    shocks[..., 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks)


def drift_coverage(curve, rows, correlation, repeats):
    """The shares that the summary's limits, the band and the textbook's limits hold, and the share
    of fits that find a drift.
    """
    function, values = CURVES[curve]
    model, x, shares = ct.formula(function, values), np.linspace(0, 1, rows), []
    truth, grid = model.init(), np.linspace(0, 1, 21)
    for seed in range(repeats):
        noise = drifting(np.random.default_rng([seed, rows, len(truth)]), rows, correlation)
        with warnings.catch_warnings(action="ignore", category=ct.ConvergenceWarning):
            fit = ct.fit(model, x, function(x, **values) + 0.1 * noise, start=values)
        found = fit.uncertainty
        limits, textbook = (
            np.mean(abs(fit.params - truth) <= critical_value(0.95, own.freedom) * own.errors())
            for own in (found.covering, found.covariance)
        )
        band = covered(fit, grid, function(grid, **values), "mean")
        shares.append([limits, band, textbook, found.drift_freedom > 0])
    return np.mean(shares, axis=0)


def print_drift(repeats):
    print("| curve | " + " | ".join(map(str, CORRELATIONS)) + " |\n" + "| --- " * 5 + "|")
    alarms = []
    for rows, curve in itertools.product((40, 200, 2000), CURVES):
        shares = [drift_coverage(curve, rows, x, repeats) for x in CORRELATIONS]
        cells = ("{:.0%}, {:.0%} ({:.0%})".format(*x) for x in shares)
        print(f"| {curve}, {rows:,} rows | " + " | ".join(cells) + " |", flush=True)
        alarms.append(shares[0][-1])
    print(f"\nIndependent noise passes for drift in {np.mean(alarms):.1%} of fits.\n")


def regression_tables(folder):
    import pandas as pd

    for entry in json.loads((folder / "index.json").read_text()):
        if entry["task"] == "regression":
            header = 0 if entry["header"] else None
            table = pd.read_csv(folder / entry["file"], sep=entry["sep"], header=header).dropna()
            y = table.pop(entry["target"]).to_numpy(float)
            yield Path(entry["file"]).stem, pd.get_dummies(table).to_numpy(float), y


def calibrated_coverage(X, y, splits=20):
    """Of a network that is fitted, calibrated and tested on 60%, 20% and 20% of the rows."""
    shares = []
    for seed in range(splits):
        order = np.random.default_rng(seed).permutation(len(y))
        train, held, test = np.split(order, [len(y) * 3 // 5, len(y) * 4 // 5])
        fit = ct.fit(ct.mlp(X.shape[1], 32, 1), X[train], y[train], seed=seed)
        shares.append(covered(fit.calibrate(X[held], y[held]), X[test], y[test]))
    return np.array(shares)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="?", help="a folder with an index.json")
    parser.add_argument("--repeats", type=int, default=400, help="a 20th as many for 6-20-1")
    parser.add_argument("--drift", action="store_true", help="only the table of drifting noise")
    options = parser.parse_args()
    print_drift(options.repeats)
    if options.drift:
        return
    print("| data | the parameters |\n| --- | --- |")
    for name, draw in AWKWARD.items():
        print(f"| {name} | {percent(parameter_coverage(draw, options.repeats))} |", flush=True)
    print("\n| model | trainer | new observations | the curve |\n" + "| --- " * 4 + "|")
    for name, simulation in SIMULATIONS.items():
        count = simulation.model.param_size.dim
        repeats = options.repeats // (1 if count < 10 else 4 if count < 100 else 20)
        for way in WAYS if count > 10 else list(WAYS)[:1]:
            cells = map(percent, coverage(simulation, repeats, **WAYS[way]))
            print("| " + " | ".join([name, way, *cells]) + " |", flush=True)
    if options.tables:
        print("\n| table | calibrated, over 20 splits |\n| --- | --- |")
        for name, X, y in regression_tables(options.tables):
            print(f"| {name} | {percent(calibrated_coverage(X, y))} |", flush=True)
