"""Loops over traced values, whose graphs do not grow with the number of steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from catenary.graph import ops
from catenary.graph.builder import Builder, Value
from catenary.graph.primitives import Graph, Loop, Node

State = TypeVar("State", bound=tuple[Any, ...])
StepFunction: TypeAlias = Callable[[list[Value], list[Value]], tuple[Sequence[Any], Sequence[Any]]]
Through: TypeAlias = Callable[[Node], Iterable[int]]


def loop(
    step: StepFunction,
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
    builder, first = operands[0].builder, operands[: len(states)]

    def masked(before: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        after, outputs = (list(map(builder.lift, x)) for x in step(_copies(before), items))
        after[0], running = after[0] != 0, before[0]
        if builder.is_alone:  # no other example keeps the loop going
            return after, outputs
        after = [ops.select(running, new, old) for new, old in zip(after, before, strict=True)]
        return after, [ops.select(running, x, 0) for x in outputs]

    if conditional:
        first[0] = first[0] != 0
    steps = len(sequences[0]) if count is None else count
    like = Loop(Graph((), ()), steps, 0, 0, conditional, reverse)
    return loop_like(builder, like, masked if conditional else step, first, operands[len(first) :])


def while_loop(step: Callable[[State], State], state: State, limit: int) -> State:
    """Apply `step` to a named tuple while its first field is true, at most `limit` times."""
    kind: Any = type(state)
    last, _ = loop(lambda x, _: (step(kind(*x)), ()), state, count=limit, conditional=True)
    return kind(*last)  # type: ignore[no-any-return]


def loop_like(
    builder: Builder, like: Loop, step: StepFunction, states: list[Value], sequences: list[Value]
) -> tuple[list[Value], list[Value]]:
    """`loop`, with the count and kind of another. A conditional `step` must do its own masking."""
    shapes = [x.shape for x in states] + [x.shape[1:] for x in sequences]
    # The step is traced in place, on stand-ins whose negative places mark them as no real inputs.
    stand_ins = [builder.emit("input", (), -len(builder.nodes), x, False) for x in shapes]
    carried = len(states)
    given = step(_copies(stand_ins[:carried]), _copies(stand_ins[carried:]))
    after, outputs = (list(map(builder.lift, x)) for x in given)
    after = [ops.broadcast(new, old.shape) for new, old in zip(after, states, strict=True)]
    body, constants = _extracted(builder, stand_ins, [*after, *outputs])
    described = like._replace(body=body, states=carried, sequences=len(sequences))
    flat = builder.emit("loop", [*states, *sequences, *constants], described)
    results = results_of(flat, described)
    return results[:carried], results[carried:]


def results_of(flat: Value, described: Loop) -> list[Value]:
    pairs = zip(described.spans, described.result_shapes, strict=True)
    return [ops.reshape(ops.cut(flat, *span), shape) for span, shape in pairs]


def joined(results: Iterable[Value]) -> Value:
    """The inverse of `results_of`. The rewrite of slices sees through it, so it costs nothing."""
    return ops.concatenate([ops.reshape(x, (x.size,)) for x in results])


def with_body(described: Loop, body: Callable[..., list[Value]], *operands: Value) -> Value:
    """The loop's value, if `body(*inputs)` did the work of its body."""
    states, sequences, constants = described.split(operands)

    def step(before: list[Value], items: list[Value]) -> tuple[list[Value], list[Value]]:
        results = body(*before, *items, *constants)
        return results[: len(states)], results[len(states) :]

    last, stacks = loop_like(operands[0].builder, described, step, states, sequences)
    return joined([*last, *stacks])


def has_conditional_loop(nodes: Iterable[Node]) -> bool:
    loops = [node.attrs[0] for node in nodes if node.op == "loop"]
    return any(x.conditional or has_conditional_loop(x.body.nodes) for x in loops)


def _all_operands(node: Node) -> Iterable[int]:
    return node.args


def reached(graph: Graph, sources: Iterable[int], through: Through = _all_operands) -> set[int]:
    """The positions that depend on `sources`, by way of the operands that `through` lists.

    Each result of a loop counts by itself.
    """
    found, of_loops = set(sources), dict[int, list[bool]]()
    for position, node in enumerate(graph.nodes):
        depends = not found.isdisjoint(through(node))
        if depends and node.op == "loop":
            flags = [x in found for x in node.args]
            _, of_loops[position] = reached_in(node.attrs[0], flags, through)
        elif depends and node.op == "slice" and node.args[0] in of_loops:
            results = graph.nodes[node.args[0]].attrs[0].results_in(*node.attrs[1:])
            depends = any(of_loops[node.args[0]][k] for k in results)
        if depends:
            found.add(position)
    return found


def reached_in(
    described: Loop, operands: Sequence[bool], through: Through = _all_operands
) -> tuple[list[bool], list[bool]]:
    """Which inputs of the body, and which results of the loop, depend on the marked operands."""
    inputs, count = list(operands), described.states
    while True:
        found = reached(described.body, [k for k, x in enumerate(inputs) if x], through)
        outputs = [position in found for position in described.body.outputs]
        states = [inputs[k] or outputs[k] for k in range(count)]
        if states == inputs[:count]:
            return inputs, states + outputs[count:]
        inputs[:count] = states


def _copies(values: list[Value]) -> list[Value]:
    return [x.copy() for x in values]  # `+=` in a step must not move a stand-in


def _extracted(
    builder: Builder, stand_ins: list[Value], outputs: list[Value]
) -> tuple[Graph, list[Value]]:
    """The graph of all that depends on the stand-ins, and the other values that it reads."""
    nodes, given = builder.nodes, [x.position for x in stand_ins]
    ends, inside = [x.position for x in outputs], set(given)
    for position in range(min(given, default=len(nodes)), len(nodes)):
        if not inside.isdisjoint(nodes[position].args):
            inside.add(position)
    read = set(ends)
    for position in sorted(inside, reverse=True):
        read.update(nodes[position].args if position in read else ())
    captured = sorted(x for x in read - inside if nodes[x].op != "constant")
    body = Graph(tuple(nodes), ()).between(given + captured, ends, [False] * len(given + captured))
    return body, [Value(builder, x) for x in captured]
