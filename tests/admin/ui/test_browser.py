"""The page in Chromium, on an API server in this process. tests/live/test_page.py has what needs a whole Airflow."""

import re
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from airflow_provider_sensors.admin.db import catalog
from airflow_provider_sensors.admin.db.preview import facts_of
from airflow_provider_sensors.admin.errors import Refused
from airflow_provider_sensors.admin.preview import from_file
from tests.support.browser import chromium, visits
from tests.support.servers import until
from tests.support.sources import DictHook

expect.set_options(timeout=30_000)
both_homes = pytest.mark.both_homes

ODD = "<img src=x onerror=alert(1)> & {{ 7*7 }} #1?.json"
HEADER, TIMEOUT = "KeyError: 'amount'", "TimeoutError: the warehouse does not answer"
FRAME = "iframe[title=Sensors]"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(site, browser):
    with visits(browser, site.url, site.token) as visit:
        yield visit


def path_of(dag_id, query=""):
    return f"/sensors/dags/{dag_id}/tasks/sense{query}"


def files(folder, *names, **arguments):
    """Put requests in a folder, and return the code of a sensor for it."""
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).write_text("{}")
    arguments = {"path": str(folder), "settle_time": 0, "max_attempts": 1, "redelivery_delay": 0} | arguments
    return f"FileRequestSensor(task_id='sense', **{arguments!r})"


def tiles(site, count):
    hook = DictHook.of({f"tile_{n:04}": "1" for n in range(count)})
    site.write(tiles=f"ChangeSensor(task_id='sense', hook=DictHook({hook.name!r}), first_run='baseline')")
    site.run("tiles")


@pytest.fixture
def sales(site, tmp_path):
    """The code of a sensor that has finished three files, and quarantined three."""
    bad = {"bad_north.json": HEADER, ODD: HEADER, "late.json": TIMEOUT}
    site.write(sales=(sensor := files(tmp_path / "in", "north.json", "south.json", "west.json", *bad)))
    site.run("sales")
    site.finish("sales", bad)
    return sensor


def button(page, name):
    return page.get_by_role("button", name=name)


def question(page, name):
    """Press a button, and return the dialog that it opens."""
    button(page, name).click()
    expect(dialog := page.get_by_role("dialog")).to_be_visible()
    return dialog


def confirm(page, dialog):
    dialog.get_by_role("button").last.click()
    expect(page.locator(".toast.succeeded")).to_be_visible()


def row(page, key):
    return page.locator("#rows tr", has=page.get_by_role("link", name=key, exact=True))


def search(page, text):
    page.get_by_label("Search").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator("#search-form")).to_have_attribute("data-search", text)


def refresh_now(page):
    page.evaluate("refresh()")


@both_homes
def test_a_renamed_dag_is_recovered_with_a_button_and_leaves_no_trace(site, sales, visit):
    site.write(renamed=sales)
    assert site.run("renamed") is None
    page = visit("/sensors/")
    expect(page.locator("#urgent")).to_contain_text("This looks like sales / sense, renamed.")
    expect(page.locator("#urgent button")).to_have_text([re.compile(each) for each in ("^Go on", "process", "skip")])
    assert not re.search("`|airflow sensors", page.locator("main").inner_text())
    expect(page.locator("tr .badge.removed")).to_have_count(1)

    dialog = question(page, "Go on where sales / sense left off")
    expect(dialog).to_contain_text(re.compile(r"from sales / sense, which read .*/in.* and last delivered at \d{4}"))
    confirm(page, dialog)
    expect(page.locator("main")).not_to_contain_text(re.compile("stopped|failed|removed|no owner"))
    expect(page.locator(".sensors tbody tr")).to_have_count(1)
    assert site.run("renamed") == []


@both_homes
def test_a_copied_dag_goes_on_from_a_copy_of_the_cursor(site, sales, visit):
    site.write("copy.py", copy=sales)
    assert site.run("copy") is None
    page = visit(path_of("copy"))
    expect(page.locator("#health")).to_contain_text("This looks like sales / sense, copied or renamed.")
    confirm(page, question(page, "Go on where"))
    expect(page.locator("#tab-quarantined")).to_have_text("Quarantined 3")
    assert site.run("copy") == site.run("sales") == []


