"""SQL text to sqlglot's syntax tree, and back to text that Polars reads.

sqlglot would translate functions, types and typed constants into its own. So those tokens are marked before
parsing, which makes them plain names to it, and they come out again as they were typed.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any, TypeAlias

from sqlglot import Generator, Parser, Tokenizer, TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

from cutline.errors import first_line

Node: TypeAlias = Any
Token: TypeAlias = Any

VERBATIM = "\ue000"
SIGNS = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_DIALECT = "postgres"  # For its order of nulls, which Polars shares.
_OWN_SYNTAX = ("CAST", "TRY_CAST", "EXTRACT", "SUBSTRING", "TRIM", "POSITION", "OVERLAY", "CASE", "ANY")
_UNITS = ("YEAR", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND")
# Polars' operators that sqlglot's tokenizer splits, or takes for something else.
_OPERATORS = {"//": TokenType.DIV, "^@": TokenType.CARET_AT, "~": TokenType.RLIKE, "XOR": TokenType.CARET}
_RESERVED = ("IF", "GLOB", "DIV")  # By sqlglot, and not by Polars.


class SqlSyntaxError(Exception):
    """The text is not SQL. The caller says which option it came from."""


def tokens(text: str) -> list[Token]:
    """The words, constants and signs. A name in backticks is the same as one in double quotes."""
    try:
        # After a bracket, a first word such as `comment` does not start a statement.
        found = Tokenizer().tokenize(f"({text}")[1:]
    except SqlglotError:
        raise SqlSyntaxError("a quote or comment is not closed") from None
    for token in found:
        token.start, token.end = token.start - 1, token.end - 1
    ticks = [token.start for token in found if token.token_type == TokenType.UNKNOWN and token.text == "`"]
    if len(ticks) < 2:
        return found
    first, last = ticks[:2]
    return tokens(f'{text[:first]}"{text[first + 1 : last]}"{text[last + 1 :]}')


def split_list(text: str) -> list[str]:
    """The pieces between the commas that stand outside quotes and brackets."""
    opening, closing = (TokenType.L_PAREN, TokenType.L_BRACKET), (TokenType.R_PAREN, TokenType.R_BRACKET)
    depth, cuts = 0, [-1]
    try:
        for token in tokens(text):
            depth += (token.token_type in opening) - (token.token_type in closing)
            cuts += [token.start] if token.token_type == TokenType.COMMA and not depth else []
    except SqlSyntaxError:  # Names such as `owner's age`.
        return text.split(",")
    return [text[start + 1 : end] for start, end in pairwise([*cuts, len(text)])]


def without_alias(text: str) -> str:
    """An expression without a final `AS name`."""
    with suppress(SqlSyntaxError):
        if len(found := tokens(text)) > 2 and found[-2].token_type == TokenType.ALIAS:
            return text[: found[-2].start].strip()
    return text


def with_calls_quoted(text: str, names: tuple[str, ...]) -> str:
    """The text with a call such as `partial_auc(0.2)`, and any ending such as `_low`, as one quoted name."""
    with suppress(SqlSyntaxError):
        found = tokens(text)
        for at in reversed(range(len(found) - 1)):
            name, rest = found[at], found[at + 1 :]
            closing = next((k for k, token in enumerate(rest) if token.token_type == TokenType.R_PAREN), None)
            if name.text.lower().endswith(names) and rest[0].token_type == TokenType.L_PAREN and closing:
                last = rest[closing + (text[rest[closing].end + 1 :][:1] == "_")]
                text = f'{text[: name.start]}"{text[name.start : last.end + 1]}"{text[last.end + 1 :]}'
    return text


def identifier(name: str) -> str:
    """A column's name, in quotes unless it is a plain word."""
    is_plain = name.isascii() and name.isidentifier() and tokens(name)[0].token_type == TokenType.VAR
    is_plain = is_plain and name.upper() not in (*_OPERATORS, *Parser.NO_PAREN_FUNCTION_PARSERS)
    return name if is_plain else exp.to_identifier(name, quoted=True).sql()


def parse_tree(text: str) -> Node:
    """A query, or an expression in brackets."""
    text = _respelled(text)
    try:
        found = Parser(dialect=_DIALECT).parse(list(_marked(tokens(text), text)), text)
    except ParseError as error:
        near = error.errors[0].get("highlight") if error.errors else None
        raise SqlSyntaxError(f'it cannot be read at "{near}"' if near else first_line(error)) from None
    except RecursionError:
        raise SqlSyntaxError("its brackets are nested too deeply") from None
    if len(found := [tree for tree in found if tree is not None]) != 1:
        raise SqlSyntaxError("it is empty, or holds a semicolon")
    return found[0]


def polars_sql(tree: Node) -> str:
    """The tree as text for Polars' SQL engine."""

    def spelled(node: Node) -> Node:
        if isinstance(node, exp.RegexpILike):
            return exp.RegexpLike(this=node.this, expression=node.expression, flag=exp.convert("i"))
        if isinstance(node, exp.Array):
            return exp.Bracket(this=exp.var("ARRAY"), expressions=node.expressions)
        if isinstance(node, exp.StrPosition):
            return exp.Anonymous(this="STRPOS", expressions=[node.this, node.args["substr"]])
        if isinstance(node, exp.Trim) and node.expression and node.args.get("position") in ("BOTH", None):
            inner = exp.Anonymous(this="RTRIM", expressions=[node.this, node.expression.copy()])
            return exp.Anonymous(this="LTRIM", expressions=[inner, node.expression])
        name = {exp.IntDiv: "DIV", exp.BitwiseXor: "BIT_XOR"}.get(type(node))
        return exp.Anonymous(this=name, expressions=[node.left, node.right]) if name else node

    for node in reversed(list((holder := exp.Tuple(expressions=[tree.copy()])).walk())):
        node.replace(spelled(node))
    generator = Generator(dialect=_DIALECT, comments=False, normalize_functions=False)
    return generator.generate(holder.expressions[0], copy=False).replace(VERBATIM, "")


