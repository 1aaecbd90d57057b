"""The adapter for many classes. Labels, tags and scores are held as arrays of classes × cases."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from cutline.columns import ACTUAL, CASE_COST, DISTANCE, LABEL_CELLS, PREDICTED
from cutline.engine.batches import ANSWER, IS_TOP, IS_UNLABELLED, Batch
from cutline.engine.by_class import priced, with_classes
from cutline.engine.groups import NOT_ADDING_UP, OUTSIDE_0_1
from cutline.engine.numbering import encode, scramble
from cutline.engine.parallel import slices
from cutline.engine.reading.class_column import ClassColumn, stacked
from cutline.engine.reading.list_order import OrderEvidence
from cutline.engine.reading.validation import ChunkRows, Fault, Mask, any_of, row_roles
from cutline.errors import DataError, plural
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.class_binding import ManyClasses
from cutline.inputs.class_columns import sum_tolerance
from cutline.inputs.class_lists import is_list
from cutline.metrics.record import Array
from cutline.policies.grids import FLAGS, in_precision, is_improbable
from cutline.policies.policy import Policy
from cutline.policies.savings import needs_probabilities
from cutline.sources.classes import NO_CLASS, OUTSIDE
from cutline.sources.parts import CHUNK_ROWS, Part
from cutline.sources.roles import Role
from cutline.stored import STORED

CASES = "cases"  # Asks a pass for each case's rank and losses. Without it, only its classes are read.
_NAMED_COLUMNS = 3  # With missing scores in more than these, a message names their pattern.


class _Labels(NamedTuple):
    """True or predicted classes."""

    values: Array  # Each case's class. With many labels, whether it has each class.
    missing: Mask
    unknown: Mask = None


class _Answers(NamedTuple):
    """What one model says of each case."""

    scores: Array | None  # None for a predicted class alone. One row if that comes with its confidence.
    predicted: Array | None  # The class, where it is given.
    missing: Mask
    unknown: Mask = None
    rank: Array | None = None  # With no scores: how many guesses come before the true class.


@dataclass(frozen=True)
class ManyClassAdapter:
    """A batch has a row for each case, and its `by_class` gives a row for each case and class.

    Under `--top-class` a case is positive if its top class is right, and has that class's score. Otherwise
    every case is positive, and its score is minus the number of classes that rank above the true one. So
    two-class accuracy at a threshold is top-k accuracy. With many labels, that number is 1 if any is wrong.
    """

    predictions: BoundPredictions
    many: ManyClasses
    policy: Policy  # With many labels, a case is right if all of them are at these thresholds.
    wanted: frozenset[str]
    # Takes cases and their scores, and gives them as they are after any recalibration of all the classes.
    recalibrated: Callable[[Batch, Array], tuple[Batch, Array]]

    grid = None

    @property
    def width(self) -> int:
        if self.predictions.hard and not self.many.multilabel and not self.predictions.label.members:
            return 1
        return len(self.many.known) * len(self.predictions.scores)

    def roles(self, parts: Sequence[Part]) -> dict[str, Role]:
        """Where each class has a column, those of `label` come as `label:0`, `label:1` and so on."""
        roles = row_roles(self.predictions, parts, self.wanted)
        if self.many.predicted is not None:
            roles[PREDICTED] = self.many.predicted
        columns: dict[str, Role] = {}
        for name, role in roles.items():
            if role.members:
                columns.update(zip(_member_names(name, role), role.members, strict=True))
            else:
                columns[name] = role
        return columns

    def batches(self, chunk: ChunkRows) -> Iterator[Batch]:
        weight, gaps = chunk.read_weights()
        rows = len(chunk)
        if not rows:
            return
        truth, no_label, unknown_label = self._read_truth(chunk)
        gaps.append(unknown_label)
        gaps += self._read_costs(chunk, no_label)
        gaps += chunk.read_identifiers(self.wanted)
        if self.many.multilabel:
            chunk.validation.not_one_label += int(np.count_nonzero(truth.sum(axis=0, dtype=np.int16) != 1))
        unlabelled = no_label
        if self.predictions.keeps_unlabelled:
            unlabelled = chunk.check_labelled(no_label)
            if not self.many.top_class and not self.many.multilabel:
                truth = truth.clip(0)  # Such cases are kept for their load, in which any true class will do.
        keys = chunk.read_keys()

        for model, role in enumerate(self.predictions.scores):
            group = chunk.assign_groups(model, keys, rows)
            answers = self._read_answers(chunk, f"score{model}", role, truth)
            scores = answers.scores
            model_gaps = [*gaps, answers.missing, answers.unknown]
            chunk.count_left_out(group, no_label, model_gaps)
            is_left_out = any_of([*model_gaps, unlabelled])
            kept = None if is_left_out is None else np.flatnonzero(~is_left_out)
            size = rows if kept is None else len(kept)
            chunk.validation.rows += size

            cases = Batch(group, np.ones(rows, bool), np.zeros(rows, np.float32), weight, chunk.extras)
            if answers.predicted is not None:
                cases = cases.with_extras(**{PREDICTED: answers.predicted})
            if answers.rank is not None:
                cases = replace(cases, score=-answers.rank.astype(np.float32))
            width = 1 if scores is None else len(scores)
            for piece in slices(size, max(2 * CHUNK_ROWS // width, 1)):
                picked = piece if kept is None else kept[piece]
                picked_scores = None if scores is None else np.ascontiguousarray(scores[:, picked])
                yield self._batch(chunk, model, cases[picked], truth[..., picked], picked_scores)

    # Reading the columns

    def _read_truth(self, chunk: ChunkRows) -> _Labels:
        """A file may have no label column at all."""
        label = self.predictions.label
        if label.members or "label" in chunk.columns:
            return self._read_labels(chunk, "label", label, "label")
        no_label = self._check_missing(chunk, label, "label", np.ones(len(chunk), bool))
        return _Labels(np.full(len(chunk), NO_CLASS), no_label)

    def _read_labels(self, chunk: ChunkRows, name: str, role: Role, what: str) -> _Labels:
        """`what` is `label` or `prediction`."""
        if role.members:
            members = zip(_member_names(name, role), role.members, strict=True)
            indicators = [self._read_indicator(chunk, column, member, what) for column, member in members]
            values = np.stack([is_set for is_set, _ in indicators])
            missing = any_of(missing for _, missing in indicators)
            return self._as_wanted(chunk, _Labels(values, missing), role, what)
        column = ClassColumn(self.many.known, role)
        unknown = None
        if self.many.multilabel or is_list(role):
            values, missing = column.tags(chunk.columns[name])
            if what == "label" and (withheld := chunk.withheld) is not None:
                missing = missing | withheld  # Among joined tags, a blank would pass for none.
        else:
            values = column.places(chunk.columns[name])
            missing = values == NO_CLASS
            if column.unknown:
                unknown = values == OUTSIDE
        _tally_faults(chunk, column, what)
        labels = _Labels(values, self._check_missing(chunk, role, what, missing), unknown)
        return self._as_wanted(chunk, labels, role, what)

    def _read_indicator(self, chunk: ChunkRows, name: str, role: Role, what: str) -> tuple[Array, Mask]:
        is_set, missing = chunk.read_two_classes(name, what)
        return is_set, None if missing is None else self._check_missing(chunk, role, what, missing)

    def _as_wanted(self, chunk: ChunkRows, labels: _Labels, role: Role, what: str) -> _Labels:
        """Under `--one-hot`, the class that each case's marks name."""
        if self.many.multilabel or labels.values.ndim == 1:
            return labels
        is_present = True if labels.missing is None else ~labels.missing
        marks = labels.values.sum(axis=0, dtype=np.int16)
        is_bad = [
            chunk.mark(Fault("marks", what, role.name, "no class"), (marks == 0) & is_present),
            chunk.mark(Fault("marks", what, role.name, "several classes"), (marks > 1) & is_present),
        ]
        return _Labels(
            np.where(is_present, _top_class(labels.values), NO_CLASS), labels.missing, any_of(is_bad)
        )

    def _check_missing(self, chunk: ChunkRows, role: Role, what: str, is_missing: Array) -> Mask:
        """Such cases are a fault, unless they only lack a label and are kept."""
        if what == "label" and self.predictions.keeps_unlabelled:
            return is_missing if is_missing.any() else None
        return chunk.mark(Fault("missing", what, role.name), is_missing)

    def _read_predicted(self, chunk: ChunkRows, name: str, role: Role, truth: Array) -> _Answers:
        """One class for each case, or a ranked list of guesses, whose first is the predicted class."""
        if role.members:
            predicted, missing, unknown = self._read_labels(chunk, name, role, "prediction")
            return _Answers(None, predicted, missing, unknown, predicted != truth)
        column = ClassColumn(self.many.known, role)
        if is_list(role):
            predicted, rank = column.guesses(chunk.columns[name], truth)
        else:
            predicted = column.places(chunk.columns[name])
            rank = predicted != truth
        _tally_faults(chunk, column, "prediction")
        missing = self._check_missing(chunk, role, "prediction", predicted == NO_CLASS)
        return _Answers(None, predicted, missing, predicted == OUTSIDE if column.unknown else None, rank)

    def _read_answers(self, chunk: ChunkRows, name: str, role: Role, truth: Array) -> _Answers:
        if self.many.predicted is not None:
            answers = self._read_predicted(chunk, PREDICTED, self.many.predicted, truth)
            confidence, no_score, _ = chunk.read_scores(name, role)
            missing = any_of([answers.missing, no_score])
            return _Answers(confidence[np.newaxis], answers.predicted, missing, answers.unknown)
        if self.predictions.hard and self.many.multilabel:
            tags = self._read_labels(chunk, name, role, "prediction")
            return _Answers(tags.values.astype(np.float32), None, tags.missing)
        if self.predictions.hard:
            return self._read_predicted(chunk, name, role, truth)
        # The columns are popped, so that the scores are not held twice.
        if role.members:
            scores = stacked([chunk.columns.pop(member) for member in _member_names(name, role)])
        else:
            column = ClassColumn(self.many.known, role)
            scores = column.scores(chunk.columns.pop(name))
            _tally_faults(chunk, column, "score")
        return _Answers(scores, None, _check_scored(chunk, scores, role))

    def _read_costs(self, chunk: ChunkRows, no_label: Mask) -> list[Mask]:
        """Every case with a label can incur every cost, in one class or another. Gives the bad rows."""
        gaps = []
        for cell, role in self.predictions.costs.items():
            cost = chunk.numbers(cell)
            if no_label is not None:
                cost = np.where(no_label, 0, cost)
            chunk.extras[cell] = cost
            gaps += chunk.check_cost(role, cost)
        return gaps

    # Making a batch

    def _batch(
        self, chunk: ChunkRows, column: int, cases: Batch, truth: Array, scores: Array | None
    ) -> Batch:
        many = self.many
        if scores is not None and not self.predictions.hard:
            cases, scores = self.recalibrated(cases, scores)
            self._count_improbable(chunk, cases.group, scores)
        if scores is not None and self._needs_top_class and PREDICTED not in cases.extras:
            cases = cases.with_extras(**{PREDICTED: _top_class(scores)})
        checks_order = self.predictions.observer.checks_columns and self.predictions.why_no_labels is None
        if scores is not None and many.is_by_position and checks_order:
            self._note_order(chunk, column, cases, truth, scores)
        if many.top_class:
            assert scores is not None
            return self._right_or_wrong(cases, truth, scores)

        standing = scores  # What ranks the classes.
        if many.picks_cheapest:
            assert scores is not None and many.cost_matrix is not None
            if is_improbable(scores).any():
                raise DataError(needs_probabilities())
            standing = -many.cost_matrix.expected(scores)
            cases = cases.with_extras(**{PREDICTED: _top_class(standing)})
        if many.sets_top_apart and scores is not None:
            scores = _top_apart(scores, cases.extras[PREDICTED], are_logits=many.sets_top_apart == "logits")

        by_class = cache(partial(_by_class, cases, truth, scores, len(many.known), self.wanted))
        if not many.multilabel:
            cases = cases.with_extras(**{ACTUAL: truth})
        cases = replace(cases, by_class=by_class)
        if CASES not in self.wanted:
            return cases
        if many.multilabel:
            assert scores is not None
            return _judged_on_all_labels(cases, truth, self._flags(chunk, cases.group, scores), many.ignored)
        return _ranked(with_errors(cases, many), truth, scores, standing)

    def _note_order(self, chunk: ChunkRows, column: int, cases: Batch, truth: Array, scores: Array) -> None:
        """Gather each model's signs that a list's scores are in another order than the classes."""
        if self.predictions.keeps_unlabelled and not self.many.multilabel:
            labelled = np.flatnonzero(truth != NO_CLASS)
            cases = cases[labelled]
            truth = truth[labelled]
            scores = scores[:, labelled]
        for model, rows in self._rows_by_model(chunk, cases.group):
            evidence = chunk.validation.order.setdefault((column, model), OrderEvidence())
            if self.many.multilabel:
                evidence.note_scores(scores[:, rows], is_first_class=truth[0, rows])
            else:
                evidence.note_scores(scores[:, rows], is_first_class=truth[rows] == 0)
                evidence.note_answers(self.many, truth[rows], cases.extras[PREDICTED][rows])
        if not self.many.multilabel:
            chunk.sample.note_answers(truth, cases.extras[PREDICTED], self.many.known.names)

    def _rows_by_model(self, chunk: ChunkRows, group: Array) -> list[tuple[object, Array | slice]]:
        """Of a long table, or else all the rows as one."""
        if self.predictions.model_column is None:
            return [(None, slice(None))]
        codes, models = encode(chunk.index.keys()["model"].to_arrow())
        model_of_row = codes[group]
        return [(models[code].as_py(), model_of_row == code) for code in np.unique(model_of_row).tolist()]

    @property
    def _needs_top_class(self) -> bool:
        if self.many.multilabel:
            return False
        is_wanted = not self.wanted.isdisjoint([CASES, PREDICTED, IS_TOP, ANSWER])
        return is_wanted or self.many.top_class or self.many.is_by_position or bool(self.many.sets_top_apart)

    def _count_improbable(self, chunk: ChunkRows, group: Array, scores: Array) -> None:
        """Count the cases whose scores are no probabilities."""
        if is_improbable(np.array([scores.min(), scores.max()])).any():
            chunk.count(OUTSIDE_0_1, group[is_improbable(scores).any(axis=0)])
            chunk.validation.has_outside = True
        elif not self.many.multilabel and len(scores) > 1:
            total = scores.sum(axis=0, dtype=np.promote_types(scores.dtype, np.float32))
            rows = np.flatnonzero(np.abs(total - 1) > sum_tolerance(len(scores)))
            if len(rows):
                chunk.count(NOT_ADDING_UP, group[rows])
                chunk.validation.not_adding_up += len(rows)

    def _right_or_wrong(self, cases: Batch, truth: Array, scores: Array) -> Batch:
        """The two-class rows of `--top-class`."""
        extras = dict(cases.extras)
        is_right = extras.pop(PREDICTED) == truth
        if "id" in self.wanted or "row" in self.wanted:
            extras[ACTUAL] = truth  # Paired rows must agree in it.
        return Batch(cases.group, is_right, scores.max(axis=0), cases.weight, priced(extras, is_right))

    def _flags(self, chunk: ChunkRows, group: Array, scores: Array) -> Array:
        """Whether the policy flags each case for each class."""
        keys = chunk.index.keys()
        present, position = np.unique(group, return_inverse=True)
        class_keys = with_classes(keys[present] if keys.width else keys, self.many.key, len(present))
        thresholds = in_precision(self.policy.lookup(class_keys), scores.dtype).reshape(len(present), -1).T
        if len(present) > 1:
            thresholds = thresholds[:, position]
        return FLAGS[self.predictions.rule](scores, thresholds)


