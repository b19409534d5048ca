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
from collections.abc import Callable
from pathlib import Path

import llvmlite
import platformdirs

import catenary.engines

MAX_BYTES = 2**27
_SUFFIX = ".kernel"


@functools.cache
def _generator() -> bytes:
    """A digest of the code that writes kernels, so that any change to it retires old entries."""
    digest = hashlib.sha256(f"{llvmlite.__version__} {sys.version}".encode())
    for path in sorted(Path(catenary.engines.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def _folder() -> Path | None:
    """The cache folder, unless it is turned off or another user could plant code in it."""
    chosen = os.environ.get("CATENARY_CACHE")
    if chosen == "":
        return None
    folder = Path(chosen or platformdirs.user_cache_dir("catenary", appauthor=False)) / "kernels"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    private = sys.platform == "win32" or (
        status.st_uid == os.getuid() and not status.st_mode & 0o022
    )
    return folder if private else None


def remembered(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the disk if it has been built for this description before."""
    folder = _folder()
    if folder is None:
        return build()
    key = hashlib.sha256(_generator() + description.encode())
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
        with tempfile.NamedTemporaryFile(dir=folder, suffix=_SUFFIX, delete=False) as file:
            file.write(seal(content) + content)
        os.replace(file.name, path)
        if key.digest()[0] < 16:  # listing the folder is slow, so only one write in 16 does it
            trim(folder)
    return content


def trim(folder: Path) -> None:
    """Delete the entries that were used longest ago until the rest fit in `MAX_BYTES`."""
    entries = [(path.stat(), path) for path in folder.glob("*" + _SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
