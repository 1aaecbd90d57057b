"""The section on the scores themselves: their calibration, and how the two classes' overlap."""

from cutline import charts
from cutline.charts.labels import legible
from cutline.charts.theme import class_pens
from cutline.reporting.builder import PageBuilder
from cutline.reporting.figures.gather import ReportData
from cutline.reporting.markup import Content


def scores(found: ReportData, page: PageBuilder) -> Content:
    figures: list[Content] = []
    if found.calibration is not None:
        drawn = {legible(name) for name in found.calibration.get_column("model", default=[])}
        note = [
            "Where scores can be read as probabilities, the points lie on the diagonal. Above it, positives "
            f"are more common than the score says. Bands are {found.plan.level_text} intervals.",
            " Models whose scores are not probabilities are left out." * (0 < len(drawn) < len(page.models)),
        ]
        chart = charts.reliability(found.calibration, models=page.models)
        pens = [pen for pen in page.pens if pen.name in drawn and len(drawn) == 2]
        figures.append(page.figure("reliability", chart, pens, "Reliability", note))
    if found.histogram is not None:
        classes = {"positive": found.reading.positive, "negative": found.reading.negative}
        names = {side: f"{legible(name)} ({side})" for side, name in classes.items()}
        chart = charts.distribution(found.histogram, **names, models=page.models)
        hint = "The less the two classes overlap, the better a threshold can part them."
        figures.append(page.figure("distribution", chart, class_pens(**names), "Scores by class", hint))
    return figures
