"""Writes a graph as one C99 source file and its header."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from catenary.atomic import write_together
from catenary.export.binding import bind
from catenary.export.c.expressions import Unit
from catenary.export.c.loops import Body
from catenary.export.c.text import comment, identifier
from catenary.export.c.tiles import for_many_rows
from catenary.graph.primitives import Array, Graph

_HEADER = """\
{comment}
#ifndef {NAME}_H
#define {NAME}_H

#include <stddef.h>

#define {NAME}_INPUTS {inputs}
#define {NAME}_OUTPUTS {outputs}
{more}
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


class OneStep(NamedTuple):
    """A graph from the parameters, one step and the state to the output and the next state."""

    graph: Graph
    initial: Array


def write_c(
    graph: Graph,
    with_jacobian: Graph | None,
    params: Array,
    path: Path,
    name: str | None,
    notes: Sequence[str],
    one_step: OneStep | None = None,
) -> Path:
    """Both graphs take the parameters and one input. The second's outputs are `y` and `J`."""
    if path.suffix.lower() == ".h":
        raise ValueError(f"{path.name} is a header's name. Give the source file's, ending in .c.")
    unit = Unit(identifier(name, path.stem), params.dtype)
    inputs, outputs = graph.inputs[1].size, graph.results[0].size
    purpose = f"Computes y[{outputs}] from one example, x[{inputs}]."
    bound = bind(graph, params)
    functions = [_function(unit, unit.name, bound, "y", purpose), for_many_rows(unit, bound)]
    if with_jacobian is not None:
        purpose = f"Computes y, and the derivative of y[i] in x[j] as J[i * {inputs} + j]."
        bound = bind(with_jacobian, params)
        functions.append(_function(unit, f"{unit.name}_jacobian", bound, "yJ", purpose))
    sizes = {}
    if one_step is not None:
        functions += _stepping(unit, bind(one_step.graph, params), one_step.initial)
        nodes = *one_step.graph.inputs[1:], one_step.graph.results[0]
        sizes = dict(zip(("STEP_INPUTS", "STATE", "STEP_OUTPUTS"), nodes, strict=True))
    more = "".join(f"#define {unit.name.upper()}_{key} {x.size}\n" for key, x in sizes.items())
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
    includes = "".join(f"\n#include <{name}.h>" for name in ("math", "stddef", "stdint"))
    source = "\n\n".join([about + includes, interface, *definitions]) + "\n"
    header = _HEADER.format(
        comment=about,
        NAME=unit.name.upper(),
        inputs=inputs,
        outputs=outputs,
        more=more,
        interface=interface,
    )
    path = path if path.suffix else path.with_suffix(".c")
    write_together({path: source.encode(), path.with_suffix(".h"): header.encode()}, "C")
    return path


def _stepping(unit: Unit, graph: Graph, initial: Array) -> list[tuple[str, str]]:
    """The declarations and definitions of `reset` and `step`."""
    body, count, real = Body(unit, graph, ["y", "next"], ["x", "state"]), len(initial), unit.real
    body.arrays["next"] = count
    copy = f"    for (int i = 0; i < {count}; i++) state[i] = "
    reset = f"void {unit.name}_reset({real} *state)"
    step = f"void {unit.name}_step(const {real} *x, {real} *state, {real} *y)"
    about = [
        f"Takes the next step, x[{graph.inputs[0].size}], and updates the state.",
        f"y[{graph.results[0].size}] is the output for this step, or for the sequence so far.",
        f"Its arrays take {body.stack_bytes:,} bytes of stack.",
    ]
    return [
        (
            f"{comment([f'Readies state[{count}] for a new sequence.'])}\n{reset};",
            f"{reset}\n{{\n{copy}{unit.constant(initial)}[i];\n}}",
        ),
        (f"{comment(about)}\n{step};", f"{step}\n{{\n{body.text}\n\n{copy}next[i];\n}}"),
    ]


def _function(
    unit: Unit, name: str, graph: Graph, outputs: Sequence[str], purpose: str
) -> tuple[str, str]:
    """A declaration and a definition."""
    body = Body(unit, graph, outputs)
    parameters = [f"const {unit.real} *x", *(f"{unit.real} *{output}" for output in outputs)]
    signature = f"void {name}({', '.join(parameters)})"
    about = comment([purpose, f"Its arrays take {body.stack_bytes:,} bytes of stack."])
    return f"{about}\n{signature};", f"{signature}\n{{\n{body.text}\n}}"