@both_homes
@pytest.mark.parametrize("asset", ["inbox", None])
def test_a_rename_in_the_middle_of_a_run_repeats_only_what_is_unfinished(site, visit, tmp_path, asset):
    site.write(old=(sensor := files(tmp_path / "in", "a.json", "b.json", "c.json", asset=asset)))
    site.run("old")
    site.finish("old", unfinished={"c.json": "scheduled"})
    site.write(new=sensor)
    assert site.run("new") == ([] if asset else None)
    page = visit(path_of("new"))
    dialog = question(page, "Go on")
    expect(dialog).to_contain_text("This ends run manual__1")
    expect(dialog).to_contain_text("and 0 unprocessed files will be skipped" if asset else "It has finished 2 files")
    confirm(page, dialog)
    expect(page.locator(".key")).to_have_text(["c.json"])
    assert until(lambda: site.run("new"), "the end of the grace period", every=2) == ["c.json"]


@both_homes
def test_each_question_says_what_will_run_again_or_be_skipped(site, sales, visit, tmp_path):
    site.write("other.py", other=(other := files(tmp_path / "other", "x.json")))
    site.run("other")
    site.finish("other")
    page = visit(path_of("other", "?view=cursor"))
    with page.expect_download() as download:
        button(page, "Export").click()
    site.write("other.py", renamed=other)
    assert site.run("renamed") is None

    def says(name, *parts):
        dialog = question(page, name)
        for part in parts:
            expect(dialog).to_contain_text(part)
        button(dialog, "Cancel").click()

    page.goto(site.url + path_of("sales", "?view=cursor"))
    says("process everything", "All 6 files will be processed again")
    says("skip what is there", "3 unprocessed files will be skipped")
    foreign = "The cursor is from other / sense", "Warning: this sensor has another source", "All 3 finished files will"
    says("Go on from this…", *foreign)
    page.get_by_label("Backup file").set_input_files(download.value.path())
    says("Import…", *foreign, "last delivered at")
    page.goto(f"{site.url}/sensors/")
    says("Delete…", "The cursor is from other / sense", "all 1 file will be processed again")
    assert site.run("sales") == []

    confirm(page, question(page, "Delete…"))
    expect(page.locator("#orphans")).to_have_count(0)
    page.goto(site.url + path_of("sales", "?view=cursor"))
    page.get_by_label("Backup file").set_input_files(download.value.path())
    confirm(page, question(page, "Import…"))
    assert len(site.run("sales")) == 6


@both_homes
def test_an_action_asks_again_if_another_key_has_come_to_match(site, sales, visit, tmp_path):
    page = visit(path_of("sales", "?state=quarantined&search=bad"))
    dialog = question(page, "Give up all that match")
    expect(dialog).to_contain_text("1 unprocessed file will be skipped")
    files(tmp_path / "in", "bad_south.json")
    site.run("sales")
    site.finish("sales", {"bad_south.json": HEADER})
    dialog.get_by_role("button").last.click()
    expect(dialog).to_contain_text("2 unprocessed files will be skipped")
    expect(page.locator("#outdated")).to_be_visible()
    button(dialog, "Cancel").click()
    assert site.client().get("/sensors/sales/sense").json()["quarantined"] == 4


@both_homes
def test_a_double_click_acts_once_and_says_what_was_done(site, sales, visit):
    page, other = visit(path_of("sales")), visit(path_of("sales"))
    other.route("**/tasks/sense", lambda route: route.abort())  # It keeps showing the button.
    button(row(page, "late.json"), "Retry").dblclick(delay=100)
    expect(page.locator(".toast")).to_contain_text("Done: retry 'late.json'.")
    button(row(other, "late.json"), "Retry").click()
    expect(other.locator(".toast")).to_contain_text(re.compile("This was done|Asked already"))
    expect(page.locator(".toast")).not_to_contain_text("Nothing was changed")
    assert site.run("sales") == ["late.json"]


@both_homes
def test_failures_show_their_error_and_are_retried_by_it(site, sales, visit):
    page = visit(path_of("sales"))
    expect(row(page, "late.json")).to_contain_text(TIMEOUT)
    expect(row(page, "late.json")).to_contain_text("it is not tried again until it changes or you retry it")
    assert page.locator("main img").count() == 0
    page.get_by_role("link", name="Show 2 files").click()
    expect(page.locator(".key")).to_have_text([ODD, "bad_north.json"])
    page.get_by_role("link", name="Show all").click()
    expect(page.locator(".key")).to_have_count(3)
    confirm(page, question(page, "Retry them"))
    assert sorted(site.run("sales")) == [ODD, "bad_north.json"]


