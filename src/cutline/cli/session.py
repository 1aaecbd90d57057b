"""`Session`: one run of a command, with what every command does before and after its verb."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from cutline.cli.output import Output, check_destination
from cutline.cli.terminal import Terminal, say
from cutline.errors import ArgumentError
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.opening import bind
from cutline.inputs.options import COST_OPTIONS, TableOptions
from cutline.inputs.predictions import Predictions, predictions_under
from cutline.observer import Reading
from cutline.options import options_in, options_of
from cutline.policies.parsing import Choice, choice_in

if TYPE_CHECKING:
    from cutline.reporting.report import Report

_TABLE_OPTIONS = options_in(TableOptions)
_LONGEST_FILE_NAME = 254


@dataclass
class Session:
    """The verb, what was given for it, and where its result goes."""

    verb: Callable[..., Any]
    source: tuple[str, ...]
    flags: dict[str, Any]  # The options that were given, on the command line or in a config file.
    typed_flags: Collection[str]  # Those that came from the command line.
    format: str | None
    has_junit: bool
    path: Path | None
    config: Path | None
    logs_to_mlflow: bool
    terminal: Terminal = field(default_factory=Terminal)
    result: "pl.DataFrame | Report | None" = None  # Kept for MLflow.
    keys: list[str] | None = None  # Those of the result, unless its columns are the user's own.

    @cached_property
    def output(self) -> Output:
        return Output.of(self.format, self.path, self.terminal, has_junit=self.has_junit)

    @cached_property
    def predictions(self) -> Predictions:
        """The source under the flags that describe it. Refuses an output file that is one of the inputs."""
        if not self.source:
            raise ArgumentError("Name the predictions: a file, folder or glob, or `source` in --config.")
        table_options = {name: value for name, value in self.flags.items() if name in _TABLE_OPTIONS}
        predictions = predictions_under(self.choice, self.source, table_options)
        self.check_destination(predictions._bound.table.files)
        return predictions

    @cached_property
    def choice(self) -> Choice | None:
        """The table that `--threshold` names, which is read only once."""
        return choice_in(self.flags.get("threshold"))

    def check_destination(self, source_files: Sequence[str]) -> None:
        if self.path is not None:
            check_destination(self.path, [*source_files, *self._other_inputs()])

    def _other_inputs(self) -> list[str]:
        """The values of other options that may name a file.

        A long query names none, and cannot be looked up.
        """
        values = [
            *self.flags.get("threshold", ()),
            *self.flags.get("reference", ()),
            self.flags.get("query"),
            self.flags.get("recalibration"),
            self.flags.get("cost_matrix"),
            self.config,
        ]
        return [str(value) for value in values if value and len(str(value)) <= _LONGEST_FILE_NAME]

    @property
    def arguments(self) -> dict[str, Any]:
        """What the verb takes beside the `predictions`.

        Typed costs are given again, so that a verb with no use for them can refuse them.
        """
        arguments = {
            name: value
            for name, value in self.flags.items()
            if name not in _TABLE_OPTIONS or (name in COST_OPTIONS and name in self.typed_flags)
        }
        return arguments if self.choice is None else arguments | {"threshold": self.choice}

    @cached_property
    def bound(self) -> BoundPredictions:
        """The predictions with the segments that the flags name."""
        return bind(self.predictions, self.arguments, needs_labels=False)

    @property
    def reading(self) -> Reading:
        """What the last pass found."""
        assert self.terminal.reading is not None
        return self.terminal.reading

    def check_required(self) -> None:
        """Refuse to run without an option that has no default."""
        for name, option in options_of(self.verb).items():
            if option.default is inspect.Parameter.empty and name not in self.flags:
                raise ArgumentError(f"{self.verb.__name__} needs --{name}. {option.help}")

    def collect(self) -> pl.DataFrame:
        """Run the verb with the flags that were given."""
        _ = self.output  # A bad destination is refused before the work.
        self.check_required()
        table: pl.DataFrame = self.verb(self.predictions, **self.arguments).collect()
        self.finish(table)
        return table

    def finish(self, result: "pl.DataFrame | Report") -> None:
        """Keep the result, and take the progress bar away so that it can be printed."""
        self.result = result
        self.terminal.clear()

    def threshold_notes(self) -> list[str]:
        """As `notes`, for a sentence that says if the threshold is only the default."""
        if not self.terminal.used_default:
            return []
        return self.notes(
            ["The threshold is the default, 0.5. Set it with --threshold, or find one with choose."]
        )

    def notes(self, sentences: Sequence[str]) -> list[str]:
        """Those of these sentences that are to follow the table.

        Unless that is a plain table on the screen, they are said on standard error.
        """
        if self.output.format != "table" or self.path is not None:
            for sentence in sentences:
                say("note", sentence)
        return list(sentences) if self.output.format == "table" else []
