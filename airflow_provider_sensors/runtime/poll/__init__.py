"""
Holds the polls of a change sensor.

A worker makes the full poll, which starts in ``check.py`` and writes the cursor. The triggerer's polls, in
``deferred.py`` and ``watcher.py``, only find out whether a worker is needed.
"""