def _respelled(text: str) -> str:
    """`<=>` and the arrows to a struct's field, in the spellings that both sqlglot and Polars know."""
    for token, after in reversed(list(pairwise(tokens(text)))):
        sign = text[token.start : token.end + 1]
        if sign == "<=>":
            text = f"{text[: token.start]} IS NOT DISTINCT FROM {text[after.start :]}"
        elif sign in ("->", "->>") and after.token_type == TokenType.STRING:
            field = exp.to_identifier(after.text, quoted=True).sql() + "::TEXT" * (sign == "->>")
            text = f"{text[: token.start]}.{field}{text[after.end + 1 :]}"
    return text


def _marked(found: list[Token], text: str) -> Iterator[Token]:
    at = 0
    while at < len(found):
        kind, size = _retyped(found, at)
        first, last = found[at], found[at + size - 1]
        if kind is not None:
            words = text[first.start : last.end + 1]
            first.token_type, first.text = kind, VERBATIM + words if kind == TokenType.VAR else words
        yield first
        at += size


def _retyped(found: list[Token], at: int) -> tuple[TokenType | None, int]:
    """What the tokens from this one on should be taken for, and how many of them."""
    token, ahead = found[at], found[at + 1 : at + 4]
    kind, word = token.token_type, token.text.upper()
    before, after = found[at - 1].token_type if at else None, ahead[0].token_type if ahead else None
    gaps = [b.start > a.end + 1 for a, b in pairwise([token, *ahead])]
    joined = [token, *ahead][: [*gaps, True].index(True) + 1]  # With no space between them.
    if kind in (TokenType.STRING, TokenType.IDENTIFIER) or before == TokenType.DOT:
        return None, 1
    if len(joined) > 1 and (pair := word + joined[1].text) in _OPERATORS and after != TokenType.STRING:
        return _OPERATORS[pair], 2
    if word in _OPERATORS:
        return _OPERATORS[word], 1
    if len(joined) > 1 and word in ("$", ":") and before != TokenType.L_BRACKET:
        return TokenType.VAR, 2  # A query's parameter.
    if kind == TokenType.VAR and after == TokenType.DOT and len(joined) > 2 and joined[2].text.isdecimal():
        return TokenType.IDENTIFIER, 3 + (len(joined) > 3 and joined[3].text[0] == "_")  # f0.5, f0.5_low
    if after == TokenType.STRING and (kind in Parser.TYPE_TOKENS or word in ("INTERVAL", "X")):
        return TokenType.VAR, 2 + (len(ahead) > 1 and ahead[1].text.upper().removesuffix("S") in _UNITS)
    if word == "EXCLUDE" and before == TokenType.STAR:
        return TokenType.EXCEPT, 1
    if kind == TokenType.NUMBER and before == TokenType.L_BRACKET:
        return TokenType.VAR, 1  # sqlglot shifts a list's positions for some dialects.
    if word in _RESERVED or (word == "CASE" and all(t.token_type != TokenType.WHEN for t in found[at:])):
        return TokenType.VAR if after == TokenType.L_PAREN else TokenType.IDENTIFIER, 1
    if after == TokenType.L_PAREN:
        return TokenType.VAR if kind == TokenType.VAR and word not in _OWN_SYNTAX else None, 1
    if before == TokenType.ALIAS and ahead and "UNSIGNED" in (word, ahead[0].text.upper()):
        return TokenType.VAR, 1 + (after != TokenType.R_PAREN)
    is_cast = before == TokenType.DCOLON or (before == TokenType.ALIAS and after == TokenType.R_PAREN)
    return TokenType.VAR if is_cast and kind in Parser.TYPE_TOKENS else None, 1


def with_chains_split(tree: Node) -> Node:
    """The tree with `a < x < b` as `a < x AND x < b`. SQL engines would compare `a < x`, a truth, with b."""
    holder = exp.Tuple(expressions=[tree])
    for node in reversed(list(holder.walk())):
        if type(node) in SIGNS and type(node.parent) not in SIGNS:
            sides, signs = _chain(node)
            if len(signs) > 1 and not _compares_a_truth(sides, signs):
                links = [
                    s(this=a.copy(), expression=b.copy())
                    for s, (a, b) in zip(signs, pairwise(sides), strict=True)
                ]
                node.replace(exp.Paren(this=exp.and_(*links, copy=False)))
    return holder.expressions[0].pop()


def _chain(node: Node) -> tuple[list[Node], list[Any]]:
    if type(node) not in SIGNS:
        return [node], []
    (left, before), (right, after) = _chain(node.left), _chain(node.right)
    return left + right, [*before, type(node), *after]


def _compares_a_truth(sides: list[Node], signs: list[Any]) -> bool:
    """As in `a > b = TRUE` and `score > 0.5 = label`, which make no sense as chains."""
    if len(signs) != 2 or signs[1] not in (exp.EQ, exp.NEQ):
        return False
    return isinstance(sides[2], exp.Boolean) or sides[1].is_number or sides[1].is_string
