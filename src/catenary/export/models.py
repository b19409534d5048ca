"""Writes a model with its parameters as C source or as an ONNX file."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from catenary.engines.inference import jacobian_graph
from catenary.engines.inputs import FLOAT32, FLOAT64, as_params
from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import MAX_ENTRIES, Array, Graph
from catenary.graph.tracing import call, inputs_of, per_example, shared, trace
from catenary.graph.untraced_calls import refuse_untraced
from catenary.models.model import Carry, Mode, Model, brief
from catenary.tensors.sizes import shape_of

if TYPE_CHECKING:
    from catenary.export.c.files import OneStep


def export_c(
    model: Model,
    params: ArrayLike,
    path: str | PathLike[str],
    name: str | None = None,
    jacobian: bool = False,
    notes: Iterable[str] = (),
) -> Path:
    """Write C99 source to `path` and a header beside it, in the precision of `params`.

    `name` is the function's, by default the file's. `notes` are lines for the header's comment.
    """
    from catenary.export.c.files import write_c

    refuse_untraced(model.graph, "be exported")
    params = as_params(params, model.param_size.dim)
    with_jacobian = _with_jacobian(model) if jacobian else None
    described, one_step = _described(model, notes), _one_step(model)
    return write_c(model.graph, with_jacobian, params, Path(path), name, described, one_step)


def export_onnx(
    model: Model,
    params: ArrayLike,
    path: str | PathLike[str],
    dtype: Any = None,
    notes: Iterable[str] = (),
) -> Path:
    """Write an ONNX model from `x` (rows, A) to `y` (rows, B), in `dtype` or that of `params`.

    `notes` are lines for the model's `doc_string`.
    """
    from catenary.export.onnx.files import write_onnx

    refuse_untraced(model.graph, "be exported")
    params = as_params(params, model.param_size.dim)
    dtype = params.dtype if dtype is None else np.dtype(dtype)
    if dtype not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype is {dtype}. Use float32 or float64.")
    if np.abs(params).max(initial=0) > np.finfo(dtype).max:
        raise ValueError(f"A parameter is too large for {dtype}. Export in float64.")
    return write_onnx(model.graph, params.astype(dtype), Path(path), _described(model, notes))


def _with_jacobian(model: Model) -> Graph:
    """One graph to the output and the Jacobian's entries, so that they share their work."""

    def both(*arguments: Value) -> tuple[Value, ...]:
        graphs = model.graph, jacobian_graph(model.graph, "input")
        return tuple(ops.spread(call(graph, *arguments)[0]) for graph in graphs)

    return trace(both, *inputs_of(model.graph))


def _one_step(model: Model) -> OneStep | None:
    """The graph of one step, if the whole input is one sequence and the model is causal."""
    from catenary.export.c.files import OneStep

    if model.padding_columns is None or not model.padding_columns.all():
        return None
    steps, carries = shape_of(model.signal_stages[0].input_size)[0], []

    def step(params: Value, x: Value, state: Value) -> tuple[Value, Value]:
        carries.append(carry := Carry(state, steps))
        y = model.apply(params, x, Mode(carry=carry))
        return ops.spread(y), ops.spread(ops.concatenate([state[:0], *carry.following]))

    inputs = shared(model.param_size.dim), per_example(model.input_size.dim // steps)
    try:
        trace(step, *inputs, per_example(MAX_ENTRIES))  # shows how much state it needs
    except SizeError:
        return None
    initial = np.array(carries[0].initial)
    graph = trace(step, *inputs, per_example(len(initial)))
    return OneStep(graph, initial) if len(initial) else None


def _described(model: Model, notes: Iterable[str]) -> list[str]:
    lines = [f"Model: {brief(model)}"]
    for name, shape in ("x", model.input_shape), ("y", model.output_shape):
        if shape:
            lines.append(f"{name} has shape {shape} in C order, with the channels last.")
    lines += notes
    if model.is_complex:
        lines.append("y holds real and imaginary parts in turn.")
    for column, count in sorted(model.predictor.index_columns.items()):
        lines.append(f"x[{column}] is a whole number from 0 to {count - 1}. Any other gives NaN.")
    return lines


def class_notes(model: Model, labels: Array | None) -> list[str]:
    """What a classifier's outputs stand for."""
    classes = [] if labels is None else labels.tolist()
    if len(classes) > model.output_size.dim:
        return [f"y[0]: the probability of {classes[1]!r}, against {classes[0]!r}"]
    return [f"y[{k}]: the probability of {label!r}" for k, label in enumerate(classes)]
