"""Refuses slips in users' code that would otherwise trace to a wrong function without a word."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from catenary.errors import TraceError
from catenary.graph.builder import Value
from catenary.graph.primitives import COMPARISONS


def caret(a: Any, b: Any) -> Any:
    """NumPy refuses `^` on floats, and so must a trace, in which truth values are floats too."""
    if not (_may_be_truth(a) and _may_be_truth(b)):
        raise TraceError("`^` is the exclusive or of truth values. For a power, write `**`.")
    return np.logical_xor(a, b)


def _may_be_truth(x: Any) -> bool:
    if not isinstance(x, Value):
        return bool(np.asarray(x).dtype == bool)
    waiting, seen = [x.position], set[int]()
    while waiting:
        node = x.builder.nodes[waiting.pop()]
        if node.op in COMPARISONS:
            return True
        waiting += set(node.args) - seen
        seen.update(node.args)
    return x.node.op == "constant"  # a list of truth values arrives as one


def not_across_rows(name: str, function: Callable[..., Value]) -> Callable[..., Value]:
    """Refuse it on a scalar input, where code such as `t - t.mean()` means all the rows."""

    def apply(a: Any, *args: Any, **options: Any) -> Value:
        if isinstance(a, Value) and not a.shape:
            node = a.builder.nodes[a.node.args[0]] if a.node.op == "reshape" else a.node
            if node.op == "input" and node.varying:
                raise TraceError(
                    f"The function sees one number at a time, so `{name}` cannot reach the other "
                    "rows or entries. Compute that from the data first, outside the function."
                )
        return function(a, *args, **options)

    return apply
