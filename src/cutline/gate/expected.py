"""Which groups and cases a model ought to have, going by the other models, the labels and a saved choice."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import CLASS, NO_LABEL_COLUMN, UNSCORED, working
from cutline.engine.batches import Batches
from cutline.engine.counting.counter import grown
from cutline.engine.curves.blocks import run_starts
from cutline.engine.curves.by_hash import HashParts, part_count
from cutline.engine.curves.rows import Rows
from cutline.engine.groups import NO_SCORE, SEEN
from cutline.engine.parallel import in_threads
from cutline.engine.reading.scan import Scan
from cutline.engine.sums import CountSpec
from cutline.errors import ArgumentError, listing, suggestion
from cutline.evaluation.passes import Evaluation
from cutline.expressions.terms import column
from cutline.gate.judging import LACK
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Keys
from cutline.metrics.conditions import Condition
from cutline.metrics.record import Array, Metric, ratio
from cutline.policies.policy import Policy
from cutline.policies.positions import joined_by
from cutline.sources.labels import unpredicted_per_row
from cutline.sources.roles import Role
from cutline.spelling import spell, spell_quoted
from cutline.wording import groups_text, key_text

MOST_UNSCORED = 0.01  # Of a model's cases, unless a condition names `unscored`.
UNSCORED_BOUND = f"unscored <= {MOST_UNSCORED}"
UNSCORED_SHARE = Metric("unscored", pl.col(UNSCORED), range=(0, 1), interval=None, can_excuse=True)
_CHANCE = 0.001  # That any sound segment seems to lack more scores than the bound allows.

# The columns of `Expected.by`.
MODEL = working("model")  # Its name as users type it.
IS_JUDGED = working("is judged")  # Whether the conditions apply to the group.
LARGEST = working("largest")  # See `segment_sizes`.
LARGEST_LOAD = working("largest load")
NO_BASELINE = working("no baseline")  # Whether the baseline has no rows in the segment.

# The columns of `with_cases_elsewhere`.
ABSENT_CASES = working("absent cases")
UNPREDICTED = working("unpredicted")

_ROWS = working("rows")  # Those that count: with a label, a score and a weight.
_CASES = working("cases")  # Those that the model ought to have scored.
_UNSCORED_CASES = working("unscored cases")
_SIZES = (SEEN, _ROWS, _CASES, _UNSCORED_CASES)
_WHY_ABSENT = working("why absent")


def bounds_unscored(conditions: Sequence[Condition]) -> bool:
    """Whether the user has set a bound of their own."""
    return any(condition.names(UNSCORED_SHARE.name) for condition in conditions)


def segment_sizes(names: Sequence[str], keys: Keys, *, rows: str, unscored: str, cases: str) -> list[pl.Expr]:
    """Each segment's size in its largest model, so that none becomes too small by losing rows or scores.

    `LARGEST` counts the cases that can be judged, and `LARGEST_LOAD` the unlabelled ones too. They are for a
    frame that has these of the keys, and columns with each group's rows, unscored cases and all its cases.
    """
    segment = _segment_of(names, keys)
    labelled_cases = pl.min_horizontal(pl.col(rows) + pl.col(unscored), cases)
    return [
        labelled_cases.max().over(segment).alias(LARGEST),
        pl.col(cases).max().over(segment).alias(LARGEST_LOAD),
    ]


def _segment_of(names: Sequence[str], keys: Keys) -> list[pl.Expr]:
    """The window that holds all models' rows for one segment."""
    return [column(name) for name in names if name not in keys.model_names] or [pl.lit(0)]


