import copy
import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catenary.errors import SizeError
from catenary.tensors.indices import L, R
from catenary.tensors.isomorphism import isomorphism
from catenary.tensors.sizes import Size

REFERENCE = json.loads((Path(__file__).parents[1] / "reference.json").read_text())
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)
sizes = st.recursive(
    st.sampled_from([2, 3, 1, 0]).map(Size),
    lambda inner: st.builds(Size.__add__, inner, inner) | st.builds(Size.__mul__, inner, inner),
    max_leaves=4,
)


def read_size(data):
    if isinstance(data, int):
        return Size(data)
    operator, a, b = data
    return read_size(a) + read_size(b) if operator == "+" else read_size(a) * read_size(b)


def read_index(data):
    if isinstance(data, int):
        return data
    tag, *parts = data
    parts = tuple(map(read_index, parts))
    return parts if tag == "&" else {"L": L, "R": R}[tag](*parts)


def coordinates(size, index):
    """An entry's factors and its place in each, which is what an isomorphism must preserve."""
    if size.is_number:
        return [(size.dim, index)] if size.dim > 1 else []
    left, right = size.operands
    if size.operator == "*":
        return coordinates(left, index[0]) + coordinates(right, index[1])
    return coordinates(left if isinstance(index, L) else right, index.index)


def entries(size):
    return [coordinates(size, index) for index in size.indices()]


def every_size(numbers):
    if numbers == 1:
        return [Size(k) for k in range(4)]
    return [
        size
        for split in range(1, numbers)
        for a, b in itertools.product(every_size(split), every_size(numbers - split))
        for size in (a + b, a * b)
    ]


@pytest.mark.parametrize("case", REFERENCE["sizes"])
def test_reference_sizes(case):
    size, indices = read_size(case["size"]), [read_index(index) for index in case["indices"]]
    assert size.dim == case["dim"]
    assert size.indices() == indices
    assert [size.flatten(index) for index in indices] == list(range(size.dim))


@pytest.mark.parametrize("case", REFERENCE["isomorphisms"])
def test_reference_isomorphisms(case):
    assert isomorphism(read_size(case["from"]), read_size(case["to"])).tolist() == case["positions"]


@seeded
@given(sizes)
def test_flatten_undoes_buildup(size):
    indices = size.indices()
    assert [size.flatten(index) for index in indices] == list(range(size.dim))
    assert len(set(indices)) == size.dim
    assert eval(repr(indices)) == indices
    assert all(index in size for index in indices)


def test_every_written_form_rebuilds_the_size():
    for size in every_size(1) + every_size(3) + every_size(4)[::37]:
        stored = json.loads(json.dumps(size.to_postfix()))
        for rebuilt in eval(repr(size)), Size.from_postfix(stored), copy.deepcopy(size):
            assert isinstance(rebuilt, Size)
            assert rebuilt == size
            assert hash(rebuilt) == hash(size)


@seeded
@given(sizes, sizes, sizes)
def test_each_law_gives_a_bijection_that_keeps_coordinates(a, b, c):
    for source, target in [
        (a + b, b + a),
        (a * (b + c), a * b + a * c),
        ((a + b) * c, b * c + a * c),
        (a * 0 + b, b),
    ]:
        assert source.equivalent(target)
        there, back = isomorphism(source, target), isomorphism(target, source)
        assert back[there].tolist() == list(range(source.dim))
        landed = entries(target)
        assert [landed[position] for position in there] == entries(source)


@seeded
@given(sizes, sizes, sizes)
def test_brackets_and_units_move_nothing(a, b, c):
    for source, target in [
        ((a + b) + c, a + (b + c)),
        ((a * b) * c, a * (b * c)),
        (1 * (a + 0) * (Size(0) + 1) + b * 0 + c, a + c),
    ]:
        assert source.joins(target)
        assert isomorphism(source, target).tolist() == list(range(source.dim))


def test_equivalence_and_joining_against_listing_every_entry():
    listed = [(size, entries(size)) for size in every_size(2) + every_size(3)]
    for (a, ours), (b, theirs) in itertools.combinations(listed, 2):
        if a.dim == b.dim > 0:
            assert a.equivalent(b) == (sorted(ours) == sorted(theirs))
            assert not a.joins(b) or ours == theirs


