"""What the stages of signals share: reading a size as a shape, and passing over padding.

A signal lies in NumPy's order, with the channels last and fastest. A step of a sequence that has
NaN is padding. It leaves a stage as NaN again, and no arithmetic ever sees it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Shape
from catenary.tensors.sizes import Size, factors_of, shape_of


def signal_shape(stage: str, size: Size, axes: int = 1) -> Shape:
    """The shape, with at least `axes` axes before the channels. By default there is 1 channel."""
    if any(x.operator == "+" and "*" in x.to_postfix() for x in factors_of(size)):
        raise SizeError(
            f"{stage} takes one signal, but size {size} has several side by side. Add them with "
            "`+`, or give each a stage of its own with `|`."
        )
    shape = shape_of(size)
    if len(shape) < axes or not size.dim:
        example = "ct.Size(28) * 28 * 1" if axes > 1 else "ct.Size(100) * 3"
        raise SizeError(
            f"{stage} takes {axes} axes and then the channels, but it gets shape {shape}. Give X "
            f"those axes, or call the model with a size such as {example}."
        )
    return shape if len(shape) > axes else (*shape, 1)


def present(steps: Value) -> Value:
    """For each row of a matrix, whether it is a real step and not padding."""
    return ops.entrywise("equal", ops.reduce("sum", steps != steps, [1]), 0)


def filled(steps: Value, fill: Any = 0) -> Value:
    return ops.select(present(steps), steps, fill)


def as_padded(kept: Value, steps: Value) -> Value:
    """With NaN throughout the steps that are not `kept`."""
    return ops.select(ops.reshape(kept, (len(kept), *[1] * (steps.ndim - 1))), steps, np.nan)


def in_its_shape(function: Callable[[Value], Any], x: Value) -> Any:
    """Applies an entry-wise function before a signal is flattened, so that their loops fuse."""
    is_flattened = x.node.op == "reshape" and sum(n > 1 for n in x.operands[0].shape) > 1
    return ops.reshape(function(x.operands[0]), x.shape) if is_flattened else function(x)
