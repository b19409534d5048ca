"""What both engines offer: a graph made ready to run over rows, and to take training steps."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from catenary.engines.arrays.evaluator import Context, evaluate, program_of
from catenary.engines.shuffling import Shuffles
from catenary.engines.sparse import SparseRows
from catenary.engines.tied_rows import is_tied
from catenary.engines.work import work_of
from catenary.errors import SizeError
from catenary.graph.primitives import Array, Graph

# An array of any layout and real type, perhaps memory-mapped, or a sparse matrix in CSR form.
Rows: TypeAlias = Any

BLOCK_BYTES = 2**24

# glibc keeps freed memory up to twice the largest block that it has unmapped (see mallopt(3)).
# Without this one, each pass over a few thousand rows would fault in its temporaries afresh.
np.empty(BLOCK_BYTES // 4, np.uint8)


def is_ready(rows: Rows, dtype: np.dtype[Any]) -> bool:
    """Whether native code can read `rows` where they lie."""
    if not isinstance(rows, np.ndarray):
        return isinstance(rows, SparseRows)
    return bool(rows.dtype == dtype and rows.flags.c_contiguous and rows.flags.aligned)


def read_rows(rows: Rows, which: slice | Array, dtype: np.dtype[Any]) -> Array:
    """Some rows, as a contiguous array of `dtype`."""
    block = rows[which]
    if is_ready(block, dtype):
        return block if is_tied(block) else np.asarray(block)
    return np.array(block.toarray() if hasattr(block, "toarray") else block, dtype, order="C")


def check_order(order: Array | None, rows: int) -> None:
    if order is not None and len(order) and not 0 <= order.min() <= order.max() < rows:
        raise IndexError(f"A kernel was asked for a row outside its {rows}.")


def row_slices(count: int, size: int) -> Iterator[slice]:
    """Cuts `count` rows into blocks of `size`."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


class NoiseKey(NamedTuple):
    """What random numbers are keyed by."""

    seed: int = 0
    step: int = 0
    first_row: int = 0


class Steps(NamedTuple):
    """Consecutive training steps.

    Step `k` takes `counts[k]` rows from `starts[k]` on in `order`, or in the data itself if that
    is None. `table[k]` holds the update's shared arguments. With `shuffles`, the starts count
    through one shuffle of those rows after another, and no step spans two.
    """

    order: Array | None
    starts: Array
    counts: Array
    table: Array
    noise: NoiseKey
    shuffles: Shuffles | None = None

    def part(self, first: int, count: int) -> Steps:
        starts, counts, table = (x[first : first + count] for x in self[1:4])
        noise = NoiseKey(self.noise.seed, self.noise.step + first)
        return Steps(self.order, starts, counts, table, noise, self.shuffles)

    def listed(self) -> Steps:
        """The same steps, with an order that has just their rows."""
        starts = np.cumsum(self.counts) - self.counts
        places = np.arange(self.counts.sum()) + np.repeat(self.starts - starts, self.counts)
        places = places if self.shuffles is None else self.shuffles.at(places)
        order = places if self.order is None else self.order[places]
        return self._replace(order=order, starts=starts, shuffles=None)


