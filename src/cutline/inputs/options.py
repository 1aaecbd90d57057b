"""The options that every verb takes: how to read the table, and how to group its rows."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from functools import partial
from typing import Annotated, Literal, TypeAlias, TypedDict

from cutline.expressions import Column, Columns
from cutline.inputs.cost_matrix import Costs
from cutline.metrics.curve import CurveOptions
from cutline.options import Option
from cutline.policies.grids import SIGNS, Rule
from cutline.policies.savings import EXPECTED_SAVING
from cutline.sources.opening import Source
from cutline.sources.results import Saved
from cutline.sources.storage import StorageOptions

Missing: TypeAlias = Literal["error", "drop", "estimate"]
Bands: TypeAlias = Mapping[str, str | Sequence[float]] | str | Sequence[str]
_Price: TypeAlias = float | Column | None

_of_columns = partial(Option, section="Columns")
_of_rows = partial(Option, section="Rows and scores")
_of_costs = partial(Option, section="Costs")
_of_segments = partial(Option, section="Segments")
_of_files = partial(Option, section="Files")
_of_scale = partial(Option, section="Large tables")


class TableOptions(TypedDict, total=False):
    """The options of `Predictions`."""

    label: Annotated[Column, _of_columns("COL", "The truth, or '' if none has come yet.", default="label")]
    positive: Annotated[
        object, _of_columns("VALUE", "The positive class, unless labels are 0/1, true/false or yes/no.")
    ]
    score: Annotated[
        Columns | None,
        _of_columns(
            "COL",
            "The model's scores. Several make a wide table, each one a model. Default: score.",
            repeats=True,
        ),
    ]
    predicted: Annotated[
        Columns | None, _of_columns("COL", "Hard predictions, in place of a score.", repeats=True)
    ]
    classes: Annotated[
        str | Iterable[object] | None,
        _of_columns(
            "A,B,C",
            "Many classes, in the order of their scores; or all. Scores are then the columns named as the "
            "classes, a pattern such as p_{class}, or a list.",
            repeats=True,
        ),
    ]
    top_class: Annotated[
        bool, _of_columns("", "Judge whether the top class is right, by its score.", bool, default=False)
    ]
    one_hot: Annotated[
        bool,
        _of_columns("", "The label's columns of 0 and 1 mark one class for each case.", bool, default=False),
    ]
    ignore_class: Annotated[
        object,
        _of_columns("CLASS", "A background class, which averages over the classes leave out.", repeats=True),
    ]
    tag_separator: Annotated[
        str | None,
        _of_columns("TEXT", "What joins a case's tags in one cell, such as ;. An empty cell means no tags."),
    ]
    model: Annotated[
        Column | None,
        _of_columns("COL", "Tells the models of a long table apart. Default: model, if there is one."),
    ]
    weight: Annotated[Column | None, _of_columns("COL", "Sampling weights.")]
    prevalence: Annotated[
        float | None,
        _of_rows(
            "RATE", "The true share of positives. Each model's negatives are weighted to give it.", float
        ),
    ]
    recalibration: Annotated[
        Saved | None, _of_rows("FILE", "What recalibrate gave or saved. Every score goes through it.")
    ]
    id: Annotated[Column | None, _of_columns("COL", "The case identifier, which pairs rows across models.")]
    unit: Annotated[
        Column | None, _of_columns("COL", "What rows repeat, such as a customer. Intervals respect it.")
    ]
    strata: Annotated[
        Column | None,
        _of_columns("COL", "The strata of a sample, as sample gives them. Intervals respect them."),
    ]
    where: Annotated[
        Columns | None, _of_rows("SQL", "Keep only the rows that meet these conditions.", repeats=True)
    ]
    rule: Annotated[
        Rule | None,
        _of_rows(
            "",
            "Flag score > threshold (gt, the default) or >= (ge); or, where low scores mean positive, "
            "< (lt) or <= (le).",
            choices=tuple(SIGNS),
        ),
    ]
    rank: Annotated[
        Literal["expected-saving"] | None,
        _of_rows(
            "",
            "Put thresholds on what a flag is expected to save, from each row's probability and costs. "
            "With many classes, predict the one of the lowest expected cost.",
            choices=(EXPECTED_SAVING,),
        ),
    ]
    missing: Annotated[
        Missing | None,
        _of_rows(
            "",
            "Refuse (the default) or drop rows with no label, score or weight. Or estimate: labelled rows "
            "stand for all rows of like score.",
            choices=("error", "drop", "estimate"),
        ),
    ]
    cost_fp: Annotated[_Price, _of_costs("N|COL", "The cost of a false alarm.")]
    cost_fn: Annotated[_Price, _of_costs("N|COL", "The cost of a miss.")]
    cost_tp: Annotated[
        _Price, _of_costs("N|COL", "The cost of a positive that is caught. A gain is negative.")
    ]
    cost_tn: Annotated[_Price, _of_costs("N|COL", "The cost of a negative that passes.")]
    cost_review: Annotated[float | None, _of_costs("N", "The cost of a review, in a review zone.", float)]
    cost_matrix: Annotated[
        Costs | None, _of_costs("FILE", "For many classes: a cost for each actual and predicted class.")
    ]
    labels: Annotated[
        Source | None,
        _of_columns("SOURCE", "Another table that holds the label, joined on id.", repeats=True),
    ]
    columns: Annotated[
        str | Iterable[object] | None,
        _of_files("A,B,C", "The names of all columns, for a text file that has no header.", repeats=True),
    ]
    encoding: Annotated[str | None, _of_files("NAME", "Of text files, such as cp1250. Default: detected.")]
    decimal: Annotated[
        str | None, _of_files(".|,", "The decimal mark, where a file's numbers leave it open.")
    ]
    date_format: Annotated[
        str | None, _of_files("PATTERN", "Such as %d/%m/%Y, where a file's dates leave it open.")
    ]
    storage_options: Annotated[
        StorageOptions | None, _of_files("KEY=VALUE", "For URLs, as Polars takes them.", repeats=True)
    ]


_CELL_COSTS = ("cost_fp", "cost_fn", "cost_tp", "cost_tn")
COST_OPTIONS = (*_CELL_COSTS, "cost_review", "cost_matrix")
# Those that can name a column.
COLUMN_OPTIONS = ("label", "score", "predicted", "model", "weight", "id", "unit", "strata", *_CELL_COSTS)


class _SegmentOptions(TypedDict, total=False):
    by: Annotated[
        Columns | None, _of_segments("COL", "Segments. Several give their combinations.", repeats=True)
    ]
    time: Annotated[Column | None, _of_segments("COL", "Dates or datetimes, to segment by period.")]
    every: Annotated[
        str | None, _of_segments("1d|1w|1mo", "The length of a period, or all for no periods. Default: 1d.")
    ]
    delay: Annotated[
        str | None,
        _of_segments("4w", "How long a label takes to come. Rows that are more recent count as unlabelled."),
    ]
    as_of: Annotated[
        date | str | None,
        _of_segments("DATE", "When the labels were taken, for the delay. Default: the latest time."),
    ]
    bands: Annotated[
        Bands | None,
        _of_segments("COL=EDGES", "Segment by a number: amount=10,100 or amount=quantiles:4.", repeats=True),
    ]
    totals: Annotated[bool, _of_segments("", "Add totals beside the segments.", bool, default=False)]


class Options(_SegmentOptions, TableOptions, total=False):
    """What every verb takes."""

    cluster: Annotated[
        object, _of_scale("ADDRESS", "Count on Dask: tcp://host:port, or local to start workers here.")
    ]
    memory_limit: Annotated[
        int | str | None,
        _of_scale("SIZE", "Such as 1GB. Past it, rows are sorted on disk. Default: 80% of what is free."),
    ]


class OptionsWithCurves(CurveOptions, Options):
    """What the verbs take that have metrics over all thresholds."""