@pytest.mark.parametrize(
    ("a", "b", "equivalent", "joins"),
    [
        (Size(2) * 3, Size(3) * 2, False, False),
        (Size(2) + 3, Size(5), False, True),
        (Size(2) + 3, Size(6), False, False),
        (Size(2) + 3, Size(3) + 2, True, False),
        (Size(2) + 3, Size(1) + 4, False, False),
        ((Size(1) + 1) * 3, Size(3) + 3, True, False),
        (2 * (Size(3) + 4), Size(2) * 3 + Size(2) * 4, True, False),
        (Size(0) * 3, Size(0) + 0, True, True),
    ],
)
def test_what_is_equivalent_and_what_joins(a, b, equivalent, joins):
    assert a.equivalent(b) == b.equivalent(a) == equivalent
    assert a.joins(b) == b.joins(a) == joins
    if not equivalent:
        with pytest.raises(SizeError, match="not equivalent"):
            isomorphism(a, b)


def test_integers_serve_as_sizes():
    assert {3: "found"}[Size(3)] == "found"
    assert Size(Size(3)) == Size(np.uint8(3)) == np.int64(3) == Size(3)
    assert np.int64(2) * Size(3) + np.int8(4) == 2 * Size(3) + 4
    assert Size(2) + 3 != 5
    assert (Size(np.uint8(200)) * np.uint8(200)).dim == 40_000


def test_printing():
    assert str(Size(2) * 3 + 4) == "(2 * 3) + 4"
    assert repr(Size(2) * 3 + 4) == "Size(2) * 3 + 4"
    assert repr(1 + (Size(2) + 3)) == "1 + (Size(2) + 3)"
    assert repr(L(((0, R(1)), 2))) == "L(((0, R(1)), 2))"


@pytest.mark.parametrize("bad", [True, np.True_, 2.0, "2", None, (2, 3)])
def test_only_integers_are_sizes(bad):
    with pytest.raises(TypeError, match="integer"):
        Size(bad)
    with pytest.raises(TypeError, match="integer"):
        Size(2) + bad


def test_sizes_are_natural_and_immutable():
    with pytest.raises(SizeError, match="negative"):
        Size(2) * -1
    with pytest.raises(AttributeError):
        Size(2).dim = 3


@pytest.mark.parametrize("bad", [0, L(0), L((2, 0)), L((0, 0, 0)), R(4), R(-1), R(True), R(1.0)])
def test_foreign_indices(bad):
    size = Size(2) * 3 + 4
    assert bad not in size
    with pytest.raises(IndexError, match="not an index"):
        size.flatten(bad)


@pytest.mark.parametrize("bad", [-1, 5, 1.0])
def test_foreign_positions(bad):
    with pytest.raises(IndexError, match="5 entries"):
        (Size(2) + 3).buildup(bad)


@pytest.mark.parametrize(
    "tokens",
    [[], [1, 2], [1, "+"], [1, 2, "-"], [-1], [1.0], [True], [[1]], [2**40, 2**40, "*"], None, "1"],
)
def test_malformed_postfix(tokens):
    with pytest.raises(SizeError):
        Size.from_postfix(tokens)


@pytest.mark.parametrize("grow", [lambda s, k: s + k, lambda s, k: k + s * 1])
def test_ten_thousand_deep(grow):
    size = Size(2)
    for k in range(10_000):
        size = grow(size, 1 + k % 3)
    twin = pickle.loads(pickle.dumps(size))
    assert twin == size == eval(repr(size))
    assert hash(twin) == hash(size)
    assert str(size).count("+") == 10_000
    assert size.joins(twin + 0)
    assert isomorphism(size + 7, 7 + twin)[: size.dim].tolist() == list(range(7, size.dim + 7))
    for position in 0, size.dim - 1:
        index = size.buildup(position)
        assert size.flatten(index) == position
        assert {index} == {pickle.loads(pickle.dumps(index))}
        assert repr(index).count("(") == repr(index).count(")") > 0


def test_an_exploding_canonical_form_is_refused_unless_the_sizes_are_equal():
    a = b = twin = Size(1)
    for _ in range(40):
        a, b, twin = a * (Size(2) + 3), b * (Size(3) + 2), (Size(2) + 3) * twin
    assert a.equivalent(a)
    assert a.equivalent(twin)
    assert not a.equivalent(b + 1)
    with pytest.raises(SizeError, match="1,000,000"):
        a.equivalent(b)


def test_sharing_cannot_build_an_endless_size():
    size = Size(1)
    with pytest.raises(SizeError, match="1,000,000"):
        for _ in range(40):
            size = size + size


def test_an_isomorphism_of_a_million_entries():
    table = np.arange(1_000_000).reshape((1000, 1000), order="F")
    split = np.concatenate([table[:400].ravel("F"), table[400:].ravel("F")])
    positions = isomorphism(Size(400) * 1000 + Size(600) * 1000, (Size(400) + 600) * 1000)
    assert np.array_equal(positions, split)
