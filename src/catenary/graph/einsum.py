"""`np.einsum`, as products of two operands at a time."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from catenary.errors import TraceError
from catenary.graph import ops
from catenary.graph.builder import Value

Labelled = tuple[Value, list[int]]


def einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Value:
    if not isinstance(subscripts, str):
        raise TraceError('`einsum` is traced with its subscripts as text, such as "ij,j->i".')
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    pairs = list(zip(ops.lift_all(operands), given.split(","), strict=True))
    # A scalar that stands for all rows gets their axis, of length 1.
    pairs = [(ops.with_rank(x, len(text.replace("...", ""))), text) for x, text in pairs]
    shape = np.einsum(subscripts, *[np.broadcast_to(0.0, x.shape) for x, _ in pairs]).shape
    terms = [(x, _labels(text, x.ndim)) for x, text in pairs]
    lengths = {k: n for x, labels in terms for k, n in zip(labels, x.shape, strict=True) if n != 1}
    once = "".join(sorted(k for k, n in Counter(given).items() if n == 1 and k.isalpha()))
    out = _labels(wanted if arrow else f"...{once}", len(shape))

    terms = [_distinct(x, labels, lengths) for x, labels in terms]
    while len(terms) > 1:
        (a, left), (b, right), *rest = terms
        later = {*out, *(k for _, labels in rest for k in labels)}
        (a, left), (b, right) = _only(a, left, later | {*right}), _only(b, right, later | {*left})
        kept = [k for k in dict.fromkeys(left + right) if k in later]
        numbered = (map((left + right).index, labels) for labels in (left, right, kept))
        terms = [(ops.contract(a, b, *numbered), kept), *rest]
    result, labels = _only(*terms[0], set(out))
    return ops.transpose(result, map(labels.index, out))


def _labels(text: str, rank: int) -> list[int]:
    """Letters go by their codes. The axes of an ellipsis count down to 0, so that they align."""
    before, _, after = text.partition("...")
    return [*map(ord, before), *reversed(range(rank - len(before + after))), *map(ord, after)]


def _distinct(x: Value, labels: list[int], lengths: dict[int, int]) -> Labelled:
    """At the full lengths, and with the diagonal of axes that share a label."""
    x = ops.broadcast(x, tuple(lengths.get(k, 1) for k in labels))
    distinct = list(dict.fromkeys(labels))
    if distinct != labels:
        axes = [distinct.index(k) for k in labels]
        places = np.einsum(np.arange(x.size).reshape(x.shape), axes, list(range(len(distinct))))
        x = ops.take(x.ravel(), places)
    return x, distinct


def _only(x: Value, labels: list[int], needed: set[int]) -> Labelled:
    """Summed over the other labels."""
    kept = [axis for axis, k in enumerate(labels) if k in needed]
    summed = ops.reduce("sum", x, set(range(x.ndim)).difference(kept))
    return ops.reshape(summed, [x.shape[axis] for axis in kept]), [labels[axis] for axis in kept]
