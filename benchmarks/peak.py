"""What the machine allows: the multiply-adds of one core, and the delay between two."""

import ctypes
import functools
import threading
import time

import numpy as np

from catenary.engines.native.codegen.ir import I64, POINTER, VOID, Function, Module, Type
from catenary.engines.native.runtime.jit import LoadedCode, assemble, current_target
from catenary.engines.native.runtime.pool import run_together

_TURNS, _CHAINS = 10**7, 12


@functools.cache
def peak_flops(itemsize):
    target = current_target()
    vector = Type("float" if itemsize == 4 else "double", target.vector_bytes // itemsize)
    code = Function(Module(), VOID, [POINTER])
    places = [code.arguments[0].offset(vector, k * vector.lanes) for k in range(_CHAINS + 1)]
    factor, *sums = (place.load(vector) for place in places)
    with code.loop(0, _TURNS, carried=sums) as turn:
        turn.carried = [factor.multiply_add(factor, total) for total in turn.carried]
    for place, total in zip(places, turn.carried, strict=False):
        place.store(total)
    code.finish("run")
    library = LoadedCode(assemble(str(code.module), target), "run")
    run, memory, times = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address), np.zeros(256), []
    for _ in range(5):
        start = time.perf_counter()
        run(memory.ctypes.data)
        times.append(time.perf_counter() - start)
    return 2 * _TURNS * _CHAINS * vector.lanes / min(times)


def core_to_core_seconds(turns=20_000):
    """Two threads take turns to raise a counter. It is slower between cores that share no cache."""
    code = Function(Module(), VOID, [POINTER, I64])
    counter, me = code.arguments
    with code.loop(me, turns, 2) as turn:
        with code.repeat() as wait:
            wait.index = code.emit(I64, f"load atomic i64, {counter} acquire, align 8") < turn.index
        code.emit(VOID, f"store atomic {turn.index + 1}, {counter} release, align 8")
    code.finish("run")
    library, memory = (
        LoadedCode(assemble(str(code.module), current_target()), "run"),
        np.zeros(16, int),
    )
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address)
    start, finished = time.perf_counter(), threading.Barrier(2)
    run_together(lambda me: (run(memory.ctypes.data, me), finished.wait()), 2)
    return (time.perf_counter() - start) / turns
