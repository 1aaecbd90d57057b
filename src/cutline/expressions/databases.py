"""A table in a database, whose expressions users write in that database's own dialect."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

from cutline.errors import ArgumentError
from cutline.expressions.sql import ARITHMETIC_NODES, COMPARING_NODES, Node, number_in, with_chains_split

_ORDERING = (exp.LT, exp.LTE, exp.GT, exp.GTE)
_NAN = "CAST('NaN' AS DOUBLE)"
_WITHOUT_NAN = f"NULLIF(CAST(:x AS DOUBLE), {_NAN})"
# NEXTAFTER hides a Parquet file's bounds, which leave NaN out.
_WITHOUT_NAN_IN_DUCKDB = f"NULLIF(NEXTAFTER(CAST(:x AS DOUBLE), CAST(:x AS DOUBLE)), {_NAN})"
_ANY_WITHOUT_NAN = """CASE WHEN :kind IN ('float', 'real', 'double', 'double precision')
    AND LOWER(CAST(:x AS TEXT)) LIKE '%nan' THEN NULL ELSE :x END"""


def template(text: str, **values: Node) -> Node:
    """Cutline's own SQL, in which `:name` stands for a node or a constant. Users' text enters only so."""
    return exp.replace_placeholders(sqlglot.parse_one(text), **values)


def quoted_name(name: str) -> Node:
    return exp.to_identifier(name, quoted=True)


def date_trunc(unit: str, time: Node) -> Node:
    return exp.Anonymous(this="DATE_TRUNC", expressions=[exp.convert(unit), time])


@dataclass(frozen=True)
class DatabaseTable:
    """Its types are unknown, so where a convention depends on a type, the translation asks the database."""

    dialect: str
    typed_name: str

    @property
    def node(self) -> Node:
        return exp.to_table(self.typed_name, dialect=self.dialect)

    @property
    def name(self) -> str:
        """Its name in standard SQL."""
        return self.node.sql()

    def select(self, outputs: dict[str, Node], where: Node | None) -> Node:
        """A SELECT of these named expressions from the table."""
        aliases = [exp.alias_(node, name) for name, node in outputs.items()]
        return exp.select(*aliases).from_(self.node).where(where)

    def column(self, text: str) -> tuple[str, Node]:
        """The name of a column or an expression, and its translation."""
        if self._is_name(text):
            return text, exp.column(text, quoted=True)
        node = self._parse(text)
        expression = node.unalias()
        if isinstance(expression, exp.Column) and not expression.table:
            return node.alias or expression.name, expression
        return node.alias or text, exp.paren(self._translate(expression))

    def condition(self, texts: Sequence[str]) -> tuple[str, Node]:
        """Conditions joined by AND: as they read in standard SQL, and translated."""
        condition = exp.and_(*map(self._parse, texts))
        return condition.sql(), self._translate(condition)

    def type_of(self, node: Node) -> Node:
        """The name of the value's type, in lower case."""
        function = "PG_TYPEOF" if self.dialect == "postgres" else "TYPEOF"
        call = exp.Anonymous(this=function, expressions=[node.copy()])
        return template("LOWER(CAST(:call AS TEXT))", call=call)

    def as_number(self, node: Node) -> Node:
        """The value in Float64, with NaN as null."""
        if self.dialect != "postgres":
            return template(_WITHOUT_NAN_IN_DUCKDB if self.dialect == "duckdb" else _WITHOUT_NAN, x=node)
        # PostgreSQL casts a Boolean only through text.
        text = f"""CASE
            WHEN :kind = 'boolean' THEN CASE CAST(:x AS TEXT) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END
            WHEN :kind = 'real' THEN NULLIF(CAST(CAST(CAST(:x AS TEXT) AS FLOAT) AS DOUBLE), {_NAN})
            ELSE NULLIF(CAST(CAST(:x AS TEXT) AS DOUBLE), {_NAN}) END"""
        return template(text, x=node, kind=self.type_of(node))

    def without_nan(self, node: Node) -> Node:
        """The value in its own type, whatever that is, with NaN as null."""
        return template(_ANY_WITHOUT_NAN, x=node, kind=self.type_of(node))

    def as_text(self, node: Node) -> Node:
        return exp.cast(node, "text")

    def period_start(self, time: Node, unit: str) -> Node:
        """The first day of the day, week, month, quarter or year that holds the time."""
        return exp.cast(date_trunc(unit, time), "date")

    def _parse(self, text: str) -> Node:
        nodes = sqlglot.parse(text, self.dialect)
        if len(nodes) != 1 or not isinstance(nodes[0], exp.Condition | exp.Alias):
            raise ArgumentError(f'"{text}" is not a single SQL expression.')
        if self.dialect == "spark":  # sqlglot reads Spark's `a < x < b` as `(a < x) < b`.
            for bracket in list(nodes[0].find_all(exp.Paren)):
                if isinstance(bracket.this, _ORDERING) and isinstance(bracket.parent, _ORDERING):
                    bracket.replace(bracket.this)
        return nodes[0]

    def _is_name(self, text: str) -> bool:
        """With no schema to consult, text that is no expression is taken for a column's name."""
        if any(character in text for character in "=<>()'\"`*/+%:[|"):
            return False
        try:
            node = self._parse(text)
        except (SqlglotError, ArgumentError):
            return True
        is_field = isinstance(node, exp.Column) and bool(node.table)
        is_one_word = len(text.split()) == 1 and not is_field
        is_alias_without_as = bool(node.alias) and "AS" not in text.upper().split()
        return is_one_word or is_alias_without_as or "--" in text

    def _translate(self, tree: Node) -> Node:
        """The expression rewritten to give in the database what it gives on rows here."""
        holder = exp.Tuple(expressions=[with_chains_split(tree)])
        if self.dialect == "postgres":
            table_name = normalize_identifiers(self.node, self.dialect).name
            for column in list(normalize_identifiers(holder, self.dialect).find_all(exp.Column)):
                if column.table not in ("", table_name):  # There, a field of `o` is written `(o).s`.
                    struct = exp.paren(exp.column(column.parts[0]))
                    column.replace(exp.Dot.build([struct, *column.parts[1:]]))
        for bracket in reversed(list(holder.find_all(exp.Bracket))):
            if _is_list_item(bracket):
                self.count_from_one(bracket)
        rewrites = [(node, _database_rewrite(node, self.dialect)) for node in holder.walk()]
        for node, rewrite in reversed(rewrites):
            if rewrite is not None:
                node.replace(template(rewrite, x=node.copy(), kind=self.type_of(_typed_side(node))))
        return holder.expressions[0].pop()

    def count_from_one(self, item: Node) -> None:
        """Make `p[i]` count from 1, or from the end if negative, with null out of range. DuckDB's does."""
        position = item.expressions[0].unnest()
        constant = number_in(position)
        if constant == 0:
            raise ArgumentError(
                f"{item.sql(self.dialect)} is no item. Cutline counts from 1 in every database, so the first "
                "is [1] and the second [2]."
            )
        if self.dialect == "spark":
            if constant is None:  # Spark raises an error for the position 0, which a map may have as a key.
                text = "NULLIF(TRY_CAST(:i AS INT), CASE WHEN :kind LIKE 'array%' THEN 0 END)"
                item.set("expressions", [template(text, i=position, kind=self.type_of(item.this))])
            # This is how sqlglot holds TRY_ELEMENT_AT.
            item.set("offset", 1)
            item.set("safe", True)
        elif self.dialect == "postgres" and (constant is None or constant < 0):
            array = item.this
            dimension = 1
            while isinstance(array, exp.Bracket):  # There, `p[1][2]` is one item of a matrix.
                array = array.this
                dimension += 1
            last = exp.Anonymous(this="ARRAY_UPPER", expressions=[array.copy(), exp.convert(dimension)])
            text = "CASE WHEN (:i) < 0 THEN :last + 1 + (:i) ELSE :i END"
            item.set("expressions", [template(text, i=position, last=last)])


