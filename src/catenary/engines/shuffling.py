"""Shuffles that are worked out a place at a time, so that they take no memory and no serial pass.

A shuffle is a keyed bijection of the numbers below a count. `shuffled` takes NumPy's `int32` arrays
or LLVM's `i32` values, so both engines agree.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from catenary.errors import SizeError
from catenary.graph.primitives import Array

MOST_ROWS = 2**31 - 1
_ROUNDS = 6  # after four, the batches of sorted rows still vary more than by chance
KEYS = 1 + 3 * _ROUNDS
_BLOCK = 2**13  # places, whose passes stay in the cache


def first_pivot(key: Any, count: Any) -> Any:
    """Being random, it makes every row equally likely at each place."""
    return (key & MOST_ROWS) % count


def shuffled(
    place: Any,
    pivot: Any,
    keys: Sequence[Any],
    count: Any,
    bits: Any,
    where: Callable[[Any, Any, Any], Any],
) -> Any:
    """`2**bits` is the largest power of two up to `count`.

    Each round reflects the numbers about a pivot, and scrambles those then below `2**bits`. That
    is more than half, so two rounds with a reversal between them reach all, and a pivot at a
    quarter mixes the halves. A quadratic whose leading coefficient is even, and whose next is odd,
    is a bijection modulo a power of two.
    """
    mask, half = (1 << bits) - 1, (bits + 1) >> 1
    for k in range(_ROUNDS):
        a, b, c = keys[3 * k : 3 * k + 3]
        place = pivot - place
        place = where(place < 0, place + count, place)
        mixed = ((place * (a & -2) + (b | 1)) * place + c) & mask
        place = where(place <= mask, mixed ^ (mixed >> half), place)
        pivot = count >> 2 if k % 2 else count - 1
    return place


def _where(condition: Array, a: Array, b: Array) -> Array:
    """Several times quicker than `np.where`, whose branch cannot be foreseen here."""
    chosen: Array = (a - b) * condition + b
    return chosen


class Shuffles(NamedTuple):
    """Of the numbers below `length`: one for each row of `keys`, laid end to end."""

    length: int
    keys: Array

    @staticmethod
    def of(length: int, seed: int, epochs: range) -> Shuffles:
        """Each follows from the seed and its epoch's number alone, however a run is cut up."""
        if length > MOST_ROWS:
            raise SizeError(
                f"At most {MOST_ROWS:,} rows can be shuffled, and there are {length:,}. Train on "
                "a part and resume on the next, or use trainer=ct.LBFGS()."
            )
        bits = np.random.PCG64([seed, 1])
        bits.advance(KEYS * epochs.start)
        return Shuffles(length, bits.random_raw((len(epochs), KEYS)).astype(np.int32))

    def at(self, places: Array) -> Array:
        found, bits = np.empty(len(places), np.int64), self.length.bit_length() - 1
        for start in range(0, len(places), _BLOCK):
            epochs, within = np.divmod(places[start : start + _BLOCK], self.length)
            epochs = epochs[:1] if epochs.min() == epochs.max() else epochs
            key, *others = self.keys.T[:, epochs]
            pivot = first_pivot(key, self.length)
            found[start : start + _BLOCK] = shuffled(
                within.astype(np.int32), pivot, others, self.length, bits, _where
            )
        return found
