"""
Holds the provider's imports of names that Airflow does not make public, so that they can be checked in one place.

The exception is Airflow's database, whose models and helpers ``admin/db/`` imports directly. ``tests/test_layout.py``
enforces both rules.
"""
