from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from catenary.errors import DataError
from catenary.tables import Encoding, read_target


def infer(values, name="a", **options):
    frame = pd.DataFrame({name: pd.Series(values, dtype=object)})
    frame["other"] = np.sqrt(np.arange(len(frame)))
    frame["third"] = -frame["other"]
    encoding = Encoding.infer(frame, **options)
    return encoding.describe().splitlines()[0], encoding.encode(frame)[:, 0].tolist()


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1,234,567", "2,000"], [1234567, 2000]),
        (["1\u00a0234,5", "2'000", "3\u202f000"], [1234.5, 2000, 3000]),
        (["12,34,567.5", "1"], [1234567.5, 1]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["$1,200.50", "-$3", "($4.25)", "$-5"], [1200.5, -3, -4.25, -5]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["7.1%", "50 %", "0"], [0.071, 0.5, 0]),
        (["12 kg", "3.5kg", "4"], [12, 3.5, 4]),
        (["1 year", "3 years"], [1, 3]),
        (["12 furlongs", "3 furlongs"], [12, 3]),
        (["−2", "１２", "5-", "1e3", ".5", "+2."], [-2, 12, -5, 1000, 0.5, 2]),
        ([Decimal("1.5"), 2, "3.25", np.float32(4)], [1.5, 2, 3.25, 4]),
        (["1", "?", "3", "n/a", "-", "#DIV/0!", None, pd.NA], [1, 2, 3, 2, 2, 2, 2, 2]),
    ],
)
def test_numbers_as_people_write_them(texts, numbers):
    description, values = infer(texts)
    assert description.startswith("'a': numbers")
    assert values == numbers


def test_a_stray_word_is_a_reported_blank():
    description, values = infer(["1", "2", "about 7", "5"])
    assert values == [1, 2, 2, 5]
    assert "'about 7' (row 2)" in description


def test_numbers_among_labels_never_become_a_category_in_silence():
    description, _ = infer(["1", "2", "3", "low", "high"] * 3)
    assert "5 categories" in description and "mixes numbers with text" in description


@pytest.mark.parametrize(
    "labels",
    [
        ["12A", "14C"],
        ["1st", "2nd"],
        ["A1", "B2"],
        ["10-19", "20-29"],
        ["00501", "10001"],
        ["1.2.10", "1.3.11"],
        ["2024_01", "2024_02"],
        ["Aa", "AA"],
        ["None", "Some"],
        ["F", "M"],
    ],
)
def test_labels_with_digits_or_like_blanks_stay_labels(labels):
    assert "2 categories" in infer(labels * 2)[0]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["12 kg", "300 g"], r"mixes units: '12 kg' \(row 0\) and '300 g' \(row 1\)"),
        (["5k", "300"], "mixes units"),
        (["50%", "0.5"], "mixes units"),
        (["1,234", "5"], "may be 1234 or 1.234"),
        (["1.200", "45"], "may be 1.2 or 1200"),
        (["1", "-inf"], r"infinity: '-inf' \(row 1\)"),
        ([1, 10**400], "infinity"),
        (["01/02/2024", "03/04/2024"], "2024-02-01.*2024-01-02"),
        (["24/01/15", "24/02/28"], "--date-order ymd"),
        (["13/01/2024", "01/13/2024"], "no one order"),
        ([[1], [2]], "nested"),
    ],
)
def test_what_is_in_doubt_is_refused(texts, message):
    with pytest.raises(DataError, match=message):
        infer(texts)


@pytest.mark.parametrize(
    ("value", "hours"),
    [
        *[(text, 0) for text in ("2024-01-31", "31/01/2024", "1/31/2024", "31.01.2024")],
        *[(text, 0) for text in ("2024/1/31", "31 Jan 2024", "January 31st, 2024", "31-JAN-24")],
        (date(2024, 1, 31), 0),
        ("Wed, 31 Jan 2024 18:00:00 GMT", 18),
        ("2024-01-31T20:00:00+02:00", 18),
        ("31/01/2024 18.00.00", 18),
        ("1/31/2024 6:00 PM", 18),
        ("1/31/2024 12:00 AM", 0),
        (datetime(2024, 1, 31, 18, tzinfo=UTC), 18),
        ("Feb 2024", 24),
        ("2024-02", 24),
    ],
)
def test_dates_as_people_write_them(value, hours):
    assert infer([value, "2020-01-01"])[1][0] == 19753 + hours / 24