class Kernel(ABC):
    """A graph in one precision.

    A shared output must be a sum over the examples, or linear in such sums: blocks of rows are run
    apart, and their shared outputs are added.

    For training, the graph's first input is the parameters, and its outputs are the gradient and
    the cost. `update` is then a graph of scalars in which each parameter is an "example". It takes
    the gradient, the state (parameters first), further per-parameter values and a row of the
    steps' table, and gives the new state.
    """

    sparse: Collection[int] = ()  # the inputs that are read as `SparseRows`

    def __init__(self, graph: Graph, dtype: np.dtype[Any], update: Graph | None) -> None:
        self.graph, self.dtype, self.update = graph, dtype, update
        self.work = work_of(graph)

    def __call__(
        self, arguments: Sequence[Rows], order: Array | None = None, noise: NoiseKey | None = None
    ) -> list[Array]:
        """The outputs for all rows, or for the rows listed in `order`."""
        arguments, rows = self._checked(arguments, order)
        rows = rows if order is None else len(order)
        seed, step, _ = noise or NoiseKey()
        outputs = [
            np.empty((rows, *node.shape), self.dtype) if node.varying else np.zeros(node.shape)
            for node in self.graph.results
        ]
        for block in row_slices(rows, self._block_rows(arguments, order)):
            inputs = self._read(arguments, block if order is None else order[block])
            places = [
                out[block] if node.varying else out
                for node, out in zip(self.graph.results, outputs, strict=True)
            ]
            self._run(inputs, places, block.stop - block.start, NoiseKey(seed, step, block.start))
        with np.errstate(over="ignore"):
            return [out.astype(self.dtype, copy=False) for out in outputs]

    def fill(self, out: Array, arguments: Sequence[Rows]) -> None:
        """For a graph with one output, which is per-example: write that into `out`."""
        out[...] = self(arguments)[0]

    def of_params(
        self, others: Sequence[Rows], order: Array | None = None
    ) -> Callable[[Array], list[Array]]:
        """For many calls that differ only in the first argument. The others must not change."""
        stand_in = np.empty(self.graph.inputs[0].shape, self.dtype)
        arguments, rows = self._checked([stand_in, *others], order)
        rows = rows if order is None else len(order)
        if not 0 < rows <= self._block_rows(arguments, order):
            return lambda params: self([params, *others], order)
        inputs = self._read(arguments, slice(None) if order is None else order)
        return self._on_block(inputs[1:], rows)

    def _on_block(self, others: list[Array], rows: int) -> Callable[[Array], list[Array]]:
        """As `of_params`, for rows that have been checked and read."""
        return lambda params: self([params, *others])

    def training(
        self, arguments: Sequence[Rows], state: list[Array], fixed: Sequence[Array]
    ) -> Callable[[Steps], Array]:
        """A function that takes steps, changing `state` in place, and gives each one's summed cost.

        `arguments` are the graph's, without the parameters. Those that are ready for native code
        may be rewritten between calls.
        """
        return functools.partial(self._train, arguments, state, fixed)

    def _train(
        self, arguments: Sequence[Rows], state: list[Array], fixed: Sequence[Array], steps: Steps
    ) -> Array:
        assert self.update is not None
        steps = steps if steps.shuffles is None else steps.listed()
        costs = np.empty(len(steps.starts))
        context = Context(np, self.dtype, len(state[0]))
        for k, (start, count) in enumerate(zip(steps.starts, steps.counts, strict=True)):
            batch = slice(start, start + count)
            noise = NoiseKey(steps.noise.seed, steps.noise.step + k)
            if steps.order is not None:
                gradient, costs[k] = self([state[0], *arguments], steps.order[batch], noise)
            else:
                inputs = zip(self.graph.inputs, [state[0], *arguments], strict=True)
                whole = [not node.varying or x.shape[0] == count for node, x in inputs]
                rows = None if all(whole) else np.arange(start, start + count)
                gradient, costs[k] = self([state[0], *arguments], rows, noise)
            row = steps.table[k].astype(self.dtype)
            updated = evaluate(self.update, [gradient, *state, *fixed, *row], context)
            for old, new in zip(state, [x.copy() for x in updated], strict=True):
                old[:] = new
        return costs

    def _checked(self, arguments: Sequence[Rows], order: Array | None) -> tuple[list[Rows], int]:
        """The arguments with the shared ones made ready, and how many rows they have."""
        checked, counts = [], set()
        for node, x in zip(self.graph.inputs, arguments, strict=True):
            if node.varying:
                counts.add(x.shape[0])
            elif not is_ready(x, self.dtype):
                x = np.array(x, self.dtype, order="C")
            if x.shape[node.varying :] != node.shape:
                raise SizeError(f"A kernel expected shape {node.shape}, but got {x.shape}.")
            checked.append(x)
        if self.sparse and isinstance(arguments[1], np.ndarray):
            raise SizeError("A kernel for a sparse matrix was given dense rows.")
        if len(counts) != 1:
            raise SizeError(f"A kernel's arguments must have one row count, not {sorted(counts)}.")
        check_order(order, rows := counts.pop())
        return checked, rows

    def _read(self, arguments: Sequence[Rows], which: slice | Array) -> list[Rows]:
        readers = [SparseRows if k in self.sparse else read_rows for k in range(len(arguments))]
        return [
            read(x, which, self.dtype) if node.varying else x
            for node, x, read in zip(self.graph.inputs, arguments, readers, strict=True)
        ]

    @abstractmethod
    def _block_rows(self, arguments: Sequence[Rows], order: Array | None) -> int:
        """How many rows to run at once."""

    @abstractmethod
    def _run(self, inputs: list[Array], outputs: list[Array], rows: int, noise: NoiseKey) -> None:
        """Fill the per-example outputs, and add to the shared ones."""


class NumpyKernel(Kernel):
    """The plain twin of the native engine."""

    @np.errstate(all="ignore")
    def _on_block(self, others: list[Array], rows: int) -> Callable[[Array], list[Array]]:
        run = program_of(self.graph).of_first(Context(np, self.dtype, rows), others)
        return functools.partial(self._copied, run)

    @np.errstate(all="ignore")
    def _copied(self, run: Callable[[Array], list[Array]], params: Array) -> list[Array]:
        """An output may be a view of an argument, or of what the next call needs too."""
        return [np.array(x, order="C") for x in run(np.asarray(params, self.dtype))]

    def _block_rows(self, arguments: Sequence[Rows], order: Array | None) -> int:
        return max(1, BLOCK_BYTES // (8 * (self.work.entries + self.work.copies) + 8))

    def _run(self, inputs: list[Array], outputs: list[Array], rows: int, noise: NoiseKey) -> None:
        results = evaluate(self.graph, inputs, Context(np, self.dtype, rows, None, *noise))
        with np.errstate(all="ignore"):
            for node, out, result in zip(self.graph.results, outputs, results, strict=True):
                out[...] = result if node.varying else out + result
