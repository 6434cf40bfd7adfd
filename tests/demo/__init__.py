"""The examples, played on a real Airflow: by ``make demo`` for people, and by ``tests/live`` as tests."""
