"""The built-in activations. Each is one expression, and no engine knows its name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.models.atom import Atom
from catenary.models.model import Link, Mode, Model, size_text
from catenary.models.signals import in_its_shape
from catenary.models.term import real
from catenary.tensors.sizes import SizeLike


class _Definition(NamedTuple):
    function: Callable[..., Any]
    gain: float


DEFINITIONS: dict[str, _Definition] = {}
_RECTIFIER = math.sqrt(2)  # half of the signal is lost


class Activation(Atom):
    name: str
    options: tuple[tuple[str, float], ...] = ()

    is_entrywise: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._require(self.name in DEFINITIONS)
        defaults = DEFINITIONS[self.name].function.__kwdefaults__ or {}
        self._require(all(name in defaults and math.isfinite(x) for name, x in self.options))

    def __call__(self, size: SizeLike | None = None, **options: float) -> Model:
        """This activation with other options, or closed on an input of `size`, or both."""
        defaults = DEFINITIONS[self.name].function.__kwdefaults__ or {}
        if unknown := options.keys() - defaults.keys():
            raise TypeError(f"{self.name} has the options {list(defaults)}, not {sorted(unknown)}.")
        if defaults and isinstance(size, float):
            name = next(iter(defaults))
            raise TypeError(f"Options are keywords. Write {self.name}({name}={size}).")
        chosen = {**dict(self.options), **{name: real(name, x) for name, x in options.items()}}
        changed = tuple(sorted((name, x) for name, x in chosen.items() if x != defaults[name]))
        stage: Model = self.with_fields(options=changed)
        return stage if size is None else Model.__call__(stage, size)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return in_its_shape(lambda x: DEFINITIONS[self.name].function(x, **dict(self.options)), x)

    @property
    def gain(self) -> float:
        return DEFINITIONS[self.name].gain

    def split_link(self) -> tuple[Model | None, Link | None]:
        return (None, cast(Link, self.name)) if self.name in ("logistic", "exp") else (self, None)

    def expression(self, implied: bool) -> str:
        arguments = [] if implied or self.size is None else [size_text(self.size)]
        arguments += [f"{name}={value}" for name, value in self.options]
        return f"{self.name}({', '.join(arguments)})" if arguments else self.name


def define(gain: float = 1) -> Callable[[Callable[..., Any]], Activation]:
    """Makes an open stage of a function whose options are keywords."""

    def register(function: Callable[..., Any]) -> Activation:
        DEFINITIONS[function.__name__] = _Definition(function, gain)
        stage = Activation(None, function.__name__)
        stage.__dict__["__doc__"] = function.__doc__
        return stage

    return register


@define()
def logistic(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    return ops.entrywise("logistic", x)


@define()
def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(x)


@define(_RECTIFIER)
def relu(x: Any) -> Any:
    """`max(x, 0)`, with derivative 0 at 0."""
    return np.maximum(x, 0)


@define(_RECTIFIER)
def leaky_relu(x: Any, *, slope: float = 0.01) -> Any:
    """`x` where it is positive, and otherwise `slope * x`. The default `slope` is 0.01."""
    return np.where(x > 0, x, slope * x)


@define(_RECTIFIER)
def elu(x: Any, *, alpha: float = 1.0) -> Any:
    """`x` where it is positive, and otherwise `alpha * (exp(x) - 1)`. The default `alpha` is 1."""
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 1)))


@define(_RECTIFIER)
def gelu(x: Any) -> Any:
    """`x` times the normal distribution function of `x`: the exact one."""
    return x * (0.5 * ops.entrywise("erfc", x * -math.sqrt(0.5)))


@define(_RECTIFIER)
def silu(x: Any) -> Any:
    """`x * logistic(x)`."""
    return x * ops.entrywise("logistic", x)


@define(_RECTIFIER)
def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`."""
    return ops.entrywise("softplus", x)


@define(0.3)
def exp(x: Any) -> Any:
    """The exponential: a positive mean from a log-rate."""
    return np.exp(x)
