"""Every verb, on every shape of table, with every pair of options: features must work together too."""

import random
import re
from itertools import combinations, product

import polars as pl
import pytest
from class_cases import MULTILABEL, PETS, pets, posts
from report_cases import long_table

import cutline as cl
from cutline.wording import number

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")]

LONG = long_table(rows=400).with_columns(
    shop=pl.col("amount") % 2 == 0, customer=pl.col("id") // 3, fold=pl.col("id") % 3
)
SHAPES = {
    "one model": (LONG.filter(model="new").drop("model"), {}),
    "long": (LONG, {}),
    "wide": (LONG.pivot("model", values="score"), {"score": ["old", "new"]}),
    "hard": (LONG.with_columns(guess=(pl.col("score") > 0.4).cast(int)), {"predicted": "guess"}),
    "stored": (LONG, {}),
}
PETS_TABLE, POSTS_TABLE = (make(200, models=["old", "new"]) for make in (pets, posts))
CLASS_SHAPES = {
    "classes": (PETS_TABLE, {"classes": PETS}),
    "hard classes": (PETS_TABLE, {"classes": PETS, "predicted": "guess"}),
    "top class": (PETS_TABLE, {"classes": PETS, "top_class": True}),
    "multilabel": (POSTS_TABLE, MULTILABEL),
    "stored classes": (PETS_TABLE, {"classes": PETS}),
}
VERBS = {
    "matrix": {"metrics": "recall, mcc, tp / 2 AS half"},
    "sweep": {"thresholds": "auto"},
    "summary": {"metrics": "rows, prevalence"},
    "calibration": {},
    "compare": {"baseline": "old"},
    "choose": {"maximize": "f1"},
    "check": {"require": ["0 <= recall <= 1", "rows > 0"]},
    "slices": {"over": "shop"},
    "fairness": {},
    "sql": {
        "query": "SELECT model, tp, rows FROM sweep JOIN summary USING (model)",
        "metrics": "recall, rows",
    },
    "count": {},
    "report": {},
    "confusion": {},
    "mistakes": {"limit": 2},
    "recalibrate": {},
    "explain": {"reference": "shop", "over": "region"},
    "monitor": {"time": "day", "every": "1mo", "reference": "shop", "metrics": "precision, tp / 2 AS half"},
}
OPTIONS = {
    "segments": [
        {},
        {"by": "region", "fairness": True},
        {"by": ["region", "shop"], "totals": True},
        {"time": "day", "every": "1mo"},
        {"bands": "amount=quantiles:2"},
    ],
    "weights": [{}, {"weight": "weight"}, {"unit": "customer"}, {"prevalence": 0.1}, {"strata": "fold"}],
    "costs": [
        {},
        {"cost_fn": 5, "cost_fp": 1},
        {"cost_fn": "amount", "cost_fp": 2},
        {"cost_fn": "amount", "cost_fp": 2, "rank": "expected-saving"},
    ],
    "rows": [
        {},
        {"where": "region != 'west'", "rule": "ge"},
        {"missing": "drop", "id": "id"},
        {"rule": "lt"},
    ],
    "decision": [
        {},
        {"threshold": 0.3},
        {"threshold": "by region"},
        {"top": "20%", "top_per": "shop"},
        {"threshold": 0.6, "review_top": 9, "top_per": "shop"},
        {"maximize": "f1"},
        {"maximize": "f1", "require": "review_rate <= 0.2", "review": True},
        {"maximize": "recall", "require_total": "flag_rate <= 0.3"},
        {"maximize": "recall", "require": "precision >= 0.6", "holdout": "shop"},
    ],
    "memory": [{}, {"memory_limit": "1GB"}],
    "spread": [{}, {"interval": 0.9}, {"interval": 0.9, "interval_method": "textbook"}, {"folds": "fold"}],
}


def taken(verb, options):
    """Those that the verb has. The conditions of a goal are not those of a gate."""
    has_goal = verb in ("choose", "report")
    if verb == "choose" and "top" in options:
        return {}
    return {
        n: v
        for n, v in options.items()
        if f"\n    {n}: " in getattr(cl, verb).__doc__ and (has_goal or n != "require")
    }


def distinct_picks(verb, values):
    seen = [taken(verb, options) for options in values]
    return [pick for pick, options in enumerate(seen) if options not in seen[:pick]]