def _is_list_item(bracket: Node) -> bool:
    """Whether it is `p[i]`, and not a field, a slice, or a function such as Spark's `element_at`."""
    is_function = bracket.args.get("safe") is not None  # sqlglot parses that function as a bracket too.
    if is_function or len(bracket.expressions) != 1:
        return False
    position = bracket.expressions[0].unnest()
    return not position.is_string and not isinstance(position, exp.Slice)


def _database_rewrite(node: Node, dialect: str) -> str | None:
    """A template for true division, NaN as missing, or a number that is compared in the column's own type."""
    parent = node.parent
    is_fraction = node.is_number and not node.is_int
    if isinstance(parent, exp.Div) or (is_fraction and type(parent) in ARITHMETIC_NODES):
        if node.is_number:
            return "CAST(:x AS DOUBLE)"
        return _WITHOUT_NAN_IN_DUCKDB if dialect == "duckdb" else _WITHOUT_NAN
    if is_fraction and (type(parent) in COMPARING_NODES or isinstance(parent, exp.Between | exp.In)):
        return """CASE WHEN :kind IN ('float', 'real') THEN CAST(CAST(:x AS FLOAT) AS DOUBLE)
            ELSE CAST(:x AS DOUBLE) END"""
    if not isinstance(node, exp.Column | exp.Dot | exp.Bracket) or node.find_ancestor(exp.Dot, exp.Bracket):
        return None
    if any(side.is_string or isinstance(side, exp.Cast) for side in parent.iter_expressions()):
        return None  # Left plain beside text and dates, so that the database can still skip partitions.
    return _ANY_WITHOUT_NAN


def _typed_side(node: Node) -> Node:
    """The node itself, or for a number in a comparison, what it is compared with."""
    if not node.is_number or not isinstance(node.parent, exp.Predicate):
        return node
    return node.parent.expression if node.arg_key == "this" else node.parent.this
