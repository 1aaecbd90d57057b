"""`--classes` with its label and scores, bound to one table; and advice on the options that would fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from cutline.columns import CLASS
from cutline.errors import ArgumentError, listing
from cutline.expressions import Column
from cutline.inputs.class_advice import advice_on_scores
from cutline.inputs.class_columns import (
    PLACE,
    Pattern,
    are_numbers,
    check_class_count,
    checked_members,
    classes_in_rows,
    flag_for,
    in_order,
    is_class_pattern,
    named_classes,
    together,
    unlisted_classes,
)
from cutline.inputs.class_doubts import refuse_if_apart, refuse_unshared
from cutline.inputs.class_lists import (
    as_guesses,
    as_lists,
    as_tags,
    classes_in_lists,
    first_guess,
    is_list,
    is_positional,
    list_role,
)
from cutline.inputs.cost_matrix import CostMatrix
from cutline.inputs.keys import Key
from cutline.inputs.named_scores import (
    has_names_beside,
    is_list_of_numbers,
    names_beside,
    refuse_guesses_as_names,
    with_names,
)
from cutline.inputs.roles import (
    bind_model,
    bind_role,
    checked_role,
    from_labels,
    label_role,
    labelled_parts,
    split_columns,
)
from cutline.metrics.record import Array
from cutline.sources.classes import ClassList, canonical
from cutline.sources.notation import MISSING
from cutline.sources.parts import Table
from cutline.sources.roles import Role, find_column
from cutline.spelling import spell, spell_quoted
from cutline.stored import Description

# One value of `--score` or `--predicted`: a pattern, a column of lists, or a plain column.
_Form: TypeAlias = Pattern | Role


@dataclass(frozen=True)
class ManyClasses:
    """The classes, and what kind of problem they make."""

    known: ClassList
    multilabel: bool  # Whether a case can have any number of them.
    top_class: bool = False
    predicted: Role | None = None  # Under `top_class`: the class, where the score is only its confidence.
    is_by_position: bool = False  # Whether only the order of the names ties them to the scores.
    is_named: bool = False  # Whether the user listed the classes.
    has_text_labels: bool = False  # Whether the labels are stored as text, even if they are digits.
    has_names_beside: bool = False  # Whether a second list says which class each score is for.
    # Columns or fields that look like the scores of further classes. A pass refuses them if they can be.
    unlisted: tuple[str, ...] = ()
    ignored: tuple[int, ...] = ()  # The places of those that averages leave out.
    cost_matrix: CostMatrix | None = None
    picks_cheapest: bool = False  # Whether the predicted class is that of the lowest expected cost.
    # Set to what the scores are, where they are mapped so that only the top class's passes 0.5.
    sets_top_apart: Literal["probabilities", "logits"] | None = None

    @property
    def is_ordered(self) -> bool:
        """Whether the order of the classes means anything."""
        return self.is_named or are_numbers(self.known.names)

    @cached_property
    def places_as_text(self) -> Array | None:
        """Each score's class if the classes were sorted as text, where that may be meant and would differ."""
        order = np.argsort(self.known.names)
        is_in_doubt = self.is_by_position and not self.is_named and (np.diff(order) < 0).any()
        return order if is_in_doubt else None

    @cached_property
    def key(self) -> Key:
        """An enum, so that results keep the order of the classes."""
        return Key(CLASS, pl.Enum(self.known.names), None)


