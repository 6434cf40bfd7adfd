"""Headless Chromium, logged in to an Airflow."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator

from playwright.sync_api import Browser, Page, sync_playwright


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    """Start the machine's Chromium or, where there is none, Playwright's own."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        subprocess.run([sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"], check=True)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


def visitor(browser: Browser, url: str, token: str | None = None, **options) -> Page:
    """Return a page in a session of its own, with the cookie that logging in sets."""
    context = browser.new_context(**options)
    context.set_default_timeout(90_000)
    if token:
        context.add_cookies([{"name": "_token", "value": token, "url": f"{url}/", "httpOnly": True, "sameSite": "Lax"}])
    return context.new_page()
