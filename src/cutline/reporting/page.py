"""The report's figures, put together as one HTML page."""

import base64
import gzip
import json
from collections.abc import Mapping
from functools import partial
from string import Template
from typing import Any

from cutline.charts import theme
from cutline.errors import plural
from cutline.evaluation.lazy import evaluate
from cutline.reporting.assets import asset, vega_script
from cutline.reporting.builder import PageBuilder
from cutline.reporting.figures.gather import ReportData, gather
from cutline.reporting.figures.plan import ReportPlan
from cutline.reporting.markup import Content, facts, markup, tag
from cutline.reporting.sections import models as sections
from cutline.reporting.sections.classes import classes
from cutline.reporting.sections.decision import decision, decision_metrics
from cutline.reporting.sections.explorer import explorer
from cutline.reporting.sections.provenance import command_of, provenance
from cutline.reporting.sections.segments import segments
from cutline.spec.job import Input


def render(plan: ReportPlan, predictions: Input, options: Mapping[str, Any]) -> tuple[str, str, bool]:
    """The page, its opening sentences, and whether the models passed."""
    vega_script()
    found = evaluate(plan.job, partial(gather, plan))
    sentences = decision(found)
    text = "\n".join(f"{topic}: {' '.join(said)}" for topic, said in sentences.items())
    return _page(found, sentences, command_of(predictions, options)), text, found.passed


def _page(found: ReportData, sentences: dict[str, list[str]], command: str) -> str:
    plan, names = found.plan, found.leaderboard.names
    page = PageBuilder(theme.model_pens(names))
    warnings = [tag("p.warning", text) for text, kind in plan.job.observer.said.items() if kind == "warning"]
    topics: dict[str, Content] = {topic: " ".join(said) for topic, said in sentences.items()}
    first, (lead, *rest) = next(iter(sentences.items()))
    topics[first] = [tag("strong.bad" if first == "Goal" else "strong", lead), " ", " ".join(rest)]
    if found.checks is not None and not found.checks["passed"].all():
        verdict, _, cases = " ".join(sentences["Checks"]).partition(":")
        topics["Checks"] = [tag("span.bad", verdict, ":"), cases]
    opening = [facts(topics), warnings, page.explain(decision_metrics(found))]
    by_class = classes(found, page)
    explored, data = explorer(found, page)
    parts: dict[str, tuple[str, Content]] = {
        "decision": ("The decision", opening),
        "classes": ("Classes", by_class),
        "explorer": ("Confusion matrix" if plan.job.binding.hard else "Threshold explorer", explored),
        "models": ("Models" if len(names) > 1 else "The model", sections.models(found, page)),
        "segments": ("Segments", segments(found, page)),
        "checks": ("Checks", sections.checks(found, page)),
        "scores": (
            "Scores" if found.calibration is None else "Calibration",
            sections.calibration(found, page),
        ),
        "read": ("What was read", provenance(found, command)),
    }
    parts = {name: part for name, part in parts.items() if part[1]}
    sizes = [plural(found.reading.rows, "prediction"), plural(len(names), "model")]
    sizes += [f"{len(found.classes.table):,} classes"] if found.classes else []
    sizes += [plural(found.segments.total, "segment")] if found.segments else []
    figures = json.dumps({"explorer": data, "charts": page.charts}, separators=(",", ":"), allow_nan=False)
    colours = {
        "ink": theme.INK,
        "muted": theme.MUTED,
        "guide": theme.GUIDE,
        "grid": theme.GRID,
        "font": theme.FONT,
    }
    return Template(asset("page.html")).substitute(
        title=markup(plan.options["title"] or "Classifier evaluation"),
        subtitle=markup(" · ".join(sizes)),
        contents=markup(tag("a", title, href=f"#{name}") for name, (title, _) in parts.items()),
        sections="\n".join(
            tag("section", tag("h2", title), content, id=name, tabindex=-1)
            for name, (title, content) in parts.items()
        ),
        colours=" ".join(f"--{name}: {value};" for name, value in colours.items()),
        style=asset("page.css"),
        figures=base64.b64encode(gzip.compress(figures.encode(), 4, mtime=0)).decode(),
        vega=vega_script().result(),
        script="\n".join(map(asset, ("charts.js", "explorer.js", "page.js"))),
    )
