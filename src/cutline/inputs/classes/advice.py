"""For messages: the options with which a table's many classes can be read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from cutline.errors import ArgumentError, CutlineError
from cutline.inputs.classes.columns import PLACE, Pattern, as_listed, is_class_pattern, is_in_order
from cutline.inputs.classes.names import flag_for, values_in
from cutline.inputs.roles import from_labels, parse_role
from cutline.sources.classes import canonical
from cutline.sources.parts import Role, Table, find_column
from cutline.wording import shell_text

PREDICTED_NAMES = ("prediction_label", "predicted_label", "predicted", "prediction", "pred", "label")
_MORE_PREDICTED = ("predict", ".pred_class", "y_pred")
_MOST_SPELLED, _SEEN_CHUNKS = 12, 4


def _pattern(table: Table, names: Sequence[str], besides: Sequence[str] = ()) -> Pattern | None:
    """The one by which every class has a column of numbers."""
    schema, wanted = table.parts[0].schema, names[-1].casefold()
    for column in schema:
        at = column.casefold().rfind(wanted)
        text = column[:at] + PLACE + column[at + len(wanted) :]
        if at >= 0 and schema[column].is_numeric() and column not in besides:
            pattern = Pattern(Role("--score", text, text, "number"), table)
            if all(map(pattern.column_of, names)):
                return pattern
    return None


def _listed(table: Table, besides: Sequence[str]) -> Role | None:
    """The column of lists that most likely holds the scores. Spark writes the probabilities last."""
    roles = [Role("--score", name, name, "number") for name in table.parts[0].schema if name not in besides]
    fitting = (role for role in reversed(roles) if not table.parts[0].schema[role.name].is_numeric())
    found = filter(None, (as_listed(table, role) for role in fitting))
    return next((role for role in found if "Float" in str(table.parts[0].dtype(role))), None)


def _predicted(table: Table, besides: Sequence[str]) -> str | None:
    found = (find_column(table.parts[0].schema, name) for name in (*PREDICTED_NAMES, *_MORE_PREDICTED))
    return next((name for name in found if name and name not in besides and name != "label"), None)


def _flag(option: str, value: str) -> str:
    return f"{option} {shell_text(value)}"


def ways_to_score(table: Table, names: Sequence[str], label: Role) -> str:
    """A sentence on where this table has its scores, or else on where it could have them."""
    if pattern := _pattern(table, names):
        return (
            "Leave --score out." if pattern.column == PLACE else f"Give {_flag('--score', pattern.column)}."
        )
    if listed := _listed(table, label.needs()):
        return f"Give {_flag('--score', listed.name)}."
    return (
        f'Give a pattern such as --score "p_{PLACE}", a column of lists, or hard predictions as '
        f"{_flag('--predicted', _predicted(table, ()) or 'predicted')}."
    )


def call_for(table: Table, label: Role, values: Sequence[str], predicted: Sequence[Role] = ()) -> str | None:
    """The flags that read a label with these values as many classes. None if the table shows no way."""
    flags = [] if label.name == "label" else [_flag("--label", label.typed or label.name)]
    own = label.needs()
    if predicted:
        flags += [*(_flag("--predicted", role.typed or role.name) for role in predicted), "--classes all"]
    elif pattern := _pattern(table, values, own):
        places = {name: place for place, name in enumerate(table.parts[0].schema)}
        ordered = sorted(values, key=lambda name: places[pattern.column_of(name) or ""])
        is_spelled = pattern.column == PLACE and len(values) <= _MOST_SPELLED
        flags.append(flag_for(ordered) if is_spelled else "--classes all")
        flags += [_flag("--score", pattern.column)] * (pattern.column != PLACE)
    elif listed := _listed(table, own):
        is_named = is_in_order(table.parts[0].dtype(listed)) and canonical(values[0]) != "0"
        flags += [_flag("--score", listed.name), flag_for(values) if is_named else "--classes all"]
        flags += ["(the classes in the order of the list)"] * is_named
    elif column := _predicted(table, own):
        flags += [_flag("--predicted", column), "--classes all"]
    else:
        return None
    return " ".join(flags)


@contextmanager
def advising_on_classes(table: Table, given: Mapping[str, Any]) -> Iterator[None]:
    """Where two-class options do not fit because there are many classes, the error says what would."""
    try:
        yield
    except ArgumentError as error:
        if any(
            is_class_pattern(item) for name in ("label", "score", "predicted") for item in _items(given[name])
        ):
            raise ArgumentError(f"A pattern with {PLACE} needs --classes, such as --classes all.") from None
        call = None
        with suppress(CutlineError):
            label = from_labels(table, parse_role(table, given["label"], "--label", "class"))
            tags = as_listed(table, label)
            values = values_in(table, [tags or label], None, _SEEN_CHUNKS)
            call = call_for(table, label, values) if len(values) > (0 if tags else 2) else None
        if call is None:
            raise
        raise ArgumentError(f"{error.args[0]} The label has many classes, so give {call}.") from None


def _items(given: object) -> Sequence[object]:
    return given if isinstance(given, list | tuple) else [given]
