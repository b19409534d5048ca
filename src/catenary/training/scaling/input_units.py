"""The scaling of each layer's inputs, from what arrives at it in the data's units."""

from __future__ import annotations

import numpy as np

from catenary.data.examples import Examples
from catenary.data.moments import Spread, spread_of
from catenary.graph.primitives import Array
from catenary.models.plain import Dropout
from catenary.training.scaling.skeleton import Site, Survey
from catenary.training.units import Scaling


def input_scalings(survey: Survey, centres: Array) -> list[Scaling | None]:
    """For each site, given the `centres` of the layers' outputs."""
    found = list[Scaling | None]()
    arrivals: list[Array] = []
    for k, site in enumerate(survey.skeleton.sites):
        drops = isinstance(site.stage, Dropout) and (centres.any() or site.varies.any())
        if not drops and (site.hidden.all() or not site.stage.scales_inputs):
            found.append(None)
            continue
        if (site.columns >= 0).all() and not site.fed.any():
            spread = Spread(*(x[site.columns] for x in survey.columns))
        else:
            arrivals = arrivals or survey.skeleton.run(centres, survey.sample.X)[1:]
            spread = _spread_at(survey, site, arrivals[k])
        found.append(_for_dropout(site, spread) if drops else _for_a_layer(survey, site, spread))
    return found


def _spread_at(survey: Survey, site: Site, arrival: Array) -> Spread:
    sample, direct = survey.sample, site.columns >= 0
    rows = np.nan_to_num(arrival.reshape(-1, len(direct)), True, 0, 0, 0)
    blocks = len(rows) // len(sample)
    weights = None if sample.weights is None else sample.weights.repeat(blocks, axis=0)
    spread = spread_of(rows, Examples(rows, rows, weights))
    if direct.any():  # all the rows tell more of a rare column than a sample does
        mean, *rest = (x[site.columns] for x in survey.columns)
        exact = mean + (rows[0] - sample.X[0, site.columns]), *rest
        spread = Spread(*(np.where(direct, a, b) for a, b in zip(exact, spread, strict=True)))
    # A hidden unit is in its own natural unit, unless it has been moved to that of the targets.
    return spread._replace(mean=np.where(site.hidden & (rows[0] == site.at_rest), 0, spread.mean))


def _for_dropout(site: Site, spread: Spread) -> Scaling | None:
    """An entry that is dropped goes to its mean, not to 0."""
    return Scaling(spread.mean, np.ones(len(site.columns))) if spread.mean.any() else None


def _for_a_layer(survey: Survey, site: Site, spread: Spread) -> Scaling:
    centred = survey.can_shift(site)
    scale = spread.scale(centred)
    # A column that seldom leaves its usual value is scaled by how far it goes when it does.
    rarity = np.sqrt(np.minimum(1, 2 * spread.unusual))
    rarity = np.where(not centred and abs(spread.mean) > spread.deviation, 1, rarity)
    # A constant column of X gets no weight, unless derivatives or other layers need that weight.
    idle = (site.columns >= 0) & (not survey.has_derivatives and not survey.skeleton.mixes)
    return Scaling(
        spread.mean * centred, np.where((scale > 0) & ~site.hidden, rarity / scale, ~idle)
    )
