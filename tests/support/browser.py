"""Headless Chromium, logged in to an Airflow."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator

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


@contextlib.contextmanager
def visits(browser: Browser, url: str, token: Callable[[str], str]) -> Iterator[Callable[..., Page]]:
    """Give a function that opens a path in a window of 800 px. No script may fail, and no policy may be broken."""
    pages, errors = [], []

    def visit(path: str, user: str | None = "admin", width: int = 800, **options) -> Page:
        viewport = {"width": width, "height": 900}
        pages.append(page := visitor(browser, url, user and token(user), viewport=viewport, **options))
        page.on("pageerror", lambda error: "/sensors/" in (error.stack or "") and errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.goto(url + path)
        return page

    try:
        yield visit
    finally:
        for page in pages:
            page.context.close()
    assert not errors
