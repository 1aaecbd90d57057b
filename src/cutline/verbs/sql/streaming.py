"""Queries that need only a few rows of a large sweep, which are found while it streams.

The first rows of a partition are among the first of the batch that holds them. So under
`QUALIFY row_number() OVER (...) <= 3`, the query can run on each batch's own first three.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import polars as pl
from sqlglot import exp

from cutline.engine.memory import check_room
from cutline.evaluation.pieces import row_bytes
from cutline.expressions import column, is_pattern
from cutline.expressions.polars_tree import is_row_by_row
from cutline.expressions.query import names_in
from cutline.expressions.syntax import VERBATIM, Node, parse_tree, polars_sql
from cutline.inputs.bound import BoundPredictions
from cutline.sources.unstable import batches

BATCH_ROWS = 1 << 17
_RANKS = {"row_number", "rank", "dense_rank"}
_AGGREGATES = {"min", "max", "sum", "avg", "count"}
_CLAUSES = {"with", "expressions", "from", "where", "qualify", "order", "limit", "offset"}


def streamed(
    predictions: BoundPredictions,
    text: str,
    values: Mapping[str, object],
    frames: Callable[..., dict[str, pl.LazyFrame]],
) -> pl.LazyFrame:
    """The query, planned to hold as little of `sweep` as it can. `frames` is `QueryTables.frames`."""
    tree, is_final = parse_tree(text), False

    def held(names: list[str]) -> list[str]:
        return _used_columns([tree], names) if is_final and not _only_aggregates(tree) else []

    planner = _Planner(predictions, values, frames(held=held))
    if isinstance(tree, exp.Query) and all(each.parent is tree for each in tree.find_all(exp.With)):
        for place, part in enumerate([*tree.ctes, tree]):
            inside = part.walk(prune=lambda node: isinstance(node, exp.With))
            for select in reversed(list(filter(_keeps_first_rows, inside))):
                planner.narrow(select, tree.ctes[:place])
    is_final = True
    return planner.plan(polars_sql(tree) if planner.first_rows else text)


@dataclass(frozen=True)
class _Planner:
    predictions: BoundPredictions
    values: Mapping[str, object]
    tables: Mapping[str, pl.LazyFrame]
    first_rows: dict[str, pl.LazyFrame] = field(default_factory=dict)

    def plan(self, text: str, **more: pl.LazyFrame) -> pl.LazyFrame:
        used = {name: self.values[name] for name in names_in(text)[0]}
        context = pl.SQLContext({**self.tables, **self.first_rows, **more})
        return context.execute(text, params=used, eager=False)

    def narrow(self, select: Node, ctes: list[Node]) -> None:
        """Make the SELECT read only the rows that can come first, if it looks at no others."""
        source, test = _clauses(select)["from"].this, select.args["qualify"].this.unnest()
        alias = source.alias_or_name or None
        candidates = exp.select("*").from_(source.copy()).where(*(c.copy() for c in _conditions(select)))
        for cte in ctes:
            candidates = candidates.with_(cte.args["alias"].copy(), cte.this.copy())
        of_batch = exp.select("*").from_(exp.table_("batch", alias=alias, quoted=True))
        first = polars_sql(of_batch.qualify(exp.LTE(this=test.left.copy(), expression=test.right.copy())))
        try:
            rows = self.plan(polars_sql(candidates))
            if not _is_row_by_row(select, schema := rows.collect_schema()):
                return
            parts = [*select.expressions, *_order(select), test]
            rows = rows.select(map(column, _used_columns(parts, schema.names())))
            kept, size = [self.plan(first, batch=rows.clear()).collect()], 0
        except pl.exceptions.PolarsError:  # These parts make no sense without the rest of the query.
            return
        for batch in batches(rows, BATCH_ROWS):
            kept.append(self.plan(first, batch=batch.lazy()).collect())
            size += kept[-1].height * row_bytes(batch.schema)
            check_room(
                self.predictions, 2 * size, "The rows that QUALIFY keeps", "Ask for fewer --thresholds."
            )
        self.first_rows[name := f"first rows {len(self.first_rows)}"] = pl.concat(kept).lazy()
        source.replace(exp.table_(name, alias=alias, quoted=True))
        select.set("where", None)


def _clauses(node: Node) -> dict[str, Node]:
    """Those that it has. Some versions of sqlglot end their names in an underscore."""
    return {name.rstrip("_"): clause for name, clause in node.args.items() if clause}


def _conditions(select: Node) -> list[Node]:
    return [select.args["where"].this] if select.args.get("where") else []


def _order(node: Node) -> list[Node]:
    """The keys of a SELECT's or a window's ORDER BY."""
    return [key.this for key in node.args["order"].expressions] if node.args.get("order") else []


def _function(node: Node) -> str:
    return node.name.removeprefix(VERBATIM).lower() if isinstance(node, exp.Anonymous) else ""


def _keeps_first_rows(select: Node) -> bool:
    """Whether it reads one table, and keeps the rows up to a fixed rank in each partition."""
    if not (isinstance(select, exp.Select) and {"from", "qualify"} <= _clauses(select).keys() <= _CLAUSES):
        return False
    test = select.args["qualify"].this.unnest()
    if type(test) not in (exp.EQ, exp.LT, exp.LTE) or not isinstance(window := test.left, exp.Window):
        return False
    is_parameter = isinstance(test.right, exp.Column) and test.right.name.startswith(VERBATIM + "$")
    return _function(window.this) in _RANKS and bool(_order(window)) and (test.right.is_int or is_parameter)


def _is_row_by_row(select: Node, schema: pl.Schema) -> bool:
    """Whether a ranking SELECT's columns, and the keys that it ranks by, each depend on their own row."""
    window, table = select.args["qualify"].this.unnest().left, _clauses(select)["from"].this.alias_or_name
    keys = [*window.args.get("partition_by", ()), *_order(window)]
    made = {alias.alias for part in select.expressions for alias in part.find_all(exp.Alias)}
    if any(name.name in made for part in keys + _conditions(select) for name in part.find_all(exp.Column)):
        return False  # The name might mean the new column.

    def unqualified(node: Node) -> Node:
        return exp.Column(this=node.this) if isinstance(node, exp.Column) and node.table == table else node

    return all(
        not any("replace" in _clauses(star) for star in part.find_all(exp.Star))
        if isinstance(part, exp.Column | exp.Star | exp.Literal)
        else is_row_by_row(pl.sql_expr(polars_sql(part.transform(unqualified))), schema)
        for part in (each.unalias() for each in (*keys, *select.expressions, *_order(select)))
    )


def _used_columns(parts: list[Node], names: list[str]) -> list[str]:
    """Those of a table's columns that these parts of a query may read."""
    words = {word.name for part in parts for word in part.find_all(exp.Identifier, exp.Star)}
    calls = {_function(call) for part in parts for call in part.find_all(exp.Anonymous)}
    return (
        names
        if "columns" in calls or any(map(is_pattern, words))
        else [name for name in names if name in words]
    )


def _only_aggregates(tree: Node) -> bool:
    """Whether each SELECT from `sweep` reduces its rows to groups as they come."""
    for select in (
        table.parent_select for table in tree.find_all(exp.Table) if table.name.lower() == "sweep"
    ):
        if select is None or "joins" in _clauses(select) or select.find(exp.Window):
            return False
        calls = {_function(call) for part in select.expressions for call in part.find_all(exp.Anonymous)}
        if not (_clauses(select).keys() & {"group", "distinct"} or calls & _AGGREGATES):
            return False
    return True
