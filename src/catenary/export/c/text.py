"""Keeps users' text from becoming C code: it is a checked identifier, or stays in a comment."""

from __future__ import annotations

import functools
import re
import textwrap
from collections.abc import Iterable
from importlib import resources

MAX_NAME = 48
LIBRARY_NAMES = "library_names.txt"  # written by tools/list_c_names.py

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept
    const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend
    goto if inline int linux long main mutable namespace new noexcept not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast std struct switch template this thread_local throw true
    try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile
    while xor xor_eq
"""
# These come in a version for each precision. C23's are here too, which older libraries lack.
_MATHEMATICS = """
    c?a?(sin|cos|tan)(h|pi)? atan2(pi)? c(abs|arg|imag|proj|real) conj cbrt ceil copysign drem erfc?
    c?exp(2|10)?(m1)? f(abs|dim|ma|mod|pclassify|rexp) finite floor [lt]?gamma hypot [il]?logb
    [jy][01n] ldexp c?log(2|10)?(p1)? log1p l?l?(rint|round) modf nan nearbyint c?pow pow[nr] rootn
    next(after|toward|up|down) remainder remquo roundeven scalb(l?n)? sign(bit|gam|ificand) sincos
    [cr]?sqrt trunc compoundn canonicalize u?fromfpx? [gs]etpayload(sig)? totalorder(mag)?
    f(max|min)(mag|imum(_mag)?(_num)?)? (f|d|f(32|64)x?)(add|sub|mul|div|fma|sqrt)
    is(finite|inf|nan|normal|(greater|less)(equal|greater)?|unordered) math_errhandling
"""
_PRECISIONS = "[fl]|f(32|64|128)x?"
_MACROS = r"""
    NAN NULL EOF INFINITY MAXFLOAT HUGE\w* (FP|M|MATH)(_\w*)? \w*_t \w*__\w*
    (U?INT\w*|PTRDIFF|SIG_ATOMIC|SIZE|WCHAR|WINT)_(MIN|MAX|C|WIDTH)
"""
RESERVED = re.compile(
    "|".join(
        [*(_KEYWORDS + _MACROS).split(), f"({'|'.join(_MATHEMATICS.split())})({_PRECISIONS})?"]
    )
)


def identifier(name: str | None, stem: str) -> str:
    """`name` if it can name a function. By default, the nearest such name to a file's `stem`."""
    if name is None:
        name = "_".join(re.findall("[A-Za-z0-9]+", stem))[: MAX_NAME - len("_model")].rstrip("_")
        choices = (name, f"{name}_model", f"model_{name}".rstrip("_"), "model")
        return next(filter(_is_free, choices))
    if not (isinstance(name, str) and _is_free(name)):
        raise ValueError(
            f"name is {name!r}. Use up to {MAX_NAME} ASCII letters, digits and underscores, "
            "beginning with a letter, and no word of C, C++ or their libraries."
        )
    return name


def _is_free(name: str) -> bool:
    plain = len(name) <= MAX_NAME and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)
    return bool(plain) and not RESERVED.fullmatch(name) and name not in _library_names()


@functools.cache
def _library_names() -> frozenset[str]:
    """A function with one of these names would clash with a header, or replace the library's."""
    return frozenset(resources.files(__package__).joinpath(LIBRARY_NAMES).read_text().split())


def printable(text: str) -> str:
    """One line of text, with control characters and lone surrogates written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def comment(lines: Iterable[str]) -> str:
    """A block comment. A backslash parts any pair that would end it, nest it or be a trigraph."""
    safe = [re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0>\\", printable(line)) for line in lines]
    wrapped = [textwrap.wrap(line, 96, subsequent_indent="    ") or [""] for line in safe]
    return "\n".join(["/*", *(f" * {row}".rstrip() for rows in wrapped for row in rows), " */"])
