"""Building the report, beside `summary`. The aim is at most five times its time plus 3 s, in 1.5 GB."""

from functools import partial

from harness import main
from table import table


def summary(data, **options):
    import cutline as cl

    verb, files = cl.summary, table(**data)
    return lambda: verb(files, by="segment", **options).collect()


def report(data, **options):
    import cutline as cl
    from cutline.reporting import assets

    verb, files = cl.report, table(**data)

    def run():
        assets.vega_script.cache_clear()  # Each run of the command pays for the charts' script.
        assert len(verb(files, by="segment", **options).html.encode()) <= 3e6

    return run


def job(data, goal=None, **options):
    return {
        "cutline summary": partial(summary, data, **options),
        "cutline report": partial(report, data, **options, **(goal or {})),
    }


JOBS = {
    "Report, 4 models × 50 segments": job({}),
    "Report with a goal": job({}, {"cost_fn": 10, "cost_fp": 1}),
    "Report, weighted": job({}, weight="weight"),
    "Report, 10,000 segments": job({"segments": 10_000}),
}

if __name__ == "__main__":
    main(JOBS)
