"""A saved choice supplies the options that were left out, and refuses those that contradict it.

The score and the label may be given anew, to say where they are now. So may any other column that the rows no
longer have under its old name.
"""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn

from cutline.columns import CELLS, MARKER, NO_LABEL_COLUMN
from cutline.errors import ArgumentError, listing, shortened
from cutline.expressions import Column, as_list
from cutline.expressions.terms import term_of
from cutline.inputs.class_columns import is_class_pattern, named_classes
from cutline.inputs.roles import parse_role
from cutline.observer import current_observer
from cutline.policies.parsing import Choice
from cutline.policies.recalibration import read_recalibration
from cutline.policies.savings import EXPECTED_SAVING
from cutline.policies.settings import COSTS, NOT_STORED, PREFIX, is_stored
from cutline.sources.classes import canonical
from cutline.sources.parts import Table
from cutline.spelling import flag_of, spell, spell_quoted
from cutline.stored.merging import describe

_USUAL_LABEL = "label"


def for_opening(options: Mapping[str, Any], choice: Choice | None) -> dict[str, Any]:
    """With the choice's columns where none is given, as far as opening the files depends on them."""
    if choice is None:
        return dict(options)
    recorded = choice.settings.options
    label = recorded.get("label", _USUAL_LABEL)
    likely = {
        "label": label if is_stored(label) else _USUAL_LABEL,
        "score": list(choice.settings.scores.values()),
        "classes": classes_of(choice) or None,
        "tag_separator": _tag_separator(choice),
    }
    return {**options, **{name: value for name, value in likely.items() if options.get(name) is None}}


def adopted(options: Mapping[str, Any], choice: Choice, table: Table) -> dict[str, Any]:
    """The options of `Predictions` under the choice. Its keys are left to `inputs/fitting.py`."""
    completed = dict(options)
    if options["rule"] is not None:
        choice.policy.check_rule(options["rule"])
    if table.has(MARKER):  # Counts have their own columns, which cannot be changed.
        _check_counts(choice, table)
        if options["label"] is None:
            completed["label"] = _USUAL_LABEL
    else:
        completed["rule"] = options["rule"] or choice.policy.rule
        completed |= _scores(options, choice, table)
        completed |= _classes(options, choice)
        completed |= _label(options, choice)
        completed |= _model(options, choice, table)
        completed |= _adjustments(options, choice)
    return completed | _costs(options, choice, table)


def refuse_contradiction(choice: Choice, made: str, given: str) -> NoReturn:
    """`made` says how the choice was made, and `given` is the option that says otherwise."""
    raise ArgumentError(
        f"{choice} was chosen {made}, which {given} contradicts. Leave that option out, or choose again."
    )


def column_in(choice: Choice, text: str, flag: str) -> str:
    """A recorded column or expression, ready to be given to its option."""
    if not is_stored(text):
        name = text.removeprefix(NOT_STORED)
        raise ArgumentError(
            f'{choice} was chosen with a Polars expression for "{name}", which a choice cannot store. Give '
            f"it again with {spell(flag)}. A choice does store SQL."
        )
    if text in choice.settings.types and not text.isidentifier():
        from cutline.expressions.queries import identifier

        return identifier(text)  # So that the column `a-b` is never taken for a difference.
    return text


def has_columns(table: Table, text: str) -> bool:
    """Whether the table has all that a recorded column or expression reads."""
    with suppress(ArgumentError):
        return is_stored(text) and all(map(table.has, parse_role(table, text, "--by", "key").needs()))
    return False


def is_same_column(table: Table, text: str, given: Column) -> bool:
    """Whether the two differ at most in spacing, in the letter case of names, or in an alias."""
    if not is_stored(text):
        return False
    sources = [parse_role(table, column, "--by", "key").source for column in (text, given)]
    if not isinstance(given, str) and not given.meta.is_column():
        sources[1] = term_of(given)
    first, second = map(_parts_of, sources)
    return first == second


def _parts_of(source: Any) -> list[object]:
    if isinstance(source, str):
        return [source.strip().casefold()]
    parts: list[object] = []
    for term in source.bare.walk():
        if term.operator == "column":
            parts.append(term.value.casefold())
        else:
            parts.append((term.operator, term.value, str(term.template) if term.operator == "call" else ""))
    return parts


def classes_of(choice: Choice) -> list[str]:
    """Those of a choice for many classes, in the order of their scores."""
    numbers = choice.policy.classes
    if numbers is None:
        return list(choice.settings.classes)
    return sorted(numbers, key=lambda name: numbers[name] or math.inf)


