"""Derive the constants of the native engine's elementary functions.

Run `python tools/fit_polynomials.py` to write `elementary/coefficients.py` again. Each fit is a
small correction to an exact leading term, weighted so that the error which Remez's exchange
levels is the relative error of the finished function.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

OUTPUT = (
    Path(__file__).parents[1] / "src/catenary/engines/native/codegen/elementary/coefficients.py"
)
PRECISIONS = {"float": np.float32, "double": np.float64}
GRID_POINTS, EXCHANGES = 600, 12
mp.dps = 70


@dataclass(frozen=True)
class Fit:
    """A function to approximate. The pairs hold one entry for float and one for double."""

    name: str
    meaning: str
    function: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]
    start: float
    stops: tuple[float, float]
    degrees: tuple[int, int]
    denominator_degrees: tuple[int, int] = (0, 0)


def of_square(function: Callable[[mpf], mpf]) -> Callable[[mpf], mpf]:
    return lambda z: function(mp.sqrt(z))


def scaled_erfc(x: mpf) -> mpf:
    return mp.exp(x * x) * mp.erfc(x)


def log_fit(name: str, largest: float, degrees: tuple[int, int]) -> Fit:
    return Fit(
        name,
        f"2 artanh(s) = 2s + s³ P(s²), for |s| ≤ {largest}",
        of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3),
        of_square(lambda s: s**3 / (2 * mp.atanh(s))),
        *(0, (largest**2, largest**2), degrees),
    )


FITS = [
    Fit(
        "EXP",
        "exp(r) = 1 + r + r² P(r), for |r| ≤ 0.347",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / abs(mp.expm1(r)),
        *(-0.347, (0.347, 0.347), (4, 9)),
    ),
    Fit(
        "TANH",
        "tanh(r) = r + r³ P(r²), for |r| ≤ 0.1734",
        of_square(lambda r: (mp.tanh(r) - r) / r**3),
        of_square(lambda r: r**3 / mp.tanh(r)),
        *(0, (0.1734**2, 0.1734**2), (1, 5)),
    ),
    log_fit("LOG", 0.1716, (2, 6)),
    log_fit("PRECISE_LOG", 0.1716, (3, 7)),
    log_fit("WIDE_LOG", 0.3334, (3, 9)),
    Fit(
        "SIN",
        "sin(r) = r + r³ P(r²), for |r| ≤ 0.787",
        of_square(lambda r: (mp.sin(r) - r) / r**3),
        of_square(lambda r: r**3 / mp.sin(r)),
        *(0, (0.787**2, 0.787**2), (2, 5)),
    ),
    Fit(
        "COS",
        "cos(r) = 1 + r² P(r²), for |r| ≤ 0.787",
        of_square(lambda r: (mp.cos(r) - 1) / r**2),
        of_square(lambda r: r**2 / mp.cos(r)),
        *(0, (0.787**2, 0.787**2), (3, 6)),
    ),
    Fit(
        "ARCTAN",
        "arctan(t) = t + t³ P(t²), for |t| ≤ 1",
        of_square(lambda t: (mp.atan(t) - t) / t**3),
        of_square(lambda t: t**3 / mp.atan(t)),
        *(0, (1, 1), (7, 19)),
    ),
    Fit(
        "ERF",
        "erf(x) = 1 - exp(-x - x P(x)), from 0 to where it rounds to 1",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        *(0, (4, 6), (7, 21)),
    ),
    Fit(
        "ERFC",
        "erfc(x) = c exp(-x²) / (x + c - x P(x) / Q(x)) with c = 9/16, from 0 to underflow",
        lambda x: 1 + 9 * (1 - 1 / scaled_erfc(x)) / (16 * x),
        lambda x: 16 * x * scaled_erfc(x) / 9,
        *(0, (10.1, 27.3), (4, 9), (4, 10)),
    ),
]


def remez(fit: Fit, precision: int) -> tuple[list[mpf], list[mpf], mpf]:
    """The best numerator and denominator, lowest power first, and their weighted error."""
    above, below = fit.degrees[precision] + 1, fit.denominator_degrees[precision]
    count, width = above + below + 1, fit.stops[precision] - fit.start
    angles = [mp.pi * (2 * i + 1) / (4 * GRID_POINTS) for i in range(GRID_POINTS)]
    grid = [fit.start + width * mp.sin(angle) ** 2 for angle in angles]
    points = [(x, fit.function(x), fit.weight(x)) for x in grid]
    reference = [GRID_POINTS * (2 * i + 1) // (2 * count) for i in range(count)]
    denominator = [mpf(1)]
    for _ in range(EXCHANGES):
        chosen = [points[i] for i in reference]
        for _ in range(6 if below else 1):  # the last denominator makes the equations linear
            rows = [
                [x**k for k in range(above)]
                + [-y * x ** (k + 1) for k in range(below)]
                + [(-1) ** i * horner(denominator, x) / weight]
                for i, (x, y, weight) in enumerate(chosen)
            ]
            solution = list(mp.lu_solve(rows, [y for _, y, _ in chosen]))
            numerator, denominator = solution[:above], [mpf(1), *solution[above:-1]]
        errors = [w * (horner(numerator, x) / horner(denominator, x) - y) for x, y, w in points]
        reference = alternating_peaks(errors, count)
    return numerator, denominator, max(map(abs, errors))


def horner(coefficients: list[mpf], x: mpf) -> mpf:
    return coefficients[0] + x * horner(coefficients[1:], x) if coefficients else mpf(0)


def alternating_peaks(errors: list[mpf], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def split(number: mpf, bits: int, count: int) -> list[mpf]:
    """`count` terms that sum to `number`. All but the last have only `bits` significant bits."""
    if count == 1:
        return [number]
    with mp.workprec(bits):
        head = +number
    return [head, *split(number - head, bits, count - 1)]


def table(name: str, rows: list[list[mpf]]) -> str:
    lines = [f"{name} = {{"]
    for (element, dtype), row in zip(PRECISIONS.items(), rows, strict=True):
        numbers = [f"{str(dtype(float(number))).replace('e+', 'e')}," for number in row]
        lines.append(f'    "{element}": (')
        lines += [" " * 8 + " ".join(numbers[i : i + 3]) for i in range(0, len(numbers), 3)]
        lines.append("    ),")
    return "\n".join([*lines, "}"])


def main() -> None:
    sections = [
        '"""Coefficients, lowest power first. Written by tools/fit_polynomials.py: do not edit."""',
        "# fmt: off",
        "# Sums whose leading terms are short, so that a whole number times them is exact.\n"
        + table("LN_2", [split(mp.log(2), bits, 2) for bits in (15, 41)]),
        table("LOG10_2", [split(mp.log10(2), bits, 2) for bits in (15, 41)]),
        table("HALF_PI", [split(mp.pi / 2, bits, 4) for bits in (12, 27)]),
    ]
    for fit in FITS:
        numerators, denominators, errors = zip(remez(fit, 0), remez(fit, 1), strict=True)
        accuracy = " and ".join(f"{float(error):.1e}" for error in errors)
        comment = f"# {fit.meaning}.\n# Relative errors before rounding: {accuracy}.\n"
        sections.append(comment + table(fit.name, list(numerators)))
        if any(fit.denominator_degrees):
            sections.append(table(f"{fit.name}_DENOMINATOR", list(denominators)))
    OUTPUT.write_text("\n\n".join(sections) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
