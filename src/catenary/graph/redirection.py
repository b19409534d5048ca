"""Lets a function call `np.array([a, b])`, `logsumexp` and others that never ask a traced value.

They convert their arguments to arrays first, which fails. The function then runs again as a copy,
in which the names that it reads stand for versions that do ask. No module is changed.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from catenary.graph.builder import Value, leaves
from catenary.graph.numpy_functions import SUPPORTED

_LIBRARIES = ("numpy", "scipy")
_TAKE_LISTS = (
    *("array", "asarray", "stack", "concatenate", "hstack", "vstack", "column_stack"),
    *("select", "piecewise", "einsum", "pad"),
)


class _Library:
    """Stands for a module of NumPy or SciPy."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return redirected(getattr(self._module, name), {})


def _asking(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        traced = [x for x in leaves([*args, *options.values()]) if isinstance(x, Value)]
        if not traced:
            return function(*args, **options)
        first = traced[0]
        if name == "full":
            return np.zeros(args[0]) + first
        if name not in _TAKE_LISTS and args and isinstance(args[0], list | tuple):
            args = (first._from_list(args[0]), *args[1:])
        return first._call(name, args, options)

    return call


def _library_name(thing: Any) -> str | None:
    name = str(getattr(thing, "__name__", ""))
    if isinstance(thing, np.ufunc) or name not in (*SUPPORTED, "full", "norm"):
        return None
    if name == "logsumexp" and thing is getattr(sys.modules.get("scipy.special"), name, None):
        return name
    return (
        "linalg.norm" if thing is np.linalg.norm else name if thing is vars(np).get(name) else None
    )


def _names(code: CodeType) -> set[str]:
    inner = [_names(x) for x in code.co_consts if isinstance(x, CodeType)]
    return set(code.co_names).union(*inner)


def redirected(thing: Any, copies: dict[int, Any], own: str | None = None) -> Any:
    """`thing` with those versions. The functions that it calls are copied too, unless they are
    installed and from another package than its `own`.
    """
    if isinstance(thing, ModuleType):
        return _Library(thing) if thing.__name__.split(".")[0] in _LIBRARIES else thing
    if callable(thing) and (name := _library_name(thing)):
        return _asking(thing, name)
    if isinstance(thing, functools.partial):
        return functools.partial(redirected(thing.func, copies, own), *thing.args, **thing.keywords)
    if isinstance(thing, MethodType):
        return MethodType(redirected(thing.__func__, copies, own), thing.__self__)
    if not isinstance(thing, FunctionType):
        return thing
    package, code = str(thing.__module__).split(".")[0], thing.__code__
    if package in _LIBRARIES or (own not in (None, package) and "-packages" in code.co_filename):
        return thing
    if id(thing) not in copies:
        names, given = dict(thing.__globals__), thing.__closure__ or ()
        cells = tuple(CellType() for _ in given)
        copy = copies[id(thing)] = FunctionType(code, names, None, thing.__defaults__, cells)
        copy.__kwdefaults__ = thing.__kwdefaults__
        for key in _names(code) & names.keys():
            names[key] = redirected(names[key], copies, package)
        for new, old in zip(cells, given, strict=True):
            if old != CellType():  # or else it has no value yet
                new.cell_contents = redirected(old.cell_contents, copies, package)
    return copies[id(thing)]
