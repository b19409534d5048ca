"""The same rows give the same matrix, whatever holds them."""

import io

import numpy as np
import pandas as pd
import pytest

from catenary.errors import DataError
from catenary.tables import Encoding
from catenary.tables.keys import time_column

FRAME = pd.DataFrame(
    {
        "a": [1.5, 7, 2, 4, 9, 3],
        "b": [10.0, 30, 20, 60, 50, 40],
        "wait": pd.to_timedelta([5, -7, 3000, 1, 2, 90], "m").as_unit("ns"),
        "seen": pd.date_range("2024-01-30", periods=6, freq="37h", unit="ns"),
        "month": pd.period_range("2020-01", periods=6, freq="M"),
    },
    index=[13, 11, 12, 16, 15, 14],
)
TURNED = FRAME[["b", "a", "wait", "seen", "month"]]
ARRAYS = {name: x.to_numpy() for name, x in FRAME.items()}


@pytest.mark.parametrize(
    "table",
    [
        FRAME.to_dict(),
        FRAME.to_dict() | {"b": FRAME.b[::-1].to_dict()},
        dict(FRAME.items()) | {"b": FRAME.b[::-1]},
        ARRAYS,
        list(TURNED.itertuples(index=False)),
        [row for _, row in TURNED.iterrows()],
        pd.read_csv(io.StringIO(FRAME.to_csv(index=False))),
    ],
    ids=["dicts", "reordered dicts", "series", "arrays", "named tuples", "rows", "csv"],
)
def test_a_container_changes_nothing(table):
    encoding = Encoding.infer(FRAME)
    assert [x.kind for x in encoding.features] == ["number"] * 3 + ["date"] * 2
    expected = encoding.encode(FRAME)
    assert expected[:, 2].tolist() == [300, -420, 180_000, 60, 120, 5400]
    np.testing.assert_array_equal(encoding.encode(table), expected)
    np.testing.assert_array_equal(Encoding.infer(table).encode(FRAME).sum(), expected.sum())


def test_numpy_times_in_one_row():
    encoding = Encoding.infer(FRAME.drop(columns="month"))
    row = {name: x[0] for name, x in ARRAYS.items()}
    np.testing.assert_array_equal(encoding.encode(row), encoding.encode(FRAME)[:1])
    with pytest.raises(DataError, match="held numbers"):
        encoding.encode(row | {"a": row["seen"]})


def test_a_category_is_the_same_in_float32():
    doses = pd.DataFrame({"dose": [0.1, 0.2, 0.3] * 20})
    for trained in doses, doses.astype("f4"):
        encoding = Encoding.infer(trained, categorical=["dose"])
        for row in {"dose": 0.1}, {"dose": np.float32(0.1)}, doses.astype("f4"), doses:
            assert encoding.encode(row)[0].tolist() == [1, 0, 0]


def test_a_percentage_without_its_sign_is_doubted():
    encoding = Encoding.infer({"rate": ["20%", "45%", "70%"]})
    for rows in {"rate": 45}, pd.DataFrame({"rate": [45.0] * 60}):
        with pytest.warns(UserWarning, match="read as 4500%"):
            encoding.encode(rows)
    assert encoding.encode({"rate": 0.45}, report=pytest.fail).tolist() == [[0.45]]


def test_the_day_of_the_month_is_no_time_order():
    days = pd.date_range("2024-01-01", periods=120)
    calendar = pd.DataFrame({"day": days.day, "month": days.month})
    assert time_column(calendar, Encoding.infer(calendar)) == "month"
    shops = calendar.rename(columns={"month": "shop"})
    assert time_column(shops, Encoding.infer(shops)) == "day"
