"""Every kind of stage and cost, found in the package itself, with examples of each."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import catenary as ct
from catenary.models.activations import DEFINITIONS
from catenary.models.custom import Formula
from catenary.models.term import Term

S = ct.Size


class Stage(NamedTuple):
    """A closed model, its expected sizes and penalized positions, and its map in plain NumPy."""

    model: ct.Model
    sizes: tuple
    penalized: list
    function: Callable


class Loss(NamedTuple):
    """A cost, a model that suits it, random targets, and its terms in plain NumPy."""

    cost: ct.Cost
    model: ct.Model
    targets: Callable
    function: Callable


PUBLIC = r"catenary\.(models|training)\..*:[A-Z]"


def subclasses(kind):
    return [x for child in kind.__subclasses__() for x in (child, *subclasses(child))]


def kinds_of(base):
    """The classes below `base` that the package defines and that are no mere base of others."""
    for name in ct.__all__:
        getattr(ct, name)  # some classes are defined only on first use
    kinds = [
        kind for kind in subclasses(Term) if re.match(PUBLIC, f"{kind.__module__}:{kind.__name__}")
    ]
    extended = {parent for kind in kinds for parent in kind.__bases__} - {Formula}
    return {kind for kind in kinds if issubclass(kind, base)} - extended


def _affine(p, x, outputs):
    return p[: outputs * len(x)].reshape(len(x), outputs).T @ x + p[outputs * len(x) :]


def _mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def _wave(x, A, k):
    return [np.sin(A @ x).sum() * k, x[0] / k]


def _gelu(x):
    from scipy.special import erf

    return x * (1 + erf(x / np.sqrt(2))) / 2


def _value_and_slopes(p, x):
    y = np.tanh(_affine(p, x, 2))
    return np.concatenate([y, ((1 - y * y)[:, None] * p[:6].reshape(3, 2).T).ravel()])


ACTIVATIONS = {
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "relu": lambda x: x * (x > 0),
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "gelu": _gelu,
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": lambda x: np.log(1 + np.exp(x)),
    "exp": np.exp,
}

_F, _G = ct.affine(3, 2), ct.affine(3, 2, bias=False)
_PF, _PG, _W = S(2) * 3 + 2, S(2) * 3, list(range(6))
_FIXED = np.linspace(-1, 1, 8)


def _f(p, x):
    return _affine(p[:8], x, 2)


def _g(p, x):
    return p[-6:].reshape(3, 2).T @ x


def _plain(model, function, inputs=3, outputs=3):
    return Stage(model, (0, inputs, outputs), [], lambda p, x: function(x))


def _pair(model, inputs, outputs, function):
    return Stage(model, (_PF + _PG, inputs, outputs), [*_W, *range(8, 14)], function)


def _conv(p, x):
    weight, padded = p[:12].reshape(3, 2, 2).T, np.pad(x.reshape(5, 2), [(1, 1), (0, 0)])
    return np.ravel([np.einsum("oik,ki", weight, padded[k : k + 3]) + p[12:] for k in (0, 2, 4)])


def _scanned(step, state, x):
    return np.ravel([state := step(state, item) for item in x.reshape(-1, 2)])


def _gates(p, state, x, count):
    weights = p[: 4 * count].reshape(4, count).T
    return np.c_[weights[:, :2] @ x + p[-count:], weights[:, 2:] @ state + p[4 * count : -count]]


def _gru(p, x):
    sums = _gates(p, x[:2], x[2:], 6)
    reset, keep = np.split(ACTIVATIONS["logistic"](sums[:4].sum(axis=1)), 2)
    return (1 - keep) * np.tanh(sums[4:, 0] + reset * sums[4:, 1]) + keep * x[:2]


def _lstm(p, x):
    sums = _gates(p, x[:2], x[4:], 8).sum(axis=1)
    entry, keep, _, reveal = np.split(ACTIVATIONS["logistic"](sums), 4)
    memory = keep * x[2:4] + entry * np.tanh(sums[4:6])
    return np.r_[reveal * np.tanh(memory), memory]


STAGES = {
    **{
        name: _plain(getattr(ct, name)(3), ACTIVATIONS[name])
        for name in DEFINITIONS
        if name in ACTIVATIONS
    },
    "options": _plain(ct.leaky_relu(3, slope=0.2), lambda x: np.maximum(x, 0.2 * x)),
    "elu_options": _plain(ct.elu(3, alpha=2), lambda x: np.where(x > 0, x, 2 * np.exp(x) - 2)),
    "identity": _plain(ct.identity(3), lambda x: x),
    "softmax": _plain(ct.softmax(3), lambda x: np.exp(x) / np.exp(x).sum()),
    "constant": _plain(ct.constant([4, 5])(3), lambda x: np.array([4.0, 5]), outputs=2),
    "dropout": _plain(ct.dropout(0.5)(3), lambda x: x),
    "pointwise": _plain(ct.pointwise(_mish)(3), _mish),
    "derivative": _plain(ct.pointwise(np.sin, derivative=np.cos)(3), np.sin),
    "rearrange": _plain(
        ct.rearrange(S(2) + 3, S(3) + 2), lambda x: np.roll(x, 3), S(2) + 3, S(3) + 2
    ),
    "frozen": _plain(ct.frozen(_F, _FIXED), lambda x: _f(_FIXED, x), outputs=2),
    "affine": Stage(_F, (_PF, 3, 2), _W, _f),
    "no_bias": Stage(_G, (_PG, 3, 2), _W, _g),
    "layer_norm": Stage(
        ct.layer_norm(3),
        (S(3) + 3, 3, 3),
        [],
        lambda p, x: (x - x.mean()) / np.sqrt(x.var() + 1e-5) * p[:3] + p[3:],
    ),
    "embedding": Stage(
        ct.embedding(3, 2), (S(2) * 3, 1, 2), _W, lambda p, x: p.reshape(3, 2)[int(x[0])]
    ),
    "periodic": Stage(
        ct.periodic(2)(3),
        (_PG + _PG, 3, _PG),
        [],
        lambda p, x: np.cos(2 * np.pi * (p[:6] * x.repeat(2) + p[6:])),
    ),
    "formula": Stage(
        ct.formula(_wave, {"A": ct.Param(np.ones((2, 3)), penalized=True), "k": 2.0}, inputs=3),
        (_PG + 1, 3, 2),
        _W,
        lambda p, x: np.array(_wave(x, p[:6].reshape(3, 2).T, p[6])),
    ),
    "chain": Stage(
        _F >> ct.affine(2, 1),
        ((S(1) * 2 + 1) + _PF, 3, 1),
        [0, 1, *range(3, 9)],
        lambda p, x: _affine(p[:3], _f(p[3:], x), 1),
    ),
    "parallel": _pair(_F | _G, S(3) + 3, S(2) + 2, lambda p, x: np.r_[_f(p, x[:3]), _g(p, x[3:])]),
    "branch": _pair(_F & _G, 3, S(2) + 2, lambda p, x: np.r_[_f(p, x), _g(p, x)]),
    "sum": _pair(_F + _G, 3, 2, lambda p, x: _f(p, x) + _g(p, x)),
    "difference": _pair(_F - _G, 3, 2, lambda p, x: _f(p, x) - _g(p, x)),
    "product": _pair(_F * _G, 3, 2, lambda p, x: _f(p, x) * _g(p, x)),
    "scaled": Stage(2.5 * _F, (_PF, 3, 2), _W, lambda p, x: 2.5 * _f(p, x)),
    "named": Stage(_F.named("first"), (_PF, 3, 2), _W, _f),
    "residual": Stage(
        ct.residual(ct.affine(2, 2)),
        (S(2) * 2 + 2, 2, 2),
        [0, 1, 2, 3],
        lambda p, x: x + _affine(p, x, 2),
    ),
    "each": Stage(
        ct.each(2, _F),
        (_PF, S(3) * 2, S(2) * 2),
        _W,
        lambda p, x: np.r_[_f(p, x[:3]), _f(p, x[3:])],
    ),
    "interleaved": Stage(
        ct.each(2, _F, interleaved=True),
        (_PF, S(2) * 3, S(2) * 2),
        _W,
        lambda p, x: np.c_[_f(p, x[::2]), _f(p, x[1::2])].ravel(),
    ),
    "conv": Stage(
        ct.conv(2, 3, 2, "same")(S(5) * 2),
        (S(2) * 2 * 3 + 2, S(5) * 2, S(3) * 2),
        [*range(12)],
        _conv,
    ),
    "max_pool": _plain(
        ct.max_pool(2)(S(3) * 2 * 2),
        lambda x: x.reshape(6, 2)[:4].max(axis=0),
        S(3) * 2 * 2,
        S(1) * 1 * 2,
    ),
    "mean_pool": _plain(ct.mean_pool()(S(3) * 2), lambda x: x.reshape(3, 2).mean(0), S(3) * 2, 2),
    "scan": Stage(
        ct.scan(ct.affine(4, 2) >> ct.tanh, 2, sequence=True, initial=[1, 0])(S(3) * 2),
        (0 + (S(2) * 4 + 2), S(3) * 2, S(3) * 2),
        [*range(8)],
        lambda p, x: _scanned(lambda h, u: np.tanh(_affine(p, np.r_[h, u], 2)), [1, 0], x),
    ),
    "ode": Stage(
        ct.ode(lambda t, y, a: [y[1], a], lambda b: [1, b], {"a": 0.1, "b": 0.2}, t0=-9),
        (S(1) + 1, 1, 2),
        [],
        lambda p, x: np.r_[1 + p[1] * (x + 9) + p[0] * (x + 9) ** 2 / 2, p[1] + p[0] * (x + 9)],
    ),
    "gru": Stage(ct.gru(2).inner(4), (S(6) * 2 + S(6) * 2 + 6 + 6, 4, 2), [*range(24)], _gru),
    "lstm": Stage(ct.lstm(2).inner(6), (S(8) * 2 + S(8) * 2 + 8 + 8, 6, 4), [*range(32)], _lstm),
    "with_derivative": Stage(
        ct.with_derivative(_F >> ct.tanh), (0 + _PF, 3, 2 + S(3) * 2), _W, _value_and_slopes
    ),
}


def _normal(width):
    return lambda rng, rows: rng.normal(size=(rows, width))


def _log_cosh(f, y):
    return np.log(np.cosh(f - y))


def _huber(f, y):
    return np.where(abs(y - f) <= 0.7, (y - f) ** 2 / 2, 0.7 * (abs(y - f) - 0.35))


def _pinball(f, y):
    return [max(q * r, (q - 1) * r) for q, r in zip((0.1, 0.8), y - f, strict=True)]


def _gaussian(f, y):
    return f[1] + (y[0] - f[0]) ** 2 * np.exp(-2 * f[1]) / 2


LOSSES = {
    "squared_error": Loss(ct.squared_error, _F, _normal(2), lambda f, y: (f - y) ** 2 / 2),
    "absolute_error": Loss(ct.absolute_error, _F, _normal(2), lambda f, y: abs(f - y)),
    "huber": Loss(ct.huber(0.7), _F, _normal(2), _huber),
    "quantile": Loss(ct.quantile([0.1, 0.8]), _F, _normal(1), _pinball),
    "logistic_error": Loss(
        ct.logistic_error,
        _F >> ct.logistic,
        lambda rng, rows: rng.random((rows, 2)),
        lambda f, y: -y * np.log(f) - (1 - y) * np.log(1 - f),
    ),
    "cross_entropy": Loss(
        ct.cross_entropy,
        _F >> ct.softmax,
        lambda rng, rows: rng.dirichlet([1, 1], rows),
        lambda f, y: -y * np.log(f),
    ),
    "labels": Loss(
        ct.cross_entropy,
        _F >> ct.softmax,
        lambda rng, rows: rng.integers(2, size=(rows, 1)),
        lambda f, y: -np.log(f[int(y[0])]),
    ),
    "poisson": Loss(
        ct.poisson,
        _F >> ct.exp,
        lambda rng, rows: rng.poisson(2, (rows, 2)),
        lambda f, y: f - y * np.log(f),
    ),
    "regularize": Loss(
        ct.regularize(ct.squared_error, 0.3), _F, _normal(2), lambda f, y: (f - y) ** 2 / 2
    ),
    "cost": Loss(ct.cost(_log_cosh), _F, _normal(2), _log_cosh),
    "traced": Loss(ct.cost(_gaussian).bound_to(2, 1), _F, _normal(1), _gaussian),
}
