"""Turns what users pass into checked arrays, copying as little as possible."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.arrays.libraries import on_host
from catenary.engines.kernel import Rows, is_ready, read_rows, row_slices
from catenary.engines.sparse import is_sparse
from catenary.engines.tied_rows import is_tied
from catenary.errors import DataError, SizeError
from catenary.graph import control
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph, Node, Shape
from catenary.graph.tracing import call, inputs_of, trace

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_FEW_ENTRIES = 2**12  # for which BLAS starts no threads
_BLOCK_ENTRIES = 2**17  # stays in the cache between the passes of a check


class Signal(NamedTuple):
    """One input's shape, if it has one, and a byte for each column: whether NaN is padding."""

    shape: Shape = ()
    padding: bytes = b""


def is_float32(x: Any) -> bool:
    return bool(x.dtype.kind == "f" and x.dtype.itemsize == 4)


def as_numbers(given: Any, name: str) -> Array:
    """An array of a real type, with NaN for blanks. An array that is one already is not copied."""
    if is_tied(given):
        return given  # type: ignore[no-any-return]
    if isinstance(given, dict):
        raise DataError(f"{name} is a dict. Give an array, or make a data frame of it.")
    try:
        array = np.asarray(given if type(given) is np.ndarray else unmasked(on_host(given)))
    except ValueError:
        raise SizeError(f"The rows of {name} differ in length. Give each the same.") from None
    if array.dtype.kind == "O":
        try:
            array = np.where(is_blank(array), np.nan, array).astype(float)
        except (TypeError, ValueError) as error:
            raise DataError(
                f"{name} must hold numbers ({error}). For tables with text or dates, use "
                "catenary.sklearn.TableRegressor or TableClassifier."
            ) from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"{name} must hold real numbers, not {array.dtype}. Convert it first.")
    return array


def unmasked(given: Any) -> Any:
    """A masked array, or a list of masked rows, with NaN or None under the mask."""
    if isinstance(given, list | tuple):
        has_masks = any(hasattr(kind, "filled") for kind in set(map(type, given)))
        return (
            [unmasked(row).tolist() if hasattr(row, "filled") else row for row in given]
            if has_masks
            else given
        )
    if not hasattr(type(given), "filled"):
        return given
    values, mask = np.asarray(given), np.ma.getmaskarray(given)
    if values.dtype.kind not in "biufcUSTO" or not mask.any():
        return values
    if values.dtype.kind in "iufc":
        return np.where(mask, np.nan, values)
    return np.where(mask, np.array(None), values.astype(object))


def is_blank(values: Array) -> Array:
    """Where an array of objects has None, NaN, or pandas' NA."""
    test = np.frompyfunc(
        lambda x: x is None or ((x == x) is not True and (x == x) is not np.True_), 1, 1
    )
    with np.errstate(invalid="ignore"):  # Python 3.14 sets the flag when it compares a NaN
        return np.asarray(test(values), bool)


def as_rows(given: Any, width: int, name: str = "X", shape: Shape = ()) -> tuple[Rows, bool]:
    """`given` as rows of `width` numbers, and whether it was one example, flat or of `shape`."""
    if is_sparse(given):
        rows, lone = _shaped_as_rows(given, width, name)
        return rows.tocsr(), lone
    x = as_numbers(given, name)
    if x.ndim > 1 and x.shape[1:] != (width,):
        wanted = shape, (*shape, 1), shape[: -1 if shape[-1:] == (1,) else None]
        if x.shape[1:] in wanted if shape else math.prod(x.shape[1:]) == width:
            return x.reshape(len(x), width), False
        if x.shape in wanted:
            return x.reshape(1, width), True
        if shape:
            raise SizeError(
                f"The model takes inputs of shape {shape}, so {name} must have shape "
                f"{('rows', *shape)}, but it has shape {x.shape}. The channels come last. For "
                "another length, call the open model with that size: its parameters are the "
                "same.".replace("'rows'", "rows")
            )
    return _shaped_as_rows(x, width, name)


def _shaped_as_rows(x: Any, width: int, name: str) -> tuple[Rows, bool]:
    if x.ndim == 2 and x.shape[1] == width:
        return x, False
    if x.ndim == 1 and (width == 1 or (width and not x.shape[0])):
        return x.reshape(x.shape[0], width), False
    if x.shape == (width,) or (not x.ndim and width == 1):
        return x.reshape(1, width), True
    turned = " Its rows and columns look swapped." if x.ndim == 2 and x.shape[0] == width else ""
    raise SizeError(
        f"The model takes {width} input{'s' * (width != 1)}, so {name} must have shape "
        f"(rows, {width}), but it has shape {x.shape}.{turned}"
    )


