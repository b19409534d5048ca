"""Refuses a user's function that reads an array with an entry for each row of the data.

The function sees one row, so it would combine that row with every entry. Only the data can show
this, since an array of another length, such as of quantile levels, is in order.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from catenary.errors import SizeError
from catenary.graph.primitives import Graph
from catenary.models.costs import ROW_WEIGHTS, Cost, TracedCost
from catenary.models.custom import Formula
from catenary.models.model import Model
from catenary.models.structure import structure_of


def _constant_lengths(graph: Graph) -> set[int]:
    return {n for node in graph.nodes if node.op == "constant" for n in node.shape if n > 1}


def check_formula_arrays(model: Model, X: Any, y: Any) -> None:
    """Such an array in a formula gives outputs for each row, which `y` has no targets for."""
    outputs = model.output_size.dim
    if outputs == 1 or structure_of(model).link == "softmax":
        return
    for stage in (x for x in model.leaves() if isinstance(x, Formula)):
        for rows in (n for n in _constant_lengths(stage.function) if outputs % n == 0):
            is_one_row = np.shape(X) == (model.input_size.dim,)
            if np.shape(X)[:1] == (rows,) and np.shape(y)[1:] != (outputs,) and not is_one_row:
                raise SizeError(
                    f"{stage} reads an array with an entry for each of the {rows} rows, but it "
                    "sees one row at a time. Make that array a column of X, and count it in "
                    "`inputs=`."
                )


def check_cost_arrays(cost: Cost, rows: int) -> None:
    """An array may still have an entry for each output or target, however few the rows are."""
    if (
        isinstance(cost, TracedCost)
        and rows in _constant_lengths(cost.graph)
        and all(vector.size % rows for vector in cost.graph.inputs)
    ):
        raise SizeError(
            f"{cost} reads an array with an entry for each of the {rows} rows, but it sees one row "
            f"at a time. {ROW_WEIGHTS} Other numbers for each row can be columns of y."
        )
