"""Standardized coordinates for training, and the way back to the model's own parameters.

In training, a stage may see `(x - centre) * factor`, and its output `f` may mean
`f * factor + centre`. Both fold into the stage's parameters afterwards.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array
from catenary.models.model import Mode, Model
from catenary.models.stages import arrays_of, stages_of, with_stages
from catenary.tensors.sizes import SizeLike

# For each rescaled stage: its number, and whether its inputs and its outputs are.
ScaledStages: TypeAlias = tuple[tuple[int, bool, bool], ...]


class Scaling(NamedTuple):
    """For each column. An input is multiplied by `factor`, and an output is too."""

    centre: Array
    factor: Array


class StageUnits(NamedTuple):
    """`number` is the stage's place among `stages_of(model)`."""

    number: int
    inputs: Scaling | None
    outputs: Scaling | None


@dataclass(frozen=True)
class Units:
    """The coordinates that training works in.

    The cost is divided by `cost`. Steps measure each parameter in its `sizes`, if it has any.
    """

    stages: tuple[StageUnits, ...] = ()
    cost: float = 1.0
    sizes: Array | None = None

    @functools.cached_property
    def layout(self) -> ScaledStages:
        return tuple((k, a is not None, b is not None) for k, a, b in self.stages)

    @functools.cached_property
    def flat(self) -> Array:
        """All the scalings as one vector, so that no graph has them compiled in."""
        return np.concatenate([x for _, *both in self.stages for one in both for x in one or ()])

    def folded(self, model: Model, params: Array, shifted: bool = True) -> Array:
        """The model's own parameters that do what `params` do in these coordinates, in float64.

        `params` may be a stack of vectors. Changes in the parameters are not `shifted`.
        """
        flat = params.astype(np.float64)
        for number, inputs, outputs in self.stages:
            stage, offset = stages_of(model)[number]
            shift = stage.shift
            if not (arrays := arrays_of(stage, flat[..., offset:])):
                continue
            if inputs is not None:
                taps = arrays[0].ndim - flat.ndim - 1  # the axes after those of the inputs
                centre, factor = (x.reshape(-1, *[1] * taps) for x in inputs)
                arrays[0] *= factor
                if shift is not None:
                    taken = arrays[0] * centre
                    arrays[-1] -= taken.sum(axis=tuple(range(arrays[-1].ndim, taken.ndim)))
            if outputs is not None:
                for array, view in zip(stage.parameter_arrays, arrays, strict=True):
                    down = (-1, *[1] * (len(array.shape) - 1))
                    view *= outputs.factor.reshape(down)
                    if shifted and array == shift:
                        view += outputs.centre.reshape(down)
        return flat

    def weight_factors(self, model: Model) -> Array:
        """For each penalized position, the model's own parameter divided by the one in training."""
        return (
            self.folded(model, model.param_layout.penalized, shifted=False)
            * model.param_layout.penalized
        )


def scalings_in(flat: Any, stage: Model, inputs: bool, outputs: bool) -> list[Scaling | None]:
    """A stage's two scalings, from the start of a traced vector."""
    found, start = list[Scaling | None](), 0
    for scaled, width in zip((inputs, outputs), stage.columns, strict=True):
        middle, end = start + width * scaled, start + 2 * width * scaled
        found.append(Scaling(flat[start:middle], flat[middle:end]) if scaled else None)
        start = end
    return found


class _Rescaled(Model):
    """A stage between its scalings, which follow its own parameters."""

    stage: Model
    inputs: bool
    outputs: bool

    def measure(self) -> tuple[SizeLike, SizeLike, SizeLike]:
        params, inputs, outputs = self.stage.sizes
        extra = 2 * (self.inputs * self.stage.columns[0] + self.outputs * self.stage.columns[1])
        return params.dim + extra, inputs, outputs

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        count = self.stage.param_size.dim
        inputs, outputs = scalings_in(params[count:], self.stage, self.inputs, self.outputs)

        def scale(x: Any) -> Any:
            return x if inputs is None else (x - inputs.centre) * inputs.factor

        f = self.stage.apply_scaled(params[:count], x, mode, scale)
        if outputs is None:
            return f
        f = f.reshape(self.stage.output_shape) if self.stage.is_signal else f
        return (f * outputs.factor + outputs.centre).ravel()


@functools.lru_cache(maxsize=128)
def rescaled(model: Model, layout: ScaledStages) -> Callable[[Value, Any, Any, Mode], Any]:
    """The model's output from traced parameters, `Units.flat`, an input and a mode."""
    if not layout:
        return lambda params, _, x, mode: model.apply(params, x, mode)
    sides = {number: rest for number, *rest in layout}
    wider = with_stages(model, lambda k, x: _Rescaled(x, *sides[k]) if k in sides else x)

    def output(params: Value, flat: Value, x: Any, mode: Mode) -> Any:
        pieces, used = [], 0
        for (stage, start), (wide, at) in zip(stages_of(model), stages_of(wider), strict=True):
            count, extra = stage.param_size.dim, wide.param_size.dim - stage.param_size.dim
            pieces += [(at, params[start : start + count]), (at + count, flat[used : used + extra])]
            used += extra
        # The stages' slices see through this concatenation, so it is never computed.
        pieces = sorted((piece for piece in pieces if piece[1].size), key=lambda piece: piece[0])
        return wider.apply(ops.concatenate([piece for _, piece in pieces]), x, mode)

    return output
