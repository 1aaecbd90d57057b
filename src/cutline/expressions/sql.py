"""A SQL expression as a `Term`. Operators are Cutline's own; functions are looked up in Polars' SQL."""

from dataclasses import replace
from functools import cache, lru_cache

import polars as pl
from sqlglot import TokenType, exp

from cutline.errors import ArgumentError, first_line, shortened
from cutline.expressions.polars_tree import term_of
from cutline.expressions.syntax import (
    SIGNS,
    VERBATIM,
    Node,
    SqlSyntaxError,
    parse_tree,
    polars_sql,
    tokens,
    with_chains_split,
)
from cutline.expressions.terms import ALIAS, COLUMN, CONSTANT, MAX_DEPTH, OPAQUE, Term, placeholder

MAX_OPERATORS = 2_000
_OPERATORS = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.And: "AND",
    exp.Or: "OR",
}
_FLATTENED = (exp.Add, exp.And, exp.Or)


@lru_cache(256)
def parse_sql(text: str, option: str) -> Term:
    """One expression, perhaps named with AS."""
    subject = f'{option} "{shortened(text)}"'
    try:
        tree = with_chains_split(parse_tree(f"({text}\n)").unnest())
        if not isinstance(tree, exp.Condition | exp.Alias | exp.Paren | exp.AtTimeZone | exp.Filter):
            raise SqlSyntaxError("it is a list or a query")
        # SQL reads the mistyped name `fraud flag` as the column `fraud` under another name.
        if isinstance(tree, exp.Alias) and tokens(text)[-2].token_type != TokenType.ALIAS:
            raise ArgumentError(f"{subject} is not a SQL expression. To name a result, use AS.")
        if (size := sum(1 for _ in tree.find_all(exp.Binary, exp.Func))) > MAX_OPERATORS:
            raise ArgumentError(
                f"{subject} has {size:,} operators, more than the limit of {MAX_OPERATORS:,}. "
                "For a list of values, use IN (…)."
            )
        return _term(tree, 0)
    except (SqlSyntaxError, pl.exceptions.PolarsError) as error:
        raise ArgumentError(f"{subject} is not a SQL expression: {first_line(error)}.") from None


def _term(node: Node, depth: int) -> Term:
    if depth > MAX_DEPTH:
        raise SqlSyntaxError(f"it is nested more than the limit of {MAX_DEPTH} deep")

    def made(operator: str, *operands: Node, value: object = None) -> Term:
        terms = tuple([_term(operand, depth + 1) for operand in operands])
        return Term(operator, terms, value, _template(operator), from_sql=True)

    node = node.unnest()
    if node.is_number and isinstance(number := node.this if node.is_leaf() else node.this.unnest().this, str):
        value = int(number) if number.isdecimal() and len(number) < 39 else float(number)
        return Term.constant(value if node.is_leaf() else -value)
    if node.is_string:
        return Term.constant(node.this)
    if isinstance(node, exp.Alias):
        return made(ALIAS, node.this, value=node.alias.removeprefix(VERBATIM))
    if _is_column(node):
        term = Term.column(node.parts[0].name)
        for part in node.parts[1:]:
            term = Term("field", (term,), part.name, from_sql=True)
        return term
    if isinstance(node, exp.Dot):
        return made("field", node.this, value=node.expression.name)
    if isinstance(node, exp.Bracket) and len(node.expressions) == 1:
        index = node.expressions[0]
        if index.is_string:
            return made("field", node.this, value=index.this)
        return made("item", node.this, index)
    if isinstance(node, exp.AtTimeZone) and node.args["zone"].is_string:
        return made("time zone", node.this, value=node.args["zone"].this)
    if isinstance(node, exp.Neg):
        return made("*", exp.convert(-1), node.this)
    if isinstance(node, exp.Case):
        subject, pairs = node.this, [(when.this, when.args["true"]) for when in node.args["ifs"]]
        branches = [side for test, then in pairs for side in (subject.eq(test) if subject else test, then)]
        return made("CASE", *branches, node.args.get("default") or exp.null())
    if (sign := SIGNS.get(type(node)) or _OPERATORS.get(type(node))) and not _is_function(node):
        operands = [node.right]
        while isinstance(node, _FLATTENED) and type(node.left) is type(node) and not _is_function(node.left):
            node = node.left
            operands.append(node.right)
        return made(sign, node.left, *reversed(operands))
    return _call(node, depth)


def _call(node: Node, depth: int) -> Term:
    """Polars reads the function, with a placeholder for each argument that is not a plain constant."""
    arguments: dict[str, Term] = {}

    def hollowed(part: Node) -> Node:
        if part.parent is None:
            return part
        is_listed = isinstance(node, exp.In)  # Polars compares a list's numbers in the column's own type.
        if isinstance(part, exp.Literal) and part.is_number and not is_listed and not part.this.isdecimal():
            return exp.Literal.number(f"{float(part.this):.17e}")  # With no exponent it would be a Decimal.
        is_clause = isinstance(part, exp.Order | exp.Ordered | exp.Distinct | exp.Where | exp.Any | exp.All)
        is_windowed = part.arg_key == "this" and isinstance(part.parent, exp.Window | exp.Filter | exp.Escape)
        computed = any(map(_is_column, part.walk())) or type(part) in _OPERATORS
        if is_clause or is_windowed or not computed:
            return part
        arguments[name := placeholder(len(arguments))] = _term(part, depth + 1)
        return exp.column(name, quoted=True)

    def grafted(term: Term) -> Term:
        if term.operator == COLUMN:
            return arguments[term.value]
        if term.operator == OPAQUE:
            return Term("call", tuple(arguments.values()), template=term.template, from_sql=True)
        if term.operator in (ALIAS, CONSTANT):
            return grafted(term.bare) if term.alias else term
        return replace(term, operands=tuple(map(grafted, term.operands)), from_sql=True)

    return grafted(term_of(pl.sql_expr(polars_sql(node.transform(hollowed)))))


def _is_column(node: Node) -> bool:
    return isinstance(node, exp.Column) and not node.name.startswith(VERBATIM)


def _is_function(node: Node) -> bool:
    """To Polars, `+ INTERVAL '1 month'` and `= ANY (…)` are not plain operators."""
    is_interval = isinstance(node.right, exp.Column) and node.right.name.upper().startswith(
        VERBATIM + "INTERVAL"
    )
    return is_interval or isinstance(node.right, exp.Any | exp.All)


@cache
def _template(operator: str) -> pl.Expr | None:
    """For arithmetic on what is not a number, such as two dates."""
    is_arithmetic = operator in ("+", "-", "*", "/", "%")
    return pl.sql_expr(f'"{placeholder(0)}" {operator} "{placeholder(1)}"') if is_arithmetic else None
