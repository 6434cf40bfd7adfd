"""A role that may see only some DAGs, on a second API server that has the FAB auth manager."""

import subprocess
import sys

import requests

from tests.support.servers import Server, free_port, until

#: The user may edit one DAG, read a second, and read no log.
SET_UP = """
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

with get_application_builder() as builder:
    security = builder.sm
    role = security.add_role("sales")
    for action, dag_id in ("can_read", "roles_own"), ("can_edit", "roles_own"), ("can_read", "roles_shared"):
        security.add_permission_to_role(role, security.create_permission(action, f"DAG:{dag_id}"))
    assert security.add_user("seller", "Sam", "Seller", "seller@example.org", role, "a password")
"""


def test_a_role_sees_and_steers_only_its_own_dags(airflow, tmp_path):
    (tmp_path / "order.json").write_text("{}")
    airflow.load("roles.py")
    run, url = airflow.trigger("roles_own", folder=tmp_path), f"http://127.0.0.1:{(port := free_port())}"
    env = airflow.environ() | {
        "AIRFLOW__API__BASE_URL": url,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
    }
    for words in ("-m", "airflow", "fab-db", "migrate"), ("-c", SET_UP):
        subprocess.run([sys.executable, *words], env=env, cwd=airflow.home, check=True)
    server = Server([sys.executable, "-m", "airflow", "api-server"], airflow.home / "roles.log", env=env)
    server.start()
    try:
        run.wait("failed")
        until(lambda: server.check() or "Uvicorn running" in server.log.read_text(), "the API server")
        login = requests.post(f"{url}/auth/token", json={"username": "seller", "password": "a password"}, timeout=90)
        headers = {"Authorization": f"Bearer {login.json()['access_token']}"}

        def ask(path, body=None):
            return requests.request("POST" if body else "GET", url + path, json=body, headers=headers, timeout=90)

        api = "/sensors/api/v1/sensors"
        assert [each["dag_id"] for each in ask(api).json()["sensors"]] == ["roles_own", "roles_shared"]
        assert "roles_shared" in (text := ask("/sensors/").text) and "roles_hidden" not in text
        pages = {name: ask(f"/sensors/dags/roles_{name}/tasks/sense") for name in ("own", "shared", "hidden")}
        assert [page.status_code for page in pages.values()] == [200, 200, 404]
        assert "order.json" in pages["own"].text and "a secret" not in pages["own"].text
        assert "a secret" in airflow.sensors("GET", "sensors/roles_own/sense/keys").text
        retries = [ask(f"{api}/roles_{name}/sense/retry", {"keys": ["order.json"]}) for name in pages]
        assert [each.status_code for each in retries] == [200, 403, 404]
    finally:
        server.kill()
