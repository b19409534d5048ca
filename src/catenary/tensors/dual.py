"""Dual numbers: an independent check of derivatives, sharing no rule with the compiler."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from catenary.errors import SizeError

Operand: TypeAlias = "Dual | float"
_Rule: TypeAlias = Callable[..., Any]

_ZERO = np.float64(0)
_ERF_SCALE = 2 / math.sqrt(math.pi)


def _times(derivative: float, gradient: Any) -> Any:
    """The chain rule's product, in which zero times anything is zero."""
    if derivative == 0:
        return np.zeros_like(gradient)
    if math.isfinite(derivative):
        return derivative * gradient
    return np.where(gradient == 0, 0.0, derivative * gradient)


def _logistic(x: float) -> Any:
    return np.exp(min(x, 0)) / (1 + np.exp(-abs(x)))


def _takes_first(a: float, b: float) -> bool:
    """Whether the maximum is `a`. A NaN wins, and a tie goes to `b`."""
    return a > b or math.isnan(a)


def _clear_flags() -> None:
    """Reset the processor's exception flags, as any NumPy arithmetic does before it starts.

    NumPy reads them after a loop over an object array, and would warn of what we had silenced.
    """
    operator.add(_ZERO, _ZERO)


def _apply(function: _Rule, derivatives: tuple[_Rule, ...], *operands: Any) -> Dual:
    """Evaluate `function` and apply the chain rule, given its derivative along each operand."""
    duals = [_lift(x) for x in operands]
    shapes = {x.gradient.shape for x in duals if x.gradient.ndim or x.gradient != 0}
    if len(shapes) > 1:
        raise SizeError(
            f"Dual numbers with gradients of shapes {sorted(shapes)} do not combine. "
            "Give each one entry per variable, or the scalar 0 for a constant."
        )
    values = [np.float64(x.value) for x in duals]
    with np.errstate(all="ignore"):
        terms = (_times(f(*values), x.gradient) for f, x in zip(derivatives, duals, strict=True))
        result = Dual(function(*values), sum(terms))
    _clear_flags()
    return result


def _unary(function: _Rule, derivative: _Rule) -> Callable[[Dual], Dual]:
    def method(self: Dual) -> Dual:
        """The function of this name, with its gradient."""
        return _apply(function, (derivative,), self)

    return method


def _binary(function: _Rule, *derivatives: _Rule) -> Callable[[Dual, Operand], Dual]:
    def method(self: Dual, other: Operand) -> Dual:
        """The function of this name, of this number and `other`, with its gradient."""
        return _apply(function, derivatives, self, other)

    return method


def _comparison(compare: _Rule) -> Callable[[Dual, Operand], bool]:
    def method(self: Dual, other: Operand) -> bool:
        """Compare the values, ignoring the gradients."""
        result = bool(compare(_lift(self).value, _lift(other).value))
        _clear_flags()
        return result

    return method


def _operator(method: _Rule, reflected: bool = False) -> Callable[[Dual, Any], Any]:
    """Make a method a Python operator, which defers to the other operand if that is no number."""

    def apply(self: Dual, other: Any) -> Any:
        if not isinstance(other, Dual | Real | np.bool_):
            return NotImplemented
        return method(other, self) if reflected else method(self, other)

    return apply


def _lift(number: Any) -> Dual:
    return number if isinstance(number, Dual) else Dual(number)


