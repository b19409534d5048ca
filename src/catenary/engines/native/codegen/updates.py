"""Writes the code that applies a trainer's update to a range of the parameters."""

from __future__ import annotations

from typing import NamedTuple

from catenary.engines.native.codegen.arithmetic import apply, as_number
from catenary.engines.native.codegen.frame import CallFrame, state_in
from catenary.engines.native.codegen.ir import I64, POINTER, VOID, Function, Module, Register, Type
from catenary.graph.primitives import Graph, Node


class Sums(NamedTuple):
    """Copies of an array that are to be added up: `stride` floats apart, and up to `end`."""

    first: Register
    stride: int
    end: Register

    def load(self, at: Register | int, kind: Type, lanes: int) -> Register:
        """Always in the same order, whichever threads wrote them."""
        code, pointer = self.first.code, self.first.offset(kind, at)
        total = pointer.load(kind, lanes)
        with code.when(self.end > self.stride, [total]) as result:
            with code.loop(self.stride, self.end, self.stride, [total]) as turn:
                turn.carried[0] += pointer.offset(kind, turn.index).load(kind, lanes)
            result[0] = turn.carried[0]
        return result[0]


class Updater:
    def __init__(self, module: Module, graph: Graph, update: Graph, vector: Type) -> None:
        self.module, self.graph, self.update, self.vector = module, graph, update, vector
        self._functions: dict[tuple[int, int], str] = {}

    def call(
        self,
        words: Register,
        step: Register,
        gradient: Sums,
        begin: Register,
        end: Register,
        lanes: int,
    ) -> None:
        """Update the parameters from `begin` to `end`, which are a multiple of `lanes` apart."""
        key, code = (lanes, gradient.stride), words.code
        if key not in self._functions:
            self._functions[key] = self._function(*key)
        with code.when(begin < end):
            arguments = words, step, gradient.first, gradient.end, begin, end
            code.call(VOID, self._functions[key], *arguments)

    def _function(self, lanes: int, stride: int) -> str:
        code = Function(self.module, VOID, [POINTER, I64, POINTER, I64, I64, I64])
        words, step, first, last, begin, end = code.arguments
        update, element = self.update, self.vector.times(1)
        vector = element if lanes == 1 else self.vector
        arrays = state_in(words, self.graph, update)
        columns = len(update.inputs) - len(arrays) - 1
        row = CallFrame.read(words).table.offset(element, step * columns)
        settings = [row.offset(element, k).load(element) for k in range(columns)]

        def rule(node: Node, *operands: Register) -> Register:
            if node.number is not None:
                return code.constant(element, node.number)
            return apply(node.op, [*operands], element)

        with code.loop(begin, end, lanes) as turn:
            places = [array.offset(vector, turn.index) for array in arrays]
            values = [Sums(first, stride, last).load(turn.index, vector, lanes)]
            values += [place.load(vector, lanes) for place in places] + settings
            for place, new in zip(places, update.interpret(rule, values), strict=False):
                place.store(as_number(new, element).splat(vector.lanes), lanes)
        return code.finish()
