"""The report in Chromium, opened as a file and offline."""

import re

import duckdb
import numpy as np
import polars as pl
import pytest
from class_cases import PETS, pets
from monitor_cases import FIRST_WEEK, drawn
from playwright.sync_api import expect
from report_browsers import STATE, copied, enter, numbers, shown
from report_cases import AWKWARD, BUDGET, CASES, LOGIT, counted, figures, long_table, report_of, saved

import cutline as cl
from cutline.charts.theme import ALERT_COLOUR

pytestmark = pytest.mark.slow

EVERY_STEP = f"""() => Array.from({{ length: Number(threshold.max) + 1 }}, (_, step) => {{
    threshold.value = step;
    threshold.dispatchEvent(new Event("input"));
    return ({STATE})();
}})"""
# The cells and charts that reach past the right edge of the window.
CUT_OFF = """() => [...document.querySelectorAll("th, td, .chart svg")]
    .filter((part) => part.getBoundingClientRect().right > innerWidth).map((part) => part.textContent)"""


def cells(page):
    return dict(list(shown(page).items())[:4])


def picked(page):
    state = page.evaluate(STATE)
    return state["model"], state["segment"], state["cut"]


def assert_equals_the_rows(state, table, options):
    score = options.get("score", options.get("predicted", "score"))
    on_page = numbers(state)
    if isinstance(score, list):
        score = state["model"]
    elif state["model"]:
        table = table.filter(model=state["model"])
    if state["segment"] not in (None, "All rows"):
        name = pl.col(options["by"]).cast(pl.String).fill_null("(null)")
        table = table.filter(name == state["segment"].removeprefix(options["by"] + "="))
    settings = {name: options[name] for name in ("weight", "rule") if name in options}
    expected = counted(table, float(state["cut"] or 0.5), score=score, **settings)
    tp, fn, fp, _ = expected.values()
    expected |= {
        "recall": tp / (tp + fn) if tp + fn else None,
        "precision": tp / (tp + fp) if tp + fp else None,
    }
    assert list(on_page)[:4] == ["tp", "fn", "fp", "tn"]  # Predicted across, actual down, positive first.
    assert {name: on_page[name] for name in expected} == pytest.approx(expected, abs=5.1e-5)


@pytest.mark.parametrize(
    "case",
    ["weights", "hard", "no positives", "wide", "infinite and tied", "one row", "10,000 segments"],
)
def test_the_explorer_equals_the_rows_wherever_it_is_moved(visit, case):
    table, options = CASES[case]()
    with visit(report_of(case).html, width=375) as page:
        assert page.locator(".chart").count() == page.locator(".chart svg").count()
        assert page.evaluate(CUT_OFF) == []
        assert_equals_the_rows(page.evaluate(STATE), table, options)
        for control, key in [
            ("threshold", "ArrowLeft"), ("model", "Home"), ("segment", "End"), ("threshold", "PageDown"),
            ("model", "End"), ("threshold", "Home"), ("threshold", "End"),
        ]:  # fmt: skip
            if page.locator(f"#{control}").count():
                page.press(f"#{control}", key)
                assert_equals_the_rows(page.evaluate(STATE), table, options)


@pytest.mark.parametrize("case", ["rare", "logits"])
def test_every_step_is_right_and_none_passes_much_of_a_class(visit, case):
    table = CASES[case]()[0].filter(model="new").drop("model")
    with visit(cl.report(table).html) as page:
        states = page.evaluate(EVERY_STEP)
    for state in states:
        assert_equals_the_rows(state, table, {})
    flagged = np.array([[numbers(state)[cell] for cell in ("tp", "fp")] for state in states])
    assert (-np.diff(flagged, axis=0) / flagged[0]).max() < 0.08


def test_dragging_moves_the_marker_of_every_chart_and_each_model_has_its_own_threshold(visit):
    table, _ = CASES["goal"]()
    with visit(report_of("goal").html) as page:
        start = shown(page)
        slider = page.locator("#threshold")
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
        page.click("#reset")
        assert shown(page) == start
        for marker, place in zip(markers, places, strict=True):
            expect(marker).to_have_attribute("transform", place)
        chosen = cl.choose(table, cost_fn="amount", cost_fp=3).collect()
        for model, threshold in chosen["model", "threshold"].rows():
            page.select_option("#model", label=model)
            assert float(page.input_value("#cut")) == threshold


