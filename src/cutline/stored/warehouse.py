"""The query that makes stored counts inside a database. Users' names and values enter it as sqlglot nodes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import sqlglot
from sqlglot import exp

from cutline.columns import CELLS, MARKER, NO_LABEL_COLUMN
from cutline.errors import ArgumentError, first_line, listing
from cutline.expressions import split_commas
from cutline.expressions.portable import as_number, portable, template, type_of
from cutline.expressions.syntax import Node
from cutline.metrics.record import EPSILON
from cutline.policies.grids import Thresholds
from cutline.sources.classes import Classes, spellings
from cutline.stored.format import (
    CELL_COLUMNS,
    STORED,
    Description,
    Origin,
    columns_of,
    fixed_grid,
)

DIALECTS = ("duckdb", "postgres", "spark")
_PERIODS = {"1d": "day", "1w": "week", "1mo": "month", "1q": "quarter", "1y": "year"}
_OPTIONS = {
    "label",
    "positive",
    "score",
    "model",
    "weight",
    "where",
    "rule",
    "missing",
    "by",
    "time",
    "every",
}
_OPTIONS |= {f"cost_{cell}" for cell in CELLS}
_FAN = 8  # Bins are found by a search tree with this many branches, one small join for each level.


def counting_query(
    dialect: str, table: str, thresholds: Thresholds | None, options: Mapping[str, Any]
) -> str:
    """A query whose exported result is accepted as stored counts."""
    dialect = dialect.lower().replace("postgresql", "postgres")
    if dialect not in DIALECTS:
        raise ArgumentError(f'--emit-sql is one of {listing(DIALECTS)}, not "{dialect}".')
    for name in sorted(options.keys() - _OPTIONS):
        is_for_reading = name in ("prevalence", "cost_review")
        way = "Give it when you read the counts" if is_for_reading else "Write it as a SQL expression"
        raise ArgumentError(f"--emit-sql does not take --{name.replace('_', '-')}. {way}.")
    try:
        return (
            _Query(dialect, table, options).build(thresholds).sql(dialect, pretty=True, identify=True) + "\n"
        )
    except sqlglot.errors.SqlglotError as error:
        raise ArgumentError(f"An option is not valid {dialect} SQL: {first_line(error)}.") from None


def _as_list(value: str | Sequence[str] | None) -> list[str]:
    return [] if value is None else [value] if isinstance(value, str) else list(value)


@dataclass(frozen=True)
class _Query:
    dialect: str
    table: str
    options: Mapping[str, Any]

    def column(self, text: str) -> tuple[str, Node]:
        """A name and a node. With no schema to consult, text that is no expression is taken for a name."""
        is_name = set(text).isdisjoint("=<>()'\"`*/+%:[|")
        try:
            node = self.expression(text)
        except (sqlglot.errors.SqlglotError, ArgumentError):
            if not is_name:
                raise
            return text, exp.column(text, quoted=True)
        is_word = len(text.split()) == 1 and not (isinstance(node, exp.Column) and node.table)
        if is_name and (is_word or "--" in text or (node.alias and "AS" not in text.upper().split())):
            return text, exp.column(text, quoted=True)
        inner = node.unalias()
        is_plain = isinstance(inner, exp.Column) and not inner.table
        name = node.alias or (inner.name if is_plain else text)
        return name, inner if is_plain else exp.paren(portable(inner, self.dialect, self.table))

    def expression(self, text: str) -> Node:
        nodes = sqlglot.parse(text, self.dialect)
        if len(nodes) != 1 or not isinstance(nodes[0], exp.Condition | exp.Alias):
            raise ArgumentError(f'"{text}" is not a single SQL expression.')
        return nodes[0]

    def keys(self) -> dict[str, Node]:
        pieces = (piece for item in _as_list(self.options.get("by")) for piece in split_commas(item))
        model = {"model": self.column(self.options["model"])[1]} if self.options.get("model") else {}
        keys = model | dict(map(self.column, pieces))
        if self.dialect == "postgres":  # Its export would spell a Boolean as t or f.
            keys = {name: exp.cast(node, "text") for name, node in keys.items()}
        if "time" in self.options or "every" in self.options:
            every = self.options.get("every") or "1d"
            if every not in _PERIODS or "time" not in self.options:
                raise ArgumentError(f"--emit-sql takes --time with --every {listing(_PERIODS)}.")
            name, node = self.column(self.options["time"])
            keys[name] = exp.cast(
                exp.Anonymous(this="DATE_TRUNC", expressions=[exp.convert(_PERIODS[every]), node]), "date"
            )
        return keys

    def build(self, thresholds: Thresholds | None) -> Node:
        options, keys = self.options, self.keys()
        scores = dict(map(self.column, _as_list(options.get("score")) or ["score"]))
        if len(scores) > 1 and "model" in keys:
            raise ArgumentError("Give several --score columns or --model, not both.")
        costs = {name: str(options[name]) for name in (f"cost_{cell}" for cell in CELLS) if name in options}
        prices = {
            name: float(text)
            for name, text in costs.items()
            if re.fullmatch(r"[-+.\d]+([eE][-+]?\d+)?", text)
        }
        roles = {
            "label": options.get("label", "label"),
            **{n: t for n, t in costs.items() if n not in prices},
        }
        roles |= {"weight": options["weight"]} if "weight" in options else {}
        source = exp.to_table(self.table, dialect=self.dialect)
        conditions = [self.expression(text) for text in _as_list(options.get("where"))]
        typed = exp.and_(*conditions).sql() if conditions else None
        where = portable(exp.and_(*conditions), self.dialect, self.table) if conditions else None
        description = Description(
            thresholds=fixed_grid(thresholds),
            rule=options.get("rule", "gt"),
            score_type="",
            positive=None if options.get("positive") is None else str(options["positive"]),
            keys=[*(["model"] if len(scores) > 1 else []), *keys],
            cuts={self.column(options["time"])[0]: options.get("every") or "1d"} if "time" in options else {},
            columns={"score": list(scores)}
            | {option: [self.column(text)[0]] for option, text in roles.items()},
            prices={name.removeprefix("cost_"): price for name, price in prices.items()},
            missing=options.get("missing", "error"),
            sources=[Origin(source.sql(), source.sql(), "", typed)],
        )
        # A database may take `Bin` and `bin` for one name, and an export would then rename one of them.
        for name in (key for key in description.keys if key.lower() in columns_of(description)):
            raise ArgumentError(
                f'The key "{name}" is named like a result column. '
                f'Rename it, as in --by "{name} AS {name}_key".'
            )
        nodes = {option: self.column(text)[1] for option, text in roles.items()}
        nodes |= {"label": exp.null()} if roles["label"] == NO_LABEL_COLUMN else {}
        selects = [
            self.read(([exp.convert(name)] if len(scores) > 1 else []) + list(keys.values()), score, nodes)
            .from_(source).where(where)
            for name, score in scores.items()
        ]  # fmt: skip
        return (
            _result(description)
            .with_("cutline_read", reduce(lambda a, b: exp.union(a, b, distinct=False), selects))
            .with_("cutline_judged", _judged(description))
            .with_("cutline_placed", _placed(description))
            .with_("cutline_summed", _summed(description))
        )

    def read(self, keys: list[Node], score: Node, roles: dict[str, Node]) -> Node:
        """The user's columns under our own names."""
        numbers = {"s": score, "w": roles.get("weight", exp.convert(1))}
        numbers |= {cell: roles.get(f"cost_{cell}", exp.convert(0)) for cell in CELLS}
        return exp.select(
            *(exp.alias_(node, f"k{k}") for k, node in enumerate(keys)),
            template("NULLIF(NULLIF(TRIM(CAST(:label AS TEXT)), 'NaN'), 'nan') AS y", label=roles["label"]),
            type_of(score, self.dialect).as_("kind"),
            *(as_number(x, self.dialect).as_(name) for name, x in numbers.items()),
        )


