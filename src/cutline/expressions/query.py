"""A whole query, rewritten so that Polars' SQL engine follows the conventions for SQL on rows."""

from contextlib import suppress

from sqlglot import TokenType, exp

from cutline.expressions.syntax import Node, SqlSyntaxError, parse_tree, polars_sql, tokens, with_chains_split


def conventional_query(text: str) -> tuple[str, set[str]]:
    """The query with chains split and true division, and the columns that it does arithmetic on."""
    tree = parse_tree(text)
    changed = with_chains_split(tree.copy())
    sums = changed.find_all(exp.Add, exp.Sub, exp.Mul, exp.Neg)
    operands = {column.name for node in sums for column in node.find_all(exp.Column)}
    for node in reversed(list(changed.find_all(exp.Div))):
        node.set("expression", _spread(node.right, node.left))
    return (text if changed == tree else polars_sql(changed)), operands


def _spread(divisor: Node, dividend: Node) -> Node:
    """The divisor as Float64, once for each row. Of a single one Polars would take the reciprocal."""
    zero = exp.Is(this=exp.paren(dividend), expression=exp.null())
    return exp.paren(exp.cast(divisor, "double") + exp.cast(zero, "double"))


def names_in(text: str) -> tuple[list[str], list[str]]:
    """A query's parameters, and the names that it uses without having made them with AS."""
    parameters: list[str] = []
    made: dict[str, bool] = {}
    with suppress(SqlSyntaxError):
        found = tokens(text)
        for before, token in zip([None, *found], found, strict=False):
            if token.token_type == TokenType.STRING:
                continue
            if before and before.text in ("$", ":") and before.end + 1 == token.start:
                parameters += [token.text] * token.text.isidentifier()
            elif token.text.startswith("$") and token.token_type == TokenType.VAR:
                parameters.append(token.text[1:])
            else:
                made.setdefault(token.text, before is not None and before.token_type == TokenType.ALIAS)
    return list(dict.fromkeys(parameters)), [name for name, is_made in made.items() if not is_made]
