"""Standardized coordinates for training, and the way back to the model's own parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from catenary.algebra.model import End, Model, Side
from catenary.algebra.wrappers import WithDerivative
from catenary.graph.primitives import Array


class Scaling(NamedTuple):
    """For each column. An input is multiplied by `factor`, and an output is too."""

    centre: Array
    factor: Array


@dataclass(frozen=True)
class Units:
    """The coordinates that training works in.

    The model sees `(x - centre) * factor`, and its output `f` means `f * factor + centre`. Both
    fold into the affine stages at the model's ends. The cost is divided by `cost`.
    """

    inputs: Scaling | None = None
    outputs: Scaling | None = None
    cost: float = 1.0

    @property
    def rescales(self) -> bool:
        """Whether the parameters differ from the model's own."""
        return self.inputs is not None or self.outputs is not None

    def folded(self, model: Model, params: Array) -> Array:
        """The model's own parameters that do what `params` do in these coordinates, in float64.

        `params` may be a stack of vectors.
        """
        flat = params.astype(np.float64)
        if self.inputs is not None:
            for end in affine_ends(model, "first"):
                weight, bias = affine_arrays(end.stage, flat[..., end.offset :])
                centre, factor = (x[end.columns("first")] for x in self.inputs)
                weight *= factor
                if end.stage.bias:
                    bias -= np.einsum("...ij,j->...i", weight, centre)
        if self.outputs is not None:
            for end in affine_ends(model, "last"):
                weight, bias = affine_arrays(end.stage, flat[..., end.offset :])
                centre, factor = (x[end.columns("last")] for x in self.outputs)
                weight *= factor[:, None]
                if end.stage.bias:
                    bias[:] = bias * factor + end.share * centre
        return flat

    def weight_factors(self, model: Model) -> Array:
        """For each penalized position, the model's own parameter divided by the one in training."""
        return self.folded(model, model._penalized_mask) * model._penalized_mask


def affine_ends(model: Model, side: Side) -> list[End]:
    """The stages that units fold into. Slopes that are a model's last word follow from those."""
    return (model.inner if isinstance(model, WithDerivative) else model)._ends(side)


def affine_arrays(stage: Any, flat: Array) -> tuple[Array, Array]:
    """Views of an affine stage's weight and bias. Without a bias, the second is empty."""
    inputs, outputs = stage.input_size.dim, stage.output_size.dim
    count = inputs * outputs
    weight = flat[..., :count].reshape(*flat.shape[:-1], inputs, outputs)
    return weight.mT, flat[..., count : stage.param_size.dim]
