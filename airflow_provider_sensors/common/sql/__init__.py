"""
Read access to SQL databases through Airflow's connections, for ``SqlChangeSensor`` and ``SqlStatusHook``.

Start at ``client.py``. A cursor that is kept in PostgreSQL does not use this package.
"""
