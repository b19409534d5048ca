"""Finds, in the graph of the rates, the places where they jump or have a kink."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from catenary.graph import control, ops
from catenary.graph.builder import Value
from catenary.graph.derivative_rules import differentiable_operands
from catenary.graph.interpolation import knots_of
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import inputs_of, trace

TIME, STATE = 1, 2  # among the inputs of the rates, after the parameters
JUMPS = ("less", "less_equal", "sign", "floor", "fmod")
_KINKS = ("abs", "maximum", "minimum", "max")
PERIODIC = ("floor", "fmod")


class Switches(NamedTuple):
    """`graph` takes what the rates take, and gives each switch's level and its side.

    The side changes where the level crosses 0, or if it is `periodic`, any whole number.
    """

    graph: Graph
    periodic: Array
    of_state: Array  # whether the level depends on that, and not on the time alone


def _timed_knots(rates: Graph) -> set[int]:
    """The positions of constant knots at which nothing but the time is interpolated."""
    pairs = knots_of(rates)
    constant = {knots for _, knots in pairs if rates.nodes[knots].op == "constant"}
    return constant - {knots for x, knots in pairs if x != TIME}


def knots_in_time(rates: Graph) -> Array:
    return np.unique(np.concatenate([[], *(rates.nodes[k].array for k in _timed_knots(rates))]))


def switch_positions(rates: Graph) -> list[int]:
    """Of all jumps and kinks but `knots_in_time`."""
    nodes, knots = rates.nodes, _timed_knots(rates)
    searches = rates.ancestors(x.args[1] for x in nodes if x.op == "take" and x.args[0] in knots)
    moving = control.reached(rates, [TIME, STATE], differentiable_operands)
    return [
        k
        for k, node in enumerate(nodes)
        if node.op in JUMPS + _KINKS and k not in searches and not moving.isdisjoint(node.args)
    ]


def switches_of(rates: Graph, kinks: bool = False) -> Switches | None:
    """Those to step to, or else the `kinks` that move with the state.

    Those are left to the error control, since rounding may cross one in every step. But one that a
    jump depends on is stepped to, as the tip of `abs(y - centre) < width` is.
    """
    nodes, of_state = rates.nodes, control.reached(rates, [STATE])
    every = switch_positions(rates)
    free = of_state - rates.ancestors(k for k in every if nodes[k].op in JUMPS)
    positions = [k for k in every if kinks == (k in free)]
    if not positions:
        return None
    sizes = list[int]()

    def joined(*inputs: Value) -> tuple[Value, ...]:
        levels, sides = zip(*levels_of(rates, positions, *inputs), strict=True)
        sizes.extend(x.size for x in levels)
        return control.joined(levels), control.joined(sides)

    graph = trace(joined, *inputs_of(rates))
    kinds = [(nodes[k].op in PERIODIC, k in of_state) for k in positions]
    return Switches(graph, *np.repeat(kinds, sizes, axis=0).T)


def levels_of(rates: Graph, positions: list[int], *inputs: Value) -> list[tuple[Value, Value]]:
    """Each switch's level and side."""
    values, nodes = rates.values(inputs[0].builder.repeat, inputs), rates.nodes
    return [_switch(nodes[k].op, values[k], *[values[x] for x in nodes[k].args]) for k in positions]


def _switch(op: str, result: Value, a: Value, b: Value | None = None) -> tuple[Value, Value]:
    """A jump's side comes from its own result, so that it agrees with the rates to the last bit."""
    if op == "fmod":
        return a / b, ops.nearest_whole((a - result) / b)
    if op == "max":
        return a - result, a == result
    level = a if b is None else a - b
    return level, level > 0 if op in _KINKS else result
