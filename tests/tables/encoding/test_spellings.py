"""Similar labels are kept apart if they are in use, and merged if they are slips."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from catenary.errors import DataError
from catenary.tables import Encoding, read_target

IN_USE = [
    ["AABB", "aabb"],
    ["AABB", "aabb", "AaBb", "Aabb"],
    ["Aa", "AA", "aa"],
    ["mS", "MS"],
    ["Co", "CO"],
    ["No", "NO"],
    ["Cat", "CAT", "Shh", "SHH"],
    ["Polish", "polish"],
    ["Maße", "Masse"],
    ["abc", "abc."],
    ["area m²", "area m2"],
    ["1.10", "1.1"],
    ["1.1", "1.2", "1.9", "1.10", "1.11"],
    ["01", "1"],
    ["1", "01", "001", "2", "02"],
    ["250", "250.0", "250.00", "V58", "E11", "J45", "K21"],
    ["9007199254740992", "9007199254740993"],
    ["Na", "K", "Ca"],
]


def table(values):
    return pd.DataFrame({"a": values})


def distinct_rows(encoding, values):
    return len(np.unique(encoding.encode(table(values)), axis=0))


@pytest.mark.parametrize("labels", IN_USE, ids=" ".join)
@pytest.mark.parametrize("copies", [2, 50])
def test_spellings_in_use_are_kept_apart(labels, copies):
    values = labels * copies + [None]
    for make in (pd.DataFrame, pl.DataFrame):
        encoding = Encoding.from_json(Encoding.infer(make({"a": values})).to_json())
        assert set(encoding.features[0].levels) == {*labels, ""}
        one_by_one = [encoding.encode(make({"a": [label]}))[0] for label in labels]
        assert len(np.unique(one_by_one, axis=0)) == len(labels)
    for kind in (None, "labels"):
        assert read_target(values, kind).values.tolist() == values[:-1]


@pytest.mark.parametrize(
    "values", [["AABB"] * 500 + ["aabb"] * 2, ["Polish"] * 5000 + ["polish"] * 100]
)
def test_the_rarer_spelling_may_be_much_rarer(values):
    assert distinct_rows(Encoding.infer(table(values)), values) == 2


def test_slips_are_merged_and_reported():
    values = ["Male"] * 60 + ["male ", "MALE", "MALE", "Male."] + ["Female"] * 50 + ["female"] * 3
    encoding, target = Encoding.infer(table(values)), read_target(values)
    assert encoding.features[0].levels == ("Male", "Female")
    assert encoding.encode(table(["FEMALE", " male"])).tolist() == [[1], [0]]
    assert target.values.tolist() == ["Male"] * 64 + ["Female"] * 53
    assert "'MALE' as 'Male'" in encoding.describe() and "'MALE' as 'Male'" in target.description


def test_spaces_and_the_case_of_yes_and_no_never_matter():
    for values in (["fire", "fire ", "not  fire", "not fire"], ["yes", "YES", "no", "NO"]):
        assert distinct_rows(Encoding.infer(table(values * 50)), values) == 2
        assert len(set(read_target(values * 50).values)) == 2


@pytest.mark.parametrize(
    "values",
    [
        ["1", "1.0", "2", "2.0"] * 20,
        ["0.5", "0.50", "1", "1.00", "0.25"] * 20,
        [f"{month:0{width}}" for month in range(1, 13) for width in (1, 2)] * 9,
        ["1.1"] * 40 + ["1.10", "2.5"],
        ["2.5", "2.50"] * 2 + [f"3.{k}1" for k in range(30)],
    ],
)
def test_numbers_written_in_two_ways_stay_numbers(values):
    assert Encoding.infer(table(values)).encode(table(values))[:, 0].tolist() == [
        float(value) for value in values
    ]


def test_each_reading_of_respelled_numbers_names_the_option_for_the_other():
    versions, counts = table(["1.1", "1.10", "1.2"] * 9), table(["1", "1.0", "2"] * 9)
    assert "keep=['a']" in Encoding.infer(versions).describe()
    assert Encoding.infer(versions, keep=["a"]).encode(versions)[:2, 0].tolist() == [1.1, 1.1]
    assert "categorical=['a']" in Encoding.infer(counts).describe()
    assert distinct_rows(Encoding.infer(counts, categorical=["a"]), counts["a"]) == 3
    assert set(read_target(counts["a"]).values) == {"1", "2"}


def test_a_new_spelling_among_lookalikes_is_a_new_category():
    encoding = Encoding.infer(table(["AA", "Aa", "BB"] * 5))
    with pytest.warns(UserWarning, match=r"'aa' \(row 0\) is read as a new category"):
        assert encoding.encode(table(["aa"])).tolist() == [[1 / 3] * 3]


def test_a_code_in_another_case_is_not_matched_in_silence():
    encoding = Encoding.infer(table(["F", "M", "M"]))
    with pytest.warns(UserWarning, match=r"'f' \(row 0\) is read as 'F'"):
        assert encoding.encode(table(["f"])).tolist() == [[1]]


def test_a_pooled_category_does_not_become_its_lookalike():
    values = [f"code {k}" for k in range(20)] * 3 + ["AA"] * 9 + ["aa"]
    assert Encoding.infer(table(values)).encode(table(["AA", "aa"])).tolist() == [[1], [0]]


@pytest.mark.parametrize(("labels", "number"), [(["1.1", "1.10"], 1.1), (["01", "1"], 1)])
def test_a_number_cannot_choose_between_two_labels(labels, number):
    with pytest.raises(DataError, match="Read the column as text"):
        Encoding.infer(table(labels * 5)).encode(table([number]))


def test_labels_that_are_neither_text_nor_numbers_are_kept_apart():
    values = [b"Aa", b"AA"] * 5
    assert distinct_rows(Encoding.infer(table(values)), values) == 2


def test_an_encoding_saved_without_lookalikes_matches_as_it_did():
    saved = json.loads(Encoding.infer(table(["AABB", "AABB", "AaBb", "1", "NA"])).to_json())
    del saved["features"][0]["lookalikes"]
    encoding = Encoding.from_json(json.dumps(saved))
    with pytest.warns(UserWarning, match="is read as 'AABB'"):
        flags = encoding.encode(table(["aabb", "01", "1.0", "Na"]))
    assert np.array(encoding.features[0].levels)[flags.argmax(axis=1)].tolist() == [
        "AABB",
        "1",
        "1",
        "",
    ]