@dataclass(frozen=True)
class Expected:
    """A row for every model in every segment, with the cases that it has and those that it ought to have."""

    predictions: BoundPredictions  # With no key for the classes, which all have the same cases.
    table: pl.DataFrame
    baseline: str | None

    @classmethod
    def of(
        cls,
        evaluation: Evaluation,
        policy: Policy | None = None,
        candidates: Collection[str] = (),
        baseline: str | None = None,
    ) -> "Expected":
        predictions = evaluation.predictions.by_class(False)
        keys = predictions.keys
        table = _in_every_segment(_group_sizes(evaluation), keys)
        table = with_cases_elsewhere(predictions, table, _rows_with_every_id(evaluation, table))
        table = table.with_columns(
            pl.col(_CASES, _UNSCORED_CASES) + pl.col(ABSENT_CASES) + pl.col(UNPREDICTED),
            pl.when(pl.col(SEEN) == 0)
            .then(pl.lit("no rows, though another model has some"))
            .alias(_WHY_ABSENT),
        )

        is_expected = pl.lit(True) if candidates or baseline else _ought_to_have_period(table, keys)
        table = table.with_columns((is_expected | (pl.col(_CASES) > 0)).alias(IS_JUDGED))
        if policy is not None:
            table = pl.concat([table, _only_in_choice(predictions, policy, table)], how="diagonal_relaxed")

        models = [key_text(model) for model in table["model"]] if keys.model else [""] * len(table)
        table = table.with_columns(pl.Series(MODEL, models))
        _check_candidates(candidates, models)
        excused = table.filter(~pl.col(IS_JUDGED))
        if len(excused):
            predictions.observer.warn(
                f"There are no rows for {groups_text(excused, keys.names)}, though another model has some. "
                f"To require them, give {spell('--candidate')} or {spell('--id')}."
            )
        if candidates:
            table = table.with_columns(pl.col(IS_JUDGED) & pl.col(MODEL).is_in(list(candidates)))
        return cls(predictions, table, baseline)

    def by(self, names: Sequence[str], *, allows_unscored: bool) -> pl.DataFrame:
        """A row for each group of these keys, with its `LACK`, `UNSCORED`, and the columns listed above."""
        keys = self.predictions.keys
        names = _without_class(names, self.predictions)
        table = self.table.group_by(*map(column, names), MODEL, maintain_order=True).agg(
            pl.col(_SIZES).sum(),
            pl.col(IS_JUDGED).any(),
            pl.col(_WHY_ABSENT).drop_nulls().first(),
        )

        # Where its cases are known, a group with no rows is left to the user's own bound on `unscored`.
        is_absent = pl.col(_CASES if allows_unscored else SEEN) == 0
        lacks: list[pl.Expr] = [pl.when(is_absent).then(_WHY_ABSENT)]
        if keys.period is not None and keys.period.name in names:
            undated = f'rows with no date in "{keys.period.name}", which their own periods then lack'
            lacks.append(pl.when(column(keys.period.name).is_null()).then(pl.lit(undated)))
        if not allows_unscored:
            is_all_unscored = pl.col(_UNSCORED_CASES) >= pl.col(_CASES)
            lacks.append(pl.when(is_all_unscored).then(pl.lit("no row with a score")))

        is_empty_baseline = pl.col(MODEL).eq_missing(pl.lit(self.baseline, pl.String)) & (pl.col(SEEN) == 0)
        return table.select(
            *map(column, names),
            MODEL,
            IS_JUDGED,
            pl.coalesce(lacks).alias(LACK),
            ratio(pl.col(_UNSCORED_CASES), pl.col(_CASES)).alias(UNSCORED),
            *segment_sizes(names, keys, rows=_ROWS, unscored=_UNSCORED_CASES, cases=_CASES),
            is_empty_baseline.any().over(_segment_of(names, keys)).alias(NO_BASELINE),
        )

    def unscored(self) -> pl.DataFrame:
        """The groups that break `UNSCORED_BOUND`, with their `rows`, their share `UNSCORED` and a `LACK`.

        The bound is on a model's cases as a whole. So that a small segment cannot hide among them, it also
        holds in each segment, but for what chance explains.
        """
        bound = MOST_UNSCORED * (1 + 1e-9)
        model_share = working("unscored share of the model")
        groups = self.table.filter(IS_JUDGED).with_columns(
            (pl.col(_UNSCORED_CASES) / pl.col(_CASES)).alias(UNSCORED),
            (pl.col(_UNSCORED_CASES).sum() / pl.col(_CASES).sum()).over(MODEL).alias(model_share),
        )
        failing = groups.filter(pl.col(_CASES) > 0, pl.col(UNSCORED) > bound)
        if (failing[model_share] <= bound).any():
            from scipy.special import bdtrc

            unscored = np.rint(failing[_UNSCORED_CASES].to_numpy()).astype(np.int64)
            cases = np.rint(failing[_CASES].to_numpy()).astype(np.int64)
            is_beyond_chance = bdtrc(unscored - 1, cases, MOST_UNSCORED) < _CHANCE / len(groups)
            failing = failing.filter((pl.col(model_share) > bound) | pl.Series(is_beyond_chance))

        lacks = []
        for in_group, in_model in failing[UNSCORED, model_share].rows():
            if in_model > bound:
                finding = f"{in_model:.1%} of the model's cases are unscored"
            else:
                finding = f"{in_group:.1%} are unscored here"
            lacks.append(f"{finding}. To allow that, give a condition on unscored")
        keys = map(column, self.predictions.keys.names)
        return failing.select(*keys, MODEL, UNSCORED, pl.Series(LACK, lacks, pl.String), rows=_ROWS)


