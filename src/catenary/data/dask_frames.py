"""Turns Dask frames into arrays whose rows stay paired.

After a merge or a shuffle, the order of a partition's rows changes from one computation to the
next. `X` and `y` agree only if they come from the same tasks, in the same computation.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np

from catenary.data.indexes import different_orders, pandas_index
from catenary.engines.dask_arrays import is_dask, is_dask_frame
from catenary.errors import DataError

# The names of the tasks that give rows in their order of arrival.
_UNORDERED = ("diskshuffle-", "p2pshuffle-", "hashjoinp2p-")
# Dask's expressions that give the same rows however they are optimized.
_REPEATABLE = frozenset({"ReadParquet", "Elemwise", "Filter"})


class _IndexSummary(NamedTuple):
    """A partition's index. `labels` sums its hashes, and `order` each hash times its position."""

    length: int
    labels: int
    order: int
    is_rising: bool


def in_step(given: dict[str, Any]) -> tuple[Any, ...]:
    """The values, with arrays for Dask frames. Raises `DataError` if rows cannot be paired."""
    partitions = {name: _partitions(x) for name, x in given.items() if is_dask_frame(x)}
    tasks = {name: list(map(dask.delayed(_summarize), x)) for name, x in partitions.items()}
    (summaries,) = dask.compute(tasks, optimize_graph=False)
    arrays = {name: _as_array(given[name], x, summaries[name]) for name, x in partitions.items()}

    shuffles = {}
    for name, x in (given | arrays).items():
        is_sorted = name in arrays and given[name].known_divisions
        if is_sorted and all(part.is_rising for part in summaries[name]):
            shuffles[name] = set[str]()  # sorted by distinct labels, so in one order only
        elif isinstance(x, list | tuple) or len(getattr(x, "shape", ())):
            shuffles[name] = _shuffles(x)
        if pandas_index(x) is not None:
            summaries[name] = [_summarize(x)]
    for first, second in itertools.combinations(shuffles, 2):
        if shuffles[first] != shuffles[second]:
            raise DataError(
                f"The rows of {first} and {second} cannot be paired: they do not come from the "
                "same Dask merge or shuffle, whose order changes each time it is computed. Pass "
                "columns of one Dask frame, not arrays made from them, or persist() the frame "
                "before taking them."
            )
    digests = {name: _digest(x) for name, x in summaries.items()}
    for first, second in itertools.combinations(digests, 2):
        if digests[first][:2] == digests[second][:2] and digests[first] != digests[second]:
            raise different_orders(first, second)
    return tuple((given | arrays).values())


def _partitions(frame: Any) -> list[Any]:
    """Optimizing gives each frame a merge of its own, so it is kept for plain reads of columns."""
    kinds = ({kind.__name__ for kind in type(step).__mro__} for step in frame.expr.walk())
    return list(frame.to_delayed(optimize_graph=all(names & _REPEATABLE for names in kinds)))


def _summarize(partition: Any) -> _IndexSummary:
    from pandas.util import hash_pandas_object

    index = getattr(partition, "index", partition)
    hashes = np.asarray(hash_pandas_object(index, index=False))
    order = hashes @ np.arange(len(index), dtype=np.uint64)
    is_rising = index.is_monotonic_increasing and index.is_unique
    return _IndexSummary(len(index), int(hashes.sum()), int(order), is_rising)


def _digest(parts: list[_IndexSummary]) -> tuple[int, int, int]:
    """The length, the labels and the order of a whole index, however it is partitioned."""
    length = labels = order = 0
    for part in parts:
        order += part.order + length * part.labels
        length, labels = length + part.length, labels + part.labels
    return length, labels % 2**64, order % 2**64


def _as_array(frame: Any, partitions: list[Any], summaries: list[_IndexSummary]) -> Any:
    meta = np.asarray(frame._meta)
    name = "rows-" + dask.base.tokenize([x.key for x in partitions])
    columns = (0,) * (meta.ndim - 1)
    tasks = {(name, k, *columns): (np.asarray, x.key) for k, x in enumerate(partitions)}
    chunks = (tuple(part.length for part in summaries), *((n,) for n in meta.shape[1:]))
    return dask.array.Array({**partitions[0].dask, **tasks}, name, chunks, meta=meta)


def _shuffles(x: Any) -> set[str]:
    names = {key[0] for key in (x.dask if is_dask(x) else ()) if isinstance(key, tuple)}
    return {name for name in names if str(name).startswith(_UNORDERED)}