def test_a_link_a_reload_and_back_restore_what_was_picked(visit):
    table, options = CASES["awkward names"]()
    wanted = AWKWARD[0], f"a.b={AWKWARD[2]}", "0.43"
    with visit(report_of("awkward names").html) as page:
        opening = picked(page)
        page.select_option("#model", label=wanted[0])
        page.select_option("#segment", label=wanted[1])
        enter(page, "#cut", "0.43")
        link = copied(page, "#copy-link")
        assert link == page.evaluate("location.href")
        page.click("nav a:text('Segments')")
        page.reload()
        page.wait_for_selector("body[data-drawn]")
        assert picked(page) == wanted
        page.go_back()
        assert picked(page) == (*wanted[:2], "0.5")
        page.go_back()
        page.go_back()
        assert picked(page) == opening
        page.goto(link)
        assert picked(page) == wanted
        assert_equals_the_rows(page.evaluate(STATE), table, options)

        page.goto(link.split("#")[0] + "#model=<b>gone</b>&segment=constructor&threshold=<i>1")
        assert picked(page) == opening
        expect(page.locator("#notice")).to_contain_text("names a model that is not in this list")
        assert page.locator("#notice *").count() == 0


def test_a_threshold_is_typed_stepped_and_copied_with_its_sign(visit):
    # Rounded Float32 scores lie on the steps, where the sign and the precision decide.
    table = long_table({"only": 2}).select("label", order=(LOGIT / 4).round(1).cast(pl.Float32))
    report = cl.report(table, score="order", rule="ge", thresholds=[-0.4, -0.3, -0.2, 0.1], threshold=0.1)
    with visit(report.html, width=375) as page:
        enter(page, "#cut", "−0.38")
        assert page.text_content("#notice") == "-0.38 was not counted. This is the nearest step, -0.4."
        enter(page, "#cut", "0,1")
        assert (page.input_value("#cut"), "with a point" in page.text_content("#notice")) == ("-0.4", True)
        for button in ("#higher", "#higher", "#lower"):
            page.tap(button)
        assert cells(page) == counted(table, -0.3, score="order", rule="ge")
        assert [copied(page, "#copy-threshold"), copied(page, "#copy-rule")] == ["-0.3", ">= -0.3"]
        for threshold in ("-0.3", "0.1", "inf"):
            enter(page, "#cut", threshold)
            condition = copied(page, "#copy-sql")
            flagged = duckdb.from_arrow(table.to_arrow()).filter(condition).fetchall()
            assert len(flagged) == shown(page)["tp"] + shown(page)["fp"]


def test_low_scores_stay_in_their_own_units(visit):
    table = long_table().with_columns(score=(600 - 40 * LOGIT).round())
    rows = table.filter(model="new")
    with visit(cl.report(table, rule="le", thresholds="500:700:10", maximize="f1").html) as page:
        enter(page, "#cut", "≤ 590")
        assert cells(page) == counted(rows.with_columns(-pl.col("score")), -590, rule="ge")
        assert copied(page, "#copy-rule") == "<= 590"
        flagged = duckdb.from_arrow(table.to_arrow()).filter(copied(page, "#copy-sql"))
        assert len(flagged.fetchall()) == (rows["score"] <= 590).sum()


def test_each_step_tells_whether_the_goal_holds_and_other_prices_move_the_best_one(visit):
    table = long_table()
    rows = table.filter(model="new")
    with visit(cl.report(table, **BUDGET, weight="weight", cost_tp="amount / 100").html) as page:
        recommended = page.input_value("#cut")
        cheapest = shown(page)["cost"]
        mark = page.locator("#decided-mark")
        shade = page.locator("#cost .mark-rect path")
        page.locator("#lower").scroll_into_view_if_needed()
        place = mark.bounding_box()["x"]
        page.dblclick("#lower")
        assert shown(page)["cost"] < cheapest
        assert re.fullmatch(
            r"The goal does not hold: flag_rate <= 0.3, at 0.3\d+ against 0.3.", page.text_content("#goal")
        )
        assert (mark.bounding_box()["x"], page.text_content("#reset")) == (
            place,
            f"Recommended: {recommended}",
        )
        marker = page.locator("#cost path[stroke=white]").first.bounding_box()
        shaded = shade.bounding_box()
        assert shaded["x"] + shaded["width"] == pytest.approx(marker["x"] + marker["width"] / 2, abs=5)

        costs = {}
        for state in page.evaluate(EVERY_STEP):
            cut = float(state["cut"])
            counts = counted(rows, cut, weight="weight")
            holds = counts["tp"] + counts["fp"] <= 0.3 * sum(counts.values())
            assert state["goal"].startswith("The goal holds") == holds
            caught = rows.filter(pl.col("score") > cut, label=1)
            if holds:
                costs[cut] = (
                    10 * counts["fn"] + 40.5 * counts["fp"] + caught["amount"].dot(caught["weight"]) / 100
                )
        best = min(reversed(costs), key=costs.get)
        assert best > float(recommended)

        page.click("#reset")
        page.fill("#price-fp", "40.5")
        assert figures(
            "cheapest step that meets the goal is #, with a cost of #", page.text_content("#priced")
        ) == pytest.approx([best, costs[best]], abs=0.0051)
        page.reload()
        page.wait_for_selector("body[data-drawn]")
        assert (float(page.input_value("#cut")), page.input_value("#price-fp")) == (best, "40.5")
        assert shown(page)["cost"] == pytest.approx(costs[best], abs=0.0051)
        page.click("#reset-prices")
        assert (page.input_value("#cut"), shown(page)["cost"]) == (recommended, cheapest)


