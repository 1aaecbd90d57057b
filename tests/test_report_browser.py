"""The report in a real browser, offline."""

import os
import shutil
from contextlib import contextmanager

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from report_cases import AWKWARD, CASES

import cutline as cl
from cutline.wording import group_text

CELLS = ("tp", "fn", "fp", "tn")  # As they are read: predicted across, actual down, positive first.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    if (path := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    @contextmanager
    def opened(html, width=1200):
        path, complaints, requests = tmp_path / "page.html", [], []
        path.write_text(html, encoding="utf-8")
        with browser.new_context(viewport={"width": width, "height": 900}, offline=True) as context:
            page = context.new_page()
            page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
            page.on("pageerror", lambda error: complaints.append(str(error)))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            (page.frames[-1]).wait_for_selector("body[data-drawn]")
            yield page
        assert complaints == []
        assert [url for url in requests if not url.startswith("blob:")] == [path.as_uri()]

    return opened


def report_of(case):
    table, options = CASES[case]()
    return cl.report(table, **options)


def shown(page):
    texts = page.locator("[data-column]").evaluate_all(
        "all => all.map(e => [e.dataset.column, e.textContent])"
    )
    return {name: None if text == "–" else float(text.replace(",", "")) for name, text in texts}


def picked(page, name):
    return (
        page.locator(f"#{name} option:checked").text_content() if page.locator(f"#{name}").count() else None
    )


def assert_equals_sweep(page, table, options):
    reading = {
        name: value
        for name, value in options.items()
        if name in ("score", "predicted", "weight", "rule") or "cost" in name
    }
    segment, found = picked(page, "segment"), shown(page)
    by = None if segment in (None, "All rows") else options["by"]
    thresholds = "auto" if "predicted" in options else [float(page.locator("#cut").text_content())]
    swept = cl.sweep(table, by=by, thresholds=thresholds, metrics=list(found), **reading).collect()
    if model := picked(page, "model"):
        swept = swept.filter(model=model)
    (row,) = [row for row in swept.iter_rows(named=True) if not by or group_text(row, [by]) == segment]
    assert tuple(found)[:4] == CELLS
    assert [found[cell] for cell in CELLS] == [row[cell] for cell in CELLS]
    assert found == pytest.approx({name: row[name] for name in found}, abs=5.1e-5)


@pytest.mark.parametrize("case", CASES)
def test_the_explorer_equals_sweep_wherever_it_is_moved(visit, case):
    table, options = CASES[case]()
    with visit(cl.report(table, **options).html, width=390) as page:
        assert page.locator(".chart").count() == page.locator(".chart svg").count()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert_equals_sweep(page, table, options)
        for control, key in [
            ("threshold", "ArrowLeft"), ("model", "Home"), ("segment", "End"), ("threshold", "PageDown"),
            ("model", "End"), ("threshold", "Home"), ("segment", "ArrowUp"), ("threshold", "End"),
        ]:  # fmt: skip
            if page.locator(f"#{control}").count():
                page.locator(f"#{control}").press(key)
                assert_equals_sweep(page, table, options)


def test_dragging_moves_the_marker_of_every_chart_and_reset_returns(visit):
    with visit(report_of("goal").html) as page:
        start, slider = shown(page), page.locator("#threshold")
        markers = [
            page.locator(f"#{name} path[stroke=white]").first
            for name in ("sweep", "roc", "precision-recall", "cost")
        ]
        places = [marker.get_attribute("transform") for marker in markers]
        slider.scroll_into_view_if_needed()
        box = slider.bounding_box()
        page.mouse.move(box["x"] + box["width"] * 0.4, box["y"] + box["height"] / 2)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 0.8, box["y"] + box["height"] / 2, steps=5)
        page.mouse.up()
        assert shown(page)["tp"] < start["tp"]
        for marker, place in zip(markers, places, strict=True):
            expect(marker).not_to_have_attribute("transform", place)
        page.locator("#reset").click()
        assert shown(page) == start
        for marker, place in zip(markers, places, strict=True):
            expect(marker).to_have_attribute("transform", place)


def test_each_model_opens_at_its_own_chosen_threshold(visit):
    table, options = CASES["goal"]()
    chosen = cl.choose(table, cost_fn="amount", cost_fp=3).collect()
    with visit(cl.report(table, **options).html) as page:
        for model, threshold in chosen["model", "threshold"].rows():
            page.select_option("#model", label=model)
            assert float(page.locator("#cut").text_content()) == threshold


@pytest.mark.parametrize("case", ["rare", "logits"])
def test_no_step_passes_much_of_a_class(visit, case):
    table, _ = CASES[case]()
    with visit(cl.report(table.filter(model="new")).html) as page:
        steps = page.evaluate(
            """() => Array.from({length: Number(threshold.max) + 1}, (_, step) => {
                threshold.value = step;
                threshold.dispatchEvent(new Event("input"));
                return Number(cut.textContent.replace("inf", "Infinity"));
            })"""
        )
    swept = cl.sweep(table.filter(model="new"), thresholds=steps, metrics="recall,fpr").collect()
    assert max(swept.select(pl.col("recall", "fpr").diff().abs().max()).row(0)) < 0.08


def test_names_show_as_typed_in_text_charts_and_tooltips(visit):
    with visit(report_of("awkward names").html) as page:
        assert page.title() == page.locator("h1").text_content() == AWKWARD[0]
        assert set(page.locator("#model option").all_text_contents()) == set(AWKWARD)
        assert set(page.locator("#intervals text").all_text_contents()) >= set(AWKWARD)
        assert set(page.locator("#segment-sweeps text").all_text_contents()) >= {
            f"a.b={name}" for name in AWKWARD
        }
        page.locator("#intervals .mark-symbol path").last.hover()
        expect(page.locator("#vg-tooltip-element")).to_contain_text(AWKWARD[0])


def test_the_page_works_in_a_notebook_frame(visit):
    with visit(report_of("two models")._repr_html_()) as page:
        frame = page.frames[-1]
        frame.locator("nav a", has_text="Threshold explorer").click()
        frame.locator("#threshold").press("ArrowRight")
        assert float(frame.locator("#cut").text_content()) > 0.5
