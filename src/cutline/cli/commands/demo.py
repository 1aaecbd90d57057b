"""`cutline demo`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import polars as pl

import cutline as cl
from cutline.cli.command import FILE
from cutline.cli.commands.matrix import drawings
from cutline.cli.output import Output, check_destination
from cutline.observer import Observer, observing
from cutline.wording import exact

TABLE = Path(cl.__file__).parent / "data" / "breast_cancer.csv"
MISS_COST = 10


@click.command()
@click.option(
    "-o", "--output", "path", type=FILE, default="cutline-demo.html", show_default=True, help="The report."
)
def demo(path: Path) -> None:
    """A tour on the Wisconsin breast cancer data, and its report."""
    check_destination(path, [TABLE])
    predictions = cl.Predictions(TABLE, label="diagnosis", positive="malignant", id="case")
    output = Output.of("table", None)
    output.write_blocks(_tour(predictions, output))
    cl.report(predictions, by="nucleus_size", cost_fn=MISS_COST, cost_fp=1, minimize="cost").save(path)
    output.write_blocks([[], output.sentence(f"Open {path} in a browser, and drag the threshold yourself.")])


def _tour(predictions: "cl.Predictions", output: Output) -> Iterator[Iterable[str]]:
    summary = cl.summary(predictions, metrics="rows,positives,roc_auc,average_precision,brier").collect()
    leader = summary.sort("roc_auc")[-1].row(0, named=True)
    only = pl.col("model") == leader["model"]
    yield output.sentence(
        f"{summary.height} models scored {leader['rows']} breast tumours, of which {leader['positives']} are "
        "malignant, each time without having seen that case. The data is the Wisconsin Diagnostic Breast "
        "Cancer set of Wolberg, Street and Mangasarian."
    )
    yield output.sentence("1. How good is each model? (cutline summary)")
    yield output.table(summary.drop("rows", "positives"), ["model"])

    yield output.sentence("2. What happens at the usual threshold? (cutline matrix)")
    with observing(observer := Observer()):
        default = cl.matrix(predictions, where=only).collect()
    assert observer.reading is not None
    yield from drawings(default, output, observer.reading, predictions._binding)

    yield output.sentence("3. Lowering the threshold trades misses for false alarms. (cutline sweep)")
    swept = cl.sweep(predictions, where=only, thresholds=[0.02, 0.1, 0.3, 0.5, 0.7, 0.9]).collect()
    yield output.table(swept.select("threshold", "accuracy", "recall", false_alarms="fp", misses="fn"))

    yield output.sentence(
        f"4. Say that a miss is {MISS_COST} times as bad as a false alarm. (cutline choose)"
    )
    chosen = cl.choose(predictions, cost_fn=MISS_COST, cost_fp=1).collect()
    yield output.table(chosen.select("model", "threshold", "cost", false_alarms="fp", misses="fn"), ["model"])
    best, usual = chosen.filter(only).row(0, named=True), default.row(0, named=True)
    yield output.sentence(
        f"For {leader['model']}, moving the threshold from {exact(usual['threshold'])} to "
        f"{exact(best['threshold'])} takes the misses from {usual['fn']} to {best['fn']}, and the false "
        f"alarms from {usual['fp']} to {best['fp']}."
    )
