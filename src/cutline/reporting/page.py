"""The report's figures, put together as one HTML page."""

import base64
import gzip
import json
from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from cutline.charts.theme import without_isolates
from cutline.inputs.opening import Input
from cutline.reporting.assets import page_script, style_sheet, vega_script
from cutline.reporting.builder import TEMPLATES, PageBuilder, plain_text
from cutline.reporting.figures.gather import ReportData, gather
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.sections import groups, models, operations
from cutline.reporting.sections.decision import decision
from cutline.reporting.sections.explorer import explorer
from cutline.reporting.sections.opening import opening
from cutline.reporting.sections.provenance import call_of, discreetly, private_texts, provenance


def render(plan: ReportPlan, predictions: Input, options: Mapping[str, Any]) -> tuple[str, str, bool]:
    """The page, its opening sentences, and whether the models passed."""
    vega_script()
    report = gather(plan)
    html, decision_text = page_of(report, call_of(predictions, options))
    return html, decision_text, report.passed


def page_of(report: ReportData, call: Mapping[str, Any]) -> tuple[str, str]:
    """The page, and its decision as plain text with a line for each topic."""
    page = PageBuilder(report)
    topics = decision(report, page)
    # A metric is explained where it is first shown, so the sections are made in the page's order.
    sections = {
        "decision": opening(report, page, topics),
        "classes": groups.classes(report, page),
        "budget": operations.budget(report, page),
        "review": operations.review_zone(report, page),
        "explorer": explorer(report, page),
        "models": models.models(report, page),
        "segments": groups.segments(report, page),
        "fairness": groups.fairness(report, page),
        "impact": groups.adverse_impact(report, page),
        "trend": operations.trend(report, page),
        "backtest": operations.backtest(report, page),
        "checks": operations.checks(report, page),
        "scores": models.scores(report, page),
        "mistakes": models.mistakes(report, page),
        "read": provenance(report, page, call),
    }
    private = private_texts(call, is_redacted=report.plan.options["redact"])
    html = page.render(
        "page.html",
        title=report.plan.options["title"],
        row_count=report.reading.rows,
        class_count=len(report.classes.table) if report.classes else None,
        segment_count=report.segments.total if report.segments else None,
        has_calibration=report.calibration is not None,
        sections={
            name: discreetly(content, private) for name, content in sections.items() if content is not None
        },
        figures=_packed({"explorer": page.explorer, "charts": page.charts, "tables": page.tables}),
        style_sheet=style_sheet(),
        vega_script=vega_script().result(),
        page_script=page_script(),
    )
    return str(html), _as_text(topics)


def notebook_frame(html: str) -> str:
    """The page in a frame of its own, which keeps its script and styles out of the notebook."""
    return TEMPLATES.get_template("notebook.html").render(page=html)


def _as_text(topics: Mapping[str, Markup]) -> str:
    lines = [f"{topic}: {plain_text(sentences)}" for topic, sentences in topics.items()]
    return without_isolates("\n".join(lines))


def _packed(figures: Mapping[str, Any]) -> str:
    """JSON, compressed and in Base64. It holds no time, so that the same rows give the same page."""
    text = json.dumps(figures, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
