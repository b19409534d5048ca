"""Writes docs/reference.md from the docstrings. A test checks that the page is current."""

import ast
import functools
import inspect
import itertools
import re
import sys
import textwrap
from pathlib import Path

import catenary
import catenary.sklearn
from catenary.models.term import Term

PAGE = Path(__file__).parent.parent / "docs" / "reference.md"

# By the start of a name's module. The first that matches counts.
SECTIONS = {
    "Sizes and tensors": (
        "tensors.sizes",
        "tensors.indices",
        "tensors.isomorphism",
        "tensors.tensor",
    ),
    "Models": ("models.model", "models.layers", "models.plain"),
    "Signals and sequences": ("models.convolution", "models.recurrence"),
    "Activations": ("models.activations",),
    "Combinators": ("models.combinators", "models.wrappers"),
    "Your own functions": ("models.custom", "models.untraced", "models.parameters"),
    "Differential equations": ("models.differential",),
    "Shapes": ("shapes",),
    "Costs": ("models.costs",),
    "Checking": ("checks", "tensors"),
    "Training": ("training", "fitting", "storage", "uncertainty"),
    "Estimators": ("sklearn",),
    "Errors": ("errors",),
}
FOR_USERS = {
    *("is_open", "param_size", "input_size", "output_size", "penalized", "init", "pack", "unpack"),
    *("predict", "jacobian", "named", "summary", "value", "gradient"),
    *("input_shape", "output_shape"),
}


def signature(thing):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(thing).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters))


def as_markdown(docstring):
    text = inspect.cleandoc(docstring or "")

    def listed(match):
        entries = re.split(r"\n(?=\S)", textwrap.dedent(match[1]).strip())
        return "".join(re.sub(r"^(\w+):", r"- `\1`:", " ".join(x.split())) + "\n" for x in entries)

    text = re.sub(r"^(?:Args|Attributes):\n((?: +.*\n?)+)", listed, text, flags=re.M)
    return re.sub(
        r"^>>>(?:.+\n?)+", lambda x: f"```pycon\n{x[0].strip()}\n```\n", text, flags=re.M
    ).strip()


@functools.cache
def documented_values(module):
    """The strings that follow assignments at the top of a module, by the name assigned."""
    body = ast.parse(inspect.getsource(sys.modules[module])).body
    return {
        statement.target.id: after.value.value
        for statement, after in itertools.pairwise(body)
        if isinstance(statement, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def is_for_users(kind, name):
    """The other members of models, costs and trainers are how the package's folders talk."""
    return name in FOR_USERS if issubclass(kind, Term) else name[0] != "_"


def members(kind):
    for name in dir(kind):
        owner = next(base for base in kind.__mro__ if name in vars(base))
        member = vars(owner)[name]
        is_value = isinstance(member, property | functools.cached_property)
        homes = (owner.__module__, getattr(member, "__module__", owner.__module__))
        ours = is_for_users(kind, name) and all(home.startswith("catenary") for home in homes)
        if ours and (is_value or inspect.isroutine(member)) and member.__doc__:
            call = "" if is_value else signature(getattr(kind, name))
            yield f"**`.{name}{call}`**: {as_markdown(inspect.getdoc(getattr(kind, name)))}"


def shapes(module):
    for name, shape in vars(module).items():
        if isinstance(shape, catenary.Model):
            yield f"**`shapes.{name}`** ({', '.join(shape.param_layout.arrays)}): {shape.__doc__}"
        elif inspect.isfunction(shape) and shape.__module__ == module.__name__ and name[0] != "_":
            yield f"**`shapes.{name}{signature(shape)}`**: {shape.__doc__}"


def entry(name, thing):
    if inspect.ismodule(thing):
        return [as_markdown(thing.__doc__), *shapes(thing)]
    if inspect.isfunction(thing):
        return [f"### `{name}`", f"`{name}{signature(thing)}`", as_markdown(thing.__doc__)]
    if not inspect.isclass(thing):
        text = documented_values(thing.__module__).get(name) or thing.__doc__
        return [f"### `{name}`", as_markdown(text)]
    made_by_users = not issubclass(thing, Exception) and name not in (
        "Model",
        "Cost",
        "Comparison",
        "Estimate",
        "Fit",
    )
    call = [f"`{name}{signature(thing)}`"] if made_by_users else []
    return [f"### `{name}`", *call, as_markdown(thing.__doc__), *members(thing)]


def page():
    sections = {title: [] for title in SECTIONS}
    for package in (catenary, catenary.sklearn):
        for name in package.__all__:
            thing = getattr(package, name)
            module = getattr(thing, "__module__", None) or thing.__name__
            module = module.removeprefix("catenary.")
            title = next(title for title, starts in SECTIONS.items() if module.startswith(starts))
            sections[title] += entry(name, thing)
    parts = [
        "# API reference",
        "Everything is in `catenary`, except the estimators, which are in `catenary.sklearn`.\n"
        "`python tools/write_reference.py` writes this page from the docstrings.",
    ]
    for title, entries in sections.items():
        parts += [f"## {title}", *entries]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
