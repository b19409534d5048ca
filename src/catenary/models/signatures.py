"""How a user's function takes its inputs and its parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.models.parameters import ParameterArray
from catenary.tensors.sizes import Size, SizeLike


class Signature(NamedTuple):
    """Named `columns` are separate arguments, which go `by_name` if the function has them all.

    The parameters go by name too, unless the function is `starred`, as `f(x, *p)` is.
    """

    arrays: tuple[ParameterArray, ...]
    size: Size
    columns: tuple[str, ...]
    by_name: bool
    starred: bool = False

    @staticmethod
    def of(
        fn: Callable[..., Any], name: str, params: Any, inputs: SizeLike | Sequence[str]
    ) -> Signature:
        params = {} if params is None else params
        if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
            raise TypeError(
                "params gives each parameter's start by name, as in {'a': 1.0, 'k': 0.1}."
            )
        columns, by_name, starred = _columns(inputs), False, False
        size = Size(len(columns) or inputs)  # type: ignore[arg-type]
        if both := [key for key in columns if key in params]:
            raise TypeError(f"{both} cannot be both inputs and parameters. Rename one of them.")
        if not isinstance(fn, np.ufunc) and not inspect.isbuiltin(fn):
            signature = inspect.signature(fn)
            named = [key for key in columns if key in signature.parameters]
            by_name = bool(columns) and len(named) == len(columns)
            kinds = [x.kind for x in signature.parameters.values()][len(columns) or 1 :]
            starred = kinds == [inspect.Parameter.VAR_POSITIONAL]
            by_name = by_name and not starred
            moved = [x for x, y in zip(columns, signature.parameters, strict=False) if x != y]
            if not by_name and not set(named).isdisjoint(moved):
                raise TypeError(
                    f"{name} has arguments for the inputs {named} but not for all of "
                    f"{list(columns)}. Name an argument after each, or take them first, in order."
                )
            try:
                calling = Signature((), size, columns, by_name, starred)
                params = _with_required(signature, params, calling)
            except TypeError as error:
                raise TypeError(
                    f"{name} must take the input{f's {list(columns)}' if columns else ''} and then "
                    f"the parameters {list(params)} by name: {error}."
                ) from None
        arrays = tuple(ParameterArray.of(key, given) for key, given in params.items())
        return Signature(arrays, size, columns, by_name, starred)

    def call(self, fn: Callable[..., Any], x: Any, params: Mapping[str, Any]) -> Any:
        """`x` is one input, or else has several along its first axis."""
        inputs = [x[k] for k in range(len(self.columns))] if len(self.columns) > 1 else [x]
        if self.by_name:
            return fn(**dict(zip(self.columns, inputs, strict=True)), **params)
        return fn(*inputs, *params.values()) if self.starred else fn(*inputs, **params)


def _columns(inputs: Any) -> tuple[str, ...]:
    if isinstance(inputs, Size) or not np.iterable(inputs):
        return ()
    columns = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    if (
        not columns
        or not all(isinstance(x, str) for x in columns)
        or len({*columns}) < len(columns)
    ):
        raise ValueError(f"inputs is a count, or a list of distinct column names, not {inputs!r}.")
    return tuple(map(str, columns))


def _with_required(
    signature: inspect.Signature, params: Mapping[str, Any], inputs: Signature
) -> Mapping[str, Any]:
    """`params`, with None for each other argument that the function cannot do without."""
    x = [None] * len(inputs.columns)
    given = inputs.call(signature.bind_partial, x, params).arguments
    named = [
        a for a in signature.parameters.values() if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)
    ]
    if absent := {a.name for a in named if a.default is a.empty and a.name not in given}:
        params = {a.name: None for a in named if a.name in absent | params.keys()} | {**params}
    inputs.call(signature.bind, x, params)
    return params
