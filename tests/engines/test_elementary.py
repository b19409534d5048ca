"""The vector elementary functions, against wider NumPy types and mpmath."""

import ctypes
import functools

import mpmath
import numpy as np
import pytest
import scipy.special

from catenary.engines.native.codegen.elementary import ELEMENTARY
from catenary.engines.native.codegen.ir import I32, I64, POINTER, VOID, Function, Module, Type
from catenary.engines.native.codegen.target import Processor
from catenary.engines.native.runtime.jit import LoadedCode, assemble, current_target

ELEMENTS = {np.float32: "float", np.float64: "double"}
BINARY = ("arctan2", "power")
WIDEST = 16

every_function = pytest.mark.parametrize("name", ELEMENTARY)
both_precisions = pytest.mark.parametrize("dtype", ELEMENTS)


@pytest.fixture(params=["", "avx2", "baseline"], ids=lambda level: level or "host")
def target(request, monkeypatch):
    monkeypatch.setenv("CATENARY_CPU", request.param)
    try:
        return current_target()
    except ValueError:
        pytest.skip(f"This CPU cannot run {request.param}.")


def array_loop(name, dtype, lanes, flush=False):
    kind, module = Type(ELEMENTS[dtype], lanes), Module()
    code = Function(module, VOID, [I64] + [POINTER] * (3 if name in BINARY else 2))
    count, result, *inputs = code.arguments
    if flush:
        usual, flushing = (code.emit(POINTER, "alloca i32") for _ in range(2))
        code.call(VOID, "llvm.x86.sse.stmxcsr", usual)
        flushing.store(usual.load(I32) | 0x8040)  # flush subnormal results and arguments
        code.call(VOID, "llvm.x86.sse.ldmxcsr", flushing)
    with code.loop(0, count, lanes) as loop:
        values = [pointer.offset(kind, loop.index).load(kind) for pointer in inputs]
        result.offset(kind, loop.index).store(ELEMENTARY[name](*values))
    if flush:
        code.call(VOID, "llvm.x86.sse.ldmxcsr", usual)
    code.finish("apply")
    return str(module)


@functools.cache
def compiled(name, dtype, target, lanes, flush=False):
    return LoadedCode(assemble(array_loop(name, dtype, lanes, flush), target), "apply")


def apply(name, target, *arrays, lanes=None, flush=False):
    dtype, count = arrays[0].dtype, len(arrays[0])
    lanes = lanes or target.vector_bytes // dtype.itemsize
    library = compiled(name, dtype.type, target, lanes, flush)
    padded = [np.pad(array, (0, -count % WIDEST)) for array in arrays]
    result = np.empty_like(padded[0])
    pointers = [array.ctypes.data for array in (result, *padded)]
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(pointers))
    signature(library.address)(len(result), *pointers)
    return result[:count]


def special_values(dtype):
    info = np.finfo(dtype)
    tiny, large = [info.smallest_subnormal, info.smallest_normal], [info.max, 2.0**info.nmant]
    thresholds = [np.log(info.max), np.log(info.max) + np.log(2), *np.log(tiny), info.maxexp]
    centres = np.array([0, 0.5, 1, 2, 3, 50, np.inf, np.nan, *tiny, *large, *thresholds], dtype)
    values = np.concatenate([centres, np.nextafter(centres, 0), np.nextafter(centres, np.inf)])
    return np.concatenate([values, -values])


def samples(dtype, count, rng):
    info = np.finfo(dtype)
    sizes = [
        np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp, count)),
        np.exp2(rng.uniform(-30, 30, count)),
        1 + rng.choice([-1, 1], count) * np.exp2(rng.uniform(-info.nmant, 0, count)),
        np.round(np.exp2(rng.uniform(0, 27, count))) * (np.pi / 2),
        *(rng.uniform(0, stop, count) for stop in (1, 4, 30, 1.1 * info.maxexp)),
    ]
    values = rng.permutation(np.concatenate(sizes)).astype(dtype)
    return np.where(rng.random(len(values)) < 0.5, values, -values)


def reference(name, *arrays):
    """The function in a wider type than that of `arrays`."""
    single = arrays[0].dtype == np.float32
    x, *others = (array.astype(np.float64 if single else np.longdouble) for array in arrays)
    if name in ("erf", "erfc"):
        result = getattr(scipy.special, name)(x.astype(np.float64)).astype(x.dtype)
        if not single:
            ordinary = (x != 0) & (abs(x) < 30)
            with mpmath.workdps(25):
                exact = map(getattr(mpmath, name), x[ordinary].astype(np.float64))
                result[ordinary] = [np.longdouble(str(value)) for value in exact]
        return result
    if name == "logistic":
        return 1 / (1 + np.exp(-x))
    if name == "softplus":
        return np.logaddexp(0, x)
    return getattr(np, name)(x, *others)