def _scores(options: Mapping[str, Any], choice: Choice, table: Table) -> dict[str, Any]:
    recorded = choice.settings.scores
    given = as_list(options["score"])
    if not recorded or (options["predicted"] is not None and not classes_of(choice)):
        return {}
    if not given:
        texts = [column_in(choice, text, "--score") for text in recorded.values()]
        _check_present(choice, table, list(recorded.values()))
        return {"score": texts}
    if None in recorded:
        if choice.settings.is_whole and len(given) == 1 and not classes_of(choice):
            _warn_of_other_score(choice, table, recorded[None], given[0])
        return {}
    # A model's name stands for its expression.
    return {
        "score": [
            column_in(choice, recorded[name], "--score")
            if isinstance(name, str) and name in recorded and not table.has(name)
            else name
            for name in given
        ]
    }


def _check_present(choice: Choice, table: Table, scores: list[str]) -> None:
    absent = [text for text in scores if not has_columns(table, text)]
    if absent and not classes_of(choice):
        raise ArgumentError(
            f'{choice} was chosen for the score "{shortened(absent[0])}", which {table.name} does not have. '
            f"It has: {listing(table.parts[0].schema, most=40)}. Say where the score is now with "
            f"{spell('--score')}."
        )


def _warn_of_other_score(choice: Choice, table: Table, recorded: str, given: Column) -> None:
    """Unless the chosen score is gone, and so has only moved."""
    if has_columns(table, recorded) and not is_same_column(table, recorded, given):
        name = parse_role(table, given, "--score", "number").name
        current_observer().warn(f'{choice} was chosen for the score "{recorded}", and is used on "{name}".')


def _check_counts(choice: Choice, table: Table) -> None:
    stored = describe(table)
    settings = choice.settings
    if "rank" in settings.options:
        raise ArgumentError(f"{choice} ranks by expected saving, which needs the rows and not their counts.")
    if not settings.is_whole:
        return
    if not settings.options.get("top_class") and not stored.top_class:
        _check_positive(choice, stored.positive, f"the positive class of {table.name}", has_moved=True)
    names = stored.columns.get("score", [])
    score = settings.scores.get(None)
    if score and len(names) == 1 and not stored.classes and not stored.top_class:
        is_same = score == names[0] or (
            is_stored(score) and parse_role(table, score, "--score", "number").name == names[0]
        )
        if not is_same:
            current_observer().warn(
                f'{choice} was chosen for the score "{score}", and is used on "{names[0]}".'
            )


def _classes(options: Mapping[str, Any], choice: Choice) -> dict[str, Any]:
    if not choice.settings.is_whole:
        return {}
    recorded = choice.settings.options
    classes = classes_of(choice)
    is_top_class = "top_class" in recorded
    if options["top_class"] and choice.policy.classes is not None:
        refuse_contradiction(choice, "with a threshold for each class", spell("--top-class"))
    if not classes:
        if options["classes"] is not None:
            refuse_contradiction(choice, "for two classes", spell("--classes"))
        return {}
    given = options["classes"] and named_classes(options["classes"])
    scores = as_list(options["score"]) or list(choice.settings.scores.values())
    goes_by_order = not any(map(is_class_pattern, scores))
    if given and goes_by_order and [name for name in given if name in classes] != classes:
        refuse_contradiction(choice, f"for the classes {listing(classes)}", spell("--classes"))
    completed = {"classes": given or classes, "top_class": is_top_class}
    if "one_hot" in recorded and options["label"] is None:
        completed["one_hot"] = True
    if options["tag_separator"] is None:
        completed["tag_separator"] = _tag_separator(choice)
    if "predicted" in recorded and options["predicted"] is None:
        completed["predicted"] = column_in(choice, recorded["predicted"], "--predicted")
    return completed


def _tag_separator(choice: Choice) -> str | None:
    """It is stored in quotes, since it may be a space."""
    text = choice.settings.options.get("tag_separator")
    with suppress(ValueError):
        return text and str(json.loads(text))
    return text


def _label(options: Mapping[str, Any], choice: Choice) -> dict[str, Any]:
    recorded = choice.settings.options
    label = options["label"]
    if label is None:
        label = column_in(choice, recorded.get("label", _USUAL_LABEL), "--label")
    if options["positive"] is None:
        return {"label": label, "positive": recorded.get("positive")}
    if choice.settings.is_whole:
        has_moved = not isinstance(label, str) or label not in (recorded.get("label"), NO_LABEL_COLUMN)
        given = spell_quoted("--positive", str(options["positive"]))
        _check_positive(choice, options["positive"], given, has_moved=has_moved)
    return {"label": label}


