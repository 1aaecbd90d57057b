"""A user's expression for a database, rewritten to give there what it gives on rows here.

The table's types are unknown, so the rewritten expression asks the database for them.
"""

from sqlglot import exp, parse_one
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from cutline.expressions.syntax import SIGNS, Node, with_chains_split

_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)


def template(text: str, **nodes: Node) -> Node:
    """Our own SQL, with `:name` standing for a node."""
    return exp.replace_placeholders(parse_one(text), **nodes)


def type_of(node: Node, dialect: str) -> Node:
    """The name of the value's type, in lower case."""
    function = exp.Anonymous(
        this="PG_TYPEOF" if dialect == "postgres" else "TYPEOF", expressions=[node.copy()]
    )
    return template("LOWER(CAST(:kind AS TEXT))", kind=function)


def as_number(node: Node, dialect: str) -> Node:
    """In Float64, with NaN as null. PostgreSQL casts a Boolean only through text."""
    return template(
        """CASE WHEN :kind = 'boolean' THEN CASE CAST(:x AS TEXT) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END
            WHEN :kind = 'real' THEN NULLIF(CAST(CAST(CAST(:x AS TEXT) AS FLOAT) AS DOUBLE), :nan)
            ELSE NULLIF(CAST(CAST(:x AS TEXT) AS DOUBLE), :nan) END"""
        if dialect == "postgres"
        else "NULLIF(CAST(:x AS DOUBLE), :nan)",
        x=node,
        kind=type_of(node, dialect),
        nan=template("CAST('NaN' AS DOUBLE)"),
    )


def portable(tree: Node, dialect: str, table: str) -> Node:
    """With chains split, true division, NaN as missing, and numbers compared in the column's own type."""
    holder = exp.Tuple(expressions=[with_chains_split(tree)])
    if dialect == "postgres":
        own = normalize_identifiers(exp.to_table(table, dialect=dialect), dialect).name
        for column in list(normalize_identifiers(holder, dialect).find_all(exp.Column)):
            if column.table not in ("", own):  # There, a field of `o` is written `(o).s`.
                column.replace(exp.Dot.build([exp.paren(exp.column(column.parts[0])), *column.parts[1:]]))
    nodes = [(node, _rewriter(node)) for node in holder.walk()]
    for node, rewrite in reversed(nodes):
        if rewrite is not None:
            node.replace(template(rewrite, x=node.copy(), kind=type_of(_subject(node), dialect)))
    return holder.expressions[0].pop()


def _subject(node: Node) -> Node:
    """For a constant in a comparison, what it is compared with."""
    if not node.is_number or not isinstance(node.parent, exp.Predicate):
        return node
    return node.parent.expression if node.arg_key == "this" else node.parent.this


def _rewriter(node: Node) -> str | None:
    parent, is_fraction = node.parent, node.is_number and not node.is_int
    is_compared = type(parent) in SIGNS or isinstance(parent, exp.Between | exp.In)
    if isinstance(parent, exp.Div) or (is_fraction and isinstance(parent, _ARITHMETIC)):
        return "CAST(:x AS DOUBLE)" if node.is_number else "NULLIF(CAST(:x AS DOUBLE), CAST('NaN' AS DOUBLE))"
    if is_fraction and is_compared:
        narrow = "CAST(CAST(:x AS FLOAT) AS DOUBLE)"
        return f"CASE WHEN :kind IN ('float', 'real') THEN {narrow} ELSE CAST(:x AS DOUBLE) END"
    if not isinstance(node, exp.Column) or node.find_ancestor(exp.Dot, exp.Bracket):
        return None
    if any(side.is_string or isinstance(side, exp.Cast) for side in parent.iter_expressions()):
        return None  # Left plain beside text and dates, so that the database can still skip partitions.
    is_nan = (
        ":kind IN ('float', 'real', 'double', 'double precision') AND LOWER(CAST(:x AS TEXT)) LIKE '%nan'"
    )
    return f"CASE WHEN {is_nan} THEN NULL ELSE :x END"
