"""Writing files so that readers see all of the old one or all of the new, and no other is lost."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

FileKind = Literal["model", "C", "ONNX", "predictions", "estimates", "figure", "CSV"]

# What to call each kind of file that we write, and how one begins.
_KINDS: dict[FileKind, tuple[str, bytes]] = {
    "model": ("a saved model", rb'(?s:.{8})\{"__metadata__":\{"catenary_format"'),
    "C": ("C that Catenary exported", rb"/\*\s+\* \w+: exported by Catenary"),
    "ONNX": ("ONNX that Catenary exported", rb"\x08.\x12\x08catenary"),
    "predictions": (
        "a table of predictions",
        rb'(?:[^"\n]|"[^"]*")*,(?:new )*prediction(?: 1)?'
        rb'(?:,"?(?:new )*(?:prediction |probability of |low|high)|\r?\n)',
    ),
    "estimates": ("a table of estimates", rb'(?:[^"\n]|"[^"]*")*,points,cost,status\r?\n'),
    "figure": ("a figure that Catenary drew", rb"(?:\x89PNG|%PDF|<\?xml)(?s:.*)Drawn by Catenary"),
    # Text whose first two lines both have a comma, or both hold one value.
    "CSV": ("a CSV file", rb"(?!.*\0)(?:.*,.*\n(?:.*,|\Z)|[^,\n]*\n(?:[^,\s]*\r?\n|\Z))"),
}
_HEAD_BYTES = 2**20


def require_replaceable(path: str | os.PathLike[str], kind: FileKind) -> None:
    """Raise `OSError` unless `path` is free, or holds an empty file or one of this kind."""
    target, (description, beginning) = Path(path), _KINDS[kind]
    with _naming(path):
        if not target.exists():
            return
        # A rename would replace these, which an ordinary write leaves alone.
        if not target.is_file():
            raise OSError(errno.EISDIR, "A folder or a device is in the way")
        if not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "The file is read-only")
        with target.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head and not re.match(beginning, head):
            raise OSError(
                errno.EEXIST,
                f"This file is not {description}, so it is not replaced. Choose another name, or "
                "delete it first",
            )


def write_atomically(path: str | os.PathLike[str], data: bytes, kind: FileKind) -> None:
    """Replace the file at `path`, or that a link there points to. It keeps its permissions."""
    write_together({path: data}, kind)


def write_together(files: Mapping[str | os.PathLike[str], bytes], kind: FileKind) -> None:
    """Write files that belong together. None is replaced until all are complete on the disk."""
    for path in files:
        require_replaceable(path, kind)
    targets = {path: Path(os.path.realpath(path)) for path in files}
    drafts = {
        path: target.parent / f".catenary-{secrets.token_hex(8)}.tmp"
        for path, target in targets.items()
    }
    try:
        for path, data in files.items():
            with _naming(path), drafts[path].open("xb") as file:
                if targets[path].exists():
                    shutil.copymode(targets[path], drafts[path])
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            with _naming(path):
                draft.replace(targets[path])
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):  # it is gone if all went well
                draft.unlink()


@contextlib.contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Errors name the user's path, not a draft's."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
