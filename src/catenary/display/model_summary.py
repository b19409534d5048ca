"""A model as a table of its stages."""

from __future__ import annotations

from collections.abc import Iterator

from catenary.display.outline import Stage, abridged, outline
from catenary.display.text import Readout, aligned, counted, number_text, shortened
from catenary.models.combinators import Chain, Sum
from catenary.models.model import Model

_ATOMS = 60
_HEADINGS = ("stage", "inputs", "outputs", "parameters", "names")


def summary(model: Model) -> Readout:
    """A row for each stage, with a combinator's operands indented below it.

    >>> from catenary import dense, mlp, residual, tanh
    >>> summary(mlp(4, 16, 8) >> residual(dense(8) >> tanh))
    stage       inputs  outputs  parameters  names
    ----------  ------  -------  ----------  ----------------
    dense(16)        4       16          80  0.weight, 0.bias
    relu            16       16           0
    dense(8)        16        8         136  1.weight, 1.bias
    residual         8        8          72
      dense(8)       8        8          72  2.weight, 2.bias
      tanh           8        8           0
    ----------  ------  -------  ----------  ----------------
    total            4        8         288
    """
    whole = outline(model)
    body = list(_body(abridged(whole, _ATOMS)))
    total = (*_cells("total", whole)[:-1], "")
    lines = aligned([_HEADINGS, *body, total], "<>>><", rules=(1, len(body) + 1))
    if model.is_open:
        lines.append("? depends on the input size, which a fit or a call such as model(4) gives.")
    elif fixed := sum(x.size for x, _ in model.param_layout.arrays.values() if x.fixed):
        lines.append(f"Training leaves {counted(fixed, 'fixed parameter')} alone.")
    return Readout("\n".join(lines))


def _body(stage: Stage, indent: str = "") -> Iterator[tuple[str, ...]]:
    """A chain needs no heading where it is alone."""
    for part in stage.parts if stage.kind is Chain else [stage]:
        yield from _rows(part, indent)


def _rows(stage: Stage, indent: str, sign: str = "") -> Iterator[tuple[str, ...]]:
    yield _cells(indent + sign + stage.label, stage)
    indent += " " * (2 + len(sign))
    for part in stage.parts:
        if len(stage.parts) == 1:
            yield from _body(part, indent)
        elif stage.kind is Sum and part.kind is not None:
            yield from _rows(part, indent, "- " if part.subtracted else "+ ")
        else:
            yield from _rows(part, indent)


def _cells(label: str, stage: Stage) -> tuple[str, ...]:
    numbers = map(number_text, (stage.inputs, stage.outputs, stage.params))
    return label, *numbers, shortened(", ".join(stage.arrays))
