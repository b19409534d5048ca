"""How often a fit of an everyday curve, in any units and from a naive start, is wrong in silence.

A fit is right if its cost is within 1% of that of a fit from the true parameters. It has told if
it warned or raised, or if an error is not finite. SciPy's `curve_fit` is shown beside.
"""

import argparse
import inspect
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt, tanh
from scipy.optimize import curve_fit, least_squares
from scipy.special import erf

import catenary as ct


def bell(x, m, w):
    return exp(-0.5 * ((x - m) / w) ** 2)


# Each curve, the range of x, and each parameter's typical value and unit. X and Y are the units of
# x and y; X0 and Y0 are those too, for places that move with an offset.
FAMILIES = {
    "line": (lambda x, a, b: a + b * x, (0, 5), "2 Y0, 1.5 Y/X"),
    "parabola": (lambda x, a, m, c: a * (x - m) ** 2 + c, (0, 5), "1 Y/X/X, 2 X0, 1 Y0"),
    "decay": (lambda x, a, k: a * exp(-k * x), (0, 5), "3 Y, 0.8 1/X"),
    "decay to a level": (lambda x, a, t, c: a * exp(-x / t) + c, (0, 5), "3 Y, 1.2 X, 1 Y0"),
    "growth": (lambda x, a, k: a * exp(k * x), (0, 5), "1 Y, 0.5 1/X"),
    "charging": (lambda x, a, k: a * (1 - exp(-k * x)), (0, 5), "5 Y, 1 1/X"),
    "two decays": (
        lambda x, a, k, b, q: a * exp(-k * x) + b * exp(-q * x),
        (0, 5),
        "3 Y, 4 1/X, 2 Y, 0.4 1/X",
    ),
    "stretched decay": (lambda x, a, t, b: a * exp(-((x / t) ** b)), (0.05, 5), "3 Y, 1 X, 0.7 1"),
    "oral dose": (
        lambda x, a, k, q: a * (exp(-k * x) - exp(-q * x)),
        (0, 10),
        "5 Y, 0.3 1/X, 2 1/X",
    ),
    "Michaelis-Menten": (lambda x, v, k: v * x / (k + x), (0.1, 10), "4 Y, 2 X"),
    "Langmuir": (lambda x, q, b: q * b * x / (1 + b * x), (0.1, 10), "4 Y, 0.7 1/X"),
    "substrate inhibition": (
        lambda x, v, k, i: v * x / (k + x + x * x / i),
        (0.1, 20),
        "4 Y, 1 X, 6 X",
    ),
    "Hill": (lambda x, top, h, n: top / (1 + (h / x) ** n), (0.1, 10), "3 Y, 3 X, 2 1"),
    "dose response": (
        lambda x, low, top, h, n: low + (top - low) / (1 + (x / h) ** n),
        (0.1, 10),
        "0.5 Y0, 4 Y0, 2.5 X, 2 1",
    ),
    "power law": (lambda x, a, n: a * x**n, (0.2, 5), "2 Y/X**n, 1.6 1"),
    "logarithm": (lambda x, a, s: a * log(1 + x / s), (0, 10), "2 Y, 0.8 X"),
    "Arrhenius": (lambda x, a, e: a * exp(-e / x), (2.5, 4), "500 Y, 15 X"),
    "Planck": (lambda x, a, t: a * (x / t) ** 3 / (exp(x / t) - 1), (0.1, 10), "2 Y, 1 X"),
    "logistic": (lambda x, a, m, k: a / (1 + exp(-k * (x - m))), (0, 10), "4 Y, 5 X0, 1.2 1/X"),
    "Gompertz": (lambda x, a, m, k: a * exp(-exp(-k * (x - m))), (0, 10), "4 Y, 3 X0, 0.8 1/X"),
    "Weibull": (lambda x, a, s, k: a * (1 - exp(-((x / s) ** k))), (0.1, 8), "2 Y, 3 X, 2 1"),
    "edge": (
        lambda x, a, m, w, c: a * erf((x - m) / w) + c,
        (0, 10),
        "2 Y, 5 X0, 1 X, 3 Y0",
    ),
    "saturation": (lambda x, a, s: a * tanh(x / s), (-5, 5), "2 Y, 1.5 X"),
    "Gaussian": (lambda x, a, m, w: a * bell(x, m, w), (0, 10), "3 Y, 5 X0, 0.9 X"),
    "Gaussian on a level": (
        lambda x, a, m, w, c: a * bell(x, m, w) + c,
        (0, 10),
        "3 Y, 4 X0, 0.7 X, 1 Y0",
    ),
    "Lorentzian": (
        lambda x, a, m, w, c: a / (1 + ((x - m) / w) ** 2) + c,
        (0, 10),
        "3 Y, 5 X0, 0.6 X, 1 Y0",
    ),
    "two peaks": (
        lambda x, a, m, w, b, n, v: a * bell(x, m, w) + b * bell(x, n, v),
        (0, 10),
        "3 Y, 3 X0, 0.6 X, 2 Y, 7 X0, 0.8 X",
    ),
    "resonance": (
        lambda x, a, f, q: a / sqrt((1 - (x / f) ** 2) ** 2 + (x / f / q) ** 2),
        (0.1, 6),
        "1 Y, 2.5 X, 5 1",
    ),
    "sine": (
        lambda x, a, f, p, c: a * sin(2 * pi * f * x + p) + c,
        (0, 5),
        "2 Y, 0.7 1/X, 0.8 1, 1 Y0",
    ),
    "damped wave": (
        lambda x, a, k, w: a * exp(-k * x) * cos(w * x),
        (0, 5),
        "3 Y, 0.5 1/X, 5 1/X",
    ),
    "fast sine": (
        lambda x, a, f, p, c: a * sin(2 * pi * f * x + p) + c,
        (0, 5),
        "2 Y, 0.39 N/X, 0.8 1, 1 Y0",
    ),
    "two sines": (
        lambda x, a, w, p, b, v, q: a * sin(w * x + p) + b * sin(v * x + q),
        (0, 5),
        "2 Y, 0.5 N/X, 0.8 1, 1 Y, 1.5 N/X, 2 1",
    ),
    "step": (
        lambda x, m, a, b: np.where(x < m, a, b),
        (0, 10),
        "4 X0, 1 Y0, 3 Y0",
    ),
    "hinge": (lambda x, m, s, c: c + s * (x - m) * (x > m), (0, 10), "4 X0, 1 Y/X, 3 Y0"),
}
STARTS = ("none", "ones", "ones, in units near 1", "within a factor of 3")