def as_params(given: Any, count: int, finite: bool = True) -> Array:
    if isinstance(given, dict):
        raise TypeError("params must be one flat vector. Make it with model.pack(values).")
    params = as_numbers(given, "params")
    if params.shape != (count,):
        raise SizeError(
            f"The model has {count} parameters, but params has shape {params.shape}. "
            "Get a flat vector from `init`, `pack` or a fit's `params`."
        )
    if finite and not np.isfinite(params).all():
        position = np.argmin(np.isfinite(params))
        raise DataError(f"params[{position}] is {params[position]}. Parameters must be finite.")
    return np.ascontiguousarray(params, FLOAT32 if is_float32(params) else FLOAT64)


def blocks(x: Rows, dtype: np.dtype[Any]) -> Iterator[tuple[int, Array]]:
    """Dense blocks of rows, each with the number of its first."""
    for rows in row_slices(x.shape[0], max(1, _BLOCK_ENTRIES // max(1, x.shape[1]))):
        with np.errstate(over="ignore"):
            block = read_rows(x, rows, dtype)
        yield rows.start, block


def first_where(mask: Array, first_row: int = 0) -> tuple[int, int]:
    row, column = np.unravel_index(np.argmax(mask), mask.shape)
    return first_row + int(row), int(column)


def _unpadded(block: Array, padding: bytes) -> Array:
    return np.where(np.isnan(block) & np.frombuffer(padding, bool), 0, block) if padding else block


def has_nan(x: Rows) -> bool:
    return bool(x.dtype.kind == "f" and x.size and np.isnan(x.min()))


def check_finite(x: Rows, dtype: np.dtype[Any], name: str = "X", padding: bytes = b"") -> None:
    """`padding` is as in `Signal`."""
    if x.dtype.kind != "f":
        return
    if is_ready(x, dtype) and x.size <= _FEW_ENTRIES and math.isfinite(np.vdot(x, x)):
        return
    if is_sparse(x) and np.abs(x.data).max(initial=0) <= np.finfo(dtype).max:
        return
    for start, block in blocks(x, dtype):
        block = _unpadded(block, padding)
        if not np.isfinite(block).all():
            row, column = first_where(~np.isfinite(block), start)
            value = x[row, column]
            remedy = (
                f"That is too large for {dtype}."
                if np.isfinite(value)
                else "Fill it in or leave that row out."
            )
            raise DataError(f"{name} has {value} at row {row}, column {column}. {remedy}")


def index_columns(graph: Graph) -> dict[int, int]:
    """The columns of the graph's second input that pick rows of a table, and the table's length."""
    if all(node.op != "take" for node in graph.all_nodes()):
        return {}
    counts: list[int] = []
    indexing = trace(lambda *x: tuple(_indices(graph, x, counts)), *inputs_of(graph))
    varying = [k for k, node in enumerate(indexing.results) if node.varying]
    if not varying:
        return {}
    # Numbers that no arithmetic makes by chance show where each column goes unchanged.
    tags = np.random.default_rng(0).uniform(-2, -1, (1, graph.inputs[1].size))
    columns = {tag: column for column, tag in enumerate(tags[0].tolist())}
    arguments = [np.broadcast_to(np.nan, graph.inputs[0].shape), tags]
    indices = evaluate(indexing, arguments, Context(np, FLOAT64, 1))
    limits: dict[int, int] = {}
    for k in varying:
        for column in [columns[tag] for tag in indices[k].ravel().tolist() if tag in columns]:
            limits[column] = min(limits.get(column, counts[k]), counts[k])
    return limits


def _indices(graph: Graph, arguments: Sequence[Value], counts: list[int]) -> list[Value]:
    """Every `take`'s index, stacked if it is in a loop. `counts` gets its table's length."""
    found: list[Value] = []

    def rule(node: Node, *operands: Value) -> Value:
        if node.op == "take":
            found.append(operands[1])
            counts.append(len(operands[0]))
        if node.op == "loop" and not control.has_conditional_loop([node]):
            (loop,) = node.attrs
            states, sequences, constants = loop.split(operands)

            def step(before: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
                inputs = before + items + constants
                return call(loop.body, *inputs)[: len(states)], _indices(loop.body, inputs, counts)

            found.extend(control.loop_like(builder, loop, step, states, sequences)[1])
        return builder.repeat(node, *operands)

    builder = arguments[0].builder
    graph.interpret(rule, arguments)
    return found


def check_indices(x: Rows, limits: dict[int, int], name: str = "X", padding: bytes = b"") -> None:
    columns, counts = list(limits), np.array(list(limits.values()))
    for start, block in blocks(x, FLOAT64) if limits else ():
        picks = _unpadded(block, padding)[:, columns]
        if (wrong := (picks < 0) | (picks >= counts) | (picks != np.floor(picks))).any():
            row, k = first_where(wrong, start)
            raise DataError(
                f"{name} has {picks[row - start, k]:g} at row {row}, column {columns[k]}, which "
                f"goes to an embedding of {counts[k]} rows. Use whole numbers from 0 to "
                f"{counts[k] - 1}."
            )
