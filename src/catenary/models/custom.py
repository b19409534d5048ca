"""Stages from users' own NumPy code. It is traced, and only its graph is kept."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from catenary.errors import SizeError
from catenary.graph import ops
from catenary.graph.batching import call_batched
from catenary.graph.builder import Value
from catenary.graph.primitives import Array, Graph
from catenary.graph.tracing import call, has_signature, per_example, shared, trace_user_code
from catenary.graph.user_calls import result_of
from catenary.models.atom import Atom
from catenary.models.model import Mode, Model
from catenary.models.parameters import Owner, Param, ParameterArray, split
from catenary.tensors.sizes import Size, SizeLike


def name_of(function: Callable[..., Any]) -> str:
    if not callable(function) or isinstance(function, Model):
        raise TypeError(f"Expected a function written with NumPy, but got {function!r}.")
    return str(getattr(function, "__name__", type(function).__name__))


class Pointwise(Atom):
    name: str
    function: Graph

    is_entrywise: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._require(has_signature(self.function, [per_example()], rank=0))

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        (y,) = call_batched(self.function, [], [x])
        return ops.select(x == x, y, x) if mode.padded else y

    @property
    def gain(self) -> float:
        return 1

    def open_expression(self) -> str:
        return f"pointwise({self.name})"


def pointwise(fn: Callable[[Any], Any], derivative: Callable[[Any], Any] | None = None) -> Model:
    """An open stage that applies `fn`, NumPy code for one number, to each entry.

    The derivative is worked out from `fn`, unless `derivative` gives it as a function of the same
    number. `check_gradient` tells whether such a derivative is right.

    >>> mish = pointwise(lambda x: x * np.tanh(np.log1p(np.exp(x))))
    >>> mish(2).predict([], [[0.0, 1.0], [2.0, 800.0]]).round(3).tolist()
    [[0.0, 0.865], [1.944, 800.0]]
    """

    def entry(x: Value) -> Value:
        results = [result_of(f, x, {}) for f in (fn, derivative) if f is not None]
        if any(result.size != 1 for result in results):
            raise SizeError("A pointwise function gives one number. For several, use ct.formula.")
        value, *given = (result.reshape(()) for result in results)
        return ops.entrywise("custom", x, value, *given) if given else value

    return Pointwise(None, name_of(fn), trace_user_code(entry, per_example()))


class Formula(Model):
    name: str
    function: Graph
    arrays: tuple[ParameterArray, ...]
    inputs: Size

    def __post_init__(self) -> None:
        inputs = [shared(sum(x.size for x in self.arrays)), per_example(self.inputs.dim)]
        self._require(
            has_signature(self.function, inputs, rank=1)
            and all(array.has_valid_start for array in self.arrays)
            and len({array.name for array in self.arrays}) == len(self.arrays)
        )

    def measure(self) -> tuple[SizeLike, SizeLike, SizeLike]:
        sizes = [functools.reduce(operator.mul, map(Size, x.shape or (1,))) for x in self.arrays]
        return (
            functools.reduce(operator.add, sizes or [Size(0)]),
            self.inputs,
            self.function.results[0].size,
        )

    def owners(self) -> list[Owner]:
        return [Owner(self.arrays, 0, bare=True)] if self.arrays else []

    def apply(self, params: Value, x: Any, mode: Mode) -> Any:
        return call(self.function, params, x)[0]

    def initial_params(self, rng: np.random.Generator, gain: float | None) -> Array:
        return self.init()

    def init(self, seed: int | np.random.Generator | None = 0) -> Array:
        """The start that it was given. It needs no generator, which is slow to import and make."""
        return np.array([number for array in self.arrays for number in array.start], float)

    def expression(self, implied: bool) -> str:
        return f"formula({', '.join([self.name, *(array.name for array in self.arrays)])})"


def _with_required(fn: Callable[..., Any], params: Mapping[str, Any]) -> Mapping[str, Any]:
    """`params`, with None for each argument after the first that `fn` cannot do without."""
    if isinstance(fn, np.ufunc) or inspect.isbuiltin(fn):
        return params
    signature = inspect.signature(fn)
    try:
        given = signature.bind_partial(None, **params).arguments
        named = list(signature.parameters.values())[1:]
        named = [x for x in named if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        if absent := {x.name for x in named if x.default is x.empty and x.name not in given}:
            params = {x.name: None for x in named if x.name in absent | params.keys()} | {**params}
        signature.bind(None, **params)
    except TypeError as error:
        raise TypeError(
            f"{name_of(fn)} must take the input and then the parameters {list(params)} by name: "
            f"{error}."
        ) from None
    return params


def formula(
    fn: Callable[..., Any],
    params: Mapping[str, Param | ArrayLike | None] | None = None,
    inputs: SizeLike = 1,
) -> Model:
    """A model from `fn(x, **params)`, ordinary NumPy code for one example.

    `x` is a scalar when `inputs` is 1, and otherwise has shape `(inputs,)`. `fn` returns a scalar,
    a vector or a list. The parameters are its other arguments that have no default, and any that
    `params` names. That gives a start, a number or an array, or a `Param` with bounds. They are
    stored in the order of `params` if it names them all, and otherwise in that of the arguments.

    >>> decay = formula(lambda t, a, k: a * np.exp(-k * t), {"a": 2.0, "k": Param(0.0, low=0)})
    >>> decay.predict(decay.init(), [0.0, 1.0])
    array([[2.],
           [2.]])
    """
    name, size, params = name_of(fn), Size(inputs), {} if params is None else params
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise TypeError("params gives each parameter's start by name, as in {'a': 1.0, 'k': 0.1}.")
    params = _with_required(fn, params)
    arrays = tuple(ParameterArray.of(key, given) for key, given in params.items())

    def example(flat: Value, x: Value) -> Value:
        values = dict(zip(params, split(flat, arrays), strict=True))
        return result_of(fn, x[0] if size.dim == 1 else x, values).ravel()

    count = sum(array.size for array in arrays)
    try:
        graph = trace_user_code(example, shared(count), per_example(size.dim))
    except SizeError as error:
        raise SizeError(
            f"In {name}: {error} An array with an entry for each row must be a column of X."
        ) from error
    return Formula(name, graph, arrays, size)