def spectrum(count):
    """So many peaks on a sloping background, with a parameter of its own for each number."""
    names = [f"{name}{k}" for k in range(count) for name in "amw"]
    peaks = " + ".join(f"a{k} * bell(x, m{k}, w{k})" for k in range(count))
    typical = [f"{1 + k % 3} Y, {10 * (k + 1) / (count + 1)} X, 0.17 X" for k in range(count)]
    function = eval(f"lambda x, {', '.join(names)}, c, s: {peaks} + c + s * x")
    return function, (0, 11), ", ".join([*typical, "1 Y0, 0.1 Y/X"])


FAMILIES |= {f"{count} peaks": spectrum(count) for count in (3, 5, 8)}


class Curve(NamedTuple):
    family: str
    function: object
    x: np.ndarray
    y: np.ndarray
    truth: dict
    start: np.ndarray


def draw(family, start, rng):
    function, ends, described = FAMILIES[family]
    names = list(inspect.signature(function).parameters)[1:]
    typical, units = zip(*map(str.split, described.split(", ")), strict=True)
    plain = np.array(typical, float) * rng.uniform(0.8, 1.25, len(names))
    u = np.linspace(*ends, 400 if family[0].isdigit() else rng.choice([25, 60, 200]))
    if family[0].isdigit():  # the peaks may overlap, but keep their order
        places = np.array(typical, float)[1:-2:3]
        plain[1:-2:3] = places + rng.uniform(-0.3, 0.3, len(places))
    # N is the sampling rate, in the plain units.
    plain *= [1 / (u[1] - u[0]) if unit.startswith("N") else 1 for unit in units]
    v = function(u, *plain)
    v = v + rng.normal(0, rng.choice([0.003, 0.01, 0.05]) * v.std(), len(u))

    X, Y = 10 ** (rng.uniform(-10, 10, 2) / (10 if "near 1" in start else 1))
    shifts = {
        name: (name in units) * rng.choice([0, 10, 1000]) * unit
        for name, unit in (("X0", X), ("Y0", Y))
    }
    known = {"N": 1, "X": X, "Y": Y, "X0": X, "Y0": Y, **dict(zip(names, plain, strict=True))}
    scaled = plain * [eval(unit, known) for unit in units]
    offsets = np.array([shifts.get(unit, 0) for unit in units])
    guess = offsets + scaled * 3 ** rng.uniform(-1, 1, len(names))
    return Curve(
        family,
        function,
        u * X + shifts["X0"],
        v * Y + shifts["Y0"],
        dict(zip(names, scaled + offsets, strict=True)),
        np.ones(len(names)) if start.startswith("ones") else None if start == "none" else guess,
    )


