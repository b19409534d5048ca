"""Chooses what a convolution pads its data with.

Beside data that lie far from 0, zeros are edges so high that nothing else is learnt. No change of
the weights can take that up, so it is the one part of the units that stays in the model.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from catenary.models.convolution import Conv
from catenary.models.model import Model
from catenary.models.stages import with_stages
from catenary.training.objective import Objective
from catenary.training.scaling.input_units import spread_at
from catenary.training.scaling.skeleton import Survey

_FAR = 4  # deviations


def _may_choose(stage: Model) -> bool:
    return isinstance(stage, Conv) and stage.fill is None and any(map(any, stage.all_margins))


@np.errstate(all="ignore")
def with_fills(objective: Objective) -> Objective:
    """The same objective, but a convolution pads a channel that is far from 0 with its mean."""
    if not any(map(_may_choose, objective.model.leaves())):
        return objective
    survey, fills = Survey(objective), {}
    arrivals = survey.skeleton.run(np.zeros(survey.skeleton.count), survey.sample.X)[1:]
    for site, arrival in zip(survey.skeleton.sites, arrivals, strict=True):
        if isinstance(stage := site.stage, Conv) and _may_choose(stage):
            axes = zip(stage.all_margins, stage.shape, strict=False)
            inside: Any = (..., *(slice(a, a + n) for (a, _), n in axes), slice(None))
            mean, deviation, *_ = spread_at(survey, site, arrival[inside])
            if (far := ~site.hidden & (abs(mean) > _FAR * deviation)).any():
                fills[site.number] = tuple(np.where(far, mean, 0).tolist())

    def swap(number: int, stage: Model) -> Model:
        return stage.with_fields(fill=fills[number]) if number in fills else stage

    return replace(objective, model=with_stages(objective.model, swap)) if fills else objective