@both_homes
def test_a_search_keeps_the_tab_and_the_tabs_say_where_the_keys_are(sales, visit):
    page = visit(path_of("sales", "?state=quarantined"))
    search(page, "NORTH")
    expect(page.locator(".key")).to_have_text(["bad_north.json"])
    expect(page.locator(".tabs b")).to_have_text(["1", "1", "1", "2"])
    search(page, "west")
    page.get_by_role("link", name="1 file is under Done").click()
    expect(page.locator(".key")).to_have_text(["west.json"])
    expect(button(row(page, "west.json"), "Run again")).to_be_visible()

    page = visit(path_of("sales", "?view=grid"))
    search(page, "south")
    expect(page.locator(".cells a")).to_have_count(1)
    page.get_by_role("link", name="Files").click()
    expect(page.locator(".key")).to_have_text(["south.json"])
    page.get_by_label("Search").press("Escape")
    expect(page.locator(".key")).to_have_count(6)
    expect(page.get_by_label("Search")).to_have_value("")


@both_homes
def test_everything_on_a_screen_follows_the_tasks_of_a_run_that_goes_on(site, visit, tmp_path):
    site.write(sales=files(tmp_path / "in", *(f"{n:02}.json" for n in range(32))))
    keys = site.run("sales")
    page = visit(path_of("sales", "?view=grid"))
    expect(page.locator("#cells .legend")).to_have_text("32 in flight")
    site.finish("sales", unfinished=dict.fromkeys(keys[:3], "running"))
    refresh_now(page)
    expect(page.locator("#cells .badge")).to_have_text(["3 in flight", "29 succeeded"])
    expect(page.locator(".reason")).to_have_text("32 tracked, 3 in flight")
    page.get_by_role("link", name="Files").click()
    expect(page.locator("#tab-in_flight")).to_have_text("In flight 3")
    expect(page.locator("#tab-done")).to_have_text("Done 29")
    expect(page.locator("#deliveries .badge")).to_have_text(["3 running", "29 succeeded"])
    site.finish("sales")
    refresh_now(page)
    expect(page.locator(".reason")).to_have_text("32 tracked")
    expect(page.locator("header .badge")).to_have_text("healthy")


@both_homes
def test_the_oldest_incomplete_set_is_named_with_its_own_time_in_the_users_zone(site, visit, tmp_path):
    arguments = {"path": str(tmp_path), "marker": "_SUCCESS", "settle_time": 0, "stuck_after": 0.001}
    site.write(sets=f"FileSetSensor(task_id='sense', **{arguments!r})")
    for name in "z_older", "a_newer":
        (tmp_path / name).mkdir()
        (tmp_path / name / "part").write_text("1")
        site.run("sets")
        time.sleep(1.1)
    [oldest] = site.client().get("/sensors/sets/sense/keys", params={"search": "older"}).json()["keys"]
    since = datetime.fromisoformat(oldest["since"]).astimezone(ZoneInfo("Asia/Tokyo"))
    page = visit("/sensors/")
    page.evaluate("""localStorage.setItem("timezone", '"Asia/Tokyo"')""")  # As Airflow's time zone menu does.
    refresh_now(page)
    expected = f"2 incomplete, the oldest since {since:%Y-%m-%d %H:%M:%S} GMT+9, such as 'z_older'"
    expect(page.locator(".incident")).to_contain_text(expected)
    assert not re.search(r"UTC|\+00:00", page.locator("main").inner_text())


def test_a_time_has_the_same_form_at_every_hour_of_the_day(site, visit):
    site.write(fresh="FileRequestSensor(task_id='sense', path='/inbox')")
    page = visit("/sensors/")
    page.evaluate("""localStorage.setItem("timezone", '"Asia/Tokyo"')""")
    moments = [datetime(2026, 3, 5, hour, 4, 5, tzinfo=ZoneInfo("Asia/Tokyo")) for hour in range(24)]
    shown = page.evaluate("times => times.map(localTime)", [moment.isoformat() for moment in moments])
    assert shown == [f"{moment:%Y-%m-%d %H:%M:%S} GMT+9" for moment in moments]


@both_homes
def test_what_cannot_be_done_gets_a_plain_message(site, visit, monkeypatch):
    site.write(fresh="FileRequestSensor(task_id='sense', path='{{ var.value.inbox }}')")
    page = visit(path_of("fresh", "?view=cursor"))
    for name, message in (
        ("Export", "The sensor has no cursor to export."),
        ("Import", "Choose the file to import first."),
    ):
        button(page, name).click()
        expect(page.locator(".toast p")).to_have_text(message)
    page.get_by_label("Backup file").set_input_files(__file__)
    button(page, "Import").click()
    expect(page.locator(".toast")).to_contain_text("The file cannot be imported. This is not an exported cursor")

    page.get_by_role("link", name="Preview").click()
    monkeypatch.setattr(catalog, "is_running", lambda part, session: part != "Triggerer")
    button(page, "Preview").click()
    expect(page.locator(".toast p")).to_have_text("A preview comes from the triggerer, and none is running.")
    with site.admin() as admin, pytest.raises(Refused, match=r"filled in: the variable inbox is not defined\.$"):
        sensor = admin.sensor("fresh", "sense")
        from_file(facts_of(sensor, admin.session), sensor.store)