def pairwise_cases(seed, shapes, tries=60):
    """For each verb, few cases that between them hold every pair of values of the shape and the options."""
    rng = random.Random(seed)
    for verb in VERBS:
        picks = [range(len(shapes)), *(distinct_picks(verb, values) for values in OPTIONS.values())]
        left = {
            ((a, x), (b, y))
            for a, b in combinations(range(len(picks)), 2)
            for x, y in product(picks[a], picks[b])
        }
        while left:
            cases = (list(map(rng.choice, picks)) for _ in range(tries))
            best = max(cases, key=lambda case: len(left & set(combinations(enumerate(case), 2))))
            if new := left & set(combinations(enumerate(best), 2)):
                left -= new
                yield verb, list(shapes)[best[0]], best[1:]


def prepared(verb, shape, picks):
    """The source and the options. Those that the verb does not have are left out."""
    source, options = (SHAPES | CLASS_SHAPES)[shape]
    roles = dict(options)
    options = {**VERBS[verb], **options}
    for values, pick in zip(OPTIONS.values(), picks, strict=True):
        options |= taken(verb, values[pick])
    if options.keys().isdisjoint({"top", "review_top"}):
        options.pop("top_per", None)
    if verb == "summary" and shape in CLASS_SHAPES:
        options["metrics"] = "all"
    elif verb == "summary" and options.keys() & {"threshold", "top"}:
        options["metrics"] += ", roc_auc, recall"
    if options.get("threshold") == "by region":
        scores = {name: options[name] for name in (*roles, "rule") if name in options and name != "predicted"}
        if "rank" in options:
            scores |= {name: options[name] for name in ("rank", "cost_fn", "cost_fp")}
        options["threshold"] = cl.choose(source, by="region", maximize="f1", **scores).collect()
    if shape == "stored classes" and options.get("cost_fn") == "amount":
        options["cost_fn"] = 3
    if shape.startswith("stored"):
        names = ("weight", "rule", "cost_fn", "cost_fp", "classes")
        settled = {name: options[name] for name in names if name in options}
        if options.get("rule") == "lt":
            settled["thresholds"] = "0:1:0.01"
        source = cl.count(source, by=["region", "shop", "fold"], time="day", **settled).collect()
    # Only bound predictions may hold costs that the verb has no use for.
    if verb in (
        "summary",
        "slices",
        "explain",
        "monitor",
        "recalibrate",
        "calibration",
        "confusion",
        "fairness",
    ):
        if "cost_fn" in options:
            costs = {name: options.pop(name) for name in list(options) if name.startswith("cost_")}
            bound = {name: options[name] for name in (*roles, "weight", "rule") if name in options}
            source = cl.Predictions(source, **bound, **costs)
    elif options.keys() & {"review", "review_top"} and "cost_fn" in options:
        options.setdefault("cost_review", 1)
    return source, options


def run(verb, source, options):
    getattr(getattr(cl, verb)(source, **options), "collect", list)()


def fits_rule(verb, shape, options):
    """False where the docs refuse low scores, a ranking by saving or a queue. Preparing may fail too."""
    is_low = options.get("rule") == "lt"
    has_classes = shape in CLASS_SHAPES
    return not any(
        [
            is_low and (has_classes or shape == "hard" or (verb == "count" and shape != "stored")),
            "rank" in options
            and (
                is_low
                or has_classes
                or shape in ("hard", "stored")
                or verb in ("count", "calibration", "recalibrate")
            ),
            "review_top" in options
            and verb == "choose"
            and options.keys() & {"by", "bands", "time", "interval", "folds"},
            "review_top" in options
            and (verb in ("slices", "confusion") or (has_classes and shape != "top class")),
        ]
    )


