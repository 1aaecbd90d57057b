"""What a reader does with the page, in Chromium."""

import datetime as dt

import duckdb
import numpy as np
import polars as pl
import pytest
from class_cases import PETS, pets
from playwright.sync_api import expect
from report_browsers import copied, enter, shown
from report_cases import saved

import cutline as cl
from cutline.charts.theme import ALERT_COLOUR

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::cutline.CutlineWarning")]

CITIES = [
    "Zürich",
    "São Paulo",
    "DE",
    "Denver",
    "Leiden",
    "Oslo",
    "Lima",
    "Rome",
    "Bern",
    "Kyiv",
    "Pune",
    "Baku",
    "Riga",
]


def payments(rows=6000):
    rng = np.random.default_rng(0)
    label = rng.random(rows) < 0.2
    columns = {
        "id": np.arange(rows) + 100_000,
        "label": label,
        "score": 1 / (1 + np.exp(1.5 - rng.normal(size=rows) - 2 * label)),
        "code": rng.choice(CITIES, rows),
        "shop": rng.choice(["a", "b"], rows),
        "day": [dt.date(2025, 1, 6) + dt.timedelta(int(day)) for day in rng.integers(0, 42, rows)],
    }
    return pl.DataFrame(columns)


ROWS = payments()
PRICES = {"cost_fn": 5, "cost_fp": 1}


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def test_all_metrics_do_not_change_what_segments_are_judged_by(visit):
    with visit(cl.report(ROWS, by=["shop", "code"], threshold=0.3, metrics="all").html) as page:
        assert "with recall" in words(page, "#decision").partition("Weakest")[2]


def test_a_budget_on_held_out_rows_has_each_figure_named(visit):
    goal = {"by": "shop", "maximize": "recall", "require_total": "flagged <= 300", "holdout": "id % 4 > 0"}
    held_out = cl.choose(ROWS, **goal).collect()["holdout_total_flagged"][0]
    with visit(cl.report(ROWS, **goal).html) as page:
        scaled = round(held_out / 3)
        assert f"it comes to {held_out:,.0f}, or {scaled} for as many rows as chose" in words(page, "#budget")
        assert f"{held_out:,.0f} of 4,500 held-out rows" in words(page, ".glance")
        assert f"For as many rows as chose, the budget comes to {scaled}." in words(page, "#decision")


def test_a_review_zone_and_a_queue_give_their_daily_load(visit):
    zone = pl.DataFrame({"threshold": 0.6, "review_threshold": 0.3})
    daily = ROWS.filter(pl.col("score").is_between(0.3, 0.6)).group_by("day").len()["len"]
    with visit(cl.report(ROWS, threshold=zone, time="day").html) as page:
        load = f"A usual day has {daily.median():g} reviews, and the busiest has {daily.max()} (day=2025-"
        assert load in words(page, "#decision") and load in words(page, "#review")
    with visit(cl.report(ROWS, threshold=0.6, review_top=7, top_per="day").html) as page:
        assert "A usual day has 7 reviews" in words(page, "#review")


def test_a_price_with_a_comma(visit):
    with visit(cl.report(ROWS, **PRICES).html) as page:
        for typed, price in (("1,000", 1000), ("2,5", 1000)):
            page.click("#price-fn", click_count=3)
            page.keyboard.type(typed)
            page.keyboard.press("Tab")
            figures = shown(page)
            assert page.input_value("#price-fn") == str(price)
            assert figures["cost"] == price * figures["fn"] + figures["fp"]


@pytest.mark.parametrize(
    ("options", "loss"),
    [
        ({"confidence": 0.9, "require": "precision >= 0.4"}, "does not have the 90% guarantee"),
        ({"holdout": "id % 2 = 0"}, "picked on the held-out rows"),
    ],
)
def test_another_price_says_what_is_lost(visit, options, loss):
    with visit(cl.report(ROWS, **PRICES, **options).html) as page:
        page.fill("#price-fn", "2")
        expect(page.locator("#priced")).to_contain_text(loss)


def test_copying_says_which_step_was_taken_and_gives_sql_for_this_model(visit):
    table = pl.concat([ROWS.with_columns(model=pl.lit(name)) for name in "ab"]).cast({"score": pl.Float32})
    with visit(cl.report(table, threshold=0.3).html) as page:
        page.fill("#cut", "0.4321")
        condition = copied(page, "#copy-sql")
        expect(page.locator("#notice")).to_contain_text("0.4321 was not counted")
        expect(page.locator("#notice")).to_contain_text("Copied")
        figures = shown(page)
    holed = pl.concat([table, table.head(1).with_columns(pl.col("score") * np.nan)])  # noqa: F841
    assert (
        duckdb.sql(f"SELECT count(*) FROM holed WHERE {condition}").pl().item()
        == figures["tp"] + figures["fp"]
    )


