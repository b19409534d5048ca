import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from catenary.errors import SizeError
from catenary.tensors.distance import distance
from catenary.tensors.indices import L, R
from catenary.tensors.sizes import Size
from catenary.tensors.tensor import Tensor

# Whole numbers, so that every product is exact.
rng = np.random.default_rng(0)
A, B, C = (rng.integers(-9, 9, shape) for shape in [(2, 3), (3, 4), (2, 4)])
a, b, c = map(Tensor.from_rows, (A, B, C))
u, v = Tensor(2, [1, 2]), Tensor(3, [3, 4, 5])


def test_building_and_reading():
    assert_array_equal(np.asarray(a), A.ravel("F"))
    assert Tensor.from_function(Size(2) * 3, lambda index: A[index]) == a
    assert [a[index] for index in a.size.indices()] == list(a) == A.ravel("F").tolist()
    assert list(Tensor.constant(Size(1) + 2, 7)) == [7, 7, 7]
    assert_array_equal(Tensor.identity(Size(1) + 2).to_matrix(), np.eye(3))
    assert_array_equal(Tensor.diagonal(v).to_matrix(), np.diag([3, 4, 5]))


def test_a_tensor_is_immutable():
    source = np.zeros(2)
    tensor = Tensor(2, source)
    source[0] = 1
    assert tensor[0] == 0
    for frozen in tensor, pickle.loads(pickle.dumps(tensor)):
        with pytest.raises(ValueError, match="read-only"):
            np.asarray(frozen)[0] = 1


def test_vector_space():
    assert np.float64(2) * v + v * 3 - (-v) / 2 == Tensor(3, 5.5 * np.array([3, 4, 5]))
    assert v.map(lambda x: x * x) == Tensor(3, [9, 16, 25])
    assert v.squared_norm() == 50
    assert a.dot(a.map(abs)) == np.sum(A * abs(A))


def test_entries_meet_through_the_isomorphism():
    uv, vu = u.direct_sum(v), v.direct_sum(u)
    assert uv != vu
    assert uv + vu == 2 * uv
    assert uv.combine(vu * 3, operator.sub) == -2 * uv
    assert uv.dot(vu) == 55
    assert distance(uv, vu) == 0
    identity = Tensor.identity(uv.size)
    assert identity @ vu == vu @ identity == uv
    assert identity @ vu.tensor_product(u) == uv.tensor_product(u)
    assert uv.tensor_product(u).hstack(vu.tensor_product(v)) == uv.tensor_product(uv)


def test_sums_and_products():
    both = u.direct_sum(v)
    assert (both[L(1)], both[R(0)]) == (2, 3)
    assert both.halves() == (u, v)
    assert both.swap() == v.direct_sum(u)
    assert both.direct_sum(u).rearrange(2 + (Size(3) + 2)) == u.direct_sum(v.direct_sum(u))
    outer = u.tensor_product(v)
    assert outer.rows() == [v, 2 * v]
    assert outer.columns() == [3 * u, 4 * u, 5 * u]


def test_matrices_against_numpy():
    assert a.transpose() == Tensor.from_rows(A.T) == a.readdress(Size(3) * 2, lambda i: i[::-1])
    assert a @ b == Tensor.from_rows(A @ B)
    assert a @ v == Tensor(2, A @ [3, 4, 5])
    assert u @ a == Tensor(3, [1, 2] @ A)
    assert a.hstack(c) == Tensor(2 * (Size(3) + 4), np.hstack([A, C]).ravel("F"))
    assert b.vstack(c) == Tensor((Size(3) + 2) * 4, np.vstack([B, C]).ravel("F"))
    assert Tensor(Size(2) * 0, []) @ Tensor(Size(0) * 3, []) == Tensor.constant(Size(2) * 3, 0)


def test_printing_shows_the_structure():
    assert str(u.tensor_product(v).direct_sum(Tensor(0, []))) == "([[3, 4, 5], [6, 8, 10]] | [])"
    assert str(Tensor((Size(1) + 1) * 2, [1, 2, 3, 4])) == "([[1, 3]] | [[2, 4]])"
    assert eval(repr(a)) == a
    assert len(str(Tensor.constant(10_000, 1))) < 100
    deep = Size(1)
    for _ in range(10_000):
        deep = deep + 0
    assert str(Tensor(deep, [1])).count("|") == 10_000


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Tensor(3, [1, 2]),
        lambda: Tensor(-1, []),
        lambda: Tensor(Size(2) * 3, A),
        lambda: Tensor.from_rows([[1, 2], [3]]),
        lambda: Tensor.from_rows([1, 2]),
        lambda: v + Tensor(0, []),
        lambda: v + Tensor(1, [0]),
        lambda: a + a.transpose(),
        lambda: a @ a,
        lambda: v @ v,
        lambda: a.hstack(b),
        lambda: a.vstack(c),
        a.halves,
        v.rows,
        lambda: distance([1, 2], [1]),
        lambda: distance([], [1]),
        lambda: distance(a, a.transpose()),
    ],
)
def test_sizes_that_do_not_fit(mistake):
    with pytest.raises(SizeError):
        mistake()


@pytest.mark.parametrize("value", [None, "1", 1j])
def test_only_real_numbers_are_values(value):
    with pytest.raises(TypeError, match="real numbers"):
        Tensor(1, [value])


@pytest.mark.parametrize(
    ("first", "second", "absolute", "relative"),
    [
        ([9, 0, 1], [1, 0, 1], 8, 8 / 9),
        ([-1], [-100], 99, 0.99),
        ([np.nan], [5], np.inf, np.inf),
        ([1, np.nan], [1, np.nan], np.inf, np.inf),
        ([np.inf], [5], np.inf, np.inf),
        ([np.inf, 0], [np.inf, 0], 0, 0),
        ([1e308], [-1e308], np.inf, 2),
        (np.uint8(1), np.uint8(2), 1, 0.5),
        ([], [], 0, 0),
    ],
)
def test_distance(first, second, absolute, relative):
    assert distance(first, second) == distance(second, first) == absolute
    assert distance(first, second, relative=True) == relative