def _member_names(name: str, role: Role) -> list[str]:
    return [f"{name}:{place}" for place in range(len(role.members))]


def _tally_faults(chunk: ChunkRows, column: ClassColumn, what: str) -> None:
    for value, rows in column.unknown.items():
        chunk.tally(Fault("unknown", what, column.role.name, value), rows)
    for length, rows in column.lengths.items():
        value = f"{plural(length, what)} for {len(column.classes):,} classes"
        chunk.tally(Fault("length", what, column.role.name, value), rows)


def _check_scored(chunk: ChunkRows, scores: Array, role: Role) -> Mask:
    """The cases that lack a score for any class."""
    if not np.isnan(scores.min()):
        return None
    is_missing = np.isnan(scores)
    lacks_any = np.asarray(is_missing.any(axis=0))
    places = np.flatnonzero(is_missing.any(axis=1))
    by_column = {role.name: lacks_any}
    if role.members and len(places) <= _NAMED_COLUMNS:
        by_column = {role.members[place].name: is_missing[place] for place in places}
    for name, rows in by_column.items():
        chunk.mark(Fault("missing", "score", name), rows)
    return lacks_any


def with_errors(cases: Batch, many: ManyClasses) -> Batch:
    """The cases with what follows from their `ACTUAL` and their `PREDICTED` class."""
    actual = cases.extras[ACTUAL]
    predicted = cases.extras[PREDICTED]
    errors = {DISTANCE: np.abs(predicted - actual)}
    if many.cost_matrix is not None:
        errors[CASE_COST] = many.cost_matrix.costs[actual, predicted]
    return cases.with_extras(**errors)


