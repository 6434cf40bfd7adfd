"""The page while parts of Airflow are down. It has an Airflow of its own, and keeps its cursor in PostgreSQL."""

import json

import psycopg
from playwright.sync_api import expect

from tests.live.conftest import PATIENT
from tests.support.browser import chromium, visits
from tests.support.deployment import Deployment
from tests.support.servers import until

expect.set_options(timeout=90_000)


def test_actions_outlast_a_stopped_triggerer_or_scheduler_and_a_restart_of_the_api_server():
    deployment = Deployment(settings=PATIENT | {"change_sensors.cursor_conn_id": "cursors"})
    with deployment, chromium() as browser, visits(browser, deployment.url, deployment.client.token) as visit:
        airflow, servers, database = deployment.client, deployment.servers, deployment.postgres
        login = {"login": database.user, "password": database.password}
        airflow.add_connection("cursors", "postgres", host=database.host, port=database.port, **login)
        airflow.add_connection("ops", "generic", extra={"north": "1", "south": "1"})
        airflow.load("operations.py")
        (run := airflow.trigger("ops_deferred")).wait_for_task("sense", "deferred")
        page = visit("/sensors/dags/ops_deferred/tasks/sense?state=all")

        def run_again(key):
            page.locator("tr", has_text=key).get_by_role("button", name="Run again").click()

        servers["triggerer"].stop()
        expect(page.locator(".reason")).to_have_text("No triggerer is running")
        servers["scheduler"].stop()
        expect(page.locator(".reason")).to_have_text("No scheduler is running")

        with psycopg.connect(database.uri) as connection:  # The action commits the cursor, and then waits for this.
            connection.execute("LOCK TABLE log")
            run_again("north")
            is_blocked = "SELECT 1 FROM pg_locks WHERE relation = 'log'::regclass AND NOT granted"
            until(lambda: connection.execute(is_blocked).fetchall(), "the action to reach the audit log")
            servers["api-server"].kill()
            expect(page.locator(".toast")).to_contain_text("That may not have been done")
        servers["api-server"].start()
        expect(page.locator("#pending")).to_contain_text("retry 'north'")
        expect(page.get_by_role("alert")).to_be_hidden()

        run_again("south")
        expect(page.locator(".toast")).to_contain_text("The sensor cannot poll yet, as no scheduler is running.")
        servers["scheduler"].start()  # The woken task needs no triggerer.
        assert [item["partition_key"] for item in run.wait().xcom("sense")] == ["north", "south"]
        shown = json.loads(airflow.cli("sensors", "show", "ops_deferred", "sense", "north", "-o", "json").stdout)
        assert (shown["state"], len(shown["deliveries"])) == ("done", 1)
        assert airflow.listed("variables", "variables") == []
