"""Writing a file so that readers see all of the old one or all of the new."""

from __future__ import annotations

import contextlib
import errno
import os
import secrets
import shutil
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace the file at `path`, or that a link there points to. It keeps its permissions."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".catenary-{secrets.token_hex(8)}.tmp"
    try:
        # A rename would replace these, which an ordinary write leaves alone.
        if target.exists() and not target.is_file():
            raise OSError(errno.EISDIR, "A folder or a device is in the way")
        if target.exists() and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, "The file is read-only")
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):  # it is gone if all went well
            draft.unlink()
