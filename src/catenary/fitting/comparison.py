"""`compare`: which of several fits to the same data those data support."""

from __future__ import annotations

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from catenary.display.text import aligned, shortened
from catenary.fitting.result import Fit
from catenary.graph.primitives import Array
from catenary.models.model import brief
from catenary.uncertainty.criteria import Criteria, criteria_of
from catenary.uncertainty.record import Uncertainty

_COLUMNS = ("parameters", "aic", "bic", "weight", "statistic", "p_value")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` returns. It prints as a table, and has an entry for each fit in each array.

    Attributes:
        names: The fits' names, or their models'.
        parameters: How many were free.
        aic: Akaike's criterion. Lower is better.
        bic: Schwarz's criterion.
        weight: Akaike's weights, which add up to 1.
        test: "F", or "chi-square" for a likelihood-ratio test.
        statistic: Of the test against the next simpler fit. It is NaN for the simplest.
        p_value: The chance of so large a gain if that simpler model is right.
        inflation: By which -2 log L is divided, if the noise drifts or plainly exceeds `sigma`.
    """

    names: tuple[str, ...]
    parameters: Array
    aic: Array
    bic: Array
    weight: Array
    test: str
    statistic: Array
    p_value: Array
    inflation: float = 1.0

    @property
    def best(self) -> int:
        """The position of the fit with the lowest AIC."""
        return int(self.aic.argmin())

    def to_frame(self) -> Any:
        """The table as a pandas frame."""
        import pandas as pd

        return pd.DataFrame({x: getattr(self, x) for x in _COLUMNS}, list(self.names))

    def __repr__(self) -> str:
        rows = [["model", "parameters", "AIC", "BIC", "AIC weight", self.test, "p-value"]]
        for k, name in enumerate(self.names):
            pairs = zip(_COLUMNS, (".4g", ".2f", ".2f", ".3f", ".4g", ".2g"), strict=True)
            cells = [format(getattr(self, x)[k], form).replace("nan", "") for x, form in pairs]
            rows.append([shortened(name, 60), *cells])
        note = (
            "Each test is against the next simpler model. It holds only if that is a special case "
            "of the larger one, with no parameter on a bound or left without meaning."
        )
        tested = not np.isnan(self.p_value).all()
        note = note * tested + (self.inflation > 1) * (
            " Even the closest fit's residuals drift or exceed sigma, so the evidence is divided "
            f"by {self.inflation:.3g}."
        )
        return "\n".join(aligned(rows) + ["", *textwrap.wrap(note.strip(), 100)] * bool(note))


def compare(*fits: Fit, **named: Fit) -> Comparison:
    """A table of information criteria for fits to the same data, with a test of each larger model.

    That is an F test where the noise was estimated, and else a likelihood-ratio test. Fits that are
    given by keyword go by that name.
    """
    from scipy import special

    every = [*fits, *named.values()]
    if len(every) < 2 or not all(isinstance(x, Fit) for x in every):
        raise TypeError("compare takes two or more results of fit, as in ct.compare(fit, other).")
    found, first = [criteria_of(x) for x in every], every[0]
    for other in every[1:]:
        _require_same_data(first, other)
    misfit, counts, targets = np.array(found).T
    closest, noise = every[int(misfit.argmin())].uncertainty, first.uncertainty.noise
    inflation = _inflation(closest)
    tempered = [x._replace(misfit=x.misfit / inflation) for x in found]
    aic, bic = np.array([[x.aic, x.bic] for x in tempered]).T
    estimated = noise is not None and not first.uncertainty.known_noise
    is_f = estimated and first.model.output_size.dim == 1 + first.model.is_complex
    # Counts that scatter more than counts do have no likelihood to test.
    trusted = [bool(estimated or not x.uncertainty.covariance.freedom) for x in every]  # type: ignore[union-attr]
    simpler = [_next_simpler(x, found) if trusted[k] else k for k, x in enumerate(found)]
    with np.errstate(all="ignore"):
        added = np.where(counts > counts[simpler], counts - counts[simpler], np.nan)
        gain, freedom = np.maximum(misfit[simpler] - misfit, 0) + 0 * added, targets - counts
        statistic = (np.expm1(gain / targets) * freedom / added if is_f else gain) / inflation
        if is_f or closest.drift_freedom:
            freedom = np.minimum(freedom, closest.drift_freedom or np.inf)
            chances = special.fdtrc(added, freedom, statistic if is_f else statistic / added)
        else:
            chances = special.chdtrc(added, statistic)
        support = np.where(aic == aic.min(), 1, np.exp((aic.min() - aic) / 2))
    names = *(brief(x.model) for x in fits), *named
    weights, test = support / support.sum(), "F" if is_f else "chi-square"
    return Comparison(names, counts, aic, bic, weights, test, statistic, chances, inflation)


def _inflation(found: Uncertainty) -> float:
    """How many times the textbook's the parameters' variance is, by drift or too small a sigma."""
    if not found.drift_freedom or found.covariance is None or found.robust is None:
        return found.excess**2
    sizes = np.linalg.norm(found.covariance.root, axis=1, keepdims=True) + 1e-300
    relative, _, rank, _ = np.linalg.lstsq(found.covariance.root / sizes, found.robust / sizes)
    return float((relative**2).sum() / rank)


def _next_simpler(own: Criteria, every: list[Criteria]) -> int:
    """The best of those with the most parameters short of its own, or else itself."""
    fewer = [x for x in every if x.parameters < own.parameters - 1e-6]
    return every.index(max(fewer, key=lambda x: (x.parameters, -x.misfit), default=own))


def _require_same_data(first: Fit, other: Fit) -> None:
    def marks(fit: Fit) -> dict[str, Any]:
        found, lines = fit.uncertainty, dict(fit.uncertainty.goodness)
        left, spread = 1 - lines.get("R²", 1), math.nan
        if left > 1e-8:  # the targets' sum of squares about their mean
            spread = lines["residual deviation"] ** 2 * lines["degrees of freedom"] / left
        return {
            "kind of noise": (fit.method, fit.cost.unpenalized.link, found.known_noise),
            "span": fit.span * fit.is_density,
            "number of targets": (lines["targets"],),
            "weights": 1.0 if found.usual_weight is None else float(found.usual_weight.mean()),
            "targets": spread,
        }

    for (name, ours), theirs in zip(marks(first).items(), marks(other).values(), strict=True):
        if ours != theirs if isinstance(ours, tuple) else abs(ours - theirs) > 1e-4 * abs(ours):
            raise ValueError(
                f"The fits differ in their {name}, so their likelihoods cannot be compared. Fit "
                "each model to the same targets, in the same way."
            )
