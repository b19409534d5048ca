import gzip
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from catenary.errors import DataError
from catenary.tables import Encoding, read_table, read_target

CLEAN = """when,city,price,ok
2024-01-15,Zürich,1234.5,true
2024-02-03,São Paulo,-17.25,false
2024-03-28,Zürich,0.5,true
2024-04-05,São Paulo,99,false
2024-12-11,Zürich,310.2,false
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def matrix(table):
    return Encoding.infer(table.frame).encode(table.frame)


def inserted(line):
    return "".join([HEADER, *ROWS[:2], line, *ROWS[2:]])


def test_a_clean_file_gives_its_values_and_no_notes(read):
    table = read(CLEAN)
    assert table.notes == ()
    assert table.frame.index.tolist() == [2, 3, 4, 5, 6]
    X = matrix(table)
    assert X[:, 0].tolist() == [19737, 19756, 19810, 19818, 20068]
    assert X[:, -3:].T.tolist() == [
        [1234.5, -17.25, 0.5, 99, 310.2],
        [0, 1, 0, 1, 0],
        [1, 0, 1, 0, 0],
    ]


TWINS = {
    **{name: CLEAN.encode(name) for name in ("cp1252", "utf-8-sig", "utf-16", "utf-32")},
    **{f"{name}, unmarked": CLEAN.encode(name) for name in ("utf-16-le", "utf-16-be")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1234,5", "1.234,5"),
    "declared separator": "sep=;\n" + EUROPEAN,
    "title": "Sales of the year, by city\n\n" + CLEAN,
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "details": "Exported:,2024-01-31\nRows,5\n\n" + CLEAN,
    "group names": "Sale,Sale,Money,Money\n" + CLEAN,
    "units": HEADER + ",text,EUR,\n" + "".join(ROWS),
    "no units": HEADER + ",,-,\n" + "".join(ROWS),
    "empty rows": inserted("\n,,,\n  \n") + ",,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "second section": inserted(",,,\nSecond half,,,\n" + HEADER),
    "totals": CLEAN + "Total,,1626.95,\n",
    "footnote": CLEAN + "\nSource: our own books\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "stray spaces": CLEAN.replace("city", " city ").replace("Zürich,0.5", "Zürich  , 0.5"),
    "other case": CLEAN.replace("Zürich,0.5,true", "ZÜRICH.,0.5,TRUE"),
    "separate accents": CLEAN.replace("Zürich,0.5", "Zu\u0308rich\0,0.5"),
    "month name": CLEAN.replace("2024-01-15", "15 Jan 2024"),
    "serial date": CLEAN.replace("2024-01-15", "45306"),
}


@pytest.mark.parametrize("name", TWINS)
def test_an_ordinary_file_equals_its_clean_twin(read, name):
    table = read(TWINS[name])
    assert list(table.frame.columns) == ["when", "city", "price", "ok"]
    assert table.frame["city"].iloc[1] == "São Paulo"
    np.testing.assert_array_equal(matrix(table), matrix(read(CLEAN)))


def test_other_formats_equal_the_text_file(read, tmp_path):
    expected = matrix(read(CLEAN))
    np.testing.assert_array_equal(matrix(read(gzip.compress(CLEAN.encode()), "t.CSV.gz")), expected)
    frame = pd.read_csv(tmp_path / "table.csv", parse_dates=["when"])
    frame.set_index("when").to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    for name in ("t.parquet", "t.xlsx"):
        np.testing.assert_array_equal(matrix(read_table(tmp_path / name)), expected)
    assert read_table(tmp_path / "t.xlsx").frame.index[0] == 4


def test_the_sheet_with_the_data_is_found_or_named(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    data = book.create_sheet("Data")
    for row in (["n", "flag"], [1, True], [0, False]):
        data.append(row)
    book.save(path := tmp_path / "t.xlsx")
    table = read_table(path)
    assert table.frame.to_dict("list") == {"n": [1, 0], "flag": ["True", "False"]}
    assert "'Data'" in table.notes[0]
    assert list(read_table(path, sheet="1").frame.columns) == ["Notes"]
    with pytest.raises(DataError, match="no sheet 'Other', only 'Sheet', 'Data'"):
        read_table(path, sheet="Other")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5,2\n3.5,4\n", [[1.5, 2], [3.5, 4]]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("  -1.5e0   2\n   3.5     4 \n", [[-1.5, 2], [3.5, 4]]),
        ("x\n1.5\n2\n", [[1.5], [2]]),
        ("my x\n1.5\n2\n", [[1.5], [2]]),
        ("x;y\n1,5;2\n3;4,5\n", [[1.5, 2], [3, 4.5]]),
        ("# x y\n1 2\n3 4\n", [[1, 2], [3, 4]]),
        (",x\n0,5\n1,6\n2,8\n", [[5], [6], [8]]),
        ("Exported,2024-01-31\n\nx,y\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0,1,2\n5,3,9\n4,4,1\n", [[5, 3, 9], [4, 4, 1]]),
        ("2019,2020,2021\n5,3,9\n4,4,1\n", [[5, 3, 9], [4, 4, 1]]),
        ("1,2,3\n5,3,9\n", [[1, 2, 3], [5, 3, 9]]),
    ],
)
def test_small_tables_of_numbers(read, text, expected):
    assert matrix(read(text)).tolist() == expected


def test_a_stated_header_overrides_the_guess(read):
    assert read("7,3\n1,2\n", header=1).frame.to_dict("list") == {"7": ["1"], "3": ["2"]}
    assert read("a,b\nc,d\n", header=0).frame["column 1"].tolist() == ["a", "c"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("2024-02-04,Bern,1,5,true\n", "more than 4 fields"),
        ("2024-02-04,Bern,true\n", "fewer than 4 fields"),
        ("2024-02-04,Bern,14.6 9,\n", "lost separator"),
    ],
)
def test_a_broken_row_is_left_out_with_its_line(read, line, reason):
    table = read(inserted(line))
    assert table.frame.index.tolist() == [2, 3, 5, 6, 7]
    (note,) = table.notes
    assert reason in note and "line 4" in note


def test_line_numbers_count_the_breaks_inside_quotes(read):
    assert read('a,b\n1,"x\ny"\n2,z\n').frame.index.tolist() == [2, 4]


def test_repeated_names_are_told_apart(read):
    table = read("Size ,b,b\n1,2,4\n")
    assert list(table.frame.columns) == ["Size", "b", "b (3)"]
    assert table.name(" size") == "Size"


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        ("a;b\n1.234;1\n5;2\n", r"'1.234' \(line 2\).*--decimal", {"decimal": ","}, 1234),
        ('a,b\n"1,234",1\n5,2\n', r"'1,234' \(line 2\).*--decimal", {"decimal": ","}, 1.234),
        ("x\n1,5\n2,25\n3\n", r"lines 2, 3.*--separator", {"separator": ";"}, 1.5),
        ("a,b\n01/02/1970,1\n03/02/1970,2\n", r"line 2.*--date-order", {"date_order": "dmy"}, 31),
    ],
)
def test_ambiguity_names_the_line_the_value_and_the_option(read, text, message, options, first):
    with pytest.raises(DataError, match=message):
        matrix(read(text))
    assert matrix(read(text, **options))[0, 0] == first


def test_other_columns_settle_a_spelling_even_when_dropped(read):
    frame = read("a;b\n1.234;1,5\n5;2\n").frame
    assert read_target(frame["a"]).values.tolist() == [1234, 5]


def test_a_short_prediction_file_uses_the_learned_formats(read):
    encoding = Encoding.infer(read("day;x\n25/01/1970;1,5\n26/01/1970;2\n").frame)
    assert encoding.encode(read("X;day\n1.234;01/02/1970\n").frame).tolist() == [[31, 1234]]
    assert encoding.encode(read("day,x\n1970-02-01,1.234\n").frame).tolist() == [[31, 1.234]]


def test_a_file_without_a_header_matches_with_or_without_its_target(read):
    encoding = Encoding.infer(read("0,1,5\n1,2,7\n").frame.drop(columns="column 1"))
    assert encoding.encode(read("1,3,8\n").frame).tolist() == [[3, 8]]
    assert encoding.encode(read("3,8\n").frame).tolist() == [[3, 8]]


def test_a_code_for_missing_readings_is_found_only_on_good_evidence(read):
    text = "a;b;c\n1;2,5;7\n-200;-200,0;-200\n3;1;9\n"
    assert matrix(read(text))[1].tolist() == [2, 1.75, 8, 1, 1, 1]
    assert matrix(read(text, missing=[]))[1].tolist() == [-200] * 3
    assert matrix(read(text + "-150;1;1\n"))[1].tolist() == [-200] * 3
    assert matrix(read("a,b\n1,2\n-200,3\n"))[1].tolist() == [-200, 3]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (" \n,,\n", {}, "empty"),
        ('a,b\n1,"x\n2,y\n', {}, "line 2 has an unmatched quote"),
        ("a,b\n1,5,2\n3,5,4\n7,5,1\n", {"separator": ","}, "2 names on line 1.*3 fields"),
        (bytes(range(256)), {}, "--encoding"),
        (CLEAN, {"encoding": "ascii"}, "not ascii text"),
        (CLEAN, {"encoding": "nonsense"}, "unknown encoding"),
        (CLEAN, {"separator": "::"}, "one character"),
        (CLEAN, {"header": 40}, "nothing there"),
        (CLEAN, {"decimal": ";"}, "decimal mark"),
        (CLEAN, {"categorical": ["town"]}, "no column 'town'"),
        (CLEAN, {"name": "t.xlsx"}, "not a workbook"),
        (CLEAN, {"name": "t.parquet"}, "not a Parquet file"),
        (CLEAN, {"name": "t.csv.gz"}, "Not a gzipped file"),
    ],
)
def test_a_bad_file_or_option_is_a_clear_error(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


def test_a_missing_file_and_a_missing_extra(read, tmp_path, monkeypatch):
    with pytest.raises(DataError, match=r"Cannot read .*absent\.csv"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        read(CLEAN)


def test_damaged_text_gives_a_finite_matrix_or_a_data_error(read):
    random = np.random.default_rng(0)
    pieces = [*',;"\n\n .-/:0159e%(', "inf", "NA", "\t", "²", ""]
    for _ in range(150):
        text = list(CLEAN[: random.integers(1, len(CLEAN))])
        for at in random.integers(len(text), size=random.integers(8)):
            text[at] = random.choice(pieces)
        try:
            X = matrix(read("".join(text)))
        except DataError:
            continue
        assert np.isfinite(X).all()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["T (°C)", "c (µM)", "Area (m²)", "d (Å)", "Price £", "Größe"])
def test_one_sign_among_many_numbers_is_read_as_written(read, name, encoding):
    text = f"t,{name}\n" + "".join(f"{k},{k / 7:.3f}\n" for k in range(300))
    assert read(text.encode(encoding)).frame.columns[1] == name


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Время", "cp1251"), ("Τιμή", "cp1253"), ("Čas", "cp1250"), ("温度", "gbk")],
)
def test_a_name_in_another_code_page_leads_to_the_option(read, name, encoding):
    data = f"{name},y\n1,2\n3,4\n".encode(encoding)
    with pytest.raises(DataError, match=r"no column.*as Windows-1252.*--encoding"):
        read(data).name(name)
    assert read(data, encoding=encoding).name(name) == name
