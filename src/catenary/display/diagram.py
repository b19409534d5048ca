"""A model as an SVG diagram, in which the data flows downwards.

A notebook may show SVG as an image, which knows nothing of the page's colours. So all text lies on
a fill of its own, and lines are a grey that stands out from both white and black.
"""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import NamedTuple

from catenary.display.outline import Stage, abridged, outline
from catenary.display.text import counted, number_text, shortened, width_of
from catenary.models.combinators import Branch, Chain, Parallel, Product, Scaled, Sum
from catenary.models.model import Model, brief
from catenary.models.recurrence import Scan
from catenary.models.wrappers import Each, Residual, WithDerivative

_ATOMS, _ABREAST = 32, 6

_INK, _LINE = "#1c2430", "#7d8794"
_TRAINED, _PLAIN, _NOTE, _WRAPPER = "#bcd9f7", "#e6e9ed", "#ffffff", "#f9e2ae"

_FONT, _SMALL_FONT = 12, 10
_ADVANCE = 0.61  # a character's width in the usual fixed fonts, as a share of their size
_SIGNS: dict[type | None, str] = {Sum: "+", Product: "×"}
_GAP = 12


class Block(NamedTuple):
    """A drawing that is entered at `(0, 0)` and left at `(0, height)`."""

    left: float  # how far it reaches from that axis
    right: float
    height: float
    svg: str


def diagram(model: Model) -> str:
    """Stages with parameters are blue, and the numbers on the wires are sizes."""
    stage = abridged(outline(model), _ATOMS, _ABREAST)
    block = _stacked([_size(stage.inputs), _arrow(), _drawn(stage), _arrow(), _size(stage.outputs)])
    width, height = block.left + block.right + _GAP, block.height + _GAP
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width:g}" '
        f'height="{height:g}" viewBox="{-block.left - _GAP / 2:g} {-_GAP / 2:g} {width:g} '
        f'{height:g}" font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" '
        f'text-anchor="middle" fill="none" stroke="{_LINE}" stroke-width="1.3">'
        f"<title>{html.escape(shortened(brief(model), 200))}</title>{block.svg}</svg>"
    )


def _drawn(stage: Stage) -> Block:
    if not stage.parts:
        if stage.params == 0:
            return _box([stage.label], _PLAIN if stage.kind else _NOTE)
        lines = [stage.label, counted(stage.params, "parameter")]
        return _box(lines, _TRAINED if stage.kind else _NOTE)
    first = stage.parts[0]
    if stage.kind is Chain:
        links = [x for part in stage.parts for x in (_drawn(part), _wire(part.outputs))]
        return _stacked(links[:-1])
    if stage.kind is Scaled:
        return _stacked([_drawn(first), _wire(first.outputs), _box([stage.label], _PLAIN)])
    if stage.kind is Residual:
        skip = Block(0, 0, 0, "")
        return _fan(_dot(), [_stacked([_arrow(), _drawn(first)]), skip], _tag("+"), centred=False)
    if stage.kind in (Parallel, Branch, *_SIGNS):
        return _side_by_side(stage)
    inside = [_arrow(), _drawn(first), _line(_GAP)]
    if stage.kind in (Each, Scan, WithDerivative):  # their sizes differ from those outside
        inside = [_wire(first.inputs), inside[1], _line(8), _size(first.outputs), _line(8)]
    return _framed(stage.label, _stacked(inside))


def _side_by_side(stage: Stage) -> Block:
    columns = []
    for part in stage.parts:
        column = [_wire(part.inputs) if stage.kind is Parallel else _arrow(), _drawn(part)]
        if part.subtracted:
            column += [_line(8), _tag("−")]
        elif stage.kind not in _SIGNS:
            column += [_line(8), _size(part.outputs)]
        columns.append(_stacked(column))
    top = _tag("split") if stage.kind is Parallel else _dot()
    return _fan(top, columns, _tag(_SIGNS.get(stage.kind, "join")))


# Layout.


def _moved(block: Block, x: float, y: float) -> str:
    return f'<g transform="translate({x:g} {y:g})">{block.svg}</g>'


def _stacked(blocks: Sequence[Block]) -> Block:
    pieces, y = [], 0.0
    for block in blocks:
        pieces.append(_moved(block, 0, y))
        y += block.height
    return Block(max(x.left for x in blocks), max(x.right for x in blocks), y, "".join(pieces))


def _fan(top: Block, columns: Sequence[Block], bottom: Block, centred: bool = True) -> Block:
    """Columns between two junctions, which lie over the middle or else over the first column."""
    axes, edge = [], 0.0
    for column in columns:
        axes.append(edge + column.left)
        edge = axes[-1] + column.right + _GAP
    axis = (axes[0] + axes[-1]) / 2 if centred else axes[0]
    fork, start = top.height / 2, top.height
    end = start + max(column.height for column in columns) + _GAP
    merge = end + bottom.height / 2
    pieces = []
    for x, column in zip([x - axis for x in axes], columns, strict=True):
        route = f"M0 {fork:g}H{x:g}V{start:g}M{x:g} {start + column.height:g}V{merge:g}H0"
        pieces += [f'<path d="{route}"/>', _moved(column, x, start)]
    pieces += [top.svg, _moved(bottom, 0, end)]
    reach = max(top.left, bottom.left)
    left, right = max(axis, reach), max(edge - _GAP - axis, reach)
    return Block(left, right, end + bottom.height, "".join(pieces))


def _framed(title: str, inside: Block) -> Block:
    tag = _tag(title, _WRAPPER)
    left, right, height, svg = _stacked([tag, inside])
    left, right, top = left + _GAP, right + _GAP, tag.height / 2
    frame = (
        f'<rect x="{-left:g}" y="{top:g}" width="{left + right:g}" height="{height - top:g}" '
        'rx="8" stroke-dasharray="4 3"/>'
    )
    return _stacked([Block(left, right, height, frame + svg), _line(4)])


# Pieces.


def _box(lines: Sequence[str], fill: str, font: int = _FONT, pad: float = 6) -> Block:
    """The first line is in `font`, and any other is small."""
    texts, y, half = [], pad, 0.0
    for line, size in zip(lines, (font, _SMALL_FONT), strict=False):
        texts.append(
            f'<text y="{y + size * 0.93:g}" font-size="{size}" fill="{_INK}" stroke="none">'
            f"{html.escape(line)}</text>"
        )
        y, half = y + size + 2, max(half, round(width_of(line) * size * _ADVANCE / 2) + pad + 4)
    height = y + pad
    shape = f'<rect x="{-half:g}" width="{2 * half:g}" height="{height:g}" rx="6" fill="{fill}"/>'
    return Block(half, half, height, shape + "".join(texts))


def _tag(text: str, fill: str = _PLAIN) -> Block:
    return _box([text], fill, pad=2)


def _size(count: int | None) -> Block:
    return _box([number_text(count)], _NOTE, _SMALL_FONT, pad=1)


def _line(height: float) -> Block:
    return Block(0, 0, height, f'<path d="M0 0V{height:g}"/>')


def _arrow() -> Block:
    head = f'<path d="M-4 5L0 12L4 5Z" fill="{_LINE}" stroke="none"/>'
    return Block(4, 4, 12, _line(6).svg + head)


def _wire(count: int | None) -> Block:
    return _stacked([_line(5), _size(count), _arrow()])


def _dot() -> Block:
    return Block(3, 3, 6, f'<circle cy="3" r="3" fill="{_LINE}"/>')