@pytest.mark.home("variables")
def test_a_damaged_cursor_offers_a_reset(site, sales, visit):
    with site.admin() as admin:
        variables = admin.sensor("sales", "sense").store.cursors.home.variables
        variables.set(next(name for name in variables.names("") if name.endswith("-head")), {})
    page = visit(path_of("sales"))
    expect(page.locator(".reason")).to_contain_text("The cursor is damaged")
    confirm(page, question(page, "process everything"))
    expect(page.locator("#health")).not_to_contain_text("damaged")
    assert len(site.run("sales")) == 6


def test_the_side_bar_leads_back_to_the_list(sales, visit):
    page = visit("/plugin/sensors", width=1400)
    frame = page.frame_locator(FRAME)
    for reload in False, True:
        frame.get_by_role("link", name="sales / sense").click()
        expect(frame.locator("#rows")).to_be_visible()
        if reload:
            page.reload()
            expect(frame.locator("#rows")).to_be_visible()
        page.locator("a[href$='/plugin/sensors']").click()
        expect(frame.locator("#urgent")).to_be_visible()


def test_a_long_name_leaves_the_messages_readable_in_a_narrow_window(site, visit, tmp_path):
    dag_id, name = "d" * 200, "n" * 195 + ".json"
    site.write(**{dag_id: files(tmp_path / "in", name)})
    site.run(dag_id)
    site.finish(dag_id, {name: HEADER})
    for path, message in ("/sensors/", ".reason"), (path_of(dag_id), ".why"), (path_of(dag_id, f"?key={name}"), ".why"):
        page = visit(path)
        assert page.locator(message).bounding_box()["width"] > 500
        assert page.locator("main").evaluate(
            "main => [...main.children].every(box => box.scrollWidth <= box.clientWidth + 1)"
        )


@pytest.mark.parametrize("start", ["/sensors/", "/plugin/sensors", "/dags/tiles/plugin/dag-sensors"])
def test_the_user_keeps_their_place(site, visit, start):
    tiles(site, 200)
    page = visit(start, width=1400)
    shown = page.frame_locator(FRAME) if "plugin" in start else page

    def scroll():
        return shown.locator("html").evaluate("() => Math.round(scrollY)")

    if "dag-sensors" not in start:
        shown.get_by_role("link", name="tiles / sense").click()
    shown.get_by_role("link", name="200 keys are under Done").click()
    shown.get_by_role("link", name="Next").click()
    shown.get_by_label("Select tile_0090").check()
    for go_back in lambda: page.evaluate("history.back()"), shown.get_by_role("link", name="Back to the list").click:
        (link := shown.get_by_role("link", name="tile_0091")).scroll_into_view_if_needed()
        before = scroll()
        link.click()
        expect(shown.locator("#past")).to_be_visible()
        go_back()
        expect(shown.get_by_label("Select tile_0090")).to_be_checked()
        assert scroll() == before > 500
    shown.locator("tr", has_text="tile_0092").get_by_role("button", name="Run again").click()
    expect(shown.locator("#total")).to_have_text("51\u2013100 of 199")
    expect(shown.get_by_label("Select tile_0090")).to_be_checked()
    assert scroll() == before
    shown.locator("#tab-all").click()
    expect(shown.locator("#total")).to_have_text("1\u201350 of 200")
    shown.get_by_role("link", name="Next").click()
    expect(shown.locator("#total")).to_have_text("51\u2013100 of 200")
    page.reload()
    expect(shown.get_by_label("Select tile_0090")).to_be_checked()


