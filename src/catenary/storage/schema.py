"""Which classes a file may hold, and what their annotations allow in each field."""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin, get_type_hints

from catenary.graph.primitives import Graph
from catenary.models.term import Term


class Record(NamedTuple):
    """A dataclass or named tuple, with the annotations of the fields that are saved."""

    kind: Callable[..., Any]
    fields: dict[str, Any]


Schema: TypeAlias = dict[str, Record]

# `import catenary` defines these terms. Any other would make a file depend on what was imported.
_HOMES = ("catenary.algebra.", "catenary.training.")


def schema_of(*roots: type, unsaved: Collection[str] = ()) -> Schema:
    """Every concrete model, cost and trainer, `roots`, and the records that their fields name.

    `unsaved` has fields to leave out, as "Class.field".
    """
    terms = [kind for kind in Term.kinds.values() if kind.__module__.startswith(_HOMES)]
    bases = {base for kind in terms for base in kind.__bases__}
    pending = [*roots, *(kind for kind in terms if kind not in bases)]
    schema: Schema = {}
    while pending:
        kind = pending.pop()
        hints = get_type_hints(kind)
        fields = {x: hints[x] for x in _names(kind) if f"{kind.__name__}.{x}" not in unsaved}
        schema[kind.__name__] = Record(kind, fields)
        pending += [x for x in _plain_records(fields.values()) if x.__name__ not in schema]
    return schema


def _names(kind: Any) -> Sequence[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()


def _plain_records(annotations: Iterable[Any]) -> Iterator[type]:
    for annotation in annotations:
        if get_origin(annotation) is not None:
            yield from _plain_records(get_args(annotation))
        elif isinstance(annotation, type) and _names(annotation) and annotation is not Graph:
            yield from () if issubclass(annotation, Term) else [annotation]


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