def bind_classes(
    table: Table, options: Mapping[str, Any], where: Role | None
) -> tuple[ManyClasses, Role, tuple[Role, ...]]:
    """The classes, the label, and each model's scores or hard predictions."""
    names = named_classes(options["classes"])
    is_named = names is not None
    top_class = bool(options["top_class"])
    separator = _tag_separator(options)
    scores = split_columns(table, options["score"])
    predicted = split_columns(table, options["predicted"])

    if is_class_pattern(options["label"]):
        names = names or _classes_of_label_pattern(table, options["label"], [*scores, *predicted])
        label = _bind_label_pattern(table, options["label"], names)
    else:
        label = _bind_label_column(table, options["label"])
    label = _split_into_tags(table, label, separator, names)
    if options["one_hot"] and not _has_several_marks(label):
        raise ArgumentError(
            f"{spell('--one-hot')} is for a label with a 0 or 1 for each class, as in "
            f"{spell_quoted('--label', 'y_{class}')}."
        )
    multilabel = _has_several_marks(label) and not options["one_hot"]

    named_scores = _named_scores(table, scores, predicted, where)
    if named_scores:
        predicted = []
    _check_options(options, scores, predicted, multilabel=multilabel)
    forms: Sequence[_Form] = named_scores
    if predicted:
        forms = [
            _predicted_form(table, column, separator, names, multilabel=multilabel) for column in predicted
        ]
    elif not named_scores:
        columns = scores or [_usual_scores(table)]
        forms = [_score_form(table, column, label, names, where) for column in columns]
    is_by_position = not predicted and any(_is_by_position(table, form) for form in forms)
    if names is None:
        names = _all_classes(table, label, forms, where, is_by_position=is_by_position)
        if predicted:
            _check_shared(table, label, forms, options["model"])
    models = _bind_models(table, forms, names, label, multilabel=multilabel)

    unlisted = () if multilabel else _unlisted_columns(table, forms, names, [label, *models], where)
    if not multilabel and any(name.lower() in MISSING for name in names):  # Such as NA, for North America.
        label = _with_every_word(label)
        models = [_with_every_word(role) for role in models]
    many = ManyClasses(
        ClassList(tuple(names)),
        multilabel,
        top_class,
        is_by_position=is_by_position,
        is_named=is_named,
        has_text_labels=is_by_position and not is_named and _is_text(table, label),
        has_names_beside=any(map(has_names_beside, models)),
        unlisted=unlisted,
    )
    if scores and predicted:
        confidence = bind_role(table, scores[0], "--score", "number")
        return replace(many, predicted=models[0]), label, (confidence,)
    return many, label, tuple(models)


def _check_options(
    options: Mapping[str, Any], scores: list[Column], predicted: list[Column], *, multilabel: bool
) -> None:
    top_class = spell("--top-class")
    if options["top_class"] and multilabel:
        raise ArgumentError(
            f"{top_class} needs one true class for each case, and these labels may have several. If they are "
            f"one-hot, give {spell('--one-hot')}."
        )
    if options["positive"] is not None and not is_class_pattern(options["label"]):
        raise ArgumentError(
            f"With {spell('--classes')}, each class is the positive one in turn. Leave "
            f"{spell('--positive')} out."
        )
    if options["top_class"] and predicted and (len(predicted) != 1 or len(scores) != 1):
        raise ArgumentError(
            f"{top_class} needs scores. Beside one {spell('--predicted')}, give its confidence as "
            f"{spell('--score')}."
        )
    if scores and predicted and not options["top_class"]:
        raise ArgumentError(
            f"Give {spell('--score')} or {spell('--predicted')}, not both. The two go together only under "
            f"{top_class}, or as a list of scores and a list of their names."
        )


def _with_every_word(role: Role) -> Role:
    """The role, with no word read as a missing value."""
    return replace(role, kind="key") if role.kind == "class" else role


# The label


def _has_several_marks(label: Role) -> bool:
    """Whether its form lets it mark any number of classes."""
    return bool(label.members) or is_list(label)


def _is_text(table: Table, label: Role) -> bool:
    """Whether it may have been text to the model too. A text file does not tell."""
    part = labelled_parts(table, label).parts[0]
    dtype = part.dtype(replace(label, kind="key", then=None))
    return getattr(dtype, "inner", dtype) in (pl.String, pl.Categorical)


def _tag_separator(options: Mapping[str, Any]) -> str | None:
    separator = options["tag_separator"]
    if separator is not None and (not isinstance(separator, str) or not separator):
        raise ArgumentError(f'{spell("--tag-separator")} is text such as ";", not {separator!r}.')
    return separator


def _split_into_tags(table: Table, role: Role, separator: str | None, names: list[str] | None) -> Role:
    """A label or a prediction under `--tag-separator`.

    Lists, and columns for each class, stay as they are.
    """
    if separator is None or role.members or is_list(role):
        return role
    return as_tags(table, role, separator, names or ())


def _bind_label_column(table: Table, column: Column) -> Role:
    """One column, which holds a class or a list of tags. The verbs that need it refuse a file without."""
    label = label_role(table, column)
    table = labelled_parts(table, label)
    if not table.parts:
        return label
    return as_lists(table, label) or checked_role(table, label)


def _bind_label_pattern(table: Table, text: str, names: list[str]) -> Role:
    label = Pattern.of(table, text, "--label").role(names, "class")
    members = [from_labels(table, member) for member in label.members]
    return checked_members(table, together(label.name, members))


