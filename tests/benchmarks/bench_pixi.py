"""
Pokes of a Pixi sensor against apache-airflow-providers-pixi, in wall time.

The peer's figure is its floor: its own runner in a fresh Python of the same environment, with pixi counted as zero.
No time on either side includes pixi, which may be emulated.
"""

import inspect
import json
import os
import subprocess
import tempfile
import venv
from pathlib import Path
from unittest import mock

import psutil

from airflow_provider_sensors.sources.pixi.environment import python_of
from tests.benchmarks.measure import beside, going_on, header, interleaved, line
from tests.support.pixi import VARIABLES, get_pixi
from tests.support.pixi_sensors import S3FS, pokes, result_of
from tests.support.servers import ROOT

PEER = ROOT / ".tools/pixi-peer"


def trivial():
    return {"is_done": True, "xcom_value": True}


def imports_s3fs():
    import s3fs

    return {"is_done": True, "xcom_value": s3fs.S3FileSystem.protocol[0] == "s3"}


def activation():
    import os

    return {"is_done": True, "xcom_value": dict(os.environ)}


def peers_runner() -> str:
    """Install the peer apart from Airflow, where it would register a decorator of the same name."""
    pattern = "lib/*/site-packages/airflow/providers/pixi/runtime/runner.py"
    if not any(PEER.glob(pattern)):
        venv.create(PEER, with_pip=True, symlinks=True)
        install = ["-m", "pip", "install", "--quiet", "--no-deps", "apache-airflow-providers-pixi==0.0.1"]
        subprocess.run([PEER / "bin/python", *install], check=True)
    return next(PEER.glob(pattern)).read_text()


def peer(function, activated, folder: Path):
    command = [python_of(activated), "-c", peers_runner(), "json", folder / "in", folder / "out"]
    call = {"source": inspect.getsource(function), "filename": __file__, "name": function.__name__}

    def poke():
        (folder / "in").write_text(json.dumps(call | {"args": [], "kwargs": {}}))
        subprocess.run(command, env=activated, cwd=folder, check=True)
        return json.loads((folder / "out").read_text())["xcom_value"]

    return poke


def idle_megabytes(before):
    started = set(psutil.Process().children(recursive=True)) - before
    return sum(process.memory_full_info().uss for process in started) / 1e6


def both_true(*results):
    assert results == (True, True), results


def run():
    header("Callable", "The Pixi provider", "A warm poke", "Memory between pokes")
    get_pixi()
    with mock.patch.dict(os.environ, VARIABLES), tempfile.TemporaryDirectory() as folder:
        activated = result_of(activation, **S3FS)
        for work, function, options in [
            ("Trivial", trivial, {}),
            ("Imports s3fs", imports_s3fs, {}),
            ("The same, with `preload`", imports_s3fs, {"preload": ["s3fs"]}),
        ]:
            before = set(psutil.Process().children(recursive=True))
            with going_on(work), pokes(function, **S3FS, **options) as poke:
                sides = peer(function, activated, Path(folder)), poke
                both_true(*(side() for side in sides))
                times = interleaved(*sides, rounds=7, check=both_true)
                line(work, *beside(*times), f"{idle_megabytes(before):.0f} MB")
