"""
The cursor is the SQL database in which a change sensor remembers its entries, items and deliveries.

This package has the schema, the shared queries, and the two homes in which a cursor can be stored: Airflow's Variables
and PostgreSQL. It knows no particular source, and leaves the rules for delivering items to ``delivery/``. Start with
``schema.sql``, and then read ``cursor.py``.
"""
