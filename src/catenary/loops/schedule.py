"""Lowers a graph to loop nests over a tile of examples. LLVM and C are both written from this."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from catenary.graph.primitives import TOTALS, Graph, Node, Shape, Sliding
from catenary.graph.sparsity import SPARSE_ROW, sparse_values
from catenary.loops.fusion import POINTWISE, REDUCTIONS, Fusion, Group
from catenary.loops.memory import (
    TileLayout,
    assign_scratch,
    operand_places,
    place_parts,
    uses_of,
)
from catenary.loops.nests import (
    Buffer,
    Lookup,
    Nest,
    Repeat,
    Step,
    View,
    copy_nest,
    dense_strides,
    nests_in,
)


@dataclass(frozen=True)
class Schedule:
    """Run `before` once, `each_tile` for every tile, and `after` once.

    The caller copies a tile's rows to `inputs`, by input number, and from the per-example
    `outputs`. All outputs are dense for one example, and lie in the `scratch` floats.
    """

    layout: TileLayout
    inputs: dict[int, View]
    outputs: list[View]
    scratch: int
    before: list[Nest | Repeat]
    each_tile: list[Nest | Repeat]
    after: list[Nest | Repeat]

    @property
    def nests(self) -> list[Nest]:
        return [nest for nest, _ in nests_in([*self.before, *self.each_tile, *self.after])]


def schedule(graph: Graph, layout: TileLayout) -> Schedule:
    return _Lowering(graph, layout).run()


def _phases(graph: Graph) -> list[int]:
    """For each node: 0 if it comes before the tiles, 1 if with each, 2 if after them."""
    phases: list[int] = []
    for node in graph.nodes:
        sums = any(phases[x] and not graph.nodes[x].varying for x in node.args)
        tiled = node.varying or node.op in TOTALS
        if sums and tiled:
            raise ValueError("Work on an example cannot depend on a sum over the examples.")
        phases.append(1 if tiled else 2 if sums else 0)
    return phases


def _long_axes(shape: Shape, axes: Sequence[int]) -> list[int]:
    """The nest's axis for each axis of `shape`, where those longer than 1 take `axes` in turn."""
    remaining = iter(axes)
    return [next(remaining) if n != 1 else 0 for n in shape]


def _parts(flat: View, shapes: Sequence[Shape]) -> list[View]:
    """Arrays of these shapes, end to end in a vector."""
    starts, (unit,) = itertools.accumulate(map(math.prod, shapes), initial=0), flat.strides
    return [
        flat._replace(offset=flat.offset + at * unit, shape=x, strides=dense_strides(x, unit))
        for x, at in zip(shapes, starts, strict=False)
    ]


def _window(stack: View, reverse: bool) -> View:
    """The item of `stack` that a loop's step is at."""
    (count, *shape), (stride, *strides) = stack.shape, stack.strides
    buffer = Buffer("window", 0, parent=stack.buffer, stride=-stride if reverse else stride)
    offset = stack.offset + (count - 1) * stride * reverse
    return View(buffer, offset, tuple(shape), tuple(strides), stack.pitch)


