"""Dimensional analysis of a formula, which tells each parameter's likely size from the data's.

A *feature* is whatever the formula computes from the inputs alone before it meets a parameter,
such as `x` or `log(x)`. Terms that are added should have one size, the argument of an exponential
or a sine a size near 1, and the output that of the targets. In the logarithms of the sizes, those
are linear equations. So a rate gets the reciprocal of the times, whatever their unit, and whatever
constants the formula has.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.inputs import FLOAT64
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import COMPARISONS, ENTRYWISE, Array, Graph, Node
from catenary.graph.tracing import per_example, trace
from catenary.models.differential.solver import Solver
from catenary.models.model import Model

_ALIKE = ("add", "subtract", "maximum", "minimum", "fmod", "arctan2", *COMPARISONS)
_POWERS = {"negative": 1, "abs": 1, "floor": 1, "sqrt": 1 / 2, "cbrt": 1 / 3, "sign": 0}
_EXPONENTS = (1, 2, 0.5, 1.5, -1, 3, 0.75, -0.5, 4, 0.3, -2, 1.2, 2.5, 6, -1.5, -3)
_MOST_FEATURES = 256


class Place(NamedTuple):
    """A parameter that is subtracted from a feature, as a peak's centre is, or else `added` to it.

    The two cancel where the parameter, or its logarithm, is `slope * feature + offset`.
    """

    position: int
    feature: int
    slope: float
    offset: float
    logarithmic: bool
    added: bool


class Dimensions(NamedTuple):
    """A parameter's size is `exp(offsets + powers @ log(sizes))`, for the features and `y`.

    That depends on any exponents that are fitted, so there is a set of these for each row of
    `exponents`, which has NaN for the other parameters.

    Attributes:
        features: The graph from the parameters and an input to the features.
        angular: Which parameters go into a sine or a cosine.
        opaque: Which go into a loop or a Python function, where nothing is seen of them.
    """

    features: Graph
    offsets: Array
    powers: Array
    exponents: Array
    places: tuple[Place, ...]
    angular: Array
    opaque: Array

    @property
    def degrees(self) -> Array:
        """Each parameter's power of the features together: 1 for a width, and -1 for a rate."""
        return np.asarray(self.powers[0, :, :-1].sum(axis=1).round(6))

    @property
    def placed(self) -> Array:
        mask = np.zeros(len(self.angular), bool)
        mask[[x.position for x in self.places if not x.added]] = True
        return mask

    @property
    def frequencies(self) -> Array:
        """Which parameters are frequencies or periods."""
        return np.asarray(self.angular & (self.degrees != 0) & ~self.placed)

    @property
    def phases(self) -> Array:
        return np.asarray(self.angular & (self.degrees == 0) & ~self.placed)


class _Sized(NamedTuple):
    """A value, and the logarithm of its size. A feature has its entries' `numbers`."""

    value: Any
    size: Any
    fitted: bool
    varies: bool
    numbers: Array | None = None