def is_sound(verb, shape, options):
    """False where the docs say that the call is refused."""
    has_segments = options.keys() & {"by", "bands"}
    return not any(
        [
            shape.startswith("hard")
            and (
                verb in ("calibration", "choose", "recalibrate")
                or options.keys() & {"threshold", "maximize", "top"}
            ),
            shape.startswith("stored")
            and (verb in ("mistakes", "recalibrate") or options.keys() & {"unit", "bands", "strata"}),
            shape == "stored classes" and verb in ("compare", "slices"),
            shape == "stored" and verb == "compare" and "id" in options,
            shape == "one model" and verb == "compare",
            verb in ("count", "fairness", "slices", "explain", "mistakes", "recalibrate")
            and "totals" in options,
            verb == "recalibrate" and "bands" in options,
            shape in CLASS_SHAPES and "prevalence" in options,
            shape in CLASS_SHAPES and shape != "top class" and (verb == "recalibrate" or "top" in options),
            verb == "report"
            and shape in CLASS_SHAPES
            and shape != "top class"
            and options.keys() & {"review", "require_total"},
            verb == "choose" and options.keys() & {"review", "require_total"} and "interval" in options,
            verb == "count" and options.keys() & {"unit", "bands", "strata"},
            verb == "fairness" and not has_segments,
            verb == "monitor"
            and (
                options.keys() & {"unit", "prevalence"}
                or shape == "stored classes"
                or ("totals" in options and isinstance(options.get("threshold"), pl.DataFrame))
            ),
            options.keys() >= {"holdout", "folds"},
            verb == "count"
            and "classes" in options
            and "top_class" not in options
            and options.get("cost_fn") == "amount",
            verb == "confusion"
            and (shape == "multilabel" or ("classes" in shape and "threshold" in options)),
        ]
    )


@pytest.mark.parametrize(
    ("verb", "shape", "picks"),
    [*pairwise_cases(0, SHAPES), *pairwise_cases(1, CLASS_SHAPES)],
    ids=lambda x: "".join(map(str, x)),
)
def test_sound_calls_work_and_others_raise_cutlines_own_errors(verb, shape, picks):
    given = {}
    for values, pick in zip(OPTIONS.values(), picks, strict=True):
        given |= taken(verb, values[pick])
    if not fits_rule(verb, shape, given):
        with pytest.raises(cl.CutlineError):
            run(verb, *prepared(verb, shape, picks))
        return
    source, options = prepared(verb, shape, picks)
    if not is_sound(verb, shape, options):
        with pytest.raises(cl.CutlineError):
            run(verb, source, options)
    elif verb == "report" and (
        shape in CLASS_SHAPES
        or options.keys() >= {"prevalence", "holdout"}
        or options.keys() & {"review", "require_total", "top", "review_top", "rank"}
    ):
        assert "Threshold: " in cl.report(source, **options).decision
    elif verb == "report":
        assert_equals_the_verbs(cl.report(source, **options), source, options)
    else:
        result = getattr(cl, verb)(source, **options)
        table = result.collect()
        assert table.schema == result.collect_schema()
        assert table.height or verb == "slices"


def assert_equals_the_verbs(report, source, options):
    goal = {name: options.pop(name) for name in ("maximize", "require", "holdout") if name in options}
    intervals = {
        "interval": options.pop("interval", 0.95),
        "interval_method": options.pop("interval_method", None),
    }
    of_the_page = ("by", "fairness", "totals", "time", "every", "bands", "threshold")
    shared = {name: value for name, value in options.items() if name not in of_the_page}
    threshold = options.get("threshold")
    if goal or ("cost_fn" in options and threshold is None and "predicted" not in options):
        threshold = (
            cl.choose(source, **goal, **shared).collect().with_columns(pl.col("threshold").fill_null(0.5))
        )
    if "holdout" in goal:
        shared["where"] = [goal["holdout"], *filter(None, [shared.get("where")])]
    by_region = isinstance(threshold, pl.DataFrame) and "region" in threshold
    table = cl.matrix(source, threshold=threshold, totals=by_region, **intervals, **shared).collect()
    table = table.filter(total_over="region") if by_region else table
    if "model" in table:
        table = table.filter(model=re.search(r"^Model: (\w+)", report.decision, re.MULTILINE)[1])
    row = table.row(0, named=True)
    assert f"recall {number(row['recall'])}." in report.decision
    assert f"precision {number(row['precision'])}." in report.decision
    assert f"{number(row['recall_low'], 4)} to {number(row['recall_high'], 4)}" in report.html
    if "predicted" not in options:
        unpriced = {name: value for name, value in shared.items() if not name.startswith("cost_")}
        areas = cl.summary(source, metrics="roc_auc", **unpriced).collect()["roc_auc"]
        assert all(f">{number(area)}<" in report.html for area in areas)
