"""The first look at the rows that finds their `Strata`."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import polars as pl

from cutline.columns import BIN, POSITIVE, working
from cutline.engine.reading.key_counts import ROWS, key_counts
from cutline.engine.sums import GROUP
from cutline.errors import DataError, plural
from cutline.evaluation.fine_counts import count_on_fitted_grid
from cutline.evaluation.loads import keeping_unlabelled, lacks_their_scores, unknown_loads
from cutline.evaluation.passes import Evaluation
from cutline.expressions.terms import column
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key, outside_key, plain_key
from cutline.inputs.opening import unfiltered_table
from cutline.inputs.strata import Strata, factors_for, no_estimate
from cutline.metrics.record import Array
from cutline.policies.grids import turned
from cutline.spelling import spell
from cutline.stats.score_ranges import (
    labelling_rates,
    range_starts,
    starts_of_steps,
    thinly_labelled_range,
    unlabelled_class,
    unlabelled_range,
)
from cutline.wording import group_text, number

_STRATUM = working("stratum")
_IS_OUTSIDE = working("is outside")
_IS_RECENT = working("is recent")
_FALSE_ENDS = 1e-3  # As below, for a wide gap at either end of the scores.
_FALSE_GAPS = 1e-4  # The chance that labels at random leave any gap that is taken for a range with none.
_UNEVEN_WEIGHTS = 3  # From this ratio of weights on, labels were not picked at random.
_MOST_WARNINGS = 3


def strata_of(predictions: BoundPredictions) -> Strata | None:
    if predictions.missing == "estimate":
        return _ranges_of_scores(predictions)
    return None if predictions.stratum is None else _given_strata(predictions)


def _given_strata(predictions: BoundPredictions) -> Strata:
    """A stratum has all its rows, in whatever segment, and whether or not a filter keeps them.

    So a segment's share of a stratum is left to chance, as it was in the draw. But where each value of a key
    has just as many rows of each stratum, each is a sample of its own, as folds and repeats are.
    """
    assert predictions.stratum is not None
    stratum = plain_key(predictions.table, predictions.stratum, _STRATUM)
    model = [key for key in (predictions.keys.model,) if key and key.role]
    segments = [
        key for key in predictions.keys.segments if key.role and key.role.then is None and not key.quantiles
    ]
    counts = key_counts(unfiltered_table(predictions), [*model, *segments, stratum])

    def is_sample_of_its_own(name: str) -> bool:
        within = [column(key.name) for key in (*model, stratum)]
        sizes = counts.group_by(*within, column(name)).agg(pl.sum(ROWS))
        by_stratum = sizes.group_by(within).agg(is_even=pl.n_unique(ROWS) == 1, values=pl.len())
        return by_stratum["is_even"].all() and bool((by_stratum["values"] == counts[name].n_unique()).all())

    own = [key for key in segments if is_sample_of_its_own(key.name)]
    keys = (*model, *own, stratum)
    names = [key.name for key in keys]
    sizes = counts.group_by(map(column, names)).agg(pl.sum(ROWS)).sort(map(column, names), nulls_last=True)
    numbers = sizes.select(pl.struct(map(column, names[len(model) :])).rank("dense") - 1).to_series()
    # Rows with no stratum are taken to be independent.
    factors = np.where(sizes[_STRATUM].is_null().to_numpy(), 0, factors_for(sizes[ROWS].to_numpy()))
    return Strata(keys, sizes[names], (), np.arange(len(sizes)), numbers.to_numpy(), factors)


def _ranges_of_scores(predictions: BoundPredictions) -> Strata:
    """Each group's labelled rows are weighted to stand for all of its rows of like score."""
    evaluation = Evaluation(_in_weighted_groups(keeping_unlabelled(predictions)))
    summands = ["rows", "weight"] if predictions.weight else ["rows"]
    sums, grid = count_on_fitted_grid(evaluation, summands)
    if lacks_their_scores(evaluation.predictions):
        raise DataError(f"{unknown_loads(predictions)} {spell('--missing', 'estimate')} needs the rows.")
    has_label = pl.col(POSITIVE).is_not_null()
    weight = pl.col(summands[-1])
    bins = sums.frame.group_by(GROUP, BIN, maintain_order=True).agg(
        all_rows=pl.sum("rows"),
        labelled=pl.col("rows").filter(has_label).sum(),
        all_weight=weight.sum(),
        labelled_weight=weight.filter(has_label).sum(),
    )
    group, bin, *totals = (values.to_numpy() for values in bins)
    rows, labelled = totals[:2]
    score = grid.take(bin, mode="clip")
    keys = sums.groups.keys
    is_recent = keys[_IS_RECENT].to_numpy() if _IS_RECENT in keys else np.zeros(len(sums.groups), bool)
    model = sums.groups.merged([name for name in ("model", _IS_RECENT) if name in keys])[1][group]
    has_two_scores = predictions.hard or len(np.unique(bin)) <= 2
    is_alone = len(np.unique(model)) == len(sums.groups)
    rates = _rates_over_segments(model, bin, rows, labelled)

    starts = []
    is_unknown = np.zeros(len(sums.groups), bool)
    causes = []
    chance = _FALSE_GAPS / max(labelled.sum(), 1)
    for first, end in pairwise([*np.flatnonzero(np.diff(group, prepend=-1)).tolist(), len(group)]):
        span = slice(first, end)
        if is_recent[group[first]]:  # Such rows are left out, and no label stands for them.
            starts.append(np.array([first]))
            continue
        if has_two_scores:  # Neither predicted class says anything of the other.
            gap = unlabelled_class(labelled[span])
            given = np.arange(end - first)
        else:
            gap = unlabelled_range(rows[span], labelled[span], chance, _FALSE_ENDS / len(sums.groups))
            gap = gap or thinly_labelled_range(rates[span], rows[span], labelled[span])
            given = starts_of_steps(rates[span], labelled[span])
        if gap is None:
            starts.append(
                first + range_starts(score[span], rows[span], labelled[span], given, is_alone=is_alone)
            )
            continue
        starts.append(np.array([first]))
        is_unknown[group[first]] = True
        name = _group_name(predictions, keys.row(int(group[first]), named=True))
        causes.append(_gap_text(predictions, name, score[span], rows[span], gap))

    firsts = np.concatenate(starts)
    rows, labelled, all_weight, labelled_weight = (np.add.reduceat(values, firsts) for values in totals)
    weights = np.where(
        (is_unknown | is_recent)[group[firsts]], 0, all_weight / np.where(labelled, labelled_weight, 1)
    )
    _say_what_is_unknown(predictions, causes, is_anything_known=bool(weights.any()))
    _warn_of_other_models(predictions, keys, group[firsts], weights, labelled)
    # A group's first range also takes any lower bin.
    first_bins = np.where(np.diff(group[firsts], prepend=-1) > 0, 0, bin[firsts])
    return Strata(
        keys=tuple(evaluation.keys),
        groups=keys,
        grid=tuple(grid.tolist()),
        starts=group[firsts].astype(np.int64) * (len(grid) + 1) + first_bins,
        numbers=np.arange(len(firsts)),
        factors=factors_for(labelled, labelled / rows),
        weights=weights,
        unknown=no_estimate(causes[0]) if causes else "",
        unknown_groups=keys.filter(is_unknown).drop(_IS_RECENT, strict=False) if causes else pl.DataFrame(),
    )


