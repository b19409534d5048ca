"""Each function that can be traced, against NumPy on plain arrays and against dual numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import catenary as ct
from catenary.graph import numpy_functions
from catenary.graph.numpy_functions import SUPPORTED
from catenary.graph.redirection import redirected

X = np.array([0.311, 0.743, 0.587, 0.971, 0.223, 0.659])  # clear of poles, jumps and ties
WEIGHTS = np.array([0.5, -1.0, 2.0, 0.0, 3.0, -0.25])
KNOTS = np.linspace(0.25, 0.95, 37)


def library(name):
    return getattr(np, name, None) or getattr(special, name)


def matrix(x):
    return x.reshape(2, 3)


def cube(x):
    return np.outer(x, x[:4]).reshape(2, 3, 4)


def unary(name, inner=lambda x: x):
    return [lambda x: library(name)(inner(x)), lambda x: library(name)(inner(x)[1])]


def binary(name, inner=lambda x: x):
    f = library(name)
    return [
        lambda x: f(inner(x), inner(x)[::-1]),
        lambda x: f(inner(matrix(x)), inner(x)[1:4]),
        lambda x: f(inner(np.float64(0.6)), inner(x)),
        lambda x: f(inner(x), inner(WEIGHTS**2 + 0.2).tolist()),
    ]


def reduction(name, inner=lambda x: x):
    f = library(name)
    return [
        lambda x: f(inner(x)),
        lambda x: f(inner(matrix(x)), 0),
        lambda x: f(inner(cube(x)), axis=(0, -1), keepdims=True),
        lambda x: getattr(inner(matrix(x)), name.removeprefix("a") if "am" in name else name)(1),
    ]


ON_ANY_NUMBER = """negative positive absolute fabs sign floor ceil cbrt exp exp2 expm1 sin cos tan
    arctan sinh cosh tanh arcsinh erf erfc square reciprocal deg2rad radians rad2deg degrees expit
    log_expit ndtr sinc copy zeros_like ones_like atleast_1d ravel real imag conjugate
    angle erfcx dawsn gamma gammaln j0 j1 i0 i1 i0e i1e"""
ON_FRACTIONS = "sqrt log log2 log10 log1p arcsin arccos arctanh logit"
OF_TWO_NUMBERS = """add subtract multiply divide arctan2 hypot maximum minimum logaddexp heaviside
    floor_divide remainder fmod divmod
    less less_equal greater greater_equal equal not_equal outer append"""
OF_TWO_TRUTHS = "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor"
JOINS = "concatenate stack hstack vstack column_stack"

CASES = {
    **{name: unary(name, lambda x: 4 * x - 2.1) for name in ON_ANY_NUMBER.split()},
    **{name: unary(name) for name in ON_FRACTIONS.split()},
    **{name: unary(name, lambda x: x > 0.5) for name in ("logical_not", "invert")},
    **{
        name: unary(name, lambda x: x + np.array([0, np.inf, np.nan, -np.inf, 0, 0]))
        for name in ("isnan", "isinf", "isfinite")
    },
    **{name: binary(name, lambda x: 4 * x - 2.1) for name in OF_TWO_NUMBERS.split()},
    **{name: binary(name, lambda x: x > 0.5) for name in OF_TWO_TRUTHS.split()},
    **{name: binary(name) for name in ("float_power", "xlogy")},
    **{name: reduction(name) for name in ("sum", "mean", "prod", "max", "min", "amax", "amin")},
    **{name: reduction(name, lambda x: x > 0.3) for name in ("any", "all")},
    **{
        name: [*reduction(name), lambda x, name=name: library(name)(x, ddof=1)]
        for name in ("var", "std")
    },
    **{
        name: [
            lambda x, name=name: library(name)([x, WEIGHTS, x * x]),
            lambda x, name=name: library(name)((matrix(x), matrix(x * x))),
        ]
        for name in JOINS.split()
    },
    "arccosh": unary("arccosh", lambda x: x + 1),
    "power": [
        *binary("power"),
        lambda x: [(x[0] - 1) ** n for n in range(-10, 11)],
        lambda x: [x[0] ** 0.5, x[1] ** -1.5, 2 ** x[2]],
    ],
    "where": [lambda x: np.where(x > 0.5, x * x, -1), lambda x: np.where(WEIGHTS, 2.0, x)],
    "select": [lambda x: np.select([x < 0.2, x < 0.6], [x * x, 3], default=-x)],
    "clip": [
        lambda x: np.clip(x, 0.2, 0.7),
        lambda x: x.clip(max=0.5),
        lambda x: np.clip(x[:3], None, x[3:]),
        lambda x: np.clip(WEIGHTS, x[0], 1),
    ],
    "polyval": [
        lambda x: np.polyval([1, -2, 3], x),
        lambda x: np.polyval(x[:3], x[4]),
        lambda x: np.polyval(x, [1.0, 2.0]),
    ],
    "cumsum": [np.cumsum, lambda x: matrix(x).cumsum(), lambda x: np.cumsum(matrix(x), axis=-2)],
    "diff": [np.diff, lambda x: np.diff(x, 3), lambda x: np.diff(matrix(x), axis=0)],
    "linalg.norm": [np.linalg.norm, lambda x: np.linalg.norm(matrix(x), axis=1, keepdims=True)],
    "matmul": [
        lambda x: x @ WEIGHTS,
        lambda x: matrix(WEIGHTS) @ x[:3],
        lambda x: x[:2] @ matrix(x),
        lambda x: matrix(x).T @ matrix(x),
        lambda x: matrix(x) @ cube(x),
        lambda x: cube(x) @ x[:4],
        lambda x: x[:3] @ cube(x),
        lambda x: cube(x) @ cube(x).transpose(0, 2, 1),
        lambda x: np.where(x[:2] > 0.5, matrix(x) @ x[3:], 1),
    ],
    "dot": [
        lambda x: x.dot(x),
        lambda x: np.dot(x[0], x),
        lambda x: np.dot(matrix(x), x[:3]),
        lambda x: np.dot(cube(x), x[:4]),
        lambda x: np.dot(x[:3], cube(x)),
        lambda x: np.dot(cube(x).transpose(0, 2, 1), cube(x)),
    ],
    "indexing": [
        lambda x: [x[0], x[-1], x[np.int64(2)]],
        lambda x: x[1:-2],
        lambda x: x[4:2].sum() + x[:0].prod() + x[::-2],
        lambda x: x[[0, 0, 5]],
        lambda x: x[WEIGHTS > 0],
        lambda x: cube(x)[1, :, None, 2:],
        lambda x: cube(x)[..., 1],
        lambda x: cube(x)[None, 0, ..., -1],
        lambda x: cube(x)[[0, 1], :, [3, 2]],
        lambda x: [a * b for a, b in x.reshape(3, 2)],
        lambda x: x[0][None],
        lambda x: x[(6 * x).astype(int)],
        lambda x: cube(x)[1:, (3 * matrix(x)).astype(int), :3],
        lambda x: cube(x)[(2 * x[1]).astype(int), 1:, (4 * x[2]).astype(int)],
    ],
    "reshape": [lambda x: np.reshape(x, (3, -1)), lambda x: matrix(x).T.reshape(2, 3).flatten()],
    "squeeze": [lambda x: x.reshape(1, 6, 1).squeeze(0), lambda x: np.squeeze(x[None])],
    "expand_dims": [lambda x: np.expand_dims(matrix(x), -2)],
    "transpose": [lambda x: cube(x).T, lambda x: np.transpose(cube(x), (1, -1, 0))],
    "broadcast_to": [lambda x: np.broadcast_to(x, (2, 6)), lambda x: np.broadcast_to(x[0], 3)],
    "flip": [np.flip, lambda x: np.flip(matrix(x), axis=1)],
    "roll": [lambda x: np.roll(x, 2), lambda x: np.roll(matrix(x), -1, axis=1)],
    "tile": [lambda x: np.tile(x, (2, 2))],
    "repeat": [lambda x: np.repeat(x, 2), lambda x: matrix(x).repeat([1, 2], axis=0)],
    "take": [
        lambda x: np.take(matrix(x), [2, -3], axis=1),
        lambda x: np.take(WEIGHTS, (6 * x).astype(int)),
    ],
    "wofz": [lambda x: abs(special.wofz(x))],
    "voigt_profile": [lambda x: special.voigt_profile(5 * x, x[0], x[::-1])],
    "lambertw": [lambda x: special.lambertw(x).real],
    "logsumexp": [
        lambda x: special.logsumexp(900 * x) / 900,
        lambda x: special.logsumexp([x, 2 * x], axis=0, keepdims=True),
        lambda x: special.logsumexp(matrix(x), 1, b=[1.0, 0.0, x[0]]),
    ],
    "array": [
        lambda x: np.array([[x[0], 1], [2 * x[1], x[2]]]) @ x[:2],
        lambda x: np.sum([x, np.array(x, float) ** 2], axis=0) * np.max([x[0], x[1]]),
        lambda x: np.full(3, x[0]),
    ],
    "asarray": [lambda x: np.asarray(x, dtype=float), lambda x: np.asarray([x, WEIGHTS])],
    "interp": [
        lambda x: np.interp(x, [0.3, 0.5, 0.5, 0.9], [1, 4, 2, -1]),
        lambda x: np.interp(x, [0.3, 0.7], x[:2], left=-1, right=x[2]),
        lambda x: np.interp(x[0], [0.1], [2.0]),
        lambda x: np.interp(WEIGHTS, np.cumsum(x), x * x),
        lambda x: np.interp(matrix(x), KNOTS, np.cos(9 * KNOTS)),
        lambda x: np.interp(x, KNOTS**2, np.cos(9 * KNOTS)),
        lambda x: np.interp(x, KNOTS**2 + x[0] / 9, np.cos(9 * KNOTS) * x[1]),
        lambda x: np.interp(9 * x, [2.5, 0.5, 1], x[:3], period=2.2),
    ],
    "piecewise": [
        lambda x: np.piecewise(x, [x < 0.6, x < 0.3], [np.sin, 2, lambda x: -x]),
        lambda x: np.piecewise(x, [x > 0.6], [lambda x, k: k * x], 3),
    ],
    "convolve": [
        lambda x, mode=mode, a=a, b=b: np.convolve(x[:a], (x * WEIGHTS)[-b:], mode)
        for mode in ("full", "same", "valid")
        for a, b in ((6, 3), (6, 4), (2, 5), (3, 6), (4, 4))
    ],
    "pad": [
        lambda x: np.pad(x, 2),
        lambda x: np.pad(matrix(x), ((1, 0), (1, 2)), constant_values=(x[0], 5)),
        lambda x: np.pad(matrix(x), 2, mode="reflect"),
    ],
    "einsum": [
        lambda x: np.einsum("i,i", x, WEIGHTS),
        lambda x: np.einsum("ij,ijk,l->ki", matrix(x), cube(x), x),
        lambda x: np.einsum("ba", matrix(x)),
        lambda x: np.einsum("ii->i", np.outer(x, x**2)) + np.einsum("ii", np.outer(x, x)),
        lambda x: np.einsum("...j,...j", cube(x), cube(x)[0]),
        lambda x: np.einsum("i...,i->...", cube(x), x[:1]),
        lambda x: np.einsum("i,j,->ij", x, WEIGHTS, x[0]),
    ],
    "split": [lambda x: np.split(x, 3), lambda x: np.split(cube(x), [1, 3], axis=-1)[1]],
    "array_split": [lambda x: np.array_split(x, 4)[1]],
    "swapaxes": [lambda x: cube(x).swapaxes(0, -1)],
    "moveaxis": [lambda x: np.moveaxis(cube(x), 0, -1)],
    "full_like": [lambda x: np.full_like(matrix(x), x[1])],
    "shape": [lambda x: x * np.shape(matrix(x))[1]],
    "ndim": [lambda x: x * np.ndim(cube(x))],
    "size": [lambda x: x * np.size(cube(x))],
}
CASES["concatenate"] += [lambda x: np.concatenate([matrix(x), x], axis=None)]
CASES["stack"] += [lambda x: np.stack([x[0], 2.0]), lambda x: np.stack([x, -x], axis=-1)]


def test_every_supported_function_has_cases():
    assert CASES.keys() == SUPPORTED.keys()


@pytest.mark.parametrize("name", CASES)
def test_values_shapes_and_slopes(name, monkeypatch):
    calls = []

    def counted(*args, **options):
        calls.append(name)
        return SUPPORTED[name](*args, **options)

    monkeypatch.setattr(numpy_functions, "SUPPORTED", {**SUPPORTED, name: counted})
    for case in CASES[name]:
        expected, shapes = np.asarray(case(X), float), []

        def recorded(x, case=redirected(case, {}), shapes=shapes):  # noqa: B008
            shapes.append(x.builder.lift(result := case(x)).shape)
            return result

        model = ct.formula(recorded, inputs=6)
        assert shapes[0] == expected.shape
        assert_allclose(model.predict([], X, engine="numpy"), expected.ravel(), 1e-13, 1e-15)
        slopes = model.jacobian([], X, engine="numpy")
        assert_allclose(slopes, ct.dual_jacobian(model, [], X), 1e-11, 1e-13)
        assert_allclose(slopes, ct.numeric_jacobian(model, [], X), 1e-6, 1e-7)
    assert calls, "the cases must reach the function"


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (lambda x: np.hypot(x, 2 * x), [0, 1e-200, 1e200]),
        (lambda x: np.logaddexp(x, 1), [-1e300, -800, 1, 800]),
        (np.sinc, [0, 1e-9, 0.159, 0.16, -7.5]),
        (special.log_expit, [-800, 0, 40]),
        (special.ndtr, [-30, 0, 10]),
        (lambda x: special.xlogy(x, x), [0, 1, 2]),
    ],
)
def test_values_at_the_edges(function, points):
    found = ct.pointwise(function)(1).predict([], points, engine="numpy")[:, 0]
    assert_allclose(found, function(np.array(points, float)), 1e-12)
