"""`cutline check`."""

import polars as pl

import cutline as cl
from cutline.cli.command import command_for
from cutline.cli.session import Session, keys_before
from cutline.errors import listing, plural
from cutline.wording import key_text

_MARKS = {"failed": "❌ failed", "skipped": "➖ skipped", "passed": "✅ passed"}  # noqa: RUF001
_UNFOLDED = 10


@command_for(cl.check)
def check(session: Session) -> int:
    table, output = session.collect(), session.output
    keys, notes = keys_before(table, "condition"), session.cut_notes()
    verdict = _verdict(table, session.flags.get("min_rows", 0))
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
