"""Follows ``docs/tutorial.md``: runs its ``sh`` blocks, and expects what the ``text`` block after one shows."""

import os
import re
import subprocess
from pathlib import Path

from tests.demo.stage import Stage
from tests.support.servers import ROOT, until


def a_failed_order_is_fixed(stage: Stage) -> None:
    airflow = stage.airflow
    env = airflow.environ() | {"PATH": os.pathsep.join([str(Path(airflow.python).parent), os.environ["PATH"]])}

    def shell(script: str, check: bool) -> str:
        done = subprocess.run(["sh", "-ec", script], cwd=airflow.home, env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return " ".join(done.stdout.split())

    page = (ROOT / "docs/tutorial.md").read_text()
    (folders, _), *steps = re.findall(r"(?s)```sh\n(.*?)```(?:\n\n```text\n(.*?)(?:\.\.\.\n)?```)?", page)
    shell(folders, check=True)
    stage.start("tutorial.py", "shop")
    for script, shown in steps:
        if "sensors show" in script:  # The command is too slow to poll with.
            until(lambda: len(airflow.runs("shop", state="failed")) == 2, "two failed runs", timeout=240, every=1)
        if words := " ".join(shown.split()):
            until(lambda: words in shell(script, check=False), words, timeout=240, every=1)  # noqa: B023
        else:
            shell(script, check=True)
    last = airflow.runs("shop", state="failed")[-1]
    assert "KeyError: 'NOK'" in last.log("invoice", 0)
    until(lambda: airflow.runs("shop", state="success"), "the run that fixes the order to end")
    airflow.pause("shop")