@pytest.mark.parametrize("holdout", [None, "id % 2 = 0"])
def test_an_unmet_goal_recommends_nothing(visit, holdout):
    noise = pl.col("id").hash(1) % 1000 / 1000
    table = ROWS.with_columns(score=pl.when(pl.col("id") % 2 == 0).then(noise).otherwise("score"))
    require = "precision >= 0.6 AND recall >= " + ("0.5" if holdout else "0.99")
    with visit(cl.report(table, maximize="recall", require=require, holdout=holdout).html) as page:
        assert "The goal is not met" in words(page, "#decision")
        assert "recommended" not in words(page, "main").lower()


def test_each_part_of_a_wide_table_of_mistakes_has_the_id(visit):
    wide = ROWS.with_columns(pl.lit("some long remark").alias(f"note_{n}") for n in range(15))
    with visit(cl.report(wide, threshold=0.3, mistakes=3).html) as page:
        firsts = page.locator("#mistakes thead tr > :first-child").all_inner_texts()
        assert len(firsts) > 1 and {text.strip() for text in firsts} == {"id"}


@pytest.mark.parametrize("width", [375, 1200])
def test_the_focus_and_every_digit_stay_in_view(visit, width):
    is_covered = """() => {
        const box = document.activeElement.getBoundingClientRect();
        const top = document.elementFromPoint(box.left + box.width / 2, box.top + 3);
        return !document.activeElement.closest(".controls") && Boolean(top?.closest(".controls"));
    }"""
    with visit(cl.report(ROWS, by="shop", threshold=0.123456789012, **PRICES).html, width) as page:
        assert page.evaluate("cut.scrollWidth <= cut.clientWidth && document.body.scrollWidth <= innerWidth")
        page.focus("#segments button")
        for _ in range(10):
            page.keyboard.press("Shift+Tab")
            assert not page.evaluate(is_covered)


def test_the_dark_theme_is_kept_and_its_lines_stand_out(visit):
    contrast = """() => {
        const light = (colour) => {
            const [r, g, b] = colour.match(/\\d+/g).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
        };
        const paper = light(getComputedStyle(document.body).backgroundColor);
        const lines = [...document.querySelectorAll(".role-mark:is(.mark-line, .mark-rule) > *")];
        return Math.min(...lines.map((line) => light(getComputedStyle(line).stroke) / paper));
    }"""
    with visit(cl.report(ROWS, threshold=0.3).html) as page:
        page.click("#theme")
        page.reload()
        page.wait_for_selector("body[data-drawn]")
        assert page.get_attribute("html", "data-theme") == "dark"
        assert page.evaluate(contrast) >= 4.5


def test_estimates_have_a_table_and_an_alert_marks_its_own_panel(visit):
    is_late = pl.col("day") >= dt.date(2025, 2, 10)
    worse = ROWS.with_columns(label=pl.col("label") | (is_late & (pl.col("score") < 0.1)))
    options = {"time": "day", "every": "1w", "reference": "day < '2025-01-27'", "threshold": 0.3}
    last = cl.monitor(worse, **options).collect().row(-1, named=True)
    with visit(cl.report(worse, **options).html) as page:
        assert f"{last['estimated_recall']:.4f}" in words(page, "#table-estimates")
        panels = page.locator("#monitor-0 .cell > g")
        marks = [panel.locator(f'path[fill="{ALERT_COLOUR}"]').count() for panel in panels.all()]
        assert marks == [0, 1, 1, 0]  # Precision, recall, ROC AUC and the scores' shift.


def test_plain_words_and_decimals(visit):
    with visit(cl.report(ROWS, time="day", every="1w", threshold=0.3, check="recall > 0.5").html) as page:
        assert "Period" in words(page, "#checks") and "egment" not in words(page, "#checks")
    with visit(cl.report(ROWS, review=True, cost_review=100, **PRICES).html) as page:
        assert "the review zone is empty" in words(page, "#decision")
        assert "0 in all" not in words(page, "#decision")
    with visit(cl.report(ROWS, threshold=0.97, metrics="fpr").html) as page:
        assert "0.000" in words(page, "#models") and "e-0" not in words(page, "main")


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("zurich", ["Zürich"]),
        ("SÃO", ["São Paulo"]),
        ("de", ["DE"]),
        ("den", ["Denver"]),
        ("eide", ["Leiden"]),
    ],
)
def test_a_search_finds_the_segment_that_was_meant(visit, typed, found):
    with visit(cl.report(ROWS, by="code", threshold=0.3).html) as page:
        page.fill("#table-segments input", typed)
        rows = page.locator("#table-segments tbody").first.locator("tr > th").all_inner_texts()
        assert [row.split("\n")[0] for row in rows] == [f"code={name}" for name in found]