def test_the_explorer_opens_on_the_segments_own_thresholds_and_names_a_model_with_no_rows(visit):
    table = long_table().filter((pl.col("model") == "new") | (pl.col("region") != "west"))
    cuts = {"north": 0.21, "south": 0.625, "west": 0.4}
    given = pl.DataFrame({"region": list(cuts), "feasible": True, "threshold": cuts.values(), "rule": "gt"})
    report = cl.report(table, by="region", threshold=given)
    parts = {name: counted(table.filter(model="new", region=name), cut) for name, cut in cuts.items()}
    assert dict(saved(report, "thresholds").rows()) == cuts
    with visit(report.html) as page:
        assert cells(page) == {cell: sum(part[cell] for part in parts.values()) for cell in parts["west"]}
        assert "its own segment's threshold" in page.text_content("#notice")
        for name, cut in cuts.items():
            page.select_option("#segment", label=f"region={name}")
            assert (float(page.input_value("#cut")), cells(page)) == (cut, parts[name])
        page.select_option("#model", label="old")
        assert (page.text_content("#notice"), page.input_value("#cut")) == (
            "old has no rows in region=west.",
            "0.4",
        )


def test_a_class_opens_at_the_top_class_and_then_takes_a_threshold(visit):
    table = pets()
    with visit(cl.report(table, classes=PETS).html) as page:
        page.select_option("#class", label="dog")
        dogs = table.with_columns(label=pl.col("label") == "dog", top=pl.col("guess") == "dog")
        assert cells(page) == counted(dogs, 0.5, score="top")
        enter(page, "#cut", "0.2")
        assert cells(page) == counted(dogs, 0.2, score="dog")
        flagged = duckdb.from_arrow(table.to_arrow()).filter(copied(page, "#copy-sql"))
        assert len(flagged.fetchall()) == (table["dog"] > 0.2).sum()
        assert page.url.endswith("#class=dog&threshold=0.2")


def test_a_table_is_searched_sorted_and_saved_with_formulas_kept_as_text(visit):
    names = ["=1+1", "@模型", "-x", *(f"shop {k}" for k in range(57))]
    table = long_table({"only": 2}, 6000, names).with_columns(guess=(pl.col("score") > 0.5).cast(pl.Int8))
    sizes = dict(table["region"].value_counts().rows())
    with visit(cl.report(table, predicted="guess", by="region").html) as page:
        segments = page.locator("#table-segments")
        row_names = segments.locator("tbody th")
        status = segments.locator("[role=status]")

        def regions():
            return [text.removeprefix("region=").strip() for text in row_names.all_text_contents()]

        assert (row_names.count(), status.text_content()) == (25, "The first 25 of 60 rows.")
        segments.get_by_role("button", name="Show all").click()
        for is_falling in (False, True):
            segments.get_by_role("button", name="Rows").click()
            assert [sizes[name] for name in regions()] == sorted(sizes.values(), reverse=is_falling)
        segments.locator("input").fill("SHOP 5")
        assert regions() == ["shop 5"]
        segments.locator("input").fill("sho")
        assert set(regions()) == {name for name in names if "shop" in name}
        with page.expect_download() as download:
            segments.locator(".save").click()
        content = download.value.path().read_bytes()
    assert content.decode().startswith("\ufeffregion,")
    assert dict(pl.read_csv(content)["region", "rows"].rows()) == {
        name if name.startswith("shop") else f"'{name}": size for name, size in sizes.items()
    }


