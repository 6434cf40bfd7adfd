"""``SqlChangeSensor`` and a function under watchers, through a change of ``code_version``; and what is kept of rows."""

import json
from datetime import UTC, datetime, timedelta

import requests

from airflow_provider_sensors.cursor import batches
from airflow_provider_sensors.cursor.model import Delivery
from airflow_provider_sensors.cursor.variables import PREFIX, StoredFile, VariablesHome
from tests.support.databases import postgres  # noqa: F401
from tests.support.servers import until
from tests.support.sources import write_json
from tests.support.variables import JsonStore

DAGS = """
from airflow.sdk import DAG, Asset, task
from airflow_provider_sensors import SqlChangeSensor

def watched(name):
    return dict(task_id="s", asset=Asset(name), watch=True, poke_interval=2, code_version={version})

@task
def work(item):
    return [item["partition_key"], item["change"], item.get("row", dict()).get("amount"), {version}]

def listing(path):
    import json

    with open(path) as file:
        return json.load(file)

with DAG("rows_watched", schedule=[(options := watched("rows_watched"))["asset"]], max_active_runs=1):
    sql = "SELECT * FROM orders WHERE region LIKE 'n%'"
    rows = SqlChangeSensor(conn_id="rows_db", sql=sql, key=["region", "id"], watermark="updated_at", **options)
    work.expand(item=rows.output)

with DAG("function_watched", schedule=[(options := watched("function_watched"))["asset"]], max_active_runs=1):
    work.expand(item=task.change_sensor(listing, **options)({path!r}))
"""


def test_watchers_start_runs_for_changes_and_for_new_code(airflow, postgres, tmp_path):  # noqa: F811
    def deploy(version):
        (scratch := tmp_path / "dags").write_text(DAGS.format(version=version, path=str(listing)))
        scratch.replace(tmp_path / "rows_watched.py")
        airflow.load(tmp_path / "rows_watched.py")

    def done(*expected, meanwhile=lambda: None):
        """Wait for one more result of each DAG. A watcher may start a run too many, which delivers nothing."""

        def results():
            meanwhile()
            found = [[each for run in airflow.runs(dag_id) for each in run.xcoms("work")] for dag_id in dag_ids]
            return found if min(map(len, found)) >= len(history) else None

        history.append(expected)
        assert until(results, f"the results {expected}", 300, every=2) == [*map(list, zip(*history, strict=True))]

    dag_ids, history = ("rows_watched", "function_watched"), []
    postgres.sql("CREATE TABLE orders (region text, id int, amount numeric(9, 2), updated_at timestamptz)")
    postgres.sql("INSERT INTO orders VALUES ('north', 1, 1.1, now()), ('north', NULL, 2, now())")
    write_json(listing := tmp_path / "listing", {"tea": "1"})
    airflow.add_connection("rows_db", **postgres.fields)
    deploy(1)
    for dag_id in dag_ids:
        airflow.unpause(dag_id)
    done(["north/1", "added", "1.10", 1], ["tea", "added", None, 1])
    postgres.sql("UPDATE orders SET amount = 3, updated_at = now() WHERE id = 1")
    write_json(listing, {"tea": "2"})
    done(["north/1", "modified", "3.00", 1], ["tea", "modified", None, 1])
    deploy(2)
    # Airflow stops an edited watcher at one parse, and starts the new one only at the next.
    again = ["north/1", "modified", "3.00", 2], ["tea", "modified", None, 2]
    done(*again, meanwhile=lambda: airflow.parse_again("rows_watched"))
    for dag_id in dag_ids:
        airflow.pause(dag_id)
    cookies = {"_token": airflow.token()}
    page = requests.get(f"{airflow.url}/sensors/dags/rows_watched/tasks/s?state=all", cookies=cookies, timeout=60).text
    assert "north/1" in page and "north/&lt;null&gt;" in page and "its key is null" in page


CUSTOMERS = """
from airflow.sdk import DAG, task
from airflow_provider_sensors import SqlChangeSensor

with DAG("rows_private"):
    sql = "SELECT * FROM customers"
    rows = SqlChangeSensor(task_id="s", conn_id="customers_db", sql=sql, key="id", watermark="updated_at")

    @task
    def count(items):
        return sum("@private.example" in item["row"]["email"] for item in items)

    count(rows.output)
"""


def test_exported_variables_have_no_column_of_a_finished_row(airflow, postgres, tmp_path):  # noqa: F811
    columns = "n AS id, n || '@private.example' AS email, now() AS updated_at"
    postgres.sql(f"CREATE TABLE customers AS SELECT {columns} FROM generate_series(1, 5000) n")
    airflow.add_connection("customers_db", **postgres.fields)
    (tmp_path / "rows_private.py").write_text(CUSTOMERS)
    airflow.load(tmp_path / "rows_private.py")
    assert airflow.trigger("rows_private").wait().xcom("count") == 5000

    def is_recorded():
        return airflow.cursor("rows_private", "s")["successes"]

    until(is_recorded, "the last task to record the outcomes", 60)
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    only = ("--dag-ids", "rows_private", "--tables", "task_instance,xcom")
    airflow.cli("db", "clean", "--clean-before-timestamp", tomorrow, *only, "--skip-archive", "--yes")
    airflow.cli("variables", "export", tmp_path / "variables.json")

    exported = json.loads((tmp_path / "variables.json").read_text())
    own = {name: each["value"] for name, each in exported.items() if "rows_private.s: " in str(each)}
    # From Airflow 3.4 on, an export keeps the quotes around a JSON string.
    home = VariablesHome(JsonStore({name: v.strip('"') if isinstance(v, str) else v for name, v in own.items()}))
    [tag] = home.tags()
    with home.open(tag.cursor) as cursor:
        items = [item for each in cursor.select(Delivery) for item in batches.items_of(cursor, each)]
    stored = StoredFile(home.variables, f"{PREFIX}{tag.cursor}-", str).read_all()
    assert len(items) == 5000
    assert b"@private.example" not in stored + repr(items).encode()
