"""`cutline check`."""

import polars as pl

from cutline.cli.commands.summary import MEASURE_SETTINGS
from cutline.cli.options import SEGMENTS, THRESHOLD, TOTALS, flag
from cutline.cli.session import Session, keys_before, verb
from cutline.errors import listing, plural
from cutline.wording import key_text

_MARKS = {"failed": "❌ failed", "skipped": "➖ skipped", "passed": "✅ passed"}  # noqa: RUF001
_UNFOLDED = 10


@verb(
    flag(
        "--require",
        "SQL",
        'A condition such as "recall_low >= 0.9". Repeat it.',
        multiple=True,
        required=True,
    ),
    THRESHOLD,
    flag("--baseline", "MODEL", "For conditions on baseline_recall, roc_auc_difference_low and the like."),
    flag("--candidate", "MODEL", "Put the conditions to this model only. Repeat it for more.", multiple=True),
    flag("--min-rows", "N", "Skip the segments in which no model has so many rows.", type=int),
    flag("--interval", "LEVEL", "The level of NAME_low and NAME_high. [default: 0.95]", type=float),
    *MEASURE_SETTINGS,
    *SEGMENTS,
    TOTALS,
)
def check(session: Session) -> int:
    """A release gate. Exits with 1 if a condition fails in any group."""
    from cutline.analysis.check import Gate
    from cutline.analysis.cuts import resolve_cut

    flags, output = session.flags, session.output
    job, cut = resolve_cut(session.job, flags.get("threshold"))
    settings = {
        name: flags[name]
        for name in ("interval", "baseline", "candidate", "min_rows", "max_fpr", "bins")
        if name in flags
    }
    gate = Gate.of(job, flags["require"], cut, **settings)
    table = job.defer(gate.run, gate.columns()).collect()
    session.terminal.clear()
    keys, verdict = keys_before(table, "condition"), _verdict(table, gate.min_rows)
    notes = session.cut_notes() if gate.uses_cut else []
    session.notes([verdict])
    if output.format == "markdown":
        output.write_blocks(
            [[f"### {verdict}"], *_comment(session, table, keys), *map(output.sentence, notes)]
        )
    else:
        output.write(table.drop("passed") if output.for_people else table, keys, after=[*notes, verdict])
    return int(not table["passed"].all())


def _verdict(table: pl.DataFrame, min_rows: int) -> str:
    failed, skipped, passed = (table.filter(status=status).height for status in _MARKS)
    if len(unchecked := table.filter(status="skipped", passed=False)):
        whose = (
            f" for {listing(map(key_text, unchecked['model'].unique(maintain_order=True)))}"
            if failed + passed
            else ""
        )
        return f"Failed: nothing was checked{whose}, since every group has fewer than {min_rows:,} rows."
    rest = f" {skipped:,} skipped, under {min_rows:,} rows." if skipped else ""
    checks = plural(failed + passed, "check")
    return f"Failed: {failed:,} of {checks} did not pass.{rest}" if failed else f"Passed: {checks}.{rest}"


def _comment(session: Session, table: pl.DataFrame, keys: list[str]) -> list[list[str]]:
    """Failures first. A long remainder is folded away, so that a pull request stays readable."""

    def lines(rows: pl.DataFrame) -> list[str]:
        shown = rows.drop("passed").with_columns(pl.col("status").replace_strict(_MARKS))
        return list(session.output.table(shown, keys))

    failed, rest = table.filter(status="failed"), table.filter(pl.col("status") != "failed")
    if rest.height <= _UNFOLDED:
        return [lines(pl.concat([failed, rest]))]
    folded = [[f"<details><summary>{rest.height:,} passed or skipped</summary>"], lines(rest), ["</details>"]]
    return [lines(failed), *folded] if failed.height else folded
