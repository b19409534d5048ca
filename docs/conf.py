"""Sphinx's settings. `make docs` builds README.md, CHANGELOG.md and docs/ into build/docs."""

import inspect
import re
import shutil
from pathlib import Path

from sphinx.pycode import ModuleAnalyzer

import catenary

project = html_title = "Catenary"
release = catenary.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

# The source is the repository's root, so that the pages' links mean the same there and here.
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md"]
myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only, since quotes often mark a Python string

default_role = "literal"  # docstrings mark code as Markdown does
add_module_names = False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_member_order = "alphabetical"
autodoc_default_options = {"no-value": True}
napoleon_custom_sections = [("Attributes", "params_style")]  # a list, without types
napoleon_use_param = False

html_theme = "furo"  # it uses the reader's own fonts, and no other host
html_theme_options = {"top_of_page_buttons": []}
html_show_copyright = html_copy_source = False
html_static_path = ["style.css"]
html_css_files = ["style.css"]
copybutton_prompt_text = r"\$ |>>> |\.\.\. "
copybutton_prompt_is_regexp = True


def _sidebar(caption, pages):
    entries = "\n".join(pages)
    return f"\n\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def add_navigation(app, name, source):
    """The README's tables of pages are the sidebar. A folder's pages go under its own README."""
    folder = name.removesuffix("README")
    if name == root_doc:
        for caption, table in re.findall(r"^### (.+)\n\n((?:\|.*\n)+)", source[0], re.M):
            rows = re.findall(r"^\| \[(.+?)\]\((.+?)\.md\)", table, re.M)
            source[0] += _sidebar(caption, [f"{title} <{page}>" for title, page in rows])
    elif folder != name:
        source[0] += "\n\n```{toctree}\n:hidden:\n:glob:\n\n*\n```\n"


def describe_value(app, kind, name, value, options, lines):
    """A model or a cost has a docstring of its own, or one below its assignment."""
    if kind == "data":
        written = ModuleAnalyzer.for_module(type(value).__module__).find_attr_docs()
        own = inspect.cleandoc(vars(value).get("__doc__", "")).splitlines()
        lines[:] = own or written["", name.rpartition(".")[2]]
        if name.startswith("catenary.shapes."):
            lines += ["", f"Parameters: {', '.join(f'`{x}`' for x in value.param_layout.arrays)}."]


def end_code_spans(app, kind, name, value, options, lines):
    """Unlike Markdown, reStructuredText lets no letter follow a span, as in `DataArray`s."""
    text = re.sub(r"(`[^`]+`)(\w?)", lambda x: x[1] + (x[2] and rf"\ {x[2]}"), "\n".join(lines))
    lines[:] = text.split("\n")


def add_index(app, error):
    if not error:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", describe_value)
    app.connect("autodoc-process-docstring", end_code_spans)
    app.connect("build-finished", add_index)
