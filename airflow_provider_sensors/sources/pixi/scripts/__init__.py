"""
Scripts that run in the child processes of a Pixi sensor. They must import neither Airflow nor this package.

``runner.py`` and ``stand_in.py`` run with the Pixi environment's Python, and ``keeper.py`` and ``install_pixi.py`` with
Airflow's. The sensor also imports a few functions from ``runner.py`` and ``keeper.py``.
"""
