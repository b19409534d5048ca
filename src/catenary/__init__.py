"""An algebra of supervised models that compiles to native vector code."""

from catenary.algebra.activations import (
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
from catenary.algebra.checking import check_gradient, dual_jacobian, numeric_jacobian
from catenary.algebra.combinators import branch, chain, mlp, parallel
from catenary.algebra.costs import (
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
from catenary.algebra.custom import formula, pointwise
from catenary.algebra.layers import affine, dense, embedding, layer_norm, periodic
from catenary.algebra.model import Model
from catenary.algebra.parameters import Param
from catenary.algebra.plain import constant, dropout, identity, rearrange, softmax
from catenary.algebra.wrappers import each, frozen, residual, with_derivative
from catenary.errors import (
    ConvergenceWarning,
    DataError,
    DivergenceError,
    GradientError,
    ModelFileError,
    NativeCodeWarning,
    SizeError,
    TraceError,
    UncertaintyError,
)
from catenary.tensors.distance import distance
from catenary.tensors.dual import Dual
from catenary.tensors.indices import L, R
from catenary.tensors.isomorphism import isomorphism
from catenary.tensors.sizes import Size
from catenary.tensors.tensor import Tensor
from catenary.training.descent import descend
from catenary.training.first_order import Adam, GradientDescent
from catenary.training.fitting import fit
from catenary.training.result import Fit
from catenary.training.saving import load
from catenary.training.second_order.lbfgs import LBFGS
from catenary.training.second_order.levenberg_marquardt import LevenbergMarquardt

__version__ = "0.1.0"

__all__ = [
    "LBFGS",
    "Adam",
    "ConvergenceWarning",
    "Cost",
    "DataError",
    "DivergenceError",
    "Dual",
    "Fit",
    "GradientDescent",
    "GradientError",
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
    "constant",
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
    "formula",
    "frozen",
    "gelu",
    "huber",
    "identity",
    "isomorphism",
    "layer_norm",
    "leaky_relu",
    "load",
    "logistic",
    "logistic_error",
    "mlp",
    "numeric_jacobian",
    "parallel",
    "periodic",
    "pointwise",
    "poisson",
    "quantile",
    "rearrange",
    "regularize",
    "relu",
    "residual",
    "silu",
    "softmax",
    "softplus",
    "squared_error",
    "tanh",
    "with_derivative",
]
