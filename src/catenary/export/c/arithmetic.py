"""The native engine's entry-wise rules as C functions without branches, which vectorize.

The rules are written on `Register`s. Given a `Scalar` instead, they write C.
"""

from __future__ import annotations

import re

from catenary.engines.native.codegen.arithmetic import RULES
from catenary.engines.native.codegen.elementary.floats import copysign
from catenary.engines.native.codegen.elementary.libm import unless_rare
from catenary.engines.native.codegen.ir import Function, Module, Operand, Register, Type
from catenary.export.c.expressions import ATOM, Expression, Unit

_SYMBOLS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "sdiv": "/",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shl": "<<",
    "lshr": ">>",
    "slt": "<",
    "sle": "<=",
    "sgt": ">",
    "sge": ">=",
    "eq": "==",
    "ne": "!=",
}

_BITS = """\
typedef union {{ {T} real; {U} bits; }} {name}_word;

static inline {U} {name}_bits({T} a)
{{
    {name}_word word;
    word.real = a;
    return word.bits;
}}

static inline {T} {name}_real({U} a)
{{
    {name}_word word;
    word.bits = a;
    return word.real;
}}

/* A compiler may turn `?:` into a branch, and then not vectorize the loop. */
static inline {T} {name}_pick({U} mask, {T} a, {T} b)
{{
    return {name}_real((mask & {name}_bits(a)) | (~mask & {name}_bits(b)));
}}"""


class Scalar(Register):
    """A C variable. Integers are unsigned, and a mask is one with all of its bits alike."""

    code: Routine
    is_number = False  # the compiler finds the constants, once it has inlined the function

    def _binary(self, on_floats: str, on_integers: str, other: Operand) -> Register:
        text = f"{self.name} {_SYMBOLS[on_integers]} {self.like(other).name}"
        return self.code.pure(self.type, text)

    def _compare(self, on_floats: str, on_integers: str, other: Operand) -> Register:
        word = self.code.unit.word
        signed = "" if self.type.is_float else f"({word.removeprefix('u')})"
        test = f"{signed}{self.name} {_SYMBOLS[on_integers]} {signed}{self.like(other).name}"
        return self.code.pure(self.type.of("i1"), f"-({word})({test})")

    def __neg__(self) -> Register:
        return self.code.pure(self.type, f"-{self.name}")

    def select(self, if_true: Operand, if_false: Operand) -> Register:
        real = self.code.arguments[0]
        return self.code.call(real.type, "pick", self, real.like(if_true), real.like(if_false))

    def clamped(self, limit: float) -> Register:
        """With one choice, since compilers make no minimum or maximum of `pick`."""
        return (abs(self) > limit).select(copysign(self.like(limit), self), self)

    def multiply_add(self, factor: Operand, addend: Operand) -> Register:
        text = f"{self.name} * {self.like(factor).name} + {self.like(addend).name}"
        return self.code.pure(self.type, text)

    def cast(self, opcode: str, element: str) -> Register:
        assert opcode == "bitcast"
        return self.code.call(Type(element), "bits" if self.type.is_float else "real", self)


class Routine(Function):
    """The statements of one C function of floats."""

    def __init__(self, unit: Unit, count: int) -> None:
        super().__init__(Module(), Type(unit.real), ())
        self.unit, self.statements = unit, dict[str, str]()
        self.arguments = [Scalar(self, self.result, name) for name in "abc"[:count]]
        self.rare: Register | None = None  # the mask of arguments that need the C library

    def constant(self, kind: Type, number: float) -> Register:
        if kind.is_float:
            return Scalar(self, kind, self.unit.number(self.unit.literal(number), ATOM))
        return Scalar(self, kind, f"{int(number) % 2**self.result.bits:#x}u")

    def emit(self, kind: Type, text: str) -> Register:
        name, declared = self._fresh("v"), self.unit.real if kind.is_float else self.unit.word
        self.statements[name] = f"const {declared} {name} = {text};"
        return Scalar(self, kind, name)

    def call(self, result: Type, name: str, *arguments: Register) -> Register:
        return self.pure(result, f"{self.unit.name}_{name}({_listed(arguments)})")

    def intrinsic(self, name: str, *arguments: Register) -> Register:
        return self.pure(self.result, f"{name}{self.unit.suffix}({_listed(arguments)})")

    def leading_to(self, ending: list[str]) -> list[str]:
        """The statements that `ending` needs, and then it. Compilers warn of any others."""
        lines = list(ending)
        for name, statement in reversed(self.statements.items()):
            if any(re.search(rf"\b{name}\b", line) for line in lines):
                lines.insert(0, statement)
        return lines


def _listed(arguments: tuple[Register, ...]) -> str:
    return ", ".join(argument.name for argument in arguments)


@unless_rare.register
def _note_rare(usual: Scalar, rare: Register, name: str, *arguments: Register) -> Register:
    """A call would keep the loop from vectorizing, so the row is marked, and done again later."""
    usual.code.rare = rare
    return usual


def call(unit: Unit, op: str, operands: list[Expression], rare: str) -> Expression:
    """Apply a primitive. It sets the integer `rare` if its result is not to be trusted."""
    code, name = Routine(unit, len(operands)), f"{unit.name}_inline_{op}"
    first, *others = code.arguments
    result = RULES[op](first.differs(0) if op == "select" else first, *others)
    parameters = [f"{unit.real} {argument.name}" for argument in code.arguments]
    given, ending = [unit.number(operand) for operand in operands], [f"return {result.name};"]
    if code.rare is not None:
        ending.insert(0, f"*rare |= {code.rare.name};")
        parameters.append(f"{unit.word} *rare")
        given.append(f"&{rare}")
    body = "".join(f"    {line}\n" for line in code.leading_to(ending))
    unit.helpers["bits"] = _BITS.format(name=unit.name, T=unit.real, U=unit.word)
    unit.helpers[name] = f"static inline {unit.real} {name}({', '.join(parameters)})\n{{\n{body}}}"
    return Expression(f"{name}({', '.join(given)})")
