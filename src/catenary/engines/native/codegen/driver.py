"""Writes a kernel's entry point, `run(frame, thread)`, which takes each step through its phases."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from catenary.engines.native.codegen.frame import CallFrame
from catenary.engines.native.codegen.ir import I32, I64, POINTER, VOID, Function, Module, Register
from catenary.engines.native.codegen.target import Processor
from catenary.engines.native.codegen.teamwork import share, staying_near


def new_phase(module: Module) -> Function:
    """A function of the frame, the step and the part."""
    return Function(module, VOID, [POINTER, I64, I64])


def write_entry(module: Module, phases: Sequence[str], target: Processor, training: bool) -> None:
    code = Function(module, VOID, [POINTER, I64])
    words, me = code.arguments
    frame, sharer = CallFrame.read(words), _sharer(module, target)
    with (
        staying_near(frame.bell, frame.rings, me, target),
        _flushing_subnormals(code, target, training),
        code.loop(0, frame.steps) as step,
    ):
        for k, name in enumerate(phases):
            number = step.index * len(phases) + (k + 1)
            code.call(
                VOID, sharer, words, me, step.index, number, Register(code, POINTER, f"@{name}")
            )
    code.finish("run")


def _sharer(module: Module, target: Processor) -> str:
    """One function for all phases, of which a deep model in shards has hundreds."""
    code = Function(module, VOID, [POINTER, I64, I64, I64, POINTER])
    words, me, step, number, phase = code.arguments
    frame = CallFrame.read(words)
    share(
        frame.counters,
        frame.parts,
        me,
        number,
        target,
        lambda k: code.call_at(phase, words, step, k),
    )
    return code.finish()


@contextmanager
def _flushing_subnormals(code: Function, target: Processor, training: bool) -> Iterator[None]:
    """In training only: a dead unit's moments decay into subnormals, which are very slow."""
    if training and target.is_x86:
        place = code.emit(POINTER, "alloca i32")
        code.call(VOID, "llvm.x86.sse.stmxcsr", place)
        saved = place.load(I32)

        def set_mode(mode: Register) -> None:
            place.store(mode)
            code.call(VOID, "llvm.x86.sse.ldmxcsr", place)

        set_mode(saved | 0x8040)  # flush to zero, and denormals are zero
        yield
        set_mode(saved)
    elif training and target.is_arm:
        saved = code.call(I64, "llvm.aarch64.get.fpcr")
        code.call(VOID, "llvm.aarch64.set.fpcr", saved | 1 << 24)
        yield
        code.call(VOID, "llvm.aarch64.set.fpcr", saved)
    else:
        yield
