"""The result of `explain` in sentences: what changed, whether beyond noise, and which cause leads."""

from collections.abc import Sequence

import polars as pl

from cutline.errors import printable
from cutline.expressions.terms import column
from cutline.results.blocks import Block, KeyedTable, about_group
from cutline.wording import number, told_apart

EXPLANATION_NEEDS = frozenset({"metric", "slice", "contribution", "from_mix", "change", "p_value"})
# A shift in the mix of one column looks like a change within the slices of another, and never the reverse.
# So where columns disagree, the cause that is named first here is believed.
CAUSES = {
    "from_mix": "the mix of rows",
    "from_prevalence": "the share of positives",
    "from_model": "the model",
}

_NOTABLE_MIX = 0.2  # From this share of the contributions on, people see the slices' shares too.
_MOST_SLICES = 10
_MOST_OF_IT = 0.5
_MOST_UNSHARED = 1 / 3


def explanation_blocks(table: pl.DataFrame, keys: list[str]) -> list[Block]:
    """For each group and metric, the finding and then the largest contributions."""
    blocks: list[Block] = []
    for rows in explained_groups(table, keys):
        blocks.append(about_group(rows.row(0, named=True), keys, finding(rows)))
        if rows["contribution"].count():
            shown = ["slice", "contribution", *CAUSES, "reference_value", "value"]
            if rows["from_mix"].abs().sum() > _NOTABLE_MIX * float(rows["contribution"].abs().sum()):
                shown += ["reference_share", "share"]
            blocks.append(KeyedTable(rows.head(_MOST_SLICES)[shown], ["slice"]))
        if rows["contribution"].count() > _MOST_SLICES:
            blocks.append(
                f"These are the largest {_MOST_SLICES} of {len(rows):,}. --format csv has them all."
            )
    return blocks


def explained_groups(table: pl.DataFrame, keys: Sequence[str]) -> list[pl.DataFrame]:
    """The rows of each group and metric."""
    return [rows for _, rows in table.group_by(map(column, [*keys, "metric"]), maintain_order=True)]


def finding(rows: pl.DataFrame) -> str:
    """For the rows of one group and metric."""
    first = rows.row(0, named=True)
    metric = first["metric"]
    change = first["change"]
    if change is None:
        return f"{metric} is undefined on one side, so there is no change to explain."
    before, now = told_apart(first["overall_reference"], first["overall"])
    if change == 0:
        return f"{metric} stayed at {now}."
    moved = f"{metric} {'rose' if change > 0 else 'fell'} from {before} to {now}"
    if first["p_value"] is None:
        moved += ". The rows cannot tell whether that is beyond noise."
    else:
        is_beyond = not first["change_low"] <= 0 <= first["change_high"]
        moved += f", which is {'beyond' if is_beyond else 'within'} noise (p = {number(first['p_value'])})."
    return f"{moved} {_leading_cause(rows)}" if rows["contribution"].count() else moved


def _hardly_overlap(slices: pl.DataFrame) -> bool:
    """As those of an amount or an id. A slice on one side alone counts as mix, whatever has changed."""
    gone = slices.filter(pl.col("rows") == 0)["reference_share"].sum()
    new = slices.filter(pl.col("reference_rows") == 0)["share"].sum()
    return min(gone, new) > _MOST_UNSHARED


def _leading_cause(rows: pl.DataFrame) -> str:
    change = rows["change"][0]
    # Each part as a share of the change.
    shares = rows.with_columns(pl.col(list(CAUSES)) / change)
    candidates = []
    for _, slices in shares.group_by("over", maintain_order=True):
        if _hardly_overlap(slices):
            continue
        totals = {cause: float(slices[cause].sum()) for cause in CAUSES}
        cause = max(totals, key=lambda name: totals[name])
        # A large slice has a large part of any change within slices. The one to name has more than its due.
        due = 0 if cause == "from_mix" else totals[cause] * pl.col("share").fill_null(0)
        top = (
            slices.with_columns(excess=pl.col(cause) - due).sort("excess", descending=True).row(0, named=True)
        )
        order = -list(CAUSES).index(cause) if totals[cause] > _MOST_OF_IT else -len(CAUSES)
        candidates.append((order, top["excess"], cause, totals[cause], top))
    if not candidates:
        return (
            "Few slices have rows on both sides, so they cannot show the cause. Use a column with fewer "
            "values, or --bands for a number."
        )
    _, _, cause, total, top = max(candidates, key=lambda candidate: candidate[:2])

    sentence = f"The leading cause is {CAUSES[cause]}, with {number(total * change)} of {number(change)}"
    if top["over"] is None:
        return f"{sentence}."
    where = "most of that in" if top[cause] > _MOST_OF_IT * total else "spread over the slices and led by"
    return f"{sentence}, {where} {printable(top['slice'])}."
