"""Complex targets as the real and imaginary parts that a complex formula's outputs are."""

from __future__ import annotations

from typing import Any

import numpy as np

from catenary.errors import DataError
from catenary.models.model import Model, brief


def target_parts(model: Model, y: Any) -> Any:
    """A target with NaN in either part is missing in both. Parts may also be given as columns."""
    if not model.is_complex:
        if getattr(getattr(y, "dtype", None), "kind", "") == "c":
            raise DataError(
                f"y is complex, but {brief(model)} gives real numbers. Return a complex number "
                "from the formula, as a + 1j * b, or fit y.real or abs(y)."
            )
        return y
    given = np.asarray(y)
    if given.dtype.kind == "O":
        given = np.where(np.equal(given, np.array(None)), np.nan, given).astype(complex)
    if given.dtype.kind == "c":
        return _parts(np.where(np.isnan(given), complex(np.nan, np.nan), given))
    if given.shape[1:] != (model.output_size.dim,):
        raise DataError(
            f"{brief(model)} gives complex numbers, but y is real. Give y as real + 1j * imag, or "
            "return `.real` or `abs` from the formula."
        )
    return y


def weight_parts(model: Model, given: Any, rows: int) -> Any:
    """A real weight or sigma serves both parts of its target. A complex one has one for each."""
    if given is None or not model.is_complex:
        return given
    array, count = np.asarray(given), model.output_size.dim // 2
    if array.dtype.kind == "c":
        parts = _parts(np.where(np.isnan(array), complex(np.nan, np.nan), array))
        parts = np.tile(parts, count) if parts.shape[1] == 2 else parts
        return parts if array.ndim else np.repeat(parts, rows, axis=0)
    return np.repeat(array, 2, axis=1) if count > 1 and array.shape[1:] == (count,) else given


def _parts(numbers: Any) -> Any:
    columns = numbers if numbers.ndim > 1 else numbers.reshape(-1, 1)
    return np.ascontiguousarray(columns).view(numbers.real.dtype)