def _without_class(names: Sequence[str], predictions: BoundPredictions) -> list[str]:
    """With two classes, a key that is named `class` is the user's own, and stays."""
    return [name for name in names if name != CLASS or predictions.classes is None]


def _check_candidates(candidates: Collection[str], models: list[str]) -> None:
    unknown = [name for name in candidates if name not in models]
    if unknown:
        known = list(dict.fromkeys(models))
        raise ArgumentError(
            f"{spell_quoted('--candidate', unknown[0])} is not a model. The models are: {listing(known)}."
            f"{suggestion(unknown[0], known)}"
        )


# Groups


def _group_sizes(evaluation: Evaluation) -> pl.DataFrame:
    """The `_SIZES` of the groups that have rows, whether or not those were left out."""
    (sums,) = evaluation.sums(CountSpec((), ("rows",)))
    rows = sums.array("rows")
    table = sums.groups.sizes(rows).rename({NO_SCORE: _UNSCORED_CASES})
    table = table.with_columns(pl.Series(_ROWS, np.rint(rows).astype(np.int64)), pl.col(SEEN).alias(_CASES))
    classes = evaluation.predictions.classes
    if classes and evaluation.keys.per_class:
        return table.gather_every(len(classes.known)).drop(CLASS)
    return table


def _in_every_segment(sizes: pl.DataFrame, keys: Keys) -> pl.DataFrame:
    """With a row of zeros for each model in each segment that only other models have."""
    if keys.model is None or not keys.segments:
        return sizes
    models = sizes.select("model").unique(maintain_order=True)
    segments = sizes.select(column(key.name) for key in keys.segments).unique(maintain_order=True)
    table = joined_by(models.join(segments, how="cross"), sizes, keys.names, _SIZES)
    return table.with_columns(pl.col(_SIZES).fill_null(0))


def _ought_to_have_period(table: pl.DataFrame, keys: Keys) -> pl.Expr:
    """Whether a model ought to have rows in a group that it lacks, where only the other models' rows tell.

    Models may serve different segments, and one may take over from another. But a model must have each period
    between its own first and last, and each period of a model that ran all through that time.
    """
    if keys.model is None or keys.period is None:
        return pl.lit(False)
    place = working("place")
    first = working("first")
    last = working("last")
    period = column(keys.period.name)
    series = [column(key.name) for key in keys if key is not keys.period]
    has_rows = pl.col(SEEN) > 0
    spans = table.with_row_index(place).with_columns(
        period.filter(has_rows).min().over(series).alias(first),
        period.filter(has_rows).max().over(series).alias(last),
    )

    segment = [column(key.name) for key in keys.segments]
    other_spans = spans.filter(has_rows).select(*segment, first, last).unique()
    pairs = spans.filter(~has_rows).join(other_spans, segment, suffix=" of other", nulls_equal=True)
    other_ran_throughout = (pl.col(f"{first} of other") <= pl.col(first)) & (
        pl.col(f"{last} of other") >= pl.col(last)
    )
    expected = pairs.filter(other_ran_throughout | period.is_between(first, last))[place]
    return pl.lit(spans[place].is_in(expected.implode()))