def test_times_of_day():
    assert infer(["18.00.00", "6:30", "6 pm", time(0, 15)])[1] == [18, 6.5, 18, 0.25]


@pytest.mark.parametrize(
    ("frequency", "periods", "cycles"),
    [("h", 48, ["day"]), ("D", 30, ["week"]), ("MS", 30, ["year"]), ("YS", 9, [])],
)
def test_dates_keep_only_the_cycles_that_vary(frequency, periods, cycles):
    frame = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=periods, freq=frequency)})
    assert [slot.meaning.split()[-1] for slot in Encoding.infer(frame).slots[1::2]] == cycles


@pytest.mark.parametrize(
    ("name", "values", "verdict"),
    [
        ("PassengerId", range(1, 41), "left out: it numbers the rows"),
        ("Unnamed: 0", [i for i in range(50) if i % 4], "left out: it numbers the rows"),
        ("instant", range(1, 41), "left out: it numbers the rows"),
        ("customer_id", [i**3 for i in range(40)], "left out: it is an identifier"),
        ("account number", range(10**6, 2 * 10**6, 30011), "left out: it is an identifier"),
        ("ref", [f"K{i}" for i in range(40)], "left out: it is an identifier"),
        ("review", [f"this is review {i}" for i in range(40)], "left out: it is free text"),
        ("same", [3] * 40, "left out: it has the same value"),
        ("none", [None] * 40, "left out: it is empty"),
        ("store_id", [1, 2, 3, 4] * 10, "4 categories"),
        *[(name, range(40), "numbers") for name in ("x", "t", "time (s)", "Day", "dose")],
        ("paid", [i**2 for i in range(40)], "numbers"),
        ("tenure", range(1, 41), "numbers; they count the rows"),
        ("Reynolds number", [i**3 for i in range(40)], "numbers"),
        ("heat index", np.linspace(0, 1, 40), "numbers"),
        ("logged", [f"2024-01-01 00:{i:02}" for i in range(40)], "dates"),
        ("start date", range(45000, 45040), "dates"),
    ],
)
def test_identifiers_are_left_out_and_features_are_not(name, values, verdict):
    assert infer(list(values), name)[0].startswith(f"{name!r}: {verdict}")


def test_options_override_the_typing():
    assert infer([0, 1, 2, 3], "id", keep=["id"])[1] == [0, 1, 2, 3]
    assert "3 categories" in infer([1, 2, 3, 1], categorical="A")[0]
    assert infer([1, 999, 3, np.inf], missing=[999, "inf"])[1] == [1, 2, 3, 2]


@pytest.mark.parametrize(
    ("values", "kind", "expected_kind", "expected"),
    [
        (
            ["fire ", "not fire", "Fire", "?", "fire"],
            None,
            "labels",
            ["fire", "not fire"] + ["fire"] * 2,
        ),
        ([0, 1, 1], None, "labels", [0, 1, 1]),
        ([0, 1, 1], "numbers", "numbers", [0, 1, 1]),
        (["0", "1.0", "1", "-"], None, "labels", ["0", "1", "1"]),
        ([1, 2, 3] * 5, None, "labels", [1, 2, 3] * 5),
        ([1, 20, 300] * 5, None, "numbers", [1, 20, 300] * 5),
        (["$5", "$7.50", "oops", "$9"], None, "numbers", [5, 7.5, 9]),
        (pl.Series([True, None, False]), None, "labels", [True, False]),
        (pd.Series(["no", "NO", "no", "yes"]), None, "labels", ["no", "no", "no", "yes"]),
        (pd.Series([3, 5], dtype="category"), "numbers", "numbers", [3, 5]),
        (np.array([[1.5], [np.nan]]), None, "numbers", [1.5]),
    ],
)
def test_targets(values, kind, expected_kind, expected):
    target = read_target(values, kind)
    assert (target.kind, target.values.tolist()) == (expected_kind, expected)
    assert (len(target.present), target.present.sum()) == (len(values), len(expected))


@pytest.mark.parametrize(
    ("values", "kind", "message"),
    [
        (["a", "b"], "numbers", r"must hold numbers, but has 'a' \(row 0\)"),
        ([None, None], None, "no values"),
        ([1.0, np.inf], "labels", "infinity"),
        (np.ones((3, 2)), None, "one column"),
        ([[1], [1, 2]], None, "same length"),
    ],
)
def test_bad_targets(values, kind, message):
    with pytest.raises(DataError, match=message):
        read_target(values, kind)
