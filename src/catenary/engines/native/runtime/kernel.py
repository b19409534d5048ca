"""The native engine's side of the `Kernel` interface: checks arrays and hands them to code."""

from __future__ import annotations

import array
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.engines.cores import Team, permitted_cores, team_for_steps, threads_for_rows
from catenary.engines.guard import natively
from catenary.engines.kernel import (
    BLOCK_BYTES,
    Kernel,
    NoiseKey,
    NumpyKernel,
    Rows,
    Steps,
    check_order,
    is_ready,
    row_slices,
)
from catenary.engines.native.codegen.conventions import WORDS_PER_PART
from catenary.engines.native.codegen.target import Processor
from catenary.engines.native.runtime.arrays import addresses_of
from catenary.engines.native.runtime.compiler import Compiled, compiled, tile_rows
from catenary.engines.native.runtime.jit import current_target
from catenary.engines.native.runtime.pacing import Pacer, pacer_of
from catenary.engines.native.runtime.pool import BELL, Scratch, run_together
from catenary.engines.shuffling import KEYS, MOST_ROWS
from catenary.engines.work import work_of
from catenary.errors import SizeError
from catenary.graph.primitives import Array, Graph
from catenary.graph.sparsity import sparse_values

_CALL_SECONDS = 0.04  # a native call returns about this often, so that Ctrl-C is prompt
_PARAMETER_SECONDS = 2e-9  # to read and update one, in main memory
_BRIEF_SECONDS = 6e-5  # work that is done before a helper would wake
_STEP_SECONDS = 0.12  # a longer step is taken in several calls
# Where parts are cheap, more of them even out a helper's late start.
_PARTS_PER_THREAD = 4
_SMALL_PART_BYTES = 2**17
_NO_NOISE, _ZERO = NoiseKey(), np.zeros(1, np.int64)


def native_kernel(
    graph: Graph,
    dtype: np.dtype[Any],
    update: Graph | None,
    rows: int,
    threads: int | None,
    tile_for: int | None = None,
) -> NativeKernel:
    work = work_of(graph)
    team = (
        team_for_steps(work, rows, threads or permitted_cores())
        if update
        else Team(threads_for_rows(work, rows, threads))
    )
    return _kept(graph, dtype, update, rows, team, tile_for, current_target())


class _Plan(NamedTuple):
    """How some number of training steps, of some size, are cut into calls."""

    code: Compiled
    pacer: Pacer
    per_call: int
    scratch_bytes: int


