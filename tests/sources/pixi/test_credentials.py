"""Real pixi against a channel and an index on loopback that ask for credentials."""

import base64
import io
import json
import logging
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

from airflow_provider_sensors import ConfigurationError
from airflow_provider_sensors.sources.pixi.credentials import Credential, write_credentials
from tests.support.channel import PYTHON, Channel
from tests.support.http import Answer
from tests.support.pixi_sensors import gone, result_of
from tests.support.servers import ROOT, until

SECRET = 'p4ss "w#rd\\'
BASIC = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()


def define(monkeypatch, **fields):
    monkeypatch.setenv("AIRFLOW_CONN_PRIVATE", json.dumps({"conn_type": "pixi", "host": "127.0.0.1", **fields}))


def what_is_left(calls):
    import os
    import pathlib

    file = pathlib.Path(calls).read_text().split()[-1]
    return {"is_done": True, "xcom_value": [file, os.path.exists(file), repr(os.environ)]}


@pytest.mark.parametrize(
    ("fields", "authorization"),
    [
        ({"password": "b34rer-t0ken", "host": "https://127.0.0.1:1/channel"}, "Bearer b34rer-t0ken"),
        ({"password": SECRET, "login": "me"}, BASIC),
    ],
    ids=["bearer", "basic"],
)
def test_credentials_reach_the_channel_and_nothing_else(
    channel, monkeypatch, tmp_path, pixi_calls, caplog, fields, authorization
):
    caplog.set_level(logging.INFO)
    channel.authorization = authorization
    define(monkeypatch, **fields)
    options = {"channels": [channel.channel], "pixi_conn_id": "private", "op_args": [tmp_path / "pixi-calls"]}
    file, exists, variables = result_of(what_is_left, **options)
    assert (Path(file).name, exists) == ("RATTLER_AUTH_FILE", False)
    assert fields["password"][:4] not in f"{variables} {pixi_calls()} {caplog.text}"


def test_credentials_are_removed_when_the_worker_is_killed_during_a_build(channel, monkeypatch, pixi_calls):
    define(monkeypatch, password="b34rer-t0ken")
    channel.do_not_answer(Answer(delay=600))
    call = f"result_of('os:getpid', channels=[{channel.channel!r}], pixi_conn_id='private')"
    with subprocess.Popen(
        [sys.executable, "-c", f"from tests.support.pixi_sensors import *; {call}"], cwd=ROOT
    ) as worker:
        try:
            until(lambda: channel.requests, "pixi to ask")
            file = Path(pixi_calls()[0].split()[-1])
            assert "b34rer-t0ken" in file.read_text()
            started = [process.pid for process in psutil.Process(worker.pid).children(recursive=True)]
        finally:
            worker.kill()
    assert gone(*started)
    assert not file.parent.exists()


def test_a_conda_token_goes_in_the_url(channel, monkeypatch):
    define(monkeypatch, password="c0nda-t0ken", extra={"auth_type": "conda_token"})
    with Channel({"python": PYTHON}, path="/t/c0nda-t0ken/channel") as private:
        assert (
            result_of(
                "builtins:dict",
                op_kwargs={"is_done": 1, "xcom_value": 2},
                pixi_conn_id=["private"],
                channels=[f"{private.url}/channel"],
            )
            == 2
        )


def test_wrong_credentials_fail_at_once(channel, monkeypatch):
    channel.authorization = "Bearer right"
    define(monkeypatch, password="wrong-t0ken")
    with pytest.raises(ConfigurationError, match="401"):
        result_of("os:getpid", channels=[channel.channel], pixi_conn_id="private")


def test_a_private_index_gets_its_login(monkeypatch, tmp_path):
    def use():
        import private_thing

        return {"is_done": True, "xcom_value": private_thing.ANSWER}

    wheel, name = io.BytesIO(), "private_thing-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("private_thing.py", "ANSWER = 42")
        info = "private_thing-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: private-thing\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    define(monkeypatch, login="me", password=SECRET, extra={"auth_type": "netrc"})
    (tmp_path / "requirements.txt").write_text("private-thing>=1\nnot-there; python_version < '3'\n")
    with Channel({}, authorization=BASIC) as index:
        page = Answer(f'<a href="/{name}">{name}</a>', headers={"Content-Type": "text/html"})
        index.guard("/simple/private-thing/", page)
        index.guard(f"/{name}", wheel.getvalue())
        options = {"pypi_options": {"index-url": f"{index.url}/simple"}, "env_cache_path": tmp_path}
        assert result_of(use, requirements=tmp_path / "requirements.txt", pixi_conn_id="private", **options) == 42


def test_the_users_own_credentials_are_kept(tmp_path):
    (tmp_path / ".rattler").mkdir()
    (tmp_path / ".rattler/credentials.json").write_text('{"a": {"BearerToken": "1"}, "b": {"BearerToken": "old"}}')
    (tmp_path / ".netrc").write_text("machine c login x password y")
    given = [Credential("bearer_token", "b", "", "new"), Credential("netrc", "d", "me", "pw")]
    files = {name: Path(file) for name, file in write_credentials(given, tmp_path, {"HOME": str(tmp_path)}).items()}
    assert json.loads(files["RATTLER_AUTH_FILE"].read_text()) == {
        "a": {"BearerToken": "1"},
        "b": {"BearerToken": "new"},
    }
    assert files["NETRC"].read_text() == 'machine c login x password y\nmachine d login "me" password "pw"\n'
    assert {file.stat().st_mode & 0o777 for file in files.values()} == {0o600}