def squares(curve, params):
    return np.sum(((curve.function(curve.x, *params) - curve.y) / curve.y.std()) ** 2)


def polished(curve, params):
    """The sum of squares that SciPy reaches from `params`, with exact derivatives."""
    sizes, tight = np.where(params != 0, abs(params), 1), dict.fromkeys(("ftol", "xtol"), 1e-15)

    def residuals(change):
        return (curve.function(curve.x, *params + change * sizes) - curve.y) / curve.y.std()

    try:
        found = least_squares(residuals, 0 * params, "cs", x_scale="jac", gtol=None, **tight)
    except ValueError:  # a derivative is not finite
        return squares(curve, params)
    return 2 * found.cost


def ours(curve):
    starts = {} if curve.start is None else dict(zip(curve.truth, curve.start, strict=True))
    model = ct.formula(curve.function, starts)
    fit = ct.fit(model, curve.x, curve.y)
    return fit.params, fit.status == "converged", fit.status == "converged"


def scipy(curve):
    params, covariance = curve_fit(curve.function, curve.x, curve.y, curve.start)
    return params, True, np.isfinite(covariance).all()


def outcomes(fitter, curve, best):
    """The columns that this fit counts in."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            params, converged, sound = fitter(curve)
        except (ValueError, ArithmeticError, RuntimeError):
            return ["wrong and told"]
    told = not sound or any(x.category is not RuntimeWarning for x in caught)
    reached = squares(curve, params)
    found = [
        "right" if reached <= 1.01 * best else "wrong and told" if told else "wrong in silence"
    ]
    found += ["right, but warned"] * (found == ["right"] and told)
    return found + ["converged, not a minimum"] * bool(
        converged and polished(curve, params) < reached * (1 - 1e-6)
    )


COLUMNS = (
    *("right", "wrong and told", "wrong in silence"),
    *("right, but warned", "converged, not a minimum"),
)


@np.errstate(all="ignore")
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=6, help="of each family and kind of start")
    parser.add_argument("--starts", nargs="*", default=STARTS, choices=STARTS)
    options = parser.parse_args()
    rng, fitters, notes = np.random.default_rng(options.seed), [ours, scipy], []
    print("| start | library | " + " | ".join(COLUMNS) + " |\n" + "| --- " * 7 + "|")
    for start in options.starts:
        counts = [Counter(), Counter()]
        for family in [*FAMILIES] * options.draws:
            curve = draw(family, start, rng)
            best = polished(curve, np.array([*curve.truth.values()]))
            found = [outcomes(fitter, curve, best) for fitter in fitters]
            for count, columns in zip(counts, found, strict=True):
                count.update(columns)
            notes += [f"{x}: {family}, from {start}" for x in found[0] if x in COLUMNS[1:]]
        for name, count in zip(("Catenary", "`curve_fit`"), counts, strict=True):
            print(f"| {start} | {name} | " + " | ".join(str(count[x]) for x in COLUMNS) + " |")
    print(
        "\nCatenary's faults:", *(f"{n} {x}" for x, n in sorted(Counter(notes).items())), sep="\n"
    )
