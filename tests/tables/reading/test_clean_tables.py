"""The rules for odd files must take nothing from a plain one."""

import csv
import io
import random

import pytest

from catenary.tables import read_table

NAMES = ["t", "x", "y", "V", "day", "time (s)", "Peak height", "id", "NA", "mean", "n", "total"]
COLUMNS = [
    lambda rng, k: str(k + 1),
    lambda rng, k: str(rng.randint(0, 9)),
    lambda rng, k: str(rng.randint(-500, 3000)),
    lambda rng, k: f"{rng.gauss(0, 30):.2f}",
    lambda rng, k: f"{rng.gauss(0, 1):.3e}",
    lambda rng, k: rng.choice(["", "NA", "1.5", "2.25", "7", "0.5", "3", "12"]),
    lambda rng, k: f"2024-03-{rng.randint(1, 28):02}",
    lambda rng, k: f"2024-03-01 {rng.randint(0, 23):02}:30:00",
    lambda rng, k: f"s{k}",
    lambda rng, k: rng.choice(["yes", "no"]),
    lambda rng, k: rng.choice(["New York", "Paris, TX", "Bern", 'the "Hague"', "a;b"]),
    lambda rng, k: rng.choice(["A", "B", "M", "F", "N"]),
    lambda rng, k: f"${rng.randint(1, 99)}.50",
]


def plain_table(seed):
    rng = random.Random(seed)
    columns = rng.choices(COLUMNS, k=rng.randint(2, 6))
    rows = [[cell(rng, k) for cell in columns] for k in range(rng.choice([3, 5, 12, 40]))]
    rows = [row for row in rows if any(row)]
    return rng.sample(NAMES, len(columns)), rows, rng.choice(",,;\t|")


@pytest.mark.parametrize("block", range(4))
def test_every_name_and_cell_comes_back(block, tmp_path):
    for seed in range(100 * block, 100 * block + 100):
        names, rows, separator = plain_table(seed)
        csv.writer(text := io.StringIO(), delimiter=separator).writerows([names, *rows])
        (tmp_path / "table.csv").write_bytes(text.getvalue().encode())
        frame = read_table(tmp_path / "table.csv").frame
        assert [list(frame.columns), *frame.fillna("").to_numpy().tolist()] == [names, *rows], seed
