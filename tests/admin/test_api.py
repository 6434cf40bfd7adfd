"""The JSON API and the page's permissions, as Airflow mounts them, with Airflow's own tokens."""

import json

import pytest
from airflow.models.log import Log
from airflow.models.team import Team
from airflow.models.variable import Variable
from airflow.utils.session import create_session as transaction
from fastapi.openapi.models import OpenAPI
from sqlalchemy import select, update

from airflow_provider_sensors import Entry
from airflow_provider_sensors.admin import history
from airflow_provider_sensors.admin import preview_trigger as preview
from airflow_provider_sensors.admin.api import limits
from airflow_provider_sensors.admin.api.routes import router
from airflow_provider_sensors.admin.db import catalog
from airflow_provider_sensors.admin.db.stores import DatabaseVariables
from airflow_provider_sensors.admin.tasks import TaskLink
from airflow_provider_sensors.cursor.homes import Owner
from airflow_provider_sensors.cursor.variables import VariablesHome
from tests.cursor.migration.test_conversion import export_of, inline
from tests.support.sources import DictHook

ODD = "in/ä b?#%2F&+\n<i>.json"
ERROR = "KeyError: 'secret column'"
SALES = "/sensors/sales/files"
PAGE = "http://localhost/sensors"
#: The id of a cursor that a former sensor of each DAG has left. There is no DAG "salariez".
OLD = {"sales": "a" * 12, "salaries": "b" * 12, "salariez": "b" * 11 + "c"}
#: A good request for each route.
BODIES = {
    "retry": {"keys": ["bad"]},
    "dismiss": {"states": ["quarantined"]},
    "reset": {"to": "baseline"},
    "adopt": {"cursor": OLD["sales"]},
}
ROUTES = {route.name: route for route in router.routes}
EDITS = [name for name, route in ROUTES.items() if "GET" not in route.methods] + ["export_cursor", "get_preview"]


@pytest.fixture
def client(site):
    """In each DAG's cursor, "bad" and ODD are quarantined, "torn" is rejected and twelve keys are done."""
    source = {"bad": "1", ODD: "1", "torn": Entry(problem="it is cut off")} | {f"good{n:02}": "1" for n in range(12)}
    sensor = f"ChangeSensor(task_id='files', hook=DictHook({DictHook.of(source).name!r}), max_attempts=1)"
    site.write(sales=sensor, salaries=sensor)
    for dag_id in "sales", "salaries":
        site.run(dag_id)
        site.finish(dag_id, dict.fromkeys(["bad", ODD], ERROR))
        site.run(dag_id)
    with site.admin() as admin:
        for store in (each.store for each in admin.sensors()):
            with store.open() as cursor:
                store.cursors.take_in(cursor, old := OLD[store.sensor.dag_id])
            store.cursors.save(Owner(old, store.sensor.dag_id, "former", "asset"))
    return site.client


@pytest.fixture
def call(client):
    backup = client().get(f"{SALES}/export").content

    def call(client, name, dag_id="sales", **options):
        path = ROUTES[name].path.format(dag_id=dag_id, task_id="files", cursor=OLD[dag_id])
        body = {"content": backup} if name == "import_cursor" else {"json": BODIES.get(name)}
        query = "?key=bad" if name == "key_history" else ""
        return client.request(*ROUTES[name].methods, path + query, **body, **options)

    return call


def as_if_absent(text):
    return text.replace("salaries", "salariez").replace(OLD["salaries"], OLD["salariez"])


def save(session, owner):
    (home := VariablesHome(DatabaseVariables(session))).save(owner)
    return home.name_of(owner.tag)


def stored():
    """Return all Variables, and the audit log."""
    with transaction() as session:
        variables = dict(session.execute(select(Variable.key, Variable._val)).all())
        return variables, [tuple(row) for row in session.execute(select(Log.event, Log.owner, Log.dag_id))]


