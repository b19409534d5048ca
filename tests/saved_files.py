"""Fits to save, and a way to change a saved file while keeping its checksum valid."""

import functools
import warnings

import numpy as np

import catenary as ct
from catenary.storage import container

_rng = np.random.default_rng(0)
X = _rng.uniform(0.1, 2, size=(48, 3))
Y = np.sin(X).sum(axis=1) + 0.05 * _rng.normal(size=48)
CODES = np.column_stack([_rng.integers(4, size=48), X[:, 1:]])
LABELS = np.array(["low", "middling", "high"])[np.digitize(Y, np.quantile(Y, [0.33, 0.66]))]


def mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


def log_cosh(f, y):
    return np.log(np.cosh(f - y))


def wave(x, A, k):
    mixed = np.concatenate([A @ x, x[[2, 0]] * [0.5, 2.0]])
    return np.where(x[0] > 1, np.sin(mixed).sum(), mixed.reshape(2, 2).T.max()) * k


def _network():
    model = ct.dense(6) >> ct.pointwise(mish) >> ct.dropout(0.1) >> ct.dense(1)
    trainer = ct.Adam(epochs=5, batch_size=16, weight_decay=0.1, multipliers={"*.bias": 0.5})
    return model, X.astype(np.float32), Y, {"cost": ct.cost(log_cosh), "trainer": trainer}


def _formula():
    params = {"A": ct.Param(np.full((2, 3), 0.3), low=-2), "k": ct.Param(1.0, fixed=True)}
    return ct.formula(wave, params, inputs=3), X, Y, {"trainer": ct.LevenbergMarquardt(5)}


def _line():
    return ct.dense(2), X, np.column_stack([Y, 10 * Y**2]), {}


def _classifier():
    swap = ct.rearrange(ct.Size(2) + 4, ct.Size(4) + 2)
    model = (ct.embedding(4, 2) | ct.periodic(2)(2).named("waves")) >> ct.identity(6) >> swap
    model >>= ct.residual(ct.layer_norm >> ct.elu(alpha=2)) >> ct.dense(3) >> ct.softmax
    trainer = ct.GradientDescent(epochs=5, batch_size=8, momentum=0.9, schedule=[1, 0.5])
    cost = ct.regularize(ct.cross_entropy, 0.01)
    return model, CODES, LABELS, {"trainer": trainer, "cost": cost}


def _quantiles():
    slopes = ct.each(3, ct.with_derivative(ct.affine(1, 1) >> ct.tanh), interleaved=True)
    line = ct.frozen(ct.affine(3, 2), np.arange(8.0) / 8) - 0.5 * ct.affine(3, 2)
    model = (slopes & line & ct.constant([1.0])) >> ct.dense(2)
    return model, X, Y, {"trainer": ct.LBFGS(5), "cost": ct.quantile([0.1, 0.9])}


def _signals():
    model = ct.conv(2, 2, padding="same", dilation=2) >> ct.max_pool(2, 1) >> ct.gru(2, True)
    model >>= ct.lstm(2, True) >> ct.scan(ct.dense(2) >> ct.tanh, 2, initial=0.5, outputs=1)
    return model(ct.Size(3) * 1), X, Y, {"trainer": ct.Adam(epochs=2, batch_size=16)}


def _equation():
    def rates(t, y, k, on):
        return [np.where(t > on, np.interp(t, [0, 1, 2], [1, 0, 2]), 0) - k * y[0] * y[1], -y[1]]

    options = {"observe": lambda y: y[0], "doses": lambda on: [(on, 1, 1)], "tolerance": 1e-3}
    model = ct.ode(rates, [1, 1], {"k": 1.0, "on": 0.7}, max_steps=200, **options)
    return model, X[:, :1], Y, {"trainer": ct.LevenbergMarquardt(2)}


@functools.cache
def many_fits():
    """Of groups with names, and with a shared parameter."""
    model = ct.formula(lambda x, a, k: a * np.exp(-k * x), {"a": 1.0, "k": ct.Param(1.0, low=0)})
    y = 2 * np.exp(-X[:, 0]) + Y / 50
    return ct.fit_each(model, X[:, 0], y, by=LABELS, shared=["k"], engine="numpy")


LOOPED_JOBS = {"signals": _signals, "equation": _equation}
JOBS = {job.__name__[1:]: job for job in (_network, _formula, _line, _classifier, _quantiles)}


@functools.cache
def fitted(name):
    """A fit, and the rows and targets that it was trained on."""
    model, rows, y, options = (JOBS | LOOPED_JOBS)[name]()
    with warnings.catch_warnings(action="ignore", category=ct.ConvergenceWarning):
        return ct.fit(model, rows, y, engine="numpy", **options), rows, y


def opened(path):
    with open(path, "rb") as file:
        return container.unpack(file)


def rewrite(path, change):
    """Call `change(content, arrays)`, and save what it leaves."""
    document = opened(path)
    change(document.content, document.arrays)
    path.write_bytes(container.pack(document))


def places(content):
    """Every list or dict in some JSON, with each of its keys."""
    pending = [content]
    while pending:
        parent = pending.pop()
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], list | dict):
                pending.append(parent[key])


def find(content, name):
    """What lies under the first key `name`."""
    return next(parent[key] for parent, key in places(content) if key == name)
