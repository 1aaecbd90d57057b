"""A chunk of a table with many classes becomes batches of cases."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from cutline.columns import ACTUAL, DISTANCE, PREDICTED
from cutline.engine.batches import ANSWER, IS_TOP, Batch
from cutline.engine.by_class import priced, with_classes
from cutline.engine.codes import encode_key, scramble
from cutline.engine.groups import NOT_ADDING_UP, OUTSIDE_0_1
from cutline.engine.parallel import slices
from cutline.engine.reading.class_columns import ClassColumn, stacked
from cutline.engine.reading.decoding import Decoder
from cutline.engine.reading.validation import Fault
from cutline.errors import plural
from cutline.inputs.classes.binding import ManyClasses
from cutline.inputs.classes.names import sum_tolerance
from cutline.metrics.record import Array
from cutline.policies.grids import FLAGS, in_precision
from cutline.sources.classes import NO_CLASS
from cutline.sources.parts import CHUNK_ROWS, Role
from cutline.stored.format import STORED

CASES = "cases"  # Asks a pass for each case's rank and losses. Without it, only its classes are read.
_NAMED_COLUMNS = 3  # With missing scores in more than these, a message names their pattern.


def with_members(roles: Mapping[str, Role | None]) -> dict[str, Role | None]:
    """The columns to request. The members of `label` come as `label:0`, `label:1` and so on."""
    found: dict[str, Role | None] = {}
    for name, role in roles.items():
        if role and role.members:
            found |= {f"{name}:{k}": member for k, member in enumerate(role.members)}
        else:
            found[name] = role
    return found


class ClassDecoder(Decoder):
    """A batch has a row for each case, and `by_class` gives a row for each case and class.

    Under `--top-class` a case is positive if its top class is right, and has that class's score. Otherwise
    every case is positive, and its score is minus the number of classes that rank above the true one. So
    two-class accuracy at a threshold is top-k accuracy. With many labels, that number is 1 if any is wrong.
    """

    @cached_property
    def many(self) -> ManyClasses:
        assert self.predictions.many is not None
        return self.predictions.many

    def batches(self, identities: Mapping[str, Role]) -> Iterator[Batch]:
        binding = self.predictions
        weight, gaps = self._weights()
        if not (rows := len(next(iter(self.columns.values())))):
            return
        truth, no_label, bad = self._truth(rows)
        gaps += [bad, *self._case_costs(no_label), *(self._identity(*item) for item in identities.items())]
        unlabelled = self._unlabelled(no_label, rows) if self.predictions.keeps_unlabelled else no_label
        if self.predictions.keeps_unlabelled and self.predictions.classes and not self.many.multilabel:
            truth = truth.clip(0)  # Such cases are kept for their load, in which any true class will do.
        keys = [
            encode_key(self.columns[f"key{k}"]) for k, key in enumerate(self.predictions.keys) if key.role
        ]
        for number, role in enumerate(binding.scores):
            group = self._groups(number, keys, rows)
            scores, predicted, no_score, bad = self._answers(f"score{number}", role)
            self._count_lacking(group, no_label, [*gaps, no_score, bad])
            masks = [mask for mask in (*gaps, no_score, bad, unlabelled) if mask is not None]
            kept = np.flatnonzero(~np.logical_or.reduce(masks)) if masks else None
            size = rows if kept is None else len(kept)
            self.validation.rows += size
            cases = Batch(group, np.ones(rows, bool), np.zeros(rows, np.float32), weight, self.extras)
            cases = cases if predicted is None else cases.with_extras(**{PREDICTED: predicted})
            width = 1 if scores is None or len(scores) == 1 else len(self.many.known)
            for at in slices(size, max(2 * CHUNK_ROWS // width, 1)):
                picked = at if kept is None else kept[at]
                own = None if scores is None else np.ascontiguousarray(scores[:, picked])
                yield self._batch(cases[picked], truth[..., picked], own)

    # Columns

    def _truth(self, rows: int) -> tuple[Array, Array | None, Array | None]:
        """As `_labels`, in a file that may have no label column."""
        label = self.predictions.label
        if label.members or "label" in self.columns:
            return self._labels("label", label, "label")
        return np.full(rows, NO_CLASS), self._missing("label", label, np.ones(rows, bool)), None

    def _missing(self, what: str, role: Role, missing: Array) -> Array | None:
        """Those cases, if there are any. They are a fault, unless they only lack a label and are kept."""
        if what == "label" and self.predictions.keeps_unlabelled:
            return missing if missing.any() else None
        return self._note(Fault("missing", what, role.name), missing)

    def _labels(self, name: str, role: Role, what: str) -> tuple[Array, Array | None, Array | None]:
        """Each case's class, or which it has of many. Then the cases with none, and those with a bad one."""
        column, bad = ClassColumn(self.many.known, role), None
        if role.members:
            read = [self._classes(f"{name}:{k}", member) for k, member in enumerate(role.members)]
            masks = [missing for _, missing in read if missing is not None]
            return np.stack([own for own, _ in read]), np.logical_or.reduce(masks) if masks else None, None
        if self.many.multilabel:
            found, missing = column.tags(self.columns[name])
        else:
            found = column.places(self.columns[name])
            missing, bad = found == NO_CLASS, found < NO_CLASS if column.unknown else None
        self._note_faults(column, what)
        return found, self._missing(what, role, missing), bad

    def _answers(
        self, name: str, role: Role
    ) -> tuple[Array | None, Array | None, Array | None, Array | None]:
        """Scores as classes × cases; the class, if that is given; the cases with no answer; the bad ones."""
        many = self.many
        if many.predicted is not None:
            predicted, no_class, bad = self._labels(PREDICTED, many.predicted, "prediction")
            score, no_score, _ = self._scores(name, role)
            missing = no_class if no_score is None else no_score if no_class is None else no_class | no_score
            return score[np.newaxis], predicted, missing, bad
        if self.predictions.hard:
            found, missing, bad = self._labels(name, role, "prediction")
            return (
                (found.astype(np.float32), None, missing, bad)
                if many.multilabel
                else (None, found, missing, bad)
            )
        if role.members:
            scores = stacked([self.columns.pop(f"{name}:{k}") for k in range(len(role.members))])
        else:
            scores = (column := ClassColumn(many.known, role)).scores(self.columns.pop(name))
            self._note_faults(column, "score")
        return scores, None, self._no_score(scores, role) if np.isnan(scores.min()) else None, None

    def _no_score(self, scores: Array, role: Role) -> Array:
        missing = np.isnan(scores)
        lacking = np.flatnonzero(missing.any(axis=1))
        named: dict[str, Array] = {role.name: np.asarray(missing.any(axis=0))}
        if role.members and len(lacking) <= _NAMED_COLUMNS:
            named = {role.members[k].name: missing[k] for k in lacking}
        for name, rows in named.items():
            self._note(Fault("missing", "score", name), rows)
        return np.asarray(missing.any(axis=0))

    def _note_faults(self, column: ClassColumn, what: str) -> None:
        for value, rows in column.unknown.items():
            self.validation.note(Fault("unknown", what, column.role.name, value), rows, self.place)
        for length, rows in column.lengths.items():
            found = f"{plural(length, what)} for {len(column.classes):,} classes"
            self.validation.note(Fault("length", what, column.role.name, found), rows, self.place)

    def _case_costs(self, no_label: Array | None) -> Iterator[Array | None]:
        """Every case with a label can incur every cost, in one class or another."""
        for cell, role in self.predictions.costs.items():
            cost = pl.Series(self.columns[cell]).cast(pl.Float64).to_numpy()
            cost = self.extras[cell] = cost if no_label is None else np.where(no_label, 0, cost)
            yield from self._cost_faults(role, cost)

    # Batches

    def _batch(self, cases: Batch, truth: Array, scores: Array | None) -> Batch:
        many, wanted = self.many, self.wanted
        if scores is not None and not self.predictions.hard:
            self._count_improbable(cases.group, scores)
        is_ranked = (
            many.top_class or many.is_by_position or not wanted.isdisjoint([CASES, PREDICTED, IS_TOP, ANSWER])
        )
        if is_ranked and scores is not None and not many.multilabel and PREDICTED not in cases.extras:
            cases = cases.with_extras(**{PREDICTED: _top_class(scores)})
        if many.is_by_position and not many.multilabel and self.predictions.observer.checks_columns:
            known = np.flatnonzero(truth != NO_CLASS) if self.predictions.keeps_unlabelled else slice(None)
            self.sample.note_answers(truth[known], cases.extras[PREDICTED][known], len(many.known))
        if many.top_class:
            assert scores is not None
            right = cases.extras[PREDICTED] == truth
            extras = {name: values for name, values in cases.extras.items() if name != PREDICTED}
            extras |= {} if wanted.isdisjoint(["id", "row"]) else {ACTUAL: truth}  # Paired rows must agree.
            return Batch(cases.group, right, scores.max(axis=0), cases.weight, priced(extras, right))
        by_class = cache(partial(_by_class, cases, truth, scores, len(many.known), wanted))
        cases = cases if many.multilabel else cases.with_extras(**{ACTUAL: truth})
        if CASES in wanted:
            cases = self._judged(replace(cases, by_class=by_class), truth, scores)
        return replace(cases, by_class=by_class)

    def _count_improbable(self, group: Array, scores: Array) -> None:
        if scores.min() < 0 or scores.max() > 1:
            self._count_rows(OUTSIDE_0_1, group[((scores < 0) | (scores > 1)).any(axis=0)])
            self.validation.has_outside = True
        elif not self.many.multilabel and len(scores) > 1:
            total = scores.sum(axis=0, dtype=np.promote_types(scores.dtype, np.float32))
            if len(rows := np.flatnonzero(np.abs(total - 1) > sum_tolerance(len(scores)))):
                self._count_rows(NOT_ADDING_UP, group[rows])
                self.validation.not_adding_up += len(rows)

    def _judged(self, cases: Batch, truth: Array, scores: Array | None) -> Batch:
        """With each case's rank as its score, and its losses."""
        if not self.many.multilabel:
            cases = cases.with_extras(**{DISTANCE: np.abs(cases.extras[PREDICTED] - truth)})
        if scores is None:
            return replace(cases, score=-(cases.extras[PREDICTED] != truth).astype(np.float32))
        assert cases.by_class is not None
        rows = cases.by_class()

        def summed(name: str) -> Array:
            return np.reshape(rows.summand(name), scores.shape).sum(axis=0)  # type: ignore[arg-type]

        extras = {STORED + "squared_error": summed("squared_error")}
        if self.many.multilabel:
            rank = (self._flags(cases.group, scores) != truth).any(axis=0)
            extras |= {STORED + "log_error": summed("log_error"), ACTUAL: _fingerprint(truth)}
        else:
            own = scores[truth, np.arange(len(truth))]
            rank = _rank(scores, own, truth)
            extras |= {STORED + "log_error": np.asarray(replace(cases, score=own).summand("log_error"))}
        return replace(cases, score=-rank.astype(np.float32)).with_extras(**extras)

    def _flags(self, group: Array, scores: Array) -> Array:
        """At the job's thresholds."""
        policy, keys = self.policy, self.index.keys()
        used, place = np.unique(group, return_inverse=True)
        groups = with_classes(keys[used] if keys.width else keys, self.many.key, len(used))
        thresholds = in_precision(policy.lookup(groups), scores.dtype).reshape(len(used), -1).T
        return FLAGS[self.predictions.rule](scores, thresholds if len(used) == 1 else thresholds[:, place])


