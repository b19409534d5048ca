"""The most multiply-adds that one core can do, measured with a loop that does nothing else."""

import ctypes
import functools
import time

import numpy as np

from catenary.engines.native.ir import POINTER, VOID, Function, Module, Type
from catenary.engines.native.target import Library, assemble, current_target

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
    library = Library(assemble(str(code.module), target), "run")
    run, memory, times = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address), np.zeros(256), []
    for _ in range(5):
        start = time.perf_counter()
        run(memory.ctypes.data)
        times.append(time.perf_counter() - start)
    return 2 * _TURNS * _CHAINS * vector.lanes / min(times)
