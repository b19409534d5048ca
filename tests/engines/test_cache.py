import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fresh_process import run_script

import catenary
from catenary.engines.native.runtime import cache

PREDICT = """
import catenary as ct
print(ct.mlp(2, [3], 1).predict([1.0] * 13, [1.0, 2.0]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CATENARY_CACHE", str(tmp_path))
    return tmp_path / "kernels"


def test_an_entry_is_built_once_for_each_description(folder):
    assert cache.remembered("a", lambda: b"first") == b"first"
    assert cache.remembered("a", lambda: b"second") == b"first"
    assert cache.remembered("b", lambda: b"third") == b"third"


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:20], lambda x: x[:-1], lambda x: x[:-1] + b"?"]
)
def test_a_damaged_entry_is_built_again(folder, damage):
    cache.remembered("a", lambda: b"first")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.remembered("a", lambda: b"second") == b"second"
    assert cache.remembered("a", lambda: b"third") == b"second"


def test_an_entry_under_another_name_is_not_used(folder):
    cache.remembered("a", lambda: b"first")
    (first,) = folder.iterdir()
    cache.remembered("b", lambda: b"second")
    first.replace(next(path for path in folder.iterdir() if path != first))
    assert cache.remembered("b", lambda: b"third") == b"third"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_the_folder_is_private_and_is_not_used_otherwise(folder):
    cache.remembered("a", lambda: b"first")
    assert not any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir()))
    folder.chmod(0o777)
    assert cache.remembered("a", lambda: b"second") == b"second"


def test_a_cache_that_cannot_be_written_is_no_obstacle(folder, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(cache.tempfile, "NamedTemporaryFile", refuse)
        assert cache.remembered("a", lambda: b"first") == b"first"
    folder.rmdir()
    folder.write_text("in the way")
    assert cache.remembered("a", lambda: b"second") == b"second"


def test_a_failed_write_leaves_nothing_behind(folder):
    cache.remembered("a", lambda: b"first")
    (entry,) = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    assert cache.remembered("a", lambda: b"second") == b"second"
    assert list(folder.iterdir()) == [entry]


def test_the_oldest_entries_go_when_it_is_full(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 1000)
    for k in range(300):
        cache.remembered(str(k), lambda: bytes(68))
    assert len(list(folder.iterdir())) < 100
    entries = sorted(folder.iterdir())
    for age, path in enumerate(entries):
        os.utime(path, (0, 10**6 - age))
    cache.trim(folder)
    assert sorted(folder.iterdir()) == entries[:10]


def test_eight_processes_fill_one_cache_and_a_ninth_survives_its_truncation(folder):
    command = [sys.executable, "-c", PREDICT]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(8)]
    assert {process.communicate()[0].strip() for process in processes} == {b"[13.]"}
    (entry,) = [path for path in folder.iterdir() if path.stat().st_size > 500]
    entry.write_bytes(entry.read_bytes()[:500])
    assert subprocess.check_output(command).strip() == b"[13.]"


def as_folder(source):
    return source


def as_zip(source, left_out=()):
    ignored = shutil.ignore_patterns("__pycache__", *left_out)
    copy = shutil.copytree(source, f"{source}.copy", ignore=ignored, dirs_exist_ok=True)
    return shutil.make_archive(str(source), "zip", copy)


def as_bytecode(source):
    compileall.compile_dir(source, legacy=True, quiet=1)
    return as_zip(source, ["*.py"])


# A frozen app's loader gives modules, but no files to read.
HIDE_FILES = """
import catenary, importlib.resources.abc, pathlib, tempfile
class Empty(importlib.resources.abc.TraversableResources):
    files = lambda self: pathlib.Path(folder.name)
folder = tempfile.TemporaryDirectory()
catenary.__spec__.loader.get_resource_reader = lambda name: Empty()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("packed", "prelude", "is_kept"),
    [
        (as_folder, "", True),
        (as_zip, "", True),
        (as_bytecode, "", True),
        (as_folder, "import sys; sys.frozen = True", False),
        (as_folder, HIDE_FILES, False),
    ],
    ids=["folder", "zip", "bytecode", "frozen", "no files"],
)
def test_an_upgrade_of_the_compiler_retires_the_entries(packed, prelude, is_kept, folder, tmp_path):
    def remembered(text, place):
        script = f"import {cache.__name__} as x; print(x.remembered('a', lambda: b'{text}'))"
        return run_script(prelude, script, PYTHONPATH=place).stdout.strip()[2:-1]

    package = shutil.copytree(Path(catenary.__file__).parent, tmp_path / "site" / "catenary")
    place = packed(package.parent)
    assert remembered("old", place) == "old"
    assert remembered("again", place) == ("old" if is_kept else "again")
    with (package / "loops" / "fusion.py").open("a") as module:
        module.write("CHANGED = True\n")
    assert remembered("new", packed(package.parent)) == "new"
