"""The saved file: JSON and numbered arrays in safetensors, with a version and a checksum."""

from __future__ import annotations

import hashlib
import json
import os
import reprlib
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from catenary.errors import ModelFileError
from catenary.graph.primitives import Array

VERSION = 2
MAX_FILE_BYTES = 2**31
MAX_HEADER_BYTES = 2**23
MAX_JSON_BYTES = 2**25

_MARK = "catenary_format"
_LENGTH_BYTES = 8  # safetensors begins with the length of its header


class Document(NamedTuple):
    """`content` is JSON, and refers to `arrays` by position."""

    content: Any
    arrays: list[Array]
    version: int = VERSION


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelFileError(problem)


def _within(limit: int, count: int, part: str) -> None:
    require(count <= limit, f"{part} has {count:,} bytes, which is past the limit of {limit:,}.")


def _checksum(text: Array, arrays: list[Array]) -> bytes:
    digest = hashlib.sha256()
    for array in (text, *arrays):
        stored = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        digest.update(f"{stored.dtype.str}{list(array.shape)}".encode())
        digest.update(stored.reshape(-1).view(np.uint8).data)
    return digest.digest()


def pack(document: Document) -> bytes:
    """The bytes of a file. Equal documents give equal bytes."""
    from safetensors.numpy import save

    written = json.dumps(document.content, separators=(",", ":"), allow_nan=False).encode()
    text = np.frombuffer(written, np.uint8)
    _within(MAX_JSON_BYTES, text.size, "The description")
    # safetensors copies from an array's first byte on, whatever its strides are.
    arrays = [np.asarray(array, order="C") for array in document.arrays]
    tensors = {str(position): array for position, array in enumerate(arrays)}
    tensors |= {"content": text, "checksum": np.frombuffer(_checksum(text, arrays), np.uint8)}
    _within(MAX_FILE_BYTES, sum(array.nbytes for array in tensors.values()), "The data")
    return save(tensors, {_MARK: str(VERSION)})


def unpack(file: BinaryIO) -> Document:
    """The inverse of `pack`. The version and the length are checked before the bulk is read."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    length = file.seek(0, os.SEEK_END)
    _within(MAX_FILE_BYTES, length, "The file")
    file.seek(0)
    version = _version_in_header(file, length)
    file.seek(0)
    altered = "It has been altered or damaged since it was saved. Copy or save it again."
    try:
        tensors = load(file.read(length))
        text, checksum = tensors.pop("content"), tensors.pop("checksum")
        arrays = [tensors[str(position)] for position in range(len(tensors))]
    except (SafetensorError, KeyError, ValueError):
        raise ModelFileError(altered) from None
    require(checksum.tobytes() == _checksum(text, arrays), altered)
    _within(MAX_JSON_BYTES, text.nbytes, "The description")
    try:
        content = json.loads(text.tobytes().decode())
    except (ValueError, RecursionError):
        raise ModelFileError("Its description is not JSON, or nests too deeply.") from None
    arrays = [np.require(x, requirements=["ALIGNED", "WRITEABLE"]) for x in arrays]
    return Document(content, arrays, version)


def _version_in_header(file: BinaryIO, length: int) -> int:
    foreign = "It is not a saved Catenary model, or its start is damaged. `save` writes such files."
    cut = "It is cut short. Copy or save it again."
    require(length, "It is empty. Copy or save it again.")
    declared = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    require(declared <= MAX_HEADER_BYTES, foreign)
    header = file.read(declared)
    require(length >= _LENGTH_BYTES + declared, cut)
    try:
        entries = json.loads(header)
        version = int(entries.pop("__metadata__")[_MARK])
        require(
            1 <= version <= VERSION,
            f"It has format version {reprlib.repr(version)}, and this release reads up to "
            f"{VERSION}. Upgrade Catenary.",
        )
        end = _LENGTH_BYTES + declared + max(int(x["data_offsets"][1]) for x in entries.values())
    except ModelFileError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise ModelFileError(foreign) from None
    require(length >= end, cut)
    require(length == end, "It has bytes after its end. Copy or save it again.")
    return version
