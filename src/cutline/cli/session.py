"""What every command does before and after its verb."""

import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from cutline.cli.output import Output, check_destination
from cutline.cli.terminal import Terminal, say
from cutline.errors import ArgumentError
from cutline.evaluation.pieces import written_in_pieces
from cutline.inputs.bound import BoundPredictions
from cutline.inputs.opening import bind
from cutline.inputs.options import COST_OPTIONS, TableOptions
from cutline.inputs.predictions import Predictions
from cutline.observer import Reading
from cutline.options import options_in, options_of

if TYPE_CHECKING:
    from cutline.reporting.report import Report

_TABLE_OPTIONS = options_in(TableOptions)


@dataclass
class Session:
    """One run of a command."""

    verb: Callable[..., Any]
    source: tuple[str, ...]
    flags: dict[str, Any]  # Those that were given.
    format: str | None
    path: Path | None
    config: Path | None
    terminal: Terminal
    mlflow: bool = False
    typed: Collection[str] = ()  # The flags that came from the command line, and not from a recipe.
    result: "pl.DataFrame | Report | None" = None  # Kept for MLflow.

    @cached_property
    def predictions(self) -> Predictions:
        if not self.source:
            raise ArgumentError("Name the predictions: a file, folder or glob, or `source` in --config.")
        predictions = Predictions(self.source, **{n: v for n, v in self.flags.items() if n in _TABLE_OPTIONS})
        if self.path is not None:
            read = predictions._binding.table.files
            others = [
                *self.flags.get("threshold", ()),
                *self.flags.get("reference", ()),
                *map(self.flags.get, ("query", "recalibration")),
                self.config,
            ]
            check_destination(self.path, [*read, *(name for name in others if name and len(str(name)) < 255)])
        return predictions

    @property
    def binding(self) -> BoundPredictions:
        return self.predictions._binding

    @cached_property
    def bound(self) -> BoundPredictions:
        """The predictions with the segments that the flags name."""
        return bind(self.predictions, self.own_flags | {"bins": None}, needs_labels=False)

    @property
    def own_flags(self) -> dict[str, Any]:
        """Those that are not bound in `predictions`, and typed costs, which a verb may have no use for."""
        return {
            name: value
            for name, value in self.flags.items()
            if name not in _TABLE_OPTIONS or (name in COST_OPTIONS and name in self.typed)
        }

    @cached_property
    def output(self) -> Output:
        return Output.of(self.format, self.path, has_junit=self.verb.__name__ in ("check", "monitor"))

    @property
    def reading(self) -> Reading:
        """What the last pass found."""
        assert self.terminal.reading is not None
        return self.terminal.reading

    def collect(self) -> pl.DataFrame:
        """Run the verb with the flags that were given."""
        table = self.result = self._planned().collect()
        self.terminal.clear()
        return table

    def write(self) -> None:
        """Run the verb and write its table: for programs, as the rows come."""
        if self.output.for_people or self.mlflow:
            table = self.collect()
            self.output.write(table, [name for name in self.bound.keys.names if name in table.columns])
            return
        with written_in_pieces():
            rows = self._planned()
        self.output.write_lazily(rows, started=self.terminal.clear)

    def _planned(self) -> pl.LazyFrame:
        _ = self.output  # A bad destination is refused before the work.
        needed = [
            name
            for name, option in options_of(self.verb).items()
            if option.default is inspect.Parameter.empty
        ]
        for name in (name for name in needed if name not in self.flags):
            raise ArgumentError(f"{self.verb.__name__} needs --{name}. {options_of(self.verb)[name].help}")
        return self.verb(self.predictions, **self.own_flags)

    def cut_notes(self) -> list[str]:
        """Says that the threshold is only the default, where it is."""
        note = "The threshold is the default, 0.5. Set it with --threshold, or find one with choose."
        return self.notes([note] * self.terminal.used_default)

    def notes(self, sentences: Iterable[str]) -> list[str]:
        """Sentences to follow a table in the terminal. Any other output leaves them to standard error."""
        sentences = list(sentences)
        if self.output.format != "table" or self.path is not None:
            for sentence in sentences:
                say("note", sentence)
        return sentences if self.output.format == "table" else []
