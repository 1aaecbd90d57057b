"""The counts of the periods and of the reference, as the gate takes them to see what is missing."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from cutline.engine.groups import NO_SCORE, SEEN
from cutline.engine.positions import positions
from cutline.engine.sums import CountSpec
from cutline.errors import CutlineError
from cutline.evaluation.passes import Evaluation
from cutline.expressions import column
from cutline.gate.arrivals import Arrivals
from cutline.gate.judging import LACK
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key, period_key
from cutline.verbs.monitor.counting import Counted
from cutline.verbs.monitor.pairing import in_keys_of


@dataclass(frozen=True)
class Arriving:
    """`series` has the keys of each model and segment, in the order of the numbers that `arrivals` knows."""

    arrivals: Arrivals
    series: pl.DataFrame
    period: Key

    @classmethod
    def of(cls, now: Counted, then: Counted, chance: float, *, is_within: bool) -> "Arriving":
        period = now.evaluation.predictions.keys.period
        assert period is not None and period.every is not None
        ours = now.sizes.select(column(name) for name in now.counts.groups.names if name != period.name)
        theirs = in_keys_of(ours, then.sizes)
        series = pl.concat([ours, theirs]).unique(maintain_order=True) if ours.width else pl.DataFrame()

        def numbered(sizes: pl.DataFrame, keys: pl.DataFrame | None = None) -> pl.DataFrame:
            keys = in_keys_of(ours, sizes) if keys is None else keys
            number = positions(keys, series) if ours.width else np.zeros(len(sizes), np.int64)
            dates = [column(period.name).alias("period")] if period.name in sizes else []
            return sizes.select(*dates, series=pl.Series(number), rows=SEEN, unscored=NO_SCORE)

        groups, new_models = numbered(now.sizes, ours), []
        if "model" in ours:
            known = theirs.filter(then.sizes[SEEN] > then.sizes[NO_SCORE])[["model"]].unique()
            new_models = np.flatnonzero(np.isnan(positions(series[["model"]], known))).tolist()
        read = partial(
            _by_period, then.evaluation.predictions, period, now.sizes.clear(), is_within=is_within
        )
        reference = numbered(then.sizes, theirs).group_by("series", maintain_order=True).sum()
        arrivals = Arrivals(
            groups, reference, lambda: numbered(read()), is_within, new_models, period.every, chance
        )
        return cls(arrivals, series, period)

    def lacks(self, *, allows_unscored: bool) -> pl.DataFrame:
        """The keys of the groups that have a `LACK`, with that."""
        found = self.arrivals.lacks(allows_unscored=allows_unscored)
        keys = [key.gather(found["series"]) for key in self.series]
        return pl.DataFrame([*keys, found["period"].alias(self.period.name), found[LACK]])


def _by_period(
    reference: BoundPredictions, period: Key, none: pl.DataFrame, *, is_within: bool
) -> pl.DataFrame:
    """The reference's sizes in each of its periods. Another source need not have dates."""
    assert period.role is not None and period.every is not None
    if is_within:
        return _sizes(reference.with_segments([period]))
    with suppress(CutlineError):
        time = period.role.typed if period.role.is_sql else period.role.name
        key = period_key(reference.table, time, period.every)
        if key.dtype == period.dtype:
            return _sizes(reference.with_segments([replace(key, name=period.name)]))
    return none


def _sizes(predictions: BoundPredictions) -> pl.DataFrame:
    (counts,) = Evaluation(predictions.quietly()).sums(CountSpec((), ("rows",)))
    return counts.groups.sizes(counts.array("rows"))