def _in_weighted_groups(predictions: BoundPredictions) -> BoundPredictions:
    """With keys that keep apart any two `sides`, and the rows whose labels are not final."""
    segments = list(predictions.keys.segments)
    if predictions.sides is not None:
        segments.append(outside_key(predictions.sides, _IS_OUTSIDE))
    if predictions.delay is not None and not predictions.delay.trusts_early_labels:
        segments.append(Key(_IS_RECENT, pl.Boolean(), predictions.delay.is_recent))
    return predictions.with_keys(segments=tuple(segments))


def _group_name(predictions: BoundPredictions, row: Mapping[str, object]) -> str:
    names = [group_text(row, predictions.keys.names)] if predictions.keys.names else []
    if predictions.sides is not None:
        names.append(
            f"the side {'outside' if row[_IS_OUTSIDE] else 'within'} {spell(predictions.sides.option)}"
        )
    return ", ".join(names)


def _rates_over_segments(model: Array, bin: Array, rows: Array, labelled: Array) -> Array:
    """At each of these bins, its model's `labelling_rates`."""
    rates = np.empty(len(bin))
    for of_model in pl.DataFrame({"model": model}).with_row_index().partition_by("model"):
        places = of_model["index"].to_numpy()
        _, pooled = np.unique(bin[places], return_inverse=True)
        totals = (np.bincount(pooled, values[places]) for values in (rows, labelled))
        rates[places] = labelling_rates(*totals)[pooled]
    return rates


def _gap_text(
    predictions: BoundPredictions, name: str, score: Array, rows: Array, gap: tuple[int, int]
) -> str:
    first, last = gap
    size = plural(int(rows[first : last + 1].sum()), "row")
    where = f" of {name}" if name else ""
    if last - first + 1 == len(rows):
        return f"None of the {size}{where} has a label"
    if predictions.hard:
        return (
            f"None of the {size}{where} that are predicted {'positive' if first else 'negative'} has a label"
        )
    low, high = np.sort(turned(score[[first, last]], predictions.rule)).tolist()
    return f"None of the {size}{where} with scores from about {number(low)} to {number(high)} has a label"


def _say_what_is_unknown(
    predictions: BoundPredictions, causes: list[str], *, is_anything_known: bool
) -> None:
    if causes and not (is_anything_known and predictions.allows_unknown):
        raise DataError(no_estimate(causes[0]))
    for cause in causes[:_MOST_WARNINGS]:
        predictions.observer.warn(f"{cause}, so its figures are undefined.")
    if len(causes) > _MOST_WARNINGS:
        predictions.observer.warn(f"So are those of {plural(len(causes) - _MOST_WARNINGS, 'more group')}.")


def _warn_of_other_models(
    predictions: BoundPredictions, keys: pl.DataFrame, group: Array, weights: Array, labelled: Array
) -> None:
    """Labels that were picked by one model's score are no fair sample among the like scores of another."""
    if "model" not in predictions.keys.model_names or keys["model"].n_unique() < 2:
        return
    ample = pl.DataFrame({"group": group, "weight": weights}).filter(
        pl.Series(labelled >= 30), pl.col("weight") > 0
    )
    if ample.select((pl.max("weight") / pl.min("weight")).over("group").max() > _UNEVEN_WEIGHTS).item():
        predictions.observer.warn(
            "The share of rows with a label depends on the score, and each model is weighted by its own. If "
            "the rows were picked by one model's score, the figures of the others are biased. Give each row "
            f"the {spell('--weight')} of that pick instead."
        )
