"""Dask arrays as blocks of whole rows."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from catenary.errors import DataError

Summary = TypeVar("Summary")

_FAN_IN = 16  # summaries that one task merges


def is_dask(x: Any) -> bool:
    """Whether `x` is a Dask array, data frame or series."""
    array = getattr(sys.modules.get("dask.array"), "Array", None)
    return array is not None and (isinstance(x, array) or is_dask_frame(x))


def is_dask_frame(x: Any) -> bool:
    return hasattr(type(x), "to_dask_array")


def computed(*given: Any) -> tuple[Any, ...]:
    """Dask arrays from one computation, so that their rows are in one order. The rest stay."""
    import dask

    return tuple(dask.compute(*given, traverse=False, optimize_graph=False))


def in_row_blocks(x: Any, lengths: tuple[int, ...] | None = None) -> Any:
    """A Dask array whose blocks are whole rows: none empty, or else of these `lengths`."""
    import dask.array

    if not is_dask(x):
        x = dask.array.from_array(np.asarray(x), chunks=-1)
    x = x.map_partitions(np.asarray) if is_dask_frame(x) else x
    if np.isnan(x.shape).any():
        x = x.copy().compute_chunk_sizes()
    if not x.ndim or (lengths and sum(lengths) != len(x)):
        return x
    lengths = lengths or tuple(filter(None, x.chunks[0])) or (0,)
    return x.rechunk((lengths, *x.shape[1:]))


def stand_in(x: Any) -> Any:
    """An array with the shape of `x` that takes no memory, for checks of shape."""
    return np.broadcast_to(0.0, tuple(x.shape))


@contextlib.contextmanager
def rows_counted_from(first_row: int) -> Iterator[None]:
    """An error about a row of a block names its place in the whole array."""
    try:
        yield
    except DataError as error:
        number = r"(?<=at row )\d+(?=, column)|(?<=^Row )\d+"
        raise DataError(re.sub(number, lambda n: str(int(n[0]) + first_row), str(error))) from None


def over_blocks(
    summarize: Callable[..., Summary], merge: Callable[[Summary, Summary], Summary], *arrays: Any
) -> Summary:
    """Run `summarize(first_row, *blocks)` where each block of rows lives, and merge the results.

    The order of merging is fixed, so retries and scheduling change no digit, and of several
    faults in the data the first is reported. The arrays after the first may be None.
    """
    import uuid

    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import DataNode, Task, TaskRef

    name, tasks = f"summary-{uuid.uuid4().hex}", dict[Any, Any]()

    def add(kind: Any, *arguments: Any) -> Any:
        key = name, len(tasks)
        tasks[key] = kind(key, *arguments)
        return TaskRef(key)

    starts = list(itertools.accumulate(arrays[0].chunks[0][:-1], initial=0))
    blocks = [
        [None if x is None else TaskRef((x.name, k, *[0] * (x.ndim - 1))) for x in arrays]
        for k in range(len(starts))
    ]
    # As entries of their own, the functions travel once and not with every block.
    first, second = (add(DataNode, [function]) for function in (summarize, merge))
    level = [add(Task, _summary, first, at, *row) for at, row in zip(starts, blocks, strict=True)]
    while len(level) > 1:
        groups = [level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN)]
        level = [add(Task, _merged, second, *group) for group in groups]
    # All in one layer, since Dask's time grows with the layers times the tasks. The arrays are not
    # optimized apart, which would repeat the work that they share.
    graph = HighLevelGraph.from_collections(name, tasks, [x for x in arrays if x is not None])
    result: Summary = Delayed(level[0].key, graph, layer=name).compute()
    if isinstance(result, ValueError):
        raise result
    return result


def _summary(summarize: list[Callable[..., Any]], first_row: int, *blocks: Any) -> Any:
    try:
        with rows_counted_from(first_row), np.errstate(all="ignore"):
            return summarize[0](first_row, *blocks)
    except ValueError as error:
        return error


def _merged(merge: list[Callable[..., Any]], *summaries: Any) -> Any:
    errors = [x for x in summaries if isinstance(x, ValueError)]
    with np.errstate(all="ignore"):
        return errors[0] if errors else functools.reduce(merge[0], summaries)
