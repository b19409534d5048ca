"""Terms, records, arrays and plain values as JSON with numbered arrays, and back.

What JSON lacks is an object with one key: a tag in lower case, or a record's stored name.
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from catenary.graph.primitives import Array, Graph
from catenary.graph.untraced_calls import refuse_untraced
from catenary.models.term import Term
from catenary.storage.container import Document, require
from catenary.storage.model_validation import Auditor
from catenary.storage.schema import Schema, conforms
from catenary.storage.stored_graph import decode_graph, encode_graph
from catenary.tensors.sizes import Size

MAX_DEPTH = 128  # a model at its own limit of nesting needs about 105

_LONG = 64  # this many floats are better off in an array
_LABEL_TYPES: dict[str, DTypeLike] = {"U": str, "S": bytes, "T": "T", "O": object}


def encode(value: Any, schema: Schema) -> Document:
    """Raises `TypeError` for a value that has no encoding."""
    encoder = _Encoder(schema)
    return Document(encoder.value(value), encoder.arrays)


def decode(document: Document, schema: Schema, auditor: Auditor) -> Any:
    """The inverse of `encode`. `auditor` sees each record as soon as it is whole."""
    decoder = _Decoder(document.arrays, schema, auditor)
    value = decoder.value(document.content)
    require(not decoder.arrays, "It holds arrays that nothing uses.")
    auditor.finish()
    return value


class _Encoder:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.names = schema, {x.kind: name for name, x in schema.items()}
        self.arrays: list[Array] = []

    def value(self, x: Any) -> Any:
        if name := self.names.get(type(x)):
            attributes = self.schema[name].attributes.items()
            return {name: {key: self.value(getattr(x, field)) for key, field in attributes}}
        match x:
            case None | bool() | int():
                return x
            case str():
                return str.__str__(x)  # the text itself, which `str` of an enumeration is not
            case float():
                return float(x) if math.isfinite(x) else {"float": str(float(x))}
            case bytes():
                return {"bytes": self._stored(np.frombuffer(x, np.uint8))}
            case np.generic():
                return self.value(x.item())
            case np.ndarray():
                return self._array(x)
            case list():
                return self._items(x)
            case tuple():
                return {"tuple": self._items(x)}
            case dict():
                return {"dict": [[self.value(key), self.value(item)] for key, item in x.items()]}
            case Size():
                return {"size": x.to_postfix()}
            case Graph():
                refuse_untraced(x, "be saved, except by pickle")
                stored, constants = encode_graph(x)
                return {"graph": {**stored, "constants": self._stored(constants)}}
        if isinstance(x, (Term, *(kind for kind in self.names if type(kind) is type))):
            raise TypeError(
                f"{type(x).__module__}.{type(x).__name__} cannot be saved, since a file holds only "
                "Catenary's own classes and no Python code. Use pickle, or write your own "
                "mathematics with formula, pointwise or cost, whose functions are saved as graphs."
            )
        raise TypeError(
            f"{reprlib.repr(x)} cannot be saved. A file holds models, costs, trainers, arrays, "
            "numbers and text, but no Python code or other objects."
        )

    def _stored(self, array: Array) -> int:
        self.arrays.append(array)
        return len(self.arrays) - 1

    def _items(self, items: list[Any] | tuple[Any, ...]) -> Any:
        if len(items) >= _LONG and all(isinstance(item, float) for item in items):
            return {"floats": self._stored(np.array(items))}
        return [self.value(item) for item in items]

    def _array(self, array: Array) -> Any:
        kind = array.dtype.kind
        if kind in "biuf" and array.itemsize <= 8:
            return {"array": self._stored(array)}
        if kind in "mM":
            return {"times": [array.dtype.name, self._stored(array.astype(np.int64))]}
        if kind in _LABEL_TYPES:
            return {"labels": [kind, array.shape, self._items(array.ravel().tolist())]}
        raise TypeError(f"An array of {array.dtype} cannot be saved. Convert it to float64.")


class _Decoder:
    def __init__(self, arrays: list[Array], schema: Schema, auditor: Auditor) -> None:
        self.arrays, self.schema, self.auditor = dict(enumerate(arrays)), schema, auditor
        self.depth = 0
        self.readers: dict[str, Callable[[Any], Any]] = {
            "float": lambda text: {"inf": math.inf, "-inf": -math.inf, "nan": math.nan}[text],
            "floats": lambda position: self._taken(position, np.float64).tolist(),
            "bytes": lambda position: self._taken(position, np.uint8).tobytes(),
            "array": self._taken,
            "times": lambda stored: self._times(*stored),
            "labels": lambda stored: self._labels(*stored),
            "tuple": lambda items: tuple(self._items(items)),
            "dict": lambda pairs: {self.value(key): self.value(item) for key, item in pairs},
            "size": lambda tokens: auditor.size(Size.from_postfix(tokens)),
            "graph": lambda x: auditor.graph(decode_graph(x, self._taken(x["constants"]))),
        }

    def value(self, stored: Any) -> Any:
        if type(stored) is int:
            require(-(2**63) <= stored < 2**64, "A whole number has more than 64 bits.")
        if type(stored) is list:
            return self._items(stored)
        if type(stored) is not dict:
            return stored
        ((tag, body),) = stored.items()
        if tag in ("tuple", "floats"):  # a tuple's list of items already counts as one level
            return self.readers[tag](body)
        return self._deeper(self.readers.get(tag) or (lambda x: self._record(tag, x)), body)

    def _deeper(self, read: Callable[[Any], Any], stored: Any) -> Any:
        self.depth += 1
        require(self.depth <= MAX_DEPTH, f"Its values nest more than {MAX_DEPTH} deep.")
        value = read(stored)
        self.depth -= 1
        return value

    def _items(self, stored: Any) -> Any:
        if type(stored) is list:
            return self._deeper(lambda items: list(map(self.value, items)), stored)
        return self.readers["floats"](stored["floats"])

    def _taken(self, position: int, flat: type | None = None) -> Array:
        """Each array may be used once, or a small file could ask for many copies of a large one."""
        require(position in self.arrays, "An array is missing, or is used twice.")
        array = self.arrays.pop(position)
        suits = array.ndim == 1 and array.dtype == flat if flat else array.dtype.kind in "biuf"
        require(suits, f"Array {position} has the wrong type or shape.")
        self.auditor.spend(entries=0 if array.size else math.prod(n or 1 for n in array.shape))
        return array

    def _times(self, name: str, position: int) -> Array:
        require(name.startswith(("datetime64", "timedelta64")), "Times have the wrong type.")
        return self._taken(position).astype(np.int64, casting="safe").astype(name)

    def _labels(self, kind: str, shape: list[int], stored: Any) -> Array:
        items = self._items(stored)
        if kind != "O":
            require({type(x) for x in items} <= {bytes if kind == "S" else str}, "Labels are text.")
            # NumPy pads every label to the longest.
            self.auditor.spend(entries=len(items) * max(map(len, items), default=0))
            return np.array(items, _LABEL_TYPES[kind]).reshape(shape)
        return np.fromiter(items, object, len(items)).reshape(shape)

    def _record(self, name: str, stored: dict[str, Any]) -> Any:
        upgrade = "If a newer release saved it, upgrade Catenary."
        require(name in self.schema, f"It holds an unknown {reprlib.repr(name)}. {upgrade}")
        kind, annotations, attributes = self.schema[name]
        fields = {}
        for key, item in stored.items():
            require(key in annotations, f"{name} has no field {reprlib.repr(key)}. {upgrade}")
            fields[key] = self.value(item)
            require(conforms(fields[key], annotations[key]), f"{name}.{key} has the wrong type.")
        record = kind(**{attributes[key]: value for key, value in fields.items()})
        self.auditor.record(record)
        return record
