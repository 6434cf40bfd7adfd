"""
The source of ``@task.change_sensor``: a Python function that runs in Airflow's own process.

``runtime/functions/`` has the parts that this source shares with the sensors of ``sources/pixi/``.
"""
