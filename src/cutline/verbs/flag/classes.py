"""A choice for many classes, as choices for one score each: that of each class, or that of the top one."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from cutline.columns import CLASS
from cutline.engine.reading.class_column import ClassColumn
from cutline.errors import ArgumentError, DataError, listing
from cutline.expressions import parse, split_commas
from cutline.expressions.lists import is_vector
from cutline.expressions.terms import COLUMN
from cutline.inputs.adopting import classes_of, column_in
from cutline.inputs.class_columns import PLACE, is_class_pattern
from cutline.policies.grids import as_printed
from cutline.policies.parsing import Choice
from cutline.policies.policy import NAMED_SCORES, TOP_SCORE, with_scale
from cutline.sources.classes import ClassList
from cutline.sources.roles import Role, find_column
from cutline.spelling import spell

_OPTIONS_OF_CLASSES = ("top_class", "one_hot", "predicted", "tag_separator", "positive")


def recorded_score(choice: Choice, given: str | None) -> tuple[Choice, str]:
    """The choice for the model whose scores these are, and their text."""
    scores = choice.settings.scores
    if not scores:  # As the first releases recorded it.
        name = (choice.policy.score or "score").removeprefix(NAMED_SCORES).removeprefix(TOP_SCORE)
        return choice, given or name
    if None in scores:
        return choice, given or column_in(choice, scores[None], "--score")
    model = given or (next(iter(scores)) if len(scores) == 1 else None)
    if model is None:
        raise ArgumentError(
            f"{choice} is for the models {listing(scores)}. Name one with {spell('--score')}."
        )
    if model not in scores:
        return choice, model
    table = choice.policy.table.filter(pl.col("model") == model).drop("model")
    return replace(choice, policy=replace(choice.policy, table=table)), column_in(
        choice, scores[model], "--score"
    )


def has_names_beside(choice: Choice) -> bool:
    """Whether a second list says which class each score is for."""
    is_top_class = "top_class" in choice.settings.options
    has_second_list = "predicted" in choice.settings.options and not is_confidence(choice)
    return has_second_list or (not is_top_class and (choice.policy.score or "").startswith(NAMED_SCORES))


def is_confidence(choice: Choice) -> bool:
    """Whether its score is that of the predicted class already."""
    settings = choice.settings
    is_one_number = not any(dtype.is_nested() for dtype in settings.types.values())
    return "top_class" in settings.options and "predicted" in settings.options and is_one_number


def class_scores(choice: Choice, text: str, types: Mapping[str, pl.DataType]) -> list[str] | None:
    """The SQL for each class's score, or None where only the values can tell which score is whose."""
    from cutline.expressions.queries import identifier

    classes = classes_of(choice)
    if is_class_pattern(text):
        if _is_plain_pattern(text, classes, types):
            return [identifier(text.replace(PLACE, name)) for name in classes]
        if not all(re.fullmatch(r"\w+", name) for name in classes):
            return None
        return [text.replace(PLACE, name) for name in classes]

    check_has_all_classes(choice)
    name = find_column(types, text.strip('"'))
    if name is None:
        pieces = split_commas(text)
        return pieces if len(pieces) == len(classes) else None
    dtype = types[name]
    column = identifier(name)
    if has_names_beside(choice):
        return None
    if isinstance(dtype, pl.Struct) and not is_vector(dtype):
        fields = {ClassList(tuple(classes)).place(field.name): field.name for field in dtype.fields}
        if fields.keys() >= set(range(len(classes))):
            return [f"{column}.{identifier(fields[place])}" for place in range(len(classes))]
    if isinstance(dtype, pl.Array) and dtype.inner.is_numeric() and dtype.size == len(classes):
        return [f"{column}[{place + 1}]" for place in range(len(classes))]
    if isinstance(dtype, pl.List) and dtype.inner.is_numeric():
        fits = f"array_length({column}) = {len(classes)}"
        return [f"CASE WHEN {fits} THEN {column}[{place + 1}] END" for place in range(len(classes))]
    return None


def check_has_all_classes(choice: Choice) -> None:
    numbers = choice.policy.classes
    if numbers is not None and set(numbers.values()) != set(range(1, len(numbers) + 1)):
        raise ArgumentError("The choice has lost some of its classes, so it does not fit a list of scores.")


def _is_plain_pattern(text: str, classes: Sequence[str], types: Mapping[str, pl.DataType]) -> bool:
    """Whether it gives the names of columns, and not an expression over such."""
    if find_column(types, text.replace(PLACE, classes[0])):
        return True
    with suppress(ArgumentError):
        term = parse(text.replace(PLACE, "name"), "--score")
        is_name_with_dot = term.operator == "field" and not find_column(types, term.columns[0])
        return (term.operator == COLUMN and '"' not in text) or is_name_with_dot
    return True


def top_score(scores: Sequence[str]) -> str:
    """The highest of these, which a row that lacks one of them does not have."""
    has_all = " AND ".join(f"({score}) IS NOT NULL" for score in scores)
    return f"CASE WHEN {has_all} THEN greatest({', '.join(scores)}) END AS top_score"


def for_one_score(choice: Choice, score: str, class_name: str | None = None) -> Choice:
    """The choice as one for two classes: with one class's thresholds, or with the class as a plain key."""
    table = choice.policy.table
    if class_name is not None:
        table = table.filter(pl.col(CLASS) == class_name).drop(CLASS)
    settings = choice.settings
    options = {name: text for name, text in settings.options.items() if name not in _OPTIONS_OF_CLASSES}
    return Choice(
        replace(choice.policy, table=table, classes=None, score=with_scale("", settings.scale)),
        replace(settings, scores={None: score}, options=options, classes=()),
    )


def choices_by_class(choice: Choice, scores: Sequence[str]) -> dict[str | None, Choice]:
    """From the SQL for each class's score. Under `--top-class` there is one choice, with no class."""
    if choice.policy.classes is None:
        return {None: for_one_score(choice, top_score(scores))}
    pairs = zip(classes_of(choice), scores, strict=True)
    return {name: for_one_score(choice, score, name) for name, score in pairs}


def scores_in(nested: pl.Series, classes: Sequence[str]) -> pl.DataFrame:
    """A column for each class, from lists, structs or maps of their scores."""
    if nested.is_empty():
        return pl.DataFrame(schema=dict.fromkeys(classes, pl.Float64))
    lists = ClassColumn(ClassList(tuple(classes)), Role("--score", "score", "score", "natural"))
    scores = lists.scores(nested.to_arrow())
    if lists.lengths:
        length = next(iter(lists.lengths))
        raise DataError(f"A row has a list of {length} scores, and there are {len(classes)} classes.")
    return pl.DataFrame(dict(zip(classes, map(as_printed, scores), strict=True)))
