"""Reading arithmetic. Python's parser gives a tree, of which only the listed nodes are taken."""

import ast
import re
import warnings

from unpooled.errors import InputError
from unpooled.formula.nodes import Constant, Expression, Operation, Operator, Variable, columns_in
from unpooled.text import quoted

LONGEST, DEEPEST = 4000, 60

_OPERATORS: dict[type[ast.operator], Operator] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**",
}  # fmt: skip
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`|\^""")
_ALIAS = re.compile(r"\b_quoted(\d+)_\b")


class Source:
    """The text of one option, with a plain alias for each name in back-quotes."""

    def __init__(self, text: str, flag: str) -> None:
        self.flag, self._given = flag, text
        self._names: list[str] = []
        if len(text) > LONGEST:
            raise self.error(f"it is over {LONGEST:,} characters long", "Use fewer terms")
        if "\0" in text or _ALIAS.search(text):
            raise self.error("it cannot be read", "Type it again")
        self.text = " ".join(_QUOTED.sub(self._replace, text).splitlines()).strip()

    def error(self, fault: str, cure: str) -> InputError:
        return InputError(f"{self.flag} {quoted(self._given, 200)}: {fault}. {cure}.")

    def named(self, text: str) -> str:
        """With the names put back."""
        return _ALIAS.sub(lambda match: self._names[int(match[1])], text)

    def shown(self, node: ast.expr) -> str:
        return quoted(self.named(ast.unparse(node)))

    def tree(self, text: str) -> ast.expr:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.error(
                f"{quoted(self.named(text))} cannot be read",
                "Check its brackets and quotes, compare with ==, and put an odd name in "
                "back-quotes, as in `body mass`",
            ) from None
        layer: list[ast.AST] = [tree]
        for _ in range(DEEPEST):
            layer = [child for node in layer for child in ast.iter_child_nodes(node)]
        if layer:
            raise self.error("it is nested too deeply", "Work the value out in the table")
        return tree

    def arithmetic(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name():
                return Variable(self.named(node.id))
            case ast.Constant(value=int() | float()):
                return Constant(self.number(node))
            case ast.UnaryOp(op=ast.UAdd()):
                return self.arithmetic(node.operand)
            case ast.UnaryOp(op=ast.USub()):
                return Operation("-", (Constant(0.0), self.arithmetic(node.operand)))
            case ast.BinOp() if type(node.op) in _OPERATORS:
                operands = self.arithmetic(node.left), self.arithmetic(node.right)
                return Operation(_OPERATORS[type(node.op)], operands)
            case ast.Call(func=ast.Name(id="log" | "sqrt" | "I" as name), args=[one], keywords=[]):
                inner = self.arithmetic(one)
                if name == "I":
                    return inner
                return Operation("log" if name == "log" else "sqrt", (inner,))
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()) | ast.UnaryOp(op=ast.Invert()):
                raise self.error("& | and ~ are not allowed", 'Write "and", "or" and "not"')
            case ast.IfExp() | ast.Call(func=ast.Name(id="ifelse" | "if_else")):
                raise self.error(
                    f"{self.shown(node)} is not allowed",
                    "In I() or a derived column, a comparison counts as 1 or 0, as in "
                    "(age > 65) * (age - 65); for levels, use cut() or recode()",
                )
            case ast.Attribute():
                raise self.error(
                    f"{self.shown(node)} is not allowed",
                    "If it is a column, put its name in back-quotes, as in `meal.cal`",
                )
        raise self.error(
            f"{self.shown(node)} is not allowed here",
            "Use columns, numbers, + - * / **, log() and sqrt(), or work it out in the table",
        )

    def of_columns(self, node: ast.expr) -> Expression:
        if not columns_in(expression := self.arithmetic(node)):
            raise self.error(f"{self.shown(node)} names no column", "Leave it out")
        return expression

    def number(self, node: ast.expr) -> float:
        match node:
            case ast.UnaryOp(op=ast.USub()):
                return -self.number(node.operand)
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e300:
                return float(value)
        raise self.error(f"{self.shown(node)} stands where a number must", "Give a number")

    def _replace(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return "**" if match[0] == "^" else match[0]
        if match[1] not in self._names:
            self._names.append(match[1])
        return f" _quoted{self._names.index(match[1])}_ "


def parse_offset(text: str) -> Expression:
    source = Source(text, "--offset")
    if re.fullmatch(r"[^\W\d][\w.]*", source.text):  # as in a formula, a bare name may hold dots
        return Variable(source.named(source.text))
    return source.of_columns(source.tree(source.text))
