"""What scikit-learn's own checks overlook in `X`, `y` and `sample_weight`: labels and masks."""

from __future__ import annotations

from typing import Any

import numpy as np

from catenary.data import columns
from catenary.data.columns import Names
from catenary.data.indexes import aligned_rows
from catenary.engines.inputs import unmasked
from catenary.errors import DataError


class PairedScore:
    """A mixin, to go before scikit-learn's, whose `score` pairs its arguments as `fit` does."""

    def score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier on these rows, or the R² of a regressor."""
        return float(super().score(*self._paired(X, y, sample_weight)))  # type: ignore[misc]


def paired_arguments(X: Any, y: Any, weights: Any, targets: Names | None = None) -> tuple[Any, ...]:
    """The three, with rows in the order of `X`, and the columns of `y` in that of `targets`."""
    if type(X) is type(y) is np.ndarray and weights is None and targets is None:
        return X, y, None
    y = columns.taken(y, columns.positions(y, targets, "y"))
    y, weights = without_mask(y, "y"), without_mask(weights, "sample_weight")
    return aligned_rows(X=X, y=y, sample_weight=weights)


def target_names(y: Any) -> Names | None:
    """The names of a frame of several targets. A lone target cannot be taken for another."""
    names = columns.column_names(y)
    return names if names and len(names) > 1 else None


def without_mask(given: Any, name: str) -> Any:
    """The values of a masked array, or of a list of masked rows, which must hide none."""
    values = unmasked(given)
    if values is not given:
        rows = given if isinstance(given, list | tuple) else None
        hidden = np.ma.getmaskarray(given) if rows is None else list(map(np.ma.is_masked, rows))
        if np.any(hidden):
            raise DataError(
                f"{name} is masked at row {np.argwhere(np.atleast_1d(hidden))[0, 0]}. Leave out "
                "the masked rows, or fill them in."
            )
    return values
