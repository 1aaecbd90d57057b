"""Users' SQL, parsed by sqlglot and translated to a `Term`, or to a query for Polars.

Each translation follows the same conventions: `a < x < b` is a chain, and division is true division.

sqlglot would translate functions, types and typed constants into its own. So those tokens are marked before
parsing, which makes them plain names to it, and they come out again as they were typed.
"""

from dataclasses import replace
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, TypeAlias

import polars as pl
from sqlglot import Generator, Parser, Tokenizer, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

from cutline.errors import ArgumentError, first_line, listing, shortened
from cutline.expressions.terms import ALIAS, COLUMN, CONSTANT, MAX_DEPTH, OPAQUE, Term, placeholder, term_of
from cutline.spelling import is_command_line, spell_quoted

Node: TypeAlias = Any
Token: TypeAlias = Any

VERBATIM = "\ue000"  # The mark, a character from Unicode's private use area.
MAX_OPERATORS = 2_000
_DIALECT = "postgres"  # For its order of nulls, which Polars shares.
# Polars' operators that sqlglot's tokenizer splits, or takes for something else.
POLARS_OPERATORS = {
    "//": TokenType.DIV,
    "^@": TokenType.CARET_AT,
    "~": TokenType.RLIKE,
    "XOR": TokenType.CARET,
}
_RESERVED_BY_SQLGLOT = ("IF", "GLOB", "DIV")
_SPECIAL_FORMS = ("CAST", "TRY_CAST", "EXTRACT", "SUBSTRING", "TRIM", "POSITION", "OVERLAY", "CASE", "ANY")
PERIOD_UNITS = {
    "year": "1y",
    "quarter": "1q",
    "month": "1mo",
    "week": "1w",
    "day": "1d",
    "hour": "1h",
    "minute": "1m",
    "second": "1s",
}
_INTERVAL_UNITS = ("YEAR", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND")
COMPARING_NODES = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
ARITHMETIC_NODES = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_OPERATORS = {**ARITHMETIC_NODES, exp.And: "AND", exp.Or: "OR"}


class SqlSyntaxError(Exception):
    """The text is not SQL. The caller says which option it came from."""


# Parsing


def tokenize(text: str) -> list[Token]:
    """The words, constants and signs. A name in backticks is the same as one in double quotes."""
    try:
        # After a bracket, a first word such as `comment` does not start a statement.
        tokens = Tokenizer().tokenize(f"({text}")[1:]
    except SqlglotError:
        raise SqlSyntaxError("a quote or comment is not closed") from None
    for token in tokens:
        token.start -= 1
        token.end -= 1
    backticks = [
        token.start for token in tokens if token.token_type == TokenType.UNKNOWN and token.text == "`"
    ]
    if len(backticks) < 2:
        return tokens
    opening, closing = backticks[:2]
    return tokenize(f'{text[:opening]}"{text[opening + 1 : closing]}"{text[closing + 1 :]}')


def parse_tree(text: str) -> Node:
    """The syntax tree of a query, or of an expression in brackets."""
    text = _with_standard_operators(text)
    try:
        statements = Parser(dialect=_DIALECT).parse(_marked_tokens(text), text)
    except ParseError as error:
        place = error.errors[0].get("highlight") if error.errors else None
        raise SqlSyntaxError(f'it cannot be read at "{place}"' if place else first_line(error)) from None
    except RecursionError:
        raise SqlSyntaxError("its brackets are nested too deeply") from None
    trees = [tree for tree in statements if tree is not None]
    if len(trees) != 1:
        raise SqlSyntaxError("it is empty, or holds a semicolon")
    return trees[0]


def expression_tree(text: str) -> Node:
    """The syntax tree of one expression, with its chains of comparisons split."""
    return with_chains_split(parse_tree(f"({text}\n)").unnest())


def _with_standard_operators(text: str) -> str:
    """`<=>` and the arrows to a struct's field, in the spellings that both sqlglot and Polars know."""
    for token, following in reversed(list(pairwise(tokenize(text)))):
        sign = text[token.start : token.end + 1]
        if sign == "<=>":
            text = f"{text[: token.start]} IS NOT DISTINCT FROM {text[following.start :]}"
        elif sign in ("->", "->>") and following.token_type == TokenType.STRING:
            field = exp.to_identifier(following.text, quoted=True).sql()
            if sign == "->>":
                field += "::TEXT"
            text = f"{text[: token.start]}.{field}{text[following.end + 1 :]}"
    return text


def _marked_tokens(text: str) -> list[Token]:
    """The tokens, with those that sqlglot would misread merged and given another type."""
    tokens = tokenize(text)
    marked = []
    position = 0
    while position < len(tokens):
        token = tokens[position]
        token_type, length = _corrected_type(tokens, position) or (None, 1)
        if token_type is not None:
            typed = text[token.start : tokens[position + length - 1].end + 1]
            token.token_type = token_type
            token.text = VERBATIM + typed if token_type == TokenType.VAR else typed
        marked.append(token)
        position += length
    return marked


def _corrected_type(tokens: list[Token], position: int) -> tuple[TokenType, int] | None:
    """What the tokens from this position on should be taken for, and how many of them. `VAR` is verbatim."""
    token = tokens[position]
    kind = token.token_type
    word = token.text.upper()
    ahead = tokens[position + 1 : position + 4]
    before = tokens[position - 1].token_type if position else None
    after = ahead[0].token_type if ahead else None
    attached = _attached_texts(token, ahead)

    if kind in (TokenType.STRING, TokenType.IDENTIFIER) or before == TokenType.DOT:
        return None
    if attached and word + attached[0] in POLARS_OPERATORS and after != TokenType.STRING:
        return POLARS_OPERATORS[word + attached[0]], 2
    if word in POLARS_OPERATORS:
        return POLARS_OPERATORS[word], 1
    if attached and word in ("$", ":") and before != TokenType.L_BRACKET:  # A query's parameter.
        return TokenType.VAR, 2
    if kind == TokenType.VAR and after == TokenType.DOT and len(attached) > 1 and attached[1].isdecimal():
        has_ending = len(attached) > 2 and attached[2].startswith("_")  # f0.5_low, beside f0.5
        return TokenType.IDENTIFIER, 4 if has_ending else 3
    if after == TokenType.STRING and (kind in Parser.TYPE_TOKENS or word in ("INTERVAL", "X")):
        has_unit = len(ahead) > 1 and ahead[1].text.upper().removesuffix("S") in _INTERVAL_UNITS
        return TokenType.VAR, 3 if has_unit else 2  # A typed constant, such as DATE '2025-03-01'.
    if word == "EXCLUDE" and before == TokenType.STAR:
        return TokenType.EXCEPT, 1
    if kind == TokenType.NUMBER and before == TokenType.L_BRACKET:
        return TokenType.VAR, 1  # sqlglot shifts a list's positions for some dialects.
    is_named_case = word == "CASE" and all(later.token_type != TokenType.WHEN for later in tokens[position:])
    if word in _RESERVED_BY_SQLGLOT or is_named_case:
        return TokenType.VAR if after == TokenType.L_PAREN else TokenType.IDENTIFIER, 1
    if after == TokenType.L_PAREN:
        is_function = kind == TokenType.VAR and word not in _SPECIAL_FORMS
        return (TokenType.VAR, 1) if is_function else None
    if before == TokenType.ALIAS and ahead and "UNSIGNED" in (word, ahead[0].text.upper()):
        return TokenType.VAR, 1 if after == TokenType.R_PAREN else 2
    is_cast = before == TokenType.DCOLON or (before == TokenType.ALIAS and after == TokenType.R_PAREN)
    return (TokenType.VAR, 1) if is_cast and kind in Parser.TYPE_TOKENS else None


def _attached_texts(token: Token, ahead: list[Token]) -> list[str]:
    """The texts of the tokens that follow this one with no space between."""
    texts = []
    for previous, following in pairwise([token, *ahead]):
        if following.start > previous.end + 1:
            break
        texts.append(following.text)
    return texts


def with_chains_split(tree: Node) -> Node:
    """The tree with `a < x < b` as `a < x AND x < b`. SQL engines would compare `a < x`, a truth, with b."""
    holder = exp.Tuple(expressions=[tree])  # Only a node with a parent can be replaced.
    for node in reversed(list(holder.walk())):
        if type(node) not in COMPARING_NODES or type(node.parent) in COMPARING_NODES:
            continue
        sides, signs = _chain(node)
        if len(signs) == 1 or _compares_a_truth(sides, signs):
            continue
        links = []
        for sign, (left, right) in zip(signs, pairwise(sides), strict=True):
            links.append(sign(this=left.copy(), expression=right.copy()))
        node.replace(exp.Paren(this=exp.and_(*links, copy=False)))
    return holder.expressions[0].pop()


def _chain(node: Node) -> tuple[list[Node], list[Any]]:
    """The sides of a run of comparisons, and the types of the comparisons between them."""
    if type(node) not in COMPARING_NODES:
        return [node], []
    left_sides, left_signs = _chain(node.left)
    right_sides, right_signs = _chain(node.right)
    return left_sides + right_sides, [*left_signs, type(node), *right_signs]


def _compares_a_truth(sides: list[Node], signs: list[Any]) -> bool:
    """As in `a > b = TRUE` and `score > 0.5 = label`, which make no sense as chains."""
    if len(signs) != 2 or signs[1] not in (exp.EQ, exp.NEQ):
        return False
    return isinstance(sides[2], exp.Boolean) or sides[1].is_number or sides[1].is_string


# To text for Polars' SQL engine


def polars_sql(tree: Node) -> str:
    """The tree as text for Polars."""
    holder = exp.Tuple(expressions=[tree.copy()])
    for node in reversed(list(holder.walk())):
        node.replace(_in_polars_spelling(node))
    generator = Generator(dialect=_DIALECT, comments=False, normalize_functions=False)
    return generator.generate(holder.expressions[0], copy=False).replace(VERBATIM, "")


def truncation(node: Node) -> tuple[str, Node] | None:
    """The unit and the time in a call of `date_trunc`."""
    if not isinstance(node, exp.Anonymous) or node.name.removeprefix(VERBATIM).lower() != "date_trunc":
        return None
    arguments = node.expressions
    unit = (
        arguments[0].name.lower().removesuffix("s") if len(arguments) == 2 and arguments[0].is_string else ""
    )
    if unit not in PERIOD_UNITS:
        raise ArgumentError(
            f"date_trunc takes a unit and a time, as in date_trunc('month', day). The units are "
            f"{listing(PERIOD_UNITS)}."
        )
    return unit, arguments[1]


def _truncated(unit: str, time: Node) -> Node:
    """`date_trunc`, which Polars' SQL lacks.

    Days and longer periods give dates, and weeks start on Monday.
    """

    def before(day: str, days: str) -> str:
        return f"CAST(CAST({day} AS INTEGER) - CAST({days} AS INTEGER) AS DATE)"

    def start(day: str, part: str) -> str:
        return before(day, f"date_part('{part}', {day}) - 1")

    day = "CAST(strftime(t, '%F') AS DATE)"  # A plain cast would take a zoned time's date in UTC.
    month = start(day, "day")
    texts = {
        "year": start(day, "doy"),
        "quarter": start(before(month, f"28 * ((date_part('month', {day}) - 1) % 3)"), "day"),
        "month": month,
        "week": start(day, "isodow"),
        "day": day,
    }
    for name, pattern in (("hour", "%H:00:00"), ("minute", "%H:%M:00"), ("second", "%H:%M:%S")):
        texts[name] = f"CAST(strftime(t, '%FT{pattern}') AS TIMESTAMP)"
    holder = exp.Tuple(expressions=[parse_tree(f"({texts[unit]})")])
    for column in [column for column in holder.find_all(exp.Column) if column.name == "t"]:
        column.replace(exp.paren(time))
    return holder.expressions[0]


def _in_polars_spelling(node: Node) -> Node:
    if call := truncation(node):
        return _truncated(*call)
    if isinstance(node, exp.RegexpILike):
        return exp.RegexpLike(this=node.this, expression=node.expression, flag=exp.convert("i"))
    if isinstance(node, exp.Array):
        return exp.Bracket(this=exp.var("ARRAY"), expressions=node.expressions)
    if isinstance(node, exp.StrPosition):
        return exp.Anonymous(this="STRPOS", expressions=[node.this, node.args["substr"]])
    if isinstance(node, exp.Trim) and node.expression and node.args.get("position") in ("BOTH", None):
        trimmed = exp.Anonymous(this="RTRIM", expressions=[node.this, node.expression.copy()])
        return exp.Anonymous(this="LTRIM", expressions=[trimmed, node.expression])
    if isinstance(node, exp.IntDiv):
        return exp.Anonymous(this="DIV", expressions=[node.left, node.right])
    if isinstance(node, exp.BitwiseXor):
        return exp.Anonymous(this="BIT_XOR", expressions=[node.left, node.right])
    return node


def query_for_polars(text: str) -> tuple[str, set[str]]:
    """A whole query under the conventions, and the columns that it adds, subtracts or multiplies."""
    original = parse_tree(text)
    tree = with_chains_split(original.copy())
    operands: set[str] = set()
    for node in tree.find_all(exp.Add, exp.Sub, exp.Mul, exp.Neg):
        operands.update(column.name for column in node.find_all(exp.Column))
    for division in reversed(list(tree.find_all(exp.Div))):
        # Given a single divisor, Polars would multiply by its reciprocal. This sum has a value for each row.
        zero = exp.Is(this=exp.paren(division.left), expression=exp.null())
        division.set("expression", exp.paren(exp.cast(division.right, "double") + exp.cast(zero, "double")))
    for select in tree.find_all(exp.Select):
        for output in select.expressions:
            if _counts_rows(output):
                output.replace(exp.alias_(output.copy(), "count", quoted=True))
    is_as_typed = tree == original and not any(map(truncation, tree.walk()))
    return (text if is_as_typed else polars_sql(tree)), operands


def _counts_rows(output: Node) -> bool:
    """Whether it has no name, and starts with `count(*)` or `count(1)`, which Polars would call `len`."""
    node = output
    while isinstance(node, exp.Binary | exp.Paren | exp.Filter | exp.Window | exp.Cast):
        node = node.this
    is_count = isinstance(node, exp.Anonymous) and node.name.removeprefix(VERBATIM).lower() == "count"
    return is_count and not any(map(is_column, node.walk()))


# To a term. Operators are Cutline's own, and functions are looked up in Polars' SQL.


@lru_cache(256)
def term_of_sql(text: str, option: str) -> Term:
    """One expression, perhaps named with AS."""
    try:
        tree = expression_tree(text)
        if not isinstance(tree, exp.Condition | exp.Alias | exp.Paren | exp.AtTimeZone | exp.Filter):
            raise SqlSyntaxError("it is a list or a query")
        operator_count = len(list(tree.find_all(exp.Binary, exp.Func)))
        if isinstance(tree, exp.Alias) and tokenize(text)[-2].token_type != TokenType.ALIAS:
            # SQL reads the mistyped name `fraud flag` as the column `fraud` under another name.
            problem = "is not a SQL expression. To name a result, use AS."
        elif operator_count > MAX_OPERATORS:
            problem = (
                f"has {operator_count:,} operators, more than the limit of {MAX_OPERATORS:,}. "
                "For a list of values, use IN (…)."
            )
        else:
            return _term(tree, 0)
    except (SqlSyntaxError, pl.exceptions.PolarsError) as error:
        problem = f"is not a SQL expression: {first_line(error)}."
    # Escaping for a shell would make faulty SQL harder to read.
    subject = f'{option} "{shortened(text)}"' if is_command_line() else spell_quoted(option, shortened(text))
    raise ArgumentError(f"{subject} {problem}")


def _term(node: Node, depth: int) -> Term:
    if depth > MAX_DEPTH:
        raise SqlSyntaxError(f"it is nested more than the limit of {MAX_DEPTH} deep")

    def operation(operator: str, *operands: Node, value: object = None) -> Term:
        terms = [_term(operand, depth + 1) for operand in operands]
        return Term(operator, tuple(terms), value, _arithmetic_template(operator), from_sql=True)

    node = node.unnest()
    number = number_in(node)
    if number is not None:
        return Term.constant(number)
    if node.is_string:
        return Term.constant(node.this)
    if isinstance(node, exp.Alias):
        return operation(ALIAS, node.this, value=node.alias.removeprefix(VERBATIM))
    if is_column(node):
        term = Term.column(node.parts[0].name)
        for field in node.parts[1:]:
            term = Term("field", (term,), field.name, from_sql=True)
        return term
    if isinstance(node, exp.Dot):
        return operation("field", node.this, value=node.expression.name)
    if isinstance(node, exp.Bracket) and len(node.expressions) == 1:
        index = node.expressions[0]
        if index.is_string:
            return operation("field", node.this, value=index.this)
        return operation("item", node.this, index)
    if isinstance(node, exp.AtTimeZone) and node.args["zone"].is_string:
        return operation("time zone", node.this, value=node.args["zone"].this)
    if isinstance(node, exp.Neg):
        return operation("*", exp.convert(-1), node.this)
    if isinstance(node, exp.Case):
        return operation("CASE", *_case_operands(node))
    if call := truncation(node):
        unit, time = call
        start = pl.col(placeholder(0)).dt.truncate(PERIOD_UNITS[unit])
        is_within_day = unit in ("hour", "minute", "second")
        template = start if is_within_day else start.dt.date()
        return Term("as time", (_term(time, depth + 1),), template=template, from_sql=True)
    sign = _plain_operator(node)
    if sign is not None:
        return operation(sign, *_binary_operands(node))
    return _function_call(node, depth)


def number_in(node: Node) -> int | float | None:
    """The value of a number such as `3` or `-0.5`."""
    if not node.is_number:
        return None
    is_negated = isinstance(node, exp.Neg)
    literal = node.this.unnest() if is_negated else node
    if not isinstance(literal, exp.Literal):
        return None
    digits = literal.this
    value = int(digits) if digits.isdecimal() and len(digits) < 39 else float(digits)  # Int128 holds 38.
    return -value if is_negated else value


def is_column(node: Node) -> bool:
    return isinstance(node, exp.Column) and not node.name.startswith(VERBATIM)


def _case_operands(case: Node) -> list[Node]:
    """Each test followed by its value, and then the ELSE."""
    operands = []
    for branch in case.args["ifs"]:
        test = case.this.eq(branch.this) if case.this else branch.this
        operands += [test, branch.args["true"]]
    return [*operands, case.args.get("default") or exp.null()]


def _plain_operator(node: Node) -> str | None:
    """The sign of a binary operator. To Polars, `+ INTERVAL '1 month'` and `= ANY (…)` are functions."""
    sign = COMPARING_NODES.get(type(node)) or _OPERATORS.get(type(node))
    if sign is None or isinstance(node.right, exp.Any | exp.All):
        return None
    if isinstance(node.right, exp.Column) and node.right.name.upper().startswith(VERBATIM + "INTERVAL"):
        return None
    return sign


def _binary_operands(node: Node) -> list[Node]:
    """The operands of a binary operator. A run of `+`, AND or OR is flattened, so that it can be long."""
    operands = [node.right]
    if isinstance(node, exp.Add | exp.And | exp.Or):
        while type(node.left) is type(node) and _plain_operator(node.left):
            node = node.left
            operands.append(node.right)
    return [node.left, *reversed(operands)]


@cache
def _arithmetic_template(sign: str) -> pl.Expr | None:
    """Polars' own operator, for arithmetic on what is not a number, such as two dates."""
    if sign not in ARITHMETIC_NODES.values():
        return None
    return pl.sql_expr(f'"{placeholder(0)}" {sign} "{placeholder(1)}"')


def _function_call(call: Node, depth: int) -> Term:
    """Polars reads the call, with a placeholder for each argument that is not a plain constant."""
    arguments: dict[str, Term] = {}

    def with_placeholder(node: Node) -> Node:
        if node.parent is None:
            return node
        is_fraction = isinstance(node, exp.Literal) and node.is_number and not node.this.isdecimal()
        # With no exponent it would be a Decimal. In a list, Polars compares it in the column's own type.
        if is_fraction and not isinstance(call, exp.In):
            return exp.Literal.number(f"{float(node.this):.17e}")
        if not _is_computed_argument(node):
            return node
        name = placeholder(len(arguments))
        arguments[name] = _term(node, depth + 1)
        return exp.column(name, quoted=True)

    def with_arguments(term: Term) -> Term:
        if term.operator == COLUMN:
            return arguments[term.value]
        if term.operator == CONSTANT:
            return term
        if term.operator == ALIAS:
            return with_arguments(term.bare)
        if term.operator == OPAQUE:
            return Term("call", tuple(arguments.values()), template=term.template, from_sql=True)
        return replace(term, operands=tuple(map(with_arguments, term.operands)), from_sql=True)

    return with_arguments(term_of(pl.sql_expr(polars_sql(call.transform(with_placeholder)))))


def _is_computed_argument(node: Node) -> bool:
    """Whether a part of a call is an expression of its own that reads a column or does arithmetic."""
    if isinstance(node, exp.Order | exp.Ordered | exp.Distinct | exp.Where | exp.Any | exp.All):
        return False
    if node.arg_key == "this" and isinstance(node.parent, exp.Window | exp.Filter | exp.Escape):
        return False  # It is the function itself, as in `avg(x) OVER (…)`.
    return type(node) in _OPERATORS or any(map(is_column, node.walk()))
