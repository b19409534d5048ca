"""Runs a graph on another library's arrays, so that its own derivatives agree with the graph's.

The library differentiates the arithmetic by its own rules. Only kinks, ties and the unselected
side of a `where` need arranging.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from catenary.engines.arrays import evaluator
from catenary.engines.arrays.evaluator import Context
from catenary.engines.arrays.libraries import Library
from catenary.engines.arrays.program import Program, Rule
from catenary.graph import control, derivative_rules, ops
from catenary.graph.builder import Value
from catenary.graph.primitives import ENTRYWISE, Graph, Loop, Node
from catenary.graph.tracing import rebuilt

_CHOICES = ("select", "maximum", "minimum", "zero_safe_multiply")


def evaluate_in(
    library: Library, graph: Graph, arguments: list[Any], context: Context
) -> list[Any]:
    return _program(library, graph)(context, arguments)


@functools.lru_cache(maxsize=256)
def _program(library: Library, graph: Graph) -> Program:
    return Program(_guarded(graph), library.xp, _rules(library))


def _rules(library: Library) -> dict[str, Rule]:
    xp = library.xp

    def zero_safe_multiply(c: Context, a: Any, b: Any) -> Any:
        product = a * b  # kept wherever it is a number, since it has a derivative even at 0
        return xp.where(xp.isnan(product) & ((a == 0) | (b == 0)), c.array(0), product)

    # These two are smooth at 0, so their parts must all take the same side of it.
    def logistic(c: Context, x: Any) -> Any:
        small = xp.exp(xp.where(x > 0, -x, x))
        return xp.where(x > 0, c.array(1), small) / (1 + small)

    def softplus(c: Context, x: Any) -> Any:
        return xp.where(x > 0, x, c.array(0)) + xp.log1p(xp.exp(xp.where(x > 0, -x, x)))

    def fmod(c: Context, a: Any, b: Any) -> Any:
        """The libraries' derivative in `b` comes from the rounded quotient, which can be 1 off."""
        rest = xp.fmod(a, library.hold(b))
        quotient = library.hold(xp.round((a - rest) / b))
        quotient, b = (xp.where(xp.isfinite(x), x, c.array(0)) for x in (quotient, b))
        return rest - quotient * (b - library.hold(b))

    def scanned(loop: Loop, c: Context, step: Any, states: Any, sequences: Any, zeros: Any) -> Any:
        if loop.conditional or control.has_conditional_loop(loop.body.nodes):
            with contextlib.suppress(TypeError):  # under `jit`, the condition is not known
                return evaluator.repeated(loop, c, step, states, sequences, zeros)

        def unless_ended(before: Any, items: Any) -> Any:
            going = xp.any(before[0] != 0)
            return library.lax.cond(going, step, lambda x, _: (x, zeros), before, items)

        body = unless_ended if loop.conditional else step
        return library.lax.scan(body, states, sequences, loop.count, loop.reverse)

    functions: dict[str, Callable[..., Any]] = {
        "fmod": fmod,
        "erf": lambda c, x: library.special.erf(x),
        "erfc": lambda c, x: library.special.erfc(x),
        "cbrt": lambda c, x: library.cbrt(x),
        "exp2": lambda c, x: 2.0**x,
        "abs": lambda c, x: xp.where(x == 0, c.array(0), xp.abs(x)),
        # On a tie the derivative follows the second operand, so that a relu's is 0 at 0.
        "maximum": lambda c, a, b: xp.where((a <= b) | xp.isnan(b), b, a),
        "minimum": lambda c, a, b: xp.where((a >= b) | xp.isnan(b), b, a),
        "logistic": logistic,
        "softplus": softplus,
        "zero_safe_multiply": zero_safe_multiply,
        "hold": lambda c, x: library.hold(x),
        "custom": lambda c, *operands: library.custom(*xp.broadcast_arrays(*operands)),
    }
    scatter = functools.partial(evaluator.scatter, added_at=library.added_at)
    return {
        **evaluator.RULES,
        "loop": evaluator.looping(scanned if library.lax else evaluator.repeated),
        **{op: evaluator.entrywise(function) for op, function in functions.items()},
        **dict.fromkeys(("scatter", "total_scatter"), evaluator.on_whole_arrays(scatter)),
    }


def _may_be_unselected(graph: Graph, ends: Iterable[int] = ()) -> set[Node]:
    """The nodes that feed a choice, back to any matrix product. Tracing expands a formula's."""
    found, in_loops = set(ends), set[Node]()
    for position, node in reversed(list(enumerate(graph.nodes))):
        inside = node.attrs[0].body.all_nodes() if node.op == "loop" else ()
        if node.op == "zero_safe_multiply" or any(x.op in _CHOICES for x in inside):
            found.add(position)
        if node.op == "loop" and position in found:  # one step may lead to the next one's choice
            body = node.attrs[0].by_step
            in_loops |= _may_be_unselected(body, body.outputs)
        if node.op in _CHOICES or (position in found and node.op != "contract"):
            found.update(node.args[node.op == "select" :])
    return {graph.nodes[position] for position in found} | in_loops


def _guarded(graph: Graph) -> Graph:
    """The same values, with the gradient stopped where an unselected branch's is not finite.

    The libraries would multiply that by 0, and get NaN.
    """
    exposed = _may_be_unselected(graph)

    def rule(node: Node, *operands: Value) -> Value | None:
        if node not in exposed or not (node.op in ENTRYWISE or node.op == "max"):
            return None
        y = operands[0].builder.repeat(node, *operands)
        return y.builder.repeat(node, *_held_where_singular(y, list(operands)))

    return rebuilt(graph, rule, rewrite=False)


def _held_where_singular(y: Value, operands: list[Value]) -> list[Value]:
    op, one = y.node.op, y.builder.lift(1)
    if op in ("add", "subtract", "negative", "spread", "select", "maximum", "minimum"):
        return operands
    held = []
    for x, rule in zip(operands, derivative_rules.RULES[op], strict=True):
        if rule is not None and x.node.op != "constant":
            derivative = y if op == "max" else rule(one, y, *operands)
            x = ops.select((abs(derivative) < np.inf) * (abs(y) < np.inf), x, ops.hold(x))
        held.append(x)
    return held
