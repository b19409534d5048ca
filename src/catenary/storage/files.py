"""`save` and `load`, for fits and for the estimators that are built on them.

The machinery is imported where it is used, so that `import catenary` does not pay for it.
"""

from __future__ import annotations

import functools
import importlib
import io
import os
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

from catenary.errors import ModelFileError
from catenary.fitting.result import Fit
from catenary.storage.schema import Schema, schema_of

# The module of each class that `save_object` serves. A file cannot name a module itself.
KINDS = dict.fromkeys(
    ("MLPClassifier", "MLPRegressor", "TableClassifier", "TableRegressor"), "catenary.sklearn"
)

# What constructors and tracing raise when they are given nonsense.
_REFUSALS = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    *(AssertionError, RecursionError),
)


@functools.cache
def schema() -> Schema:
    """The classes and fields that files are made of."""
    return schema_of(Fit, unsaved=["Fit.plot_sample"])


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write `fit` to one file, atomically."""
    _write(path, ["Fit", fit])


def save_object(path: str | os.PathLike[str], kind: str, fields: Mapping[str, Any]) -> None:
    """Write a file from which `load` returns `Kind._from_saved(fields)`, for one of `KINDS`.

    The values may be fits, models, costs, trainers, sizes, arrays (also of text or objects), None,
    numbers, text and bytes, in lists, tuples and dicts. NumPy's scalars come back as Python's.
    Anything else, such as a function or a `cost(fn)` that no fit has traced, is a `TypeError`.

    Fits and terms are checked before `_from_saved` gets them. It must check the rest, and raise
    `ValueError` or the like, which `load` turns into `ModelFileError`.
    """
    _write(path, [kind, dict(fields)])


def _write(path: str | os.PathLike[str], content: list[Any]) -> None:
    from catenary.atomic import write_atomically
    from catenary.storage.codec import encode
    from catenary.storage.container import pack

    try:
        data = pack(encode(content, schema()))
        _read(io.BytesIO(data))  # a limit is better met now than when the file is needed
    except ModelFileError as error:
        raise ModelFileError(
            f"{os.fspath(path)} was not written, because it could not be loaded. {error} "
            "Meanwhile, pickle can keep the result."
        ) from error
    write_atomically(path, data, "model")


def load(path: str | os.PathLike[str]) -> Any:
    """Open what `save` wrote: a `Fit`, or an estimator of the kind that was saved.

    The user's source is not needed, and no code from the file is run. A file that is cut short,
    altered, past a limit or from a newer release raises `ModelFileError`.
    """
    with open(os.fspath(path), "rb") as file:
        try:
            return _read(file)
        except ModelFileError as error:
            raise ModelFileError(f"Cannot load {os.fspath(path)}. {error}") from error.__cause__


def _read(file: BinaryIO) -> Any:
    from catenary.storage import migrations
    from catenary.storage.codec import decode
    from catenary.storage.container import require, unpack
    from catenary.storage.fit_validation import FitAuditor

    document = unpack(file)
    try:
        kind, content = document.content
        restore = _restorer(kind)
        stored = document._replace(content=content)
        saved = decode(
            stored, migrations.schema_for(document.version, schema()), FitAuditor(file.tell())
        )
        require(isinstance(saved, Fit if kind == "Fit" else dict), f"It holds no {kind}.")
        return restore(saved)
    except ModelFileError:
        raise
    except _REFUSALS as error:
        reason = f"{type(error).__name__}: {error}"[:400]
        raise ModelFileError(f"What it describes is not a valid model ({reason})") from error


def _restorer(kind: str) -> Callable[[Any], Any]:
    if kind == "Fit":
        return lambda fit: fit
    if kind not in KINDS:
        raise ModelFileError(
            f"It holds no fit or estimator, but a {reprlib.repr(kind)}. If a newer release saved "
            "it, upgrade Catenary."
        )
    restore: Callable[[Any], Any] = getattr(importlib.import_module(KINDS[kind]), kind)._from_saved
    return restore
