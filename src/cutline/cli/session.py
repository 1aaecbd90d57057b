"""What every command does before and after its verb."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from cutline.cli.output import Output, check_destination
from cutline.cli.terminal import Terminal, say
from cutline.errors import ArgumentError
from cutline.evaluation.pieces import written_in_pieces
from cutline.observer import Reading
from cutline.options import options_in, options_of
from cutline.spec.binding import Binding
from cutline.spec.job import Job, make_job
from cutline.spec.options import TableOptions
from cutline.spec.predictions import Predictions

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

    @cached_property
    def predictions(self) -> Predictions:
        if not self.source:
            raise ArgumentError("Name the predictions: a file, folder or glob, or `source` in --config.")
        predictions = Predictions(self.source, **{n: v for n, v in self.flags.items() if n in _TABLE_OPTIONS})
        if self.path is not None:
            read = predictions._binding.table.files
            others = [*self.flags.get("threshold", ()), self.flags.get("query"), self.config]
            check_destination(self.path, [*read, *(name for name in others if name and len(str(name)) < 255)])
        return predictions

    @property
    def binding(self) -> Binding:
        return self.predictions._binding

    @cached_property
    def job(self) -> Job:
        """The predictions with the segments that the flags name."""
        return make_job(self.predictions, self.own_flags | {"bins": None})

    @property
    def own_flags(self) -> dict[str, Any]:
        """Those that are not bound in `predictions`."""
        return {name: value for name, value in self.flags.items() if name not in _TABLE_OPTIONS}

    @cached_property
    def output(self) -> Output:
        return Output.of(self.format, self.path)

    @property
    def reading(self) -> Reading:
        """What the last pass found."""
        assert self.terminal.reading is not None
        return self.terminal.reading

    def collect(self) -> pl.DataFrame:
        """Run the verb with the flags that were given."""
        table = self._planned().collect()
        self.terminal.clear()
        return table

    def write(self) -> None:
        """Run the verb and write its table: for programs, as the rows come."""
        if self.output.for_people:
            self.output.write(self.collect(), self.job.names)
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
        """Says that the threshold is only the default, where it is. Programs get that on standard error."""
        note = "The threshold is the default, 0.5. Set it with --threshold, or find one with choose."
        return self.notes([note] * self.terminal.used_default)

    def notes(self, sentences: Iterable[str]) -> list[str]:
        """Sentences for `Output.write`. If standard output will not show them, standard error does."""
        sentences = list(sentences)
        if not self.output.for_people or self.path is not None:
            for sentence in sentences:
                say("note", sentence)
        return sentences


def keys_before(table: pl.DataFrame, first: str) -> list[str]:
    """A result's keys, given the first column that is not one."""
    return [name for name in table.columns[: table.columns.index(first)] if name != "total_over"]
