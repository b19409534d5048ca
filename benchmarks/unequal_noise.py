"""How often a curve's 95% prediction interval covers, in each fifth of the range of its input."""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

import catenary as ct

END = 4.6  # by which the decays have fallen a hundredfold
DECAY = ct.formula(lambda x, a, k: a * np.exp(-k * x), {"a": 100.0, "k": 1.0})
LINE = ct.formula(lambda x, a, b: a * x + b, {"a": 2.0, "b": 1.0})
SINE = ct.formula(lambda x, a, w: a * np.sin(w * x), {"a": 10.0, "w": 4.0})
PEAK = ct.formula(
    lambda x, h, m, s, c: h * np.exp(-(((x - m) / s) ** 2)) + c,
    {"h": 1000.0, "m": 2.0, "s": 0.4, "c": 10.0},
)


class Case(NamedTuple):
    """The model's start is the truth. `deviation(x, curve)` is that of the normal noise."""

    model: ct.Model
    deviation: Callable
    options: Callable = lambda deviations: {}

    def truth(self, x):
        curve = self.model.predict(self.model.init(), x)[:, 0]
        return curve, self.deviation(x, curve) + 0 * x

    def fit(self, rows, rng):
        x = np.linspace(0, END, rows)
        curve, deviations = self.truth(x)
        y, options = rng.normal(curve, deviations), self.options(deviations)
        with warnings.catch_warnings(action="ignore", category=ct.ConvergenceWarning):
            return ct.fit(self.model, x, y, start=self.model.init(), **options)

    def coverage(self, rows, repeats, seed=1):
        """The chance that a new observation lies within the interval, for each fifth."""
        rng, grid = np.random.default_rng([seed, rows]), np.linspace(0, END, 200)
        curve, deviations = self.truth(grid)
        ends = np.array([self.fit(rows, rng).interval(grid) for _ in range(repeats)])
        low, high = ndtr((ends - curve) / deviations).mean(axis=0)
        return (high - low).reshape(5, -1).mean(axis=1)


def _relative(x, curve):
    return curve / 10


CASES = {
    "a decay over two decades, 10% noise": Case(DECAY, _relative),
    "the same, with `weights`": Case(DECAY, _relative, lambda s: {"weights": s**-2}),
    "the same, with Huber's cost": Case(DECAY, _relative, lambda s: {"cost": ct.huber(2.0)}),
    "a peak with the noise of counts": Case(PEAK, lambda x, curve: curve**0.5),
    "a wave whose noise grows 15-fold with x": Case(SINE, lambda x, curve: 0.1 + 0.3 * x),
    "a line whose noise triples": Case(LINE, lambda x, curve: 0.1 + 0.2 * x / END),
    "a line whose noise jumps fivefold": Case(LINE, lambda x, curve: 0.1 + 0.4 * (x > END / 2)),
    "a decay with equal noise": Case(DECAY, lambda x, curve: 1.0),
}


def _cell(case, rows, repeats):
    try:
        shares = 100 * case.coverage(rows, repeats)
    except ct.UncertaintyError:
        return "refuses"
    return f"{shares.min():.1f}% to {shares.max():.1f}%"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--rows", type=int, nargs="+", default=[15, 40, 200])
    options = parser.parse_args()
    print("| data | " + " | ".join(f"{rows} rows" for rows in options.rows) + " |")
    print("| --- " * (1 + len(options.rows)) + "|")
    for name, case in CASES.items():
        cells = [_cell(case, rows, options.repeats) for rows in options.rows]
        print("| " + " | ".join([name, *cells]) + " |", flush=True)
