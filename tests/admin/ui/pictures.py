"""
Takes a picture of every screen, in both themes and at two widths, and refreshes the pictures in the docs.

    PICTURES=some/folder pytest tests/admin/ui/pictures.py
"""

import os
import shutil
from pathlib import Path

from playwright.sync_api import expect

from airflow_provider_sensors.admin.db import preview
from airflow_provider_sensors.admin.models import Preview
from tests.admin.ui.test_browser import FRAME, HEADER, TIMEOUT, browser, files, path_of, visit  # noqa: F401
from tests.support.servers import ROOT

SCREENS = {
    "list": "/sensors/",
    "keys": path_of("sales_report"),
    "history": path_of("sales_report", "?key=south_q3.json"),
    "grid": path_of("ahn_tiles", "?view=grid&page=3"),
    "preview": path_of("sales_report", "?view=preview"),
    "cursor": path_of("sales_report", "?view=cursor"),
    "empty": path_of("sales_report", "?state=settling"),
    "stopped": path_of("vendor_invoices"),
    "question": path_of("vendor_invoices"),
}
#: Shows the test's folder as /srv.
SHORTEN = """(body, folder) => {
    for (const texts = document.createTreeWalker(body, NodeFilter.SHOW_TEXT); texts.nextNode(); )
        texts.currentNode.data = texts.currentNode.data.replaceAll(folder, "/srv");
}"""


def fill(site, folder):
    inbox, manifest = folder / "sales", folder / "MD5SUMS"
    site.write("sales.py", sales_report=files(inbox))
    errors = {"south_q3.json": HEADER, "west_q3.json": HEADER, "north_q4.json": TIMEOUT}
    for quarter in range(1, 5):
        for regions in ("north", "south", "west"), ("east",):
            files(inbox, *(f"{region}_q{quarter}.json" for region in regions))
            site.run("sales_report")
            site.finish("sales_report", errors)
    (inbox / "torn.json").write_text("{,}")
    files(inbox, "export_2027.json")
    site.run("sales_report")

    lines = [f"{n:032x}  tile_{n:06}.laz\n" for n in range(100_000)]
    manifest.write_text("".join(lines))
    arguments = {"manifest": str(manifest), "first_run": "baseline", "max_attempts": 1, "max_items": 60}
    site.write("tiles.py", ahn_tiles=f"ChecksumDiffSensor(task_id='sense', **{arguments!r})")
    site.run("ahn_tiles")
    for n in (*range(2100, 2800, 7), *range(41_000, 41_020)):
        lines[n] = "f" + lines[n][1:]
    manifest.write_text("".join(lines))
    keys = site.run("ahn_tiles")
    site.finish("ahn_tiles", dict.fromkeys(keys[5::20], TIMEOUT), dict.fromkeys(keys[-9:], "running"))

    site.write("vendor.py", vendor_drop=(vendor := files(folder / "vendor", "0104.json", "0105.json")))
    site.run("vendor_drop")
    site.finish("vendor_drop")
    site.write("vendor.py", vendor_invoices=vendor)
    site.run("vendor_invoices")


def test_take_pictures(site, visit, tmp_path, monkeypatch):  # noqa: F811
    fill(site, tmp_path)
    items = [{"partition_key": "north_q5.json", "change": "added", "attempt": 1}]
    shown = Preview(state="done", reason="delivering 1 added; 18 tracked", count=1, items=items)
    monkeypatch.setattr(preview, "last", lambda sensor, session: shown)
    target = Path(os.environ["PICTURES"])
    for theme in "light", "dark":
        page = visit("/plugin/sensors", color_scheme=theme)
        expect((inside := page.frame_locator(FRAME)).locator("h1")).to_be_visible()
        for name, path in SCREENS.items():
            page.goto(f"{site.url}/plugin/sensors{path}")
            expect(inside.locator("h1")).to_be_visible()
            if name == "question":
                inside.get_by_role("button", name="Go on where").click()
                expect(inside.get_by_role("dialog")).to_be_visible()
            for width in 800, 1400:
                page.set_viewport_size({"width": width, "height": 800})
                inside.locator("body").evaluate(SHORTEN, str(tmp_path))
                page.screenshot(path=target / f"{name}-{theme}-{width}.png")
    for name, picture in ("page", "keys"), ("grid", "grid"), ("stopped", "question"):
        shutil.copy(target / f"{picture}-light-1400.png", ROOT / f"docs/images/sensors-{name}.png")