def _classes_of_label_pattern(table: Table, text: str, scores: list[Column]) -> list[str]:
    """Those that have a label column, in the table's order. `y_{class}` must not take in `y_hat_{class}`."""
    pattern = Pattern.of(table, text, "--label")
    score_patterns = [Pattern.of(table, str(score), "--score") for score in scores if is_class_pattern(score)]
    names = pattern.classes()
    score_columns = {score.column_of(name) for score in score_patterns for name in names}
    names = [name for name in names if pattern.column_of(name) not in score_columns]
    if pattern.fits_any_column:  # Then only the scores tell.
        if not score_patterns:
            raise ArgumentError(
                f"With {spell_quoted('--label', PLACE)}, name the classes in {spell('--classes')}."
            )
        names = [name for name in names if score_patterns[0].column_of(name)]
    check_class_count(len(names), f"{spell_quoted('--label', text)} has")
    return names


# The models


def _usual_scores(table: Table) -> str:
    """A list in the column `score`, or else the columns that are named as the classes."""
    return "score" if table.has("score") and list_role(table, "score", "--score") else PLACE


def _form(table: Table, column: Column, option: str) -> _Form:
    lists = list_role(table, column, option)
    if lists is not None:
        return lists
    if is_class_pattern(column):
        return Pattern.of(table, str(column), option)
    return bind_role(table, column, option, "class" if option == "--predicted" else "number")


def _score_form(
    table: Table, column: Column, label: Role, names: list[str] | None, where: Role | None
) -> _Form:
    form = _form(table, column, "--score")
    if isinstance(form, Role) and is_list_of_numbers(table, form):
        name_list = names_beside(table, form, label, names, where)
        if name_list is not None:
            return with_names(table, form, name_list)
    return form


def _predicted_form(
    table: Table, column: Column, separator: str | None, names: list[str] | None, *, multilabel: bool
) -> _Form:
    """A list holds tags where a case can have several labels, and otherwise ranked guesses."""
    form = _form(table, column, "--predicted")
    if isinstance(form, Pattern):
        return form
    if multilabel:
        return _split_into_tags(table, form, separator, names)
    return as_guesses(table, form) if is_list(form) else form


def _named_scores(
    table: Table, scores: list[Column], predicted: list[Column], where: Role | None
) -> list[Role]:
    """A role for each model, if each list in `--score` has one in `--predicted` to name its items."""
    if len(scores) != len(predicted):
        return []
    models = []
    for score_column, name_column in zip(scores, predicted, strict=True):
        score_list = list_role(table, score_column, "--score")
        name_list = list_role(table, name_column, "--predicted")
        if score_list is None or name_list is None or not is_list_of_numbers(table, score_list):
            return []
        refuse_guesses_as_names(table, score_list, name_list, where)
        models.append(with_names(table, score_list, name_list))
    return models


def _check_shared(table: Table, label: Role, forms: Sequence[_Form], model: Column | None) -> None:
    """Hard predictions must name some class of the truth, in each model."""
    model_role = bind_model(table, model, wide=len(forms) > 1)
    for form in forms:
        if isinstance(form, Role):
            refuse_unshared(labelled_parts(table, label), label, form, model_role)


def _is_by_position(table: Table, form: _Form) -> bool:
    return isinstance(form, Role) and is_positional(table.parts[0].dtype(form))


def _all_classes(
    table: Table, label: Role, forms: Sequence[_Form], where: Role | None, *, is_by_position: bool
) -> list[str]:
    """The label's own values, and any other class that the models know."""
    labelled = labelled_parts(table, label)
    if not labelled.parts:
        raise ArgumentError(
            f"{table.name} has no labels to take {spell('--classes', 'all')} from. Name the classes."
        )
    first = forms[0]
    predicted = [form for form in forms if isinstance(form, Role) and form.option == "--predicted"]
    if not _has_several_marks(label):  # A class that is only ever a later guess is in no cell of the matrix.
        predicted = [first_guess(role) if is_list(role) else role for role in predicted]
    names = classes_in_rows(
        labelled, [label, *predicted], where, first if isinstance(first, Pattern) else None
    )
    if _has_several_marks(label) and {canonical(name) for name in names} <= {"0", "1"}:
        raise ArgumentError(
            f'The lists in "{label.name}" hold only 0 and 1. If that is one for each class, name the classes '
            f"in their order, as in {spell('--classes', 'a,b,c')}."
        )
    if predicted or isinstance(first, Pattern):
        return names

    if first.kind == "number":  # A plain column for each class.
        scored = ClassList(tuple(str(place) for place in range(len(forms))))
    else:
        scored = ClassList(tuple(classes_in_lists(table, first, where)))
    if not is_by_position:
        refuse_if_apart(label, set(names), f'"{first.name}"', set(scored.names))
        return in_order([*scored.names, *(name for name in names if scored.place(name) < 0)])
    # Numbers from 0 are positions, as Spark's StringIndexer and any argmax give them.
    if min(scored.place(name) for name in names) != 0:
        raise ArgumentError(
            f'Only its order tells which class each score in "{first.name}" belongs to, so '
            f"{spell('--classes', 'all')} will not do. Name the classes in that order. There are "
            f"{len(scored):,} scores, and the labels have: {listing(names)}."
        )
    check_class_count(len(scored), f"{spell_quoted('--score', first.name)} has")
    return list(scored.names)


