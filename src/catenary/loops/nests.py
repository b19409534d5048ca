"""Loop nests over strided memory: what a graph is lowered to, for LLVM and for C alike."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from catenary.graph.primitives import Array, Shape, Sliding


@dataclass(eq=False)
class Buffer:
    """A run of floats: the graph's input number `place`, constant `values`, or scratch memory.

    Scratch begins at `place`, and is either `shared` by a tile's examples or holds the `tile`.
    A `window` begins `stride` floats further into its `parent` at each step of a loop.
    """

    kind: Literal["argument", "constant", "shared", "tile", "window"]
    size: int
    place: int = 0
    values: Array | None = None
    parent: Buffer | None = None
    stride: int = 0

    @property
    def root(self) -> Buffer:
        return self if self.parent is None else self.parent.root


class Access(NamedTuple):
    """Memory at `offset` plus each axis's position times its stride."""

    buffer: Buffer
    offset: int
    strides: Shape


def dense_strides(shape: Shape, unit: int = 1) -> Shape:
    return tuple(unit * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class View(NamedTuple):
    """Where a value lies. `pitch` is the stride between examples: 0 for a shared value."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    pitch: int

    def reshaped(self, shape: Shape) -> View | None:
        """The same entries in C order, if strides can describe them."""
        runs: list[list[int]] = []  # the length and stride of each evenly spaced run of axes
        for n, stride in reversed(list(zip(self.shape, self.strides, strict=True))):
            if n > 1 and runs and stride == math.prod(runs[-1]):
                runs[-1][0] *= n
            elif n > 1:
                runs.append([n, stride])
        strides = []
        for n in reversed(shape):
            if n > 1 and runs[0][0] % n:
                return None
            strides.append(runs[0][1] if n > 1 else 0)
            if n > 1:
                rest = [runs[0][0] // n, runs[0][1] * n]
                runs[:1] = [rest] if rest[0] > 1 else []
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def transposed(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(part[axis] for axis in axes) for part in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def sliced(self, axis: int, start: int, stop: int) -> View:
        shape = (*self.shape[:axis], stop - start, *self.shape[axis + 1 :])
        return self._replace(offset=self.offset + start * self.strides[axis], shape=shape)

    def windowed(self, sliding: Sliding) -> View:
        (lead, rest), (outer, inner) = sliding.split(self.shape), sliding.split(self.strides)
        units = self.strides[len(outer) :][: len(sliding.taps)] * 2
        strides = map(operator.mul, units, sliding.strides + sliding.dilations)
        shape = lead + sliding.counts + sliding.taps + rest
        return self._replace(shape=shape, strides=(*outer, *strides, *inner))

    def broadcast(self, shape: Shape) -> View:
        strides = tuple(0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=strides)

    def along(self, axes: Sequence[int], rank: int) -> Access:
        """This view in a nest of `rank` axes: the examples are axis 0, and its own are `axes`."""
        strides = [self.pitch] + [0] * (rank - 1)
        for axis, n, stride in zip(axes, self.shape, self.strides, strict=True):
            if n > 1:
                strides[axis] = stride
        return Access(self.buffer, self.offset, tuple(strides))


class Lookup(NamedTuple):
    """An index picks one of `rows` rows that lie `stride` apart."""

    rows: int
    stride: int


class Step(NamedTuple):
    """One operation at one point of a nest. `args` are earlier steps of the same list.

    `op` is an entry-wise primitive, or one of:

    - `number`: the constant `detail`;
    - `load`: reads `access`;
    - `stored`: an entry of the sparse row that `access` describes, of about `detail` entries;
    - `so_far`: reads `access`, but is 0 on the first tile;
    - `take`: reads `access` at the row that its argument picks, by the `Lookup` in `detail`;
    - `random`: noise of the stream and size in `detail`, counted by the strides of `access`;
    - `reduced`: the result of the nest's reduction;
    - `store`: writes its argument to `access`;
    - `store_add`: adds its argument to `access`, which may reach an entry more than once;
    - `scatter`: adds its first argument to `access`, at the row that its second picks.
    """

    op: str
    args: tuple[int, ...] = ()
    access: Access | None = None
    detail: Any = None


@dataclass(frozen=True)
class Nest:
    """Runs `body` at every point of the axes that are not `reduced`.

    Before that, the last step of `term` is combined over the reduced axes. The `counted` axis, if
    there is one, runs only over the rows that the tile really has.
    """

    extents: Shape
    body: tuple[Step, ...]
    term: tuple[Step, ...] = ()
    reduced: frozenset[int] = frozenset()
    combine: Literal["add", "maximum"] = "add"
    counted: int | None = None

    @property
    def accesses(self) -> list[Access]:
        return [step.access for step in (*self.term, *self.body) if step.access]

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.extents)) if axis not in self.reduced]

    @property
    def sparse_axis(self) -> int | None:
        """The axis that runs only over the columns which a sparse row has stored."""
        first = (self.term or self.body)[0]
        return first.access.strides.index(1) if first.op == "stored" and first.access else None

    @property
    def usual_extents(self) -> Shape:
        """With the usual number of entries along the sparse axis."""
        entries, sparse = (self.term or self.body)[0].detail, self.sparse_axis
        return tuple(entries if axis == sparse else n for axis, n in enumerate(self.extents))

    @property
    def is_product(self) -> bool:
        ops = [step.op for step in self.term]
        return self.combine == "add" and ops == ["load", "load", "multiply"]

    @property
    def is_copy(self) -> bool:
        return [step.op for step in self.body] == ["load", "store"]

    def span(self, access: Access) -> int:
        """How many entries the access touches."""
        return math.prod(n for n, step in zip(self.extents, access.strides, strict=True) if step)

    def with_accesses(self, change: Callable[[Access], Access]) -> Nest:
        body, term = (
            tuple(x._replace(access=change(x.access)) if x.access else x for x in steps)
            for steps in (self.body, self.term)
        )
        return replace(self, body=body, term=term)

    def simplified(self) -> Nest:
        """Without axes of length 1, and with axes joined where memory runs on through both."""
        extents, accesses = list(self.extents), self.accesses
        for outer, inner in self._joinable_pairs():
            if extents[outer] > 1 < extents[inner] and all(
                access.strides[outer] == access.strides[inner] * extents[inner]
                for access in accesses
            ):
                extents[outer], extents[inner] = 1, extents[inner] * extents[outer]
        axes = [axis for axis, n in enumerate(extents) if n > 1 or axis == self.sparse_axis]

        def narrowed(access: Access) -> Access:
            return access._replace(strides=tuple(access.strides[axis] for axis in axes))

        return replace(
            self.with_accesses(narrowed),
            extents=tuple(extents[axis] for axis in axes),
            reduced=frozenset(k for k, axis in enumerate(axes) if axis in self.reduced),
            counted=axes.index(self.counted) if self.counted in axes else None,
        )

    def _joinable_pairs(self) -> Iterator[tuple[int, int]]:
        for outer, inner in itertools.permutations(reversed(range(len(self.extents))), 2):
            same_kind = (outer in self.reduced) == (inner in self.reduced)
            if same_kind and self.counted not in (outer, inner):
                yield outer, inner


@dataclass(frozen=True)
class Repeat:
    """Runs `body` `count` times, moving its `windows` along.

    It ends early, even before the first step, if the one float of `running` is 0. The buffers that
    are `held` keep their contents throughout.
    """

    count: int
    usual_count: int
    body: list[Nest | Repeat]
    windows: list[Buffer]
    running: Buffer | None
    held: list[Buffer]


def nests_in(items: Sequence[Nest | Repeat], times: int = 1) -> Iterator[tuple[Nest, int]]:
    """Each nest, and about how many times it runs."""
    for item in items:
        if isinstance(item, Nest):
            yield item, times
        else:
            yield from nests_in(item.body, times * item.usual_count)


def copy_nest(extents: Shape, source: Access, target: Access, op: str = "store") -> Nest:
    return Nest(extents, (Step("load", (), source), Step(op, (0,), target))).simplified()
