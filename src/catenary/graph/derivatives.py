"""Reverse mode, forward mode, and the Jacobians made of them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from catenary.graph import control, loop_derivatives, ops, products, solves, untraced_calls
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.derivative_rules import RULES
from catenary.graph.loop_derivatives import Pair, or_zeros
from catenary.graph.primitives import ENTRYWISE, TOTALS, Graph, Node
from catenary.graph.tracing import Input, call, inputs_of, like, trace, with_products


class _Cotangent:
    """What has flowed back to one value: whole arrays, and pieces from its slices."""

    def __init__(self) -> None:
        self.wholes: list[Value] = []
        self.pieces: defaultdict[int, list[tuple[int, Value]]] = defaultdict(list)

    def gathered(self, value: Value) -> Value:
        terms = list(self.wholes)
        for axis, pieces in self.pieces.items():
            waiting = sorted(pieces, key=operator.itemgetter(0))
            while waiting:
                laid, waiting = _lay_out(value, axis, waiting)
                terms.append(laid)
        if not terms:
            return ops.full(value.builder, value.shape, 0)
        return functools.reduce(operator.add, terms)

    def of_result(self, result: Value, start: int, stop: int) -> Value | None:
        """For one result of a loop. None if nothing has flowed to it."""
        part = _Cotangent()
        for at, piece in [*self.pieces[0], *((0, whole) for whole in self.wholes)]:
            if (a := max(start, at)) < (b := min(stop, at + len(piece))):
                part.pieces[0].append((a - start, ops.cut(piece, a - at, b - at)))
        return ops.reshape(part.gathered(result.ravel()), result.shape) if part.pieces else None


def _lay_out(
    value: Value, axis: int, pieces: list[tuple[int, Value]]
) -> tuple[Value, list[tuple[int, Value]]]:
    """Join pieces with zeros between them, and return those that would overlap.

    Padding each piece alone would make a deep chain's gradient quadratic in its depth.
    """

    def gap(length: int) -> list[Value]:
        shape = (*value.shape[:axis], length, *value.shape[axis + 1 :])
        return [ops.full(value.builder, shape, 0)] if length else []

    parts, overlapping, end = [], [], 0
    for start, piece in pieces:
        if start < end:
            overlapping.append((start, piece))
        else:
            parts += [*gap(start - end), piece]
            end = start + piece.shape[axis]
    return ops.concatenate(parts + gap(value.shape[axis] - end), axis), overlapping


def pull_back(
    output: Value, cotangent: Value, inputs: Sequence[Value], summed: bool = False
) -> list[Value]:
    """The cotangents of `inputs`, which must be inputs of the graph being traced.

    With `summed`, those of shared inputs are summed over the examples, as they must be if `output`
    depends on a total.
    """
    return _pull_back([(output, cotangent)], inputs, summed)


def _pull_back(
    seeds: Sequence[tuple[Value, Value]], inputs: Sequence[Value], summed: bool
) -> list[Value]:
    """`seeds` are outputs, each with its cotangent."""
    if not inputs:
        return []
    builder, active = inputs[0].builder, {x.position for x in inputs}
    for position in range(max((x.position + 1 for x, _ in seeds), default=0)):
        if not active.isdisjoint(builder.nodes[position].args):
            active.add(position)
    flows: defaultdict[int, _Cotangent] = defaultdict(_Cotangent)

    def send(g: Value, x: Value, from_examples: bool) -> None:
        g = ops.reduce("sum", g, [axis for axis, n in enumerate(x.shape) if n == 1])
        crossing = summed and from_examples and not x.node.varying
        flows[x.position].wholes.append(ops.total(g) if crossing else g)

    for output, cotangent in seeds:
        send(cotangent, output, False)
    for position in sorted(active, reverse=True):
        y = Value(builder, position)
        node, operands = y.node, y.operands
        if position not in flows or node.op == "input":
            continue
        if node.op == "loop":
            wanted = [x in active for x in node.args]
            for place, g in _through_loop(y, wanted, flows.pop(position)).items():
                send(g, operands[place], node.varying)
            continue
        g = flows.pop(position).gathered(y)
        if node.op == "slice":
            axis, start, _ = node.attrs
            flows[node.args[0]].pieces[axis].append((start, g))
        elif node.op == "concatenate":
            (axis,), start = node.attrs, 0
            for x in operands:
                if x.position in active:
                    send(ops.cut(g, start, start + x.shape[axis], axis), x, node.varying)
                start += x.shape[axis]
        else:
            for x, rule in zip(operands, RULES[node.op], strict=True):
                if rule and x.position in active:
                    send(rule(g, y, *operands), x, node.varying or node.op in TOTALS)
    return [flows[x.position].gathered(x) for x in inputs]


def _through_loop(y: Value, active: list[bool], flow: _Cotangent) -> dict[int, Value]:
    """The cotangents of a loop's `active` operands, by place."""
    (loop,), operands = y.node.attrs, y.operands
    results = control.results_of(y, loop)
    cotangents = [flow.of_result(x, *span) for x, span in zip(results, loop.spans, strict=True)]
    if not control.has_conditional_loop([y.node]):
        return loop_derivatives.backward(loop, operands, active, cotangents, _pull_back)

    # Its steps cannot be stacked, so each entry of an active operand takes a forward pass.
    varied = {k: x for k, x in enumerate(operands) if active[k]}
    given = {k: g for k, g in enumerate(cotangents) if g is not None}
    ends = list(itertools.accumulate((x.size for x in varied.values()), initial=0))

    def split(flat: Value) -> dict[int, Value]:
        spans = zip(varied.items(), itertools.pairwise(ends), strict=True)
        return {k: ops.reshape(ops.cut(flat, *span), x.shape) for (k, x), span in spans}

    def weighted(flat: Value, *arguments: Value) -> Value:
        own = dict(enumerate(arguments[: len(operands)])) | split(flat)
        found = control.results_of(flat.builder.repeat(y.node, *own.values()), loop)
        pairs = zip(given, arguments[len(operands) :], strict=True)
        return sum(ops.zero_safe_multiply(g, found[k]).sum() for k, g in pairs).ravel()  # type: ignore[union-attr]

    if not given or not ends[-1]:
        return {}
    arguments = [control.joined(varied.values()), *operands, *given.values()]
    return split(jacobian(trace(weighted, *map(like, arguments)), arguments, 0)[0])


