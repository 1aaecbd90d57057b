"""`cutline flag`: a source's rows with their flags, or the same rule as SQL."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

import polars as pl

from cutline.columns import working
from cutline.errors import ArgumentError, DataError
from cutline.expressions import as_list
from cutline.expressions.terms import column
from cutline.inputs.adopting import classes_of, for_opening
from cutline.inputs.options import Options
from cutline.inputs.predictions import opened
from cutline.options import Option, verb_without
from cutline.policies.grids import is_improbable
from cutline.policies.parsing import Choice, Threshold, choice_in
from cutline.sources.opening import Source
from cutline.sources.parts import Part, Request, Table, chunks_of
from cutline.sources.roles import Kind, Read, Role, find_column
from cutline.spelling import flag_of, spell
from cutline.verbs.flag.classes import (
    choices_by_class,
    class_scores,
    for_one_score,
    is_confidence,
    recorded_score,
)
from cutline.verbs.flag.expression import Flags
from cutline.verbs.flag.plan import FlagPlan, plan_flags
from cutline.verbs.flag.stand_in import stand_in
from cutline.verbs.options import ReviewTop, Top, TopPer

_SOURCE_PREFIX = "source_"  # For a column of the source that is named like the flags'.
_FOR_OPENING = ("columns", "encoding", "decimal", "date_format", "storage_options")
_OF_CLASSES = ("classes", "top_class", "one_hot", "tag_separator", "predicted", "positive")
_NO_FIGURES = "It computes no figures."


@dataclass(frozen=True)
class FlaggedRows:
    """The plans are by class. A rule for one score has one plan, under None."""

    plans: Mapping[str | None, FlagPlan]

    @property
    def _first(self) -> FlagPlan:
        return next(iter(self.plans.values()))

    @property
    def table(self) -> Table:
        return self._first.table

    def frame(self, *, keeps_text: bool) -> pl.LazyFrame:
        """The source's rows in their order, with the flags after their own columns.

        A text file's numbers and dates are read as such, unless it `keeps_text`.
        """
        plan = self._first
        roles = [role for each in self.plans.values() for role in each.roles]
        request = Request({str(number): role for number, role in enumerate(roles)}, plan.where)
        parts = self.table.parts_for(request) if plan.ranking is None else [self.table.whole()]
        names = self.table.whole().schema.names()
        new_name = plan.name
        while new_name in names:
            new_name = _SOURCE_PREFIX + new_name
        shown_as = {name: new_name if name == plan.name else name for name in names}
        frames = [self._flagged(part, shown_as, "stored" if keeps_text else "natural") for part in parts]
        rows = frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal_relaxed")
        return rows.select(*map(column, shown_as.values()), plan.name)

    def _flagged(self, part: Part, shown_as: Mapping[str, str], kind: Kind) -> pl.LazyFrame:
        """Each part is flagged in its own types, as the verbs read it."""
        columns: dict[str, tuple[Role, str]] = {}
        for name, new_name in shown_as.items():
            if (own_name := find_column(part.schema, name)) is not None:
                columns[working(f"column {len(columns)}")] = (Role.of(Read(own_name, kind)), new_name)
        roles = {alias: role for alias, (role, _) in columns.items()}

        def value(role: Role) -> pl.Expr:
            alias = working(f"{role.kind} {role.typed or role.source}")
            roles.setdefault(alias, role)
            return pl.col(alias)

        flags = {name: Flags(plan, value).expression() for name, plan in self.plans.items()}
        if None not in flags:
            flags = {
                None: pl.struct(expr.alias(str(name)) for name, expr in flags.items()).alias(self._first.name)
            }
        own_columns = [pl.col(alias).alias(name) for alias, (_, name) in columns.items()]
        with part.reading():
            return part.select(Request(roles, self._first.where)).select(*own_columns, flags[None])

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Polars' error at a row that the rule does not cover becomes one that names the cause."""
        with self.table.whole().reading():
            try:
                yield
            except pl.exceptions.InvalidOperationError:
                for plan in self.plans.values():
                    _refuse_uncovered(plan)
                raise


