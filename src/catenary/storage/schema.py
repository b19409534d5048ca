"""The stored records' classes, and what their annotations allow in each field."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin, get_type_hints

from catenary.storage.names import RECORDS, Stored


class Record(NamedTuple):
    """How to build a stored record, and the annotation and attribute of each stored field."""

    kind: Callable[..., Any]
    fields: dict[str, Any]
    attributes: dict[str, str]


Schema: TypeAlias = dict[str, Record]


def schema_of(table: Mapping[str, Stored]) -> Schema:
    def record(stored: Stored) -> Record:
        hints, attributes = get_type_hints(stored.kind), stored.attributes
        return Record(stored.kind, {key: hints[x] for key, x in attributes.items()}, attributes)

    return {name: record(stored) for name, stored in table.items()}


@functools.cache
def schema() -> Schema:
    """The records of today's format."""
    return schema_of(RECORDS)


def conforms(value: Any, annotation: Any) -> bool:
    """Whether `value` has the annotated type. A record's own fields are not looked into."""
    if hasattr(annotation, "__value__"):  # an alias from a `type` statement, such as NDArray
        return conforms(value, annotation.__value__)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        return any(conforms(value, choice) for choice in arguments)
    if origin is Literal:
        return any(type(value) is type(choice) and value == choice for choice in arguments)
    if annotation in (int, float):
        return type(value) in (int, annotation)
    if annotation is Any or not isinstance(value, origin or annotation):
        return annotation is Any
    if origin in (dict, Mapping):
        return all(conforms(item, tuple[arguments]) for item in value.items())  # type: ignore[valid-type]
    if origin is tuple and ... not in arguments:
        return len(value) == len(arguments) and all(map(conforms, value, arguments))
    if origin in (tuple, list, Sequence, Iterable):
        return type(value) in (tuple, list) and all(conforms(x, arguments[0]) for x in value)
    return True
