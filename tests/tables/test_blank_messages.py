"""A message calls a blank a blank, however the table holds it."""

import numpy as np
import pandas as pd
import pytest

from catenary.errors import DataError
from catenary.tables.keys import row_keys


@pytest.mark.parametrize("argument", ["groups", "order"])
@pytest.mark.parametrize(
    "column",
    [
        [1, np.nan, 2],
        np.array(["1", None, "2"], object),
        ["1", " ", "2"],
        pd.to_datetime(["2024-01-01", None, "2024-01-02"]),
    ],
)
def test_a_blank_key(column, argument):
    with pytest.raises(DataError, match=r"but has a blank \(row 1\)"):
        row_keys(pd.DataFrame({"key": column}), "key", argument)
