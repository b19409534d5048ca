"""Chooses how to run a nest in vector registers, by a rough count of cycles."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from catenary.graph.primitives import PRIMITIVES
from catenary.loops.nests import Access, Nest, Step

_FIRST_CACHE_BYTES = 2**15
_SECOND_CACHE_BYTES = 2**19


class Machine(NamedTuple):
    """What planning needs to know of the CPU and the precision."""

    lanes: int
    registers: int
    itemsize: int


class Plan(NamedTuple):
    """Vectors of `lanes` run along `axis`, and each axis advances by its entry of `blocks`.

    The axes that are kept are looped over in `order`, outermost first. Inside the loop over `axis`,
    the product's operand number `packed` is first copied to a contiguous panel. A long sum
    over the examples is added up in pieces along its `divided` axis, each of which fits the cache.
    """

    cycles: float
    axis: int | None
    lanes: int
    blocks: tuple[int, ...]
    order: tuple[int, ...]
    packed: int | None = None
    divided: int | None = None


def transposed_axes(nest: Nest) -> tuple[int, int] | None:
    """For a copy that is a transposition, the axes along which source and target are contiguous."""
    if not nest.is_copy:
        return None
    source, target = (access.strides for access in nest.accesses)
    if 1 in source and 1 in target and source[target.index(1)] > 1:
        return source.index(1), target.index(1)
    return None


def plan(nest: Nest, machine: Machine) -> Plan:
    if axes := transposed_axes(nest):
        blocks = [machine.lanes if axis in axes else 1 for axis in range(len(nest.extents))]
        order = [axis for axis in nest.kept if axis not in axes] + list(axes[::-1])
        cycles = _turns(nest.extents, blocks) * machine.lanes * 2.5
        return Plan(cycles, axes[0], machine.lanes, tuple(blocks), tuple(order))
    if nest.sparse_axis is not None:
        return _plan_sparse(nest, machine, nest.sparse_axis)
    axes_to_try = [axis for axis in range(len(nest.extents)) if _may_vectorize(nest, axis)]
    return min(
        (_plan(nest, machine, axis) for axis in (*axes_to_try, None)), key=lambda p: p.cycles
    )


def _turns(extents: Sequence[int], blocks: Sequence[int]) -> int:
    return math.prod(-(-n // block) for n, block in zip(extents, blocks, strict=True))


def _may_vectorize(nest: Nest, axis: int) -> bool:
    if nest.body[-1].op == "scatter":  # lanes that pick their own rows could collide
        _, index, table = nest.accesses
        return axis != nest.counted and not index.strides[axis] and table.strides[axis] == 1
    # A counted axis is read in whole vectors and masked afterwards, which only a load allows.
    reads = [step for step in nest.term if step.access and step.op != "random"]
    return axis != nest.counted or all(
        step.op == "load" and step.access and step.access.strides[axis] <= 1 for step in reads
    )


def _cycles(steps: Sequence[Step], axis: int | None, lanes: int) -> float:
    """For one vector."""
    total = 0.0
    for step in steps:
        stride = step.access.strides[axis] if step.access and axis is not None else 0
        own_rows = step.op == "take" and axis is not None and _varies(steps, step.args[0], axis)
        scattered = step.op != "random" and (stride > 1 or own_rows)
        cost = PRIMITIVES[step.op].cost if step.op in PRIMITIVES else 1
        cost, apart = {"store": (1, 4), "store_add": (3, 6)}.get(step.op, (cost, 2))
        total += apart * lanes if scattered else cost / 2
    return total


def _varies(steps: Sequence[Step], position: int, axis: int) -> bool:
    access = steps[position].access
    return bool(access and access.strides[axis])


def _by_stride(nest: Nest) -> list[int]:
    """The kept axes, so that the inner loops walk along the result's memory."""
    return sorted(nest.kept, key=lambda axis: -(nest.accesses[-1].strides[axis] or math.inf))


