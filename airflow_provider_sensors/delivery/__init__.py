"""
Moves items through their states: queues changes, hands batches to runs, records outcomes and retries failures.

This package knows no particular source. It edits an open cursor, which its callers commit, and it asks Airflow
questions only through ``runs.py``.
"""
