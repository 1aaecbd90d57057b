"""`report`: one offline page on which a team can decide."""

import base64
import gzip
import json
import os
from dataclasses import dataclass, field
from string import Template
from typing import Unpack

from cutline.analysis.cuts import Threshold
from cutline.charts import theme
from cutline.counting.grids import Thresholds
from cutline.counting.job import Input, Options, make_job
from cutline.counting.segments import period_key
from cutline.errors import plural
from cutline.expressions import Column, Columns
from cutline.reporting import sections
from cutline.reporting.assets import asset, vega_script
from cutline.reporting.brief import Asked, Brief
from cutline.reporting.decision import decision, decision_metrics
from cutline.reporting.explorer import explorer
from cutline.reporting.findings import Findings, gather
from cutline.reporting.markup import Content, facts, markup, tag
from cutline.reporting.provenance import command_of, provenance
from cutline.reporting.segments import segments
from cutline.reporting.sheet import Sheet
from cutline.saving import replacing


@dataclass(frozen=True)
class Report:
    """A finished page. It displays in a notebook."""

    html: str = field(repr=False)
    decision: str  # Its opening sentences, one topic to a line.
    passed: bool  # False if a check failed, or no threshold meets the goal for some model.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page. A failure leaves what was there whole."""
        with replacing(path) as file:
            file.write(self.html.encode(errors="replace"))

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 80vh; min-height: 640px; border: 0"
        return tag("iframe", srcdoc=self.html, sandbox="allow-scripts", title="Cutline report", style=style)


def report(
    predictions: Input,
    *,
    threshold: Threshold | None = None,
    maximize: Column | None = None,
    minimize: Column | None = None,
    require: Columns | None = None,
    holdout: Column | None = None,
    confidence: float | None = None,
    check: Columns | None = None,
    baseline: str | None = None,
    metrics: Columns | None = None,
    thresholds: Thresholds | None = None,
    over: Columns | None = None,
    depth: int | None = None,
    alpha: float | None = None,
    min_rows: int | None = None,
    interval: float | None = None,
    max_fpr: float | None = None,
    bins: int | str | None = None,
    title: str | None = None,
    **options: Unpack[Options],
) -> Report:
    """The decision, a threshold explorer, and the models, segments and calibration, as one HTML page.

    Args:
        threshold: As for `matrix`. Without it or a goal, the page says that 0.5 is only the default.
        maximize, minimize, require, holdout, confidence: The goal that chooses each model's threshold.
        check: Conditions for `check`. Where there is no goal, those of `require` join them.
        baseline: The model from which differences are shown. Default: the one that leads.
        metrics: Of `sweep` or `summary`. Segments are ranked by the first.
        thresholds: The explorer's steps. Default: round numbers, finer where the scores crowd.
        over, depth, alpha: As for `slices`. Default: the segment keys, if there are several.
        min_rows: Smaller groups are marked as small (default 30), and skipped by the checks (default 0).
        interval: The level of all intervals. Default 0.95.
        max_fpr, bins: As for `summary` and `calibration`.
        title: The page's heading.
        options: As for `sweep`. `time` gives the trend.
    """
    asked = Asked(
        threshold, maximize, minimize, require, holdout, confidence, check, baseline, metrics, thresholds,
        over, depth, alpha, min_rows, interval, max_fpr, bins, title,
    )  # fmt: skip
    job, time = make_job(predictions, options), options.get("time")
    period = None if time is None else period_key(job.binding.table, time, options.get("every") or "1d").name
    brief = Brief.of(job, asked, timed=period)
    vega_script()
    found = gather(brief)
    sentences = decision(found)
    page = _page(found, sentences, command_of(predictions, asked, options))
    return Report(
        page, "\n".join(f"{topic}: {' '.join(said)}" for topic, said in sentences.items()), found.passed
    )


def _page(found: Findings, sentences: dict[str, list[str]], command: str) -> str:
    brief, names = found.brief, found.standings.names
    sheet = Sheet(theme.model_pens(names))
    warnings = [tag("p.warning", text) for text, kind in brief.job.observer.said.items() if kind == "warning"]
    topics: dict[str, Content] = {topic: " ".join(said) for topic, said in sentences.items()}
    topics["Model"] = [tag("strong", sentences["Model"][0]), " ", " ".join(sentences["Model"][1:])]
    if found.checks is not None and not found.checks["passed"].all():
        verdict, _, cases = " ".join(sentences["Checks"]).partition(":")
        topics["Checks"] = [tag("span.bad", verdict, ":"), cases]
    opening = [facts(topics), warnings, sheet.explain(decision_metrics(found))]
    explored, data = explorer(found, sheet)
    parts: dict[str, tuple[str, Content]] = {
        "decision": ("The decision", opening),
        "explorer": ("Confusion matrix" if brief.job.binding.hard else "Threshold explorer", explored),
        "models": ("Models" if len(names) > 1 else "The model", sections.models(found, sheet)),
        "segments": ("Segments", segments(found, sheet)),
        "checks": ("Checks", sections.checks(found, sheet)),
        "scores": (
            "Scores" if found.calibration is None else "Calibration",
            sections.calibration(found, sheet),
        ),
        "read": ("What was read", provenance(found, command)),
    }
    parts = {name: part for name, part in parts.items() if part[1]}
    sizes = [plural(found.reading.rows, "prediction"), plural(len(names), "model")]
    sizes += [plural(found.segments.total, "segment")] if found.segments else []
    figures = json.dumps({"explorer": data, "charts": sheet.charts}, separators=(",", ":"), allow_nan=False)
    colours = {
        "ink": theme.INK,
        "muted": theme.MUTED,
        "guide": theme.GUIDE,
        "grid": theme.GRID,
        "font": theme.FONT,
    }
    return Template(asset("page.html")).substitute(
        title=markup(brief.asked.title or "Classifier evaluation"),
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
