"""The manual's code runs, and its lists agree with the package."""

import re
import sys
import types
from pathlib import Path

import pytest

from catenary.graph.numpy_functions import SUPPORTED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda x: x.name
)
def test_the_python_blocks_run_in_order(page, tmp_path, monkeypatch):
    text, module = page.read_text("utf-8"), types.ModuleType("manual")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # so that its functions pickle
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # a traceback gives the page's line
        exec(compile(padding + block[1], str(page), "exec"), vars(module))


def test_the_supported_numpy_is_listed_exactly():
    section = (ROOT / "docs" / "functions.md").read_text("utf-8").split("## Supported NumPy")[1]
    rows = [line for line in section.split("\n#")[0].splitlines() if line.startswith("|")]
    assert sorted(re.findall(r"`([\w.]+)`", "".join(rows))) == sorted(SUPPORTED)
