"""
The paths by which Airflow's database knows the triggers.

Every release stores and imports the same two paths, so deferred tasks and watchers survive an upgrade and a rollback.
The classes are in ``runtime/triggers``.
"""
