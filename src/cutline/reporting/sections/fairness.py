"""The gaps between the segments' rates: a sentence in the opening, and their section."""

from collections.abc import Iterator

import polars as pl

from cutline.charts.labels import legible
from cutline.columns import CLASS
from cutline.errors import listing
from cutline.reporting.builder import PageBuilder
from cutline.reporting.columns import Column, estimates, numbers, texts
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.markup import Content, breakable, tag
from cutline.reporting.numbers import interval_text
from cutline.reporting.tables import MOST_ROWS
from cutline.verbs.fairness import MEASURES
from cutline.wording import UNDEFINED, number


def widest_gap(found: ReportData) -> Iterator[str]:
    if found.fairness is None:
        return
    every = found.fairness.filter(model=found.leaderboard.leader)
    if (own := every.filter(pl.col("difference").is_not_null(), pl.col("groups") > 1)).is_empty():
        yield "The gaps between the segments are undefined."
        return
    row = own.sort("difference", descending=True, maintain_order=True).row(0, named=True)
    if row["difference"]:
        whose = f" for “{legible(row[CLASS])}”" if CLASS in row else ""
        ends = interval_text(row, "difference")
        within = f" ({found.plan.level_text} interval {ends})" if ends else ""
        yield (
            f"The {'widest ' * (len(own) > 1)}gap is in {_name(row['measure'])}{whose}: "
            f"{number(row['difference'])}{within}, between {legible(row['lowest'])} and "
            f"{legible(row['highest'])}.{' It may be chance.' * (row['difference_low'] == 0)}"
        )
    else:
        yield "No gap is found between the segments."
    if undefined := len(every) - len(own):
        are = "is" if undefined == 1 else "are"
        yield f"Of the {len(every):,} gaps, {undefined:,} {are} undefined, since a segment lacks that rate."


def fairness(found: ReportData, page: PageBuilder) -> Content:
    if found.fairness is None:
        return None
    shown, plan = found.fairness.head(MOST_ROWS), found.plan

    def extreme(title: str) -> Column:
        values = shown[title.lower()]
        return texts(title, values, [breakable(legible(text)) if text else UNDEFINED for text in values])

    columns = [
        page.model_column(page.models[model] for model in shown["model"]) if len(page.models) > 1 else None,
        texts("Class", shown[CLASS]) if CLASS in shown.columns else None,
        texts("Measure", shown["measure"], list(map(_name, shown["measure"]))),
        estimates("Difference", shown, "difference"),
        estimates("Ratio", shown, "ratio"),
        extreme("Lowest"),
        extreme("Highest"),
        numbers("Segments", shown["groups"]) if _has_left_out(found, shown) else None,
    ]
    note = [
        f"How far apart the rates of the segments by {listing(plan.segments)} are. Equal rates give a "
        f"difference of 0 and a ratio of 1. The {plan.level_text} intervals allow for the picking of "
        "the extremes.",
        " The leader's rates are under Segments." * bool(plan.options["fairness"] and not plan.per_class),
        f" Segments of under {plan.min_rows:,} rows are left out while two others remain."
        * bool(plan.options["min_rows"]),
        f" These are the first {len(shown):,} of {len(found.fairness):,} rows."
        * (len(shown) < len(found.fairness)),
    ]
    terms = [
        tag(
            "li",
            tag("b", _name(name)),
            f" The same {' and '.join(map(_name, MEASURES[name]))} in every segment.",
        )
        for name in shown["measure"].unique(maintain_order=True)
    ]
    return [tag("p.note", note), page.table("Fairness", columns), tag("ul.terms", terms)]


def _has_left_out(found: ReportData, shown: pl.DataFrame) -> bool:
    return found.segments is not None and bool((shown["groups"] < found.segments.total).any())


def _name(name: str) -> str:
    return "false positive rate" if name == "fpr" else name.replace("_", " ")
