"""
Implements ``@task.per_item``, a mapped task that calls a function for each item of a chunk and records each outcome.

``decorator.py`` makes the task, ``calls.py`` calls the function, and ``step.py`` records the outcomes.
"""
