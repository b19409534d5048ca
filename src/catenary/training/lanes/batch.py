"""Many series of one length, as an `Objective` is for one. Each series is one example."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from catenary.engines.choice import Engine, prepare
from catenary.engines.kernel import Kernel
from catenary.graph import ops
from catenary.graph.batching import call_on_rows
from catenary.graph.builder import Value
from catenary.graph.control import loop
from catenary.graph.primitives import Array, Graph, Shape
from catenary.graph.solves import solves_in
from catenary.graph.tracing import Input, per_example, trace
from catenary.models.costs import Cost
from catenary.models.model import Model
from catenary.models.structure import is_of_residuals
from catenary.training.objective import Form, Objective, Recipe, graph_of
from catenary.training.units import ScaledStages

_PER_POINT = ("x", "y", "weights")
# Short series lie side by side, one in each lane of two vectors. A long one fills the lanes itself,
# and so waits for no slower neighbour.
_TILE_BYTES, _LONG = 128, 1024
# The Jacobians of so many points of a tile stay in the first cache.
_SHORT_CHUNK, _LONG_CHUNK = 32, 256

Data = dict[str, Any]


@dataclass(frozen=True)
class Batch:
    """`arguments` are an objective's. One with a further leading axis differs between the series.

    That is always so for "y". Weights are as they were given, and "rows" has the series' own
    lengths if they are padded. A "penalty" is as in `Objective.penalty`.
    """

    model: Model
    cost: Cost
    arguments: dict[str, Array]
    missing: bool
    dtype: np.dtype[Any]
    engine: Engine = "auto"
    threads: int | None = None
    layout: ScaledStages = ()
    suspicious: bool = True  # whether even a convincing fit's residuals are looked at

    def __len__(self) -> int:
        return len(self.arguments["y"])

    @property
    def points(self) -> int:
        return int(self.arguments["y"].shape[1])

    @property
    def predicts_targets(self) -> bool:
        """Whether each output should match a target."""
        matches = self.cost.link or is_of_residuals(self.cost)
        return bool(matches and self.arguments["y"].shape[2] == self.model.output_size.dim)

    def at_points(self, picks: Array) -> Batch:
        given = (name for name in _PER_POINT if name in self.arguments)
        return self.given(**{name: self.arguments[name][..., picks, :] for name in given})

    def is_own(self, name: str) -> bool:
        return self.arguments[name].ndim == 2 + (name in _PER_POINT)

    def take(self, series: Array | slice) -> Batch:
        taken = {name: x[series] if self.is_own(name) else x for name, x in self.arguments.items()}
        return replace(self, arguments=taken)

    def given(self, **arguments: Array) -> Batch:
        return replace(self, arguments=self.arguments | arguments)

    def kernel(self, function: Callable[..., Any], *options: Any, once: bool = False) -> Kernel:
        """For `function(form, params, data, *options)`, which is written for one series.

        It is compiled even for few series, so that no series' last bits depend on the others,
        unless it is needed only `once` and for a verdict.
        """
        shapes = tuple(
            (name, x.shape[(own := self.is_own(name)) :], own) for name, x in self.arguments.items()
        )
        return prepare(
            _graph(self.model, self.cost, shapes, self.missing, self.layout, function, options),
            self.dtype,
            len(self),
            engine=self.engine if once or self.engine == "numpy" else "native",
            threads=self.threads,
            tile_for=_TILE_BYTES // self.dtype.itemsize if self.points < _LONG else 1,
        )

    def run(self, recipe: Recipe, params: Array, once: bool = False) -> list[Array]:
        """As `Objective.run`, with a leading axis of series on `params` and on the outputs."""
        return self.kernel(_spread_outputs, recipe, once=once)([params, *self.arguments.values()])


def arguments_of(objective: Objective, X: Array, Y: Array, weights: Array | None) -> Data:
    """For a batch that has an objective's weighting and penalty, on these series."""
    given = {
        "weights": weights,
        "target_weights": objective.target_weights,
        "penalty": objective.penalty,
    }
    return {"x": X, "y": Y} | {name: x for name, x in given.items() if x is not None}


@functools.lru_cache(maxsize=64)
def _graph(
    model: Model,
    cost: Cost,
    shapes: tuple[tuple[str, Shape, bool], ...],
    missing: bool,
    layout: ScaledStages,
    function: Callable[..., Any],
    options: tuple[Any, ...],
) -> Graph:
    named = tuple((name, Input(shape, own)) for name, shape, own in shapes)
    form = Form(model, cost, named, missing, layout, model.padding_columns is not None)
    names, inputs = zip(*named, strict=True)
    return trace(
        lambda params, *rest: function(form, params, dict(zip(names, rest, strict=True)), *options),
        per_example(form.model.param_size.dim),
        *inputs,
    )


def _spread_outputs(form: Form, params: Value, data: Data, recipe: Recipe) -> tuple[Value, ...]:
    return tuple(map(ops.spread, on_points(form, recipe, params, data)))


def on_points(form: Form, recipe: Recipe, params: Value, data: Data) -> list[Any]:
    """The outputs of a recipe on all the points of one traced series."""
    inputs = ((x, Input(data[x].shape[x in _PER_POINT :], x in _PER_POINT)) for x in data)
    graph, count = graph_of(form._replace(inputs=tuple(inputs)), recipe), len(data["y"])
    names = [name for name in _PER_POINT if name in data]

    def on(points: list[Value]) -> list[Value]:
        arguments = (data | dict(zip(names, points, strict=True))).values()
        return call_on_rows(graph, [params, *arguments], len(points[0]))

    whole = solves_in(graph) or any(node.varying for node in graph.results)
    in_lanes = count < _LONG and not params.builder.is_alone
    length = _SHORT_CHUNK if in_lanes else _LONG_CHUNK
    if whole or count < 2.5 * length:
        return on([data[name] for name in names])
    if in_lanes:  # a length that divides the count saves the code for a remainder
        length = next((n for n in range(length, length // 3, -1) if count % n == 0), length)
    end, zero = count - count % length, params.builder.lift(0)
    sums, _ = loop(
        lambda sums, points: ([a + b for a, b in zip(sums, on(points), strict=True)], ()),
        on([data[name][end:] for name in names])
        if end < count
        else [ops.broadcast(zero, node.shape) for node in graph.results],
        [data[name][:end].reshape(-1, length, math.prod(data[name].shape[1:])) for name in names],
    )
    return sums
