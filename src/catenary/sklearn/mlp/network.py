"""A multilayer perceptron as scikit-learn holds it: a list of matrices and a list of biases."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.engines.inputs import FLOAT32, FLOAT64
from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.primitives import Array
from catenary.models import costs
from catenary.models.activations import DEFINITIONS, Activation
from catenary.models.combinators import chain, mlp
from catenary.models.custom import pointwise
from catenary.models.model import Model
from catenary.models.plain import dropout, identity, softmax

_STAGES = {"identity": identity, "softmax": softmax}
_STAGES |= {name: Activation(None, name) for name in DEFINITIONS}


class HalfDeviance(costs.Poisson):
    """The Poisson cost, shifted so that a perfect prediction costs 0."""

    def terms(self, f: Any, y: Any) -> Any:
        return super().terms(f, y) + (ops.zero_safe_multiply(y, np.log(y)) - y)


REGRESSION_LOSSES = {
    "squared_error": costs.squared_error,
    "poisson": HalfDeviance(),
    "absolute_error": costs.absolute_error,
    "huber": costs.huber(),
}


def as_activation(activation: Any) -> Model:
    if isinstance(activation, str) and activation in _STAGES:
        return _STAGES[activation]
    if isinstance(activation, Model) or callable(activation):
        return activation if isinstance(activation, Model) else pointwise(activation)
    raise ValueError(
        f"activation is {activation!r}. Use one of {list(_STAGES)}, a stage such as "
        "ct.elu(alpha=2), or a function of one number."
    )


@functools.lru_cache(maxsize=64)  # a model keeps its kernels, so equal ones had better be one
def perceptron(widths: tuple[int, ...], activation: Model, link: str, dropped: float = 0) -> Model:
    for width in widths[1:-1]:
        if activation(width).param_size.dim or activation(width).output_size.dim != width:
            raise ValueError(
                f"{activation} cannot be the activation, which must keep its input's size and have "
                "no parameters. Build such a network with `>>`, and train it with catenary.fit."
            )
    if link not in _STAGES:
        raise ValueError(f"out_activation_ is {link!r}. Use one of {list(_STAGES)}.")
    between = activation >> dropout(dropped) if dropped else activation
    body = mlp(widths[0], widths[1:-1], widths[-1], between)
    return body if link == "identity" else chain(body, _STAGES[link])


class Network(NamedTuple):
    """`layers` are views of `params`: the matrices, as (inputs, outputs), and then the biases."""

    model: Model
    params: Array
    layers: list[Array]

    @classmethod
    def viewing(cls, model: Model, params: Array) -> Network:
        views = [
            params[at].reshape(array.shape[::-1])
            for array, at in model.param_layout.arrays.values()
        ]
        return cls(model, params, views[::2] + views[1::2])

    @classmethod
    def of(
        cls, coefs: Sequence[Any], intercepts: Sequence[Any], activation: Model, link: str
    ) -> Network:
        given = [np.asarray(x) for x in (*coefs, *intercepts)]
        widths = (*given[0].shape[:1], *(x.shape[-1] for x in given[: len(coefs)] if x.ndim))
        wanted = [*itertools.pairwise(widths), *((width,) for width in widths[1:])]
        shapes = [x.shape for x in given]
        # A bias may be one number or a row, since scikit-learn adds it by broadcasting.
        if len(shapes) != len(wanted) or not all(
            shape == full or (len(full) == 1 and shape in ((), (1,), (1, *full)))
            for shape, full in zip(shapes, wanted, strict=True)
        ):
            raise SizeError(f"coefs_ and intercepts_ have the shapes {shapes}, which do not chain.")
        model = perceptron(widths, activation, link)
        dtype = FLOAT32 if all(x.dtype == FLOAT32 for x in given) else FLOAT64
        network = cls.viewing(model, np.empty(model.param_size.dim, dtype))
        for view, values in zip(network.layers, given, strict=True):
            view[...] = values
        return network


def glorot(
    widths: Sequence[int], activation: Model, rng: np.random.RandomState
) -> tuple[list[Array], list[Array]]:
    """Uniform matrices and biases, drawn in the order that gives scikit-learn's for its seed."""
    coefs, intercepts = [], []
    for shape in itertools.pairwise(widths):
        reach = math.sqrt((2 if activation == _STAGES["logistic"] else 6) / sum(shape))
        coefs.append(rng.uniform(-reach, reach, shape))
        intercepts.append(rng.uniform(-reach, reach, shape[1]))
    return coefs, intercepts
