"""An algebra of supervised models that compiles to native vector code."""

import importlib
from typing import TYPE_CHECKING

from catenary.errors import (
    ConvergenceWarning,
    DataError,
    DivergenceError,
    GradientError,
    IntegrationError,
    ModelFileError,
    NativeCodeWarning,
    SizeError,
    TraceError,
    UncertaintyError,
)
from catenary.models.activations import (
    elu,
    exp,
    gelu,
    leaky_relu,
    logistic,
    relu,
    silu,
    softplus,
    tanh,
)
from catenary.models.combinators import branch, chain, mlp, parallel
from catenary.models.costs import (
    Cost,
    absolute_error,
    cost,
    cross_entropy,
    huber,
    logistic_error,
    poisson,
    quantile,
    regularize,
    squared_error,
)
from catenary.models.custom import formula, pointwise
from catenary.models.layers import affine, dense, embedding, layer_norm, periodic
from catenary.models.model import Model
from catenary.models.parameters import Param
from catenary.models.plain import constant, dropout, identity, rearrange, softmax
from catenary.models.wrappers import each, frozen, residual, with_derivative
from catenary.tensors.indices import L, R
from catenary.tensors.isomorphism import isomorphism
from catenary.tensors.sizes import Size

if TYPE_CHECKING:
    from catenary import shapes
    from catenary.checks.gradients import check_gradient, dual_jacobian, numeric_jacobian
    from catenary.fitting.comparison import Comparison, compare
    from catenary.fitting.fit import fit
    from catenary.fitting.fit_density import fit_density
    from catenary.fitting.fitted import fitted
    from catenary.fitting.many.fit_each import fit_each
    from catenary.fitting.many.result import Fits
    from catenary.fitting.result import Fit
    from catenary.models.convolution import conv, max_pool, mean_pool
    from catenary.models.differential.ode import ode
    from catenary.models.recurrence import gru, lstm, scan
    from catenary.models.untraced import untraced
    from catenary.storage.files import load
    from catenary.tensors.distance import distance
    from catenary.tensors.dual import Dual
    from catenary.tensors.tensor import Tensor
    from catenary.training.descent import descend
    from catenary.training.first_order.optimizers import Adam, GradientDescent
    from catenary.training.second_order.lbfgs import LBFGS
    from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt
    from catenary.uncertainty.derived import Estimate

__version__ = "0.1.0"

# Each of these modules is imported when one of its names is first used.
_LAZY = {
    "checks.gradients": ["check_gradient", "dual_jacobian", "numeric_jacobian"],
    "fitting.comparison": ["Comparison", "compare"],
    "fitting.fit": ["fit"],
    "fitting.fit_density": ["fit_density"],
    "fitting.fitted": ["fitted"],
    "fitting.many.fit_each": ["fit_each"],
    "fitting.many.result": ["Fits"],
    "fitting.result": ["Fit"],
    "models.convolution": ["conv", "max_pool", "mean_pool"],
    "models.differential.ode": ["ode"],
    "models.recurrence": ["gru", "lstm", "scan"],
    "models.untraced": ["untraced"],
    "shapes": ["shapes"],
    "storage.files": ["load"],
    "tensors.distance": ["distance"],
    "tensors.dual": ["Dual"],
    "tensors.tensor": ["Tensor"],
    "training.descent": ["descend"],
    "training.first_order.optimizers": ["Adam", "GradientDescent"],
    "training.second_order.lbfgs": ["LBFGS"],
    "training.second_order.levenberg_marquardt": ["LevenbergMarquardt"],
    "uncertainty.derived": ["Estimate"],
}


def __getattr__(name: str) -> object:
    for path, names in _LAZY.items():
        if name in names:
            module = importlib.import_module(f"catenary.{path}")
            return globals().setdefault(name, module if name == path else getattr(module, name))
    raise AttributeError(f"module 'catenary' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


__all__ = [
    "LBFGS",
    "Adam",
    "Comparison",
    "ConvergenceWarning",
    "Cost",
    "DataError",
    "DivergenceError",
    "Dual",
    "Estimate",
    "Fit",
    "Fits",
    "GradientDescent",
    "GradientError",
    "IntegrationError",
    "L",
    "LevenbergMarquardt",
    "Model",
    "ModelFileError",
    "NativeCodeWarning",
    "Param",
    "R",
    "Size",
    "SizeError",
    "Tensor",
    "TraceError",
    "UncertaintyError",
    "absolute_error",
    "affine",
    "branch",
    "chain",
    "check_gradient",
    "compare",
    "constant",
    "conv",
    "cost",
    "cross_entropy",
    "dense",
    "descend",
    "distance",
    "dropout",
    "dual_jacobian",
    "each",
    "elu",
    "embedding",
    "exp",
    "fit",
    "fit_density",
    "fit_each",
    "fitted",
    "formula",
    "frozen",
    "gelu",
    "gru",
    "huber",
    "identity",
    "isomorphism",
    "layer_norm",
    "leaky_relu",
    "load",
    "logistic",
    "logistic_error",
    "lstm",
    "max_pool",
    "mean_pool",
    "mlp",
    "numeric_jacobian",
    "ode",
    "parallel",
    "periodic",
    "pointwise",
    "poisson",
    "quantile",
    "rearrange",
    "regularize",
    "relu",
    "residual",
    "scan",
    "shapes",
    "silu",
    "softmax",
    "softplus",
    "squared_error",
    "tanh",
    "untraced",
    "with_derivative",
]
