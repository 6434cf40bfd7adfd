"""A change sensor's look: the hook, the ledger and Airflow, brought together."""
