"""Elementary functions as inline vector code, for floats and doubles of any lane count.

Each is within 4 ulp over its whole range, with or without fused multiply-add, and gives NaN,
infinities and signed zeros as NumPy does. No lane's result depends on another lane.
"""

from __future__ import annotations

from collections.abc import Callable

from catenary.engines.native.codegen.elementary import (
    exponential,
    floats,
    logarithmic,
    trigonometric,
)
from catenary.engines.native.codegen.ir import Register

ELEMENTARY: dict[str, Callable[..., Register]] = {
    "floor": floats.floor,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "logistic": exponential.logistic,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "erfc": exponential.erfc,
    "log": logarithmic.log,
    "log2": logarithmic.log2,
    "log10": logarithmic.log10,
    "log1p": logarithmic.log1p,
    "softplus": logarithmic.softplus,
    "arcsinh": logarithmic.arcsinh,
    "arccosh": logarithmic.arccosh,
    "arctanh": logarithmic.arctanh,
    "cbrt": logarithmic.cbrt,
    "power": logarithmic.power,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arcsin": trigonometric.arcsin,
    "arccos": trigonometric.arccos,
    "arctan": trigonometric.arctan,
    "arctan2": trigonometric.arctan2,
}
