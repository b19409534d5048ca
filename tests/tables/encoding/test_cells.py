"""A few rows are encoded cell by cell, and must come out as they do in whole columns."""

import pickle
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

from catenary.errors import DataError
from catenary.tables import Encoding
from catenary.tables.columns import Frame

TRAINING = {
    "plain": [1.5, 2, 3, 4],
    "holed": [1, -999, 3, None],
    "comma": ["1,5", "2,25", "1.200,5", "lost"],
    "mass": ["1 kg", "2 kg", "3.5 kg", "4 kg"],
    "share": ["1%", "2%", "3%", "4%"],
    "flag": [True, False, True, True],
    "sex": ["male", "male", "female", "male"],
    "gene": ["AA", "Aa", "aa", None],
    "zip": ["00501", "10001", "10002", "10001"],
    "seen": ["31/01/2020", "01/06/2020", "03/03/2021", "04/03/2021"],
    "sent": [datetime(2020, 1, 1 + k, k, tzinfo=UTC) for k in range(4)],
    "opens": ["08:00", "09:30", "17:00", "23:00"],
}
ODD = [
    *(None, np.nan, pd.NA, pd.NaT, "", " ", "NA", "none", "?", "oops", " Male ", "F", "aA", "yes"),
    *(
        0,
        1,
        1.0,
        True,
        np.True_,
        -999,
        -999.0,
        "-999",
        501,
        10**400,
        np.inf,
        np.float32(2.5),
        45000,
    ),
    *("1.234", "1,234", "2.5", "2,5", "$5", "6 months", "7 kg", "5%", "1_0", "1e3", [1], b"male"),
    *("01/02/2020", "02/13/2020", "2020-01-02", "2020-01-02T03:00Z", "2020-01-02 03:00", "5 pm"),
    *(date(2020, 1, 2), pd.Timestamp("2020-01-02", tz="CET"), time(4), timedelta(1), "4:00+01:00"),
]


def outcome(encoding, data):
    reports = []
    try:
        matrix, unseen = encoding.encode_and_flag(data, reports.append, "the model")
    except DataError as error:
        return str(error)
    return matrix.round(9).tolist(), [column for column, _ in unseen], reports


@pytest.mark.parametrize("name", TRAINING)
def test_cells_agree_with_columns(name, monkeypatch):
    encoding = Encoding.infer({name: TRAINING[name] * 5}, missing=[-999])
    rows = [[{name: cell}] for cell in TRAINING[name] + ODD]
    by_cells = [outcome(encoding, row) for row in rows]
    with monkeypatch.context() as patch:
        patch.delattr(Encoding, "_by_columns")
        encoding.encode(rows[0])
    monkeypatch.setattr(Frame, "cells", lambda *_: None)
    for row, found in zip(rows, by_cells, strict=True):
        assert found == outcome(encoding, row), row


@pytest.mark.parametrize("cell", ODD, ids=lambda cell: repr(cell)[:20])
def test_an_odd_cell_among_plain_numbers_agrees_with_columns(cell, monkeypatch):
    training = {"a": [1, 2, None, 4], "sex": TRAINING["sex"], "b": [5, 6, 7, 8], "c": [0, None] * 2}
    encoding, usual = (
        Encoding.infer(training),
        {"c": 0.5, "b": np.float64(6), "sex": "male", "a": 3},
    )
    assert encoding.encode(usual).tolist() == [[3, 6, 0.5, 0, 0, 0]]
    rows = [usual | {name: cell} for name in "abc"]
    found = [outcome(encoding, row) for row in rows]
    monkeypatch.setattr(Frame, "cells", lambda *_: None)
    assert found == [outcome(encoding, [row]) for row in rows]


def test_dicts_and_small_frames_are_rows_of_the_large_frame():
    frame = pd.DataFrame({name: cells * 20 for name, cells in TRAINING.items()})
    encoding = Encoding.infer(frame)
    expected, records = encoding.encode(frame)[:4], frame[:4].to_dict("records")
    assert Encoding.infer(frame.to_dict("records")) == encoding
    for small in (records, frame[:4], pl.from_pandas(frame[:4]), TRAINING):
        np.testing.assert_allclose(encoding.encode(small), expected, rtol=1e-15)
    reordered = dict(reversed(records[1].items())) | {"extra": [1]}
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(encoding)).encode(reordered), expected[1:2]
    )
    with pytest.raises(DataError, match="no column 'sex'"):
        encoding.encode({name: x for name, x in records[0].items() if name != "sex"})
    with pytest.raises(DataError, match="Row 1 has no key 'plain'"):
        encoding.encode([records[0], {}])


@pytest.mark.parametrize("cell", ["F", None])
def test_a_third_value_is_neither_of_two(cell):
    encoding = Encoding.infer({"sex": TRAINING["sex"]})
    with pytest.warns(UserWarning, match="neither 'male' nor 'female'"):
        assert encoding.encode({"sex": cell}).tolist() == [[0.25]]


NEW_YORK = pd.Series(pd.date_range("2020-01-01", periods=4, freq="7h", tz="America/New_York"))


@pytest.mark.parametrize(
    ("training", "later", "message"),
    [
        ([1, 2, 3], ["6 months"], "had no unit"),
        (["1", "2", "3"], ["2", "3", "6 months"], "had no unit"),
        (NEW_YORK, NEW_YORK.dt.tz_localize(None), "had a time zone"),
        (NEW_YORK.astype(str), ["2020-01-01 07:00"], "had a time zone"),
        (NEW_YORK.dt.tz_localize(None), NEW_YORK, "had no time zone"),
        (["08:00-05:00", "09:00-05:00"], ["08:00"], "had a time zone"),
    ],
)
@pytest.mark.parametrize("copies", [1, 100])
def test_another_unit_or_zone_is_refused(training, later, message, copies):
    encoding = Encoding.infer(pd.DataFrame({"x": training}))
    with pytest.raises(DataError, match=message):
        encoding.encode(pd.concat([pd.DataFrame({"x": later})] * copies))


def test_the_same_moment_in_another_zone_is_the_same():
    encoding = Encoding.infer(NEW_YORK.to_frame("x"))
    tokyo = NEW_YORK.dt.tz_convert("Asia/Tokyo").astype(str)
    np.testing.assert_allclose(*(encoding.encode(x.to_frame("x")) for x in (NEW_YORK, tokyo)))
