import copy
import json
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from catenary.errors import DataError
from catenary.tables import Encoding

DATA = {
    "shop": ["p", "p", "q", "q", "r", "r", "s", "s", "t"],
    "colour": ["red"] * 4 + ["blue"] * 3 + [None] * 2,
    "size": [1.0, 2.0, None, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0],
    "open": [True, False, True] * 3,
    "when": [datetime(1970, 1, 1 + i % 3, tzinfo=UTC) for i in range(9)],
    "wait": [timedelta(minutes=i) for i in range(9)],
}


@pytest.fixture
def encoding():
    return Encoding.infer(pd.DataFrame(DATA), max_one_hot=3, min_count=2)


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pd.DataFrame(data).convert_dtypes(dtype_backend="pyarrow"),
        lambda data: pd.DataFrame(data).astype({"colour": "category", "size": object}),
        pl.DataFrame,
        lambda data: pl.DataFrame(data).cast({"colour": pl.Categorical}),
        lambda data: list(zip(*data.values(), strict=True)),
    ],
)
def test_every_kind_of_frame_gives_numbers_then_flags_then_codes(make):
    frame = make(DATA)
    encoding = Encoding.infer(frame, max_one_hot=3, min_count=2)
    X = encoding.encode(frame)
    assert X.dtype == np.float64 and X.flags.c_contiguous
    assert (encoding.counts, encoding.cardinalities, encoding.width) == ((3, 5, 1), (5,), 9)
    assert X[2].tolist() == [5.5, 2, 120, 1, 0, 0, 1, 1, 2]
    assert X[8].tolist() == [9, 2, 480, 0, 0, 1, 0, 1, 0]


def test_the_description_says_where_each_category_goes(encoding):
    lines = encoding.describe_matrix().splitlines()
    assert lines[0] == "x[0]: 'size', the number (blank: 5.5)"
    assert lines[4] == "x[4]: 'colour', 1 if 'blue' (a new category: 0.3333333333333333)"
    assert lines[-1] == "    4 = 's'"


def test_columns_are_matched_by_name(encoding):
    frame = pd.DataFrame(DATA)
    shuffled = frame.iloc[:, ::-1].rename(columns={"size": " Size"}).assign(extra=[[0]] * 9)
    np.testing.assert_array_equal(encoding.encode(shuffled), encoding.encode(frame))
    with pytest.raises(DataError, match="no column 'size'"):
        encoding.encode(frame.drop(columns="size"))
    with pytest.raises(DataError, match="5 features, but the model is expecting 6"):
        encoding.encode(np.ones((2, 5)))
    with pytest.raises(DataError, match="no column 'T'"):
        Encoding.infer(pd.DataFrame({"t": [1, 2], "T": [3, 4]})).encode(pd.DataFrame({"t": [1]}))


def test_new_categories_and_new_blanks(encoding):
    row = {"shop": ["z"], "colour": ["green"], **{name: [None] for name in list(DATA)[2:]}}
    for make in (pd.DataFrame, pl.DataFrame):
        assert encoding.encode(make(row)).tolist() == [
            [5.5, 1, 240, 4 / 9, 3 / 9, 2 / 9, 1, 2 / 3, 0]
        ]


def test_no_rows_give_an_empty_matrix(encoding):
    for make in (pd.DataFrame, pl.DataFrame):
        assert encoding.encode(make(DATA).head(0)).shape == (0, 9)


def test_a_code_matches_whether_it_comes_as_text_or_as_a_number():
    encoding = Encoding.infer([["00501"], ["10001"], ["10002"]])
    assert encoding.encode([[501.0], [10002.0]]).tolist() == [[1, 0, 0], [0, 0, 1]]


def test_words_and_units_at_prediction():
    encoding = Encoding.infer([["1 kg"], ["3 kg"], ["lost"]])
    assert encoding.encode([["lost"], ["5"]]).tolist() == [[2, 1], [5, 0]]
    with pytest.warns(UserWarning, match=r"'oops' \(row 1\)"):
        assert encoding.encode([["1"], ["oops"]]).tolist() == [[1, 0], [2, 1]]
    for value, message in (("oops", "held numbers"), ("2 lb", "unit 'kg'"), (np.inf, "infinity")):
        with pytest.raises(DataError, match=message):
            encoding.encode([[value]])


def test_a_remembered_stray_does_not_blank_the_number_in_it():
    rows = [["12"], ["12B"], ["1"], ["2"]]
    assert Encoding.infer(rows).encode(rows)[:, 0].tolist() == [12, 2, 1, 2]


def test_any_layout_of_an_array_is_copied_as_it_is():
    clean = np.arange(6000.0).reshape(-1, 2)
    encoding = Encoding.infer(clean)
    for array in (clean, np.asfortranarray(clean), clean.astype(">f4"), clean.astype(int)):
        X = encoding.encode(array)
        np.testing.assert_array_equal(X, clean)
        assert not np.shares_memory(X, array)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.ones(3), "2-D"),
        (np.ones((0, 2)), "no rows"),
        (np.ones((3, 2)), "same value in every row"),
        ([[1, 2], [3]], "same length"),
        (np.eye(2) * 1j, "Complex"),
        (pd.DataFrame([[1, 2]], columns=["a", "a "]), "2 columns are named 'a'"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "unique column names"),
    ],
)
def test_bad_tables(frame, message):
    with pytest.raises(DataError, match=message):
        Encoding.infer(frame)


def test_json_and_pickle_round_trips(encoding):
    frame = pd.DataFrame(DATA)
    for twin in (Encoding.from_json(encoding.to_json()), pickle.loads(pickle.dumps(encoding))):
        assert twin == encoding
        np.testing.assert_array_equal(twin.encode(frame), encoding.encode(frame))


def test_tampered_json_is_refused_or_still_encodes_soundly(encoding):
    frame, saved = pd.DataFrame(DATA), json.loads(encoding.to_json())
    refused = 0
    for position in (0, 2):
        for key in saved["features"][position]:
            for value in (None, float("nan"), -1, "x", [], ["p", "p"], {}, True, 1e308):
                data = copy.deepcopy(saved)
                data["features"][position][key] = value
                try:
                    loaded = Encoding.from_json(json.dumps(data))
                    X = loaded.encode(frame)
                except DataError:
                    refused += 1
                    continue
                assert np.isfinite(X).all()
                assert (X[:, sum(loaded.counts[:2]) :] < loaded.cardinalities).all()
    assert refused > 100
    for text in ("", "[]", "[" * 100_000, json.dumps({**saved, "features": []})):
        with pytest.raises(DataError, match="not a saved table encoding"):
            Encoding.from_json(text)


def test_polars_needs_no_pandas():
    program = """
import sys
sys.modules["pandas"] = sys.modules["pyarrow"] = None
import polars as pl
from catenary.tables import Encoding
frame = pl.DataFrame({"a": ["x", "y", "x"], "b": [1, None, 3]})
assert Encoding.infer(frame).encode(frame)[1].tolist() == [2, 1, 1]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
