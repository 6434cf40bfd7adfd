"""Implements the command group ``airflow sensors``, which needs access to Airflow's database."""
