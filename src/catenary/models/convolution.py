"""Convolution and pooling. Both work on a view of the windows, which is never copied."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from catenary.engines.inputs import as_numbers
from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Shape, Sliding
from catenary.models.atom import Atom
from catenary.models.layers import uniform_start
from catenary.models.model import Mode, Model
from catenary.models.parameters import ParameterArray, split
from catenary.models.signals import as_padded, filled, present, signal_shape
from catenary.models.term import whole
from catenary.tensors.sizes import Size, SizeLike, size_of

Lengths: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["valid", "same", "causal"]


def _lengths(name: str, given: Any) -> Shape:
    lengths = tuple(given) if isinstance(given, tuple | list | np.ndarray) else (given,)
    if len(lengths) not in (1, 2):
        raise ValueError(f"{name} is one length, or a pair for images, not {given!r}.")
    return tuple(whole(name, n) for n in lengths)


def _text(lengths: Shape) -> str:
    return str(lengths if len(lengths) > 1 else lengths[0])


class _Windowed(Atom):
    """A stage over sliding windows. An option with one length applies to both axes of an image."""

    is_signal: ClassVar[bool] = True

    @property
    def options(self) -> tuple[Shape, Shape, Shape]:
        """The kernel, the stride and the dilation."""
        raise NotImplementedError

    def margins(self, length: int, reach: int, stride: int) -> tuple[int, int]:
        """The zeros before and after an axis, for windows that span `reach` entries."""
        return 0, 0

    def __post_init__(self) -> None:
        if self.size is not None and min(self.sliding.counts) < 1:
            raise SizeError(
                f"{self.open_expression()} needs at least shape {self.reaches} before the "
                f"channels, but it gets shape {self.shape}. Use a smaller kernel, fewer strides "
                'and pools before it, or conv with padding="same".'
            )

    @cached_property
    def shape(self) -> Shape:
        assert self.size is not None
        shape = signal_shape(self.open_expression(), self.size, max(map(len, self.options)))
        if len(shape) > 3:
            raise SizeError(
                f"{self.open_expression()} takes a sequence (steps, channels) or an image "
                f"(height, width, channels), but it gets shape {shape}."
            )
        return shape

    @property
    def per_axis(self) -> list[Shape]:
        return [(x * 2)[: len(self.shape) - 1] for x in self.options]

    @property
    def reaches(self) -> Shape:
        kernel, _, dilation = self.per_axis
        return tuple((n - 1) * gap + 1 for n, gap in zip(kernel, dilation, strict=True))

    @property
    def all_margins(self) -> list[tuple[int, int]]:
        return list(map(self.margins, self.shape, self.reaches, self.per_axis[1]))

    @cached_property
    def sliding(self) -> Sliding:
        lengths = (n + sum(x) for n, x in zip(self.shape, self.all_margins, strict=False))
        return Sliding(0, tuple(lengths), *self.per_axis)

    def takes_padding(self, passed_on: bool) -> Array:
        return np.full(self.input_size.dim, passed_on and len(self.shape) == 2)

    def not_by_steps(self) -> SizeError:
        return SizeError(f"{self.open_expression()} cannot give an output for each step at once.")


class Conv(_Windowed):
    """Without a `fill` it pads with zeros, and `fit` may choose one."""

    channels: int
    kernel: Shape
    stride: Shape
    padding: Padding
    dilation: Shape
    fill: tuple[float, ...] | None

    scales_inputs: ClassVar[bool] = True
    scales_outputs: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.padding not in ("valid", "same", "causal"):
            raise ValueError(f"padding is {self.padding!r}. Use 'valid', 'same' or 'causal'.")
        lengths = {x: _lengths(x, getattr(self, x)) for x in ("kernel", "stride", "dilation")}
        vars(self).update(lengths, channels=whole("channels", self.channels))
        super().__post_init__()
        if self.fill is None:
            return
        fits = self.is_open or len(self.fill) in (1, self.shape[-1])
        if not (fits and np.isfinite(self.fill).all()):
            raise ValueError(f"fill is {self.fill}. Give a finite number, or one for each channel.")

    @property
    def _fill(self) -> Any:
        return np.broadcast_to(self.fill, self.shape[-1:]) if self.fill and any(self.fill) else 0

    @property
    def options(self) -> tuple[Shape, Shape, Shape]:
        return self.kernel, self.stride, self.dilation

    def margins(self, length: int, reach: int, stride: int) -> tuple[int, int]:
        if self.padding == "same":
            total = max((length - 1) // stride * stride + reach - length, 0)
            return total // 2, total - total // 2
        return (reach - 1) * (self.padding == "causal"), 0

    def sizes_for(self, size: Size) -> tuple[SizeLike, SizeLike]:
        weight, bias = (size_of(array.shape) for array in self.parameter_arrays)
        return weight + bias, size_of((*self.sliding.counts, self.channels))

    @property
    def parameter_arrays(self) -> tuple[ParameterArray, ...]:
        shape = self.channels, self.shape[-1], *self.sliding.taps
        return ParameterArray("weight", shape, penalized=True), ParameterArray("bias", shape[:1])

    @property
    def columns(self) -> tuple[int, int]:
        return self.shape[-1], self.channels

    @property
    def fan_in(self) -> int:
        return self.shape[-1] * math.prod(self.sliding.taps)

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        return np.concatenate(uniform_start(rng, self.fan_in, self.channels, gain))

    def weighed(self, x: Any) -> Any:
        x = x.reshape(self.shape)
        for axis, margins in enumerate(self.all_margins):
            x = ops.pad(x, *margins, axis, self._fill)
        return x

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return self.apply_scaled(params, x, mode, lambda x: x)

    def apply_scaled(self, params: Value, x: Any, mode: Mode, scale: Callable[[Any], Any]) -> Any:
        if mode.carry is not None:
            return self._step(params, x, mode)
        if not mode.padded or len(self.shape) > 2:
            return self._product(params, ops.window(scale(self.weighed(x)), self.sliding)).ravel()
        steps = x.reshape(self.shape)
        windows = ops.window(scale(self.weighed(filled(steps, self._fill))), self.sliding)
        y = self._product(params, windows)
        # Keep the outputs that the unpadded sequence would have. For "valid" those are the windows
        # without any padding, and otherwise one for each real step.
        needed = self.sliding._replace(lengths=self.shape[:1])
        needed = needed if self.padding == "valid" else needed._replace(taps=(1,))
        absent = ops.reduce("sum", ops.window(1 - present(steps), needed), [1])
        return as_padded(absent == 0, y).ravel()

    def _product(self, params: Value, windows: Value) -> Any:
        weight, bias = split(params, self.parameter_arrays)
        *labels, inputs, outputs = range(windows.ndim + 1)
        places, taps = labels[: len(labels) // 2], labels[len(labels) // 2 :]
        both = [*labels, inputs], [outputs, inputs, *taps]
        return ops.contract(windows, weight, *both, [*places, outputs]) + bias

    def _step(self, params: Value, x: Value, mode: Mode) -> Any:
        """The output for one step. The earlier steps of its window are kept in the state."""
        assert mode.carry is not None
        (reach, *others), width = self.reaches, self.shape[-1]
        if others or self.stride != (1,) or (reach > 1 and self.padding != "causal"):
            raise self.not_by_steps()
        first = np.resize(self._fill, (reach - 1) * width)
        recent = ops.concatenate([mode.carry.take(first.tolist(), x, self.shape), x])
        mode.carry.following.append(recent[width:])
        sliding = self.sliding._replace(lengths=(reach,))
        return self._product(params, ops.window(recent.reshape(reach, width), sliding)).ravel()

    def open_expression(self) -> str:
        text = f"conv({self.channels}, {_text(self.kernel)}"
        text += f", stride={_text(self.stride)}" * (self.stride != (1,))
        text += f", padding={self.padding!r}" * (self.padding != "valid")
        text += f", dilation={_text(self.dilation)}" * (self.dilation != (1,))
        return f"{text}, fill={list(self.fill)})" if self.fill else f"{text})"


def conv(
    channels: int,
    kernel: Lengths,
    stride: Lengths = 1,
    padding: Padding = "valid",
    dilation: Lengths = 1,
    *,
    fill: ArrayLike | None = None,
) -> Model:
    """A convolution of a sequence `(steps, channels)` or an image `(height, width, channels)`.

    `kernel`, `stride` and `dilation` are lengths, or pairs for images. "valid" takes only whole
    windows. "same" adds zeros on both sides, to give one output for each `stride` inputs.
    "causal" adds them all in front, so that no output depends on a later step. The penalized
    `weight` has shape `(channels, input channels, *kernel)`, as in PyTorch.

    `fill` takes the place of those zeros, for each channel. Without one, `fit` gives the channels'
    means to a stage whose data lie far from 0, as `fit.model` then shows.

    >>> conv(1, 2)(4).predict([-1, 1, 0], [1, 2, 4, 8])
    array([1., 2., 4.])
    """
    if fill is not None:
        fill = tuple(as_numbers(fill, "fill").astype(float).ravel().tolist())
    given: Any = channels, kernel, stride, padding, dilation, fill
    return Conv(None, *given)


class Pool(_Windowed):
    """With no `kernel`, it takes all positions."""

    kind: Literal["max", "mean"]
    kernel: Shape | None
    stride: Shape | None

    def __post_init__(self) -> None:
        if self.kernel is not None:
            kernel = _lengths("kernel", self.kernel)
            stride = kernel if self.stride is None else _lengths("stride", self.stride)
            vars(self).update(kernel=kernel, stride=stride)
        elif self.stride is not None:
            raise ValueError("A pool over all positions has no stride. Give a kernel too.")
        super().__post_init__()

    @property
    def options(self) -> tuple[Shape, Shape, Shape]:
        return self.kernel or (1,), self.stride or (1,), (1,)

    def sizes_for(self, size: Size) -> tuple[SizeLike, SizeLike]:
        return 0, size_of((*(self.sliding.counts if self.kernel else ()), self.shape[-1]))

    def takes_padding(self, passed_on: bool) -> Array:
        return super().takes_padding(passed_on or not self.kernel)

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        if mode.carry is not None:
            raise self.not_by_steps()
        x, axes = x.reshape(self.shape), len(self.shape) - 1
        if self.kernel:
            windows = ops.window(x, self.sliding)
            return getattr(np, self.kind)(windows, tuple(range(axes, 2 * axes))).ravel()
        if not mode.padded or axes > 1:
            return getattr(np, self.kind)(x, tuple(range(axes)))
        count = present(x).sum()
        if self.kind == "mean":
            return filled(x).sum(axis=0) / count
        return np.where(count > 0, np.where(present(x), x, -np.inf).max(axis=0), np.nan)

    def open_expression(self) -> str:
        options = [_text(self.kernel)] if self.kernel else []
        if self.stride and self.stride != self.kernel:
            options.append(f"stride={_text(self.stride)}")
        return f"{self.kind}_pool({', '.join(options)})"


def max_pool(kernel: Lengths | None = None, stride: Lengths | None = None) -> Model:
    """Each channel's largest entry in each whole window, or over all positions without `kernel`.

    By default the windows lie side by side.

    >>> max_pool(2)(5).predict([], [1, 3, 2, 0, 9])
    array([3., 2.])
    """
    given: Any = kernel, stride
    return Pool(None, "max", *given)


def mean_pool(kernel: Lengths | None = None, stride: Lengths | None = None) -> Model:
    """As `max_pool`, for the mean."""
    given: Any = kernel, stride
    return Pool(None, "mean", *given)
