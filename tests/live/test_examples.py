"""Every DAG in ``example_dags`` runs to its end here, through the story that ``tests/demo`` has for it."""

import pytest

from tests.demo import (
    buckets,
    events,
    functions,
    joins,
    late,
    meters,
    pixi,
    rows,
    sales,
    statuses,
    tiles,
    tutorial,
    vendor,
)
from tests.demo.stage import EXAMPLES, Stage

#: The steps that play each group of files.
STORIES = {
    "sales_report.py": (sales.first_files, sales.a_changed_and_a_broken_file, sales.the_failure_comes_back),
    "meter_readings.py": (meters.an_outage, meters.a_bad_file),
    "vendor_nightly.py": (vendor.a_night_is_loaded_and_archived,),
    "quickstart.py": (events.the_quickstart_prints_a_request,),
    "tutorial.py": (tutorial.a_failed_order_is_fixed,),
    "run_per_item.py": (events.a_file_gets_a_run,),
    "late_data.py": (late.a_broken_file_is_mailed_about,),
    "spark_output.py": (events.only_a_finished_day_is_published,),
    "join_folders.py": (joins.a_day_in_both_folders_is_one_item,),
    "join_stores.py": (joins.a_day_in_both_stores_gets_one_run,),
    "many_vendors.py": (joins.each_vendor_is_loaded,),
    "custom_source.py": (events.a_branch_is_built,),
    "changed_rows.py": (rows.a_price_changes,),
    "per_item.py": (events.a_bad_order_is_left_out,),
    "large_bucket.py": (buckets.an_event_brings_a_file,),
    "pixi_s3.py": (pixi.an_export_arrives,),
    "function_source.py pixi_calendar.py": (functions.a_cost_changes, functions.an_event_is_added),
    "ahn_tiles.py": (tiles.three_changed_tiles, tiles.two_changed_blocks),
    "api_job.py status_sql.py status_log.py status_custom.py": (
        statuses.an_api_job,
        statuses.a_table_a_log_and_a_hook_of_your_own,
    ),
}


def test_every_example_has_a_story():
    assert sorted(" ".join(STORIES).split()) == sorted(path.name for path in EXAMPLES.glob("*.py"))


def case_of(files):
    """The stories that fill the same sample database must not run at the same time."""
    uses_samples = "changed_rows.py" in files or "status_sql.py" in files
    marks = [pytest.mark.xdist_group("status_samples")] if uses_samples else []
    return pytest.param(files, id=files.partition(".")[0], marks=marks)


@pytest.mark.parametrize("files", [case_of(files) for files in STORIES])
def test_example(airflow, files):
    stage = Stage(airflow)
    for step in STORIES[files]:
        step(stage)
    for dag_id in airflow.load(*files.split()):
        assert airflow.runs(dag_id, state="success"), f"The story does not run {dag_id}."
