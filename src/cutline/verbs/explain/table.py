"""The table of `explain`: the sums of both sides by slice, the parts of each change, and its test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from cutline.columns import CELLS, PROBABILITIES, REFERENCE, ROW_COST, working
from cutline.engine.batches import BY_STRATUM
from cutline.engine.counting.confusion import Confusion, confusion_of
from cutline.engine.groups import NO_LABEL, ROW_COUNTS, Groups
from cutline.engine.sums import CountSpec, Sums
from cutline.errors import ArgumentError, DataError, listing
from cutline.evaluation.cautions import has_rows_for
from cutline.evaluation.passes import Evaluation
from cutline.evaluation.running import evaluate
from cutline.evaluation.schema import threshold_spec
from cutline.inputs.bound import BoundPredictions, Schema
from cutline.inputs.keys import Key, outside_key
from cutline.inputs.reference import with_reference_segments
from cutline.metrics.conditions import is_total
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.policies.positions import in_keys_of, positions
from cutline.sources.roles import Role
from cutline.spelling import spell, spell_quoted
from cutline.stats.attribution import Attribution, Parts
from cutline.stats.evidence import quotient
from cutline.stats.inference import Level
from cutline.stats.influence import values_of
from cutline.stats.paired_tests import between_sets
from cutline.verbs.slices.candidates import Conditions
from cutline.wording import groups_text

ALL_ROWS = "TRUE"  # The one slice, where no column splits the rows.

_IS_OTHER = working("is other")  # A key: whether rows lie outside the reference.
_GROUP = working("group")
_OF_SLICE = ("rows", "share", "prevalence", "value")
_OVERALL = ("overall_reference", "overall", "change", "change_low", "change_high", "p_value")


@dataclass(frozen=True)
class _Sides:
    """Some groups, each with its rows in the reference and its other rows."""

    groups: Groups
    cells: dict[str, Array]  # Each summand as (reference, others) × `CELLS` × groups × buckets.
    threshold: Array

    @classmethod
    def of(cls, sums: Sums, names: Sequence[str]) -> "_Sides":
        sums = sums.by([*names, _IS_OTHER])
        groups, group = sums.groups.merged(names)
        side = sums.groups.keys[_IS_OTHER].to_numpy().astype(np.intp)
        confusion = confusion_of(sums)
        cells = {}
        for summand, by_cell in confusion.cells.items():
            cells[summand] = np.zeros((2, len(CELLS), len(groups), by_cell[0].shape[1]))
            cells[summand][side, :, group] = np.stack(by_cell, axis=1)
        threshold = np.empty(len(groups))
        threshold[group] = confusion.threshold
        return cls(groups, cells, threshold)

    def totals(self, summand: str) -> Array:
        """As (reference, others) × groups."""
        return np.asarray(self.cells[summand].sum(axis=(1, 3)))

    def frame(self, side: int, scale: Array | float = 1) -> pl.DataFrame:
        """One side's confusion frame, with each group's sums times its scale."""
        factor = np.reshape(scale, (-1, 1))
        cells = {summand: list(values[side] * factor) for summand, values in self.cells.items()}
        confusion = Confusion(np.arange(len(self.groups)), self.threshold, cells)
        return confusion.frame(self.groups.described().select(PROBABILITIES))


@dataclass(frozen=True)
class Explanation:
    """What is explained, and by what."""

    reference: Role | BoundPredictions  # A condition on the rows, or another source.
    over: list[Key]
    segments: list[str]  # The keys within which the sides are compared, besides the model and the class.
    metrics: list[Metric]
    level: Level

    def columns(self) -> Schema:
        """The result's columns after its keys."""
        columns: dict[str, pl.DataType] = dict.fromkeys(("metric", "over", "slice"), pl.String())
        columns |= dict.fromkeys(("contribution", *Parts._fields), pl.Float64())
        for name in _OF_SLICE:
            columns |= dict.fromkeys((REFERENCE + name, name), pl.Int64() if name == "rows" else pl.Float64())
        return columns | dict.fromkeys(_OVERALL, pl.Float64())

    def table(self, evaluation: Evaluation) -> pl.DataFrame:
        return self._with_strata(evaluation)._table(evaluation)

    def _with_strata(self, evaluation: Evaluation) -> "Explanation":
        """Another source's are found once, so that every pass weighs its rows alike."""
        if isinstance(self.reference, Role) or not self.reference.has_strata:
            return self
        by_segment = evaluation.root.predictions.by([*self.segments, *evaluation.policy.names])
        other_source = with_reference_segments(self.reference, by_segment)
        strata = evaluate(other_source, lambda rows: rows.predictions.strata, evaluation.policy)
        return replace(self, reference=replace(self.reference, strata=strata))

    def _table(self, evaluation: Evaluation) -> pl.DataFrame:
        """Each column of `over` takes a pass, so that their values are never crossed."""
        predictions = evaluation.predictions
        names = predictions.by(self.segments).keys.names
        spec = threshold_spec(predictions, evaluation.policy, self.metrics, self.level)
        spec = replace(spec, summands=tuple(dict.fromkeys([*spec.summands, "rows"])))
        # A column that is a segment too keeps the edges that were found for it.
        found = {key.name: key for key in evaluation.root.keys.segments}
        over = [found.get(key.name, key) for key in self.over]
        of_slices = CountSpec(spec.thresholds, tuple(name for name in spec.summands if name != BY_STRATUM))
        by_slice = [self._sums(evaluation, key, of_slices) for key in over]
        needs_own_pass = spec.buckets or not by_slice
        whole = _Sides.of(self._sums(evaluation, None, spec) if needs_own_pass else by_slice[0], names)
        self._check_sides(predictions, whole)

        overall = {metric.name: self._overall(predictions, whole, metric) for metric in self.metrics}
        tables = []
        for key, sums in zip(over, by_slice, strict=True):
            slices = _Sides.of(sums, [*names, key.name])
            values = slices.groups.merged([key.name])
            conditions = Conditions(key, values[0].keys.to_series(), predictions.table, predictions.observer)
            texts = pl.Series([conditions[place] for place in range(len(values[0]))]).gather(values[1])
            tables += self._slice_tables(whole, overall, slices, over=pl.lit(key.name), slice=pl.lit(texts))
        if not over:
            tables = self._slice_tables(whole, overall, whole, over=pl.lit(None), slice=pl.lit(ALL_ROWS))

        table = pl.concat(tables)
        stepped = table.filter(pl.col("change").is_not_null(), pl.col("contribution").is_null())
        if len(stepped):
            predictions.observer.warn(
                f"{listing(stepped['metric'].unique(maintain_order=True))} has a step between the two "
                "values, as under round or CASE, so that its change cannot be split."
            )
        metric_order = pl.col("metric").cast(pl.Enum([metric.name for metric in self.metrics]))
        return table.sort(
            _GROUP, metric_order, -pl.col("contribution").abs(), nulls_last=True, maintain_order=True
        )

    # Counting

    def _sums(self, evaluation: Evaluation, key: Key | None, spec: CountSpec) -> Sums:
        """By the keys that the thresholds need, any `key`, and `_IS_OTHER`."""
        policy = evaluation.policy
        predictions = evaluation.root.predictions.by([*self.segments, *policy.names])
        predictions = predictions.with_segments([key] if key else [])
        if isinstance(self.reference, Role):
            by_side = (*predictions.keys.segments, outside_key(self.reference, _IS_OTHER))
            return Evaluation(predictions.with_keys(segments=by_side), policy).sums(spec)[0]

        (others,) = Evaluation(predictions, policy).sums(spec)
        other_source = with_reference_segments(self.reference, predictions)
        reference = evaluate(other_source, lambda rows: rows.sums(spec)[0], policy)
        if (
            reference.groups.modelled
            and not others.groups.modelled
            and len(reference.groups.keys["model"].unique()) > 1
        ):
            raise DataError(f"{spell('--reference')} has several models, and the source names none.")
        if (
            others.groups.modelled
            and not reference.groups.modelled
            and others.groups.keys["model"].n_unique() > 1
        ):
            raise DataError(f"The source has several models, and {spell('--reference')} names none.")
        reference_keys = in_keys_of(others.groups.keys, reference.groups.keys)
        return _on_side(others, others.groups.keys, is_other=True).plus(
            _on_side(reference, reference_keys, is_other=False)
        )

    def _check_sides(self, predictions: BoundPredictions, whole: _Sides) -> None:
        observer = predictions.observer
        has_reference, has_others = whole.totals("rows") > 0
        option = spell("--reference")
        if isinstance(self.reference, Role):
            option = spell_quoted("--reference", self.reference.name)
        if not has_reference.any():
            raise DataError(f"No labelled row meets {option}. Widen it. A date needs quotes.")
        if not has_others.any():
            raise DataError(f"Every labelled row meets {option}, so there are none to compare with it.")
        one_sided = whole.groups.keys.filter(has_reference != has_others)
        if len(one_sided):
            observer.warn(
                f"{groups_text(one_sided, one_sided.columns)} has rows on only one side of {option}."
            )
        loads = [metric.name for metric in self.metrics if metric.reads_load]
        if loads and whole.groups.frame[NO_LABEL].sum():
            observer.warn(f"Here {listing(loads)} is of the labelled rows alone.")

    # Figures

    def _overall(self, predictions: BoundPredictions, whole: _Sides, metric: Metric) -> pl.DataFrame:
        """The `_OVERALL` columns for each group. A total is taken at the size of the other rows."""
        reference_size, size = whole.totals("weight")
        scale = quotient(size, reference_size) if is_total(metric) else np.ones(len(size))
        has_both = (reference_size > 0) & (size > 0)
        others, reference = (with_metrics(whole.frame(side), [metric]) for side in (1, 0))
        if others[metric.name].dtype == pl.Boolean:
            raise ArgumentError(f'explain splits a number, and "{metric.name}" is a condition.')
        difference = between_sets(
            metric,
            {summand: values[::-1] for summand, values in whole.cells.items()},
            (others, reference),
            np.where(has_both, scale, np.nan),
            clustered=predictions.unit is not None,
        )
        table = difference.table(metric, self.level).select(
            overall_reference="baseline_value",
            overall=pl.when(pl.Series(size > 0)).then("value"),
            change="difference",
            change_low="difference_low",
            change_high="difference_high",
            p_value="p_value",
        )
        if ROW_COST in metric.reads() and not has_rows_for(predictions, [metric.name]):
            return table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in _OVERALL[-3:])
        return table

    def _slice_tables(
        self, whole: _Sides, overall: dict[str, pl.DataFrame], slices: _Sides, **names: pl.Expr
    ) -> list[pl.DataFrame]:
        """For each metric, a row for each of the slices of one column."""
        keys = whole.groups.keys
        group = positions(slices.groups.keys, keys).astype(np.intp)[: len(slices.groups)]
        group = np.broadcast_to(group, len(slices.groups))
        size = slices.totals("weight")
        whole_size = whole.totals("weight")[:, group]
        with np.errstate(invalid="ignore"):
            figures = {
                "rows": np.rint(slices.totals("rows")),
                "share": size / whole_size,
                "prevalence": slices.cells["weight"][:, ::2].sum(axis=(1, 3)) / size,
            }
        cells = {summand: values.sum(axis=3) for summand, values in slices.cells.items()}
        attribution = Attribution(cells, group, whole.frame(1).select("threshold", PROBABILITIES))
        scales = (quotient(whole_size[1], whole_size[0]), 1.0)

        tables = []
        for metric in self.metrics:
            changes = overall[metric.name]
            parts = attribution.parts(metric, *changes["overall_reference", "overall"].to_numpy().T)
            values = [
                values_of(metric, with_metrics(slices.frame(side, scales[side]), [metric])) for side in (0, 1)
            ]
            columns = {_GROUP: group, "contribution": sum(parts), **parts._asdict()}
            for name, (in_reference, in_others) in {**figures, "value": np.array(values)}.items():
                columns |= {REFERENCE + name: in_reference, name: in_others}
            table = pl.DataFrame(columns, nan_to_null=True).hstack(changes[group])
            table = table.with_columns(
                *(key.gather(group) for key in keys), metric=pl.lit(metric.name), **names
            )
            tables.append(table[[*keys.columns, _GROUP, *self.columns()]].cast({"over": pl.String}))
        return tables


def _on_side(sums: Sums, keys: pl.DataFrame, *, is_other: bool) -> Sums:
    """The sums under these keys, and with `_IS_OTHER` as one more."""
    row_counts = sums.groups.frame[list(ROW_COUNTS)]
    side = pl.repeat(is_other, len(row_counts), eager=True).alias(_IS_OTHER)
    frame = pl.DataFrame([*keys, side, *row_counts])
    return replace(sums, groups=Groups(frame, "model" in keys))
