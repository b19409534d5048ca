"""Plans a training step in which each part owns a shard of every large matrix of parameters.

With few rows, a step's time goes on moving parameters, gradients and moments. A shard is a run of
whole rows of a matrix, and stays with one core from the forward pass to the update. The whole
batch is one tile, which the parts share, and only its values pass between them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from catenary.engines.work import is_large_matrix
from catenary.loops.memory import assign_scratch, buffers_of
from catenary.loops.nests import Access, Buffer, Nest, Step, dense_strides
from catenary.loops.schedule import Schedule

_PIECE_ENTRIES = 2**14  # of a gradient, which the update then finds in the cache
_FEWEST_PIECE_ROWS = 24  # to fill register tiles, and to repay a panel
_SPARSE_ROW_ENTRIES = 32  # to begin reading a sparse row takes as long as to pass over so many

# In each part's own memory, it holds one piece of a gradient at a time.
PIECE = Buffer("shared", 0)


class Cut(NamedTuple):
    """A nest as so many equal pieces, of which `whole` is the first, and then perhaps a `rest`.

    Their buffers are stand-ins. `moves` has the real one of each, and how far it moves per piece.
    A sparse row stays where it is, and each piece takes its entries in the next so many `columns`.
    """

    whole: Nest
    wholes: int
    rest: Nest | None
    moves: dict[Buffer, tuple[Buffer, int]]
    columns: int | None = None

    @property
    def nests(self) -> list[Nest]:
        return [self.whole, self.rest] if self.rest else [self.whole]


class Gradient(NamedTuple):
    """That of the parameters from `begin` to `end`. Each part takes `share` pieces of `length`."""

    cut: Cut
    begin: int
    end: int
    length: int
    share: int


@dataclass(frozen=True)
class Shards:
    """A phase is a cut with one piece for each part, or a list of nests that one part runs.

    Last, each part works out and applies its `gradients`, and one applies all the others.
    """

    schedule: Schedule
    phases: list[Cut | list[Nest]]
    gradients: list[Gradient]

    def other_parameters(self, count: int) -> Iterator[tuple[int, int]]:
        ranges = sorted((gradient.begin, gradient.end) for gradient in self.gradients)
        edges = [0, *(edge for pair in ranges for edge in pair), count]
        return ((a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b)


def shard(schedule: Schedule, parts: int) -> Shards:
    """For a schedule without loops, of the gradient and the cost. Its buffers are placed anew."""
    sums = schedule.outputs[0].buffer
    steps = [step for nest in schedule.nests for step in (*nest.term, *nest.body)]
    is_read = any(x.op in ("load", "take") and x.access and x.access.buffer is sums for x in steps)
    before, each_tile, after = (
        cast(list[Nest], x) for x in (schedule.before, schedule.each_tile, schedule.after)
    )
    phases: list[Cut | list[Nest]] = [[]]
    gradients = []

    def alone(*nests: Nest) -> None:
        if isinstance(phases[-1], Cut):
            phases.append([])
        assert isinstance(phases[-1], list)
        phases[-1] += nests

    for nest in each_tile:
        if not is_read and (gradient := _as_gradient(nest, sums, parts)):
            gradients.append(gradient)
            # A sparse gradient is then cleared piece by piece, and not as a whole.
            before = [x for x in before if x.accesses[-1][:2] != (sums, gradient.begin)]
        elif (matrix := _large_operand(nest)) is None:
            alone(nest)
        elif (axis := _outermost(matrix)) in nest.reduced:
            cut, finish = _cut_sum(nest, axis, _pieces(nest, matrix, parts)[1])
            phases.append(cut)
            alone(finish)
        else:
            phases.append(_cut(nest, axis, _pieces(nest, matrix, parts)[1]))
    if after:
        alone(*after)
    cast(list[Nest], phases[0])[:0] = before

    uses = [[view.buffer for view in schedule.inputs.values()]]
    for phase in [*phases, *(gradient.cut for gradient in gradients)]:
        if isinstance(phase, Cut):
            uses.append([buffer for buffer, _ in phase.moves.values() if buffer is not PIECE])
        else:
            uses += map(buffers_of, phase)
    uses.append([view.buffer for view in schedule.outputs])
    scratch = assign_scratch(uses, schedule.layout.lanes)
    return Shards(replace(schedule, scratch=scratch), phases, gradients)


def _outermost(matrix: Access) -> int:
    return matrix.strides.index(max(matrix.strides))


def _large_operand(nest: Nest) -> Access | None:
    multiplies = nest.is_product or nest.sparse_axis is not None
    if not multiplies or nest.counted in nest.reduced:
        return None
    operands = [step.access for step in nest.term if step.access]
    shared = (access for access in operands if access.buffer.kind != "tile")
    return next((access for access in shared if is_large_matrix(nest.span(access))), None)


def _pieces(nest: Nest, matrix: Access, parts: int) -> tuple[int, int]:
    """How many rows of the matrix make a piece of its gradient, and how many make a shard."""
    rows = nest.extents[_outermost(matrix)]
    even = -(-rows // parts)
    entries = _PIECE_ENTRIES
    if nest.sparse_axis is not None:  # each piece passes over all the batch's entries
        batch = 1 if nest.counted is None else nest.extents[nest.counted]
        each = nest.usual_extents[nest.sparse_axis] + _SPARSE_ROW_ENTRIES
        entries = max(entries, 2 * batch * each)
    fitting = max(entries * rows // nest.span(matrix), _FEWEST_PIECE_ROWS)
    share = max(1, even // fitting)
    return -(-even // share), -(-even // share) * share


def _cut(nest: Nest, axis: int, length: int, moves: dict[Buffer, int] | None = None) -> Cut:
    """`moves` is for buffers that do not follow their stride along `axis`."""
    assert all(step.op != "random" for step in nest.body), "every piece would draw the same"
    stand_ins: dict[tuple[Buffer, int], Buffer] = {}
    columns = length if axis == nest.sparse_axis else None
    moves = (moves or {}) | ({nest.accesses[0].buffer: 0} if columns else {})

    def moving(access: Access) -> Access:
        key = access.buffer, moves.get(access.buffer, access.strides[axis] * length)
        return access._replace(buffer=stand_ins.setdefault(key, replace(access.buffer)))

    def piece(n: int) -> Nest:
        extents = (*nest.extents[:axis], n, *nest.extents[axis + 1 :])
        return replace(nest.with_accesses(moving), extents=extents).simplified()

    count, rest = divmod(nest.extents[axis], length)
    pieces = piece(length), piece(rest) if rest else None
    return Cut(pieces[0], count, pieces[1], {new: key for key, new in stand_ins.items()}, columns)


def _storing(nest: Nest, target: Access) -> Nest:
    return replace(nest, body=(Step("reduced"), Step("store", (0,), target)))


def _dense_like(nest: Nest, result: Access) -> tuple[int, ...]:
    """Strides without gaps for the kept axes, in the order that `result` has them."""
    axes = sorted((k for k in nest.kept if result.strides[k]), key=lambda k: -result.strides[k])
    strides = dict(zip(axes, dense_strides(tuple(nest.extents[k] for k in axes)), strict=True))
    return tuple(strides.get(axis, 0) for axis in range(len(nest.extents)))


def _cut_sum(nest: Nest, axis: int, length: int) -> tuple[Cut, Nest]:
    """Each piece stores a partial sum. A second nest adds those up, and runs the body."""
    size = math.prod(nest.extents[k] for k in nest.kept)
    count, strides = -(-nest.extents[axis] // length), _dense_like(nest, nest.accesses[-1])
    partial = Access(Buffer("tile", count * size), 0, strides)
    cut = _cut(_storing(nest, partial), axis, length, {partial.buffer: size})
    each = partial._replace(strides=(*strides[:axis], size, *strides[axis + 1 :]))
    extents = [
        count if k == axis else 1 if k in nest.reduced else n for k, n in enumerate(nest.extents)
    ]
    term = (Step("load", (), each),)
    return cut, replace(nest, extents=tuple(extents), term=term, counted=None).simplified()


def _as_gradient(nest: Nest, sums: Buffer, parts: int) -> Gradient | None:
    """If the nest gives a large run of the gradient, from nothing that an update changes."""
    only_accumulates = [step.op for step in nest.body] == ["reduced", "so_far", "add", "store"]
    if nest.is_product and only_accumulates:
        *operands, _, target = nest.accesses
        in_piece = _storing(nest, Access(PIECE, 0, target.strides))
    elif nest.sparse_axis is not None and not nest.term:
        *operands, target = nest.accesses
        in_piece = nest.with_accesses(lambda x: Access(PIECE, 0, x.strides) if x == target else x)
    else:
        return None
    if not (
        target.buffer is sums
        and is_large_matrix(size := nest.span(target))
        and target.strides == _dense_like(nest, target)
        and all(access.buffer.kind == "tile" for access in operands)
    ):
        return None
    rows, shard_rows = _pieces(nest, target, parts)
    cut = _cut(in_piece, _outermost(target), rows, {PIECE: 0})
    length = rows * max(target.strides)
    return Gradient(cut, target.offset, target.offset + size, length, shard_rows // rows)
