"""The story of ``ahn_tiles.py``."""

from collections.abc import Callable

from tests.demo.stage import Stage, heading, last_line, say


def _only_these_run(stage: Stage, dag_id: str, sensor: str, news: str, rerelease: Callable[[], list[str]]) -> None:
    stage.start("ahn_tiles.py", dag_id)
    run = stage.airflow.wait_for_run(dag_id)
    run.wait_for_task(sensor, "deferred")
    say(f"The first poll records a baseline: {last_line(run, sensor, 'tracked')}")
    say(news)
    changed = rerelease()
    assert stage.show_next_run(dag_id, sensor, "process") == dict.fromkeys(changed, "success")
    stage.airflow.pause(dag_id)


def three_changed_tiles(stage: Stage) -> None:
    heading("Of 1,407 tiles, only those whose checksum changed")
    with stage.publisher() as ahn:
        news = "The publisher releases three tiles again, and updates AHN4.md5."
        _only_these_run(stage, "ahn4_tiles", "changed_tiles", news, ahn.rerelease_tiles)


def two_changed_blocks(stage: Stage) -> None:
    heading("Files that share a block are processed together")
    with stage.publisher() as ahn:
        news = "The publisher releases four files in two blocks again, and updates AHN6.geojson."
        _only_these_run(stage, "ahn6_blocks", "changed_blocks", news, ahn.rerelease_blocks)
