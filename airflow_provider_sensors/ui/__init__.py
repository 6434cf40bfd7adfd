"""The Sensors page in Airflow's UI."""