def test_a_refresh_eats_no_click_text_tick_or_focus_and_says_when_it_fails(site, visit):
    tiles(site, 200)
    page = visit(path_of("tiles", "?state=all&search=tile"))
    page.get_by_label("Select tile_0003").check()
    page.get_by_label("Search").fill("half a wo")
    page.locator("#total").evaluate("total => total.textContent = 'stale'")
    expect(page.locator("#total")).to_have_text("1\u201350 of 200")  # By itself.
    expect(page.get_by_label("Search")).to_be_focused()
    expect(page.get_by_label("Search")).to_have_value("half a wo")
    expect(page.get_by_label("Select tile_0003")).to_be_checked()

    def is_refresh(request):
        return request.headers.get("hx-trigger") == "refresh"

    def next_refresh():
        held.clear()
        until(lambda: refresh_now(page) or page.wait_for_timeout(100) or held, "a refresh", every=0)
        return held.pop()

    def land(route):
        with page.expect_event("requestfinished", is_refresh):
            route.continue_()

    held = []
    page.route("**/tasks/sense*", lambda route: held.append(route) if is_refresh(route.request) else route.continue_())
    route = next_refresh()
    page.get_by_role("link", name="Next").hover()
    page.mouse.down()
    land(route)
    page.mouse.up()
    expect(page.locator("#total")).to_have_text("51\u2013100 of 200")

    route = next_refresh()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#total")).to_have_text("101\u2013150 of 200")
    route.continue_()  # It is for the page before.
    next_refresh().abort()
    expect(page.get_by_role("alert")).to_contain_text("Airflow does not answer")
    expect(page.locator("#total")).to_have_text("101\u2013150 of 200")
    land(next_refresh())
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_keyboard_alone_searches_walks_the_grid_and_acts_on_all_that_match(site, visit):
    def tab_to(target, most):
        for _ in range(most):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"{most} presses of Tab do not reach {target}.")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    tiles(site, 2500)
    page = visit(path_of("tiles", "?view=grid"))
    tab_to(page.get_by_label("Search"), 3)
    tab_to(page.locator(".blocks a").first, 7)
    press("ArrowRight", "ArrowRight", "Enter")
    expect(page.locator(".cells a")).to_have_count(500)
    tab_to(page.locator(".cells a").first, 2)
    press("ArrowRight", "Enter")
    expect(page.locator("#rows")).to_contain_text(re.compile(r"tile_2001.*baseline", re.S))

    page = visit(path_of("tiles"))
    page.keyboard.type("/tile_012\n")
    expect(page.locator(".key")).to_have_count(10)
    tab_to(retry := button(page, "Retry all that match"), 16)
    press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("10 finished keys will be processed again.")
    press("Tab", "Enter")
    expect(page.get_by_role("status")).to_contain_text("Done: retry")
    expect(retry).to_be_focused()
    assert site.run("tiles") == [f"tile_012{n}" for n in range(10)]


def test_a_viewer_has_no_buttons_and_the_manual_is_a_click_away(sales, visit):
    page = visit(path_of("sales"), "viewer")
    expect(page.locator(".key")).to_have_text([ODD, "bad_north.json", "late.json"])
    assert page.locator("main img, main button, main [type=checkbox]").count() == 0
    page.locator("#tab-quarantined").click()
    expect(page.locator("#meaning")).to_contain_text("It has used up its attempts.")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Manual", exact=True).click()
    expect(opened.value.locator("#the-page")).to_be_visible()


@both_homes
def test_an_action_whose_answer_is_lost_says_so_and_then_shows_its_result(site, sales, visit):
    def lose_the_answer(route):
        route.fetch(headers=route.request.all_headers())
        route.abort()

    page = visit(path_of("sales"))
    page.route("**/retry*", lose_the_answer)
    button(row(page, "late.json"), "Retry").click()
    expect(page.locator(".toast")).to_contain_text("That may not have been done. Airflow does not answer.")
    expect(page.locator("#pending")).to_contain_text("retry 'late.json'")
    page.context.clear_cookies()
    refresh_now(page)
    expect(page.get_by_role("alert")).to_contain_text("You have been logged out.")
    assert site.run("sales") == ["late.json"]


def test_a_dags_tab_downloads_acts_on_selected_keys_and_leads_to_a_log(site, sales, visit):
    page = visit("/dags/sales/plugin/dag-sensors")
    frame = page.frame_locator(FRAME)
    frame.get_by_role("link", name="Cursor").click()
    with page.expect_download() as download:
        button(frame, "Export").click()
    assert download.value.suggested_filename == "sales.sense.sqlite"
    frame.get_by_role("link", name="Files").click()
    button(frame.locator("tr", has_text="bad_north"), "Give up").press("Enter")
    expect(frame.locator(".key")).to_have_text([ODD, "late.json"])
    expect(frame.get_by_role("link", name="late.json")).to_be_focused()
    frame.get_by_label(f"Select {ODD}").check()
    confirm(frame, question(frame, "Retry selected"))
    expect(frame.locator(".toast")).to_contain_text("Done: retry")
    assert site.run("sales") == [ODD]
    frame.get_by_role("link", name="Grid").click()
    frame.get_by_role("link", name="late.json: quarantined").click()
    frame.get_by_role("link", name="work [").click()
    expect(page).to_have_url(re.compile(r"/dags/sales/runs/manual__1/tasks/work/mapped/\d"))
