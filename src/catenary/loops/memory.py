"""Where each value of a graph lies while a tile of examples is worked on."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from catenary.graph.primitives import Graph, Node, Shape
from catenary.loops.nests import Buffer, Nest, Repeat, View, dense_strides


def round_up(n: int, multiple: int) -> int:
    return -(-n // multiple) * multiple


def in_whole_lines(floats: int) -> int:
    """Rounded up so that what follows is aligned, and shares no pair of cache lines with it."""
    return round_up(floats, 32)


def is_tall(node: Node) -> bool:
    height = node.shape[0] if node.shape else 0
    return height >= 16 and height < node.size < height * height


class TileLayout(NamedTuple):
    """How a tile of `rows` examples is stored, for vectors of `lanes` floats.

    With `examples_fastest`, a vector holds one entry of many examples, so that any code for one
    example vectorizes and narrow values waste nothing. Otherwise it holds many entries of one
    example, which suits wide values and small batches. With `columns_whole`, a tall value, such as
    the Jacobian of a series, is stored a column at a time, so that the vectors run down it.
    """

    rows: int = 1
    lanes: int = 1
    examples_fastest: bool = False
    columns_whole: bool = False

    def padded(self, n: int) -> int:
        """A stride that keeps vectors aligned, and is no multiple of a large power of two.

        Such multiples would crowd the same few sets of the cache.
        """
        if n < self.lanes or self.lanes == 1:
            return n
        n = round_up(n, self.lanes)
        return n + self.lanes if n % (8 * self.lanes) == 0 else n

    def by_rows(self, shape: Shape) -> View:
        """A tile with one example after another, as the caller's arrays have them."""
        pitch = self.padded(math.prod(shape))
        return View(Buffer("tile", self.rows * pitch), 0, shape, dense_strides(shape), pitch)

    def allocate(self, node: Node) -> View:
        if not (self.columns_whole and node.varying and is_tall(node)):
            return self.in_c_order(node)
        unit = self.padded(node.shape[0])
        size = node.size // node.shape[0] * unit
        strides = 1, *dense_strides(node.shape[1:], unit)
        return View(Buffer("tile", self.rows * size), 0, node.shape, strides, size)

    def in_c_order(self, node: Node) -> View:
        if not node.varying:
            return View(Buffer("shared", node.size), 0, node.shape, dense_strides(node.shape), 0)
        if not self.examples_fastest:
            return self.by_rows(node.shape)
        unit = self.padded(self.rows)
        return View(
            Buffer("tile", node.size * unit), 0, node.shape, dense_strides(node.shape, unit), 1
        )


def place_parts(graph: Graph, layout: TileLayout, places: dict[int, View]) -> None:
    """Extend `places` so that the parts of a concatenation are computed straight into it."""
    for position in reversed(range(len(graph.nodes))):
        node = graph.nodes[position]
        if node.op == "concatenate" and position not in places:
            places[position] = layout.allocate(node)
        if position in places:
            for operand, view in zip(
                node.args, operand_places(graph, node, places[position]), strict=False
            ):
                if view and graph.nodes[operand].varying == node.varying:
                    places.setdefault(operand, view)


def operand_places(graph: Graph, node: Node, place: View) -> list[View | None]:
    """Where the operands of a node that only moves data would lie if it lay at `place`."""
    if node.op == "reshape":
        return [place.reshaped(graph.nodes[node.args[0]].shape)]
    if node.op == "transpose":
        return [place.transposed(np.argsort(node.attrs[0]).tolist())]
    parts: list[View | None] = []
    if node.op == "concatenate":
        (axis,), start = node.attrs, 0
        for operand in node.args:
            stop = start + graph.nodes[operand].shape[axis]
            parts.append(place.sliced(axis, start, stop))
            start = stop
    return parts


def assign_scratch(uses: Sequence[Sequence[Buffer]], alignment: int) -> int:
    """Give a place to each scratch buffer, given those in use at each moment; return the total.

    A tile's buffers take over each other's memory, which keeps the tile in the cache.
    """
    last_use = {buffer: moment for moment, buffers in enumerate(uses) for buffer in buffers}
    free: defaultdict[int, list[int]] = defaultdict(list)
    placed: set[Buffer] = set()
    end = 0
    for moment, buffers in enumerate(uses):
        scratch = [b for b in dict.fromkeys(buffers) if b.kind in ("shared", "tile")]
        for buffer in scratch:
            if buffer in placed:
                continue
            placed.add(buffer)
            if buffer.kind == "tile" and free[buffer.size]:
                buffer.place = free[buffer.size].pop()
            else:
                buffer.place, end = end, end + round_up(buffer.size, alignment)
        for buffer in scratch:
            if buffer.kind == "tile" and last_use[buffer] == moment:
                free[buffer.size].append(buffer.place)
    return end


def buffers_of(nest: Nest) -> list[Buffer]:
    steps = (*nest.term, *nest.body)
    return [step.access.buffer.root for step in steps if step.access and step.op != "random"]


def uses_of(items: Sequence[Nest | Repeat]) -> Iterator[list[Buffer]]:
    """The buffers in use at each moment."""
    for item in items:
        yield from (
            [buffers_of(item)]
            if isinstance(item, Nest)
            else [item.held, *uses_of(item.body), item.held]
        )
