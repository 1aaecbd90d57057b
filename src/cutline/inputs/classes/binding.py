"""`--classes`, with the label and the scores that go with it, bound to one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from cutline.columns import CLASS
from cutline.errors import ArgumentError, listing
from cutline.expressions import Column, as_list, split_commas
from cutline.inputs.absent_labels import label_role, labelled_parts
from cutline.inputs.classes.advice import ways_to_score
from cutline.inputs.classes.columns import (
    PLACE,
    Pattern,
    as_listed,
    as_pairs,
    check_members,
    is_class_pattern,
    is_in_order,
    listed_role,
    together,
)
from cutline.inputs.classes.names import (
    are_numbers,
    check_number,
    flag_for,
    found_classes,
    in_order,
    named_classes,
    unlisted_classes,
)
from cutline.inputs.keys import Key
from cutline.inputs.roles import bind_role, checked_role, from_labels
from cutline.sources.classes import ClassList, canonical
from cutline.sources.parts import Role, Table, chunks_of, find_column
from cutline.sources.text.numbers import MISSING
from cutline.stored.format import Description


@dataclass(frozen=True)
class ManyClasses:
    """The classes, and what kind of problem they make."""

    known: ClassList
    multilabel: bool  # Whether a case can have any number of them.
    top_class: bool = False
    predicted: Role | None = None  # Under `top_class`: the class, where the score is only its confidence.
    is_by_position: bool = False  # Whether only the order of the names ties them to the scores.
    is_named: bool = False  # Whether the user listed the classes.
    # Columns or fields that look like the scores of further classes. A pass refuses them if they can be.
    unlisted: tuple[str, ...] = ()

    @property
    def is_ordered(self) -> bool:
        """Whether the order of the classes means anything."""
        return self.is_named or are_numbers(self.known.names)

    @property
    def to_one_score(self) -> str:
        """The way out, for what takes one score."""
        alone = "set one class against the rest with --label and --score, and leave --classes out."
        return (
            f"With many labels, {alone}"
            if self.multilabel
            else f"With many classes, add --top-class. Or {alone}"
        )

    @cached_property
    def key(self) -> Key:
        """An enum, so that results keep the order of the classes."""
        return Key(CLASS, pl.Enum(self.known.names), None)


def bind_classes(
    table: Table, given: Mapping[str, Any], where: Role | None
) -> tuple[ManyClasses, Role, tuple[Role, ...]]:
    """The classes, the label, and each model's scores or hard predictions."""
    names, top_class = named_classes(given["classes"]), bool(given["top_class"])
    scores, predicted = _split(table, given["score"]), _split(table, given["predicted"])
    label = _bind_label(table, given["label"], names, [*scores, *predicted], may_lack=top_class)
    multilabel = _is_multilabel(label)
    _check_options(given, scores, predicted, multilabel=multilabel)
    option, asked = ("--predicted", predicted) if predicted else ("--score", scores)
    if not asked:
        asked = ["score" if table.has("score") and listed_role(table, "score", option) else PLACE]
    forms = [_form(table, item, option) for item in asked]
    if label.members:
        names = names or _pattern_classes(table, given["label"], [*scores, *predicted])
    is_by_position = option == "--score" and any(_is_by_position(table, form) for form in forms)
    if names is None:
        names = _all(table, label, forms, where, is_by_position=is_by_position)
    roles = _models(table, forms, names, label)
    unlisted = [] if multilabel else _unlisted(table, forms, names, [label, *roles], where)
    if not multilabel and any(name.lower() in MISSING for name in names):  # Such as NA, for North America.
        label, *roles = (replace(r, kind="key") if r.kind == "class" else r for r in (label, *roles))
    many = ManyClasses(
        ClassList(tuple(names)),
        multilabel,
        top_class,
        is_by_position=is_by_position,
        is_named=named_classes(given["classes"]) is not None,
        unlisted=tuple(unlisted),
    )
    if scores and predicted:
        return replace(many, predicted=roles[0]), label, (bind_role(table, scores[0], "--score", "number"),)
    return many, label, tuple(roles)


