"""An encoding's records as plain JSON and back, checked against their annotations on the way in."""

import contextlib
import functools
import math
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from catenary.storage.names import ENCODINGS
from catenary.storage.schema import Record, schema_of


@functools.cache
def _records() -> dict[Any, tuple[str, Record]]:
    return {record.kind: (name, record) for name, record in schema_of(ENCODINGS).items()}


def to_plain(value: Any) -> Any:
    """Turn records and tuples into the dicts and lists of JSON."""
    if type(value) in _records():
        name, (_, _, attributes) = _records()[type(value)]
        return {"type": name, **{k: to_plain(getattr(value, x)) for k, x in attributes.items()}}
    return [to_plain(item) for item in value] if isinstance(value, tuple) else value


def from_plain(expected: Any, data: Any, place: str) -> Any:
    """Rebuild a value of the expected type, or raise ValueError naming the place that is wrong."""
    origin, arguments = get_origin(expected), get_args(expected)
    if origin in (Union, UnionType):
        if data is None and type(None) in arguments:
            return None
        tag = data.get("type") if isinstance(data, dict) else None
        tagged = (each for each in arguments if each in _records() and _records()[each][0] == tag)
        return from_plain(next(tagged, arguments[0]), data, place)
    if origin is tuple and isinstance(data, list):
        return tuple(from_plain(arguments[0], item, f"{place}[{i}]") for i, item in enumerate(data))
    if origin is Literal and data in arguments:
        return data
    if expected in _records() and isinstance(data, dict):
        (name, (_, types, attributes)), given = _records()[expected], data.keys() - {"type"}
        if given <= types.keys() and data.get("type") == name:
            fields = {attributes[k]: from_plain(types[k], data[k], f"{place}.{k}") for k in given}
            with contextlib.suppress(TypeError):  # a field is missing that has no default
                return expected(**fields)
    if expected in (str, bool, int) and type(data) is expected:
        return data
    if expected is float and type(data) is float and math.isfinite(data):
        return data
    raise ValueError(f"{place} is not valid")
