"""Writes the function for many rows, which works on a tile of them side by side.

It has the loops of the function for one row. Every value is an array over the tile's rows, and
the innermost loop runs along it, so that a compiler vectorizes it without reordering any sum.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from catenary.export.c import arithmetic
from catenary.export.c.expressions import OPERATORS, Expression, Unit
from catenary.export.c.loops import Body, axis_for_vectors, in_memory_order, in_order
from catenary.export.c.text import comment
from catenary.graph.primitives import Graph
from catenary.loops.nests import Access, Buffer, Nest, Step

Place: TypeAlias = dict[int, str]  # a position along some of a nest's axes, as C text

_TILE_BYTES = 256  # of one value: four of the widest vectors
# Compilers keep the sums in memory. So one pass over the rows takes several terms of several sums,
# which makes few loads and stores for each multiplication.
_SUMS, _TERMS = 4, 5
_FEWEST_ROWS = 4
_MOST_STACK = 2**17  # bytes. Threads may have little more.

_EACH = """\
static void {name}_each(const {T} *{name}_x, {T} *{name}_y, size_t {name}_n)
{{
    for (; {name}_n > 0; {name}_n--, {name}_x += {inputs}, {name}_y += {outputs}) {{
        {name}({name}_x, {name}_y);
    }}
}}"""

_TILES = """\
    /* The inline functions round by adding, which fails with -ffast-math or wider registers. */
    const volatile {T} probe = 1.25;
    if (probe + {shifter} - {shifter} != 1) {{
        {name}_each(x, y, count);
        return;
    }}
    while (count > 0) {{
        const int rows = count < {rows} ? (int)count : {rows};
        {U} rare[{rows}] = {{0}};
{arrays}

        for (int i = 0; i < {inputs}; i++) {{
            if (rows == {rows}) {{
                for (int r = 0; r < {rows}; r++) in[i][r] = x[r * {inputs} + i];
            }} else {{
                for (int r = 0; r < {rows}; r++) in[i][r] = x[(r < rows ? r : 0) * {inputs} + i];
            }}
        }}

{body}

        for (int r = 0; r < rows; r++, x += {inputs}, y += {outputs}) {{
            for (int i = 0; i < {outputs}; i++) y[i] = out[i][r];
            if (rare[r]) {name}_each(x, y, 1);
        }}
        count -= (size_t)rows;
    }}"""


def for_many_rows(unit: Unit, graph: Graph) -> tuple[str, str]:
    """The declaration and the definition of `NAME_rows`, for a bound graph."""
    inputs, outputs, size = graph.inputs[0].size, graph.results[0].size, unit.dtype.itemsize
    fields = {"name": unit.name, "T": unit.real, "inputs": inputs, "outputs": outputs}
    each = Tile(Unit(unit.name, unit.dtype), graph, 1).stack_bytes + size  # with its `rare`
    rows = _TILE_BYTES // size
    while rows * each > _MOST_STACK:
        rows //= 2
    if rows >= _FEWEST_ROWS and inputs and outputs:
        tile = Tile(unit, graph, rows)
        arrays = [f"        {unit.real} {name}[{n}][{rows}];" for name, n in tile.arrays.items()]
        arrays += [f"        (void){name};" for name in sorted(tile.unused)]
        text = _TILES.format(
            **fields,
            U=unit.word,
            rows=rows,
            shifter=unit.literal(1.5 * 2.0 ** (23 if size == 4 else 52)).text,
            arrays="\n".join(arrays),
            body="\n".join(tile.lines).strip("\n"),
        )
        how = f"It takes {rows} at a time, and its arrays take {rows * each:,} bytes of stack."
    else:
        text, how = f"    {unit.name}_each(x, y, count);", "It takes one at a time."
    unit.helpers["each"] = _EACH.format(**fields)
    signature = f"void {unit.name}_rows(const {unit.real} *x, {unit.real} *y, size_t count)"
    purpose = f"Computes y[count][{outputs}] from many examples, x[count][{inputs}]."
    return f"{comment([purpose, how])}\n{signature};", f"{signature}\n{{\n{text}\n}}"


class Tile(Body):
    """The statements from `in` to `out`, for `rows` examples."""

    first_depth = 2

    def __init__(self, unit: Unit, graph: Graph, rows: int) -> None:
        self.rows = rows
        super().__init__(unit, graph, ["out"], ["in"])
        self.arrays |= {"in": graph.inputs[0].size, "out": graph.results[0].size}

    @contextlib.contextmanager
    def _over_rows(self, nest: Nest, axes: Sequence[int] = ()) -> Iterator[None]:
        with self._loops(nest, axes), self._block(f"for (int r = 0; r < {self.rows}; r++)"):
            yield

    def _nest(self, nest: Nest) -> None:
        kept, reduced = in_memory_order(nest, nest.kept), in_memory_order(nest, nest.reduced)
        if not nest.term:
            with self._over_rows(nest, kept):
                self._steps(nest.body)
        elif (inner := axis_for_vectors(nest)) is None:
            with self._loops(nest, kept):
                self._reductions(nest, nest.term, reduced, [{}])
        else:
            kept.remove(inner)
            # Laid out as for one row, so that the two functions share their constants.
            term = [in_order(step, nest, [*kept, *reduced, inner]) for step in nest.term]
            with self._loops(nest, kept):
                for places in self._in_groups(inner, nest.extents[inner], _SUMS, "b"):
                    self._reductions(nest, term, reduced, places)

    def _in_groups(self, axis: int, count: int, size: int, i: str) -> Iterator[list[Place]]:
        """The first `count` places on an axis: `size` in a loop that counts `i`, then the rest."""
        if whole := count - count % size if count > size else 0:
            with self._block(f"for (int {i} = 0; {i} < {whole}; {i} += {size})"):
                yield [{axis: f"({i} + {k})" if k else i} for k in range(size)]
        if whole < count:
            yield [{axis: str(k)} for k in range(whole, count)]

    def _reductions(
        self, nest: Nest, term: Sequence[Step], axes: list[int], places: list[Place]
    ) -> None:
        """One reduction at each of `places`, all in one loop."""
        sums = [Expression(f"sums[{k}][r]") for k in range(len(places))]
        self.arrays["sums"] = max(self.arrays.get("sums", 0), len(sums))
        with self._over_rows(nest):
            for total in sums:
                self._line(f"{total.text} = {'0' if nest.combine == 'add' else '-INFINITY'};")

        def combine(terms: list[Place]) -> None:
            for (k, place), one in itertools.product(enumerate(places), terms):
                with self._at(place | one):
                    combined = self._apply(nest.combine, [sums[k], self._steps(term)])
                    self._line(f"{sums[k].text} = {combined.text};")

        # The last terms of a plain sum go with the body, which saves a pass over the rows.
        last: list[Place] = [{}]
        if axes:
            axis, count = axes[-1], nest.extents[axes[-1]]
            early = count if axes[1:] else (count - 1) // _TERMS * _TERMS
            last = [{axis: str(k)} for k in range(early, count)]
            with self._loops(nest, axes[:-1]):
                for terms in self._in_groups(axis, early, _TERMS, "c"):
                    with self._over_rows(nest):
                        combine(terms)
        with self._over_rows(nest):
            combine(last)
            for total, place in zip(sums, places, strict=True):
                with self._at(place):
                    self._steps(nest.body, total)

    @contextlib.contextmanager
    def _at(self, place: Place) -> Iterator[None]:
        self.counters |= place
        yield
        for axis in place:
            del self.counters[axis]

    def _apply(self, op: str, operands: list[Expression]) -> Expression:
        if op in (*OPERATORS, "negative", "spread"):
            return super()._apply(op, operands)
        return arithmetic.call(self.unit, op, operands, "rare[r]")

    def _entry(self, access: Access, *more: tuple[str, int]) -> str:
        return super()._entry(access, *more) + "[r]" * (access.buffer.root.values is None)

    def _is_running(self, flag: Buffer) -> str:
        name, real = f"{self.unit.name}_any", self.unit.real
        self.unit.helpers["any"] = (
            f"static int {name}(const {real} *flags)\n{{\n    int any = 0;\n"
            f"    for (int r = 0; r < {self.rows}; r++) any |= flags[r] > 0;\n    return any;\n}}"
        )
        return f"{name}({self._array(flag)}[0])"
