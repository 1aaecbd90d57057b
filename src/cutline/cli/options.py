"""The flags that several commands share. Each is the keyword argument of the same name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

from cutline.cli.config import apply_config

Flag: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]


def flag(name: str, metavar: str, help: str, **settings: Any) -> Flag:
    """An option that takes a value."""
    return click.option(name, metavar=metavar, help=help, **settings)


def choice(name: str, values: list[str], help: str) -> Flag:
    """An option that takes one of a few words."""
    return click.option(name, type=click.Choice(values, case_sensitive=False), help=help)


TABLE = (
    flag("--label", "COL", "The truth. [default: label]"),
    flag("--positive", "VALUE", "The positive class, unless labels are 0/1, true/false or yes/no."),
    flag(
        "--score", "COL", "Higher means positive. Repeat it for a wide table. [default: score]", multiple=True
    ),
    flag("--predicted", "COL", "Hard predictions, in place of a score.", multiple=True),
    flag("--model", "COL", "Tells the models of a long table apart. [default: model, if there is one]"),
    flag("--weight", "COL", "Sampling weights."),
    flag("--id", "COL", "The case identifier, which pairs rows across models."),
    flag("--labels", "SOURCE", "Another table that holds the label, joined on --id.", multiple=True),
    flag("--unit", "COL", "What rows repeat, such as a customer. Intervals respect those clusters."),
    flag("--where", "SQL", "Keep only the rows that meet this condition. Repeat it for more.", multiple=True),
    choice("--rule", ["gt", "ge"], "Flag score > threshold, or score >= threshold. [default: gt]"),
    choice("--missing", ["error", "drop"], "Rows with no label, score or weight. [default: error]"),
    flag("--cost-fp", "N|COL", "The cost of a false alarm."),
    flag("--cost-fn", "N|COL", "The cost of a miss."),
    flag("--cost-tp", "N|COL", "The cost of a positive that is caught. A gain is negative."),
    flag("--cost-tn", "N|COL", "The cost of a negative that passes."),
    flag("--encoding", "NAME", "Of text files, such as cp1250. [default: detected]"),
    flag("--decimal", ".|,", "The decimal mark, where a file's numbers leave it open."),
    flag("--date-format", "PATTERN", "Such as %d/%m/%Y, where a file's dates leave it open."),
    flag("--storage-options", "KEY=VALUE", "For URLs, as Polars takes them. Repeat it.", multiple=True),
)
SEGMENTS = (
    flag("--by", "COL", "Segments. Repeat it, or use commas.", multiple=True),
    flag("--time", "COL", "Dates or datetimes, to segment by period."),
    flag("--every", "1d|1w|1mo", "The length of a period. [default: 1d]"),
    flag("--bands", "COL=EDGES", "Segment by a number: amount=10,100 or amount=quantiles:4.", multiple=True),
)
CLUSTER = flag("--cluster", "ADDRESS", "Count on Dask: tcp://host:port, or local to start workers here.")
TOTALS = click.option("--totals/--no-totals", default=None, help="Add totals beside the segments.")
THRESHOLDS = flag("--thresholds", "SPEC", "auto, 0.3,0.5, 0:1:0.05, quantiles:100 or all. [default: auto]")
THRESHOLD = flag(
    "--threshold",
    "T",
    "A number, MODEL=T for each model, or a file from choose. [default: 0.5]",
    multiple=True,
)
METRICS = flag("--metrics", "A,B", "Names, aliases, SQL expressions, or all.", multiple=True)
INTERVAL = flag("--interval", "LEVEL", "Add intervals, at a level such as 0.95.", type=float)
FORMAT = choice("--format", ["table", "csv", "json", "markdown"], "[default: table]")
FILE = click.Path(dir_okay=False, path_type=Path)
OUTPUT = click.option("-o", "--output", type=FILE, help="Write to a file, in the format of its extension.")
CONFIG = click.option(
    "--config", type=FILE, is_eager=True, callback=apply_config, help="Options from a TOML file. Flags win."
)
