"""The stages of a table estimator's model: scaling, one member, and the average of members."""

import fnmatch
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.graph.primitives import Array
from catenary.models.activations import relu
from catenary.models.combinators import branch, chain, parallel
from catenary.models.custom import formula
from catenary.models.layers import dense, embedding
from catenary.models.model import Model
from catenary.models.parameters import Param
from catenary.models.plain import identity
from catenary.tables import Encoding

DEFAULT_BODY = chain(*[dense(128), relu] * 3)

_SEGMENTS = 16  # of the line that ranks a number
_COSINES = 24
_CURVES = 3
_CODE_WIDTH = 8
_FAR = 1e9  # interquartile ranges from the median, where softening has reached its limit

# A column's scale moves fast, so that the useful columns drown the rest before noise is learned.
_NUMBER_RATES = {"numbers.scale": 6.0, "numbers.mixing": 0.05}


class Fitted(NamedTuple):
    """A model and its flat parameters."""

    model: Model
    params: Array


def with_constants(function: Callable[..., Any], inputs: int, **constants: Array) -> Fitted:
    """The constants are fixed parameters, so that tables of one shape share their machine code."""
    params = {name: Param(np.zeros(x.shape), fixed=True) for name, x in constants.items()}
    stage = formula(function, params, inputs)
    return Fitted(stage, stage.pack(constants))


def soften_and_rank(x: Any, median: Any, factor: Any, knots: Any, slopes: Any) -> Any:
    x = np.atleast_1d(x)
    z = np.clip((x - median) * factor, -_FAR, _FAR)
    passed = np.clip((x[:, None] - knots) * slopes, 0, 1)
    return np.concatenate([z / np.sqrt(1 + z * z / 9), 2 * passed.mean(axis=1) - 1])


def scaling(matrix: Array, weights: Array, numbers: int) -> Fitted:
    """Gives each of the first `numbers` columns twice, whatever its units and outliers.

    First comes its softened distance from the median, within ±3, and then its rank, within ±1.
    Ranks are among distinct values, so a column that is mostly 0 still spreads out the rest.
    """
    rest = matrix.shape[1] - numbers
    if not numbers:
        return Fitted(identity(rest), np.empty(0))
    columns, shares = matrix[:, :numbers], np.linspace(0, 1, _SEGMENTS + 1)
    lower, median, upper = np.quantile(
        columns, [0.25, 0.5, 0.75], axis=0, weights=weights, method="inverted_cdf"
    )
    knots = np.array([np.quantile(np.unique(column), shares) for column in columns.T])
    spread = np.where(upper > lower, upper - lower, knots[:, -1] / 2 - knots[:, 0] / 2)
    stage, params = with_constants(
        soften_and_rank,
        numbers,
        median=median,
        factor=_inverse(spread),
        knots=knots[:, :-1],
        slopes=_inverse(np.diff(knots)),
    )
    return Fitted(stage | identity(rest) if rest else stage, params)


def _inverse(lengths: Array) -> Array:
    """0 where there is no length, so that a constant column has no effect."""
    return np.asarray(1 / np.where(lengths > np.finfo(float).tiny, lengths, np.inf))


def learned_curves(x: Any, scale: Any, frequency: Any, phase: Any, mixing: Any) -> Any:
    softened, rank = x[: len(scale)], x[len(scale) :]
    waves = np.cos(frequency * rank[:, None] + phase)
    curves = (waves[:, None, :] @ mixing)[:, 0]
    return np.concatenate([scale * softened, (scale[:, None] * curves).ravel()])


def member(encoding: Encoding, body: Model, head: Model) -> Model:
    """One network, from the scaled matrix to the standardized targets or the probabilities."""
    numbers, flags, _ = encoding.counts
    params = {
        "scale": np.ones(numbers),
        "frequency": np.zeros((numbers, _COSINES)),
        "phase": np.zeros((numbers, _COSINES)),
        "mixing": np.zeros((numbers, _COSINES, _CURVES)),
    }
    parts = [formula(learned_curves, params, 2 * numbers).named("numbers")] if numbers else []
    parts += [identity(flags)] if flags else []
    parts += [
        embedding(count, _CODE_WIDTH).named(f"code{k}")
        for k, count in enumerate(encoding.cardinalities)
    ]
    features = parallel(*parts)
    inputs, outputs = identity(features.input_size.dim), identity(features.output_size.dim)
    return inputs >> features >> outputs >> body.named("body") >> head


def start(network: Model, bias: Array, top_frequency: float, rng: np.random.Generator) -> Array:
    """Where a member begins: at random, but predicting the same for every row."""
    values = network.unpack(network.init(rng))
    values["head.weight"][:], values["head.bias"] = 0, bias
    for name in fnmatch.filter(values, "code*"):
        values[name][:, 0] = 0  # for new categories, which training may never show
    if "numbers.mixing" in values:
        shape = values["numbers.phase"].shape
        evenly = (np.arange(_COSINES) + rng.random(shape)) / _COSINES
        values["numbers.frequency"] = top_frequency**evenly
        values["numbers.phase"] = rng.uniform(-np.pi, np.pi, shape)
        values["numbers.mixing"] = rng.normal(0, 1 / 16, (*shape, _CURVES))
    return network.pack(values)


def rate_multipliers(network: Model) -> dict[str, float]:
    """Weights move in proportion to their starting size, which shrinks with their inputs."""

    def multiplier(name: str, values: Array) -> float:
        if name.startswith("code"):
            return 1  # an embedding reads one input at a time
        if name.endswith(".weight") and values.ndim == 2:
            return 1 / math.sqrt(values.shape[1])
        return _NUMBER_RATES.get(name, 0.1)

    arrays = network.unpack(np.zeros(network.param_size.dim))
    return {name: multiplier(name, values) for name, values in arrays.items()}


def scaled_slots(encoding: Encoding) -> Array:
    """For each output of `scaling`, the column of the matrix that it comes from."""
    return np.concatenate([np.arange(encoding.counts[0]), np.arange(encoding.width)])


@functools.lru_cache(maxsize=16)
def _opened(model: Model) -> Model:
    first, mean, _ = model.children
    return first >> branch(identity, *mean.children[0].children)


def scaled_and_members(ensemble: Fitted, matrix: Array, threads: int | None) -> tuple[Array, Array]:
    """Inside an ensemble: the scaled rows, and the outputs as (rows, members, outputs)."""
    model, (first, mean, last) = _opened(ensemble.model), ensemble.model.children
    outputs = model.predict(ensemble.params[last.param_size.dim :], matrix, threads=threads)
    scaled, members = np.split(outputs, [first.output_size.dim], axis=1)
    return scaled, members.reshape(len(matrix), len(mean.children[0].children), last.input_size.dim)


def ensemble(first: Fitted, network: Model, members: Sequence[Array], last: Fitted) -> Fitted:
    """`first`, then the mean of `network` at each of the members' parameters, then `last`."""
    copies = (network.named(f"member{k}") for k in range(len(members)))
    mean = 1 / len(members) * functools.reduce(operator.add, copies)
    model = first.model.named("scaling") >> mean >> last.model.named("target")
    # In a chain, the parameters of later stages come first.
    return Fitted(model, np.concatenate([last.params, *members, first.params], dtype=np.float64))
