"""`Job`: what a verb is asked to evaluate. Every verb starts with one."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import polars as pl

from cutline.columns import CLASS, NO_LABEL_COLUMN, TOTAL_OVER, UNLABELLED, WORKING
from cutline.errors import ArgumentError, DataError
from cutline.expressions import is_pattern
from cutline.inputs.absent_labels import why_absent
from cutline.inputs.binding import Binding
from cutline.inputs.classes.binding import ManyClasses
from cutline.inputs.classes.names import flag_for
from cutline.inputs.predictions import Predictions, binding_of
from cutline.inputs.saved import fitted
from cutline.inputs.segments import Key, band_keys, bind_columns, period_key, plain_key
from cutline.metrics.catalog import Catalog
from cutline.metrics.classes import class_catalog
from cutline.metrics.curve import curve_catalog
from cutline.metrics.record import Metric
from cutline.metrics.review import review_catalog
from cutline.metrics.threshold import answering_catalog, priced_catalog
from cutline.observer import Observer, current_observer
from cutline.policies.by_group import PERIOD_LENGTH, SCORE_COLUMN
from cutline.policies.grids import even_edges
from cutline.policies.policy import DEFAULT_POLICY, TOP_CLASS, Policy, with_scale
from cutline.policies.recalibration import Recalibration
from cutline.sources.sources import Source

Input: TypeAlias = Predictions | Source
Schema: TypeAlias = Mapping[str, pl.DataType | type[pl.DataType]]

_LEAST_LIMIT = 1e6
MOVING_BANDS = "Bands at quantiles move with the rows, so a recalibration cannot depend on them. Give edges."


@dataclass(frozen=True)
class Job:
    """What is to be read and how it is grouped, whatever is then computed."""

    binding: Binding
    model: Key | None
    segments: tuple[Key, ...]
    totals: bool
    observer: Observer
    curve_metrics: Catalog
    cluster: Any = None  # As it was given, until the engine makes it a `Cluster`.
    memory_limit: float | None = None  # In bytes.
    checks_columns: bool = True  # Whether a pass looks for signs of a wrong column.
    warns_of_thin: bool = True  # Whether too little evidence for an interval brings a warning.
    policy: Policy = DEFAULT_POLICY  # For the verbs that work at one threshold.
    per_class: bool = False  # Whether each of many classes is set against the rest, as one more key.
    unshown: tuple[Key, ...] = ()  # Keys that the policy depends on, and that results do not have.
    keeps_unlabelled: bool = False  # Whether batches hold the rows with no label too, marked as such.
    has_review: bool = False  # Whether rows between two thresholds go to a person.
    recalibration: tuple[Recalibration, list[Key]] | None = None  # With the keys that it depends on.
    # Under `--prevalence`, once an `Evaluation` has counted the classes: each model's key, and its factor.
    negative_weights: pl.DataFrame | None = None

    @property
    def keys(self) -> tuple[Key, ...]:
        classes = self.classes.key if self.classes and self.per_class else None
        return tuple(filter(None, (self.model, *self.segments, classes)))

    @property
    def classes(self) -> ManyClasses | None:
        """None for two classes, and under `--top-class`, which makes two of many."""
        many = self.binding.many
        return None if many is None or many.top_class else many

    @property
    def is_over_classes(self) -> bool:
        """Whether a model of many classes is judged as a whole."""
        return self.classes is not None and not self.per_class

    def over_classes(self, *, per_class: bool | None = False) -> "Job":
        """For the verbs that judge a model of many classes as a whole, unless they are given `per_class`."""
        if per_class and self.classes is None:
            raise ArgumentError("--per-class needs --classes, without --top-class.")
        return replace(self, per_class=bool(per_class))

    def with_review(self) -> "Job":
        """For work at a pair of thresholds."""
        if self.binding.review_price is None and self.threshold_metrics.find("cost"):
            raise ArgumentError(
                "In a review zone, cost needs the price of a review. Give --cost-review, even if it is 0."
            )
        return replace(self, has_review=True)

    def warn_of_unused_review_price(self) -> None:
        counted = self.binding.stored and self.binding.stored.review_price
        if self.binding.review_price not in (None, counted) and not self.has_review:
            self.observer.warn(
                "--cost-review is not used without a review zone, from --review or a saved pair."
            )

    def note_counts_of_sample(self, budget: str) -> None:
        """For a budget that is a number of rows."""
        if self.binding.true_prevalence is not None:
            self.observer.note(
                f"Under --prevalence, {budget} is of a population with just as many positives as these rows. "
                "A share of the rows holds for one of any size."
            )

    @property
    def names(self) -> list[str]:
        return [key.name for key in self.keys]

    @property
    def weighted(self) -> bool:
        return self.binding.weight is not None or self.binding.prevalence is not None

    @property
    def may_lack_labels(self) -> bool:
        """Whether rows with no label may count in loads. Under `--prevalence` they have no weight."""
        binding = self.binding
        return binding.missing == "drop" and binding.true_prevalence is None and not self.keeps_unlabelled

    @property
    def count_type(self) -> pl.DataType:
        return pl.Float64() if self.weighted or self.policy.top else pl.Int64()

    @property
    def period(self) -> Key | None:
        """The key of `--time`."""
        return next((key for key in self.segments if key.every is not None), None)

    @property
    def made_for(self) -> dict[str, str]:
        """What a saved table must remember, so that it is not used on other scores or periods."""
        name = "" if self.binding.wide else self.binding.score_name  # There the key `model` names the scores.
        name = with_scale(name, self.binding.scale)
        score = {SCORE_COLUMN: name} if name else {}
        return score | ({PERIOD_LENGTH: self.period.every} if self.period and self.period.every else {})

    @property
    def threshold_metrics(self) -> Catalog:
        catalog = priced_catalog(self.binding.prices, by_row=bool(self.binding.costs))
        catalog = replace(catalog, functions_elsewhere=self.curve_metrics.functions)
        if self.has_review:
            catalog = review_catalog(catalog, self.binding.prices, self.binding.review_price)
        if self.classes:
            # Against the rest, nearly every class looks accurate.
            defaults = tuple(name for name in catalog.defaults if name != "accuracy")
            elsewhere = f"{catalog.elsewhere} So are averages, such as macro_f1."
            return replace(catalog, defaults=defaults, elsewhere=elsewhere)
        return answering_catalog(catalog) if self.binding.many else catalog

    @property
    def all_metrics(self) -> Catalog:
        """Those of a model of many classes as a whole, or else `two_class_metrics`."""
        if self.classes is None or self.per_class:
            return self.two_class_metrics
        catalog = class_catalog(self.two_class_metrics, multilabel=self.classes.multilabel)
        return catalog.keeping(lambda metric: self.lack_for(metric) is None)

    def lack_for(self, metric: Metric) -> str | None:
        """Which of `scores` and `rows` a metric over many classes needs, and the table does not have."""
        for each in metric.over_classes:
            is_scored = (each.top or 1) > 1 or any(part.reads_scores for part in each.parts)
            if is_scored and self.binding.hard:
                return "scores"
            by_case = each.rows == "balanced" or (each.rows == "cases" and each.needs_threshold)
            if by_case and self.binding.stored:
                return "rows"
        return None

    @property
    def two_class_metrics(self) -> Catalog:
        """Those at a threshold and, where there are scores, those over all thresholds."""
        own = self.threshold_metrics
        if self.binding.hard:
            hint = (
                "Measures over all thresholds need scores, and --predicted gives only classes. Use --score."
            )
            sizes = {metric.name: metric for metric in self.curve_metrics if not metric.interval}
            return replace(
                own,
                entries=own.entries | sizes,
                hints=own.hints | dict.fromkeys(self.curve_metrics.entries, hint),
            )
        return replace(
            own.joined(self.curve_metrics), defaults=("roc_auc", "average_precision", *own.defaults)
        )

    def by(self, names: Collection[str]) -> "Job":
        """The same rows, grouped by the model and only these of the segment keys."""
        return replace(self, segments=tuple(key for key in self.segments if key.name in names), totals=False)

    @property
    def groupings(self) -> list[list[str]]:
        """The segment keys of each part of a result: all, and under `totals` each alone and then none."""
        names = [key.name for key in self.segments]
        if not self.totals:
            return [names]
        return [names, *([name] for name in names if len(names) > 1), []]

    def total_over(self, kept: Collection[str]) -> str | None:
        """What marks the rows that have only these of the segment keys."""
        return ", ".join(key.name for key in self.segments if key.name not in kept) or None

    def needs_scores(self, what: str) -> None:
        """Refuse hard predictions."""
        if self.binding.hard:
            raise ArgumentError(f"{what} needs scores, and --predicted gives only classes. Use --score.")

    def needs_rows(self, what: str) -> None:
        """Refuse stored counts."""
        if self.binding.stored is not None:
            raise ArgumentError(f"{what} needs the rows, and {self.binding.table.name} holds only counts.")

    def warn_of_no_label_column(self) -> None:
        """Unless the user has said that there is none: it may only have another name."""
        table, label = self.binding.table, self.binding.label
        if not self.binding.has_label_column and label.name != NO_LABEL_COLUMN:
            self.observer.warn(
                f"Every row is taken to be unlabelled. {why_absent(table, label)} If there is none yet, "
                "--label '' says so."
            )

    def needs_ordered_classes(self, what: str) -> None:
        """Refuse an order that is only the alphabet's, in which `high` comes before `low`."""
        if self.classes is not None and not self.classes.is_ordered:
            raise ArgumentError(
                f"{what} depends on the order of the classes, and these are only sorted as text. Name them "
                f"in their order, as in {flag_for(self.classes.known.names)}."
            )

    def needs_models(self, what: str) -> None:
        if self.model is None:
            raise ArgumentError(f"{what} needs several models: name --model, or give --score for each.")

    def needs_even_bins(self, bins: int) -> None:
        """Refuse stored counts that do not have their edges."""
        if self.binding.stored is not None and not set(even_edges(bins)) <= set(self.binding.stored.grid):
            raise ArgumentError(
                f"ece and calibration need the edges of {bins} even bins, which are not all on the grid of "
                "these counts. Give other --bins, or count again on the default grid."
            )

    def reserve(self, metrics: Iterable[Metric], *names: str) -> None:
        """Refuse a key named like a column that is computed on the way to the result."""
        named = [metric for own in metrics for metric in (own, *own.uses)]
        self.schema(dict.fromkeys([*names, *(metric.name for metric in named)], pl.Float64))

    def schema(self, columns: Schema) -> pl.Schema:
        """A result's columns: the keys, then these."""
        if self.totals and not self.segments:
            raise ArgumentError("--totals needs segments to add up. Give --by, --time or --bands.")
        lead: dict[str, Any] = {TOTAL_OVER: pl.String} if self.totals else {}
        tail = {UNLABELLED: pl.Float64} if self.binding.missing == "drop" and self.segments else {}
        for name in self.names:
            if is_pattern(name):
                raise ArgumentError(f"""Polars takes the key "{name}" for a pattern. Rename it.""")
            if name in {**lead, **columns, **tail} or name.startswith(WORKING):
                raise ArgumentError(
                    f'The key "{name}" is named like a result column. '
                    f'Rename it, as in --by "{name} AS {name}_key".'
                )
        keys = {key.name: key.dtype for key in self.keys} | ({CLASS: pl.String()} if self.per_class else {})
        return pl.Schema(keys | lead | dict(columns) | tail)


