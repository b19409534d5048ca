"""The text of a formula, as arithmetic on names. It is parsed, and never run as code."""

from __future__ import annotations

import ast
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from catenary import shapes
from catenary.models.custom import Formula
from catenary.tables.hints import quote

MAX_LENGTH = 2000
MAX_DEPTH = 100


class Function(NamedTuple):
    """It takes `arity` arguments, or more if it is `open_ended`. A `shape` names all but x."""

    call: Callable[..., Any]
    arity: int
    open_ended: bool = False
    shape: Formula | None = None


def _lambertw(x: Any) -> Any:
    return np.where(x >= -1 / math.e, special.lambertw(x).real, np.nan)


_UFUNCS: dict[str, np.ufunc] = {
    **{x: getattr(np, x) for x in ("exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "abs")},
    **{x: getattr(np, x) for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{x + y: getattr(np, f"arc{y}") for x in ("a", "arc") for y in ("sin", "cos", "tan")},
    "ln": np.log,
    "min": np.minimum,
    "max": np.maximum,
    **{x: getattr(special, x) for x in ("erf", "erfc", "erfcx", "dawsn", "voigt_profile")},
    **{x: getattr(special, x) for x in ("expit", "logit", "ndtr", "gamma", "gammaln")},
    **{x: getattr(special, x) for x in ("j0", "j1", "i0", "i1", "i0e", "i1e")},
}
FUNCTIONS = {
    **{name: Function(x, x.nin) for name, x in _UFUNCS.items()},
    "lambertw": Function(_lambertw, 1),
    "polynomial": Function(lambda x, *c: np.polyval(c[::-1], x), 2, open_ended=True),
    **{
        name: Function(vars(x)["definition"], 1 + len(x.arrays), shape=x)
        for name, x in vars(shapes).items()
        if isinstance(x, Formula)
    },
}
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: lambda x: x,
}
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>[^\W\d]\w*)
    | (?P<quoted>"[^"]*"|'[^']*')
    | (?P<sign>\*\*|[-+*/^(),])
    | (?P<other>\S)""",
    re.VERBOSE,
)


class Name(NamedTuple):
    """A column or a parameter. A `quoted` one is a column, and an `implied` one a parameter."""

    text: str
    quoted: bool = False
    implied: bool = False


class Operation(NamedTuple):
    function: Callable[..., Any]
    operands: tuple[Expression, ...]
    shape: Formula | None = None


Expression: TypeAlias = float | Name | Operation


class FormulaError(ValueError):
    """The text is no formula, or does not suit the table."""


def parse(text: str) -> Expression:
    """The checked tree of a formula. `^` is a power, and a quoted name may hold any sign.

    >>> values = {Name("lambda"): 3.0, Name("Dose (mg)", quoted=True): 1.0}
    >>> float(evaluate(parse("-lambda^2 + 'Dose (mg)'"), values))
    -8.0
    """
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula is longer than {MAX_LENGTH:,} characters. Shorten it.")
    # Python's parser sees only signs and placeholders, so its keywords and literals play no part.
    source, atoms, depth = [], dict[str, float | Name](), 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "sign":
            source.append(token[0].replace("^", "**"))
            depth += (token[0] == "(") - (token[0] == ")")
            _require_shallow(depth)
        else:
            source.append(f"_{len(atoms)}")
            atoms[source[-1]] = _atom(token)
    try:
        tree = _checked(ast.parse(" ".join(source), mode="eval").body, atoms, 0)
    except (RecursionError, MemoryError):  # the parser's own limits
        raise _too_deep() from None
    except SyntaxError:
        raise FormulaError(
            f"The formula {quote(text)} cannot be read. Check its brackets, write * for every "
            "product and a point in decimals, and put a name that has spaces in quotes."
        ) from None
    bare = sum(x.shape is not None and len(x.operands) == 1 for x in _operations(tree))
    return _completed(tree, map(str, itertools.count(1)) if bare > 1 else itertools.repeat(""))


def _atom(token: re.Match[str]) -> float | Name:
    if token.lastgroup == "number" and math.isfinite(float(token[0])):
        return float(token[0])
    if token.lastgroup in ("name", "quoted"):
        return Name(token[0]) if token.lastgroup == "name" else Name(token[0][1:-1], quoted=True)
    remedy = (
        "Give only the right-hand side: --target is the left."
        if token[0] in "=~"
        else "It takes finite numbers, names, + - * / ^, brackets and functions such as exp(x). "
        "Put a column's name in quotes if it has other signs."
    )
    raise FormulaError(f"The formula has {quote(token[0])} at place {token.start() + 1}. {remedy}")


def _checked(node: ast.expr, atoms: Mapping[str, float | Name], depth: int) -> Expression:
    _require_shallow(depth)
    shape = None
    match node:
        case ast.Name(placeholder):
            return atoms[placeholder]
        case ast.BinOp(left, sign, right):
            function, operands = _OPERATORS[type(sign)], [left, right]
        case ast.UnaryOp(sign, operand):
            function, operands = _OPERATORS[type(sign)], [operand]
        case ast.Call(ast.Name(placeholder), operands, []):
            function, *_, shape = _function(atoms[placeholder], len(operands))
        case _:
            raise SyntaxError
    return Operation(function, tuple(_checked(x, atoms, depth + 1) for x in operands), shape)


def _function(atom: float | Name, arguments: int) -> Function:
    name = atom.text if isinstance(atom, Name) else f"{atom:g}"
    if name not in FUNCTIONS:
        raise FormulaError(
            f"The formula calls {quote(name)}. For a product, write * before the bracket; for a "
            f"column, put its whole name in quotes. The functions are {', '.join(FUNCTIONS)}."
        )
    found = FUNCTIONS[name]
    if arguments == found.arity or (found.open_ended and arguments > found.arity):
        return found
    if found.shape is None:
        more = " or more" * found.open_ended
        raise FormulaError(f"{name} takes {found.arity}{more} argument(s), not {arguments}.")
    if arguments != 1:
        names = ", ".join(x.name for x in found.shape.arrays)
        raise FormulaError(f"Write {name}(x), or with all its parameters, {name}(x, {names}).")
    return found


def _completed(expression: Expression, suffixes: Iterator[str]) -> Expression:
    """A shape that was given only its input gets parameters of its own names."""
    if not isinstance(expression, Operation):
        return expression
    _, operands, shape = expression
    if shape is not None and len(operands) == 1:
        suffix = next(suffixes)
        operands += tuple(Name(x.name + suffix, implied=True) for x in shape.arrays)
    return expression._replace(operands=tuple(_completed(x, suffixes) for x in operands))


def _operations(expression: Expression) -> Iterator[Operation]:
    if isinstance(expression, Operation):
        yield expression
        for operand in expression.operands:
            yield from _operations(operand)


def _too_deep() -> FormulaError:
    return FormulaError(f"The formula nests more than {MAX_DEPTH} operations deep. Simplify it.")


def _require_shallow(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _too_deep()


def names_in(expression: Expression) -> list[Name]:
    """Each name once, in the order of reading."""
    if isinstance(expression, Operation):
        return list(dict.fromkeys(name for x in expression.operands for name in names_in(x)))
    return [expression] if isinstance(expression, Name) else []


def is_base(name: Name, expression: Expression) -> bool:
    """Whether `name` is raised to a power anywhere."""
    powers = (x for x in _operations(expression) if x.function is operator.pow)
    return any(x.operands[0] == name for x in powers)


def bounds_in(expression: Expression) -> dict[str, tuple[float, float]]:
    """The bounds that shapes have for their arguments, where those are plain names."""
    return {
        operand.text: (array.low[0], array.high[0])
        for _, operands, shape in _operations(expression)
        for operand, array in zip(operands[1:], shape.arrays if shape else (), strict=False)
        if isinstance(operand, Name) and math.isfinite(array.low[0])
    }


def evaluate(expression: Expression, values: Mapping[Name, Any]) -> Any:
    """The value, where those of the names are NumPy's numbers or traced ones."""
    if isinstance(expression, Operation):
        with np.errstate(all="ignore"):
            return expression.function(*(evaluate(x, values) for x in expression.operands))
    return values[expression] if isinstance(expression, Name) else np.float64(expression)
