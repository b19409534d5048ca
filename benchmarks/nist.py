"""Certified digits on NIST's Statistical Reference Datasets, with default settings.

The argument is a folder of the .dat files from https://www.itl.nist.gov/div898/strd/, for linear
and nonlinear least squares. SciPy's `curve_fit`, also with its defaults, is shown beside.
"""

import argparse
import re
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import arctan, cos, exp, pi, sin

import catenary as ct


def polynomial(x, b):
    return sum(b[k] * x**k for k in range(len(b)))


def rational(x, b):
    above = len(b) // 2 + 1
    return polynomial(x, b[:above]) / (1 + x * polynomial(x, b[above:]))


def two_peaks(x, b):
    peaks = (b[k] * exp(-((x - b[k + 1]) ** 2) / b[k + 2] ** 2) for k in (2, 5))
    return b[0] * exp(-b[1] * x) + sum(peaks)


def three_cycles(x, b):
    cycles = ((12, b[1], b[2]), b[3:6], b[6:9])
    return b[0] + sum(c * cos(2 * pi * x / t) + s * sin(2 * pi * x / t) for t, c, s in cycles)


MODELS = {
    "Bennett5": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD|Misra1a": lambda x, b: b[0] * (1 - exp(-b[1] * x)),
    "Chwirut.": lambda x, b: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda x, b: b[0] * x ** b[1],
    "Eckerle4": lambda x, b: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "ENSO": three_cycles,
    "Gauss.": two_peaks,
    "Hahn1|Kirby2|Thurber": rational,
    "Lanczos.": lambda x, b: sum(b[k] * exp(-b[k + 1] * x) for k in (0, 2, 4)),
    "MGH09": lambda x, b: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda x, b: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1b": lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda x, b: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda x, b: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda x, b: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),
    "Rat42": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda x, b: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Filip|Norris|Pontius|Wampler.": polynomial,
    "Longley": lambda x, b: b[0] + b[1:] @ x,
    "NoInt.": lambda x, b: b[0] * x,
}


class Problem(NamedTuple):
    name: str
    x: np.ndarray
    y: np.ndarray
    starts: list
    params: np.ndarray
    errors: np.ndarray

    @property
    def inputs(self):
        return len(self.x) if self.x.ndim > 1 else 1

    @property
    def function(self):
        return next(f for names, f in MODELS.items() if re.fullmatch(names, self.name))


def read(path):
    lines = path.read_text().splitlines()
    listed = (re.fullmatch(r"\s*(?:b\d+ =|B\d+)\s(.*)", line) for line in lines[:60])
    *starts, params, errors = np.array([x[1].split() for x in listed if x], float).T
    y, *x = np.loadtxt(lines[60:]).T
    y = np.log(y) if path.stem == "Nelson" else y
    return Problem(path.stem, np.squeeze(x), y, starts or [None], params, errors)


def digits(found, certified):
    """The fewest that agree, up to the 11 that NIST gives for nonlinear problems."""
    with np.errstate(all="ignore"):
        worst = np.max(abs(np.asarray(found) / certified - 1))
    return float(np.clip(-np.log10(max(worst, 1e-11)), 0, 11)) if np.isfinite(worst) else 0.0


def ours(problem, start):
    """A linear problem begins at 0, because most of Wampler's answers are `curve_fit`'s start."""
    start = np.zeros(len(problem.params)) if start is None else start
    model = ct.formula(problem.function, {"b": start}, problem.inputs)
    fit = ct.fit(model, problem.x.T, problem.y, start=start)
    return fit.params, fit.standard_errors, len(fit.history["cost"])


def in_lanes(problem, start):
    start, inputs = np.zeros(len(problem.params)) if start is None else start, problem.inputs
    model = ct.formula(problem.function, {"b": start}, inputs)
    fits = ct.fit_each(model, problem.x.T, problem.y, start=start)
    return fits.params, fits.errors["b"]


def without_starts(problem, seeds):
    """How many seeds reach the certified sum of squares, and the median seconds once warm."""
    model = ct.formula(problem.function, {"b": ct.Param(shape=len(problem.params))}, problem.inputs)
    certified = np.mean((problem.function(problem.x, problem.params) - problem.y) ** 2) / 2
    reached, seconds = 0, []
    for seed in range(seeds):
        began, fit = time.perf_counter(), ct.fit(model, problem.x.T, problem.y, seed=seed)
        seconds.append(time.perf_counter() - began)
        reached += fit.history["cost"][-1] <= certified * (1 + 1e-6) + 1e-22
    return reached, seconds[0], np.median(seconds[1:])


def scipy(problem, start):
    from scipy.optimize import curve_fit

    def function(x, *b):
        return problem.function(x, np.array(b))

    start = np.ones(len(problem.params)) if start is None else start
    try:
        with warnings.catch_warnings(action="ignore"):
            params, covariance = curve_fit(function, problem.x, problem.y, start)
            return params, np.sqrt(covariance.diagonal())
    except RuntimeError:  # it ran out of evaluations
        return np.nan, np.nan


def graded(problem, params, errors):
    """The digits of both, and whether they are enough. An exact fit's errors are rounding noise."""
    exact = (problem.errors <= 1e-9 * abs(problem.params)).all()
    found = digits(params, problem.params), None if exact else digits(errors, problem.errors)
    text = " | ".join("exact fit" if x is None else f"{x:.1f}" for x in found)
    return text, found[0] >= 6 and (exact or found[1] >= 4)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, help="fit with no starts, on so many seeds")
    options = parser.parse_args()
    folder = options.folder
    if options.seeds:
        print(
            "| problem | seeds that reach it | first fit, s | later fits, s |\n"
            + "| --- " * 4
            + "|"
        )
        for problem in (x for x in map(read, sorted(folder.glob("*.dat"))) if len(x.starts) > 1):
            print(
                "| {} | {} | {:.2f} | {:.3f} |".format(
                    problem.name, *without_starts(problem, options.seeds)
                )
            )
        return
    print("| problem | start | iterations | parameters | errors | curve_fit: parameters | errors |")
    print("|" + " --- |" * 7)
    passes, fewest = [], []
    for problem in map(read, sorted(folder.glob("*.dat"))):
        for number, start in enumerate(problem.starts, 1):
            *found, iterations = ours(problem, start)
            texts, passed = zip(
                graded(problem, *found), graded(problem, *scipy(problem, start)), strict=True
            )
            passes.append((*passed, graded(problem, *in_lanes(problem, start))[1]))
            fewest.append((digits(found[0], problem.params), problem.name))
            print(f"| {problem.name} | {number} | {iterations} | {texts[0]} | {texts[1]} |")
    catenary, curve_fit, lanes = np.sum(passes, axis=0)
    print(
        f"\nOf {len(passes)} runs, Catenary has 6 digits in the parameters and 4 in their errors "
        f"in {catenary} (fit_each in {lanes}), and curve_fit in {curve_fit}. Catenary's fewest: "
        + ", ".join(f"{name} {count:.1f}" for count, name in sorted(fewest)[:3])
    )
