"""The rows, read once, and the small tables that the sections count from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from cutline.analysis.draws import Level
from cutline.analysis.tables import MetricTable
from cutline.catalog import Metric, with_metrics
from cutline.counting.bins import Bins, GridBins
from cutline.counting.confusion import from_counts
from cutline.counting.counts import Tally, count_feed
from cutline.counting.grids import Array
from cutline.counting.groups import FACTS, Groups
from cutline.counting.job import Job
from cutline.counting.rows import Rows, load
from cutline.counting.scan import Extra


@dataclass(frozen=True)
class Source:
    """Rows grouped by all of a job's keys. They stay in their order: what sorts them takes a copy."""

    job: Job
    rows: Rows

    @classmethod
    def read(cls, job: Job) -> "Source":
        extras: list[Extra] = ["unit", "row"] if job.binding.costs and not job.binding.stored else ["unit"]
        return cls(job, load(job, extras, copies=2))

    @cached_property
    def pooled(self) -> Rows:
        """By model alone. Sorting them once serves every measure that needs a curve."""
        return self.sortable(self.job.pooled().names)

    def sortable(self, names: Sequence[str]) -> Rows:
        """Rows of their own, grouped by only these keys."""
        return self.rows.copy().rolled(names)

    def numbered(self, names: Sequence[str]) -> tuple[pl.DataFrame, Array]:
        """The sorted combinations of these keys, and the number of the one in which each group lies."""
        groups, parents = self.rows.groups().merged(names)
        return groups.frame.drop(FACTS), parents

    def firsts(self, names: Sequence[str]) -> Array:
        """A group from each row of a table by these keys. Some of the keys may sort otherwise than all do."""
        return np.unique(self.numbered(names)[1], return_index=True)[1]

    def only(self, kept: Array) -> "Source":
        """The rows of the groups that this mask keeps."""
        if kept.all():
            return self
        data, groups = self.rows.data, self.rows.groups()
        data = data[np.flatnonzero(kept[data.group])]
        data = replace(data, group=(np.cumsum(kept, dtype=np.int32) - 1)[data.group])
        return Source(self.job, Rows(data, Groups(groups.frame.filter(kept), groups.modelled)))

    def sizes(self, names: Sequence[str]) -> Array:
        """The rows of each group by these keys, whatever their weights: negatives, then positives."""
        tally = Tally(GridBins((), self.job.binding.rule), ("rows",))
        return np.asarray(count_feed(self.rows, tally).rolled(names).sums["rows"][:, 0, 0])

    def table(
        self, names: Sequence[str], bins: Bins, metrics: list[Metric], level: Level | None = None
    ) -> pl.DataFrame:
        """What `sweep` or `matrix` gives by these keys."""
        plan, rows = MetricTable(self.job, metrics, level), self.rows
        if len(names) < len(self.job.keys) and not varies_within(bins, self.numbered(names)[0]):
            # Fewer groups keep the counts small. Only the group numbers need a copy for that.
            rows = Rows(replace(rows.data, group=rows.data.group.copy()), rows.groups()).rolled(names)
        counts = count_feed(rows, plan.tally(bins)).rolled(names)
        return with_metrics(plan.frame(from_counts(counts, bins), counts.groups.described()), metrics)


def varies_within(bins: Bins, keys: pl.DataFrame) -> bool:
    """Whether the thresholds depend on a key that these groups lack."""
    return bool(np.isnan(bins.thresholds(keys)).any())