def _plan(nest: Nest, machine: Machine, axis: int | None) -> Plan:
    length = 1 if axis is None else nest.extents[axis]
    lanes = min(machine.lanes, 1 << (length - 1).bit_length())
    if nest.is_product and nest.reduced and axis is not None:
        moving = [k for k in (0, 1) if nest.accesses[k].strides[axis]]
        if axis not in nest.reduced and len(moving) == 1:
            return _plan_product(nest, machine, axis, lanes, moving[0])
        if axis not in nest.reduced and all(x.strides[axis] == 1 for x in nest.accesses[:2]):
            return _plan_stacked_products(nest, machine, axis, lanes)
        if axis == nest.counted and len(nest.reduced) > 1 and len(moving) == 2:
            return _plan_long_sums(nest, machine, axis, lanes)
    blocks = [lanes if k == axis else 1 for k in range(len(nest.extents))]
    order = _by_stride(nest)
    across = axis in nest.reduced
    term, body = (
        _cycles(nest.term, axis, lanes),
        _cycles(nest.body, None if across else axis, lanes),
    )
    results = _turns([nest.extents[k] for k in order], [blocks[k] for k in order])
    cycles = _turns(nest.extents, blocks) * term + results * (body + 1 + across * math.log2(lanes))
    # Several accumulators hide the latency of each, and several vectors the cost of a loop.
    if across and nest.is_product:
        for k, most in zip(sorted(order, key=lambda k: -nest.extents[k]), (4, 2), strict=False):
            blocks[k] = min(nest.extents[k], most)
        order.sort(key=lambda k: -nest.extents[k])
    elif axis is not None and not across and max(term, body) <= 6:
        # Finding a table's row costs more than a vector of it.
        looks_up = any(step.op in ("take", "scatter") for step in nest.term or nest.body)
        blocks[axis] *= min(machine.registers // 2 if looks_up else 4, -(-length // lanes))
    elif axis is not None and not across and (length % (2 * lanes) == 0 or length > 12 * lanes):
        # A long chain of operations waits on itself. Vectors of twice the width run two in step.
        blocks[axis] = lanes = lanes * (2 if machine.registers > 16 else 1)
    return Plan(cycles, axis, lanes, tuple(blocks), tuple(order))


def _plan_sparse(nest: Nest, machine: Machine, sparse: int) -> Plan:
    """One example at a time. Each of its entries takes as many vectors as the registers hold."""
    usual = replace(nest, extents=nest.usual_extents)
    outer = [axis for axis in (nest.counted, sparse) if axis is not None and axis in nest.kept]
    inner = [axis for axis in _by_stride(nest) if axis not in outer]
    best = min((_plan(usual, machine, axis) for axis in (*inner, None)), key=lambda p: p.cycles)
    lanes = min(best.lanes, machine.lanes)
    most = lanes * (machine.registers - 3)
    blocks = tuple(most if axis == best.axis else 1 for axis in range(len(nest.extents)))
    return best._replace(lanes=lanes, blocks=blocks, order=(*outer, *inner))


@functools.lru_cache(maxsize=4096)
def _register_tile(rows: int, vectors: int, registers: int) -> tuple[float, int, int]:
    """The cycles per unit of depth, and the rows and vectors, of the best tile of accumulators."""

    def cycles(height: int, width: int) -> float:
        pieces = [
            (row_count * vector_count, h, w)
            for row_count, h in ((rows // height, height), (1, rows % height))
            for vector_count, w in ((vectors // width, width), (1, vectors % width))
            if h and w
        ]
        # Two multiply-adds start each cycle and take four; more code costs time to compile.
        run = sum(count * (max(h * w / 2, 4) + 0.15 * h + 0.2 * w) for count, h, w in pieces)
        return run * (1 + 0.001 * sum(h * w for _, h, w in pieces))

    return min(
        (cycles(height, width), height, width)
        for width in range(1, min(vectors, 8) + 1)
        for height in range(1, min(rows, 12) + 1)
        if height * width + (width if height > 1 else 1) + 2 <= registers
    )


def _plan_long_sums(nest: Nest, machine: Machine, axis: int, lanes: int) -> Plan:
    """A weight's gradient over examples and steps or windows: each lane has a sum of its own."""
    extents, order = nest.extents, _by_stride(nest)
    depth = math.prod(extents[k] for k in nest.reduced - {axis}) * -(-extents[axis] // lanes)

    def sides(own: Access, other: Access) -> list[tuple[dict[int, int], int, int]]:
        """Blocks along one operand, with their loads and those that miss the first cache."""
        far = nest.span(own) * machine.itemsize > _FIRST_CACHE_BYTES
        # A window's next position reads the same entries again, but for one.
        sliding = {own.strides[k] for k in nest.reduced}
        return [({}, 1, far)] + [
            ({k: n}, n, far * (1 if own.strides[k] in sliding else n))
            for k in order
            for n in range(2, min(extents[k], 9) + 1)
            if not other.strides[k]
        ]

    def candidate(*both: tuple[dict[int, int], int, int]) -> Plan:
        (rows, height, misses), (columns, width, more) = both
        blocks = tuple((rows | columns | {axis: lanes}).get(k, 1) for k in range(len(extents)))
        turns = _turns([extents[k] for k in order], [blocks[k] for k in order])
        each = max(height * width / 2, height + width, 1.5 * (misses + more), 4)
        closing = height * width * (math.log2(lanes) + 2)
        return Plan(turns * (depth * each + closing), axis, lanes, blocks, tuple(order))

    a, b = nest.accesses[:2]
    pairs = itertools.product(sides(a, b), sides(b, a))
    room = machine.registers - 2
    fitting = [(x, y) for x, y in pairs if x[1] * y[1] + min(x[1], y[1]) <= room]
    best = min(itertools.starmap(candidate, fitting), key=lambda plan: plan.cycles)
    outer = max(nest.reduced - {axis}, key=lambda k: a.strides[k] + b.strides[k])
    slab = (a.strides[outer] + b.strides[outer]) * machine.itemsize
    pieces = -(-extents[outer] * slab // _SECOND_CACHE_BYTES)
    if pieces < 2 or a[:2] == b[:2]:  # operands that begin at one place share their pointer
        return best
    blocks = (*best.blocks[:outer], -(-extents[outer] // pieces), *best.blocks[outer + 1 :])
    return best._replace(blocks=blocks, divided=outer)


def _plan_stacked_products(nest: Nest, machine: Machine, axis: int, lanes: int) -> Plan:
    """Each lane has a product of its own, so both operands are vectors."""
    extents, order = nest.extents, _by_stride(nest)
    # For each operand, the longest axis along which it is reused.
    reusing = [
        max((k for k in order if not x.strides[k]), key=extents.__getitem__, default=None)
        for x in nest.accesses[:2]
    ]
    lengths = [1 if k is None else extents[k] for k in reusing] + [-(-extents[axis] // lanes)]
    per_depth, *sizes = _stacked_tile(*lengths, machine.registers)
    chosen = dict(zip(reusing, sizes, strict=False)) | {axis: sizes[2] * lanes}
    depth = math.prod(extents[k] for k in nest.reduced)
    cycles = depth * per_depth + math.prod(lengths) * (_cycles(nest.body, axis, lanes) + 0.5)
    cycles *= math.prod(extents[k] for k in order if k not in chosen)
    blocks = tuple(chosen.get(k, 1) for k in range(len(extents)))
    return Plan(cycles, axis, lanes, blocks, tuple(order))


@functools.lru_cache(maxsize=4096)
def _stacked_tile(rows: int, columns: int, vectors: int, registers: int) -> tuple[Any, ...]:
    """The cycles per unit of depth, and the three sides, of the best box of accumulators."""
    return min(
        (
            _turns((rows, columns, vectors), (h, w, v)) * max(h * w * v / 2, (h + w) * v / 1.5, 4),
            *(h, w, v),
        )
        for h in range(1, min(rows, 8) + 1)
        for w in range(1, min(columns, 8) + 1)
        for v in range(1, min(vectors, 4) + 1)
        if (h * w + min(h, w)) * v + 2 <= registers
    )


def _plan_product(nest: Nest, machine: Machine, axis: int, lanes: int, moving: int) -> Plan:
    """Each multiply-add takes a vector of one operand and a single entry of the other."""
    extents = nest.extents
    vector, scalar = nest.accesses[moving], nest.accesses[1 - moving]
    reusing = sorted((k for k in nest.kept if not vector.strides[k]), key=extents.__getitem__)
    others = [k for k in _by_stride(nest) if k != axis and k not in reusing]
    rows, vectors = extents[reusing[-1]] if reusing else 1, -(-extents[axis] // lanes)
    # Where one vector is all that the axis has, those of neighbouring windows fill the registers.
    beside = [k for k in others if not scalar.strides[k] and vector.strides[axis] == vectors == 1]
    wide = max(beside[::-1], key=extents.__getitem__, default=axis)
    across = vectors if wide == axis else extents[wide]
    per_depth, height, width = _register_tile(rows, across, machine.registers)
    blocks = [1] * len(extents)
    blocks[wide] = width
    blocks[axis] *= lanes
    per_depth *= vectors / across
    if reusing:
        blocks[reusing[-1]] = height

    depth = math.prod(extents[k] for k in nest.reduced)
    reuse = math.prod(extents[k] for k in reusing)
    leap = min((vector.strides[k] for k in nest.reduced), default=0) * machine.itemsize
    vector_bytes, scalar_bytes = (nest.span(x) * machine.itemsize for x in (vector, scalar))
    far_apart = vector.buffer.kind != "tile" and leap >= 512 and vector_bytes > _FIRST_CACHE_BYTES
    packing = 3.0 if vector.strides[axis] > 1 else 1.0 if far_apart and reuse > 2 * height else 0.0

    packing *= wide == axis
    cycles = depth * (per_depth * reuse / rows + packing * vectors)
    cycles += reuse * vectors * (_cycles(nest.body, axis, lanes) + 0.5)
    if scalar_bytes > _SECOND_CACHE_BYTES and all(scalar.strides[k] > lanes for k in nest.reduced):
        # Each step of depth brings in a cache line and uses a part of it.
        cycles *= 1.1 if scalar.buffer.kind == "tile" else 1.3
    if len(nest.reduced) > 1 and scalar.strides[min(nest.reduced)] == 1:
        cycles *= 3  # the outermost sum comes back to each cache line long after it has gone
    stays_near = not packing and vector_bytes <= _FIRST_CACHE_BYTES // 2
    order = [*others, *reusing, axis] if stays_near else [*others, axis, *reusing]
    cycles *= math.prod(extents[k] for k in others)
    return Plan(cycles, axis, lanes, tuple(blocks), tuple(order), moving if packing else None)
