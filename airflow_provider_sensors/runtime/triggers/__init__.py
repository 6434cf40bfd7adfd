"""
Holds the two triggers, for a deferred sensor and for a watcher, and the thread on which each runs its check.

Airflow's database knows the triggers by their paths in the top-level ``triggers`` package, which imports them from
here.
"""
