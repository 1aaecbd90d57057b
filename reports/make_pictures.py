"""Draws the pictures of the README and the docs from the two recipes' data.

python reports/make_pictures.py
"""

import shutil
import tempfile
from pathlib import Path

from make_fraud import fraud_table
from playwright.sync_api import sync_playwright

import cutline as cl
from cutline.cli.main import run

HERE = Path(__file__).parent
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


def screenshots():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "page.html")
        run(["report", "--config", str(HERE / "breast_cancer.toml"), "-o", str(path)])
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(viewport={"width": 1040, "height": 1600}, offline=True)
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        for name in ("decision", "explorer"):
            box = page.locator(f"#{name}").bounding_box()
            top = box["y"] + (8 if name == "explorer" else -16)  # Below the explorer's dividing line.
            clip = {"x": 16, "y": top, "width": 1008, "height": box["y"] + box["height"] + 16 - top}
            page.screenshot(path=HERE / f"{name}.png", clip=clip, full_page=True)


def trend():
    weekly = cl.matrix(
        fraud_table(),
        weight="weight",
        threshold=0.06,
        metrics="recall",
        interval=0.95,
        time="day",
        every="1w",
    )
    chart = cl.charts.trend(weekly).properties(
        title="Recall by week, with 95% intervals", width=600, height=240
    )
    chart.save(HERE / "trend.png", scale_factor=1.4)


if __name__ == "__main__":
    screenshots()
    trend()
