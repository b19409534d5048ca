"""Finds the NumPy calls that would reach across rows, if a function were given all rows at once.

That is how SciPy's `curve_fit` calls a function, so people write `g / g.max()`. On our one row it
would trace without complaint, to another function. No list of such calls is kept: NumPy runs each
call on many rows and on one of them alone, and the two results must agree.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from catenary.errors import TraceError
from catenary.graph.primitives import Array, Shape

# A prime count, which no shift of `roll` is likely to match, and an order that `sort` changes.
COUNT = 53
_ROWS = np.linspace(0.9, 0.1, COUNT)
_PICKED = 1


class RowEffect(NamedTuple):
    """What a call does with the rows.

    keeps       each row's result is its own, on `axis` of a result of that `shape`
    pads        they lie on that axis among other entries, as after `np.append(0, t)`
    extends     it gives or needs more entries than that, as `np.hstack([t, t])` does
    collapses   their axis is gone, as after a sum
    mixes       a row's result depends on other rows
    fails       it cannot run on many rows, and so was written for one
    """

    kind: Literal["keeps", "pads", "extends", "collapses", "mixes", "fails"]
    axis: int = 0
    shape: Shape = ()


def row_effect(call: Callable[[Array], Any]) -> RowEffect:
    """`call(rows)` runs the call in NumPy, on operands that hold these numbers along their rows."""
    together = attempt(call, _ROWS)
    if together is None:
        return RowEffect("fails")
    alone = attempt(call, _ROWS[_PICKED : _PICKED + 1])
    return _compared(together, alone)._replace(shape=together.shape)


def _compared(together: Array, alone: Array | None) -> RowEffect:
    if alone is None:
        return RowEffect("extends")
    if alone.shape == together.shape:
        return RowEffect("collapses")
    if COUNT in together.shape:
        axis = together.shape.index(COUNT)
        row = together.take(_PICKED, axis).ravel()
        if row.size == alone.size and np.allclose(row, alone.ravel(), 1e-9, 0, equal_nan=True):
            return RowEffect("keeps", axis - together.ndim)
        return RowEffect("mixes")
    if together.ndim == 1 and alone.size > 1 and together.size - alone.size == COUNT - 1:
        return RowEffect("pads", -1)
    return RowEffect("extends" if max(together.shape, default=0) > COUNT else "mixes")


def as_truth(entries: Array) -> Array:
    """Truth values in which the row that is compared differs from all others."""
    found: Array = entries != _ROWS[_PICKED]
    return found


def attempt(call: Callable[[Array], Any], rows: Array) -> Array | None:
    """NumPy's result, or None if it refuses the call or gives something other than numbers."""
    try:
        result = np.asarray(call(rows))
    except Exception:
        return None
    return result if result.dtype.kind in "biufc" else None


def across_rows(what: str, more: str = "") -> TraceError:
    return TraceError(
        f"The function sees one row at a time, so {what} cannot reach the other rows. Compute that "
        "from the data outside the function, and use it as a constant or as another input; a "
        f"total or a peak that depends on the parameters needs a closed form.{more}"
    )
