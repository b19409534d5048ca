"""How threads share the phases of a kernel.

A phase has a fixed number of parts, which write to different places, so results do not depend on
who runs which. A thread claims its own part, then any that nobody has claimed, and then waits until
all are done. No thread has to turn up: one that is late or descheduled delays the others only
while it holds a part, and an interrupted caller leaves nobody waiting.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from catenary.engines.native.codegen.conventions import WORDS_PER_PART
from catenary.engines.native.codegen.ir import (
    BOOL,
    I32,
    I64,
    POINTER,
    VOID,
    Function,
    Module,
    Register,
    Type,
)
from catenary.engines.native.codegen.target import Processor

_SPINS = 400  # then give the core to whoever else wants it
_LINGERING_SPINS = 1400  # about half a millisecond

_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
_ARM_YIELD_HINT = 1


def _read(counter: Register) -> Register:
    return counter.code.emit(I64, f"load atomic i64, {counter} acquire, align 8")


def _claim(counter: Register, phase: Register) -> Register:
    code = counter.code
    with code.when(_read(counter) < phase, [code.constant(BOOL, 0)]) as won:
        swap = f"cmpxchg {counter}, {phase - 1}, {phase} acq_rel acquire"
        won[0] = code.emit(BOOL, f"extractvalue {code.emit(Type('{ i64, i1 }'), swap)}, 1")
    return won[0]


def _waiter(module: Module, target: Processor) -> str:
    """`wait(counter, value, patience)`: until the counter reaches it, or for that many spins."""
    code = Function(module, VOID, [POINTER, I64, I64])
    counter, value, patience = code.arguments
    with code.repeat([code.integer(0)]) as turn:
        (spins,) = turn.carried
        pending = (_read(counter) < value) & (spins < patience)
        with code.when(pending & (spins >= _SPINS)):
            code.call(I32, _YIELD)
        with code.when(pending):
            if target.is_x86:
                code.call(VOID, "llvm.x86.sse2.pause")
            elif target.is_arm:
                code.call(VOID, "llvm.aarch64.hint", code.constant(I32, _ARM_YIELD_HINT))
        turn.carried, turn.index = [spins + 1], pending
    return code.finish()


def share(
    counters: Register,
    parts: Register,
    me: Register,
    phase: Register,
    target: Processor,
    run: Callable[[Register], object],
) -> None:
    """Have `run` called once for each part. Phases count from 1, and `counters` start at 0."""
    code = counters.code
    alone = parts.equals(1)
    with code.when(alone):
        run(code.integer(0))
    with code.when(~alone):
        with code.loop(me, me + parts) as turn:
            part = (turn.index >= parts).select(turn.index - parts, turn.index)
            claimed = counters.offset(I64, part * WORDS_PER_PART)
            with code.when(_claim(claimed, phase)):
                run(part)
                code.emit(VOID, f"store atomic {phase}, {claimed.offset(I64, 1)} release, align 8")
        with code.loop(0, parts) as turn:
            done = counters.offset(I64, turn.index * WORDS_PER_PART + 1)
            code.call(VOID, _waiter(code.module, target), done, phase, code.integer(2**62))


@contextmanager
def staying_near(
    bell: Register, rings: Register, me: Register, target: Processor
) -> Iterator[None]:
    """Keep a helper awake for a moment after a call, since calls tend to come in runs.

    Waking a thread can take longer than its share of the work. The caller rings `bell` from native
    code, because only then is the interpreter's lock free for a helper to fetch the next job.
    Before this call it had rung at least `rings` times.
    """
    code, is_caller = bell.code, me.equals(0)
    with code.when(is_caller):
        code.emit(I64, f"atomicrmw add {bell}, i64 1 release")
    yield
    with code.when(~is_caller):
        patience = code.integer(_LINGERING_SPINS)
        code.call(VOID, _waiter(code.module, target), bell, rings + 2, patience)
