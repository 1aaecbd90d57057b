"""The explorer's controls, and the lines in which its script answers them."""

from collections.abc import Sequence
from typing import Any

from cutline.policies.grids import SIGNS
from cutline.reporting.builder import PageBuilder
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.markup import Content, Html, tag
from cutline.reporting.sections.terms import OUTCOME_NAMES
from cutline.wording import exact


def controls(found: ReportData, page: PageBuilder, start: int) -> Html | None:
    sweeps, parts = found.sweeps, []
    if len(page.models) > 1:
        parts.append(_pick("model", "Model", [pen.name for pen in page.pens], found.leaderboard.leader))
    if len(sweeps.labels) > 1:
        parts.append(_pick("segment", sweeps.picker.title(), list(sweeps.labels.values()), 0))
    if not found.plan.predictions.hard:
        parts.append(_slider(found, start))
    return tag("div.controls", parts) if parts else None


def status(found: ReportData, data: dict[str, Any]) -> Content:
    notice = tag("p", id="notice", role="status")
    if found.plan.predictions.hard:
        return notice
    copies = [
        tag("span", "Copy", aria_hidden="true"),
        _button("copy-threshold", "Threshold", aria_label="Copy threshold"),
        _button("copy-rule", "With sign", aria_label="Copy with sign"),
        _button("copy-sql", "As SQL", aria_label="Copy as SQL"),
        _button("copy-link", "Link", aria_label="Copy link"),
    ]
    has_conditions = any(group and group["goal"] for groups in data["groups"] for group in groups)
    confidence = found.plan.options["confidence"]
    legend = [
        "Shaded: thresholds at which the goal does not hold",
        " on the held-out rows" * found.plan.has_holdout,
        ", with counts scaled to as many rows as chose" * (found.leaderboard.scale is not None),
        ". That goes by these rows' own figures: only the recommendation has the margin for confidence."
        if confidence
        else ".",
    ]
    return [
        tag("div.actions", _button("reset", "Reset"), tag("span.copies", copies)),
        notice,
        tag("div.goal", tag("p", id="goal"), tag("p.note", tag("span.unmet"), legend))
        if has_conditions
        else None,
    ]


def price_controls(found: ReportData, data: dict[str, Any]) -> Html | None:
    binding = found.plan.predictions
    if not data["prices"]:
        fixed = "The prices cannot be changed here, since another figure or a condition rests on the cost."
        return tag("p.note", fixed) if binding.prices else None
    fields = [
        tag(
            "label",
            f"Price of {OUTCOME_NAMES[cell]}",
            _field(f"price-{cell}", exact(price), data_price=cell),
        )
        for cell, price in data["prices"].items()
    ]
    kept = [f"The price of {OUTCOME_NAMES[cell]} is “{role.name}”." for cell, role in binding.costs.items()]
    return tag(
        "div.prices",
        fields,
        tag("p.note", " ".join(kept)) if kept else None,
        tag("p", id="priced", role="status"),
        _button("cheapest", "Go there", hidden=""),
        _button("reset-prices", "Restore prices", hidden=""),
    )


def _pick(name: str, title: str, options: Sequence[str], first: int) -> Html:
    items = (
        tag("option", text, value=k, selected="" if k == first else None) for k, text in enumerate(options)
    )
    return tag("div.pick", tag("label", title, for_=name), tag("select", items, id=name, autocomplete="off"))


def _slider(found: ReportData, start: int) -> Html:
    steps, sign = found.sweeps.steps, SIGNS[found.plan.predictions.rule]
    slider = tag(
        "input",
        id="threshold",
        type="range",
        max=len(steps) - 1,
        value=start,
        aria_label="Threshold",
        autocomplete="off",
    )
    marks = [tag("span.mark", id=f"{name}-mark", hidden="") for name in ("decided", "cheapest")]
    return tag(
        "div.slide",
        tag(
            "div.typed",
            tag("label", f"Flag if {found.plan.predictions.score_words} {sign}", for_="cut"),
            _field("cut", exact(steps[start]) if start < len(steps) else ""),
        ),
        _button("lower", "−", aria_label="One step lower"),
        tag("div.track", tag("div.rail", marks, id="rail"), slider),
        _button("higher", "+", aria_label="One step higher"),
    )


def _field(name: str, value: str, **attributes: object) -> Html:
    """For a number. A phone's decimal keyboard has no minus sign, so it is one for text."""
    return tag(
        "input", id=name, type="text", value=value, autocomplete="off", spellcheck="false", **attributes
    )


def _button(name: str, text: str, **attributes: object) -> Html:
    return tag("button", text, id=name, type="button", **attributes)
