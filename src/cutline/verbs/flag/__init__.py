"""Applying a saved choice or recalibration to new rows.

`plan` turns a rule into steps, which `expression` writes for Polars and `query` for a database. `rows` is the
command, and `flag` here is the same expression for a frame of the user's, whose columns `given` finds.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import polars as pl

from cutline.columns import CLASS
from cutline.errors import ArgumentError
from cutline.expressions import Column
from cutline.expressions.terms import column
from cutline.inputs.adopting import classes_of
from cutline.inputs.class_columns import is_class_pattern
from cutline.inputs.class_lists import is_positional
from cutline.inputs.fitting import check_scale
from cutline.policies.grids import Rule
from cutline.policies.parsing import Choice, read_choice
from cutline.policies.policy import TOP_SCORE, Policy, split_scale
from cutline.policies.recalibration import Recalibration
from cutline.policies.settings import COSTS
from cutline.sources.classes import ClassList
from cutline.sources.results import Saved
from cutline.sources.roles import find_column
from cutline.verbs.flag.arguments import check_keys, check_saved, column_name
from cutline.verbs.flag.classes import (
    check_has_all_classes,
    choices_by_class,
    class_scores,
    for_one_score,
    has_names_beside,
    is_confidence,
    recorded_score,
    scores_in,
)
from cutline.verbs.flag.given import flags_of_frame
from cutline.verbs.flag.recalibrated import is_of_classes, recalibrated, recalibrations_in, through

__all__ = ["flag", "recalibrated"]


def flag(choice: Saved, *, score: Column | None = None, rule: Rule | None = None, **keys: Column) -> pl.Expr:
    """True where a row's score passes the threshold of its own model and segment; null where it has no score.

    The choice supplies the score, the keys with their bands and periods, and any recalibration or costs. The
    expression has no Python in it, so a row whose group is unseen or had no feasible threshold raises Polars'
    own `InvalidOperationError`, which names the group.

    A choice with a review zone or queue gives `decision`, which is "pass", "review" or "act".

    A choice for many classes gives a struct, with a flag for each class. To flag rows that have one score
    each, say where their class is, as in `**{"class": pl.lit("spam")}`.

    Args:
        choice: A result of `choose`, or a table of keys and `threshold`, or a file of either.
        score: Where the model's own scores are now. For many classes, a pattern or a list.
        rule: The rule of a typed table. A choice that was made under another is refused.
        keys: Where a key or another column of the rule is now, as in `model=pl.lit("champion")` or
            `amount="value"`; or a cost that the choice could not store, as in `cost_fn=pl.col("a") * 2`.

    >>> import polars as pl, cutline as cl
    >>> rows = pl.DataFrame({"label": [1, 1, 0, 0], "risk": [0.91, 0.53, 0.42, 0.12]})
    >>> choice = cl.choose(rows, score="risk", maximize="f1")
    >>> pl.DataFrame({"risk": [0.7, 0.3]}).select(cl.flag(choice)).to_series().to_list()
    [True, False]
    """
    check_saved(choice, "flag", "choose", ' For one threshold, pl.col("score") > threshold serves.')
    saved = read_choice(choice)
    others = {*saved.settings.types, *saved.settings.options.keys() & COSTS, saved.settings.options.get("id")}
    check_keys(saved.policy, {name: values for name, values in keys.items() if name not in others})
    recalibration = saved.settings.recalibration
    if recalibration is not None and recalibration.classes and not recalibrations_in(score):
        score = _recalibrated_classes(saved, recalibration, score, keys)
    saved = _on_scale_of(saved, score)
    if score is not None:
        score = column_name(score, "score") or score
    if CLASS in keys and saved.policy.classes is not None:
        return flags_of_frame(for_one_score(saved, "score"), score, rule, keys)
    if classes_of(saved):
        return _flags_of_classes(saved, score, rule, keys)
    if (saved.policy.score or "").startswith(TOP_SCORE) and (score is None or is_class_pattern(score)):
        raise ArgumentError(
            f"{saved} is for the score of the top class. Give that, as in "
            'score=pl.max_horizontal("a", "b") or score=pl.col("p").list.max().'
        )
    return flags_of_frame(replace(saved, policy=_unchecked(saved)), score, rule, keys)


def _recalibrated_classes(
    choice: Choice, recalibration: Recalibration, score: Column | None, keys: Mapping[str, Column]
) -> pl.Expr:
    """A temperature takes all classes together, so it comes before they are flagged one by one."""
    if score is None:
        _, score = recorded_score(choice, None)
    own_keys = {name: given for name, given in keys.items() if name in recalibration.names}
    return through(recalibration, score, own_keys)


def _on_scale_of(choice: Choice, score: Column | None) -> Choice:
    """The choice without its recalibration, where the scores have been through that already."""
    settings = choice.settings
    fingerprints = recalibrations_in(score)
    for fingerprint in fingerprints:
        check_scale(choice.policy, fingerprint)
    if settings.scale and settings.recalibration is None and not fingerprints:
        raw_names = ["score", split_scale(choice.policy.score)[0], *filter(None, settings.scores.values())]
        if "model" in choice.policy.names:  # Where each model has a column of scores, the columns name them.
            raw_names += choice.policy.table["model"].cast(pl.String).drop_nulls().to_list()
        if score is None or (isinstance(score, str) and find_column(dict.fromkeys(raw_names), score)):
            raise ArgumentError(
                f"{choice} is for recalibrated scores, and does not hold its recalibration. Give those, as "
                "in score=cl.recalibrated(table), or choose again."
            )
    if settings.recalibration is not None and not fingerprints:
        return choice
    policy = replace(choice.policy, score=split_scale(choice.policy.score)[0])
    return Choice(policy, replace(settings, recalibration=None, scale=None))


def _unchecked(choice: Choice) -> Policy:
    """Its policy, but for what only a verb's options can match: the score's name and the periods' length."""
    policy = choice.policy
    return policy if choice.settings.is_whole else replace(policy, score=None, every=None)


