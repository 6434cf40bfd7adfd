"""
Holds ``StatusSensor``, ``StatusChangeSensor`` and the hooks that read statuses from an API, a query or a log.

A hook only reads the source, and a sensor only applies its condition, so any hook works with either sensor.
"""