class _Lowering:
    def __init__(self, graph: Graph, layout: TileLayout) -> None:
        self.graph, self.nodes, self.layout = graph, graph.nodes, layout
        self.fusion, self.sparse = Fusion(graph), sparse_values(graph)
        self.views: dict[int, View] = {}
        self.places: dict[int, View] = {}  # where a value is wanted, if it gets computed
        self.inputs: dict[int, View] = {}
        self.phases: list[list[Nest | Repeat]] = [[], [], []]
        self.nests = self.phases[0]

    def run(self) -> Schedule:
        graph, layout = self.graph, self.layout
        outputs = [
            layout.by_rows(x.shape) if x.varying else layout.allocate(x) for x in graph.results
        ]
        for position, node, view in zip(graph.outputs, graph.results, outputs, strict=True):
            if not (node.varying and layout.examples_fastest and node.size > 1):
                self.places.setdefault(position, view)
        place_parts(graph, layout, self.places)
        phases, needed = _phases(graph), graph.ancestors(graph.outputs)
        for phase, nests in enumerate(self.phases):
            self.nests = nests
            self._lower([p for p, own in enumerate(phases) if own == phase and p in needed])
        for position, node, view in zip(graph.outputs, graph.results, outputs, strict=True):
            self.nests = self.phases[1 if node.varying else 2]
            if node.size:
                self._copy(self._view(position), view)
        before, each_tile, after = map(uses_of, self.phases)
        first, last = ([x.buffer for x in views] for views in (self.inputs.values(), outputs))
        scratch = assign_scratch([*before, first, *each_tile, last, *after], layout.lanes)
        return Schedule(layout, self.inputs, outputs, scratch, *self.phases)

    def as_body(self, inputs: Sequence[View], outputs: Sequence[View]) -> list[Nest | Repeat]:
        """One step of a loop, between views that are given."""
        graph = self.graph
        self.views.update(enumerate(inputs))
        for position, node, view in zip(graph.outputs, graph.results, outputs, strict=True):
            if node.varying == (view.pitch > 0):
                self.places.setdefault(position, view)
        place_parts(graph, self.layout, self.places)
        self._lower(list(range(len(inputs), len(self.nodes))))
        for position, node, view in zip(graph.outputs, graph.results, outputs, strict=True):
            if node.size:
                self._copy(self._view(position), view)
        return self.nests

    def _lower(self, positions: list[int]) -> None:
        """Emit one phase. A group stays open while the groups after it can join its nest."""
        fusion = self.fusion
        group, members = Group(), set[int]()
        for position in sorted(positions, key=fusion.turn):
            node, following = self.nodes[position], fusion.ending_at.get(position)
            if position in self.sparse and node.args:
                continue  # it is scaled where it is read
            if following and members and fusion.may_append(group, following, members):
                group.body += following.body
                members.update(following.body)
            elif following:
                self._emit_group(group)
                group, members = following, set(following.members)
            elif node.op not in POINTWISE | REDUCTIONS and fusion.source[position] == position:
                if any(fusion.source[operand] in members for operand in node.args):
                    self._emit_group(group)
                    group, members = Group(), set()
                if node.size:
                    self.views[position] = self._move(position, node)
        self._emit_group(group)

    def _view(self, position: int) -> View:
        view = self.views[self.fusion.source[position]].reshaped(self.nodes[position].shape)
        assert view is not None  # only axes of length 1 differ
        return view

    def _storage(self, position: int) -> View:
        view = self.places.get(position) or self.layout.allocate(self.nodes[position])
        self.views[position] = view
        return view

    def _rows(self, tiled: bool) -> int:
        return self.layout.rows if tiled else 1

    def _copy(self, source: View, target: View, op: str = "store") -> None:
        axes = range(1, len(target.shape) + 1)
        read, written = (view.along(axes, len(axes) + 1) for view in (source, target))
        if read != written:
            extents = self._rows(target.pitch > 0), *target.shape
            self.nests.append(copy_nest(extents, read, written, op))

    def _move(self, position: int, node: Node) -> View:
        """The view of a node that computes nothing, with any copying that it needs."""
        dense = dense_strides(node.shape)
        if node.op == "constant":
            return View(Buffer("constant", node.size, values=node.array), 0, node.shape, dense, 0)
        if node.op == "input" and not node.varying:
            return View(Buffer("argument", node.size, node.attrs[0]), 0, node.shape, dense, 0)
        if position in self.sparse:
            view = self.inputs[node.attrs[0]] = self.layout.by_rows((SPARSE_ROW,))
            return view._replace(shape=node.shape)
        if node.op == "input":
            view = self.inputs[node.attrs[0]] = self.layout.by_rows(node.shape)
            if self.layout.examples_fastest and node.size > 1:
                self._copy(view, view := self._storage(position))
            return view
        if node.op == "concatenate":
            view = self._storage(position)
            for operand, part in zip(
                node.args, operand_places(self.graph, node, view), strict=True
            ):
                assert part is not None
                self._copy(self._view(operand), part)
            return view
        if node.op == "loop":
            return self._loop(position, node)
        if node.op == "overlap_add":
            if position not in self.views:  # else its terms were added as they were computed
                windows, op = self._windows_of_sum(position)
                self._copy(self._view(node.args[0]), windows, op)
            return self.views[position]
        if node.op.endswith("scatter"):
            return self._scatter(position, node)
        return self._rearranged(node, self._view(node.args[0]))

    def _rearranged(self, node: Node, view: View) -> View:
        if node.op == "broadcast":
            return view.broadcast(node.shape)
        if node.op == "transpose":
            return view.transposed(*node.attrs)
        if node.op == "window":
            return view.windowed(Sliding(*node.attrs))
        if node.op == "slice":
            return view.sliced(*node.attrs)
        if (reshaped := view.reshaped(node.shape)) is None:
            self._copy(view, dense := self.layout.in_c_order(self.nodes[node.args[0]]))
            return self._rearranged(node, dense)
        return reshaped

    def _clearing(self, view: View) -> Nest:
        everywhere = view.along(range(1, len(view.shape) + 1), len(view.shape) + 1)
        zero = (Step("number", detail=0.0), Step("store", (0,), everywhere))
        return Nest((self._rows(view.pitch > 0), *view.shape), zero).simplified()

    def _windows_of_sum(self, position: int) -> tuple[View, str]:
        """Where the terms of an `overlap_add` go, and the step that puts them there."""
        sliding, view = Sliding(*self.nodes[position].attrs), self._storage(position)
        pairs = zip(sliding.taps, sliding.strides, sliding.dilations, sliding.counts, strict=True)
        apart = all((n - 1) * gap < stride or count == 1 for n, stride, gap, count in pairs)
        if not apart or math.prod(sliding.counts + sliding.taps) < math.prod(sliding.lengths):
            self.nests.append(self._clearing(view))
        return view.windowed(sliding), "store" if apart else "store_add"

    def _destination(self, position: int) -> tuple[View, str]:
        """The terms of an `overlap_add` go straight into the sum, and need no memory."""
        user = self.fusion.only_user(position)
        if user is not None and self.nodes[user][:2] == ("overlap_add", (position,)):
            return self._windows_of_sum(user)
        return self._storage(position), "store"

    def _loop(self, position: int, node: Node) -> View:
        """The states lie in the loop's result. A step writes the next ones beside it."""
        (loop,), whole = node.attrs, self._storage(position)
        operands, results = [*map(self._view, node.args)], _parts(whole, loop.result_shapes)
        states, stacks = results[: loop.states], results[loop.states :]
        size = sum(math.prod(x.shape) for x in states)
        following, scanned = self.layout.allocate(node._replace(shape=(size,))), loop.sequences
        for first, state in zip(operands, states, strict=False):
            self._copy(first, state)
        windows = [_window(x, loop.reverse) for x in (*operands[len(states) :][:scanned], *stacks)]
        inner = _Lowering(loop.body_for([self.nodes[x] for x in node.args]), self.layout)
        body = inner.as_body(
            [*states, *windows[:scanned], *operands[len(states) + scanned :]],
            [*_parts(following, [x.shape for x in states]), *windows[scanned:]],
        )
        if size:
            inner._copy(following, whole.sliced(0, 0, size))
        running = Buffer("shared", 1) if loop.conditional else None
        if running:
            self.nests += [*map(self._clearing, stacks), tally := self._tally(states[0], running)]
            body.append(tally)
        held = [x.buffer.root for x in (whole, *operands)]
        moving = [x.buffer for x in windows]
        self.nests.append(Repeat(loop.count, loop.usual_count, body, moving, running, held))
        return whole

    def _tally(self, flags: View, total: Buffer) -> Nest:
        """Adds up a flag over the rows that the tile really has."""
        term = (Step("load", (), flags.along((), 1)),)
        body = (Step("reduced"), Step("store", (0,), View(total, 0, (), (), 0).along((), 1)))
        return Nest(
            (self._rows(flags.pitch > 0),), body, term, frozenset([0]), "add", 0
        ).simplified()

    def _scatter(self, position: int, node: Node) -> View:
        values, index = map(self._view, node.args)
        table, summed = self._storage(position), node.op in TOTALS
        (self.phases[0] if summed else self.nests).append(self._clearing(table))
        rank, picked = len(values.shape) + 1, len(index.shape)
        row = table.sliced(0, 0, 1).along([0, *range(picked + 1, rank)], rank)
        body = (
            Step("load", (), values.along(range(1, rank), rank)),
            Step("load", (), index.along(range(1, picked + 1), rank)),
            Step("scatter", (0, 1), row, Lookup(node.shape[0], table.strides[0])),
        )
        extents = (self._rows(node.varying or summed), *values.shape)
        self.nests.append(Nest(extents, body, counted=0 if summed else None).simplified())
        return table

    def _emit_group(self, group: Group) -> None:
        if not group.members:
            return
        last = self.nodes[group.members[-1]]
        summed = last.op in TOTALS
        sparse = group.head is not None and self.nodes[group.head].args[0] in self.sparse
        extents = [self._rows(last.varying or summed), *(n for n in last.shape if n != 1)]
        kept = range(1, len(extents))
        term = self._term(group, extents) if group.head is not None else ()
        if sparse and summed:
            self._add_to_picked_rows(group.members[-1], extents, term)
            return
        body = _Steps(self, len(extents), kept)
        if group.head is not None:
            body.known[group.head] = body.add(Step("reduced"))
        for position in group.body:
            body.compute(position)
        members = set(group.body)
        stored = [x for x in group.members if self.fusion.is_read_outside(x, members)]
        if last.size == 1 and (self.layout.rows == 1 or self.layout.examples_fastest):
            self._place_together([x for x in stored if x not in self.places])
        for position in stored:
            body.store(position, *self._destination(position), accumulate=summed)
        is_max = group.head is not None and self.nodes[group.head].op == "max"
        reduced = frozenset([0] * summed + list(range(kept.stop, len(extents))))
        steps, counted = tuple(body.steps), 0 if summed or sparse else None
        nest = Nest(tuple(extents), steps, term, reduced, "maximum" if is_max else "add", counted)
        self.nests.append(nest.simplified())

    def _place_together(self, numbers: list[int]) -> None:
        """In one buffer, so that a nest that reads many of them needs only one pointer."""
        if len(numbers) > 2:
            whole = self.layout.in_c_order(self.nodes[numbers[0]]._replace(shape=(len(numbers),)))
            parts = _parts(whole, [self.nodes[x].shape for x in numbers])
            self.places.update(zip(numbers, parts, strict=True))

    def _add_to_picked_rows(
        self, position: int, extents: list[int], term: tuple[Step, ...]
    ) -> None:
        """A sparse input's product summed over the examples, of which each adds to a few rows."""
        table, rank = self._storage(position), len(extents)
        self.phases[0].append(self._clearing(table))
        target = table.along(_long_axes(table.shape, range(1, rank)), rank)
        body = (*term, Step("store_add", (len(term) - 1,), target))
        self.nests.append(Nest(tuple(extents), body, counted=0).simplified())

    def _factor(self, position: int, axes: Sequence[int], rank: int) -> list[Step]:
        """The steps that read an operand of a product. A sparse one must come first."""
        if position not in self.sparse:
            return [Step("load", (), self._view(position).along(axes, rank))]
        if not (operands := self.nodes[position].args):
            return [
                Step("stored", (), self._view(position).along(axes, rank), self.sparse[position])
            ]
        (stored,), (scale,) = (self._factor(x, axes, rank) for x in operands)
        return [stored, scale, Step("multiply", (0, 1))]

    def _term(self, group: Group, extents: list[int]) -> tuple[Step, ...]:
        """The steps of a reduction's term. The axes that it runs over are added to `extents`."""
        assert group.head is not None
        head = self.nodes[group.head]
        own = _long_axes(head.shape, range(1, len(extents)))

        def new_axis(n: int) -> int:
            extents.append(n)
            return len(extents) - 1

        if head.op.endswith("contract"):
            *labels, out = head.attrs
            axes = dict(zip(out, own, strict=True))
            for label, n in zip(labels[0], self.nodes[head.args[0]].shape, strict=True):
                if label not in axes:
                    axes[label] = new_axis(n)
            first, second = (
                self._factor(x, [axes[label] for label in names], len(extents))
                for x, names in zip(head.args, labels, strict=True)
            )
            return (*first, *second, Step("multiply", (len(first) - 1, len(first))))
        shape = self.nodes[head.args[0]].shape
        inner = [axis or new_axis(n) for axis, n in zip(own, shape, strict=True) if n != 1]
        term = _Steps(self, len(extents), inner)
        for position in group.term:
            term.compute(position)
        if not group.term:
            term.read(head.args[0], _long_axes(shape, inner))
        return tuple(term.steps)