def _flags_of_classes(
    choice: Choice, score: Column | None, rule: Rule | None, keys: Mapping[str, Column]
) -> pl.Expr:
    """A struct with a flag for each class, or under `top_class` one flag."""
    is_top_class = choice.policy.classes is None
    recorded = [*choice.settings.scores, *choice.settings.scores.values()]
    is_of_all_classes = (
        score is None or is_class_pattern(score) or (isinstance(score, str) and score in recorded)
    )
    is_of_all_classes = is_of_all_classes or is_of_classes(score)
    if is_top_class and not is_of_all_classes:
        # It is the top score itself.
        return flags_of_frame(for_one_score(choice, "score"), score, rule, keys)
    scores = None
    if not isinstance(score, pl.Expr):
        choice, text = recorded_score(choice, score)
        if is_confidence(choice):
            return flags_of_frame(for_one_score(choice, text), None, rule, keys)
        scores = class_scores(choice, text, choice.settings.types)
        names = choice.settings.options.get("predicted")
        score = pl.struct(names, text) if names and has_names_beside(choice) else column(text.strip('"'))

    if scores is not None:
        flags = {
            name: flags_of_frame(each, None, rule, keys)
            for name, each in choices_by_class(choice, scores).items()
        }
    else:
        flags = _flags_of_nested(choice, score, rule, keys)
    if is_top_class:
        return flags[None]
    by_class = pl.struct(expr.alias(str(name)) for name, expr in flags.items())
    return by_class.alias(next(iter(flags.values())).meta.output_name())


def _flags_of_nested(
    choice: Choice, score: pl.Expr, rule: Rule | None, keys: Mapping[str, Column]
) -> dict[str | None, pl.Expr]:
    """Where only the values tell which class a score is for, Python takes them apart."""
    check_has_all_classes(choice)
    classes = ClassList(tuple(classes_of(choice)))
    fields = pl.Struct(dict.fromkeys(classes.names, pl.Float64))
    by_class = score.map_batches(partial(_scores_by_class, choice, classes), fields, is_elementwise=True)
    scores = {name: by_class.struct[place] for place, name in enumerate(classes.names)}
    if choice.policy.classes is None:
        has_all = pl.all_horizontal(each.fill_nan(None).is_not_null() for each in scores.values())
        top_score = pl.when(has_all).then(pl.max_horizontal(scores.values()))
        return {None: flags_of_frame(for_one_score(choice, "score"), top_score, rule, keys)}
    return {
        name: flags_of_frame(for_one_score(choice, "score", name), each, rule, keys)
        for name, each in scores.items()
    }


def _scores_by_class(choice: Choice, classes: ClassList, nested: pl.Series) -> pl.Series:
    if not nested.dtype.is_nested():
        raise ArgumentError(
            f'"{nested.name}" is {nested.dtype}, but must be one list of scores for each row.'
        )
    if has_names_beside(choice) and is_positional(nested.dtype):
        raise ArgumentError(
            f"{choice} is for scores beside a list of their names. Give both, as in "
            'score=pl.struct("labels", "scores").'
        )
    return scores_in(nested, classes.names).to_struct()
