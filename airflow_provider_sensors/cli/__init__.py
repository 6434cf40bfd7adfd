"""``airflow sensors``."""
