"""What expressions mean on NumPy arrays, and what is refused."""

import pickle
import random
import subprocess
import sys

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import torch

from skjet._expressions import Expression, is_expression


def value(text, **variables):
    return Expression(text).evaluate(variables.__getitem__)


def test_names_are_not_expressions():
    assert not any(map(is_expression, ["pt", "Jet.PT", "class", "η", None, abs]))
    assert all(map(is_expression, ["-pt", "a/b", "log(Jet.PT)", "a b", "1.5"]))


def test_variables_are_listed_once_in_order():
    assert Expression("np.log(Jet.PT / e) + pi * e - a").names == ("Jet.PT", "e", "a")


@pytest.mark.parametrize(
    ("written", "standard"),
    [
        (" pt>30 and\n not np.abs(eta)<2", "(pt > 30) & ~(abs(eta) < 2)"),
        ("((a)-(b-c))*d", "(a - (b - c)) * d"),
        ("(-a)**(b**-c)", "(-a) ** b ** -c"),
        ("(a or b) == 1", "(a | b) == 1"),
        ("np.clip(x, a_max=1, a_min=-np.pi)", "clip(x, -pi, 1)"),
        ("np.clip(x, None, 1)", "clip(x, a_max=1)"),
        ("id not in (11, -11)", "~isin(id, [11, -11])"),
        ("awkward.JaggedArray.ones_like(x)", "ones_like(x)"),
    ],
)
def test_spellings_give_one_expression(written, standard):
    expression = Expression(written)
    assert expression.text == standard
    assert {expression, Expression(standard), pickle.loads(pickle.dumps(expression))} == {
        expression
    }


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("~x", np.int32([0, 1]), [True, False]),
        ("not x", np.float32([0, 1]), [True, False]),
        ("x + x", np.array([True, False]), [2, 0]),
        ("-x", np.array([True, False]), [-1, 0]),
        ("x - 2", np.uint8([1, 255]), [-1, 253]),
        ("x * x", np.int8([100, -128]), [10000, 16384]),
        ("abs(x)", np.int8([-128]), [128]),
        ("x * x", np.float16([1000]), [1e6]),
        ("x / 2", np.int64([1, 3]), [0.5, 1.5]),
        ("x ** -1", np.int64([2, 4]), [0.5, 0.25]),
        ("x // 0", np.int64([1]), [np.inf]),
        ("x // 2", np.int64([-3, 3]), [-2.0, 1.0]),
        ("x % 2 == 1", np.int64([2**52 + 1, 2**52]), [True, False]),
        ("x == 0.1", np.float32([0.1, 0.2]), [True, False]),
        ("x * 1e-60 > 0", np.float32([1]), [True]),
        ("1 < x <= 3", np.int64([1, 3, 4]), [False, True, False]),
        ("where(x, 5, 0)", np.int64([-1, 0]), [5, 0]),
        ("where(x > 0, x > 1, True)", np.int64([0, 1]), [True, False]),
        ("isin(abs(x), [11, 13], invert=True)", np.int16([-11, 22]), [False, True]),
        ("nan_to_num(x, nan=-1, posinf=9)", np.array([np.nan, np.inf]), [-1.0, 9.0]),
    ],
)
def test_results_are_the_mathematical_ones(text, x, expected, convert):
    result = value(text, x=convert(x))
    assert type(result) is type(convert(x))
    assert result.tolist() == expected
    assert type(result.tolist()[0]) is type(expected[0])


@pytest.mark.parametrize(
    "make",
    [np.array, pd.Series, ak.Array]
    + [lambda x, t=t: np.array(x, t) for t in ("S", object, np.dtypes.StringDType())],
)
def test_text_is_compared_in_any_container(make):
    x = make(["b", "c", "a&b"])
    assert value("(x == 'b') | (x == 'a&b')", x=x).tolist() == [True, False, True]
    assert value("x != 'b' and x in ['b', 'c']", x=x).tolist() == [False, True, False]


def test_jagged_arrays_take_their_jets_values():
    pt, jet_pt = ak.Array([[1, 2], [], [3]]), np.array([2, 5, 6])
    assert value("pt / jet_pt", pt=pt, jet_pt=jet_pt).tolist() == [[0.5, 1], [], [0.5]]
    square = np.array([[1, 2], [3, 4]])
    assert value("a * b", a=ak.Array(square), b=square[0]).tolist() == [[1, 2], [6, 8]]
    assert value("log(pt)", pt=pt[1:2]).tolist() == [[]]


