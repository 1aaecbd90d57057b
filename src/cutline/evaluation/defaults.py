"""Whether a policy suits the groups that were found, and whether the default threshold means anything."""

from collections.abc import Callable

import numpy as np

from cutline.columns import PROBABILITIES
from cutline.engine.groups import Groups
from cutline.inputs.bound import BoundPredictions
from cutline.metrics.record import Array
from cutline.policies.policy import DEFAULT_POLICY, Policy
from cutline.spelling import spell
from cutline.wording import key_text


def check_policy(
    predictions: BoundPredictions,
    policy: Policy,
    groups: Groups,
    passed: Array,
    flagged: Array,
    warn: Callable[[str], None] | None = None,
) -> None:
    """`passed` and `flagged` are each group's weight on either side. `warn` stands in for the observer's."""
    policy.check_models(groups.keys)
    if policy is not DEFAULT_POLICY or predictions.hard:
        return
    predictions.observer.used_default = True
    if findings := odd_defaults(groups, passed, flagged, spell("--threshold")):
        finding = next(iter(findings.values()))
        (warn or predictions.observer.warn)(f"{finding[0].upper()}{finding[1:]}.")


def odd_defaults(
    groups: Groups, passed: Array, flagged: Array, option: str = "--threshold"
) -> dict[str, str]:
    """By model, a sentence where the default threshold means nothing, as on a scale of 0 to 100.

    In a result it names the `option` by its flag, so that the result is the same for every caller.
    """
    models, model_of_group = groups.merged(["model"] if groups.modelled else [])
    weights = np.maximum(np.bincount(model_of_group, flagged + passed), 1e-300)
    shares = np.bincount(model_of_group, flagged) / weights
    is_odd = ~models.described()[PROBABILITIES].to_numpy() & ((shares > 0.9) | (shares == 0))
    findings = {}
    for model in np.flatnonzero(is_odd).tolist():
        rows = {0: "no row", 1: "every row"}.get(shares[model], f"{shares[model]:.0%} of the rows")
        name = key_text(models.frame["model"][model]) if groups.modelled else ""
        whose = f' of "{name}"' if groups.modelled else ""
        findings[name] = (
            f"the scores{whose} are not probabilities, and the default threshold of 0.5 flags {rows}. "
            f"Give {option}"
        )
    return findings
