"""Which group of the reference each period is set beside, and warnings where that falls short."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from cutline.engine.counting.bins import thresholds_of
from cutline.engine.positions import positions
from cutline.errors import DataError, listing
from cutline.metrics.record import Array
from cutline.stats.monitoring.reference import FEWEST_ROWS
from cutline.stats.monitoring.sample import Sample
from cutline.verbs.monitor.counting import Counted
from cutline.wording import groups_text, key_text


@dataclass(frozen=True)
class Pairing:
    """Both by the same segments. The period is the last key of `periods`."""

    periods: Counted
    reference: Counted

    @cached_property
    def _keys(self) -> pl.DataFrame:
        """Each period's model and segment."""
        return self.periods.counts.groups.keys[:, :-1]

    @cached_property
    def series(self) -> Array:
        """For each group, its number in the reference, or −1."""
        ours, theirs, size = self._keys, self.reference.counts.groups.keys, len(self.periods.counts.groups)
        if ("model" in ours) != ("model" in theirs):
            self._check_one_model(ours if "model" in ours else theirs)
        if not (names := [name for name in theirs.columns if name in ours]):
            return np.zeros(size, np.int64)
        pairs = [_alike(ours[name], theirs[name]) for name in names]
        found = positions(*(pl.DataFrame(list(side)) for side in zip(*pairs, strict=True)))
        if (is_lacking := np.isnan(found)).any():
            groups = groups_text(ours.filter(is_lacking).unique(maintain_order=True), ours.columns)
            if is_lacking.all():
                raise DataError(
                    f"--reference has none of these rows' groups, such as {groups}. "
                    f"It has {groups_text(theirs, theirs.columns)}."
                )
            self._warn(f"--reference has no rows for {groups}, so nothing is compared there.")
        return np.where(is_lacking, -1, found).astype(np.int64)

    def _check_one_model(self, keys: pl.DataFrame) -> None:
        if len(models := keys["model"].unique(maintain_order=True)) > 1:
            has, lacks = (
                ("The rows have", "--reference") if keys is self._keys else ("--reference has", "the source")
            )
            raise DataError(
                f"{has} the models {listing(map(key_text, models))}, and {lacks} names none. Give both a "
                "column of models, or keep one model."
            )

    @cached_property
    def follows(self) -> Array:
        """Whether each group is a later period of the same model and segment as the group before."""
        found = self.periods.counts.groups.keys[:, -1].is_not_null().to_numpy().copy()
        for key in self._keys:
            found &= key.eq_missing(key.shift()).to_numpy()
        found[0] = False
        return np.asarray(found)

    @cached_property
    def thresholds(self) -> Array:
        return thresholds_of(self.periods.evaluation.policy, self.periods.counts.groups.keys)[:, 0].copy()

    @cached_property
    def reference_thresholds(self) -> Array:
        """Those of the periods. Infinite in a group that has none."""
        found, is_paired = np.full(len(self.reference.counts.groups), np.inf), self.series >= 0
        found[self.series[is_paired]] = self.thresholds[is_paired]
        return found

    def warn_of_labels(self, reference: Sample) -> None:
        keys, is_used = self.reference.counts.groups.keys, np.isin(reference.series, self.series)
        is_labelled, has_both = reference.size("measured") > 0, reference.reference.has_both_classes
        none = "there are no estimates. Those need both classes"
        for is_it, lack, outcome in (
            (~is_labelled, "no labels", none),
            (is_labelled & ~has_both, "only one class", none),
            (
                has_both & ~reference.reference.is_ample,
                f"under {FEWEST_ROWS} rows of a class",
                "the estimates are rough, and raise no alert",
            ),
        ):
            if (is_it & is_used).any():
                where = (
                    "" if is_it.all() else f" for {groups_text(keys.filter(is_it & is_used), keys.columns)}"
                )
                self._warn(f"--reference has {lack}{where}, so {outcome}.")

    def _warn(self, message: str) -> None:
        self.periods.evaluation.predictions.observer.warn(message)


def in_keys_of(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """The reference's groups as the periods spell them. One side may name no model, if there is only one."""
    columns = []
    for key in ours:
        if key.name not in theirs:
            columns.append(key.gather([0] * len(theirs)))
            continue
        known = key.unique()
        first, second = _alike(known, theirs[key.name])
        place = pl.Series(positions(second.to_frame(), first.to_frame()), nan_to_null=True).cast(pl.Int64)
        unmatched = theirs[key.name]
        if key.dtype == pl.Boolean and unmatched.dtype == pl.String:
            unmatched = unmatched.str.to_lowercase() == "true"
        unmatched = unmatched.cast(key.dtype, strict=False)
        columns.append(known.gather(place).zip_with(place.is_not_null(), unmatched))
    return pl.DataFrame(columns)


def _alike(ours: pl.Series, theirs: pl.Series) -> tuple[pl.Series, pl.Series]:
    """In one type: a CSV file's keys are text."""
    if ours.dtype == theirs.dtype:
        return ours, theirs
    if ours.dtype.is_float() or theirs.dtype.is_float():
        numbers = [side.cast(pl.String).cast(pl.Float64, strict=False) for side in (ours, theirs)]
        if numbers[0].count() + numbers[1].count() == ours.count() + theirs.count():
            return numbers[0], numbers[1]
    texts = [side.cast(pl.String) for side in (ours, theirs)]
    if pl.Boolean in (ours.dtype, theirs.dtype):
        texts = [side.str.to_lowercase() for side in texts]
    return texts[0], texts[1]
