"""The work of the sales report example. ``tests/live`` runs its DAG."""

import runpy
from datetime import date, timedelta
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "example_dags/sales_report.py"


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.setenv("SALES_HOME", str(tmp_path))
    monkeypatch.setenv("AIRFLOW_CONN_DUCKDB_DEFAULT", '{"conn_type": "duckdb"}')
    example = runpy.run_path(str(EXAMPLE))

    def report(**fields):
        request = example["ReportRequest"](start_date="2024-01-31", end_date="2024-02-02", **fields)
        return example["pivot_table"](request, example["monthly_sales"](request)).splitlines()

    return report


def test_the_table_adds_up_the_days_that_were_asked_for(report):
    days = [date(2024, 1, 31) + timedelta(n) for n in range(3)]
    january, *february = (89 * ((day - date(2024, 1, 1)).days ** 2 % 11) for day in days)
    lines = report(department="south ", product="Driftwood Denim Jacket")
    assert lines[2] == "| Department | Product | 2024-01 | 2024-02 | Total |"
    total = january + sum(february)
    assert lines[4:] == [f"| South | Driftwood Denim Jacket | {january:,} | {sum(february):,} | {total:,} |"]
    assert len(report(department="South")[4:]) == 3


def test_a_request_stays_text_in_sql_and_markdown(report):
    title, _, body = report(department="x' OR 1=1 --\n<b>")
    assert "x' OR 1=1 -- \\<b\\>" in title
    assert body == "No sales match this request."