def _ranked(cases: Batch, truth: Array, scores: Array | None, standing: Array | None) -> Batch:
    """The cases with their losses, and with minus the rank of the true class as their score."""
    if scores is None or standing is None:
        return cases
    true_score = scores[truth, np.arange(len(truth))]
    losses = {
        STORED + "squared_error": _summed_over_classes(cases, "squared_error"),
        STORED + "log_error": np.asarray(replace(cases, score=true_score).summand("log_error")),
    }
    return replace(cases, score=-_rank(standing, truth).astype(np.float32)).with_extras(**losses)


def _judged_on_all_labels(cases: Batch, truth: Array, flags: Array, ignored: tuple[int, ...]) -> Batch:
    """The cases with their losses, and with a score of −1 if any label is wrong."""
    is_wrong = (flags != truth).any(axis=0)
    flags, kept = (np.delete(marks, list(ignored), axis=0) for marks in (flags, truth))
    tp, flagged, positives = (marks.sum(axis=0, dtype=np.int16) for marks in (flags & kept, flags, kept))
    cells = (tp, flagged - tp, positives - tp, len(flags) - flagged - positives + tp)
    extras = {
        **dict(zip(LABEL_CELLS, cells, strict=True)),
        STORED + "squared_error": _summed_over_classes(cases, "squared_error"),
        STORED + "log_error": _summed_over_classes(cases, "log_error"),
        ACTUAL: np.asarray(scramble(np.arange(len(truth))) @ truth),  # One number for each set of labels.
    }
    return replace(cases, score=-is_wrong.astype(np.float32)).with_extras(**extras)


