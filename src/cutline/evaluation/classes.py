"""`ClassEvaluation`: an `Evaluation` of many classes, by case or by class, from the same passes."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, CLASS, PREDICTED
from cutline.engine.batches import COSTS, IS_TOP, Batch
from cutline.engine.by_class import classes_of
from cutline.engine.codes import scramble
from cutline.engine.counting.by_class import ClassSpec, count_cases
from cutline.engine.counting.counts import Counts, CountSpec
from cutline.engine.curves.loading import Peak, load
from cutline.engine.curves.pairing import FLAGGED, PairedRows, bytes_to_compare, pairing_key
from cutline.engine.curves.rows import Rows
from cutline.engine.positions import positions
from cutline.engine.reading.class_decoding import CASES
from cutline.engine.reading.passes import quietly
from cutline.engine.reading.scan import Extra, HashColumn
from cutline.errors import ArgumentError
from cutline.evaluation import Evaluation, Reduced, all_hashes
from cutline.evaluation.over_classes import Need, OverClasses, Wanted, needs_of
from cutline.evaluation.schema import threshold_spec
from cutline.inputs.classes.binding import ManyClasses
from cutline.inputs.job import Job
from cutline.metrics.classes import of_cases
from cutline.metrics.record import Array, Metric
from cutline.policies.policy import TOP_CLASS, Policy
from cutline.stats.difference import Difference
from cutline.stats.draws import Level
from cutline.stats.paired_tests import at_a_threshold


class ClassEvaluation(Evaluation):
    """Under `per_class` its rows are each class against the rest, and the two-class code serves.

    Otherwise its rows are the cases, and `table` gives the metrics of a model as a whole. Both kinds share
    what has been read. Counts by class are made from the cases as they stream, unless the rows are held.
    """

    def __init__(
        self, job: Job, source: Evaluation | None = None, shared: dict[bool, Reduced] | None = None
    ) -> None:
        """`shared` has what is known by case and by class, under the value of `per_class`."""
        super().__init__(job, source)
        self._shared = shared or {False: Reduced(), True: Reduced()}
        if source is None:
            self._reduced = self._shared[job.per_class]

    @property
    def _root(self) -> "ClassEvaluation":
        root = self._source or self
        assert isinstance(root, ClassEvaluation)
        return root

    @property
    def _many(self) -> ManyClasses:
        assert self.job.classes is not None
        return self.job.classes

    # Other rows

    def at(self, *, per_class: bool) -> "ClassEvaluation":
        """The same models and segments, by class or as a whole."""
        root = self._root
        if root.job.per_class != per_class:
            root = ClassEvaluation(replace(root.job, per_class=per_class), shared=root._shared)
        return root if self._source is None else root.by(self.job.names, totals=self.job.totals)

    def quietly(self) -> "ClassEvaluation":
        """The same rows, with no warnings."""
        return ClassEvaluation(quietly(self.job), shared=self._root._shared)

    def _view(self, rows: str) -> Evaluation:
        """For a kind of rows that `ClassStatistic` names."""
        if rows == "cases":  # A case has no cost of its own, only its classes have.
            binding = replace(self.job.binding, costs={})
            return Evaluation(replace(self.job, binding=binding), self._root)
        if rows == "pooled":
            return ClassEvaluation(self.job, self._root.at(per_class=True))
        classes = self.at(per_class=True)
        return classes if rows == "classes" else classes._balanced()

    def _balanced(self) -> Evaluation:
        """The rows, weighted so that every class of a group has the same weight."""
        size, (counts,) = len(self._many.known), self.counts(CountSpec())
        totals = counts.sums["weight"][:, 0, 0, 1]

        def weighted(rows: Batch) -> Batch:
            extras = dict(rows.extras)
            total = totals[rows.group - rows.group % size + extras.pop(ACTUAL)]
            return replace(rows, weight=(1 if rows.weight is None else rows.weight) / total, extras=extras)

        rows = self.hold(ACTUAL).view(self.job.names).copy(weighted)
        return Evaluation(replace(self.job, cluster=None), reduced=Reduced(rows, is_whole=False))

    def _holding(self, cases: Rows, classes: Rows | None) -> "ClassEvaluation":
        shared = {
            per_class: Reduced(rows, is_whole=False, all_rows=self._root.at(per_class=per_class).all_rows)
            for per_class, rows in ((False, cases), (True, classes))
        }
        return ClassEvaluation(self._root.job, shared=shared).by(self.job.names)

    def only(self, groups: Array) -> "ClassEvaluation":
        """For a model as a whole. Whatever needs the classes' scores must find them held."""
        assert not self.job.per_class
        cases, classes = self.hold(), self._root._shared[True].held
        if (kept := groups[cases.groups().merged(self.job.names)[1]]).all():
            return self
        return self._holding(cases.only(kept), classes and classes.only(kept.repeat(len(self._many.known))))

    def _of_cases(self, kept: Array, pairing: HashColumn) -> "ClassEvaluation":
        """Those of the held cases that this mask keeps. Within a group, the hash tells them apart."""
        cases, classes = self.hold(), self._root._shared[True].held
        cases = replace(cases, data=cases.data[kept])
        if classes is not None:
            own, theirs = (
                pl.Series(rows.extras[pairing] + scramble(rows.group // size))
                for rows, size in ((cases.data, 1), (classes.data, len(self._many.known)))
            )
            classes = replace(classes, data=classes.data[theirs.is_in(own.implode()).to_numpy()])
        return self._holding(cases, classes)

    # Rows and counts

    def hold(self, *extras: Extra, peak: Peak | None = None) -> Rows:
        """By class, `CASES` among the extras holds the cases too."""
        if self._source is None and self.job.per_class and CASES in extras:
            cases = self._shared[False].held
            if cases is None or (peak and cases.on_disk):
                self._reduced.held = None
        return super().hold(*extras, peak=peak)

    def _load(self, extras: Collection[Extra], peak: Peak | None) -> Rows:
        if not self.job.per_class:
            return load(self.job, [*extras, CASES], peak)[0]
        rows, *cases = load(self.job, extras, peak)
        for held in cases:
            self._shared[False].held, self._shared[False].sorted = held, {}
        return rows

    def _class_spec(self, spec: CountSpec) -> ClassSpec:
        many, binding = self._many, self.job.binding
        thresholds = (
            TOP_CLASS if binding.hard and not many.multilabel and spec.thresholds else spec.thresholds
        )
        found = ClassSpec(
            thresholds, spec.sums, spec.buckets, key=many.key, multilabel=many.multilabel, grid=binding.grid
        )
        if found.at_top_class and "tn" in binding.costs and COSTS[0] in spec.sums:
            raise ArgumentError("At the top class, --cost-tn must be a number. A column needs --threshold.")
        return found

    def _from_cases(self, specs: Sequence[CountSpec]) -> dict[CountSpec, ClassSpec]:
        """Those counts by class that are made from the cases."""
        every, is_held = {spec: self._class_spec(spec) for spec in specs}, self._root._shared[True].held
        return {spec: own for spec, own in every.items() if is_held is None or own.at_top_class}

    def counts(self, *specs: CountSpec) -> list[Counts]:
        root = self._root
        if not root.job.per_class:
            return super().counts(*specs)
        passed = self._from_cases(specs)
        found = dict(zip(passed, root.at(per_class=False).counts(*passed.values()), strict=True))
        if self is not root:
            found = {spec: counts.rolled(self.job.names) for spec, counts in found.items()}
        if rest := [spec for spec in specs if spec not in found]:
            found |= zip(rest, super().counts(*rest), strict=True)
        return [found[spec] for spec in specs]

    def _counted(self, specs: Sequence[CountSpec]) -> list[Counts]:
        if self._source is not None or self.job.per_class:
            return super()._counted(specs)
        rule, hashes = self.job.binding.rule, [spec.buckets for spec in specs if spec.buckets]
        by_class = [spec for spec in specs if isinstance(spec, ClassSpec)]
        if self._reduced.held is not None and not any(spec.needs_scores for spec in by_class):
            return count_cases(self.hold(*hashes), specs, rule)
        assert self._reduced.is_whole
        extras = [*hashes, *[CASES] * (len(by_class) < len(specs))]
        extras += [PREDICTED] * any(spec.at_top_class for spec in by_class)
        return self.reduce(partial(count_cases, specs=specs, rule=rule), extras)

    def _pair_spec(self) -> ClassSpec:
        return replace(self._class_spec(CountSpec()), pairs=len(self._many.known))

    def pairs(self) -> pl.DataFrame:
        """The full matrix: the keys, `ACTUAL`, `PREDICTED` and `count`, with a row for every pair."""
        (counts,) = self._root.at(per_class=False).counts(self._pair_spec())
        counts, names = (
            counts.rolled([*self.job.by(self.job.names).over_classes().names, CLASS]),
            self._many.key,
        )
        group, place = np.divmod(np.arange(len(counts.groups) * len(self._many.known)), len(self._many.known))
        frame = counts.groups.described().rename({CLASS: ACTUAL})[group]
        return frame.with_columns(
            classes_of(names)[place].alias(PREDICTED), count=counts.sums["weight"][:, 0, :, 1].ravel()
        )

    # Tables of metrics

    def table(
        self,
        metrics: Sequence[Metric],
        level: Level | None = None,
        *,
        policy: Policy | None = None,
        estimated: Collection[str] | None = None,
    ) -> pl.DataFrame:
        """For a model as a whole, the table has no counts."""
        if not self._root.job.per_class:
            ends = [m for m in metrics if level and m.interval and (estimated is None or m.name in estimated)]
            wanted = self._wanted(list(map(of_cases, metrics)), policy, level, ends)
            return self._over_classes(wanted).table(with_threshold=policy is not None)
        if policy is TOP_CLASS and any(m.needs_curve for m in metrics) and not self.job.cluster:
            self.hold(CASES, *["unit"] * bool(level))
        return super().table(metrics, level, policy=policy, estimated=estimated)

    def read_for(self, metrics: Sequence[Metric], *specs: CountSpec, pairs: bool = False) -> None:
        """Make one pass for a `table` of these metrics, for counts by class, and perhaps for `pairs`."""
        more = [*map(self._class_spec, specs), *[self._pair_spec()] * pairs]
        self._read(self._wanted(metrics, None, None, ()), more)

    def _wanted(
        self,
        metrics: Sequence[Metric],
        policy: Policy | None,
        level: Level | None,
        estimated: Sequence[Metric],
    ) -> Wanted:
        job, policy = self.job, policy or self.job.policy
        # Whether all of a case's labels are right is settled as it is read.
        assert policy is job.policy or not any(
            each.rows == "cases" and each.needs_threshold
            for metric in metrics
            for each in metric.over_classes
        )
        return Wanted(job, metrics, policy, level, estimated, "unit" if job.binding.unit else "row")

    def _over_classes(self, wanted: Wanted) -> OverClasses:
        self._read(wanted)
        return OverClasses(wanted, {rows: self._view(rows) for rows in {need.rows for need in wanted.needs}})

    def _read(self, wanted: Wanted, more: Sequence[CountSpec] = ()) -> None:
        """Hold what must be sorted, and count the rest, so that the rows are read once."""
        root, needs, drawn = self._root, wanted.needs, needs_of(wanted.drawn, wanted.policy)
        hashes: list[Extra] = [*[wanted.hashes] * bool(drawn), *["unit"] * bool(wanted.shares)]
        overall = {need.rows: parts for need, parts in needs.items() if need.policy is None}
        curves = {rows for rows, parts in overall.items() if any(part.needs_curve for part in parts)}
        curves -= {"classes"} if root.job.cluster else set()  # Those can be counted where the rows are.
        is_sorted = curves | {need.rows for need in drawn if need.policy is None}
        if is_sorted - {"cases"}:
            is_by_case = bool(more) or not all(need.is_by_score for need in needs)
            own = [*hashes * (root.job.binding.stored is None), *[ACTUAL] * ("balanced" in curves)]
            root.at(per_class=True).hold(*own, *[CASES] * is_by_case)
        elif is_sorted:
            root.hold(*hashes)
        specs = list(more)
        for need in (need for need in needs if need.rows != "balanced"):
            own_specs = wanted.specs(need, self._view(need.rows))
            specs += own_specs if need.rows == "cases" else self._from_cases(own_specs).values()
        root.counts(*specs)

    # Tests between models

    def hold_to_compare(self, metrics: Sequence[Metric], policy: Policy) -> None:
        root, hashes = self._root, all_hashes(self.job)
        if root.job.per_class:
            is_top = policy is TOP_CLASS and any(metric.needs_threshold for metric in metrics)
            root.hold(*hashes, *[IS_TOP, CASES] * is_top, peak=bytes_to_compare)
        elif needs := [need for need in needs_of(metrics, policy) if need.is_by_score]:
            actual = [ACTUAL] * any(need.rows == "balanced" for need in needs)
            root.at(per_class=True).hold(*hashes, *actual, CASES, peak=bytes_to_compare)
        else:
            root.hold(*hashes, peak=bytes_to_compare)

    def cases(self, policy: Policy | None) -> Rows:
        """For a model as a whole, a copy of the held cases in their order."""
        return super().cases(policy) if self.job.per_class else self._view("cases").cases(None)

    def differences(
        self, pairs: PairedRows, metrics: Sequence[Metric], policy: Policy, level: Level, kept: Array | None
    ) -> dict[str, Difference]:
        if self.job.per_class:
            return super().differences(pairs, metrics, policy, level, kept)
        job, pairing = self._view("cases").job, pairing_key(self.job)
        shared = self if kept is None or pairing is None else self._of_cases(kept, pairing)
        wanted = shared._wanted(metrics, policy, level, metrics)
        found = {}
        for metric in wanted.shares:
            (each,) = metric.over_classes
            cut = Need.of(each, policy).policy
            assert cut is not None
            flagged = (pairs.rows.data.score > cut.table.item()).astype(np.int8)
            rows = replace(pairs.rows, data=pairs.rows.data.with_extras(**{FLAGGED: flagged}))
            spec = threshold_spec(job, cut, [], level)
            (found[metric.name],) = at_a_threshold(
                replace(pairs, rows=rows), job, each.parts, spec, level
            ).values()
        if drawn := wanted.drawn:
            hashes = "unit" if job.binding.unit else pairing or "row"
            figures = shared._over_classes(replace(wanted, metrics=drawn, estimated=drawn, hashes=hashes))
            places = positions(figures.groups, pairs.rows.keys())
            figures.warn()
            for metric, own in figures.draws():
                found[metric.name] = own.at(places, pairs.rows.size()).difference(pairs.baseline_groups)
        return found