def test_a_page_does_not_give_away_folders_or_filters(visit, tmp_path):
    path = tmp_path / "board only" / "scores.parquet"
    path.parent.mkdir()
    ROWS.write_parquet(path)
    options = {"where": "code <> 'Oslo'", "threshold": 0.3}
    with visit(cl.report(path, **options).html) as page:
        assert "scores.parquet" in words(page, "#read") and "board only" not in page.content()
    with visit(cl.report(path, redact=True, **options).html) as page:
        assert not any(text in page.content() for text in ("scores.parquet", "board only", "Oslo"))


def test_a_long_condition_is_redacted_too():
    reference = " AND ".join(["code <> 'Atlantis'"] * 20 + [f"day <= '{ROWS['day'].sort()[len(ROWS) // 2]}'"])
    options = {"time": "day", "every": "1w", "threshold": 0.3, "reference": reference}
    assert "Atlantis" in cl.report(ROWS, **options).html
    assert "Atlantis" not in cl.report(ROWS, redact=True, **options).html


def test_a_goal_and_a_time_bring_a_backtest(visit):
    goal = {"time": "day", "every": "1w", "maximize": "precision", "require": "recall >= 0.7"}
    held = cl.backtest(ROWS, **goal).collect()["held"]
    with visit(cl.report(ROWS, **goal).html) as page:
        assert f"The goal held in {held.sum()} of {held.count()} periods." in words(page, "#backtest")
        expect(page.locator("#backtest svg.marks")).to_have_count(1)


def test_a_scorecard_is_flagged_from_below(visit):
    points = ROWS.with_columns(score=(850 - 500 * pl.col("score")).round())
    with visit(cl.report(points, rule="lt", threshold=600).html) as page:
        assert "Flag if score <" in words(page, "#explorer")
        enter(page, "#cut", "700")
        assert shown(page)["tp"] == points.filter(pl.col("score") < 700)["label"].sum()


def test_many_classes_have_a_picker_of_segments_and_a_reliability_chart(visit):
    table = pets()
    table = table.with_columns(shop=pl.int_range(pl.len()) % 3)
    with visit(cl.report(table, classes=PETS, by="shop").html) as page:
        page.select_option("#class", label="dog")
        page.select_option("#segment", label="shop=1")
        enter(page, "#cut", "0.3")
        rows = table.filter(pl.col("shop") == 1, pl.col("dog") > 0.3)
        expected = ((rows["label"] == "dog").sum(), (rows["label"] != "dog").sum())
        assert (shown(page)["tp"], shown(page)["fp"]) == expected
        page.reload()
        page.wait_for_selector("body[data-drawn]")
        assert (shown(page)["tp"], shown(page)["fp"]) == expected
        assert {f"class={name}" for name in PETS} <= set(
            page.locator("#reliability text").all_text_contents()
        )


def test_a_cost_matrix_ranks_the_models_by_their_cost(visit):
    # "bold" is right more often, but its one kind of mistake is the dear one.
    label = ["cat"] * 40 + ["dog"] * 40 + ["fox"] * 20
    answers = {"bold": [*label[:90], *["dog"] * 10], "wary": [*["fox"] * 20, *label[20:]]}
    rows = pl.DataFrame({"label": label, **answers})
    costs = pl.DataFrame({"actual": ["fox", "cat"], "predicted": ["dog", "fox"], "cost": [10, 1]})
    report = cl.report(rows, classes="all", predicted=["bold", "wary"], cost_matrix=costs)
    assert saved(report, "metrics")["model", "cost"].rows() == [("wary", 20), ("bold", 100)]
    with visit(report.html) as page:
        assert "cost 20" in words(page, ".glance").lower()


def test_the_opening_names_an_ignored_class():
    report = cl.report(pets(), classes=PETS, ignore_class=PETS[0])
    assert f"Averages over the classes leave out “{PETS[0]}”." in " ".join(report.decision.split())


def test_a_weekly_backtest_of_daily_queues():
    queue = {"review_top": 5, "top_per": "day", "cost_review": 1}
    assert 'id="backtest"' in cl.report(ROWS, time="day", every="1w", **PRICES, **queue).html


def test_a_file_url_gives_away_no_folder(tmp_path):
    ROWS.write_parquet(tmp_path / "scores.parquet")
    assert tmp_path.name not in cl.report((tmp_path / "scores.parquet").as_uri()).html


def test_loads_of_many_classes_in_more_segments_than_are_shown():
    rows = pets().with_columns(shop=pl.col("id") % 60, label=pl.when(pl.col("id") % 7 > 0).then("label"))
    report = cl.report(rows, classes=PETS, by="shop", missing="drop", metrics="flag_rate")
    assert "Classes: " in report.decision