def _refuse_uncovered(plan: FlagPlan) -> None:
    """From a pass over the keys and the scores."""
    roles = {name: key.role for name, key in plan.keys.items() if key.role}
    score = working("score")
    has_improbable = False
    for chunk in chunks_of(plan.table, {**roles, score: plan.score}, plan.where):
        keys = pl.DataFrame({name: chunk[name] for name in roles}).unique(maintain_order=True)
        for saved in (plan.recalibration, None if plan.policy.top else plan.policy):
            if saved is not None:
                saved.lookup(keys)
        has_improbable |= bool(is_improbable(chunk[score].cast(pl.Float64).to_numpy()).any())
    if has_improbable and (plan.needs_probabilities or plan.recalibration or plan.costs):
        raise DataError(
            f'The rule needs probabilities, and some scores in "{plan.score.name}" lie outside [0, 1]. Name '
            f"the right column with {spell('--score')}, or leave those rows out with {spell('--where')}."
        )


@verb_without(
    **dict.fromkeys(("totals", "weight", "unit", "strata", "prevalence", "missing", "labels"), _NO_FIGURES),
    **dict.fromkeys(("delay", "as_of"), "It reads no labels."),
    **dict.fromkeys(("cluster", "memory_limit"), "It streams."),
)
def flag_rows(
    source: Source,
    *,
    threshold: Annotated[
        Threshold | None,
        Option(
            "T",
            "What choose saved, which brings its own options; or a typed table, or a number.",
            repeats=True,
        ),
    ] = None,
    top: Top = None,
    top_per: TopPer = None,
    review_top: ReviewTop = None,
    **options: Unpack[Options],
) -> FlaggedRows:
    """Apply a rule to rows, which need no labels, or print it as SQL."""
    given = {**options, "top": top, "top_per": top_per, "review_top": review_top}
    rule = choice_in(threshold) or threshold
    table = opened(source, for_opening(given, rule if isinstance(rule, Choice) else None))
    plans = {
        name: plan_flags(table, of_class, options_of_class)
        for name, (of_class, options_of_class) in _by_class(rule, given, table.whole().schema).items()
    }
    return FlaggedRows(plans)


def flag_query(dialect: str, options: Mapping[str, Any]) -> str:
    """The rule as one SQL expression. For many classes there is one for each, named with AS."""
    from cutline.expressions.databases import quoted_name
    from cutline.expressions.exporting import dialect_of
    from cutline.verbs.flag.query import Query

    dialect = dialect_of(dialect)
    if options.get("where"):
        raise ArgumentError(
            f"An expression keeps every row. Put {spell('--where')} into the query around it."
        )
    rule = choice_in(options.get("threshold")) or options.get("threshold")
    types = rule.settings.types if isinstance(rule, Choice) else {}
    texts = []
    for name, (of_class, options_of_class) in _by_class(rule, options, types).items():
        plan = plan_flags(stand_in(of_class, options_of_class), of_class, options_of_class)
        query = Query(plan, dialect)
        node = query.expression()
        texts.append(query.text(node if name is None else node.as_(quoted_name(name))))
    return ",\n".join(texts)


def _by_class(
    rule: Threshold | Choice | None, options: Mapping[str, Any], types: Mapping[str, pl.DataType]
) -> dict[str | None, tuple[Threshold | Choice | None, dict[str, Any]]]:
    """The rule and the options for each score that is flagged."""
    options = {name: value for name, value in options.items() if name not in _FOR_OPENING}
    if rule is None and options.get("top") is None:
        raise ArgumentError(f"Give the rule: {spell('--threshold')} with a saved choice or a number.")
    if not isinstance(rule, Choice) or not classes_of(rule):
        if of_classes := [name for name in ("classes", "top_class") if options.get(name)]:
            raise ArgumentError(
                f"Here {spell(flag_of(of_classes[0]))} needs a choice for many classes, which choose saves."
            )
        return {None: (rule, options)}

    if rule.settings.recalibration is not None and rule.settings.recalibration.classes:
        raise ArgumentError(
            f"{rule} holds a temperature for all classes together, which only cl.flag in Python applies. For "
            "this command, write out the probabilities of cl.recalibrated, and choose on those."
        )
    choice, text = recorded_score(rule, ", ".join(map(str, as_list(options.get("score")))) or None)
    options = {name: value for name, value in options.items() if name not in (*_OF_CLASSES, "score")}
    if is_confidence(choice):
        return {None: (for_one_score(choice, text), options)}
    scores = class_scores(choice, text, types)
    if scores is None:
        raise ArgumentError(
            f'Only its values tell which class each score in "{text}" is for. Give a column for each class '
            f"with {spell('--score')}, or use cl.flag in Python."
        )
    return {name: (of_class, options) for name, of_class in choices_by_class(choice, scores).items()}
