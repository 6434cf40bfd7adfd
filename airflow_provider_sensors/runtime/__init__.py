"""
Connects the cursor and its deliveries to Airflow's tasks and triggers, and knows no particular source.

The sensors and hooks in ``sources/`` subclass the bases here.
"""
