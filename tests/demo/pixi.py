"""The story of ``pixi_s3.py``."""

import json

from tests.demo.stage import Stage
from tests.support.pixi import get_pixi
from tests.support.s3 import S3Server
from tests.support.servers import until


def an_export_arrives(stage: Stage) -> None:
    get_pixi()
    with S3Server() as s3:
        stage.connect({"exports": json.loads(s3.connection())})
        bucket = s3.bucket({"today/a.csv": "1"})
        stage.airflow.load("pixi_s3.py")
        run = stage.airflow.trigger("pixi_s3", folder=f"{bucket}/today")
        run.wait_for_task("exported", "deferred", timeout=300)
        until(lambda: run.log("exported").count("exported says: not yet") >= 2, "a poke in the triggerer")
        s3.put(bucket, "today/b.csv", "2")
        s3.put(bucket, "today/_SUCCESS", "")
        assert run.wait().xcoms("load") == [f"{bucket}/today/a.csv", f"{bucket}/today/b.csv"]
