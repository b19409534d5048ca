"""A model as a small tree of labels and numbers, which the table and the diagram both show."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from catenary.display.text import shortened
from catenary.errors import SizeError
from catenary.models.combinators import Branch, Chain, Entrywise, Parallel, Scaled, Sum
from catenary.models.convolution import Pool
from catenary.models.layers import Affine
from catenary.models.model import Model
from catenary.models.recurrence import GruCell, LstmCell, Scan
from catenary.models.wrappers import Each, Frozen, Named, Residual, WithDerivative
from catenary.tensors.sizes import Size


class _Shaped(int):
    """The number of entries of a signal, which is shown as its shape."""

    text: str

    def __format__(self, _: str) -> str:
        return self.text


def _entries(size: Size, whole: Model) -> int:
    if whole.is_open or not (shape := whole.signal_shape(size)):
        return size.dim
    count = _Shaped(size.dim)
    count.text = "x".join(map(str, shape))
    return count


@dataclass(frozen=True)
class Stage:
    """A number is None while it depends on an input size that is not known yet."""

    kind: type[Model] | None  # None stands for stages that are not shown
    label: str
    inputs: int | None
    outputs: int | None
    params: int | None
    parts: tuple[Stage, ...] = ()
    arrays: tuple[str, ...] = ()  # the names of an atom's parameters, as `unpack` gives them
    subtracted: bool = False  # from the parts before it in a sum

    @cached_property
    def atoms(self) -> int:
        return sum(part.atoms for part in self.parts) or 1


def outline(model: Model) -> Stage:
    names = iter(() if model.is_open else model.param_layout.arrays)
    return _stage(model, None, names, model)


def _stage(model: Model, given: int | None, names: Iterator[str] | None, whole: Model) -> Stage:
    """`names` gives those of the parameters from this stage on, or is None inside a frozen part."""
    if model.is_open and given is not None:
        with contextlib.suppress(SizeError):  # fitting will report it
            model = model(Size(given))
    parts: list[Stage] = []
    children = () if isinstance(model, Scan) and model.is_built_in else model.children
    signs = (False, *model.subtracted) if isinstance(model, Sum) else [False] * len(children)
    for part, subtracted in zip(children, signs, strict=True):
        size = parts[-1].outputs if parts and isinstance(model, Chain) else None
        stage = _stage(part, size, None if isinstance(model, Frozen) else names, whole)
        parts.append(replace(stage, subtracted=subtracted))
    label = shortened(_label(model))
    if model.is_open:
        return Stage(type(model), label, given, *_while_open(model, parts), tuple(parts))
    params, arrays = model.param_size.dim, tuple[str, ...]()
    if names is None:
        params = 0
    elif not parts and (owners := model.owners()):
        arrays = tuple(map(shortened, itertools.islice(names, len(owners[0].arrays))))
    sizes = _entries(model.input_size, whole), _entries(model.output_size, whole)
    return Stage(type(model), label, *sizes, params, tuple(parts), arrays)


def _label(model: Model) -> str:
    match model:
        case Named():
            return f"named {model.name}"
        case Each():
            return f"each of {model.count.dim}" + ", interleaved" * model.interleaved
        case Scan() if model.is_built_in:
            return model.expression(True)
        case Scan():
            return "scan" + ", sequence" * model.sequence
        case Scaled():
            return f"times {model.factor:g}"
        case WithDerivative():
            return "with_derivative"
    return type(model).__name__.lower() if model.children else model.expression(True)


def _while_open(model: Model, parts: Sequence[Stage]) -> tuple[int | None, int | None]:
    """The numbers of outputs and parameters, as far as they do not depend on the input."""
    if model.is_signal:
        outputs = model.outputs if isinstance(model, Scan) and not model.sequence else None
        return outputs, 0 if isinstance(model, Pool) else parts[0].params if parts else None
    if isinstance(model, GruCell | LstmCell):
        return model.state, None
    if not parts:
        one = model(1)
        outputs = model.outputs.dim if isinstance(model, Affine) else None
        return outputs, None if one.param_size.dim else 0
    outputs, params = None, _total([part.params for part in parts])
    if isinstance(model, Branch):
        outputs = _total([part.outputs for part in parts])
    elif isinstance(model, Chain | Entrywise | Scaled | Named | Residual):
        outputs = parts[-1].outputs
    return outputs, params


def _total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))


def abridged(stage: Stage, atoms: int, abreast: float = math.inf) -> Stage:
    """`stage` with about so many atoms, and at most `abreast` parts side by side.

    What is left out is in the middle of each list of parts.
    """
    parts = stage.parts
    count = min(len(parts), max(2, atoms * len(parts) // stage.atoms) if atoms > 1 else 1)
    if len(parts) <= atoms // 4:  # a few parts all stay, and the large ones among them shrink
        count = len(parts)
    if stage.kind is not Chain:
        count = int(min(count, abreast))
    head = (count + 1) // 2
    middle = parts[head : head + len(parts) - count]
    kept = [*parts[:head], *parts[head + len(middle) :]]
    for done, k in enumerate(sorted(range(count), key=lambda k: kept[k].atoms)):
        kept[k] = abridged(kept[k], atoms // (count - done), abreast)
        atoms -= kept[k].atoms
    if middle:
        kept.insert(head, _omission(stage, middle))
    return replace(stage, parts=tuple(kept))


def _omission(whole: Stage, parts: Sequence[Stage]) -> Stage:
    if len(parts) == parts[0].atoms == 1:
        return parts[0]
    inputs, outputs = parts[0].inputs, parts[-1].outputs
    if whole.kind is Parallel:
        inputs = _total([part.inputs for part in parts])
    if whole.kind in (Parallel, Branch):
        outputs = _total([part.outputs for part in parts])
    label = f"... {sum(part.atoms for part in parts):,} more stages"
    return Stage(None, label, inputs, outputs, _total([part.params for part in parts]))