_INFINITY = "CAST('Infinity' AS DOUBLE)"


def _judged(description: Description) -> Node:
    """Whether the row is positive. The reader checks that against its own rules for labels."""
    wanted = Classes(description.positive).positive or ""
    text = "REGEXP_REPLACE(LOWER(y), '[.]0*$', '')" if re.fullmatch(r"-?\d+", wanted) else "LOWER(y)"
    typed = {(description.positive or wanted).strip().lower()}
    positive = exp.In(
        this=template(text), expressions=[exp.convert(s) for s in sorted(spellings(wanted) | typed)]
    )
    # PostgreSQL raises an error where a product underflows, so the tiniest scores count as 0 in the sums.
    return template(
        """SELECT *, :positive AS hit, kind IN ('float', 'real') AS narrow,
            CASE WHEN s < 1e-100 THEN 0 WHEN s > 1 THEN 1 ELSE s END AS p
        FROM cutline_read WHERE w IS NULL OR w <> 0""",
        positive=positive,
    )


def _placed(description: Description) -> Node:
    """Each row's bin, by exact comparisons, and what is wrong with the row if anything."""
    flagged, passed = "CASE WHEN hit THEN tp ELSE fp END", "CASE WHEN hit THEN fn ELSE tn END"
    joins, node = [], "0"
    for level, edges in enumerate(_levels(description.grid)):
        names = [f"e{k}" for k in range(1, _FAN)]
        values = exp.values(edges, alias="v", columns=["node", *names])
        numbers = ", ".join(f"CAST({name} AS DOUBLE) AS {name}" for name in names)
        joins.append(
            (
                template(f"SELECT node, {numbers}").from_(values).subquery(f"l{level}"),
                f"l{level}.node = {node}",
            )
        )
        steps = (
            f"CASE WHEN s {'>' if description.rule == 'gt' else '>='} CASE WHEN narrow "
            f"THEN CAST(CAST(l{level}.{name} AS FLOAT) AS DOUBLE) ELSE l{level}.{name} END THEN 1 ELSE 0 END"
            for name in names
        )
        node = f"l{level}.node * {_FAN} + {' + '.join(steps)}"
    query = template(
        f"""SELECT cutline_judged.*, {node} AS place, {flagged} AS if_flagged, {passed} AS if_passed, CASE
            WHEN w < 0 THEN 'negative weight'
            WHEN w = {_INFINITY} THEN 'infinite weight'
            WHEN ABS({flagged}) = {_INFINITY} OR ABS({passed}) = {_INFINITY} THEN 'infinite cost'
            WHEN kind LIKE '%int%' AND ABS(s) >= {2**53} THEN 'huge score'
            WHEN w IS NULL THEN 'missing weight'
            WHEN s IS NULL THEN 'missing score'
            WHEN {flagged} IS NULL OR {passed} IS NULL THEN 'missing cost'
        END AS fault FROM cutline_judged"""
    )
    for table, on in joins:
        query = query.join(table, on=on, join_type="left", copy=False)
    return query


