"""
The Sensors page in Chromium, on a second API server that has a base URL and hides one DAG from the viewer.

tests/admin/ui/test_browser.py has the cases that need no scheduler, worker or triggerer.
"""

import contextlib
import re
import sys
from types import SimpleNamespace

import pytest
import requests
from playwright.sync_api import Error, expect

from tests.support.browser import chromium, visits
from tests.support.servers import Server, free_port, until

pytestmark = pytest.mark.xdist_group("page")
expect.set_options(timeout=90_000)

BAD = "<img src=x onerror=alert(1)> & {{ 7*7 }} #1?.json"
SENSOR = "/sensors/dags/ops_page/tasks/sense"
TILES = "/sensors/dags/page_tiles/tasks/sense"
FRAME = "iframe[title=Sensors]"


@pytest.fixture(scope="module")
def site(airflow, tmp_path_factory):
    """One request is done, two are quarantined and one is rejected, and the sensor waits. Another has 2,500 tiles."""
    folder, port = tmp_path_factory.mktemp("requests"), free_port()
    url = f"http://127.0.0.1:{port}/team/airflow"
    env = airflow.environ() | {
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__CORE__AUTH_MANAGER": "tests.live.hooks.operations_auth.HidingAuthManager",
    }
    server = Server([sys.executable, "-m", "airflow", "api-server"], airflow.home / "page.log", env=env)
    server.start()
    try:
        airflow.load("operations.py", "page.py")
        manifest = tmp_path_factory.mktemp("tiles") / "MD5SUMS"
        manifest.write_text("".join(f"{n:032x}  tile_{n:04}.laz\n" for n in range(2500)))
        tiles = airflow.trigger("page_tiles", manifest=manifest)
        bad = dict.fromkeys([BAD, "lost.json"], '{"good": false}')
        for name, text in {"good.json": '{"good": true}', "cut.json": '{"good', **bad}.items():
            (folder / name).write_text(text)
        first = airflow.trigger("ops_page", folder=folder).wait("failed")
        unrecorded = call(airflow, airflow.url + SENSOR + "?state=quarantined", "viewer").text
        previewed = airflow.cli("sensors", "preview", "ops_page", "sense", "--run", first.run_id).stdout
        second = airflow.trigger("ops_page", folder=folder)
        second.wait_for_task("sense", "deferred")
        tiles.wait_for_task("sense", "deferred")
        until(lambda: server.check() or "Uvicorn running" in server.log.read_text(), "the API server")
        with chromium() as browser:
            yield SimpleNamespace(
                url=url, browser=browser, folder=folder, unrecorded=unrecorded, previewed=previewed, second=second
            )
    finally:
        server.kill()


@pytest.fixture
def visit(airflow, site):
    with visits(site.browser, site.url, airflow.token) as visit:
        yield visit


def call(airflow, url, user, method="GET", **headers):
    cookies = {"_token": airflow.token(user)} if user else None
    return requests.request(method, url, cookies=cookies, headers=headers, allow_redirects=False, timeout=60)


def log_in(airflow, page):
    page.locator("[name=username]").fill("admin")
    page.locator("[name=password]").fill(airflow.passwords["admin"])
    page.keyboard.press("Enter")


def test_an_anonymous_visitor_sees_nothing_and_logs_in_to_the_same_place(airflow, site, visit):
    for path in ("/sensors/", "/sensors/dags/ops_page", SENSOR, "/sensors/dags/no_such_dag/tasks/sense"):
        reply = call(airflow, site.url + path, None)
        assert reply.status_code == 401 and "ops_page" not in reply.text
    log_in(airflow, page := visit(f"{TILES}?state=done&page=3", None))
    expect(page.locator("#total")).to_have_text("101\u2013150 of 2,500")


def test_a_last_attempt_shows_as_quarantined_before_the_next_poll(site):
    assert site.unrecorded.count("task process failed in attempt 1; it is not tried again") == 2
    assert "nothing to deliver" in site.previewed and "2 quarantined" in site.previewed


