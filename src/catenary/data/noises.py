"""The arguments by which a user describes the noise."""

from __future__ import annotations

from typing import Any, NamedTuple


class Noises(NamedTuple):
    """What the user says of the noise, as the arguments of `fit` have it."""

    weights: Any = None
    sigma: Any = None
    x_sigma: Any = None
    noise_covariance: Any = None

    @property
    def method(self) -> Any:
        return next((x for x in self._fields[2:] if getattr(self, x) is not None), "rows")

    def check(self) -> None:
        if self.noise_covariance is not None and any(x is not None for x in self[:3]):
            raise ValueError(
                "noise_covariance is all of the noise. Leave out weights, sigma and x_sigma, and "
                "add any sigma² to its diagonal."
            )
        if self.x_sigma is not None and self.sigma is None:
            raise ValueError(
                "x_sigma needs sigma too, since how far a point may move along each axis depends "
                "on both. Give the targets' errors as sigma=."
            )