def test_sensors_are_listed_and_shown(client):
    listed = client("viewer").get("/sensors", params={"offset": 1}).json()
    assert (listed["total"], [(row["dag_id"], row["quarantined"]) for row in listed["sensors"]]) == (2, [("sales", 2)])
    shown = client("viewer").get(SALES)
    assert [(row["succeeded"], row["failed"]) for row in shown.json()["deliveries"]] == [(12, 2)]
    assert [each["keys"][0] for each in shown.json()["incidents"]] == ["bad", "torn"]
    assert shown.headers["cache-control"] == "no-store"


def test_keys_are_searched_page_by_page(client):
    pages = [client().get(f"{SALES}/keys", params={"search": "GOOD", "offset": n, "limit": 5}).json() for n in (0, 10)]
    assert [(page["total"], len(page["keys"])) for page in pages] == [(12, 5), (12, 2)]
    assert [(row["key"], row["outcome"]) for row in pages[1]["keys"]] == [(f"good1{n}", "succeeded") for n in (0, 1)]
    stuck = client().get(f"{SALES}/keys", params={"state": ["rejected", "quarantined"]}).json()["keys"]
    assert [row["key"] for row in stuck] == ["bad", ODD, "torn"]


def test_a_key_may_hold_any_text(client):
    assert client().post(f"{SALES}/retry", json={"keys": [ODD]}).json()["keys"] == 1
    told = client().get(f"{SALES}/history", params={"key": ODD}).json()
    assert (told["key"], told["state"], told["deliveries"][0]["outcome"]) == (ODD, "waiting", "failed")
    assert len(told["pending"]) == 1


@pytest.mark.home("variables", "postgres")
def test_an_action_has_a_dry_run_that_it_is_held_to_and_is_audited(client, call):
    def state():
        exports = client().get(f"{SALES}/export").content, client().get("/orphans").json()
        return stored()[0], exports

    audit = []
    for name in "retry", "dismiss", "import_cursor", "reset", "adopt", "delete_orphan":
        dag_id, before = "salaries" if name == "delete_orphan" else "sales", state()
        planned = call(client(), name, dag_id, params={"dry_run": True}).json()
        assert call(client(), name, dag_id, params={"confirmation": "other"}).status_code == 412
        assert (state()[0], stored()[1]) == (before[0], audit) and planned["consequence"] and not planned["changed"]
        assert planned["keys"] or name == "adopt"  # The reset has left the sensor no keys.
        done = call(client(), name, dag_id, params={"confirmation": planned["confirmation"]}).json()
        assert (done["keys"], done["changed"]) == (planned["keys"], True)
        audit.append((f"sensors_{name.partition('_')[0]}", "admin", dag_id))
        assert state() != before and stored()[1] == audit


def test_only_a_user_who_may_read_the_logs_gets_an_error(client):
    paths = [f"{SALES}{path}" for path in ("", "/keys", "/history?key=bad")] + ["/sensors"]
    paths += [f"{PAGE}/dags/sales/tasks/files{query}" for query in ("", "?key=bad")]
    for user in "viewer", "guest":
        shown = ["secret column" in client(user).get(path).raise_for_status().text for path in paths]
        assert shown == [user == "viewer"] * len(paths)
    assert client("viewer").get(f"{SALES}/keys", params={"error": ERROR}).json()["total"] == 2
    assert client("guest").get(f"{SALES}/keys", params={"error": ERROR}).status_code == 403


def test_a_backup_goes_from_one_sensor_to_another(client):
    backup = client().get(f"{SALES}/export").content
    done = client().post("/sensors/salaries/files/import", content=backup).json()
    assert (done["asked"], done["effect"]) == (
        "import a backup",
        "The sensor is not waiting in any run. It polls when its task next starts.",
    )


def test_adopting_twice_leaves_one_orphan(client):
    for _ in range(2):
        client().post(f"{SALES}/adopt", json={"cursor": OLD["sales"]}).raise_for_status()
    assert [row["task_id"] for row in client().get("/orphans").json() if row["dag_id"] == "sales"] == ["files"]


def test_a_preview_is_asked_for_once_and_does_not_stay_pending(client, call, monkeypatch):
    assert client().get(f"{SALES}/preview").status_code == 404
    assert client().post(f"{SALES}/preview", params={"run": "manual__99"}).status_code == 404
    first, second = (call(client(), "ask_preview") for _ in range(2))
    assert (first.status_code, first.json()["state"], second.json()) == (202, "pending", first.json())
    assert stored()[1] == [("sensors_preview", "admin", "sales")]
    monkeypatch.setattr(preview, "MOST_SECONDS", -1)
    assert client().get(f"{SALES}/preview").json()["state"] == "failed"


