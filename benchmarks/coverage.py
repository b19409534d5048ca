"""How often 95% intervals cover, over repeated simulations and on held-out rows of tables."""

import argparse
import json
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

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
    options = parser.parse_args()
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
