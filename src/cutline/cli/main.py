"""The `cutline` command: the list of its subcommands, and exit codes.

Polars and the verbs are imported only once a subcommand is named, so that `--help` answers at once.
"""

import errno
import io
import os
import sys
import traceback
from collections.abc import Sequence

import click

from cutline.cli.terminal import INTERRUPTED, complain, say, stop_now, watch_for_ctrl_c
from cutline.errors import CutlineError
from cutline.spelling import on_command_line

BAD_INPUT = 2
INTERNAL_FAULT = 70
PIPE_CLOSED = 141

_BY_QUESTION = {
    "Where do I start?": {
        "demo": "A tour on the Wisconsin breast cancer data, and its report.",
        "report": "One offline page on which a team can decide.",
    },
    "How good is the model?": {
        "summary": "ROC AUC, average precision and other exact metrics.",
        "matrix": "The confusion matrix at one threshold, beside the baselines.",
        "confusion": "The full confusion matrix, for any number of classes.",
        "sweep": "Counts and metrics at many thresholds.",
        "calibration": "Mean score against observed rate, bin by bin.",
        "compare": "Whether each model is really better than the baseline.",
    },
    "Where does it go wrong?": {
        "slices": "Search for the slices on which a model does worse.",
        "fairness": "How far apart the groups' rates are.",
        "mistakes": "The worst false alarms and misses.",
    },
    "Which threshold should I use?": {
        "choose": "The threshold that best meets a goal.",
        "backtest": "Whether a goal would have held, period by period.",
        "recalibrate": "A small table that turns scores into probabilities.",
    },
    "Can it ship?": {
        "check": "A release gate.",
        "flag": "Apply a rule to rows, or print it as SQL.",
    },
    "Is it still good?": {
        "monitor": "Drift, estimated metrics and alerts for each period.",
        "explain": "Why a metric changed: the mix, the prevalence or the model.",
        "sample": "Pick the rows to label.",
    },
    "How do I ask my own questions?": {
        "sql": "Query the predictions and their results as tables.",
        "count": "Counts to store and merge.",
    },
}
_SUBCOMMANDS = sorted(name for commands in _BY_QUESTION.values() for name in commands)


def load_subcommand(name: str) -> click.Command | None:
    """The subcommand of this name, if there is one. Only its own verb is imported."""
    if name == "demo":
        from cutline.cli.demo import demo

        return demo
    if name in _SUBCOMMANDS:
        from cutline.cli.subcommand import VerbCommand

        return VerbCommand(name)
    return None


class _Subcommands(click.Group):
    """Loads only the one that is asked for, and none to list them."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_subcommand(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _SUBCOMMANDS))
        for question, commands in _BY_QUESTION.items():
            formatter.write(f"\n{question}\n")
            with formatter.indentation():
                formatter.write_dl([(name.ljust(width), text) for name, text in commands.items()])


@click.group(
    cls=_Subcommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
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
        message = io.StringIO()
        error.show(message)
        complain(message.getvalue())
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
