"""Special functions and their derivatives over their ranges, against mpmath and SciPy."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import catenary as ct


def spread(low, high, count=40):
    return np.geomspace(low, high, count)


def both_signs(*parts):
    return np.concatenate([sign * np.asarray(x, float) for x in parts for sign in (1, -1)])


def scaled_i(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


ORDINARY = np.linspace(0.013, 12.3, 45)
BESSEL = both_signs(ORDINARY, spread(1e-9, 80, 12), [8])
GAMMA = np.concatenate([both_signs(ORDINARY, spread(1e-9, 29.7, 12)), [1, 2, 0.5, 10.5, 1.0001]])
# The function, its definition, where to try it, and the size against which errors count.
CASES = {
    "erfcx": (
        special.erfcx,
        lambda x: mp.erfc(x) * mp.exp(x * x),
        [*-ORDINARY / 2, *ORDINARY, *spread(1e-9, 1e9), 0],
        0,
    ),
    "dawsn": (special.dawsn, lambda x: mp.erfi(x) * mp.exp(-x * x) * mp.sqrt(mp.pi) / 2, BESSEL, 0),
    "gamma": (special.gamma, mp.gamma, GAMMA, 0),
    "gammaln": (special.gammaln, lambda x: mp.log(abs(mp.gamma(x))), [*GAMMA, 1e4, 1e12], 0.1),
    "j0": (special.j0, mp.j0, [*BESSEL, 0, 1e3, 1e5], 0.3),
    "j1": (special.j1, mp.j1, [*BESSEL, 0, 1e3, 1e5], 0.3),
    "i0": (special.i0, lambda x: mp.besseli(0, x), [*BESSEL, 0], 0),
    "i1": (special.i1, lambda x: mp.besseli(1, x), [*BESSEL, 0], 0),
    "i0e": (special.i0e, scaled_i(0), [*BESSEL, 1e4, 1e9], 0),
    "i1e": (special.i1e, scaled_i(1), [*BESSEL, 1e4, 1e9], 0),
    "lambertw": (
        lambda x: special.lambertw(x).real,
        mp.lambertw,
        [*ORDINARY, *spread(1e-12, 1e30), *-spread(1e-12, 0.3), *np.linspace(-0.36, 0, 20)],
        0,
    ),
    "lambertw, lower": (
        lambda x: np.real(special.lambertw(x, -1)),
        lambda x: mp.lambertw(x, -1).real,
        [*-spread(1e-30, 0.3), *np.linspace(-0.36, -0.01, 20)],
        0,
    ),
}


def difference(function, x):
    step = mp.mpf(10) ** -20 * (abs(x) or 1)
    return (function(x + step) - function(x - step)) / (2 * step)


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name):
    function, definition, points, size = CASES[name]
    x, model = np.array(points, np.float32), ct.formula(lambda x: function(x))
    with mp.workdps(70):
        values = np.array([float(definition(mp.mpf(float(v)))) for v in x])
        slopes = np.array([float(difference(definition, mp.mpf(float(v)))) for v in x])
    for dtype, tolerance in ((np.float64, 3e-14), (np.float32, 2e-5)):
        found = model.predict([], x.astype(dtype), engine="numpy")[:, 0]
        assert found.dtype == dtype
        assert_allclose(found, values, tolerance, tolerance * size)
        found = model.jacobian([], x.astype(dtype), engine="numpy")[:, 0, 0]
        floor = np.maximum(size, abs(values)) / np.maximum(abs(x), 1)
        assert (abs(found - slopes) <= 10 * tolerance * (abs(slopes) + floor)).all()


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (special.erfcx, [-30, -26, 1e300]),
        (special.gamma, [0, -1, -2, 171.5, 172, 1e-300, -170.5]),
        (special.gammaln, [0, -3, 1, 2, 1 + 2.0**-40, 2 - 2.0**-40, 1e300]),
        (special.i0, [700, -800]),
        (special.j1, [1e-200, 0]),
        (lambda x: special.lambertw(x).real, [0, 1e-300, 1e308, -0.36787]),
    ],
)
def test_the_edges(function, points):
    found = ct.formula(lambda x: function(x)).predict([], points, engine="numpy")[:, 0]
    expected = function(np.array(points, float))
    if function is special.gammaln:  # SciPy has few digits beside the zeros
        expected[4:6] = [float(mp.loggamma(x)) for x in points[4:6]]
    assert_allclose(found, expected, 3e-13)


def test_lambertw_is_nan_where_it_is_not_real():
    model = ct.formula(lambda x: special.lambertw(x).real)
    assert_allclose(model.predict([], [-0.37, -1 / np.e], engine="numpy")[:, 0], [np.nan, -1])


def grid(*axes):
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes))


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_each_part_of_wofz_is_accurate_by_itself(engine):
    xs = both_signs(np.linspace(0, 9, 181), spread(1e-8, 1e9))
    X = grid(xs, [0, *spread(1e-20, 1e9, 30), *np.linspace(0.1, 8, 40)])
    model = ct.formula(lambda x: [(w := special.wofz(x[0] + 1j * x[1])).real, w.imag], inputs=2)
    expected = special.wofz(X @ [1, 1j])
    found = model.predict([], X, engine=engine)
    expected = np.stack([expected.real, expected.imag], 1)
    # SciPy has 13 digits in places, so mpmath settles the greatest differences.
    for k in np.flatnonzero((abs(found - expected) > 1e-13 * abs(expected) + 1e-300).any(1))[:200]:
        with mp.workdps(60):
            exact = mp.exp(-((z := mp.mpc(*X[k])) ** 2)) * mp.erfc(-1j * z)
        expected[k] = exact.real, exact.imag
    assert_allclose(found, expected, 2e-13, 1e-300)
    X = grid(np.linspace(-30, 30, 101), -spread(1e-3, 20, 20))
    assert_allclose(model.predict([], X, engine=engine) @ [1, 1j], special.wofz(X @ [1, 1j]), 1e-12)


VOIGT = ct.formula(lambda x: special.voigt_profile(*x), inputs=3)


@pytest.mark.parametrize(
    ("dtype", "unit", "tolerance"),
    [(np.float64, 1, 3e-13), (np.float64, 1e-120, 3e-13), (np.float32, 1e12, 3e-5)],
)
def test_the_voigt_profile_in_its_limits_and_tails(dtype, unit, tolerance):
    widths = [0, 1e-9, 1e-3, 0.3, 1, 40]
    X = (grid(both_signs(ORDINARY, [0], spread(1e-6, 1e6)), widths, widths) * unit).astype(dtype)
    found = VOIGT.predict([], X, engine="numpy")[:, 0]
    expected = special.voigt_profile(*X.T.astype(float))
    assert_allclose(found, expected, tolerance, np.finfo(dtype).tiny * 1e9 / min(unit, 1))


def test_the_voigt_profiles_derivatives():
    def definition(x, sigma, gamma):
        if not sigma:
            return gamma / mp.pi / (x * x + gamma * gamma)
        z, sigma = (x + 1j * gamma) / (abs(sigma) * mp.sqrt(2)), abs(sigma)
        return (mp.exp(-z * z) * mp.erfc(-1j * z)).real / (sigma * mp.sqrt(2 * mp.pi))

    X = grid([0, 0.37, -2.1, 8.6, 1e4], [0, 1e-4, 1], [0, 1e-3, 0.8, 9])
    X = X[X[:, 1:].any(axis=1)]
    for row, found in zip(X, VOIGT.jacobian([], X, engine="numpy")[:, 0], strict=True):
        with mp.workdps(90):
            at = list(map(mp.mpf, row))
            along = [lambda v, k=k, at=at: definition(*at[:k], v, *at[k + 1 :]) for k in range(3)]
            expected = np.array([float(difference(f, v)) for f, v in zip(along, at, strict=True)])
        assert_allclose(found, expected, 1e-11, 1e-12 * abs(expected).max())
