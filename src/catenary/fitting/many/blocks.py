"""Takes all the series through their solver, a block at a time."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from catenary.data.series import (
    Block,
    Series,
    series_per_block,
)
from catenary.engines.cores import permitted_cores
from catenary.fitting.many import independent, one_by_one
from catenary.fitting.many.job import NO_SERIES, Job
from catenary.fitting.many.shared import GlobalFit
from catenary.graph.primitives import Array
from catenary.models.structure import structure_of
from catenary.training.lanes.batch import Batch
from catenary.training.lanes.solving import record_type
from catenary.training.lanes.verdicts import Verdict
from catenary.training.progress import ProgressBar

Result = TypeVar("Result")

_FEW_BLOCKS = 6
_IN_DOUBT = [*range(Verdict.PATTERN, Verdict.EMPTY), Verdict.UNDEFINED]


def independent_fits(
    job: Job, series: Series, starts: Array, entries: int, targets: int, bar: ProgressBar
) -> Array:
    """Threads take whole blocks. Work on single series stays here, where Ctrl-C is heard."""
    found, done = np.empty(len(series), record_type(job.model.param_size.dim, targets)), 0
    in_lanes, scales = job.suits_lanes, structure_of(job.model).is_network and not job.exact_start
    whole = len(series) // series_per_block(entries, series.points)
    threads = (
        (job.threads or permitted_cores()) if in_lanes and not scales and whole > _FEW_BLOCKS else 1
    )

    def solved(job: Job, block: Block) -> tuple[Block, Batch, Array, Any]:
        (batch, invalid), careful = job.batch(block), NO_SERIES
        place = found[block.positions] if isinstance(block.positions, slice) else None
        if not in_lanes:
            return block, batch, invalid, np.arange(len(batch))
        if scales:
            records = one_by_one.solved_networks(job, batch)
        else:
            records, careful = independent.solved(job, batch, starts[block.positions], place)
        if records is not place:
            found[block.positions] = records
        return block, batch, invalid, careful

    def results(blocks: Iterator[Block]) -> Iterator[tuple[Block, Batch, Array, Any]]:
        """The first block compiles the code for all. Few blocks leave the threads to the kernel."""
        for block in blocks:
            yield solved(job, block)
            if threads > 1:
                alone = functools.partial(solved, replace(job, threads=1))
                yield from _in_threads(alone, blocks, threads)

    # A variable that held the generator would keep its threads alive with a traceback.
    for block, batch, invalid, careful in results(series.blocks(entries)):
        if len(invalid) or len(careful):
            positions, firsts = np.r_[block.positions], starts[block.positions]
            records, firsts = found[positions], firsts[:, 0] if firsts.ndim == 3 else firsts
            for count, k in enumerate(careful.tolist()):
                if in_lanes:
                    one_by_one.improve(job, batch, records, k, firsts[k])
                else:
                    records[k] = one_by_one.solved(job, batch, firsts, k)[0]
                bar.show(done + len(batch) - len(careful) + count, {})
            records["verdict"][invalid] = Verdict.INVALID
            found[positions] = records
        bar.show(done := done + len(batch), {})
    return found


def _in_threads(
    work: Callable[[Any], Result], items: Iterable[Any], threads: int
) -> Iterator[Result]:
    """As `map`, a few items ahead."""
    waiting = deque[Future[Result]]()
    pool = ThreadPoolExecutor(threads, "catenary")
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def global_fit(
    job: Job, series: Series, starts: Array, entries: int, shared: Array, bar: ProgressBar
) -> tuple[Array, dict[str, tuple[Array, Array]]]:
    """From the given start, and from separate fits if there is none or it ends in doubt."""

    def attempt(rows: Array) -> tuple[Array, Array, float]:
        fit = GlobalFit(job, series, entries, shared)
        found = fit.solved(rows, lambda: bar.show(0, {}))
        return found, fit.errors, float(np.sum((found["cost"] * found["weight"])[fit.active]))

    best = None if starts.ndim == 3 else attempt(starts)
    if best is None or (job.searches and np.isin(best[0]["verdict"], _IN_DOUBT).any()):
        apart = independent_fits(job, series, starts, entries, job.model.output_size.dim, bar)
        good = apart["verdict"] <= max(Verdict.PATTERN, apart["verdict"].min())
        rows = apart["params"].copy()
        usual = np.median(rows[good], axis=0)
        rows[~good] = usual
        rows = np.where(np.isnan(rows), job.start, rows)
        other = attempt(rows)
        failed = [
            np.count_nonzero(x[0]["verdict"] >= Verdict.EMPTY) for x in (best or other, other)
        ]
        if best is None or (failed[1], other[2] + 1e-9 * abs(other[2])) < (failed[0], best[2]):
            best = other
    found, errors, _ = best
    params, spread = np.full((2, len(shared)), np.nan)
    if (fitted := found["verdict"] < Verdict.EMPTY).any():
        params, spread[shared] = found["params"][fitted.argmax()].copy(), errors
    layout = job.model.param_layout
    values, errors_by_name = layout.unpack(params), layout.unpack(spread)
    names = layout.names_where(shared)
    return found, {x: (np.asarray(values[x]), np.asarray(errors_by_name[x])) for x in names}
