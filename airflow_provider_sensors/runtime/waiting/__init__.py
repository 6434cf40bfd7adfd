"""
Holds the parts of a wait that all sensors share, in poke, reschedule and deferred mode.

The loops that use these parts are in ``runtime/check_sensor.py`` and ``runtime/triggers/``.
"""