def _levels(grid: Sequence[float]) -> Iterator[list[tuple[object, ...]]]:
    """The search tree from its root: for each node its number and edges, as text that parses exactly."""
    texts = [repr(edge).replace("inf", "Infinity") for edge in grid]
    for depth in reversed(range(math.ceil(math.log(len(grid) + 1.5, _FAN)))):
        width = _FAN**depth  # Bins under each branch.
        places = (
            [(node * _FAN + branch) * width - 1 for branch in range(1, _FAN)]
            for node in range(len(grid) // (width * _FAN) + 1)
        )
        yield [
            (node, *(texts[at] if at < len(grid) else None for at in row)) for node, row in enumerate(places)
        ]


def _summed(description: Description) -> Node:
    truth = "CASE WHEN hit THEN p ELSE 1 - p END"
    least, most = (f"CAST('{end!r}' AS DOUBLE)" for end in (EPSILON, 1 - EPSILON))
    sums = {
        "rows": "COUNT(*)",
        "improbable": "COUNT(CASE WHEN s < 0 OR s > 1 THEN 1 END)",
        "weight": "SUM(w)",
        "weight_squared": "SUM(w * w)",
        "score": "SUM(w * p)",
        "squared_error": "SUM(w * POWER(CASE WHEN hit THEN 1 - p ELSE p END, 2))",
        "log_error": f"-SUM(w * LN(LEAST(GREATEST({truth}, {least}), {most})))",
        "cost_flagged": "SUM(w * if_flagged)",
        "cost_passed": "SUM(w * if_passed)",
    }
    groups = ", ".join(
        [*(f"k{k}" for k in range(len(description.keys))), "y", "hit", "place", "fault", "narrow"]
    )
    columns = ", ".join(f"{sums[name]} AS {STORED}{name}" for name in description.sums)
    return template(f"SELECT {groups}, {columns} FROM cutline_placed GROUP BY {groups}")


def _result(description: Description) -> Node:
    """The counts, and the row that describes them. Only the database knows their number and score type."""
    inner = [*(f"k{k}" for k in range(len(description.keys))), "y", "hit", "place", "fault"]
    inner += [STORED + name for name in description.sums]
    outer = [*description.keys, *CELL_COLUMNS, *inner[len(description.keys) + len(CELL_COLUMNS) :]]
    counts = exp.select(*map(exp.alias_, inner, (exp.to_identifier(name, quoted=True) for name in outer)))
    head, rest = replace(description, score_type="?").text("?").split('"lines": "?"', 1)
    middle, tail = rest.split('"score_type": "?"', 1)
    text = template(
        """:head || CAST(COUNT(*) AS TEXT) || :middle || CASE
            WHEN COUNT(CASE WHEN narrow THEN 1 END) = 0 THEN 'float64'
            WHEN COUNT(CASE WHEN narrow THEN 1 END) = COUNT(*) THEN 'float32' ELSE 'float32+float64'
        END || :tail""",
        head=head + '"lines": ',
        middle=middle + '"score_type": "',
        tail='"' + tail,
    )
    header = exp.select(*(exp.null() for _ in inner), text).from_("cutline_summed")
    counts = counts.select(f"CAST(NULL AS TEXT) AS {MARKER}").from_("cutline_summed")
    return exp.union(counts, header, distinct=False)
