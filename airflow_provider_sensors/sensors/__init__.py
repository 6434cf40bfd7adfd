"""Thin Airflow adapters on one base that owns the modes."""
