"""Renders the Sensors page in Airflow's UI. ``plugin.py`` also registers the JSON API and the listener."""