def total_gradient(cost: Value, params: Value) -> Value:
    """The gradient in `params` of the sum of a scalar over the examples."""
    return pull_back(ops.spread(cost), cost.builder.lift(1), [params], summed=True)[0]


def push_forward(
    graph: Graph, arguments: Sequence[Value], tangents: Sequence[Value | None]
) -> list[Value]:
    """The tangents of the graph's outputs, given those of its inputs. None stands for zeros."""
    return [or_zeros(*x) for x in _push_forward(graph, list(zip(arguments, tangents, strict=True)))]


def _push_forward(graph: Graph, arguments: list[Pair]) -> list[Pair]:
    builder = arguments[0][0].builder

    def rule(node: Node, *pairs: Pair) -> Pair:
        operands, given = [x for x, _ in pairs], [tangent for _, tangent in pairs]
        if all(tangent is None for tangent in given):
            return builder.repeat(node, *operands), None
        if node.op == "loop":
            return loop_derivatives.forward(node.attrs[0], pairs, _push_forward)
        y = builder.repeat(node, *operands)
        terms = _tangent_terms(node, y, operands, given)
        return y, ops.broadcast(functools.reduce(operator.add, terms), y.shape) if terms else None

    return graph.interpret(rule, arguments)


def _tangent_terms(
    node: Node, y: Value, operands: list[Value], tangents: list[Value | None]
) -> list[Value]:
    given = {k: tangent for k, tangent in enumerate(tangents) if tangent is not None}
    repeat, linear = functools.partial(y.builder.repeat, node), node.primitive.linear
    if node.op in ENTRYWISE:
        return [rule(t, y, *operands) for k, t in given.items() if (rule := RULES[node.op][k])]
    if linear == "all":
        return [repeat(*map(or_zeros, operands, tangents))]
    if linear:
        varied = [k for k in given if linear == "each" or k == 0]
        return [repeat(*operands[:k], given[k], *operands[k + 1 :]) for k in varied]
    if node.op == "max":  # entries that tie count equally
        winners = operands[0] == y
        sums = (
            ops.reduce("sum", x, *node.attrs) for x in (ops.select(winners, given[0], 0), winners)
        )
        return [operator.truediv(*sums)]
    if node.op == "solve":
        return [solves.tangent(k, x, y) for k, x in given.items()]
    if node.op == "untraced":
        return [untraced_calls.tangent(k, x, y) for k, x in given.items()]
    return []


def _pull_back_graph(graph: Graph, wrt: int) -> Graph:
    """Takes the graph's inputs and a cotangent of its first output; gives that of input `wrt`."""

    def backward(*arguments: Value) -> Value:
        *inputs, cotangent = arguments
        return pull_back(call(graph, *inputs)[0], cotangent, [inputs[wrt]])[0]

    return trace(backward, *inputs_of(graph), Input(graph.results[0].shape))


def _push_forward_graph(graph: Graph, wrt: int) -> Graph:
    """Takes the graph's inputs and a tangent of input `wrt`; gives that of its first output."""

    def forward(*arguments: Value) -> Value:
        *inputs, tangent = arguments
        return push_forward(graph, inputs, _only(tangent, wrt, inputs))[0]

    return trace(forward, *inputs_of(graph), Input(graph.inputs[wrt].shape))


def _only(tangent: Value, wrt: int, arguments: Sequence[Value]) -> list[Value | None]:
    return [tangent if k == wrt else None for k in range(len(arguments))]


def jacobian(graph: Graph, arguments: Sequence[Value], wrt: int) -> Value:
    """The Jacobian of the graph's first output in its input `wrt`. Both are vectors.

    It takes a reverse pass for each row, or a forward pass for each column if those are fewer or
    the graph has a conditional loop.
    """
    by_rows = graph.results[0].size <= graph.inputs[wrt].size
    by_rows = by_rows and not control.has_conditional_loop(graph.nodes)
    linear = (_pull_back_graph if by_rows else _push_forward_graph)(graph, wrt)
    # The identity's zeros must keep one output's NaN or infinity out of the others' rows.
    linear = with_products(linear, products.at_risk(linear), products.zero_safe)
    places = np.arange(linear.inputs[-1].size)
    identity = ops.entrywise("equal", arguments[0].builder.lift(places[:, None]), places)
    (matrix,) = call_batched(linear, arguments, [identity])
    return matrix if by_rows else matrix.T
