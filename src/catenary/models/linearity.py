"""How a model depends on its parameters, read from its graph: linearly, in steps, or by terms."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate
from catenary.engines.inputs import FLOAT64
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import COMPARISONS, ENTRYWISE, Array, Graph, Node
from catenary.graph.tracing import inputs_of, trace
from catenary.models.model import Model

_MOST_PARAMETERS = 200
_STEPPED = (*COMPARISONS, "sign", "floor", "hold")
_MARK = 2.0**40  # a degree that no nesting of functions reaches


def _degree(model: Model, given: Array, smooth: bool = False) -> float:
    x = np.zeros((1, model.input_size.dim))
    (found,) = evaluate(_degrees(model.graph, smooth), [1.0 * given, x], Context(np, FLOAT64, 1))
    return float(found.max(initial=0))


def free_positions(model: Model) -> Array:
    limits = model.param_layout.limits
    ones = np.ones(model.param_size.dim, bool)
    return ones if limits is None else np.asarray(~limits.fixed & (limits.low < limits.high))


@functools.lru_cache(maxsize=128)
def linear_positions(model: Model) -> Array:
    """A mask of free parameters in which the outputs are linear, all together."""
    linear = np.zeros(model.param_size.dim, bool)
    for k in np.flatnonzero(free_positions(model)) if len(linear) <= _MOST_PARAMETERS else ():
        linear[k] = True
        linear[k] = _degree(model, linear) < 2
    return linear


@functools.lru_cache(maxsize=128)
def stepped_positions(model: Model) -> Array:
    """A mask of free parameters whose derivative is 0 though they matter, as a step's edge."""
    free = free_positions(model)
    if len(free) > _MOST_PARAMETERS or not any(x.op in _STEPPED for x in model.graph.nodes):
        return free & False
    stepped = [_degree(model, x) > 0 == _degree(model, x, True) for x in np.eye(len(free))]
    return np.asarray(free & stepped)


@functools.lru_cache(maxsize=128)
def terms_of(model: Model) -> list[tuple[Array, Array]]:
    """For each term of a sum: the positions of its own nonlinear parameters, and of its heights.

    A parameter that is in no term, or in several, is a term by itself.
    """
    linear, units = linear_positions(model), np.eye(model.param_size.dim)
    others, heights = np.flatnonzero(free_positions(model) & ~linear), dict[Any, list[int]]()
    for k in np.flatnonzero(linear).tolist():
        shaping = tuple(j for j in others if _degree(model, _MARK * units[k] + units[j]) > _MARK)
        heights.setdefault(shaping, []).append(k)
    uses = np.bincount([j for shaping in heights for j in shaping], minlength=len(units))
    terms = [([j for j in shaping if uses[j] == 1], own) for shaping, own in heights.items()]
    terms += [([j], []) for j in others if uses[j] != 1]
    return [(np.array(own, int), np.array(scaling, int)) for own, scaling in terms if own]


@functools.lru_cache(maxsize=128)
def _degrees(graph: Graph, smooth: bool) -> Graph:
    """From the degree of each input's entries to those of the outputs. 2 or more is nonlinear.

    With `smooth`, piecewise constant functions count as constant.
    """

    def degrees(*inputs: Value) -> Value:
        builder = inputs[0].builder

        def rule(node: Node, *given: Value) -> Any:
            op, linear = node.op, node.primitive.linear
            if smooth and op in _STEPPED:
                return ops.full(builder, node.shape, 0)
            if node.primitive.moves:
                return builder.repeat(node, *given)
            if op == "sum":
                return ops.reduce("max", given[0], *node.attrs)
            if op not in ENTRYWISE:  # an operand's highest degree stands for all its entries
                factors = [1, 1 if linear == "each" else 2] if linear else [2] * len(given)
                highest = sum(k * x.max() for k, x in zip(factors, given, strict=True))
                return ops.broadcast(builder.lift(highest), node.shape)
            if linear in ("each", "first"):
                return given[0] + given[1] * (2 if linear == "first" else 1)
            # A nonlinear function doubles a degree. `select` is nonlinear only in its condition.
            doubled = 0 if linear else 1 if op == "select" else len(given)
            each = [x + x * (k < doubled) for k, x in enumerate(given)]
            return functools.reduce(np.maximum, each)

        degree: Value = graph.interpret(rule, inputs)[0]
        return degree

    return trace(degrees, *inputs_of(graph))
