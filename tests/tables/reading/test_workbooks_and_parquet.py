import re
import zipfile
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catenary.errors import DataError
from catenary.tables import Encoding, read_table, read_target


@pytest.fixture
def book():
    return openpyxl.Workbook()


@pytest.fixture
def read(book, tmp_path):
    def read(rows=(), stored=None, **options):
        """`stored` is the result that each formula is given, as a spreadsheet would."""
        for row in rows:
            book.active.append(row)
        book.save(path := tmp_path / "book.xlsx")
        if stored is not None:
            with zipfile.ZipFile(path) as archive:
                parts = {name: archive.read(name) for name in archive.namelist()}
            with zipfile.ZipFile(path, "w") as archive:
                for name, data in parts.items():
                    archive.writestr(name, re.sub(rb">(<f>[^<]*</f>)<v ?(/>|></v>)", stored, data))
        return read_table(path, **options)

    return read


@pytest.mark.parametrize("past_a_day", ["[h]:mm:ss", "h:mm:ss"])
def test_elapsed_time_is_one_rising_number(book, read, past_a_day):
    hours = np.arange(0, 60, 1.5)
    book.active.append(["Time", "OD"])
    for row, hour in enumerate(hours, 2):
        book.active.append([hour / 24, hour / 100])
        book.active.cell(row, 1).number_format = "h:mm:ss" if hour < 24 else past_a_day
    frame = read().frame[["Time"]]
    encoding = Encoding.infer(frame)
    assert encoding.encode(frame).tolist() == (3600 * hours[:, None]).tolist()
    assert encoding.encode(read(last_line=4).frame).tolist() == [[0], [5400], [10800]]


def test_a_short_run_suits_a_model_of_a_long_one(book, read):
    encoding = Encoding.infer(pd.DataFrame({"Time": [timedelta(hours=h) for h in (1, 30)]}))
    frame = read([["Time"], [datetime.min.time()], [datetime(1, 1, 1, 2).time()]]).frame
    assert encoding.encode(frame).tolist() == [[0], [7200]]
    assert "time" in Encoding.infer(frame).describe().split(":")[1]


FORMULAS = [["x", "y"], [1, "=A2*2"], [2, "=A3*2"]]


@pytest.mark.parametrize("stored", [None, rb">\1<v>0</v>"])
def test_formulas_without_results_are_refused(read, stored):
    with pytest.raises(DataError, match=r"Cell B2 .* never been calculated.*save it again"):
        read(FORMULAS, stored)


@pytest.mark.parametrize(
    ("stored", "expected"), [(rb">\1<v>7.5</v>", 7.5), (rb' t="str">\1<v></v>', None)]
)
def test_formulas_give_their_stored_results(read, stored, expected):
    assert read(FORMULAS, stored).frame["y"].tolist() == [expected] * 2


def test_formulas_outside_the_data_need_no_results(read):
    rows = [["=TODAY()"], ["x", "y"], [1, 5], [2, 7], [3, 8], ["Total", "=SUM(B3:B5)"]]
    assert read(rows).frame["y"].tolist() == [5, 7, 8]


def test_a_merged_cell_is_on_each_of_its_rows(book, read):
    rows = [["Assay"], ["group", "dose", "y"], [None, "mg", "mV"]]
    for row in [*rows, ["a", 1, 5], [None, None, 6], [None, 2, 7], ["b", None, 8]]:
        book.active.append(row)
    for cells in ("A1:C1", "A2:A3", "A4:A6", "B4:B5", "B6:B7"):
        book.active.merge_cells(cells)
    expected = {"group": list("aaab"), "dose": [1, 1, 2, 2], "y": [5, 6, 7, 8]}
    assert read().frame.to_dict("list") == expected


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_if_it_is_named(book, read, state):
    hidden = book.create_sheet("Raw", 0)
    for k in range(30):
        hidden.append([k, k * k] if k else ["a", "b"])
    hidden.sheet_state, book.active = state, 1
    assert list(read([["x", "y"], [1, 2]]).frame.columns) == ["x", "y"]
    assert list(read(sheet="Raw").frame.columns) == ["a", "b"]


def test_two_blocks_on_a_sheet_are_refused(read):
    block = [[k, 0.1 * k, 0.2] for k in range(5)]
    with pytest.raises(DataError, match=r"row 1 \('Time \| A1 \| A2'\).*row 8 \('Time \| E1"):
        read([["Time", "A1", "A2"], *block, [], ["Time", "E1", "E2"], *block])


def test_a_plate_on_a_sheet(read):
    wells = [[letter, *(0.13 + k / 7 % 1 for k in range(12))] for letter in "ABCDEFGH"]
    rows = [["Mode", None, None, "Absorbance"], ["Flashes", None, None, 25], []]
    frame = read([*rows, ["<>", *range(1, 13)], *wells, [], ["End Time:", "10:00"]]).frame
    assert list(frame.columns) == ["<>", *map(str, range(1, 13))]
    assert frame["<>"].tolist() == list("ABCDEFGH")


def test_a_format_far_below_the_data_costs_nothing(book, read):
    book.active.append(["x", "y"])
    book.active.append([1, 2])
    book.active.cell(1_048_576, 16_000).number_format = "0.0"
    assert read().frame.shape == (1, 2)


@pytest.mark.parametrize(
    "moment", [np.datetime64("9999-12-31", "us"), np.datetime64("2024-01-15T01:02:03.123456789")]
)
def test_sparks_times_keep_their_range_and_digits(tmp_path, moment):
    table = pa.table({"until": pa.array(np.array([moment, "NaT"], moment.dtype))})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "t.parquet").frame["until"].to_numpy()[0] == moment


def test_a_folder_of_parts_is_one_table_in_their_order(tmp_path):
    (folder := tmp_path / "runs.parquet").mkdir()
    (folder / "_SUCCESS").touch()
    (folder / ".part.0.parquet.crc").write_text("crc")
    for k in range(12):
        table = pa.table({"k": [k], "until": [datetime(9999 if k == 3 else 2024, 1, 1)]})
        pq.write_table(table, folder / f"part.{k}.parquet", use_deprecated_int96_timestamps=True)
    frame = read_table(folder).frame
    assert frame["k"].tolist() == list(range(12))
    assert frame["until"].dt.year.tolist()[2:5] == [2024, 9999, 2024]


def test_a_folders_partitions_are_columns(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5], "zip": ["00501", "a b"], "dose": [5, 10]})
    frame.to_parquet(tmp_path / "t.parquet", partition_cols=["zip", "dose"])
    read = read_table(tmp_path / "t.parquet").frame
    assert read["zip"].tolist() == ["00501", "a b"]
    assert read_target(read["dose"], "numbers").values.tolist() == [5, 10]


def test_an_index_becomes_a_column_once(tmp_path):
    frame, path = pd.DataFrame({"id": [7, 3], "x": [1.5, 2.5]}), tmp_path / "t.parquet"
    for written, expected in [
        (frame.set_index("id", drop=False), {}),
        (frame.set_index("id"), {}),
        (frame.set_axis([9, 4]), {}),
        (frame.set_axis(["a", "b"]), {"unnamed 1": ["a", "b"]}),
        (frame.set_axis(pd.Index([1, 5], name="id")), {"id (index)": [1, 5]}),
    ]:
        written.to_parquet(path)
        assert read_table(path).frame.to_dict("list") == expected | frame.to_dict("list")
