"""The report's figures, put together as one HTML page."""

import base64
import gzip
import json
from collections.abc import Mapping
from string import Template
from typing import Any

from cutline.charts.labels import without_isolates
from cutline.errors import plural
from cutline.inputs.opening import Input
from cutline.reporting.assets import asset, vega_script
from cutline.reporting.builder import PageBuilder
from cutline.reporting.colours import colour_rules
from cutline.reporting.figures.gather import ReportData, gather
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.markup import Content, markup, tag
from cutline.reporting.sections.checks import checks
from cutline.reporting.sections.classes import classes
from cutline.reporting.sections.decision import decision
from cutline.reporting.sections.explorer import explorer
from cutline.reporting.sections.fairness import fairness
from cutline.reporting.sections.mistakes import mistakes
from cutline.reporting.sections.models import models
from cutline.reporting.sections.opening import opening
from cutline.reporting.sections.operations import budget, review_zone
from cutline.reporting.sections.provenance import command_of, provenance
from cutline.reporting.sections.scores import scores
from cutline.reporting.sections.segments import segments
from cutline.reporting.sections.trend import alert_sentences, trend

_STYLES = ("page.css", "tables.css", "charts.css", "explorer.css")
# They are joined into one module, which the last one starts.
_SCRIPTS = ("browser.js", "tables.js", "charts.js", "sweeps.js", "readout.js", "explorer.js", "page.js")


def render(plan: ReportPlan, predictions: Input, options: Mapping[str, Any]) -> tuple[str, str, bool]:
    """The page, its opening sentences, and whether the models passed."""
    vega_script()
    found = gather(plan)
    sentences, page = decision(found) | alert_sentences(found), PageBuilder(found.leaderboard.names)
    sections = _sections(found, page, sentences, command_of(predictions, options))
    text = "\n".join(f"{topic}: {' '.join(said)}" for topic, said in sentences.items())
    return _page(found, page, sections), without_isolates(text), found.passed


def _sections(
    found: ReportData, page: PageBuilder, sentences: dict[str, list[str]], command: str
) -> dict[str, tuple[str, Content]]:
    """Each one's id, heading and content. One with nothing to say is left out."""
    is_hard = found.plan.predictions.hard
    sections: dict[str, tuple[str, Content]] = {
        "decision": ("The decision", opening(found, page, sentences)),
        "classes": ("Classes", classes(found, page)),
        "budget": ("Budget", budget(found, page)),
        "review": ("Review zone", review_zone(found, page)),
        "explorer": ("Confusion matrix" if is_hard else "Threshold explorer", explorer(found, page)),
        "models": ("Models" if len(page.models) > 1 else "The model", models(found, page)),
        "segments": ("Segments", segments(found, page)),
        "fairness": ("Fairness", fairness(found, page)),
        "trend": ("Over time", trend(found, page)),
        "checks": ("Checks", checks(found, page)),
        "scores": ("Scores" if found.calibration is None else "Calibration", scores(found, page)),
        "mistakes": ("Mistakes", mistakes(found, page)),
        "read": ("What was read", provenance(found, command)),
    }
    return {name: section for name, section in sections.items() if section[1]}


def _page(found: ReportData, page: PageBuilder, sections: dict[str, tuple[str, Content]]) -> str:
    sizes = [plural(found.reading.rows, "prediction"), plural(len(page.models), "model")]
    sizes += [f"{len(found.classes.table):,} classes"] if found.classes else []
    sizes += [plural(found.segments.total, "segment")] if found.segments else []
    data = {"explorer": page.explorer, "charts": page.charts, "tables": page.tables}
    figures = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return Template(asset("page.html")).substitute(
        title=markup(found.plan.options["title"] or "Classifier evaluation"),
        subtitle=markup(" · ".join(sizes)),
        contents=markup(tag("a", title, href=f"#{name}") for name, (title, _) in sections.items()),
        sections="\n".join(
            tag("section", tag("h2", title), content, id=name, tabindex=-1)
            for name, (title, content) in sections.items()
        ),
        style="\n".join([colour_rules(), *map(asset, _STYLES)]),
        figures=base64.b64encode(gzip.compress(figures.encode(), 6, mtime=0)).decode(),
        vega=vega_script().result(),
        script="\n".join(map(asset, _SCRIPTS)),
    )


def notebook_frame(html: str) -> str:
    """The page in a frame of its own, which keeps its script and styles out of the notebook."""
    style = "width: 100%; height: 80vh; min-height: 640px; border: 0"
    allowed = "allow-scripts allow-downloads"
    return tag("iframe", srcdoc=html, sandbox=allowed, title="Cutline report", style=style)
