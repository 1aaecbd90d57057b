"""Exact answers on freshly drawn rows within `--memory-limit 1GB`, beside the same in memory."""

from functools import partial

from harness import main
from table import fresh

CURVES = {"metrics": "roc_auc,average_precision"}
ONE_GROUP = {"model": "left(model, 5)"}


def verb(name, millions, prevalence, **options):
    import cutline as cl

    run, files = getattr(cl, name), fresh(millions, prevalence)
    return lambda: run(files, **options).collect()


def pair(name, prevalence=0.05, **options):
    job = partial(verb, name, 200, prevalence, **options)
    return {"In memory": job, "1 GB": partial(job, memory_limit="1GB")}


JOBS = {
    "200M rows": pair("summary", by="segment", **CURVES),
    "Balanced classes": pair("summary", 0.5, by="segment", **CURVES),
    "One group": pair("summary", **ONE_GROUP, **CURVES),
    "One group of balanced classes": pair("summary", 0.5, **ONE_GROUP, **CURVES),
    "Best F1": pair("choose", by="segment", maximize="f1"),
    "Quantile calibration": pair("calibration", by="segment", bins="quantiles:10"),
    "1,000M rows": {"1 GB": partial(verb, "summary", 1000, 0.05, by="segment", memory_limit="1GB", **CURVES)},
}

if __name__ == "__main__":
    fresh(1000), fresh(200, 0.5)
    main(JOBS)
