"""`fitted`: a `Fit` from parameters that were found elsewhere."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from catenary.data.labels import find_classes
from catenary.engines.inputs import as_params
from catenary.fitting.result import Fit
from catenary.models.model import Model, as_model, brief
from catenary.training import defaults, starts
from catenary.training.trainer import State
from catenary.training.units import Units


def fitted(model: Model, params: ArrayLike | Mapping[str, ArrayLike]) -> Fit:
    """A `Fit` without training, to predict with, save or export parameters from elsewhere.

    They are flat or by name. It has no error bars until `calibrate` or `resume` gives it data.

    >>> import catenary as ct
    >>> fitted(ct.formula(lambda x, a, b: a * x + b), {"a": 2, "b": 1}).predict([0, 1])
    array([1., 3.])
    """
    if not (count := as_model(model).param_size.dim):
        raise ValueError(f"{brief(model)} has no parameters. Add a stage such as dense(1).")
    flat = np.array(as_params(model.pack(params) if isinstance(params, Mapping) else params, count))
    starts.given_start(model, flat, 0)  # checks the bounds
    cost, outputs = defaults.cost_for(model, None, False), model.output_size.dim
    trainer = defaults.trainer_for(model, cost)
    return Fit(
        model=model,
        params=flat,
        cost=cost,
        trainer=trainer,
        history={"cost": [], "validation": []},
        status="stopped",
        classes=find_classes(cost, outputs, np.zeros(1, int)),
        columns=model.input_names or None,
        missing=0,
        flat_target=outputs == 1 + model.is_complex,
        units=Units(),
        target_weights=None,
        state=State(flat.astype(flat.dtype if trainer.takes_float32 else float), 0),
    )
