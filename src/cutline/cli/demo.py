"""`cutline demo`: a tour of four verbs on a small table that comes with the package."""

from collections.abc import Iterator
from pathlib import Path

import click
import polars as pl

import cutline as cl
from cutline.cli.matrices import two_class_blocks
from cutline.cli.output import Output, check_destination
from cutline.observer import Observer, observing
from cutline.results.blocks import Block, KeyedTable
from cutline.wording import exact

TABLE = Path(cl.__file__).parent / "data" / "breast_cancer.csv"
MISS_COST = 10


@click.command()
@click.option(
    "-o",
    "--output",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="cutline-demo.html",
    show_default=True,
    help="The report.",
)
def demo(path: Path) -> None:
    """A tour on the Wisconsin breast cancer data, and its report."""
    check_destination(path, [TABLE])
    predictions = cl.Predictions(TABLE, label="diagnosis", positive="malignant", id="case")
    Output().show(_tour(predictions))
    cl.report(predictions, by="nucleus_size", cost_fn=MISS_COST, cost_fp=1, minimize="cost").save(path)
    Output().show([[], f"Open {path} in a browser, and drag the threshold yourself."])


def _tour(predictions: "cl.Predictions") -> Iterator[Block]:
    summary = cl.summary(predictions, metrics="rows,positives,roc_auc,average_precision,brier").collect()
    leader = summary.sort("roc_auc").row(-1, named=True)
    is_leader = pl.col("model") == leader["model"]
    yield (
        f"{summary.height} models scored {leader['rows']} breast tumours, of which {leader['positives']} are "
        "malignant, each time without having seen that case. The data is the Wisconsin Diagnostic Breast "
        "Cancer set of Wolberg, Street and Mangasarian."
    )
    yield "1. How good is each model? (cutline summary)"
    yield KeyedTable(summary.drop("rows", "positives"), ["model"])

    yield "2. What happens at the usual threshold? (cutline matrix)"
    observer = Observer()
    with observing(observer):
        matrix = cl.matrix(predictions, where=is_leader).collect()
    assert observer.reading is not None
    yield from two_class_blocks(matrix, observer.reading, predictions._bound)

    yield "3. Lowering the threshold trades misses for false alarms. (cutline sweep)"
    sweep = cl.sweep(predictions, where=is_leader, thresholds=[0.02, 0.1, 0.3, 0.5, 0.7, 0.9]).collect()
    yield KeyedTable(sweep.select("threshold", "accuracy", "recall", false_alarms="fp", misses="fn"))

    yield f"4. Say that a miss is {MISS_COST} times as bad as a false alarm. (cutline choose)"
    choice = cl.choose(predictions, cost_fn=MISS_COST, cost_fp=1).collect()
    yield KeyedTable(choice.select("model", "threshold", "cost", false_alarms="fp", misses="fn"), ["model"])
    usual = matrix.row(0, named=True)
    best = choice.filter(is_leader).row(0, named=True)
    yield (
        f"For {leader['model']}, moving the threshold from {exact(usual['threshold'])} to "
        f"{exact(best['threshold'])} takes the misses from {usual['fn']} to {best['fn']}, and the false "
        f"alarms from {usual['fp']} to {best['fp']}."
    )
