"""The training jobs: named ones, and ones drawn from a seed."""

import itertools
from typing import NamedTuple

import numpy as np

import catenary as ct

ACTIVATIONS = ["relu", "tanh", "logistic", "leaky_relu", "elu", "gelu", "silu", "softplus"]
COSTS = {
    "squared": (ct.squared_error, ct.identity),
    "absolute": (ct.absolute_error, ct.identity),
    "huber": (ct.huber(1.0), ct.identity),
    "quantile": (ct.quantile(0.8), ct.identity),
    "logistic": (ct.logistic_error, ct.logistic),
    "cross-entropy": (ct.cross_entropy, ct.softmax),
    "poisson": (ct.poisson, ct.exp),
}
CATEGORIES = 1000


class Job(NamedTuple):
    """`kind` is "layers", "residual", "branched", "embedding" or "formula"."""

    sizes: tuple
    batch: int
    rows: int
    activation: str = "relu"
    cost: str = "squared"
    kind: str = "layers"
    dtype: str = "float32"

    def __str__(self):
        plain = Job._field_defaults
        details = [
            value for name, value in self._asdict().items() if plain.get(name, value) != value
        ]
        return " ".join(["-".join(map(str, self.sizes)), *details]) + f", {self.batch}"

    def model(self):
        (inputs, *hidden, outputs), f = self.sizes, getattr(ct, self.activation)
        if self.kind == "residual":
            blocks = [
                ct.residual(ct.dense(width) >> f >> ct.dense(hidden[0])) for width in hidden[1:]
            ]
            body = ct.chain(ct.affine(inputs, hidden[0]), f, *blocks, ct.dense(outputs))
        elif self.kind == "branched":
            body = ct.branch(*[ct.affine(inputs, width) >> f for width in hidden]) >> ct.dense(
                outputs
            )
        elif self.kind == "embedding":
            columns = ct.embedding(CATEGORIES, 8) | ct.identity(inputs - 1)
            body = columns >> ct.mlp(inputs + 7, hidden, outputs, f)
        elif self.kind == "formula":
            rng = np.random.default_rng(0)
            start = {name: rng.normal(size=hidden[0]) / 2 for name in ("height", "centre", "width")}
            body = ct.formula(lambda x, **params: peaks(np, x, **params), start)
        else:
            body = ct.mlp(inputs, hidden, outputs, f)
        return body >> COSTS[self.cost][1]

    def data(self):
        rng, (inputs, *_, outputs) = np.random.default_rng(0), self.sizes
        X = rng.standard_normal((self.rows, inputs), self.dtype)
        y = np.sin(X @ rng.standard_normal((inputs, outputs), self.dtype) / inputs**0.5)
        if self.kind == "embedding":
            X[:, 0] = rng.integers(CATEGORIES, size=self.rows)
        if self.cost == "cross-entropy":
            return X, y.argmax(axis=1)
        return X, (y > 0).astype(self.dtype) if self.cost in ("logistic", "poisson") else y

    def flops(self):
        """In the products of one step of plain layers."""
        pairs = [a * b for a, b in itertools.pairwise(self.sizes)]
        return self.batch * (6 * sum(pairs) - 2 * pairs[0])


def peaks(xp, x, height, centre, width):
    return (height * xp.exp(-(((x - centre) * width) ** 2))).sum(-1)


# With the ratio that each aims for, over the fastest peer on all cores.
NAMED = {
    Job((8, 16, 16, 1), 32, 32768, "tanh"): 7,
    Job((20, 64, 64, 1), 64, 32768): 2.5,
    Job((30, 100, 1), 192, 24576): 3,
    Job((64, 256, 256, 10), 256, 16384): 2,
    Job((784, 128, 10), 128, 16384): 1.8,
    Job((512, 1024, 1024, 10), 512, 4096): 1.4,
}
OTHERS = {
    Job((4, 32, 16, 4), 10000, 10000, "tanh"): 2.5,  # the job by which SimpleChains.jl is known
    Job((20, 64, 64, 64, 1), 128, 16384, kind="residual"): 1,
    Job((20, 48, 32, 16, 1), 128, 16384, kind="branched"): 1,
    Job((10, 64, 64, 1), 128, 16384, kind="embedding"): 1,
}


def drawn(seed, count):
    """Widths from 1 to 1,500 and batches from 1 row to the whole set, log-uniformly."""
    rng = np.random.default_rng(seed)

    def log_uniform(most):
        return int(np.exp(rng.uniform(0, np.log(most + 1))))

    for _ in range(count):
        kind = str(
            rng.choice(["layers", "residual", "branched", "formula"], p=[0.7, 0.1, 0.1, 0.1])
        )
        layers = rng.integers(1 if kind == "layers" else 3, 9)
        sizes = [log_uniform(1500) for _ in range(layers + 1)]
        sizes = [1, log_uniform(50), 1] if kind == "formula" else sizes
        cost = "squared" if kind == "formula" else str(rng.choice(list(COSTS)))
        sizes[-1] = max(sizes[-1], 2) if cost == "cross-entropy" else sizes[-1]
        batch = log_uniform(4096)
        activation = "relu" if kind == "formula" else str(rng.choice(ACTIVATIONS))
        job = Job(
            tuple(sizes),
            batch,
            batch,
            activation,
            cost,
            kind,
            str(rng.choice(["float32", "float64"])),
        )
        # Enough steps in an epoch that a peer's call does not count, without making it long.
        seconds = (batch + 20) * job.model().param_size.dim * 1e-10
        yield job._replace(
            rows=batch * int(np.clip(0.02 / seconds, 1, max(1, min(512, 4096 // batch))))
        )
