"""Budgets, review zones and the rows behind the numbers, each against the verb that it builds on."""

from functools import partial

from harness import main
from table import table

COSTS = {"cost_fn": 20, "cost_fp": 4, "cost_review": 1}


def call(verb, times=1, **options):
    import cutline as cl

    run, files = getattr(cl, verb), table(times=times)
    return lambda: run(files, **{"by": "segment", **options}).collect()


CHOOSE = partial(call, "choose")
JOBS = {
    "Thresholds for 50 segments": {
        "choose, F1": partial(CHOOSE, maximize="f1"),
        "--top 2%": partial(call, "matrix", top="2%"),
        "--require-total, a budget": partial(CHOOSE, maximize="recall", require_total="flagged <= 100000"),
        "--require-total, equal opportunity": partial(
            CHOOSE, maximize="accuracy", require_total="equal_opportunity_difference <= 0.02"
        ),
        "--require-total, equalized odds": partial(
            CHOOSE, maximize="accuracy", require_total="equalized_odds_difference <= 0.02"
        ),
        "--require-total, predictive parity": partial(
            CHOOSE, maximize="accuracy", require_total="predictive_parity_difference <= 0.02"
        ),
        "--review, costs": partial(CHOOSE, review=True, **COSTS),
        "--review, costs and a budget": partial(CHOOSE, review=True, require="review_rate <= 0.02", **COSTS),
    },
    "Mistakes": {
        "sweep": partial(call, "sweep"),
        "mistakes": partial(call, "mistakes"),
        "mistakes, 80M rows": partial(call, "mistakes", times=4),
    },
}

if __name__ == "__main__":
    main(JOBS)
