"""Other array libraries: what each calls the few things that the Array API leaves out."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_ARRAY_TYPES = {"torch": "Tensor", "jax": "Array", "cupy": "ndarray"}


class Library(NamedTuple):
    """`hold` and `custom` are the primitives. `added_at(table, rows, values)` is a scatter.

    `lax` is JAX's control flow, without which JAX would unroll a loop and compile every step.
    """

    xp: Any
    special: Any
    cbrt: Callable[[Any], Any]
    added_at: Callable[[Any, Any, Any], Any]
    hold: Callable[[Any], Any]
    custom: Callable[[Any, Any, Any], Any]
    widest: Callable[[], Any]
    device_of: Callable[[Any], Any]
    to_numpy: Callable[[Any], Any]
    lax: Any = None


def library_of(x: Any) -> Library | None:
    """None for anything but an array of one of the three. It imports none that is not in use."""
    for name, kind in () if type(x) is np.ndarray else _ARRAY_TYPES.items():
        if isinstance(x, getattr(sys.modules.get(name), kind, ())):
            return _LOADERS[name]()
    return None


def on_host(x: Any) -> Any:
    """Another library's array as NumPy's. Anything else is left as it is."""
    library = library_of(x)
    return x if library is None else library.to_numpy(x)


@functools.cache
def _torch() -> Library:
    torch, xp = map(importlib.import_module, ("torch", "array_api_compat.torch"))

    class Custom(torch.autograd.Function):  # type: ignore[name-defined, misc]
        generate_vmap_rule = True

        @staticmethod
        def forward(x: Any, value: Any, derivative: Any) -> Any:
            return value.clone()

        @staticmethod
        def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
            context.save_for_backward(inputs[2])
            context.save_for_forward(inputs[2])

        @staticmethod
        def backward(context: Any, cotangent: Any) -> tuple[Any, ...]:
            return cotangent * context.saved_tensors[0], None, None

        @staticmethod
        def jvp(context: Any, tangent: Any, *others: Any) -> Any:
            return tangent * context.saved_tensors[0]

    return Library(
        xp,
        torch.special,
        cbrt=lambda x: torch.copysign(x.abs() ** (1 / 3), x),
        added_at=lambda table, rows, values: table.index_add(0, rows, values),
        hold=lambda x: x.detach(),
        custom=lambda x, value, derivative: Custom.apply(x, value.detach(), derivative),
        widest=lambda: torch.float64,
        device_of=lambda x: x.device,
        to_numpy=lambda x: (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True),
    )


@functools.cache
def _jax() -> Library:
    jax, xp, special = map(importlib.import_module, ("jax", "jax.numpy", "jax.scipy.special"))
    custom = jax.custom_jvp(lambda x, value, derivative: value)
    custom.defjvp(lambda given, tangents: (custom(*given), tangents[0] * given[2]))
    return Library(
        xp,
        special,
        cbrt=xp.cbrt,
        added_at=lambda table, rows, values: table.at[rows].add(values),
        hold=jax.lax.stop_gradient,
        custom=custom,
        widest=lambda: jax.dtypes.canonicalize_dtype(np.float64),
        device_of=lambda x: None,  # a new array follows the ones that it meets
        to_numpy=lambda x: np.asarray(x, np.float32 if x.dtype == xp.bfloat16 else None),
        lax=jax.lax,
    )


@functools.cache
def _cupy() -> Library:
    names = ("cupy", "array_api_compat.cupy", "cupyx.scipy.special")
    cupy, xp, special = map(importlib.import_module, names)

    def added_at(table: Any, rows: Any, values: Any) -> Any:
        cupy.add.at(table, rows, values)
        return table

    return Library(
        xp,
        special,
        cbrt=cupy.cbrt,
        added_at=added_at,
        hold=lambda x: x,
        custom=lambda x, value, derivative: value,
        widest=lambda: cupy.float64,
        device_of=lambda x: x.device,
        to_numpy=cupy.asnumpy,
    )


_LOADERS = {"torch": _torch, "jax": _jax, "cupy": _cupy}