def _only_in_choice(predictions: BoundPredictions, policy: Policy, table: pl.DataFrame) -> pl.DataFrame:
    """The groups that a saved choice has a threshold for, and that have no rows."""
    names = _without_class(policy.names, predictions)
    keys = [key for key in predictions.keys if key.name in names]
    if policy.is_typed or not names or len(keys) < len(names) or predictions.keys.period in keys:
        return table.clear()
    if predictions.where:
        # A filter on those keys may be meant to leave groups out.
        filtered = {name.casefold() for name in predictions.where.needs()}
        key_columns = {name.casefold() for key in keys if key.role for name in key.role.needs()}
        if filtered & key_columns:
            return table.clear()

    chosen = policy.table.drop_nulls("threshold").select(*map(column, names), "threshold")
    unused = replace(policy, table=chosen).unused(table).unique(maintain_order=True)
    if predictions.keys.model and "model" not in names:
        unused = table.select("model").unique(maintain_order=True).join(unused, how="cross")
    return unused.with_columns(
        *(pl.lit(0).alias(name) for name in _SIZES),
        *(column(key.name).cast(key.dtype, strict=False) for key in keys),
        pl.lit("no rows, though the choice has a threshold for it").alias(_WHY_ABSENT),
        pl.lit(True).alias(IS_JUDGED),
    )


# Cases that a model has no row for, though another model or the table of labels has


def _rows_with_every_id(evaluation: Evaluation, sizes: pl.DataFrame) -> Rows | None:
    """The rows that the evaluation holds, if they have ids and none was left out."""
    rows = evaluation.held_rows()
    if not rows or "id" not in rows.data.extras or evaluation.root.keys.per_class:
        return None
    if not sizes[SEEN].equals(sizes[_ROWS]):
        return None
    return rows.view(evaluation.predictions.by_class(False).keys.names)


def with_cases_elsewhere(
    predictions: BoundPredictions, groups: pl.DataFrame, rows: Rows | None = None
) -> pl.DataFrame:
    """Groups with their `SEEN` rows gain the `ABSENT_CASES` of other models, and the `UNPREDICTED` labels.

    The latter have no segment, so each segment gets its share, and so do the rows that a filter leaves out.
    Unless it is given all the `rows`, this reads the ids.
    """
    keys = predictions.keys
    seen = pl.col(SEEN)
    absent = pl.lit(0)
    if predictions.model_column is not None and groups["model"].n_unique() > 1:
        segments = [key.name for key in keys.segments]
        has_ids = predictions.id is not None
        if has_ids and not _have_same_cases(rows or Scan(_ids_alone(predictions), ["id"]), segments):
            rows = rows or Evaluation(_ids_alone(predictions)).rows("id")
            groups = joined_by(groups, _count_absent_cases(rows, segments), keys.names, [ABSENT_CASES])
            absent = pl.col(ABSENT_CASES).fill_null(0)
        elif predictions.shares_cases:  # Stored counts hold no ids, but a model lacks at least so many.
            absent = seen.max().over(_segment_of(segments, keys)) - seen
    groups = groups.with_columns(absent.alias(ABSENT_CASES))

    cases = seen + pl.col(ABSENT_CASES)
    cases_of_model = cases.sum().over("model") if keys.model else cases.sum()
    unpredicted = unpredicted_per_row(predictions.table) * seen.sum() / len(predictions.scores)
    return groups.with_columns((unpredicted * cases / cases_of_model).alias(UNPREDICTED))


def _ids_alone(predictions: BoundPredictions) -> BoundPredictions:
    """The same table, read so that every row with an id stays, whatever its label and score."""
    assert predictions.id is not None
    value = pl.col("_")
    weight = predictions.weight and replace(predictions.weight, then=value.ne_missing(0).cast(pl.Float32))
    return replace(
        predictions.quietly().by_class(False).with_keys(totals=False),
        label=Role("--label", NO_LABEL_COLUMN, NO_LABEL_COLUMN, "class"),
        scores=(replace(predictions.id, then=value.is_not_null().cast(pl.Float32)),),
        weight=weight,
        many=None,
        costs={},
        missing="drop",
        keeps_unlabelled=True,
        cluster=None,
        recalibration=None,
        recalibration_keys=(),
        negative_weights=None,
        stratum=None,
        strata=None,
    )


