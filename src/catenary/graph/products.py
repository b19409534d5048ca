"""Matrix products in which zero times anything is zero, for derivatives that need that.

An ordinary product gives NaN for 0 times NaN or infinity, which would let one singular value spoil
the derivatives of others. These forms are slower, so they are used only where that can happen.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from catenary.graph import control, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import COMPARISONS, Graph, Loop, Node, Shape


def spelled_out(operands: Sequence[Value], left: Shape, right: Shape, out: Shape) -> Value:
    """A matrix product as a sum of entry-wise products, whose derivatives are zero-safe."""
    a, b = _aligned(operands, left, right, out)
    summed = ops.reduce("sum", a * b, range(len(out), a.ndim))
    return ops.reshape(summed, summed.shape[: len(out)])


def _aligned(operands: Sequence[Value], left: Shape, right: Shape, out: Shape) -> list[Value]:
    """The factors with an axis for every label, those of the result first."""
    labels = list(dict.fromkeys(out + left + right))
    factors = []
    for x, own in zip(operands, (left, right), strict=True):
        ordered = ops.transpose(x, [own.index(label) for label in labels if label in own])
        factors.append(
            ops.reshape(ordered, [x.shape[own.index(k)] if k in own else 1 for k in labels])
        )
    return factors


def zero_safe(operands: Sequence[Value], left: Shape, right: Shape, out: Shape) -> Value:
    """The product without its terms that have a factor of 0. It takes no more memory."""
    if _is_outer(left, right, out):
        return ops.zero_safe_multiply(*_aligned(operands, left, right, out))

    def product(a: Value, b: Value) -> Value:
        return ops.contract(a, b, left, right, out)

    a, b = operands
    finite_a, finite_b = (abs(x) < np.inf for x in operands)
    spoiled = product(1 - finite_a, b != 0) + product(a != 0, 1 - finite_b)
    rest = product(ops.select(finite_a, a, 0), ops.select(finite_b, b, 0))
    return ops.select(spoiled, product(a, b), rest)


def _is_outer(left: Shape, right: Shape, out: Shape) -> bool:
    return set(left + right) == set(out)


def at_risk(graph: Graph) -> set[Node]:
    """The products in a derivative's graph that may multiply a zero by NaN or infinity.

    Its last input is a row of the identity, from which the zeros come. Weights are taken to have
    none of their own, so a network's layers keep their ordinary products.
    """
    weights = {place for place, node in enumerate(graph.inputs[:-1]) if not node.varying}
    return _at_risk(graph, set(), weights, {len(graph.inputs) - 1})


def _at_risk(graph: Graph, singular: set[int], weights: set[int], sources: set[int]) -> set[Node]:
    """The sets begin with the inputs of each kind, and the first two are filled in."""
    found, linear = set(), control.reached(graph, sources)
    of_loops: dict[int, set[int]] = {}  # the results that may be singular
    for position, node in enumerate(graph.nodes):
        if node.op == "loop":
            kinds = ({k for k, x in enumerate(node.args) if x in s} for s in (singular, weights))
            inputs, _ = control.reached_in(node.attrs[0], [x in linear for x in node.args])
            inside, of_loops[position] = _at_risk_in(node.attrs[0], inputs, *kinds)
            found |= inside
            singular |= {position} if of_loops[position] else set()
        elif node.op == "slice" and node.args[0] in of_loops:
            read = graph.nodes[node.args[0]].attrs[0].results_in(*node.attrs[1:])
            singular |= {position} if of_loops[node.args[0]].intersection(read) else set()
        elif _may_be_singular(node, graph, singular):
            singular.add(position)
        elif position not in linear and _holds_weights(node, weights):
            weights.add(position)
        if node.op == "contract" and position in linear:
            derivative, factor = sorted(node.args, key=lambda x: x not in linear)
            meets_zeros = factor not in weights and not _is_outer(*node.attrs)
            if factor in singular or (derivative in singular and meets_zeros):
                found.add(node)
    return found


def _at_risk_in(
    loop: Loop, linear: list[bool], singular: set[int], weights: set[int]
) -> tuple[set[Node], set[int]]:
    """The products at risk in a loop's body, and its results that may be singular."""
    body, states = loop.by_step, set(range(loop.states))
    while True:
        inside = set(singular)
        found = _at_risk(body, inside, weights - states, {k for k, x in enumerate(linear) if x})
        results = {k for k, position in enumerate(body.outputs) if position in inside}
        if results & states <= singular:
            return found, results | (singular & states)
        singular = singular | (results & states)


def _may_be_singular(node: Node, graph: Graph, singular: set[int]) -> bool:
    if node.op == "constant":
        return not np.isfinite(node.array).all()
    if node.op in COMPARISONS:
        return False
    if node.op == "divide" and graph.nodes[node.args[1]].number:
        return node.args[0] in singular
    is_square = node.op == "multiply" and node.args[0] == node.args[1]  # powers soon overflow
    return not node.primitive.finite or is_square or not singular.isdisjoint(node.args)


def _holds_weights(node: Node, weights: set[int]) -> bool:
    if node.op == "constant":
        return bool(node.array.all())
    return node.primitive.moves and weights >= {*node.args}
