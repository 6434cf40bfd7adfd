"""
Decides which stored cursor belongs to a change sensor.

``owner.py`` is the entry point. It asks ``claim.py`` about a new or edited sensor, and ``dags.py`` supplies the facts
about DAGs and runs.
"""