def _have_same_cases(batches: Batches, segments: Sequence[str]) -> bool:
    """Whether the hashes of the ids add up alike for all models in each segment. That takes no memory."""
    sums = np.zeros(0, np.uint64)
    for group, ids in batches.map(lambda batch: (batch.group, batch.extras["id"])):
        sums = grown(sums, batches.size())
        np.add.at(sums, group, ids)
    keys = batches.groups().keys
    checksum = pl.Series(working("checksum"), grown(sums, len(keys))[: len(keys)])
    models = working("models")
    models_alike = keys.with_columns(checksum).group_by(*map(column, segments), checksum.name).len(models)
    return (models_alike[models] == keys["model"].n_unique()).all()


def _count_absent_cases(rows: Rows, segment_names: Sequence[str]) -> pl.DataFrame:
    """For each model and segment, its `ABSENT_CASES`.

    A case is an id or, where ids repeat from segment to segment, an id in a segment.
    """
    models, model_of_group = rows.groups().merged(["model"])
    segments, segment_of_group = rows.groups().merged(segment_names)
    model_count = len(models)
    shape = (len(segments), model_count)
    cell_of_group = np.ravel_multi_index((segment_of_group, model_of_group), shape)

    by_id = np.zeros(shape, np.int64)
    by_id_and_segment = np.zeros(shape, np.int64)
    ids_repeat = False
    for ids, cell in _sorted_ids(rows, cell_of_group):
        segment, model = np.unravel_index(cell, shape)
        by_id_and_segment += _absent(segment[run_starts(ids, segment)], cell, shape)

        # A segment may go by the score. The case then counts in the first segment that any model has it in.
        starts = run_starts(ids)
        home_segment = segment[starts]
        case = np.arange(len(starts)).repeat(np.diff(starts, append=len(ids)))
        case_and_model = np.sort(case * model_count + model)
        ids_repeat |= len(run_starts(case_and_model)) < len(case_and_model)
        case, model = np.divmod(case_and_model, model_count)
        by_id += _absent(home_segment, home_segment[case] * model_count + model, shape)

    absent = by_id_and_segment if ids_repeat else by_id
    segment, model = np.indices(shape).reshape(2, -1)
    keys = [models.frame["model"][model], *(key[segment] for key in segments.keys)]
    return pl.DataFrame([*keys, pl.Series(ABSENT_CASES, absent.ravel())])


def _sorted_ids(rows: Rows, cell_of_group: Array) -> Iterator[tuple[Array, Array]]:
    """Each distinct pair of an id's hash and its group's cell, sorted, in parts that split no id.

    The cell takes the hash's last bits, so that plain integers are sorted.
    """
    cell_bits = np.uint64(2 ** int(cell_of_group.max()).bit_length() - 1)
    ids_alone = rows.without(rows.data.extras.keys() - {"id"})

    def columns(span: slice) -> list[Array]:
        batch = ids_alone[span]
        return [batch.extras["id"], batch.group]

    parts = HashParts(rows, part_count(rows), columns)

    def distinct_pairs(part: int) -> tuple[Array, Array]:
        ids, group = parts[part]
        pairs = np.sort((ids & ~cell_bits) | cell_of_group[group].astype(np.uint64))
        distinct = pairs[run_starts(pairs)]
        return distinct & ~cell_bits, (distinct & cell_bits).astype(np.intp)

    return in_threads(distinct_pairs, np.flatnonzero(parts.sizes).tolist())


def _absent(segment_of_case: Array, cell_of_score: Array, shape: tuple[int, int]) -> Array:
    """Each segment's cases less each model's, as segments × models."""
    cases = np.bincount(segment_of_case, minlength=shape[0])
    scored = np.bincount(cell_of_score, minlength=math.prod(shape)).reshape(shape)
    return np.asarray(cases[:, np.newaxis] - scored)