@functools.cache
def cases(name, dtype, count=4000):
    """Arguments over the whole range, and the right results."""
    rng = np.random.default_rng(0)
    if name in ("erf", "erfc") and dtype is np.float64:
        count //= 10
    with np.errstate(all="ignore"):
        grids = np.meshgrid(*[special_values(dtype)] * (2 if name in BINARY else 1))
        arrays = [np.concatenate([grid.ravel(), samples(dtype, count, rng)]) for grid in grids]
        if name == "power":  # random pairs rarely have a large power that is still finite
            y = rng.uniform(-40, 40, 4 * count)
            x = np.exp2(rng.uniform(-1.05, 1.05, len(y)) ** 3 * np.finfo(dtype).maxexp / y)
            arrays = [
                np.concatenate(pair, dtype=dtype) for pair in zip(arrays, (x, y), strict=True)
            ]
        return arrays, reference(name, *arrays)


def ulps(actual, exact):
    """The error in units of the last place. A wrong NaN, infinity or sign counts as infinite."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        exponent = np.frexp(np.maximum(abs(exact), info.smallest_normal))[1]
        error = np.ldexp(abs(actual - exact), info.nmant + 1 - exponent)
    error = np.where(np.isinf(rounded) & (actual == rounded), 0, error)
    error = np.where(np.isnan(error) | (np.signbit(actual) != np.signbit(exact)), np.inf, error)
    return np.where(np.isnan(exact) & np.isnan(actual), 0, error)


@every_function
@both_precisions
def test_is_within_four_ulp(name, dtype, target):
    if dtype is np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("NumPy has no type wider than float64 here.")
    arrays, exact = cases(name, dtype)
    for lanes in (1, None):
        errors = ulps(apply(name, target, *arrays, lanes=lanes), exact)
        worst = errors.argmax()
        assert errors[worst] <= (0 if name == "floor" else 4), [array[worst] for array in arrays]


@every_function
@both_precisions
def test_a_lane_ignores_its_neighbours(name, dtype):
    arrays, _ = cases(name, dtype)
    alone = apply(name, current_target(), *arrays, lanes=1)
    for lanes in (2, WIDEST):
        np.testing.assert_array_equal(apply(name, current_target(), *arrays, lanes=lanes), alone)


@every_function
@both_precisions
@pytest.mark.skipif(not current_target().is_x86, reason="The harness sets the mode of x86 only.")
def test_flushing_subnormals_changes_only_tiny_results(name, dtype):
    arrays, _ = cases(name, dtype)
    tiny = np.finfo(dtype).smallest_normal
    arrays = [np.where(abs(array) < tiny, 0, array) for array in arrays]
    flushed = apply(name, current_target(), *arrays, flush=True)
    usual = apply(name, current_target(), *arrays)
    np.testing.assert_allclose(flushed, usual, rtol=0, atol=4 * tiny)


@both_precisions
def test_landmarks_are_exact(dtype, target):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(11 if dtype is np.float32 else 23)
    landmarks = {
        "tanh": ([50, -50, np.inf], [1, -1, 1]),
        "erf": ([50, -50, np.inf], [1, -1, 1]),
        "erfc": ([0, -50, np.inf], [1, 2, 0]),
        "logistic": ([0, 50, -np.inf], [0.5, 1, 0]),
        "softplus": ([50, -np.inf], [50, 0]),
        "exp": ([0, -np.inf], [1, 0]),
        "expm1": ([0, -np.inf], [0, -1]),
        "cos": ([0], [1]),
        "cosh": ([0], [1]),
        "log": ([1], [0]),
        "exp2": (twos, np.ldexp(1.0, twos)),
        "log2": (np.ldexp(1.0, twos), twos),
        "log10": ([float(10 ** int(n)) for n in tens], tens),
        "cbrt": (np.arange(-200, 200) ** 3, np.arange(-200, 200)),
    }
    for name, (x, expected) in landmarks.items():
        np.testing.assert_array_equal(apply(name, target, np.array(x, dtype)), expected, name)


@every_function
def test_compiles_for_aarch64(name):
    arm = Processor("aarch64-unknown-linux-gnu", "generic", "+neon")
    for dtype, lanes in zip(ELEMENTS, (4, 2), strict=True):
        code = assemble(array_loop(name, dtype, lanes), arm)
        assert int.from_bytes(code[18:20], "little") == 183  # ELF's number for AArch64
