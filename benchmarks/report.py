"""Building the report, beside `summary`. The aim is at most five times its time plus 3 s, in 1.5 GB."""

import shutil
from functools import partial

from harness import main
from table import DATA, table


def summary(data, **options):
    import cutline as cl

    verb, files = cl.summary, table(**data)
    return lambda: verb(files, by="segment", **options).collect()


def report(data, **options):
    import cutline as cl

    verb, files = cl.report, table(**data)

    def run():
        assert len(verb(files, by="segment", **options).html.encode()) <= 3e6

    return run


def drawing():
    """From opening the file until every chart is drawn, in chromium."""
    from playwright.sync_api import sync_playwright

    import cutline as cl

    path = (DATA / "report.html").resolve()
    cl.report(table(), by="segment", cost_fn=10, cost_fp=1).save(path)
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser = (
        sync_playwright().start().chromium.launch(executable_path=shutil.which("chromium"), args=offline)
    )

    def run():
        page = browser.new_page(offline=True)
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        page.close()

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
    "Drawing the page (the memory is Python's)": {"chromium": drawing},
}

if __name__ == "__main__":
    main(JOBS)
