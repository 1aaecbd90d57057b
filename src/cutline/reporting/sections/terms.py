"""The terms of the decision in words: its goal, its rule and its prices."""

from cutline.inputs.bound import BoundPredictions
from cutline.reporting.builder import display_name
from cutline.verbs.choose.goal import Goal
from cutline.verbs.choose.total_condition import TotalCondition
from cutline.wording import exact, joined

OUTCOME_NAMES = {"fn": "a miss", "fp": "a false alarm", "tp": "a catch", "tn": "a cleared row"}


def aim_text(goal: Goal, in_total: TotalCondition | None = None) -> str:
    """Such as `the lowest cost where flag_rate <= 0.02`."""
    texts = [condition.text + " in each segment" * bool(in_total) for condition in goal.conditions]
    texts += [in_total.condition.text + " in total" * (in_total.window is None)] if in_total else []
    where = f" where {joined(texts)}" if texts else ""
    return f"the {'highest' if goal.sign > 0 else 'lowest'} {display_name(goal.objective)}{where}"


def rule_text(binding: BoundPredictions, cut: str) -> str:
    """Such as `Flag a row when its score is > 0.3`."""
    action = "Answer a case" if binding.is_top_class else "Flag a row"
    return f"{action} when its {binding.score_words} is {cut}"


def prices_text(binding: BoundPredictions) -> str:
    """Such as `“amount” for a miss and 5 for a false alarm`. Empty where nothing has a price."""
    prices = {cell: exact(price) for cell, price in binding.prices.items()}
    prices |= {cell: f"“{role.name}”" for cell, role in binding.costs.items()}
    parts = [f"{prices[cell]} for {name}" for cell, name in OUTCOME_NAMES.items() if cell in prices]
    parts += [] if binding.review_price is None else [f"{exact(binding.review_price)} for a review"]
    return joined(parts) if parts else ""