class _Analysis:
    """Walks a model's graph with the logarithms of sizes, and collects what should be 0."""

    def __init__(self, graph: Graph, params: Value, x: Value, logs: Value) -> None:
        self.logs, self.count = logs, len(params)
        self.features: dict[int, _Sized] = {}
        self.found: dict[str, list[Any]] = {
            x: [] for x in ("zero", "angle", "hidden", "exponent", "offset")
        }
        self.offsets: list[tuple[int, bool]] = []  # the feature that each "offset" meets
        inputs = _Sized(params, logs[: len(params)], True, False), _Sized(x, None, False, True)
        (output,) = graph.interpret(self._rule, inputs)
        self.found["zero"].append(self._sized(output).size - logs[-1])

    def _sized(self, x: _Sized) -> _Sized:
        if x.size is None and not x.varies:
            return x._replace(size=np.log(abs(x.value)))
        if x.size is None and x.value.position not in self.features:
            first = sum(other.value.size for other in self.features.values())
            numbers = np.minimum(first + np.arange(x.value.size), _MOST_FEATURES - 1)
            numbers = numbers.reshape(x.value.shape)
            size = ops.take(self.logs, self.count + numbers)
            self.features[x.value.position] = x._replace(size=size, numbers=numbers)
        return self.features[x.value.position] if x.size is None else x

    def _rule(self, node: Node, *operands: _Sized) -> _Sized:
        value = self.logs.builder.repeat(node, *[x.value for x in operands])
        varies = any(x.varies for x in operands)
        if not any(x.fitted for x in operands):
            return _Sized(value, None, False, varies)
        if node.op == "divide" and not operands[1].fitted and operands[1].varies:
            # A wave in `d / x` is evenly spaced in `1 / x`, so that is the feature.
            inverse = operands[1]._replace(value=1 / operands[1].value)
            node, operands = node._replace(op="multiply"), (operands[0], inverse)
        size = self.logs.builder.lift(self._size(node, *map(self._sized, operands)))
        return _Sized(value, ops.broadcast(size, node.shape), True, varies)

    def _size(self, node: Node, *operands: _Sized) -> Any:
        op, sizes, found = node.op, [x.size for x in operands], self.found
        if node.primitive.moves:
            return self.logs.builder.repeat(node, *sizes)
        if op in _POWERS:
            return sizes[0] * _POWERS[op]
        if op in _ALIKE or op == "select":
            return self._alike(node, *operands[-2:]) * (op not in (*COMPARISONS, "arctan2"))
        if op in ("multiply", "zero_safe_multiply", "divide"):
            return sizes[0] + sizes[1] * (-1 if op == "divide" else 1)
        if op == "power":
            base, exponent = operands
            found["zero"] += [exponent.size] * exponent.fitted
            if exponent.varies or not (base.fitted or base.varies):
                return 0
            found["exponent"].append(exponent.value)
            return base.size * exponent.value
        if op in ("sum", "max"):
            return sizes[0].mean(node.attrs[0], keepdims=True)
        if op == "take":
            return ops.take(sizes[0], operands[1].value)
        if op == "solve":
            return self._states(node.attrs[0], *operands)
        if op == "contract":
            return sum(np.where(np.isfinite(x), x, 0).mean() for x in sizes)
        if op in ENTRYWISE:  # a logarithm takes any size, though it prefers 1
            found["zero"].append(
                sizes[0] * (0.1 if op.startswith("log") and op[3:] in "2 10" else 1)
            )
            found["angle"] += [sizes[0]] * (op in ("sin", "cos"))
        else:
            found["hidden"] += [x.size for x in operands if x.fitted]
        return 0

    def _states(self, solver: Solver, params: _Sized, time: _Sized) -> Any:
        """A differential equation's have the size of what is put in. Each rate is that per time."""
        graphs = [solver.initial, *filter(None, [solver.doses])]
        first, *doses = (self._sized(x.interpret(self._rule, [params])[0]) for x in graphs)
        given = np.concatenate([first.size, *(x.size[:, 1:].ravel() for x in doses)])
        known, fitted = np.isfinite(given), any(x.fitted for x in (first, *doses))
        size = np.where(known, given, 0).sum() / known.sum() if fitted else given.max()
        size = ops.broadcast(ops.select(known.any(), size, self.logs[-1]), first.size.shape)
        state = _Sized(np.ones_like(size), size, True, True)
        (rates,) = solver.equations.interpret(self._rule, [params, time, state])
        self.found["zero"].append(self._sized(rates).size + time.size - size)
        return size

    def _alike(self, node: Node, a: _Sized, b: _Sized) -> Any:
        self.found["zero"].append(a.size - b.size)
        for feature, other in ((a, b), (b, a)):
            if feature.numbers is not None and not other.varies and node.op != "select":
                self.found["offset"].append(ops.broadcast(other.value, node.shape))
                numbers = np.broadcast_to(feature.numbers, node.shape).ravel().tolist()
                self.offsets += [(number, node.op == "add") for number in numbers]
        return (a.size + b.size) / 2 if a.fitted and b.fitted else a.size if a.fitted else b.size


