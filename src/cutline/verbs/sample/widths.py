"""What intervals a sample will give, found by making up its labels a few times and evaluating it."""

import numpy as np
import polars as pl

from cutline.observer import Quiet, observing
from cutline.stats.inference import USUAL_LEVEL
from cutline.verbs.sample.design import Drawn
from cutline.verbs.summary import summary

_TRIALS = 15
_MOST_ROWS = 200_000  # Of all the trials together.


def expected_widths(drawn: Drawn) -> pl.DataFrame:
    """For each `metric`, the median `width` of the first model's interval, in the segment where it is widest.

    The labels follow the chances that the design guessed, which for probabilities are the scores themselves.
    """
    cases = drawn.cases
    trials = int(np.clip(_MOST_ROWS // len(cases), 1, _TRIALS))
    chance = drawn.pilot.chances_of(cases, drawn.segment)
    columns = {"segment": drawn.segment, "stratum": drawn.stratum, "weight": drawn.weight}
    rows = pl.DataFrame(columns | {"score": cases.scores[0], "flag": cases.flags[0] * 1.0})
    generator = np.random.default_rng(0)
    labelled = pl.concat(
        rows.with_columns(trial=trial, label=generator.random(len(rows)) < chance) for trial in range(trials)
    )

    widths = []
    with observing(Quiet()):
        for metric in drawn.sampling.metrics:
            table = summary(
                labelled,
                score="flag" if metric.needs_threshold else "score",
                threshold=0.5 if metric.needs_threshold else None,
                metrics=[metric],  # type: ignore[list-item]
                by=["trial", "segment"],
                weight="weight",
                strata="stratum",
                interval=USUAL_LEVEL,
            ).collect()
            width = (table[f"{metric.name}_high"] - table[f"{metric.name}_low"]).alias("width")
            by_segment = pl.DataFrame([table["segment"], width]).group_by("segment").median()
            widths.append(by_segment["width"].max())
    names = [metric.name for metric in drawn.sampling.metrics]
    return pl.DataFrame({"metric": names, "width": widths}, {"metric": pl.String, "width": pl.Float64})
