"""Learns starts for many series from a thorough search on a few."""

from __future__ import annotations

import numpy as np

from catenary.data.series import Series
from catenary.fitting.many.job import Job
from catenary.graph.primitives import Array
from catenary.training.lanes import solving, verdicts
from catenary.training.lanes.batch import Batch
from catenary.training.search import equivalents, evolution

_SAMPLE, _MOST_STARTS = 16, 6
_EFFORT = evolution.Effort(512, 48, 8, 1, 3)


def learned_starts(job: Job, series: Series, entries: int) -> Array:
    """The fewest rows of parameters from which the steps reach all the sample's minima."""
    first, batches = job.model.init(job.seed), _sample(job, series, entries)
    unknown, minima = job.model.param_layout.unknown, []
    for batch in batches:
        start = np.broadcast_to(first, (len(batch), len(first)))
        found = evolution.lowest_minima(
            batch, start, _EFFORT, job.seed, ~unknown if (~unknown).any() else None
        )[:, 0]
        found["params"] = equivalents.natural(batch, found["params"], start, ~unknown)
        minima.append(found)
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
    starts = np.vstack([np.sort(ranked, axis=0)[len(ranked) // 2], ranked])
    ends = [
        evolution.tried(x, np.broadcast_to(starts, (len(x), *starts.shape)), 15) for x in batches
    ]
    costs, goals = evolution.costs_of(np.concatenate(ends)[good]), found["cost"][good, None]
    reaches, chosen = costs <= goals + 1e-4 * abs(goals) + 1e-300, list[int]()
    while reaches.any() and len(chosen) < _MOST_STARTS:
        chosen.append(int(reaches.sum(axis=0).argmax()))
        reaches = reaches[~reaches[:, chosen[-1]]]
    return np.asarray(starts[chosen or [1]])


def _sample(job: Job, series: Series, entries: int) -> list[Batch]:
    """The series whose targets have the lowest hashes, so that their order does not matter."""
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
    return [batch for _, batch in kept]