def make_job(source: Input, options: Mapping[str, Any], *, needs_labels: bool = True) -> Job:
    """Check a verb's common options against the table's columns."""
    binding = binding_of(source, options)
    if needs_labels:
        binding.needs_label_column()
    model = Key("model", pl.String(), None) if binding.wide else None
    if binding.model is not None:
        model = plain_key(binding.table, binding.model, "model")
    totals, cluster = bool(options.get("totals")), options.get("cluster")
    limit = _in_bytes(options.get("memory_limit"))
    job = Job(binding, model, (), totals, current_observer(), curve_catalog(options), cluster, limit)
    if job.classes is not None:
        job = replace(job, per_class=True, policy=DEFAULT_POLICY if job.classes.multilabel else TOP_CLASS)
    job = with_segments(job, _segments(binding, options))
    if binding.recalibration is None:
        return job
    job.needs_scores("--recalibration")
    job.needs_rows("--recalibration")
    found, keys = fitted(binding.recalibration, binding, job.keys)
    if any(key.quantiles for key in keys):
        raise ArgumentError(MOVING_BANDS)
    return replace(job, recalibration=(found, keys))


def _in_bytes(size: object) -> float | None:
    """From a number of bytes, or text such as 1GB, 512 MiB or 2g."""
    if size is None:
        return None
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?|\.\d+) *(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if found is None:
        raise ArgumentError(f'--memory-limit is a size such as 1GB or 512MiB, not "{size}".')
    number = float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ")
    if number < _LEAST_LIMIT:
        raise ArgumentError(f'--memory-limit "{size}" is under 1MB. Give it a unit, as in 1GB.')
    return number


def _segments(binding: Binding, options: Mapping[str, Any]) -> list[Key]:
    table, time, every = binding.table, options.get("time"), options.get("every")
    if time is None and every is not None:
        raise ArgumentError("--every needs --time, the column that holds the dates.")
    cut = band_keys(table, options.get("bands") or {})
    cut += [] if time is None else [period_key(table, time, every or "1d")]
    # A column that is both in `by` and cut keeps its place in `by`.
    by_name = {key.name: key for key in cut}
    roles = bind_columns(table, options.get("by"), "--by")
    return [by_name.get(role.name) or plain_key(table, role) for role in roles] + cut


def with_segments(job: Job, keys: Sequence[Key]) -> Job:
    """The job with more segment keys. One that it already has is not added twice."""
    known = {key.name: key for key in replace(job, per_class=False).keys}
    for key in keys:
        if key.name == CLASS and job.classes:
            raise ArgumentError('--classes makes a key "class". Rename yours, as in --by "class AS kind".')
        if key.quantiles:
            job.needs_rows("--bands at quantiles")
        if key.role is not None:
            job.binding.check_stored(key.role, key.every)
        first = known.setdefault(key.name, key)
        if first is not key and _definition(first) != _definition(key):
            raise ArgumentError(f'Two keys are named "{key.name}". Rename one, as in --by "... AS other".')
    return replace(job, segments=tuple(key for key in known.values() if key is not job.model))


def _definition(key: Key) -> str | None:
    role = key.role
    return None if role is None else role.source if isinstance(role.source, str) else role.typed


def refreshed(job: Job) -> Job:
    """The job on its files as they are now, if its result would still have the columns that were promised."""
    if job.binding.reopen is None or (changed := job.binding.table.changed()) is None:
        return job

    def promised(binding: Binding) -> object:
        roles = [*filter(None, (key.role for key in job.keys)), *(() if binding.stored else binding.scores)]
        types = [{part.dtype(role) for part in binding.table.one_per_schema} for role in roles]
        sources = [listing.sources for listing in binding.table.listings]
        return sources, types, binding.model is None, binding.stored and binding.stored.agreed()

    try:
        is_same = promised(binding := job.binding.reopen()) == promised(job.binding)
    except ArgumentError as error:
        raise DataError(f"Cannot read {changed} as it is now. {error}") from None
    if not is_same:
        raise DataError(f"{changed} has changed since it was opened, and so have its columns. Open it again.")
    return replace(job, binding=binding)
