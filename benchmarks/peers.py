"""The same models in JAX, PyTorch and scikit-learn, written as their experts would."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from sklearn.neural_network import MLPRegressor

from benchmarks.networks import peaks

RATE = 1e-3
jax.config.update("jax_enable_x64", True)


class Jax:
    xp, nn, array = jnp, jax.nn, staticmethod(jnp.asarray)
    layer = staticmethod(lambda x, w, b: x @ w + b)
    rows = staticmethod(lambda table, picks: table[picks.astype(jnp.int32)])
    gelu = staticmethod(lambda x: jax.nn.gelu(x, approximate=False))
    tanh, logistic = staticmethod(jnp.tanh), staticmethod(jax.nn.sigmoid)
    huber = staticmethod(lambda f, y: optax.huber_loss(f, y).sum())
    logistic_error = staticmethod(lambda f, y: optax.sigmoid_binary_cross_entropy(f, y).sum())
    cross_entropy = staticmethod(
        lambda f, y: optax.softmax_cross_entropy_with_integer_labels(f, y).sum()
    )


class Torch:
    xp, nn, array = torch, torch.nn.functional, staticmethod(torch.tensor)
    layer = staticmethod(lambda x, w, b: torch.addmm(b, x, w) if x.ndim == 2 else x @ w + b)
    rows = staticmethod(lambda table, picks: Torch.nn.embedding(picks.long(), table))
    tanh, logistic = torch.tanh, torch.sigmoid
    huber = staticmethod(lambda f, y: Torch.nn.huber_loss(f, y, reduction="sum"))
    logistic_error = staticmethod(
        lambda f, y: Torch.nn.binary_cross_entropy_with_logits(f, y, reduction="sum")
    )
    cross_entropy = staticmethod(lambda f, y: Torch.nn.cross_entropy(f, y, reduction="sum"))


def converted(library, model, params):
    """Arrays by name, with weights as (inputs, outputs)."""
    return {name: library.array(x.T.copy()) for name, x in model.unpack(params).items()}


def forward(library, job, p, x):
    """The outputs before any link."""
    f = getattr(library, job.activation, None) or getattr(library.nn, job.activation)
    hidden, numbers = job.sizes[1:-1], iter(range(100))

    def dense(x):
        k = next(numbers)
        return library.layer(x, p[f"{k}.weight"], p[f"{k}.bias"])

    if job.kind == "formula":
        return peaks(library.xp, x, **p)[:, None]
    if job.kind == "branched":
        return dense(library.xp.concatenate([f(dense(x)) for _ in hidden], axis=1))
    if job.kind == "residual":
        x = f(dense(x))
        for _ in hidden[1:]:
            x = x + dense(f(dense(x)))
        return dense(x)
    if job.kind == "embedding":
        rows = library.rows(p[f"{next(numbers)}.weight"], x[:, 0])
        x = library.xp.concatenate([rows, x[:, 1:]], axis=1)
    for _ in hidden:
        x = f(dense(x))
    return dense(x)


def loss(library, job, p, x, y):
    f = forward(library, job, p, x)
    total = {
        "squared": lambda f, y: ((f - y) ** 2).sum() / 2,
        "absolute": lambda f, y: abs(f - y).sum(),
        "huber": library.huber,
        "quantile": lambda f, y: library.xp.maximum(0.8 * (y - f), 0.2 * (f - y)).sum(),
        "logistic": library.logistic_error,
        "cross-entropy": library.cross_entropy,
        "poisson": lambda f, y: (library.xp.exp(f) - y * f).sum(),
    }[job.cost]
    return total(f, y) / len(x)


def train_jax(job, model, start, X, y):
    """Each trainer gives a function from the rows of each step to the trained arrays."""
    adam, first, X, y = (
        optax.adam(RATE),
        converted(Jax, model, start),
        jnp.asarray(X),
        jnp.asarray(y),
    )

    @jax.jit
    def run(p, steps, X, y):
        def step(carry, rows):
            batch = (X, y) if job.batch == job.rows else (X[rows], y[rows])
            change, state = adam.update(
                jax.grad(lambda p: loss(Jax, job, p, *batch))(carry[0]), carry[1]
            )
            return (optax.apply_updates(carry[0], change), state), None

        return jax.lax.scan(step, (p, adam.init(p)), steps)[0][0]

    return lambda steps: jax.block_until_ready(run(first, steps.astype(np.int32), X, y))


def train_torch(job, model, start, X, y, wrap=lambda f: f):
    X, y = torch.tensor(X), torch.tensor(y)
    cost = wrap(lambda p, x, y: loss(Torch, job, p, x, y))

    def run(steps):
        p = {name: x.requires_grad_() for name, x in converted(Torch, model, start).items()}
        adam = torch.optim.Adam(p.values(), RATE, fused=True)
        for rows in torch.from_numpy(steps):
            adam.zero_grad()
            cost(p, *((X, y) if job.batch == job.rows else (X[rows], y[rows]))).backward()
            adam.step()
        return {name: x.detach() for name, x in p.items()}

    return run


def train_torch_compiled(job, model, start, X, y):
    return train_torch(job, model, start, X, y, lambda f: torch.compile(f, dynamic=False))


def train_sklearn(job, model, start, X, y):
    """It shuffles and starts in its own way, so its result is not compared."""
    if (job.kind, job.cost) != ("layers", "squared") or job.activation not in (
        "relu",
        "tanh",
        "logistic",
    ):
        return None

    def run(steps):
        epochs = steps.size // job.rows
        options = {
            "batch_size": job.batch,
            "max_iter": epochs,
            "n_iter_no_change": epochs,
            "alpha": 0,
        }
        with warnings.catch_warnings(action="ignore"):
            MLPRegressor(
                hidden_layer_sizes=job.sizes[1:-1], activation=job.activation, **options
            ).fit(X, y[:, 0] if y.shape[1] == 1 else y)

    return run
