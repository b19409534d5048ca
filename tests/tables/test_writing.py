import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

from catenary.errors import DataError
from catenary.tables import write_csv


def written(table):
    stream = io.StringIO()
    write_csv(table, stream)
    return list(csv.reader(io.StringIO(stream.getvalue(), newline="")))


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        *[
            (text, "'" + text)
            for text in ("=1+1", "+A1", "-2+3", "-1+A1", "-1 A1", "@SUM(A1)", " =1", "＝1", '"=1')
        ],
        *[(f"a{mark}=1", f"a{mark}'=1") for mark in ";\t\r\n"],
        *[(text, text) for text in ("-1.5", "-1,5", "-1e-07", "+3", "a-b", 'say "x", =y')],
    ],
)
def test_text_cannot_become_a_formula(text, safe):
    assert written({text: [text]}) == [[safe], [safe]]


def test_numbers_keep_their_sign_and_digits():
    numbers = np.random.default_rng(0).normal(size=20) * 10.0 ** np.arange(-10, 10)
    assert [float(row[0]) for row in written({"x": numbers})[1:]] == numbers.tolist()


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame])
def test_frames_are_written_as_utf_8_with_empty_blanks(make, tmp_path):
    write_csv(make({"é": ["=a", None], "x": [None, -2.5]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == "é,x\n'=a,\n,-2.5\n".encode()


def test_unequal_columns_leave_the_old_file_alone(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(DataError, match="same length"):
        write_csv({"a": [1], "b": []}, path)
    assert path.read_text() == "old"


def test_only_a_csv_file_is_replaced(tmp_path):
    for name, old in ("notes.txt", b"Dear Ann"), ("model.csv", b"\x10\0\0"):
        (tmp_path / name).write_bytes(old)
        with pytest.raises(FileExistsError, match="not a CSV file"):
            write_csv({"a": [1]}, tmp_path / name)
        assert (tmp_path / name).read_bytes() == old
    for name in ("out.csv", "out.txt"):
        for value in (1, 2):
            write_csv({"a": [value]}, tmp_path / name)
        assert (tmp_path / name).read_text() == "a\n2\n"
