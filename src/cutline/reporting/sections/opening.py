"""The page's first section: the figures at a glance, the goal and the prices, and then the sentences."""

from collections.abc import Iterator

from cutline.charts.labels import elided, legible
from cutline.columns import CELLS, CLASS, LOADS, REVIEW_THRESHOLD
from cutline.errors import plural
from cutline.metrics.record import Metric, distinct
from cutline.policies.grids import SIGNS
from cutline.policies.policy import DEFAULT_POLICY
from cutline.reporting.builder import PageBuilder, display_name
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.figures.models import Standing
from cutline.reporting.glance import Glance, at_a_glance
from cutline.reporting.markup import Content, facts, tag
from cutline.reporting.sections.decision import decision_metrics, flags_all_or_none
from cutline.reporting.sections.terms import aim_text, prices_text
from cutline.wording import decimals_for, exact, number

_LONGEST_CLASS = 24


def opening(found: ReportData, page: PageBuilder, sentences: dict[str, list[str]]) -> Content:
    topics: dict[str, Content] = {topic: " ".join(said) for topic, said in sentences.items()}
    if "Goal" in sentences:
        topics["Goal"] = [tag("strong.bad", sentences["Goal"][0]), " ", " ".join(sentences["Goal"][1:])]
    if found.checks is not None and not found.checks["passed"].all():
        verdict, _, cases = " ".join(sentences["Checks"]).partition(":")
        topics["Checks"] = [tag("span.bad", verdict, ":"), cases]
    said, lead = found.plan.predictions.observer.said, _verdict(found)
    return [
        lead and tag("p.verdict.bad" if min(found.leaderboard.standing) else "p.verdict", lead),
        at_a_glance(figure for part in (_threshold, _metrics, _flagged, _checks) for figure in part(found)),
        tag("p.premises", _premises(found)),
        facts(topics),
        [tag("p.warning", text) for text, kind in said.items() if kind == "warning"],
        page.explain([*decision_metrics(found), *_shown_metrics(found)]),
    ]


def _verdict(found: ReportData) -> str | None:
    """Whose figures these are, after any goal that is missed."""
    leaderboard = found.leaderboard
    missed = sum(map(bool, leaderboard.standing))
    if len(leaderboard.names) == 1:
        return "The goal is not met." if missed else None
    if missed == len(leaderboard.names):
        return f"No model meets the goal. These are the figures of {leaderboard.label()}."
    close = leaderboard.contenders > 1 and leaderboard.standing.count(min(leaderboard.standing)) > 1
    lead = f"{leaderboard.label()} comes first{', with no proven lead' * close}. These are its figures."
    return (
        f"{plural(missed, 'model')} {'misses' if missed == 1 else 'miss'} the goal. {lead}"
        if missed
        else lead
    )


def _threshold(found: ReportData) -> Iterator[Glance]:
    plan, leaderboard, row = found.plan, found.leaderboard, found.leaderboard.row()
    if plan.predictions.hard or leaderboard.policy.is_top_class:
        return
    is_default = leaderboard.policy is DEFAULT_POLICY or (
        found.classes is None and leaderboard.standing[leaderboard.leader] == Standing.INFEASIBLE
    )
    origin = "only the default" if is_default else "as given" if plan.goal is None else "recommended"
    if (top := leaderboard.policy.top) is not None:
        yield Glance("budget", f"Top {top}", top.each.strip() or origin)
    elif row["threshold"] is None:
        yield Glance("threshold", f"By {'class' if found.classes else 'segment'}", origin)
    elif plan.policy.has_review and not is_default:
        for label, name in (("act", "threshold"), ("review", REVIEW_THRESHOLD)):
            yield Glance(label, f"{SIGNS[plan.predictions.rule]} {exact(row[name])}", origin)
    elif found.classes is None and not is_default and plan.goal and (extreme := flags_all_or_none(row)):
        yield Glance("threshold", f"Flag {extreme}", origin)
    else:
        yield Glance("threshold", f"{SIGNS[plan.predictions.rule]} {exact(row['threshold'])}", origin)


def _shown_metrics(found: ReportData) -> list[Metric]:
    row, many = found.leaderboard.row(), found.classes is not None
    usual = map(found.plan.metric, ["accuracy", "f1"] if many else found.plan.outcome_names)
    cost = [metric for metric in found.plan.metrics if metric.canonical in ("cost", "micro_cost")]
    metrics = distinct([found.leaderboard.headline, *cost, *usual])
    return [metric for metric in metrics if row[metric.name] is not None]


def _metrics(found: ReportData) -> Iterator[Glance]:
    row = found.leaderboard.row() | dict(found.leaderboard.picked)
    for metric in _shown_metrics(found):
        yield Glance.estimate(display_name(metric), row, metric.name)
    if found.classes is not None:
        first = found.classes.metrics[0]
        for worst in found.classes.ranked().head(1).iter_rows(named=True):
            label = f"worst {display_name(first)}: {elided(legible(worst[CLASS]), _LONGEST_CLASS)}"
            yield Glance.estimate(label, worst, first.name)


def _flagged(found: ReportData) -> Iterator[Glance]:
    if found.classes is None and found.leaderboard.headline.canonical != "flagged":
        row = found.leaderboard.row()
        decimals = min(decimals_for(row[cell] for cell in CELLS), 0 if row["tp"] + row["fp"] >= 100 else 2)
        flagged = "answered" if found.plan.predictions.is_top_class else "flagged"
        label, own = ("reviewed", LOADS[1]) if found.plan.policy.has_review else (flagged, LOADS[0])
        if row[own] is not None:
            rows = number(sum(row[name] for name in LOADS), decimals)
            yield Glance(
                label,
                number(row[own], decimals),
                f"of {rows} {'weighted ' * found.plan.predictions.weighted}rows",
            )


def _checks(found: ReportData) -> Iterator[Glance]:
    if (checks := found.checks) is None:
        return
    failed, skipped = (len(checks.filter(status=status)) for status in ("failed", "skipped"))
    made = f"of {len(checks) - skipped:,}" + f", with {skipped:,} skipped" * bool(skipped)
    label = "checks, all models" if checks["model"].n_unique() > 1 else "checks"
    if not checks["model"].eq(found.leaderboard.names[found.leaderboard.leader]).any():
        label = "checks, other models"
    if failed:
        yield Glance(label, f"{failed:,} failed", made, "bad")
    elif checks["passed"].all():
        yield Glance(label, "Passed", f"all {made.removeprefix('of ')}", "good")
    else:
        yield Glance(label, "Failed", "a model had too few rows", "bad")


def _premises(found: ReportData) -> Content:
    plan, row = found.plan, found.leaderboard.row()
    has_ends = any(row.get(f"{metric.name}_low") is not None for metric in _shown_metrics(found))
    listed = {
        "Goal": plan.goal and aim_text(plan.goal, plan.in_total) + ", for each class" * bool(found.classes),
        "Prices": prices_text(plan.predictions),
        "Scores": "recalibrated, and so are the thresholds" * bool(plan.predictions.scale),
        "Prevalence": (share := plan.predictions.true_prevalence) and f"taken to be {exact(share)}",
        "Ranges": f"{plan.level_text} intervals{', on the held-out rows' * plan.has_holdout}" * has_ends,
    }
    return [tag("span", tag("b", name), " ", text) for name, text in listed.items() if text]
