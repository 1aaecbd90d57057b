"""The `cutline` command, and its exit codes."""

import errno
import io
import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

import click

import cutline as cl
from cutline.cli import commands
from cutline.cli.command import command_for
from cutline.cli.interrupt import INTERRUPTED, stop_now, watch_for_ctrl_c
from cutline.cli.terminal import complain, say
from cutline.errors import CutlineError
from cutline.spelling import on_command_line

BAD_INPUT, INTERNAL_FAULT, PIPE_CLOSED = 2, 70, 141
_PLAIN = ("calibration", "summary", "sweep")  # Their commands write the table, and nothing else.


class _Verbs(click.Group):
    """Loads only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*_PLAIN, *(found.name for found in pkgutil.iter_modules(commands.__path__))])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _PLAIN:
            return command_for(getattr(cl, cmd_name))(lambda session: session.write())
        is_known = cmd_name in self.list_commands(ctx)
        return getattr(import_module(f"cutline.cli.commands.{cmd_name}"), cmd_name) if is_known else None


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="cutline")
def cutline() -> None:
    """Evaluate classifiers over large prediction tables.

    SOURCE is a file, folder or glob. Wherever a column is asked for, a SQL expression serves too.

    Exit codes: 0 done; 1 a condition failed, or no threshold meets the requirements; 2 bad arguments or data.
    """


@on_command_line()
def run(arguments: Sequence[str]) -> int:
    """Run a command and give its exit code. Only a failed check gives 1, so that CI can rely on it."""
    try:
        with cutline.make_context("cutline", list(arguments)) as context:
            return cutline.invoke(context) or 0
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show(text := io.StringIO())
        complain(text.getvalue())
        return BAD_INPUT
    except CutlineError as error:
        say("error", str(error))
        return BAD_INPUT
    except MemoryError:
        say("error", "Out of memory. Ask for fewer groups or thresholds, or keep fewer rows with --where.")
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF):
            raise
        say("error", f"Cannot write: {error.strerror}.")
        return BAD_INPUT


def run_and_exit() -> None:
    """Run the process's own command line."""
    try:
        watch_for_ctrl_c()
        code = run(sys.argv[1:])
    except BaseException:  # A Polars panic is not an Exception, and would leave Python with exit code 1.
        complain(traceback.format_exc())
        code = INTERNAL_FAULT
    if code in (INTERRUPTED, PIPE_CLOSED):
        stop_now(code)
    for stream in filter(None, [sys.stdout, sys.stderr]):
        try:
            stream.flush()
        except OSError:  # Python would try again as it ends, and then exit with 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(code)