def _check_positive(choice: Choice, positive: object, given: str, *, has_moved: bool) -> None:
    """Another column may say 1 where the choice's had a word, or the reverse."""
    recorded = choice.settings.options.get("positive", "1")
    both = {canonical(recorded), canonical("1" if positive is None else positive)}
    is_recoded = has_moved and "1" in both and both.isdisjoint({"0", "-1"})
    if len(both) > 1 and not is_recoded:
        refuse_contradiction(choice, f'for the positive class "{recorded}"', given)


def _model(options: Mapping[str, Any], choice: Choice, table: Table) -> dict[str, Any]:
    recorded = choice.settings.options.get("model")
    given = options["model"]
    if recorded is None:
        takes_columns_as_models = None not in choice.settings.scores and choice.settings.is_whole
        return {"model": ""} if takes_columns_as_models and given is None and not options["score"] else {}
    if given is None:
        is_needed = len(as_list(options["score"])) < 2 and (
            has_columns(table, recorded) or not is_stored(recorded)
        )
        return {"model": column_in(choice, recorded, "--model")} if is_needed else {}
    is_none = isinstance(given, str) and not given
    if not is_none and has_columns(table, recorded) and not is_same_column(table, recorded, given):
        refuse_contradiction(choice, f'for the models in "{recorded}"', spell("--model"))
    return {}


def _adjustments(options: Mapping[str, Any], choice: Choice) -> dict[str, Any]:
    """What happens to the scores before they meet a threshold."""
    settings = choice.settings
    completed: dict[str, Any] = {}
    if "rank" in settings.options:
        completed["rank"] = settings.options["rank"].lower()
    elif options["rank"] is not None and (settings.is_whole or settings.scores):
        refuse_contradiction(choice, "on the scores themselves", spell("--rank", EXPECTED_SAVING))
    if settings.recalibration is not None and options["recalibration"] is None:
        completed["recalibration"] = settings.recalibration
    elif settings.is_whole and settings.scale and options["recalibration"] is not None:
        completed["recalibration"] = read_recalibration(options["recalibration"])
        if completed["recalibration"].fingerprint != settings.scale:
            refuse_contradiction(choice, "under another recalibration", spell("--recalibration"))
    return completed


def _costs(options: Mapping[str, Any], choice: Choice, table: Table) -> dict[str, Any]:
    """Where the rows lack a column of costs, none is taken over: the rest would give a wrong total."""
    recorded = {name: text for name, text in choice.settings.options.items() if name in COSTS}
    is_ranked = "rank" in choice.settings.options
    for name in COSTS:
        given = options[name]
        if given is None:
            continue
        if name in recorded and _is_other_cost(table, recorded[name], given):
            refuse_contradiction(
                choice, f"with {spell(flag_of(name), recorded[name])}", _spelled(name, given)
            )
        if name not in recorded and is_ranked and name != "cost_review" and price_in(table, given) != 0:
            refuse_contradiction(choice, f"without {spell(flag_of(name))}", _spelled(name, given))

    lacking = {name: text for name, text in recorded.items() if options[name] is None}
    columns = [text for text in lacking.values() if price_in(table, text) is None]
    if table.has(MARKER):
        stored = describe(table)
        if columns or stored.prices or any(f"cost_{cell}" in stored.columns for cell in CELLS):
            return {}
    elif not is_ranked and not all(has_columns(table, text) for text in columns):
        return {}
    costs: dict[str, Any] = {}
    for name, text in lacking.items():
        price = price_in(table, text)
        if price is None and name == "cost_review":
            raise ArgumentError(f'In {choice}, "{PREFIX}{name}" must be a number, not "{text}".')
        costs[name] = column_in(choice, text, flag_of(name)) if price is None else price
    return costs


def price_in(table: Table, cost: Any) -> float | None:
    """The cost, if it is a number."""
    if isinstance(cost, str) and table.has(cost):
        return None
    with suppress(TypeError, ValueError):
        return float(cost)
    return None


def _is_other_cost(table: Table, recorded: str, given: Any) -> bool:
    old_price = price_in(table, recorded)
    new_price = price_in(table, given)
    if old_price is not None and new_price is not None:
        return not math.isclose(old_price, new_price, rel_tol=1e-14)  # A spreadsheet keeps 15 digits.
    if old_price is not None or new_price is not None:
        return True
    return has_columns(table, recorded) and not is_same_column(table, recorded, given)


def _spelled(name: str, given: object) -> str:
    return spell(flag_of(name), given if isinstance(given, str | int | float) else None)
