"""Writes a schedule's loop nests as the body of one C function."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from catenary.export.c.expressions import CHOICE, Expression, Unit
from catenary.graph.primitives import Graph
from catenary.loops.memory import TileLayout
from catenary.loops.nests import Access, Buffer, Nest, Repeat, Step, dense_strides
from catenary.loops.schedule import schedule

_STORES = {"store": "=", "store_add": "+="}
_COUNTERS = "ijklmnpq"
_LONGEST_EXPRESSION = 56  # a longer one gets a name, so that lines stay short


class Body:
    """The statements that compute a bound graph's outputs, into the arrays named `outputs`."""

    first_depth = 1

    def __init__(
        self, unit: Unit, graph: Graph, outputs: Sequence[str], inputs: Sequence[str] = "x"
    ) -> None:
        plan = schedule(graph, TileLayout())
        self.unit, self.lines, self.depth = unit, list[str](), self.first_depth
        self.arguments = {view.buffer: inputs[place] for place, view in plan.inputs.items()}
        self.arguments |= {v.buffer: name for v, name in zip(plan.outputs, outputs, strict=True)}
        self.unused = {*inputs, *outputs}
        self.scratch: dict[int, str] = {}  # by place
        self.arrays: dict[str, int] = {}  # the lengths of those on the stack
        self.counters: dict[int, str] = {}  # by axis, for the open loops
        self.names = 0
        self.steps: dict[Buffer, str] = {}  # the counter that moves each window
        self._items([*plan.before, *plan.each_tile])

    @property
    def stack_bytes(self) -> int:
        return sum(self.arrays.values()) * self.unit.dtype.itemsize

    @property
    def text(self) -> str:
        top = [f"    {self.unit.real} {name}[{n}];" for name, n in self.arrays.items()]
        top += [f"    (void){name};" for name in sorted(self.unused)]
        return "\n".join([*top, *self.lines]).strip("\n")

    def _line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def _items(self, items: Sequence[Nest | Repeat]) -> None:
        for item in items:
            if not self.lines or not self.lines[-1].endswith("{"):
                self.lines.append("")
            if isinstance(item, Repeat):
                self._repeat(item)
            else:
                self._nest(item)

    def _repeat(self, loop: Repeat) -> None:
        step = self._name("step")
        self.steps |= dict.fromkeys(loop.windows, step)
        running = f" && {self._is_running(loop.running)}" if loop.running else ""
        with self._block(f"for (int {step} = 0; {step} < {loop.count}{running}; {step}++)"):
            self._items(loop.body)

    def _is_running(self, flag: Buffer) -> str:
        return f"{self._array(flag)}[0] > 0"

    @contextlib.contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self._line(f"{head} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self._line("}")

    @contextlib.contextmanager
    def _loops(self, nest: Nest, axes: Sequence[int]) -> Iterator[None]:
        for axis in axes:
            level = len(self.counters)
            i = self.counters[axis] = _COUNTERS[level] if level < len(_COUNTERS) else f"i{level}"
            self._line(f"for (int {i} = 0; {i} < {nest.extents[axis]}; {i}++) {{")
            self.depth += 1
        yield
        for axis in axes:
            del self.counters[axis]
            self.depth -= 1
            self._line("}")

    def _nest(self, nest: Nest) -> None:
        kept, reduced = in_memory_order(nest, nest.kept), in_memory_order(nest, nest.reduced)
        if (inner := axis_for_vectors(nest)) is not None:
            kept.remove(inner)
            with self._loops(nest, kept):
                self._sums_side_by_side(nest, [*kept, *reduced, inner])
            return
        with self._loops(nest, kept):
            result = self._reduction(nest, reduced) if nest.term else None
            self._steps(nest.body, result)

    def _reduction(self, nest: Nest, axes: Sequence[int]) -> Expression:
        unit, is_sum = self.unit, nest.combine == "add"
        result = Expression(self._name("sum" if is_sum else "top"))
        self._line(f"{unit.real} {result.text} = {'0' if is_sum else '-INFINITY'};")
        with self._loops(nest, axes):
            term = self._steps(nest.term)
            if is_sum:
                self._line(f"{result.text} += {unit.number(term)};")
            else:
                self._line(f"{result.text} = {unit.apply('maximum', result, term).text};")
        return result

    def _sums_side_by_side(self, nest: Nest, order: list[int]) -> None:
        """A compiler may not reorder one sum, but it can put many sums in a vector."""
        inner, reduced = order[-1], [axis for axis in order if axis in nest.reduced]
        self.arrays["sums"] = max(self.arrays.get("sums", 0), nest.extents[inner])
        term = [in_order(step, nest, order) for step in nest.term]
        with self._loops(nest, [inner]):
            self._line(f"sums[{self.counters[inner]}] = 0;")
        with self._loops(nest, [*reduced, inner]):
            self._line(f"sums[{self.counters[inner]}] += {self.unit.number(self._steps(term))};")
        with self._loops(nest, [inner]):
            self._steps(nest.body, Expression(f"sums[{self.counters[inner]}]"))

    def _steps(self, steps: Sequence[Step], reduced: Expression | None = None) -> Expression:
        """Write what needs a statement, and return the last step's value."""
        unit, uses = self.unit, Counter(x for step in steps for x in step.args)
        stored = {step.args[0] for step in steps if step.op in _STORES}
        values: list[Expression] = []
        for position, step in enumerate(steps):
            operands = [values[x] for x in step.args]
            if step.op == "number":
                value = unit.literal(step.detail)
            elif step.op == "reduced":
                assert reduced is not None
                value = reduced
            elif step.access:
                value = self._touch(step, step.access, operands)
            else:
                value = self._apply(step.op, operands)
            is_long = len(value.text) > _LONGEST_EXPRESSION and position not in stored
            if operands and uses[position] + is_long > 1:
                name = self._name("v")
                self._line(f"const {unit.real} {name} = {unit.number(value)};")
                value = Expression(name)
            values.append(value)
        return values[-1]

    def _apply(self, op: str, operands: list[Expression]) -> Expression:
        return self.unit.apply(op, *operands)

    def _touch(self, step: Step, access: Access, operands: list[Expression]) -> Expression:
        unit = self.unit
        if step.op == "load":
            if (values := access.buffer.values) is not None and not any(access.strides):
                return unit.literal(values.flat[access.offset])
            return Expression(self._entry(access))
        if step.op in _STORES:
            self._line(f"{self._entry(access)} {_STORES[step.op]} {unit.number(operands[0])};")
            return operands[0]
        row = self._name("row")
        self._line(f"const int {row} = {unit.row(operands[-1], step.detail.rows)};")
        entry = self._entry(access, (row, step.detail.stride))
        if step.op == "take":
            return Expression(f"{row} < 0 ? NAN : {entry}", CHOICE)
        self._line(f"if ({row} >= 0) {entry} += {unit.number(operands[0])};")
        return operands[0]

    def _entry(self, access: Access, *more: tuple[str, int]) -> str:
        walks = [*more, *((i, access.strides[axis]) for axis, i in self.counters.items())]
        buffer = access.buffer
        while buffer.parent:
            walks.append((self.steps[buffer], buffer.stride))
            buffer = buffer.parent
        terms = [i if stride == 1 else f"{stride} * {i}" for i, stride in walks if stride]
        if access.offset or not terms:
            terms.append(str(access.offset))
        return f"{self._array(buffer)}[{' + '.join(terms)}]"

    def _array(self, buffer: Buffer) -> str:
        if buffer.values is not None:
            return self.unit.constant(buffer.values)
        if buffer in self.arguments:
            self.unused.discard(self.arguments[buffer])
            return self.arguments[buffer]
        name = self.scratch.setdefault(buffer.place, f"t{len(self.scratch)}")
        self.arrays[name] = buffer.size
        return name

    def _name(self, kind: str) -> str:
        self.names += 1
        return f"{kind}{self.names}"


