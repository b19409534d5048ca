"""A small writer of LLVM's text form, with Python's operators on its values."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

_BITS = {"float": 32, "double": 64, "i1": 1, "i8": 8, "i32": 32, "i64": 64, "ptr": 64}


class Type(NamedTuple):
    """A scalar type, or a vector of `lanes` of them."""

    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def bits(self) -> int:
        return _BITS[self.element]

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)

    def times(self, lanes: int) -> Type:
        return Type(self.element, lanes)


VOID, BOOL, BYTE = Type("void"), Type("i1"), Type("i8")
I32, I64, POINTER = Type("i32"), Type("i64"), Type("ptr")

Operand: TypeAlias = "Register | float"


class Register:
    """A register or a constant. Integers are signed, except that `>>` shifts in zeros."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Function, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_number(self) -> bool:
        """Whether this is a constant other than NaN."""
        return not self.name.startswith("%") and "0x7ff8" not in self.name

    def like(self, other: Operand) -> Register:
        """`other` as a value of this type."""
        return other if isinstance(other, Register) else self.code.constant(self.type, other)

    def _binary(self, on_floats: str, on_integers: str, other: Operand) -> Register:
        opcode = on_floats if self.type.is_float else on_integers
        return self.code.pure(self.type, f"{opcode} {self}, {self.like(other).name}")

    def _compare(self, on_floats: str, on_integers: str, other: Operand) -> Register:
        opcode = f"fcmp {on_floats}" if self.type.is_float else f"icmp {on_integers}"
        return self.code.pure(self.type.of("i1"), f"{opcode} {self}, {self.like(other).name}")

    def __add__(self, other: Operand) -> Register:
        return self._binary("fadd", "add", other)

    def __sub__(self, other: Operand) -> Register:
        return self._binary("fsub", "sub", other)

    def __mul__(self, other: Operand) -> Register:
        return self._binary("fmul", "mul", other)

    def __truediv__(self, other: Operand) -> Register:
        return self._binary("fdiv", "sdiv", other)

    def __mod__(self, other: Operand) -> Register:
        return self._binary("frem", "srem", other)

    def __and__(self, other: Operand) -> Register:
        return self._binary("", "and", other)

    def __or__(self, other: Operand) -> Register:
        return self._binary("", "or", other)

    def __xor__(self, other: Operand) -> Register:
        return self._binary("", "xor", other)

    def __lshift__(self, other: Operand) -> Register:
        return self._binary("", "shl", other)

    def __rshift__(self, other: Operand) -> Register:
        return self._binary("", "lshr", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __rlshift__(self, other: float) -> Register:
        return self.like(other) << self

    def __rtruediv__(self, other: float) -> Register:
        return self.like(other) / self

    def __neg__(self) -> Register:
        return self.code.pure(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Register:
        return self ^ -1

    def __abs__(self) -> Register:
        return self.code.intrinsic("fabs", self)

    def __lt__(self, other: Operand) -> Register:
        return self._compare("olt", "slt", other)

    def __le__(self, other: Operand) -> Register:
        return self._compare("ole", "sle", other)

    def __gt__(self, other: Operand) -> Register:
        return self._compare("ogt", "sgt", other)

    def __ge__(self, other: Operand) -> Register:
        return self._compare("oge", "sge", other)

    def equals(self, other: Operand) -> Register:
        return self._compare("oeq", "eq", other)

    def differs(self, other: Operand) -> Register:
        """True also where either side is NaN, as `!=` is."""
        return self._compare("une", "ne", other)

    def select(self, if_true: Operand, if_false: Operand) -> Register:
        """Choose by this mask. At least one side must be a `Register`."""
        typed = if_true if isinstance(if_true, Register) else if_false
        assert isinstance(typed, Register)
        text = f"select {self}, {typed.like(if_true)}, {typed.like(if_false)}"
        return self.code.pure(typed.type, text)

    def at_most(self, limit: Operand) -> Register:
        """The smaller of the two; this value where either is NaN."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Operand) -> Register:
        """The larger of the two; this value where either is NaN."""
        return (self < limit).select(limit, self)

    def clamped(self, limit: float) -> Register:
        """The nearest value from `-limit` to `limit`. NaN stays."""
        return self.at_least(-limit).at_most(limit)

    def multiply_add(self, factor: Operand, addend: Operand) -> Register:
        """`self * factor + addend`, rounded once where the CPU can."""
        return self.code.intrinsic("fmuladd", self, self.like(factor), self.like(addend))

    def cast(self, opcode: str, element: str) -> Register:
        """Convert lane by lane with one of LLVM's casts, such as `bitcast` or `sitofp`."""
        target = self.type.of(element)
        return (
            self if target == self.type else self.code.pure(target, f"{opcode} {self} to {target}")
        )

    def exists(self) -> Register:
        """Whether this pointer is not null."""
        return self.cast("ptrtoint", "i64").differs(0)

    def any(self) -> Register:
        """Whether any lane of this mask is set."""
        if self.type.lanes == 1:
            return self
        return self.code.call(BOOL, f"llvm.vector.reduce.or.{self.type.suffix}", self)

    def lane(self, index: Register | int) -> Register:
        if self.type.lanes == 1:
            return self
        text = f"extractelement {self}, {self.code.integer(index)}"
        return self.code.pure(self.type.times(1), text)

    def with_lane(self, index: Register | int, scalar: Register) -> Register:
        if self.type.lanes == 1:
            return scalar
        text = f"insertelement {self}, {scalar}, {self.code.integer(index)}"
        return self.code.pure(self.type, text)

    def shuffle(self, other: Register, picks: Sequence[int]) -> Register:
        """The lanes `picks` of this vector followed by `other`."""
        order = self.code.vector(I32, picks)
        return self.code.pure(
            self.type.times(len(picks)), f"shufflevector {self}, {other}, {order}"
        )

    def splat(self, lanes: int) -> Register:
        """This scalar in every lane. A vector is left as it is."""
        if self.type.lanes == lanes:
            return self
        kind = self.type.times(lanes)
        if not self.name.startswith("%"):
            return Register(self.code, kind, f"splat ({self})")
        empty = Register(self.code, kind, "poison")
        text = (
            f"shufflevector {empty.with_lane(0, self)}, {empty}, {kind.of('i32')} zeroinitializer"
        )
        return self.code.pure(kind, text)

    def offset(self, element: Type, count: Register | int) -> Register:
        """This pointer, `count` elements on. A vector of counts gives a vector of pointers."""
        if isinstance(count, int) and count == 0:
            return self
        count = self.code.integer(count)
        text = f"getelementptr {element.element}, {self}, {count}"
        return self.code.pure(count.type.of("ptr"), text)

    def load(self, kind: Type, lanes: int | None = None) -> Register:
        """Read from this pointer. With `lanes`, touch only that many; the rest are 0."""
        alignment = kind.bits // 8
        if lanes is None or lanes == kind.lanes:
            return self.code.emit(kind, f"load {kind}, {self}, align {alignment}")
        if lanes > 1 and lanes.bit_count() == 1:  # a shorter vector needs no mask
            short = self.load(kind.times(lanes))
            return short.shuffle(short.like(0), [min(k, lanes) for k in range(kind.lanes)])
        code, name = self.code, f"llvm.masked.load.{kind.suffix}.p0"
        mask, rest = code.first_lanes(lanes, kind.lanes), code.constant(kind, 0)
        return code.call(kind, name, self, code.constant(I32, alignment), mask, rest)

    def store(self, value: Register, lanes: int | None = None) -> None:
        """Write to this pointer. With `lanes`, touch only that many."""
        code, alignment = self.code, value.type.bits // 8
        if lanes is None or lanes == value.type.lanes:
            code.emit(VOID, f"store {value}, {self}, align {alignment}")
        elif lanes > 1 and lanes.bit_count() == 1:
            self.store(value.shuffle(value, range(lanes)))
        else:
            name = f"llvm.masked.store.{value.type.suffix}.p0"
            mask = code.first_lanes(lanes, value.type.lanes)
            code.call(VOID, name, value, self, code.constant(I32, alignment), mask)


@dataclass
class Loop:
    """The body of a loop sets `carried` for the next turn. Afterwards it holds the last values."""

    index: Register
    carried: list[Register]


class Function:
    """The instructions of one function, written in order."""

    def __init__(self, module: Module, result: Type, parameters: Sequence[Type]) -> None:
        self.module, self.result = module, result
        self.arguments = [Register(self, kind, f"%a{i}") for i, kind in enumerate(parameters)]
        self._lines = ["b0:"]
        self._block = "b0"
        self._names = 0
        self._known: dict[str, Register] = {}  # pure instructions that dominate the next one

    def _fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def _enter(self, block: str) -> None:
        self._lines.append(f"{block}:")
        self._block = block

    def constant(self, kind: Type, number: float) -> Register:
        return Register(self, kind.times(1), _spell(kind, number)).splat(kind.lanes)

    def vector(self, element: Type, numbers: Sequence[float]) -> Register:
        if len(numbers) == 1:
            return self.constant(element.times(1), numbers[0])
        entries = ", ".join(f"{element.element} {_spell(element, n)}" for n in numbers)
        return Register(self, element.times(len(numbers)), f"<{entries}>")

    def integer(self, number: Register | int) -> Register:
        return number if isinstance(number, Register) else Register(self, I64, str(number))

    def first_lanes(self, count: int, lanes: int) -> Register:
        return self.vector(BOOL, [lane < count for lane in range(lanes)])

    def emit(self, kind: Type, text: str) -> Register:
        name = self._fresh("%v")
        self._lines.append(text if kind == VOID else f"{name} = {text}")
        return Register(self, kind, name)

    def pure(self, kind: Type, text: str) -> Register:
        """Emit an instruction without effects, unless its value is already at hand."""
        if text not in self._known:
            self._known[text] = self.emit(kind, text)
        return self._known[text]

    def call(self, result: Type, name: str, *arguments: Register) -> Register:
        """Call a function of this module, an intrinsic, or a function of the C library."""
        return self.emit(result, self._call_text(result, name, arguments))

    def call_at(self, function: Register, *arguments: Register) -> None:
        """Call a function without a result through a pointer."""
        self.emit(VOID, f"call void {function.name}({', '.join(map(str, arguments))})")

    def _call_text(self, result: Type, name: str, arguments: Sequence[Register]) -> str:
        self.module.declare(name, result, [argument.type for argument in arguments])
        return f"call {result} @{name}({', '.join(map(str, arguments))})"

    def intrinsic(self, name: str, *arguments: Register) -> Register:
        """Call an intrinsic that is overloaded on one type, such as `sqrt` or `copysign`."""
        kind = arguments[0].type
        return self.pure(kind, self._call_text(kind, f"llvm.{name}.{kind.suffix}", arguments))

    def _phi(self, *sources: tuple[Register, str]) -> str:
        edges = ", ".join(f"[{value.name}, %{block}]" for value, block in sources)
        return f"phi {sources[0][0].type} {edges}"

    @contextmanager
    def repeat(self, carried: Sequence[Register] = ()) -> Iterator[Loop]:
        """Run the body at least once, and again while it leaves a true flag in `index`."""
        before, body, after = self._block, self._fresh("b"), self._fresh("b")
        self._lines.append(f"br label %{body}")
        self._enter(body)
        place = len(self._lines)
        current = [self.emit(value.type, "phi") for value in carried]
        loop = Loop(self.constant(BOOL, 0), list(current))
        yield loop
        for k, (phi, first, following) in enumerate(
            zip(current, carried, loop.carried, strict=True)
        ):
            edges = self._phi((first, before), (following, self._block))
            self._lines[place + k] = f"{phi.name} = {edges}"
        self._lines.append(f"br {loop.index}, label %{body}, label %{after}")
        self._enter(after)

    @contextmanager
    def loop(
        self,
        start: Register | int,
        stop: Register | int,
        step: int = 1,
        carried: Sequence[Register] = (),
    ) -> Iterator[Loop]:
        """Count from `start` while below `stop`. The body runs at least once."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield Loop(self.integer(start), list(carried))
            return
        with self.repeat([self.integer(start), *carried]) as turn:
            loop = Loop(turn.carried[0], turn.carried[1:])
            yield loop
            following = loop.index + step
            turn.carried, turn.index = [following, *loop.carried], following < stop

    @contextmanager
    def when(
        self, condition: Register, otherwise: Sequence[Register] = ()
    ) -> Iterator[list[Register]]:
        """Run the body if `condition` holds.

        The body may replace entries of the yielded list, which starts as `otherwise`. Afterwards
        the list holds the values of whichever way was taken.
        """
        before, body, after = self._block, self._fresh("b"), self._fresh("b")
        known = len(self._known)
        self._lines.append(f"br {condition}, label %{body}, label %{after}")
        self._enter(body)
        results = list(otherwise)
        yield results
        last = self._block
        self._lines.append(f"br label %{after}")
        self._enter(after)
        while len(self._known) > known:
            self._known.popitem()
        results[:] = [
            self.emit(old.type, self._phi((old, before), (new, last)))
            for old, new in zip(otherwise, results, strict=True)
        ]

    def finish(self, name: str | None = None, result: Register | None = None) -> str:
        """Add the function to its module and return its name. Only named ones are exported."""
        self._lines.append(f"ret {result or VOID}")
        signature = ", ".join(map(str, self.arguments))
        return self.module.define(
            name, self.result, f"({signature}) #0 {{\n" + "\n".join(self._lines)
        )


class Module:
    """Functions and constants. Private functions with the same text are kept once."""

    def __init__(self) -> None:
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._private: dict[str, str] = {}

    def declare(self, name: str, result: Type, parameters: Sequence[Type]) -> None:
        if name not in self._definitions and name not in self._declarations:
            self._declarations[name] = (
                f"declare {result} @{name}({', '.join(map(str, parameters))})"
            )

    def define(self, name: str | None, result: Type, body: str) -> str:
        linkage = "" if name else "internal "
        name = name or self._private.setdefault(body, f"part{len(self._private)}")
        self._definitions[name] = f"define {linkage}{result} @{name}{body}\n}}"
        return name

    def data(self, content: bytes) -> str:
        """The name of a read-only copy of `content`, aligned for any vector."""
        escaped = "\\" + content.hex("\\") if content else ""
        body = f'private constant [{len(content)} x i8] c"{escaped}", align 64'
        name = self._private.setdefault(body, f"data{len(self._private)}")
        self._definitions[name] = f"@{name} = {body}"
        return f"@{name}"

    def __str__(self) -> str:
        attributes = 'attributes #0 = { nounwind noinline "prefer-vector-width"="512" }'
        return "\n".join([*self._declarations.values(), *self._definitions.values(), attributes])


def _spell(kind: Type, number: float) -> str:
    if not kind.is_float:
        bits = kind.bits
        return str((int(number) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
    if kind.element == "float":
        with np.errstate(over="ignore"):
            number = float(np.float32(number))
    return "0x" + struct.pack(">d", number).hex()  # LLVM spells both precisions as doubles