class NativeKernel(Kernel):
    """Its code is compiled on first use. If that fails, the array evaluator runs the graph."""

    def __init__(
        self,
        graph: Graph,
        dtype: np.dtype[Any],
        update: Graph | None,
        rows: int,
        team: Team,
        tile_for: int | None,
        target: Processor,
    ) -> None:
        super().__init__(graph, dtype, update)
        self.threads, self._cores = team.threads, min(team.threads, permitted_cores())
        self._sharded_rows = rows if team.sharded else 0
        sharing = (tile_for, 1) if tile_for else (rows, self.threads)
        self._tile = tile_rows(self.work, dtype.itemsize, *sharing)
        self._target = target
        self._row_bytes = dtype.itemsize * self.work.inputs + 1
        self.sparse = sparse_values(graph)

    def __call__(
        self, arguments: Sequence[Rows], order: Array | None = None, noise: NoiseKey | None = None
    ) -> list[Array]:
        outputs = natively(super().__call__, arguments, order, noise)
        if outputs is None:
            return NumpyKernel(self.graph, self.dtype, self.update)(arguments, order, noise)
        return outputs

    def fill(self, out: Array, arguments: Sequence[Rows]) -> None:
        checked, rows = self._checked(arguments, None)
        (node,) = self.graph.results
        fits = node.varying and out.shape == (rows, *node.shape) and out.flags.writeable
        if not (fits and is_ready(out, self.dtype) and natively(self._fill, out, checked)):
            super().fill(out, arguments)

    def _fill(self, out: Array, arguments: Sequence[Rows]) -> bool:
        for block in row_slices(len(out), self._block_rows(arguments, None)):
            place = out[block]
            self._run(self._read(arguments, block), [place], len(place), _NO_NOISE)
        return True

    @functools.cached_property
    def _code(self) -> Compiled:
        return compiled(self.graph, None, self.dtype.itemsize, self._tile, self._target)

    def _training_code(self, batch: int) -> Compiled:
        if batch > self._sharded_rows:
            return compiled(self.graph, self.update, self.dtype.itemsize, self._tile, self._target)
        recipe = self.graph, self.update, self.dtype.itemsize, self._sharded_rows, self._target
        return compiled(*recipe, self.threads)

    def _rows_in(self, seconds: float) -> int:
        per_row = self.work.native_seconds * self.dtype.itemsize / 8
        return int(seconds * self.threads / per_row)

    def _all_ready(self, arguments: Sequence[Rows]) -> bool:
        return all(is_ready(x, self.dtype) for x in arguments)

    def _block_rows(self, arguments: Sequence[Rows], order: Array | None) -> int:
        # Each call's sums are added up here, so large ones want few calls.
        seconds = _STEP_SECONDS if self.work.sums > 2**18 else _CALL_SECONDS
        rows = min(self._rows_in(seconds), 2**20)  # float32 sums drift over more rows
        if order is not None or not self._all_ready(arguments):
            rows = min(rows, BLOCK_BYTES // self._row_bytes)
        round_of_tiles = self._tile * self.threads
        return max(rows - rows % round_of_tiles, round_of_tiles)

    def _run(self, inputs: list[Array], outputs: list[Array], rows: int, noise: NoiseKey) -> None:
        code, parts = self._code, 1
        if self.threads > 1:
            small = code.own_scratch * self.dtype.itemsize <= _SMALL_PART_BYTES
            tiles = -(-rows // (self.threads * (_PARTS_PER_THREAD if small else 1) * code.tile))
            parts = -(-rows // (tiles * code.tile))
        steps = Steps(None, _ZERO, np.array([rows], np.int64), _ZERO, noise)
        with Scratch(parts * code.own_scratch * self.dtype.itemsize) as memory:
            _launch(code, min(self.threads, parts), parts, steps, memory, None, inputs + outputs)
            for node, out, place in zip(self.graph.results, outputs, code.places, strict=True):
                if not node.varying:
                    sums = memory.view(self.dtype).reshape(parts, -1)[:, place : place + node.size]
                    with np.errstate(all="ignore"):
                        out += sums.sum(axis=0).reshape(node.shape)

    def training(
        self, arguments: Sequence[Rows], state: list[Array], fixed: Sequence[Array]
    ) -> Callable[[Steps], Array]:
        arguments, rows = self._checked([state[0], *arguments], None)
        self._check_state([*state, *fixed])
        ready, updated = self._all_ready(arguments), [None, None, *state, *fixed]
        inputs, plans = arguments, dict[tuple[int, int], _Plan | None]()
        if not ready and rows * self._row_bytes <= BLOCK_BYTES:
            ready = self._all_ready(inputs := self._read(arguments, slice(None)))

        def train(steps: Steps) -> Array:
            self._check_steps(rows, steps)
            total = len(steps.counts)
            size = int(steps.counts[steps.counts.argmax()]), total
            if (
                plan := plans.get(size) or plans.setdefault(size, self._plan(*size, ready))
            ) is None:
                return self._train(arguments[1:], state, fixed, steps)
            costs, first = np.empty(total, self.dtype), 0
            while first < total:
                threads, count = plan.pacer.next_call(min(plan.per_call, total - first))
                some = steps if count == total else steps.part(first, count)
                data, some = (inputs, some) if ready else self._converted(inputs, some)
                with Scratch(plan.scratch_bytes) as memory:
                    began, own = time.perf_counter(), costs[first : first + count]
                    _launch(plan.code, threads, self.threads, some, memory, own, [*data, *updated])
                    plan.pacer.record(threads, count, time.perf_counter() - began)
                first += count
            return costs

        return train

    def _plan(self, batch: int, steps: int, ready: bool) -> _Plan | None:
        """None where one step is too large for one call, or native code cannot run."""
        in_memory = batch * self._row_bytes <= 4 * BLOCK_BYTES
        brief = batch <= max(self._rows_in(_STEP_SECONDS), self._tile * self.threads)
        code = natively(self._training_code, batch) if brief and (ready or in_memory) else None
        if code is None:
            return None
        is_brief = steps * self._step_seconds(batch) < _BRIEF_SECONDS
        pacer = pacer_of(code.library.address, batch, 1 if is_brief else self.threads)
        scratch = code.shared_scratch + self.threads * code.own_scratch
        return _Plan(code, pacer, self._steps_per_call(batch, ready), scratch * self.dtype.itemsize)

    def _step_seconds(self, batch: int) -> float:
        seconds = batch * self.work.native_seconds + self.work.sums * _PARAMETER_SECONDS
        return seconds * self.dtype.itemsize / 8

    def _steps_per_call(self, batch: int, ready: bool) -> int:
        steps = int(_CALL_SECONDS * self._cores / self._step_seconds(batch))
        return max(1, steps if ready else min(steps, BLOCK_BYTES // self._row_bytes // batch))

    def _converted(self, arguments: Sequence[Rows], steps: Steps) -> tuple[list[Array], Steps]:
        """Just the rows of these steps, in a form that native code reads."""
        listed = steps.listed()
        assert listed.order is not None
        return self._read(arguments, listed.order), listed._replace(order=None)

    @functools.cached_property
    def _update_inputs(self) -> tuple[int, int]:
        """How many arrays the update takes beside the gradient, and how many numbers."""
        assert self.update is not None
        arrays = sum(node.varying for node in self.update.inputs)
        return arrays - 1, len(self.update.inputs) - arrays

    def _check_state(self, per_parameter: list[Array]) -> None:
        assert self.update is not None
        if not (
            len(per_parameter) == self._update_inputs[0]
            and self._all_ready(per_parameter)
            and all(x.shape == self.graph.inputs[0].shape for x in per_parameter)
            and all(x.flags.writeable for x in per_parameter[: len(self.update.outputs)])
        ):
            raise SizeError("The trainer's state does not fit the kernel.")

    def _check_steps(self, rows: int, steps: Steps) -> None:
        order, starts, counts, table = steps[:4]
        check_order(order, rows)
        indices = (starts, counts) if order is None else (order, starts, counts)
        if not (
            all(is_ready(x, _ZERO.dtype) and x.ndim == 1 for x in indices)
            and is_ready(table, self.dtype)
            and table.shape == (len(starts), self._update_inputs[1])
            and starts.shape == counts.shape
            and _stay_within(steps, rows if order is None else len(order))
        ):
            raise SizeError("The trainer's steps do not fit the kernel.")


_kept = functools.lru_cache(maxsize=32)(NativeKernel)  # a kernel has no state


def _stay_within(steps: Steps, listed: int) -> bool:
    """Whether every step has rows, and all lie among the `listed`."""
    starts, epochs = steps.starts, 1
    if steps.shuffles is not None:
        length, keys = steps.shuffles
        is_sound = is_ready(keys, np.dtype(np.int32)) and keys.shape[1:] == (KEYS,)
        if not (is_sound and 0 < length == listed <= MOST_ROWS):
            return False
        starts, epochs = starts % listed, len(keys)
    lone = 0 if len(starts) == 1 else ...  # scalars are several times as quick
    places, starts, counts = steps.starts[lone], starts[lone], steps.counts[lone]
    outside = (places < 0) | (places >= epochs * listed) | (counts < 1) | (counts > listed - starts)
    return not np.count_nonzero(outside)


def _launch(
    code: Compiled,
    threads: int,
    parts: int,
    steps: Steps,
    scratch: Array,
    costs: Array | None,
    arrays: Sequence[Array | None],
) -> None:
    counters = np.zeros(parts * WORDS_PER_PART, np.int64)
    listed, keys = steps.shuffles or (0, None)
    numbers = parts, len(steps.starts), *steps.noise, listed, int(BELL[0])
    lists = steps.starts, steps.counts, steps.order, keys, steps.table
    held = [BELL, counters, scratch, *lists, costs, *arrays]
    frame = array.array("q", [*numbers, *addresses_of(held)])  # as `CallFrame` reads it
    address = frame.buffer_info()[0]
    if threads == 1:
        code.run(address, 0)
        return

    def job(me: int, _alive: object = (frame, counters, held)) -> None:
        code.run(address, me * parts // threads)

    run_together(job, threads)
    held.clear()  # the work is done: a late helper reads only the frame, bell and counters
