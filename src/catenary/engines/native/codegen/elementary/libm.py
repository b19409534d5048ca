"""The C library, one lane at a time, for arguments too rare to repay vector code."""

from __future__ import annotations

import functools

from catenary.engines.native.codegen.ir import Function, Register


@functools.singledispatch  # exported C has its own way
def unless_rare(usual: Register, rare: Register, name: str, *arguments: Register) -> Register:
    """`usual`, except that the lanes of the mask `rare` come from the C function `name`."""
    code, kind = usual.code, usual.type
    with code.when(rare.any(), [usual]) as result:
        # Marking the call cold keeps the saving of registers off the usual path.
        call = f"call {kind} @{_lane_by_lane(name, *arguments)}({', '.join(map(str, arguments))})"
        result[0] = rare.select(code.emit(kind, f"{call} cold"), usual)
    return result[0]


def _lane_by_lane(name: str, *arguments: Register) -> str:
    """The name of a private function that applies the C function `name` to every lane."""
    kind = arguments[0].type
    code = Function(arguments[0].code.module, kind, [kind] * len(arguments))
    symbol = f"{name}f" if kind.element == "float" else name
    with code.loop(0, kind.lanes, carried=code.arguments[:1]) as loop:
        scalars = [argument.lane(loop.index) for argument in code.arguments]
        result = code.call(kind.times(1), symbol, *scalars)
        loop.carried = [loop.carried[0].with_lane(loop.index, result)]
    return code.finish(result=loop.carried[0])