def _top_class(scores: Array) -> Array:
    """The first of the highest. Down the rows of a matrix, numpy's argmax is several times slower."""
    countdown = np.arange(len(scores), 0, -1, dtype=np.min_scalar_type(len(scores)))[:, np.newaxis]
    return (len(scores) - ((scores == scores.max(axis=0)) * countdown).max(axis=0)).astype(np.int16)


def _rank(scores: Array, own: Array, actual: Array) -> Array:
    """How many classes come before the true one: those with a higher score, and earlier ones that tie."""
    higher, level = ((test(scores, own)).sum(axis=0, dtype=np.int16) for test in (np.greater, np.equal))
    tied = np.flatnonzero(level > 1)
    is_earlier = np.arange(len(scores))[:, np.newaxis] < actual[tied]
    higher[tied] += ((scores[:, tied] == own[tied]) & is_earlier).sum(axis=0, dtype=np.int16)
    return np.asarray(higher)


def _fingerprint(truth: Array) -> Array:
    """One number for each set of labels."""
    return np.asarray(scramble(np.arange(len(truth))) @ truth)


def _by_class(cases: Batch, truth: Array, scores: Array | None, size: int, wanted: frozenset[str]) -> Batch:
    """One class after the other."""
    place = np.arange(size, dtype=np.int16)[:, np.newaxis]
    positive = (truth if truth.ndim == 2 else place == truth).ravel()
    extras = {name: np.tile(values, size) for name, values in cases.extras.items() if name != PREDICTED}
    if IS_TOP in wanted:
        extras[IS_TOP] = (place == cases.extras[PREDICTED]).ravel()
    if ANSWER in wanted:
        extras[ANSWER] = np.tile(cases.extras[PREDICTED], size)
    if ACTUAL in wanted:
        extras[ACTUAL] = np.tile(truth, size)
    score = (place == cases.extras[PREDICTED]).astype(np.float32) if scores is None else scores
    weight = None if cases.weight is None else np.tile(cases.weight, size)
    group = (cases.group * np.int32(size) + place).ravel()
    return Batch(group, positive, score.ravel(), weight, priced(extras, positive))
