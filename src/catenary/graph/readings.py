"""Follows what a user's function would compute from whole columns, to find where it is ambiguous.

`np.stack([f, g]).max()` is sound code for one row. Given whole columns, it is the peak over all
rows. By itself that is no curve, so the first was meant. But `f / np.stack([f, g]).max()` gives a
curve either way, and is refused.
"""

from __future__ import annotations

from typing import NamedTuple

from catenary.errors import TraceError
from catenary.graph.primitives import Shape
from catenary.graph.rows import COUNT

# Where a value's other axes come from.
NO_AXES, BUILT, INPUTS = range(3)


class Reading(NamedTuple):
    """The `shape` that a value would have, with `COUNT` rows.

    `parted` names the first call that would have given something other than the traced value.
    """

    shape: Shape
    axes: int = NO_AXES
    parted: str = ""

    @property
    def is_curve(self) -> bool:
        """Whether it has a number, or a vector of them, for each row."""
        return self.shape[:1] == (COUNT,) and len(self.shape) <= 2 and self.shape.count(COUNT) == 1

    def matches(self, traced: Shape) -> bool:
        """Whether it is that shape for each row, but for axes of length 1."""
        own = [n for n in self.shape if n not in (1, COUNT)]
        return self.shape.count(COUNT) == 1 and own == [n for n in traced if n != 1]


def readings_of(inputs: Shape) -> tuple[Reading, ...]:
    """Several inputs may be thought of as a table, or with the rows last as in `curve_fit`."""
    if not inputs:
        return (Reading((COUNT,)),)
    return Reading((COUNT, *inputs), INPUTS), Reading((*inputs, COUNT), INPUTS)


def ambiguous(what: str) -> TraceError:
    return TraceError(
        f"The function sees one row at a time, and {what} would mean something else for whole "
        "columns. Within a row, write np.stack([f, g]).max(axis=0), w @ np.stack([f, g]), or "
        "x.mean() without `axis` for its inputs. Work across the rows belongs outside the function."
    )
