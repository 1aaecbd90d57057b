"""`Evaluation`: the sums, rows and curves of some predictions, each made only once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, BIN, CLASS, PREDICTED, TOTAL_OVER
from cutline.engine.batches import ANSWER, COSTS, IS_TOP, Batch, Batches, HashColumn
from cutline.engine.counting.counter import ClassSpec, count_batches
from cutline.engine.curves.blocks import Curves
from cutline.engine.curves.corners import Corners, CurvePoints
from cutline.engine.curves.on_cluster import corners_on_cluster
from cutline.engine.curves.rows import PRECISION, Peak, Rows, load
from cutline.engine.groups import Groups, key_order
from cutline.engine.parallel import Cluster
from cutline.engine.reading.band_edges import with_edges
from cutline.engine.reading.many_classes import CASES
from cutline.engine.reading.passes import Total, reduce_rows
from cutline.engine.reading.scan import POSITION, Extra
from cutline.engine.sums import CountSpec, Sums
from cutline.errors import ArgumentError, DataError
from cutline.evaluation import loads
from cutline.evaluation.cautions import check_policy
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Keys
from cutline.inputs.roles import all_of
from cutline.metrics.record import Array
from cutline.policies.policy import Policy
from cutline.policies.positions import positions
from cutline.sources.roles import Role
from cutline.spelling import spell

# The extras that rows carry only on request.
_OPTIONAL = frozenset({"id", "row", "unit", POSITION, IS_TOP, ANSWER, ACTUAL})


@dataclass
class _Reduced:
    """What has been made of one kind of rows so far."""

    rows: Rows | None = None
    groups: Groups | None = None
    sums: dict[CountSpec, Sums] = field(default_factory=dict)
    sorted_rows: dict[frozenset[str], Rows] = field(default_factory=dict)  # By the extras that they lack.
    is_whole: bool = True  # False for some of the rows, which were checked with the others.
    all_rows: Callable[[], "Evaluation"] | None = None  # Gives the same groups, unlabelled rows too.

    def forget_rows(self) -> None:
        self.rows = None
        self.sorted_rows = {}

    def derive(self, spec: CountSpec) -> None:
        """Spare a pass where the same sums were made with more summands, or where bins add up to them."""
        for known, sums in list(self.sums.items()):
            if spec in self.sums or not set(spec.summands) <= set(known.summands):
                continue
            narrowed = replace(known, summands=spec.summands)
            # A ranking splits tied rows between bins, and their portions do not add up to whole numbers.
            is_split = isinstance(known.thresholds, Policy) and known.thresholds.splits_ties
            if narrowed == spec:
                self.sums[spec] = sums.only(spec.summands)
            elif replace(narrowed, thresholds=()) == spec and not is_split:
                self.sums[spec] = sums.only(spec.summands).without_bins()


class Evaluation:
    """Lasts for one collect. Sums stream past unless the rows are held, which curves need.

    Many classes give two kinds of rows from the same pass: the cases, and each class against the rest.
    The keys say which kind this is, and `by_class` gives the other.
    """

    def __init__(self, predictions: BoundPredictions, policy: Policy | None = None) -> None:
        segments = tuple(with_edges(key, predictions) for key in predictions.keys.segments)
        predictions = predictions.with_keys(segments=segments)
        self.predictions = replace(predictions, cluster=Cluster.of(predictions.cluster))
        if predictions.strata is not None and not predictions.keeps_unlabelled:
            predictions.strata.check_pooling(predictions.keys.names)
        self.policy = policy or predictions.default_policy
        self._source: Evaluation | None = None  # Set in a view by fewer keys, which reads nothing itself.
        self._kinds = {False: _Reduced(), True: _Reduced()}  # Under the value of `keys.per_class`.
        self._filtered: dict[tuple[str, str], Evaluation] | None = None  # Set by `keeping_filtered`.

    @property
    def keys(self) -> Keys:
        return self.predictions.keys

    @property
    def root(self) -> "Evaluation":
        """The one with all the keys, of which this may be a view."""
        return self._source or self

    @property
    def _reduced(self) -> _Reduced:
        return self._kinds[self.keys.per_class]

    # Other groupings

    def view(self, predictions: BoundPredictions, policy: Policy | None = None) -> "Evaluation":
        """The same rows from the same pass, by keys that are all among the root's."""
        view = Evaluation(predictions, policy or self.policy)
        view._source = self.root
        return view

    def by(self, names: Collection[str], *, totals: bool = False) -> "Evaluation":
        """By the model and only these segment keys."""
        return self.view(self.predictions.by(names, totals=totals))

    def by_class(self, per_class: bool) -> "Evaluation":
        """The same models and segments, by class or as a whole.

        Two classes have only the one kind of rows.
        """
        if self.predictions.classes is None:
            return self
        root = self.root
        if root.keys.per_class != per_class:
            root = root._sharing(root.predictions.by_class(per_class))
        if self._source is None:
            return root
        return root.view(root.predictions.by(self.keys.names, totals=self.keys.totals), self.policy)

    def for_verb(self, predictions: BoundPredictions, policy: Policy) -> "Evaluation":
        """This view with a verb's own policy and observer. The two share their sums and sorted copies."""
        assert self._source is not None
        assert predictions.keys.segments == self.keys.segments
        assert policy is self._source.policy or not predictions.is_read_at_policy
        by_all_keys = self._source.predictions.by_class(predictions.keys.per_class)
        root = self._source._sharing(replace(by_all_keys, observer=predictions.observer))
        view = root.view(predictions, policy)
        view._kinds = self._kinds
        return view

    def _sharing(self, predictions: BoundPredictions) -> "Evaluation":
        twin = Evaluation(predictions, self.policy)
        twin._kinds = self._kinds
        twin._filtered = self._filtered
        return twin

    def _pooled_groups(self, groups: Groups) -> Array | None:
        """Those of the root's groups that count here, where classes are pooled and some are ignored."""
        many = self.predictions.classes
        if many is None or not many.ignored or self.keys.per_class or not self.root.keys.per_class:
            return None
        return ~np.isin(groups.keys[CLASS].to_physical().to_numpy(), many.ignored)

    def _regrouped_rows(self, rows: Rows) -> Rows:
        """The root's rows by these keys."""
        if self._source is None:
            return rows
        kept = self._pooled_groups(rows.groups())
        return (rows if kept is None else rows.only(kept)).view(self.keys.names)

    def _regrouped_sums(self, sums: Sums) -> Sums:
        kept = self._pooled_groups(sums.groups)
        if kept is not None:
            sums = sums.for_groups(sums.groups.only(kept), np.flatnonzero(kept))
        return sums.by(self.keys.names)

    def with_totals(self, table: Callable[["Evaluation"], pl.DataFrame]) -> pl.DataFrame:
        """The table of the segments and, under `totals`, that of each key alone and that of all rows."""
        if not self.keys.totals:
            return table(self)
        # The totals come first, because the segments' table may sort the rows in place.
        views = map(self.by, self.keys.groupings[1:])
        totals = {tuple(view.keys.names): table(view) for view in views}
        return with_total_marks(self.keys, {tuple(self.keys.names): table(self)} | totals)

    # Other rows

    def where(self, condition: Role) -> "Evaluation":
        """The rows that also meet this condition, from a pass of their own. Bands keep their edges."""
        root = self.root
        if root._filtered is None:
            return Evaluation(_narrowed(self.predictions, condition), self.policy)
        name = (condition.option, condition.name)
        if name not in root._filtered:
            root._filtered[name] = Evaluation(_narrowed(root.predictions, condition), root.policy)
        filtered = root._filtered[name].by_class(self.keys.per_class)
        return filtered.view(replace(self.predictions, where=filtered.predictions.where), self.policy)

    def keeping_filtered(self) -> "Evaluation":
        """A root whose views read the rows of each `where` only once, by all the keys."""
        twin = self.root._sharing(self.root.predictions)
        twin._filtered = {}
        return twin

    def of_rows(
        self, rows: Rows, by_class: Rows | None = None, all_rows: Callable[[], "Evaluation"] | None = None
    ) -> "Evaluation":
        """An evaluation of these rows, which were made from the held ones.

        Cases may bring those `by_class`.
        """
        derived = Evaluation(self.predictions, self.policy)
        other_kind = None if all_rows is None else lambda: all_rows().by_class(not self.keys.per_class)
        derived._kinds[self.keys.per_class] = _Reduced(rows, is_whole=False, all_rows=all_rows)
        derived._kinds[not self.keys.per_class] = _Reduced(by_class, is_whole=False, all_rows=other_kind)
        return derived

    def only(self, groups: Array) -> "Evaluation":
        """The rows of those of `groups()` that this mask keeps."""
        root = self.root
        rows = root.rows()
        kept = groups[rows.groups().merged(self.keys.names)[1]]
        if kept.all():
            return self
        by_class = None
        if root.predictions.is_over_classes:
            by_class = root.by_class(True).held_rows()
        if by_class is not None:
            by_class = by_class.only(kept.repeat(by_class.size() // rows.size()))
        keys = rows.groups().keys.filter(kept)

        def all_rows() -> Evaluation:
            whole = root.all_rows()
            if by_class is not None:
                whole.by_class(True).rows(CASES)
            return whole.only(~np.isnan(positions(whole.groups().keys, keys))).root

        subset = root.of_rows(rows.only(kept), by_class, cache(all_rows))
        return subset.view(subset.predictions.by(self.keys.names), self.policy)

    def keeping(self, mask_of: Callable[["Evaluation"], Array]) -> "Evaluation":
        """Those of the held rows that a mask keeps, in all the same groups."""
        mask = mask_of(self)
        rows = self.rows()
        all_rows = cache(lambda: self.all_rows().keeping(mask_of))
        return self.of_rows(replace(rows, data=rows.data[mask]), all_rows=all_rows)

    def as_probabilities(self, convert: Callable[[Batch], Array]) -> "Evaluation":
        """The held rows, with these probabilities for scores."""
        rows = self.rows().without([PRECISION]).copy(lambda batch: replace(batch, score=convert(batch)))
        return self.of_rows(replace(rows, known=rows.known.of_probabilities(), in_order=False))

    def all_rows(self) -> "Evaluation":
        """The same groups with their unlabelled rows too, for loads. They are held if these are."""
        predictions = loads.keeping_unlabelled(self.predictions)
        if self._source is not None:
            return self._source.all_rows().view(predictions, self.policy)
        if self._reduced.all_rows is None:
            self._reduced.all_rows = cache(partial(Evaluation, predictions, self.policy))
        whole = self._reduced.all_rows()
        if self._reduced.rows is not None:
            whole.rows()
        return whole

    # Rows

    def rows(self, *extras: Extra, peak: Peak | None = None) -> Rows:
        """The root's rows with these extras, which are held from then on: in memory, or else on disk.

        `peak` is for folds, which need them in memory, and are refused if so many bytes for each do not fit.
        By class, `CASES` among the extras holds the cases too.
        """
        if self._source is not None:
            return self._source.rows(*extras, peak=peak)
        bound = {"id": self.predictions.id, "unit": self.predictions.unit}
        wanted = {extra for extra in extras if bound.get(extra, True)}
        reduced = self._reduced
        needs_cases = self.keys.per_class and CASES in wanted
        lacks_cases = needs_cases and not _serves(self._kinds[False].rows, (), peak)
        if lacks_cases or not _serves(reduced.rows, wanted & _OPTIONAL, peak):
            assert reduced.is_whole
            if reduced.rows is not None and not lacks_cases:
                wanted |= _OPTIONAL & reduced.rows.data.extras.keys()
            reduced.forget_rows()
            self._load(wanted, peak)
        assert reduced.rows is not None
        return reduced.rows

    def _load(self, extras: set[Extra], peak: Peak | None) -> None:
        if self.predictions.is_over_classes:
            extras = extras | {CASES}
        self._reduced.rows, *cases = load(self.predictions, self.policy, sorted(extras), peak)
        if cases:
            self._kinds[False].forget_rows()
            self._kinds[False].rows = cases[0]

    def held_rows(self) -> Rows | None:
        """The root's rows, if they have been read and kept."""
        return self.root._reduced.rows

    def take_rows(self, extras: Collection[HashColumn], *, may_be_sorted: bool) -> tuple[Rows, Rows]:
        """Held rows by these keys, which the caller may reorder; and the same by all the keys, to look at.

        Where nothing else will need them, the arrays are handed over and not copied.
        """
        source = self.rows(*extras)
        ready = self._reduced.sorted_rows.get(_unwanted(source, extras))
        if may_be_sorted and ready is not None and ready.in_order:
            return replace(ready), ready
        if self._source is None and not self.keys.totals:
            self._reduced.forget_rows()
            return replace(source), source
        return source.view(self.keys.names).copy(), source

    def groups(self) -> Groups:
        """The groups that have rows, sorted. This holds the rows."""
        rows = self.rows()
        reduced = self._reduced
        if reduced.groups is None:
            reduced.groups, _ = rows.groups().merged(self.keys.names)
        return reduced.groups

    def reduce(self, work: Callable[[Batches], list[Total]], extras: Collection[Extra] = ()) -> list[Total]:
        """One streaming pass, here or on the cluster, for results that add up."""
        return reduce_rows(self.predictions, self.policy, extras, work)

    # Sums

    def sums(self, *specs: CountSpec) -> list[Sums]:
        """Those that have not been made yet are made in one pass."""
        root = self.root
        from_cases = self.from_cases(specs) if root.keys.per_class else {}
        sums = {}
        if from_cases:
            sums = dict(zip(from_cases, root.by_class(False).sums(*from_cases.values()), strict=True))
            if self._source is not None:
                sums = {spec: self._regrouped_sums(by_all_keys) for spec, by_all_keys in sums.items()}
        if rest := [spec for spec in specs if spec not in sums]:
            sums |= zip(rest, self._sums_of_own_rows(rest), strict=True)
        return [replace(sums[spec], spec=spec) for spec in specs]

    def class_spec(self, spec: CountSpec) -> ClassSpec:
        """How to make these sums of each class from the cases."""
        predictions = self.predictions
        many = predictions.classes
        assert many is not None
        class_spec = ClassSpec(
            spec.thresholds,
            spec.summands,
            spec.buckets,
            key=many.key,
            multilabel=many.multilabel,
            grid=predictions.grid,
        )
        if class_spec.at_top_class and "tn" in predictions.costs and COSTS[0] in spec.summands:
            raise ArgumentError(
                f"At the top class, {spell('--cost-tn')} must be a number. A column needs "
                f"{spell('--threshold')}."
            )
        return class_spec

    def from_cases(self, specs: Sequence[CountSpec]) -> dict[CountSpec, ClassSpec]:
        """Those of these sums by class that are made from the cases, and not from held rows by class."""
        is_held = self.root._kinds[True].rows is not None
        class_specs = {spec: self.class_spec(spec) for spec in specs}
        return {
            spec: by_class for spec, by_class in class_specs.items() if by_class.at_top_class or not is_held
        }

    def _sums_of_own_rows(self, specs: Sequence[CountSpec]) -> list[Sums]:
        root = self.root
        if self._source is not None:
            policies = [spec.thresholds for spec in specs if isinstance(spec.thresholds, Policy)]
            has_their_keys = all(policy.is_known_by(self.keys.names) for policy in policies)
            if root.held_rows() is None or not has_their_keys:
                return list(map(self._regrouped_sums, root.sums(*specs)))
        known = self._reduced.sums
        for spec in specs:
            self._reduced.derive(spec)
        if new := [spec for spec in dict.fromkeys(specs) if spec not in known]:
            known.update(zip(new, self._count(new), strict=True))
        for spec in new:
            if isinstance(spec.thresholds, Policy) and root._reduced.is_whole:
                by_bin = known[spec].array("weight", BIN)
                check_policy(
                    self.predictions, spec.thresholds, known[spec].groups, by_bin[:, 0], by_bin[:, -1]
                )
        return [known[spec] for spec in specs]

    def _count(self, specs: Sequence[CountSpec]) -> list[Sums]:
        rule = self.predictions.rule
        extras: list[Extra] = [spec.buckets for spec in specs if spec.buckets]
        class_specs = [spec for spec in specs if isinstance(spec, ClassSpec)]
        if self.held_rows() is not None and not any(spec.needs_scores for spec in class_specs):
            rows = self.rows(*extras)
            return count_batches(self._regrouped_rows(rows), specs, rule)
        assert self._reduced.is_whole
        if self.predictions.is_over_classes and len(class_specs) < len(specs):
            extras.append(CASES)
        if any(spec.at_top_class for spec in class_specs):
            extras.append(PREDICTED)
        return self.reduce(partial(count_batches, specs=specs, rule=rule), extras)

    # Curves

    def curves(
        self,
        summands: Sequence[str] = ("weight",),
        *extras: HashColumn,
        for_thresholds: bool = False,
        with_loads: bool = False,
    ) -> Curves:
        """Each group's rows in order of score. `for_thresholds` makes mixed float types compare alike.

        `with_loads` takes in any rows with no label, for the sums over all rows alone.
        """
        rows = self.rows(*extras)
        if with_loads and loads.has_unlabelled(self.predictions, rows.groups()):
            return self._curves_of_all_rows(summands)
        unwanted = _unwanted(rows, extras)
        sorted_rows = self._reduced.sorted_rows
        if unwanted not in sorted_rows:
            is_in_place = self._source is None and not unwanted
            if not is_in_place:
                rows = self._regrouped_rows(rows).without(unwanted).copy()
            sorted_rows[unwanted] = rows
        rows = sorted_rows[unwanted]
        if for_thresholds:
            rows = rows.comparable(self.predictions.rule)
        return Curves(rows, summands, has_corners=not self.predictions.is_top_class)

    def _curves_of_all_rows(self, summands: Sequence[str]) -> Curves:
        whole = self.all_rows()
        rows = whole.rows()
        if loads.lacks_their_scores(whole.root.predictions):
            raise DataError(f"{loads.unknown_loads(self.predictions)} Give the rows themselves.")
        sizes = ["rows", "weight_squared"] if self.predictions.weighted else ["rows"]
        kept = list(dict.fromkeys([*summands, *sizes]))
        rows = rows.view(self.keys.names).copy(partial(loads.with_labelled_apart, kept))
        rows = replace(rows, known=self.groups()).comparable(self.predictions.rule)
        return Curves(rows, [*summands, *loads.sums_over_all(summands)])

    def corners(self, groups: Groups) -> CurvePoints:
        """The curves' corners alone, which a cluster can count too. `groups` are those of the sums."""
        if self.predictions.cluster and self.held_rows() is None:
            counted = corners_on_cluster(self.predictions, groups)
            if counted is not None:
                return counted
        rows = self.rows()
        if _unwanted(rows, ()) in self._reduced.sorted_rows:
            return self.curves()
        return Corners(self._regrouped_rows(rows))


def _narrowed(predictions: BoundPredictions, condition: Role) -> BoundPredictions:
    conditions = [condition, predictions.where] if predictions.where else [condition]
    return replace(predictions, where=all_of(conditions))


def _serves(rows: Rows | None, extras: Collection[Extra], peak: Peak | None) -> bool:
    """Whether held rows have these extras, and are in memory if the work needs that."""
    return rows is not None and rows.data.extras.keys() >= set(extras) and not (peak and rows.on_disk)


def _unwanted(rows: Rows, wanted: Collection[HashColumn]) -> frozenset[str]:
    """The other optional extras that the rows carry, which would only slow a sort."""
    return frozenset((rows.data.extras.keys() & _OPTIONAL) - set(wanted))


def with_total_marks(keys: Keys, tables: Mapping[tuple[str, ...], pl.DataFrame]) -> pl.DataFrame:
    """One table from tables by these of the keys, with each model's totals after its segments."""
    marked = [
        table.with_columns(pl.lit(keys.total_over(names), pl.String).alias(TOTAL_OVER))
        for names, table in tables.items()
    ]
    whole = pl.concat(marked, how="diagonal_relaxed")
    if keys.model is None:
        return whole
    return whole.sort(key_order(whole["model"]), nulls_last=True, maintain_order=True)
