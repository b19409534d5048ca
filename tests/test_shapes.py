"""Each shape is the curve that its docstring describes, and is found without starts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.interpolate import CubicSpline

import catenary as ct
from catenary import shapes

X = np.linspace(0.05, 10, 120)
VOIGT = special.voigt_profile(X - 4, 0.5, 0.3) / special.voigt_profile(0, 0.5, 0.3)
CASES = {
    "gaussian": ([3, 4, 0.5], 3 * stats.norm(4, 0.5).pdf(X) / stats.norm(4, 0.5).pdf(4)),
    "lorentzian": ([3, 4, 0.5], 3 * stats.cauchy(4, 0.5).pdf(X) / stats.cauchy(4, 0.5).pdf(4)),
    "voigt": ([3, 4, 0.5, 0.3], 3 * VOIGT),
    "pseudo_voigt": ([3, 4, 1, 0.25], 0.75 / (1 + (X - 4) ** 2) + 2.25 / 2 ** (X - 4) ** 2),
    "exponential": ([3, 0.5], 6 * stats.expon(scale=2).pdf(X)),
    "power_law": ([3, 0.5], 3 * np.sqrt(X)),
    "sigmoid": ([3, 4, 0.5], 3 * special.expit(2 * X - 8)),
    "hill": ([1, 5, 3, 2], 1 + 4 * X**2 / (9 + X**2)),
    "michaelis_menten": ([3, 2], 3 - 6 / (2 + X)),
    "sine": ([3, 0.5, np.pi / 2], 3 * np.cos(np.pi * X)),
    "damped_sine": ([3, 0.5, np.pi / 2, 0.2], (3 * np.exp((np.pi * 1j - 0.2) * X)).real),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_fit(name):
    (truth, y), model = CASES[name], getattr(shapes, name)
    assert_allclose(model.predict(truth, X).ravel(), y, 1e-10, 1e-12)
    assert_allclose(ct.fit(model, X, y).params, truth, 1e-6)


def test_a_step():
    height, center = ct.fit(shapes.step, X, 3.0 * (X > 4)).params
    assert_allclose(height, 3)
    assert X[X < 4][-1] < center <= X[X > 4][0]


def test_a_spline_is_natural_and_straight_beyond_its_knots():
    knots, values = [1, 2.5, 5, 8], [1, -2, 3, 0.5]
    spline, inside = CubicSpline(knots, values, bc_type="natural"), np.clip(X, 1, 8)
    y = spline(inside) + spline(inside, 1) * (X - inside)
    assert_allclose(ct.fit(shapes.spline(knots), X, y).params, values, 1e-9)
    with pytest.raises(ValueError, match="rising"):
        shapes.spline([1, 1, 2])


def test_sums_and_products_keep_their_names():
    model = shapes.lorentzian.named("line") * shapes.step.named("gate") + shapes.polynomial(1)
    model = model.with_params({"gate.height": ct.Param(1, fixed=True), "gate.center": 3.5})
    y = 3 / (1 + ((X - 4) / 0.5) ** 2) * (X > 3.45) + 1 + 0.1 * X
    values = ct.fit(model, X, y).values
    assert_allclose([values["line.center"], values["line.width"]], [4, 0.5], 1e-6)


def test_with_params_names_what_it_does_not_know():
    with pytest.raises(ValueError, match="center"):
        shapes.gaussian.with_params(centre=3)
