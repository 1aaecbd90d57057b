"""What a command's options name in a table of a database, and the finishing of a query over it."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError

from cutline.columns import CELLS
from cutline.errors import ArgumentError, first_line, listing
from cutline.expressions import as_list, pieces_of
from cutline.expressions.databases import DatabaseTable
from cutline.expressions.exporting import dialect_of
from cutline.expressions.sql import Node
from cutline.sources.classes import Classes, spellings
from cutline.spelling import flag_of

_PERIODS = {"1d": "day", "1w": "week", "1mo": "month", "1q": "quarter", "1y": "year"}
_COLUMN_OPTIONS = ("label", "score", "model", "weight", "by", "time", *(f"cost_{cell}" for cell in CELLS))
_OPTIONS = {*_COLUMN_OPTIONS, "positive", "where", "rule", "missing", "every"}

_TEMPLATED_TABLE = re.compile(r"\s*\{\{(.*)\}\}\s*", re.DOTALL)  # Such as dbt's `{{ ref('scores') }}`.
_STAND_IN = "cutline_templated_table"
_WITHIN_JINJA_MARK = re.compile(r"(?<=\{)(?=[{%#])")


@dataclass(frozen=True)
class Inputs:
    """The options, translated for the database."""

    source: DatabaseTable
    typed_table: str
    keys: dict[str, Node]
    cuts: dict[str, str]  # As in a `Description`.
    scores: dict[str, Node]
    columns: dict[str, tuple[str, Node]]  # For the label, and any weight and costs: its name and expression.
    prices: dict[str, float]
    where_text: str | None
    where: Node | None
    positive: str | None

    @classmethod
    def of(
        cls, dialect: str, table: str, options: Mapping[str, Any], own_options: Collection[str], way_out: str
    ) -> "Inputs":
        """Any option but the usual ones and the query's `own_options` is refused, with that `way_out`."""
        source = DatabaseTable(dialect_of(dialect), _STAND_IN if _TEMPLATED_TABLE.fullmatch(table) else table)
        if unsupported := sorted(options.keys() - _OPTIONS - set(own_options)):
            raise ArgumentError(f"--emit-sql does not take {flag_of(unsupported[0])}. {way_out}")
        if options.get("missing") == "estimate":
            raise ArgumentError(f"--emit-sql does not take --missing estimate. {way_out}")
        keys, cuts = _keys(source, options)
        scores = dict(source.column(str(text)) for text in as_list(options.get("score")) or ["score"])
        if len(scores) > 1 and "model" in keys:
            raise ArgumentError("Give several --score columns or --model, not both.")

        columns = {"label": source.column(options.get("label", "label"))}
        prices = {}
        for cell in CELLS:
            cost = options.get(f"cost_{cell}")
            if cost is not None and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", str(cost)):
                prices[cell] = float(cost)
            elif cost is not None:
                columns[f"cost_{cell}"] = source.column(str(cost))
        if "weight" in options:
            columns["weight"] = source.column(options["weight"])

        conditions = [str(text) for text in as_list(options.get("where"))]
        where_text, where = source.condition(conditions) if conditions else (None, None)
        positive = None if options.get("positive") is None else str(options["positive"])
        return cls(source, table, keys, cuts, scores, columns, prices, where_text, where, positive)

    @property
    def is_wide(self) -> bool:
        """Whether each score is a model of its own."""
        return len(self.scores) > 1

    @property
    def key_names(self) -> list[str]:
        return ["model", *self.keys] if self.is_wide else list(self.keys)

    @property
    def table_name(self) -> str:
        """For a person to read. It has none of a template's braces."""
        templated = _TEMPLATED_TABLE.fullmatch(self.typed_table)
        return templated[1].strip() if templated else self.source.name

    @property
    def positive_texts(self) -> list[str]:
        """How the positive label may read in lower case, once a whole number has lost any `.0`."""
        positive = Classes(self.positive).positive or ""
        return sorted(spellings(positive) | {(self.positive or positive).strip().lower()})

    @property
    def has_numbered_labels(self) -> bool:
        return re.fullmatch(r"-?\d+", Classes(self.positive).positive or "") is not None

    def text_of(self, node: Node, *, pretty: bool = False, identify: bool = False) -> str:
        """In the dialect. Users' text is split where Jinja would find a mark of its own in it."""
        holder = exp.Tuple(expressions=[node.copy()])
        for literal in list(holder.find_all(exp.Literal)):
            first, *others = _WITHIN_JINJA_MARK.split(literal.this) if literal.is_string else [""]
            if others:
                pieces = list(map(exp.Literal.string, [first, *others]))
                literal.replace(exp.Anonymous(this="CONCAT", expressions=pieces))
        dialect = self.source.dialect
        return str(holder.expressions[0].sql(dialect, pretty=pretty, identify=identify, comments=False))

    def finished(self, query: str) -> str:
        """With a templated table as it was typed."""
        if _WITHIN_JINJA_MARK.search(query):
            raise ArgumentError("A name has {{, {% or {# in it, which dbt would take for its own. Rename it.")
        return re.sub(f'["`]?{_STAND_IN}["`]?', lambda _: self.typed_table.strip(), query) + "\n"


@contextmanager
def translating(dialect: str) -> Iterator[None]:
    try:
        yield
    except SqlglotError as error:
        raise ArgumentError(f"An option is not valid {dialect} SQL: {first_line(error)}.") from None


def _keys(source: DatabaseTable, options: Mapping[str, Any]) -> tuple[dict[str, Node], dict[str, str]]:
    """The keys by name, and the length of any periods."""
    keys = {}
    if options.get("model"):
        _, keys["model"] = source.column(options["model"])
    keys |= dict(source.column(str(text)) for text in pieces_of(options.get("by")))
    if "time" not in options and "every" not in options:
        return keys, {}
    every = options.get("every") or "1d"
    if every not in _PERIODS or "time" not in options:
        raise ArgumentError(f"--emit-sql takes --time with --every {listing(_PERIODS)}.")
    name, time = source.column(options["time"])
    return keys | {name: source.period_start(time, _PERIODS[every])}, {name: every}