@functools.lru_cache(maxsize=64)
@np.errstate(all="ignore")
def dimensions_of(model: Model) -> Dimensions:
    count, analyses = model.param_size.dim, list[_Analysis]()

    def outputs(params: Value, x: Value, logs: Value) -> tuple[Value, ...]:
        analyses.append(analysis := _Analysis(model.graph, params, x, logs))
        groups = [*analysis.found.values(), [x.value for x in analysis.features.values()]]
        # A last entry, which is dropped again, keeps each from being empty.
        joined: Any = (np.concatenate([*(x.ravel() for x in xs), logs[:1]]) for xs in groups)
        return tuple(map(ops.spread, joined))

    width = count + _MOST_FEATURES + 1
    graph = trace(outputs, *map(per_example, (count, model.input_size.dim, width)))
    columns = np.r_[: count + min(graph.results[-1].size - 1, _MOST_FEATURES), width - 1]

    def run(params: Array, logs: Array) -> list[Array]:
        rows = max(len(params), len(logs))
        arrays = params, np.zeros((1, model.input_size.dim)), logs
        spread = [np.broadcast_to(x, (rows, x.shape[1])) for x in arrays]
        return [x[:, :-1] for x in evaluate(graph, spread, Context(np, FLOAT64, rows))]

    # With each parameter in turn at 1, 2 and 4, and the others at 1.
    probes = 1 + np.multiply.outer([0, 1, 3], np.eye(count)).reshape(-1, count)
    *_, powers, offsets, _ = run(probes, np.zeros((1, width)))
    powers, offsets = (x.reshape(3, count, x.shape[1]) for x in (powers, offsets))
    is_exponent = (powers[0] != powers[1]).any(axis=1)
    rng, sets = np.random.default_rng(0), len(_EXPONENTS) if is_exponent.any() else 1
    drawn = rng.permuted(np.tile(_EXPONENTS, (count, 1)), axis=1).T[:sets]
    basis, solutions = np.vstack([np.zeros(width), np.eye(width)[columns]]), []
    for exponents in np.where(is_exponent, drawn, 1):
        zeros, angles, hidden, *_ = run(exponents[None], basis)
        zeros = zeros[:, np.isfinite(zeros).all(axis=0)]  # a constant of 0 has no size
        equations = np.vstack([zeros[1:] - zeros[0], zeros[0]]).T
        solutions.append(np.linalg.lstsq(equations[:, :count], -equations[:, count:], 1e-9)[0])
    solved = np.array(solutions)
    return Dimensions(
        graph.pruned(graph.outputs[-1:]),
        solved[..., -1],
        np.where(abs(solved[..., :-1]) > 1e-6, solved[..., :-1], 0),
        np.where(is_exponent, drawn, np.nan),
        tuple(_places(offsets, analyses[0].offsets)),
        *((abs(x[1 : count + 1] - x[0]) > 0).any(axis=1) for x in (angles, hidden)),
    )


def _places(values: Array, meetings: list[tuple[int, bool]]) -> list[Place]:
    """`values` are those that meet a feature, for each probe and parameter."""
    places = {}
    for (feature, added), (one, two, four) in zip(meetings, np.moveaxis(values, 2, 0), strict=True):
        if np.count_nonzero(moving := two != one) != 1:
            continue
        k, sign = int(moving.argmax()), -1 if added else 1
        rise, ratio = two[k] - one[k], (four[k] - two[k]) / (two[k] - one[k])
        if abs(ratio - 2) < 1e-6:
            places[k] = Place(k, feature, sign / rise, 1 - one[k] / rise, False, added)
        elif abs(ratio - 1) < 1e-6:
            rise /= np.log(2)
            places[k] = Place(k, feature, sign / rise, -one[k] / rise, True, False)
    return list(places.values())


def features_at(dimensions: Dimensions, X: Array) -> Array:
    """The features of inputs with any leading axes."""
    graph, rows = dimensions.features, X.reshape(-1, X.shape[-1])
    params, logs = (np.broadcast_to(1.0, (len(rows), x.size)) for x in graph.inputs[::2])
    (found,) = evaluate(graph, [params, rows, logs], Context(np, FLOAT64, len(rows)))
    return np.asarray(found.reshape(*X.shape[:-1], -1)[..., :-1][..., :_MOST_FEATURES])
