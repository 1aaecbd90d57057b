"""What the checks on rows come to: a refusal that names the way out, or a note of what was read."""

from collections.abc import Sequence
from itertools import product

from cutline.columns import RIGHT, VAST, WRONG
from cutline.engine.reading.validation import MOST_VALUES, Fault, Validation
from cutline.errors import DataError, NoRowsError, listing, plural
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.class_advice import options_for_classes
from cutline.inputs.class_binding import ManyClasses
from cutline.inputs.class_columns import PLACE, in_order
from cutline.inputs.class_doubts import SEPARATORS
from cutline.observer import Reading
from cutline.sources.roles import Role
from cutline.spelling import spell, spell_quoted
from cutline.wording import sql_constant

_FEW_ROWS = 2  # Of so few, all may have one label by chance.
_MOST_FAULTS = 10  # In one message.


def refuse_early(validation: Validation, predictions: BoundPredictions) -> None:
    """Stop a pass that has met so many strange values that it reads the wrong column."""
    if len(validation.classes) > MOST_VALUES:
        _refuse_other_classes(validation, predictions)
    if sum(fault.kind == "unknown" for fault in validation.faults) > MOST_VALUES:
        _refuse_faults(validation, predictions)


def judge(validation: Validation, predictions: BoundPredictions) -> Reading:
    """Refuse the rows, or say what was read and warn of what was left out."""
    _refuse_faults(validation, predictions)
    _refuse_other_classes(validation, predictions)
    dropped = validation.faults  # Any other fault has been refused.
    reasons = "; ".join(fault.describe(rows) for fault, rows in dropped.items() if fault.kind != "recent")
    recent = max((rows for fault, rows in dropped.items() if fault.kind == "recent"), default=0)
    if not validation.rows:
        if recent:
            raise NoRowsError(f"No label in {predictions.table.name} is final. {predictions.delay}")
        raise _no_rows(predictions, reasons or ("every weight is 0" if validation.weightless else ""))
    if 0 < validation.heaviest < 1 / VAST:
        raise DataError(f"Every weight is below {1 / VAST:g}. Multiply them all by a constant.")

    observer = predictions.observer
    for doubt in predictions.stored.doubts if predictions.stored else ():
        observer.warn(doubt)
    option = predictions.dropped_by or spell("--missing", predictions.missing)
    if reasons and predictions.missing == "estimate" and all(fault.role == "label" for fault in dropped):
        observer.note(f"Under {option}, {plural(validation.rows, 'labelled row')} stand for all: {reasons}.")
    elif reasons:
        observer.warn(f"Left out under {option}: {reasons}.")
    if recent:
        observer.note(f"Left out under {spell('--delay')}: {plural(recent, 'row')} with no final label.")
    two_classes = predictions.two_classes
    positive, negative = two_classes.names(validation.classes)
    if (
        two_classes.named is not None
        and validation.classes
        and two_classes.positive not in validation.classes
    ):
        observer.warn(f'No row has the positive label "{positive}". All are "{negative}".')
    if predictions.many is not None:
        for (column, _), evidence in validation.order.items():
            evidence.judge(predictions.many, predictions.scores[column])
        _check_probabilities(validation, predictions, predictions.many)
        is_one_hot = predictions.many.multilabel and not validation.not_one_label
        if is_one_hot and not predictions.stored and validation.rows > _FEW_ROWS:
            observer.warn(
                "Every case has exactly one label, yet each label is judged by itself, at a threshold. To "
                f"predict the top class, give {spell('--one-hot')}."
            )
        positive, negative = (RIGHT, WRONG) if predictions.many.top_class else ("the class", "the rest")

    left_out = {
        f'no {fault.role} in "{fault.column}"': rows
        for fault, rows in dropped.items()
        if fault.kind != "recent"
    }
    if recent:
        left_out["no final label"] = recent
    if validation.weightless:
        left_out["weight 0"] = validation.weightless
    unlabelled = sum(rows for fault, rows in dropped.items() if fault[:2] == ("missing", "label"))
    return Reading(validation.rows, left_out, positive, negative, unlabelled + recent, recent)


def _no_rows(predictions: BoundPredictions, cause: str) -> NoRowsError:
    where = predictions.where
    message = f"{predictions.table.name} has no rows"
    if where is not None:
        message += f" that meet {spell(where.option)}"
    if cause:
        return NoRowsError(f"{message} to evaluate: {cause}.")
    return NoRowsError(f"{message} to evaluate.", option=where.option if where else None)


