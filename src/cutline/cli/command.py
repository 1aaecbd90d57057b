"""From a verb to its command, whose flags are the verb's options."""

import inspect
import itertools
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from cutline.cli.config import apply_config, typed_flags, with_filters, without_overruled
from cutline.cli.examples import EXAMPLES
from cutline.cli.output import FORMATS
from cutline.cli.session import Session
from cutline.cli.terminal import Terminal, say
from cutline.inputs.options import Options, TableOptions
from cutline.observer import observing
from cutline.options import Option, options_in, options_of

FILE = click.Path(dir_okay=False, path_type=Path)
_SHARED = {
    "format": Option("", "Default: table.", choices=FORMATS),
    "mlflow": Option("", "Also log the result to MLflow, at MLFLOW_TRACKING_URI.", bool),
}
_LAST = "Output and settings"
_ORDER = (
    Option.section,
    *dict.fromkeys(o.section for o in [*options_in(TableOptions).values(), *options_in(Options).values()]),
    _LAST,
)


class Command(click.Command):
    """Its help has an example and sections. It warns where a flag that takes one value is given twice."""

    sections: Mapping[str, str]  # By the option's name.

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write(f"  cutline {self.name} " + " \\\n      ".join(EXAMPLES[self.name or ""]) + "\n")
        found: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                found.setdefault(self.sections.get(parameter.name or "", _LAST), []).append(record)
        for title, records in sorted(found.items(), key=lambda item: _ORDER.index(item[0])):
            with formatter.section(title):
                formatter.write_dl(records)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in dict.fromkeys(given):
            if given.count(option) > 1 and not option.multiple and not getattr(option, "is_flag", True):
                say(
                    "warning",
                    f"{option.opts[-1]} is given {given.count(option)} times. Only the last counts.",
                )
        return super().parse_args(ctx, args)


def command_for(
    verb: Callable[..., Any], *, without: Collection[str] = (), **more: Option
) -> Callable[[Callable[[Session], int | None]], click.Command]:
    """Make the verb's command from a function that runs it and gives the exit code.

    `more` are flags that only the command has, and `without` are options that it lacks.
    """
    every = {name: o for name, o in more.items() if name not in _SHARED} | options_of(verb) | _SHARED | more
    options = {name: option for name, option in every.items() if name not in without}

    def decorate(function: Callable[[Session], int | None]) -> click.Command:
        def run(source: tuple[str, ...], output: Path | None, config: Path | None, **values: Any) -> int:
            given = {name: value for name, value in values.items() if value is not None and value != ()}
            context = click.get_current_context()
            given = with_filters(without_overruled(given, context), context)
            format, mlflow = given.pop("format", None), given.pop("mlflow", False)
            session = Session(
                verb, source, given, format, output, config, Terminal(), mlflow, typed_flags(context)
            )
            try:
                with observing(session.terminal):
                    return (_logged(function, session) if mlflow else function(session)) or 0
            finally:
                session.terminal.clear()

        parameters = [
            click.Argument(["source"], nargs=-1),
            *itertools.starmap(_flag, options.items()),
            click.Option(
                ["-o", "--output"], type=FILE, help="Write to a file, in the format of its extension."
            ),
            click.Option(
                ["--config"],
                type=FILE,
                is_eager=True,
                callback=apply_config,
                help="Options from a TOML file. Flags win, and --where adds to its filter.",
            ),
        ]
        command = Command(
            verb.__name__, callback=run, params=parameters, help=(verb.__doc__ or "").splitlines()[0]
        )
        command.sections = {name: option.section for name, option in options.items() if name not in _SHARED}
        return command

    return decorate


def _logged(function: Callable[[Session], int | None], session: Session) -> int | None:
    from cutline.integrations.mlflow import import_mlflow, log_to_mlflow

    with redirect_stdout(sys.stderr):  # MLflow prints links, which would land in the table.
        import_mlflow()
    code = function(session)
    if session.result is not None:
        with redirect_stdout(sys.stderr):
            say("note", f"Logged to the MLflow run {log_to_mlflow(session.result)}.")
    return code


def _flag(name: str, option: Option) -> click.Option:
    flag = "--" + name.replace("_", "-")
    if option.type is bool:
        return click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=option.help)
    is_shown = option.default not in (None, 0, inspect.Parameter.empty)
    is_list = option.repeats and not option.help.startswith("One ")
    notes = [option.help, *["Can be repeated."] * is_list, *[f"Default: {option.default}."] * is_shown]
    return click.Option(
        [flag],
        type=click.Choice(option.choices, case_sensitive=False) if option.choices else option.type,
        metavar=option.metavar or None,
        multiple=option.repeats,
        help=" ".join(notes),
    )
