"""What every command does before and after its verb."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import polars as pl

import cutline as cl
from cutline.cli.config import without_overruled
from cutline.cli.options import CLUSTER, CONFIG, FORMAT, OUTPUT, TABLE, Flag
from cutline.cli.output import Output, check_destination
from cutline.cli.terminal import Terminal, say
from cutline.errors import ArgumentError
from cutline.observer import Reading, observing

if TYPE_CHECKING:
    from cutline.counting.job import Job
    from cutline.inputs.binding import Binding


@dataclass
class Session:
    """One run of a command."""

    source: tuple[str, ...]
    reading_flags: dict[str, Any]  # Those of `Predictions`.
    flags: dict[str, Any]  # The verb's own, where they were given.
    format: str | None
    path: Path | None
    config: Path | None
    terminal: Terminal

    @cached_property
    def predictions(self) -> "cl.Predictions":
        if not self.source:
            raise ArgumentError("Name the predictions: a file, folder or glob, or `source` in --config.")
        predictions = cl.Predictions(self.source, **self.reading_flags)
        if self.path is not None:
            read = predictions._binding.table.files
            others = [*self.flags.get("threshold", ()), self.flags.get("query"), self.config]
            check_destination(self.path, [*read, *(name for name in others if name and len(str(name)) < 255)])
        return predictions

    @property
    def binding(self) -> "Binding":
        return self.predictions._binding

    @cached_property
    def job(self) -> "Job":
        """The predictions with the segments that the flags name."""
        from cutline.counting.job import Options, make_job

        segments: Any = {name: value for name, value in self.flags.items() if name in Options.__annotations__}
        return make_job(self.predictions, segments)

    @cached_property
    def output(self) -> Output:
        return Output.of(self.format, self.path)

    @property
    def reading(self) -> Reading:
        """What the last pass found."""
        assert self.terminal.reading is not None
        return self.terminal.reading

    def collect(self, verb: Callable[..., pl.LazyFrame], **more: Any) -> pl.DataFrame:
        """Run a verb with the flags that were given."""
        _ = self.output  # A bad destination is refused before the work.
        table = verb(self.predictions, **(self.flags | more)).collect()
        self.terminal.clear()
        return table

    def cut_notes(self) -> list[str]:
        """Says that the threshold is only the default, where it is. Programs get that on standard error."""
        if "threshold" in self.flags or self.binding.hard:
            return []
        return self.notes(
            ["The threshold is the default, 0.5. Set it with --threshold, or find one with choose."]
        )

    def notes(self, sentences: Iterable[str]) -> list[str]:
        """Sentences for `Output.write`. If standard output will not show them, standard error does."""
        sentences = list(sentences)
        if not self.output.for_people or self.path is not None:
            for sentence in sentences:
                say("note", sentence)
        return sentences


class Command(click.Command):
    """Warns where a flag that takes one value is given twice."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in dict.fromkeys(given):
            if given.count(option) > 1 and not option.multiple and not getattr(option, "is_flag", True):
                say(
                    "warning",
                    f"{option.opts[-1]} is given {given.count(option)} times. Only the last counts.",
                )
        return super().parse_args(ctx, args)


def keys_before(table: pl.DataFrame, first: str) -> list[str]:
    """A result's keys, given the first column that is not one."""
    return [name for name in table.columns[: table.columns.index(first)] if name != "total_over"]


def verb(*flags: Flag, formats: bool = True) -> Callable[[Callable[[Session], int | None]], click.Command]:
    """Make a command that reads predictions. What the function returns is the exit code."""

    def decorate(function: Callable[[Session], int | None]) -> click.Command:
        def run(source: tuple[str, ...], output: Path | None, config: Path | None, **values: Any) -> int:
            from cutline.inputs.predictions import OPTIONS

            given = {name: value for name, value in values.items() if value is not None and value != ()}
            given = without_overruled(given, click.get_current_context())
            reading = {name: given.pop(name) for name in OPTIONS if name in given}
            session = Session(source, reading, given, given.pop("format", None), output, config, Terminal())
            try:
                with observing(session.terminal):
                    return function(session) or 0
            finally:
                session.terminal.clear()

        command: Callable[..., Any] = run
        for option in reversed((*flags, *TABLE, CLUSTER, *([FORMAT] if formats else []), OUTPUT, CONFIG)):
            command = option(command)
        command = click.argument("source", nargs=-1)(command)
        return click.command(function.__name__, cls=Command, help=function.__doc__)(command)

    return decorate
