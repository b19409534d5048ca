"""Writes a graph as an ONNX model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from catenary.atomic import write_atomically
from catenary.export.binding import bind
from catenary.export.c.text import printable
from catenary.export.onnx.functions import substitutes
from catenary.graph.primitives import Array, Graph

OPSET, IR_VERSION = 18, 8
MAX_BYTES = 2**31 - 2**24  # of parameters: a protobuf message holds 2 GiB in all


def write_onnx(graph: Graph, params: Array, path: Path, notes: Sequence[str]) -> Path:
    """`graph` takes the parameters and one input. The file's precision is that of `params`."""
    try:
        from onnx import helper
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "Export to ONNX needs onnx. Install it with: pip install onnx"
        ) from None
    from catenary.export.onnx.nodes import Writer

    if params.nbytes > MAX_BYTES:
        raise ValueError("An ONNX file holds at most 2 GiB. Use dtype=float32, or a smaller model.")
    with np.errstate(over="ignore"):
        writer = Writer(bind(graph, params, substitutes(params.dtype)), params.dtype)
    x, y = (
        helper.make_tensor_value_info(name, writer.element, ["batch", node.size])
        for name, node in (("x", graph.inputs[1]), ("y", graph.results[0]))
    )
    model = helper.make_model(
        helper.make_graph(writer.nodes, "model", [x], [y], writer.initializers),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="catenary",
        doc_string="\n".join(map(printable, notes)),
    )
    write_atomically(path, model.SerializeToString(), "ONNX")
    return path
