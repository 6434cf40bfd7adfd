"""A real source of each kind, behind one interface: a version for each key, which a test sets and removes."""

import hashlib
import os
import shutil
from typing import ClassVar

import pytest
from airflow.sdk import task

from airflow_provider_sensors import (
    Changes,
    ChecksumDiffSensor,
    ConfigurationError,
    FileRequestSensor,
    FileSetSensor,
    SqlChangeSensor,
    StatusChangeSensor,
)
from airflow_provider_sensors.common.errors import SourceUnavailable
from tests.support.pixi import VARIABLES, get_pixi
from tests.support.sources import write_json
from tests.support.statuses import Source


class Kind:
    """Each ``set`` is seen whole or not at all, as long as it is called between looks."""

    #: What a sensor raises after ``spoil``, and what it needs to notice removals.
    error = SourceUnavailable
    for_removals: ClassVar[dict] = {}

    def __init__(self, request):
        self.path, self.versions = request.getfixturevalue("tmp_path") / "source", {}

    def set(self, **versions):
        """None removes a key."""
        self.versions = {key: each for key, each in (self.versions | versions).items() if each is not None}
        self.write(versions)

    def sensor(self, **settings):
        usual = {"task_id": "s", "poke_interval": 0.01, "timeout": 300, "redelivery_delay": 0}
        return lambda **mode: self.build(**usual | settings, **mode)

    def spoil(self):
        shutil.rmtree(self.path) if self.path.is_dir() else self.path.unlink()


class Files(Kind):
    def write(self, changed):
        self.path.mkdir(exist_ok=True)
        for key, version in changed.items():
            self.remove(self.path / key) if version is None else self.put(self.path / key, version)

    def put(self, file, version):
        file.write_text(str(version))
        os.utime(file, (10**9 + version,) * 2)

    def remove(self, file):
        file.unlink()

    def build(self, **arguments):
        return FileRequestSensor(path=self.path, pattern="*", parse=False, settle_time=0, **arguments)


class Sets(Files):
    def put(self, folder, version):
        folder.mkdir(exist_ok=True)
        for name in ("part.csv", "_SUCCESS"):
            super().put(folder / name, version)

    def remove(self, folder):
        shutil.rmtree(folder)

    def build(self, **arguments):
        return FileSetSensor(path=self.path, marker="_SUCCESS", settle_time=0, **arguments)


class Manifest(Kind):
    def write(self, changed):
        sums = {key: hashlib.md5(f"{key}{each}".encode()).hexdigest() for key, each in self.versions.items()}
        self.path.write_text("".join(f"{checksum}  {key}\n" for key, checksum in sums.items()))

    def build(self, **arguments):
        return ChecksumDiffSensor(manifest=str(self.path), **{"first_run": "process"} | arguments)


class Statuses(Kind):
    error = ConfigurationError

    def __init__(self, request):
        super().__init__(request)
        self.source = Source({})

    def write(self, changed):
        self.source.set(self.versions)

    def spoil(self):
        self.source.set(ConfigurationError("wrong password"))

    def build(self, **arguments):
        return StatusChangeSensor(hook=self.source.hook(), **arguments)


class Rows(Kind):
    error = ConfigurationError
    for_removals: ClassVar[dict] = {"reconcile_every": 0.5}

    def __init__(self, request):
        super().__init__(request)
        self.server = request.getfixturevalue("postgres")
        self.conn_id = request.getfixturevalue("connect")(**self.server.fields)("SELECT 1").conn_id
        self.server.sql("DROP TABLE IF EXISTS things; CREATE TABLE things (name text, version int, at timestamptz)")

    def write(self, changed):
        self.server.sql("DELETE FROM things WHERE name = ANY(%s)", [list(changed)])
        for key in changed.keys() & self.versions.keys():
            self.server.sql("INSERT INTO things VALUES (%s, %s, now())", [key, changed[key]])

    def spoil(self):
        self.server.sql("DROP TABLE things")

    def build(self, **arguments):
        query = {"sql": "SELECT * FROM things WHERE name <> %s", "parameters": ["{{ 'nobody' }}"]}
        return SqlChangeSensor(conn_id=self.conn_id, key="name", watermark="at", **query, **arguments)


def listing(path):
    import json
    import pathlib

    if not pathlib.Path(path).exists():
        raise ConfigurationError("no such file")
    return json.loads(pathlib.Path(path).read_text())


def journal(path, position):
    import json
    import pathlib

    if not pathlib.Path(path).exists():
        raise ConfigurationError("no such file")
    lines = json.loads(pathlib.Path(path).read_text())
    return Changes(dict(lines[position or 0 :]), len(lines))


class Function(Kind):
    error = ConfigurationError

    def write(self, changed):
        write_json(self.path, self.versions)

    def build(self, **arguments):
        return task.change_sensor(listing, **arguments)(str(self.path)).operator


class FunctionWithPosition(Function):
    lines = ()

    def write(self, changed):
        self.lines = [*self.lines, *changed.items()]
        write_json(self.path, self.lines)

    def build(self, **arguments):
        return task.change_sensor(journal, **arguments)(str(self.path)).operator


class PixiFunction(Function):
    """All tests share the one environment that has only Python."""

    def __init__(self, request):
        super().__init__(request)
        get_pixi()
        for name, value in VARIABLES.items():
            request.getfixturevalue("monkeypatch").setenv(name, value)

    def build(self, **arguments):
        return task.pixi_change_sensor(listing, dependencies=[], **arguments)(str(self.path)).operator


@pytest.fixture(params=[Files, Sets, Manifest, Statuses, Rows, Function, FunctionWithPosition, PixiFunction])
def source(request):
    """Has the keys ``a`` and ``b``."""
    source = request.param(request)
    source.set(a=1, b=1)
    return source
