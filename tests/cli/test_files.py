"""What the commands read, what they write, and what they leave alone."""

import csv
import errno
import io
import os
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_line import run

import catenary as ct

LINE = "--target y --formula 'a * x + b' --start a=1 --start b=0"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("line.csv").write_text("x,y\n0,1\n1,3\n2,5\n3,7\n")
    assert run(f"fit line.csv {LINE} --output line.cat").code == 0


def predicted(name, model="line.cat"):
    code, out, err = run(f"predict {model} {name}")
    assert code == 0, err
    return list(csv.reader(io.StringIO(out, newline="")))


def test_numpys_header_names_the_right_columns():
    x = np.linspace(0, 5, 20)
    np.savetxt("saved.txt", np.column_stack([x, 3 * x - 2, 0.1 + x * x]), header="x y yerr")
    assert run(f"fit saved.txt {LINE} --output saved.cat").code == 0
    np.testing.assert_allclose(ct.load("saved.cat").params, [3, -2])


def test_the_options_of_a_message_read_each_block():
    Path("two.csv").write_text("x,y\n0,1\n1,2\n2,3\n\ny,x\n0,0\n5,1\n10,2\n")
    code, _, err = run(f"fit two.csv {LINE}")
    assert code == 1 and "--last-line 4" in err and "--header 6" in err
    for option, expected in ("--last-line 4", [1, 1]), ("--header 6", [5, 0]):
        assert run(f"fit two.csv {LINE} {option} --output two.cat").code == 0
        np.testing.assert_allclose(ct.load("two.cat").params, expected, atol=1e-9)


def test_a_formula_takes_elapsed_time_in_seconds():
    Path("run.csv").write_text("x,y\n0:00:00,1\n0:30:00,2\n25:00:00,51\n100:00:00,201\n")
    assert run(f"fit run.csv {LINE} --output run.cat").code == 0
    np.testing.assert_allclose(ct.load("run.cat").params, [1 / 1800, 1])
    Path("night.csv").write_text("x,y\n23:00:00,1\n23:30:00,2\n0:00:00,3\n")
    assert "passes midnight on line 4" in run(f"fit night.csv {LINE}").err


@pytest.mark.parametrize("last", ["p4,Total,4", "Total,Total,4", "Mean,,2", "#p4,BP,4", "p4,,"])
def test_predict_keeps_every_row_of_data(last):
    Path("new.csv").write_text(f"id,brand,x\np1,BP,1\np2,Esso,3\n{last}\n")
    *_, row = rows = predicted("new.csv")
    assert len(rows) == 4 and row[:3] == last.split(",")
    assert not row[2] or float(row[3]) == pytest.approx(2 * float(row[2]) + 1)


@pytest.mark.parametrize(("total", "count"), [("15,40", 5), ("15,41", 6)])
def test_predict_leaves_out_a_total_that_every_column_bears_out(total, count):
    rows = "".join(f"p{k},{k},{k + 5}\n" for k in range(1, 6))
    Path("new.csv").write_text(f"id,x,z\n{rows}Total,{total}\n")
    assert len(predicted("new.csv")) == 1 + count


def test_a_broken_row_is_carried_without_a_prediction():
    Path("new.csv").write_text("id,x,site\np1,1,A\np2,2\np3,3,B,C\np4,4,A\np5,5,B\n")
    rows = predicted("new.csv")
    assert rows[2:4] == [["p2", "2", "", ""], ["p3", "3", "B,C", ""]]
    assert float(rows[4][3]) == pytest.approx(9)


