"""The stages of a table estimator's model: scaling, one member, and the average of members."""

import fnmatch
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.samples import row_weights
from catenary.graph import ops
from catenary.graph.primitives import Array
from catenary.models.activations import relu
from catenary.models.combinators import branch, chain, parallel
from catenary.models.custom import formula
from catenary.models.layers import dense, embedding
from catenary.models.model import Model
from catenary.models.parameters import Param
from catenary.models.plain import identity
from catenary.sklearn.table.recipes import Recipe
from catenary.tables import Encoding

_SEGMENTS = 16  # of the line that ranks a number
_WAVES = 16
_WIDE = 32  # numbers, past which each gets two learned curves and not three
_CODE_WIDTH = 8
_CACHED_PARAMS = 2**17  # fill a core's cache, past which one row's prediction slows down
_FAR = 1e9  # interquartile ranges from the median, where softening has reached its limit
_SCALING_ROWS = 50_000
_LOWEST_FREQUENCY = 0.11  # cycles per unit of rank
_OTHER_RATE = 0.25
_SCREENED_ROWS = 300  # fewer hide real effects, so only a wide table is then screened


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


def scaling(rows: Examples, numbers: int) -> Fitted:
    """Gives each of the first `numbers` columns twice, whatever its units and outliers.

    First comes its softened distance from the median, within ±3, and then its rank, within ±1.
    Ranks are among distinct values, so a column that is mostly 0 still spreads out the rest.
    """
    rest = rows.X.shape[1] - numbers
    if not numbers:
        return Fitted(identity(rest), np.empty(0))
    rows = rows.take(rows.evenly(_SCALING_ROWS))
    columns, shares = rows.X[:, :numbers], np.linspace(0, 1, _SEGMENTS + 1)
    lower, median, upper = np.quantile(
        columns, [0.25, 0.5, 0.75], axis=0, weights=row_weights(rows), method="inverted_cdf"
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
    """Each number, and mixtures of fixed waves of its rank. Parabolas stand in for sines."""
    softened, rank = x[: len(scale)], x[len(scale) :]
    turns = ops.hold(frequency) * rank[:, None] + ops.hold(phase)
    part = turns - np.floor(turns) - 0.5
    curves = ((part * (8 - 16 * abs(part)))[:, None, :] @ mixing)[:, 0]
    return np.concatenate([scale * softened, (scale[:, None] * curves).ravel()])


def scaled_flags(x: Any, scale: Any) -> Any:
    return scale * x


def default_body(rows: int, outputs: int) -> Model:
    """Three layers, as wide as the rows and the classes repay."""
    return chain(*[dense(128 if outputs > 4 else 96 if rows > 50_000 else 64), relu] * 3)


def member(encoding: Encoding, body: Model, head: Model) -> Model:
    """One network, from the scaled matrix to the standardized targets or the probabilities."""
    numbers, flags, _ = encoding.counts
    params = {
        "scale": np.ones(numbers),
        "frequency": np.zeros((numbers, _WAVES)),
        "phase": np.zeros((numbers, _WAVES)),
        "mixing": np.zeros((numbers, _WAVES, 2 if numbers > _WIDE else 3)),
    }
    parts = [formula(learned_curves, params, 2 * numbers).named("numbers")] if numbers else []
    if flags:
        parts.append(formula(scaled_flags, {"scale": np.ones(flags)}, flags).named("flags"))
    parts += [
        embedding(count, _CODE_WIDTH).named(f"code{k}")
        for k, count in enumerate(encoding.cardinalities)
    ]
    features = parallel(*parts)
    inputs, outputs = identity(features.input_size.dim), identity(features.output_size.dim)
    return inputs >> features >> outputs >> body.named("body") >> head


def affordable_members(network: Model) -> int:
    """How many copies of `network` still predict one row at full speed."""
    return _CACHED_PARAMS // network.param_size.dim


def default_members(network: Model, rows: int) -> int:
    """Members vary most on a small table, where they also cost least."""
    return min(max(affordable_members(network), 5), 9 if 200 <= rows < 2500 else 5)


class Start(NamedTuple):
    """For each parameter: its first value, the multiplier of its rate, and its lasso."""

    params: Array
    rates: Array
    lasso: Array


def _related(rows: Examples, numbers: int) -> Array:
    """Which numbers the targets depend on, each taken alone, beyond what chance gives so many."""
    rows = rows.take(rows.evenly(2000))
    ranks = rows.X[:, numbers : 2 * numbers]
    Y = rows.Y if rows.Y.dtype.kind == "f" else np.unique(rows.Y) == rows.Y

    def unit(x: Array) -> Array:
        x = x - x.mean(axis=0)
        return np.asarray(x / (np.linalg.norm(x, axis=0) + 1e-6), np.float32)

    curves = (unit(np.cos(k * np.pi / 2 * (ranks + 1))) for k in range(1, 5))
    correlations = np.max([abs(np.einsum("ij,ik->jk", unit(Y), x)) for x in curves], axis=(0, 1))
    return np.asarray(len(Y) * correlations**2 > 1.6 * math.log(4 * numbers * Y.shape[1]))


def start(
    network: Model, rows: Examples, bias: Array, recipe: Recipe, rng: np.random.Generator
) -> Start:
    """A member begins at random, but predicting the same for every row.

    Numbers that show no effect of their own in its `rows` start at a scale of 0. They can still
    enter, as a pure interaction must, but against a stronger lasso.
    """
    values = network.unpack(network.init(rng))
    rates: dict[str, Any] = dict.fromkeys(values, _OTHER_RATE)
    lasso: dict[str, Any] = dict.fromkeys(values, 0.0)
    values["head.weight"][:], values["head.bias"] = 0, bias
    # Weights move in proportion to their starting size, which shrinks with their inputs.
    matrices = [x for x in fnmatch.filter(values, "[bh]*.weight") if values[x].ndim == 2]
    rates |= {name: 1 / math.sqrt(values[name].shape[1]) for name in matrices}
    lasso[matrices[0]] = recipe.weight_lasso
    for name in fnmatch.filter(values, "code*"):
        values[name][:], rates[name] = 0, 1  # so a category that training lacks has no effect
    for name in values.keys() & {"numbers.scale", "flags.scale"}:
        rates[name], lasso[name] = recipe.scale_rate, recipe.scale_lasso
    if count := len(values.get("numbers.scale", ())):
        rates["numbers.mixing"] = recipe.mixing_rate * _draw_waves(values, recipe, rng)
        if len(rows) >= _SCREENED_ROWS or count > len(rows) / 4:
            related = _related(rows, count)
            values["numbers.scale"] = 3.0 * related
            lasso["numbers.scale"] *= np.where(related, 1, 2)

    def packed(parts: dict[str, Any]) -> Array:
        return network.pack({x: np.broadcast_to(parts[x], values[x].shape) for x in values})

    return Start(packed(values), packed(rates), packed(lasso))


def _draw_waves(values: dict[str, Array], recipe: Recipe, rng: np.random.Generator) -> Array:
    """Sets the waves and their mixing in `values`, and gives each wave's relative size."""
    shape = values["numbers.phase"].shape
    evenly = (np.arange(_WAVES) + rng.random(shape)) / _WAVES
    multiples = (recipe.top_frequency / _LOWEST_FREQUENCY) ** evenly
    values["numbers.frequency"] = _LOWEST_FREQUENCY * multiples
    values["numbers.phase"] = rng.random(shape)
    sizes: Array = multiples[..., None] ** -recipe.falloff
    draws = rng.normal(0, recipe.mixing_start, values["numbers.mixing"].shape)
    values["numbers.mixing"] = draws * sizes
    return sizes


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