def test_long_and_look_alike_names_and_all_metrics_stay_legible_on_any_screen_and_on_paper(visit):
    long = (
        "gradient_boosting with depth 12, trained on the whole of 2024 and tuned on the start of 2025, run "
    )
    table = long_table({long + "1": 1, "challenger": 2}, 600, ["x" * 120, "web", "web ", "שרדה"])
    report = cl.report(table, by="region", metrics="all", check="recall >= 0.99", threshold=0.5)
    smallest = """() => Math.min(...[...document.querySelectorAll(".chart text")]
        .map((at) => parseFloat(getComputedStyle(at).fontSize) * at.ownerSVGElement.getScreenCTM().a))"""
    with visit(report.html, width=375) as page:
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate(smallest) > 9
        assert page.locator("#segment option").all_text_contents()[1:3] == ["region=web", "region=web␣"]
        assert "region=\u2068שרדה\u2069" in page.text_content("#segments")
        page.locator("#roc").scroll_into_view_if_needed()
        stuck = page.locator(".slide").bounding_box()
        assert (stuck["y"], stuck["height"] < 70, page.locator("#segment").bounding_box()["y"] < 0) == (
            0,
            True,
            True,
        )

        page.set_viewport_size({"width": 768, "height": 700})
        page.wait_for_function(f"!({CUT_OFF})().length")
        page.set_viewport_size({"width": 688, "height": 700})  # A4, less its margins.
        page.emulate_media(media="print")
        assert page.evaluate(CUT_OFF) == []
        headings = set(page.locator("#models thead th:visible").all_text_contents())
        assert headings > {"accuracy", "kappa", "interventions avoided", "ROC AUC", "uncertainty"}
        lines = """(names) => names.filter((name) => name.textContent === "challenger")
            .map((name) => Math.round(name.offsetHeight / parseFloat(getComputedStyle(name).lineHeight)))"""
        assert set(page.locator("span.model").evaluate_all(lines)) == {1}
        assert (
            page.locator("figure:has(h3):has(.chart)").first.evaluate("f => getComputedStyle(f).breakInside")
            == "avoid"
        )


def test_a_notebook_frame_shows_names_as_typed_in_the_dark_and_prints_light(visit):
    def lightness(selector, paint):
        colour = frame.locator(selector).first.evaluate(f"part => getComputedStyle(part).{paint}")
        return np.mean([int(part) for part in re.findall(r"\d+", colour)[:3]]) / 255

    def is_dark():
        paper = lightness("body", "backgroundColor")
        label = lightness("#roc text", "fill")
        assert abs(paper - label) > 0.5
        return paper < label

    with visit(report_of("awkward names")._repr_html_(), theme="dark") as page:
        frame = page.frames[-1]
        assert frame.title() == frame.text_content("h1") == AWKWARD[0]
        assert set(frame.locator("#model option").all_text_contents()) == set(AWKWARD)
        assert set(frame.locator("#intervals text").all_text_contents()) >= set(AWKWARD)
        assert set(frame.locator("#segment-sweeps text").all_text_contents()) >= {f"a.b={n}" for n in AWKWARD}
        frame.locator("#intervals .mark-symbol path").last.hover()
        expect(frame.locator("#vg-tooltip-element")).to_contain_text(AWKWARD[0])
        frame.click("nav a:text('Threshold explorer')")
        frame.press("#threshold", "ArrowRight")
        assert float(frame.input_value("#cut")) > 0.5

        themes = [is_dark()]
        for _ in range(2):
            frame.click("#theme")
            themes.append(is_dark())
        page.emulate_media(media="print")
        assert [*themes, is_dark()] == [True, False, True, False]


def test_without_javascript_the_figures_and_tables_still_show(window):
    table, options = CASES["weights"]()
    phone = {"width": 375, "height": 700}
    with window.context.browser.new_page(viewport=phone, java_script_enabled=False, offline=True) as page:
        page.set_content(report_of("weights").html)
        assert_equals_the_rows(page.evaluate(STATE), table, options)
        assert page.locator("#table-segments tbody th:visible").count() == 3
        assert page.evaluate(CUT_OFF) == []


@pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")
def test_the_trend_draws_estimates_and_alerts_within_a_narrow_window(visit):
    rows = drawn(6000).with_columns(pl.col("model").replace("new", AWKWARD[0]))
    with visit(cl.report(rows, time="day", every="1w", reference=FIRST_WEEK).html, width=600) as page:
        expect(page.locator("#trend .chart svg")).to_have_count(3)  # One for each model, and the causes.
        assert page.locator(f'#trend .chart path[fill="{ALERT_COLOUR}"]').count() > 0
        assert AWKWARD[0] in page.get_by_role("table", name="Alerts").inner_text()
        assert page.evaluate(CUT_OFF) == []
