"""One real Airflow (PostgreSQL, LocalExecutor, triggerer), shared by every test in this folder.

    def test_a_run_hands_its_params_to_mapped_tasks(airflow, tmp_path):
        airflow.load("smoke.py")  # from tests/live/dags or example_dags; other files are never parsed
        run = airflow.trigger("smoke", folder=tmp_path)  # the keywords fill the DAG's params
        run.wait_for_task("wait", "deferred")
        (tmp_path / "go").touch()
        run.wait()  # fails, showing the tasks' logs, unless the run succeeds
        assert run.xcoms("double") == [2, 4]

``tests/support/client.py`` has the rest: states, logs, clear, mark, delete, the CLI, connections, users.

Airflow runs about one task a second on a small machine, and a test mostly waits. So ``make test`` runs several at once
(``pytest tests/live -n 6``), all on the same Airflow. Give each test DAG ids, connections and folders of its own, and
pause a scheduled DAG when done with it. Hooks that the triggerer must import go in ``tests/live/hooks``, and are
imported as ``tests.live.hooks.NAME``.

``LIVE_HOME=some/new/folder`` keeps Airflow's home, with its logs. ``LIVE_DATABASE=mariadb`` changes its database.
``LIVE_XCOM_BACKEND=1`` stores every XCom in a local folder, through the XCom backend of the common-io provider.
"""

import contextlib
import fcntl
import os
from pathlib import Path

import pytest

from tests.demo.stage import example_env
from tests.support.client import Airflow
from tests.support.deployment import Deployment
from tests.support.servers import locked

#: On a busy machine a heartbeat can be 30 s late. The sensors would then be reported as broken, and never as woken.
PATIENT = {"scheduler.scheduler_health_check_threshold": 600, "triggerer.triggerer_health_check_threshold": 600}
#: Airflow notices sooner that no DAG names an asset, and that a file has lost a DAG.
PROMPT = {"scheduler.parsing_cleanup_interval": 5, "dag_processor.stale_dag_threshold": 15}


@pytest.fixture(scope="session")
def airflow(tmp_path_factory, worker_id):
    """The first process that asks starts Airflow, and stops it once the others have let go."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent
    running = shared / "airflow-home"
    with contextlib.ExitStack() as owner, locked(shared / "airflow-users.lock", fcntl.LOCK_SH):
        with locked(shared / "airflow-start.lock"):
            if not running.exists():
                keep = os.environ.get("LIVE_HOME")
                home = Path(keep).absolute() if keep else None
                database = os.environ.get("LIVE_DATABASE", "postgres")
                backend = _xcom_backend(shared / "xcoms") if os.environ.get("LIVE_XCOM_BACKEND") else {}
                settings = PATIENT | PROMPT | backend
                deployment = Deployment(database=database, home=home, env=example_env(), settings=settings)
                owner.enter_context(deployment)
                running.write_text(str(deployment.home))
                for server in deployment.servers.values():
                    owner.callback(server.check)  # Tests only time out when a server crashes, so this shows its log.
                owner.callback(_retire, shared, running)
        yield Airflow(Path(running.read_text()))


def _xcom_backend(folder: Path) -> dict[str, object]:
    return {
        "core.xcom_backend": "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
        "common_io.xcom_objectstorage_path": folder.as_uri(),
        "common_io.xcom_objectstorage_threshold": 0,
    }


def _retire(shared: Path, running: Path) -> None:
    with locked(shared / "airflow-users.lock"):
        running.unlink()
