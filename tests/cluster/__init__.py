"""The guarantees under faults, on a distributed Airflow: ``python -m tests.cluster --help``."""
