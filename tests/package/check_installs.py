"""Installs the wheel, and the last commit by its git URL, into clean environments, and uses each."""

import json
import re
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests

from tests.demo import sales
from tests.demo.stage import Stage
from tests.package.conftest import UV, output
from tests.support.deployment import Deployment
from tests.support.servers import ROOT

PACKAGE = "airflow_provider_sensors"
PROBE = """
import importlib.util, json
from airflow.sdk import task
import airflow_provider_sensors as package
for name in package.__all__:
    getattr(package, name)
print(json.dumps({
    "file": package.__file__,
    "decorators": [
        getattr(task, name).__module__ for name in ("per_item", "change_sensor", "pixi_sensor", "pixi_change_sensor")
    ],
    "extras": [name for name in ("duckdb", "rattler") if importlib.util.find_spec(name)],
}))
"""


def test_the_wheel_holds_the_package_and_nothing_else(dist):
    source = output("git", "ls-files", "--cached", "--others", "--exclude-standard", PACKAGE, cwd=ROOT).splitlines()
    static = f"{PACKAGE}/admin/ui/static"  # The build adds htmx and the manual.
    docs = [
        file.relative_to(ROOT / "docs") for pattern in ("**/*.md", "images/*") for file in ROOT.glob(f"docs/{pattern}")
    ]
    source += [f"{static}/htmx.js", *(f"{static}/manual/{file}".replace(".md", ".html") for file in docs)]
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == set(source)


def test_the_sdist_holds_no_environment_or_tool(dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        top = {name.split("/")[1] for name in sdist.getnames()}
    assert {"LICENSE", "README.md", "pyproject.toml", PACKAGE} <= top
    assert not top & {".venv", ".tools", ".airflow"}


@pytest.fixture
def python(tmp_path):
    """The interpreter of a new, empty environment outside the checkout."""
    output(UV, "venv", "--quiet", "--python", sys._base_executable, tmp_path / "venv")
    yield tmp_path / "venv/bin/python"
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("extras", ["", "[duckdb,pixi]"], ids=["bare", "extras"])
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_does_the_main_job(dist, python, tmp_path, origin, extras):
    url = next(dist.glob("*.whl")).as_uri() if origin == "wheel" else f"git+{ROOT.as_uri()}"
    output(
        UV, "pip", "install", "--quiet", "--python", python, f"airflow-provider-sensors{extras} @ {url}", cwd=tmp_path
    )
    with Deployment(database="sqlite", python=python, importable=(), settings={"core.parallelism": 2}) as deployment:
        airflow = deployment.client
        found = json.loads(output(python, "-c", PROBE, env=airflow.environ(), cwd=tmp_path).splitlines()[-1])
        assert Path(found["file"]).is_relative_to(tmp_path)
        assert all(module.startswith(PACKAGE) for module in found["decorators"])
        assert found["extras"] == (["duckdb", "rattler"] if extras else [])
        if extras:
            sales.first_files(Stage(airflow))
        else:
            drop_a_request(airflow, tmp_path)
        assert [row["task_id"] for row in json.loads(airflow.cli("sensors", "list", "-o", "json").stdout)] == [
            "requests"
        ]
        open_the_page(airflow)
        ask_the_api(airflow)


def drop_a_request(airflow, folder):
    airflow.load(Path(__file__).with_name("requests_dag.py"))
    run = airflow.trigger("requests_dag", path=folder)
    run.wait_for_task("requests", "deferred")
    (folder / "ada.json").write_text('{"name": "Ada"}')
    assert run.wait().xcoms("greet") == ["Hello, Ada"]


def ask_the_api(airflow):
    url = f"{airflow.url}/sensors/api/v1/sensors"
    assert requests.get(url, timeout=60).status_code == 401
    answer = requests.get(url, headers={"Authorization": f"Bearer {airflow.token()}"}, timeout=60)
    assert [row["task_id"] for row in answer.json()["sensors"]] == ["requests"]


def open_the_page(airflow):
    views = [view for plugin in airflow.listed("plugins", "plugins") for view in plugin["external_views"]]
    [url] = [urljoin(f"{airflow.url}/", view["href"]) for view in views if view["destination"] == "nav"]
    login = {"_token": airflow.token()}
    page = requests.get(url, cookies=login, timeout=60)
    assert page.status_code == 200
    files = re.findall(r'"([^"]+\.(css|js)(?:\?[^"]*)?)"', page.text)
    assert files
    for file, suffix in files:
        answer = requests.get(urljoin(page.url, file), cookies=login, timeout=60)
        # Airflow answers any unknown path with its own page, so the status alone proves nothing.
        assert answer.ok and {"css": "text/css", "js": "javascript"}[suffix] in answer.headers["Content-Type"], file
