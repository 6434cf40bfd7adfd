"""
Shows change sensors to users and carries out their commands, through the command line, the JSON API and the page.

``cli/``, ``api/`` and ``ui/`` are the three front ends, and each starts from ``db/actions.py``. The modules in this
folder are the logic that the front ends share. They work on cursors, and leave Airflow's database to ``db/``.
"""
