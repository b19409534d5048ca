"""The entry-wise primitives as C expressions, and the constants and helpers that they need."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

import numpy as np

from catenary.graph.primitives import ELEMENTARY, Array

CHOICE, TEST, SUM, PRODUCT, SIGNED, ATOM = range(6)  # how tightly an expression binds


class Expression(NamedTuple):
    """C text. One that binds as a `TEST` is an int; all others are floats."""

    text: str
    binding: int = ATOM


OPERATORS = {
    "add": ("+", SUM),
    "subtract": ("-", SUM),
    "multiply": ("*", PRODUCT),
    "divide": ("/", PRODUCT),
    "less": ("<", TEST),
    "less_equal": ("<=", TEST),
    "equal": ("==", TEST),
    "not_equal": ("!=", TEST),
}
# Parameters and body. Unlike `fmax` and `fmin`, these keep a NaN.
HELPERS = {
    "maximum": ("ab", "return a <= b || b != b ? b : a;"),
    "minimum": ("ab", "return a >= b || b != b ? b : a;"),
    "sign": ("a", "return a > 0 ? 1 : a < 0 ? -1 : a;"),
    "zero_safe_multiply": ("ab", "return a == 0 || b == 0 ? 0 : a * b;"),
    "logistic": ("a", "const {T} e = exp{f}(-fabs{f}(a));\nreturn (a > 0 ? 1 : e) / (1 + e);"),
    "softplus": ("a", "return (a > 0 ? a : 0) + log1p{f}(exp{f}(-fabs{f}(a)));"),
}
LIBRARY = {
    **{op: op.replace("arc", "a") for op in (*ELEMENTARY, "sqrt", "arctan2") if op not in HELPERS},
    "abs": "fabs",
    "fmod": "fmod",
    "power": "pow",
}
OTHERS = ("negative", "select", "spread")

_ROW = """\
/* The row of a table that `index` names, or -1. */
static int {name}_row({T} index, int rows)
{{
    return index >= 0 && index < ({T})rows && index == ({T})(int)index ? (int)index : -1;
}}"""


class Unit:
    """One source file. It collects the constants and helpers that its functions use."""

    def __init__(self, name: str, dtype: np.dtype[Any]) -> None:
        self.name, self.dtype = name, dtype
        self.real, self.suffix = ("float", "f") if dtype == np.float32 else ("double", "")
        self.word = f"uint{8 * dtype.itemsize}_t"
        self._constants: dict[bytes, str] = {}
        self.helpers: dict[str, str] = {}

    @property
    def constant_bytes(self) -> int:
        return sum(map(len, self._constants))

    def literal(self, number: float) -> Expression:
        with np.errstate(over="ignore"):
            text = self._digits(self.dtype.type(number))
        return Expression(text, SIGNED if text.startswith("-") else ATOM)

    def _digits(self, number: Any) -> str:
        text = np.format_float_scientific(number, trim="0")
        if text[-1].isalpha():
            return text.replace("inf", "INFINITY").replace("nan", "NAN")
        plain = not number or 1e-4 <= abs(number) < 1e7
        return (np.format_float_positional(number, trim="0") if plain else text) + self.suffix

    def constant(self, values: Array) -> str:
        """The name of a static array with these entries."""
        entries = values.astype(self.dtype).tobytes()
        return self._constants.setdefault(entries, f"{self.name}_w{len(self._constants)}")

    def number(self, x: Expression, binding: int = CHOICE) -> str:
        """`x` as a float, bracketed unless it binds at least this tightly."""
        if x.binding == TEST:
            x = Expression(f"({self.real})({x.text})", SIGNED)
        return x.text if x.binding >= binding else f"({x.text})"

    def row(self, index: Expression, rows: int) -> str:
        self.helpers["row"] = _ROW.format(name=self.name, T=self.real)
        return f"{self.name}_row({self.number(index)}, {rows})"

    def apply(self, op: str, *operands: Expression) -> Expression:
        first = operands[0]
        if op == "spread":
            return first
        if op == "negative":
            return Expression(f"-{self.number(first, ATOM)}", SIGNED)
        if op == "select":
            test = first.text if first.binding == TEST else f"{self.number(first, SUM)} != 0"
            a, b = (self.number(x, SUM) for x in operands[1:])
            return Expression(f"{test} ? {a} : {b}", CHOICE)
        if op in OPERATORS:
            symbol, binding = OPERATORS[op]
            a, b = self.number(first, binding), self.number(operands[1], binding + 1)
            return Expression(f"{a} {symbol} {b}", binding)
        function = self._helper(op) if op in HELPERS else LIBRARY[op] + self.suffix
        return Expression(f"{function}({', '.join(map(self.number, operands))})")

    def _helper(self, op: str) -> str:
        name, (parameters, body) = f"{self.name}_{op}", HELPERS[op]
        listed = ", ".join(f"{self.real} {parameter}" for parameter in parameters)
        body = textwrap.indent(body.format(T=self.real, f=self.suffix), "    ")
        self.helpers[op] = f"static {self.real} {name}({listed})\n{{\n{body}\n}}"
        return name

    def definitions(self) -> list[str]:
        arrays, step = [], 6 if self.suffix else 4
        for entries, name in self._constants.items():
            digits = [self._digits(x) for x in np.frombuffer(entries, self.dtype)]
            rows = [
                f"    {', '.join(digits[k : k + step])},\n" for k in range(0, len(digits), step)
            ]
            arrays.append(
                f"static const {self.real} {name}[{len(digits)}] = {{\n{''.join(rows)}}};"
            )
        return [*arrays, *self.helpers.values()]
