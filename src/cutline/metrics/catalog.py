"""Catalogs, which turn the names and expressions that users give as metrics into `Metric` records."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from cutline.columns import PROBABILITIES
from cutline.errors import ArgumentError, first_line, listing, shortened, suggestion
from cutline.expressions import Column, Columns, parse, pieces_of
from cutline.expressions.arithmetic import over_metrics, with_excuses_first
from cutline.expressions.terms import ALIAS, COLUMN, CONSTANT, OPAQUE, Term, is_row_by_row
from cutline.metrics.record import Metric, with_metrics
from cutline.spelling import spell, spell_quoted

_PR_AUC_NAMES = ("prauc", "auprc", "aucpr", "aupr", "prcauc", "aucprc", "areaunderpr")


@dataclass(frozen=True)
class Catalog:
    """The metrics that can be computed from one kind of frame.

    Methods that take an `option` name that flag in their errors.
    """

    columns: tuple[str, ...]  # The frame's columns, which users' expressions may name besides metrics.
    defaults: tuple[str, ...]
    entries: dict[str, Metric] = field(default_factory=dict)  # These are what `all` stands for.
    # Functions that make a metric from its name, such as f2 or f0.5, and give None for other names.
    families: list[Callable[[str], Metric | None]] = field(default_factory=list)
    hints: dict[str, str] = field(default_factory=dict)  # The error for each name that needs an option first.
    family_names: tuple[str, ...] = ()  # Names from the families, for an error to offer.
    functions: tuple[str, ...] = ()  # The metrics that can be named with a parameter in brackets.
    functions_elsewhere: tuple[str, ...] = ()  # Such names of other catalogs, which get this one's error.
    elsewhere: str = ""  # A sentence that says where the other metrics are.
    formulas: dict[str, pl.Expr] = field(default_factory=dict)  # Those of `cutline.metrics`, by name.
    keys: Mapping[str, pl.DataType] = field(default_factory=dict)  # The keys that its metrics may read.

    def __iter__(self) -> Iterator[Metric]:
        return iter(self.entries.values())

    def joined(self, other: "Catalog") -> "Catalog":
        """The metrics of both catalogs. Where they share a name, this one's metric is kept."""
        added = {name: metric for name, metric in other.entries.items() if name not in self.entries}
        return replace(
            self,
            entries=self.entries | added,
            families=[*self.families, *other.families],
            hints=other.hints | self.hints,
            functions=other.functions,
            elsewhere="",
        )

    def keeping(self, suits: Callable[[Metric], bool]) -> "Catalog":
        """The catalog with only these metrics in `all` and in the defaults. The others can still be named."""
        entries = {name: metric for name, metric in self.entries.items() if suits(metric)}
        defaults = tuple(name for name in self.defaults if name in entries)
        return replace(self, entries=entries, defaults=defaults, families=[self.find])

    def find(self, name: str) -> Metric | None:
        """The metric with this name or alias, in any case. It is named as the user wrote it."""
        name = name.strip()
        lowercase = name.lower()
        for metric in self:
            if lowercase == metric.name or lowercase in metric.aliases:
                return replace(metric, name=name)
        for family in self.families:
            if member := family(lowercase):
                return replace(member, name=name)
        return None

    def resolve(self, metrics: Columns | None) -> list[Metric]:
        """The metrics for some names, aliases, expressions or `all`, each once and in the order given."""
        by_name: dict[str, Metric] = {}
        for piece in pieces_of(self.defaults if metrics is None else metrics):
            is_all = isinstance(piece, str) and piece.lower() == "all"
            for metric in self if is_all else [self.one(piece, "--metrics")]:
                first = by_name.setdefault(metric.name, metric)
                if not first.expr.meta.eq(metric.expr):
                    raise ArgumentError(f'Two metrics are named "{metric.name}". Rename one with AS.')
        return list(by_name.values())

    def beside_counts(self, metrics: Columns | None) -> list[Metric]:
        """As `resolve`, without the columns that the frame has anyway."""
        return [metric for metric in self.resolve(metrics) if metric.name not in self.columns]

    def one(self, given: Column | Metric, option: str) -> Metric:
        """The metric for one name, or for one expression over the frame's columns and other metrics."""
        if isinstance(given, Metric):  # Resolved already, as a report's are.
            return given
        if isinstance(given, str):
            if metric := self.find(given):
                return metric
            if given.strip() in self.columns:
                return Metric(given.strip(), pl.col(given.strip()))
        if isinstance(given, pl.Expr) and (metric := self._with_formula(given)):
            return metric

        term = self.parse(given, option)
        if isinstance(given, pl.Expr) and term.operator == COLUMN and (metric := self.find(term.value)):
            return metric
        if term.alias and term.alias in (*self.columns, *term.columns):
            raise ArgumentError(
                f'{spell(option)} gives the name "{term.alias}" to something else. Choose another name.'
            )
        default_name = given.strip() if isinstance(given, str) else "value"
        return self.computed(term, term.alias or default_name, option)

    def _with_formula(self, expr: pl.Expr) -> Metric | None:
        """The entry that has this very formula, under the expression's name."""
        formula = expr.meta.undo_aliases()
        for metric in self:
            if formula.meta.eq(metric.expr.meta.undo_aliases()):
                return replace(metric, name=expr.meta.output_name())
        return None

    def parse(self, given: Column, option: str) -> Term:
        """An expression as a term, in which `partial_auc(0.2)` is a metric's name and not a call."""
        if not isinstance(given, str):
            return self._formulas_to_names(parse(given, option))
        functions = (*self.functions, *self.functions_elsewhere)
        if any(name in given.lower() for name in functions):
            from cutline.expressions.queries import with_calls_quoted

            given = with_calls_quoted(given, functions)
        return parse(given, option)

    def _formulas_to_names(self, term: Term) -> Term:
        """Replace each formula from `cl.metrics` by the metric's name.

        A name can mean more than the formula does: `flagged` also counts the rows that have no label.
        """
        if term.alias in self.formulas and self.find(term.alias):
            formula = parse(self.formulas[term.alias], term.alias)
            if over_metrics(term).meta.eq(over_metrics(formula)):
                return Term.column(term.alias)
        if term.operator == OPAQUE:
            return term
        return replace(term, operands=tuple([self._formulas_to_names(operand) for operand in term.operands]))

    def computed(self, term: Term, name: str, option: str, *, is_condition: bool = False) -> Metric:
        """A number, or a condition, that is computed from the metrics of one row."""
        subject = spell_quoted(option, shortened(name))
        uses = tuple(self._require(column, option) for column in term.columns if column not in self.columns)
        excusing = [used.name for used in uses if used.can_excuse]
        term = with_excuses_first(term, [*self.columns, *excusing])
        try:
            metric = _from_term(name, term, uses)
            if not term.columns or not is_row_by_row(metric.expr, dict.fromkeys(term.columns, pl.Float64)):
                raise ArgumentError(f"{subject} must be computed from the metrics of one row.")
            dtype = self._type_of(metric)
        except pl.exceptions.PolarsError as error:
            raise ArgumentError(f"{subject} cannot be computed: {first_line(error)}.") from None

        if metric.statistics and metric.reads_counts:
            raise ArgumentError(f"{subject} mixes metrics at a threshold with others. Ask for them apart.")
        if is_condition and dtype != pl.Boolean:
            raise ArgumentError(f'{subject} is not a condition, such as "recall >= 0.9".')
        if not dtype.is_numeric() and dtype != pl.Boolean:
            raise ArgumentError(f"{subject} is {dtype}, and must be a number.")
        if dtype.is_float() or dtype.is_decimal():
            return replace(metric, expr=metric.expr.cast(pl.Float64).fill_nan(None))
        return metric

    def _type_of(self, metric: Metric) -> pl.DataType:
        """The type of a metric's values. Polars raises here if the metric cannot be computed."""
        types = {PROBABILITIES: pl.Boolean(), **self.keys}
        schema = {column: types.get(column, pl.Float64()) for column in metric.reads()}
        return with_metrics(pl.DataFrame(schema=schema), [metric]).schema[metric.name]

    def _require(self, name: str, option: str) -> Metric:
        """As `find`, with an error that says why there is no such metric."""
        if metric := self.find(name):
            return metric
        lowercase = name.lower()
        if lowercase in self.hints:
            raise ArgumentError(self.hints[lowercase])
        subject = f'{spell(option)} names "{name}"'
        if lowercase.replace("_", "") in _PR_AUC_NAMES:
            raise ArgumentError(
                f"{subject}. The area under the precision-recall curve is average_precision, "
                "in summary, check and compare. It sums steps, where a trapezoid would overstate it."
            )
        if lowercase in self.functions:
            raise ArgumentError(f"{subject}, which needs its parameter, as in {name}(0.1).")
        spellings = [spelling for metric in self for spelling in (metric.name, *metric.aliases)]
        available = listing([*self.columns, *self.entries, *self.family_names], most=80)
        raise ArgumentError(
            f"{subject}, which is not a metric here.{suggestion(name, [*spellings, *self.family_names])} "
            f"There are: {available}.{self.elsewhere}"
        )


def _from_term(name: str, term: Term, uses: tuple[Metric, ...]) -> Metric:
    """The record for a user's expression over these metrics."""
    statistics = tuple(statistic for used in uses for statistic in used.statistics)
    metric = Metric(name, over_metrics(term), statistics=statistics, uses=uses, term=term)
    is_only_renamed = term.bare.operator == COLUMN and bool(uses)
    if is_only_renamed:
        original = uses[0]
        return replace(
            metric,
            range=original.range,
            interval=original.interval or "slopes",
            has_corners=original.has_corners,
        )
    return replace(
        metric,
        interval="draws" if any(used.is_resampled for used in uses) else "slopes",
        has_corners=not all(map(_is_steady, term.walk())) or any(used.has_corners for used in uses),
    )


def _is_steady(term: Term) -> bool:
    """Whether an operation keeps rising or falling with each operand, as sums and ratios do."""
    if term.operator == "*":
        return sum(bool(operand.columns) for operand in term.operands) < 2
    return term.operator in (COLUMN, CONSTANT, ALIAS, "+", "-", "/")
