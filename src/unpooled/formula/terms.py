"""Model formulas (Wilkinson and Rogers, 1973). formulaic finds the terms, and evaluates nothing."""

import ast
import itertools
import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from unpooled.errors import InputError
from unpooled.formula.derivations import Derivation, DerivingSource, needs_deriving
from unpooled.formula.nodes import Expression, Variable, columns_in
from unpooled.formula.splines import b_splines, natural_splines
from unpooled.formula.syntax import Source
from unpooled.text import quoted

MOST_TERMS, MOST_KNOTS = 500, 50

_OPERATORS = "Use + - : * and brackets; put arithmetic or a comparison in I(), as in I(age >= 65)"
_SPLINE = (
    "For a natural cubic spline, write cr(age, knots=[20, 50, 80]), whose first and last knots "
    "are its boundary; knots cannot be taken from the rows"
)
# R's functions that people will try, each with what to write instead.
_OF_R = {
    **dict.fromkeys(
        ["factor", "as.factor"], "For numbers that are codes of levels, write C(stage)"
    ),
    **dict.fromkeys(["ns", "rcs", "pspline"], _SPLINE),
    "relevel": "Write the column by itself, and choose its reference level with --reference",
    "poly": "Write the powers out, as in age + I(age**2)",
    "Surv": "Give only the right side, and name the other two columns with --time and --event",
    "cbind": "Write each group as a row for its events and one for the rest, with --weights",
}
_WRITTEN_OUT = {
    "|": (
        '"|" is not allowed, since there are no random effects',
        "For (1|site), add the term C(site) or party; for a person's repeated rows, pass --cluster",
    ),
    "/": ('"/" is not allowed', "For b nested in a, write a + a:b; for a ratio, write I(a / b)"),
    "**": (
        "a power of terms is not allowed",
        "For (a + b)^2, write a + b + a:b; for a square, write I(age**2)",
    ),
}


class Factor(NamedTuple):
    """A column, a function of columns, or a spline's basis."""

    name: str
    expressions: tuple[Expression, ...]

    @property
    def column(self) -> str | None:
        """If it is no more than a column, which may hold levels."""
        return self.name if self.expressions == (Variable(self.name),) else None


