"""Writes a graph as one C99 source file and its header."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from catenary.atomic import write_together
from catenary.export.binding import bind
from catenary.export.c.expressions import Unit
from catenary.export.c.loops import Body
from catenary.export.c.text import comment, identifier
from catenary.graph.primitives import Array, Graph

_HEADER = """\
{comment}
#ifndef {NAME}_H
#define {NAME}_H

#define {NAME}_INPUTS {inputs}
#define {NAME}_OUTPUTS {outputs}

{interface}

#endif
"""
_INTERFACE = """\
#ifdef __cplusplus
extern "C" {{
#endif

{}

#ifdef __cplusplus
}}
#endif"""


def write_c(
    graph: Graph,
    with_jacobian: Graph | None,
    params: Array,
    path: Path,
    name: str | None,
    notes: Sequence[str],
) -> Path:
    """Both graphs take the parameters and one input. The second's outputs are `y` and `J`."""
    if path.suffix.lower() == ".h":
        raise ValueError(f"{path.name} is a header's name. Give the source file's, ending in .c.")
    unit = Unit(identifier(name, path.stem), params.dtype)
    inputs, outputs = graph.inputs[1].size, graph.results[0].size
    purpose = f"Computes y[{outputs}] from one example, x[{inputs}]."
    functions = [_function(unit, unit.name, bind(graph, params), "y", purpose)]
    if with_jacobian is not None:
        purpose = f"Computes y, and the derivative of y[i] in x[j] as J[i * {inputs} + j]."
        bound = bind(with_jacobian, params)
        functions.append(_function(unit, f"{unit.name}_jacobian", bound, "yJ", purpose))
    about = comment(
        [
            f"{unit.name}: exported by Catenary, with {unit.constant_bytes:,} bytes of constants.",
            "It allocates nothing and keeps no state, so threads may share it.",
            "The arrays of a call must not overlap.",
            "",
            *notes,
        ]
    )
    declarations = "\n\n".join(declaration for declaration, _ in functions)
    definitions = [*unit.definitions(), *(definition for _, definition in functions)]
    # The source repeats the declarations, so that it compiles alone and names no file.
    interface = _INTERFACE.format(declarations)
    source = "\n\n".join([f"{about}\n#include <math.h>", interface, *definitions]) + "\n"
    header = _HEADER.format(
        comment=about, NAME=unit.name.upper(), inputs=inputs, outputs=outputs, interface=interface
    )
    path = path if path.suffix else path.with_suffix(".c")
    write_together({path: source.encode(), path.with_suffix(".h"): header.encode()}, "C")
    return path


def _function(
    unit: Unit, name: str, graph: Graph, outputs: Sequence[str], purpose: str
) -> tuple[str, str]:
    """A declaration and a definition."""
    body = Body(unit, graph, outputs)
    parameters = [f"const {unit.real} *x", *(f"{unit.real} *{output}" for output in outputs)]
    signature = f"void {name}({', '.join(parameters)})"
    about = comment([purpose, f"Its arrays take {body.stack_bytes:,} bytes of stack."])
    return f"{about}\n{signature};", f"{signature}\n{{\n{body.text}\n}}"
