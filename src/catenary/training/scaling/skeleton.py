"""A model with each layer replaced by a constant, which shows where the data's units go.

Whatever still varies with the input when it reaches a layer is in the input's units. A constant
that reaches the output is in the targets' units.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from catenary.data.examples import Examples
from catenary.data.moments import Spread, spread_of
from catenary.data.samples import sample_of
from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.inputs import FLOAT64, has_nan
from catenary.engines.kernel import read_rows
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.derivatives import pull_back
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import call, inputs_of, per_example, trace
from catenary.models.model import Mode, Model
from catenary.models.plain import Dropout
from catenary.models.stages import stages_of, with_stages
from catenary.models.wrappers import Named, WithDerivative, frozen
from catenary.tensors.sizes import SizeLike
from catenary.training.objective import Objective
from catenary.training.units import Scaling

_SAMPLE_ROWS, _SAMPLE_ENTRIES = 2**13, 2**21


class _Constant(Model):
    """In place of a layer, whose outputs are its parameters. Dropout passes its input on."""

    stage: Model

    def measure(self) -> tuple[SizeLike, SizeLike, SizeLike]:
        _, inputs, outputs = self.stage.sizes
        return 0 if isinstance(self.stage, Dropout) else self.stage.columns[1], inputs, outputs

    @functools.cached_property
    def signal_stages(self) -> tuple[Model, ...]:
        return self.stage.signal_stages

    def takes_padding(self, passed_on: bool) -> Array:
        return self.stage.takes_padding(passed_on)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        mode.taps.append(self.stage.weighed(x))
        if isinstance(self.stage, Dropout):
            return x
        return ops.broadcast(params, self.stage.output_shape or params.shape).ravel()


class Site(NamedTuple):
    """A layer or a dropout, with its number among the model's stages and its place in `constants`.

    Of each of its inputs: the column of X that it is, or -1; whether it `varies` with X; whether
    it is `fed` by other layers; and its last value at some row when all the constants are 0.
    """

    number: int
    stage: Model
    positions: slice
    columns: Array
    varies: Array
    fed: Array
    at_rest: Array

    @property
    def hidden(self) -> Array:
        """Which inputs are made by other layers alone."""
        return np.asarray(self.fed & ~self.varies)


class Skeleton:
    """`model` takes the constants as parameters. `sources` says which each output is, or -1."""

    def __init__(self, whole: Model) -> None:
        self.model = with_stages(whole, _in_skeleton)
        self.graph, self.count = self.model.traced(Mode()), self.model.param_size.dim
        # Numbers of both signs that no arithmetic makes by chance show what arrives unchanged.
        width = whole.input_size.dim
        tags = np.outer([1e3, -1e3], 1 + np.arange(max(width, self.count)) * 2.0**-30) * np.pi
        rows, zeros = tags[:, :width], np.zeros(self.count)
        output, *arrivals = self.run(zeros, rows)
        self.output_varies = bool((output[0] != output[1]).any())
        outputs = np.array([self.run(x[: self.count], rows[:1])[0][0] for x in tags])
        self.sources = _matches(outputs, tags[:, : self.count])
        self.sites: list[Site] = []
        taps = zip(arrivals, self.run(zeros + np.nan, rows[:1])[1:], strict=True)
        for number, (stage, at) in enumerate(stages_of(self.model)):
            if isinstance(stage, _Constant):
                # `each` and a signal give a layer several blocks.
                x, spoilt = (a.reshape(len(a), -1, a.shape[-1]) for a in next(taps))
                columns = _matches(x[:, 0], rows) if x.shape[1] == 1 else np.full(x.shape[2], -1)
                varies, fed = (x[0] != x[1]).any(axis=0), np.isnan(spoilt[0]).any(axis=0)
                positions = slice(at, at + stage.param_size.dim)
                self.sites.append(
                    Site(number, stage.stage, positions, columns, varies, fed, x[0, -1])
                )
        self.mixes = any((site.varies & site.fed).any() for site in self.sites)

    def run(self, constants: Array, X: Array) -> list[Array]:
        """The output, and then what arrives at each site."""
        graph = self._padded if has_nan(X) else self.graph
        return evaluate(graph, [constants, X], Context(np, FLOAT64, len(X)))

    @functools.cached_property
    def _padded(self) -> Graph:
        return self.model.traced(Mode(padded=True))

    def influences(self, constants: Array, X: Array, scalings: list[Scaling | None]) -> Array:
        """How much each constant moves the data that arrive at layers, in their `scalings`."""
        rng, probes = np.random.default_rng(0), []
        for site, scaling, node in zip(self.sites, scalings, self.graph.results[1:], strict=True):
            factor = scaling.factor * site.varies if scaling and site.stage.scales_inputs else 0
            probes.append(rng.choice([-1.0, 1.0], (len(X), *node.shape)) * factor)
        (derivatives,) = evaluate(
            self._pulled, [constants, X, *probes], Context(np, FLOAT64, len(X))
        )
        return np.asarray(np.sqrt(np.mean(derivatives**2, axis=0)))

    @functools.cached_property
    def _pulled(self) -> Graph:
        def derivatives(constants: Value, x: Value, *probes: Value) -> Value:
            arrivals = call(self.graph, constants, x)[1:]
            total: Any = sum((a * b).sum() for a, b in zip(arrivals, probes, strict=True))
            return ops.spread(pull_back(total, x.builder.lift(1), [constants])[0])

        probes = [per_example(*node.shape) for node in self.graph.results[1:]]
        return trace(derivatives, *inputs_of(self.graph), *probes)


skeleton_of = functools.lru_cache(maxsize=64)(Skeleton)


class Survey:
    """An objective's skeleton, beside what its data tell of the units."""

    def __init__(self, objective: Objective) -> None:
        self.objective, model = objective, objective.model
        while isinstance(model, Named):
            model = model.inner
        # Derivatives that are a model's last word follow from their values' units.
        self.has_derivatives = isinstance(model, WithDerivative)
        self.model = model.inner if isinstance(model, WithDerivative) else model
        self.skeleton = skeleton_of(self.model)
        self.shifts = np.zeros(self.skeleton.count, bool)  # which constants can leave 0
        for site in self.skeleton.sites:
            self.shifts[site.positions] = site.stage.scales_outputs and self.can_shift(site)

    def can_shift(self, site: Site) -> bool:
        shift = site.stage.shift
        return shift is not None and not (shift.penalized and self.objective.strength)

    @functools.cached_property
    def columns(self) -> Spread:
        objective, examples = self.objective, self.objective.examples
        return spread_of(
            examples.X, examples, objective.padded, objective.engine, objective.threads
        )

    @functools.cached_property
    def sample(self) -> Examples:
        """With a dense X, for what is no plain column of it."""
        width = sum(node.size for node in self.skeleton.graph.results[1:])
        count = min(max(_SAMPLE_ENTRIES // max(width, 1), 256), _SAMPLE_ROWS)
        sample = sample_of(self.objective.examples, count)
        return Examples(read_rows(sample.X, slice(None), FLOAT64), sample.Y, sample.weights)


def _in_skeleton(number: int, stage: Model) -> Model:
    if stage.scales_inputs or stage.scales_outputs or isinstance(stage, Dropout):
        return _Constant(stage)
    return frozen(stage, stage.init()) if stage.param_size.dim else stage


def _matches(values: Array, tags: Array) -> Array:
    """For each column of `values`, the column of `tags` that it equals, or -1."""
    if not tags.size:
        return np.full(values.shape[1], -1)
    found = np.minimum(np.searchsorted(tags[0], values[0]), tags.shape[1] - 1)
    return np.where((tags[:, found] == values).all(axis=0), found, -1)
