import contextlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import catenary as ct
from catenary.cli.expression import FUNCTIONS, FormulaError, Name, evaluate, names_in, parse

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1 + 2 * x ^ 2", 19),
        ("-x**2", -9),
        ("2 ^ x ^ 2", 512),
        ("x ^ -1 * 6", 2),
        ("12 / x / 2 - +1", 1),
        ("007 + .5e1 + 1.", 13),
        ("max(x, 4) + min(x, 4) + ln(exp(x))", 10),
        ("lambda + in + None + µ + _0", 15),
        ("'Dose (mg)' *\n\"it's ^ \\\"", 9),
        ("9 ^ 9 ^ 9 ^ 9", math.inf),
        ("1 / 0", math.inf),
    ],
)
def test_values(text, value):
    expression = parse(text)
    threes = dict.fromkeys(names_in(expression), np.float64(3))
    assert evaluate(expression, threes) == pytest.approx(value)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_traces_to_its_value(name):
    others = [0.25, 0.75, 0.125, 2.0][: FUNCTIONS[name].arity - 1]
    known = {"ln": math.log, "abs": abs, "min": min, "max": max, "polynomial": lambda x, c: c}
    if FUNCTIONS[name].shape:
        expected = getattr(ct.shapes, name).predict(others, 0.5)[0]
    else:
        function = known.get(name) or getattr(math, name.replace("arc", "a"), None)
        expected = (function or getattr(special, name))(0.5, *others)
    expression = parse(f"{name}({', '.join(['x', *map(str, others)])})")
    model = ct.formula(lambda x: evaluate(expression, {Name("x"): x}))
    assert model.predict([], 0.5, engine="numpy")[0] == pytest.approx(expected)


def test_a_shape_with_only_its_input_names_its_parameters():
    def names(text):
        return " ".join(x.text for x in names_in(parse(text)))

    assert names("c + exponential(t - 1)") == "c t amplitude rate"
    assert names("power_law(x) * exponential(x)") == "x amplitude1 exponent1 amplitude2 rate2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "calls '__import__'"),
        ("x.real", "has '.' at place 2"),
        ("x[0]", "has '\\['"),
        ("y = a * x", "right-hand side"),
        ("2x", "write \\* for every product"),
        ("a (x + 1)", "write \\* before the bracket"),
        ("1,5 * x", "a point in decimals"),
        ("x if a else b", "cannot be read"),
        ("exp(*x)", "cannot be read"),
        ("exp(x, **a)", "cannot be read"),
        ("exp(x)(x)", "cannot be read"),
        ("x / / 2", "cannot be read"),
        ("exp(x, x)", "takes 1 argument"),
        ("gaussian(x, a)", "gaussian.x, height, center, width."),
        ("", "cannot be read"),
        ("1e999 * x", "finite"),
        ("x\0", "place 2"),
        ("x" * 2001, "longer than"),
        ("(" * 900 + "x" + ")" * 900, "nests"),
        ("-" * 1999 + "x", "nests"),
        ("x+" * 999 + "x", "nests"),
        ("x^" * 999 + "x", "nests"),
    ],
    ids=lambda x: ascii(x[:20]),
)
def test_refusals(text, message):
    with pytest.raises(FormulaError, match=message):
        parse(text)


PIECES = [*"xa2+-*/^(),.'\" =[:@\n", "**", "exp(", "max(", "1e3", "0", "lambda", "not ", "_0"]


@seeded
@given(
    st.text(st.characters(), max_size=20)
    | st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
)
def test_any_text_is_refused_or_gives_a_number(text):
    with contextlib.suppress(FormulaError):
        expression = parse(text)
        value = evaluate(expression, dict.fromkeys(names_in(expression), np.float64(-1.5)))
        assert type(value) is np.float64


def grown(parts):
    joined = st.tuples(parts, st.sampled_from(["+", "-", "*", "/", "**"]), parts).map(" ".join)
    return joined | parts.map("({})".format) | parts.map("-{}".format) | parts.map("sin({})".format)


@seeded
@given(st.recursive(st.sampled_from(["x", "y"]), grown, max_leaves=8))
def test_precedence_is_pythons(text):
    values = {"x": np.float64(1.25), "y": np.float64(0.75)}
    with np.errstate(all="ignore"):
        expected = eval(text, {"sin": np.sin}, values)
    found = evaluate(parse(text.replace("**", "^")), {Name(x): v for x, v in values.items()})
    np.testing.assert_equal(found, expected)
