"""The cost, the trainer and the precision that `fit` takes when it is not told."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from catenary.engines.inputs import FLOAT32, FLOAT64, is_float32
from catenary.models.costs import LINKED_COSTS, Cost, OpenCost, as_cost, squared_error
from catenary.models.layers import Affine
from catenary.models.model import Model
from catenary.models.structure import as_affine, structure_of
from catenary.training.first_order.optimizers import Adam
from catenary.training.second_order import many_classes
from catenary.training.second_order.lbfgs import LBFGS
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
from catenary.training.trainer import Trainer

SECOND_ORDER = _DAMPED, _QUASI_NEWTON = LevenbergMarquardt(), LBFGS()


def cost_for(model: Model, given: Cost | None, has_sigma: bool) -> Cost:
    suited = (
        squared_error if has_sigma else LINKED_COSTS.get(structure_of(model).link, squared_error)
    )
    cost = as_cost(given or suited)
    if cost.unpenalized.link and has_sigma:
        raise ValueError(
            f"sigma gives the noise of squared error, but {cost.unpenalized} implies a noise of "
            "its own. Leave out one of them, or give weights."
        )
    return cost


def trainer_for(model: Model, cost: Cost, in_blocks: bool = False) -> Trainer:
    """`in_blocks` says that the rows are a Dask array's, which Adam cannot step through."""
    body = structure_of(model).body
    leaves = list((as_affine(body) or body).leaves())
    if not (len(leaves) == 1 and isinstance(leaves[0], Affine)) and not (
        structure_of(model).has_formula or structure_of(model).is_formula
    ):
        return _QUASI_NEWTON if in_blocks else Adam()
    if many_classes.applies(model, cost):
        return _QUASI_NEWTON
    curved = cost.curved or cost.partly_curved or isinstance(cost, OpenCost)
    return _DAMPED if curved and model.param_size.dim <= 1000 else _QUASI_NEWTON


def precision_for(dtype: DTypeLike | None, trainer: Trainer, X: Any) -> np.dtype[Any]:
    if dtype is None:
        return FLOAT32 if trainer.takes_float32 and is_float32(X) else FLOAT64
    if np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype is {np.dtype(dtype)}. Use float32 or float64.")
    return FLOAT32 if np.dtype(dtype) == FLOAT32 else FLOAT64
