"""The native engine's side of the `Kernel` interface: checks arrays and hands them to code."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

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
    is_ready,
)
from catenary.engines.native.codegen.frame import CallFrame
from catenary.engines.native.codegen.teamwork import WORDS_PER_PART
from catenary.engines.native.runtime.arrays import address_of
from catenary.engines.native.runtime.compiler import Compiled, compiled, tile_rows
from catenary.engines.native.runtime.jit import current_target
from catenary.engines.native.runtime.pacing import pacer_of
from catenary.engines.native.runtime.pool import BELL, run_together, scratch_memory
from catenary.engines.shuffling import KEYS, MOST_ROWS
from catenary.errors import SizeError
from catenary.graph.primitives import Array, Graph
from catenary.graph.sparsity import sparse_values

_CALL_SECONDS = 0.04  # a native call returns about this often, so that Ctrl-C is prompt
_PARAMETER_SECONDS = 2e-9  # to read and update one, in main memory
_STEP_SECONDS = 0.12  # a longer step is taken in several calls
# Where parts are cheap, more of them even out a helper's late start.
_PARTS_PER_THREAD = 4
_SMALL_PART_BYTES = 2**17


class NativeKernel(Kernel):
    """Its code is compiled on first use. If that fails, the array evaluator runs the graph."""

    def __init__(
        self,
        graph: Graph,
        dtype: np.dtype[Any],
        update: Graph | None,
        rows: int,
        threads: int | None,
        tile_for: int | None = None,
    ) -> None:
        super().__init__(graph, dtype, update)
        self.threads, sharded = (
            team_for_steps(self.work, rows, threads)
            if update
            else Team(threads_for_rows(self.work, rows, threads))
        )
        self._cores = min(self.threads, permitted_cores()) if threads else self.threads
        self._sharded_rows = rows if sharded else 0
        sharing = (tile_for, 1) if tile_for else (rows, self.threads)
        self._tile = tile_rows(self.work, dtype.itemsize, *sharing)
        self._target = current_target()
        self._row_bytes = dtype.itemsize * self.work.inputs + 1
        self.sparse = sparse_values(graph)

    def __call__(
        self, arguments: Sequence[Rows], order: Array | None = None, noise: NoiseKey | None = None
    ) -> list[Array]:
        outputs = natively(super().__call__, arguments, order, noise)
        if outputs is None:
            return NumpyKernel(self.graph, self.dtype, self.update)(arguments, order, noise)
        return outputs

    def _code(self, update: Graph | None) -> Compiled:
        return compiled(self.graph, update, self.dtype.itemsize, self._tile, self._target)

    def _training_code(self, batch: int) -> Compiled:
        if batch > self._sharded_rows:
            return self._code(self.update)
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
        code = self._code(None)
        small = self.threads > 1 and code.own_scratch * self.dtype.itemsize <= _SMALL_PART_BYTES
        each = (
            -(-rows // (self.threads * (_PARTS_PER_THREAD if small else 1) * code.tile)) * code.tile
        )
        parts = -(-rows // each)
        steps = Steps(None, np.zeros(1, np.int64), np.array([rows], np.int64), np.empty(0), noise)
        with scratch_memory(parts * code.own_scratch * self.dtype.itemsize) as memory:
            _launch(code, min(self.threads, parts), parts, steps, memory, None, [*inputs, *outputs])
            scratch = memory.view(self.dtype).reshape(parts, -1)
            for node, out, place in zip(self.graph.results, outputs, code.places, strict=True):
                if not node.varying:
                    with np.errstate(all="ignore"):
                        out += scratch[:, place : place + node.size].sum(axis=0).reshape(node.shape)

    def train(
        self, arguments: Sequence[Rows], state: list[Array], fixed: Sequence[Array], steps: Steps
    ) -> Array:
        arguments, rows = self._checked([state[0], *arguments], steps.order)
        self._check_steps(rows, [*state, *fixed], steps)
        if not self._all_ready(arguments) and rows * self._row_bytes <= BLOCK_BYTES:
            arguments = self._read(arguments, slice(None))
        batch, ready = int(steps.counts.max()), self._all_ready(arguments)
        in_memory = batch * self._row_bytes <= 4 * BLOCK_BYTES
        brief = batch <= max(self._rows_in(_STEP_SECONDS), self._tile * self.threads)
        code = natively(self._training_code, batch) if brief and (ready or in_memory) else None
        if code is None:
            return super().train(arguments[1:], state, fixed, steps)
        per_call = self._steps_per_call(batch, ready)
        costs = np.empty(len(steps.starts), self.dtype)
        table = np.ascontiguousarray(steps.table, self.dtype)
        parts, first = self.threads, 0
        pacer = pacer_of(code.library.address, batch, parts)
        scratch_bytes = (code.shared_scratch + parts * code.own_scratch) * self.dtype.itemsize
        while first < len(costs):
            threads, count = pacer.next_call(min(per_call, len(costs) - first))
            these = slice(first, first + count)
            noise = NoiseKey(steps.noise.seed, steps.noise.step + first)
            starts, counts = steps.starts[these], steps.counts[these]
            some = steps._replace(starts=starts, counts=counts, table=table[these], noise=noise)
            inputs, some = (arguments, some) if ready else self._converted(arguments, some)
            arrays = [*inputs, None, None, *state, *fixed]
            with scratch_memory(scratch_bytes) as memory:
                began = time.perf_counter()
                _launch(code, threads, parts, some, memory, costs[these], arrays)
                pacer.record(threads, count, time.perf_counter() - began)
            first += count
        return costs.astype(np.float64)

    def _steps_per_call(self, batch: int, ready: bool) -> int:
        seconds = batch * self.work.native_seconds + self.work.sums * _PARAMETER_SECONDS
        steps = int(_CALL_SECONDS * self._cores / (seconds * self.dtype.itemsize / 8))
        return max(1, steps if ready else min(steps, BLOCK_BYTES // self._row_bytes // batch))

    def _converted(self, arguments: Sequence[Rows], steps: Steps) -> tuple[list[Array], Steps]:
        """Just the rows of these steps, in a form that native code reads."""
        listed = steps.listed()
        assert listed.order is not None
        return self._read(arguments, listed.order), listed._replace(order=None)

    def _check_steps(self, rows: int, per_parameter: list[Array], steps: Steps) -> None:
        assert self.update is not None
        arrays = sum(node.varying for node in self.update.inputs) - 1
        listed = rows if steps.order is None else len(steps.order)
        indices = [x for x in (steps.order, steps.starts, steps.counts) if x is not None]
        if not (
            len(per_parameter) == arrays
            and self._all_ready(per_parameter)
            and all(x.shape == self.graph.inputs[0].shape for x in per_parameter)
            and all(x.flags.writeable for x in per_parameter[: len(self.update.outputs)])
            and all(is_ready(x, np.dtype(np.int64)) and x.ndim == 1 for x in indices)
            and steps.table.shape == (len(steps.starts), len(self.update.inputs) - arrays - 1)
            and steps.starts.shape == steps.counts.shape
            and _stay_within(steps, listed)
        ):
            raise SizeError("The trainer's state or steps do not fit the kernel.")


def _stay_within(steps: Steps, listed: int) -> bool:
    """Whether every step has rows, and all lie among the `listed`."""
    starts, epochs = steps.starts, 1
    if steps.shuffles is not None:
        length, keys = steps.shuffles
        is_sound = is_ready(keys, np.dtype(np.int32)) and keys.shape[1:] == (KEYS,)
        if not (is_sound and 0 < length == listed <= MOST_ROWS):
            return False
        starts, epochs = starts % listed, len(keys)
    within = (steps.starts >= 0) & (steps.starts < epochs * listed)
    return bool((within & (steps.counts > 0) & (steps.counts <= listed - starts)).all())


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
    held = [*CallFrame(*numbers, BELL, counters, scratch, *lists, costs), *arrays]
    frame = np.array(
        [address_of(x) if isinstance(x, np.ndarray) else int(x or 0) for x in held], np.int64
    )
    address = address_of(frame)

    def job(me: int, _alive: object = (frame, counters, held)) -> None:
        code.run(address, me * parts // threads)

    run_together(job, threads)
    held.clear()  # the work is done: a late helper reads only the frame, bell and counters
