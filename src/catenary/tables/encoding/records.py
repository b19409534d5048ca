"""Frozen dataclasses to JSON and back, checked against their annotations on the way in."""

import math
from dataclasses import MISSING, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin


def to_plain(value: Any) -> Any:
    """Turn records and tuples into the dicts and lists of JSON."""
    if is_dataclass(value):
        entries = {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
        return {"type": type(value).__name__, **entries}
    return [to_plain(item) for item in value] if isinstance(value, tuple) else value


def from_plain(expected: Any, data: Any, place: str) -> Any:
    """Rebuild a value of the expected type, or raise ValueError naming the place that is wrong."""
    origin, arguments = get_origin(expected), get_args(expected)
    if origin in (Union, UnionType):
        if data is None and type(None) in arguments:
            return None
        tag = data.get("type") if isinstance(data, dict) else None
        tagged = (each for each in arguments if is_dataclass(each) and _tag(each) == tag)
        return from_plain(next(tagged, arguments[0]), data, place)
    if origin is tuple and isinstance(data, list):
        return tuple(from_plain(arguments[0], item, f"{place}[{i}]") for i, item in enumerate(data))
    if origin is Literal and data in arguments:
        return data
    if isinstance(expected, type) and is_dataclass(expected) and isinstance(data, dict):
        types = {field.name: field.type for field in fields(expected)}
        # Older files lack the fields that were added since, which have defaults.
        needed = {field.name for field in fields(expected) if field.default is MISSING}
        given = data.keys() - {"type"}
        if needed <= given <= types.keys() and data.get("type") == _tag(expected):
            return expected(**{k: from_plain(types[k], data[k], f"{place}.{k}") for k in given})
    if expected in (str, bool, int) and type(data) is expected:
        return data
    if expected is float and type(data) is float and math.isfinite(data):
        return data
    raise ValueError(f"{place} is not valid")


def _tag(record: Any) -> str:
    return str(record.__name__)
