"""The story of ``pixi_s3.py``."""

import contextlib
import json
from collections.abc import Callable, Iterator

from tests.demo.stage import Stage
from tests.support.pixi import get_pixi
from tests.support.s3 import S3Server
from tests.support.servers import until

BUCKET, FOLDER = "my-bucket", "exports/latest"


@contextlib.contextmanager
def unfinished_export(stage: Stage) -> Iterator[Callable[[], None]]:
    """Provide pixi, and an S3 server with half of the example's export. Yield a function that finishes the export."""
    get_pixi()
    with S3Server() as s3:
        stage.connect({"exports": json.loads(s3.connection())})
        s3.client.create_bucket(Bucket=BUCKET)
        s3.put(BUCKET, f"{FOLDER}/a.csv", "1")

        def finish() -> None:
            s3.put(BUCKET, f"{FOLDER}/b.csv", "2")
            s3.put(BUCKET, f"{FOLDER}/_SUCCESS", "")

        yield finish


def an_export_arrives(stage: Stage) -> None:
    with unfinished_export(stage) as finish:
        stage.airflow.load("pixi_s3.py")
        run = stage.airflow.trigger("pixi_s3")
        run.wait_for_task("exported", "deferred", timeout=300)
        until(lambda: run.log("exported").count("exported says: not yet") >= 2, "a poke in the triggerer")
        finish()
        assert run.wait().xcoms("load") == [f"{BUCKET}/{FOLDER}/{name}.csv" for name in "ab"]