def _bind_models(
    table: Table, forms: Sequence[_Form], names: list[str], label: Role, *, multilabel: bool
) -> list[Role]:
    """A role for each model. Plain columns of scores make one model, with a column for each class."""
    plain = [form for form in forms if isinstance(form, Role) and form.kind in ("number", "class")]
    if plain and (multilabel or plain[0].kind == "number"):
        if len(plain) != len(forms) or len(plain) != len(names):
            raise ArgumentError(
                f"{spell_quoted(plain[0].option, plain[0].name)} is one value for each row, and "
                f"{len(names):,} classes need one each. {advice_on_scores(table, names, label)}"
            )
        return [together(listing((role.name for role in plain), 3), plain)]
    return [form if isinstance(form, Role) else _bind_pattern(table, form, names, label) for form in forms]


def _bind_pattern(table: Table, pattern: Pattern, names: list[str], label: Role) -> Role:
    is_hard = pattern.template.option == "--predicted"
    if is_hard and not _has_several_marks(label):
        raise ArgumentError(
            f"Where a case has one true class, {spell('--predicted')} is the one column of its class."
        )
    absent = [name for name in names if pattern.column_of(name) is None]
    if not absent:
        return checked_members(table, pattern.role(names, "class" if is_hard else "number"))
    if len(absent) == len(names):
        advice = advice_on_scores(table, names, label)
    else:
        advice = (
            f"If that is no class, name the others in {spell('--classes')} and leave its rows out with "
            f"{spell('--where')}."
        )
    columns = listing((f'"{pattern.column.replace(PLACE, name)}"' for name in absent), 5)
    raise ArgumentError(
        f"{table.name} has no column {columns}, for the scores of {listing(absent, 5)}. "
        f"It has: {listing(table.parts[0].schema, most=40)}. {advice}"
    )


def _unlisted_columns(
    table: Table, forms: Sequence[_Form], names: list[str], roles: list[Role], where: Role | None
) -> tuple[str, ...]:
    """The columns that fit a pattern of scores, or the fields of a struct of them, and are not in use."""
    part = table.parts[0]
    used_columns = {find_column(part.schema, name) for role in roles for name in role.needs()}
    known = ClassList(tuple(names))
    unlisted = []
    for form in forms:
        if isinstance(form, Pattern):
            columns = [form.column_of(name) for name in unlisted_classes(form, table, names, where)]
            unlisted += [column for column in columns if column and column not in used_columns]
            continue
        dtype = part.dtype(form)
        if isinstance(dtype, pl.Struct) and not is_positional(dtype):
            fields = [field.name for field in dtype.fields if field.dtype.is_float()]
            unlisted += [f"{form.name}.{field}" for field in fields if known.place(field) < 0]
    return tuple(unlisted)


# Stored counts


def stored_classes(table: Table, options: Mapping[str, Any], stored: Description) -> ManyClasses | None:
    """Stored counts fix the classes. `--classes` may repeat them, in any order."""
    top_class = spell("--top-class")
    if options["top_class"] and not stored.top_class:
        raise ArgumentError(f"{table.name} was counted without {top_class}. Changing that needs the rows.")
    if stored.top_class:
        if options["classes"] is not None and not options["top_class"]:
            raise ArgumentError(
                f"{table.name} was counted with {top_class}, and holds only whether that class was right. "
                f"Add {top_class}, or give the rows."
            )
        return ManyClasses(ClassList(()), multilabel=False, top_class=True)
    if stored.classes is None:
        if options["classes"] is not None:
            raise ArgumentError(
                f"{table.name} was counted without {spell('--classes')}. Changing that needs the rows."
            )
        return None
    counted = ClassList(tuple(stored.classes))
    names = None if options["classes"] is None else named_classes(options["classes"])
    places = [counted.place(name) for name in names or counted.names]
    if sorted(places) != list(range(len(counted))):
        raise ArgumentError(f"{table.name} was counted with {flag_for(counted.names)}. Others need the rows.")
    # The counts do not record how their classes were given, but `all` would have sorted them.
    is_named = names is not None or list(counted.names) != in_order(counted.names)
    known = ClassList(tuple(counted.names[place] for place in places))
    return ManyClasses(known, stored.multilabel, is_named=is_named)
