import runpy
from pathlib import Path


def test_the_api_reference_is_current():
    tool = runpy.run_path(str(Path(__file__).parent.parent / "tools" / "write_reference.py"))
    written = tool["PAGE"].read_text(encoding="utf-8")
    assert written == tool["page"](), "Run: python tools/write_reference.py"