def test_a_preview_with_no_triggerer_is_refused(client, monkeypatch):
    monkeypatch.setattr(catalog, "is_running", lambda part, session: False)
    answer = client().post(f"{SALES}/preview")
    assert (answer.status_code, "none is running" in answer.text) == (409, True)


def test_every_route_needs_a_login(client, call):
    assert {call(client(None), name).status_code for name in ROUTES} == {401}


@pytest.mark.parametrize("body", [b'{"keys": [', b" " * (limits.MAX_BODY_BYTES + 1)], ids=["malformed", "large"])
def test_no_body_is_looked_at_before_the_login(client, body):
    answer = client(None).post(f"{SALES}/retry", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == 401


def test_no_upload_is_read_for_a_caller_who_may_not_import(client):
    headers = {"Content-Length": str(limits.MAX_UPLOAD_BYTES + 1)}
    assert client("viewer").post(f"{SALES}/import", content=b"{}", headers=headers).status_code == 403


def test_a_viewer_cannot_act(client, call):
    before = stored()
    statuses = {name: call(client("viewer"), name).status_code for name in ROUTES}
    assert statuses == {name: 403 if name in EDITS else 200 for name in ROUTES}
    assert stored() == before


def test_there_is_no_trace_of_a_dag_that_the_caller_may_not_read(client, call):
    seller = client("seller")
    for name in ROUTES.keys() - {"list_sensors", "list_orphans"}:
        hidden, absent = (call(seller, name, dag_id) for dag_id in ("salaries", "salariez"))
        assert (hidden.status_code, as_if_absent(hidden.text)) == (404, absent.text), name
        assert "salaries" not in absent.text
    hidden, absent = (seller.post(f"{SALES}/adopt", json={"cursor": OLD[f"salarie{end}"]}) for end in "sz")
    assert (hidden.status_code, as_if_absent(hidden.text)) == (404, absent.text)
    for path in "/sensors", "/orphans":
        assert "sales" in (text := seller.get(path).text) and "salaries" not in text
    assert seller.get("/sensors", params={"dag_id": "salaries"}).json() == {"sensors": [], "total": 0}


def test_the_page_has_no_trace_of_it_either(client, monkeypatch):
    links = [TaskLink(dag_id, f"run_of_{dag_id}", None, -1, "failed") for dag_id in ("sales", "salaries")]
    monkeypatch.setattr(history, "tasks_of", lambda view, placed: links)
    seller, views = client("seller"), ["view=keys", "view=grid", "view=preview", "view=cursor", "key=bad"]
    for path in "/", "/dags/sales", *(f"/dags/sales/tasks/files?{view}" for view in views):
        text = seller.get(PAGE + path).raise_for_status().text
        assert "salaries" not in text and "<i>" not in text
    assert "run_of_sales" in text
    for path in "/dags/{}", *("/dags/{}/tasks/files?" + view for view in views):
        hidden, absent = (seller.get(PAGE + path.format(name)) for name in ("salaries", "salariez"))
        assert (hidden.status_code, as_if_absent(hidden.text)) == (absent.status_code, absent.text)


def test_the_cursor_of_a_deleted_dag_stays_with_its_team(client):
    with transaction() as session:
        session.merge(Team(name="payroll"))
        session.flush()
        name = save(session, Owner(left := "c" * 12, "deleted", "files", "asset"))
        session.execute(update(Variable).where(Variable.key == name).values(team_name="payroll"))
    for user, adopts, deletes in ("seller", 404, 404), ("payroll", 409, 200):
        for path in "/orphans", f"{PAGE}/":
            assert ("deleted" in client(user).get(path).text) == (user == "payroll")
        assert client(user).post(f"{SALES}/adopt", json={"cursor": left}).status_code == adopts
        assert client(user).delete(f"/orphans/{left}").status_code == deletes


def test_an_owner_that_was_edited_hides_no_other_cursor(client):
    with transaction() as session:
        DatabaseVariables(session).set(save(session, Owner("c" * 12, "deleted", "files", "asset")), [])
    assert len(client().get("/orphans").json()) == 2
    assert OLD["sales"] in client().get(f"{PAGE}/").text


def test_editing_one_dag_gives_no_more(client, call):
    assert call(client("reader"), "retry").status_code == 200
    assert client("reader").post(f"{SALES}/adopt", json={"cursor": OLD["salaries"]}).status_code == 403
    assert "edit Variables" in call(client("reader"), "import_cursor").json()["detail"]


def test_a_cookie_acts_only_for_airflow_s_own_pages(client, call):
    cookie = {"Cookie": "_token=" + client().headers["authorization"].split()[1]}
    for headers, status in [
        ({}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://localhost:8081"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
    ]:
        assert call(client(None), "retry", headers=cookie | headers).status_code == status, headers


BAD_INPUT = [
    ("retry", b"{}", 422, "Say what to retry"),
    ("retry", b'{"keys": "bad"}', 422, "body.keys: Input should be a valid list"),
    ("retry", b'{"keys": ["bad"], "dry_run": true}', 422, "body.dry_run: Extra inputs"),
    ("retry?dryrun=true", b'{"keys": ["bad"]}', 422, "query.dryrun: Extra inputs"),
    ("retry", rb'{"keys": ["\udce9"]}', 422, "nicode"),
    ("retry", rb'{"\udce9": 1}', 422, "nicode"),
    ("retry", b'{"keys": ["bda"]}', 404, "Near matches: 'bad'"),
    ("retry", b'{"keys": ["torn"]}', 409, "is rejected"),
    ("retry", b'{"keys": [', 422, "JSON decode error"),
    ("retry", b"[" * 100_000, 400, "parsing the body"),
    ("retry", b" " * (limits.MAX_BODY_BYTES + 1), 413, "1,048,576 bytes"),
    ("reset", b'{"to": "zero"}', 422, "'baseline' or 'reprocess'"),
    ("import", b"[]", 422, "not an exported cursor"),
    ("import", b'{"head": {"format": 9, "root": ["", 0, 0, ""]}}', 422, "format '9'"),
    ("rename", b"{}", 404, "Not Found"),
]


def test_bad_input_gets_a_clear_refusal(client):
    before = stored()
    for path, body, status, words in BAD_INPUT:
        answer = client().post(f"{SALES}/{path}", content=body, headers={"Content-Type": "application/json"})
        assert answer.status_code == status and words in answer.json()["detail"], (path, body[:40], answer.text)
    assert stored() == before


def test_a_body_of_no_stated_length_is_limited_too(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", 10)
    assert client().post(f"{SALES}/import", content=iter([b" " * 6] * 2)).status_code == 413


def test_an_upload_that_is_announced_as_too_large_is_not_read(client):
    headers = {"Content-Length": str(limits.MAX_UPLOAD_BYTES + 1)}
    assert client().post(f"{SALES}/import", content=b"{}", headers=headers).status_code == 413


def test_openapi_describes_every_route_with_its_login_and_types(client):
    described = client(None).get("/openapi.json").json()
    OpenAPI.model_validate(described)
    operations = {each["operationId"]: each for path in described["paths"].values() for each in path.values()}
    assert operations.keys() == ROUTES.keys()
    assert described["servers"] == [{"url": "/sensors/api/v1"}]
    for each in operations.values():
        assert each["security"] and each["description"]
        assert all(body["schema"] for answer in each["responses"].values() for body in answer["content"].values())
    assert "HTTPValidationError" not in json.dumps(described)


def test_an_old_export_may_unpack_to_no_more_than_an_upload_may_have(client, monkeypatch):
    document = export_of({"unknown": "x" * 6_000, "parked": inline(bytes(6_000))})
    monkeypatch.setattr(limits, "MAX_UPLOAD_BYTES", 10_000)
    before, answer = stored(), client().post(f"{SALES}/import", content=document)
    assert (answer.status_code, stored()) == (422, before)
    assert "unpacks to more than 10,000 bytes" in answer.json()["detail"]
