"""`%`, `//`, `fmod` and `divmod` give NumPy's values, also where the quotient is almost whole."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import catenary as ct

EDGES = [0.0, 1, -1, 0.1, -0.1, 0.5, 7, 1e-30, 1e9, -1e30, np.inf, -np.inf, np.nan]
TENTHS = np.arange(-100, 101) / 10
PAIRS = np.array([(t, period) for t in TENTHS for period in (0.1, -0.1, 0.3, 1e-7)])


def every(x):
    a, b = x
    return [a % b, a // b, np.mod(a, b), np.fmod(a, b), *np.divmod(a, b), *divmod(a, b)]


def derivatives(a, b):
    zero, one = np.zeros_like(a), np.ones_like(a)
    floored, flat = [one, -(a // b)], [zero, zero]
    truncated = [one, -np.round((a - np.fmod(a, b)) / b)]
    return np.moveaxis([floored, flat, floored, truncated, flat, floored, flat, floored], -1, 0)


MODEL = ct.formula(every, inputs=2)


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values(engine, dtype):
    pairs = np.concatenate([PAIRS, list(itertools.product(EDGES, EDGES))]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.transpose(every(pairs.T))
    finite = np.isfinite(pairs).all(axis=1)
    found = MODEL.predict(np.empty(0, dtype), pairs[finite], engine=engine)
    assert_array_equal(found, expected[finite], strict=True)
    model = ct.formula(lambda zero: every(pairs.T + zero))  # an input must be finite
    found = model.predict(np.empty(0, dtype), dtype(0), engine=engine)
    assert_array_equal(found.reshape(8, -1).T, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("cpu", ["", "baseline"])
def test_native_code_is_exact_at_any_size_and_without_fused_multiply_add(dtype, cpu, monkeypatch):
    monkeypatch.setenv("CATENARY_CPU", cpu)
    rng, limits, count = np.random.default_rng(0), np.finfo(dtype), 20_000
    b = np.exp2(rng.uniform(limits.minexp - limits.nmant, limits.maxexp - 41, count)).astype(dtype)
    multiples = (b * np.round(np.exp2(rng.uniform(0, 40, count)))).astype(dtype)
    near = [np.nextafter(multiples, dtype(0)), multiples, -np.nextafter(multiples, limits.max)]
    a = np.concatenate([*near, rng.permutation(b), np.full(count, limits.max)])
    pairs = np.column_stack([a, np.tile(b, 5)])
    model = ct.formula(lambda x: np.fmod(*x), inputs=2)
    found = model.predict(np.empty(0, dtype), pairs, engine="native")
    assert_array_equal(found[:, 0], np.fmod(*pairs.T), strict=True)


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_derivatives(engine):
    assert_array_equal(MODEL.jacobian([], PAIRS, engine=engine), derivatives(*PAIRS.T))


def test_dual_numbers():
    pairs = PAIRS[::7]
    assert_array_equal(ct.dual_jacobian(MODEL, [], pairs), derivatives(*pairs.T))
    results = [every([ct.Dual(a, [1, 0]), ct.Dual(b, [0, 1])]) for a, b in pairs]
    assert_array_equal([[x.value for x in row] for row in results], np.transpose(every(pairs.T)))
    assert_array_equal([[x.gradient for x in row] for row in results], derivatives(*pairs.T))
    assert [x.value for x in divmod(0.5, ct.Dual(0.1))] == list(divmod(0.5, 0.1))


def test_jax_and_its_own_derivatives():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        pairs, params = jax.numpy.asarray(PAIRS), jax.numpy.zeros(0)
        assert_array_equal(MODEL.predict(params, pairs), np.transpose(every(PAIRS.T)))
        found = jax.vmap(jax.jacrev(lambda x: MODEL.predict(params, x)))(pairs)
        assert_array_equal(found, derivatives(*PAIRS.T))
