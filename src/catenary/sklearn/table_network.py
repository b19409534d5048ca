"""The stages of a table estimator's model: scaling, one member, and the average of members."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from catenary.algebra.activations import logistic, silu
from catenary.algebra.combinators import chain, parallel
from catenary.algebra.custom import formula
from catenary.algebra.layers import dense, embedding
from catenary.algebra.model import Model
from catenary.algebra.parameters import Param
from catenary.algebra.plain import identity, softmax
from catenary.graph.primitives import Array
from catenary.sklearn.portable import both_classes
from catenary.tables import Encoding

Fitted = tuple[Model, Array]
"""A model and its flat parameters."""

DEFAULT_BODY = chain(*[dense(128), silu] * 3)

_COSINES = 16
_CURVES = 3
_CODE_WIDTH = 8
_FAR = 1e9  # spreads from the centre, past which softening gives its limit


def _soften(x: Any, centre: Any, factor: Any) -> Any:
    z = np.clip((x - centre) * factor, -_FAR, _FAR)
    return z / np.sqrt(1 + z * z / 9)


def _restore(z: Any, centre: Any, spread: Any) -> Any:
    return z * spread + centre


def _curves(x: Any, frequency: Any, phase: Any, mixing: Any, scale: Any) -> Any:
    x = np.atleast_1d(x)
    waves = np.cos(frequency * x[:, None] + phase)
    return np.concatenate([scale * x, (waves[:, None, :] @ mixing).ravel()])


def _with_constants(function: Any, **constants: Array) -> Fitted:
    """The constants are fixed parameters, so that tables of one shape share their machine code."""
    (width,) = {len(values) for values in constants.values()}
    params = dict.fromkeys(constants, Param(np.zeros(width), fixed=True))
    stage = formula(function, params, width)
    return stage, stage.pack(constants)


def scaling(matrix: Array, weights: Array, numbers: int) -> Fitted:
    """Brings the first `numbers` columns within ±3, whatever their units and outliers."""
    rest = matrix.shape[1] - numbers
    if not numbers:
        return identity(rest), np.empty(0)
    low, lower, median, upper, high = np.quantile(
        matrix[:, :numbers], [0, 0.25, 0.5, 0.75, 1], axis=0, weights=weights, method="inverted_cdf"
    )
    spread = np.where(upper > lower, upper - lower, high / 2 - low / 2)
    factor = np.divide(1, spread, out=np.zeros(numbers), where=spread > 1e-300)
    stage, params = _with_constants(_soften, centre=median, factor=factor)
    return (stage | identity(rest) if rest else stage), params


def restoring(centre: Array, spread: Array) -> Fitted:
    """From standardized targets back to their own units."""
    return _with_constants(_restore, centre=centre, spread=spread)


def class_probabilities(classes: int) -> Fitted:
    """From the members' outputs to a probability for each class."""
    return formula(both_classes) if classes == 2 else identity(classes), np.empty(0)


def class_head(classes: int) -> Model:
    """A classifier's last stages."""
    return (
        dense(1).named("head") >> logistic
        if classes == 2
        else dense(classes).named("head") >> softmax
    )


def member(encoding: Encoding, body: Model, head: Model) -> Model:
    """One network, from the scaled matrix to the standardized targets or the probabilities."""
    numbers, flags, _ = encoding.counts
    parts = [_number_features(numbers)] if numbers else []
    parts += [identity(flags)] if flags else []
    parts += [
        embedding(count, _CODE_WIDTH).named(f"code{k}")
        for k, count in enumerate(encoding.cardinalities)
    ]
    features = parallel(*parts)
    features = identity(encoding.width) >> features >> identity(features.output_size.dim)
    return features >> body.named("body") >> head


def _number_features(numbers: int) -> Model:
    params = {
        "frequency": np.zeros((numbers, _COSINES)),
        "phase": np.zeros((numbers, _COSINES)),
        "mixing": np.zeros((numbers, _COSINES, _CURVES)),
        "scale": np.ones(numbers),
    }
    return formula(_curves, params, numbers).named("numbers")


def start(network: Model, rng: np.random.Generator) -> Array:
    """Where a member begins: at random, but predicting the same for every row."""
    values = network.unpack(network.init(rng))
    values["head.weight"][:] = values["head.bias"][:] = 0
    if "numbers.mixing" in values:
        shape = values["numbers.phase"].shape
        values["numbers.frequency"] = rng.normal(0, 2, shape)
        values["numbers.phase"] = rng.uniform(-np.pi, np.pi, shape)
        values["numbers.mixing"] = rng.normal(0, 1 / _COSINES, (*shape, _CURVES))
    return network.pack(values)


def rate_multipliers(network: Model) -> dict[str, float]:
    """Weights move in proportion to their starting size, which shrinks with their inputs."""
    multipliers = {}
    for name, values in network.unpack(np.zeros(network.param_size.dim)).items():
        is_matrix = name.endswith(".weight") and values.ndim == 2 and not name.startswith("code")
        multipliers[name] = 1 / math.sqrt(values.shape[1]) if is_matrix else 0.1
    return multipliers


def ensemble(first: Fitted, network: Model, members: Sequence[Array], last: Fitted) -> Fitted:
    """`first`, then the mean of `network` at each of the members' parameters, then `last`."""
    named = {f"member{k}": (network, params) for k, params in enumerate(members)}
    total = functools.reduce(operator.add, (network.named(name) for name in named))
    model = first[0].named("scaling") >> (1 / len(members)) * total >> last[0].named("target")
    # In a chain, the parameters of later stages come first.
    return model, np.concatenate([last[1], *members, first[1]], dtype=np.float64)