def _summed_over_classes(cases: Batch, summand: str) -> Array:
    assert cases.by_class is not None
    values = np.asarray(cases.by_class().summand(summand))
    return np.asarray(values.reshape(-1, len(cases)).sum(axis=0))


def _top_class(scores: Array) -> Array:
    """The first of the highest. Down the rows of a matrix, numpy's argmax is several times slower."""
    countdown = np.arange(len(scores), 0, -1, dtype=np.min_scalar_type(len(scores)))[:, np.newaxis]
    return (len(scores) - ((scores == scores.max(axis=0)) * countdown).max(axis=0)).astype(np.int16)


def _top_apart(scores: Array, top_class: Array, *, are_logits: bool) -> Array:
    """Half of each probability, plus 0.5 for the top class."""
    scores = scores.astype(np.float64)
    if are_logits:
        with np.errstate(invalid="ignore"):
            scores = np.nan_to_num(np.exp(scores - scores.max(axis=0)), nan=1)
        scores /= scores.sum(axis=0)
    halves = scores.clip(0, 1) / 2
    is_top = np.arange(len(scores))[:, np.newaxis] == top_class
    return np.where(
        is_top, np.fmax(0.5 + halves, np.nextafter(0.5, 1)), np.fmin(halves, np.nextafter(0.5, 0))
    )


