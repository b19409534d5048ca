"""Machine code kept on disk between processes. Nothing depends on it being there.

An entry is a SHA-256 digest of its key and content, and then the content. A damaged object would
crash the process, so an entry whose digest is wrong is ignored and written again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import llvmlite
import platformdirs

MAX_BYTES = 2**27
_SUFFIX = ".kernel"
_GENERATORS = ("engines", "loops", "graph")  # all that stands between a graph and its code


def _modules(folder: Traversable) -> Iterator[Traversable]:
    for entry in folder.iterdir():
        if entry.name.endswith((".py", ".pyc")):
            yield entry
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _modules(entry)


@functools.cache
def _generator() -> bytes | None:
    """A digest of the compiler, so that a change to any of its code retires old entries.

    None if the code cannot be read. A frozen app's lies in its executable, whatever is beside that.
    """
    package = sys.modules[__name__.partition(".")[0]]
    try:
        folders = [resources.files(package) / x for x in _GENERATORS if not hasattr(sys, "frozen")]
        files = [x for folder in folders for x in _modules(folder)]
        digests = sorted(hashlib.sha256(x.name.encode() + x.read_bytes()).digest() for x in files)
    except Exception:  # each kind of loader has its own
        return None
    # The release that is running may be older than the files, after an upgrade.
    versions = f"{package.__version__} {llvmlite.__version__} {sys.version}"
    return hashlib.sha256(b"".join([versions.encode(), *digests])).digest() if digests else None


def _folder() -> Path | None:
    """The cache folder, unless it is turned off or another user could plant code in it."""
    chosen = os.environ.get("CATENARY_CACHE")
    if chosen == "":
        return None
    try:
        folder = Path(chosen or platformdirs.user_cache_dir("catenary", appauthor=False), "kernels")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the second, for a user without a home
        return None
    private = sys.platform == "win32" or (
        status.st_uid == os.getuid() and not status.st_mode & 0o022
    )
    return folder if private else None


def remembered(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the disk if it has been built for this description before."""
    folder = _folder()
    if folder is None or (generator := _generator()) is None:
        return build()
    key = hashlib.sha256(generator + description.encode())
    path = folder / (key.hexdigest() + _SUFFIX)

    def seal(content: bytes) -> bytes:
        return hashlib.sha256(key.digest() + content).digest()

    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == seal(entry[32:]):
            with contextlib.suppress(OSError):
                path.touch()
            return entry[32:]
    content = build()
    with contextlib.suppress(OSError):
        _write(path, seal(content) + content)
        if key.digest()[0] < 16:  # listing the folder is slow, so only one write in 16 does it
            trim(folder)
    return content


def _write(path: Path, entry: bytes) -> None:
    """Another process sees the whole entry or none, and a full disk is left with no part of it."""
    name = ""
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=_SUFFIX, delete=False) as file:
            name = file.name
            file.write(entry)
        os.replace(name, path)
    except OSError:
        os.unlink(name)


def trim(folder: Path) -> None:
    """Delete the entries that were used longest ago until the rest fit in `MAX_BYTES`."""
    entries = [(path.stat(), path) for path in folder.glob("*" + _SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