def test_text_is_carried_as_it_is_written():
    rows = [
        ["", "x", "code", "code", "Dose  (mg) ", "1.0"],
        ["a", "1.50", "007", "NA", " padded ", "-"],
        ["b", "2e0", "1234567890123456789", "None", "two\nlines", "-5 °C"],
        ["c", "-999", "1E5", "", "Zu\u0308rich", "-1.2D+03"],
    ]
    with open("new.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(rows)
    assert [row[:-1] for row in predicted("new.csv")] == rows


def test_parquet_is_carried_with_every_digit():
    columns = {
        "x": ([1.0, 2.0], "1.0"),
        "id": ([1234567890123456789, None], "1234567890123456789"),
        "unsigned": (pa.array([2**64 - 1, None], pa.uint64()), str(2**64 - 1)),
        "single": (pa.array([0.1, None], pa.float32()), "0.1"),
        "negative": (pa.array([-1e-7, None], pa.float32()), "-1e-07"),
        "price": ([Decimal("-1.10"), None], "-1.10"),
        "until": ([datetime(9999, 12, 31), None], "9999-12-31 00:00:00"),
        "day": ([date(1, 1, 1), None], "0001-01-01"),
        "ok": ([True, None], "True"),
        "list": ([[1.5, *range(2000)], None], str([1.5, *map(float, range(2000))])),
    }
    table = pa.table({name: values for name, (values, _) in columns.items()})
    pq.write_table(table, "new.parquet", use_deprecated_int96_timestamps=True)
    names, first, second = (row[:-1] for row in predicted("new.parquet"))
    assert dict(zip(names, first, strict=True)) == {k: text for k, (_, text) in columns.items()}
    assert set(second[1:]) == {""}


def test_a_workbook_is_carried_as_it_shows():
    book = openpyxl.Workbook()
    book.active.append(["x", "day", "elapsed", "ok", "error"])
    book.active.append([1, date(2024, 1, 15), timedelta(hours=25.5), True, "#DIV/0!"])
    book.save("new.xlsx")
    assert predicted("new.xlsx")[1][:-1] == ["1", "2024-01-15", "25:30:00", "True", "#DIV/0!"]


WRITERS = {
    "out.cat": f"fit line.csv {LINE} --output out.cat",
    "out.csv": "predict line.cat line.csv --output out.csv",
    "out.c": "export line.cat out.c",
    "out.h": "export line.cat out.c",
    "out.onnx": "export line.cat out.onnx",
}


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("name", WRITERS)
def test_an_output_replaces_only_its_own_kind(name):
    for other in (b"x,y\n1,2\n", b"/* my own */\nint pump;\n", b"\x08\x08\x12\x07pytorch"):
        Path(name).write_bytes(other)
        before = contents()
        code, _, err = run(WRITERS[name])
        assert code == 1 and f"{name}: This file is not" in err
        assert contents() == before
    Path(name).write_bytes(b"")
    assert [run(WRITERS[name]).code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk_leaves_the_old_output(name, monkeypatch):
    assert run(WRITERS[name]).code == 0
    for path in Path().glob("out.*"):
        path.write_bytes(path.read_bytes() + b"old")
    before, room = contents(), iter([True] * (name == "out.h"))

    def flush(_):
        if not next(room, False):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", flush)
    assert run(WRITERS[name]).err == f"Error: {name}: No space left on device.\n"
    assert contents() == before


@pytest.mark.parametrize("name", ["x.xls", "x.XLSX", "x.ods", "x.pq", "x.json", "x.csv.gz"])
def test_predictions_take_no_other_formats_name(name):
    code, _, err = run(f"predict line.cat line.csv --output {name}")
    assert code == 1 and "x.csv." in err and not Path(name).exists()


def test_a_model_takes_no_tables_name():
    assert "results.cat" in run(f"fit line.csv {LINE} --output results.csv").err


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_predictions_can_go_to_a_pipe():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        assert run("predict line.cat line.csv --output pipe").code == 0
        assert pipe.readline() == "x,y,prediction\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            "--target line --formula 'a * exp(-k * t) + c' --bounds k=0: --bounds c=1e3:",
            "not a minimum",
        ),
        ("--target wave --formula 'a * sin(w * t)' --bounds w=0.5:2", "a local minimum"),
    ],
)
def test_a_fit_that_does_not_converge_fails_and_saves_nothing(options, cause):
    t, noise = np.linspace(0, 10, 60), np.random.default_rng(0).normal(0, 0.05, (2, 60))
    np.savetxt("w.txt", np.c_[t, np.sin(7 * t) + noise[0], 2 * t + noise[1]], header="t wave line")
    before = contents()
    code, _, err = run(f"fit w.txt {options} --start a=-1 --output line.cat")
    assert code == 1 and contents() == before
    assert cause in err and "--bounds" in err
    assert "resume" not in err and "ct." not in err
    assert ("--start k=" in err) == (cause == "not a minimum")