def test_a_dag_that_may_not_be_read_is_not_shown(airflow, site):
    for user, status in (("admin", 200), ("viewer", 404)):
        assert ("ops_preview" in call(airflow, f"{site.url}/sensors/", user).text) == (status == 200)
        assert call(airflow, f"{site.url}/sensors/dags/ops_preview/tasks/sense", user).status_code == status
    assert "ops_preview" not in call(airflow, f"{site.url}/sensors/dags/ops_prevew/tasks/sense", "viewer").text


def test_only_the_page_itself_and_a_bearer_may_post(airflow, site):
    def status(**headers):
        url = f"{site.url}/sensors/api/v1/sensors/ops_page/unknown/preview"
        return call(airflow, url, "admin", "POST", **headers).status_code

    for headers in ({"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}, {"Origin": "null"}, {}):
        assert status(**headers) == 403
    assert status(Origin="http://127.0.0.1:1") == 403
    assert status(Origin=site.url.removesuffix("/team/airflow")) == 404
    assert status(Authorization=f"Bearer {airflow.token()}") == 404


def test_it_is_served_without_a_base_path_too_and_a_bad_address_gets_a_page(airflow, site):
    assert 'src="/sensors/static/htmx.js' in call(airflow, airflow.url + SENSOR, "viewer").text
    assert call(airflow, f"{airflow.url}/sensors/static/htmx.js", None).ok
    for path, status in ((f"{SENSOR}?state=foo", 400), (f"{SENSOR}?page=0", 400), ("/sensors/nowhere", 404)):
        reply = call(airflow, airflow.url + path, "viewer")
        assert (reply.status_code, "All sensors" in reply.text) == (status, True)


@pytest.mark.parametrize("start", ["/sensors/", "/plugin/sensors", "/dags/page_tiles/plugin/dag-sensors"])
def test_reloading_going_back_and_a_lost_login_keep_the_place(airflow, visit, start):
    page = visit(start)
    shown = page.frame_locator(FRAME) if "plugin" in start else page
    if "dag-sensors" not in start:
        shown.get_by_role("link", name="page_tiles / sense").click()
    shown.get_by_role("navigation", name="States").get_by_role("link", name="Done").click()
    for rows in ("1\u201350", "51\u2013100"):
        expect(shown.locator("#total")).to_contain_text(rows)
        shown.get_by_role("link", name="Next").click()
    expect(shown.locator("#total")).to_contain_text("101\u2013150")
    page.reload()
    expect(shown.locator("#total")).to_contain_text("101\u2013150")
    page.evaluate("history.back()")
    expect(shown.locator("#total")).to_contain_text("51\u2013100")

    def reaches_login():
        page.context.clear_cookies()
        with contextlib.suppress(Error):  # Airflow's own UI may notice first.
            shown.locator("html").evaluate("() => refresh()", timeout=2000)
            shown.get_by_role("alert").get_by_role("link", name="Log in").click(timeout=2000)
            page.wait_for_url(re.compile("/auth/login"))
        return "/auth/login" in page.url

    if "dag-sensors" not in start:  # A DAG's page asks Airflow often, and so always notices first.
        until(reaches_login, "the login")
        log_in(airflow, page)
        expect(shown.locator("#total")).to_contain_text("51\u2013100")


def test_a_cursor_is_exported_and_imported_in_a_dags_tab(visit):
    page = visit(f"/dags/page_tiles/plugin/dag-sensors#/team/airflow{TILES}?view=cursor")
    shown = page.frame_locator(FRAME)
    with page.expect_download() as download:
        shown.get_by_role("button", name="Export").click()
    shown.get_by_label("Backup file").set_input_files(download.value.path())
    shown.get_by_role("button", name="Import").click()
    expect(shown.get_by_role("dialog")).to_contain_text("0 finished files will be processed again")
    shown.get_by_role("dialog").get_by_role("button").last.click()
    expect(shown.locator(".toast")).to_contain_text("Done: import a backup")


RENAMED = """
from airflow.sdk import DAG
from airflow_provider_sensors import FileRequestSensor

with DAG({dag_id!r}, schedule={schedule!r}, max_active_runs=1):
    FileRequestSensor(task_id="sense", path={folder!r}, settle_time=0, deferrable=True, poke_interval=900)
"""


def test_going_on_from_a_renamed_dag_ends_the_back_off(airflow, visit, tmp_path):
    def write(dag_id, schedule):
        scratch = airflow.home / "renamed.new"
        scratch.write_text(RENAMED.format(dag_id=dag_id, schedule=schedule, folder=str(tmp_path)))
        scratch.replace(airflow.home / "dags/page_renamed.py")
        until(lambda: dag_id in airflow.parsed("page_renamed.py"), f"{dag_id} to be parsed")

    (tmp_path / "old.json").write_text("{}")
    write("page_before", None)
    airflow.trigger("page_before").wait()
    (tmp_path / "new.json").write_text("{}")
    write("page_after", "@continuous")
    airflow.unpause("page_after")
    try:
        (backing_off := airflow.wait_for_run("page_after", 1)).wait_for_task("sense", "deferred")
        page = visit("/sensors/dags/page_after/tasks/sense")
        page.get_by_role("button", name="Go on where page_before / sense left off").click()
        page.get_by_role("dialog").get_by_role("button").last.click()
        expect(page.locator(".toast")).to_contain_text("polls within seconds")
        expect(page.locator("#health")).not_to_contain_text("stopped")
        assert [item["partition_key"] for item in backing_off.wait().xcom("sense")] == ["new.json"]
    finally:
        airflow.pause("page_after")


def test_an_admin_fixes_keys_in_a_dags_tab_and_follows_a_cell_to_its_log(airflow, site, visit):
    page, loaded = visit("/dags/ops_page", color_scheme="dark"), []
    page.on("request", lambda request: request.frame.parent_frame and loaded.append(request.url))
    expect(page.locator("a[href$='/airflow/plugin/sensors']")).to_have_count(1)
    page.locator("a[href$='/plugin/dag-sensors']").first.click()
    frame = page.frame_locator(FRAME)
    expect(frame.locator("html")).to_have_attribute("data-mode", "dark")
    expect(frame.locator(".timeline a")).to_have_attribute("data-outcome", "failed")
    assert frame.locator("#keys").evaluate("box => box.scrollWidth <= box.clientWidth"), "A button is out of view."

    frame.get_by_role("link", name="Preview").click()
    frame.get_by_role("button", name="Preview").click()
    expect(frame.locator("#preview")).to_contain_text("nothing to deliver")
    frame.get_by_role("link", name="Files").click()

    frame.get_by_role("row").filter(has_text="lost.json").get_by_role("button", name="Give up").press("Enter")
    expect(frame.locator(".key")).to_have_text([BAD, "cut.json"])
    expect(frame.get_by_role("link", name="cut.json")).to_be_focused()
    page.keyboard.press("Escape")
    expect(frame.locator(".toast")).to_be_hidden()
    site.second.wait_for_task("sense", "deferred")

    (site.folder / "fixed").touch()
    frame.get_by_label(f"Select {BAD}").check()
    frame.get_by_role("button", name="Retry selected").click()
    frame.get_by_role("dialog").get_by_role("button", name="Retry").click()
    assert [item["partition_key"] for item in site.second.wait().xcom("sense")] == [BAD]
    (entry,) = airflow.listed("eventLogs", "event_logs", dag_id="ops_page", event="sensors_retry")
    assert entry["owner"] == "admin"

    frame.get_by_role("link", name="Grid").click()
    expect(frame.get_by_role("link", name="lost.json: dismissed")).to_be_visible()
    frame.get_by_role("link", name=f"{BAD}: succeeded").click()
    frame.get_by_role("link", name="process [0]").first.click()
    expect(page.locator(FRAME)).to_have_count(0)
    expect(page).to_have_url(re.compile("/team/airflow/dags/ops_page/runs/[^/]+/tasks/process/mapped/0"))
    expect(page.get_by_text(site.second.run_id).first).to_be_attached()
    assert loaded and all(url.startswith(f"{site.url}/sensors/") for url in loaded)
