"""How far apart two results are."""

import numpy as np
from numpy.typing import ArrayLike

from catenary.errors import SizeError
from catenary.tensors.tensor import Tensor


def distance(a: ArrayLike, b: ArrayLike, relative: bool = False) -> float:
    """The largest `|a - b|`, or if `relative` the largest `|a - b| / max(|a|, |b|)`.

    A NaN on either side gives infinity, so that no check passes whichever way it is written. Equal
    entries are at distance 0, zeros and infinities included. Arrays must have one shape, and two
    tensors must have equivalent sizes.

    >>> distance([-1], [-100]), distance([-1], [-100], relative=True), distance([np.nan], [5])
    (99.0, 0.99, inf)
    """
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        b = b.rearrange(a.size)
    a, b = np.asarray(a, dtype=np.float64), np.asarray(b, dtype=np.float64)
    if a.shape != b.shape:
        raise SizeError(f"A distance needs two arrays of one shape, not {a.shape} and {b.shape}.")
    with np.errstate(all="ignore"):
        gaps = np.abs(a - b)
        if relative:
            scale = np.maximum(np.abs(a), np.abs(b))
            # Dividing first costs accuracy, so it is kept for differences that overflow.
            gaps = np.where(np.isinf(gaps), np.abs(a / scale - b / scale), gaps / scale)
    gaps = np.where(a == b, 0.0, np.where(np.isnan(gaps), np.inf, gaps))
    return float(gaps.max(initial=0.0))
