"""What a saved table records of the predictions that it was made from."""

import json
from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from cutline.expressions import Column, as_list
from cutline.expressions.terms import COLUMN
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.keys import Key
from cutline.inputs.roles import split_columns
from cutline.policies.policy import PERIOD_LENGTH, SCORE_COLUMN, Policy
from cutline.policies.savings import EXPECTED_SAVING
from cutline.policies.settings import NOT_STORED, KeyRule, Settings
from cutline.sources.roles import Role, find_column
from cutline.wording import exact


def made_for(predictions: BoundPredictions) -> dict[str, str]:
    """What a recalibration must remember, so that it is not used on other scores or periods."""
    columns = {}
    if not predictions.wide:  # There the key `model` names the scores.
        columns[SCORE_COLUMN] = predictions.score_name
    period = predictions.keys.period
    if period and period.every:
        columns[PERIOD_LENGTH] = period.every
    return columns


def settings_of(predictions: BoundPredictions, policy: Policy) -> Settings:
    """All that a choice needs to be used with no option repeated. Bands at quantiles have no edges yet."""
    queue = policy.queue.top if policy.queue else None
    options = _label_options(predictions) | _cost_options(predictions, policy)
    scores = _scores(predictions)
    if predictions.model_column is not None and None in scores:
        options["model"] = text_of(predictions.model_column)
    if predictions.ranks_by_saving:
        options["rank"] = EXPECTED_SAVING
    if queue is not None:
        options["review_top"] = str(queue)
        if predictions.id is not None:
            options["id"] = text_of(predictions.id)
    many = predictions.many
    return Settings(
        scores=scores,
        options=options,
        keys={key.name: _key_rule(predictions, key) for key in predictions.keys.segments},
        classes=many.known.names if many and many.top_class else (),
        top_per=queue.columns if queue else (),
        recalibration=predictions.recalibration,
        scale=predictions.scale,
        types=_types(predictions),
        is_whole=True,
    )


def with_found_edges(settings: Settings, keys: Iterable[Key]) -> Settings:
    """Once the rows have been read, and these keys have their edges."""
    edges = {key.name: key.edges for key in keys}
    rules = {
        name: replace(rule, edges=edges[name]) if rule.quantiles else rule
        for name, rule in settings.keys.items()
    }
    return replace(settings, keys=rules)


def text_of(role: Role) -> str:
    """The text that gives the same role again, or else a mark that there is none."""
    if role.is_sql:
        return role.typed
    source = role.source
    if not isinstance(source, str):
        if source.bare.operator != COLUMN:
            return NOT_STORED + role.name
        source = source.bare.value
    if source == role.name:
        return role.name
    from cutline.expressions.queries import identifier

    return f"{identifier(source)} AS {identifier(role.name)}"


def option_text(given: Column) -> str:
    """As `text_of`, for an option as it was given."""
    if isinstance(given, str):
        return given
    name = given.meta.output_name(raise_if_undetermined=False) or ""
    return name if given.meta.is_column() else NOT_STORED + name


def _scores(predictions: BoundPredictions) -> dict[str | None, str]:
    stored = predictions.stored
    if stored is not None:
        names = stored.columns.get("score", [])
        is_wide = len(names) > 1 and predictions.model_column is not None
        return {name: name for name in names} if is_wide else {None: predictions.scores[0].name}
    texts = [text_of(role) for role in predictions.scores]
    if predictions.many is not None:  # Its roles are put together from several columns.
        given = split_columns(predictions.table, predictions.class_options["score"])
        texts = list(map(option_text, given)) or [predictions.scores[0].name]
    if predictions.wide:
        return {role.name: text for role, text in zip(predictions.scores, texts, strict=True)}
    return {None: next((text for text in texts if text.startswith(NOT_STORED)), ", ".join(texts))}


def _label_options(predictions: BoundPredictions) -> dict[str, str]:
    options = {"label": predictions.label.name if predictions.stored else text_of(predictions.label)}
    if predictions.many is not None and predictions.stored is None:
        given = predictions.class_options
        options["label"] = option_text(given["label"])
        if predicted := as_list(given["predicted"]):
            options["predicted"] = ", ".join(map(option_text, predicted))
        elif predictions.many.has_names_beside:  # They were found without being named.
            lists = [name for role in predictions.scores for name in role.needs()]
            scores = _scores(predictions).values()
            options["predicted"] = ", ".join(
                name for name in lists if not find_column(dict.fromkeys(scores), name)
            )
        if given["one_hot"]:
            options["one_hot"] = "true"
        if given["tag_separator"] is not None:
            options["tag_separator"] = json.dumps(given["tag_separator"])
    if predictions.is_top_class:
        options["top_class"] = "true"
    elif predictions.two_classes.named is not None:
        options["positive"] = str(predictions.two_classes.named)
    return options


def _cost_options(predictions: BoundPredictions, policy: Policy) -> dict[str, str]:
    options = {f"cost_{cell}": exact(price) for cell, price in predictions.prices.items()}
    for cell, role in predictions.costs.items():
        options[f"cost_{cell}"] = text_of(role)
    if predictions.review_price is not None and policy.has_review:
        options["cost_review"] = exact(predictions.review_price)
    return options


def _key_rule(predictions: BoundPredictions, key: Key) -> KeyRule:
    assert key.role is not None
    rule = KeyRule(text_of(key.role), () if key.quantiles else key.edges, key.quantiles, key.every)
    if key.every is not None:
        rule = replace(rule, zone=getattr(_time_type(predictions, key.role), "time_zone", None))
    stored = predictions.stored
    is_as_counted = isinstance(key.role.source, str) and key.edges is None and key.every is None
    cut = stored.cuts.get(str(key.role.source)) if stored and is_as_counted else None
    if stored is None or cut is None:
        return rule
    if key.role.source == stored.period:
        return replace(rule, every=cut)
    return replace(rule, edges=tuple(json.loads(cut)))


def _time_type(predictions: BoundPredictions, role: Role) -> pl.DataType:
    """Text has been read as dates or times by then."""
    return predictions.table.parts[0].dtype(role.uncut)


def _types(predictions: BoundPredictions) -> dict[str, pl.DataType]:
    """Those of the columns that flagging reads. An expression is computed in them where there is no table."""
    keys = [*predictions.keys, *predictions.keys.hidden, *predictions.recalibration_keys]
    roles = [key.role for key in keys if key.role]
    if predictions.stored is None:
        roles += predictions.costs.values()
        # With many classes, plain columns of scores are many, and need no type.
        roles += [role for role in predictions.scores if not (role.members and isinstance(role.source, str))]
    schema = predictions.table.whole().schema
    types = {}
    for role in roles:
        for name in role.needs():
            actual = find_column(schema, name) or find_column(schema, role.name)
            if actual is not None:
                types[actual] = schema[actual]

    # A text file's keys are text, even where they look like numbers.
    plain_keys = [
        key
        for key in keys
        if key.role and isinstance(key.role.source, str) and (key.every or not key.role.then)
    ]
    for key in plain_keys:
        assert key.role is not None
        name = find_column(schema, str(key.role.source))
        readers = [role for role in roles if name in [find_column(schema, need) for need in role.needs()]]
        if name is not None and not key.quantiles and all(role is key.role for role in readers):
            types[name] = _time_type(predictions, key.role) if key.every else key.dtype
    if predictions.stored is not None:  # Their bands are text already.
        types = {name: dtype for name, dtype in types.items() if name not in predictions.stored.cuts}
    return types
