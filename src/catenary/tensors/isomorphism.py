"""The bijection between the entries of two equivalent sizes."""

import numpy as np
from numpy.typing import NDArray

from catenary.errors import SizeError
from catenary.tensors.canonical import Summand, matching_terms, same_layout
from catenary.tensors.sizes import Size, SizeLike


def isomorphism(a: SizeLike, b: SizeLike) -> NDArray[np.intp]:
    """For each entry of `a`, in storage order, its position in the equivalent size `b`.

    Going there and back is the identity, and so is mere re-bracketing. Sizes that are not
    equivalent raise `SizeError`.

    >>> isomorphism(Size(2) + 3, Size(3) + 2)
    array([3, 4, 0, 1, 2])
    """
    a, b = Size(a), Size(b)
    if same_layout(a, b):
        return np.arange(a.dim)
    pairs = matching_terms(a, b)
    if pairs is None:
        reason = (
            "products do not commute, and numbers are never added or multiplied"
            if a.dim == b.dim
            else f"they have {a.dim} and {b.dim} entries"
        )
        raise SizeError(f"The sizes {a} and {b} are not equivalent: {reason}.")
    positions = np.empty(a.dim, dtype=np.intp)
    for source, target in pairs:
        positions[_positions(source)] = _positions(target)
    return positions


def _positions(term: Summand) -> NDArray[np.intp]:
    positions = np.array([term.offset], dtype=np.intp)
    for factor, stride in zip(term.factors, term.strides, strict=True):
        positions = np.add.outer(stride * np.arange(factor), positions).ravel()
    return positions
