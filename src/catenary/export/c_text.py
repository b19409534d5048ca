"""Keeps users' text from becoming C code: it is a checked identifier, or stays in a comment."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

MAX_NAME = 48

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
_MATHEMATICS = """
    c?a?(sin|cos|tan)(h|pi)? atan2 c(abs|arg|imag|proj|real) conj cbrt ceil copysign drem erfc?
    c?exp(2|10|m1)? f(abs|dim|ma|max|min|mod|pclassify|rexp) finite floor [lt]?gamma hypot i?logb
    [jy][01n] ldexp c?log(2|10|1p)? l?l?(rint|round) modf nan nearbyint next(after|toward|up|down)
    c?pow remainder remquo roundeven scalb(l?n)? sign(bit|gam|ificand) sincos c?sqrt trunc
    is(finite|inf|nan|normal|(greater|less)(equal|greater)?|unordered) math_errhandling
"""
_LIBRARY = """
    abort l?l?(abs|div) alloca assert atexit ato(f|i|ll?) b(cmp|copy|search|zero) clock close errno
    (aligned_|c|m|re)alloc exec(l|le|lp|v|ve|vp) exit ffs fork free getenv r?index open qsort raise
    f(close|eof|error|flush|open|read|seek|tell|write) f?(get|put)(c|s|char) s?rand(om)? read remove
    rename signal std(in|out|err) system time write v?(f|s|sn)?(print|scan)f
    mem(chr|cmp|cpy|move|set)
    str(n?(cat|cmp|cpy|dup|len)|r?chr|c?spn|ftime|pbrk|str|to(d|f|k|l)) tow?(lower|upper)
    isw?(alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit)
"""
_MACROS = r"NAN NULL EOF INFINITY MAXFLOAT HUGE\w* (FP|M|MATH)(_\w*)? \w*_t \w*__\w*"
_RESERVED = re.compile(
    "|".join(
        [*(_KEYWORDS + _LIBRARY + _MACROS).split(), f"({'|'.join(_MATHEMATICS.split())})[fl]?"]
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
    return bool(plain) and not _RESERVED.fullmatch(name)


def printable(text: str) -> str:
    """One line of text, with control characters and lone surrogates written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def comment(lines: Iterable[str]) -> str:
    """A block comment. A backslash parts any pair that would end it, nest it or be a trigraph."""
    safe = [re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0>\\", printable(line)) for line in lines]
    wrapped = [textwrap.wrap(line, 96, subsequent_indent="    ") or [""] for line in safe]
    return "\n".join(["/*", *(f" * {row}".rstrip() for rows in wrapped for row in rows), " */"])
