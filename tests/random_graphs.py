"""Seeded random graphs that between them use every primitive."""

import numpy as np

import catenary as ct
from catenary.graph import ops
from catenary.graph.derivatives import total_gradient
from catenary.graph.tracing import inputs_of, per_example, shared, trace
from catenary.models.model import Mode
from catenary.tensors.sizes import size_of

LENGTHS = [1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33]
LAYOUTS = ["examples fastest", "entries fastest"]  # of a tile, for the fixture `layout`


def pick(rng, things):
    return things[rng.integers(len(things))]


def random_step(rng, x, pool, fresh):
    """A new value from `x`. `fresh(*shape)` gives unused parameters."""
    axis = int(rng.integers(x.ndim)) if x.ndim else None
    n = pick(rng, LENGTHS[:9] if x.size > 40 else LENGTHS)
    other = pick(rng, [y for y in pool if y.shape == x.shape])
    moves = [
        lambda: np.tanh(x) * other + 0.5,
        lambda: np.where(x > other, np.sin(x), other - 1),
        lambda: np.maximum(x, 0.1) / (2 + other * other),
        lambda: x + fresh(*[pick(rng, [1, k]) for k in x.shape]),
        lambda: x.ravel(),
        lambda: x.T,
        lambda: x * (ops.random_like(x, int(rng.integers(9))) + 0.5),
        lambda: np.stack([x, fresh(*x.shape), other], axis=int(rng.integers(x.ndim + 1))),
        lambda: np.sin(x[..., None] * fresh(n)),
        lambda: ops.take(fresh(5, n), np.floor(2.5 + 2.4 * np.tanh(x))),
    ]
    if x.ndim:
        start = int(rng.integers(x.shape[axis]))
        moves += [
            lambda: x @ fresh(x.shape[-1], n) / 3,
            lambda: x @ fresh(n, x.shape[-1]).T / 3,
            lambda: np.tanh(x.reshape(-1, x.shape[-1]).T @ other.reshape(-1, x.shape[-1]) / 9),
            lambda: x.mean(axis, keepdims=bool(rng.integers(2))),
            lambda: x - np.max(x + fresh(*x.shape), axis, keepdims=True),
            lambda: ops.cut(x, start, int(rng.integers(start, x.shape[axis])) + 1, axis),
            lambda: np.concatenate([other, x], axis),
            lambda: x[::-2],
        ]
    return pick(rng, moves)()


def random_signal_case(seed):
    """A graph to a drawn signal model's output, and to the gradient of its summed sines."""
    rng = np.random.default_rng(seed)
    rank = 1 + seed % 2

    def lengths(most):
        return rng.integers(1, most + 1, rank).tolist()

    def conv(padding):
        return ct.conv(pick(rng, LENGTHS[:12]), lengths(4), lengths(2), padding, lengths(2))

    pool = pick(rng, [ct.max_pool, ct.mean_pool])(lengths(2), lengths(3))
    cell = pick(rng, [ct.gru, ct.lstm])(pick(rng, LENGTHS[:12]), bool(rng.integers(2)))
    model = conv("valid") >> ct.tanh >> pool >> conv(pick(rng, ["same", "causal"])) >> cell
    model = model(size_of((*rng.integers(9, 40 // rank, rank), pick(rng, LENGTHS[:9]))))

    def function(params, x):
        y = model.apply(params, x, Mode())
        return y, total_gradient(np.sin(y).sum(), params)

    graph = trace(function, *inputs_of(model.graph))
    rows = pick(rng, [1, 3, 8, 15, 16, 17, 33, 65])
    return graph, [model.init(rng), rng.normal(size=(rows, model.input_size.dim))]


def random_case(seed, steps=8):
    """A graph from parameters and an input to a value, its total, and that total's gradient."""
    rng = np.random.default_rng(seed)
    width, capacity = pick(rng, LENGTHS), 20_000

    def function(params, x):
        used = 0

        def fresh(*shape):
            nonlocal used
            size = int(np.prod(shape))
            start = used % (capacity - size)
            used = start + size
            return params[start:used].reshape(shape)

        pool = [np.cos(fresh(width)), x]
        while len(pool) < steps + 2:
            x = pool[-1] if rng.random() < 0.8 else pick(rng, pool)
            if (y := random_step(rng, x, pool, fresh)).size <= 300 and y.ndim <= 3:
                pool.append(y)
        cost = sum(np.sin(y).mean() for y in pool[-3:]) + pool[1].mean()
        return pool[-1] + pool[1][0], ops.total(cost), total_gradient(cost, params)

    graph = trace(function, shared(capacity), per_example(width))
    rows = pick(rng, [1, 2, 3, 7, 8, 9, 15, 16, 17, 33, 65, 130, 300])
    return graph, [rng.normal(size=capacity), rng.normal(size=(rows, width))]
