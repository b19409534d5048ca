"""A formula that has another model's parameters, and computes with that model's curve."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from catenary.graph import derivatives, ops
from catenary.graph.batching import call_on_rows
from catenary.graph.builder import Value
from catenary.graph.primitives import Array
from catenary.graph.tracing import call, per_example, shared, trace
from catenary.graph.untraced_calls import PythonCall, call_untraced
from catenary.models.custom import Formula
from catenary.models.model import Model
from catenary.models.structure import structure_of
from catenary.tensors.sizes import Size


class Curve(NamedTuple):
    """A model at parameters that are traced, or else NumPy's. With those, inputs are rows."""

    model: Model
    params: Any

    def values(self, x: Any) -> Any:
        if not isinstance(x, Value):
            return self.model.real_outputs(self.params, x)
        if x.ndim == 1:
            return call(self.model.graph, self.params, x)[0]
        return call_on_rows(self.model.graph, [self.params, x], len(x))[0]

    def derivatives(self, x: Any) -> Any:
        """The Jacobian in the input."""
        if isinstance(x, Value):
            return derivatives.jacobian(self.model.graph, [self.params, x], 1)
        return self.model.jacobian(self.params, x)


def constant(x: Any) -> Any:
    """`x`, through which no derivative passes."""
    return ops.hold(x) if isinstance(x, Value) else x


def surrogate(
    model: Model, function: Callable[[Curve, Any], Any], inputs: int, outputs: int
) -> Model:
    """`function(curve, row)` must allow a leading axis of rows, which an untraced model gets."""

    def on_rows(params: Array, rows: Array) -> Array:
        return np.reshape(function(Curve(model, params), rows), (len(rows), outputs))

    def example(params: Value, row: Value) -> Any:
        if structure_of(model).is_untraced:
            return call_untraced(params, row, PythonCall(on_rows, outputs))
        return function(Curve(model, params), row)

    layout, start, arrays = model.param_layout, model.init(), []
    for name, (array, at) in sorted(layout.arrays.items(), key=lambda x: x[1].positions.start):
        low, high = (x * (array.size // len(x)) for x in (array.low, array.high) if x)
        own = {"start": tuple(start[at].tolist()), "low": low, "high": high, "unknown": False}
        arrays.append(array.with_fields(name=name, **own))
    graph = trace(example, shared(layout.count), per_example(inputs))
    return Formula("restated", graph, tuple(arrays), Size(inputs))
