"""Catalogs, which resolve the names and expressions that users give to metrics."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from cutline.columns import PROBABILITIES
from cutline.errors import ArgumentError, first_line, listing, shortened, suggestion
from cutline.expressions import Column, Columns, is_row_by_row, parse, pieces_of
from cutline.expressions.arithmetic import over_metrics
from cutline.expressions.terms import COLUMN, OPAQUE, Term
from cutline.expressions.undefined import with_excuses_first
from cutline.metrics.record import Metric, with_metrics

_PR_AUC = ("prauc", "auprc", "aucpr", "aupr", "prcauc", "aucprc", "areaunderpr")


@dataclass(frozen=True)
class Catalog:
    """The metrics that can be computed from one kind of frame."""

    columns: tuple[str, ...]  # What users' expressions may name, besides metrics.
    defaults: tuple[str, ...]
    entries: dict[str, Metric] = field(default_factory=dict)
    families: list[Callable[[str], Metric | None]] = field(default_factory=list)  # Such as f2 and f0.5.
    hints: dict[str, str] = field(default_factory=dict)  # For names that need an option first.
    listed: tuple[str, ...] = ()  # Names for an error to offer, where only families hold them.
    functions: tuple[str, ...] = ()  # The metrics that can be named with a parameter in brackets.
    functions_elsewhere: tuple[str, ...] = ()  # Such names of other catalogs, which get this one's own error.
    elsewhere: str = ""  # A sentence on where the other metrics are.
    formulas: dict[str, pl.Expr] = field(default_factory=dict)  # Those of `cutline.metrics`, by name.
    keys: Mapping[str, pl.DataType] = field(default_factory=dict)  # The keys that its metrics may read.

    def __iter__(self) -> Iterator[Metric]:
        return iter(self.entries.values())

    def find(self, name: str) -> Metric | None:
        """The metric with this name or alias, named as it was asked for."""
        wanted = name.strip().lower()
        named = (metric for metric in self if wanted in (metric.name, *metric.aliases))
        found = next(named, None) or next(filter(None, (family(wanted) for family in self.families)), None)
        return found and replace(found, name=name.strip())

    def resolve(self, asked: Columns | None, option: str = "--metrics") -> list[Metric]:
        """Names, aliases, `all` and expressions, each once and in the order given."""
        found: dict[str, Metric] = {}
        for piece in pieces_of(self.defaults if asked is None else asked):
            is_all = isinstance(piece, str) and piece.lower() == "all"
            for metric in self if is_all else [self.one(piece, option)]:
                if not found.setdefault(metric.name, metric).expr.meta.eq(metric.expr):
                    raise ArgumentError(f'Two metrics are named "{metric.name}". Rename one with AS.')
        return list(found.values())

    def beside_counts(self, asked: Columns | None) -> list[Metric]:
        """As `resolve`, less the columns that the frame has anyway."""
        return [metric for metric in self.resolve(asked) if metric.name not in self.columns]

    def one(self, asked: Column, option: str) -> Metric:
        """A metric's name, or an expression over the frame's columns and other metrics."""
        if isinstance(asked, str) and (known := self.find(asked)):
            return known
        if isinstance(asked, str) and asked.strip() in self.columns:
            return Metric(asked.strip(), pl.col(asked.strip()))
        if isinstance(asked, pl.Expr):
            for metric in self:
                if asked.meta.undo_aliases().meta.eq(metric.expr.meta.undo_aliases()):
                    return replace(metric, name=asked.meta.output_name())
        term = self.parse(asked, option)
        if isinstance(asked, pl.Expr) and term.operator == COLUMN and (known := self.find(term.value)):
            return known
        name = term.alias or (asked.strip() if isinstance(asked, str) else "value")
        if name in (*self.columns, *term.columns) and term.alias:
            raise ArgumentError(f'{option} gives the name "{name}" to something else. Choose another name.')
        return self.computed(term, name, option)

    def parse(self, asked: Column, option: str) -> Term:
        """An expression in which `partial_auc(0.2)` is a metric's name, and no call."""
        functions = (*self.functions, *self.functions_elsewhere)
        if isinstance(asked, str) and any(name in asked.lower() for name in functions):
            from cutline.expressions.syntax import with_calls_quoted

            asked = with_calls_quoted(asked, functions)
        term = parse(asked, option)
        return term if isinstance(asked, str) else self._with_names(term)

    def _with_names(self, term: Term) -> Term:
        """`cl.metrics.flagged()` means what `flagged` does here, which may be more than its formula."""
        if term.alias in self.formulas and self.find(term.alias):
            formula = parse(self.formulas[term.alias], term.alias)
            if over_metrics(term).meta.eq(over_metrics(formula)):
                return Term.column(term.alias)
        if term.operator == OPAQUE:
            return term
        return replace(term, operands=tuple([self._with_names(operand) for operand in term.operands]))

    def joined(self, other: "Catalog") -> "Catalog":
        """The metrics of both. Where they share a name, this one's stays."""
        entries = self.entries | {name: m for name, m in other.entries.items() if name not in self.entries}
        families = [*self.families, *other.families]
        return replace(self, entries=entries, families=families, functions=other.functions, elsewhere="")

    def keeping(self, suits: Callable[[Metric], bool]) -> "Catalog":
        """With only these metrics in `all` and in the defaults. The others can still be named."""
        entries = {name: metric for name, metric in self.entries.items() if suits(metric)}
        defaults = tuple(name for name in self.defaults if name in entries)
        return replace(self, entries=entries, defaults=defaults, families=[self.find])

    def computed(self, term: Term, name: str, option: str, *, is_condition: bool = False) -> Metric:
        """A number, or a condition, that is computed from the metrics of one row."""
        subject = f'{option} "{shortened(name)}"'
        uses = tuple(self._needed(root, option) for root in term.columns if root not in self.columns)
        statistics = tuple(statistic for used in uses for statistic in used.statistics)
        term = with_excuses_first(term, [*self.columns, *(used.name for used in uses if used.can_excuse)])
        try:
            metric = Metric(name, over_metrics(term), statistics=statistics, uses=uses, term=term)
            if term.bare.operator == COLUMN and uses:  # Only renamed.
                method = uses[0].interval if uses[0].is_raised_by_noise else "draws"
                metric = replace(metric, range=uses[0].range, interval=method)
            types = {PROBABILITIES: pl.Boolean(), **self.keys}
            inputs = {read: types.get(read, pl.Float64()) for read in metric.reads()}
            if not term.columns or not is_row_by_row(metric.expr, dict.fromkeys(term.columns, pl.Float64)):
                raise ArgumentError(f"{subject} must be computed from the metrics of one row.")
            dtype = with_metrics(pl.DataFrame(schema=inputs), [metric]).schema[name]
        except pl.exceptions.PolarsError as error:
            raise ArgumentError(f"{subject} cannot be computed: {first_line(error)}.") from None
        if statistics and metric.reads_counts:
            raise ArgumentError(f"{subject} mixes metrics at a threshold with others. Ask for them apart.")
        if is_condition and dtype != pl.Boolean:
            raise ArgumentError(f'{subject} is not a condition, such as "recall >= 0.9".')
        if not (dtype.is_numeric() or dtype == pl.Boolean):
            raise ArgumentError(f"{subject} is {dtype}, and must be a number.")
        if dtype.is_float() or dtype.is_decimal():
            return replace(metric, expr=metric.expr.cast(pl.Float64).fill_nan(None))
        return metric

    def _needed(self, name: str, option: str) -> Metric:
        if known := self.find(name):
            return known
        if name.lower() in self.hints:
            raise ArgumentError(self.hints[name.lower()])
        if name.lower().replace("_", "") in _PR_AUC:
            raise ArgumentError(
                f'{option} names "{name}". The area under the precision-recall curve is average_precision, '
                "in summary, check and compare. It sums steps, where a trapezoid would overstate it."
            )
        if name.lower() in self.functions:
            raise ArgumentError(f'{option} names "{name}", which needs its parameter, as in {name}(0.1).')
        names = [alias for metric in self for alias in (metric.name, *metric.aliases)] + list(self.listed)
        raise ArgumentError(
            f'{option} names "{name}", which is not a metric here.{suggestion(name, names)} '
            f"There are: {listing([*self.columns, *self.entries, *self.listed], most=80)}.{self.elsewhere}"
        )