class Dual:
    """A number that carries its gradient through Python's operators and NumPy's functions.

    The gradient is a vector with an entry per variable, or the scalar 0 for a constant. Outside a
    function's domain the value is NumPy's NaN or infinity, with no error or warning. In the chain
    rule zero times anything is zero.

    >>> x, y = Dual(3.0, [1, 0]), Dual(4.0, [0, 1])
    >>> x**2 * np.sqrt(y)
    Dual(18.0, [12.0, 2.25])

    On an object array NumPy has its own `maximum`, `minimum` and `sign`, and SciPy's functions do
    not run at all. Use `np.frompyfunc(Dual.erf, 1, 1)` and the like there.
    """

    __slots__ = ("gradient", "value")

    value: float
    gradient: NDArray[np.float64]

    def __init__(self, value: float, gradient: ArrayLike = 0.0) -> None:
        self.value = float(value)
        self.gradient = np.array(gradient, dtype=np.float64)
        if self.gradient.ndim > 1:
            raise SizeError(f"A gradient is a vector, not of shape {self.gradient.shape}.")

    negative = _unary(operator.neg, lambda x: -1.0)
    positive = _unary(operator.pos, lambda x: 1.0)
    abs = _unary(np.abs, np.sign)
    sign = _unary(np.sign, lambda x: 0.0)
    floor = _unary(np.floor, lambda x: 0.0)
    ceil = _unary(np.ceil, lambda x: 0.0)
    square = _unary(np.square, lambda x: 2 * x)
    reciprocal = _unary(np.reciprocal, lambda x: -1 / x / x)
    sqrt = _unary(np.sqrt, lambda x: 0.5 / np.sqrt(x))
    cbrt = _unary(np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2))
    exp = _unary(np.exp, np.exp)
    exp2 = _unary(np.exp2, lambda x: math.log(2) * np.exp2(x))
    expm1 = _unary(np.expm1, np.exp)
    log = _unary(np.log, lambda x: 1 / x)
    log2 = _unary(np.log2, lambda x: 1 / x / math.log(2))
    log10 = _unary(np.log10, lambda x: 1 / x / math.log(10))
    log1p = _unary(np.log1p, lambda x: 1 / (1 + x))
    sin = _unary(np.sin, np.cos)
    cos = _unary(np.cos, lambda x: -np.sin(x))
    tan = _unary(np.tan, lambda x: 1 / np.cos(x) ** 2)
    arcsin = _unary(np.arcsin, lambda x: 1 / np.sqrt((1 - x) * (1 + x)))
    arccos = _unary(np.arccos, lambda x: -1 / np.sqrt((1 - x) * (1 + x)))
    arctan = _unary(np.arctan, lambda x: 1 / (1 + x * x))
    sinh = _unary(np.sinh, np.cosh)
    cosh = _unary(np.cosh, np.sinh)
    tanh = _unary(np.tanh, lambda x: 1 / np.cosh(x) ** 2)
    arcsinh = _unary(np.arcsinh, lambda x: 1 / np.hypot(1, x))
    arccosh = _unary(np.arccosh, lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1)))
    arctanh = _unary(np.arctanh, lambda x: 1 / ((1 - x) * (1 + x)))
    erf = _unary(math.erf, lambda x: _ERF_SCALE * np.exp(-x * x))
    erfc = _unary(math.erfc, lambda x: -_ERF_SCALE * np.exp(-x * x))
    logistic = _unary(_logistic, lambda x: _logistic(x) * _logistic(-x))
    softplus = _unary(lambda x: np.logaddexp(0, x), _logistic)

    add = _binary(operator.add, lambda a, b: 1.0, lambda a, b: 1.0)
    subtract = _binary(operator.sub, lambda a, b: 1.0, lambda a, b: -1.0)
    multiply = _binary(operator.mul, lambda a, b: b, lambda a, b: a)
    divide = _binary(operator.truediv, lambda a, b: 1 / b, lambda a, b: -a / b / b)
    floor_divide = _binary(np.floor_divide, lambda a, b: 0.0, lambda a, b: 0.0)
    remainder = _binary(np.remainder, lambda a, b: 1.0, lambda a, b: -(a // b))
    fmod = _binary(np.fmod, lambda a, b: 1.0, lambda a, b: -np.sign(a / b) * (abs(a) // abs(b)))
    power = _binary(
        np.power,
        lambda a, b: _times(b, np.power(a, b - 1)),
        lambda a, b: _times(np.power(a, b), np.log(a)),
    )
    arctan2 = _binary(
        np.arctan2,
        lambda a, b: b / np.hypot(a, b) / np.hypot(a, b),
        lambda a, b: -a / np.hypot(a, b) / np.hypot(a, b),
    )
    hypot = _binary(np.hypot, lambda a, b: a / np.hypot(a, b), lambda a, b: b / np.hypot(a, b))
    logaddexp = _binary(np.logaddexp, lambda a, b: _logistic(a - b), lambda a, b: _logistic(b - a))
    maximum = _binary(np.maximum, _takes_first, lambda a, b: not _takes_first(a, b))
    minimum = _binary(
        np.minimum, lambda a, b: _takes_first(-a, -b), lambda a, b: not _takes_first(-a, -b)
    )

    less, less_equal = _comparison(operator.lt), _comparison(operator.le)
    greater, greater_equal = _comparison(operator.gt), _comparison(operator.ge)
    equal, not_equal = _comparison(operator.eq), _comparison(operator.ne)

    __neg__, __pos__, __abs__, __floor__, __ceil__ = negative, positive, abs, floor, ceil
    __add__, __radd__ = _operator(add), _operator(add, reflected=True)
    __sub__, __rsub__ = _operator(subtract), _operator(subtract, reflected=True)
    __mul__, __rmul__ = _operator(multiply), _operator(multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(divide), _operator(divide, reflected=True)
    __floordiv__, __rfloordiv__ = _operator(floor_divide), _operator(floor_divide, reflected=True)
    __mod__, __rmod__ = _operator(remainder), _operator(remainder, reflected=True)
    __pow__, __rpow__ = _operator(power), _operator(power, reflected=True)
    __lt__, __le__ = _operator(less), _operator(less_equal)
    __gt__, __ge__ = _operator(greater), _operator(greater_equal)
    __eq__, __ne__ = _operator(equal), _operator(not_equal)

    def __divmod__(self, other: Operand) -> tuple[Dual, Dual]:
        return self // other, self % other

    def __rdivmod__(self, other: float) -> tuple[Dual, Dual]:
        return other // self, other % self

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return f"Dual({self.value}, {self.gradient.tolist()})"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.divmod and method == "__call__" and not options:
            return np.floor_divide(*inputs), np.remainder(*inputs)
        # Matching by name serves SciPy's ufuncs too, with no need to import them.
        rule = getattr(Dual, _UFUNC_ALIASES.get(ufunc.__name__, ufunc.__name__), None)
        if rule is None or any(isinstance(out, Dual) for out in options.get("out", ())):
            return NotImplemented
        boxed = [np.array(x, dtype=object) for x in inputs]
        if method != "__call__":
            return getattr(ufunc, method)(*boxed, **options)
        entrywise = np.frompyfunc(rule, ufunc.nin, 1)
        result = entrywise(*boxed, **options)
        compares = ufunc.__name__ in _COMPARISONS and isinstance(result, np.ndarray)
        return result.astype(bool) if compares else result


_UFUNC_ALIASES = {"absolute": "abs", "fabs": "abs", "expit": "logistic", "float_power": "power"}
_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
