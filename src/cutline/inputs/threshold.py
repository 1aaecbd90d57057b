"""Fitting `--threshold`, `--top` and `--review-top` to the predictions, as a `Policy`."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from cutline.columns import CLASS, REVIEW_THRESHOLD
from cutline.errors import ArgumentError, listing
from cutline.expressions import Column, Columns, as_list
from cutline.inputs.adopting import column_in, has_columns, is_same_column, refuse_contradiction
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.catalogs import threshold_metrics
from cutline.inputs.fitting import fitted
from cutline.inputs.keys import Key, bind_columns, is_within_day, plain_key
from cutline.inputs.recording import text_of
from cutline.inputs.roles import split_columns
from cutline.policies.parsing import Choice, Threshold, typed_policy
from cutline.policies.policy import Policy, Top
from cutline.sources.arrays import Periods
from cutline.sources.classes import ClassList
from cutline.sources.roles import find_column
from cutline.spelling import spell

PERIODS = {"1h": "hour", "1d": "day", "1w": "week", "1mo": "month", "1q": "quarter", "1y": "year"}


def at_threshold(
    predictions: BoundPredictions,
    threshold: Threshold | None,
    top: float | str | None = None,
    top_per: Columns | None = None,
    *,
    review_top: int | str | None = None,
    folds: Sequence[str] = (),
    takes_review: bool = False,
    checks_price: bool = True,
) -> tuple[BoundPredictions, Policy]:
    """The policy, and the predictions with any further keys that it depends on.

    The predictions are those of `bind` under the same `threshold`. Each of the `folds` has its own model, and
    so its own ranking. Only a verb that `takes_review` can work with a review zone. One that refuses the
    costs that it does not use turns `checks_price` off, and calls `check_review_price` if it has a cost.
    """
    if isinstance(threshold, Policy):  # A report's is fitted to these predictions already.
        return predictions, threshold
    if top is not None and threshold is not None:
        raise ArgumentError(f"Give {spell('--threshold')} or {spell('--top')}, not both.")
    review_top, top_per = _queue_options(predictions, review_top, top_per)
    if review_top is not None and threshold is None:
        raise ArgumentError(
            f"{spell('--review-top')} sends the next rows after {spell('--threshold')} to a person. Give "
            "that too, or find it with choose."
        )
    if top is None and review_top is None and as_list(top_per):
        raise ArgumentError(
            f"{spell('--top-per')} needs {spell('--top')} or {spell('--review-top')}, such as "
            f"{spell('--top', 500)}."
        )
    policy = predictions.default_policy
    if top is not None:
        predictions, policy = _at_top(predictions, Top.of(top), [*as_list(top_per), *folds], "--top")
    elif threshold is not None:
        predictions, policy = _at_given(predictions, threshold)
    if not policy.is_top_class:
        predictions.needs_top_class("a threshold")
    if review_top is not None:
        predictions, policy = _with_queue(predictions, policy, review_top, [*as_list(top_per), *folds])
    if policy.has_review and (not takes_review or predictions.is_over_classes):
        _refuse_review(predictions, policy)
    if takes_review and checks_price:
        if policy.has_review:
            check_review_price(predictions)
        warn_of_unused_review_price(predictions, policy)
    return predictions, policy


def policy_to_choose(
    predictions: BoundPredictions,
    *,
    review: bool,
    review_top: int | Policy | None = None,
    top_per: Columns | None = None,
) -> tuple[BoundPredictions, Policy]:
    """Stands for thresholds that are yet to be chosen, as far as metrics and columns depend on them."""
    if isinstance(review_top, Policy):  # A report's is fitted to these predictions already.
        return predictions, review_top
    predictions.needs_top_class("a threshold")
    if review_top is None and as_list(top_per):
        raise ArgumentError(f"With a goal, {spell('--top-per')} needs {spell('--review-top')}.")
    if not review and review_top is None:
        return predictions, predictions.default_policy
    check_review_price(predictions)
    cuts = ["threshold", REVIEW_THRESHOLD] if review else ["threshold"]
    policy = Policy(pl.DataFrame(schema=dict.fromkeys(cuts, pl.Float64)), spell("--review"))
    if review_top is None:
        return predictions, policy
    return _with_queue(predictions, policy, review_top, as_list(top_per))


def warn_of_unused_review_price(predictions: BoundPredictions, policy: Policy) -> None:
    counted_with = predictions.stored and predictions.stored.review_price
    if predictions.review_price not in (None, counted_with) and not policy.has_review:
        predictions.observer.warn(
            f"{spell('--cost-review')} is not used without a review zone, from {spell('--review')}, "
            f"{spell('--review-top')} or a saved pair."
        )


def note_counts_of_sample(predictions: BoundPredictions, budget: str) -> None:
    """For a budget that is a number of rows."""
    if predictions.true_prevalence is not None:
        predictions.observer.note(
            f"Under {spell('--prevalence')}, {budget} is of a population with just as many positives "
            "as these rows. A share of the rows holds for one of any size."
        )


def check_review_price(predictions: BoundPredictions) -> None:
    """Refuse a review zone in which outcomes have prices and a review has none."""
    is_priced = threshold_metrics(predictions, predictions.default_policy).find("cost") is not None
    if is_priced and predictions.review_price is None:
        raise ArgumentError(
            f"In a review zone, cost needs the price of a review. Give {spell('--cost-review')}, even "
            "if it is 0."
        )


def _refuse_review(predictions: BoundPredictions, policy: Policy) -> None:
    verbs = "matrix, summary, compare, fairness, check, mistakes, report and flag"
    if predictions.classes:
        verbs = f"matrix, fairness, mistakes, and summary, compare and check with {spell('--per-class')}"
    if policy.queue is not None:
        raise ArgumentError(
            f"{policy.queue.origin} makes a review zone, which {verbs} can apply. Here, give only the "
            "threshold."
        )
    raise ArgumentError(
        f"{policy.origin} has a review zone, which {verbs} can apply. Here, give one of its two thresholds."
    )


def _at_given(predictions: BoundPredictions, threshold: Threshold) -> tuple[BoundPredictions, Policy]:
    predictions.needs_scores(spell("--threshold"))
    choice = predictions.choice
    policy = typed_policy(threshold) if choice is None else _without_remarks(choice, predictions)
    policy.check_rule(predictions.rule)
    if predictions.classes is not None:
        policy = _for_classes(policy, predictions.classes.known)
    elif policy.classes is not None:
        raise ArgumentError(
            f"{policy.origin} has a threshold for each class. Give {spell('--classes')} as to choose."
        )
    policy, keys = fitted(policy, predictions)
    predictions = predictions.with_segments([key for key in keys if key.name not in predictions.keys.names])
    return predictions, policy


def _without_remarks(choice: Choice, predictions: BoundPredictions) -> Policy:
    """A spare key that the predictions do not have is a column of remarks."""
    known = dict.fromkeys([*predictions.keys.names, "model", CLASS])
    remarks = [
        name for name in choice.spare_keys if not (find_column(known, name) or predictions.table.has(name))
    ]
    if remarks:
        predictions.observer.note(
            f'"{remarks[0]}" in {choice} is taken for remarks: the rows have no such key.'
        )
    table = pl.DataFrame([values for values in choice.policy.table if values.name not in remarks])
    return replace(choice.policy, table=table)


def _queue_options(
    predictions: BoundPredictions, review_top: int | str | None, top_per: Columns | None
) -> tuple[int | str | None, Columns | None]:
    """`review_top` and `top_per`, which a choice may supply."""
    choice = predictions.choice
    if choice is None or "review_top" not in choice.settings.options:
        return review_top, top_per
    size = choice.settings.options["review_top"]
    if review_top is not None and Top.of_queue(review_top) != Top.of_queue(size):
        refuse_contradiction(choice, f"with {spell('--review-top', size)}", spell("--review-top", review_top))
    table = predictions.table
    recorded = choice.settings.top_per
    given = split_columns(table, top_per)
    if not given:
        return size, [column_in(choice, text, "--top-per") for text in recorded]
    lost = [text for text in recorded if not any(is_same_column(table, text, column) for column in given)]
    if len(given) != len(recorded) or any(has_columns(table, text) for text in lost):
        made = f"with a queue for each {listing(recorded)}" if recorded else "with one queue for all rows"
        refuse_contradiction(choice, made, spell("--top-per"))
    return size, given


def _with_queue(
    predictions: BoundPredictions, policy: Policy, size: int | str, per: Sequence[Column]
) -> tuple[BoundPredictions, Policy]:
    if policy.has_review:
        raise ArgumentError(
            f"{policy.origin} has a second threshold for reviews, and {spell('--review-top')} would take its "
            "place. Give one of the two."
        )
    predictions, queue = _at_top(predictions, Top.of_queue(size), per, "--review-top")
    return predictions, replace(policy, queue=queue)


def _at_top(
    predictions: BoundPredictions, top: Top, per: Sequence[Column], flag: str
) -> tuple[BoundPredictions, Policy]:
    """A column of `per` that is not a key already splits the ranking, and not the result."""
    predictions.needs_scores(spell(flag))
    predictions.needs_one_score(f"{spell(flag)} ranks rows by one score")
    keys = predictions.keys
    known = {key.name: key for key in keys}
    ranking_keys = [keys.model] if keys.model else []
    texts = []
    for column in per:
        if isinstance(column, str) and (name := find_column(known, column)):
            ranking_keys.append(_ranking_key(known[name]))
            texts.append(name)
            continue
        for role in bind_columns(predictions.table, column, "--top-per"):
            name = find_column(known, role.source) if isinstance(role.source, str) else None
            if name and role.name == role.source:
                ranking_keys.append(_ranking_key(known[name]))
            else:
                ranking_keys.append(plain_key(predictions.table, role))
            texts.append(text_of(role))
    ranked = predictions.with_segments([key for key in ranking_keys if key is not known.get(key.name)])
    ranked.schema({"threshold": pl.Float64})
    words = tuple(_in_words(key) for key in ranking_keys if key is not keys.model)
    top = replace(top, per=words, columns=tuple(texts))
    origin = spell(flag, top)
    if keys.period and keys.period in ranking_keys and keys.period.every != "1d":
        predictions.observer.note(f"{origin} holds{top.each}.")
    if not top.is_percent:
        note_counts_of_sample(predictions, origin)
    schema = {key.name: key.dtype for key in ranking_keys} | {"threshold": pl.Float64()}
    policy = Policy(pl.DataFrame(schema=schema), origin, predictions.rule, top=top)
    return predictions.with_keys(hidden=ranked.keys.segments[len(keys.segments) :]), policy


def _ranking_key(key: Key) -> Key:
    """The column of `--time` stands for its days, or for its periods if those are shorter."""
    if key.role is None or key.every is None or key.every == "1d" or is_within_day(key.every):
        return key
    zone = key.role.then.zone if isinstance(key.role.then, Periods) else None
    days = replace(key.role, then=Periods("1d", pl.Date(), zone))
    return Key(f"day of {key.name}", pl.Date(), days, every="1d")


def _in_words(key: Key) -> str:
    return key.name if key.every is None else PERIODS.get(key.every, f"period of {key.every}")


def _for_classes(policy: Policy, classes: ClassList) -> Policy:
    """The policy with its classes spelled as in this list. Pairs such as `spam=0.3` may name classes."""
    has_typed_names = policy.is_typed and policy.names == ["model"]
    if not has_typed_names and CLASS not in policy.names:
        return policy
    given = policy.table["model" if has_typed_names else CLASS]
    places = [classes.place(name) for name in given]
    if has_typed_names and max(places) < 0:  # They are the names of models.
        return policy
    if has_typed_names and min(places) < 0:
        unknown = given[places.index(min(places))]
        raise ArgumentError(
            f'{spell("--threshold")} names "{unknown}". The classes are: {listing(classes.names)}.'
        )
    names = [
        str(name) if place < 0 else classes.names[place] for place, name in zip(places, given, strict=True)
    ]
    table = policy.table.with_columns(pl.Series(given.name, names)).rename({given.name: CLASS})
    policy = replace(policy, table=table)
    if table[policy.names].is_duplicated().any():
        raise ArgumentError(f"{policy.origin} has more than one threshold for a class.")
    return policy