def _rank(scores: Array, truth: Array) -> Array:
    """How many classes come before the true one: those with a higher score, and earlier ones that tie."""
    true_score = scores[truth, np.arange(len(truth))]
    rank = (scores > true_score).sum(axis=0, dtype=np.int16)
    tied = np.flatnonzero((scores == true_score).sum(axis=0, dtype=np.int16) > 1)
    is_earlier = np.arange(len(scores))[:, np.newaxis] < truth[tied]
    rank[tied] += ((scores[:, tied] == true_score[tied]) & is_earlier).sum(axis=0, dtype=np.int16)
    return np.asarray(rank)


def _by_class(
    cases: Batch, truth: Array, scores: Array | None, classes: int, wanted: frozenset[str]
) -> Batch:
    """A row for each case and class, one class after the other."""
    place = np.arange(classes, dtype=np.int16)[:, np.newaxis]
    positive = (truth if truth.ndim == 2 else place == truth).ravel()
    extras = {name: np.tile(values, classes) for name, values in cases.extras.items() if name != PREDICTED}
    if IS_UNLABELLED in extras:
        positive = positive & ~extras[IS_UNLABELLED]
    if IS_TOP in wanted:
        extras[IS_TOP] = (place == cases.extras[PREDICTED]).ravel()
    if ANSWER in wanted:
        extras[ANSWER] = np.tile(cases.extras[PREDICTED], classes)
    if ACTUAL in wanted:
        extras[ACTUAL] = np.tile(truth, classes)
    score = (place == cases.extras[PREDICTED]).astype(np.float32) if scores is None else scores
    weight = None if cases.weight is None else np.tile(cases.weight, classes)
    group = (cases.group * np.int32(classes) + place).ravel()
    return Batch(group, positive, score.ravel(), weight, priced(extras, positive))
