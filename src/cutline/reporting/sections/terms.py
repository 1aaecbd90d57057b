"""The terms of the decision in words: its goal and its prices."""

from cutline.reporting.builder import display_name
from cutline.spec.binding import Binding
from cutline.verbs.choose.goal import Goal
from cutline.wording import exact, joined

OUTCOME_NAMES = {"fn": "a miss", "fp": "a false alarm", "tp": "a catch", "tn": "a cleared row"}


def aim_text(goal: Goal) -> str:
    """Such as `the lowest cost where flag_rate <= 0.02`."""
    where = f" where {joined([c.text for c in goal.conditions])}" if goal.conditions else ""
    return f"the {'highest' if goal.sign > 0 else 'lowest'} {display_name(goal.objective)}{where}"


def prices_text(binding: Binding) -> str:
    """Such as `“amount” for a miss and 5 for a false alarm`. Empty where nothing has a price."""
    prices = {cell: exact(price) for cell, price in binding.prices.items()}
    prices |= {cell: f"“{role.name}”" for cell, role in binding.costs.items()}
    parts = [f"{prices[cell]} for {name}" for cell, name in OUTCOME_NAMES.items() if cell in prices]
    return joined(parts) if parts else ""
