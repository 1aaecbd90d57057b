"""`Evaluation`: the one supplier of counts, curves and tables of metrics, to every verb and to the report."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product
from typing import Literal, Self

import numpy as np
import polars as pl

from cutline.columns import ACTUAL
from cutline.engine.batches import ANSWER, IS_TOP, Batch, Batches
from cutline.engine.cluster import Cluster
from cutline.engine.counting.auto_grid import auto_grid, quantile_grid, serves_each_model, with_own_grids
from cutline.engine.counting.bins import Fixed, bins_for
from cutline.engine.counting.case_cells import CaseCells
from cutline.engine.counting.confusion import Confusion, from_counts
from cutline.engine.counting.counts import Counts, CountSpec, count_batches
from cutline.engine.counting.crossings import Crossings, count_crossings
from cutline.engine.curves.blocks import Curves
from cutline.engine.curves.corners import Corners, corners_of, corners_on_cluster
from cutline.engine.curves.loading import Peak, load
from cutline.engine.curves.pairing import FLAGGED, PairedRows, bytes_to_compare, pairing_key, with_cases
from cutline.engine.curves.rows import PRECISION, Rows
from cutline.engine.curves.sweep import every_score
from cutline.engine.groups import NO_LABEL, Groups
from cutline.engine.positions import positions
from cutline.engine.reading.band_edges import with_edges
from cutline.engine.reading.passes import ScorePass, Total, reduce_rows
from cutline.engine.reading.scan import POSITION, Extra, HashColumn
from cutline.errors import DataError
from cutline.evaluation import loads
from cutline.evaluation.schema import curve_specs, threshold_spec
from cutline.evaluation.tables import (
    confusion_table,
    curve_intervals,
    curve_table,
    differences,
    warn_of_default,
    warn_of_thin,
    with_total_marks,
)
from cutline.inputs.job import Job
from cutline.inputs.roles import all_of
from cutline.inputs.segments import Key
from cutline.metrics.record import Array, Metric, with_metrics
from cutline.policies.grids import Grid, Quantiles
from cutline.policies.policy import DEFAULT_POLICY, DEFAULT_THRESHOLD, Policy
from cutline.sources.parts import Role
from cutline.stats.difference import Difference
from cutline.stats.draws import Level

_OPTIONAL = frozenset(
    {"id", "row", "unit", POSITION, IS_TOP, ANSWER, ACTUAL}
)  # The extras that rows carry only on request.


@dataclass
class Reduced:
    """What has been made of some rows so far."""

    held: Rows | None = None
    counts: dict[CountSpec, Counts] = field(default_factory=dict)
    sorted: dict[frozenset[str], Rows] = field(default_factory=dict)  # By the extras that they lack.
    is_whole: bool = True  # False for some of the rows, which were checked with the others.
    all_rows: Callable[[], "Evaluation"] | None = None  # Gives at least the same groups, unlabelled rows too.

    def take_from_wider(self, specs: Sequence[CountSpec]) -> None:
        """Spare a pass where the same counts were made with more sums, or where bins add up to them."""
        for spec, (known, counts) in product(specs, list(self.counts.items())):
            if spec in self.counts or not set(spec.sums) <= set(known.sums):
                continue
            sums = {name: counts.sums[name] for name in spec.sums}
            if replace(known, sums=spec.sums) == spec:
                self.counts[spec] = replace(counts, sums=sums)
            elif replace(known, sums=spec.sums, thresholds=()) == spec:
                totals = {name: values.sum(axis=2, keepdims=True) for name, values in sums.items()}
                self.counts[spec] = replace(counts, sums=totals)


class Evaluation:
    """A job's rows, reduced as they are asked for. One lasts for one collect, and shares its passes.

    Counts stream unless the rows are held, which curves need. Whoever will ask for both calls
    `hold` first, and the rows are then read once.
    """

    def __init__(self, job: Job, source: "Evaluation | None" = None, reduced: Reduced | None = None) -> None:
        """With a `source`, this is a view of it by fewer keys, and reads nothing itself."""
        segments = tuple(with_edges(key, job.binding) for key in job.segments)
        self.job = replace(job, segments=segments, cluster=Cluster.of(job.cluster))
        self._source, self._reduced = source, reduced or Reduced()

    # Other groupings and other rows

    def by(self, names: Collection[str], *, totals: bool = False) -> Self:
        """The same rows by the model and only these segment keys, from the same pass."""
        return type(self)(replace(self.job.by(names), totals=totals), self._source or self)

    def at(self, *, per_class: bool) -> "Evaluation":
        """Many classes can be seen by class or as a whole. Two have only the one view."""
        return self

    @property
    def root(self) -> "Evaluation":
        """The one with all the keys, of which this may be a view."""
        return self._source or self

    def where(self, condition: Role) -> "Evaluation":
        """The rows that also meet this condition, from a pass of their own. Bands keep their edges."""
        where = all_of([condition, *filter(None, [self.job.binding.where])])
        return type(self)(replace(self.job, binding=replace(self.job.binding, where=where)))

    def only(self, groups: Array) -> "Evaluation":
        """The rows of those of `groups()` that this mask keeps."""
        root = self._source or self
        kept = groups[root.hold().groups().merged(self.job.names)[1]]
        if kept.all():
            return self
        reduced = Reduced(root.hold().only(kept), is_whole=False, all_rows=root.all_rows)
        return Evaluation(root.job, reduced=reduced).by(self.job.names)

    def keeping(self, mask_of: Callable[["Evaluation"], Array]) -> "Evaluation":
        """Those of the held rows that a mask keeps, in all the same groups."""
        mask, held = mask_of(self), self.hold()
        all_rows = cache(lambda: self.all_rows().keeping(mask_of))
        reduced = Reduced(replace(held, data=held.data[mask]), is_whole=False, all_rows=all_rows)
        return Evaluation(self.job, reduced=reduced)

    def all_rows(self) -> "Evaluation":
        """The same groups with their unlabelled rows too, for loads. They are held if these are."""
        job = loads.keeping_unlabelled(self.job)
        if self._source is not None:
            return type(self)(job, self._source.all_rows())
        if self._reduced.all_rows is None:
            self._reduced.all_rows = cache(partial(type(self), job))
        whole = self._reduced.all_rows()
        if self._reduced.held is not None:
            whole.hold()
        return whole

    def as_probabilities(self, convert: Callable[[Batch], Array]) -> "Evaluation":
        """The held rows, with these probabilities for scores."""
        rows = self.hold().without([PRECISION]).copy(lambda batch: replace(batch, score=convert(batch)))
        rows = replace(rows, known=rows.known.of_probabilities(), in_order=False)
        return Evaluation(self.job, reduced=Reduced(rows, is_whole=False))

    def with_totals(self, table: Callable[["Evaluation"], pl.DataFrame]) -> pl.DataFrame:
        """The table of the segments and, under `totals`, that of each key alone and that of all rows."""
        job = self.job
        if not job.totals:
            return table(self)
        views = map(self.by, job.groupings[1:])
        totals = {tuple(view.job.names): table(view) for view in views}  # Before the rows are sorted.
        return with_total_marks(job, {tuple(job.names): table(self)} | totals)

    # Rows, counts and curves

    def hold(self, *extras: Extra, peak: Peak | None = None) -> Rows:
        """Read the rows with these hashes, and keep them: in memory, or else on disk.

        `peak` is for work that needs them in memory, and is refused if so many bytes for each do not fit.
        """
        if self._source is not None:
            return self._source.hold(*extras, peak=peak)
        wanted = {name for name in extras if name not in ("id", "unit") or getattr(self.job.binding, name)}
        held = (reduced := self._reduced).held
        if held is None or not held.data.extras.keys() >= wanted & _OPTIONAL or (peak and held.on_disk):
            assert reduced.is_whole
            wanted |= {name for name in _OPTIONAL if held and name in held.data.extras}
            held, reduced.held, reduced.sorted = None, None, {}
            held = reduced.held = self._load(sorted(wanted), peak)
        return held

    def held_with(self, extra: Extra) -> Rows | None:
        """The rows by these keys, if they are held with this hash already."""
        held = self.root._reduced.held
        return held.view(self.job.names) if held is not None and extra in held.data.extras else None

    def _load(self, extras: Collection[Extra], peak: Peak | None) -> Rows:
        return load(self.job, extras, peak)[0]

    def hold_to_compare(self, metrics: Sequence[Metric], policy: Policy) -> None:
        """Hold what tests between models in these metrics need."""
        self.hold(*all_hashes(self.job), peak=bytes_to_compare)

    def groups(self) -> Groups:
        """The groups that have rows, sorted. This holds the rows."""
        return self.hold().groups().merged(self.job.names)[0]

    def counts(self, *specs: CountSpec) -> list[Counts]:
        """Those that have not been made yet are made in one pass."""
        root, names = self._source or self, self.job.names
        if self._source is not None:
            keys = {
                name
                for spec in specs
                if isinstance(spec.thresholds, Policy)
                for name in spec.thresholds.names
            }
            if root._reduced.held is None or not keys <= set(names):
                return [counts.rolled(names) for counts in root.counts(*specs)]
        self._reduced.take_from_wider(specs)
        if new := [spec for spec in dict.fromkeys(specs) if spec not in self._reduced.counts]:
            found = self._counted(new)
            self._reduced.counts |= zip(new, found, strict=True)
            for spec, counts in zip(new, found, strict=True):
                if isinstance(spec.thresholds, Policy) and root._reduced.is_whole:
                    passed, *_, flagged = counts.sums["weight"].sum(axis=(1, 3)).T
                    self._check_policy(spec.thresholds, counts.groups, passed, flagged)
        return [self._reduced.counts[spec] for spec in specs]

    def _counted(self, specs: Sequence[CountSpec]) -> list[Counts]:
        root, rule = self._source or self, self.job.binding.rule
        hashes = [spec.buckets for spec in specs if spec.buckets]
        if root._reduced.held is None:
            return self.reduce(partial(count_batches, specs=specs, rule=rule), hashes)
        rows = root.hold(*hashes)
        return count_batches(rows if root is self else rows.view(self.job.names), specs, rule)

    def reduce(self, work: Callable[[Batches], list[Total]], extras: Collection[Extra] = ()) -> list[Total]:
        """One streaming pass, here or on the cluster, for results that add up."""
        return reduce_rows(self.job, extras, work)

    def crossings(
        self, over: Sequence[Key], depth: int, policy: Policy, cells: CaseCells | None = None
    ) -> Crossings:
        """Counts by each value of these columns, and by their combinations, from a pass of their own."""
        job = (self._source or self).job
        settled = {key.name: key for key in job.segments}
        job = replace(job.by([*self.job.names, *policy.names]), policy=policy)
        found = count_crossings(job, [settled.get(key.name, key) for key in over], depth, cells)
        sums = found.sums[0,]["rows"].sum(axis=(1, 3)).reshape(len(found.groups), -1, 4)
        tp, fp, fn, tn = (
            sums[:, cells.places(policy) if cells and policy in cells.policies else slice(1)].sum(axis=1).T
        )
        self._check_policy(policy, found.groups, fn + tn, tp + fp)
        return found

    def _check_policy(self, policy: Policy, groups: Groups, passed: Array, flagged: Array) -> None:
        """Once the groups are known: does the policy suit them, given the weight that it flags in each?"""
        policy.check_models(groups.keys)
        if policy is DEFAULT_POLICY and not self.job.binding.hard:
            warn_of_default(self.job, groups, passed, flagged)

    def curves(
        self,
        sums: Sequence[str] = ("weight",),
        *extras: HashColumn,
        for_thresholds: bool = False,
        with_loads: bool = False,
    ) -> Curves:
        """Each group's rows in order of score. `for_thresholds` makes mixed float types compare alike.

        `with_loads` takes in any rows with no label, for the sums over all rows alone.
        """
        held = self.hold(*extras)
        if with_loads and loads.has_unlabelled(self.job, held.groups()):
            return self._curves_of_all_rows(sums)
        if (spare := _unwanted(held, extras)) not in self._reduced.sorted:
            is_own = self._source is None and not spare
            self._reduced.sorted[spare] = held if is_own else held.view(self.job.names).without(spare).copy()
        rows = self._reduced.sorted[spare]
        return Curves(rows.comparable(self.job.binding.rule) if for_thresholds else rows, sums)

    def _curves_of_all_rows(self, sums: Sequence[str]) -> Curves:
        whole = self.all_rows()
        held = whole.hold()
        if loads.lacks_their_scores(whole.root.job):
            raise DataError(f"{loads.unknown_loads(self.job)} Give the rows themselves.")
        kept = list(dict.fromkeys([*sums, "rows", *(["weight_squared"] if self.job.weighted else [])]))
        rows = held.view(self.job.names).copy(partial(loads.with_labelled_apart, kept))
        rows = replace(rows, known=self.groups()).comparable(self.job.binding.rule)
        return Curves(rows, [*sums, *loads.sums_over_all(sums)])

    def _corners(self, groups: Groups) -> Corners | None:
        """None where sorted rows are the better way."""
        if self.job.cluster and (self._source or self)._reduced.held is None:
            return corners_on_cluster(self.job, groups)
        held = self.hold()
        return (
            None if self._reduced.sorted else corners_of(held.view(self.job.names) if self._source else held)
        )

    def cases(self, policy: Policy | None) -> Rows:
        """Rows for tests between models, with each one's case where known, and its flag under a policy."""
        job, pairing, hashes = self.job, pairing_key(self.job), all_hashes(self.job)
        source = self.hold(*hashes, peak=bytes_to_compare)
        if policy is not None:
            self.counts(CountSpec(policy))  # Checks the policy.
        ready = self._reduced.sorted.get(_unwanted(source, hashes))
        if (
            ready is not None
            and ready.in_order
            and not pairing
            and not set(policy.names if policy else ()) - set(job.names)
        ):
            rows, source = replace(ready), ready
        elif self._source is None and not job.totals:
            rows, self._reduced.held, self._reduced.sorted = (
                replace(source),
                None,
                {},
            )  # The tests take the arrays over.
        else:
            rows = source.view(job.names).copy()
        if policy is not None:
            bins, dtype = bins_for(policy, job.binding.rule), np.float64 if policy.top else np.int8
            rows.data = rows.data.with_extras(
                **{FLAGGED: source.each(lambda batch: bins.of(batch, source), dtype)}
            )
        return with_cases(rows, source, pairing) if pairing else rows

    def differences(
        self, pairs: PairedRows, metrics: Sequence[Metric], policy: Policy, level: Level, kept: Array | None
    ) -> dict[str, Difference]:
        """Each metric's difference from the baseline. `kept` says which of the `cases` are in `pairs`."""
        return differences(self.job, pairs, metrics, policy, level)

    def grid(
        self, asked: tuple[float, ...] | Quantiles | Literal["auto"], spec: CountSpec | None = None
    ) -> tuple[float, ...]:
        """The thresholds of a grid, which may take a first pass over the scores.

        `auto` counts to see that it serves each model. With the caller's `spec`, that pass is not lost.
        """
        if isinstance(asked, tuple) or self.job.binding.hard:
            return asked if isinstance(asked, tuple) else (DEFAULT_THRESHOLD,)
        root = self._source or self
        if asked == "auto":
            shared = auto_grid(root._reduced.held or ScorePass(root.job))
            if root.job.model is None:
                return shared
            (counts,) = self.counts(replace(spec or CountSpec(), thresholds=shared))
            if serves_each_model(shared, counts):
                return shared
            models = root._reduced.held or ScorePass(root.job, by_model=True)
            return with_own_grids(shared, models)
        # Never from held rows: the sketch depends on their order, and they may have been sorted.
        return quantile_grid(ScorePass(root.job), asked, self.job.binding.rule)

    # Tables of metrics

    def cuts(
        self, thresholds: Fixed, metrics: Sequence[Metric], level: Level | None = None
    ) -> tuple[Groups, Callable[[slice], Confusion]]:
        """The groups, and how to get the confusion of some of them, with what these metrics need."""
        spec = threshold_spec(self.job, thresholds, metrics, level)
        (counts,) = self.counts(spec)
        is_load = any(metric.reads_load for metric in metrics)
        whole = self._counts_of_all_rows(spec, counts.groups) if is_load else None

        def confusion(at: slice) -> Confusion:
            all_rows = None if whole is None else from_counts(whole.of_groups(at), thresholds)
            return replace(from_counts(counts.of_groups(at), thresholds), all_rows=all_rows)

        return counts.groups, confusion

    def _counts_of_all_rows(self, spec: CountSpec, groups: Groups) -> Counts | None:
        """None where every row has a label. NaN in the groups whose unlabelled rows are lost."""
        if not loads.has_unlabelled(self.job, groups):
            return None
        whole = self.all_rows()
        (counts,) = whole.counts(spec)
        places = positions(groups.keys, counts.groups.keys)
        sums = {name: values[places] for name, values in counts.sums.items()}
        if loads.lacks_their_scores(whole.root.job):
            self.job.observer.warn(f"{loads.unknown_loads(self.job)} Figures such as flag_rate are null.")
            is_lost = (groups.frame[NO_LABEL] > 0).to_numpy().reshape(-1, 1, 1, 1)
            sums = {name: np.where(is_lost, np.nan, values) for name, values in sums.items()}
        return Counts(groups, sums)

    def sweep(
        self,
        thresholds: Grid | Policy,
        metrics: Sequence[Metric],
        level: Level | None = None,
        estimated: Sequence[Metric] | None = None,
    ) -> pl.DataFrame:
        """A row for each group and threshold, as `confusion_table` makes it, with what the metrics need.

        With a level, those that are `estimated` get intervals; by default all do.
        """
        job, estimated = self.job, metrics if estimated is None else estimated
        table = partial(confusion_table, job, metrics=estimated, level=level)
        if thresholds == "all":
            curves = self.every_score(metrics, level)
            work = partial(table, groups=curves.rows.groups().described())
            return pl.concat(every_score(curves, job.binding.rule, work))
        spec = threshold_spec(job, (), estimated, level)
        fixed = thresholds if isinstance(thresholds, Policy) else self.grid(thresholds, spec)
        groups, confusion = self.cuts(fixed, [*estimated, *(m for m in metrics if m.reads_load)], level)
        return table(confusion(slice(None)), groups.described())

    def every_score(self, metrics: Sequence[Metric], level: Level | None) -> Curves:
        """The curves from which `--thresholds all` is made."""
        sums = threshold_spec(self.job, (), metrics, level).sums
        return self.curves(sums, for_thresholds=True, with_loads=any(m.reads_load for m in metrics))

    def table(
        self,
        metrics: Sequence[Metric],
        level: Level | None = None,
        *,
        policy: Policy | None = None,
        estimated: Collection[str] | None = None,
    ) -> pl.DataFrame:
        """A row for each group, with metrics of either kind. A `policy` brings the counts at its thresholds.

        With a level, the metrics named in `estimated` get intervals; by default all do.
        """
        job = self.job
        wanted = [m for m in metrics if level and m.interval and (estimated is None or m.name in estimated)]
        at_threshold, overall = ([m for m in metrics if m.needs_threshold == side] for side in (True, False))
        with_ends, overall_ends = ([m for m in own if m in wanted] for own in (at_threshold, overall))
        specs = curve_specs(job, overall, overall_ends) if overall or policy is None else {}
        own = [] if policy is None else [threshold_spec(job, policy, with_ends, level if with_ends else None)]
        units: list[HashColumn] = ["unit"] if overall_ends else []
        is_sorted = any(m.needs_curve for m in overall) or any(m.interval != "wilson" for m in overall_ends)
        # Without intervals, a curve's corners are enough. Those can be counted where the rows are.
        by_corners = (
            is_sorted and job.binding.stored is None and all(m.interval == "wilson" for m in overall_ends)
        )
        if is_sorted and not (by_corners and job.cluster):
            self.hold(*units, *(spec.buckets for spec in own if spec.buckets))
        counts = dict(zip(specs, self.counts(*specs.values(), *own), strict=False))
        tables = []
        if policy is not None:
            cells = self.sweep(policy, at_threshold, level if with_ends else None, with_ends)
            tables.append(with_metrics(cells, at_threshold))
        if specs:
            corners = self._corners(counts[max(counts)].groups) if by_corners else None
            curves = self.curves(("weight",), *units) if is_sorted and corners is None else None
            table = curve_table(job, overall, counts, corners or curves)
            if level is not None:
                table = table.hstack(
                    curve_intervals(job, table, overall_ends, counts[max(counts)], curves, level)
                )
                warn_of_thin(job, table, [metric.name for metric in overall_ends])
            tables.append(table)
        return tables[0].hstack(tables[-1].drop(tables[0].columns, strict=False).get_columns())


def _unwanted(rows: Rows, wanted: Collection[HashColumn]) -> frozenset[str]:
    """The other hashes that the rows carry, which would only slow a sort."""
    return frozenset(rows.data.extras.keys() & _OPTIONAL - set(wanted))


def all_hashes(job: Job) -> list[HashColumn]:
    """What rows must carry for any interval, and for tests between models."""
    pairing = pairing_key(job) if job.model else None
    is_by_row = job.binding.costs or (job.is_over_classes and not job.binding.unit)
    by_row: list[HashColumn] = ["row"] if is_by_row and not job.binding.stored else []
    return ["unit", *filter(None, [pairing]), *by_row]
