import numpy as np
import pandas as pd
import polars as pl
import pytest

from catenary.errors import DataError, SizeError
from catenary.tables.keys import row_keys

TABLE = pd.DataFrame({"year": [2021, 2020, 2020, 2021, 2020], "month": [1, 10, 2, 1, 10], "a": "x"})
BOTH = ["year", "month"]


@pytest.mark.parametrize(
    ("X", "given", "names"),
    [
        (TABLE, BOTH, BOTH),
        (TABLE, ("a", "Year", "month"), ["a", *BOTH]),
        (TABLE, TABLE.columns[:2], BOTH),
        (TABLE, np.array(BOTH), BOTH),
        (pl.from_pandas(TABLE), BOTH, BOTH),
        (TABLE.to_numpy(), [0, 1], ["0", "1"]),
        (TABLE, TABLE[BOTH], []),
        (TABLE, pl.from_pandas(TABLE), []),
        (TABLE, list(zip(TABLE.year, TABLE.month, strict=True)), []),
    ],
)
def test_several_columns_give_one_key(X, given, names):
    groups, named = row_keys(X, given, "groups")
    assert pd.factorize(groups)[0].tolist() == [0, 1, 2, 0, 1]
    assert named == names


def test_an_order_goes_by_the_first_column_and_then_the_second():
    assert row_keys(TABLE, BOTH, "order")[0].tolist() == [2, 1, 0, 2, 1]
    assert row_keys(TABLE, BOTH[::-1], "order")[0].tolist() == [0, 2, 1, 0, 2]


def test_labels_are_not_taken_for_names():
    assert row_keys(TABLE, ["a", "a", "year", "a", "a"], "groups")[0].tolist() == [0, 0, 1, 0, 0]
    with pytest.raises(SizeError, match="5 rows, but groups has 3"):
        row_keys(TABLE.to_numpy(), [0, 0, 1], "groups")


def test_a_blank_in_any_of_the_columns_is_refused():
    with pytest.raises(DataError, match="'month' must give each row a group"):
        row_keys(TABLE.assign(month=[1, None, 2, 1, 1]), BOTH, "groups")