def in_memory_order(nest: Nest, axes: Iterable[int]) -> list[int]:
    return sorted(sorted(axes), key=lambda a: -sum(x.strides[a] for x in nest.accesses))


def axis_for_vectors(nest: Nest) -> int | None:
    """The longest kept axis along which a sum's terms can lie side by side in memory."""
    if not nest.reduced or nest.combine != "add":
        return None
    fixed = [step.access for step in nest.term if step.access and not _is_movable(step)]
    axes = [axis for axis in nest.kept if all(x.strides[axis] <= 1 for x in fixed)]
    return max(axes, key=nest.extents.__getitem__, default=None)


def _is_movable(step: Step) -> bool:
    return step.op == "load" and step.access is not None and step.access.buffer.values is not None


def in_order(step: Step, nest: Nest, order: list[int]) -> Step:
    """The same step, with any constant that it reads laid out as the loops will walk it."""
    if not _is_movable(step):
        return step
    assert step.access is not None and step.access.buffer.values is not None
    flat, strides = step.access.buffer.values.ravel()[step.access.offset :], step.access.strides
    axes = [axis for axis in order if strides[axis]]
    shape = tuple(nest.extents[axis] for axis in axes)
    walked = np.lib.stride_tricks.as_strided(
        flat, shape, [strides[a] * flat.itemsize for a in axes]
    )
    dense = dict(zip(axes, dense_strides(shape), strict=True))
    buffer = Buffer("constant", math.prod(shape), values=walked.ravel())
    return step._replace(
        access=Access(buffer, 0, tuple(dense.get(a, 0) for a in range(len(order))))
    )
