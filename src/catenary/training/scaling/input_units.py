"""The scaling of each layer's inputs, from what arrives at it in the data's units."""

from __future__ import annotations

import numpy as np

from catenary.data.examples import Examples
from catenary.data.moments import Spread, spread_of
from catenary.graph.primitives import Array
from catenary.models.plain import Dropout
from catenary.training.scaling.skeleton import Site, Survey
from catenary.training.units import Scaling


def input_scalings(survey: Survey, centres: Array, factors: Array) -> list[Scaling | None]:
    """For each site, given the `centres` and `factors` of the layers' outputs."""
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
            spread = spread_at(survey, site, arrivals[k])
        found.append(_for_dropout(site, spread) if drops else _for_a_layer(survey, site, spread))
    return _with_states(survey, found, centres, factors)


def _with_states(
    survey: Survey, found: list[Scaling | None], centres: Array, factors: Array
) -> list[Scaling | None]:
    """A state that is also the output of `scan` comes back to its cell in the targets' units."""
    skeleton, scans = survey.skeleton, survey.model.signal_stages
    cells = {stage for scan in scans for cell in scan.children for stage in cell.leaves()}
    if not factors.any() or not any(site.stage in cells for site in skeleton.sites):
        return found
    row = np.nan_to_num(survey.sample.X[:1])
    arrivals = (skeleton.run(x, row)[1:] for x in (centres, centres + factors))
    for k, (site, *both) in enumerate(zip(skeleton.sites, *arrivals, strict=True)):
        here, moved = (x.reshape(-1, x.shape[-1])[-1] for x in both)
        is_state = site.hidden & (abs(moved - here) > 0)
        if site.stage in cells and site.stage.scales_inputs and is_state.any():
            centre, factor = found[k] or (0, 1)
            centre = np.where(is_state, here * survey.can_shift(site), centre)
            found[k] = Scaling(centre, np.where(is_state, 1 / abs(moved - here), factor))
    return found


def spread_at(survey: Survey, site: Site, arrival: Array) -> Spread:
    sample, direct = survey.sample, site.columns >= 0
    padded = survey.objective.padded
    rows = np.nan_to_num(arrival.reshape(-1, len(direct)), True, np.nan if padded else 0, 0, 0)
    blocks = len(rows) // len(sample)
    weights = None if sample.weights is None else sample.weights.repeat(blocks, axis=0)
    spread = spread_of(rows, Examples(rows, rows, weights), padded)
    if direct.any():  # all the rows tell more of a rare column than a sample does
        mean, *rest = (x[site.columns] for x in survey.columns)
        exact = mean + np.nan_to_num(rows[0] - sample.X[0, site.columns]), *rest
        spread = Spread(*(np.where(direct, a, b) for a, b in zip(exact, spread, strict=True)))
    # A hidden unit is in its own natural unit, unless it has been moved to that of the targets.
    at_rest = (rows[blocks - 1] == site.at_rest) | np.isnan(rows[blocks - 1])
    return spread._replace(mean=np.where(site.hidden & at_rest, 0, spread.mean))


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