def _check_probabilities(validation: Validation, predictions: BoundPredictions, many: ManyClasses) -> None:
    """Scores that are no probabilities of these classes may mean that a class was left out."""
    if many.unlisted and (validation.not_adding_up or validation.has_outside):
        raise DataError(
            f"{predictions.table.name} also has scores in {listing(many.unlisted, 5)}, which "
            f"{spell('--classes')} leaves out. Without them another class would seem to be the top one. "
            f"Name every class. If those are no classes, list each class's own column in {spell('--score')}."
        )
    if validation.not_adding_up and not validation.has_outside:
        predictions.observer.warn(
            f"In {plural(validation.not_adding_up, 'row')} the scores do not add up to 1, so that model's "
            "measures that need probabilities, such as log_loss, are null. Scores are never rescaled. "
            f"Is a class missing from {spell('--classes')}?"
        )


def _refuse_faults(validation: Validation, predictions: BoundPredictions) -> None:
    """Refuse the rows if they have a fault that neither `--missing drop` nor `--delay` settles."""
    settled = ("recent", "missing") if predictions.drops_missing else ("recent",)
    faults = [fault for fault in validation.faults if fault.kind not in settled]
    if not faults:
        return
    parts = tuple(dict.fromkeys(part for fault in faults for part in validation.parts[fault]))
    descriptions = [fault.describe(validation.faults[fault]) for fault in faults[:_MOST_FAULTS]]
    if len(faults) > _MOST_FAULTS:
        descriptions.append(f"and {len(faults) - _MOST_FAULTS:,} more such faults")
    remedies = list(dict.fromkeys(fault.remedy() for fault in faults))
    if predictions.many is not None:
        remedies += _remedies_for_many(faults, predictions.label, predictions.many)
    raise DataError(f"In {listing(parts, 3)}, {'; '.join(descriptions)}. {' '.join(remedies)}", parts=parts)


def _remedies_for_many(faults: list[Fault], label: Role, many: ManyClasses) -> list[str]:
    """For labels that only look unknown, such as `spam;scam`, or only look missing."""
    remedies = []
    label_faults = [fault for fault in faults if fault.role == "label"]
    if any(fault.kind == "unknown" for fault in faults):
        remedies.append(f"The classes are: {listing(many.known.names)}.")
        for fault, separator in product(faults, SEPARATORS):
            if all(many.known.place(tag) >= 0 for tag in fault.value.split(separator)):
                option = spell_quoted("--tag-separator", separator)
                remedies.append(f"If a case can have several, give {option}.")
                break
    if many.has_names_beside and any(fault.kind == "length" for fault in faults):
        remedies.append(f"If they are only the top few, give just their names, as {spell('--predicted')}.")
    if not many.top_class and any(fault.kind == "missing" for fault in label_faults):
        if not many.multilabel:
            remedies.append(f"But if a word such as NA is a class, name it in {spell('--classes')}.")
        elif label.kind == "natural":
            filled = f"coalesce({label.sql}, [])"
            remedies.append(f"But if they have no tag, give {spell_quoted('--label', filled)}.")
    return remedies


def _refuse_other_classes(validation: Validation, predictions: BoundPredictions) -> None:
    """Refuse labels and hard predictions that are not two classes with a known positive one."""
    predicted = predictions.scores if predictions.hard else ()
    subject = f'The label column "{predictions.label.name}" of {predictions.table.name}'
    if predicted:
        subject += f", with the predictions in {listing(role.name for role in predicted)},"
    predictions.two_classes.check(
        validation.classes, subject, lambda: _remedy_for_third_class(validation, predictions, predicted)
    )


def _remedy_for_third_class(
    validation: Validation, predictions: BoundPredictions, predicted: Sequence[Role]
) -> str:
    if predictions.many is not None:
        return "With a column for each class, each must hold 0 and 1, or true and false."
    label = predictions.label
    spellings = validation.classes
    value = sql_constant(spellings.get(predictions.two_classes.positive or "") or min(spellings.values()))
    roles = [label, *predicted]
    if len(validation.labels) <= 2 and not isinstance(label.source, str):
        # The label sets one class against the rest already, as in `label = 3`.
        if len(validation.predicted) > 2:
            roles = list(predicted)
            value = label.typed.rpartition("=")[2].strip()
        return f"Set the same class against the rest there too, as in {_against_rest(roles, value)}."
    options = None
    if predictions.stored is None:
        options = options_for_classes(predictions.table, label, in_order(spellings.values()), predicted)
    if options is None:
        pattern = spell_quoted("--score", f"p_{PLACE}")
        options = f"{spell('--classes', 'all')}, with a score for each as in {pattern}"
    return (
        f"For many classes, give {options}. Or leave rows out with {spell('--where')}, or set one class "
        f"against the rest, as in {_against_rest(roles, value)}."
    )


def _against_rest(roles: Sequence[Role], value: str) -> str:
    return " ".join(spell_quoted(role.option, f"{role.sql} = {value}") for role in roles)