def _unlisted(
    table: Table, forms: Sequence[Pattern | Role], names: list[str], roles: list[Role], where: Role | None
) -> list[str]:
    """The columns that fit a pattern of scores, or the fields of a struct of them, and are not in use."""
    used = {find_column(table.parts[0].schema, name) for role in roles for name in role.needs()}
    known, found = ClassList(tuple(names)), list[str]()
    for form in forms:
        if isinstance(form, Pattern):
            columns = map(form.column_of, unlisted_classes(table, form, names, where))
            found += [column for column in columns if column and column not in used]
        elif isinstance(dtype := table.parts[0].dtype(form), pl.Struct) and not is_in_order(dtype):
            fields = [field.name for field in dtype.fields if field.dtype.is_float()]
            found += [f"{form.name}.{field}" for field in fields if known.place(field) < 0]
    return found


def _split(table: Table, asked: Any) -> list[Column]:
    items = as_list(asked)
    return [p for i in items for p in (split_commas(i) if isinstance(i, str) and not table.has(i) else [i])]


def _check_options(
    given: Mapping[str, Any], scores: list[Column], predicted: list[Column], *, multilabel: bool
) -> None:
    if given["top_class"] and multilabel:
        raise ArgumentError("--top-class needs one true class for each case, and these labels have several.")
    if given["positive"] is not None and not is_class_pattern(given["label"]):
        raise ArgumentError("With --classes, each class is the positive one in turn. Leave --positive out.")
    if given["top_class"] and predicted and (len(predicted), len(scores)) != (1, 1):
        raise ArgumentError(
            "--top-class needs scores. Beside one --predicted, give its confidence as --score."
        )
    if scores and predicted and not given["top_class"]:
        raise ArgumentError("Give --score or --predicted, not both. Only --top-class takes the two.")


def _bind_label(
    table: Table, asked: Column, names: list[str] | None, scores: list[Column], *, may_lack: bool
) -> Role:
    if not is_class_pattern(asked):
        role = label_role(table, asked)
        if may_lack and not (table := labelled_parts(table, role)).parts:
            return role
        return as_listed(table, role) or checked_role(table, role)
    role = Pattern.of(table, str(asked), "--label").role(
        names or _pattern_classes(table, asked, scores), "class"
    )
    return check_members(table, together(role.name, (from_labels(table, each) for each in role.members)))


def _pattern_classes(table: Table, label: Column, scores: list[Column]) -> list[str]:
    """Those that have a label column, in the table's order. `y_{class}` must not take in `y_hat_{class}`."""
    pattern = Pattern.of(table, str(label), "--label")
    others = [Pattern.of(table, str(item), "--score") for item in scores if is_class_pattern(item)]
    names = pattern.fitting(table)
    taken = {other.column_of(name) for other in others for name in names}
    names = [name for name in names if pattern.column_of(name) not in taken]
    if pattern.column == PLACE:  # Any column fits, so only the scores tell.
        if not others:
            raise ArgumentError(f'With --label "{PLACE}", name the classes in --classes.')
        names = [name for name in names if others[0].column_of(name)]
    check_number(len(names), f'--label "{label}" has')
    return names


def _form(table: Table, asked: Column, option: str) -> Pattern | Role:
    """A pattern, a column of lists, or else a plain column."""
    if listed := listed_role(table, asked, option):
        return listed
    if is_class_pattern(asked):
        return Pattern.of(table, str(asked), option)
    return bind_role(table, asked, option, "class" if option == "--predicted" else "number")


def _is_by_position(table: Table, form: Pattern | Role) -> bool:
    return isinstance(form, Role) and is_in_order(table.parts[0].dtype(form))


def _all(
    table: Table, label: Role, forms: Sequence[Pattern | Role], where: Role | None, *, is_by_position: bool
) -> list[str]:
    """The label's own values, and any other class that the models know."""
    first = forms[0]
    hard = [form for form in forms if isinstance(form, Role) and form.option == "--predicted"]
    if not (labelled := labelled_parts(table, label)).parts:
        raise ArgumentError(f"{table.name} has no labels to take --classes all from. Name the classes.")
    names = found_classes(labelled, [label, *hard], where, first if isinstance(first, Pattern) else None)
    if _is_multilabel(label) and set(map(canonical, names)) <= {"0", "1"}:
        raise ArgumentError(
            f'The lists in "{label.name}" hold only 0 and 1. If that is one for each class, name the classes '
            "in their order, as in --classes a,b,c."
        )
    if hard or isinstance(first, Pattern):
        return names
    own = _classes_in(table, first, where) if first.kind != "number" else list(map(str, range(len(forms))))
    if not is_by_position:
        known = ClassList(tuple(own))
        return in_order([*own, *(name for name in names if known.place(name) < 0)])
    # Numbers from 0 are positions, as Spark's StringIndexer and any argmax give them.
    if min(map(ClassList(tuple(own)).place, names)) != 0:
        raise ArgumentError(
            f'Only its order tells which class each score in "{first.name}" belongs to, so --classes all '
            f"will not do. Name the classes in that order. There are {len(own):,} scores, and the labels "
            f"have: {listing(names)}."
        )
    check_number(len(own), f'--score "{first.name}" has')
    return own


