"""The atoms with parameters."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

import numpy as np

from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array
from catenary.models.atom import Atom
from catenary.models.model import Mode, Model, Sizes, size_text
from catenary.models.parameters import ParameterArray, split
from catenary.models.term import whole
from catenary.tensors.sizes import Size, SizeLike


def uniform_start(
    rng: np.random.Generator, inputs: int, outputs: int, gain: float | None
) -> tuple[Array, Array]:
    """Flat weights that preserve the variance of their input, and biases."""
    spread = (gain or 1) / math.sqrt(max(inputs, 1))
    weight = rng.uniform(-1, 1, inputs * outputs) * (spread * math.sqrt(3))
    # Before an activation, biases keep units of few inputs from all bending at the origin.
    return weight, rng.uniform(-spread, spread, outputs) if gain else np.zeros(outputs)


class Affine(Atom):
    outputs: Size
    bias: bool

    scales_inputs: ClassVar[bool] = True
    scales_outputs: ClassVar[bool] = True

    def sizes_for(self, size: Size) -> tuple[SizeLike, SizeLike]:
        weight = self.outputs * size
        return weight + self.outputs if self.bias else weight, self.outputs

    @functools.cached_property
    def parameter_arrays(self) -> tuple[ParameterArray, ...]:
        weight = ParameterArray("weight", (self.outputs.dim, self.input_size.dim), penalized=True)
        return (weight, ParameterArray("bias", (self.outputs.dim,))) if self.bias else (weight,)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        weight, *bias = split(params, self.parameter_arrays)
        return sum(bias, weight @ x)

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        weight, bias = uniform_start(rng, self.input_size.dim, self.outputs.dim, gain)
        return np.concatenate([weight, bias]) if self.bias else weight

    @property
    def shift(self) -> ParameterArray | None:
        return self.parameter_arrays[1] if self.bias else None

    def expression(self, implied: bool) -> str:
        rest = size_text(self.outputs) + ("" if self.bias else ", bias=False")
        if implied or self.size is None:
            return f"dense({rest})"
        return f"affine({size_text(self.size)}, {rest})"


def affine(inputs: SizeLike, outputs: SizeLike, bias: bool = True) -> Model:
    """`W x + c`. `W` is penalized, and `W[i, j]` is stored at `i + j * outputs`.

    >>> affine(2, 1).predict([1, 2, 3], [10, 100])
    array([213.])
    """
    return Affine(Size(inputs), Size(outputs), _has_bias(bias))


def dense(outputs: SizeLike, bias: bool = True) -> Model:
    """An affine stage that takes its input size from what comes before it."""
    return Affine(None, Size(outputs), _has_bias(bias))


def _has_bias(bias: object) -> bool:
    if not isinstance(bias, bool | np.bool_):
        raise TypeError(
            f"bias is True or False, not {bias!r}. The stages are affine(inputs, outputs) and "
            "dense(outputs), and an activation follows them, as in dense(16) >> relu."
        )
    return bool(bias)


class LayerNorm(Atom):
    scales_outputs: ClassVar[bool] = True

    def sizes_for(self, size: Size) -> tuple[SizeLike, SizeLike]:
        return size + size, size

    @property
    def parameter_arrays(self) -> tuple[ParameterArray, ...]:
        return tuple(ParameterArray(name, (self.input_size.dim,)) for name in ("weight", "bias"))

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        weight, bias = split(params, self.parameter_arrays)
        return (x - x.mean()) * (1 / np.sqrt(x.var() + 1e-5)) * weight + bias

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        return np.repeat([1.0, 0.0], self.input_size.dim)

    def open_expression(self) -> str:
        return "layer_norm"


layer_norm: Model = LayerNorm(None)
"""`(x - mean(x)) / sqrt(var(x) + 1e-5) * weight + bias`, over one example's entries."""


class Embedding(Model):
    count: int
    width: Size

    scales_outputs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        vars(self).update(count=whole("An embedding's count", self.count))

    def measure(self) -> Sizes:
        return self.width * self.count, 1, self.width

    @property
    def parameter_arrays(self) -> tuple[ParameterArray, ...]:
        return (ParameterArray("weight", (self.width.dim, self.count), penalized=True),)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        (weight,) = split(params, self.parameter_arrays)
        return ops.take(weight.T, x[0])

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        return rng.normal(size=self.param_size.dim) / math.sqrt(max(self.width.dim, 1))

    def expression(self, implied: bool) -> str:
        return f"embedding({self.count}, {size_text(self.width)})"


def embedding(count: int, width: SizeLike) -> Model:
    """A learned vector for each of `count` categories. Its one input is a whole number below that.

    It equals `affine(count, width, bias=False)` on a one-hot input, with the same penalized
    `weight` of shape `(width, count)`.
    """
    return Embedding(count, Size(width))


class Periodic(Atom):
    width: Size

    scales_inputs: ClassVar[bool] = True

    def sizes_for(self, size: Size) -> tuple[SizeLike, SizeLike]:
        return self.width * size + self.width * size, self.width * size

    @property
    def parameter_arrays(self) -> tuple[ParameterArray, ...]:
        shape = (self.width.dim, self.input_size.dim)
        return ParameterArray("frequency", shape), ParameterArray("phase", shape)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        frequency, phase = split(params, self.parameter_arrays)
        return np.cos(2 * np.pi * (frequency.T * x[:, None] + phase.T)).ravel()

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        count = self.output_size.dim
        return np.concatenate([rng.normal(0, 0.3, count), rng.uniform(-0.5, 0.5, count)])

    def open_expression(self) -> str:
        return f"periodic({size_text(self.width)})"


def periodic(width: SizeLike) -> Model:
    """`width` learned cosines `cos(2π(frequency * x + phase))` of each input, side by side."""
    return Periodic(None, Size(width))