def test_missing_numbers_are_nan():
    for x in (ak.Array([1, None]), np.ma.array([1, 7], mask=[False, True])):
        np.testing.assert_array_equal(value("x + 1", x=x), [2, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("jet_pt > 30 & abs(eta) < 2", r"as in: \(jet_pt > 30\) & \(abs\(eta\) < 2\)$"),
        ("(isB | pt > 30)", r"as in: isB \| \(pt > 30\)$"),
        ("~η > 3", r"as in: ~\(η > 3\)$"),
        ("id & 2 == 2", "A bit is tested"),
        ("(id & 2) == 2", "A bit is tested"),
        ("x ^ 2", r"\*\* for a power"),
        ("a > 1 && b > 1", "'and'"),
        ("x + 9**9**9", "not a finite number"),
        ("x + 'a' * 99999999", "is text"),
        ("x == 9007199254740993", r"2\*\*53"),
        ("x == nan", "isnan"),
        ("np.logg(x)", "np.logg is not a known function. Did you mean log"),
        ("np.sum(x)", "sum needs axis=1 here"),
        ("x.abs()", "x.abs is not a known function"),
        ("__import__('os')", "__import__ is not a known function"),
        ("log(x, 10)", r"The call is log\(x\)"),
        ("nan_to_num(x, 5)", "copy must be True or False"),
        ("clip(x, 1, 0)", "lower bound"),
        ("clip(x, a_min=0, min=1)", "repeated"),
        ("isin(x, y)", "needs a list"),
        ("x[0]", r"x\[0\] is not allowed"),
        ("a if b else c", "where"),
        ("a # one\n + b", "comments"),
        ("2 * pi", "no variable"),
        ("", "syntax"),
        ("x" + " " * 10_000, "limit of 10000 characters"),
        ("-" * 200 + "x", "nested 100 deep"),
        ("-" * 9000 + "x", "nested"),
        (" or ".join("x" * 998), "nested 100 deep"),
        (f"isin(x, {list(range(1000))})", "limit of 1000 parts"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_text_is_refused_with_its_cure(text, message):
    with pytest.raises(ValueError, match=message):
        Expression(text)


@pytest.mark.parametrize(
    ("text", "variables", "message"),
    [
        ("~x", {"x": np.array([0, 2])}, "x has values other than 0 and 1"),
        ("x | x", {"x": torch.tensor([np.nan])}, "other than 0 and 1"),
        ("x % 2", {"x": np.uint64([2**63 + 1])}, "would be rounded"),
        ("x * x % 2", {"x": np.int32([2**31 - 1])}, r"x \* x has whole numbers"),
        ("x == 5", {"x": np.array(["5"])}, "x is text"),
        ("x == '5'", {"x": torch.tensor([5])}, "'5' is text"),
        ("x < 'b'", {"x": np.array(["a"])}, "is text"),
        ("x == 'b'", {"x": np.array(["b", None])}, "mixes text"),
        ("x + y", {"x": ak.Array([[1], [2, 3]]), "y": ak.Array([[1, 2], [3]])}, "one collection"),
        ("x + y", {"x": ak.Array([[1], [2, 3]]), "y": ak.Array([1, None])}, "whole jet"),
        ("x + 1", {"x": np.array([1j])}, "complex"),
        ("x + y", {"x": np.ones(3), "y": np.ones((3, 1))}, "shapes"),
        ("x + y", {"x": torch.ones(3), "y": torch.ones(2)}, "shapes"),
        ("x + y", {"x": np.ones(3), "y": torch.ones(3)}, "one kind"),
    ],
)
def test_bad_values_are_refused(text, variables, message):
    with pytest.raises(ValueError, match=message):
        value(text, **variables)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "min", "max", "argmin", "argmax", "any"])
def test_reductions_equal_numpy(name):
    table = np.array([[2, -1, 2, 0], [1, np.nan, 3, np.nan], [0, 0, 0, 0]])
    expected = getattr(np, name)(table, axis=1)
    stacked = f"np.{name}(np.stack([a, b, c, d], axis=1), axis=1)"
    columns = dict(zip("abcd", table.T, strict=True))
    np.testing.assert_array_equal(value(stacked, **columns), expected)
    tensors = {key: torch.tensor(x) for key, x in columns.items()}
    np.testing.assert_array_equal(value(stacked, **tensors), expected)
    lists = ak.Array(table.tolist())
    np.testing.assert_array_equal(value(f"ak.{name}(x, axis=-1)", x=lists), expected)


def test_reductions_of_jets_without_particles():
    x = ak.Array([[1, 3], []])
    assert value("x / sum(x, axis=1)", x=x).tolist() == [[0.25, 0.75], []]
    assert value("singletons(num(x) + x.argmax(1))", x=x).tolist() == [[3], [-1]]
    np.testing.assert_array_equal(value("max(x, axis=1)", x=x), [3, np.nan])
    with pytest.raises(ValueError, match="whole list of particles"):
        value("sum(x, axis=1)", x=torch.ones(2, 3))


@pytest.mark.parametrize(
    "names", ["pt eta phi mass", "pt eta phi energy", "px py pz energy"], ids=str
)
def test_four_vectors_equal_those_of_vector(names):
    vector = pytest.importorskip("vector")
    parts = dict(zip(names.split(), np.random.default_rng(0).uniform(0.1, 3, (4, 50)), strict=True))
    call = f"_p4_from_{''.join(names.split()[:3])}{names.split()[3][0]}({', '.join(parts)})"
    for name in ("px", "py", "pz", "energy", "mass", "pt", "eta", "phi"):
        expected = getattr(vector.array(parts), name)
        np.testing.assert_allclose(value(f"{call}.{name}", **parts), expected, rtol=1e-9)


def random_formula(rng, depth):
    """Text that Python evaluates to the same thing on float64 arrays."""
    if depth == 0:
        return rng.choice(["a", "b", "a", "b", "2.5", "np.pi"])
    forms = (
        "{} + {}; {} - ({}); {} * {}; ({}) / {}; -{}; ({}) ** 2; {} % ({}); {} // b; np.tanh({}); "
        "np.hypot({}, {}); np.minimum({}, {}); np.clip({}, -1, 2.0); "
        "np.where(({} < a) & ~(b >= {}) | (a > 1), {}, b); "
        "np.sum([a, a * ({}), b + {}], axis=0); np.stack([a, b * ({})], axis=1).argmax(1) * 1.0; "
        "np.min(np.stack([b, a + {}]), axis=0); np.mean([a, b - ({})], axis=0)"
    )
    form = rng.choice(forms.split("; "))
    return form.format(*(random_formula(rng, rng.randrange(depth)) for _ in range(3)))


def test_random_formulas_equal_numpy():
    rng = random.Random(0)
    variables = dict(zip("ab", np.random.default_rng(0).normal(size=(2, 50)), strict=True))
    for _ in range(300):
        text = f"a + {random_formula(rng, 4)}"
        try:
            with np.errstate(all="ignore"):
                expected = eval(text, {"np": np}, variables)
        except ZeroDivisionError:
            continue
        np.testing.assert_array_equal(value(text, **variables), expected, err_msg=text)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_text_is_understood_or_refused():
    rng = random.Random(0)
    atoms = "x n f s 0 2 1e308 9**9 'b' None True pi inf nan [1,2] [] () ... 1j b'' \0 η f'{x}'"
    forms = (
        "{}+{} {}**{} {}//{} {}&{} {}|{} ~{} -{} ({}) {}<{} {}=={} {}@{} {}<<{} {}.{} {}({})"
        " ({})and({}) not({}) ({})in({}) log({}) clip({},{},{}) where({},{},{}) isin({},{})"
        " nan_to_num({},nan={}) abs(*{}) abs(**{}) logical_or({},{}) ones_like({}) {},{} {}{}"
        " {}[{}] copy({}) sum({},axis={}) max([{},{}],0) stack([{},{}],1).argmax(1) num({})"
        " any({},{}) stack({}) _p4_from_ptetaphim({},x,{},n).energy _p4_from_pxpypze({},{}).{}"
    )
    variables = {"x": np.float32([-1, 2]), "n": np.uint8([0, 3]), "f": np.array([True, False])}
    variables["s"] = np.array(["b", "c"])

    def draw(depth):
        if depth == 0:
            return rng.choice(atoms.split() + list("xnf") * 8)
        return rng.choice(forms.split()).format(*(draw(rng.randrange(depth)) for _ in range(3)))

    understood, messages = 0, []
    for _ in range(5000):
        try:
            expression = Expression(draw(3))
            result = expression.evaluate(lambda name: variables.get(name, variables["x"]))
        except ValueError as error:
            messages.append(str(error))
        else:
            assert result.shape == (2,)
            assert Expression(expression.text) == expression
            understood += 1
    assert understood > 500
    assert all(message.startswith("In the expression") for message in messages)


def test_arrays_need_no_torch():
    code = (
        "import sys; from skjet._expressions import Expression;"
        "Expression('log(x) > 2**3').evaluate(lambda name: [1.0]); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