class Formula(NamedTuple):
    label: Factor | None
    terms: tuple[tuple[Factor, ...], ...]
    intercept: bool
    categorical: tuple[str, ...]  # the columns in C()
    derived: tuple[tuple[str, Derivation], ...] = ()  # factors that are worked out as columns

    @property
    def factors(self) -> tuple[Factor, ...]:
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the right side."""
        names = (name for factor in self.factors for name in columns_in(factor.expressions[0]))
        return tuple(dict.fromkeys(names))

    def part(self, columns: Sequence[str], has_label: bool) -> "Formula":
        """Return a formula of some columns, and of each factor that needs no others."""
        plain = (Factor(name, (Variable(name),)) for name in columns)
        own = (f for f in self.factors if set(columns) >= set(columns_in(f.expressions[0])))
        terms = tuple((factor,) for factor in dict.fromkeys([*plain, *own]))
        return Formula(self.label if has_label else None, terms, True, self.categorical)

    @property
    def is_plain(self) -> bool:
        """Whether --label and --features could say the same."""
        columns = all(len(term) == 1 and term[0].column for term in self.terms)
        return columns and self.intercept and bool(self.label is None or self.label.column)


@lru_cache(maxsize=64)
def parse_formula(text: str) -> Formula:
    source = DerivingSource(text, "--formula")
    categorical, derived = dict[str, None](), dict[str, Derivation]()

    def factor(parsed: Any) -> Factor:
        if parsed.eval_method.value == "lookup":
            return Factor(name := source.named(parsed.expr), (Variable(name),))
        match node := source.tree(parsed.expr):
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=alias)], keywords=[]):
                categorical[name := source.named(alias)] = None
                return Factor(name, (Variable(name),))
            case ast.Call(func=ast.Name(id="C"), args=[ast.Attribute() as dotted]):
                source.arithmetic(dotted)
            case ast.Call(func=ast.Name(id="I" | "log" | "sqrt" | "cut" | "recode")) if (
                needs_deriving(node)
            ):
                derived[name := source.named(parsed.expr)] = source.derivation(node)
                return Factor(name, (Variable(name),))
            case ast.Call(func=ast.Name(id="C")) if needs_deriving(node):
                raise source.error(
                    "C() takes one column", "Write I(), cut() or recode() without it"
                )
            case ast.Call(func=ast.Name(id="bs" | "cr")) if needs_deriving(node):
                raise source.error("a spline cannot hold a comparison", "Give it a column")
            case ast.Call(func=ast.Name(id="C")):
                raise source.error("C() takes one column", "Choose its reference with --reference")
            case ast.Call(func=ast.Name(id="bs" | "cr" as kind)):
                return Factor(source.named(parsed.expr), _spline(source, node, kind))
            case ast.Call(func=ast.Name(id="offset" | "strata" | "cluster" as option)):
                raise source.error(f"{option}() is not a term", f"Pass --{option} instead")
            case ast.Call(func=ast.Name(id="I" | "log" | "sqrt")):
                return Factor(source.named(parsed.expr), (source.of_columns(node),))
        raise source.error(
            f"{source.shown(node)} is not allowed",
            "The functions are C, I, log, sqrt, bs, cr, cut and recode",
        )

    left, right = _sides(source)
    found = [tuple(dict.fromkeys(map(factor, term.factors))) for term in right if term != "1"]
    terms = tuple({frozenset(term): term for term in reversed(found)}.values())[::-1]
    if not terms:
        raise source.error("its right side names no column", "Add one")
    label = None
    if left is not None:
        label = factor(left[0].factors[0]) if len(left) == len(left[0].factors) == 1 else None
        if not label or len(label.expressions) > 1 or len(columns_in(label.expressions[0])) > 1:
            raise source.error("its left side must be one column, or a function of one", "Mend it")
    formula = Formula(
        label, terms, len(found) < len(right), tuple(categorical), (*derived.items(),)
    )
    for own in formula.factors:
        if not own.column and (both := categorical.keys() & set(columns_in(own.expressions[0]))):
            raise source.error(f"{quoted(min(both))} is both levels and numbers", "Choose one")
    return formula


def _sides(source: Source) -> tuple[list[Any] | None, list[Any]]:
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser, text = DefaultFormulaParser(), source.text.removeprefix("~")
    unreadable = source.error(
        "it cannot be read",
        'Write it like "y ~ age + arm * sex", with an odd name in back-quotes, as in `body mass`',
    )
    bare = re.sub(r"'[^']*'|\"[^\"]*\"", "", text)
    for function in re.findall(r"([\w.]+)\s*\(", bare):
        if function in _OF_R:
            raise source.error(f"R's {function}() is not served", _OF_R[function])
    if not text.strip() or bare.count("~") > 1 or re.search(r"[][{}`]", _without_calls(bare)):
        raise unreadable
    try:
        with warnings.catch_warnings(action="ignore"):
            for token in parser.get_tokens(text):
                _check_token(source, token.kind.value, token.token)
            if _most_terms(parser.get_ast(text)) > MOST_TERMS + 1 + ("~" in bare):  # 1, the label
                raise source.error(f"it has over {MOST_TERMS} terms", "Use fewer")
            sides = parser.get_terms(text)
    except InputError:  # which is a ValueError too
        raise
    except (FormulaicError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError):
        raise unreadable from None
    if "~" not in bare:
        return None, list(sides.root)
    if not getattr(sides, "lhs", None):
        raise unreadable
    return list(sides.lhs), list(sides.rhs)


def _without_calls(text: str) -> str:
    """Return the text that stands outside the brackets of any function."""
    outside, depth = [], 0
    for piece in re.split(r"(\w\(|[()])", text):
        if piece.endswith("(") and (depth or len(piece) > 1):
            depth += 1
        elif depth:
            depth -= piece == ")"
        else:
            outside.append(piece)
    return "".join(outside)


def _check_token(source: Source, kind: str, token: str) -> None:
    if token == ".":
        raise source.error('"." is not allowed', "Name the columns, or use --label for all of them")
    if kind == "operator" and token in _WRITTEN_OUT:
        raise source.error(*_WRITTEN_OUT[token])
    if kind == "operator" and not re.fullmatch(r"[~:*]?[-+]*", token):
        raise source.error(f"{quoted(token)} is not allowed", _OPERATORS)
    if kind == "value" and token not in ("0", "1"):
        raise source.error(f"{quoted(token)} is not a term", _OPERATORS)


def _most_terms(root: Any) -> int:
    """Bound the number of terms before they are expanded, since a short formula can mean millions.

    A long sum is a tree too deep for recursion, so its nodes are listed and taken from the last.
    """
    nodes, most = [root], dict[int, int]()
    for node in nodes:
        nodes += getattr(node, "args", ())
    for node in reversed(nodes):
        sizes = [most[id(operand)] for operand in getattr(node, "args", ())]
        if len(sizes) == 2 and (symbol := node.operator.symbol) in (":", "*"):
            most[id(node)] = sizes[0] * sizes[1] + (sum(sizes) if symbol == "*" else 0)
        else:
            most[id(node)] = sum(sizes) or 1
    return most[id(root)]


def _spline(source: Source, call: ast.Call, kind: str) -> tuple[Expression, ...]:
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    listed = given.pop("knots", None)
    bounds = [given.pop(name, None) for name in ("lower_bound", "upper_bound")]
    degree = source.number(given.pop("degree")) if kind == "bs" and "degree" in given else 3
    if given or len(call.args) != 1 or not isinstance(listed, ast.List | ast.Tuple):
        raise source.error(
            f"{kind}() takes a column, its knots, and at most lower_bound, upper_bound"
            + (" and degree" if kind == "bs" else ""),
            f"Write it like {kind}(age, knots=[40, 55, 70]); knots cannot be taken from the rows",
        )
    inner = sorted(map(source.number, listed.elts))
    ends = [[] if bound is None else [source.number(bound)] for bound in bounds]
    if kind == "bs" and inner:  # the fit is the same wherever these lie
        reach = inner[-1] - inner[0] or max(abs(inner[0]), 1.0)
        ends = [ends[0] or [inner[0] - reach], ends[1] or [inner[-1] + reach]]
    knots, fewest = [*ends[0], *inner, *ends[1]], 2 if kind == "bs" else 3
    apart = all(1e-30 < high - low < 1e30 for low, high in itertools.pairwise(knots))
    if not (fewest <= len(knots) <= MOST_KNOTS and apart and degree in (1, 2, 3, 4, 5)):
        raise source.error(
            f"{source.shown(call)} has no basis",
            f"Give {fewest} to {MOST_KNOTS} different knots, counting any bounds, which must lie "
            "outside them" + ("; and a degree from 1 to 5" if kind == "bs" else ""),
        )
    x = source.of_columns(call.args[0])
    return b_splines(x, knots, int(degree)) if kind == "bs" else natural_splines(x, knots)
