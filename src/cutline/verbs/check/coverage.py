"""Which models have which segments. A gate must not pass what it never saw."""

import polars as pl

from cutline.columns import TOTAL_OVER, working
from cutline.errors import ArgumentError, listing, suggestion
from cutline.expressions import column
from cutline.spec.job import Job
from cutline.thresholds.policy import Policy
from cutline.wording import groups_text, key_text

MODEL = working("model")  # Its name as users type it.
LARGEST = working("largest")  # The rows of the segment's largest model.
ABSENT, NO_BASELINE = (
    working("absent"),
    working("no baseline"),
)  # Whether the model, or the baseline, has none.
JUDGED = working("judged")  # Whether the conditions are put to the group.


def with_coverage(job: Job, frame: pl.DataFrame, candidates: list[str], baseline: str | None) -> pl.DataFrame:
    """The groups' frame with every model in every segment, and with the columns above."""
    if job.model is None:
        return frame.with_columns(
            **{MODEL: pl.lit(""), LARGEST: pl.col("rows"), ABSENT: pl.lit(False), JUDGED: pl.lit(True)}
        )
    models = frame["model"].unique(maintain_order=True)
    every = pl.DataFrame({"model": models, MODEL: (names := list(map(key_text, models)))})
    for name in (name for name in candidates if name not in names):
        raise ArgumentError(
            f'--candidate "{name}" is not a model. The models are: {listing(names)}.'
            + suggestion(name, names)
        )
    if segment := [*job.names[1:], *[TOTAL_OVER] * job.totals]:
        every = every.join(frame.select(map(column, segment)).unique(maintain_order=True), how="cross")
    frame = frame.join(
        every, ["model", *segment], "full", nulls_equal=True, coalesce=True, maintain_order="left_right"
    )
    rows, within = pl.col("rows").fill_null(0), list(map(column, segment)) or [pl.lit(0)]
    is_candidate = pl.col(MODEL).is_in(candidates or names)
    is_baseline = pl.col(MODEL).eq_missing(pl.lit(baseline, pl.String))
    frame = frame.with_columns(
        rows.alias("rows"),
        rows.max().over(within).alias(LARGEST),
        (rows == 0).alias(ABSENT),
        (is_baseline & (rows == 0)).any().over(within).alias(NO_BASELINE),
        (is_candidate & (pl.col("rows").is_not_null() | bool(candidates or baseline))).alias(JUDGED),
    )
    if segment and len(lacking := frame.filter(ABSENT, pl.col(LARGEST) > 0, is_candidate | is_baseline)):
        job.observer.warn(
            f"There are no rows for {groups_text(lacking, job.names)}, though another model has that segment."
        )
    return frame


def warn_of_unused_thresholds(job: Job, policy: Policy, frame: pl.DataFrame) -> None:
    """A saved choice shows which groups were expected."""
    if (
        policy.rule
        and policy.names
        and set(policy.names) <= set(job.names)
        and len(unused := policy.unused(frame))
    ):
        job.observer.warn(
            f"{policy.origin} has thresholds for {groups_text(unused, policy.names)}, where there are no "
            "rows to check."
        )
