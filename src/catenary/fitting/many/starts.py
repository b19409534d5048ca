"""The starts of many series: as given, or learned from a thorough search on a few."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from catenary.data.columns import column_names
from catenary.data.labelled import Labels
from catenary.data.series import Series
from catenary.fitting.many.job import Job
from catenary.fitting.many.result import Fits
from catenary.graph.primitives import Array
from catenary.training.lanes import solving, verdicts
from catenary.training.lanes.batch import Batch
from catenary.training.search import equivalents, evolution

_SAMPLE, _LEADERS, _MOST_STARTS = 16, 3, 6
_EFFORT = evolution.Effort(512, 48, 8, 1, 3)


def starts_for(job: Job, series: Series, labels: Labels, start: Any, entries: int) -> Array:
    """A row for each series, or for each series several to choose among."""
    layout = job.model.param_layout
    if start is None:
        learns = job.lacks_starts and job.suits_lanes
        rows = _learned(job, series, entries) if learns else job.start
        return np.broadcast_to(rows, (len(series), *rows.shape))
    if isinstance(start, Fits):
        start = start.arrays["params"][labels.positions_in(start.labels)].reshape(*labels.shape, -1)
    if not (isinstance(start, Mapping) or column_names(start)):
        rows = labels.for_each(start, (layout.count,), "start")
    else:
        rows = np.tile(job.start, (len(series), 1))
        for name in start:
            if name not in layout.arrays:
                raise ValueError(
                    f"The model has no {name!r}. Use its names: {list(layout.arrays)}."
                )
            array, positions = layout.arrays[name]
            given = labels.for_each(start[name], array.shape, f"The start of {name!r}")
            rows[:, positions] = given.reshape(len(rows), array.size, order="F")
    if (limits := layout.limits) is not None:
        outside: Any = ((rows < limits.low) | (rows > limits.high)).any(axis=0)
        if names := layout.names_where(outside):
            raise ValueError(f"start puts {names} out of bounds. Start within them.")
    return rows


def _learned(job: Job, series: Series, entries: int) -> Array:
    """The fewest rows of parameters from which the steps reach all the sample's minima."""
    first, (batches, leaders) = job.start, _sample(job, series, entries)
    known = ~job.model.param_layout.unknown

    def searched(batch: Batch, effort: evolution.Effort, seed: int) -> Array:
        start = np.broadcast_to(first, (len(batch), len(first)))
        found = evolution.lowest_minima(batch, start, effort, seed, known if known.any() else None)
        found["params"][:, 0] = equivalents.natural(batch, found["params"][:, 0], start, known)
        return found[:, 0]

    minima = [searched(batch, _EFFORT, job.seed) for batch in batches]
    if not minima:
        return first[None]
    found = np.concatenate(minima)
    # Series of mere noise have minima too, which would teach nothing.
    quality = np.isfinite(found["cost"]) * (
        1 + solving.is_sound(found) * (1 + (found["explained"] > 0.5))
    )
    if not quality.any():
        return first[None]
    good = quality == quality.max()
    ranked = found["params"][good][np.argsort(found["cost"][good])]
    # The sample's searches share their draws, and so may share a miss.
    surer = [searched(x, evolution.THOROUGH, job.seed + k + 1) for k, x in enumerate(leaders)]
    starts = np.vstack(
        [np.sort(ranked, axis=0)[len(ranked) // 2], ranked, *(x["params"] for x in surer)]
    )
    ends = [
        evolution.tried(x, np.broadcast_to(starts, (len(x), *starts.shape)), 25) for x in batches
    ]
    ended = np.concatenate(ends)[good]
    costs = evolution.costs_of(ended)
    lowest = np.where(solving.is_sound(ended), costs, np.inf).min(axis=1)
    goals = np.minimum(found["cost"][good], lowest)[:, None]
    reaches, chosen = costs <= goals + 1e-4 * abs(goals) + 1e-300, list[int]()
    while reaches.any() and len(chosen) < _MOST_STARTS:
        chosen.append(int(reaches.sum(axis=0).argmax()))
        reaches = reaches[~reaches[:, chosen[-1]]]
    return np.asarray(starts[chosen or [1]])


def _sample(job: Job, series: Series, entries: int) -> tuple[list[Batch], list[Batch]]:
    """The series whose targets have the lowest hashes, so that their order does not matter.

    Second come the first few of those again, each alone.
    """
    kept: list[tuple[Array, Batch]] = []
    for block in series.blocks(entries):
        batch = job.batch(block)[0]
        Y = np.nan_to_num(batch.arguments["y"].astype(float)).reshape(len(batch), -1)
        sums = np.einsum("ij,j->i", Y, np.cos(np.arange(Y.shape[1])))
        hashes = (sums.view(np.uint64) >> np.uint64(24)) * np.uint64(0x9E3779B97F4A7C15)
        usable = np.flatnonzero(~verdicts.is_constant(batch))
        usable = usable[np.argsort(hashes[usable])[:_SAMPLE]]
        kept.append((hashes[usable], batch.take(usable)))
        if len(everything := np.sort(np.concatenate([x for x, _ in kept]))):
            last = everything[:_SAMPLE][-1]
            kept = [(x[x <= last], some.take(np.flatnonzero(x <= last))) for x, some in kept]
        kept = [pair for pair in kept if len(pair[0])][:_SAMPLE]
    ranked = sorted((x, n, k) for n, (hashes, _) in enumerate(kept) for k, x in enumerate(hashes))
    leaders = [kept[n][1].take(slice(k, k + 1)) for _, n, k in ranked[:_LEADERS]]
    return [batch for _, batch in kept], leaders