def _classes_in(table: Table, scores: Role, where: Role | None) -> list[str]:
    """The names in the first rows' structs or pairs; or the positions in their lists."""
    values = as_pairs(next(chunks_of(table, {"_": scores}, where))["_"].drop_nulls())
    if isinstance(values.dtype, pl.Struct) and not is_in_order(values.dtype):
        return values.struct.fields
    if isinstance(values.dtype, pl.Struct):
        sizes = values.struct.field("values").list.len().zip_with(
            values.struct.field("type") == 1, values.struct.unnest().get_column("size", default=values)
        )  # fmt: skip
    elif not is_in_order(values.dtype):
        pairs = values.explode().struct.unnest()
        named = next(column for column in pairs if not column.dtype.is_float())
        return named.drop_nulls().unique().cast(pl.String).to_list()
    else:
        sizes = values.arr.len() if values.dtype == pl.Array else values.list.len()
    return list(map(str, range(sizes.mode().max() or 0)))  # type: ignore[arg-type]


def _is_multilabel(label: Role) -> bool:
    return bool(label.members) or label.kind in ("natural", "text")


def _models(table: Table, forms: Sequence[Pattern | Role], names: list[str], label: Role) -> list[Role]:
    """A role for each model."""
    plain = [form for form in forms if isinstance(form, Role) and form.kind in ("number", "class")]
    if plain and (_is_multilabel(label) or plain[0].kind == "number"):
        if len(plain) != len(forms) or len(plain) != len(names):
            raise ArgumentError(
                f'{plain[0].option} "{plain[0].name}" is one value for each row, and {len(names):,} classes '
                f"need one each. {ways_to_score(table, names, label)}"
            )
        return [together(listing((role.name for role in plain), 3), plain)]
    return [form if isinstance(form, Role) else _fitted(table, form, names, label) for form in forms]


def _fitted(table: Table, pattern: Pattern, names: list[str], label: Role) -> Role:
    is_hard = pattern.template.option == "--predicted"
    if is_hard and not _is_multilabel(label):
        raise ArgumentError("Where a case has one true class, --predicted is the one column of its class.")
    if absent := [name for name in names if pattern.column_of(name) is None]:
        columns = listing((f'"{pattern.column.replace(PLACE, name)}"' for name in absent), 5)
        way = ways_to_score(table, names, label) if len(absent) == len(names) else (
            "If that is no class, name the others in --classes and leave its rows out with --where."
        )  # fmt: skip
        raise ArgumentError(
            f"{table.name} has no column {columns}, for the scores of {listing(absent, 5)}. "
            f"It has: {listing(table.parts[0].schema, most=40)}. {way}"
        )
    return check_members(table, pattern.role(names, "class" if is_hard else "number"))


def stored_classes(table: Table, given: Mapping[str, Any], stored: Description) -> ManyClasses | None:
    """Stored counts fix the classes. `--classes` may repeat them, in any order."""
    if given["top_class"] and not stored.top_class:
        raise ArgumentError(f"{table.name} was counted without --top-class. Changing that needs the rows.")
    if stored.top_class:
        if given["classes"] is not None and not given["top_class"]:
            raise ArgumentError(
                f"{table.name} was counted with --top-class, and holds only whether that class was right. "
                "Add --top-class, or give the rows."
            )
        return ManyClasses(ClassList(()), multilabel=False, top_class=True)
    if stored.classes is None:
        if given["classes"] is not None:
            raise ArgumentError(f"{table.name} was counted without --classes. Changing that needs the rows.")
        return None
    own = ClassList(tuple(stored.classes))
    asked = None if given["classes"] is None else named_classes(given["classes"])
    places = list(map(own.place, asked or own.names))
    if sorted(places) != list(range(len(own))):
        raise ArgumentError(f"{table.name} was counted with {flag_for(own.names)}. Others need the rows.")
    in_asked_order = ClassList(tuple(own.names[place] for place in places))
    # The counts do not record how their classes were given, but `all` would have sorted them.
    is_named = asked is not None or list(own.names) != in_order(own.names)
    return ManyClasses(in_asked_order, stored.multilabel, is_named=is_named)
