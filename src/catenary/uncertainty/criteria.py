"""Information criteria: how well a fit does, less what its parameters could do by chance."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from catenary.errors import UncertaintyError
from catenary.uncertainty.intervals import Assessed
from catenary.uncertainty.record import AT_BOUND


class Criteria(NamedTuple):
    """`misfit` is as in `Uncertainty`. `parameters` counts those that were free to move."""

    misfit: float
    parameters: float
    targets: float

    @property
    def aic(self) -> float:
        return self.misfit + 2 * self.parameters

    @property
    def bic(self) -> float:
        return self.misfit + math.log(self.targets) * self.parameters


def criteria_of(fit: Assessed) -> Criteria:
    found, lines = fit.uncertainty, dict(fit.uncertainty.goodness)
    if found.misfit is None or found.covariance is None or "degrees of freedom" not in lines:
        reason = found.reason or (
            "They need a fit of its own with squared error, or with the cost of counts, labels or "
            "a density, by this release."
        )
        raise UncertaintyError(f"This fit has no information criteria. {reason}")
    bounded = np.count_nonzero(found.covariance.standing == AT_BOUND)
    used = lines["targets"] - lines["degrees of freedom"]
    return Criteria(found.misfit, float(used + bounded), lines["targets"])
