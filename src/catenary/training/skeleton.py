"""A model with each layer replaced by a constant, which shows where the data's units go.

Whatever still varies with the input when it reaches a layer is in the input's units. A constant
that reaches the output is in the targets' units.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from catenary.algebra.inputs import FLOAT64
from catenary.algebra.model import Mode, Model
from catenary.algebra.plain import Dropout
from catenary.algebra.units import stages_of, with_stages
from catenary.algebra.wrappers import frozen
from catenary.engines.evaluator import Context, evaluate
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.derivatives import pull_back
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import call, inputs_of, per_example, trace
from catenary.tensors.sizes import SizeLike


class _Constant(Model, saved=False):
    """In place of a layer, whose outputs are its parameters. Dropout passes its input on."""

    stage: Model

    def _measure(self) -> tuple[SizeLike, SizeLike, SizeLike]:
        _, inputs, outputs = self.stage._sizes
        return 0 if isinstance(self.stage, Dropout) else outputs.dim, inputs, outputs

    def _apply(self, params: Value, x: Any, mode: Mode) -> Any:
        mode.taps.append(x)
        return x if isinstance(self.stage, Dropout) else params


class Site(NamedTuple):
    """A layer or a dropout, with its number among the model's stages and its place in `constants`.

    Of each of its inputs: the column of X that it is, or -1; whether it `varies` with X; and
    whether it is `hidden`, that is, made by other layers alone.
    """

    number: int
    stage: Model
    positions: slice
    columns: Array
    varies: Array
    hidden: Array


class Skeleton:
    """`model` takes the constants as parameters. `sources` says which each output is, or -1."""

    def __init__(self, whole: Model) -> None:
        self.model = with_stages(whole, _in_skeleton)
        self._graph, self.count = self.model._traced(Mode()), self.model.param_size.dim
        # Numbers of both signs that no arithmetic makes by chance show what arrives unchanged.
        width = whole.input_size.dim
        tags = np.outer([1e3, -1e3], 1 + np.arange(max(width, self.count)) * 2.0**-30) * np.pi
        rows, zeros = tags[:, :width], np.zeros(self.count)
        output, *arrivals = self.run(zeros, rows)
        fed = self.run(zeros + np.nan, rows[:1])[1:]
        self.output_varies = bool((output[0] != output[1]).any())
        outputs = np.array([self.run(x[: self.count], rows[:1])[0][0] for x in tags])
        self.sources = _matches(outputs, tags[:, : self.count])
        places = [
            (k, *x) for k, x in enumerate(stages_of(self.model)) if isinstance(x[0], _Constant)
        ]
        self.sites = []
        for (k, constant, at), x, spoilt in zip(places, arrivals, fed, strict=True):
            x = x.reshape(2, -1, x.shape[-1])  # `each` gives a layer several blocks
            varies = (x[0] != x[1]).any(axis=0)
            columns = _matches(x[:, 0], rows) if x.shape[1] == 1 else np.full(len(varies), -1)
            hidden = np.isnan(spoilt).reshape(x[0].shape).any(axis=0) & ~varies
            positions = slice(at, at + constant.param_size.dim)
            self.sites.append(Site(k, constant.stage, positions, columns, varies, hidden))  # type: ignore[attr-defined]
        self.mixes = any(
            (x.varies & np.isnan(y)).any() for x, y in zip(self.sites, fed, strict=True)
        )

    def run(self, constants: Array, X: Array) -> list[Array]:
        """The output, and then what arrives at each site."""
        return evaluate(self._graph, [constants, X], Context(np, FLOAT64, len(X)))

    def influences(self, constants: Array, X: Array, factors: list[Array]) -> Array:
        """How much each constant moves all that arrives at the sites, times these `factors`."""
        rng, shapes = np.random.default_rng(0), [x.shape for x in self._graph.results[1:]]
        probes = [
            rng.choice([-1, 1], (len(X), *x)) * f for x, f in zip(shapes, factors, strict=True)
        ]
        (slopes,) = evaluate(self._pulled, [constants, X, *probes], Context(np, FLOAT64, len(X)))
        return np.asarray(np.sqrt(np.mean(slopes**2, axis=0)))

    @functools.cached_property
    def _pulled(self) -> Graph:
        def slopes(constants: Value, x: Value, *probes: Value) -> Value:
            arrivals = call(self._graph, constants, x)[1:]
            total: Any = sum((a * b).sum() for a, b in zip(arrivals, probes, strict=True))
            return ops.spread(pull_back(total, x.builder.lift(1), [constants])[0])

        probes = [per_example(*node.shape) for node in self._graph.results[1:]]
        return trace(slopes, *inputs_of(self._graph), *probes)


skeleton_of = functools.lru_cache(maxsize=64)(Skeleton)


def _in_skeleton(number: int, stage: Model) -> Model:
    if stage._scales_inputs or stage._scales_outputs or isinstance(stage, Dropout):
        return _Constant(stage)
    return frozen(stage, stage.init()) if stage.param_size.dim else stage


def _matches(values: Array, tags: Array) -> Array:
    """For each column of `values`, which column of `tags` it equals, or -1. Their first row rises."""
    if not tags.size:
        return np.full(values.shape[1], -1)
    found = np.minimum(np.searchsorted(tags[0], values[0]), tags.shape[1] - 1)
    return np.where((tags[:, found] == values).all(axis=0), found, -1)
