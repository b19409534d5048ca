"""Loops over traced values, whose graphs do not grow with the number of steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from catenary.graph import ops
from catenary.graph.builder import Builder, Value
from catenary.graph.primitives import Graph, Loop
from catenary.graph.tracing import Input, trace

State = TypeVar("State", bound=tuple[Any, ...])


def loop(
    step: Callable[[list[Value], list[Value]], tuple[Sequence[Any], Sequence[Any]]],
    states: Sequence[Any],
    sequences: Sequence[Value] = (),
    count: int | None = None,
    *,
    conditional: bool = False,
    reverse: bool = False,
) -> tuple[list[Value], list[Value]]:
    """The last states and the stacked outputs of `states, outputs = step(states, items)`.

    `step` may use any other traced value. What it computes from those alone is computed once,
    before the loop. A `conditional` loop ends for an example when its first state is 0.
    """
    operands = ops.lift_all([*states, *sequences])
    builder, carried = operands[0].builder, len(states)
    if conditional:
        operands[0] = operands[0] != 0
    shapes = [x.shape[k >= carried :] for k, x in enumerate(operands)]
    # The step is traced in place, on stand-ins whose negative places mark them as no real inputs.
    stand_ins = [builder.emit("input", (), -len(builder.nodes), x, False) for x in shapes]
    before, items = stand_ins[:carried], stand_ins[carried:]
    after, outputs = (list(map(builder.lift, x)) for x in step(_copies(before), _copies(items)))
    after = [ops.broadcast(new, old.shape) for new, old in zip(after, before, strict=True)]
    if conditional:
        after[0], running = after[0] != 0, before[0]
        after = [ops.select(running, new, old) for new, old in zip(after, before, strict=True)]
        outputs = [ops.select(running, x, 0) for x in outputs]
    body, constants = _extracted(builder, stand_ins, [*after, *outputs])
    steps = len(sequences[0]) if count is None else count
    described = Loop(body, steps, carried, len(sequences), conditional, reverse)
    results = results_of(builder.emit("loop", [*operands, *constants], described), described)
    return results[:carried], results[carried:]


def while_loop(step: Callable[[State], State], state: State, limit: int) -> State:
    """Apply `step` to a named tuple while its first field is true, at most `limit` times."""
    kind: Any = type(state)
    last, _ = loop(lambda x, _: (step(kind(*x)), ()), state, count=limit, conditional=True)
    return kind(*last)  # type: ignore[no-any-return]


def results_of(flat: Value, described: Loop) -> list[Value]:
    shapes = described.result_shapes
    ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [ops.reshape(ops.cut(flat, *x), shape) for x, shape in zip(ends, shapes, strict=True)]


def _copies(values: list[Value]) -> list[Value]:
    return [x.copy() for x in values]  # `+=` in a step must not move a stand-in


def _extracted(
    builder: Builder, stand_ins: list[Value], outputs: list[Value]
) -> tuple[Graph, list[Value]]:
    """The graph of all that depends on the stand-ins, and the other values that it reads."""
    nodes, given = builder.nodes, [x.position for x in stand_ins]
    ends, inside = [x.position for x in outputs], set(given)
    for position in range(given[0], len(nodes)):
        if not inside.isdisjoint(nodes[position].args):
            inside.add(position)
    read = set(ends)
    for position in sorted(inside, reverse=True):
        read.update(nodes[position].args if position in read else ())
    captured = sorted(x for x in read - inside if nodes[x].op != "constant")

    def replay(*inputs: Value) -> tuple[Value, ...]:
        values = dict(zip(given + captured, inputs, strict=True))
        for position in sorted(read - values.keys()):
            node, own = nodes[position], inputs[0].builder
            operands = [values[x] for x in node.args]
            values[position] = operands[0] if node.op == "spread" else own.repeat(node, *operands)
        return tuple(values[x] for x in ends)

    body = trace(replay, *(Input(nodes[x].shape) for x in given + captured), rewrite=False)
    return body, [Value(builder, x) for x in captured]
