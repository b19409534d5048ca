"""Seeded random compositions of the built-in stages and combinators."""

import numpy as np

import catenary as ct
from catenary.models.activations import DEFINITIONS


def random_model(seed, inputs=None, outputs=None):
    """A small closed model with parameters, which is finite on `random_inputs`."""
    rng = np.random.default_rng(seed)
    looks_up = inputs is None and rng.random() < 0.2
    inputs, outputs = inputs or _width(rng), outputs or _width(rng)
    middle = _width(rng)
    first = _model(rng, inputs, middle, depth=2)
    if looks_up:
        first = ct.embedding(int(rng.integers(2, 7)), _width(rng)) | first
    width = _width(rng)
    return first >> ct.dense(width) >> _model(rng, width, outputs, depth=2)


def random_inputs(model, rng, rows):
    """Rows for `model`, with valid indices wherever it has an embedding."""
    X = rng.normal(size=(rows, model.input_size.dim))
    for column, count in model.predictor.index_columns.items():
        X[:, column] = rng.integers(count, size=rows)
    return X


def random_params(model, rng):
    """A start with no entry left at 0 or 1, where a mistake could hide."""
    return model.init(rng) + 0.1 * rng.normal(size=model.param_size.dim)


def _width(rng):
    return int(rng.integers(1, 5))


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _same_size(rng):
    name = _pick(rng, sorted(DEFINITIONS))
    activation = ct.tanh >> ct.exp if name == "exp" else getattr(ct, name)
    others = [ct.softmax, ct.layer_norm, ct.identity, ct.dropout(0.25), ct.elu(alpha=2)]
    return activation if rng.random() < 0.6 else _pick(rng, others)


def _model(rng, a, b, depth):
    """A model from `a` numbers to `b`."""

    def part(inputs, outputs):
        return _model(rng, inputs, outputs, depth - 1)

    def sized(model):
        return model >> (ct.identity(b) if model.output_size.dim == b else ct.dense(b))

    def frozen():
        inner = part(a, b)
        return ct.frozen(inner, random_params(inner, rng))

    def each():
        count = _pick(rng, [n for n in range(1, a + 1) if a % n == 0])
        repeated = ct.each(count, part(a // count, _width(rng)), interleaved=rng.random() < 0.5)
        return ct.identity(a) >> sized(repeated)

    def swapped():
        return sized(ct.rearrange(ct.Size(left) + (a - left), ct.Size(a - left) + left))

    left, middle = int(rng.integers(1, max(a, 2))), _width(rng)
    leaves = [
        lambda: ct.affine(a, b, bias=rng.random() < 0.8),
        lambda: ct.affine(a, b) >> _same_size(rng),
        lambda: sized(_same_size(rng)(a)),
        lambda: sized(ct.periodic(int(rng.integers(1, 3)))(a)),
        lambda: sized(ct.identity(a) & ct.constant(rng.normal(size=2))),
    ]
    combinations = [
        lambda: part(a, middle) >> part(middle, b),
        lambda: sized(part(a, middle) & part(a, _width(rng))),
        lambda: part(a, b) + part(a, b),
        lambda: part(a, b) - part(a, b),
        lambda: float(rng.normal()) * part(a, b),
        lambda: sized(ct.residual(part(a, a))),
        lambda: sized(ct.with_derivative(part(a, min(b, 2)))),
        lambda: part(a, b).named(f"part{rng.integers(1000)}"),
        frozen,
        each,
    ]
    if a > 1:
        combinations += [
            lambda: ct.identity(a) >> sized(part(left, middle) | part(a - left, _width(rng))),
            lambda: ct.identity(a) >> swapped(),
        ]
    return _pick(rng, combinations if depth and rng.random() < 0.8 else leaves)()
