"""`np.interp`, with a number of nodes that grows with the logarithm of the number of knots."""

from __future__ import annotations

from typing import Any

import numpy as np

from catenary.errors import SizeError, TraceError
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.ops import lift_all, select
from catenary.graph.primitives import Graph
from catenary.graph.rows import across_rows

_FEW_KNOTS = 24  # for which comparing with all is quicker than a search


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Value:
    x, xp, fp = lift_all([x, xp, fp])
    if not xp.ndim or not fp.ndim:
        raise across_rows("the knots of `interp`")
    if xp.ndim > 1 or xp.shape != fp.shape or not xp.size:
        raise SizeError(f"`interp` needs a value for each knot, not {fp.shape} for {xp.shape}.")
    if period is not None:
        x, xp, fp = _one_period(x, xp, fp, period)
    # Constants are worked on now, so that an export holds tables and not their making.
    knots, values = (v.node.array if v.node.op == "constant" else v for v in (xp, fp))
    if isinstance(knots, np.ndarray) and not (np.diff(knots) >= 0).all():
        raise TraceError("The knots of `interp` must rise. Sort them, and their values with them.")
    inside = fp[0]
    if len(xp) > 1:
        segment = ops.hold(_segment(x, knots))
        slopes = x.builder.lift(np.diff(values) / np.diff(knots))
        offset = x - ops.take(xp, segment)  # `knots_of` looks for this
        inside = ops.take(fp, segment) + ops.zero_safe_multiply(offset, ops.take(slopes, segment))
    above = values[-1] if right is None else select(x > knots[-1], right, values[-1])
    below = values[0] if left is None else left
    return select(x < knots[0], below, select(x >= knots[-1], above, inside))


def _one_period(x: Value, xp: Value, fp: Value, period: Any) -> list[Value]:
    if xp.node.op != "constant" or isinstance(period, Value) or not period:
        raise TraceError("`interp` with a period needs constant knots and a constant period.")
    period = abs(period)
    phases = xp.node.array % period
    order = np.argsort(phases)
    order = np.concatenate([order[-1:], order, order[:1]])
    shifts = np.concatenate([[-period], np.zeros(len(phases)), [period]])
    return lift_all([x % period, phases[order] + shifts, fp[order]])


def _segment(x: Value, knots: Any) -> Any:
    """The number of the last knot at or below `x`, from 0 to that of the last but one."""
    last = len(knots) - 2
    if len(knots) <= _FEW_KNOTS:
        return (x[..., None] >= knots[1:-1]).sum(axis=-1) if last else np.zeros_like(x)
    if isinstance(knots, np.ndarray):
        even, step = np.linspace(knots[0], knots[-1], len(knots), retstep=True)
        if abs(knots - even).max() < 1e-11 * step:
            return np.clip(np.floor((x - knots[0]) * (1 / step)), 0, last)
    table, found = x.builder.lift(knots), x.builder.lift(0)
    for bit in reversed(range(last.bit_length())):
        further = np.minimum(found + 2**bit, last)
        found = select(ops.take(table, further) <= x, further, found)
    return found


def knots_of(graph: Graph) -> list[tuple[int, int]]:
    """For each `interp` in the graph, the positions of its argument and of its knots."""
    nodes = graph.nodes
    pairs = [(x.args[0], nodes[x.args[1]]) for x in nodes if x.op == "subtract"]
    return [(x, y.args[0]) for x, y in pairs if y.op == "take" and nodes[y.args[1]].op == "hold"]
