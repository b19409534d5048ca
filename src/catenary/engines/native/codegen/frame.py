"""What a call passes to a kernel, and how the kernel's functions read it."""

from __future__ import annotations

from typing import Any, NamedTuple

from catenary.engines import noise
from catenary.engines.native.codegen.ir import BOOL, I64, POINTER, Register
from catenary.engines.native.codegen.points import Tile
from catenary.graph.primitives import Graph


class CallFrame(NamedTuple):
    """The 64-bit words that a call passes: numbers, then from `bell` on, addresses.

    They are followed by the addresses of the graph's inputs, of its outputs, and of the update's
    per-parameter arrays.
    """

    parts: Any
    steps: Any
    seed: Any
    first_step: Any
    first_row: Any
    listed: Any
    rings: Any
    bell: Any
    counters: Any
    scratch: Any
    starts: Any
    counts: Any
    order: Any
    keys: Any
    table: Any
    costs: Any

    @staticmethod
    def read(words: Register) -> CallFrame:
        numbers = CallFrame._fields.index("bell")
        kinds = [I64] * numbers + [POINTER] * (len(CallFrame._fields) - numbers)
        return CallFrame(*(words.offset(I64, k).load(kind) for k, kind in enumerate(kinds)))

    def start(self, step: Register) -> Register:
        start: Register = self.starts.offset(I64, step).load(I64)
        return start

    def rows(self, step: Register) -> Register:
        count: Register = self.counts.offset(I64, step).load(I64)
        return count

    def batch(self, step: Register) -> Tile:
        """The step's rows as one tile."""
        key = noise.step_key(*(x.cast("trunc", "i32") for x in (self.seed, self.first_step + step)))
        return Tile(self.rows(step), step.code.constant(BOOL, 1), self.first_row, key)


def _addresses(words: Register, skipped: int, count: int) -> list[Register]:
    first = len(CallFrame._fields) + skipped
    return [words.offset(I64, first + k).load(POINTER) for k in range(count)]


def inputs_in(words: Register, graph: Graph) -> list[Register]:
    return _addresses(words, 0, len(graph.inputs))


def outputs_in(words: Register, graph: Graph) -> list[Register]:
    return _addresses(words, len(graph.inputs), len(graph.outputs))


def state_in(words: Register, graph: Graph, update: Graph) -> list[Register]:
    """The update's per-parameter arrays, without the gradient."""
    count = sum(node.varying for node in update.inputs) - 1
    return _addresses(words, len(graph.inputs) + len(graph.outputs), count)
