"""Each example runs, and shows what it claims."""

import runpy
from pathlib import Path

from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]()


def test_own_cost():
    accuracies = run("own_cost")
    assert accuracies["cost(bounded_error)"] > max(0.9, accuracies["cross_entropy"] + 0.05)


def test_quantile_bands():
    shares, widths = run("quantile_bands")
    assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.03)
    assert_allclose(widths, [2 * 2.197, 10 * 2.197], rtol=0.25)  # ln(0.9 / 0.1) times the scale


def test_surrogate():
    errors = run("surrogate")
    assert errors["values and slopes"] < errors["values alone"] / 2