class _Steps:
    """The steps at one point of a nest of `rank` axes, for values whose long axes are `axes`."""

    def __init__(self, lowering: _Lowering, rank: int, axes: Sequence[int]) -> None:
        self.lowering, self.rank, self.axes = lowering, rank, axes
        self.steps: list[Step] = []
        self.known: dict[int, int] = {}  # by the node's position
        self._loads: dict[Step, int] = {}

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def read(self, position: int, axes: Sequence[int]) -> int:
        source = self.lowering.fusion.source[position]
        if source in self.known:
            return self.known[source]
        if (number := self.lowering.nodes[source].number) is not None:
            return self.add(Step("number", detail=number))
        step = Step("load", (), self.lowering._view(position).along(axes, self.rank))
        if step not in self._loads:
            self._loads[step] = self.add(step)
        return self._loads[step]

    def compute(self, position: int) -> None:
        node = self.lowering.nodes[position]
        axes = _long_axes(node.shape, self.axes)
        if node.op == "random":
            counter = View(Buffer("tile", 0), 0, node.shape, dense_strides(node.shape), node.size)
            step = Step("random", (), counter.along(axes, self.rank), (*node.attrs, node.size))
        elif node.op == "take":
            table = self.lowering._view(node.args[0])
            picked = len(node.shape) - len(table.shape) + 1
            row = table.sliced(0, 0, 1).along([0, *axes[picked:]], self.rank)
            index = self.read(node.args[1], axes[:picked])
            step = Step("take", (index,), row, Lookup(table.shape[0], table.strides[0]))
        else:
            step = Step(node.op, tuple(self.read(operand, axes) for operand in node.args))
        self.known[position] = self.add(step)

    def store(self, position: int, view: View, op: str, accumulate: bool) -> None:
        access, value = (
            view.along(_long_axes(view.shape, self.axes), self.rank),
            self.known[position],
        )
        if accumulate:
            value = self.add(Step("add", (value, self.add(Step("so_far", (), access)))))
        self.add(Step(op, (value,), access))
