"""`save` and `load`, for fits and for the estimators that are built on them.

The codec is imported where it is used, so that a fit does not pay for it.
"""

from __future__ import annotations

import io
import os
import reprlib
from typing import Any, BinaryIO

from catenary.errors import ModelFileError

# What constructors and tracing raise when they are given nonsense.
_REFUSALS = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(AssertionError, RecursionError),
)


def save(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Write one file, atomically: a result, or the dict for an estimator's `_from_saved`.

    The dict may hold fits, models, costs, trainers, sizes, arrays (also of text or objects), None,
    numbers, text and bytes, in lists, tuples and dicts. NumPy's scalars come back as Python's.
    Anything else, such as a function or a `cost(fn)` that no fit has traced, is a `TypeError`.

    Fits and terms are checked before `_from_saved` gets them. It must check the rest, and raise
    `ValueError` or the like, which `load` turns into `ModelFileError`.
    """
    from catenary.atomic import write_atomically
    from catenary.storage.codec import encode
    from catenary.storage.container import pack
    from catenary.storage.schema import schema

    try:
        data = pack(encode([kind, content], schema()))
        _read(io.BytesIO(data))  # a file past a limit should fail now, and not when it is loaded
    except ModelFileError as error:
        raise ModelFileError(
            f"{os.fspath(path)} was not written, because it could not be loaded. {error} "
            "Meanwhile, pickle can keep the result."
        ) from error
    write_atomically(path, data, "model")


def load(path: str | os.PathLike[str]) -> Any:
    """Open what `save` wrote: a `Fit`, `Fits`, or an estimator of the kind that was saved.

    The user's source is not needed, and no code from the file is run. A file that is cut short,
    altered, past a limit or from a newer release raises `ModelFileError`.
    """
    with open(os.fspath(path), "rb") as file:
        try:
            return _read(file)
        except ModelFileError as error:
            raise ModelFileError(f"Cannot load {os.fspath(path)}. {error}") from error.__cause__


def _read(file: BinaryIO) -> Any:
    from catenary.storage import codec, container, fit_validation, migrations, names, schema

    document = container.unpack(file)
    try:
        kind, content = document.content
        container.require(
            kind in ("Fit", "Fits") or kind in names.ESTIMATORS,
            f"It holds no fit or estimator, but a {reprlib.repr(kind)}. If a newer release saved "
            "it, upgrade Catenary.",
        )
        records = migrations.schema_for(document.version, schema.schema())
        auditor = fit_validation.FitAuditor(file.tell())
        saved = codec.decode(document._replace(content=content), records, auditor)
        estimator = names.ESTIMATORS.get(kind)
        expected = dict if estimator else names.RECORDS[kind].kind
        container.require(isinstance(saved, expected), f"It holds no {kind}.")
        return estimator.kind._from_saved(saved) if estimator else saved
    except ModelFileError:
        raise
    except _REFUSALS as error:
        reason = f"{type(error).__name__}: {error}"[:400]
        raise ModelFileError(f"What it describes is not a valid model ({reason})") from error
