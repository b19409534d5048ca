import itertools
import operator

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from catenary.errors import SizeError
from catenary.tensors.dual import Dual

ANYWHERE, POSITIVE, UNIT = [-30, -0.7, 1e-9, 2.5], [1e-9, 0.3, 8, 1e9], [-0.999999, 1e-9, 0.6]
EXTREMES = [0.0, -1.0, 1.0, -2.5, 800.0, -800.0, 1e308, 5e-324, np.inf, -np.inf, np.nan]

UNARY = {
    "negative": (operator.neg, ANYWHERE),
    "positive": (operator.pos, ANYWHERE),
    "abs": (abs, ANYWHERE),
    "sign": (mp.sign, ANYWHERE),
    "floor": (mp.floor, [-0.7, 2.5]),
    "ceil": (mp.ceil, [-0.7, 2.5]),
    "square": (lambda x: x * x, ANYWHERE),
    "reciprocal": (lambda x: 1 / x, ANYWHERE),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), ANYWHERE),
    "exp2": (lambda x: 2**x, ANYWHERE),
    "log2": (lambda x: mp.log(x, 2), POSITIVE),
    "arcsin": (mp.asin, UNIT),
    "arccos": (mp.acos, UNIT),
    "arctan": (mp.atan, ANYWHERE),
    "arcsinh": (mp.asinh, ANYWHERE),
    "arccosh": (mp.acosh, [1.000001, 3, 1e9]),
    "arctanh": (mp.atanh, UNIT),
    "erf": (mp.erf, [-5, 1e-9, 0.6]),
    "erfc": (mp.erfc, [-5, 1e-9, 9]),
    "logistic": (lambda x: 1 / (1 + mp.exp(-x)), [*ANYWHERE, 0, 40]),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), [*ANYWHERE, 0, 800]),
    **{name: (getattr(mp, name), POSITIVE) for name in ["sqrt", "log", "log10", "log1p"]},
    **{
        name: (getattr(mp, name), ANYWHERE)
        for name in ["exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
}
BINARY = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "arctan2": mp.atan2,
    "hypot": mp.hypot,
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "maximum": max,
    "minimum": min,
}
OUTSIDE_NUMPY = {
    "erf": special.erf,
    "erfc": special.erfc,
    "logistic": special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
}


def ufunc(name):
    return OUTSIDE_NUMPY.get(name) or getattr(np, name)


def parts(dual):
    return [dual.value, *dual.gradient]


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(60):
        yield


@pytest.mark.parametrize("name", UNARY)
def test_unary_functions_against_mpmath(name):
    exact, points = UNARY[name]
    for x in points:
        slope = float(mp.diff(exact, x))
        expected = [float(exact(mp.mpf(x))), 2 * slope, 0, -slope]
        dual = Dual(x, [2, 0, -1])
        assert_allclose(parts(getattr(dual, name)()), expected, rtol=1e-14)
        assert_allclose(parts(ufunc(name)(dual)), expected, rtol=1e-14)


@pytest.mark.parametrize("name", BINARY)
@pytest.mark.parametrize("point", [(0.7, -1.5), (2.0, 3.5)])
def test_binary_functions_against_mpmath(name, point):
    exact, (a, b) = BINARY[name], point
    value, along_a, along_b = (float(mp.diff(exact, point, n)) for n in [(0, 0), (1, 0), (0, 1)])
    x, y = Dual(a, [1, 0]), Dual(b, [0, 1])
    for function in ufunc(name), getattr(operator, exact.__name__, getattr(Dual, name)):
        assert_allclose(parts(function(x, y)), [value, along_a, along_b], rtol=1e-14)
        assert_allclose(parts(function(x, b)), [value, along_a, 0], rtol=1e-14)
        assert_allclose(parts(function(a, y)), [value, 0, along_b], rtol=1e-14)


@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_extremes_give_numpys_values_with_no_warning_and_no_spreading_nan(name):
    arity = 1 if name in UNARY else 2
    points = np.array(list(itertools.product(EXTREMES, repeat=arity))).T
    duals = np.frompyfunc(lambda x: Dual(x, [1, 0]), 1, 1)(points)
    results = np.frompyfunc(getattr(Dual, name), arity, 1)(*duals)
    with np.errstate(all="ignore"):
        assert_allclose([result.value for result in results], ufunc(name)(*points), rtol=1e-14)
    assert all(result.gradient[1] == 0 for result in results)


def test_slopes_that_are_easy_to_get_wrong():
    zero = Dual(0, [1])
    assert parts(zero**2) == parts(abs(zero)) == [0, 0]
    assert parts(zero**0) == [1, 0]
    assert parts(0 ** Dual(2, [1])) == [0, 0]
    assert parts(Dual(-3, [1]) ** 2) == [9, -6]
    assert parts(0 * zero.sqrt()) == parts((0 * zero).sqrt()) == [0, 0]
    assert np.log2(Dual(8, [1])).gradient[0] == pytest.approx(0.180337, abs=1e-6)
    assert parts(Dual(-800, [1]).logistic()) == [0, 0]


def test_an_infinite_slope_stays_on_the_diagonal():
    roots = np.sqrt(np.array([Dual(0, [1, 0]), Dual(4, [0, 1])]))
    assert_array_equal([root.gradient for root in roots], [[np.inf, 0], [0, 0.25]])


@pytest.mark.parametrize("choose", [Dual.maximum, Dual.minimum, np.maximum, np.minimum])
def test_a_tie_takes_the_second_and_a_nan_wins(choose):
    one, nan = Dual(1, [1, 0]), Dual(np.nan, [0, 1])
    assert parts(choose(one, Dual(1, [0, 1]))) == [1, 0, 1]
    assert_array_equal(parts(choose(one, nan)), parts(nan))
    assert_array_equal(parts(choose(nan, one)), parts(nan))


@pytest.mark.parametrize("name", ["lt", "le", "gt", "ge", "eq", "ne"])
def test_comparisons_read_the_values(name):
    compare, others = getattr(operator, name), np.array([0, 1, 2, np.nan])
    one = Dual(1, [5])
    assert [compare(one, Dual(x, [7])) for x in others] == compare(1, others).tolist()
    assert [compare(x, one) for x in others] == compare(others, 1).tolist()
    assert_array_equal(compare(one, others), compare(1, others), strict=True)


def test_object_arrays():
    weights, point = np.array([[1.0, 2], [3, -4]]), np.array([0.3, 0.1])
    x = np.array([Dual(value, seed) for value, seed in zip(point, np.eye(2), strict=True)])
    y = np.tanh(weights @ x)
    y += np.sum(x[0]) * np.array([1.0, 2])
    jacobian = weights / np.cosh(weights @ point)[:, None] ** 2 + [[1, 0], [2, 0]]
    assert_allclose([entry.gradient for entry in y], jacobian, rtol=1e-14)
    assert np.isnan(np.log(-x)[0].value)


def test_mistakes():
    with pytest.raises(SizeError, match="do not combine"):
        Dual(1, [1]) + Dual(1, [1, 0])
    with pytest.raises(SizeError, match="vector"):
        Dual(1, [[1]])
    for lossy in float, special.gamma, lambda x: x + "1":
        with pytest.raises(TypeError):
            lossy(Dual(1, [1]))
