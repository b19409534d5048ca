"""The manual's code runs, and its lists agree with the package.

`python tests/test_docs.py docs/plots.md ...` draws those pages' pictures again.
"""

import contextlib
import importlib
import re
import shutil
import sys
import tempfile
import types
from pathlib import Path

import pytest

import catenary
from catenary.graph.numpy_functions import SUPPORTED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PICTURE = re.compile(r"!\[[^]]*\]\((.+?)\)")


def run(page, monkeypatch):
    """Runs the page's blocks in order, and gives the pictures that they should have drawn."""
    text, module = page.read_text("utf-8"), types.ModuleType("manual")
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # so that its functions pickle
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # a traceback gives the page's line
        exec(compile(padding + block[1], str(page), "exec"), vars(module))
    return [page.parent / x for x in PICTURE.findall(text) if f'"{Path(x).name}"' in text]


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda x: x.name
)
def test_the_python_blocks_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for picture in run(page, monkeypatch):
        assert picture.exists() and Path(picture.name).exists()


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text("utf-8")
    packages = map(importlib.import_module, ["catenary", "catenary.sklearn", "catenary.tables"])
    public = {name for package in packages for name in package.__all__}
    public |= {
        name
        for name, x in vars(catenary.shapes).items()
        if isinstance(x, catenary.Model)
        or (getattr(x, "__module__", "") == "catenary.shapes" and name[0] != "_")
    }
    assert set(re.findall(r"^\.\. auto\w+:: (?:catenary\.)?(\w+)", page, re.MULTILINE)) == public


def test_the_supported_numpy_is_listed_exactly():
    section = (ROOT / "docs" / "tracing.md").read_text("utf-8").split("## Supported NumPy")[1]
    rows = [line for line in section.split("\n#")[0].splitlines() if line.startswith("|")]
    assert sorted(re.findall(r"`([\w.]+)`", "".join(rows))) == sorted(SUPPORTED)


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for picture in run(page, pytest.MonkeyPatch()):
                shutil.copy(picture.name, picture)
