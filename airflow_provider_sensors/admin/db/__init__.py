"""
Reads and writes Airflow's database for the API server and the command line.

Tasks and triggers have no access to that database, so they must not use these modules.
"""
